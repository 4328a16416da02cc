"""Curves whose readings are at each subject's own times."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fqreg.data.columns import convert_to_series
from fqreg.data.long_tables import read_long_table
from fqreg.data.table import get_package_name
from fqreg.numerics.arrays import Array, Indices, Mask


@dataclass(frozen=True, slots=True, eq=False)
class Readings:
    """One subject's `values` at the ascending `points`. It is a cell of the table from `collect_curves`."""

    points: Array
    values: Array

    def __repr__(self) -> str:
        return f"<{len(self.points)} readings on [{self.points[0]:g}, {self.points[-1]:g}]>"


@dataclass(frozen=True)
class IrregularCurves:
    """Reading i belongs to the row `row_indices[i]`. The rows ascend."""

    row_count: int
    row_indices: Indices
    points: Array
    values: Array

    def select_readings(self, is_selected: Mask) -> IrregularCurves:
        return IrregularCurves(
            self.row_count, self.row_indices[is_selected], self.points[is_selected], self.values[is_selected]
        )


def collect_curves(long: pd.DataFrame, id: str | Sequence[str], time: str, values: str | Sequence[str]) -> pd.DataFrame:
    """Collect each subject's readings, at its own times, into one cell of a table indexed by `id`.

    The result can be joined to a table of subjects and filtered like any column. ``f()`` reconstructs
    such curves by functional principal components.

    Parameters
    ----------
    long : DataFrame
        One row for each visit. A missing reading is skipped.
    id : str or list of str
        The column or columns that identify a subject.
    time : str
        The column of times: numbers, or clock times, durations or dates, which become hours.
    values : str or list of str
        The column or columns of readings.

    Examples
    --------
    >>> long = pd.DataFrame({"child": [1, 1, 1, 2, 2], "age": [0, 3, 8, 1, 6], "kg": [3.1, 6, 8.5, 4.2, 7.7]})
    >>> collect_curves(long, "child", "age", "kg")["kg"].tolist()
    [<3 readings on [0, 8]>, <2 readings on [1, 6]>]
    """
    table = read_long_table(long, id, time, values, "collect_curves")
    order, columns = np.lexsort((table.times, table.curve_indices)), {}
    for name, readings in zip(table.value_names, table.readings, strict=True):
        rows = order[~np.isnan(readings[order])]
        curve_indices, points, present_values = table.curve_indices[rows], table.times[rows], readings[rows]
        if (is_repeated := (np.diff(curve_indices) == 0) & (np.diff(points) == 0)).any():
            raise table.make_repeated_time_error(int(rows[is_repeated.argmax()]), time)
        bounds = pairwise(np.searchsorted(curve_indices, np.arange(len(table.index) + 1)).tolist())
        cells = (
            Readings(points[start:stop], present_values[start:stop]) if start < stop else None for start, stop in bounds
        )
        columns[name] = np.fromiter(cells, object, len(table.index))
    return pd.DataFrame(columns, index=table.index)


def is_irregular(raw: Any) -> bool:
    if get_package_name(raw) == "skfda" or type(getattr(raw, "array", None)).__name__ == "FDataIrregular":
        return hasattr(getattr(raw, "array", raw), "start_indices")
    is_object_column = isinstance(raw, list) or (getattr(raw, "dtype", None) == np.dtype(object) and raw.ndim == 1)
    present_cells = (
        (cell for cell in raw if cell is not None and cell is not pd.NA and not isinstance(cell, float))
        if is_object_column
        else iter(())
    )
    return isinstance(next(present_cells, None), Readings)


def read_irregular_curves(raw: Any, name: str) -> IrregularCurves:
    raw = raw.array if type(getattr(raw, "array", None)).__name__ == "FDataIrregular" else raw
    if get_package_name(raw) == "skfda" and hasattr(raw, "start_indices"):
        if raw.points.shape[1] != 1 or raw.values.shape[1] != 1:
            raise ValueError(f"Curve {name!r} must have one value at each point of a one-dimensional domain.")
        counts = np.diff(raw.start_indices, append=len(raw.points))
        points, values = raw.points[:, 0].astype(float), raw.values[:, 0].astype(float)
    else:
        cells = convert_to_series(raw, name)
        is_present = cells.notna().to_numpy()
        readings = cells[is_present].tolist()
        if strays := [cell for cell in readings if not isinstance(cell, Readings)]:
            raise ValueError(
                f"Curve {name!r} needs the cells that fqreg.collect_curves gives, but holds {strays[0]!r:.40}."
            )
        counts = np.zeros(len(cells), np.intp)
        counts[is_present] = [len(cell.points) for cell in readings]
        points = np.concatenate([np.empty(0), *(cell.points for cell in readings)])
        values = np.concatenate([np.empty(0), *(cell.values for cell in readings)])
    return IrregularCurves(len(counts), np.repeat(np.arange(len(counts)), counts), points, values)
