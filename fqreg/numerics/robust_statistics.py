"""Location and scale statistics that outliers do not affect."""

import numpy as np

from fqreg.numerics.arrays import Array

QUARTILES = np.array([0.25, 0.5, 0.75])
# 2Φ⁻¹(0.75): the interquartile range of the standard normal distribution.
NORMAL_IQR = 1.349
# Above the rounding error of a cumulative sum of weights.
_LEVEL_TOLERANCE = 1e-11


def compute_weighted_quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """Return quantiles that are equal whether a row is repeated or its weight is multiplied."""
    if (weights == weights[0]).all():
        # Sorting without the permutation takes a third of the time.
        sorted_values, cumulative_weights = np.sort(values), np.cumsum(weights)
    else:
        order = np.argsort(values)
        sorted_values, cumulative_weights = values[order], np.cumsum(weights[order])
    # A level on the boundary between two rows gives their midpoint, whichever way it is rounded.
    bracketing_weights = np.outer([1 - _LEVEL_TOLERANCE, 1 + _LEVEL_TOLERANCE], levels) * cumulative_weights[-1]
    ranks = np.minimum(np.searchsorted(cumulative_weights, bracketing_weights), len(values) - 1)
    quantiles: Array = sorted_values[ranks].mean(axis=0)
    return quantiles


def compute_trimmed_absolute_mean(values: Array) -> float:
    """Return the mean of |values| without the largest 5%."""
    kept_count = len(values) - len(values) // 20
    return float(np.partition(np.abs(values), kept_count - 1)[:kept_count].sum() / kept_count)
