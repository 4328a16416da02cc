"""Detect dates and times written as decimal numbers, such as 0131, 0201, whose differences are not durations."""

import re

import numpy as np

from fqreg.data.grid_labels import is_evenly_spaced
from fqreg.numerics.arrays import Array

_FULL_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d(\d\d){0,3})?\.0")
_YEAR_LAST_DATE = re.compile(r"([1-9]|1[0-2]|\d?\d[0-3]\d)(19|20)\d\d\.0")
# No calendar or clock field fills more of its decimal digits than the 60 minutes in 100.
_MAX_FIELD_FRACTION = 0.6
# The smallest carry is 40 minutes to the next hour in steps of 40: 60 against 40.
_MIN_CARRY_RATIO = 1.5
_MIN_YEAR = 1900
# Months, hours, weeks, days of the year, and hours written as HH00.
_CYCLE_LENGTHS = (12, 24, 52, 53, 365, 366, 2400)


def validate_uncoded_points(points: Array, curve_name: str) -> None:
    ascending = np.unique(points)
    # Months with the year last, as in 122023 and 012024, are nearly evenly spaced when sorted, but out of order.
    is_year_last = all(_YEAR_LAST_DATE.fullmatch(str(point)) for point in ascending)
    if is_evenly_spaced(ascending) and not (is_year_last and np.ptp(ascending % 10_000)):
        return
    is_coded = (
        is_year_last
        or all(_FULL_DATE.fullmatch(str(point)) for point in ascending)
        or any(_is_day_first(ascending * scale) for scale in (1, 100))
        or any(_has_carries(ascending, 10.0**exponent) for exponent in range(9))
        or _wraps_around_cycle(ascending)
    )
    if is_coded:
        raise ValueError(
            f"The labels of curve {curve_name!r}, {ascending[0]:.15g} to {ascending[-1]:.15g}, look like dates or "
            "clock times, which are not evenly spaced as numbers. Label the readings on one scale, such as hours "
            "or days, or give their grid as argvals."
        )


def validate_uncoded_times(times: Array, column_name: str) -> None:
    """Raise for integers such as 202312 or 20240131, if they span the end of a year or of a month."""
    present = times[~np.isnan(times)]
    if not len(present) or present.min() // 100 == present.max() // 100 or not _FULL_DATE.fullmatch(str(present[0])):
        return
    if all(_FULL_DATE.fullmatch(str(time)) for time in np.unique(present)):
        raise ValueError(
            f"time column {column_name!r} holds numbers such as {present[0]:.0f}, which look like dates and are not "
            "evenly spaced as numbers. Convert it with pandas.to_datetime and its format."
        )


def _is_day_first(codes: Array) -> bool:
    """Return whether the codes are evenly spaced dates written as DDMM, in a common or a leap year."""
    days, months = np.divmod(np.rint(codes), 100)
    if len(codes) < 4 or not np.allclose(codes, np.rint(codes), rtol=0):
        return False
    if not ((days >= 1) & (days <= 31) & (months >= 1) & (months <= 12)).all():
        return False
    month_offsets = (months - 1).astype(int).astype("m8[M]")
    month_starts = (np.array(f"{year}-01", "M8[M]") + month_offsets for year in (2023, 2024))
    ordinals = (np.sort(starts.astype("M8[D]").astype(float) + days) for starts in month_starts)
    return any(is_evenly_spaced(each) or _wraps_around_cycle(each) for each in ordinals)


def _has_carries(ascending: Array, modulus: float) -> bool:
    """Return whether the long steps are exactly those at which a field overflows into the digits from `modulus` up."""
    high_fields, low_fields = np.divmod(ascending, modulus)
    distinct_fields, counts = np.unique(high_fields, return_counts=True)
    is_carry, steps = np.diff(high_fields) > 0, np.diff(ascending)
    if is_carry.all() or not is_carry.any() or low_fields.max() > _MAX_FIELD_FRACTION * modulus:
        return False
    # On ordinary scales, such as 40, 50, 100, 200, the points after a jump do not repeat the pattern before it.
    is_repeated = (counts[1:-1] > 1).all() and (np.count_nonzero(counts > 1) > 1 or distinct_fields[0] >= _MIN_YEAR)
    skip_count = np.count_nonzero(np.diff(distinct_fields) > 1)
    is_consecutive = not skip_count or (skip_count == 1 and distinct_fields[0] <= 1 and distinct_fields[-1] >= 12)
    return bool(is_repeated and is_consecutive and steps[is_carry].min() >= _MIN_CARRY_RATIO * steps[~is_carry].max())


def _wraps_around_cycle(ascending: Array) -> bool:
    is_restarted = ascending <= ascending[np.diff(ascending).argmax()]
    is_long_gap = np.diff(ascending).max() > 0.25 * np.ptp(ascending)
    candidates = (np.sort(ascending + length * is_restarted) for length in _CYCLE_LENGTHS)
    return bool(len(ascending) > 4 and is_long_gap and any(map(is_evenly_spaced, candidates)))
