"""The number of draws, `r`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fqreg.solvers.penalty_structure import PenaltyStructure
from fqreg.validation import is_number

MAX_DRAW_COUNT = 10**8
_MIN_DRAW_COUNT, _MIN_DEFAULT_DRAW_COUNT = 20, 1000
# By default each coefficient has 50 draws, of which at least 5 are expected beyond the most extreme quantile.
_DRAWS_PER_COEFFICIENT, _TAIL_DRAWS_PER_COEFFICIENT = 50, 5


def resolve_draw_count(r: Any, structure: PenaltyStructure, taus: Sequence[float], nobs: int) -> int:
    """Validate `r`, or return its default."""
    if r is None:
        tail_probability = min(min(taus), 1 - max(taus))
        draws_per_coefficient = max(_DRAWS_PER_COEFFICIENT, _TAIL_DRAWS_PER_COEFFICIENT / tail_probability)
        return max(_MIN_DEFAULT_DRAW_COUNT, round(structure.coefficient_count * draws_per_coefficient))
    minimum = min(max(_MIN_DRAW_COUNT, 2 * structure.unpenalized_count), nobs)
    if not (is_number(r) and minimum <= r < np.inf and r == int(r)):
        raise ValueError(f"r must be a whole number of rows, at least {minimum} for this model; got {r!r}.")
    if MAX_DRAW_COUNT < r < nobs:
        raise ValueError(f"r must not be above the limit of {MAX_DRAW_COUNT}; got {r!r}. Use method='full'.")
    return int(r)
