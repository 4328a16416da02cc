"""Array types, evenly spaced indices, and a deterministic substitute for uniform random numbers."""

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]
type Keys = NDArray[np.uint64]
type RowSelection = slice | Indices

# Added to a denominator that is zero only where its numerator is; far below any value that the data can hold.
TINY = 1e-300
# The golden ratio minus 1, whose multiples modulo 1 have the lowest discrepancy.
_WEYL_INCREMENT = 0.6180339887498949


def compute_weyl_sequence(row_indices: Indices) -> Array:
    """Return a value in [−½, ½] for each row, equidistributed over any range or stride of `row_indices`."""
    multiples = row_indices * _WEYL_INCREMENT
    multiples -= np.rint(multiples)
    return np.asarray(multiples)


def compute_spaced_indices(count: int, max_count: int) -> Indices:
    """Return at most `max_count` evenly spaced indices below `count`, starting at 0."""
    return np.linspace(0, count - 1, min(count, max_count)).astype(np.intp)


def split_evenly(count: int, part_count: int) -> list[slice]:
    return [slice(count * index // part_count, count * (index + 1) // part_count) for index in range(part_count)]
