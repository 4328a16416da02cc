"""All the rows of a regression, as blocks to map over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from fqreg.numerics.arrays import Array, Indices, split_evenly
from fqreg.rows.partitions import MemoryPartitions, Partitions, Sums
from fqreg.rows.row_block import RowBlock

# A block of 20 to 40 columns is 5 to 10 MB, which stays in the last-level cache.
MAX_BLOCK_ROW_COUNT = 32768
# Up to this count, one thread reads scattered rows faster than a task for each block does; chosen by timing.
_MAX_SERIAL_ROW_COUNT = 20_000


class BlockReader(Protocol):
    """Consecutive rows whose design need not exist until it is read."""

    def read_block(self, offsets: Indices | None = None, matrix: Array | None = None) -> RowBlock:
        """Return the rows at `offsets`, with their design multiplied by `matrix`."""


@dataclass(frozen=True)
class _TransformedReader:
    """Applies `transform` to the whole block first, so that a row's values do not depend on `offsets`."""

    reader: BlockReader
    matrix: Array | None
    transform: Callable[[RowBlock], RowBlock]

    def read_block(self, offsets: Indices | None = None, matrix: Array | None = None) -> RowBlock:
        return self.transform(self.reader.read_block(None, self.matrix)).read_block(offsets, matrix)


@dataclass(frozen=True)
class RowSource:
    """Block j holds the rows from `block_starts[j]` to `block_starts[j + 1]`, with the design Z @ `matrix`.

    Where a pass is expensive, `metadata_readers` give the same blocks without a design, and `cached_sample` is a
    weighted sample of all the rows. `sketch` is a larger one, with the design Z, that stays beside the partitions.
    In memory, `merged_reader` reads all the rows as one block.
    """

    readers: Partitions[BlockReader]
    block_starts: Indices
    matrix: Array | None = None
    fits_in_memory: bool = True
    metadata_readers: Partitions[BlockReader] | None = None
    cached_sample: RowBlock | None = None
    sketch: RowSource | None = None
    merged_reader: BlockReader | None = None

    @classmethod
    def from_block(cls, block: RowBlock) -> RowSource:
        """Return the rows of one block, renumbered from 0."""
        block = replace(block, row_indices=np.arange(len(block)))
        return cls(MemoryPartitions([block]), np.array([0, len(block)]))

    @classmethod
    def from_small_blocks(cls, blocks: Sequence[RowBlock]) -> RowSource:
        """Join neighboring blocks to the usual size. The rows keep their indices."""
        group_count = min(len(compute_block_starts(sum(map(len, blocks)))) - 1, len(blocks))
        groups = [blocks[group] for group in split_evenly(len(blocks), group_count)]
        joined = MemoryPartitions(groups).map_partitions(lambda _, group: RowBlock.concatenate_blocks(group))
        return cls(MemoryPartitions(joined), np.cumsum([0, *map(len, joined)]))

    @property
    def row_count(self) -> int:
        return int(self.block_starts[-1])

    def multiply_design(self, matrix: Array) -> RowSource:
        """Return the same rows with the design Z @ `matrix`, without forming Z."""
        return replace(self, matrix=matrix if self.matrix is None else self.matrix @ matrix)

    def drop_design(self, column_count: int) -> RowSource:
        """Return the same rows with none of their `column_count` design columns."""
        metadata = replace(self, readers=self.metadata_readers or self.readers, cached_sample=None, sketch=None)
        return metadata.multiply_design(np.empty((column_count, 0)))

    def merge_blocks(self) -> RowSource:
        """Return the rows as one block if they are in memory, for work that costs less than a task for each block."""
        if self.merged_reader is None:
            return self
        return replace(self, readers=MemoryPartitions([self.merged_reader]), block_starts=self.block_starts[[0, -1]])

    def transform_blocks(self, transform: Callable[[RowBlock], RowBlock]) -> RowSource:
        """Return the rows with `transform` applied to each whole block. It must keep every row."""
        matrix = self.matrix

        def wrap_reader(_: int, reader: BlockReader) -> BlockReader:
            return _TransformedReader(reader, matrix, transform)

        return RowSource(self.readers.map_lazily(wrap_reader), self.block_starts, fits_in_memory=self.fits_in_memory)

    def cache_design(self) -> RowSource:
        """Form the design once, if it fits in memory."""
        return RowSource(self.persist_results(lambda block: block), self.block_starts) if self.fits_in_memory else self

    def get_pilot_source(self, sample_size: int) -> RowSource:
        """Return the cached sample if its effective sample size is at least `sample_size`; otherwise all rows."""
        sample = self.cached_sample
        if sample is None or sample.weights.sum() ** 2 < sample_size * (sample.weights @ sample.weights):
            return self
        return RowSource.from_block(sample.read_block(matrix=self.matrix))

    def get_sketch(self) -> RowSource | None:
        return self.sketch and replace(self.sketch, matrix=self.matrix)

    def map_blocks[T](self, function: Callable[[RowBlock], T]) -> list[T]:
        return self.readers.map_partitions(self._compose_with_reader(function), self.nonempty_blocks)

    def sum_blocks(self, function: Callable[[RowBlock], Sums]) -> Sums:
        return self.readers.sum_partitions(self._compose_with_reader(function), self.nonempty_blocks)

    def sum_arrays(self, function: Callable[[RowBlock], Array]) -> Array:
        return np.asarray(self.sum_blocks(lambda block: (function(block),))[0])

    def persist_results[T](self, function: Callable[[RowBlock], T]) -> Partitions[T]:
        return self.readers.persist_results(self._compose_with_reader(function))

    def persist_with_rows[T](
        self, function: Callable[[RowBlock], tuple[T, Indices | None]]
    ) -> Partitions[tuple[T, RowBlock | None]]:
        """Like `persist_results`. The rows at the offsets that `function` returns are stored too, without `matrix`."""
        apply_function = self._compose_with_reader(function)

        def compute_result(index: int, reader: BlockReader) -> tuple[T, RowBlock | None]:
            result, offsets = apply_function(index, reader)
            return result, None if offsets is None else reader.read_block(offsets)

        return self.readers.persist_results(compute_result)

    def take_rows(self, row_indices: Indices, prefetched_rows: Sequence[RowBlock] = ()) -> RowBlock:
        """Return the rows at ascending `row_indices`. `prefetched_rows`, from `persist_with_rows`, are not reread."""
        source, matrix = self.merge_blocks() if len(row_indices) <= _MAX_SERIAL_ROW_COUNT else self, self.matrix
        blocks = []
        if prefetched_rows:
            blocks.append(
                RowBlock.concatenate_blocks(prefetched_rows).select_indexed_rows(row_indices).read_block(None, matrix)
            )
            row_indices = np.setdiff1d(row_indices, blocks[0].row_indices)
        offsets = split_row_indices(row_indices, source.block_starts)
        blocks += source.readers.map_partitions(
            lambda index, reader: reader.read_block(offsets[index], matrix), [*offsets]
        )
        block = RowBlock.concatenate_blocks(blocks)
        return block.take_rows(np.argsort(block.row_indices)) if prefetched_rows else block

    def collect_rows(self) -> RowBlock:
        return RowBlock.concatenate_blocks(self.map_blocks(lambda block: block))

    @property
    def nonempty_blocks(self) -> list[int]:
        return np.flatnonzero(np.diff(self.block_starts)).tolist()

    def _compose_with_reader[T](self, function: Callable[[RowBlock], T]) -> Callable[[int, BlockReader], T]:
        matrix = self.matrix
        return lambda _, reader: function(reader.read_block(None, matrix))


def compute_block_starts(row_count: int) -> Indices:
    """Return the boundaries of equal blocks. Their number is even, so that two threads finish together."""
    block_count = 1 if row_count <= MAX_BLOCK_ROW_COUNT else 2 * -(-row_count // (2 * MAX_BLOCK_ROW_COUNT))
    return np.arange(block_count + 1) * row_count // block_count


def split_row_indices(row_indices: Indices, block_starts: Indices) -> dict[int, Indices]:
    """Map the index of each block that holds any of the ascending `row_indices` to their offsets in it."""
    boundaries = np.searchsorted(row_indices, block_starts)
    return {
        index: row_indices[boundaries[index] : boundaries[index + 1]] - block_starts[index]
        for index in np.flatnonzero(np.diff(boundaries)).tolist()
    }
