"""Smoothed scores at several levels, and their efficient combination (Zou and Yuan 2008; Zhao and Xiao 2014)."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtri

from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import compute_cholesky_factor, compute_gram_matrix, solve_positive_definite
from fqreg.numerics.robust_statistics import compute_weighted_quantiles

_GRID_LEVELS = np.array([0.04, 0.12, 0.28, 0.5, 0.72, 0.88, 0.96])
# The outermost levels keep this many rows beyond them.
_MIN_TAIL_ROW_COUNT = 4
# This fraction is added to the diagonal of the levels' covariance, which bounds the weights of nearly equal levels.
_COVARIANCE_RIDGE = 0.03


def compute_ramp(residuals: Array, half_widths: Array | float) -> Array:
    """Return 1(residual < 0) convolved with a uniform kernel."""
    ramp = residuals * (-0.5 / half_widths)
    ramp += 0.5
    return np.clip(ramp, 0, 1, out=ramp)


def select_grid_levels(effective_sample_size: float) -> Array:
    tail_level = min(max(_MIN_TAIL_ROW_COUNT / effective_sample_size, _GRID_LEVELS[0]), 0.2)
    return np.asarray(0.5 + (_GRID_LEVELS - 0.5) * (0.5 - tail_level) / (0.5 - _GRID_LEVELS[0]))


@dataclass(frozen=True)
class SmoothedLevels:
    """Scores ψ = `targets` − ramp, which have mean zero at the τ-quantiles of the scaled errors.

    `densities` are their slopes, and `features` are the functions of τ in which the coefficients are expanded: a
    constant, the error's quantile and Φ⁻¹(τ)².
    """

    half_width: float
    targets: Array
    densities: Array
    features: Array

    @classmethod
    def from_errors(cls, errors: Array, weights: Array, taus: Array, half_width: float) -> SmoothedLevels:
        quantiles, fractions = compute_weighted_quantiles(errors, weights, taus), weights / weights.sum()
        residuals = errors[:, None] - quantiles
        densities = (fractions @ (np.abs(residuals) < half_width) + fractions.min()) / (2 * half_width)
        features = np.column_stack([np.ones(len(taus)), quantiles, ndtri(taus) ** 2])
        return cls(half_width, fractions @ compute_ramp(residuals, half_width), densities, features)

    def compute_working_residuals(self, residuals: Array) -> Array:
        """Return ψ/f, with a column for each level."""
        return (self.targets - compute_ramp(residuals, self.half_width)) / self.densities


@dataclass(frozen=True)
class LevelCombination:
    """Working residuals times `weights` are uncorrelated with unit variance, and estimate the components.

    The coefficients at a level are its features times `feature_map`, times the components.
    """

    weights: Array
    feature_map: Array

    @classmethod
    def from_residuals(cls, working_residuals: Array, variance_weights: Array, features: Array) -> LevelCombination:
        covariance = compute_gram_matrix(working_residuals, variance_weights / variance_weights.sum())
        weighted_features = solve_positive_definite(
            covariance + _COVARIANCE_RIDGE * np.diag(np.diag(covariance)), features
        )
        factor = compute_cholesky_factor(features.T @ weighted_features)
        feature_map = solve_triangular(factor, np.eye(len(factor)))
        return cls(weighted_features @ feature_map, feature_map)
