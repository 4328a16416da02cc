"""The response's density at its quantile, and the loss Hessian A = Σ wᵢfᵢzᵢzᵢᵀ (Powell 1991)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logit, ndtri

from fqreg.estimation.scale_model import ScaleModel, fit_scale_model
from fqreg.numerics.arrays import TINY, Array, Indices, compute_weyl_sequence
from fqreg.numerics.linalg import compute_gram_matrix, compute_row_dot_products, solve_positive_definite
from fqreg.numerics.loss_functions import compute_normal_density
from fqreg.numerics.robust_statistics import (
    NORMAL_IQR,
    QUARTILES,
    compute_trimmed_absolute_mean,
    compute_weighted_quantiles,
)
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.problem import StandardizedProblem

# A row's own kernel value has weight ½ when the kernel covers this many rows per coefficient.
_SHRINKAGE_ROWS_PER_COEFFICIENT = 8.0
# The width of each sloping side of the trapezoidal kernel, as a fraction of its half-width.
_KERNEL_TAPER = 0.2
# The bandwidth is at most this fraction of min(τ, 1 − τ), so that the kernel stays inside the sample.
_MAX_TAIL_FRACTION = 0.9
# In a tail of a few rows, a bound may be a gross outlier. Under Cauchy errors one bound is up to 19 times the other.
_MAX_BOUND_RATIO = 20
# A normal mixture with modes at ±2 has a width ratio of 0.8, for which the kernel is narrowed to its minimum.
_TROUGH_EXPONENT, _MIN_TROUGH_FACTOR = 6, 0.25
# Fixed-point iterations between the fit's variance and the densities that it lowers.
_FIT_VARIANCE_ITERATION_COUNT = 3


@dataclass(frozen=True)
class DensityKernel:
    """A trapezoidal kernel on the scaled residuals from `lower_bound` to `upper_bound`.

    Attributes
    ----------
    row_fraction : The fraction of the rows inside it.
    peak_correction : The density at the quantile divided by the mean density inside the kernel.
    residual_tolerance : Residuals up to this size belong to rows that the fit interpolates.
    residual_scale : A robust standard deviation of the scaled residuals.
    """

    scale_model: ScaleModel
    lower_bound: float
    upper_bound: float
    row_fraction: float
    peak_correction: float
    residual_tolerance: float
    residual_scale: float

    def find_support(self, block: RowBlock, coefficients: Array) -> Indices:
        """Return the rows that could be inside the kernel at the largest scale."""
        extent = max(-self.lower_bound, self.upper_bound) + _KERNEL_TAPER * (self.upper_bound - self.lower_bound) / 4
        residuals = block.compute_residuals(coefficients)
        return np.flatnonzero(np.abs(residuals, out=residuals) <= extent * self.scale_model.compute_max_scale(block))

    def evaluate_kernel(self, scaled_residuals: Array) -> Array:
        half_width = (self.upper_bound - self.lower_bound) / 2
        boundary_distances = 1 - np.abs(scaled_residuals - (self.lower_bound + half_width)) / half_width
        heights = np.clip(boundary_distances / _KERNEL_TAPER + 0.5, 0, 1)
        return np.asarray(heights * (self.peak_correction / (2 * half_width)))


@dataclass(frozen=True)
class LossHessian:
    """A, and the density of the scaled residuals at their quantile."""

    matrix: Array
    density: float


def compute_hall_sheather_bandwidth(sample_size: float, tau: float) -> float:
    """Return the half-width on the probability scale that is optimal for a 95% interval (Hall and Sheather 1988)."""
    normal_quantile = np.array(ndtri(tau))
    shape = 1.5 * compute_normal_density(normal_quantile) ** 2 / (2 * normal_quantile**2 + 1)
    return float((ndtri(0.975) ** 2 * shape / sample_size) ** (1 / 3))


def compute_residual_tolerance(block: RowBlock, residuals: Array) -> float:
    """Return the size below which a residual is the solver's tolerance or the response's rounding."""
    response_scale = compute_trimmed_absolute_mean(block.response) or float(np.abs(block.response).mean())
    return 1e-6 * compute_trimmed_absolute_mean(residuals) + 1e-12 * response_scale + TINY


def fit_density_kernel(problem: StandardizedProblem, coefficients: Array, tau: float) -> DensityKernel | None:
    """Return the kernel, or None if the fit interpolates nearly every row."""
    pilot = problem.pilot_sample
    residuals = pilot.compute_residuals(coefficients)
    residual_tolerance = compute_residual_tolerance(pilot, residuals)
    nonzero_offsets = np.flatnonzero(np.abs(residuals) > residual_tolerance)
    if len(nonzero_offsets) < 3:
        return None
    block = pilot.take_rows(nonzero_offsets)
    scale_model = fit_scale_model(block, coefficients, problem.structure.unpenalized_count)
    scaled_residuals = residuals[nonzero_offsets] / scale_model.predict_scales(block)

    # The pilot sample needs a wider bandwidth than all rows do, so the bounds are measured with it and scaled down.
    max_bandwidth = _MAX_TAIL_FRACTION * min(tau, 1 - tau)
    pilot_bandwidth = min(compute_hall_sheather_bandwidth(pilot.effective_sample_size, tau), max_bandwidth)
    bandwidth = min(compute_hall_sheather_bandwidth(problem.effective_sample_size, tau), max_bandwidth)
    negative_fraction = block.weights[scaled_residuals < 0].sum() / block.weights.sum()
    if 2 * pilot_bandwidth < max_bandwidth:
        levels = negative_fraction + pilot_bandwidth * np.array([-2, -1, 1, 2])
        window_row_count = 2 * pilot_bandwidth * pilot.effective_sample_size
        factor = _compute_trough_factor(
            compute_weighted_quantiles(scaled_residuals, block.weights, levels), window_row_count
        )
        pilot_bandwidth, bandwidth = factor * pilot_bandwidth, min(bandwidth, factor * pilot_bandwidth)
    bound_levels = np.clip([negative_fraction - pilot_bandwidth, negative_fraction + pilot_bandwidth], 0, 1)
    quantiles = compute_weighted_quantiles(scaled_residuals, block.weights, np.concatenate([bound_levels, QUARTILES]))
    lower_bound, upper_bound, lower_quartile, _, upper_quartile = quantiles
    max_extent = _MAX_BOUND_RATIO * max(min(-lower_bound, upper_bound), upper_quartile - lower_quartile)
    lower_bound, upper_bound = (
        np.clip([lower_bound, upper_bound], -max_extent, max_extent) if max_extent else quantiles[:2]
    )
    min_half_width = 1e-3 * pilot_bandwidth * compute_trimmed_absolute_mean(scaled_residuals)
    return DensityKernel(
        scale_model=scale_model,
        lower_bound=min(lower_bound, -min_half_width) * bandwidth / pilot_bandwidth,
        upper_bound=max(upper_bound, min_half_width) * bandwidth / pilot_bandwidth,
        row_fraction=2 * bandwidth,
        # The exact ratio for a logistic distribution. It is largest in the tails.
        peak_correction=(logit(tau + bandwidth) - logit(tau - bandwidth)) * tau * (1 - tau) / (2 * bandwidth),
        residual_tolerance=residual_tolerance,
        residual_scale=max((upper_quartile - lower_quartile) / NORMAL_IQR, min_half_width),
    )


def estimate_fit_variance(
    problem: StandardizedProblem, kernel: DensityKernel, tau: float, penalty_diagonal: Array
) -> Array:
    """Return 2πf² times an approximate covariance of the coefficients.

    The fit's own error widens the residual distribution of a high-leverage row, which lowers its density.
    """
    pilot = problem.pilot_sample
    offsets = _find_high_leverage_rows(pilot)
    if not (len(offsets) or problem.is_large):
        return np.zeros((pilot.design.shape[1],) * 2)
    scales = kernel.scale_model.predict_scales(pilot)
    density = kernel.peak_correction * kernel.row_fraction / (kernel.upper_bound - kernel.lower_bound)
    score_covariance = (
        tau * (1 - tau) * pilot.effective_sample_size / problem.effective_sample_size * problem.pilot_score_gram
    )
    high_leverage_rows, scaled_gram = (
        pilot.take_rows(offsets),
        compute_gram_matrix(pilot.design, pilot.weights / scales),
    )
    fit_variance = np.zeros_like(score_covariance)
    for _ in range(_FIT_VARIANCE_ITERATION_COUNT):
        inflated_scales = _inflate_scales(scales[offsets], high_leverage_rows, fit_variance)
        weight_reductions = np.maximum(high_leverage_rows.weights * (1 / scales[offsets] - 1 / inflated_scales), 0)
        loss_hessian = density * (scaled_gram - compute_gram_matrix(high_leverage_rows.design, weight_reductions))
        hessian = loss_hessian + np.diag(penalty_diagonal)
        covariance = solve_positive_definite(hessian, solve_positive_definite(hessian, score_covariance).T)
        fit_variance = 2 * np.pi * density**2 * covariance
    return fit_variance


def estimate_loss_hessian(
    problem: StandardizedProblem,
    scale_model: ScaleModel,
    compute_densities: Callable[[RowBlock, Array], Array],
    row_fraction: float,
    fit_variance: Array,
    find_support: Callable[[RowBlock], Indices] | None = None,
) -> LossHessian:
    """Average `compute_densities(block, scales)`, which is nonzero on about `row_fraction` of the rows.

    Each row's density is shrunk toward the pooled density, more strongly at higher leverage. `find_support` returns
    a superset of the rows with a nonzero density, at less cost.
    """
    pilot_weight, sample_size = problem.pilot_sample.weights.sum(), problem.effective_sample_size
    has_informative_weights, is_large = problem.has_informative_weights, problem.is_large

    def compute_pooling_odds(block: RowBlock) -> Array:
        odds = np.square(block.row_norms)
        # Shrinkage that depended on the residual, through an informative weight, would bias the mixture.
        if not has_informative_weights:
            odds *= block.weights
            odds /= block.frequencies
        odds *= (
            _SHRINKAGE_ROWS_PER_COEFFICIENT / row_fraction / (sample_size if has_informative_weights else pilot_weight)
        )
        return np.asarray(odds)

    def sum_local_part(block: RowBlock, scales: Array, odds: Array) -> tuple[Array, float]:
        weighted_densities = block.weights * compute_densities(block, scales)
        nonzero = np.flatnonzero(weighted_densities > 0) if row_fraction < 0.25 else slice(None)
        local_weights = weighted_densities[nonzero] / scales[nonzero] / (1 + odds[nonzero])
        return compute_gram_matrix(block.design[nonzero], local_weights), weighted_densities.sum()

    def sum_block(block: RowBlock) -> tuple[Array, Array, float, float]:
        odds, weight_sum = compute_pooling_odds(block), block.weights.sum()
        offsets = find_support(block) if find_support and is_large else None
        local_rows = block.read_block(offsets)
        scales = scale_model.predict_scales(local_rows)
        local_gram, density_sum = sum_local_part(local_rows, scales, odds if offsets is None else odds[offsets])
        pooled_fractions = np.divide(odds, 1 + odds, out=odds)
        if is_large:
            # The pooled part is small, so a Horvitz–Thompson estimate of it is accurate enough. A row's probability
            # is twice its fraction.
            offsets = np.flatnonzero(np.abs(compute_weyl_sequence(block.row_indices)) < pooled_fractions)
            block, pooled_fractions = block.take_rows(offsets), np.maximum(pooled_fractions[offsets], 0.5)
            scales = scale_model.predict_scales(block)
        pooled_weights = block.weights * pooled_fractions / _inflate_scales(scales, block, fit_variance)
        return local_gram, compute_gram_matrix(block.design, pooled_weights), density_sum, weight_sum

    local_gram, pooled_gram, density_sum, weight_sum = problem.sum_blocks(sum_block)
    pooled_density = density_sum / weight_sum
    return LossHessian(local_gram + pooled_density * pooled_gram, pooled_density)


def _compute_trough_factor(quantiles: Array, window_row_count: float) -> float:
    """Return a factor that narrows the kernel between two modes, where the usual one overstates the density.

    `quantiles` bound a window and one of twice the probability, which for a unimodal density is at least twice as wide.
    """
    outer_width, inner_width = quantiles[3] - quantiles[0], quantiles[2] - quantiles[1]
    if not inner_width > 0:
        return 1.0
    upper_ratio = outer_width / (2 * inner_width) * np.exp(1 / np.sqrt(2 * window_row_count))
    return float(np.clip(upper_ratio**_TROUGH_EXPONENT, _MIN_TROUGH_FACTOR, 1))


def _find_high_leverage_rows(block: RowBlock) -> Indices:
    """Return the rows with over twice the mean leverage: the mean squared norm equals the column count."""
    return np.flatnonzero(block.row_norms**2 > 2 * block.design.shape[1])


def _inflate_scales(scales: Array, block: RowBlock, fit_variance: Array) -> Array:
    """Add the fit's variance in excess of an ordinary row's, which the residuals already include."""
    offsets, inflated_scales = _find_high_leverage_rows(block), scales.copy()
    design = block.design[offsets]
    excess_fractions = 1 - 2 * design.shape[1] / block.row_norms[offsets] ** 2
    excess_variances = compute_row_dot_products(design @ fit_variance, design) * excess_fractions
    inflated_scales[offsets] = np.sqrt(scales[offsets] ** 2 + np.maximum(excess_variances, 0))
    return inflated_scales
