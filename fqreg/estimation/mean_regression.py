"""An upper bound on λ from a regression of the mean.

A tail of few rows cannot find a strong signal alone: the signal inflates the residuals of a smooth fit, which lowers
the estimated density, which confirms the large λ. The mean uses every row to estimate the prior variance φ/λ.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from fqreg.estimation.quadratic_approximation import QuadraticApproximation
from fqreg.estimation.reml import find_lambda_for_edf, select_lambdas
from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import solve_positive_definite
from fqreg.numerics.loss_functions import compute_normal_density
from fqreg.numerics.robust_statistics import QUARTILES, compute_weighted_quantiles
from fqreg.solvers.problem import StandardizedProblem

# Tukey's (1977) outer fences.
_WINSORIZING_IQR_COUNT = 3
# A quantile's β may have a third of the prior standard deviation of the mean's.
_MAX_PRIOR_VARIANCE_RATIO = 10
# The bound is computed below this value of nτ(1 − τ) for each term. Above it, no collapse was seen in simulation.
_MAX_BOUNDED_INFORMATION = 40


def compute_max_lambdas(problem: StandardizedProblem, tau: float) -> Array:
    structure = problem.structure
    information = problem.effective_sample_size * tau * (1 - tau)
    if information > _MAX_BOUNDED_INFORMATION * len(structure.terms) or not structure.is_lambda_automatic.any():
        return np.full(len(structure.penalties), np.inf)
    if problem.cached_mean_lambdas is None:
        problem.cached_mean_lambdas = _select_mean_lambdas(problem)
    # With normal errors of scale σ, φ is σ² for the mean and στ(1 − τ)/density for the quantile.
    dispersion_ratio = tau * (1 - tau) / float(compute_normal_density(np.array(ndtri(tau))))
    return _MAX_PRIOR_VARIANCE_RATIO * dispersion_ratio * problem.cached_mean_lambdas


def _select_mean_lambdas(problem: StandardizedProblem) -> Array:
    """Return the REML λ of penalized least squares, divided by the residual standard deviation."""
    pilot, diagonals = problem.pilot_sample, problem.reparameterization.penalty_diagonals
    gram, is_active = problem.pilot_gram, diagonals.any(axis=1)
    lower_quartile, _, upper_quartile = compute_weighted_quantiles(pilot.response, pilot.weights, QUARTILES)
    margin = _WINSORIZING_IQR_COUNT * (upper_quartile - lower_quartile)
    response = np.clip(pilot.response, lower_quartile - margin, upper_quartile + margin)
    edf = problem.max_edf / len(diagonals)
    lambdas = np.array([find_lambda_for_edf(np.diag(gram), each, edf) if each.any() else 0 for each in diagonals])
    coefficients = solve_positive_definite(
        gram + np.diag(lambdas @ diagonals), (pilot.weights * response) @ pilot.design
    )
    fit = QuadraticApproximation(coefficients, lambdas, diagonals, gram, problem.pilot_score_gram)
    residual_fraction = 1 - fit.compute_coefficient_edf().sum() / problem.effective_sample_size
    mean_square = np.average((response - pilot.design @ coefficients) ** 2, weights=pilot.weights)
    if not (mean_square > 0 and margin > 0 and residual_fraction > 0):
        return np.full(len(diagonals), np.inf)
    variance = mean_square / residual_fraction
    selected = select_lambdas(
        replace(fit, score_covariance=variance * fit.score_covariance),
        is_active,
        problem.max_edf,
        problem.structure.selection_thresholds,
    )
    return np.asarray(np.where(is_active, selected.lambdas / np.sqrt(variance), np.inf))
