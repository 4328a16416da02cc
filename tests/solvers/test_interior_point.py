import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fqreg.solvers import interior_point
from tests.reference import compute_objective, solve_with_clarabel


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([0.01, 0.1, 0.5, 0.75, 0.99]), st.booleans(), st.booleans())
def test_objective_is_clarabels(seed, tau, tied, penalized):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(20, 200), rng.integers(1, 12)
    design = np.column_stack([np.ones(n), rng.standard_t(2, (n, d - 1))])
    y = design @ rng.normal(size=d) + rng.standard_cauchy(n)
    y = np.round(y / 3) if tied else y
    weights, ridge = rng.lognormal(size=n), penalized * np.arange(d) ** 4 * 10 ** rng.uniform(-3, 2)
    root = np.diag(np.sqrt(ridge))
    actual = compute_objective(
        interior_point.solve_interior_point(design, y, weights, tau, ridge), design, y, tau, weights, root
    )
    assert actual == pytest.approx(solve_with_clarabel(design, y, tau, weights, root), rel=1e-8)


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([0.05, 0.5, 0.9]), st.booleans(), st.booleans())
def test_wide_design_with_dominant_penalties_has_clarabels_objective(seed, tau, is_tied, has_intercept):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(150, 110)) + rng.normal(size=(150, 1))
    y, ridge = design[:, 1] + rng.standard_t(2, 150), 10 ** rng.uniform(0, 8, 110)
    if has_intercept:
        design[:, 0], ridge[0] = 1, 0
    y, weights, root = np.round(y) if is_tied else y, rng.lognormal(size=150), np.diag(np.sqrt(ridge))
    coefficients = interior_point.solve_interior_point(design, y, weights, tau, ridge)
    actual = compute_objective(coefficients, design, y, tau, weights, root)
    assert actual == pytest.approx(solve_with_clarabel(design, y, tau, weights, root), rel=1e-8)


@pytest.mark.parametrize("ridge", [1e-40, 1e-90])
def test_a_negligible_penalty_on_collinear_columns_gives_the_unpenalized_minimum(ridge):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        design, y = np.column_stack([np.ones(12), rng.normal(size=(12, 5))]), rng.normal(size=12)
        wide = np.column_stack([design, design @ rng.normal(size=(6, 3)) / 3])
        theta = interior_point.solve_interior_point(wide, y, np.ones(12), 0.3, np.repeat([0, ridge], [6, 3]))
        assert compute_objective(theta, wide, y, 0.3) == pytest.approx(solve_with_clarabel(design, y, 0.3), rel=1e-7)


def test_an_outlier_does_not_loosen_the_tolerance():
    y = np.r_[np.random.default_rng(0).normal(size=100), 1e14]
    theta = interior_point.solve_interior_point(np.ones((101, 1)), y, np.ones(101), 0.5, np.zeros(1))
    assert theta[0] == pytest.approx(np.median(y), abs=1e-8)


def test_iteration_limit_raises(monkeypatch):
    monkeypatch.setattr(interior_point, "MAX_ITERATION_COUNT", 2)
    with pytest.raises(interior_point.ConvergenceError, match="did not converge"):
        interior_point.solve_interior_point(np.ones((50, 1)), np.arange(50.0) ** 2, np.ones(50), 0.3, np.zeros(1))
