"""Partitions held by Dask, on its default scheduler or on the active client."""

import sys
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass
from itertools import batched, count
from typing import Any

import dask
from dask.callbacks import Callback

from fqreg.rows.partitions import Partitions, Sums, add_sums
from fqreg.rows.progress import is_progress_shown, report_block_progress

# Dask's own default for tree reductions of arrays is 16 as well.
_REDUCTION_FAN_IN = 16
_PARTITION_ERROR_PREFIX = "In partition "


@dataclass(frozen=True)
class DaskPartitions[P](Partitions[P]):
    """`partitions` are delayed objects, each computed from the entry of `source_partitions` with the same index.

    `lazy_functions` run in the same task as the function that consumes them. As separate tasks, their results
    would hold whole partitions whose size Dask cannot measure.
    """

    partitions: Sequence[Any]
    source_partitions: Sequence[Any]
    lazy_functions: tuple[Callable[[int, Any], Any], ...] = ()

    def map_partitions[T](self, function: Callable[[int, P], T], indices: Sequence[int] | None = None) -> list[T]:
        return self._execute_tasks(dask.compute, function, indices)

    def sum_partitions(self, function: Callable[[int, P], Sums], indices: Sequence[int]) -> Sums:
        (sums,) = self._execute_tasks(_compute_tree_sum, function, indices)
        return tuple(sums)

    def persist_results[T](self, function: Callable[[int, P], T]) -> DaskPartitions[T]:
        return DaskPartitions(self._execute_tasks(dask.persist, function, None), self.source_partitions)

    def map_lazily[T](self, function: Callable[[int, P], T]) -> DaskPartitions[T]:
        return DaskPartitions(self.partitions, self.source_partitions, (*self.lazy_functions, function))

    def build_tasks(self, indices: Sequence[int]) -> list[Any]:
        # As a separate node, the functions and the arrays in their closures are transferred once.
        chain = dask.delayed(_FunctionChain(self.lazy_functions), traverse=False)
        return [dask.delayed(_FunctionChain.apply_functions)(chain, index, self.partitions[index]) for index in indices]

    def _execute_tasks(
        self, execute: Callable[..., Any], function: Callable[[int, P], Any], indices: Sequence[int] | None
    ) -> list[Any]:
        indices = range(len(self.partitions)) if indices is None else indices
        tasks = self.map_lazily(function).build_tasks(indices)
        try:
            return list(execute(*(_persist_with_progress(tasks) if is_progress_shown() else tasks)))
        except Exception as error:
            if not str(error).startswith(_PARTITION_ERROR_PREFIX):
                self._raise_partition_error(indices)
            raise

    def _raise_partition_error(self, indices: Sequence[int]) -> None:
        """Read each partition separately, since a reader's error does not name the one that failed."""
        for index in indices:
            try:
                dask.delayed(len)(self.source_partitions[index]).compute()
            except Exception as error:
                raise OSError(f"Cannot read partition {index} of the data: {error}") from error


class _FunctionChain:
    """Wraps the functions, since Dask would interpret a tuple of callables as a task."""

    def __init__(self, functions: tuple[Callable[[int, Any], Any], ...]) -> None:
        self.functions = functions

    def apply_functions(self, index: int, partition: Any) -> Any:
        try:
            for function in self.functions:
                partition = function(index, partition)
        except (ValueError, TypeError) as error:
            error_type = TypeError if isinstance(error, TypeError) else ValueError
            raise error_type(f"{_PARTITION_ERROR_PREFIX}{index}: {error}") from error
        return partition


def _compute_tree_sum(*tasks: Any) -> Any:
    while len(tasks) > 1:
        tasks = tuple(dask.delayed(add_sums)(*batch) for batch in batched(tasks, _REDUCTION_FAN_IN, strict=False))
    return dask.compute(*tasks)


def _persist_with_progress(tasks: list[Any]) -> Sequence[Any]:
    """Report each completed task: through a callback on a local scheduler, and through its future on a cluster."""
    # An active client implies that `distributed` is imported.
    distributed = sys.modules.get("distributed")
    task_keys, completed_counts, context = {task.key for task in tasks}, count(1), copy_context()

    def report_task(key: Any, *_: Any) -> None:
        if key in task_keys:
            context.run(report_block_progress, next(completed_counts), len(tasks))

    with Callback(posttask=report_task):
        persisted: Sequence[Any] = dask.persist(*tasks)
    if distributed and (futures := distributed.futures_of(persisted)):
        for future in distributed.as_completed(futures):
            report_task(future.key)
    return persisted
