"""A fitted quantile before any standard error."""

from dataclasses import dataclass

import numpy as np

from fqreg.estimation.level_effects import LevelEffects
from fqreg.estimation.score_sums import ScoreCovariance
from fqreg.estimation.smoothing_selection import PenalizedFit
from fqreg.numerics.arrays import Array
from fqreg.solvers.preprocessing import compute_total_check_loss
from fqreg.solvers.problem import StandardizedProblem


@dataclass(frozen=True)
class PooledEstimate:
    """The `covariance`, including the smoothing bias, of coefficients that share information across levels.

    `joint_score_covariance` is that of the single-level fits, among which this one has the index `level_index`.
    """

    covariance: Array
    joint_score_covariance: ScoreCovariance
    level_index: int


@dataclass(frozen=True)
class QuantileEstimate:
    """`fit` is the reported fit, and `check_fit` the check-loss fit that it is calibrated on, or else itself.

    `edf` has an entry for each term, and `check_loss` is the total check loss. The reported `coefficients` are those of
    `fit`, unless they are a posterior mean. The last two fields are those of an absorbed factor.
    """

    check_fit: PenalizedFit
    fit: PenalizedFit
    coefficients: Array
    edf: Array
    check_loss: float
    no_inference_reason: str | None
    pooled: PooledEstimate | None = None
    level_effects: LevelEffects | None = None
    incidental_bias: Array | None = None


def build_quantile_estimate(
    problem: StandardizedProblem,
    check_fit: PenalizedFit,
    fit: PenalizedFit,
    no_inference_reason: str | None,
    posterior_mean: Array | None = None,
) -> QuantileEstimate:
    coefficients = fit.approximation.coefficients if posterior_mean is None else posterior_mean
    check_loss = compute_total_check_loss(problem, coefficients, fit.loss.tau)
    return QuantileEstimate(
        check_fit, fit, coefficients, compute_term_edfs(problem, fit), check_loss, no_inference_reason
    )


def compute_term_edfs(problem: StandardizedProblem, fit: PenalizedFit) -> Array:
    structure, coefficient_edf = problem.structure, fit.approximation.compute_coefficient_edf()
    pairs = zip(structure.terms, structure.penalized_slices, strict=True)
    return np.array([term.null_space_basis.shape[1] + coefficient_edf[penalized].sum() for term, penalized in pairs])
