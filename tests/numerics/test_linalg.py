from itertools import accumulate, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fqreg.numerics.linalg import compute_gram_matrix, compute_partial_r_factor, compute_r_factor, multiply_matrices


@given(st.integers(1, 30), st.integers(0, 20), st.lists(st.integers(0, 9), min_size=1, max_size=4))
def test_a_partial_r_factor_has_the_gram_matrix_of_each_group(row_count, leading_count, group_sizes):
    groups = [slice(*bounds) for bounds in pairwise(accumulate(group_sizes, initial=leading_count))]
    matrix = np.random.default_rng(row_count).normal(size=(row_count, groups[-1].stop))
    r_factor = compute_partial_r_factor(matrix, leading_count, groups)
    assert not np.tril(r_factor[:, :leading_count], -1).any()
    for group in groups:
        columns = np.r_[:leading_count, group].astype(int)
        actual, expected = (each[:, columns].T @ each[:, columns] for each in (r_factor, matrix))
        np.testing.assert_allclose(actual, expected, atol=1e-11)


def test_products_large_enough_for_threads_equal_numpys():
    rng = np.random.default_rng(0)
    design, weights, right = rng.normal(size=(2501, 201)), rng.random(2501), rng.normal(size=(201, 99))
    np.testing.assert_allclose(compute_gram_matrix(design, weights), design.T * weights @ design, atol=1e-9)
    np.testing.assert_allclose(multiply_matrices(design, right), design @ right, atol=1e-11)


@pytest.mark.parametrize("shape", [(0, 3), (30_001, 21), (200_003, 2)])
def test_a_gram_matrix_summed_in_chunks_equals_numpys(shape):
    rng = np.random.default_rng(0)
    design, weights = rng.normal(size=shape), rng.random(shape[0])
    np.testing.assert_allclose(compute_gram_matrix(design, weights), design.T * weights @ design, atol=1e-8)


@given(st.integers(0, 10**6), st.floats(0, 9), st.sampled_from([1e-200, 1e-158, 1e-3, 1.0, 1e152, 1e200]))
def test_an_r_factor_whitens_at_any_condition_number_and_scale(seed, log_condition, scale):
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.normal(size=(row_count, 8)))[0] for row_count in (60, 8))
    matrix = left * np.logspace(0, -log_condition, 8) @ right * scale
    whitened = np.linalg.solve(compute_r_factor(matrix).T, matrix.T)
    np.testing.assert_allclose(whitened @ whitened.T, np.eye(8), atol=2e-6)
