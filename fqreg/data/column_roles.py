"""The columns that describe the study design: weights, clusters, strata and time."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fqreg.data.coded_times import validate_uncoded_times
from fqreg.data.columns import convert_to_series, normalize_label, read_column, read_numbers
from fqreg.data.model_frame import ModelFrame
from fqreg.data.table import Table
from fqreg.numerics.arrays import Array, Indices

# Values of `time` that name no column.
INDEX_TIME, ROW_ORDER_TIME = "(index)", "(row order)"
_MAX_EXACT_INTEGER = 2**53
MISSING_HASH = -1
_TIME_TYPES = ("datetime64", "datetime", "date", "period")
_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True)
class ColumnRoles:
    """Column names, whether a row without a response is dropped, and whether the user passed `time=False`."""

    weights: str | None = None
    freq_weights: str | None = None
    groups: str | None = None
    strata: str | None = None
    time: str | None = None
    requires_response: bool = True
    are_rows_independent: bool = False

    @property
    def column_names(self) -> list[str]:
        return [name for name in (self.weights, self.freq_weights, self.groups, self.strata, self.time) if name]


def read_column_roles(frame: ModelFrame, table: Table, roles: ColumnRoles) -> None:
    if roles.groups is not None:
        frame.group_codes, _ = _read_hashes(frame, table, roles.groups, "groups")
    if roles.strata is not None:
        stratum_codes, labels = _read_hashes(frame, table, roles.strata, "strata")
        frame.stratum_labels = dict(
            zip(convert_hashes_to_floats(hash_labels(labels)).tolist(), labels.tolist(), strict=True)
        )
        frame.auxiliary_columns["survey_stratum"] = convert_hashes_to_floats(stratum_codes)
        # Sampling units are labelled within each stratum. Without `groups`, each row is a unit.
        if frame.group_codes is not None:
            unit_codes = pd.util.hash_array(frame.group_codes).view(np.intp) ^ stratum_codes
            frame.group_codes = np.where(frame.group_codes == MISSING_HASH, MISSING_HASH, unit_codes)
    if roles.time is not None:
        frame.auxiliary_columns["time"] = read_times(table, roles.time, len(frame.is_usable))
        frame.drop_missing_rows(roles.time, np.isnan(frame.auxiliary_columns["time"]))
    for role, name in (("freq_weights", roles.freq_weights), ("weights", roles.weights)):
        if name is None:
            continue
        values = read_numbers(table.get_column(name, f"{role}="), name)
        frame.drop_missing_rows(name, np.isnan(values))
        is_invalid = (values < 0) | ((values % 1 > 0) if role == "freq_weights" else False)
        if is_invalid.any():
            rule = "whole numbers, 0 or more" if role == "freq_weights" else "0 or more, not negative"
            raise ValueError(
                f"{role} must be {rule}; got {values[is_invalid][0]:g} at row position {is_invalid.argmax()}."
            )
        frame.weights = frame.weights * values
        if role == "freq_weights":
            frame.frequencies = frame.weights
    if roles.weights is not None or roles.freq_weights is not None:
        has_zero_weight = frame.is_usable & (frame.weights == 0)
        frame.zero_weight_count = int(has_zero_weight.sum())
        frame.is_usable &= ~has_zero_weight


def read_times(table: Table, name: str, row_count: int) -> Array:
    """Return numbers as they are, periods as their ordinals, and dates and durations in days."""
    if name == ROW_ORDER_TIME:
        return np.arange(float(table.start), table.start + row_count)
    if name == INDEX_TIME and not has_time_index(table, row_count):
        raise ValueError("The fit took its times from a date index, so the new data needs an index of dates too.")
    raw = _find_time_level(table.get_index(row_count)) if name == INDEX_TIME else table.get_column(name, "time=")
    column = convert_to_series(raw, name)
    if isinstance(column.dtype, pd.PeriodDtype):
        return np.where(column.isna(), np.nan, column.array.asi8)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(np.asarray(column))
    is_text = pd.api.types.infer_dtype(column) == "string"
    if is_text and pd.to_numeric(column, errors="coerce").isna().all():
        try:
            with warnings.catch_warnings(action="ignore"):
                column = pd.to_datetime(column.str.strip(), format="ISO8601", utc=True)
        except ValueError:
            raise ValueError(
                f"time column {name!r} holds {column.dropna().iloc[0]!r}, which is not an ISO date. Convert it with "
                "pandas.to_datetime and its format."
            ) from None
    column = read_column(column, name, "auto")
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if column.dtype.kind == "m":
        return read_numbers(pd.to_timedelta(column) / _DAY, name)
    validate_uncoded_times(times := read_numbers(column, name), name)
    return times


def has_time_index(table: Table, row_count: int) -> bool:
    return _find_time_level(table.get_index(row_count)) is not None


def _find_time_level(index: pd.Index[Any]) -> Any:
    """Return the values of the one level that holds dates or periods, or None."""
    levels = index.levels if isinstance(index, pd.MultiIndex) else [index]
    numbers = [number for number, level in enumerate(levels) if level.inferred_type in _TIME_TYPES]
    return index.get_level_values(numbers[0]) if len(numbers) == 1 else None


def hash_labels(labels: pd.Index[Any]) -> Indices:
    """Return hashes that identify a label in every partition, with no shared list of labels."""
    keys = np.asarray(labels)
    is_exact = np.abs(keys) < _MAX_EXACT_INTEGER if keys.dtype.kind in "iuf" else np.zeros(len(keys), bool)
    if keys.dtype == object:
        is_exact = np.array([isinstance(key, int | float) and abs(key) < _MAX_EXACT_INTEGER for key in keys], bool)
    hashes = np.empty(len(keys), np.uint64)
    hashes[is_exact] = pd.util.hash_array(keys[is_exact].astype(float))
    hashes[~is_exact] = pd.util.hash_array(np.array([str(normalize_label(key)) for key in keys[~is_exact]], object))
    return hashes.view(np.intp)


def convert_hashes_to_floats(hashes: Indices) -> Array:
    """Keep the 53 bits that a float holds exactly."""
    return (hashes >> 11).astype(float)


def _read_hashes(frame: ModelFrame, table: Table, name: str, role: str) -> tuple[Indices, pd.Index[Any]]:
    codes, labels = pd.factorize(read_column(table.get_column(name, f"{role}="), name, "categorical"))
    frame.drop_missing_rows(name, codes < 0)
    return np.append(hash_labels(labels), MISSING_HASH)[codes], labels
