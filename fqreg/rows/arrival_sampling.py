"""Sampling with replacement as the first arrivals of a Poisson process for each row (Cohen 1997).

A row's first arrival depends only on its own size and index. The pass that computes the sizes can therefore keep the
rows that will be drawn, and the draw is the same however the rows are partitioned.
"""

import math

import numpy as np

from fqreg.numerics.arrays import Array, Indices


def compute_time_limit(draw_count: int) -> float:
    """Return a time by which a process of rate 1 has had `draw_count` arrivals, but for a chance under 1e-20."""
    return draw_count + 10 * math.sqrt(draw_count) + 50


def find_first_arrivals(rates: Array, first_row_index: int, seed: int, time_limit: float) -> tuple[Indices, Array]:
    """Return the offsets of the consecutive rows that arrive before `time_limit`, and their times."""
    uniforms = np.random.Generator(np.random.PCG64(seed).advance(first_row_index)).random(len(rates))
    # An exponential variate exceeds its uniform one, so few logarithms are needed.
    offsets = np.flatnonzero(uniforms < time_limit * rates)
    times = -np.log1p(-uniforms[offsets]) / rates[offsets]
    return offsets[times < time_limit], times[times < time_limit]


def count_arrivals(first_times: Array, rates: Array, draw_count: int, rng: np.random.Generator) -> Indices:
    """Return each row's count among the first `draw_count` arrivals. The rates of all rows sum to 1."""
    remaining_times = compute_time_limit(draw_count) - first_times
    repeats = np.repeat(np.arange(len(rates)), rng.poisson(rates * remaining_times))
    times = np.append(first_times, first_times[repeats] + remaining_times[repeats] * rng.random(len(repeats)))
    offsets = np.append(np.arange(len(rates)), repeats)
    return np.bincount(offsets[np.argsort(times)[:draw_count]], minlength=len(rates))
