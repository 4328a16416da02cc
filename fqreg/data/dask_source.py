"""A Dask DataFrame, or a dict with Dask arrays, as partitions of whole rows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any
from uuid import UUID, uuid4

import dask
import dask.array
import dask.dataframe
import numpy as np
import pandas as pd

from fqreg.data.data_source import DataSource
from fqreg.data.table import Table, normalize_name
from fqreg.numerics.arrays import Indices
from fqreg.rows.dask_partitions import DaskPartitions

_SCHEMA_ROW_COUNT = 1000
_MAX_SCHEMA_PARTITION_COUNT = 10


@dataclass(frozen=True)
class DaskFrameSource:
    frame: Any
    is_in_memory: bool = False

    @cached_property
    def schema_table(self) -> Table:
        """The first rows, also from later partitions while some column has shown no value."""
        heads: list[pd.DataFrame] = []
        for index in range(min(self.partition_count, _MAX_SCHEMA_PARTITION_COUNT)):
            heads += self.tables.map_partitions(lambda _, table: _select_schema_rows(table.data), [index])
            head = pd.concat([rows for rows in heads if len(rows)] or heads)
            if head.notna().any().all():
                break
        return Table(head)

    @property
    def column_names(self) -> list[str]:
        return list(map(normalize_name, self.frame.columns))

    @property
    def partition_count(self) -> int:
        return len(self.tables.partitions)

    @cached_property
    def tables(self) -> DaskPartitions[Table]:
        partitions = self.frame.to_delayed()
        return DaskPartitions[Any](partitions, partitions).map_lazily(lambda _, partition: Table(partition))

    def add_columns(self, columns: Mapping[str, Any]) -> DataSource:
        if columns:
            raise TypeError(f"With a Dask DataFrame, {next(iter(columns))} must be one of its columns, given by name.")
        return self

    def select_columns(self, names: Collection[str]) -> DataSource:
        return replace(self, frame=self.frame[[key for key in self.frame.columns if normalize_name(key) in names]])

    def map_tables(self, function: Callable[[Table], pd.DataFrame], columns: Sequence[Any]) -> Any:
        """Dask aligns the result of `map_partitions` with its source by partition, and not by index label."""
        meta = pd.DataFrame(index=self.frame._meta.index[:0], columns=pd.Index(columns), dtype=float)
        return self.frame.map_partitions(_TableFunction(function), meta=meta)


@dataclass(frozen=True)
class DaskArraySource:
    """`arrays` have the same row chunks, which start at `partition_starts`. `constants` are such as a grid."""

    arrays: dict[Any, Any]
    constants: dict[Any, Any]
    partition_starts: Indices
    is_in_memory: bool = False

    @cached_property
    def schema_table(self) -> Table:
        first_index = int(np.argmax(np.diff(self.partition_starts) > 0))
        return self.tables.map_partitions(lambda _, table: table.take_first_rows(_SCHEMA_ROW_COUNT), [first_index])[0]

    @property
    def column_names(self) -> list[str]:
        return list(map(normalize_name, [*self.arrays, *self.constants]))

    @property
    def partition_count(self) -> int:
        return len(self.partition_starts) - 1

    @cached_property
    def tables(self) -> DaskPartitions[Table]:
        # Optimizing each array's graph separately would fuse a shared source into each, and read it once per array.
        chunks = [array.to_delayed(optimize_graph=False).ravel() for array in self.arrays.values()]
        gather, starts = dask.delayed(partial(_gather_chunks, self.constants, list(self.arrays))), self.partition_starts
        partitions = [gather(*row_chunks) for row_chunks in zip(*chunks, strict=True)]
        return DaskPartitions[Any](partitions, partitions).map_lazily(
            lambda index, data: Table(data, start=int(starts[index]))
        )

    def add_columns(self, columns: Mapping[str, Any]) -> DataSource:
        return open_dask_source({**self.arrays, **self.constants, **columns}) if columns else self

    def select_columns(self, names: Collection[str]) -> DataSource:
        arrays = {key: array for key, array in self.arrays.items() if normalize_name(key) in names}
        return replace(self, arrays=arrays or self.arrays)

    def map_tables(self, function: Callable[[Table], pd.DataFrame], columns: Sequence[Any]) -> Any:
        tasks = self.tables.map_lazily(lambda _, table: function(table)).build_tasks(range(self.partition_count))
        divisions = (*self.partition_starts[:-1].tolist(), int(self.partition_starts[-1]) - 1)
        meta = pd.DataFrame(columns=pd.Index(columns), dtype=float)
        return dask.dataframe.from_delayed(tasks, meta, divisions, verify_meta=False)


@dataclass(frozen=True)
class _TableFunction:
    """Has a unique token, since Dask cannot hash a closure that holds the user's functions."""

    function: Callable[[Table], pd.DataFrame]
    token: UUID = field(default_factory=uuid4)

    def __call__(self, partition: pd.DataFrame) -> pd.DataFrame:
        return self.function(Table(partition))

    def __dask_tokenize__(self) -> str:
        return self.token.hex


def open_dask_source(data: Any) -> DataSource:
    if isinstance(data, dask.dataframe.DataFrame):
        return DaskFrameSource(data)
    if not isinstance(data, Mapping):
        raise TypeError(f"data must be a Dask DataFrame or a dict of Dask arrays, not {type(data).__name__}.")
    lazy_arrays = {key: _convert_to_array(value) for key, value in data.items() if dask.is_dask_collection(value)}
    row_chunks = max(lazy_arrays.values(), key=lambda array: array.size).chunks[0]
    arrays, constants = {}, {}
    for key, value in {**data, **lazy_arrays}.items():
        if np.shape(value)[:1] == (sum(row_chunks),):
            arrays[key] = dask.array.asarray(value).rechunk((row_chunks, *np.shape(value)[1:]))
        elif key in lazy_arrays:
            raise ValueError(f"{key!r} has shape {value.shape}, but the other variables have {sum(row_chunks)} rows.")
        else:
            constants[key] = value
    return DaskArraySource(arrays, constants, np.cumsum([0, *row_chunks]))


def _convert_to_array(value: Any) -> Any:
    if isinstance(value, dask.dataframe.DataFrame):
        raise TypeError("A dict cannot hold a Dask DataFrame. Pass that as the data, or use its to_dask_array().")
    if not isinstance(value, dask.array.Array):
        return value.to_dask_array(lengths=True)
    return value.copy().compute_chunk_sizes() if np.isnan(value.shape[0]) else value


def _gather_chunks(constants: dict[Any, Any], keys: list[Any], *chunks: Any) -> dict[Any, Any]:
    return {**constants, **dict(zip(keys, chunks, strict=True))}


def _select_schema_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the first rows, and the row of each column's first value."""
    first_values = frame.notna().to_numpy().argmax(axis=0) if len(frame) else np.empty(0, np.intp)
    return frame.iloc[np.union1d(np.arange(min(len(frame), _SCHEMA_ROW_COUNT)), first_values)]
