"""Quantile regression for a censored response, by redistribution of mass (Portnoy 2003).

The quantiles are fitted in turn up a grid of levels. A censored row that they cross at level u keeps the weight
(τ − u)/(1 − u) at its censoring value, and the rest moves to infinity. Left censoring is the mirror image.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fqreg.estimation.density import (
    compute_residual_tolerance,
    estimate_fit_variance,
    estimate_loss_hessian,
    fit_density_kernel,
)
from fqreg.estimation.losses import LocalExpansion
from fqreg.numerics.arrays import TINY, Array
from fqreg.numerics.linalg import compute_gram_matrix, solve_positive_definite
from fqreg.numerics.loss_functions import compute_check_loss
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.errors import ConvergenceError
from fqreg.solvers.preprocessing import minimize_check_loss
from fqreg.solvers.problem import StandardizedProblem

# The crossing levels are interpolated, so the grid's error is of second order: about 1/1000 in τ.
_LEVEL_STEP = 0.04
# The rows at infinity are this many response ranges beyond the data.
_FAR_RANGE_COUNT = 1000
# A level is identified while this many observed values lie beyond the fit, as for an uncensored tail.
_MIN_EVENTS_BEYOND_COUNT = 3
# The influence of the weights is computed with this fraction of all rows added to those at risk, which bounds it.
_RISK_SET_RIDGE = 0.01
# A standardized column has a mean square of 1, or one under 1e-12 if it is only the rounding of low-rank curves.
_NULL_DIRECTION_RIDGE = 1e-8


@dataclass(frozen=True)
class CensoredLoss:
    """For rows in memory. `sign` is 1 for right censoring and −1 for left, and multiplies y and θ in the path.

    `levels` is the grid up to the mirrored τ, and `path` has the mirrored coefficients at each level but the last.
    With `pools_rows_at_risk`, the Hessian has no curvature where every row is censored before its quantile.
    """

    tau: float
    sign: int
    levels: Array
    path: Array
    pools_rows_at_risk: bool = False

    @classmethod
    def fit_path(cls, problem: StandardizedProblem, tau: float, sign: int, penalty_diagonal: Array) -> CensoredLoss:
        final_level = tau if sign > 0 else 1 - tau
        step_count = max(3, int(np.ceil(final_level / _LEVEL_STEP)))
        levels = final_level * np.arange(1, step_count + 1) / step_count
        loss = cls(tau, sign, levels[:1], np.empty((0, len(penalty_diagonal))))
        block = problem.rows.collect_rows()
        for index in range(1, step_count):
            initial = sign * loss.path[-1] if len(loss.path) else None
            coefficients = loss._minimize_on_block(problem, block, penalty_diagonal, initial)
            loss = cls(tau, sign, levels[: index + 1], np.vstack([loss.path, sign * coefficients]))
        return loss

    def minimize_objective(self, problem: StandardizedProblem, penalty_diagonal: Array, initial: Array | None) -> Array:
        initial = self.sign * self.path[-1] if initial is None else initial
        return self._minimize_on_block(problem, problem.rows.collect_rows(), penalty_diagonal, initial)

    def compute_total_loss(self, problem: StandardizedProblem, coefficients: Array) -> float:
        """Return the check loss of the mass that was not moved to infinity."""
        block = problem.rows.collect_rows()
        return float(
            block.weights
            * self.compute_masses(block)
            @ compute_check_loss(block.compute_residuals(coefficients), self.tau)
        )

    def compute_local_expansion(
        self, problem: StandardizedProblem, coefficients: Array, penalty_diagonal: Array
    ) -> LocalExpansion | None:
        """The Hessian is the density of the observed values, and the score includes the error of the weights."""
        pilot = problem.pilot_sample
        observed = pilot.take_rows(np.flatnonzero(pilot.auxiliary_columns["censoring"] == 0))
        if len(observed) < 2 * _MIN_EVENTS_BEYOND_COUNT:
            return None
        fraction = observed.weights.sum() / pilot.weights.sum()
        signs = np.sign(_zero_interpolated_residuals(observed, observed.compute_residuals(coefficients)))
        observed_level = np.clip(np.average((1 - signs) / 2, weights=observed.weights), 0.02, 0.98)
        observed_problem = replace(
            problem.replace_rows(observed), effective_sample_size=fraction * problem.effective_sample_size
        )
        kernel = fit_density_kernel(observed_problem, coefficients, float(observed_level))
        if kernel is None:
            return None

        def compute_densities(block: RowBlock, scales: Array) -> Array:
            residuals = block.compute_residuals(coefficients)
            is_informative = (block.auxiliary_columns["censoring"] == 0) & (
                np.abs(residuals) > kernel.residual_tolerance
            )
            return np.asarray(kernel.evaluate_kernel(residuals / scales) * is_informative)

        def drop_crossed_rows(block: RowBlock) -> RowBlock:
            is_crossed = (
                block.auxiliary_columns["censoring"] * block.compute_residuals(coefficients)
                < -kernel.residual_tolerance
            )
            return replace(block, weights=block.weights * ~is_crossed)

        rows = problem.rows.transform_blocks(drop_crossed_rows) if self.pools_rows_at_risk else problem.rows
        row_fraction = fraction * kernel.row_fraction
        fit_variance = estimate_fit_variance(problem, kernel, self.tau, penalty_diagonal)
        hessian = estimate_loss_hessian(
            replace(problem, rows=rows), kernel.scale_model, compute_densities, row_fraction, fit_variance
        )
        if not hessian.density > 0:
            return None
        score_function = _CensoredScoreFunction.from_fit(self, pilot, coefficients, kernel.residual_tolerance)
        return LocalExpansion(hessian, score_function, kernel, row_fraction * problem.effective_sample_size)

    def calibrate_levels(self, problem: StandardizedProblem, check_coefficients: Array) -> CensoredLoss:
        return self

    def compute_masses(self, block: RowBlock) -> Array:
        """Return the fraction of each row's weight that stays at its response."""
        masses, censored = np.ones(len(block)), np.flatnonzero(block.auxiliary_columns["censoring"])
        masses[censored] = 0
        if not len(self.path):
            return masses
        residuals = self.sign * block.response[censored, None] - block.design[censored] @ self.path.T
        residuals = _zero_interpolated_residuals(block, residuals)
        # The last level's residual is extrapolated from the two before it.
        residuals = np.column_stack([residuals, 2 * residuals[:, -1] - residuals[:, -min(2, len(self.path))]])
        first_below = (residuals < 0).argmax(axis=1)
        before, after = (
            residuals[np.arange(len(censored)), index] for index in (np.maximum(first_below - 1, 0), first_below)
        )
        step_fractions = np.where(first_below > 0, np.clip(-after / (before - after + TINY), 0, 1), 0.5)
        crossing_levels = self.levels[first_below] - self.levels[0] * step_fractions
        masses[censored] = (after < 0) * (self.levels[-1] - crossing_levels) / (1 - crossing_levels)
        return masses

    def _minimize_on_block(
        self, problem: StandardizedProblem, block: RowBlock, penalty_diagonal: Array, initial: Array | None
    ) -> Array:
        level, masses = float(self.levels[-1]), self.compute_masses(block)
        rows = replace(block.drop_group_codes(), response=self.sign * block.response, weights=block.weights * masses)
        rows, moved_weights = rows.take_rows(np.flatnonzero(masses)), block.weights * (1 - masses)
        far_response = np.abs(block.response).max() + _FAR_RANGE_COUNT * np.ptp(block.response)
        mean_design = (moved_weights @ block.design / (moved_weights.sum() + TINY))[None]
        if moved_weights.any():
            far_row = RowBlock.from_arrays(mean_design, np.array([far_response]), np.array([moved_weights.sum()]))
            rows = RowBlock.concatenate_blocks([rows, far_row.replace_design(mean_design)])
        rows = replace(rows, row_indices=np.arange(len(rows)))
        try:
            mirrored = minimize_check_loss(
                problem.replace_rows(rows), level, penalty_diagonal, None if initial is None else self.sign * initial
            )
        except ConvergenceError:
            raise self._make_identification_error() from None
        residuals = _zero_interpolated_residuals(block, self.sign * block.response - block.design @ mirrored)
        is_beyond = (residuals > 0) & (block.auxiliary_columns["censoring"] == 0)
        is_unbounded = (mean_design @ mirrored)[0] > far_response / 2
        if moved_weights.any() and (is_unbounded or block.frequencies[is_beyond].sum() < _MIN_EVENTS_BEYOND_COUNT):
            raise self._make_identification_error()
        return self.sign * mirrored

    def _make_identification_error(self) -> ValueError:
        level = self.levels[-1] - self.levels[0]
        extreme, limit = ("highest", level) if self.sign > 0 else ("lowest", 1 - level)
        cure = f"The {extreme} identified tau is about {limit:.2f}." if level else "Too few values are observed."
        return ValueError(f"Censoring leaves the quantile at tau={self.tau:g} unidentified. {cure}")


@dataclass(frozen=True)
class _CensoredScoreFunction:
    """The influence of a row on the whole path, as in Greenwood's formula (Peng and Huang 2008).

    With C(u) = Σ wzzᵀ over the rows at risk at level u, divided by 1 − u, and dM the row's martingale increment, the
    score is −(1 − τ) C(τ) ∫ C(u)⁻¹ z dM(u) / (1 − u). `step_maps` holds that matrix for each step.
    """

    has_bernoulli_variance: ClassVar[bool] = False

    tau: float
    loss: CensoredLoss
    path: Array
    step_maps: Array
    residual_tolerance: float

    @classmethod
    def from_fit(
        cls, loss: CensoredLoss, pilot: RowBlock, coefficients: Array, residual_tolerance: float
    ) -> _CensoredScoreFunction:
        path, levels = np.vstack([loss.path, loss.sign * coefficients]), loss.levels
        crossing_steps = _find_crossing_steps(pilot, loss.sign, path, residual_tolerance)
        is_observed = pilot.auxiliary_columns["censoring"] == 0
        ridge = _RISK_SET_RIDGE * compute_gram_matrix(pilot.design, pilot.weights)
        ridge += _NULL_DIRECTION_RIDGE * pilot.weights.sum() * np.eye(len(ridge))
        # Observed rows that are crossed in a step stay at risk through it, so that without censoring C is constant.
        grams = []
        for step, previous_level in enumerate(levels - levels[0]):
            is_at_risk = (crossing_steps > step) + (crossing_steps == step) * np.where(is_observed, 1, 0.5)
            grams.append(compute_gram_matrix(pilot.design, pilot.weights * is_at_risk) / (1 - previous_level) + ridge)
        step_maps = [
            (1 - levels[-1]) / (1 - level) * solve_positive_definite(gram, grams[-1])
            for gram, level in zip(grams, levels, strict=True)
        ]
        return cls(loss.tau, loss, path, np.array(step_maps), residual_tolerance)

    def compute_scores(self, block: RowBlock) -> Array:
        levels, is_observed = self.loss.levels, block.auxiliary_columns["censoring"] == 0
        crossing_steps = _find_crossing_steps(block, self.loss.sign, self.path, self.residual_tolerance)
        scores = np.zeros(block.design.shape)
        for step, (step_map, level) in enumerate(zip(self.step_maps, levels, strict=True)):
            hazard = levels[0] / (1 - level + levels[0])
            increments = np.where(
                crossing_steps == step, np.where(is_observed, hazard - 1, hazard / 2), hazard * (crossing_steps > step)
            )
            scores += increments[:, None] * (block.design @ step_map)
        return self.loss.sign * scores

    def compute_zero_residual_covariance(self, block: RowBlock) -> Array:
        return np.zeros((self.path.shape[1],) * 2)


def _zero_interpolated_residuals(block: RowBlock, residuals: Array) -> Array:
    """Otherwise rounding would give each a sign, and the path would amplify the difference."""
    return np.where(np.abs(residuals) > compute_residual_tolerance(block, residuals.ravel()), residuals, 0)


def _find_crossing_steps(block: RowBlock, sign: int, path: Array, residual_tolerance: float) -> Array:
    """Return the number of levels whose fit is below each response, which is monotone even where the fits cross."""
    return np.asarray(
        np.count_nonzero(sign * block.response[:, None] - block.design @ path.T > -residual_tolerance, axis=1)
    )
