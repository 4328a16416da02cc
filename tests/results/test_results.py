import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests import reference
from tests.reference import fit_model

GRID = np.linspace(0, 1, 21)


def test_attributes_agree_with_each_other(result, data):
    assert list(result.params.index[:5]) == ["Intercept", "g[T.b]", "g[T.c]", "age", "X[0]"]
    np.testing.assert_allclose(np.diag(result.cov_params()), result.bse**2)
    np.testing.assert_allclose(result.pvalues, 2 * stats.norm.sf(np.abs(result.params / result.bse)))
    np.testing.assert_allclose(result.conf_int(0.1)[1], result.params + stats.norm.ppf(0.95) * result.bse)
    np.testing.assert_allclose(result.fittedvalues + result.resid, data["y"])
    basis, band = reference.build_splines(0, 1, 9)(GRID), result.beta()
    np.testing.assert_allclose(band["estimate"], basis @ result.params[4:])
    np.testing.assert_allclose(band["se"] ** 2, np.diag(basis @ result.cov_params().to_numpy()[4:, 4:] @ basis.T))
    assert (result.beta(band="simultaneous")["upper"] > band["upper"]).all()
    assert result.converged


def test_prsquared_and_score_are_check_losses(data):
    result = fit_model("y ~ f(X) + age", data)
    loss = np.mean(result.resid * (0.3 - (result.resid < 0)))
    null = reference.compute_objective(
        np.quantile(data["y"], [0.3], method="inverted_cdf"), np.ones((600, 1)), data["y"], 0.3
    )
    assert result.score(data) == pytest.approx(loss)
    assert result.prsquared == pytest.approx(1 - 600 * loss / null)


def test_effects_and_predictions_are_linear_functions(result):
    curve = np.cos(3 * GRID)
    row = np.r_[0, 0, 0, 0, reference.integrate_basis(curve, GRID, 9)]
    for form in (curve, pd.Series(curve, GRID)[::-1]):
        effect = result.effect(form).iloc[0]
        assert (effect["estimate"], effect["se"] ** 2) == pytest.approx(
            (row @ result.params, row @ result.cov_params() @ row)
        )
    window = result.beta(t=[0.25, 0.3])["estimate"].sum() * 0.05
    assert result.effect(lambda t: 0.23 <= t <= 0.33)["estimate"][0] == pytest.approx(window)
    row[:4] = 1, 1, 0, 40
    frame = result.get_prediction({"X": curve, "age": 40, "g": "b"}).summary_frame(0.1)
    expected = row @ result.params + np.array([0, -1, 1]) * stats.norm.ppf(0.95) * np.sqrt(
        row @ result.cov_params() @ row
    )
    np.testing.assert_allclose(frame[["mean", "mean_ci_lower", "mean_ci_upper"]].iloc[0], expected)
