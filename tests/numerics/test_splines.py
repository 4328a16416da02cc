import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fqreg.numerics.bases import BSplineBasis
from fqreg.numerics.penalties import decompose_roughness_penalty
from fqreg.numerics.quadrature import build_integration_matrix
from tests import reference


@pytest.mark.parametrize(("degree", "order"), [(3, 2), (3, 1), (3, 3), (2, 0), (1, 1), (5, 2)])
def test_directions_turn_the_penalty_into_a_sum_of_squares(degree, order):
    basis = BSplineBasis(850, 1050, 15, degree)
    directions, root = (
        decompose_roughness_penalty(basis, order),
        reference.build_penalty_root(850, 1050, 15, degree, order),
    )
    rough = root @ directions.unit_roughness
    np.testing.assert_allclose(rough.T @ rough, np.eye(15 - order), atol=1e-9)
    np.testing.assert_allclose(root @ directions.polynomials, 0, atol=1e-12)
    squares = reference.build_penalty_root(850, 1050, 15, degree, 0)
    np.testing.assert_allclose(directions.l2_root.T @ directions.l2_root, squares.T @ squares, atol=1e-10)


def test_basis_is_scipys_and_continues_linearly():
    t, expected = np.linspace(2, 5, 31), reference.build_splines(2, 5, 9)
    np.testing.assert_allclose(BSplineBasis(2, 5, 9).evaluate_functions(t), expected(t), atol=1e-13)
    np.testing.assert_allclose(
        BSplineBasis(2, 5, 9).evaluate_functions(np.array([7.0]))[0], expected(5) + 2 * expected(5, 1), atol=1e-12
    )


def test_periodic_basis_joins_smoothly():
    values = BSplineBasis(0, 24, 8, is_periodic=True).evaluate_functions(24 + np.arange(-2, 3) * 1e-3)
    assert np.abs(np.diff(values, 3, axis=0)).max() < 1e-9
    np.testing.assert_allclose(values.sum(axis=1), 1)


@given(st.lists(st.integers(-500, 500), min_size=2, max_size=40, unique=True), st.integers(4, 30))
def test_scores_are_the_trapezoid_rule(points, k):
    grid = np.sort(points) / 7
    matrix = build_integration_matrix(grid, BSplineBasis(grid[0], grid[-1], k))
    assert matrix.sum() == pytest.approx(grid[-1] - grid[0])
    np.testing.assert_allclose(matrix, reference.integrate_basis(np.eye(len(grid)), grid, k), atol=1e-10)


def test_scores_cover_exactly_the_domain():
    hours = np.arange(24.0)
    assert build_integration_matrix(hours, BSplineBasis(0, 24, 8, is_periodic=True)).sum(axis=1) == pytest.approx(
        np.ones(24)
    )
    assert (hours @ build_integration_matrix(hours, BSplineBasis(2.5, 7.25, 6))).sum() == pytest.approx(
        (7.25**2 - 2.5**2) / 2
    )
