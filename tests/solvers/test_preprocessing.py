import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fqreg
from fqreg.solvers import preprocessing
from fqreg.solvers.interior_point import solve_interior_point
from fqreg.solvers.penalty_structure import PenaltyStructure
from fqreg.solvers.problem import standardize_problem
from tests import reference
from tests.reference import make_row_source

pytestmark = pytest.mark.filterwarnings("ignore::fqreg.InferenceWarning")
R = Path(__file__).parents[1] / "r"
TAUS = [0.01, 0.25, 0.5, 0.99]


@pytest.fixture
def sizes(monkeypatch):
    """The row count of each problem that the interior-point method solves."""
    sizes = []
    monkeypatch.setattr(
        preprocessing,
        "solve_interior_point",
        lambda *arguments: sizes.append(len(arguments[1])) or solve_interior_point(*arguments),
    )
    return sizes


def build_problem(data, grid, k, lam):
    design = np.column_stack([np.ones(len(data["y"])), reference.integrate_basis(data["X"], grid, k)])
    return design, np.pad(np.sqrt(lam) * reference.build_penalty_root(grid[0], grid[-1], k), ((0, 0), (1, 0)))


def make_test_data(kind, n):
    data = reference.make_data(
        n, curves="t2" if kind == "heavy" else "normal", errors="cauchy" if kind == "heavy" else "normal"
    )
    rng = np.random.default_rng(1)
    changes = {"tied": np.round(data["y"]), "zeros": np.abs(data["y"]) * (rng.random(n) > 0.6)}
    data["y"] = changes.get(kind, data["y"])
    return reference.take_rows(data, np.argsort(data["y"])) if kind == "sorted" else data


@pytest.mark.parametrize("tau", TAUS)
@pytest.mark.parametrize(("weighted", "lam"), [(False, 0), (True, 0), (False, 1e-3), (True, 1e-3)])
@pytest.mark.parametrize("kind", ["plain", "tied", "zeros", "heavy"])
def test_objective_is_clarabels(kind, weighted, lam, tau):
    data = make_test_data(kind, 300)
    weights = np.random.default_rng(2).lognormal(size=300) if weighted else None
    result = fqreg.fqr(f"y ~ f(X, k=10, lam={lam})", data, tau, weights=weights).fit()
    design, root = build_problem(data, np.linspace(0, 1, 21), 10, lam)
    assert result.objective == pytest.approx(
        reference.solve_with_clarabel(design, data["y"], tau, weights, root), rel=1e-8
    )
    attained = reference.compute_objective(
        result.params.to_numpy(), design, data["y"], tau, weights if weighted else 1, root
    )
    assert result.objective == pytest.approx(attained, rel=1e-10)


@pytest.mark.parametrize("tau", TAUS)
@pytest.mark.parametrize(("k", "lam"), [(20, 0), (40, 0), (40, 1e-3), (40, 100), (40, None), (100, 0.1)])
def test_tecator_objective_is_clarabels(tecator, k, lam, tau):
    result = fqreg.fqr(f"y ~ f(X, argvals=t, k={k}, lam={lam})", tecator, tau).fit()
    design, root = build_problem(tecator, tecator["t"], k, result.lam["X"])
    assert result.objective == pytest.approx(
        reference.solve_with_clarabel(design, tecator["y"], tau, None, root), rel=1e-8
    )


@pytest.mark.parametrize("tau", TAUS)
@pytest.mark.parametrize(("weighted", "lam"), [(False, 0), (True, 0.01)])
@pytest.mark.parametrize("kind", ["plain", "tied", "zeros", "heavy", "sorted", "spectra"])
def test_large_path_gives_the_plain_solvers_objective(kind, weighted, lam, tau, tecator, monkeypatch, sizes):
    n, rng = 30_000, np.random.default_rng(3)
    data = make_test_data(kind, n)
    if kind == "spectra":
        mixture = rng.dirichlet(np.full(215, 0.02), n)
        data = {"X": mixture @ tecator["X"], "y": mixture @ tecator["y"] + rng.normal(size=n)}
    weights = rng.lognormal(size=n) if weighted else None
    model = fqreg.fqr(f"y ~ f(X, k=10, lam={lam})", data, tau, weights=weights)
    large = model.fit().objective
    assert max(sizes) < n / 2
    monkeypatch.setattr(preprocessing, "_MIN_ACTIVE_ROW_COUNT", n)
    assert large == pytest.approx(model.fit().objective, rel=1e-9)
    assert sizes[-1] == n


@pytest.mark.parametrize("tau", [0.05, 0.5])
def test_a_wide_penalized_model_is_solved_on_few_rows_and_exactly(tau, sizes):
    rng = np.random.default_rng(0)
    curves = rng.standard_t(4, (4, 4000, 31)).cumsum(axis=2)
    data = {"y": curves[0].mean(axis=1) + rng.standard_t(3, 4000), **dict(zip("ABCD", curves, strict=True))}
    result = fqreg.fqr("y ~ " + " + ".join(f"f({name}, k=30)" for name in "ABCD"), data, tau).fit()
    assert sizes[-1] < 1500
    grid, penalty_root = np.linspace(0, 1, 31), reference.build_penalty_root(0, 1, 30)
    design = np.column_stack([np.ones(4000), *(reference.integrate_basis(each, grid, 30) for each in curves)])
    root = np.pad(np.kron(np.diag(np.sqrt(result.lam)), penalty_root), ((0, 0), (1, 0)))
    attained = reference.compute_objective(result.params.to_numpy(), design, data["y"], tau, 1, root)
    assert attained == pytest.approx(reference.solve_with_clarabel(design, data["y"], tau, None, root), rel=1e-8)


@pytest.mark.parametrize("fraction", [0.3, 0.9])
def test_rows_tied_on_a_plane_are_aggregated_although_no_response_repeats(fraction, sizes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60_000, 3))
    y = x @ [1, 2, 3] + rng.normal(size=60_000) * (rng.random(60_000) > fraction)
    np.testing.assert_allclose(fqreg.fqr("y ~ x", {"x": x, "y": y}).fit().params, [0, 1, 2, 3], atol=1e-8)
    assert max(sizes) < 10_000


@pytest.mark.parametrize("tau", [0.05, 0.5])
def test_large_path_finds_each_cells_quantile_among_ties_and_rare_cells(tau):
    rng = np.random.default_rng(0)
    cells = np.r_[rng.integers(8, size=60_000), [8] * 3]
    design, y = np.eye(9)[cells], rng.poisson(1 + cells).astype(float)
    problem = standardize_problem(make_row_source(design, y), PenaltyStructure(tuple("abcdefghi")))
    theta = problem.reparameterization.to_coefficients @ preprocessing.minimize_check_loss(problem, tau, np.zeros(9))
    np.testing.assert_allclose(
        theta, [np.quantile(y[cells == c], tau, method="inverted_cdf") for c in range(9)], atol=1e-7
    )


@pytest.mark.parametrize(
    "case", json.loads((R / "quantreg.json").read_text())["fits"], ids=lambda case: case["formula"]
)
def test_unpenalised_fits_are_rqs(case):
    data, t = pd.read_csv(R / "written.csv"), np.linspace(0, 1, 21)  # noqa: F841
    data["g"] = pd.Categorical(data["g"], ["low", "mid", "high"])
    result = fqreg.fqr(case["formula"], data, case["tau"], weights="w" if case["weighted"] else None).fit()
    assert result.objective == pytest.approx(case["objective"], rel=1e-9)
    if case["unique"]:
        np.testing.assert_allclose(result.params, case["coefficients"], rtol=1e-6, atol=1e-6)


def test_subsample_objective_is_that_of_its_weighted_rows(data):
    result = reference.fit_model("y ~ f(X, k=10, lam=0.001)", data, method="optA")
    drawn = result.subsample
    design, root = build_problem(reference.take_rows(data, drawn.index), np.linspace(0, 1, 21), 10, 0.001)
    weights = (drawn["count"] / (300 * drawn["prob"])).to_numpy()
    assert drawn["count"].sum() == 300
    assert result.objective == pytest.approx(
        reference.solve_with_clarabel(design, data["y"][drawn.index], 0.3, weights, root), rel=1e-8
    )


@pytest.mark.parametrize("kind", ["plain", "tied", "heavy"])
def test_starting_from_a_neighbouring_tau_changes_no_objective(kind):
    data, taus, formula = make_test_data(kind, 60_000), [0.05, 0.1, 0.45, 0.5, 0.55, 0.4], "y ~ f(X, k=10, lam=0.01)"
    process = fqreg.fqr(formula, data, taus).fit()
    for tau in taus:
        assert process[tau].objective == pytest.approx(fqreg.fqr(formula, data, tau).fit().objective, rel=1e-10)
