"""The joint fit at a grid of levels, in which the coefficients are a sum of three components."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fqreg.estimation.composite.components import ComponentModel
from fqreg.estimation.composite.levels import LevelCombination, SmoothedLevels, select_grid_levels
from fqreg.estimation.density import DensityKernel
from fqreg.estimation.scale_model import ScaleModel
from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import compute_gram_matrix, compute_row_dot_products
from fqreg.rows.progress import report_stage
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.problem import StandardizedProblem

# The kernel's standard deviation is half the residual scale at the reference size, and falls as n^(−1/5).
_HALF_WIDTH_FRACTION, _REFERENCE_SAMPLE_SIZE = 0.5 * np.sqrt(3), 300
_ITERATION_COUNT = 5
_MAX_LEVERAGE = 0.8


@dataclass(frozen=True)
class PooledFit:
    """`coefficients` are the problem's at each grid level, and `statistics` the components' in the model's coordinates.

    zᵀ `leverage_map` z, times a row's weight over its squared scale, is its leverage in the first component.
    """

    scale_model: ScaleModel
    levels: SmoothedLevels
    combination: LevelCombination
    coefficients: Array
    statistics: Array
    leverage_map: Array

    def compute_residuals(self, block: RowBlock, scales: Array) -> Array:
        return np.asarray((block.response[:, None] - block.design @ self.coefficients) / scales[:, None])

    def compute_leave_one_out_shifts(self, block: RowBlock, scales: Array) -> Array:
        """Return the change in each scaled residual if its row were left out of the first component."""
        component_residuals = (
            self.levels.compute_working_residuals(self.compute_residuals(block, scales))
            @ self.combination.weights[:, 0]
        )
        leverages = (
            block.weights
            / block.frequencies
            / scales**2
            * compute_row_dot_products(block.design @ self.leverage_map, block.design)
        )
        leverages = np.minimum(leverages, _MAX_LEVERAGE)
        return np.asarray(leverages / (1 - leverages) * component_residuals * self.combination.feature_map[0, 0])

    def compute_component_residuals(self, block: RowBlock, scales: Array, shifts: Array) -> Array:
        residuals = self.compute_residuals(block, scales) + shifts[:, None]
        return np.asarray(self.levels.compute_working_residuals(residuals) @ self.combination.weights)


@dataclass(frozen=True)
class PooledScoreFunction:
    """The first component's leave-one-out scores, times `factor`."""

    has_bernoulli_variance: ClassVar[bool] = False

    tau: float
    fit: PooledFit
    factor: float = 1.0

    def compute_scores(self, block: RowBlock) -> Array:
        scales = self.fit.scale_model.predict_scales(block)
        residuals = self.fit.compute_component_residuals(
            block, scales, self.fit.compute_leave_one_out_shifts(block, scales)
        )
        return block.design * (self.factor * residuals[:, 0] / scales)[:, None]

    def compute_zero_residual_covariance(self, block: RowBlock) -> Array:
        return np.zeros_like(self.fit.leverage_map)


def compute_scaled_gram(problem: StandardizedProblem, scale_model: ScaleModel) -> Array:
    return problem.rows.sum_arrays(
        lambda block: compute_gram_matrix(block.design, block.weights / scale_model.predict_scales(block) ** 2)
    )


def fit_grid_levels(problem: StandardizedProblem, model: ComponentModel, kernel: DensityKernel) -> PooledFit:
    """Start from the median's fit, on which `kernel` was estimated, and take scoring steps on every level at once."""
    pilot, scale_model, to_problem = problem.pilot_sample, kernel.scale_model, model.to_problem
    taus, pilot_scales = select_grid_levels(problem.effective_sample_size), scale_model.predict_scales(pilot)
    size_factor = min(1, (problem.effective_sample_size / _REFERENCE_SAMPLE_SIZE) ** -0.2)
    half_width, middle = _HALF_WIDTH_FRACTION * kernel.residual_scale * size_factor, len(taus) // 2
    median = np.linalg.lstsq(to_problem, scale_model.coefficients)[0]
    coefficients, scale_direction = None, model.solve_flat(to_problem.T @ (pilot.weights / pilot_scales @ pilot.design))
    for iteration in range(_ITERATION_COUNT):
        report_stage("pooling levels", iteration, _ITERATION_COUNT)
        errors = pilot.compute_residuals(to_problem @ median) / pilot_scales
        levels = SmoothedLevels.from_errors(errors, pilot.weights, taus, half_width)
        quantiles = levels.features[:, 1]
        working_residuals = levels.compute_working_residuals(errors[:, None] - quantiles)
        combination = LevelCombination.from_residuals(working_residuals, pilot.variance_weights, levels.features)
        coefficients = median[:, None] + np.outer(scale_direction, quantiles) if coefficients is None else coefficients
        level_statistics = model.gram @ coefficients + to_problem.T @ _sum_scores(
            problem, scale_model, levels, to_problem @ coefficients
        )
        statistics = level_statistics @ combination.weights
        means, covariances = zip(*(model.compute_posterior(statistic, 1.0) for statistic in statistics.T), strict=True)
        coefficients = np.column_stack(means) @ (levels.features @ combination.feature_map).T + model.solve_flat(
            level_statistics
        )
        median = coefficients[:, middle]
    # The posterior covariance over the dispersion is the inverse of the penalized Gram matrix.
    dispersion = np.trace(model.score_covariance) / np.trace(model.gram)
    inverse_gram = covariances[0] / dispersion + model.solve_flat(np.eye(len(median)))
    assert coefficients is not None
    return PooledFit(
        scale_model,
        levels,
        combination,
        to_problem @ coefficients,
        statistics,
        to_problem @ inverse_gram @ to_problem.T,
    )


def _sum_scores(
    problem: StandardizedProblem, scale_model: ScaleModel, levels: SmoothedLevels, coefficients: Array
) -> Array:
    def sum_block(block: RowBlock) -> Array:
        scales = scale_model.predict_scales(block)[:, None]
        residuals = (block.response[:, None] - block.design @ coefficients) / scales
        return np.asarray(
            block.design.T @ (levels.compute_working_residuals(residuals) * (block.weights[:, None] / scales))
        )

    return problem.rows.sum_arrays(sum_block)
