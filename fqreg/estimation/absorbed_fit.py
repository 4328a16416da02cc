"""Fit the check loss with an absorbed factor, selecting the dense terms' λ and the levels' in turn."""

from dataclasses import replace

import numpy as np

from fqreg.estimation.absorbed_loss import AbsorbedLoss
from fqreg.estimation.inference_conditions import check_inference_conditions
from fqreg.estimation.quantile_estimate import QuantileEstimate, compute_term_edfs
from fqreg.estimation.reml import has_converged, select_lambdas
from fqreg.estimation.smoothing_selection import MAX_REFIT_COUNT, build_quadratic_approximation, compute_initial_lambdas
from fqreg.numerics.arrays import TINY, Array, Mask
from fqreg.numerics.loss_functions import compute_check_loss
from fqreg.numerics.robust_statistics import compute_trimmed_absolute_mean
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.absorbed_problem import AbsorbedProblem
from fqreg.solvers.design_matrices import AbsorbedMatrix, solve_blocks
from fqreg.solvers.problem import StandardizedProblem
from fqreg.solvers.reparameterization import CollinearityError

_LOG_LAMBDA_TOLERANCE = 0.2
# For normal residuals this is about three standard deviations.
_WINSORIZING_MULTIPLE = 4
_VARIANCE_ITERATION_COUNT = 50
# Effects with a hundredth of the noise's standard deviation are in effect zero.
_MAX_VARIANCE_RATIO = 1e4
# Standardized columns have a mean square of 1. A baseline of one row in 10⁸ leaves more than this.
_MIN_WITHIN_VARIANCE = 1e-10


def fit_absorbed_model(problem: StandardizedProblem, tau: float, initial: Array | None) -> QuantileEstimate:
    structure, block = problem.structure, problem.bounded.pilot_sample
    term_indices = structure.absorbed_term_indices
    slots = [structure.penalty_term_indices.index(index) for index in term_indices]
    level_indices = block.auxiliary_columns["level"].astype(np.intp)
    matrix = AbsorbedMatrix(
        np.ascontiguousarray(block.design),
        level_indices,
        block.auxiliary_columns["level_multipliers"],
        int(level_indices.max()) + 1,
    )
    is_automatic = np.array([structure.penalties[slot].fixed_lambda is None for slot in slots])
    lambdas = compute_initial_lambdas(problem, tau)
    # Each level starts with the prior weight of about a third of a row.
    response_scale = compute_trimmed_absolute_mean(block.response - np.median(block.response)) or 1.0
    row_curvatures = np.sqrt(tau * (1 - tau)) / response_scale * (block.weights @ matrix.multipliers**2) / len(block)
    lambdas[slots] = np.where(is_automatic, row_curvatures / 3, lambdas[slots])
    # The baseline's column is zero, so any penalty makes its effect zero.
    is_empty = matrix.sum_levels(matrix.multipliers).diagonal(axis1=1, axis2=2) == 0
    if not lambdas[slots].any():
        _validate_within_variation(problem, matrix, block, is_empty)

    variances, solution = None, None
    for refit_count in range(MAX_REFIT_COUNT + 1):
        level_penalties = np.where(is_empty & (lambdas[slots] == 0), 1.0, lambdas[slots])
        penalty_diagonal = np.append(problem.compute_penalty_diagonal(lambdas), level_penalties)
        solution = AbsorbedProblem(matrix, block.response, block.weights, tau, penalty_diagonal).minimize_objective(
            solution
        )
        coefficients, effects = matrix.split_coefficients(solution)
        loss = AbsorbedLoss(tau, matrix, effects, level_penalties)
        adjusted = problem.replace_rows(replace(block, response=block.response - matrix.expand_levels(effects)))
        fit = build_quadratic_approximation(adjusted, loss, coefficients, lambdas)
        level_effects, shrinkages = loss.estimate_level_effects(block, fit.expansion)
        if fit.expansion is None or refit_count == MAX_REFIT_COUNT:
            break
        proposal = select_lambdas(
            fit.approximation, structure.is_lambda_automatic, problem.max_edf, structure.selection_thresholds
        )
        ratios = np.ones(len(slots))
        if is_automatic.any():
            variances = (
                _estimate_level_variances(matrix, block.compute_residuals(coefficients), block.frequencies)
                if variances is None
                else variances
            )
            ratios = np.where(is_automatic, level_effects.variances / variances, 1)
        if has_converged(fit.approximation, proposal) and (np.abs(np.log(ratios)) < _LOG_LAMBDA_TOLERANCE).all():
            break
        lambdas = proposal.lambdas.copy()
        lambdas[slots] *= ratios

    edf = compute_term_edfs(problem, fit)
    edf[term_indices] = (1 - shrinkages).sum(axis=0)
    residuals = adjusted.pilot_sample.compute_residuals(coefficients)
    check_loss = float(block.weights @ compute_check_loss(residuals, tau))
    reason = check_inference_conditions(adjusted, fit, interpolated_count=effects.size)
    bias = (
        None
        if reason or fit.expansion is None
        else fit.approximation.inverse_hessian @ loss.estimate_score_bias(block, fit.expansion, level_effects)
    )
    return QuantileEstimate(
        fit, fit, coefficients, edf, check_loss, reason, level_effects=level_effects, incidental_bias=bias
    )


def _estimate_level_variances(matrix: AbsorbedMatrix, residuals: Array, frequencies: Array) -> Array:
    """Fit a Gaussian mixed model to the winsorized marginal residuals, by the updates of Schall (1991).

    Unlike a likelihood at τ, it uses every row, which matters in a tail with few rows in each level.
    """
    residuals = residuals - np.median(residuals)
    limit = _WINSORIZING_MULTIPLE * (compute_trimmed_absolute_mean(residuals) or 1.0)
    residuals = np.clip(residuals, -limit, limit)
    residuals -= np.average(residuals, weights=frequencies)
    grams = matrix.build_blocks(frequencies, np.zeros(matrix.multipliers.shape[1]))
    sums, identity = matrix.sum_levels(frequencies * residuals), np.eye(grams.shape[1])
    total_squares, mean_squares = frequencies @ residuals**2 + TINY, np.average(matrix.multipliers**2, 0, frequencies)
    ratios = mean_squares
    for _ in range(_VARIANCE_ITERATION_COUNT):
        inverses = solve_blocks(grams + np.diag(ratios), np.broadcast_to(identity, grams.shape))
        effects = np.matvec(inverses, sums)
        squares, edf = (effects**2).sum(axis=0), (1 - np.diagonal(inverses, axis1=1, axis2=2) * ratios).sum(axis=0)
        noise_variance = max(total_squares - np.vdot(effects, sums), 1e-12 * total_squares) / frequencies.sum()
        previous_ratios, ratios = (
            ratios,
            np.minimum(noise_variance * edf / (squares + TINY), _MAX_VARIANCE_RATIO * mean_squares),
        )
        if np.allclose(ratios, previous_ratios, rtol=0.01, atol=0):
            break
    return np.asarray(noise_variance / ratios)


def _validate_within_variation(
    problem: StandardizedProblem, matrix: AbsorbedMatrix, block: RowBlock, is_empty: Mask
) -> None:
    """Raise if a combination of the unpenalized columns is constant within each level of a fixed factor."""
    structure = problem.structure
    unpenalized = slice(structure.unpenalized_count)
    within_gram = matrix.eliminate_levels(block.weights, is_empty.astype(float)).hessian[unpenalized, unpenalized]
    variances, directions = np.linalg.eigh(within_gram / block.weights.sum())
    if not len(variances) or variances[0] > _MIN_WITHIN_VARIANCE:
        return
    to_unpenalized = problem.reparameterization.to_unpenalized[:, unpenalized]
    contributions = np.abs(to_unpenalized @ directions[:, 0]) / (np.linalg.norm(to_unpenalized, axis=1) + TINY)
    names = structure.unpenalized_names
    name = max(zip(contributions * [each != "Intercept" for each in names], names, strict=True))[1]
    label = structure.terms[structure.absorbed_term_indices[0]].label
    raise CollinearityError(
        f"{name!r} is collinear with the levels of {label}: it does not vary within them. "
        "Remove it, or use re() for the factor."
    )
