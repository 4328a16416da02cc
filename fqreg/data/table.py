"""One view of the containers that users keep their data in."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from itertools import pairwise
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from fqreg.data.wide_columns import find_wide_columns

_MAX_LISTED_NAME_COUNT = 8


def get_package_name(value: object) -> str:
    """Return the package of a value's type, without importing an optional library."""
    return type(value).__module__.partition(".")[0]


def normalize_name(name: object) -> str:
    """Python applies NFKC to identifiers, so column names must match a formula's in that form."""
    return normalize("NFKC", str(name)).strip()


class Table(Mapping[str, Any]):
    """The user's columns by name, unmodified.

    `extra_columns` come from arguments or the caller's variables. Unlabelled rows are numbered from `start`.
    `row_dimension` is the xarray dimension of the rows, if it is already known.
    """

    def __init__(
        self,
        data: Any,
        extra_columns: Mapping[str, Any] | None = None,
        start: int = 0,
        row_dimension: str | None = None,
    ) -> None:
        if isinstance(data, pd.Series):
            data = data.to_frame().T.infer_objects()
        self.data, self.start, self._row_dimension = data, start, row_dimension
        self.extra_columns = extra_columns or {}
        self.frame = data if isinstance(data, pd.DataFrame) else None
        self._keys: dict[str, list[Any]] = {}
        for key in _list_keys(data):
            self._keys.setdefault(normalize_name(key), []).append(key)

    def __getitem__(self, name: str) -> Any:
        return self.data[self.get_key(name)] if normalize_name(name) in self._keys else self.extra_columns[name]

    def __contains__(self, name: object) -> bool:
        return normalize_name(name) in self._keys or name in self.extra_columns

    def __iter__(self) -> Iterator[str]:
        return iter([*self._keys, *self.extra_columns])

    def __len__(self) -> int:
        return len(self._keys) + len(self.extra_columns)

    def get_key(self, name: str) -> Any:
        """Return the container's own key for `name`."""
        keys = self._keys[normalize_name(name)]
        if len(keys) > 1:
            raise ValueError(f"The data has {len(keys)} columns named {name!r}. Rename or remove all but one.")
        return keys[0]

    def get_column(self, name: str, term: str) -> Any:
        if name not in self:
            raise self.make_missing_column_error(name, term)
        return self[name]

    def get_index(self, row_count: int) -> pd.Index[Any]:
        """Return the row labels, or the row numbers if no container labels them."""
        if self.frame is not None:
            return self.frame.index
        if get_package_name(self.data) == "xarray":
            return self.data.get_index(self.find_row_dimension())  # type: ignore[no-any-return]
        for value in self.data.values() if isinstance(self.data, Mapping) else ():
            if isinstance(value, pd.Series | pd.DataFrame) and len(value) == row_count:
                return value.index
        return pd.RangeIndex(self.start, self.start + row_count)

    def validate_row_labels(self) -> None:
        """Rows are matched by position, which is ambiguous where two indexes have the same labels in another order."""
        values = {"data": self.frame, **(self.data if isinstance(self.data, dict) else {}), **self.extra_columns}
        indexes = [(name, value.index) for name, value in values.items() if isinstance(value, pd.Series | pd.DataFrame)]
        for (name, index), (other_name, other) in pairwise(sorted(indexes, key=lambda pair: len(pair[1]))):
            is_comparable = len(index) == len(other) and index.nlevels == other.nlevels
            if is_comparable and not index.equals(other) and index.is_unique and index.isin(other).all():
                raise ValueError(
                    f"{other_name!r} has the row labels of {name!r} in another order. Align it with reindex() or, to "
                    "match the rows by position, pass its to_numpy()."
                )

    def take_first_rows(self, count: int) -> Table:
        """Return the first rows of a dict of arrays, whose largest array has a row for each observation."""
        shape = np.shape(max(self.data.values(), key=np.size))[:1]
        return Table(
            {key: value[:count] if np.shape(value)[:1] == shape else value for key, value in self.data.items()}
        )

    def find_row_dimension(self) -> str | None:
        """Return the known dimension if the data has it, and otherwise the one that most xarray variables have."""
        variables = self.data.values() if isinstance(self.data, Mapping) else ()
        dimensions = [name for value in variables if get_package_name(value) == "xarray" for name in value.dims]
        if self._row_dimension in dimensions:
            return self._row_dimension
        return max(dimensions, key=dimensions.count, default=None)

    def make_missing_column_error(self, name: str, term: str) -> ValueError:
        casefolded_names = {known.casefold(): known for known in self}
        matches = get_close_matches(name.casefold(), casefolded_names, cutoff=0.7)
        names = [repr(known[:40]) for known in self]
        if len(names) > _MAX_LISTED_NAME_COUNT:
            names = [*names[: _MAX_LISTED_NAME_COUNT - 2], "...", names[-1]]
        hint = f"Its columns are {', '.join(names)}." if names else "The data is empty: it has no columns."
        if self.frame is not None and name in self.frame.index.names:
            hint = "It is a level of the index: use data.reset_index()."
        elif name in ("TRUE", "FALSE"):
            hint = f"In Python it is {name.title()}."
        elif not term.startswith("f(") and len(find_wide_columns(self, name)) > 1:
            hint = f"For the curve in its numbered columns, write f({name})."
        elif matches:
            hint = f"Did you mean {' or '.join(repr(casefolded_names[match]) for match in matches)}?"
        return ValueError(f"Term {term} needs {name!r}, which is not in the data. {hint}")


def _list_keys(data: Any) -> list[Any]:
    package_name = get_package_name(data)
    if isinstance(data, pd.DataFrame):
        return (data.columns.unique(0) if isinstance(data.columns, pd.MultiIndex) else data.columns).tolist()
    if isinstance(data, Mapping):
        return list(data.variables if package_name == "xarray" else data)  # type: ignore[attr-defined]
    if isinstance(data, np.ndarray) and data.dtype.names:
        return list(data.dtype.names)
    if package_name == "pyarrow" and hasattr(data, "column_names"):
        return list(data.column_names)
    if package_name == "polars" and type(data).__name__ == "DataFrame":
        return list(data.columns)
    raise TypeError(f"data must be a DataFrame or a dict of columns and curves, not {type(data).__name__}.")
