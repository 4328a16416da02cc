"""The exact minimizer of the penalized check loss with an absorbed factor.

Where levels have many rows, those far from an initial fit are summed by level and residual sign, which keeps the
design's structure (Portnoy and Koenker 1997). If none changes sign, the result is the minimizer for all rows.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fqreg.numerics.arrays import Array, Indices, Mask
from fqreg.numerics.grouped_sums import sum_by_key
from fqreg.numerics.robust_statistics import compute_trimmed_absolute_mean
from fqreg.solvers.design_matrices import AbsorbedMatrix
from fqreg.solvers.errors import ConvergenceError
from fqreg.solvers.interior_point import solve_weighted_problem

# These constants affect only the running time; they were chosen by timing.
_MIN_DENSE_COLUMN_COUNT, _MAX_ACTIVE_FRACTION = 10, 0.3
_ACTIVE_ROWS_PER_EFFECT, _ACTIVE_ROWS_PER_SIGN_CHANGE = 5, 3
_GAP_RATIO_PER_ACTIVE_FRACTION = 0.3
_MAX_ACTIVE_SET_UPDATES = 4
# Above the solver's error, relative to a typical residual.
_SIGN_TOLERANCE = 1e-10


@dataclass(frozen=True)
class AbsorbedProblem:
    """Coefficients are the dense ones, followed by each level's effects."""

    matrix: AbsorbedMatrix
    response: Array
    weights: Array
    tau: float
    penalty_diagonal: Array

    def minimize_objective(self, initial: Array | None = None) -> Array:
        """An `initial` point within about a standard error saves time."""
        row_count, dense_count = self.matrix.dense.shape
        level_row_count = _ACTIVE_ROWS_PER_EFFECT * self.matrix.multipliers.shape[1]
        # A change of one standard error in p coefficients changes the signs of about √(np) residuals.
        fraction = _ACTIVE_ROWS_PER_SIGN_CHANGE * np.sqrt(dense_count / row_count)
        total_fraction = fraction + level_row_count * self.matrix.level_count / row_count
        if dense_count >= _MIN_DENSE_COLUMN_COUNT and total_fraction < _MAX_ACTIVE_FRACTION:
            if initial is None:
                initial = self._solve_all_rows(_GAP_RATIO_PER_ACTIVE_FRACTION * total_fraction)
            with suppress(ConvergenceError):
                if (minimizer := self._solve_reduced_problem(initial, level_row_count, fraction)) is not None:
                    return minimizer
        return self._solve_all_rows()

    def _solve_all_rows(self, coarse_gap_ratio: float = 0.0) -> Array:
        matrix = self.matrix.scale_rows(self.weights)
        return solve_weighted_problem(
            matrix, self.response, self.weights, self.tau, self.penalty_diagonal, None, coarse_gap_ratio
        )

    def _solve_reduced_problem(self, initial: Array, level_row_count: int, fraction: float) -> Array | None:
        """Solve, activating the rows whose residuals change sign. Return None if too many do."""
        residuals = self.response - self.matrix.multiply_coefficients(initial)
        is_active = _select_smallest_rows(self.matrix.level_indices, np.abs(residuals), level_row_count, fraction)
        is_positive, tolerance = residuals > 0, _SIGN_TOLERANCE * compute_trimmed_absolute_mean(residuals)
        for _ in range(_MAX_ACTIVE_SET_UPDATES):
            if is_active.mean() > _MAX_ACTIVE_FRACTION:
                break
            keys = np.where(is_active, -1 - np.arange(len(residuals)), 2 * self.matrix.level_indices + is_positive)
            coefficients = self._solve_summed_rows(keys, initial)
            residuals = self.response - self.matrix.multiply_coefficients(coefficients)
            is_violation = ~is_active & (np.where(is_positive, -residuals, residuals) > tolerance)
            if not is_violation.any():
                return coefficients
            is_active |= is_violation
        return None

    def _solve_summed_rows(self, keys: Indices, initial: Array) -> Array:
        """Sum the rows that share a key and a level, and solve."""
        matrix, level_count = self.matrix, self.matrix.level_count
        summands = matrix.dense, matrix.multipliers, np.column_stack([self.response, np.ones(len(keys))])
        level_keys, sums = sum_by_key(keys * level_count + matrix.level_indices, *summands, weights=self.weights)
        dense, multipliers = map(np.ascontiguousarray, np.hsplit(sums[:, :-2], [matrix.dense.shape[1]]))
        summed_matrix, weights = AbsorbedMatrix(dense, level_keys % level_count, multipliers, level_count), sums[:, -1]
        response = sums[:, -2] / weights
        return solve_weighted_problem(summed_matrix, response, weights, self.tau, self.penalty_diagonal, initial)


def _select_smallest_rows(level_indices: Indices, sizes: Array, level_row_count: int, fraction: float) -> Mask:
    """Select the rows of smallest `sizes` in each level: `level_row_count` plus a `fraction` of its rows."""
    order, row_counts = np.lexsort([sizes, level_indices]), np.bincount(level_indices)
    last_ranks = np.minimum(level_row_count + (fraction * row_counts).astype(np.intp), row_counts) - 1
    limits = sizes[order[np.cumsum(row_counts) - row_counts + last_ranks]]
    return np.asarray(sizes <= limits[level_indices])
