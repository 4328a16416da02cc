import numpy as np
import pandas as pd
import pytest

from tests.reference import assert_same_fit, fit_model, make_wide_frame

GRID = np.linspace(0, 1, 21)


def test_elementwise_functions_equal_transformed_data(data):
    result = fit_model("y ~ f(np.log1p(X**2) / age)", make_wide_frame(data))
    assert_same_fit(result, fit_model("y ~ f(Z)", {**data, "Z": np.log1p(data["X"] ** 2) / data["age"][:, None]}))
    assert list(result.edf.index) == ["np.log1p(X ** 2) / age"]
    with pytest.raises(ValueError, match="depends on other rows"):
        fit_model("y ~ f(X - X.mean(axis=0))", data)


@pytest.mark.parametrize("order", [1, 2])
def test_derivatives_of_quadratics_are_exact(data, order):
    coefficients = np.random.default_rng(0).normal(size=(3, 600))
    curves, derivative = (
        np.polynomial.polynomial.polyval(GRID, each)
        for each in (coefficients, np.polynomial.polynomial.polyder(coefficients, order))
    )
    actual = fit_model(f"y ~ f(X, deriv={order}, penalty_order=1, lam=1)", {**data, "X": curves})
    np.testing.assert_allclose(
        actual.fittedvalues,
        fit_model("y ~ f(X, penalty_order=1, lam=1)", {**data, "X": derivative}).fittedvalues,
        atol=1e-6,
    )


def test_an_unpenalized_sum_has_the_coefficient_of_each_reading(data):
    result = fit_model("y ~ f(X, integration='sum', lam=0)", data)
    np.testing.assert_allclose(result.beta()["estimate"], fit_model("y ~ X", data).params[1:], atol=1e-8)


def test_raw_curves_after_a_fit_on_centered_ones_raise(data):
    centered = data["X"] - data["X"].mean(axis=1, keepdims=True)
    result = fit_model("y ~ f(X)", {**data, "X": centered})
    np.testing.assert_allclose(result.predict({"X": centered[:5]}), result.fittedvalues[:5])
    with pytest.raises(ValueError, match="Apply the same treatment"):
        result.predict(data)


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"site": np.repeat(["a", "b"], 300), "day": np.tile(pd.date_range("2020-01-01", periods=300), 2)}
    )
    frame = frame.assign(x=rng.normal(size=600), y=rng.normal(size=600))
    return frame.drop(index=[50, 400, 401]).sample(frac=1, random_state=0)


def test_lags_follow_time_within_each_series(panel):
    result = fit_model("y ~ f(lag(x, 4, min_lag=1, by=site), lam=0)", panel, time="day")
    series = panel.set_index(["site", "day"])["x"]
    keys = (pd.MultiIndex.from_arrays([panel["site"], panel["day"] - pd.Timedelta(days=lag)]) for lag in range(1, 5))
    expected = fit_model("y ~ lags", {"y": panel["y"], "lags": np.column_stack([series.reindex(key) for key in keys])})
    assert result.nobs == expected.nobs == 597 - 4 * 4
    np.testing.assert_allclose(result.beta("lag(x)")["estimate"], expected.params[1:], atol=1e-8)
    np.testing.assert_allclose(result.predict(panel), expected.fittedvalues, atol=1e-8)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ f(lag(x, 4))", "share a time.*by="),
        ("y ~ f(lag(x, 700, by=site))", "longer than the series"),
        ("y ~ f(lag(x, 400, by=site))", "longer than the series"),
    ],
)
def test_bad_lags_are_named(panel, formula, message):
    with pytest.raises(ValueError, match=message):
        fit_model(formula, panel, time="day")
