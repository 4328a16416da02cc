"""Partitions of a data set, and mapping a function over them."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from fqreg.numerics.threads import map_in_threads
from fqreg.rows.progress import report_block_progress

type Sums = tuple[Any, ...]


class Partitions[P](Protocol):
    """Indexed partitions. Each function receives a partition's index and the partition."""

    def map_partitions[T](self, function: Callable[[int, P], T], indices: Sequence[int] | None = None) -> list[T]:
        """Return the result for every partition, or for those at `indices`. The results must be small."""

    def sum_partitions(self, function: Callable[[int, P], Sums], indices: Sequence[int]) -> Sums:
        """Add the results elementwise before they are transferred to the caller."""

    def persist_results[T](self, function: Callable[[int, P], T]) -> Partitions[T]:
        """Compute the results once and store them beside the partitions. They hold a few values per row."""

    def map_lazily[T](self, function: Callable[[int, P], T]) -> Partitions[T]:
        """Like `persist_results`, for results as large as the data: they are stored only if the data is in memory."""


class MemoryPartitions[P](Partitions[P]):
    """Partitions in this process, mapped over by a thread pool."""

    def __init__(self, partitions: Sequence[P]) -> None:
        self.partitions = partitions

    def map_partitions[T](self, function: Callable[[int, P], T], indices: Sequence[int] | None = None) -> list[T]:
        indices = range(len(self.partitions)) if indices is None else indices
        if len(indices) <= 1:
            return [function(index, self.partitions[index]) for index in indices]
        results = []
        for result in map_in_threads(lambda index: function(index, self.partitions[index]), indices, "blocks"):
            results.append(result)
            report_block_progress(len(results), len(indices))
        return results

    def sum_partitions(self, function: Callable[[int, P], Sums], indices: Sequence[int]) -> Sums:
        return add_sums(*self.map_partitions(function, indices))

    def persist_results[T](self, function: Callable[[int, P], T]) -> Partitions[T]:
        return MemoryPartitions(self.map_partitions(function))

    def map_lazily[T](self, function: Callable[[int, P], T]) -> Partitions[T]:
        return self.persist_results(function)


def add_sums(*results: Sums) -> Sums:
    return tuple(sum(summands) for summands in zip(*results, strict=True))
