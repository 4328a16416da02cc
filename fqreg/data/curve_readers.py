"""Find a curve's readings in the data, in any container."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fqreg.data.columns import convert_to_series, read_numbers
from fqreg.data.grid_labels import POINT_PATTERN, parse_points, read_grid_labels
from fqreg.data.table import Table, get_package_name
from fqreg.data.wide_columns import find_prefixed_columns, find_wide_columns
from fqreg.numerics.arrays import Array, RowSelection

_SEQUENCE_TYPES = (list, tuple, np.ndarray, pd.Series)
_REAL_DTYPE_KINDS = "fiub"

type _Storage = NDArray[Any] | list[NDArray[Any]]


@dataclass(frozen=True)
class CurveValues:
    """A row for each curve, held as one matrix or as separate columns, in the stored order.

    `label_points` is the grid that the container's `labels` give. `is_wide` means columns of the table itself.
    """

    storage: _Storage
    label_points: Array | None = None
    labels: tuple[str, ...] | None = None
    is_wide: bool = False

    @property
    def row_count(self) -> int:
        return len(self.storage[0] if isinstance(self.storage, list) else self.storage)

    @property
    def point_count(self) -> int:
        return len(self.storage) if isinstance(self.storage, list) else int(self.storage.shape[1])

    def read_cells(self, rows: RowSelection, columns: RowSelection = slice(None)) -> Array:
        if isinstance(self.storage, list):
            indices = np.arange(self.point_count)[columns].tolist()
            return np.array([self.storage[index][rows] for index in indices], dtype=np.float64).T
        values = self.storage[rows][:, columns]
        if isinstance(values, np.ma.MaskedArray):
            return np.asarray(np.ma.filled(values.astype(np.float64), np.nan))
        return np.asarray(values, dtype=np.float64)

    def format_column_names(self, curve_name: str) -> list[str]:
        if self.labels is None:
            return [f"{curve_name}[:, {index}]" for index in range(self.point_count)]
        return [label if self.is_wide else f"{curve_name}[{label}]" for label in self.labels]


def is_curve(table: Table, name: str) -> bool:
    """Return whether `name` is a matrix, a column of sequences, or the stem of numbered columns."""
    if name not in table:
        return len(find_prefixed_columns(table, name) or find_wide_columns(table, name)) > 1
    value = table[name]
    if get_package_name(value) == "skfda" or getattr(value, "ndim", 1) == 2 or len(getattr(value, "shape", ())) == 2:
        return get_package_name(value) == "skfda" or value.shape[1] > 1
    if np.isscalar(value) or getattr(getattr(value, "dtype", None), "kind", "O") != "O":
        return False
    cells = value[:100] if isinstance(value, list | tuple) else convert_to_series(value, name).dropna()[:100]
    return any(isinstance(cell, _SEQUENCE_TYPES) or hasattr(cell, "points") for cell in cells)


def find_curve_values(table: Table, name: str, term: str) -> CurveValues:
    wide_columns = find_wide_columns(table, name)
    if name in table:
        # Curves named X, X2 and X3 are three curves.
        if len(wide_columns) > 1 and any(getattr(table[column], "ndim", 1) == 1 for column in wide_columns):
            raise ValueError(
                f"Term {term} is ambiguous: the data has both {name!r} and columns such as "
                f"{next(iter(wide_columns))!r}. Remove or rename one."
            )
        return _read_container(table[name], name, table)
    column_names = list(wide_columns) or find_prefixed_columns(table, name)
    if not column_names:
        raise _make_missing_curve_error(table, name, term)
    storage: _Storage | None = _view_columns(table, column_names)
    if storage is None:
        storage = _read_columns({column: table[column] for column in column_names})
    points = parse_points(list(wide_columns.values())) if wide_columns else None
    return CurveValues(storage, points, tuple(column_names), is_wide=True)


def _make_missing_curve_error(table: Table, name: str, term: str) -> ValueError:
    hint = f"A curve is a 2-D array, a column of arrays, or columns named {name}_0, {name}_1, ..."
    if len(bare_names := [known for known in table if re.fullmatch(rf"({POINT_PATTERN}) ?\D*", known)]) > 1:
        hint = (
            f"The columns {bare_names[0]!r} to {bare_names[-1]!r} look like its grid. Give them its name as a prefix: "
            f"data.rename(columns=lambda label: f'{name}_{{label}}' if str(label)[0].isdigit() else label)."
        )
    elif prefixed_names := [known for known in table if known.casefold().startswith(name.casefold())]:
        hint += f"; the nearest here is {prefixed_names[0]!r}."
    return ValueError(f"{table.make_missing_column_error(name, term)} {hint}")


def _read_container(raw: Any, name: str, table: Table) -> CurveValues:
    package_name, labels = get_package_name(raw), None
    storage: _Storage | None
    if package_name == "skfda":
        if not hasattr(raw, "data_matrix") or raw.data_matrix.shape[2:] != (1,):
            raise ValueError(f"Curve {name!r} must have one value at each point of a one-dimensional grid.")
        return CurveValues(raw.data_matrix[..., 0], np.asarray(raw.grid_points[0], dtype=float))
    if isinstance(raw, pd.DataFrame):
        labels, storage = raw.columns.tolist(), _view_frame(raw)
        if not raw.columns.is_unique:
            raise ValueError(
                f"Curve {name!r} has the column {raw.columns[raw.columns.duplicated()][0]!r} more than once."
            )
        if storage is None:
            storage = _read_columns({f"{name}[{label}]": column for label, column in raw.items()})
    elif package_name == "xarray" and raw.ndim == 2:
        raw = raw.T if raw.dims[1] == table.find_row_dimension() else raw
        labels = raw.indexes[raw.dims[1]].tolist() if raw.dims[1] in raw.indexes else None
        storage = _read_matrix(raw.to_numpy(), name)
    elif package_name in ("polars", "pyarrow") and type(raw).__name__ in ("DataFrame", "Table"):
        labels = list(Table(raw))
        storage = _read_columns(dict(Table(raw)))
    else:
        raw = raw.to_numpy() if package_name == "polars" and type(raw.dtype).__name__ == "Array" else raw
        is_matrix = isinstance(raw, np.ndarray) and (raw.ndim != 1 or raw.dtype != object)
        storage = _read_matrix(raw, name) if is_matrix else _read_sequences(raw, name)
    if not labels:
        return CurveValues(storage)
    return CurveValues(storage, read_grid_labels(labels, name), tuple(map(str, labels)))


def _view_columns(table: Table, names: list[str]) -> NDArray[Any] | None:
    if table.frame is None or table.extra_columns.keys() & names or isinstance(table.frame.columns, pd.MultiIndex):
        return None
    indices = table.frame.columns.get_indexer_for(pd.Index([table.get_key(name) for name in names]))
    return _view_frame(table.frame.iloc[:, indices[0] : indices[-1] + 1]) if (np.diff(indices) == 1).all() else None


def _view_frame(frame: pd.DataFrame) -> NDArray[Any] | None:
    """Return the frame as one matrix, if pandas stores it as one and so makes no copy."""
    first_row = frame.iloc[:1].to_numpy()
    is_view = first_row.size and np.may_share_memory(first_row, frame.iloc[:1].to_numpy())
    return frame.to_numpy() if is_view and first_row.dtype.kind in _REAL_DTYPE_KINDS else None


def _read_columns(raw_columns: dict[str, Any]) -> list[NDArray[Any]]:
    columns = []
    for name, values in raw_columns.items():
        is_numpy = isinstance(values, pd.Series) and isinstance(values.dtype, np.dtype)
        columns.append(
            values.to_numpy() if is_numpy and values.dtype.kind in _REAL_DTYPE_KINDS else read_numbers(values, name)
        )
        if len(columns[-1]) != len(columns[0]):
            raise ValueError(f"Column {name!r} has {len(columns[-1])} rows, but the first has {len(columns[0])}.")
    return columns


def _read_matrix(raw: NDArray[Any], name: str) -> _Storage:
    if raw.ndim not in (1, 2):
        raise ValueError(f"Curve {name!r} must be 2-D, with a row for each curve; got shape {raw.shape}.")
    raw = raw if isinstance(raw, np.ma.MaskedArray | np.memmap) else np.asarray(raw)
    raw = raw.reshape(1, -1) if raw.ndim == 1 else raw
    if raw.dtype.kind in _REAL_DTYPE_KINDS:
        return raw
    return _read_columns({f"{name}[:, {index}]": raw[:, index] for index in range(raw.shape[1])})


def _read_sequences(raw: Any, name: str) -> _Storage:
    """Read a column with a list or an array in each row. An empty or null one is a missing curve."""
    if get_package_name(raw) == "pyarrow":
        raw = pd.Series(pd.arrays.ArrowExtensionArray(raw))
    if get_package_name(raw) == "polars" and type(raw.dtype).__name__ == "List":
        lengths = raw.list.len().fill_null(0).to_numpy()
        flat = raw.filter(lengths > 0).explode().to_numpy()
    elif isinstance(getattr(raw, "dtype", None), pd.ArrowDtype) and raw.dtype.type is list:
        lengths = raw.list.len().fillna(0).to_numpy(dtype=np.intp)
        flat = read_numbers(raw.array.__arrow_array__().combine_chunks().flatten(), name)
    else:
        cells = raw if isinstance(raw, list | tuple) else convert_to_series(raw, name).tolist()
        lengths = np.array([len(cell) if isinstance(cell, _SEQUENCE_TYPES) else 0 for cell in cells], dtype=np.intp)
        if isinstance(raw, list | tuple) and not lengths.any():
            return _read_matrix(np.asarray(raw), name)
        for cell in (cells[row] for row in np.flatnonzero(lengths == 0)):
            if not isinstance(cell, _SEQUENCE_TYPES) and not pd.isna(cell):
                raise ValueError(
                    f"Curve {name!r} needs a row of readings in each cell, but holds {cell!r:.40}. "
                    "For a table with one reading in each row, use fqreg.pivot_curves or fqreg.collect_curves."
                )
        flat = np.concatenate([cells[row] for row in np.flatnonzero(lengths)] or [np.empty(0)])
    is_present, point_count = lengths > 0, int(lengths.max(initial=0))
    if (is_short := is_present & (lengths != point_count)).any():
        raise ValueError(
            f"Curve {name!r} has {lengths[is_short][0]} readings at row position {is_short.argmax()} and "
            f"{point_count} elsewhere. Put every curve on one grid, with NaN for absent readings, or give each "
            "reading its time with fqreg.collect_curves."
        )
    flat = flat if flat.dtype.kind in _REAL_DTYPE_KINDS else read_numbers(flat, name)
    present_rows = flat.reshape(is_present.sum(), point_count)
    if is_present.all():
        return np.asarray(present_rows)
    matrix = np.full((len(lengths), point_count), np.nan)
    matrix[is_present] = present_rows
    return matrix
