"""Dense linear algebra for tall designs and small positive definite systems."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.linalg.lapack import dgemqrt, dgeqrt, dpotrf, dpotri, dpotrs, dtrcon

from fqreg.numerics.arrays import TINY, Array, split_evenly
from fqreg.numerics.threads import THREAD_COUNT, map_in_threads

# About 50 units of double-precision roundoff, relative to the diagonal.
_INITIAL_DIAGONAL_JITTER = 1e-14
_QR_PANEL_WIDTH = 16
# A weighted copy of this many rows, or else values, stays in the cache; chosen by timing at 2 to 40 columns.
_GRAM_CHUNK_ROW_COUNT, _GRAM_CHUNK_VALUE_COUNT = 7000, 130_000
# Cholesky QR loses twice as many digits as the condition number has, so this limit keeps at least seven.
_MAX_CHOLESKY_CONDITION = 3e4
# Two AVX2 vectors of doubles.
_MIN_INNER_LOOP_LENGTH = 8
# With this many columns, a Gram matrix takes most of the time of a pass or of an iteration.
MIN_WIDE_COLUMN_COUNT = 100
# This many multiplications take about 2 ms, which is 20 times the cost of handing a task to a thread.
_MIN_THREADED_PRODUCT_COUNT = 40_000_000


def compute_weighted_sum(weights: Array, rows: Array) -> Array:
    """Return Σ wᵢzᵢ. Unlike `@`, `np.dot` releases the interpreter lock even when its result is small."""
    return np.asarray(np.dot(weights, rows))


def multiply_matrices(left: Array, right: Array) -> Array:
    """Return `left @ right`, computed by several threads if it is large."""
    if left.size * right.shape[1] < _MIN_THREADED_PRODUCT_COUNT:
        return np.asarray(left @ right)
    product = np.empty((len(left), right.shape[1]))

    def write_rows(rows: slice) -> None:
        np.matmul(left[rows], right, out=product[rows])

    list(map_in_threads(write_rows, split_evenly(len(left), THREAD_COUNT), "products"))
    return product


def compute_gram_matrix(design: Array, weights: Array) -> Array:
    """Return Σ wᵢzᵢzᵢᵀ for non-negative `weights`."""

    def sum_outer_products(rows: slice) -> Array:
        # NumPy's inner loop must run along the long axis of a narrow matrix.
        scaled_columns = np.multiply(
            design[rows].T, np.sqrt(weights[rows]), order="C" if design.shape[1] < _MIN_INNER_LOOP_LENGTH else "K"
        )
        return compute_weighted_sum(scaled_columns, scaled_columns.T)

    if design.shape[1] >= MIN_WIDE_COLUMN_COUNT and design.size * design.shape[1] / 2 >= _MIN_THREADED_PRODUCT_COUNT:
        return reduce(np.add, map_in_threads(sum_outer_products, split_evenly(len(design), THREAD_COUNT), "products"))
    if len(weights) and weights[0] == weights[-1] and (weights == weights[0]).all():
        return float(weights[0]) * compute_weighted_sum(design.T, design)
    chunk_count = 1 + min(len(design) // _GRAM_CHUNK_ROW_COUNT, design.size // _GRAM_CHUNK_VALUE_COUNT)
    return reduce(np.add, map(sum_outer_products, split_evenly(len(design), chunk_count)))


def compute_row_dot_products(left: Array, right: Array) -> Array:
    """Return the diagonal of `left @ right.T`."""
    products: Array = np.einsum("ij,ij->i", left, right)
    return products


def compute_squared_norms(rows: Array) -> Array:
    return compute_row_dot_products(rows, rows)


def compute_row_norms(rows: Array) -> Array:
    if not rows.shape[1]:
        return np.broadcast_to(0.0, len(rows))
    squared_norms = compute_squared_norms(rows)
    return np.sqrt(squared_norms, out=squared_norms)


def multiply_column_major(rows: Array, matrix: Array) -> Array:
    """Return `rows @ matrix` in column-major order, in which passes over tall matrices are fastest."""
    return multiply_matrices(matrix.T, rows.T).T


def compute_cholesky_factor(matrix: Array) -> Array:
    """Return the upper factor of a positive semi-definite matrix, with diagonal jitter if it is singular."""
    factor, has_failed = dpotrf(matrix)
    diagonal_jitter = _INITIAL_DIAGONAL_JITTER
    while has_failed:
        if diagonal_jitter > 1:
            raise np.linalg.LinAlgError("The Cholesky factorization failed: a Hessian is not positive definite.")
        diagonal = np.diag(matrix)
        factor, has_failed = dpotrf(matrix + np.diag(diagonal_jitter * (diagonal + diagonal_jitter * diagonal.max())))
        diagonal_jitter *= 100
    return np.asarray(factor)


def solve_cholesky(factor: Array, right_side: Array) -> Array:
    return np.asarray(dpotrs(factor, right_side)[0]) if len(factor) else right_side


def solve_positive_definite(matrix: Array, right_side: Array) -> Array:
    return solve_cholesky(compute_cholesky_factor(matrix), right_side)


def invert_cholesky(factor: Array) -> Array:
    upper = dpotri(factor)[0] if len(factor) else factor
    inverse = np.add(upper, upper.T, order="C")
    np.fill_diagonal(inverse, np.diag(upper))
    return np.asarray(inverse)


def invert_positive_definite(matrix: Array) -> Array:
    return invert_cholesky(compute_cholesky_factor(matrix))


def compute_matrix_root(covariance: Array) -> Array:
    """Return L with LLᵀ = `covariance`. Variances computed as ‖Lᵀz‖² have no cancellation error."""
    scales = np.sqrt(np.abs(np.diag(covariance)))
    scales[scales == 0] = 1
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(scales, scales))
    root: Array = scales[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    return root


def compute_r_factor(matrix: Array) -> Array:
    """Return the square R of a QR factorization, padded with zeros if `matrix` is wide.

    Cholesky QR (Stathopoulos and Wu 2002) takes a quarter of the time of Householder QR, and is used where accurate.
    """
    row_count, column_count = matrix.shape
    r_factor = np.zeros((column_count, column_count))
    if row_count and column_count:
        if (factor := _attempt_cholesky_qr(matrix)) is not None:
            return factor
        panel_width = min(_QR_PANEL_WIDTH, row_count, column_count)
        r_factor[:row_count] = np.triu(dgeqrt(panel_width, matrix)[0][:column_count])
    return r_factor


def _attempt_cholesky_qr(matrix: Array) -> Array | None:
    with np.errstate(over="ignore", invalid="ignore"):
        gram = compute_weighted_sum(matrix.T, matrix)
    squared_norms = gram.diagonal()
    if not TINY < squared_norms.min() <= squared_norms.max() < np.inf:
        return None
    factor, has_failed = dpotrf(gram)
    is_accurate = not has_failed and dtrcon(factor / np.sqrt(squared_norms))[0] * _MAX_CHOLESKY_CONDITION > 1
    return np.asarray(factor) if is_accurate else None


def compute_partial_r_factor(matrix: Array, leading_count: int, groups: Sequence[slice]) -> Array:
    """Return a matrix whose leading columns, together with any one of `groups`, are the R factor of those columns.

    The groups share the rows below the leading ones, so the cost is linear in their number.
    """
    if sum(group.stop > group.start for group in groups) < 2 or len(matrix) <= leading_count:
        return compute_r_factor(matrix)
    r_factor = np.zeros((leading_count + max(group.stop - group.start for group in groups), matrix.shape[1]))
    if leading_count:
        reflectors, block_factors, _ = dgeqrt(min(_QR_PANEL_WIDTH, leading_count), matrix[:, :leading_count])
        matrix = dgemqrt(reflectors, block_factors, matrix, trans="T")[0]
        r_factor[:leading_count] = np.triu(matrix[:leading_count])
    for group in groups:
        rows = slice(leading_count, leading_count + group.stop - group.start)
        r_factor[rows, group] = compute_r_factor(matrix[leading_count:, group])
    return r_factor
