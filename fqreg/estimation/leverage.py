"""Rows that nearly determine a coefficient, such as a totals row."""

import numpy as np

from fqreg.numerics.arrays import Array, Indices
from fqreg.numerics.linalg import compute_squared_norms
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.problem import StandardizedProblem
from fqreg.solvers.reduced_problem import ResidualBand

# Huber's (1981) limit for a leverage to avoid, and the multiple of the mean leverage that it must also exceed.
_MIN_LEVERAGE, _MIN_LEVERAGE_RATIO = 0.5, 10


def find_high_leverage_rows(problem: StandardizedProblem, coefficients: Array) -> Indices:
    """Return the rows whose leverage on the unpenalized columns is extreme."""
    unpenalized_count, total_weight = problem.structure.unpenalized_count, problem.pilot_sample.weights.sum()
    threshold = max(_MIN_LEVERAGE, _MIN_LEVERAGE_RATIO * unpenalized_count / problem.rows.row_count)

    def find_in_block(block: RowBlock) -> Indices:
        offsets = np.flatnonzero(block.weights * block.row_norms**2 > threshold * total_weight)
        leverages = (
            block.weights[offsets] * compute_squared_norms(block.design[offsets, :unpenalized_count]) / total_weight
        )
        # The aggregated rows of a reduced problem have negative indices.
        return block.row_indices[offsets[(leverages > threshold) & (block.row_indices[offsets] >= 0)]]

    # A cached reduced problem keeps every row of large norm, and so saves a pass.
    rows = problem.reduced_problem_cache.get_rows(ResidualBand(coefficients))
    return np.sort(np.concatenate(rows.map_blocks(find_in_block)))
