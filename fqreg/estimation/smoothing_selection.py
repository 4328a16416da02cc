"""Alternate between fitting and selecting λ (performance iteration; Gu 1992)."""

from dataclasses import dataclass, field, replace

import numpy as np

from fqreg.estimation.losses import CheckLoss, CheckScoreFunction, LocalExpansion, Loss
from fqreg.estimation.mean_regression import compute_max_lambdas
from fqreg.estimation.quadratic_approximation import QuadraticApproximation
from fqreg.estimation.reml import find_lambda_for_edf, has_converged, select_lambdas
from fqreg.estimation.score_covariance import estimate_score_covariance
from fqreg.numerics.arrays import Array
from fqreg.numerics.robust_statistics import QUARTILES, compute_weighted_quantiles
from fqreg.solvers.preprocessing import predict_minimizer_band
from fqreg.solvers.problem import StandardizedProblem

MAX_REFIT_COUNT = 5
# The loss Hessian is reestimated once the fitted values have moved by this fraction of the residual scale.
_HESSIAN_UPDATE_TOLERANCE = 0.03
# After a step of this fraction of the residual scale, the density has changed, and a pilot fit is the better start.
_MAX_EXTRAPOLATION = 0.3
# The initial fit has one degree of freedom for this many times 1/(τ(1 − τ)) rows.
_INITIAL_ROWS_PER_EDF = 10


@dataclass(frozen=True)
class PenalizedFit:
    """A fit with its quadratic approximation. For a perfect fit, `expansion` is None and A and M are placeholders.

    `score_df` and `design_details` are those of the `ScoreCovariance`.
    """

    loss: Loss
    approximation: QuadraticApproximation
    expansion: LocalExpansion | None
    score_df: float = np.inf
    design_details: dict[str, str] = field(default_factory=dict)


def compute_initial_lambdas(problem: StandardizedProblem, tau: float) -> Array:
    """Return each fixed λ, and for the others a λ small enough that the residuals reflect the noise."""
    pilot, penalties = problem.bounded.pilot_sample, problem.structure.penalties
    if all(penalty.fixed_lambda is not None for penalty in penalties):
        return np.array([penalty.fixed_lambda for penalty in penalties], dtype=float)
    lower_quartile, _, upper_quartile = compute_weighted_quantiles(pilot.response, pilot.weights, QUARTILES)
    response_scale = (
        upper_quartile - lower_quartile
        or np.average(np.abs(pilot.response - lower_quartile), weights=pilot.weights)
        or 1.0
    )
    hessian_diagonal = 2 * np.sqrt(tau * (1 - tau)) / response_scale * (pilot.weights @ pilot.design**2)
    edf = problem.effective_sample_size * tau * (1 - tau) / (_INITIAL_ROWS_PER_EDF * len(problem.structure.terms))
    return np.array(
        [
            find_lambda_for_edf(hessian_diagonal, diagonal, min(edf, np.count_nonzero(diagonal) / 2))
            if penalty.fixed_lambda is None and diagonal.any()
            else penalty.fixed_lambda or 0.0
            for penalty, diagonal in zip(penalties, problem.reparameterization.penalty_diagonals, strict=True)
        ]
    )


def fit_with_smoothing_selection(
    problem: StandardizedProblem, loss: Loss, initial_lambdas: Array, initial: Array | None = None
) -> PenalizedFit:
    is_automatic = problem.structure.is_lambda_automatic
    max_lambdas = np.where(is_automatic, compute_max_lambdas(problem.bounded, loss.tau), np.inf)
    initial_lambdas = np.minimum(initial_lambdas, max_lambdas)
    fit, expansion_point = _fit_at_lambdas(problem, loss, initial_lambdas, initial)
    for _ in range(MAX_REFIT_COUNT if is_automatic.any() else 0):
        if fit.expansion is None:
            break
        proposal = select_lambdas(
            fit.approximation, is_automatic, problem.max_edf, problem.structure.selection_thresholds
        )
        if (proposal.lambdas > max_lambdas).any():
            proposal = proposal.update_lambdas(np.minimum(proposal.lambdas, max_lambdas))
        if has_converged(fit.approximation, proposal):
            break
        fit, expansion_point = _refit(problem, fit, proposal, expansion_point)
    return fit


def _fit_at_lambdas(
    problem: StandardizedProblem, loss: Loss, lambdas: Array, initial: Array | None
) -> tuple[PenalizedFit, Array]:
    """Return the fit, and the point at which its loss Hessian was estimated.

    Where there is a sketch, that point is its fit, and the Hessian's pass also caches the rows near it.
    """
    penalty_diagonal, expansion = problem.compute_penalty_diagonal(lambdas), None
    band = predict_minimizer_band(problem, loss.tau, penalty_diagonal, initial) if isinstance(loss, CheckLoss) else None
    if band is not None:
        problem.cache_in_next_pass(band)
        initial = band.coefficients
        expansion = loss.compute_local_expansion(problem.bounded, initial, penalty_diagonal)
    coefficients = loss.minimize_objective(problem, penalty_diagonal, initial)
    if band is None or expansion is None or not _is_expansion_valid(expansion, coefficients - band.coefficients):
        return build_quadratic_approximation(problem.bounded, loss, coefficients, lambdas), coefficients
    # Observed scores must be taken at the minimizer itself.
    score_function = CheckScoreFunction(loss.tau, coefficients, expansion.kernel.residual_tolerance)
    expansion = replace(expansion, score_function=score_function)
    return _assemble_fit(problem.bounded, loss, coefficients, lambdas, expansion), band.coefficients


def _refit(
    problem: StandardizedProblem, fit: PenalizedFit, proposal: QuadraticApproximation, expansion_point: Array
) -> tuple[PenalizedFit, Array]:
    """Minimize at the λ of `proposal`. Also return the point at which the loss Hessian was last estimated."""
    if problem.is_large and isinstance(fit.loss, CheckLoss) and fit.expansion is not None:
        step = proposal.coefficients - fit.approximation.coefficients
        if np.linalg.norm(step) > _MAX_EXTRAPOLATION * fit.expansion.kernel.residual_scale:
            return _fit_at_lambdas(problem, fit.loss, proposal.lambdas, None)
    coefficients = fit.loss.minimize_objective(problem, proposal.penalty_diagonal, proposal.coefficients)
    if fit.expansion is not None and _is_expansion_valid(fit.expansion, coefficients - expansion_point):
        return replace(fit, approximation=proposal.replace_coefficients(coefficients)), expansion_point
    return build_quadratic_approximation(problem.bounded, fit.loss, coefficients, proposal.lambdas), coefficients


def _is_expansion_valid(expansion: LocalExpansion, shift: Array) -> bool:
    return bool(np.linalg.norm(shift) < _HESSIAN_UPDATE_TOLERANCE * expansion.kernel.residual_scale)


def build_quadratic_approximation(
    problem: StandardizedProblem, loss: Loss, coefficients: Array, lambdas: Array
) -> PenalizedFit:
    expansion = loss.compute_local_expansion(problem, coefficients, problem.compute_penalty_diagonal(lambdas))
    return _assemble_fit(problem, loss, coefficients, lambdas, expansion)


def _assemble_fit(
    problem: StandardizedProblem, loss: Loss, coefficients: Array, lambdas: Array, expansion: LocalExpansion | None
) -> PenalizedFit:
    diagonals = problem.reparameterization.penalty_diagonals
    if expansion is None:
        placeholder = np.diag(problem.pilot_sample.weights @ problem.pilot_sample.design**2)
        return PenalizedFit(
            loss, QuadraticApproximation(coefficients, lambdas, diagonals, placeholder, placeholder), None
        )
    covariance = estimate_score_covariance(problem, [expansion], [problem.compute_penalty_diagonal(lambdas)])
    loss_hessian = expansion.loss_hessian.matrix
    approximation = QuadraticApproximation(coefficients, lambdas, diagonals, loss_hessian, covariance.build_matrix())
    return PenalizedFit(loss, approximation, expansion, covariance.df, covariance.details)
