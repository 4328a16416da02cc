"""Read a table with one row for each reading."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fqreg.data.columns import convert_to_series, read_column, read_numbers
from fqreg.data.grid_labels import read_grid_labels
from fqreg.data.table import Table
from fqreg.numerics.arrays import Array, Indices

# Times that differ by less than this fraction of their range are equal; it is the rounding of single precision.
_RELATIVE_TIME_TOLERANCE = 1e-7


@dataclass(frozen=True)
class LongTable:
    """Reading i belongs to the curve `index[curve_indices[i]]`. `readings` has a row for each of `value_names`."""

    index: pd.Index[Any]
    curve_indices: Indices
    times: Array
    value_names: list[str]
    readings: Array

    def make_repeated_time_error(self, row: int, time_name: str) -> ValueError:
        key = self.index.to_frame().iloc[self.curve_indices[row]].to_dict()
        return ValueError(
            f"There is more than one reading for {key} at {time_name}={self.times[row]:g}. "
            "Remove or average the repeated times, or add a column to id."
        )


def read_long_table(
    long: Any, id_names: str | Sequence[str], time_name: str, value_names: str | Sequence[str], function_name: str
) -> LongTable:
    """Rows without an identifier or a time are ignored if they hold no reading, and otherwise raise."""
    table = Table(long)
    id_names, value_names = ([names] if isinstance(names, str) else list(names) for names in (id_names, value_names))
    keys = pd.DataFrame({name: _read_key(table.get_column(name, function_name), name) for name in id_names})
    times = _read_times(table.get_column(time_name, function_name), time_name)
    readings = np.array([read_numbers(table.get_column(name, function_name), name) for name in value_names])
    is_key_missing = np.column_stack([keys.isna(), np.isnan(times)])
    if (is_lost := is_key_missing & ~np.isnan(readings).all(axis=0)[:, None]).any():
        row, column = np.argwhere(is_lost)[0]
        raise ValueError(f"Column {[*id_names, time_name][column]!r} is missing for the reading at row position {row}.")
    rows = np.flatnonzero(~is_key_missing.any(axis=1))
    if not len(rows):
        raise ValueError(f"{function_name} needs at least one reading, but the table has none.")
    grouped = keys.iloc[rows].groupby(id_names, observed=True)
    return LongTable(
        grouped.size().index, np.asarray(grouped.ngroup(), np.intp), times[rows], value_names, readings[:, rows]
    )


def _read_key(raw: Any, name: str) -> pd.Series[Any]:
    """Identifiers keep their dtype, so that the result joins to the user's other tables."""
    column = convert_to_series(raw, name)
    if pd.api.types.infer_dtype(column) != "string":
        return column
    return read_column(column, name, "categorical").astype(column.dtype)


def _read_times(raw: Any, name: str) -> Array:
    column = convert_to_series(raw, name)
    codes, distinct_values = pd.factorize(column)
    is_numeric = pd.api.types.is_numeric_dtype(column.dtype) or not len(distinct_values)
    try:
        points = None if is_numeric else read_grid_labels(distinct_values.tolist(), name)
    except ValueError:
        # `read_numbers` names the value that is not a time.
        points = None
    if points is None:
        if not is_numeric and pd.to_numeric(pd.Series(distinct_values).astype(str), errors="coerce").isna().all():
            raise ValueError(
                f"Column {name!r} holds {distinct_values[0]!r}, which is not a number, a clock time or an ISO date. "
                "Convert it, for example with pandas.to_datetime and its format."
            )
        points = read_numbers(distinct_values, name)
    if not np.isfinite(points).any():
        return np.full(len(column), np.nan)
    # Each run of nearly equal times is replaced by its first, without the digits that are rounding error.
    order = np.argsort(points)
    starts_run = ~(
        np.diff(points[order], prepend=-np.inf) <= _RELATIVE_TIME_TOLERANCE * (np.nanmax(points) - np.nanmin(points))
    )
    merged = np.full(len(points) + 1, np.nan)
    merged[order] = points[order][starts_run][np.cumsum(starts_run) - 1]
    return merged[codes]
