"""The score covariance for clusters of dependent rows, and for stratified survey samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from fqreg.estimation.losses import LocalExpansion
from fqreg.estimation.score_sums import ScoreCovariance, sum_scores_by_key
from fqreg.numerics.arrays import TINY, Array
from fqreg.numerics.grouped_sums import sum_by_key
from fqreg.numerics.linalg import (
    compute_gram_matrix,
    compute_row_dot_products,
    compute_squared_norms,
    solve_positive_definite,
)
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.problem import StandardizedProblem

# Caps the factor (1 − leverage)^(−1/2) at 2.2.
_MAX_CLUSTER_LEVERAGE = 0.8
# Between these leverages, a cluster's own score is replaced by the variance of the other clusters.
_ABSORBED_CLUSTER_LEVERAGES = (0.25, 0.45)


def compute_cluster_robust_covariance(
    problem: StandardizedProblem, expansions: Sequence[LocalExpansion], penalty_diagonals: Sequence[Array]
) -> ScoreCovariance:
    """Return the cluster-robust score covariance (Parente and Santos Silva 2016).

    Each cluster score is scaled by (1 − leverage)^(−1/2) along the cluster's mean design row, after Bell and
    McCaffrey (2002). In a survey, the scores are then centered within each stratum (Binder 1983).
    """

    def build_summands(block: RowBlock) -> Array:
        unit_counts = block.auxiliary_columns.get("stratum_unit_count", ones := np.ones(len(block)))
        return np.column_stack([ones, block.weights / block.frequencies, unit_counts, block.design])

    keys, sums, joint_scores, zero_residual_covariance = sum_scores_by_key(
        problem, expansions, _get_unit_keys, build_summands
    )
    weights, variance_weights, mean_rows = sums[:, 0], sums[:, 1], sums[:, 3:] / sums[:, :1]
    absorbed_covariances = []
    level_scores = np.split(joint_scores, len(expansions), axis=1)
    for expansion, scores, penalty_diagonal in zip(expansions, level_scores, penalty_diagonals, strict=True):
        loss_hessian, tau = expansion.loss_hessian.matrix, expansion.score_function.tau
        # In standardized coordinates, A is close to a multiple of the identity.
        curvatures = weights * loss_hessian[:1, :1].sum() / weights.sum()
        hessian = loss_hessian + np.diag(penalty_diagonal)
        leverage_factors = solve_positive_definite(hessian, mean_rows.T).T * curvatures[:, None]
        leverages = np.clip(compute_row_dot_products(leverage_factors, mean_rows), 1e-9, 1)
        inflations = (1 - np.minimum(leverages, _MAX_CLUSTER_LEVERAGE)) ** -0.5 - 1
        scores += mean_rows * (inflations / leverages * compute_row_dot_products(leverage_factors, scores))[:, None]

        # A cluster with its own coefficient has a zero score, so it is given the design effect of the others.
        absorbed_fractions = np.interp(leverages, _ABSORBED_CLUSTER_LEVERAGES, (0, 1))
        independent_variances = tau * (1 - tau) * variance_weights
        scalar_scores = compute_row_dot_products(scores, mean_rows) / (compute_squared_norms(mean_rows) + TINY)
        expected_variance = (1 - absorbed_fractions) @ independent_variances + TINY
        design_effect = max(1.0, float((1 - absorbed_fractions) @ scalar_scores**2 / expected_variance))
        absorbed_covariances.append(
            compute_gram_matrix(mean_rows, absorbed_fractions * design_effect * independent_variances)
        )

    cluster_count = float(weights.sum() ** 2 / (weights @ weights))
    df, details = cluster_count - 1, {"Clusters": str(len(weights))}
    if np.iscomplexobj(keys):
        _, first_indices, present_counts = np.unique(keys.real, return_index=True, return_counts=True)
        # A unit outside a subpopulation or a subsample has a zero score, and still counts in its stratum.
        unit_counts = np.rint(sums[first_indices, 2] / weights[first_indices])
        means = sum_by_key(keys.real, joint_scores)[1] / unit_counts[:, None]
        factors = np.sqrt(unit_counts / (unit_counts - 1))[:, None]
        deviations = (joint_scores - means.repeat(present_counts, axis=0)) * factors.repeat(present_counts, axis=0)
        joint_scores = np.vstack([deviations, means * factors * np.sqrt(unit_counts - present_counts)[:, None]])
        df, details = max(len(keys) - len(unit_counts), 1), {"Strata": str(len(unit_counts)), **details}
    matrix = joint_scores.T @ joint_scores + zero_residual_covariance + block_diag(*absorbed_covariances)
    return ScoreCovariance(matrix, df=df, details=details)


def _get_unit_keys(block: RowBlock) -> Any:
    """With strata, a key is complex: the stratum plus i times the unit. Without groups, each row is a unit."""
    codes = block.row_indices if block.group_codes is None else block.group_codes
    strata = block.auxiliary_columns.get("survey_stratum")
    return codes if strata is None else strata + 1j * (codes % 2**53)
