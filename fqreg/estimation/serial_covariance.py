"""The score covariance under serial correlation: Newey and West (1987) on sums by time (Driscoll and Kraay 1998)."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from fqreg.estimation.losses import LocalExpansion
from fqreg.estimation.score_sums import ScoreCovariance, sum_scores_by_key
from fqreg.numerics.arrays import TINY, Array, Indices
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.problem import StandardizedProblem

# Andrews' (1991) bandwidth, 1.1447 (αT)^(1/3), minimizes the mean squared error. Intervals need less bias, and so a
# longer one (Sun, Phillips and Jin 2008); this multiple was set by simulation.
_ANDREWS_CONSTANT, _BANDWIDTH_MULTIPLE = 1.1447, 3.0
_MAX_AUTOCORRELATION = 0.97
# A longer bandwidth would leave under 9 degrees of freedom.
_MAX_BANDWIDTH_FRACTION = 1 / 6
# Scores are plainly correlated if independence is rejected at this level and intervals would be 15% too narrow.
_CORRELATION_TEST_LEVEL, _MIN_REPORTED_AUTOCORRELATION = 1e-4, 0.14
_MAX_INSPECTED_ROW_COUNT = 5000


def compute_serial_covariance(problem: StandardizedProblem, expansions: Sequence[LocalExpansion]) -> ScoreCovariance:
    """A Bartlett-weighted sum of autocovariances is the mean outer product of the sums over all windows."""
    times, _, scores, zero_residual_covariance = sum_scores_by_key(problem, expansions, get_times)
    time_count = len(times)
    step = float(np.median(np.diff(times))) if time_count > 1 else 1.0
    unpenalized_count = max(problem.structure.unpenalized_count, 1)
    leading_scores = scores.reshape(time_count, len(expansions), -1)[:, :, :unpenalized_count].reshape(time_count, -1)
    bandwidth = _select_bandwidth(leading_scores)
    positions = _compute_positions(times, step, bandwidth)
    # The sum over a window changes only where a time enters or leaves it.
    changes = np.union1d(positions, positions + bandwidth)
    cumulative_scores = np.vstack([np.zeros(scores.shape[1]), np.cumsum(scores, axis=0)])
    window_stops, window_starts = (
        np.searchsorted(positions, changes[:-1] - lag, side="right") for lag in (0, bandwidth)
    )
    window_sums = (cumulative_scores[window_stops] - cumulative_scores[window_starts]) * np.sqrt(
        np.diff(changes) / bandwidth
    )[:, None]
    # The fit makes the scores sum to zero, which removes about this fraction of the variance.
    window_fraction = min(bandwidth / time_count, 0.5)
    matrix = window_sums.T @ window_sums / (1 - window_fraction) + zero_residual_covariance
    df = min(time_count - 1, 1.5 / window_fraction)
    return ScoreCovariance(matrix, df=df, details={"Bandwidth in time": f"{bandwidth * step:.4g}"})


def find_row_order_correlation(problem: StandardizedProblem, coefficients: Array, tau: float) -> float | None:
    """Return the correlation of the first rows' residual signs with their neighbors', if it is plainly positive."""
    row_count = min(problem.rows.row_count, _MAX_INSPECTED_ROW_COUNT)
    block = problem.rows.take_rows(np.arange(row_count)) if problem.is_large else problem.pilot_sample
    response_steps = np.diff(block.response)
    # Sorting by the response correlates the signs of independent rows.
    if min(np.mean(response_steps < 0), np.mean(response_steps > 0)) < 0.1:
        return None
    is_negative = block.compute_residuals(coefficients) < 0
    signs = is_negative - is_negative.mean()
    correlation = float(signs[1:] @ signs[:-1] / (signs @ signs + TINY))
    # Pairs of rows in the tail have a Poisson count, whose square root is nearly normal.
    expected_count = len(signs) * min(tau, 1 - tau) ** 2
    statistic = 2 * (
        np.sqrt(max(expected_count + correlation * len(signs) * tau * (1 - tau), 0)) - np.sqrt(expected_count + 1)
    )
    is_plain = correlation > _MIN_REPORTED_AUTOCORRELATION and statistic > -ndtri(_CORRELATION_TEST_LEVEL) * min(
        1, 2 * max(tau, 1 - tau) - 0.5
    )
    return correlation if is_plain else None


def get_times(block: RowBlock) -> Array:
    return block.auxiliary_columns["time"]


def _select_bandwidth(scores: Array) -> int:
    """Use an AR(1) model of the most persistent score, whose autocorrelation is first reduced by its standard error."""
    time_count = len(scores)
    autocorrelations = (scores[1:] * scores[:-1]).sum(axis=0) / ((scores**2).sum(axis=0) + TINY)
    rho = float(np.clip(autocorrelations.max() - time_count**-0.5, 0, _MAX_AUTOCORRELATION))
    bandwidth = _BANDWIDTH_MULTIPLE * _ANDREWS_CONSTANT * ((2 * rho / (1 - rho**2)) ** 2 * time_count) ** (1 / 3)
    return max(1, round(min(bandwidth, _MAX_BANDWIDTH_FRACTION * time_count)))


def _compute_positions(times: Array, step: float, bandwidth: int) -> Indices:
    """Return the times in whole steps. A gap longer than the bandwidth is shortened."""
    gaps = np.minimum(np.diff(times, prepend=times[0]) / step, bandwidth)
    return np.asarray(np.rint(np.cumsum(gaps)), dtype=np.intp)
