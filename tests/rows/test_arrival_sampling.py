from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fqreg.data.cached_samples import find_smallest_keys
from fqreg.rows.arrival_sampling import compute_time_limit, count_arrivals, find_first_arrivals


def test_the_counts_are_multinomial():
    probabilities, draw_count, run_count, outcomes = np.array([0.6, 0, 0.3, 0.1]), 4, 6000, Counter()
    for seed in range(run_count):
        offsets, times = find_first_arrivals(probabilities, 0, seed, compute_time_limit(draw_count))
        counts = np.zeros(4, int)
        counts[offsets] = count_arrivals(times, probabilities[offsets], draw_count, np.random.default_rng([1, seed]))
        outcomes[tuple(counts)] += 1
    expected = run_count * stats.multinomial.pmf(list(outcomes), draw_count, probabilities)
    assert expected.min() > 0
    assert stats.chi2.sf(np.sum((list(outcomes.values()) - expected) ** 2 / expected), len(outcomes) - 1) > 0.001


@given(st.integers(0, 500))
def test_arrivals_do_not_depend_on_where_a_block_starts(start):
    rates = np.random.default_rng(0).random(500) / 250
    offsets, times = find_first_arrivals(rates, 0, 7, 100)
    later_offsets, later_times = find_first_arrivals(rates[start:], start, 7, 100)
    assert len(offsets) > 50
    np.testing.assert_array_equal(start + later_offsets, offsets[offsets >= start])
    np.testing.assert_array_equal(later_times, times[offsets >= start])


@given(st.lists(st.integers(0, 12) | st.integers(2**64 - 4, 2**64 - 1), max_size=60), st.integers(1, 10))
def test_the_smallest_distinct_keys_are_found_at_their_first_occurrence(keys, count):
    expected = sorted(map(keys.index, sorted(set(keys))[:count]))
    assert find_smallest_keys(np.array(keys, np.uint64), count).tolist() == expected
