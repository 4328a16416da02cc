import numpy as np
import pytest

import fqreg
from fqreg.estimation.penalty_path import PenaltyPath
from fqreg.estimation.reml import CoordinateSweep
from tests.reference import fit_model, make_data


@pytest.fixture
def approximation(data):
    return fit_model("y ~ f(X, k=8) + s(age, k=30)", data)._model.fit.approximation


def test_each_reml_profile_of_a_sweep_equals_direct_solves(approximation):
    model = approximation.update_lambdas(approximation.lambdas * [30, 0.01])
    dispersions, linear_term, sweep = (
        model.compute_dispersions(),
        model.hessian @ model.coefficients,
        CoordinateSweep(model),
    )
    for index in (0, 1, 0):
        start, criteria = sweep.lambdas.copy(), []
        profile = sweep.optimize_lambda(index, dispersions[index], np.inf, 0)
        for ratio in [*profile.ratios, 1]:
            hessian = model.loss_hessian + np.diag(
                start * np.where(np.array(index) == [0, 1], ratio, 1) @ model.penalty_diagonals
            )
            criteria.append(
                -linear_term @ np.linalg.solve(hessian, linear_term) / dispersions[index]
                + np.linalg.slogdet(hessian)[1]
                - np.count_nonzero(model.penalty_diagonals[index]) * np.log(ratio)
            )
        np.testing.assert_allclose(profile.criteria, np.array(criteria[:-1]) - criteria[-1], atol=1e-6)
        assert sweep.lambdas[index] / start[index] == pytest.approx(profile.ratios[np.argmin(criteria[:-1])], rel=0.2)


@pytest.mark.parametrize("ratio", [1e-6, 1, 1e12])
def test_sandwich_diagonals_equal_the_matrix_products(approximation, ratio):
    model = approximation.update_lambdas(approximation.lambdas * [1, ratio])
    inverse = model.inverse_hessian
    expected = [np.diag(inverse @ middle @ inverse) for middle in (model.score_covariance, model.loss_hessian)]
    np.testing.assert_allclose(model.sandwich_diagonals, expected, rtol=1e-7)


@pytest.mark.parametrize("ratio", [1e-6, 0.3, 1, 1e4, 1e12])
@pytest.mark.parametrize("index", [0, 1])
def test_a_penalty_path_equals_direct_solves(approximation, index, ratio):
    model, lambdas = approximation, approximation.lambdas.copy()
    lambdas[index] *= ratio
    selection = np.random.default_rng(0).normal(size=(5, len(model.coefficients)))
    path = PenaltyPath(model, np.flatnonzero(model.penalty_diagonals[index]), selection)
    estimate, influence, dispersions = path.evaluate_fit(lambdas)
    inverse = np.linalg.inv(model.loss_hessian + np.diag(lambdas @ model.penalty_diagonals))
    traces = [
        model.penalty_diagonals @ np.diag(inverse @ each @ inverse)
        for each in (model.score_covariance, model.loss_hessian)
    ]
    np.testing.assert_allclose(estimate, selection @ inverse @ model.hessian @ model.coefficients, atol=1e-9)
    np.testing.assert_allclose(influence, selection @ inverse, atol=1e-12)
    np.testing.assert_allclose(dispersions, traces[0] / traces[1], rtol=1e-7)


def test_default_k_doubles_for_a_sharp_curve():
    data = make_data(20_000, points=101, beta=lambda t: 300 * np.exp(-(((t - 0.4) / 0.012) ** 2) / 2))
    assert len(fit_model("y ~ f(X) - 1 + age", data).params) > 80
    assert len(fit_model("y ~ f(X, k=40) - 1 + age", data).params) == 41


@pytest.mark.parametrize(("values", "truth"), [(np.exp, np.log), (np.tanh, lambda x: np.sin(12 * x))])
def test_a_smooth_follows_skewed_and_oscillating_data(values, truth):
    covered = []
    for rng in map(np.random.default_rng, range(10)):
        x = values(rng.normal(size=1000))
        band = fqreg.fqr("y ~ s(x)", {"x": x, "y": truth(x) + rng.normal(0, 0.2, 1000)}).fit().get_prediction({"x": x})
        covered.append(np.mean(np.abs(band.predicted_mean - truth(x)) < 1.96 * band.se_mean))
    assert np.mean(covered) > 0.92


def test_a_level_too_small_to_show_any_curvature_gets_a_straight_line(data):
    result = fit_model("y ~ f(X) * rare", {**data, "rare": np.arange(600) < 3})
    assert result.edf["X:rare[T.True]"] == pytest.approx(2)
    assert result.bse.max() < 1e3
    assert result.test_curve("X:rare[T.True]").df == pytest.approx(2, abs=0.01)


def test_a_test_across_levels_does_not_depend_on_how_negligible_lambda_is():
    rng = np.random.default_rng(0)
    data = {"X": rng.normal(size=(1500, 30)).cumsum(axis=1), "y": rng.normal(size=1500)}
    small, tiny = (fqreg.fqr(f"y ~ f(X, k=40, lam={lam})", data, [0.25, 0.75]).fit() for lam in (1e-18, 1e-30))
    assert tiny.test_equal().pvalue == pytest.approx(small.test_equal().pvalue, abs=0.02)
