"""Estimators of M, the covariance of the summed scores: the middle factor of the sandwich H⁻¹MH⁻¹."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from fqreg.estimation.cluster_covariance import compute_cluster_robust_covariance
from fqreg.estimation.losses import LocalExpansion
from fqreg.estimation.score_sums import ScoreCovariance, compute_zero_residual_covariance, stack_scores
from fqreg.estimation.serial_covariance import compute_serial_covariance
from fqreg.numerics.arrays import TINY, Array
from fqreg.numerics.linalg import compute_gram_matrix, compute_squared_norms
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.problem import StandardizedProblem

# Between these leverages, divided by 2 min(τ, 1 − τ), a row's model-based variance is phased in.
_HIGH_ROW_LEVERAGES = (0.1, 0.3)
# A few rows of high leverage dominate the sum, but only along their own directions.
_MIN_EMPIRICAL_DF = 10


def estimate_score_covariance(
    problem: StandardizedProblem, expansions: Sequence[LocalExpansion], penalty_diagonals: Sequence[Array]
) -> ScoreCovariance:
    """Return M for fits to the same rows, by the estimator that the design and the loss require."""
    pilot, covariances = problem.pilot_sample, []
    if pilot.group_codes is not None or "survey_stratum" in pilot.auxiliary_columns:
        covariances.append(compute_cluster_robust_covariance(problem, expansions, penalty_diagonals))
    if "time" in pilot.auxiliary_columns:
        covariances.append(compute_serial_covariance(problem, expansions))
    if "level" in pilot.auxiliary_columns:
        by_level = replace(problem, rows=problem.rows.transform_blocks(_group_by_level))
        covariances.append(
            replace(compute_cluster_robust_covariance(by_level, expansions, penalty_diagonals), details={})
        )
    if covariances:
        return reduce(_combine_covariances, covariances)
    if expansions[0].score_function.has_bernoulli_variance and not problem.has_informative_weights:
        return compute_model_based_covariance(problem, expansions)
    return compute_empirical_covariance(problem, expansions)


def compute_model_based_covariance(
    problem: StandardizedProblem, expansions: Sequence[LocalExpansion]
) -> ScoreCovariance:
    """Return M of Theorem 3, which requires scores that are independent of each other and of the weights."""
    taus = [expansion.score_function.tau for expansion in expansions]
    return ScoreCovariance(problem.get_score_gram(), np.minimum.outer(taus, taus) - np.outer(taus, taus))


def compute_empirical_covariance(problem: StandardizedProblem, expansions: Sequence[LocalExpansion]) -> ScoreCovariance:
    """Return the sum of the rows' score outer products (Huber 1967)."""

    def sum_block(block: RowBlock) -> tuple[Array, float, float]:
        scores = stack_scores(block, expansions)
        covariance = compute_gram_matrix(scores, block.variance_weights) + compute_zero_residual_covariance(
            block, expansions
        )
        variances = block.variance_weights * compute_squared_norms(scores)
        return covariance, variances.sum(), (variances**2 / block.frequencies).sum()

    covariance, variance_sum, squared_variance_sum = problem.rows.sum_blocks(sum_block)
    # Satterthwaite's (1946) degrees of freedom: the number of equal rows that would give as stable a sum.
    return ScoreCovariance(covariance, df=max(variance_sum**2 / (squared_variance_sum + TINY), _MIN_EMPIRICAL_DF))


def _group_by_level(block: RowBlock) -> RowBlock:
    return replace(block.drop_dependence(), group_codes=block.auxiliary_columns["level"].astype(np.intp))


def _combine_covariances(first: ScoreCovariance, second: ScoreCovariance) -> ScoreCovariance:
    """For two kinds of dependence, take the larger variance in each direction."""
    eigenvalues, eigenvectors = np.linalg.eigh(second.factor - first.factor)
    excess_root = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    details = first.details | second.details
    return ScoreCovariance(first.factor + excess_root @ excess_root.T, df=min(first.df, second.df), details=details)


def compute_high_leverage_covariance(problem: StandardizedProblem, tau: float) -> Array:
    """Return the model-based M of rows that nearly determine a scalar coefficient, as in a rare level.

    The fit follows such rows, so neither their own scores nor a bootstrap shows their variance.
    """
    scalar_count, total_weight = len(problem.structure.scalar_names), problem.pilot_sample.weights.sum()

    def sum_block(block: RowBlock) -> Array:
        leverages = (
            block.weights / block.frequencies * compute_squared_norms(block.design[:, :scalar_count]) / total_weight
        )
        fractions = np.interp(leverages / (2 * min(tau, 1 - tau)), _HIGH_ROW_LEVERAGES, (0, 1))
        offsets = np.flatnonzero(fractions)
        return compute_gram_matrix(block.design[offsets], fractions[offsets] * block.variance_weights[offsets])

    return tau * (1 - tau) * problem.rows.sum_arrays(sum_block)
