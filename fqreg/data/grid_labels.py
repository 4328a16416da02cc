"""Read a grid from labels: numbers, clock times, durations or dates, with any fixed text around them.

Every container and `pivot_curves` use this reader. Times become hours, and dates hours since the first.
"""

import calendar
import datetime
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fqreg.numerics.arrays import Array
from fqreg.validation import is_number

_CLOCK = r"\d{1,3}:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?: ?[AaPp][Mm]\b)?"
_DATE = rf"\d{{4}}-(?:0[1-9]|1[0-2])(?:-[0-3]\d(?:[T ]{_CLOCK}(?:Z|[-+]\d\d:\d\d)?)?)?(?!\d)"
_DURATION = rf"-?\d+ days?,? \+?{_CLOCK}"
_NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
POINT_PATTERN = f"{_DATE}|{_DURATION}|{_CLOCK}|{_NUMBER}"
_POINT = re.compile(f"({POINT_PATTERN})")

_HOUR = pd.Timedelta(hours=1)
_HOURS_PER_DAY = 24
# Steps within this relative difference are equal: labels keep only a few digits.
_STEP_TOLERANCE = 0.01
# Above this fraction of readable labels, the others are stray columns.
_MIN_READABLE_FRACTION = 0.8
_CALENDAR_CYCLES = ([*calendar.month_abbr][1:], [*calendar.day_abbr])


def read_grid_labels(labels: Sequence[Any], curve_name: str) -> Array | None:
    """Return the grid point of each label, or None unless all are one template in which one point varies."""
    if all(map(is_number, labels)):
        return np.array(labels, dtype=float)
    texts = [_format_label(label) for label in labels]
    splits = [_POINT.split(text) for text in texts]
    templates = [tuple(split[::2]) for split in splits]
    template = max(set(templates), key=templates.count)
    if strays := [label for label, other in zip(labels, templates, strict=True) if other != template]:
        if len(template) > 1 and len(strays) < (1 - _MIN_READABLE_FRACTION) * len(labels):
            raise ValueError(
                f"Curve {curve_name!r} has the column {strays[0]!r} among its numbered ones. Remove or rename it."
            )
        return None
    varying = [index for index in range(1, len(splits[0]), 2) if len({split[index] for split in splits}) > 1]
    if len(varying) != 1:
        return None
    points = parse_points([split[varying[0]] for split in splits])
    # In band-1, band-2 the sign is a hyphen.
    is_hyphenated = points is not None and splits[0][varying[0] - 1][-1:].isalpha() and np.signbit(points).all()
    return -points if points is not None and is_hyphenated else points


def parse_points(texts: Sequence[str]) -> Array | None:
    """Convert matches of `POINT_PATTERN` to numbers, or return None if they are of different types."""
    if all(re.fullmatch(_NUMBER, text) for text in texts):
        return np.array(texts, dtype=float)
    if all(re.fullmatch(_DATE, text) for text in texts):
        dates = pd.to_datetime(list(texts), format="ISO8601", utc=True)
        return np.asarray((dates - dates.min()) / _HOUR)
    if all(re.fullmatch(_DURATION, text) for text in texts):
        return np.asarray(pd.to_timedelta([text.replace(",", "") for text in texts]) / _HOUR)
    if all(re.fullmatch(_CLOCK, text) for text in texts):
        return _unwrap_midnight(np.array([_parse_clock_time(text) for text in texts]))
    return None


def is_evenly_spaced(ascending_points: Array) -> bool:
    steps = np.diff(ascending_points)
    return bool(np.allclose(steps, steps[:1], rtol=_STEP_TOLERANCE, atol=0))


def validate_label_order(labels: Sequence[str], curve_name: str) -> None:
    """Labels that give no grid are taken as even steps in their stored order, so that order must be evident."""
    digit_groups = [[int(digits) for digits in re.findall(r"\d+", label)] for label in labels]
    cycle = next((cycle for cycle in _CALENDAR_CYCLES if all(label[:3].title() in cycle for label in labels)), None)
    if any(digit_groups):
        is_ordered = all(first < second for first, second in pairwise(digit_groups))
        # Day-first dates in text order also ascend, but then a later field varies more slowly than an earlier one.
        is_ordered &= not any(re.search(r"\d+[-/.]\w+[-/.]\d", label) for label in labels)
    elif cycle is not None:
        steps = np.diff([cycle.index(label[:3].title()) for label in labels]) % len(cycle)
        is_ordered = bool(steps.sum() < len(cycle))
    else:
        is_ordered = max(map(len, labels)) == 1 or list(labels) != sorted(labels)
    if not is_ordered:
        raise ValueError(
            f"The labels of curve {curve_name!r} ({labels[0]!r}, {labels[1]!r}, ...) give neither a grid nor an "
            "evident order. Pass argvals with the t of each column, in column order."
        )


def _format_label(label: Any) -> str:
    if isinstance(label, pd.Period):
        label = label.to_timestamp()
    return str(pd.Timedelta(label) if isinstance(label, datetime.timedelta | np.timedelta64) else label).strip()


def _parse_clock_time(text: str) -> float:
    hours, *fields = map(float, re.findall(r"[\d.]+", text))
    if meridiem := re.search("[ap]m", text.lower()):
        hours = hours % 12 + 12 * (meridiem[0] == "pm")
    return hours + sum(field / 60**power for power, field in enumerate(fields, start=1))


def _unwrap_midnight(hours: Array) -> Array:
    """Continue past 24 where the readings are evenly spaced only across midnight, as in 22:00 to 6:00."""
    ascending = np.sort(hours)
    if len(hours) < 4 or is_evenly_spaced(ascending):
        return hours
    unwrapped = hours + _HOURS_PER_DAY * (hours <= ascending[np.diff(ascending).argmax()])
    return unwrapped if is_evenly_spaced(np.sort(unwrapped)) else hours
