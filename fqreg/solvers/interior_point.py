"""Minimize Σ wᵢρτ(yᵢ − zᵢᵀθ) + ½ Σ pⱼθⱼ² by the predictor–corrector interior-point method (Mehrotra 1992).

Each weighted residual is split into primal variables u − v with u, v ≥ 0. Their dual slacks are s and a = 1 − s,
and the row's score is ψ = τ − s. At the minimum us = va = 0 and Σ wψz = pθ. Arrays of shape (2, n) hold (u, −v) or
(s, −a), and a `rate` is a Newton step divided by the variable that it changes.
"""

from functools import partial

import numpy as np

from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import compute_r_factor
from fqreg.numerics.loss_functions import compute_check_loss
from fqreg.numerics.robust_statistics import compute_trimmed_absolute_mean
from fqreg.solvers.crossover import attempt_crossover
from fqreg.solvers.design_matrices import DenseMatrix, DesignMatrix
from fqreg.solvers.errors import ConvergenceError

MAX_ITERATION_COUNT = 300
# The duality gap per row, relative to a typical residual.
_GAP_TOLERANCE = 1e-11
# Full-length steps can cycle near the boundary. Later steps are damped, and do not.
_UNDAMPED_ITERATION_COUNT, _DAMPING_FACTOR = 30, 0.8
# About five units of double-precision roundoff.
_RELATIVE_ROUNDOFF = 1e-15
# The fraction-to-the-boundary rule of Lustig, Marsten and Shanno (1992).
_BOUNDARY_FRACTION = 0.9995
# Below this fraction of the initial gap, the predictor can identify the rows that the minimizer interpolates.
_CROSSOVER_GAP_RATIO = 3e-3
# A least-squares start whose residuals are this many times the final ones has cost three digits.
_RESTART_RESIDUAL_RATIO = 1e3
# Responses are clipped at this multiple of their median size, which leaves ten digits for the other rows.
_CLIPPING_RATIO = 1e6
# The verification allows this relative error, and this multiple of each residual's rounding error.
_VERIFICATION_TOLERANCE, _ROUNDING_MARGIN = 1e-6, 100
# At a degenerate minimum the normal equations give the scores to about five digits.
_GRADIENT_TOLERANCE = 1e-4
_MAX_RESTART_COUNT = 3
# Standardized entries are near 1. A row above this, which the pilot sample missed, would cost half the digits.
_MAX_DESIGN_ENTRY = 1e4
_SIGNS = np.array([[1.0], [-1.0]])


def solve_interior_point(
    design: Array,
    response: Array,
    weights: Array,
    tau: float,
    penalty_diagonal: Array,
    initial: Array | None = None,
    coarse_gap_ratio: float = 0.0,
) -> Array:
    """Return a verified minimizer, or raise. `design` is well conditioned.

    A positive `coarse_gap_ratio` gives an initial point for another solve: the first iterate whose gap per row is below
    that fraction of min(τ, 1 − τ) times a typical residual.
    """
    columns = np.multiply(design.T, weights, order="C")
    if np.abs(design).max() > _MAX_DESIGN_ENTRY:
        return _solve_whitened(columns, response * weights, tau, penalty_diagonal)
    return solve_weighted_problem(
        DenseMatrix(columns), response, weights, tau, penalty_diagonal, initial, coarse_gap_ratio
    )


def solve_weighted_problem(
    matrix: DesignMatrix,
    response: Array,
    weights: Array,
    tau: float,
    penalty_diagonal: Array,
    initial: Array | None,
    coarse_gap_ratio: float = 0.0,
) -> Array:
    """The rows of `matrix` are already weighted.

    The loss is linear in a response far from the fit, so clipping it changes no minimizer and keeps the digits of the
    other rows. The limit is raised if the fit comes near a clipped response.
    """
    magnitudes = np.abs(response)
    median_rank = len(magnitudes) - 1 - np.count_nonzero(magnitudes) // 2
    limit = _CLIPPING_RATIO * np.partition(magnitudes, median_rank)[median_rank]
    while True:
        clipped_rows = np.flatnonzero(magnitudes > limit)
        targets = weights * (np.clip(response, -limit, limit) if len(clipped_rows) else response)
        coefficients = _run_iterations(matrix, targets, tau, penalty_diagonal, initial, coarse_gap_ratio)
        fitted = matrix.multiply_coefficients(coefficients)[clipped_rows] / weights[clipped_rows]
        if not (np.sign(response[clipped_rows]) * fitted > limit / 2).any():
            return coefficients
        limit *= _CLIPPING_RATIO


def _solve_whitened(columns: Array, targets: Array, tau: float, penalty_diagonal: Array) -> Array:
    """Solve in coordinates that are orthonormal for these rows, and in which the penalty is still diagonal."""
    penalty_root = np.diag(np.sqrt(penalty_diagonal))
    whitening = np.linalg.inv(compute_r_factor(np.vstack([columns.T, penalty_root])))
    _, singular_values, right_vectors = np.linalg.svd(penalty_root @ whitening)
    singular_values[np.count_nonzero(penalty_diagonal) :] = 0
    transform = whitening @ right_vectors.T
    solution = solve_interior_point(columns.T @ transform, targets, np.ones(len(targets)), tau, singular_values**2)
    return np.asarray(transform @ solution)


def _run_iterations(
    matrix: DesignMatrix,
    targets: Array,
    tau: float,
    penalty_diagonal: Array,
    initial: Array | None,
    coarse_gap_ratio: float,
    restart_count: int = 0,
) -> Array:
    """Return a vertex that satisfies the KKT conditions, or a point with a verified duality gap."""
    row_count = len(targets)
    coefficients = _solve_least_squares(matrix, targets, penalty_diagonal) if initial is None else initial.copy()
    residuals = targets - matrix.multiply_coefficients(coefficients)
    roundoff = _RELATIVE_ROUNDOFF * (compute_trimmed_absolute_mean(targets) or float(np.abs(targets).mean()))
    penalty_scale = float(penalty_diagonal @ coefficients**2) * 1e-6 / row_count
    initial_barrier = max(compute_trimmed_absolute_mean(residuals), roundoff, penalty_scale)
    if initial_barrier == 0:
        return coefficients
    # Weighting the barrier by τ needs a quarter of the iterations at τ = 0.01.
    barrier_weights = np.sqrt([[tau], [1 - tau]])
    barrier_weights /= barrier_weights.sum()
    primals, slacks = _compute_central_point(residuals, 5 * initial_barrier * barrier_weights)
    gap_tolerance, compute_objective = np.inf, partial(_compute_objective, matrix, targets, tau, penalty_diagonal)

    for iteration in range(MAX_ITERATION_COUNT):
        gap = float(np.vdot(primals, slacks)) / row_count
        residuals = primals[0] + primals[1]
        if coarse_gap_ratio and gap < coarse_gap_ratio * min(tau, 1 - tau) * compute_trimmed_absolute_mean(residuals):
            return coefficients
        ratios = primals / slacks
        curvatures = np.reciprocal(ratios[0] + ratios[1])
        solve_system = matrix.factorize_hessian(curvatures, penalty_diagonal)
        scores, penalty_gradient = tau - slacks[0], penalty_diagonal * coefficients
        if gap <= gap_tolerance:
            # The tolerance depends on the residuals, so it is recomputed before it is accepted.
            residual_scale = compute_trimmed_absolute_mean(residuals)
            gap_tolerance = max(_GAP_TOLERANCE * min(tau, 1 - tau) * residual_scale, roundoff * 1e-2)
            dual_residual = matrix.multiply_scores(scores) - penalty_gradient
            if gap <= gap_tolerance and dual_residual @ solve_system(dual_residual) <= gap_tolerance * row_count:
                has_lost_digits = initial is None and initial_barrier > _RESTART_RESIDUAL_RATIO * residual_scale
                if not has_lost_digits and _is_optimal(matrix, targets, tau, penalty_diagonal, coefficients, scores):
                    return coefficients
                if restart_count == _MAX_RESTART_COUNT:
                    break
                return _run_iterations(
                    matrix, targets, tau, penalty_diagonal, coefficients, coarse_gap_ratio, restart_count + 1
                )

        # Predictor: the affine-scaling step, and the gap that it would leave. Its primal rates are −1 − `slack_rates`.
        step = solve_system(matrix.multiply_scores(scores + curvatures * residuals) - penalty_gradient)
        slack_rates = curvatures * (matrix.multiply_coefficients(step) - residuals) / slacks
        if gap < _CROSSOVER_GAP_RATIO * initial_barrier and isinstance(matrix, DenseMatrix):
            vertex = attempt_crossover(matrix.columns, targets, tau, penalty_diagonal, residuals, slack_rates)
            # A nearly singular KKT system can give a huge point that satisfies the conditions only to rounding.
            if vertex is not None and compute_objective(vertex) <= compute_objective(coefficients):
                return vertex
        primal_length = _compute_max_step_length(-1 - slack_rates.item(slack_rates.argmax()))
        dual_length = _compute_max_step_length(slack_rates.item(slack_rates.argmin()))
        products, second_order = primals * slacks, np.add(slack_rates, 1, out=ratios)
        second_order *= slack_rates
        length_correction = (dual_length - primal_length) * float(np.vdot(products, slack_rates))
        second_order_correction = primal_length * dual_length * float(np.vdot(products, second_order))
        predicted_gap = gap * (1 - primal_length) + (length_correction - second_order_correction) / row_count

        # Corrector: the second-order term is discounted when the predictor step was short.
        product_rates = np.divide(barrier_weights * (gap * (predicted_gap / gap) ** 3), products, out=products)
        second_order *= (primal_length * dual_length) ** 0.25
        product_rates += second_order
        product_rates -= 1
        primal_changes = np.multiply(primals, product_rates, out=ratios)
        residual_changes = primal_changes[0] + primal_changes[1]
        step = solve_system(matrix.multiply_scores(scores - curvatures * residual_changes) - penalty_gradient)
        slack_step = curvatures * (matrix.multiply_coefficients(step) + residual_changes)
        slack_rates = np.divide(slack_step, slacks, out=slack_rates)
        primal_rates = np.subtract(product_rates, slack_rates, out=product_rates)
        primal_length = _BOUNDARY_FRACTION * _compute_max_step_length(primal_rates.item(primal_rates.argmin()))
        dual_length = _BOUNDARY_FRACTION * _compute_max_step_length(slack_rates.item(slack_rates.argmin()))
        # Unequal lengths converge faster, but under a penalty their difference adds a dual residual.
        if (primal_length - dual_length) ** 2 * penalty_diagonal.dot(step * step) > 0.01 * gap * row_count:
            primal_length = dual_length = min(primal_length, dual_length)
        if iteration >= _UNDAMPED_ITERATION_COUNT:
            primal_length = dual_length = _DAMPING_FACTOR * min(primal_length, dual_length)
        coefficients += primal_length * step
        primal_rates *= primal_length
        primals += np.multiply(primal_rates, primals, out=primal_rates)
        slacks += dual_length * slack_step
    raise ConvergenceError(
        f"The solver did not converge to a verified minimum at tau={tau}. Some rows may be many orders of magnitude "
        "larger than the others: check the data for outliers."
    )


def _compute_objective(
    matrix: DesignMatrix, targets: Array, tau: float, penalty_diagonal: Array, coefficients: Array
) -> float:
    loss = compute_check_loss(targets - matrix.multiply_coefficients(coefficients), tau).sum()
    return float(loss + penalty_diagonal.dot(coefficients * coefficients) / 2)


def _is_optimal(
    matrix: DesignMatrix, targets: Array, tau: float, penalty_diagonal: Array, coefficients: Array, scores: Array
) -> bool:
    """Check the duality gap on residuals recomputed from the data.

    The iterations update the residuals, which drift from the coefficients if a step cancels many digits.
    """
    residuals, absolute_matrix = targets - matrix.multiply_coefficients(coefficients), matrix.take_absolute_values()
    rounding_errors = (
        _ROUNDING_MARGIN
        * _RELATIVE_ROUNDOFF
        * (np.abs(targets) + absolute_matrix.multiply_coefficients(np.abs(coefficients)))
    )
    row_gaps = compute_check_loss(residuals, tau) - scores * residuals - rounding_errors
    # A gradient g adds g²/2p to the gap under a penalty p, and must be negligible without one.
    gradient = matrix.multiply_scores(scores) - penalty_diagonal * coefficients
    is_nonzero = np.abs(gradient) > _GRADIENT_TOLERANCE * absolute_matrix.multiply_scores(np.ones(len(targets))).max()
    if not penalty_diagonal[is_nonzero].all():
        return False
    gap = np.maximum(row_gaps, 0).sum() + np.sum(gradient[is_nonzero] ** 2 / penalty_diagonal[is_nonzero]) / 2
    return bool(
        gap <= _VERIFICATION_TOLERANCE * len(targets) * compute_trimmed_absolute_mean(residuals) + rounding_errors.sum()
    )


def _solve_least_squares(matrix: DesignMatrix, targets: Array, penalty_diagonal: Array) -> Array:
    """Return an initial point. Near its minimum, the check loss is about r² divided by a few typical residuals."""
    median = np.partition(targets, len(targets) // 2)[len(targets) // 2]
    penalty_scale = 3 * compute_trimmed_absolute_mean(targets - median)
    return matrix.factorize_hessian(np.ones(len(targets)), (penalty_scale or 1.0) * penalty_diagonal)(
        matrix.multiply_scores(targets)
    )


def _compute_central_point(residuals: Array, products: Array) -> tuple[Array, Array]:
    """Return (u, −v) and (s, −a) with (us, va) = `products`, u − v = `residuals` and s + a = 1."""
    signed_residuals, (first, second), total = _SIGNS * residuals, products[:, 0], products.sum()
    linear_coefficients = signed_residuals + total
    # In units of `total` no square overflows, and `np.hypot` would take five times as long.
    discriminant_roots = total * np.sqrt(
        ((residuals + (second - first)) / total) ** 2 + 4 * (first / total) * (second / total)
    )
    larger_roots = (np.abs(linear_coefficients) + discriminant_roots) / 2
    primals = _SIGNS * np.where(linear_coefficients > 0, larger_roots, signed_residuals * -products / larger_roots)
    return primals, products / primals


def _compute_max_step_length(min_rate: float) -> float:
    """Return the largest length, up to 1, that keeps 1 + length × `min_rate` positive."""
    return -1 / min(min_rate, -1.0)
