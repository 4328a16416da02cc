"""The check loss with an absorbed factor, as a function of the dense coefficients alone.

Minimizing out the level effects leaves a sum of independent losses, one for each level. Its Hessian comes from a
kernel-smoothed loss, and its scores are summed within levels, so both hold with few rows in each level.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import ndtri

from fqreg.estimation.density import LossHessian
from fqreg.estimation.level_effects import LevelEffects
from fqreg.estimation.losses import CheckLoss, LocalExpansion
from fqreg.numerics.arrays import Array, Mask
from fqreg.numerics.linalg import compute_gram_matrix
from fqreg.numerics.loss_functions import (
    compute_check_score,
    compute_normal_density,
    compute_smoothed_curvature,
    compute_smoothed_loss,
    compute_smoothed_score,
)
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.design_matrices import AbsorbedMatrix, solve_blocks
from fqreg.solvers.problem import StandardizedProblem

# The exact effects are within a bandwidth of the smoothed ones, so few Newton steps are needed.
_NEWTON_STEP_COUNT = 6
# The scores use this fraction of the density's bandwidth, at which smoothing lowers their variance by under 2%.
_SCORE_BANDWIDTH_FRACTION = 0.1
# As in `density`: the kernel's own Hessian has weight ½ when it covers this many rows for each coefficient.
_SHRINKAGE_ROWS_PER_COEFFICIENT = 8.0
_CALIBRATION_STEP_COUNT = 2
# Keeps a level's block invertible when the kernel covers none of its rows, relative to a typical curvature.
_MIN_RELATIVE_CURVATURE = 1e-8
# Beyond this many bandwidths the normal tail is below 1e-16, so the smoothed loss is the check loss.
_KERNEL_EXTENT = 8.3
# The bias is added to the covariance, so that a 95% interval spans two of this fraction on each side.
_BIAS_FRACTION = 0.5


@dataclass(frozen=True)
class AbsorbedLoss(CheckLoss):
    """At the minimizer, whose level effects are `effects`, under the ridge penalties `level_penalties`."""

    matrix: AbsorbedMatrix
    effects: Array
    level_penalties: Array

    def compute_local_expansion(
        self, problem: StandardizedProblem, coefficients: Array, penalty_diagonal: Array
    ) -> LocalExpansion | None:
        """`problem` has all rows as its pilot sample, with the level effects subtracted from the response."""
        expansion = super().compute_local_expansion(problem, coefficients, penalty_diagonal)
        if expansion is None:
            return None
        block, matrix, kernel = problem.pilot_sample, self.matrix, expansion.kernel
        scales, residuals = kernel.scale_model.predict_scales(block), block.compute_residuals(coefficients)
        # A normal kernel with the variance of a window that holds `row_fraction` of the rows.
        bandwidths = kernel.row_fraction / expansion.loss_hessian.density / np.sqrt(12) * scales
        _, kernel_curvatures = self._minimize_smoothed_loss(residuals, block.weights, bandwidths)
        scores, _ = self._minimize_smoothed_loss(residuals, block.weights, _SCORE_BANDWIDTH_FRACTION * bandwidths)

        # A baseline level alone determines the intercept, and has too few rows for a kernel or for its own score.
        is_fixed = not self.level_penalties[-1].any()
        is_baseline, density_factor = is_fixed & ~matrix.multipliers.any(axis=1), 1.0
        curvatures = block.weights * _compute_densities(block, expansion)
        kernel_hessian = matrix.eliminate_levels(kernel_curvatures * ~is_baseline, self.level_penalties).hessian
        model = matrix.eliminate_levels(curvatures * ~is_baseline, self.level_penalties)
        # Its own level's effect distorts each residual, so their density is calibrated on the kernel's Hessian.
        for _ in range(_CALIBRATION_STEP_COUNT if np.trace(model.hessian) > 1e-12 * curvatures.sum() else 0):
            density_factor *= float(np.trace(kernel_hessian) / np.trace(model.hessian))
            model = matrix.eliminate_levels(density_factor * curvatures * ~is_baseline, self.level_penalties)
        kernel_weight = 1 / (1 + _SHRINKAGE_ROWS_PER_COEFFICIENT * len(coefficients) / expansion.kernel_row_count)
        hessian = kernel_weight * kernel_hessian + (1 - kernel_weight) * model.hessian
        hessian += density_factor * compute_gram_matrix(matrix.dense[is_baseline], curvatures[is_baseline])

        # The part of a level's score that its effects do not absorb is divided among its rows.
        level_scores = np.einsum("gj,gjk->gk", matrix.sum_levels(block.weights * scores), model.projections)
        level_scores /= np.bincount(matrix.level_indices, block.weights)[:, None]
        row_scores = matrix.expand_levels(-model.projections)
        row_scores += matrix.dense
        row_scores *= scores[:, None]
        row_scores += level_scores[matrix.level_indices]
        row_scores[is_baseline] = 0
        score_function = _StoredScoreFunction(self.tau, row_scores, is_baseline)
        density = expansion.loss_hessian.density * (density_factor if is_fixed else 1)
        return replace(expansion, loss_hessian=LossHessian(hessian, density), score_function=score_function)

    def estimate_level_effects(self, block: RowBlock, expansion: LocalExpansion | None) -> tuple[LevelEffects, Array]:
        """Return the effects with their errors, and the fraction by which its penalty shrinks each."""
        matrix, tau = self.matrix, self.tau
        curvatures = block.weights * (1 if expansion is None else _compute_densities(block, expansion))
        elimination = matrix.eliminate_levels(curvatures, self.level_penalties)
        inverses, lambdas = np.linalg.inv(elimination.blocks), self.level_penalties[-1]
        score_covariances = matrix.sum_levels(tau * (1 - tau) * block.variance_weights[:, None] * matrix.multipliers)
        dispersions = (
            tau * (1 - tau) * (block.variance_weights @ matrix.multipliers**2) / (curvatures @ matrix.multipliers**2)
        )
        covariances = inverses @ (score_covariances + np.diag(dispersions * lambdas)) @ inverses
        variances = np.divide(dispersions, lambdas, out=np.zeros(len(lambdas)), where=lambdas > 0)
        shrinkages = np.diagonal(inverses, axis1=1, axis2=2) * self.level_penalties
        return LevelEffects(self.effects, covariances, elimination.projections, variances), shrinkages

    def estimate_score_bias(self, block: RowBlock, expansion: LocalExpansion, effects: LevelEffects) -> Array:
        """Return the size of the incidental-parameter bias in the summed scores (Neyman and Scott 1948).

        An error of variance v in a level's effect moves a row's quantile by about v f′/2f, here for normal errors.
        """
        matrix, densities, probit = self.matrix, _compute_densities(block, expansion), np.array(ndtri(self.tau))
        variances = (matrix.expand_levels(effects.covariances) * matrix.multipliers).sum(axis=1)
        shifts = _BIAS_FRACTION * variances / 2 * probit * densities / compute_normal_density(probit)
        return np.asarray(
            (block.weights * densities * shifts) @ (matrix.dense - matrix.expand_levels(effects.projections))
        )

    def _minimize_smoothed_loss(self, residuals: Array, weights: Array, bandwidths: Array) -> tuple[Array, Array]:
        """Move the effects by Newton steps, with a step length for each level. Return scores and w × curvatures."""
        matrix, penalties = self.matrix, self.level_penalties
        extents, min_curvatures = _KERNEL_EXTENT * bandwidths, _MIN_RELATIVE_CURVATURE / bandwidths

        def evaluate_shifts(shifts: Array) -> tuple[Array, Array, Array]:
            shifted = residuals - matrix.expand_levels(shifts)
            scores, curvatures = compute_check_score(shifted, self.tau), np.zeros(len(shifted))
            near = np.flatnonzero(np.abs(shifted) < extents)
            near_residuals, near_bandwidths = shifted[near], bandwidths[near]
            scores[near] = compute_smoothed_score(near_residuals, self.tau, near_bandwidths)
            curvatures[near] = compute_smoothed_curvature(near_residuals, near_bandwidths)
            losses = np.bincount(
                matrix.level_indices, weights * compute_smoothed_loss(shifted, scores, curvatures, bandwidths)
            )
            objectives = losses + (penalties * (self.effects + shifts) ** 2).sum(axis=1) / 2
            return objectives, scores, weights * (curvatures + min_curvatures)

        shifts, step_lengths = np.zeros_like(self.effects), np.ones(matrix.level_count)
        objectives, scores, curvatures = evaluate_shifts(shifts)
        for _ in range(_NEWTON_STEP_COUNT):
            gradients = matrix.sum_levels(weights * scores) - penalties * (self.effects + shifts)
            steps = solve_blocks(matrix.build_blocks(curvatures, penalties), gradients[..., None])[..., 0]
            trial_shifts = shifts + step_lengths[:, None] * steps
            trial_objectives, trial_scores, trial_curvatures = evaluate_shifts(trial_shifts)
            is_better = trial_objectives < objectives
            rows = is_better[matrix.level_indices]
            shifts[is_better], objectives[is_better] = trial_shifts[is_better], trial_objectives[is_better]
            scores, curvatures = np.where(rows, trial_scores, scores), np.where(rows, trial_curvatures, curvatures)
            step_lengths = np.where(is_better, np.minimum(2 * step_lengths, 1), step_lengths / 4)
        return scores, curvatures


def _compute_densities(block: RowBlock, expansion: LocalExpansion) -> Array:
    return expansion.loss_hessian.density / expansion.kernel.scale_model.predict_scales(block)


@dataclass(frozen=True)
class _StoredScoreFunction:
    """`scores` has a row for each row of the problem. The rows that are `is_model_based` have zero scores."""

    has_bernoulli_variance: ClassVar[bool] = False

    tau: float
    scores: Array
    is_model_based: Mask

    def compute_scores(self, block: RowBlock) -> Array:
        return self.scores[block.row_indices]

    def compute_zero_residual_covariance(self, block: RowBlock) -> Array:
        rows = block.take_rows(np.flatnonzero(self.is_model_based[block.row_indices]))
        return self.tau * (1 - self.tau) * compute_gram_matrix(rows.design, rows.variance_weights)
