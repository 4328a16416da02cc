"""Sums of the rows that share a key."""

from typing import Any

import numpy as np

from fqreg.numerics.arrays import Array


def sum_by_key(keys: Any, *summands: Array, weights: Array | None = None) -> tuple[Any, Array]:
    """Return the sorted distinct keys, and the sums of the columns of all `summands` for each."""
    from scipy.sparse import csr_array

    distinct_keys, key_indices = np.unique(keys, return_inverse=True)
    entries = np.ones(len(keys)) if weights is None else weights, (key_indices, np.arange(len(keys)))
    summation = csr_array(entries, shape=(len(distinct_keys), len(keys)))
    return distinct_keys, np.hstack([summation @ each for each in summands])
