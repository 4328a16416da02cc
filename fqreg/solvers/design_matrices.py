"""The products and normal equations that the interior-point method needs from a design matrix."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, Protocol

import numpy as np

from fqreg.numerics.arrays import TINY, Array, Indices
from fqreg.numerics.linalg import MIN_WIDE_COLUMN_COUNT, compute_cholesky_factor, compute_gram_matrix, solve_cholesky
from fqreg.numerics.threads import map_in_threads

# Keeps a block nonsingular when one row dominates it: about 50 units of double-precision roundoff.
_DIAGONAL_JITTER = 1e-14
# If the ratios of curvature to penalty of some columns sum to ε, dropping their off-diagonal entries changes a Newton
# step by a fraction of at most about √ε, so the iteration still converges (Dembo, Eisenstat and Steihaug 1982).
_MAX_DROPPED_CURVATURE = 0.1
# A chunk of 1.6 MB and its temporary copies stay in the cache.
_CHUNK_VALUE_COUNT = 200_000

type LinearSolver = Callable[[Array], Array]


class DesignMatrix(Protocol):
    def multiply_coefficients(self, coefficients: Array) -> Array:
        """Return Zθ."""

    def multiply_scores(self, scores: Array) -> Array:
        """Return Zᵀψ."""

    def factorize_hessian(self, curvatures: Array, penalty_diagonal: Array) -> LinearSolver:
        """Return a solver for Zᵀ diag(`curvatures`) Z + diag(`penalty_diagonal`)."""

    def take_absolute_values(self) -> DesignMatrix: ...


@dataclass(frozen=True)
class DenseMatrix:
    """`columns` is Zᵀ, in row-major order."""

    columns: Array

    def multiply_coefficients(self, coefficients: Array) -> Array:
        return np.asarray(coefficients.dot(self.columns))

    def multiply_scores(self, scores: Array) -> Array:
        return np.asarray(self.columns.dot(scores))

    def factorize_hessian(self, curvatures: Array, penalty_diagonal: Array) -> LinearSolver:
        """In a wide design, the columns that their penalty dominates keep only their diagonal entries."""
        if len(self.columns) < MIN_WIDE_COLUMN_COUNT:
            scaled_columns = np.multiply(self.columns, np.sqrt(curvatures), out=self._buffer)
            return _factorize_gram(scaled_columns.dot(scaled_columns.T), penalty_diagonal)
        if not penalty_diagonal.any():
            return _factorize_gram(compute_gram_matrix(self.columns.T, curvatures), penalty_diagonal)
        diagonal = self._squared_columns @ curvatures + penalty_diagonal
        ratios = (
            np.divide(diagonal, penalty_diagonal, out=np.full(len(diagonal), np.inf), where=penalty_diagonal > 0) - 1
        )
        order = np.argsort(ratios)
        kept = order[min(np.count_nonzero(np.cumsum(ratios[order]) <= _MAX_DROPPED_CURVATURE), len(order) - 1) :]
        kept_columns = np.take(self.columns, kept, axis=0, out=self._buffer[: len(kept)], mode="clip")
        solve_kept = _factorize_gram(compute_gram_matrix(kept_columns.T, curvatures), penalty_diagonal[kept])

        def solve_system(right_side: Array) -> Array:
            solution = right_side / (diagonal + TINY)
            solution[kept] = solve_kept(right_side[kept])
            return np.asarray(solution)

        return solve_system

    def take_absolute_values(self) -> DenseMatrix:
        return DenseMatrix(np.abs(self.columns))

    @cached_property
    def _buffer(self) -> Array:
        return np.empty_like(self.columns)

    @cached_property
    def _squared_columns(self) -> Array:
        return self.columns**2


def _factorize_gram(gram: Array, penalty_diagonal: Array) -> LinearSolver:
    gram.flat[:: len(gram) + 1] += penalty_diagonal
    return partial(solve_cholesky, compute_cholesky_factor(gram))


@dataclass(frozen=True)
class LevelElimination:
    """A Hessian after the level effects are minimized out. Its arrays are indexed by level, then by multiplier.

    `projections` regress the dense columns on each level's own, and `hessian` is the Schur complement.
    """

    blocks: Array
    projections: Array
    hessian: Array


@dataclass(frozen=True)
class AbsorbedMatrix:
    """Dense columns, then for each level the `multipliers` on its rows and zero elsewhere.

    The levels' part of a Hessian is block diagonal, so its cost is linear in their number (Koenker 2004).
    """

    dense: Array
    level_indices: Indices
    multipliers: Array
    level_count: int

    def split_coefficients(self, coefficients: Array) -> tuple[Array, Array]:
        """Return the dense coefficients, and a row of effects for each level."""
        dense_count = self.dense.shape[1]
        return coefficients[:dense_count], coefficients[dense_count:].reshape(self.level_count, -1)

    def expand_levels(self, values: Array) -> Array:
        """Return each row's multipliers times its level's `values`, which may have a further axis."""
        return np.asarray(self._indicators @ values.reshape(self._indicators.shape[1], *values.shape[2:]))

    def sum_levels(self, values: Array) -> Array:
        """The transpose of `expand_levels`."""
        return np.asarray(self._transposed_csr_indicators @ values).reshape(self.level_count, -1, *values.shape[1:])

    def build_blocks(self, curvatures: Array, level_penalties: Array) -> Array:
        blocks = self.sum_levels(curvatures[:, None] * self.multipliers)
        identity = np.eye(blocks.shape[1])
        return blocks * (1 + _DIAGONAL_JITTER * identity) + level_penalties[..., None] * identity

    def eliminate_levels(self, curvatures: Array, level_penalties: Array) -> LevelElimination:
        """The complement is a sum of squares of deviations from the projections, which cancels no digits."""
        blocks = self.build_blocks(curvatures, level_penalties)
        # A shallow copy shares the indices, and skips their validation.
        weighted_indicators = copy(self._transposed_indicators)
        weighted_indicators.data = (curvatures[:, None] * self.multipliers).ravel()
        projections = solve_blocks(blocks, (weighted_indicators @ self.dense).reshape(*blocks.shape[:2], -1))

        def sum_deviations(chunk: tuple[slice, Any]) -> Array:
            rows, indicators = chunk
            deviations = indicators @ projections.reshape(level_penalties.size, -1)
            deviations -= self.dense[rows]
            return compute_gram_matrix(deviations, curvatures[rows])

        hessian = reduce(np.add, map_in_threads(sum_deviations, self._indicator_chunks, "blocks"))
        hessian += compute_gram_matrix(projections.reshape(level_penalties.size, -1), level_penalties.ravel())
        return LevelElimination(blocks, projections, hessian)

    def multiply_coefficients(self, coefficients: Array) -> Array:
        dense_coefficients, effects = self.split_coefficients(coefficients)
        return np.asarray(self.dense @ dense_coefficients + self.expand_levels(effects))

    def multiply_scores(self, scores: Array) -> Array:
        return np.append(scores @ self.dense, self.sum_levels(scores))

    def factorize_hessian(self, curvatures: Array, penalty_diagonal: Array) -> LinearSolver:
        dense_penalty, level_penalties = self.split_coefficients(penalty_diagonal)
        elimination = self.eliminate_levels(curvatures, level_penalties)
        factor = compute_cholesky_factor(elimination.hessian + np.diag(dense_penalty))
        projections = elimination.projections.reshape(level_penalties.size, -1)

        def solve_system(right_side: Array) -> Array:
            dense_side, level_side = self.split_coefficients(right_side)
            solution = solve_cholesky(factor, dense_side - level_side.ravel() @ projections)
            own_solution = solve_blocks(elimination.blocks, level_side[..., None])
            return np.append(solution, own_solution.ravel() - projections @ solution)

        return solve_system

    def take_absolute_values(self) -> AbsorbedMatrix:
        return self._replace_values(np.abs(self.dense), np.abs(self.multipliers))

    def scale_rows(self, weights: Array) -> AbsorbedMatrix:
        dense = np.multiply(self.dense, weights[:, None], order="C")
        return self._replace_values(dense, self.multipliers * weights[:, None])

    def _replace_values(self, dense: Array, multipliers: Array) -> AbsorbedMatrix:
        """Keep the cached sparse matrices if `multipliers` are unchanged."""
        matrix = copy(self) if np.array_equal(multipliers, self.multipliers) else replace(self, multipliers=multipliers)
        vars(matrix)["dense"] = dense
        return matrix

    @cached_property
    def _indicators(self) -> Any:
        from scipy.sparse import csr_array

        row_count, width = self.multipliers.shape
        columns = (self.level_indices[:, None] * width + np.arange(width)).ravel()
        entries = self.multipliers.ravel(), columns, np.arange(row_count + 1) * width
        return csr_array(entries, shape=(row_count, self.level_count * width))

    @cached_property
    def _indicator_chunks(self) -> list[tuple[slice, Any]]:
        size = _CHUNK_VALUE_COUNT // max(self.dense.shape[1], 1)
        slices = [slice(start, start + size) for start in range(0, len(self.dense), size)]
        return [(rows, self._indicators[rows] if len(slices) > 1 else self._indicators) for rows in slices]

    @cached_property
    def _transposed_indicators(self) -> Any:
        return self._indicators.T

    @cached_property
    def _transposed_csr_indicators(self) -> Any:
        """The transpose in row-major order, whose product accumulates each level's sum in a register."""
        return self._transposed_indicators.tocsr()


def solve_blocks(blocks: Array, right_sides: Array) -> Array:
    return right_sides / blocks if blocks.shape[1] == 1 else np.asarray(np.linalg.solve(blocks, right_sides))
