"""Data as partitions to read: one table in memory, or the partitions of a Dask collection."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pandas as pd

from fqreg.data.table import Table, get_package_name
from fqreg.rows.partitions import MemoryPartitions, Partitions


class DataSource(Protocol):
    @property
    def schema_table(self) -> Table:
        """Enough rows to show what each column holds."""

    @property
    def column_names(self) -> list[str]: ...

    @property
    def is_in_memory(self) -> bool: ...

    @property
    def partition_count(self) -> int: ...

    @property
    def tables(self) -> Partitions[Table]: ...

    def add_columns(self, columns: Mapping[str, Any]) -> DataSource: ...

    def select_columns(self, names: Collection[str]) -> DataSource:
        """Return the same data, of which no other column will be read."""

    def map_tables(self, function: Callable[[Table], pd.DataFrame], columns: Sequence[Any]) -> Any:
        """Return one frame of the results, aligned with the data's rows, and lazy if the data is."""


@dataclass(frozen=True)
class MemorySource:
    schema_table: Table
    is_in_memory: bool = True
    partition_count: int = 1

    def __post_init__(self) -> None:
        self.schema_table.validate_row_labels()

    @property
    def column_names(self) -> list[str]:
        return list(self.schema_table)

    @property
    def tables(self) -> Partitions[Table]:
        return MemoryPartitions([self.schema_table])

    def add_columns(self, columns: Mapping[str, Any]) -> DataSource:
        table = self.schema_table
        if not columns:
            return self
        return MemorySource(Table(table.data, {**table.extra_columns, **columns}, 0, table.find_row_dimension()))

    def select_columns(self, names: Collection[str]) -> DataSource:
        return self

    def map_tables(self, function: Callable[[Table], pd.DataFrame], columns: Sequence[Any]) -> pd.DataFrame:
        return function(self.schema_table)


def open_data_source(data: Any, row_dimension: str | None = None) -> DataSource:
    if any(get_package_name(value) == "dask" for value in (data.values() if isinstance(data, dict) else [data])):
        from fqreg.data.dask_source import open_dask_source

        return open_dask_source(data)
    return MemorySource(Table(copy_shallowly(data), row_dimension=row_dimension))


def copy_shallowly(data: Any) -> Any:
    """Under pandas' copy-on-write, the caller's later assignments do not reach a shallow copy."""
    if isinstance(data, dict):
        return {key: value if isinstance(value, dict) else copy_shallowly(value) for key, value in data.items()}
    return data.copy(deep=False) if isinstance(data, pd.DataFrame | pd.Series) else data
