import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.reference import METHODS, assert_same_fit, fit_model, make_data, take_rows

seeds, taus, losses = (
    st.integers(0, 10**6),
    st.sampled_from([0.13, 0.37, 0.81]),
    st.sampled_from(["check", "smooth"]),
)
powers = st.sampled_from([1e-9, 1.0, 1e6, 1e9])


@pytest.mark.parametrize("method", METHODS)
@given(seeds, taus, losses, powers, powers, st.sampled_from([1.0, 200.0]))
def test_units_only_rescale_the_fit(method, seed, tau, loss, y_unit, x_unit, t_unit):
    data = make_data(seed=seed, curves="t3")
    t = 850 + t_unit * np.linspace(0, 1, 21)
    changed = {"y": data["y"] * y_unit, "X": data["X"] * x_unit, "age": 1e9 + 3600 * data["age"], "t": t}
    before, after = (
        fit_model("y ~ f(X) + age", data, tau, method, loss=loss),
        fit_model("y ~ f(X, t) + age", changed, tau, method, loss=loss),
    )
    band, rescaled = before.beta(), after.beta() * x_unit * t_unit / y_unit
    np.testing.assert_allclose((rescaled["estimate"] - band["estimate"]) / band["se"], 0, atol=1e-4)
    np.testing.assert_allclose(rescaled["se"], band["se"], rtol=1e-4)
    np.testing.assert_allclose(after.edf, before.edf, rtol=1e-4)
    assert after.tvalues["age"] == pytest.approx(before.tvalues["age"], rel=1e-4)
    assert after.test_curve(null="linear").pvalue == pytest.approx(before.test_curve(null="linear").pvalue, rel=1e-3)
    np.testing.assert_allclose(
        after.get_prediction(changed).se_mean / y_unit, before.get_prediction(data).se_mean, rtol=1e-4
    )
    if method != "full":
        np.testing.assert_allclose(after.subsample, before.subsample, rtol=1e-5)


@given(seeds, taus, losses, st.sampled_from([300, 9000]), st.sampled_from([None, "block"]))
def test_row_order_does_not_matter(seed, tau, loss, n, groups):
    data = {**make_data(n, seed=seed, errors="heteroscedastic"), "block": np.arange(n) // 6}
    shuffled = take_rows(data, np.random.default_rng(seed).permutation(n))
    assert_same_fit(
        *(fit_model("y ~ f(X) + age + g", rows, tau, loss=loss, groups=groups) for rows in (data, shuffled)), 1e-5
    )


@given(seeds, taus, losses, st.sampled_from(METHODS))
def test_negating_y_mirrors_the_quantile(seed, tau, loss, method):
    data = make_data(seed=seed, errors="skewed")
    upper, lower = (
        fit_model("y ~ f(X) + age", data, tau, method, loss=loss),
        fit_model("I(-y) ~ f(X) + age", data, 1 - tau, method, loss=loss),
    )
    np.testing.assert_allclose((upper.params + lower.params) / upper.bse, 0, atol=1e-5)
    np.testing.assert_allclose(upper.bse, lower.bse, rtol=1e-5)


@given(seeds, taus)
def test_the_order_and_coding_of_terms_do_not_matter(seed, tau):
    data = make_data(seed=seed, errors="heteroscedastic")
    bands = [
        fit_model(formula, data, tau).beta()
        for formula in ("y ~ f(X) + age + g", "y ~ C(g, Sum) + standardize(age) + f(X)")
    ]
    np.testing.assert_allclose(*bands, atol=1e-5)
