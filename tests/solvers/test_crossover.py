import numpy as np
import pytest

from fqreg.solvers.crossover import attempt_crossover
from fqreg.solvers.interior_point import solve_interior_point
from tests.reference import compute_objective, solve_with_clarabel

TAU = 0.3


def make_problem(row_count, column_count):
    """Return a penalized problem, its optimal residuals, and the slack rates that identify its basic rows."""
    rng = np.random.default_rng(0)
    design, y = rng.normal(size=(row_count, column_count)), rng.normal(size=row_count)
    ridge = np.linspace(0, 6, column_count) ** 4
    residuals = y - design @ solve_interior_point(design, y, np.ones(row_count), TAU, ridge)
    return design, y, ridge, residuals, np.tile(np.where(np.abs(residuals) < 1e-7, 0.0, -1.0), (2, 1))


@pytest.mark.parametrize("shape", [(200, 30), (110, 130)])
def test_a_misclassified_row_is_exchanged(shape):
    design, y, ridge, residuals, slack_rates = make_problem(*shape)
    slack_rates[:, np.where(slack_rates[0] < 0, np.abs(residuals), np.inf).argmin()] = 0
    vertex, root = attempt_crossover(design.T, y, TAU, ridge, residuals, slack_rates), np.diag(np.sqrt(ridge))
    expected = solve_with_clarabel(design, y, TAU, root=root)
    assert compute_objective(vertex, design, y, TAU, root=root) == pytest.approx(expected, rel=1e-8)


def test_unrelated_basic_rows_give_no_vertex():
    design, y, ridge, residuals, slack_rates = make_problem(200, 30)
    assert attempt_crossover(design.T, y, TAU, ridge, residuals, np.roll(slack_rates, 1, axis=1)) is None
