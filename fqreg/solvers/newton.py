"""Minimize a twice differentiable loss by Newton's method with Levenberg–Marquardt damping."""

from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import compute_gram_matrix, compute_weighted_sum, solve_positive_definite
from fqreg.rows.row_block import RowBlock
from fqreg.rows.row_source import RowSource
from fqreg.solvers.errors import ConvergenceError

_MAX_STEP_COUNT = 1000
# The squared Newton decrement at convergence, relative to the loss scale and to the objective's rounding error.
_DECREMENT_TOLERANCE, _OBJECTIVE_ROUNDOFF = 1e-13, 1e-14
# The Hessian is most of the cost, so it is reused while each step reduces the decrement to this fraction.
_HESSIAN_REUSE_RATIO = 0.01
_MIN_DAMPING, _INITIAL_DAMPING = 1e-12, 1e-6
_DAMPING_FACTOR = 4
# No fit moves by this many residual scales from its initial point.
_CLIPPING_RATIO = 1e6


class DifferentiableLoss(Protocol):
    """A loss for each row, with no solver and no pass over the data."""

    def compute_derivatives(self, block: RowBlock, residuals: Array) -> tuple[Array, Array, Array]:
        """Return each row's loss, and its first and second derivatives in the residual."""


class ObjectiveExpansion(NamedTuple):
    value: float
    negative_gradient: Array
    hessian: Array


def minimize_differentiable_loss(
    rows: RowSource,
    loss: DifferentiableLoss,
    penalty_diagonal: Array,
    initial: Array,
    loss_scale: float,
    residual_scale: float,
) -> Array:
    """Return the minimizer of a loss that is linear far from zero. `loss_scale` is a typical total loss."""
    evaluate = partial(
        evaluate_objective, rows, loss, penalty_diagonal, clipping=(initial, _CLIPPING_RATIO * residual_scale)
    )
    coefficients, current = initial, evaluate(initial)
    damping, previous_decrement, is_hessian_stale = 0.0, 0.1 * loss_scale, False
    for _ in range(_MAX_STEP_COUNT):
        damping_matrix = (damping + _MIN_DAMPING) * loss_scale / residual_scale**2 * np.eye(len(coefficients))
        step = solve_positive_definite(current.hessian + damping_matrix, current.negative_gradient)
        decrement = float(step @ current.negative_gradient)
        if decrement < max(_DECREMENT_TOLERANCE * loss_scale, _OBJECTIVE_ROUNDOFF * abs(current.value)):
            return coefficients + step
        reused_hessian = (
            current.hessian if not damping and decrement < _HESSIAN_REUSE_RATIO * previous_decrement else None
        )
        trial = evaluate(coefficients + step, reused_hessian)
        previous_decrement = decrement
        if trial.value <= current.value:
            is_hessian_stale = reused_hessian is not None
            coefficients, current, damping = coefficients + step, trial, damping / _DAMPING_FACTOR
        else:
            current = evaluate(coefficients) if is_hessian_stale else current
            is_hessian_stale = False
            damping = max(_DAMPING_FACTOR * damping, _INITIAL_DAMPING)
    raise ConvergenceError(f"Newton's method did not converge in {_MAX_STEP_COUNT} steps.")


def evaluate_objective(
    rows: RowSource,
    loss: DifferentiableLoss,
    penalty_diagonal: Array,
    coefficients: Array,
    hessian: Array | None = None,
    clipping: tuple[Array, float] | None = None,
) -> ObjectiveExpansion:
    """Make one pass over the rows. The Hessian is computed only if `hessian` is None.

    With `clipping`, the residuals at those coefficients are clipped at that limit. This subtracts a constant from the
    objective, and keeps an outlier from absorbing its digits.
    """

    def evaluate_block(block: RowBlock) -> tuple[float, Array, Array | float]:
        residuals = block.compute_residuals(coefficients)
        if clipping is not None and len(outliers := np.flatnonzero(np.abs(residuals) > clipping[1] / 2)):
            initial, limit = clipping
            rows = block.take_rows(outliers)
            residuals[outliers] = np.clip(rows.compute_residuals(initial), -limit, limit) + rows.design @ (
                initial - coefficients
            )
        values, scores, curvatures = loss.compute_derivatives(block, residuals)
        loss_hessian = compute_gram_matrix(block.design, block.weights * curvatures) if hessian is None else 0.0
        return (block.weights * values).sum(), compute_weighted_sum(block.weights * scores, block.design), loss_hessian

    value, total_score, loss_hessian = rows.sum_blocks(evaluate_block)
    return ObjectiveExpansion(
        value + penalty_diagonal @ coefficients**2 / 2,
        total_score - penalty_diagonal * coefficients,
        loss_hessian + np.diag(penalty_diagonal) if hessian is None else hessian,
    )
