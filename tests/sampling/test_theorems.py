"""Theorems 3 to 5 of Yan, Li and Niu, transcribed loop by loop."""

import numpy as np
import pytest

import fqreg
from fqreg.estimation import losses
from fqreg.estimation.density import LossHessian
from fqreg.sampling import samplers
from tests import reference

K, LAM, TAU = 6, 0.002, 0.3
FORMULA = f"y ~ f(X, k={K}, lam={LAM}) - 1"
GRID = np.linspace(0, 1, 21)
ROOT = reference.build_penalty_root(0, 1, K)


def make_data_through_origin(n, seed, curves="t3"):
    data = reference.make_data(n, seed=seed, curves=curves)
    data["y"] += 0.5244005127 - 1 - 0.02 * data["age"]
    return data


def integrate_by_loops(curves):
    basis = reference.build_splines(0, 1, K)
    scores = np.zeros((len(curves), K))
    for i, curve in enumerate(curves):
        for j in range(len(GRID) - 1):
            scores[i] += (GRID[j + 1] - GRID[j]) / 2 * (curve[j] * basis(GRID[j]) + curve[j + 1] * basis(GRID[j + 1]))
    return scores


def compute_theorem_probabilities(scores, inverse):
    norms = [np.sqrt(sum(value**2 for value in inverse @ row)) for row in scores]
    return np.array([norm / sum(norms) for norm in norms])


def test_optl_is_theorem_5():
    data = make_data_through_origin(400, 0)
    drawn = fqreg.fqr(FORMULA, data, TAU, "optL", r=200, seed=0).fit().subsample
    np.testing.assert_allclose(
        drawn["prob"], compute_theorem_probabilities(integrate_by_loops(data["X"]), np.eye(K))[drawn.index], rtol=1e-10
    )


def test_opta_is_theorem_4_given_the_pilots_hessian(monkeypatch):
    hessians, build_a_optimal_map = [], samplers.build_a_optimal_map

    def spy(problem, inverse, *arguments, **options):
        back = np.linalg.inv(problem.reparameterization.to_coefficients)
        hessians.append(back.T @ np.linalg.inv(inverse) @ back)
        return build_a_optimal_map(problem, inverse, *arguments, **options)

    monkeypatch.setattr(samplers, "build_a_optimal_map", spy)
    data = make_data_through_origin(3000, 0, "normal")
    drawn = fqreg.fqr(FORMULA, data, TAU, "optA", r=2000, seed=0).fit().subsample
    scores = integrate_by_loops(data["X"])
    np.testing.assert_allclose(
        drawn["prob"], compute_theorem_probabilities(scores, np.linalg.inv(hessians[0]))[drawn.index], rtol=1e-8
    )
    true_hessian = 0.3477 * scores.T @ scores + LAM * ROOT.T @ ROOT
    np.testing.assert_allclose(np.diag(hessians[0]), np.diag(true_hessian), rtol=0.3)


@pytest.mark.parametrize("method", ["uniform", "optL"])
def test_variance_averages_to_theorem_3_given_the_densities(method, monkeypatch):
    n, r, density = 500, 250, 0.35
    data = make_data_through_origin(n, 0, "normal")
    scores = integrate_by_loops(data["X"])
    pi = np.full(n, 1 / n) if method == "uniform" else compute_theorem_probabilities(scores, np.eye(K))
    g, v_pi = np.zeros((K, K)), np.zeros((K, K))
    for row, probability in zip(scores, pi, strict=True):
        g += np.outer(row, row) / n
        v_pi += np.outer(row, row) / (n**2 * probability)
    inverse = np.linalg.inv(density * g + LAM / n * ROOT.T @ ROOT)
    theorem = TAU * (1 - TAU) / r * inverse @ (v_pi + (r - 1) / n * g) @ inverse

    def given_densities(problem, *_):
        matrix = problem.reparameterization.to_coefficients
        return LossHessian(matrix.T @ (n * density * g) @ matrix, density)

    monkeypatch.setattr(losses, "estimate_loss_hessian", given_densities)
    fits = (fqreg.fqr(FORMULA, data, TAU, method, r=r, seed=seed).fit("asymptotic") for seed in range(300))
    scale = np.sqrt(np.outer(np.diag(theorem), np.diag(theorem)))
    np.testing.assert_allclose(np.mean([fit.cov_params() for fit in fits], axis=0) / scale, theorem / scale, atol=0.03)


@pytest.mark.parametrize("method", ["full", "uniform", "optL", "optA"])
def test_asymptotic_errors_match_the_real_spread(method):
    bands = [
        fqreg.fqr(FORMULA, make_data_through_origin(4000, seed), TAU, method, r=1000, seed=seed)
        .fit("asymptotic")
        .beta()
        for seed in range(1200)
    ]
    spread = np.std([band["estimate"] for band in bands], axis=0, ddof=1)
    np.testing.assert_allclose(np.mean([band["se"] for band in bands], axis=0), spread, rtol=0.1)
