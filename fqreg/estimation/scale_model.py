"""A log-linear model for the scale of the residuals (Harvey 1976)."""

from dataclasses import dataclass, replace

import numpy as np

from fqreg.numerics.arrays import TINY, Array
from fqreg.numerics.linalg import compute_gram_matrix, solve_positive_definite
from fqreg.numerics.robust_statistics import QUARTILES, compute_weighted_quantiles
from fqreg.rows.row_block import RowBlock

# Keeps the logarithm of a zero row's norm finite; standardized rows have norms of 1 or more.
_ROW_NORM_OFFSET = 1e-6
# This fraction of the median |residual| is added before the logarithm, which bounds its left tail.
_RESIDUAL_OFFSET = 0.05
# A stratum's own offset is phased out between these fractions of the total weight.
_RARE_STRATUM_FRACTIONS = (0.05, 0.08)
# The fraction of the offset's standard error that is added, as Student's t widens an interval from few rows.
_OFFSET_STANDARD_ERROR_FRACTION = 0.4
# Slopes are zero unless they explain this multiple of the variance expected by chance (a James–Stein rule).
_SHRINKAGE_THRESHOLD = 1.5
_SLOPE_RIDGE = 1e-4
# A trend changes the scale at most e² = 7.4 times in either direction.
_CLIPPING_BOUND = 2.0


@dataclass(frozen=True)
class ScaleModel:
    """The log scale: a trend in the unpenalized columns, then terms in the row norm and the fitted value.

    Each part is bounded, so that no outlying row has an extreme scale. A rare factor stratum also has an offset,
    since its weight in the other parts is too small to fit it.
    """

    coefficients: Array
    fitted_center: float
    fitted_scale: float
    log_norm_center: float
    trend_slopes: Array
    feature_slopes: Array
    stratum_offsets: Array

    def predict_scales(self, block: RowBlock) -> Array:
        # The slopes are shrunk to exactly zero unless the scale varies.
        if not (self.trend_slopes.any() or self.feature_slopes.any() or self.stratum_offsets.any()):
            return np.ones(len(block))
        log_scales = self.compute_trend(block) if self.trend_slopes.any() else np.zeros(len(block))
        if self.feature_slopes.any():
            log_scales += self.feature_slopes @ self.compute_features(block)
        if self.stratum_offsets.any():
            log_scales += self.stratum_offsets.take(block.factor_strata, mode="clip").sum(axis=1)
        return np.asarray(np.exp(log_scales))

    def compute_max_scale(self, block: RowBlock) -> float:
        """Return an upper bound on `predict_scales`, without reading the design."""
        trend = min(np.linalg.norm(self.trend_slopes) * block.row_norms.max(initial=0), _CLIPPING_BOUND)
        norm_slope, fitted_slope, square_slope = self.feature_slopes
        features = _CLIPPING_BOUND * (abs(norm_slope) + abs(fitted_slope) + _CLIPPING_BOUND * max(square_slope, 0))
        return float(np.exp(trend + features + self.stratum_offsets.max() * block.factor_strata.shape[1]))

    def compute_trend(self, block: RowBlock) -> Array:
        return _clip_smoothly(block.design[:, : len(self.trend_slopes)] @ self.trend_slopes)

    def compute_features(self, block: RowBlock) -> Array:
        fitted = _clip_smoothly((block.design @ self.coefficients - self.fitted_center) / self.fitted_scale)
        log_norms = _clip_smoothly(np.log(block.row_norms + _ROW_NORM_OFFSET) - self.log_norm_center)
        return np.array([log_norms, fitted, fitted * fitted])


def fit_scale_model(block: RowBlock, coefficients: Array, unpenalized_count: int) -> ScaleModel:
    """Regress log |residual| on the rows of `block`, none of which the fit interpolates."""
    fitted = block.design @ coefficients
    absolute_residuals = np.abs(block.response - fitted)
    median_residual = compute_weighted_quantiles(absolute_residuals, block.weights, QUARTILES)[1]
    lower_quartile, median, upper_quartile = compute_weighted_quantiles(fitted, block.weights, QUARTILES)
    model = ScaleModel(
        coefficients=coefficients,
        fitted_center=median,
        fitted_scale=upper_quartile - lower_quartile + 0.01 * median_residual,
        log_norm_center=float(np.average(np.log(block.row_norms + _ROW_NORM_OFFSET), weights=block.weights)),
        trend_slopes=np.zeros(unpenalized_count),
        feature_slopes=np.zeros(3),
        stratum_offsets=np.zeros(1),
    )
    log_residuals = np.log(absolute_residuals + _RESIDUAL_OFFSET * median_residual)
    model = replace(model, trend_slopes=_fit_shrunk_slopes(block.design[:, :unpenalized_count], log_residuals, block))
    detrended = log_residuals - model.compute_trend(block)
    model = replace(model, feature_slopes=_fit_shrunk_slopes(model.compute_features(block).T, detrended, block))
    unexplained = log_residuals - np.log(model.predict_scales(block))
    return replace(model, stratum_offsets=_fit_stratum_offsets(block, unexplained))


def _fit_stratum_offsets(block: RowBlock, unexplained: Array) -> Array:
    """Return non-negative offsets: a low scale from few rows would give an interval that is too narrow."""
    codes, stratum_count = block.factor_strata.ravel(), block.factor_strata.max(initial=-1) + 2
    fractions = block.weights / block.weights.sum()
    stratum_fractions, stratum_excess, stratum_row_counts = (
        np.bincount(codes, np.repeat(values, block.factor_strata.shape[1]), stratum_count)
        for values in (fractions, fractions * (unexplained - fractions @ unexplained), block.frequencies)
    )
    margins = (stratum_row_counts > 0) * _OFFSET_STANDARD_ERROR_FRACTION / np.sqrt(np.maximum(stratum_row_counts, 1))
    offsets = np.maximum(stratum_excess / (stratum_fractions + TINY) + margins, 0)
    return np.asarray(np.interp(stratum_fractions, _RARE_STRATUM_FRACTIONS, (1, 0)) * offsets)


def _fit_shrunk_slopes(features: Array, target: Array, block: RowBlock) -> Array:
    """Return weighted least-squares slopes with positive-part James–Stein shrinkage."""
    fractions = block.weights / block.weights.sum()
    features, target = features - fractions @ features, target - fractions @ target
    cross_moments = (fractions * target) @ features
    gram = compute_gram_matrix(features, fractions) + _SLOPE_RIDGE * np.eye(len(cross_moments))
    slopes = solve_positive_definite(gram, cross_moments)
    squared_errors = block.variance_weights * (target - features @ slopes) ** 2
    moment_covariance = compute_gram_matrix(features, squared_errors) / block.weights.sum() ** 2
    threshold = _SHRINKAGE_THRESHOLD * np.trace(solve_positive_definite(gram, moment_covariance))
    explained_variance = float(slopes @ cross_moments)
    return slopes * (1 - threshold / explained_variance if explained_variance > threshold else 0.0)


def _clip_smoothly(values: Array) -> Array:
    """Map to ±`_CLIPPING_BOUND`, with slope 1 at zero."""
    clipped: Array = values / np.sqrt(1 + values * values / _CLIPPING_BOUND**2)
    return clipped
