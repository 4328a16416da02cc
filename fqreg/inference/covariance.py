"""The covariance estimators for each value of `cov_type`."""

from dataclasses import replace
from typing import Protocol

import numpy as np
from scipy.special import ndtri, stdtrit

from fqreg.estimation.absorbed_loss import AbsorbedLoss
from fqreg.estimation.losses import CheckLoss
from fqreg.estimation.posterior import PriorMixture
from fqreg.estimation.quantile_estimate import QuantileEstimate
from fqreg.estimation.score_covariance import compute_high_leverage_covariance
from fqreg.inference.bootstrap import compute_bootstrap_covariance
from fqreg.inference.quantile_fit import QuantileFit
from fqreg.inference.smoothing_bias import compute_squared_bias
from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import compute_matrix_root
from fqreg.solvers.problem import StandardizedProblem


class CovarianceEstimator(Protocol):
    includes_smoothing_bias: bool

    def estimate_covariance(self, problem: StandardizedProblem, estimate: QuantileEstimate, seed: int) -> Array:
        """Return the sampling covariance of the standardized coefficients."""


class AsymptoticCovariance:
    """The sandwich of Theorem 3 alone."""

    includes_smoothing_bias = False

    def estimate_covariance(self, problem: StandardizedProblem, estimate: QuantileEstimate, seed: int) -> Array:
        return estimate.fit.approximation.compute_sandwich_covariance()


class CorrectedCovariance:
    """The sandwich, to which the smoothing bias is added."""

    includes_smoothing_bias = True

    def estimate_covariance(self, problem: StandardizedProblem, estimate: QuantileEstimate, seed: int) -> Array:
        covariance = estimate.fit.approximation.compute_sandwich_covariance()
        return (
            covariance
            if estimate.fit is estimate.check_fit
            else covariance + _compute_high_leverage_variance(problem, estimate)
        )


class BootstrapCovariance:
    """The bootstrap covariance, to which the smoothing bias is added."""

    includes_smoothing_bias = True

    def estimate_covariance(self, problem: StandardizedProblem, estimate: QuantileEstimate, seed: int) -> Array:
        return compute_bootstrap_covariance(problem, estimate, seed) + _compute_high_leverage_variance(
            problem, estimate
        )


COVARIANCE_ESTIMATORS: dict[str, CovarianceEstimator] = {
    "corrected": CorrectedCovariance(),
    "asymptotic": AsymptoticCovariance(),
    "bootstrap": BootstrapCovariance(),
}


def build_quantile_fit(
    problem: StandardizedProblem,
    estimate: QuantileEstimate,
    estimator: CovarianceEstimator,
    priors: PriorMixture,
    seed: int,
) -> QuantileFit:
    fit, approximation = estimate.fit, estimate.fit.approximation
    pooled, coefficients = estimate.pooled, estimate.coefficients
    total_loss = (
        estimate.check_loss
        if isinstance(fit.loss, CheckLoss)
        else fit.loss.compute_total_loss(problem, approximation.coefficients)
    )
    if isinstance(fit.loss, AbsorbedLoss):
        total_loss += np.sum(fit.loss.level_penalties * fit.loss.effects**2) / 2
    covariance_root, variance_df, density_df = np.full_like(approximation.loss_hessian, np.nan), np.nan, np.nan
    if fit.expansion is not None and not estimate.no_inference_reason:
        # A density from m rows has the relative error of a standard deviation with m/2 degrees of freedom. A test of
        # penalized terms is nearly a score test, which that error affects half as much.
        density_df = fit.expansion.kernel_row_count
        variance_df = 1 / (2 / density_df + 1 / fit.score_df)
        if pooled is None:
            covariance = estimator.estimate_covariance(problem, estimate, seed)
        else:
            covariance = pooled.covariance + _compute_high_leverage_variance(problem, estimate)
        if estimator.includes_smoothing_bias:
            # With this factor, a 95% normal interval equals Student's.
            covariance *= (stdtrit(variance_df, 0.975) / ndtri(0.975)) ** 2
        if estimator.includes_smoothing_bias and pooled is None:
            covariance += compute_squared_bias(approximation, priors.compute_second_moment(approximation))
        if estimator.includes_smoothing_bias and estimate.incidental_bias is not None:
            covariance += np.outer(estimate.incidental_bias, estimate.incidental_bias)
        covariance_root = compute_matrix_root(covariance)
    return QuantileFit(
        tau=fit.loss.tau,
        reparameterization=problem.reparameterization,
        standardized_coefficients=coefficients,
        approximation=approximation,
        covariance_root=covariance_root,
        variance_df=variance_df,
        density_df=density_df,
        score_df=fit.score_df,
        edf=estimate.edf,
        check_loss=estimate.check_loss,
        objective=float(
            total_loss + (pooled is None) * approximation.penalty_diagonal @ approximation.coefficients**2 / 2
        ),
        no_inference_reason=estimate.no_inference_reason,
        level_effects=estimate.level_effects,
    )


def _compute_high_leverage_variance(problem: StandardizedProblem, estimate: QuantileEstimate) -> Array:
    score_covariance = compute_high_leverage_covariance(problem.bounded, estimate.fit.loss.tau)
    return replace(estimate.fit.approximation, score_covariance=score_covariance).compute_sandwich_covariance()
