"""`re(g)`: random intercepts, as a ridge penalty on the levels' indicators (Koenker 2004). `re(g):x` gives slopes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fqreg.data.columns import normalize_label
from fqreg.data.model_frame import ModelFrame
from fqreg.documents import Document
from fqreg.formula.expressions import validate_coefficient_count
from fqreg.formula.name_resolution import FormulaScope
from fqreg.formula.parser import Factor
from fqreg.formula.variables import ModelVariables
from fqreg.numerics.arrays import Array
from fqreg.numerics.bases import IndicatorBasis
from fqreg.numerics.penalties import Penalty
from fqreg.solvers.penalty_structure import TermStructure
from fqreg.terms.protocols import Term, TermInputs, TermSpec, TrainingFrames, decode_term_fields
from fqreg.terms.spline_term import validate_lambda


@dataclass
class RandomEffectOptions:
    lam: float | None = None

    def __post_init__(self) -> None:
        self.lam = validate_lambda(self.lam)
        if self.lam == 0:
            raise ValueError("lam must be positive; for fixed effects, write C(g)")


@dataclass(frozen=True, kw_only=True)
class RandomEffectTerm(Term):
    type_name = "random_effect"

    levels: tuple[Any, ...]
    fixed_lambda: float | None

    @property
    def is_random(self) -> bool:
        return self.fixed_lambda != 0

    def build_structure(self) -> TermStructure:
        identity = np.eye(self.basis.function_count)
        penalty = Penalty(self.label, np.ones(len(identity)), self.fixed_lambda)
        return TermStructure(self.label, self.columns, self.basis, identity[:, :0], identity, identity, (penalty,))

    def prepare_inputs(self, frame: ModelFrame) -> TermInputs:
        indices = frame.find_level_indices(self.factor_code, self.levels).astype(float)
        return TermInputs(lambda rows: self.basis.evaluate_functions(indices[rows]), np.eye(len(self.levels)))

    def get_default_grid(self) -> Array:
        return np.arange(float(len(self.levels)))

    def read_points(self, t: Any) -> Array:
        indices = {str(level): index for index, level in enumerate(self.levels)}
        texts = [str(normalize_label(level)) for level in np.ravel(t).tolist()]
        if unknown := [text for text in texts if text not in indices]:
            raise ValueError(f"t must hold levels of {self.label!r}; got {unknown[0]!r}.")
        return np.array([indices[text] for text in texts], dtype=float)

    def tabulate_points(self, points: Array) -> dict[str, Any]:
        return {"level": [self.levels[int(index)] for index in points]}

    def get_axis_labels(self) -> tuple[str, str]:
        return f"{self.variable_names[0]}, ranked", "Random effect" if self.is_random else "Effect"

    def describe_grid(self) -> str:
        return f"{len(self.levels)} levels"

    def list_details(self, lambdas: Array, dispersions: Array) -> dict[str, str]:
        return {f"SD of {self.label}": f"{np.sqrt(dispersions[0] / lambdas[0]):.4g}"} if self.is_random else {}

    def encode_document(self) -> Document:
        return {"levels": self.levels, "fixed_lambda": self.fixed_lambda}

    @classmethod
    def decode_document(cls, document: Document) -> Self:
        levels = tuple(document["levels"])
        return cls(
            **decode_term_fields(document),
            basis=IndicatorBasis(len(levels)),
            levels=levels,
            fixed_lambda=document["fixed_lambda"],
        )


@dataclass(frozen=True)
class RandomEffectSpec(TermSpec):
    term_class = RandomEffectTerm

    variable_name: str
    fixed_lambda: float | None

    @classmethod
    def from_factor(cls, factor: Factor, scope: FormulaScope) -> Self:
        code, options = factor.code, scope.evaluate_options(factor.call, RandomEffectOptions, factor.code)
        variables = ModelVariables({code: scope.compile_expression(factor.subject, code, "categorical")}, {}, (code,))
        return cls(code, f"re({factor.name})", variables, factor.name, options.lam)

    def list_levels(self, training: TrainingFrames) -> tuple[Any, ...]:
        levels = tuple(training.summary.levels[self.code])
        if not 1 < len(levels) < training.summary.nobs:
            raise ValueError(
                f"Term {self.code} needs at least 2 levels, and fewer levels than rows; got {len(levels)}."
            )
        return levels

    def build_term(self, training: TrainingFrames) -> Term:
        levels = self.list_levels(training)
        validate_coefficient_count(len(levels))
        return RandomEffectTerm(
            label=self.label,
            factor_code=self.code,
            variable_names=(self.variable_name,),
            basis=IndicatorBasis(len(levels)),
            levels=levels,
            fixed_lambda=self.fixed_lambda,
        )
