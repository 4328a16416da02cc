"""Function bases."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Protocol

import numpy as np
from numpy.polynomial import legendre

from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import compute_matrix_root
from fqreg.numerics.matern import MATERN_PRIORS, compute_matern_correlation


class Basis(Protocol):
    @property
    def function_count(self) -> int: ...

    def evaluate_functions(self, points: Array) -> Array:
        """Return a row for each point and a column for each function."""

    def build_prior_roots(self) -> Array:
        """Return a stack of square roots of prior covariances for the coefficients, the roughest first."""


@dataclass(frozen=True)
class BSplineBasis:
    """B-splines on [lower_bound, upper_bound]: clamped and extended linearly, or periodic.

    `interior_knots` are fractions of the interval. Without them the knots are equally spaced.
    """

    lower_bound: float
    upper_bound: float
    function_count: int
    degree: int = 3
    is_periodic: bool = False
    interior_knots: tuple[float, ...] = ()

    @property
    def domain_length(self) -> float:
        return self.upper_bound - self.lower_bound

    @property
    def span_count(self) -> int:
        return self.function_count if self.is_periodic else self.function_count - self.degree

    def evaluate_functions(self, points: Array) -> Array:
        unit_points = (points - self.lower_bound) / self.domain_length
        if self.is_periodic:
            return self.evaluate_on_unit_interval(unit_points % 1)
        clipped_points = np.clip(unit_points, 0, 1)
        values = self.evaluate_on_unit_interval(clipped_points)
        is_outside = clipped_points != unit_points
        if is_outside.any():
            boundary_slopes = self.evaluate_on_unit_interval(clipped_points[is_outside], derivative_order=1)
            values[is_outside] += (unit_points - clipped_points)[is_outside, None] * boundary_slopes
        return values

    def evaluate_on_unit_interval(self, unit_points: Array, derivative_order: int = 0) -> Array:
        """Evaluate the basis with its domain mapped to [0, 1]."""
        from scipy.interpolate import BSpline

        # In a periodic basis, the splines that cross one boundary share coefficients with those at the other.
        coefficients = np.eye(self.function_count)[np.arange(self.span_count + self.degree) % self.function_count]
        spline = BSpline.construct_fast(self._compute_unit_knots(), coefficients, self.degree)
        return np.asarray(spline(unit_points, derivative_order))

    def build_prior_roots(self) -> Array:
        return _project_matern_priors(replace(self, lower_bound=0, upper_bound=1))

    def compute_quadrature_rule(self) -> tuple[Array, Array]:
        """Return Gauss–Legendre nodes and weights that are exact for the product of two splines."""
        nodes, weights = legendre.leggauss(self.degree + 1)
        unit_breakpoints = self._compute_unit_knots()[self.degree :][: self.span_count + 1, None]
        breakpoints = self.lower_bound + self.domain_length * unit_breakpoints
        half_widths = np.diff(breakpoints, axis=0) / 2
        return (breakpoints[:-1] + half_widths * (nodes + 1)).ravel(), (half_widths * weights).ravel()

    def _compute_unit_knots(self) -> Array:
        knots = np.arange(-self.degree, self.span_count + self.degree + 1) / self.span_count
        if self.interior_knots:
            knots[self.degree + 1 : self.degree + self.span_count] = self.interior_knots
        return knots if self.is_periodic else np.clip(knots, 0, 1)


@lru_cache(maxsize=16)
def _project_matern_priors(basis: BSplineBasis) -> Array:
    """Project each Gaussian process on [0, 1] onto the basis, in L²."""
    nodes, weights = basis.compute_quadrature_rule()
    values = basis.evaluate_functions(nodes)
    projection = np.linalg.solve((values.T * weights) @ values, values.T * weights)
    distances = np.abs(nodes[:, None] - nodes)
    # On a circle, a correlation in the chord's length is positive definite.
    distances = np.sin(np.pi * distances) / np.pi if basis.is_periodic else distances
    covariances = (projection @ compute_matern_correlation(distances, *prior) @ projection.T for prior in MATERN_PRIORS)
    return np.array([compute_matrix_root(covariance) for covariance in covariances])


@dataclass(frozen=True)
class TensorProductBasis:
    """Products of two bases, the second's index varying fastest. A point is a row of two coordinates."""

    margins: tuple[BSplineBasis, BSplineBasis]

    @property
    def function_count(self) -> int:
        return self.margins[0].function_count * self.margins[1].function_count

    def evaluate_functions(self, points: Array) -> Array:
        first, second = (margin.evaluate_functions(points[:, index]) for index, margin in enumerate(self.margins))
        return (first[:, :, None] * second[:, None, :]).reshape(len(points), self.function_count)

    def build_prior_roots(self) -> Array:
        return np.array(list(map(np.kron, *(margin.build_prior_roots() for margin in self.margins), strict=True)))


@dataclass(frozen=True)
class IndicatorBasis:
    """A function for each level. A point is a level's index, or −1 for a level that has no function."""

    function_count: int

    def evaluate_functions(self, points: Array) -> Array:
        return np.equal.outer(points, np.arange(self.function_count)).astype(float)

    def build_prior_roots(self) -> Array:
        return np.eye(self.function_count)[None]
