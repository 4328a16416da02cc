"""Reshape one row for each reading into one row for each curve, on a shared grid."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fqreg.data.long_tables import read_long_table

MAX_CELLS_PER_READING = 100
# Below this fraction of filled cells, and with most times in one curve only, the curves share no grid.
_MIN_FILLED_FRACTION = 0.1


def pivot_curves(long: pd.DataFrame, id: str | Sequence[str], time: str, values: str | Sequence[str]) -> pd.DataFrame:
    """Reshape readings into wide columns named ``{value}_{time}``, indexed by `id`.

    Parameters
    ----------
    long : DataFrame
        One row for each reading. Rows that are wholly empty are ignored.
    id : str or list of str
        The column or columns that say which curve a reading belongs to.
    time : str
        The column of grid points: numbers, or clock times, durations or dates, which become hours.
    values : str or list of str
        The column or columns of readings.

    Returns
    -------
    DataFrame
        One row for each `id`, in sorted order, with NaN where a reading is absent.

    Examples
    --------
    >>> long = pd.DataFrame({"day": [1, 1, 2, 2], "hour": [0, 12, 0, 12], "CO": [0.3, 0.9, 0.4, 0.7]})
    >>> pivot_curves(long, "day", "hour", "CO").to_dict("index")
    {1: {'CO_0': 0.3, 'CO_12': 0.9}, 2: {'CO_0': 0.4, 'CO_12': 0.7}}
    """
    table = read_long_table(long, id, time, values, "pivot_curves")
    grid, point_indices = np.unique(table.times, return_inverse=True)
    cell_count, reading_count = len(table.index) * len(grid), len(table.times)
    is_unshared = 2 * len(grid) > reading_count and reading_count < _MIN_FILLED_FRACTION * cell_count
    if is_unshared or cell_count > max(MAX_CELLS_PER_READING * reading_count, 10**7):
        raise ValueError(
            f"Column {time!r} has {len(grid)} distinct values in {reading_count} readings, so the curves share no "
            "grid. Round it, measure it from each curve's start, or keep each curve's own times with "
            "fqreg.collect_curves."
        )
    if (is_repeated := pd.Index(table.curve_indices * len(grid) + point_indices).duplicated()).any():
        raise table.make_repeated_time_error(int(is_repeated.argmax()), time)
    wide = np.full((len(table.value_names), len(grid), len(table.index)), np.nan)
    wide[:, point_indices, table.curve_indices] = table.readings
    points = [np.format_float_positional(point, precision=15, fractional=False, trim="-") for point in grid]
    labels = [f"{name}_{point}" for name in table.value_names for point in points]
    return pd.DataFrame(wide.reshape(len(labels), -1).T, index=table.index, columns=labels, copy=False)
