"""Input that could be read in two ways gives the result of its clean form, or an error that names the cause."""

import numpy as np
import pandas as pd
import pytest

import fqreg
from tests.reference import assert_same_fit

RNG = np.random.default_rng(0)
CURVES, Z = RNG.normal(size=(400, 12)).cumsum(axis=1), RNG.normal(size=400)
Y = CURVES @ np.linspace(-1, 2, 12) / 3 + np.roll(Z, 1) + RNG.normal(size=400)
FRAME = pd.DataFrame({"y": Y, "z": Z, "w": CURVES[:, 0], "a": Z > 0, "g": RNG.choice(list("abc"), 400)})
DAYS = pd.date_range("2020", periods=400)


def fit_formula(formula, data=FRAME, **options):
    return fqreg.fqr(formula, data, **options).fit()


def make_wide_frame(labels):
    return pd.DataFrame(CURVES, columns=list(labels)).assign(y=Y)


@pytest.mark.parametrize(
    ("template", "points"),
    [("X_day{}", np.arange(12) ** 2), ("X-{}nm", 850 + 10 * np.arange(12)), ("X{}", np.arange(-12, 0))],
)
def test_column_names_give_the_grid(template, points):
    expected = fit_formula("y ~ f(X, t)", {"y": Y, "X": CURVES, "t": points})
    assert_same_fit(fit_formula("y ~ f(X)", make_wide_frame(map(template.format, points))), expected)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        *(([f"X_{point}".replace("-", sign) for point in range(-5, 7)], "two styles") for sign in ".−m"),
        ([*(f"X_{point}" for point in range(11)), "X_11+"], "two styles"),
        (pd.date_range("2023-07", periods=12, freq="MS").strftime("X_%m%Y"), "look like dates"),
        *(
            (pd.date_range(start, periods=12).strftime(template), "look like dates")
            for start in ("2023-01-25", "2023-12-25")
            for template in ("X_%d.%m", "X_%d%m", "X_%d%m%Y")
        ),
    ],
)
def test_unreadable_column_names_raise(labels, message):
    with pytest.raises(ValueError, match=message):
        fit_formula("y ~ f(X)", make_wide_frame(labels))


def test_a_variable_does_not_replace_columns_of_its_name():
    frame = make_wide_frame(pd.date_range("2023", periods=12, freq="MS").strftime("X_%b"))
    with pytest.raises(ValueError, match="variable of that name or the columns 'X_Jan'"):
        fit_formula("y ~ f(X)", frame, namespace={"X": CURVES[::-1]})


@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_rounded_centered_curves_reject_raw_ones(decimals):
    centered = (CURVES - CURVES.mean(axis=1, keepdims=True)).round(decimals)
    result = fit_formula("y ~ f(X)", {"y": Y, "X": centered})
    np.testing.assert_allclose(result.predict({"X": centered}), result.fittedvalues)
    with pytest.raises(ValueError, match="centered"):
        result.predict({"X": CURVES})


def test_booleans_add_as_numbers(tmp_path):
    expected = fit_formula("y ~ count", FRAME.assign(count=FRAME.a.astype(int) + (FRAME.w > 0) + (FRAME.w > 1)))
    fit_formula("y ~ I(a + (w > 0) + (w > 1))").save(tmp_path / "fit.fqr")
    np.testing.assert_allclose(fqreg.load(tmp_path / "fit.fqr").predict(FRAME), expected.fittedvalues)


def test_category_codes_cannot_predict():
    with pytest.raises(ValueError, match="depends on other rows"):
        fit_formula("y ~ g.astype('category').cat.codes").predict(FRAME[FRAME.g == "c"])


def test_invisible_characters_make_no_level():
    labels = FRAME.g.where(FRAME.a, FRAME.g + "\u200b")
    assert_same_fit(fit_formula("y ~ z + g", FRAME.assign(g=labels)), fit_formula("y ~ z + g"))


def test_a_date_level_of_the_index_orders_the_lags():
    dated, formula = FRAME.assign(date=DAYS, site="a"), "y ~ f(lag(z, 5))"
    expected = fit_formula(formula, dated, time="date")
    assert_same_fit(fit_formula(formula, dated[::-1].set_index(["site", "date"])), expected, 1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ f(lag(z, 5))", {"time": DAYS.strftime("%Y%m%d").astype(int)}, "look like dates"),
        ("y ~ z", {"time": DAYS.strftime("%Y%m").astype(int)}, "look like dates"),
        ("y ~ f(lag(z, 5))", {"time": pd.bdate_range("2020", periods=400)}, "weekend"),
        ("y ~ z", {"groups": FRAME.g[::-1]}, "another order"),
        ("y ~ z", {"data": {"y": FRAME.y, "z": FRAME.z.sort_values()}}, "another order"),
        ("y ~ z", {"groups": ["g", "a"]}, "one column"),
        ("y ~ .", {"data": FRAME.reset_index(names="Unnamed: 0")}, "row names"),
        ("np.exp(y) ~ z", {"data": FRAME[:0]}, "empty"),
        ("y ~ s(z, w)", {}, r"te\(a, b\)"),
        ("y ~ poly(z, 2, raw=TRUE)", {}, "it is True"),
        ("y ~ I(z > 0 & z < 1)", {}, "parentheses"),
        ("y ~ lag(z, 1)", {}, "shift"),
        ("y ~ as.factor(g)", {}, r"C\(g\)"),
        ("Surv(w, y, a) ~ z", {}, "start and stop"),
        ("Surv(y, a) ~ z + re(g)", {}, "groups="),
    ],
)
def test_errors_name_their_cause(formula, options, message):
    with pytest.raises(ValueError, match=message):
        fit_formula(formula, **options)


@pytest.mark.parametrize("change", [". ~ . - s(z)", ". ~ . - W + g", ". ~ . - w - w:a"])
def test_removing_an_absent_term_raises(change):
    with pytest.raises(ValueError, match="not a term"):
        fit_formula("y ~ s(z, k=5) + w").update_formula(change)


def test_fits_with_different_offsets_are_not_nested():
    with pytest.raises(ValueError, match="offsets"):
        fqreg.anova(fit_formula("y ~ offset(z)"), fit_formula("y ~ z"))


def test_a_window_between_grid_points_raises():
    with pytest.raises(ValueError, match="grid point"):
        fit_formula("y ~ f(X)", {"y": Y, "X": CURVES}).effect(lambda t: 0.01 < t < 0.02)
