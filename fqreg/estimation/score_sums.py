"""M, the covariance of the summed scores, and the sums over rows from which it is estimated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from fqreg.estimation.losses import LocalExpansion
from fqreg.numerics.arrays import Array
from fqreg.numerics.grouped_sums import sum_by_key
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.problem import StandardizedProblem


@dataclass(frozen=True)
class ScoreCovariance:
    """M = `level_covariance` ⊗ `factor` for the stacked scores of one or more fits.

    `df` are the degrees of freedom of the estimate, and `details` describe the study design in the summary.
    """

    factor: Array
    level_covariance: Array = field(default_factory=lambda: np.ones((1, 1)))
    df: float = np.inf
    details: dict[str, str] = field(default_factory=dict)

    def build_matrix(self) -> Array:
        return np.asarray(np.kron(self.level_covariance, self.factor))

    def transform_scores(self, matrix: Array) -> Array:
        """Return `matrix` M `matrix`ᵀ without forming M."""
        blocks = matrix.reshape(len(matrix), len(self.level_covariance), -1)
        scores = (self.level_covariance @ blocks).reshape(-1, len(self.factor))
        return np.asarray((scores @ self.factor).reshape(matrix.shape) @ matrix.T)


def stack_scores(block: RowBlock, expansions: Sequence[LocalExpansion]) -> Array:
    scores = [expansion.score_function.compute_scores(block) for expansion in expansions]
    return np.hstack(scores) if len(scores) > 1 else scores[0]


def compute_zero_residual_covariance(block: RowBlock, expansions: Sequence[LocalExpansion]) -> Array:
    blocks = (expansion.score_function.compute_zero_residual_covariance(block) for expansion in expansions)
    return np.asarray(block_diag(*blocks))


def sum_scores_by_key(
    problem: StandardizedProblem,
    expansions: Sequence[LocalExpansion],
    get_keys: Callable[[RowBlock], Any],
    build_summands: Callable[[RowBlock], Array] = lambda block: np.empty((len(block), 0)),
) -> tuple[Any, Array, Array, Array]:
    """Return the sorted keys, the weighted sums of the summands and of the scores, and the interpolated rows' M."""

    def sum_block(block: RowBlock) -> tuple[Any, Array, Array]:
        keys, sums = sum_by_key(
            get_keys(block), build_summands(block), stack_scores(block, expansions), weights=block.weights
        )
        return keys, sums, compute_zero_residual_covariance(block, expansions)

    block_keys, block_sums, covariances = zip(*problem.rows.map_blocks(sum_block), strict=True)
    keys, sums = sum_by_key(np.concatenate(block_keys), np.concatenate(block_sums))
    summand_count = sums.shape[1] - len(covariances[0])
    return keys, sums[:, :summand_count], sums[:, summand_count:], np.sum(covariances, axis=0, dtype=np.float64)
