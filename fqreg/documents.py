"""The in-memory form of a saved file: JSON values and NumPy arrays, with explicit keys."""

from typing import Any

type Document = dict[str, Any]


def decode_float(value: float | None) -> float:
    """Strict JSON stores NaN as null."""
    return float("nan" if value is None else value)
