"""Products with a mostly zero matrix, such as a B-spline basis, as dense BLAS blocks."""

import numpy as np

from fqreg.numerics.arrays import Array, Indices, RowSelection

# Two AVX2 vectors of doubles: narrower blocks underuse the BLAS kernel.
_BLOCK_COLUMN_COUNT = 8
# Above this fraction of the entries, one dense product is faster than the blocks.
_MAX_DENSITY = 0.6


class BlockSparseMatrix:
    """A matrix split into blocks of columns, each without its zero rows."""

    def __init__(self, matrix: Array) -> None:
        self._gather_buffer: Array = np.empty(0)
        starts = range(0, matrix.shape[1], _BLOCK_COLUMN_COUNT)
        column_slices = [slice(start, start + _BLOCK_COLUMN_COUNT) for start in starts]
        nonzero_rows = [np.flatnonzero(matrix[:, columns].any(axis=1)) for columns in column_slices]
        self._blocks: list[tuple[RowSelection, slice, Array]] = [(slice(None), slice(None), matrix.T)]
        if len(starts) > 1 and sum(map(len, nonzero_rows)) < _MAX_DENSITY * len(starts) * len(matrix):
            self._blocks = [
                (_convert_to_slice(rows), columns, matrix[rows, columns].T)
                for rows, columns in zip(nonzero_rows, column_slices, strict=True)
            ]

    def multiply_transposed(self, values: Array, out: Array) -> None:
        """Write `matrix.T @ values` to `out`."""
        for rows, columns, block in self._blocks:
            selected_values = values[rows] if isinstance(rows, slice) else self._gather_rows(values, rows)
            np.matmul(block, selected_values, out=out[columns])

    def _gather_rows(self, values: Array, rows: Indices) -> Array:
        """Reuse one buffer: on a Dask worker, each allocation is a new memory mapping."""
        if self._gather_buffer.shape != values.shape:
            self._gather_buffer = np.empty(values.shape)
        return np.take(values, rows, axis=0, out=self._gather_buffer[: len(rows)], mode="clip")


def _convert_to_slice(rows: Indices) -> RowSelection:
    """Return a slice for consecutive `rows`, so that indexing makes no copy."""
    return slice(rows[0], rows[-1] + 1) if len(rows) and rows[-1] - rows[0] < len(rows) else rows
