"""The conditions under which an exact fit also has standard errors."""

import numpy as np

from fqreg.estimation.density import DensityKernel
from fqreg.estimation.smoothing_selection import PenalizedFit
from fqreg.numerics.arrays import Array
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.problem import StandardizedProblem

# The usual minimum expected count for a normal approximation to a binomial.
MIN_TAIL_ROW_COUNT = 5
MIN_CLUSTER_COUNT = 5
_COUNT_TOLERANCE = 1e-9
_MIN_TIE_CHECK_ROW_COUNT = 20


def check_inference_conditions(
    problem: StandardizedProblem, fit: PenalizedFit, allows_ties: bool = False, interpolated_count: int = 0
) -> str | None:
    """Return the reason why `fit` supports no inference, or None. An absorbed factor adds to `interpolated_count`."""
    if fit.score_df + 1 < MIN_CLUSTER_COUNT - _COUNT_TOLERANCE:
        units = "groups" if problem.pilot_sample.group_codes is not None else "distinct times or sampling units"
        return f"there are too few {units}: in effect {fit.score_df + 1:.2g}, where {MIN_CLUSTER_COUNT} are needed"
    if fit.expansion is None:
        return "the fit passes through (nearly) every row, so the response has no density to estimate"
    if reason := check_tail_row_count(problem, fit.loss.tau):
        return reason
    if not allows_ties and _has_atom(
        problem.pilot_sample, fit.approximation.coefficients, fit.expansion.kernel, interpolated_count
    ):
        return (
            "the response is tied at the fitted quantile (an atom), so it has no density there. "
            "For counts, scores and rounded values, use loss='jitter'"
        )
    return None


def check_tail_row_count(problem: StandardizedProblem, tau: float) -> str | None:
    tail_row_count = problem.effective_sample_size * min(tau, 1 - tau)
    required_count = max(MIN_TAIL_ROW_COUNT, problem.structure.unpenalized_count / 2)
    if tail_row_count < required_count - _COUNT_TOLERANCE:
        return (
            f"too few rows lie beyond the quantile: about {tail_row_count:.2g}, where {required_count:g} are needed. "
            "Use more rows, or a tau nearer 0.5"
        )
    return None


def _has_atom(block: RowBlock, coefficients: Array, kernel: DensityKernel, interpolated_count: int) -> bool:
    interpolated_count += len(coefficients)
    absolute_residuals = np.abs(block.compute_residuals(coefficients))
    is_interpolated = absolute_residuals <= kernel.residual_tolerance
    if len(np.unique(block.response)) == len(block) and np.count_nonzero(is_interpolated) <= interpolated_count:
        return False
    # Duplicates of one row are interpolated together. That is not an atom, unless the design itself is discrete.
    row_norms = np.round(block.row_norms, 9)
    distinct_row_count = len(np.unique(block.response + 1j * row_norms))
    is_design_continuous = 2 * len(np.unique(row_norms)) > distinct_row_count
    duplicate_count = block.frequencies.sum() / distinct_row_count if is_design_continuous else 1
    excess_interpolated_count = block.frequencies[is_interpolated].sum() - duplicate_count * interpolated_count
    if excess_interpolated_count > kernel.row_fraction / 2 * block.frequencies.sum():
        return True
    nearest_rows = np.argsort(absolute_residuals)[
        : max(_MIN_TIE_CHECK_ROW_COUNT, int(kernel.row_fraction * len(block)))
    ]
    _, tie_counts = np.unique(block.response[nearest_rows], return_counts=True)
    return bool(tie_counts.max() > max(len(nearest_rows) / 2, duplicate_count))
