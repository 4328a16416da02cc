import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fqreg.solvers import absorbed_problem
from fqreg.solvers.absorbed_problem import AbsorbedProblem
from fqreg.solvers.design_matrices import AbsorbedMatrix
from tests.reference import compute_objective, solve_with_clarabel

ROW_COUNT, DENSE_COUNT, LEVEL_COUNT = 2500, 10, 12


def make_problem(seed, tau, is_tied=False, has_slopes=False, level_penalty=0.0):
    """Return the problem, and a function that asserts that coefficients attain Clarabel's minimum."""
    rng = np.random.default_rng(seed)
    dense = rng.standard_t(4, (ROW_COUNT, DENSE_COUNT))
    # Level sizes range from a few rows to hundreds.
    levels = np.append(np.arange(LEVEL_COUNT), (LEVEL_COUNT * rng.beta(1, 3, ROW_COUNT - LEVEL_COUNT)).astype(int))
    multipliers = np.column_stack([np.ones(ROW_COUNT), rng.normal(size=ROW_COUNT)])[:, : 1 + has_slopes]
    y = dense[:, 0] + rng.normal(size=LEVEL_COUNT)[levels] + rng.standard_cauchy(ROW_COUNT)
    y, weights = np.round(y) if is_tied else y, rng.lognormal(size=ROW_COUNT)
    ridge = np.append(
        np.arange(DENSE_COUNT) ** 2, np.full(LEVEL_COUNT * multipliers.shape[1], level_penalty + has_slopes)
    )
    design = np.hstack([dense, (np.eye(LEVEL_COUNT)[levels, :, None] * multipliers[:, None]).reshape(ROW_COUNT, -1)])

    def assert_is_minimizer(coefficients):
        root = np.diag(np.sqrt(ridge))
        expected = solve_with_clarabel(design, y, tau, weights, root)
        assert compute_objective(coefficients, design, y, tau, weights, root) == pytest.approx(expected, rel=1e-8)

    matrix = AbsorbedMatrix(dense, levels, multipliers, LEVEL_COUNT)
    return AbsorbedProblem(matrix, y, weights, tau, ridge), assert_is_minimizer


@settings(max_examples=12)
@given(
    st.integers(0, 10**6), st.sampled_from([0.02, 0.5, 0.8]), st.booleans(), st.booleans(), st.sampled_from([0.0, 3.0])
)
def test_objective_is_clarabels(seed, tau, is_tied, has_slopes, level_penalty):
    problem, assert_is_minimizer = make_problem(seed, tau, is_tied, has_slopes, level_penalty)
    assert_is_minimizer(problem.minimize_objective())


@pytest.mark.parametrize(
    ("initial_error", "is_reduced", "min_solve_count"), [(0, True, 1), (0.04, True, 2), (10, False, 2)]
)
def test_an_initial_point_changes_only_the_number_of_solves(monkeypatch, initial_error, is_reduced, min_solve_count):
    problem, assert_is_minimizer = make_problem(0, 0.3)
    initial, row_counts, solve_rows = problem.minimize_objective(), [], absorbed_problem.solve_weighted_problem

    def record_solve(matrix, response, *arguments):
        row_counts.append(len(response))
        return solve_rows(matrix, response, *arguments)

    monkeypatch.setattr(absorbed_problem, "solve_weighted_problem", record_solve)
    assert_is_minimizer(problem.minimize_objective(initial + initial_error))
    assert len(row_counts) >= min_solve_count
    assert (max(row_counts) < ROW_COUNT / 3) == is_reduced
