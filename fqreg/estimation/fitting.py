"""The estimators for each value of `loss`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from fqreg.estimation.absorbed_fit import fit_absorbed_model
from fqreg.estimation.censored_loss import CensoredLoss
from fqreg.estimation.composite.estimator import CompositeEstimator
from fqreg.estimation.inference_conditions import check_inference_conditions
from fqreg.estimation.jittered_loss import JitteredLoss, find_rounding_unit
from fqreg.estimation.losses import CheckLoss
from fqreg.estimation.pilot_prediction import predict_initial_lambdas
from fqreg.estimation.posterior import PriorMixture
from fqreg.estimation.quantile_estimate import QuantileEstimate, build_quantile_estimate, compute_term_edfs
from fqreg.estimation.smoothed_loss import build_smoothed_loss
from fqreg.estimation.smoothing_selection import (
    build_quadratic_approximation,
    compute_initial_lambdas,
    fit_with_smoothing_selection,
)
from fqreg.estimation.warm_start import CoarseFit, extrapolate_warm_start, project_warm_start
from fqreg.numerics.arrays import Array
from fqreg.rows.progress import report_stage
from fqreg.solvers.problem import StandardizedProblem


class QuantileEstimator(Protocol):
    def fit_quantiles(
        self, problem: StandardizedProblem, taus: Sequence[float], coarse_fit: CoarseFit | None
    ) -> list[QuantileEstimate]:
        """Return an estimate for each of the ascending `taus`."""


@dataclass(frozen=True)
class SeparateQuantileEstimator:
    """Calls `fit_quantile(problem, tau, initial)` at each τ."""

    fit_quantile: Callable[[StandardizedProblem, float, Array | None], QuantileEstimate]

    def fit_quantiles(
        self, problem: StandardizedProblem, taus: Sequence[float], coarse_fit: CoarseFit | None
    ) -> list[QuantileEstimate]:
        estimates: list[QuantileEstimate] = []
        for index, tau in enumerate(taus):
            report_stage("fitting", index, len(taus))
            if coarse_fit is not None:
                initial = project_warm_start(problem, coarse_fit, index)
            else:
                initial = extrapolate_warm_start(problem, estimates[-1], tau) if estimates else None
            estimates.append(self.fit_quantile(problem, tau, initial))
        return estimates


def fit_check_loss(problem: StandardizedProblem, tau: float, initial: Array | None) -> QuantileEstimate:
    fit = fit_with_smoothing_selection(problem, CheckLoss(tau), predict_initial_lambdas(problem, tau), initial)
    return build_quantile_estimate(problem, fit, fit, check_inference_conditions(problem, fit))


def fit_smoothed_loss(problem: StandardizedProblem, tau: float, initial: Array | None) -> QuantileEstimate:
    """The smoothed loss is calibrated on the check-loss fit, which is returned where it supports no inference."""
    estimate = fit_check_loss(problem, tau, initial)
    check_fit = estimate.check_fit
    if check_fit.expansion is None or estimate.no_inference_reason:
        return estimate
    coefficients, lambdas = check_fit.approximation.coefficients, check_fit.approximation.lambdas
    loss = build_smoothed_loss(problem, coefficients, check_fit.expansion)
    fit = fit_with_smoothing_selection(problem, loss, lambdas, coefficients)
    priors = PriorMixture.from_structure(problem.structure, problem.reparameterization, problem.is_subsample)
    return build_quantile_estimate(problem, check_fit, fit, None, priors.compute_mean(fit.approximation))


def fit_jittered_loss(problem: StandardizedProblem, tau: float, initial: Array | None) -> QuantileEstimate:
    loss = JitteredLoss(tau, find_rounding_unit(problem.pilot_sample))
    fit = fit_with_smoothing_selection(problem, loss, compute_initial_lambdas(problem, tau), initial)
    fit = replace(fit, design_details={**fit.design_details, "Rounding unit": f"{loss.unit:.6g}"})
    return build_quantile_estimate(problem, fit, fit, check_inference_conditions(problem, fit, allows_ties=True))


def fit_censored_loss(problem: StandardizedProblem, tau: float, initial: Array | None) -> QuantileEstimate:
    """The path is fitted at the initial λ, and again at the selected one. The check loss itself is undefined."""
    censoring = problem.rows.collect_rows().auxiliary_columns["censoring"]
    if not censoring.any():
        return fit_check_loss(problem, tau, initial)
    lambdas, sign = compute_initial_lambdas(problem, tau), int(censoring[censoring != 0][0])
    for _ in range(2):
        loss = CensoredLoss.fit_path(problem, tau, sign, problem.compute_penalty_diagonal(lambdas))
        fit = fit_with_smoothing_selection(problem, loss, lambdas)
        if np.array_equal(lambdas, fit.approximation.lambdas):
            break
        lambdas = fit.approximation.lambdas
    # The bands must show where no row is at risk. Selecting λ on that Hessian would diverge.
    loss, final = replace(loss, pools_rows_at_risk=True), fit.approximation
    fit = build_quadratic_approximation(problem.bounded, loss, final.coefficients, final.lambdas)
    reason = check_inference_conditions(problem, fit)
    return QuantileEstimate(fit, fit, fit.approximation.coefficients, compute_term_edfs(problem, fit), np.nan, reason)


LOSS_ESTIMATORS: dict[str, QuantileEstimator] = {
    "check": SeparateQuantileEstimator(fit_check_loss),
    "smooth": SeparateQuantileEstimator(fit_smoothed_loss),
    "composite": CompositeEstimator(fit_check_loss),
    "jitter": SeparateQuantileEstimator(fit_jittered_loss),
}
ABSORBED_ESTIMATOR = SeparateQuantileEstimator(fit_absorbed_model)
CENSORED_ESTIMATOR = SeparateQuantileEstimator(fit_censored_loss)
