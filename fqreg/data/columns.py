"""Convert a column of any dtype to floats, booleans, labels or dates."""

import re
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
import pandas as pd
from pandas.api import types

from fqreg.data.table import get_package_name
from fqreg.numerics.arrays import Array

type ColumnType = Literal["auto", "numeric", "categorical"]

_MISSING_NUMBER_TEXTS = {"", "na", "nan", "n/a", "#n/a", "null", "none", "<na>"}
_FORMATTED_NUMBER = re.compile(r"[-+−<>$€£ ]*\d+([.,' \u00a0]\d+)*\s*[%€]?")


def convert_to_series(raw: Any, name: str) -> pd.Series[Any]:
    """Return a one-dimensional column on a range index, with no copy where the layout allows."""
    if isinstance(getattr(raw, "dtype", None), pd.ArrowDtype) and hasattr(raw.dtype.pyarrow_dtype, "ordered"):
        raw = pd.array(raw).__arrow_array__()
    if get_package_name(raw) == "pyarrow":
        raw = raw.to_pandas(integer_object_nulls=True)
    elif get_package_name(raw) == "polars":
        raw = _convert_polars_column(raw)
    if isinstance(raw, pd.Series):
        raw = raw.array
    elif not isinstance(raw, pd.api.extensions.ExtensionArray | pd.Index):
        raw = raw if isinstance(raw, np.ndarray) else np.asarray(raw, object if isinstance(raw, list) else None)
        if raw.ndim > 2 or (raw.ndim == 2 and raw.shape[1] != 1):
            raise ValueError(f"{name!r} must be one column, but has shape {raw.shape}. Write a curve as f({name}).")
        raw = raw.reshape(-1)
        if np.ma.is_masked(raw):
            raw = raw.astype(float if raw.dtype.kind == "f" else object).filled(np.nan)
        raw = np.asarray(raw)
    return pd.Series(raw, copy=False)


def read_column(raw: Any, name: str, column_type: ColumnType) -> pd.Series[Any]:
    """Normalize a column. With `column_type="auto"`, text that is all numbers is numeric."""
    column = convert_to_series(raw, name)
    if column.dtype == object:
        column = _infer_dtype(column, column_type)
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype) and column_type != "numeric":
        return column
    if types.is_bool_dtype(dtype) and not isinstance(dtype, pd.CategoricalDtype):
        return column.astype("boolean") if column_type != "numeric" else pd.Series(_convert_to_floats(column))
    if types.is_complex_dtype(dtype):
        raise TypeError(f"Column {name!r} holds complex numbers. Use real numbers.")
    if types.is_numeric_dtype(dtype):
        if column_type == "categorical" and types.is_integer_dtype(dtype):
            return column.astype("category")
        return pd.Series(_validate_finite(_convert_to_floats(column), name), copy=False)
    if dtype.kind in "mM":
        if column_type == "numeric":
            raise TypeError(f"Column {name!r} holds dates or durations. Convert them to numbers.")
        return column
    return _read_text(column, name, column_type)


def read_numbers(raw: Any, name: str) -> Array:
    return np.asarray(read_column(raw, name, "numeric"), dtype=np.float64)


def normalize_label(value: Any) -> Any:
    """Return a level as a plain value. 2.0 becomes 2, since a missing value converts integers to floats."""
    if type(value) is int:
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return (
        value if isinstance(value, bool | int | float) else normalize("NFC", str(value)).strip().strip("\u200b\ufeff")
    )


def sort_labels(labels: list[Any]) -> list[Any]:
    """Sort by value if every label is a number, and otherwise by text."""
    try:
        return sorted(sorted(labels, key=str), key=float)
    except ValueError:
        return sorted(labels, key=str)


def make_infinite_value_error(name: str, row_index: int) -> ValueError:
    return ValueError(f"{name!r} has an infinite value at row position {row_index}. Remove it, or set it to NaN.")


def _convert_polars_column(column: Any) -> Any:
    dtype = getattr(column, "dtype", None)
    if type(dtype).__name__ == "Enum":
        return pd.Categorical(column.to_numpy(), column.dtype.categories.to_list())
    if dtype is not None and dtype.is_integer() and column.has_nulls():
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    return column.to_numpy()


def _infer_dtype(column: pd.Series[Any], column_type: ColumnType) -> pd.Series[Any]:
    inferred_type = types.infer_dtype(column, skipna=True)
    if inferred_type == "boolean":
        return column.astype("boolean")
    if inferred_type in ("integer", "integer-na") and column_type == "categorical":
        return column.astype("category")
    if inferred_type in ("integer", "integer-na", "floating", "mixed-integer-float", "decimal", "empty"):
        return pd.to_numeric(column)
    return pd.to_datetime(column) if inferred_type in ("date", "datetime") else column


def _convert_to_floats(column: pd.Series[Any]) -> Array:
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column, dtype=np.float64)
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def _validate_finite(values: Array, name: str) -> Array:
    is_infinite = np.isinf(values)
    if is_infinite.any():
        raise make_infinite_value_error(name, int(is_infinite.argmax()))
    return values


def _read_text(column: pd.Series[Any], name: str, column_type: ColumnType) -> pd.Series[Any]:
    """Parse the distinct values only, so that the cost per row is one hash."""
    try:
        codes, distinct_values = pd.factorize(column)
    except TypeError:
        raise ValueError(f"Column {name!r} holds arrays or lists. Write a curve as f({name}).") from None
    texts = [str(normalize_label(value)) for value in distinct_values.tolist()]
    if column_type != "categorical":
        numbers = _parse_numbers(texts, name, is_required=column_type == "numeric")
        if numbers is not None:
            return pd.Series(_validate_finite(np.append(numbers, np.nan)[codes], name), copy=False)
    levels = pd.Index(sort_labels(list(set(texts) - {""})), dtype=object)
    level_codes = np.append(levels.get_indexer(pd.Index(texts, dtype=object)), -1)
    _validate_letter_case(levels.tolist(), name)
    return pd.Series(pd.Categorical.from_codes(level_codes[codes], levels))


def _parse_numbers(texts: list[str], name: str, is_required: bool) -> Array | None:
    """Return the numbers, or None for labels. A mixture is ambiguous, and raises."""
    numbers = np.asarray(pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce"), dtype=np.float64)
    unparsed_texts = [texts[index] for index in np.flatnonzero(np.isnan(numbers))]
    words = [text for text in unparsed_texts if text.casefold() not in _MISSING_NUMBER_TEXTS]
    if not words:
        return numbers
    number_count = len(texts) - len(unparsed_texts) + sum(bool(_FORMATTED_NUMBER.fullmatch(word)) for word in words)
    if is_required or 2 * number_count > len(texts):
        hint = "" if is_required else f" If it is a factor, write C({name})."
        raise ValueError(
            f"Column {name!r} holds the text {words[0]!r} where a number is expected. Correct it, or read "
            f"the file with the matching decimal=, thousands= or na_values=.{hint}"
        )
    return None


def _validate_letter_case(levels: list[str], name: str) -> None:
    spellings: dict[str, str] = {}
    for level in levels:
        if spellings.setdefault(level.casefold(), level) != level:
            raise ValueError(
                f"Column {name!r} has the labels {spellings[level.casefold()]!r} and {level!r}, which differ only "
                "in case. Merge them or, if they are distinct, give the column the dtype 'category'."
            )
