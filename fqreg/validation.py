"""Validation of the arguments of public functions."""

from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

MAX_TAU_COUNT = 999
# Two levels closer than this are the same level.
TAU_TOLERANCE = 1e-9


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def validate_integer(name: str, value: Any, minimum: int, maximum: int) -> int:
    if not (is_number(value) and minimum <= value <= maximum and value == int(value)):
        raise ValueError(f"{name} must be a whole number from {minimum} to the limit of {maximum}; got {value!r}")
    return int(value)


def validate_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_ | int) or value not in (True, False):
        raise ValueError(f"{name} must be True or False; got {value!r}")
    return bool(value)


def validate_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return the choice that `value` matches in any letter case."""
    for choice in choices:
        if isinstance(value, str) and value.casefold() == choice.casefold():
            return choice
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def validate_taus(tau: Any) -> tuple[float, ...]:
    """Return the quantile levels in ascending order."""
    values = [tau] if np.ndim(tau) == 0 else list(tau)
    values = [value.item() if isinstance(value, np.ndarray) and not value.ndim else value for value in values]
    if not 0 < len(values) <= MAX_TAU_COUNT:
        raise ValueError(f"tau must hold from 1 to {MAX_TAU_COUNT} levels; got {len(values)}.")
    for value in values:
        if not is_number(value):
            raise TypeError(f"tau must be a number in (0, 1), or a sequence of them; got {value!r}.")
        if not 0 < value < 1:
            hint = f" For a percentile, use {value / 100:g}." if 1 < value < 100 else ""
            raise ValueError(f"tau must be strictly between 0 and 1; got {value}.{hint}")
    # Rounding to twelve digits turns the 0.30000000000000004 of np.arange into 0.3.
    taus = tuple(sorted(float(f"{float(value):.12g}") if len(values) > 1 else float(value) for value in values))
    if (np.diff(taus) <= TAU_TOLERANCE).any():
        raise ValueError(f"tau must not repeat a level; got {taus[int(np.diff(taus).argmin())]:g} twice.")
    return taus


def resolve_seed(seed: Any) -> int:
    """Return an integer seed: the one given, one drawn from a generator, or a random one."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**31))
    if not isinstance(seed, int | np.integer) or isinstance(seed, bool) or seed < 0:
        raise ValueError(f"seed must be an integer, 0 or more, or a numpy.random.Generator; got {seed!r}.")
    return int(seed)
