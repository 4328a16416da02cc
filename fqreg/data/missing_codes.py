"""Detect missing-value codes, such as −9999, that a file holds as ordinary numbers."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import SupportsFloat

import numpy as np

from fqreg.numerics.arrays import Array

# Integer limits, the LAS null value, netCDF's default fill value, and the largest floats.
_FILL_VALUES = (32767, 32768, 65535, 2**31 - 1, 2**31, 999.25, 9.96921e36, 3.4028235e38, 1.7976931348623157e308)
_MIN_POWER_OF_TEN_CODE = 1e15
# A code is this many times the other values' range away from them. In samples from a t₂ or log-normal
# distribution the largest value rarely is, and it must also equal a code exactly.
_MIN_GAP_RATIO = 3
_MIN_OTHER_VALUE_COUNT = 10


def is_missing_code(value: float) -> bool:
    """Return whether `value` is −99, three or more nines, a large power of ten, or a common fill value."""
    magnitude, digits = abs(value), f"{abs(value):.6e}".partition("e")[0].replace(".", "").rstrip("0")
    is_nines = (
        bool(re.fullmatch(r"9{3,}(\.9*|\.0)", str(magnitude)) or re.fullmatch("9{3,}", digits)) and magnitude > 999 - 1
    )
    is_power_of_ten = digits == "1" and magnitude >= _MIN_POWER_OF_TEN_CODE
    is_fill_value = any(abs(magnitude - fill) <= (1e-6 * fill if fill > 1e30 else 0) for fill in _FILL_VALUES)
    return is_nines or is_power_of_ten or is_fill_value or round(value, 4) in (-99, -99.9, -99.99)


def validate_no_missing_code(
    extremes: Iterable[SupportsFloat], read_chunks: Callable[[], Iterable[Array]], column_names: Sequence[str]
) -> None:
    """Raise if the smallest or largest value is a code far from the others. Only then are the chunks read."""
    for code in filter(is_missing_code, map(float, extremes)):
        code_counts, other_ranges, other_count = np.zeros(len(column_names), int), [], 0
        for chunk in read_chunks():
            code_counts += np.count_nonzero(chunk == code, axis=0)
            candidates = np.unique(chunk[np.abs(chunk) >= 99])
            # Another code may hide this one, so the few largest magnitudes are tested too.
            codes = [value for value in {*candidates[:3].tolist(), *candidates[-3:].tolist()} if is_missing_code(value)]
            others = chunk[~np.isnan(chunk) & ~np.isin(chunk, codes)]
            other_ranges += [others.min(), others.max()] if len(others) else []
            other_count += len(others)
        if other_count < _MIN_OTHER_VALUE_COUNT:
            continue
        minimum, maximum = min(other_ranges), max(other_ranges)
        is_far = max(minimum - code, code - maximum) > _MIN_GAP_RATIO * (maximum - minimum) > 0
        if is_far or code < 0 <= minimum < maximum:
            raise ValueError(
                f"Column {column_names[int(code_counts.argmax())]!r} holds the value {code:.10g} (count: "
                f"{code_counts.sum()}), while the other values lie in [{minimum:.4g}, {maximum:.4g}]. It looks like "
                "a missing-value code: replace it with NaN. If it is a measurement, convert the column to other units."
            )
