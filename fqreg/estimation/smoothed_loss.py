"""The convolution-smoothed check loss (Fernandes, Guerre and Horta 2021), with a bias correction."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.linalg.blas import dgemm
from scipy.special import ndtr

from fqreg.estimation.density import DensityKernel, estimate_fit_variance, estimate_loss_hessian
from fqreg.estimation.losses import LocalExpansion
from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import compute_gram_matrix
from fqreg.numerics.loss_functions import (
    compute_check_score,
    compute_smoothed_curvature,
    compute_smoothed_loss,
    compute_smoothed_score,
)
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.newton import evaluate_objective, minimize_differentiable_loss
from fqreg.solvers.problem import StandardizedProblem

# The bandwidth is this fraction of the residual scale up to the reference size; both were set by simulation.
_BANDWIDTH_FRACTION, _REFERENCE_SAMPLE_SIZE = 0.8, 300
# It then decreases faster than n^(−1/4), so that the bias vanishes relative to the standard error.
_BANDWIDTH_EXPONENT = -0.3
_LEAVE_ONE_OUT_ITERATION_COUNT = 2


@dataclass(frozen=True)
class SmoothedLoss:
    """The check loss convolved with a normal density whose bandwidth is proportional to each row's scale.

    Smoothing shifts the estimated quantile, and more so where the scale model is too high. To correct that, τ varies
    by row: `level_coefficients` multiply a constant and the scalars, and make the smoothed score orthogonal to them
    at the check-loss fit.
    """

    tau: float
    level_coefficients: Array
    bandwidth: float
    kernel: DensityKernel
    check_density: float

    def calibrate_levels(self, problem: StandardizedProblem, check_coefficients: Array) -> SmoothedLoss:
        def sum_moments(block: RowBlock) -> Array:
            probabilities = ndtr(-block.compute_residuals(check_coefficients) / self.compute_bandwidths(block))
            return compute_gram_matrix(np.column_stack([self.build_regressors(block), probabilities]), block.weights)

        moments = problem.rows.sum_arrays(sum_moments)
        return replace(self, level_coefficients=_solve_normal_equations(moments[:-1, :-1], moments[:-1, -1]))

    def build_regressors(self, block: RowBlock) -> Array:
        return np.vstack([np.ones(len(block)), block.design[:, : len(self.level_coefficients) - 1].T]).T

    def compute_levels(self, block: RowBlock) -> Array:
        constant, slopes = self.level_coefficients[0], self.level_coefficients[1:]
        levels: Array = np.dot(block.design[:, : len(slopes)], slopes) + constant
        return np.clip(levels, 0, 1, out=levels)

    def compute_bandwidths(self, block: RowBlock) -> Array:
        return self.bandwidth * self.kernel.scale_model.predict_scales(block)

    def compute_derivatives(self, block: RowBlock, residuals: Array) -> tuple[Array, Array, Array]:
        bandwidths = self.compute_bandwidths(block)
        scores = compute_smoothed_score(residuals, self.compute_levels(block), bandwidths)
        curvatures = compute_smoothed_curvature(residuals, bandwidths)
        return compute_smoothed_loss(residuals, scores, curvatures, bandwidths), scores, curvatures

    def minimize_objective(self, problem: StandardizedProblem, penalty_diagonal: Array, initial: Array | None) -> Array:
        initial = self.kernel.scale_model.coefficients if initial is None else initial
        loss_scale = self.bandwidth * problem.pilot_sample.weights.sum()
        return minimize_differentiable_loss(problem.rows, self, penalty_diagonal, initial, loss_scale, self.bandwidth)

    def compute_total_loss(self, problem: StandardizedProblem, coefficients: Array) -> float:
        return evaluate_objective(
            problem.rows, self, np.zeros(len(coefficients)), coefficients, hessian=np.empty(0)
        ).value

    def compute_local_expansion(
        self, problem: StandardizedProblem, coefficients: Array, penalty_diagonal: Array
    ) -> LocalExpansion:
        pilot, scale_model = problem.pilot_sample, self.kernel.scale_model
        regressors = self.build_regressors(pilot)
        cross_moments = (regressors.T * pilot.weights) @ pilot.design
        projection = _solve_normal_equations(compute_gram_matrix(regressors, pilot.weights), cross_moments)
        loss_curvatures = self.check_density * (pilot.weights / scale_model.predict_scales(pilot)) @ pilot.design**2
        leverage_factors = 1 / (loss_curvatures + penalty_diagonal)
        score_function = _SmoothedScoreFunction(self.tau, self, coefficients, leverage_factors, projection, 1.0)

        def compute_densities(block: RowBlock, scales: Array) -> Array:
            bandwidths = self.bandwidth * scales
            residuals = score_function.compute_leave_one_out_residuals(block, bandwidths)
            return scales * compute_smoothed_curvature(residuals, bandwidths)

        # A normal kernel of bandwidth h has the variance of a uniform kernel of width 2√π h.
        row_fraction = min(1.0, 2 * np.sqrt(np.pi) * self.bandwidth * self.check_density)
        fit_variance = estimate_fit_variance(problem, self.kernel, self.tau, penalty_diagonal)
        hessian = estimate_loss_hessian(problem, scale_model, compute_densities, row_fraction, fit_variance)
        score_function = replace(score_function, density_ratio=hessian.density / self.check_density)
        return LocalExpansion(hessian, score_function, self.kernel, row_fraction * problem.effective_sample_size)


@dataclass(frozen=True)
class _SmoothedScoreFunction:
    """Smoothed scores, except along the scalars, where the calibration substitutes the check loss's.

    `leverage_factors` is the inverse of the Hessian's diagonal. `projection` regresses the design on the calibration's
    regressors, and `density_ratio` is the smoothed loss's density over the check loss's.
    """

    has_bernoulli_variance: ClassVar[bool] = False

    tau: float
    loss: SmoothedLoss
    coefficients: Array
    leverage_factors: Array
    projection: Array
    density_ratio: float

    def compute_leave_one_out_residuals(self, block: RowBlock, bandwidths: Array) -> Array:
        """In-sample residuals are shrunk toward zero, which would narrow the bands."""
        residuals = block.compute_residuals(self.coefficients)
        leverages = np.einsum("ij,ij,j->i", block.design, block.design, self.leverage_factors)
        leverages *= block.weights / block.frequencies
        leave_one_out_residuals, levels = residuals, self.loss.compute_levels(block)
        for _ in range(_LEAVE_ONE_OUT_ITERATION_COUNT):
            scores = compute_smoothed_score(leave_one_out_residuals, levels, bandwidths)
            leave_one_out_residuals = residuals + leverages * scores
        return leave_one_out_residuals

    def compute_scores(self, block: RowBlock) -> Array:
        bandwidths = self.loss.compute_bandwidths(block)
        residuals = self.compute_leave_one_out_residuals(block, bandwidths)
        smoothed_scores = compute_smoothed_score(residuals, self.loss.compute_levels(block), bandwidths)
        calibration_scores = self.density_ratio * compute_check_score(residuals, self.tau) - smoothed_scores
        scores = (block.design.T * smoothed_scores).T
        calibration_columns = (self.loss.build_regressors(block).T * calibration_scores).T
        return np.asarray(dgemm(1, calibration_columns, self.projection, beta=1, c=scores, overwrite_c=True))

    def compute_zero_residual_covariance(self, block: RowBlock) -> Array:
        return np.zeros((len(self.coefficients), len(self.coefficients)))


def build_smoothed_loss(
    problem: StandardizedProblem, check_coefficients: Array, expansion: LocalExpansion
) -> SmoothedLoss:
    """Return the loss calibrated on a check-loss fit and its `expansion`."""
    tau, density = expansion.score_function.tau, expansion.loss_hessian.density
    # Smoothing has the largest bias where the density is high, as near the boundary of a skewed distribution.
    local_scale = _BANDWIDTH_FRACTION * (np.sqrt(tau * (1 - tau)) / density)
    size_factor = min(1, (problem.effective_sample_size / _REFERENCE_SAMPLE_SIZE) ** _BANDWIDTH_EXPONENT)
    bandwidth = float(_BANDWIDTH_FRACTION * min(expansion.kernel.residual_scale, local_scale) * size_factor)
    constant_level = np.append(tau, np.zeros(len(problem.structure.scalar_names)))
    loss = SmoothedLoss(tau, constant_level, bandwidth, expansion.kernel, density)
    return loss.calibrate_levels(problem, check_coefficients)


def _solve_normal_equations(gram: Array, cross_moments: Array) -> Array:
    """Return the minimum-norm solution, since the constant regressor may repeat an intercept."""
    return np.asarray(np.linalg.lstsq(gram, cross_moments, rcond=1e-12)[0])
