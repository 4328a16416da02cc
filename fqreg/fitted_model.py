"""Everything that a result knows without its rows. This is what a saved file holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fqreg.design.design_info import DesignInfo
from fqreg.design.evaluation import FrameFunction, bind_block_function
from fqreg.estimation.level_effects import add_level_effects
from fqreg.inference.quantile_fit import QuantileFit
from fqreg.inference.sample_size import VarianceDecomposition
from fqreg.numerics.arrays import Array
from fqreg.rows.row_block import RowBlock
from fqreg.terms.linear_functional import LinearFunctionalTerm
from fqreg.terms.protocols import Term


@dataclass(frozen=True)
class Specification:
    """What was fitted, and how. It is a result's `model`.

    Attributes
    ----------
    dropped, weightless, excluded : The rows with a missing value, with zero weight, and outside `subset`.
    r, distinct : The draws requested, and the distinct rows drawn. `distinct` is None if every row was fitted.
    checksum, response_means : Σ|y|, and means of y under several weights. They show whether two fits share rows.
    details, notes : Further header rows and sentences for the summary.
    """

    formula: str
    endog_names: str
    exog_names: list[str]
    method: str
    loss: str
    cov_type: str
    seed: int
    nobs: int
    dropped: int
    weightless: int
    r: int | None
    distinct: int | None
    weights: str | None
    freq_weights: str | None
    groups: str | None
    checksum: float
    total_weight: float
    strata: str | None = None
    time: str | None = None
    excluded: int = 0
    response_means: dict[str, float] = field(default_factory=dict)
    details: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class FittedModel:
    specification: Specification
    design_info: DesignInfo
    fit: QuantileFit
    variance_decomposition: VarianceDecomposition

    @property
    def total_edf(self) -> float:
        return len(self.design_info.scalar_names) + float(self.fit.edf.sum())

    def find_term_index(self, label: str | None) -> int:
        """Without a `label`, the term must be the only curve or the only penalized term."""
        terms = self.design_info.terms
        labels = [term.label for term in terms]
        if label in labels:
            return labels.index(label)
        if not terms:
            raise ValueError(f"The formula {self.specification.formula!r} has no f() or s() term.")
        candidates = [index for index, term in enumerate(terms) if isinstance(term, LinearFunctionalTerm)]
        if label is None and len(candidates or terms) == 1:
            return candidates[0] if candidates else 0
        raise ValueError(f"term must be one of {', '.join(map(repr, labels))}; got {label!r}.")

    def find_term(self, label: str | None) -> Term:
        return self.design_info.terms[self.find_term_index(label)]

    def build_contrasts(self, term: Term, term_weights: Array) -> Array:
        """Return the map from the standardized coefficients to `term_weights` @ the term's coefficients."""
        return np.asarray(term_weights @ self.fit.reparameterization.to_coefficients[term.columns])


def bind_linear_predictors(
    models: Sequence[FittedModel], function: Callable[[RowBlock], Array], columns: Sequence[Any]
) -> FrameFunction:
    """`function` gives `columns` from a block whose design has each model's linear predictor, without any offset."""
    matrix, effects = (
        np.column_stack([model.fit.coefficients for model in models]),
        [model.fit.level_effects for model in models],
    )
    return bind_block_function(
        models[0].design_info, matrix, lambda block: function(add_level_effects(block, effects)), columns
    )
