"""Stateful transforms, such as `center(x)`, whose parameters are learned from the rows of a fit."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from patsy import mgcv_cubic_splines, splines, state

from fqreg.numerics.arrays import Array
from fqreg.numerics.bases import BSplineBasis
from fqreg.validation import validate_integer

# Beyond this degree, the three-term recurrence loses most of its digits.
_MAX_POLYNOMIAL_DEGREE = 25


class _CollectingTransform:
    """Implements patsy's protocol for a transform that needs all the values at once."""

    def memorize_chunk(self, x: Any, *args: Any, **options: Any) -> None:
        vars(self).setdefault("chunks", []).append(np.asarray(x, dtype=float))
        self.arguments = args, options

    def memorize_finish(self) -> None:
        args, options = vars(self).pop("arguments")
        self.fit_parameters(np.concatenate(vars(self).pop("chunks")), *args, **options)

    def fit_parameters(self, x: Array, *args: Any, **options: Any) -> None:
        raise NotImplementedError


class OrthogonalPolynomial(_CollectingTransform):
    """R's `poly`: polynomials that are orthonormal over the rows, by their recurrence (Forsythe 1957)."""

    def fit_parameters(self, x: Array, degree: int = 1, raw: bool = False) -> None:
        degree = validate_integer("degree", degree, 1, _MAX_POLYNOMIAL_DEGREE)
        if degree >= len(np.unique(x)):
            raise ValueError(f"degree must be less than the number of distinct values, {len(np.unique(x))}")
        self.centers, self.norms = np.zeros(degree), np.zeros(degree + 1)
        previous, current, self.norms[0] = np.zeros(len(x)), np.full(len(x), len(x) ** -0.5), np.sqrt(len(x))
        for index in range(degree):
            self.centers[index] = x @ current**2
            following = (x - self.centers[index]) * current - self.norms[index] * previous
            self.norms[index + 1] = np.linalg.norm(following)
            previous, current = current, following / self.norms[index + 1]

    def transform(self, x: Any, degree: int = 1, raw: bool = False) -> Array:
        x = np.asarray(x, dtype=float)
        if raw:
            return np.asarray(x[:, None] ** np.arange(1, degree + 1))
        columns = [np.zeros(len(x)), np.full(len(x), 1 / self.norms[0])]
        for center, norm, next_norm in zip(self.centers, self.norms, self.norms[1:], strict=False):
            columns.append(((x - center) * columns[-1] - norm * columns[-2]) / next_norm)
        return np.column_stack(columns[2:])


class NaturalSpline(_CollectingTransform):
    """R's `ns`: cubic B-splines with a zero second derivative at the boundary knots, without an intercept."""

    def fit_parameters(self, x: Array, df: int = 1, knots: Any = None) -> None:
        interior_knots = (
            np.quantile(x, np.arange(1, validate_integer("df", df, 1, 1000)) / df) if knots is None else np.sort(knots)
        )
        self.knots = np.concatenate([[x.min()], interior_knots, [x.max()]])
        if not (np.diff(self.knots) > 0).all():
            raise ValueError("the knots must be distinct and inside the range of the values; lower df")

    def transform(self, x: Any, df: int = 1, knots: Any = None) -> Array:
        unit_knots = (self.knots[1:-1] - self.knots[0]) / np.ptp(self.knots)
        basis = BSplineBasis(self.knots[0], self.knots[-1], len(self.knots) + 2, interior_knots=tuple(unit_knots))
        constraints = basis.evaluate_on_unit_interval(np.array([0.0, 1.0]), derivative_order=2)[:, 1:]
        null_space = np.linalg.qr(constraints.T, mode="complete")[0][:, 2:]
        return np.asarray(basis.evaluate_functions(np.asarray(x, dtype=float))[:, 1:] @ null_space)


# For each type in a saved file: its class, and the attribute that holds each named parameter.
TRANSFORM_TYPES: dict[str, tuple[type, dict[str, str]]] = {
    "center": (state.Center, {"sum": "_sum", "count": "_count"}),
    "standardize": (state.Standardize, {"count": "current_n", "mean": "current_mean", "sum_of_squares": "current_M2"}),
    "b_spline": (splines.BS, {"degree": "_degree", "knots": "_all_knots"}),
    "cubic_spline": (mgcv_cubic_splines.CR, {"knots": "_all_knots", "constraints": "_constraints"}),
    "cyclic_spline": (mgcv_cubic_splines.CC, {"knots": "_all_knots", "constraints": "_constraints"}),
    "tensor_product": (mgcv_cubic_splines.TE, {"constraints": "_constraints"}),
    "polynomial": (OrthogonalPolynomial, {"centers": "centers", "norms": "norms"}),
    "natural_spline": (NaturalSpline, {"knots": "knots"}),
}


@dataclass(frozen=True)
class Transform:
    """A call `code` to the function `name`. patsy's objects cannot be pickled, so class and `state` are held apart."""

    name: str
    code: str
    transform_class: Any
    state: dict[str, Any]

    def restore_instance(self, transform_class: type) -> Any:
        instance: Any = object.__new__(transform_class)
        vars(instance).update(copy.deepcopy(self.state))
        return instance
