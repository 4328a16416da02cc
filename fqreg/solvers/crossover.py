"""The step from an interior point near the minimum to the vertex that attains it (Megiddo 1991)."""

import numpy as np
from scipy.linalg.lapack import dgesv

from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import MIN_WIDE_COLUMN_COUNT, compute_squared_norms

# A vertex is the unique minimizer only if its dual variables are this far inside (τ − 1, τ).
_DUAL_INTERIOR_MARGIN = 1e-8
# A row is basic if its indicator is nearer 0 than −1, and undecided in the next quarter of that range.
_MIN_BASIC_INDICATOR, _MIN_UNDECIDED_INDICATOR = -0.5, -0.75
# With more doubtful rows than one and this fraction of the basic ones, another iteration is faster; chosen by timing.
_MAX_VIOLATION_FRACTION = 0.15


def attempt_crossover(
    columns: Array, targets: Array, tau: float, penalty_diagonal: Array, residuals: Array, slack_rates: Array
) -> Array | None:
    """Interpolate the rows that the predictor's `slack_rates` identify, and return that vertex if it is optimal.

    The smaller rate tends to 0 in those rows, and to −1 in the others (El-Bakry, Tapia and Zhang 1994). A few
    misclassified rows are exchanged by the primal–dual active-set method (Hintermüller, Ito and Kunisch 2002).
    """
    column_count, indicators = len(penalty_diagonal), np.minimum(slack_rates[0], slack_rates[1])
    basic_count = int(np.count_nonzero(indicators > _MIN_BASIC_INDICATOR))
    undecided_count = np.count_nonzero(indicators > _MIN_UNDECIDED_INDICATOR) - basic_count
    max_violation_count = 1 + _MAX_VIOLATION_FRACTION * basic_count
    if undecided_count > max_violation_count:
        return None
    unpenalized_count = column_count - int(np.count_nonzero(penalty_diagonal))
    scores = np.where(residuals > 0, tau, tau - 1)
    while True:
        basic_count = min(max(basic_count, unpenalized_count), column_count, len(targets))
        basic_rows = indicators.argpartition(-basic_count)[len(targets) - basic_count :]
        nonbasic_scores = scores.copy()
        nonbasic_scores[basic_rows] = 0
        system = columns[:, basic_rows], penalty_diagonal, columns.dot(nonbasic_scores), targets[basic_rows]
        if column_count < MIN_WIDE_COLUMN_COUNT:
            solution = _solve_kkt_system(*system)
        else:
            solution = _solve_wide_kkt_system(*system, float(np.median(np.abs(residuals))))
        coefficients, centered_scores = solution[:column_count], solution[column_count:] - (tau - 0.5)
        # Each comparison is negated so that NaN, from a singular system, is a violation.
        is_leaving = ~(np.abs(centered_scores) < 0.5 - _DUAL_INTERIOR_MARGIN)
        is_entering = ~(nonbasic_scores * (targets - coefficients.dot(columns)) >= 0)
        leaving_count, entering_count = int(np.count_nonzero(is_leaving)), int(np.count_nonzero(is_entering))
        if not leaving_count + entering_count:
            return coefficients
        if leaving_count + entering_count > max_violation_count:
            return None
        max_violation_count = leaving_count + entering_count - 1
        basic_count += entering_count - leaving_count
        scores[basic_rows] = np.where(centered_scores > 0, tau, tau - 1)
        indicators[basic_rows], indicators[is_entering] = np.where(is_leaving, -np.inf, np.inf), np.inf


def _solve_kkt_system(
    basic_columns: Array, penalty_diagonal: Array, score_sum: Array, basic_targets: Array, coupling: Array | float = 0
) -> Array:
    """Return θ, then ψ, with pθ = `score_sum` + Bψ and Bᵀθ + `coupling` ψ = `basic_targets`; NaN if singular."""
    count = len(penalty_diagonal)
    matrix = np.zeros((count + len(basic_targets),) * 2, order="F")
    matrix.flat[: count * len(matrix) : len(matrix) + 1] = penalty_diagonal
    matrix[:count, count:], matrix[count:, :count], matrix[count:, count:] = -basic_columns, basic_columns.T, coupling
    solution, is_singular = dgesv(matrix, np.concatenate([score_sum, basic_targets]), overwrite_a=True)[2:]
    return np.full(len(matrix), np.nan) if is_singular else np.asarray(solution)


def _solve_wide_kkt_system(
    basic_columns: Array, penalty_diagonal: Array, score_sum: Array, basic_targets: Array, residual_scale: float
) -> Array:
    """First eliminate the coefficients whose penalty is large enough to be a stable pivot."""
    is_kept = penalty_diagonal * residual_scale <= compute_squared_norms(basic_columns)
    eliminated_columns, pivots = basic_columns[~is_kept], penalty_diagonal[~is_kept]
    scaled_rows = eliminated_columns.T / pivots
    reduced_solution = _solve_kkt_system(
        basic_columns[is_kept],
        penalty_diagonal[is_kept],
        score_sum[is_kept],
        basic_targets - scaled_rows @ score_sum[~is_kept],
        scaled_rows @ eliminated_columns,
    )
    coefficients = np.empty(len(penalty_diagonal))
    coefficients[is_kept], basic_scores = np.split(reduced_solution, [np.count_nonzero(is_kept)])
    coefficients[~is_kept] = score_sum[~is_kept] / pivots + basic_scores @ scaled_rows
    return np.concatenate([coefficients, basic_scores])
