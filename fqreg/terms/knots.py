"""Knots at a variable's quantiles. Even knots would leave most of a skewed variable in one span."""

from functools import partial

import numpy as np

from fqreg.data.model_frame import ModelFrame
from fqreg.numerics.arrays import Array
from fqreg.numerics.bases import BSplineBasis
from fqreg.terms.protocols import TrainingFrames

# Three rounds of a 256-way search locate a quantile to 6e-8 of the range.
_PROBE_COUNT, _ROUND_COUNT = 256, 3
# Knots closer than this fraction of the range are merged.
_MIN_KNOT_DISTANCE = 1e-5
_CUBIC_ORDER = 4


def get_variable_range(training: TrainingFrames, key: str, term: str) -> tuple[float, float]:
    ranges = training.summary.ranges.get(key)
    if ranges is None or ranges.shape[1] != 1:
        raise ValueError(f"Term {term} needs one numeric variable in each argument.")
    minimum, maximum = ranges[:, 0].tolist()
    if minimum == maximum:
        raise ValueError(f"Term {term} is constant ({minimum:g}), so it is collinear with an intercept.")
    return minimum, maximum


def build_quantile_basis(
    training: TrainingFrames, key: str, domain: tuple[float, float], function_count: int
) -> BSplineBasis:
    """Return cubic B-splines. The search only counts rows, so its result does not depend on the partitions."""
    lower_bound, upper_bound = domain
    knot_count = function_count - _CUBIC_ORDER

    def compute_cdf(_: int, frame: ModelFrame) -> tuple[Array, Array]:
        values = frame.numeric[key][frame.is_usable, 0]
        order = np.argsort(values)
        cumulative_counts = np.cumsum(np.append(0, frame.frequencies[frame.is_usable][order]))
        return (values[order] - lower_bound) / (upper_bound - lower_bound), cumulative_counts

    cdfs = training.scalar_frames.persist_results(compute_cdf)
    ranks = training.summary.nobs * np.arange(1, knot_count + 1) / (knot_count + 1)
    quantiles, step = np.zeros(knot_count), 1.0
    for _ in range(_ROUND_COUNT):
        step /= _PROBE_COUNT
        probes = quantiles[:, None] + step * np.arange(1, _PROBE_COUNT)
        counts_below = np.sum(cdfs.map_partitions(partial(_count_rows_below, probes)), axis=0)
        quantiles = quantiles + step * (counts_below < ranks[:, None]).sum(axis=1)

    knots = [0.0]
    for quantile in quantiles.tolist():
        if knots[-1] + _MIN_KNOT_DISTANCE < quantile < 1 - _MIN_KNOT_DISTANCE:
            knots.append(quantile)
    knots.append(1.0)
    # Knots that ties have merged are used to halve the widest spans.
    while len(knots) < knot_count + 2:
        widest_index = int(np.diff(knots).round(6).argmax())
        knots.insert(widest_index + 1, (knots[widest_index] + knots[widest_index + 1]) / 2)
    return BSplineBasis(lower_bound, upper_bound, function_count, interior_knots=tuple(knots[1:-1]))


def _count_rows_below(probes: Array, _: int, cdf: tuple[Array, Array]) -> Array:
    sorted_values, cumulative_counts = cdf
    return cumulative_counts[np.searchsorted(sorted_values, probes)]
