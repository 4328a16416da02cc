import numpy as np
import pytest

import fqreg
from tests.reference import METHODS, fit_model, make_data


@pytest.mark.parametrize(
    ("change", "tau", "reason"),
    [
        (lambda y, u: np.abs(y) * (u > 0.6), 0.3, "atom"),
        (lambda y, u: np.floor(3 * u), 0.5, "atom"),
        (lambda y, u: 0 * y + 7, 0.5, "every row"),
        (lambda y, u: y, 0.995, "too few rows"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"loss": "smooth"}, {"cov_type": "bootstrap"}])
def test_impossible_inference_raises(data, method, change, tau, reason, options):
    data["y"] = change(data["y"], np.random.default_rng(9).random(600))
    with pytest.warns(fqreg.InferenceWarning, match=reason):
        result = fit_model("y ~ f(X) + age", data, tau, method, **options)
    assert reason in " ".join(str(result.summary()).split())
    assert result.params.notna().all()
    assert result.bse.isna().all()
    assert result.beta(band="simultaneous")[["se", "lower", "upper"]].isna().all(axis=None)
    assert np.isnan(
        [result.test_curve().pvalue, result.wald_test("age = 0").pvalue, result.t_test("age = 0").pvalue]
    ).all()
    assert "no band" in result.plot().axes[0].get_title("left")
    assert result.plot_diagnostics().axes[0].get_ylim()[1] <= 1


def test_few_rows_and_few_groups_raise(data):
    with pytest.warns(fqreg.InferenceWarning, match="too few rows"):
        fit_model("y ~ f(X)", make_data(40), 0.99)
    with pytest.warns(fqreg.InferenceWarning, match="too few groups"):
        fit_model("y ~ f(X)", data, groups="g")


def test_rounding_that_leaves_no_atom_keeps_its_bands(data, method):
    rounded = fit_model("y ~ f(X) + age", {**data, "y": np.round(data["y"])}, method=method)
    np.testing.assert_allclose(
        rounded.bse["age"], fit_model("y ~ f(X) + age", data, method=method).bse["age"], rtol=0.35
    )


@pytest.mark.filterwarnings("ignore::fqreg.InferenceWarning")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["constant", "zero", "perfect"])
def test_data_without_noise_is_fitted_exactly(data, method, kind):
    integral = data["X"] @ (np.r_[0.5, np.ones(19), 0.5] / 20 * np.linspace(1, 3, 21))
    data["y"] = {"constant": 0 * integral + 3, "zero": 0 * integral, "perfect": 2 + integral}[kind]
    result = fit_model("y ~ f(X) + age", data, method=method)
    np.testing.assert_allclose(result.fittedvalues, data["y"], atol=1e-8)
    assert "No inference" in str(result.summary())
