"""The multiplier bootstrap (Jin, Ying and Wei 2001) of rows or clusters, at fixed λ."""

from dataclasses import replace
from functools import partial

import numpy as np

from fqreg.estimation.censored_loss import CensoredLoss
from fqreg.estimation.quantile_estimate import QuantileEstimate
from fqreg.numerics.arrays import Array, Indices
from fqreg.rows.progress import report_stage
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.problem import StandardizedProblem

# Gives a standard error to within 5%; also the default of quantreg's `boot.rq`.
REPLICATE_COUNT = 200


def compute_bootstrap_covariance(problem: StandardizedProblem, estimate: QuantileEstimate, seed: int) -> Array:
    """A calibrated loss is recalibrated on each replicate's check-loss fit, and a censored path is refitted."""
    check, final = estimate.check_fit.approximation, estimate.fit.approximation
    replicates = []
    # With a time, the rows of two bandwidths share a multiplier, as in a block bootstrap (Carlstein 1986).
    block_length = 2 * float(estimate.fit.design_details.get("Bandwidth in time", "nan"))
    for index in range(REPLICATE_COUNT):
        report_stage("bootstrap", index, REPLICATE_COUNT)
        rows = problem.rows.transform_blocks(
            partial(_apply_multipliers, seed=seed, replicate_index=index, block_length=block_length)
        )
        perturbed = replace(problem, rows=rows.cache_design(), cached_score_gram=None)
        loss = estimate.check_fit.loss
        if isinstance(loss, CensoredLoss):
            loss = CensoredLoss.fit_path(perturbed, loss.tau, loss.sign, check.penalty_diagonal)
        coefficients = loss.minimize_objective(perturbed, check.penalty_diagonal, check.coefficients)
        if estimate.fit is not estimate.check_fit:
            loss = estimate.fit.loss.calibrate_levels(perturbed, coefficients)
            coefficients = loss.minimize_objective(perturbed, final.penalty_diagonal, final.coefficients)
        replicates.append(coefficients)
    return np.atleast_2d(np.cov(np.array(replicates), rowvar=False))


def _apply_multipliers(block: RowBlock, seed: int, replicate_index: int, block_length: float) -> RowBlock:
    """Multiply the weights by variables with mean 1, and variance 1 for each independent response or cluster."""
    if not len(block):
        return block
    group_codes = [] if block.group_codes is None else [block.group_codes]
    if "time" in block.auxiliary_columns:
        group_codes.append((block.auxiliary_columns["time"] // block_length).astype(np.intp))
    if group_codes:
        rng = np.random.default_rng([seed, replicate_index])
        multipliers = np.prod([-np.log(_hash_to_uniform(codes, rng)) for codes in group_codes], axis=0)
    else:
        rng = np.random.default_rng([seed, replicate_index, block.row_indices[0]])
        # A gamma variate of shape 1 is exponential, which takes a third of the time.
        has_frequencies = (block.frequencies != 1).any()
        multipliers = (
            rng.standard_gamma(block.frequencies) / block.frequencies
            if has_frequencies
            else rng.standard_exponential(len(block))
        )
    return replace(block, weights=block.weights * multipliers)


def _hash_to_uniform(group_codes: Indices, rng: np.random.Generator) -> Array:
    """Map each code to (0, 1) by a random multiply–xorshift hash, which gives a cluster one value in every block."""
    first_key, second_key = rng.integers(2**63, size=2, dtype=np.uint64) * 2 + 1
    hashes = (group_codes.view(np.uint64) + second_key) * first_key
    hashes = (hashes ^ (hashes >> np.uint64(32))) * second_key
    return np.asarray(((hashes >> np.uint64(11)) + 0.5) / 2.0**53)
