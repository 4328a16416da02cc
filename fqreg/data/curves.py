"""Curves on one grid, read a chunk of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched, chain

import numpy as np

from fqreg.data.columns import make_infinite_value_error
from fqreg.data.curve_readers import CurveValues
from fqreg.data.missing_codes import validate_no_missing_code
from fqreg.numerics.arrays import Array, Indices, Mask, RowSelection, compute_spaced_indices
from fqreg.rows.partitions import MemoryPartitions

# A chunk of 4 MB stays in the last-level cache.
_CHUNK_VALUE_COUNT, _MIN_CHUNK_ROW_COUNT = 500_000, 256
# Enough tasks to balance four threads. A task for each chunk would cost a third as much as scanning it.
_SCAN_TASK_COUNT = 16


@dataclass(frozen=True)
class Curves(ABC):
    """`points` is the ascending grid of the values that `read_rows` returns."""

    name: str
    row_count: int
    points: Array

    @abstractmethod
    def read_rows(self, rows: RowSelection) -> Array:
        """Return a row for each curve, with NaN where a reading is missing."""

    @property
    def is_on_disk(self) -> bool:
        return False

    @property
    def chunk_row_count(self) -> int:
        return max(_MIN_CHUNK_ROW_COUNT, _CHUNK_VALUE_COUNT // len(self.points))

    def format_column_names(self) -> list[str]:
        return [f"{self.name} at t={point:g}" for point in self.points]

    def split_rows(self) -> list[slice]:
        starts = range(0, self.row_count, self.chunk_row_count)
        return [slice(start, min(start + self.chunk_row_count, self.row_count)) for start in starts]

    def copy_rows(self, row_indices: Indices) -> Curves:
        return GridCurves.from_array(self.name, self.points, self.read_rows(row_indices))

    def read_spaced_points(self, max_count: int) -> Array:
        """Return every curve's values at evenly spaced points."""
        columns = compute_spaced_indices(len(self.points), max_count)
        return np.vstack(
            [np.empty((0, len(columns))), *(self.read_rows(rows)[:, columns] for rows in self.split_rows())]
        )

    def find_missing_rows(self, is_selected: Mask | None = None) -> Mask:
        """Return the rows with a gap. An infinite reading or a missing-value code in a selected row raises."""

        def read_chunk(rows: slice) -> Array:
            values = self.read_rows(rows)
            return values if is_selected is None else np.where(is_selected[rows, None], values, np.nan)

        def scan_chunk(rows: slice) -> tuple[Mask, float, float]:
            values = read_chunk(rows)
            minimum, maximum, has_gap = values.min(), values.max(), np.zeros(len(values), bool)
            if np.isnan(minimum):
                minimum, maximum = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
                has_gap = np.isnan(values).any(axis=1)
            if np.isinf([minimum, maximum]).any():
                row, column = np.argwhere(np.isinf(values))[0]
                raise make_infinite_value_error(self.format_column_names()[column], rows.start + row)
            return has_gap, minimum, maximum

        def read_chunks() -> Iterator[Array]:
            return map(read_chunk, self.split_rows())

        if not self.row_count:
            return np.empty(0, bool)
        chunks = self.split_rows()
        batches = MemoryPartitions(list(batched(chunks, -(-len(chunks) // _SCAN_TASK_COUNT), strict=False)))
        results = batches.map_partitions(lambda _, batch: list(map(scan_chunk, batch)))
        gap_masks, minima, maxima = zip(*chain.from_iterable(results), strict=True)
        extremes = np.fmin.reduce(minima), np.fmax.reduce(maxima)
        validate_no_missing_code(extremes, read_chunks, self.format_column_names())
        return np.concatenate(gap_masks)


@dataclass(frozen=True)
class GridCurves(Curves):
    """`columns` selects the stored readings that lie on the ascending `grid`, of which `points` is the part in use."""

    values: CurveValues
    columns: RowSelection
    grid: Array
    used_points: slice
    interpolates_gaps: bool

    @classmethod
    def from_array(cls, name: str, points: Array, values: Array) -> GridCurves:
        return cls(name, len(values), points, CurveValues(values), slice(None), points, slice(None), False)

    @property
    def is_on_disk(self) -> bool:
        return isinstance(self.values.storage, np.memmap)

    def format_column_names(self) -> list[str]:
        names: list[str] = np.array(self.values.format_column_names(self.name))[self.columns][self.used_points].tolist()
        return names

    def read_spaced_points(self, max_count: int) -> Array:
        columns = np.arange(self.values.point_count)[self.columns][self.used_points]
        return self.values.read_cells(slice(None), columns[compute_spaced_indices(len(columns), max_count)])

    def read_rows(self, rows: RowSelection) -> Array:
        values = self.values.read_cells(rows, self.columns)
        return (_interpolate_gaps(values, self.grid) if self.interpolates_gaps else values)[:, self.used_points]


def _interpolate_gaps(values: Array, grid: Array) -> Array:
    """Interpolate linearly across each gap. Gaps at the ends remain."""
    rows = np.flatnonzero(np.isnan(values).any(axis=1))
    if not len(rows):
        return values
    incomplete, indices = values[rows], np.arange(len(grid))
    is_gap = np.isnan(incomplete)
    previous_indices = np.maximum.accumulate(np.where(is_gap, 0, indices), axis=1)
    next_indices = np.minimum.accumulate(np.where(is_gap, indices[-1], indices)[:, ::-1], axis=1)[:, ::-1]
    row, column = np.nonzero(is_gap)
    left, right = previous_indices[row, column], next_indices[row, column]
    fractions = (grid[column] - grid[left]) / np.where(left == right, 1, grid[right] - grid[left])
    filled = values.copy()
    with np.errstate(invalid="ignore"):
        filled[rows[row], column] = (1 - fractions) * incomplete[row, left] + fractions * incomplete[row, right]
    return filled
