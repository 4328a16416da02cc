"""`s(x)`: a penalized cubic spline in a scalar, with mean zero over the rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fqreg.data.model_frame import ModelFrame
from fqreg.documents import Document
from fqreg.formula.name_resolution import FormulaScope, has_rows
from fqreg.formula.parser import Factor, get_column_name
from fqreg.formula.variables import ModelVariables
from fqreg.numerics.arrays import Array
from fqreg.numerics.bases import BSplineBasis
from fqreg.solvers.penalty_structure import TermStructure
from fqreg.terms.knots import build_quantile_basis, get_variable_range
from fqreg.terms.protocols import Term, TermInputs, TermSpec, TrainingFrames, average_basis
from fqreg.terms.spline_term import (
    MAX_AUTOMATIC_FUNCTION_COUNT,
    SplineTerm,
    decode_spline_fields,
    validate_domain,
    validate_function_count,
    validate_lambda,
)
from fqreg.validation import validate_flag

# mgcv's default basis size. It doubles while the edf exceeds this fraction of it.
_INITIAL_FUNCTION_COUNT, _MAX_EDF_FRACTION = 10, 0.8
_DEFAULT_POINT_COUNT = 101


@dataclass
class SmoothOptions:
    k: int | None = None
    lam: float | None = None
    periodic: bool = False
    domain: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        self.k, self.lam = validate_function_count(self.k, 3), validate_lambda(self.lam)
        self.periodic, self.domain = validate_flag("periodic", self.periodic), validate_domain(self.domain)
        if self.periodic and self.domain is None:
            raise ValueError("periodic=True needs the period as a domain, such as domain=(0, 365)")


@dataclass(frozen=True, kw_only=True)
class SmoothTerm(SplineTerm):
    type_name = "smooth"

    basis_means: Array

    def build_structure(self) -> TermStructure:
        return center_structure(super().build_structure(), self.basis_means)

    def prepare_inputs(self, frame: ModelFrame) -> TermInputs:
        values = frame.numeric[self.factor_code]
        return TermInputs(
            lambda rows: self.basis.evaluate_functions(values[rows, 0]), np.eye(self.basis.function_count)
        )

    def get_default_grid(self) -> Array:
        return np.linspace(self.basis.lower_bound, self.basis.upper_bound, _DEFAULT_POINT_COUNT)

    def encode_document(self) -> Document:
        return {**super().encode_document(), "basis_means": self.basis_means}

    @classmethod
    def decode_document(cls, document: Document) -> Self:
        return cls(**decode_spline_fields(document), basis_means=document["basis_means"])


@dataclass(frozen=True)
class SmoothSpec(TermSpec):
    term_class = SmoothTerm
    is_reserved = True

    variable_name: str
    options: SmoothOptions
    function_count: int

    @classmethod
    def from_factor(cls, factor: Factor, scope: FormulaScope) -> Self:
        if any(
            has_rows(scope.table.get(get_column_name(node) or ""), scope.row_count) for node in factor.call.args[1:]
        ):
            raise ValueError(f"{factor.code} takes one variable. For a smooth of two, write te(a, b).")
        options = scope.evaluate_options(factor.call, SmoothOptions, factor.code)
        variables = ModelVariables({factor.code: scope.compile_expression(factor.subject, factor.code, "numeric")}, {})
        return cls(
            factor.code, f"s({factor.name})", variables, factor.name, options, options.k or _INITIAL_FUNCTION_COUNT
        )

    def build_term(self, training: TrainingFrames) -> Term:
        code, options = self.code, self.options
        data_range = get_variable_range(training, code, code)
        domain = options.domain or data_range
        if options.periodic:
            basis = BSplineBasis(*domain, self.function_count, is_periodic=True)
        else:
            basis = build_quantile_basis(training, code, domain, self.function_count)
        return SmoothTerm(
            label=self.label,
            factor_code=code,
            variable_names=(self.variable_name,),
            basis=basis,
            penalty_order=2,
            fixed_lambda=options.lam,
            removed_degrees=(0,),
            basis_means=average_basis(basis, lambda frame: frame.numeric[code][:, 0], training),
        )

    def enlarge_basis(self, term: Term, edf: float) -> Self | None:
        is_automatic = self.options.k is None and self.options.lam is None
        if (
            not is_automatic
            or edf <= _MAX_EDF_FRACTION * self.function_count
            or self.function_count >= MAX_AUTOMATIC_FUNCTION_COUNT
        ):
            return None
        return replace(self, function_count=2 * self.function_count)


def center_structure(structure: TermStructure, basis_means: Array) -> TermStructure:
    """Subtract each direction's mean over the rows. B-splines sum to 1, so it is subtracted from every coefficient."""
    null_space, penalized = (
        basis - basis_means @ basis for basis in (structure.null_space_basis, structure.penalized_basis)
    )
    return replace(structure, null_space_basis=null_space, penalized_basis=penalized)
