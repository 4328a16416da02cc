"""`f(X)`: the linear functional ∫X(t)β(t)dt, with a penalized spline for β (Cardot, Crambes and Sarda 2005)."""

import ast
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fqreg.curves.derivative import DerivativeCurve
from fqreg.curves.lagged import build_lagged_curve
from fqreg.curves.presmoothed import build_presmoothed_curve, has_irregular_curve
from fqreg.curves.stored import build_stored_curve
from fqreg.data.grids import GridOptions
from fqreg.data.model_frame import ModelFrame
from fqreg.documents import Document
from fqreg.formula.name_resolution import FormulaScope
from fqreg.formula.parser import Factor, get_called_name, get_column_name
from fqreg.formula.variables import CurveVariable, ModelVariables
from fqreg.numerics.arrays import Array
from fqreg.numerics.bases import BSplineBasis
from fqreg.numerics.quadrature import build_integration_matrix
from fqreg.terms.identifiability import ConstantMoments, build_moment_probes, identify_coefficient_curve
from fqreg.terms.protocols import Term, TermInputs, TermSpec, TrainingFrames
from fqreg.terms.spline_term import (
    MAX_AUTOMATIC_FUNCTION_COUNT,
    SplineTerm,
    decode_spline_fields,
    validate_domain,
    validate_function_count,
    validate_lambda,
)
from fqreg.validation import validate_choice, validate_flag, validate_integer

MAX_DEGREE = 10
# Ruppert's (2002) default basis size. It doubles while the edf exceeds this fraction of it.
_INITIAL_FUNCTION_COUNT, _MAX_EDF_FRACTION = 40, 0.7
_POLYNOMIAL_NAMES = ("level", "slope", "quadratic part", "cubic part")


@dataclass
class CurveOptions:
    argvals: Any = None
    k: int | None = None
    degree: int = 3
    penalty_order: int = 2
    lam: float | None = None
    periodic: bool = False
    domain: tuple[float, float] | None = None
    gaps: str = "drop"
    presmooth: str | None = None
    deriv: int = 0
    integration: str | None = None

    def __post_init__(self) -> None:
        self.degree = validate_integer("degree", self.degree, 0, MAX_DEGREE)
        name = "penalty_order (2 by default, and at most degree)"
        self.penalty_order = validate_integer(name, self.penalty_order, 0, self.degree)
        self.k, self.lam = validate_function_count(self.k, self.degree), validate_lambda(self.lam)
        self.periodic, self.domain = validate_flag("periodic", self.periodic), validate_domain(self.domain)
        self.gaps = validate_choice("gaps", self.gaps, ("drop", "interpolate"))
        self.deriv = validate_integer("deriv", self.deriv, 0, 2)
        if self.presmooth is not None:
            self.presmooth = validate_choice("presmooth", self.presmooth, ("fpca",))
        if self.integration is not None:
            self.integration = validate_choice("integration", self.integration, ("trapezoid", "sum"))


@dataclass(frozen=True, kw_only=True)
class LinearFunctionalTerm(SplineTerm):
    """`points` is the grid of the fit. `Identification` explains the attributes that follow `integration`."""

    type_name = "linear_functional"

    points: Array
    integration: str
    unidentified_degrees: tuple[int, ...] = ()
    constant_degrees: tuple[int, ...] = ()
    effective_rank: int | None = None
    constant_moments: ConstantMoments | None = None

    def build_integration_matrix(self, points: Array) -> Array:
        """Return the matrix that maps readings at `points` to the term's design columns."""
        if self.integration == "trapezoid":
            return build_integration_matrix(points, self.basis)
        if not self._is_fitted_grid(points):
            raise ValueError(
                f"Term {self.factor_code} sums its {len(self.points)} readings, so new curves need the same grid."
            )
        is_inside = (self.basis.lower_bound <= points) & (points <= self.basis.upper_bound)
        return self.basis.evaluate_functions(points) * is_inside[:, None]

    def build_moment_probes(self, points: Array) -> Array:
        return build_moment_probes(
            points, self.basis, self.build_integration_matrix(points) @ self.eigenbasis.polynomials
        )

    def build_reporting_matrix(self) -> Array:
        """Return the map from the fitted coefficients to those of β without its unidentified parts."""
        eigenbasis, degrees = self.eigenbasis, list(self.unidentified_degrees)
        return np.asarray(
            np.eye(self.basis.function_count) - eigenbasis.polynomials[:, degrees] @ eigenbasis.l2_root[degrees]
        )

    def prepare_inputs(self, frame: ModelFrame) -> TermInputs:
        curves = frame.curves[self.factor_code]
        return TermInputs(curves.read_rows, self.build_integration_matrix(curves.points))

    def get_default_grid(self) -> Array:
        return np.unique(np.clip(self.points, self.basis.lower_bound, self.basis.upper_bound))

    def get_dense_grid(self) -> Array:
        return self.get_default_grid() if self.integration == "sum" else super().get_dense_grid()

    def evaluate_functions(self, points: Array) -> Array:
        lower_bound, upper_bound = self.basis.lower_bound, self.basis.upper_bound
        tolerance = np.inf if self.basis.is_periodic else 1e-6 * self.basis.domain_length
        if (is_outside := (points < lower_bound - tolerance) | (points > upper_bound + tolerance)).any():
            raise ValueError(
                f"t must lie in the domain [{lower_bound:g}, {upper_bound:g}] of {self.label!r}; "
                f"got {points[is_outside][0]:g}."
            )
        return np.asarray(self.basis.evaluate_functions(points) @ self.build_reporting_matrix())

    def get_axis_labels(self) -> tuple[str, str]:
        return ("Lag", "Coefficient") if self.label.startswith("lag(") else ("t", "β(t)")

    def describe_grid(self) -> str:
        steps = np.diff(self.points)
        spacing = "uneven " * bool(np.ptp(steps) > 0.01 * steps.mean())
        return f"{len(self.points)} {spacing}points on {super().describe_grid()}"

    def validate_new_rows(self, frame: ModelFrame) -> None:
        if self.constant_moments is not None:
            curves = frame.curves[self.factor_code]
            probes = self.build_moment_probes(curves.points)
            self.constant_moments.validate_curves(curves, probes, frame.is_usable, self._is_fitted_grid(curves.points))

    def list_notes(self, edf: float) -> list[str]:
        notes = []
        if degrees := sorted(self.unidentified_degrees):
            names = (
                _POLYNOMIAL_NAMES[each] if each < len(_POLYNOMIAL_NAMES) else f"part of degree {each}"
                for each in degrees
            )
            verb, treatment = ("are", "them set to zero") if len(degrees) > 1 else ("is", "it set to zero")
            notes.append(
                f"{self.label}: the {' and '.join(names)} of beta {verb} not identified, as with centred or "
                f"normalised curves. Beta is reported with {'zero mean' if degrees == [0] else treatment}."
            )
        if self.effective_rank is not None:
            notes.append(
                f"{self.label}: the curves have effective rank {self.effective_rank}, so they identify only part of "
                "beta. The rest comes from the penalty alone."
            )
        return notes + super().list_notes(edf)

    def can_enlarge_basis(self) -> bool:
        return self.basis.function_count < len(self.points)

    def encode_document(self) -> Document:
        moments = self.constant_moments
        return {
            **super().encode_document(),
            "points": self.points,
            "integration": self.integration,
            "unidentified_degrees": self.unidentified_degrees,
            "effective_rank": self.effective_rank,
            "constant_moments": moments
            and {"probe_indices": moments.probe_indices, "values": moments.values, "curve_scale": moments.curve_scale},
        }

    @classmethod
    def decode_document(cls, document: Document) -> Self:
        moments = document["constant_moments"]
        return cls(
            **decode_spline_fields(document),
            points=document["points"],
            integration=document["integration"],
            unidentified_degrees=tuple(document["unidentified_degrees"]),
            effective_rank=document["effective_rank"],
            constant_moments=moments
            and ConstantMoments(moments["probe_indices"], moments["values"], moments["curve_scale"]),
        )

    def _is_fitted_grid(self, points: Array) -> bool:
        return points.shape == self.points.shape and np.allclose(
            points, self.points, 0, 1e-6 * self.basis.domain_length
        )


@dataclass(frozen=True)
class LinearFunctionalSpec(TermSpec):
    term_class = LinearFunctionalTerm
    is_reserved = True

    options: CurveOptions
    function_count: int | None

    @classmethod
    def from_factor(cls, factor: Factor, scope: FormulaScope) -> Self:
        options = scope.evaluate_options(factor.call, CurveOptions, factor.code)
        curve = _build_curve_variable(factor, scope, options)
        if options.deriv:
            curve = DerivativeCurve(curve, options.deriv)
        return cls(factor.code, curve.name, ModelVariables({}, {factor.code: curve}), options, options.k)

    def build_term(self, training: TrainingFrames) -> Term:
        curve = training.variables.curves[self.code]
        basis = self._build_basis(curve)
        term = LinearFunctionalTerm(
            label=self.label,
            factor_code=self.code,
            variable_names=(curve.name,),
            basis=basis,
            penalty_order=min(self.options.penalty_order, basis.degree),
            fixed_lambda=self.options.lam,
            points=curve.points,
            integration=self.options.integration or "trapezoid",
        )
        probes, integration_matrix = term.build_moment_probes(curve.points), term.build_integration_matrix(curve.points)
        return replace(term, **vars(identify_coefficient_curve(self.code, training, probes, integration_matrix)))

    def enlarge_basis(self, term: Term, edf: float) -> Self | None:
        assert isinstance(term, LinearFunctionalTerm)
        function_count = term.basis.function_count
        larger_count = min(2 * function_count, len(term.points), MAX_AUTOMATIC_FUNCTION_COUNT)
        is_automatic = self.options.k is None and self.options.lam is None
        is_saturated = edf > _MAX_EDF_FRACTION * function_count and larger_count > function_count
        return replace(self, function_count=larger_count) if is_automatic and is_saturated else None

    def describe_variant(self) -> str:
        domain = self.options.domain
        return "'" * self.options.deriv + (f"[{domain[0]:g}, {domain[1]:g}]" if domain else "")

    def _build_basis(self, curve: CurveVariable) -> BSplineBasis:
        options, points, degree = self.options, curve.points, self.options.degree
        is_sum = options.integration == "sum"
        if is_sum and options.k is None:
            degree = min(degree, len(points) - 1)
        # An unpenalized sum has a free coefficient for each reading.
        default_count = len(points) if is_sum and options.lam == 0 else min(_INITIAL_FUNCTION_COUNT, len(points))
        basis = BSplineBasis(
            *curve.domain, self.function_count or max(default_count, degree + 1), degree, options.periodic
        )
        if is_sum and basis.function_count == len(points) and degree == 3 and curve.domain == (points[0], points[-1]):
            # With de Boor's not-a-knot choice, interpolation at the points is well conditioned.
            return replace(basis, interior_knots=tuple(((points[2:-2] - points[0]) / basis.domain_length).tolist()))
        return basis


def _build_curve_variable(factor: Factor, scope: FormulaScope, options: CurveOptions) -> CurveVariable:
    subject, call = factor.subject, factor.call
    if isinstance(subject, ast.Call) and get_called_name(subject) == "lag" and not callable(scope.caller.get("lag")):
        if (
            options.argvals is not None
            or options.domain
            or options.periodic
            or options.presmooth
            or options.deriv
            or options.gaps != "drop"
        ):
            raise ValueError(
                f"In {factor.code}, lag() takes none of argvals, domain, periodic, gaps, presmooth and deriv."
            )
        options.integration = options.integration or "sum"
        return build_lagged_curve(subject, factor.code, scope)
    argvals_nodes = [*call.args[1:2], *(keyword.value for keyword in call.keywords if keyword.arg == "argvals")]
    argvals_name = get_column_name(argvals_nodes[0]) if argvals_nodes else None
    grid_options = GridOptions(
        options.argvals, argvals_name, options.domain, options.periodic, options.gaps == "interpolate"
    )
    if options.presmooth or has_irregular_curve(subject, scope.table):
        return build_presmoothed_curve(subject, factor.code, scope, grid_options)
    return build_stored_curve(subject, factor.code, scope, grid_options)
