import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fqreg.numerics.block_sparse import BlockSparseMatrix


@given(st.integers(0, 60), st.integers(1, 40), st.integers(0, 60), st.integers(0, 3))
def test_the_product_is_the_dense_one(rows, columns, bandwidth, dense_rows):
    rng = np.random.default_rng(rows)
    matrix, values = rng.normal(size=(rows, columns)), rng.normal(size=(rows, 7))
    matrix[dense_rows:] *= np.abs(np.arange(dense_rows, rows)[:, None] - np.arange(columns)) < bandwidth
    sparse_matrix = BlockSparseMatrix(matrix)
    for width in (7, 3):
        product = np.full((columns, width), np.nan)
        sparse_matrix.multiply_transposed(values[:, :width], product)
        np.testing.assert_allclose(product, matrix.T @ values[:, :width], atol=1e-12)
