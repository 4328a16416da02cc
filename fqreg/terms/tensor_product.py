"""`te(a, b)`: a tensor-product smooth with a roughness penalty for each margin (Wood 2006)."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fqreg.data.model_frame import ModelFrame
from fqreg.documents import Document
from fqreg.formula.name_resolution import FormulaScope
from fqreg.formula.parser import Factor, format_variable_name
from fqreg.formula.variables import ModelVariables
from fqreg.numerics.arrays import Array
from fqreg.numerics.bases import TensorProductBasis
from fqreg.numerics.penalties import Penalty, decompose_roughness_penalty
from fqreg.solvers.penalty_structure import TermStructure
from fqreg.terms.knots import build_quantile_basis, get_variable_range
from fqreg.terms.protocols import Term, TermInputs, TermSpec, TrainingFrames, average_basis, decode_term_fields
from fqreg.terms.smooth import center_structure
from fqreg.terms.spline_term import decode_spline_basis, encode_spline_basis, validate_lambda
from fqreg.validation import validate_integer

# Each margin starts one above mgcv's default, and grows by a factor of √2 while the edf exceeds this fraction.
_INITIAL_MARGIN_SIZE, _MAX_EDF_FRACTION = 6, 0.6
_MAX_AUTOMATIC_MARGIN_SIZE, _MAX_MARGIN_SIZE = 16, 40
GRID_SIDE_POINT_COUNT = 31


@dataclass
class TensorProductOptions:
    """`k` and `lam` are one value for both margins, or a pair."""

    k: Any = None
    lam: Any = None

    def __post_init__(self) -> None:
        if self.k is not None:
            self.k = tuple(
                validate_integer("k", each, 4, _MAX_MARGIN_SIZE) for each in np.broadcast_to(self.k, 2).tolist()
            )
        self.lam = tuple(map(validate_lambda, np.broadcast_to(self.lam, 2).tolist()))
        if 0 in self.lam:
            raise ValueError("lam must be positive; for no penalty, write te(cr(a, df=4), cr(b, df=4))")


@dataclass(frozen=True, kw_only=True)
class TensorProductTerm(Term):
    type_name = "tensor_product"

    basis: TensorProductBasis
    fixed_lambdas: tuple[float | None, ...]
    basis_means: Array

    def build_structure(self) -> TermStructure:
        """Products of the margins' L²-orthonormal eigenfunctions make ∫∫(∂²f/∂a²)² and ∫∫(∂²f/∂b²)² both diagonal."""
        margins = [decompose_roughness_penalty(margin, 2) for margin in self.basis.margins]
        directions: Any = np.kron(*(np.hstack([each.polynomials, each.orthonormal]) for each in margins))
        first, second = (
            np.r_[0, 0, (np.linalg.norm(each.orthonormal, axis=0) / np.linalg.norm(each.unit_roughness, axis=0)) ** 2]
            for each in margins
        )
        diagonals = np.array([np.repeat(first, len(second)), np.tile(second, len(first))])
        is_penalized = diagonals.any(axis=0)
        penalties = tuple(
            Penalty(f"{self.label}[{name}]", diagonal[is_penalized], fixed_lambda)
            for name, diagonal, fixed_lambda in zip(self.variable_names, diagonals, self.fixed_lambdas, strict=True)
        )
        # The first direction is the constant, which centering removes.
        null_space = directions[:, ~is_penalized][:, 1:]
        l2_root: Any = np.kron(margins[0].l2_root, margins[1].l2_root)
        structure = TermStructure(
            self.label, self.columns, self.basis, null_space, directions[:, is_penalized], l2_root, penalties
        )
        return center_structure(structure, self.basis_means)

    def prepare_inputs(self, frame: ModelFrame) -> TermInputs:
        points = _read_points(frame, self.factor_code)
        return TermInputs(lambda rows: self.basis.evaluate_functions(points[rows]), np.eye(self.basis.function_count))

    def get_default_grid(self) -> Array:
        axes = (
            np.linspace(margin.lower_bound, margin.upper_bound, GRID_SIDE_POINT_COUNT) for margin in self.basis.margins
        )
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)

    def read_points(self, t: Any) -> Array:
        points = np.atleast_2d(np.asarray(t[list(self.variable_names)] if hasattr(t, "columns") else t, dtype=float))
        if points.shape[1:] != (2,) or not np.isfinite(points).all():
            raise ValueError(
                f"For {self.label!r}, t must have two finite numbers in each row; got shape {points.shape}."
            )
        return points

    def tabulate_points(self, points: Array) -> dict[str, Any]:
        return dict(zip(self.variable_names, points.T, strict=True))

    def get_axis_labels(self) -> tuple[str, str]:
        return self.variable_names[0], self.variable_names[1]

    def describe_grid(self) -> str:
        return " x ".join(f"[{margin.lower_bound:.4g}, {margin.upper_bound:.4g}]" for margin in self.basis.margins)

    def encode_document(self) -> Document:
        margins = [encode_spline_basis(margin) for margin in self.basis.margins]
        return {"margins": margins, "fixed_lambdas": self.fixed_lambdas, "basis_means": self.basis_means}

    @classmethod
    def decode_document(cls, document: Document) -> Self:
        first, second = map(decode_spline_basis, document["margins"])
        return cls(
            **decode_term_fields(document),
            basis=TensorProductBasis((first, second)),
            fixed_lambdas=tuple(document["fixed_lambdas"]),
            basis_means=document["basis_means"],
        )


@dataclass(frozen=True)
class TensorProductSpec(TermSpec):
    term_class = TensorProductTerm

    variable_names: tuple[str, ...]
    options: TensorProductOptions
    margin_sizes: tuple[int, ...]

    @classmethod
    def from_factor(cls, factor: Factor, scope: FormulaScope) -> Self:
        code, arguments = factor.code, factor.call.args
        names = tuple(map(format_variable_name, arguments))
        if len(set(names)) != 2 or len(names) != 2:
            raise ValueError(f"{code} needs two different variables, as in te(a, b). Give k and lam by name.")
        options = scope.evaluate_options(factor.call, TensorProductOptions, code, variable_count=2)
        expressions = {
            f"{code}[{index}]": scope.compile_expression(tree, code, "numeric") for index, tree in enumerate(arguments)
        }
        sizes = options.k or (_INITIAL_MARGIN_SIZE,) * 2
        return cls(code, f"te({', '.join(names)})", ModelVariables(expressions, {}), names, options, sizes)

    def build_term(self, training: TrainingFrames) -> Term:
        code = self.code
        first, second = (
            build_quantile_basis(training, key, get_variable_range(training, key, code), size)
            for key, size in zip(self.variables.expressions, self.margin_sizes, strict=True)
        )
        basis = TensorProductBasis((first, second))
        return TensorProductTerm(
            label=self.label,
            factor_code=code,
            variable_names=self.variable_names,
            basis=basis,
            fixed_lambdas=self.options.lam,
            basis_means=average_basis(basis, lambda frame: _read_points(frame, code), training),
        )

    def enlarge_basis(self, term: Term, edf: float) -> Self | None:
        size = int(np.sqrt(2) * self.margin_sizes[0])
        is_automatic = (
            self.options.k is None and self.options.lam == (None, None) and size <= _MAX_AUTOMATIC_MARGIN_SIZE
        )
        is_saturated = edf > _MAX_EDF_FRACTION * term.basis.function_count
        return replace(self, margin_sizes=(size, size)) if is_automatic and is_saturated else None


def _read_points(frame: ModelFrame, code: str) -> Array:
    return np.hstack([frame.numeric[f"{code}[0]"], frame.numeric[f"{code}[1]"]])
