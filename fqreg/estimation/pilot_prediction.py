"""The smoothness of a fit to all rows, as its pilot sample predicts it. On Dask, knowing it saves passes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fqreg.estimation.inference_conditions import check_inference_conditions
from fqreg.estimation.losses import CheckLoss
from fqreg.estimation.quantile_estimate import compute_term_edfs
from fqreg.estimation.smoothing_selection import PenalizedFit, compute_initial_lambdas, fit_with_smoothing_selection
from fqreg.numerics.arrays import Array
from fqreg.solvers.problem import StandardizedProblem


def predict_term_edfs(problem: StandardizedProblem, taus: Sequence[float]) -> Array:
    """Return the edf at the most central τ, or zeros if there is no prediction."""
    fit = _predict_fit(problem, min(taus, key=lambda tau: abs(tau - 0.5)))
    return np.zeros(len(problem.structure.terms)) if fit is None else compute_term_edfs(problem, fit)


def predict_initial_lambdas(problem: StandardizedProblem, tau: float) -> Array:
    """Return the usual initial λ, lowered where the pilot sample shows that it would oversmooth."""
    lambdas, fit = compute_initial_lambdas(problem, tau), _predict_fit(problem, tau)
    return lambdas if fit is None else np.minimum(lambdas, fit.approximation.lambdas)


def _predict_fit(problem: StandardizedProblem, tau: float) -> PenalizedFit | None:
    """λ is the dispersion over the prior variance, so at the same prior it falls in proportion to the rows."""
    is_automatic = problem.structure.is_lambda_automatic
    if problem.rows.sketch is None or not is_automatic.any():
        return None
    pilot = problem.pilot_sample.drop_dependence()
    sample_problem = replace(problem.replace_rows(pilot), effective_sample_size=pilot.effective_sample_size)
    fit = fit_with_smoothing_selection(sample_problem, CheckLoss(tau), compute_initial_lambdas(sample_problem, tau))
    if check_inference_conditions(sample_problem, fit):
        return None
    ratios = np.where(is_automatic, pilot.effective_sample_size / problem.effective_sample_size, 1)
    return replace(fit, approximation=fit.approximation.update_lambdas(ratios * fit.approximation.lambdas))
