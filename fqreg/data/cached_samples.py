"""The rows that the first pass over a Dask collection keeps, so that a pilot fit needs no pass of its own."""

import math
from dataclasses import replace

import numpy as np

from fqreg.data.model_frame import ModelFrame
from fqreg.numerics.arrays import Indices, Keys

# Enough for the largest pilot sample, of 20,000 draws.
CACHED_SAMPLE_ROW_COUNT = 30_000
_MAX_SAMPLE_FRACTION = 0.1
# A sketch of m rows leaves about 60n/√m rows near its fit at 40 coefficients. Their sum is least at m = (30n)^(2/3).
_SKETCH_FACTOR = 30
# A partition keeps 3 times its share of a keyed sample, plus 20 rows for Poisson variation. One that is larger than
# that allows for is read again.
_UNEVENNESS_RATIO, _KEYED_ROW_MARGIN = 3, 20
# The sample is used only above a million rows, of which it needs at most 3.3%.
_MAX_KEYED_FRACTION = 0.04
# A curve enters a key by its ends and quartiles.
_MAX_KEY_COLUMN_COUNT = 5
# Keys use 24 of a mantissa's 52 bits, so that a mean computed in another order gives the same key.
_DISCARDED_BIT_COUNT = 28
# 2⁶⁴ divided by the golden ratio: the multiplier of Fibonacci hashing (Knuth 1973).
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15


def draw_uniform_samples(frame: ModelFrame, partition_index: int, partition_count: int) -> ModelFrame:
    """Return `frame` with a `cached_sample` and a `sketch`, each weighted to represent its usable rows."""
    usable_rows, rng = np.flatnonzero(frame.is_usable), np.random.default_rng(partition_index)

    def draw_sample(total_size: float) -> ModelFrame:
        size = math.ceil(min(total_size / partition_count, _MAX_SAMPLE_FRACTION * len(usable_rows)))
        return frame.copy_rows(np.sort(rng.choice(usable_rows, size, replace=False)), len(usable_rows) / max(size, 1))

    sketch_size = (_SKETCH_FACTOR * len(usable_rows) * partition_count) ** (2 / 3)
    return replace(frame, cached_sample=draw_sample(CACHED_SAMPLE_ROW_COUNT), sketch=draw_sample(sketch_size))


def count_keyed_rows(frame: ModelFrame, partition_count: int) -> int:
    share = _UNEVENNESS_RATIO * CACHED_SAMPLE_ROW_COUNT / partition_count
    limit = _MAX_KEYED_FRACTION * np.count_nonzero(frame.is_usable)
    return min(int(min(share, limit)) + _KEYED_ROW_MARGIN, CACHED_SAMPLE_ROW_COUNT)


def estimate_distinct_count(smallest_keys: Keys) -> float:
    """Return the number of distinct keys, of which these are the smallest (Bar-Yossef et al. 2002)."""
    return len(smallest_keys) * 2.0**64 / (float(smallest_keys.max(initial=0)) + 1)


def draw_keyed_sample(frame: ModelFrame, row_count: int) -> ModelFrame:
    """Return `frame` with the distinct rows of the smallest keys as its `cached_sample` (Cohen and Kaplan 2007).

    A key is a hash of a row's predictors, so the smallest keys of all partitions do not depend on the partitions.
    """
    usable_rows, keys = np.flatnonzero(frame.is_usable), _compute_row_keys(frame)[frame.select_usable_rows()]
    offsets = find_smallest_keys(keys, row_count)
    return replace(frame, cached_sample=frame.copy_rows(usable_rows[offsets]), sample_keys=keys[offsets])


def find_smallest_keys(keys: Keys, count: int) -> Indices:
    """Return the ascending offsets of the first occurrences of the `count` smallest distinct keys."""
    candidate_count = count
    while True:
        candidate_count *= 2
        limit = np.partition(keys, candidate_count)[candidate_count] if candidate_count < len(keys) else np.inf
        candidates = np.flatnonzero(keys <= limit)
        first_offsets = np.unique(keys[candidates], return_index=True)[1]
        if len(first_offsets) >= count or len(candidates) == len(keys):
            return np.sort(candidates[first_offsets[:count]])


def _compute_row_keys(frame: ModelFrame) -> Keys:
    columns = [column for values in frame.numeric.values() for column in values.T[:_MAX_KEY_COLUMN_COUNT]]
    for curves in frame.curves.values():
        columns.extend(curves.read_spaced_points(_MAX_KEY_COLUMN_COUNT).T)
    keys, bits = np.ones((2, len(frame.is_usable)), np.uint64)
    for column in columns:
        np.add(column.view(np.uint64), 1 << _DISCARDED_BIT_COUNT - 1, out=bits)
        bits >>= _DISCARDED_BIT_COUNT
        keys += bits
        keys *= np.uint64(_HASH_MULTIPLIER)
    keys ^= np.right_shift(keys, 32, out=bits)
    keys *= np.uint64(_HASH_MULTIPLIER)
    return np.asarray(keys)
