import numpy as np
import pandas as pd
import patsy
import pytest

import fqreg
from tests import reference
from tests.reference import assert_same_fit, fit_model, make_data, make_wide_frame, take_rows

TRAPEZOID = np.r_[0.5, np.ones(19), 0.5] / 20


@pytest.mark.parametrize(
    "right",
    [
        "age * g",
        "0 + g + age:g",
        "C(g, Sum) + C(h, Poly) + np.log(age)",
        "C(g, Treatment('b')):C(h) + I(age > 50)",
        "bs(age, df=5):g + g",
        "cr(center(age), df=4, constraints='center') + standardize(h)",
        "(age + h + g) ** 2",
    ],
)
def test_scalar_terms_are_patsys(data, right):
    frame = make_wide_frame(data).assign(h=np.arange(600) % 4)
    design = patsy.dmatrix(right, frame)
    result = fit_model(f"y ~ {right}", frame)
    assert list(result.params.index) == design.design_info.column_names
    assert result.objective == pytest.approx(
        reference.solve_with_clarabel(np.asarray(design), data["y"], 0.3), rel=1e-8
    )
    np.testing.assert_allclose(result.predict(frame[5:8]), design[5:8] @ result.params.to_numpy())


def test_curves_by_level_and_by_scalar_multiply_their_scores(data):
    scores = reference.integrate_basis(data["X"], np.linspace(0, 1, 21), 6)
    for right, multipliers, labels in [
        ("C(g):f(X, k=6)", [data["g"] == level for level in "abc"], ["X:g[a]", "X:g[b]", "X:g[c]"]),
        ("f(X, k=6) + f(X, k=6):age", [np.ones(600), data["age"]], ["X", "X:age"]),
    ]:
        result = fit_model(f"y ~ {right}", data)
        design = np.column_stack([np.ones(600), *(scores * multiplier[:, None] for multiplier in multipliers)])
        assert list(result.lam.index) == labels
        np.testing.assert_allclose(result.fittedvalues, design @ result.params.to_numpy())


def test_two_curves_keep_their_own_grids_and_penalties(data, method):
    data |= {"Z": make_data(points=13, seed=5)["X"], "hours": np.arange(13)}
    result = fit_model("y ~ f(X) + f(Z, hours, k=7, degree=2, penalty_order=1, lam=3)", data, method=method)
    assert result.lam["Z"] == 3 != result.lam["X"]
    assert result.beta("Z")["t"].tolist() == list(range(13))
    assert len(result.plot().axes) == 2
    with pytest.raises(ValueError, match="one of 'X', 'Z'"):
        result.beta()


def test_a_smooth_sums_to_zero_and_continues_linearly(data, method):
    data["y"] += np.sin(data["age"] / 8)
    result = fit_model("y ~ f(X) + s(age)", data, method=method)
    assert result.beta("s(age)", data["age"])["estimate"].sum() == pytest.approx(0, abs=1e-8)
    beyond = result.predict({"X": np.zeros((3, 21)), "age": [90, 100, 110]})
    assert np.diff(beyond, 2)[0] == pytest.approx(0, abs=1e-9)
    assert result.test_curve("s(age)", "linear").pvalue < 0.01


def test_a_periodic_curve_repeats_and_a_domain_ignores_the_rest(data, method):
    band = fit_model("y ~ f(X, periodic=True)", data, method=method).beta(t=[0, 1.05, 0.3, 1.35])
    np.testing.assert_allclose(band["estimate"][[0, 2]], band["estimate"][[1, 3]])
    inner = fit_model("y ~ f(X, t)", {**data, "X": data["X"][:, 5:16], "t": np.linspace(0.25, 0.75, 11)}, method=method)
    data["X"][:50, 0] = np.nan
    assert_same_fit(fit_model("y ~ f(X, domain=(0.25, 0.75))", data, method=method), inner)


def test_gaps_are_interpolated_but_never_extrapolated(data, method):
    data["t"] = t = np.linspace(0, 1, 21) ** 2
    filled = data["X"].copy()
    data["X"][3, 4:7] = data["X"][5, 0] = data["X"][6, 19:] = filled[[5, 6]] = np.nan
    filled[3, 4:7] = np.interp(t[4:7], t[[3, 7]], filled[3, [3, 7]])
    result = fit_model("y ~ f(X, t, gaps='interpolate')", data, method=method)
    assert result.nobs == 598
    assert_same_fit(result, fit_model("y ~ f(X, t)", {**data, "X": filled}, method=method))


def test_missing_rows_are_dropped_counted_and_keep_their_index(data, method):
    frame = make_wide_frame(data).assign(w=np.linspace(1, 2, 600), block=np.arange(600) // 10)
    frame.index = np.random.default_rng(0).integers(0, 100, 600)
    for row, column in enumerate(["y", "age", "X_0.5", "X_1", "g", "w", "block"]):
        frame[column] = frame[column].mask(np.arange(600) == 10 * row)
    frame.iloc[0, frame.columns.get_loc("g")] = "only here"
    formula, options = "y ~ f(X) + bs(age, df=4) + g", {"weights": "w", "groups": "block", "method": method}
    result = fit_model(formula, frame, **options)
    assert_same_fit(result, fit_model(formula, frame.dropna(), **options))
    assert result.model.dropped == 7
    assert result.resid.index.equals(frame.index)
    np.testing.assert_array_equal(result.resid.isna(), frame.isna().any(axis=1))
    with pytest.raises(ValueError, match="1 in 'y', 1 in 'age'"):
        fit_model(formula, frame, missing="raise")


def test_zero_weights_drop_their_rows(data, method):
    kept = np.arange(600) % 7 > 0
    assert_same_fit(
        fit_model("y ~ f(X)", data, method=method, weights=kept),
        fit_model("y ~ f(X)", take_rows(data, kept), method=method),
    )


def test_data_columns_and_reserved_functions_take_precedence(data):
    expected = fit_model("y ~ f(X) + age + C(g)", data)
    f, X, C, age, I = print, np.zeros((600, 21)), 5, np.arange(600), np.eye(2)  # noqa: E741, F841
    assert_same_fit(fqreg.fqr("y ~ f(X) + I(age) + C(g)", make_wide_frame(data), 0.3).fit(), expected)
    odd = {"y.1": data["y"], "f": data["age"], "my curve": data["X"], "C": data["g"]}
    assert_same_fit(fqreg.fqr("Q('y.1') ~ f(Q('my curve')) + f + C(C)", odd, 0.3).fit(), expected)


def test_caller_variables_supply_absent_columns(data):
    years, curve, power = data["age"], data["X"], 2  # noqa: F841
    result = fqreg.fqr("y ~ f(curve) + I(years ** power)", {"y": data["y"]}, 0.3).fit()
    assert_same_fit(result, fit_model("y ~ f(X) + I(age ** 2)", data))


def test_levels_match_whatever_their_dtype(data):
    codes = np.arange(600) % 3 * 5
    result = fit_model("y ~ C(h)", {**data, "h": codes})
    for column in (
        codes * 1.0,
        codes.astype(str),
        pd.array(codes, dtype="Int64"),
        pd.Categorical(codes, [0, 3, 5, 10]),
    ):
        assert fit_model("y ~ C(h)", {**data, "h": column}).params.equals(result.params)
        assert result.predict({"h": column}).equals(result.fittedvalues)


@pytest.mark.parametrize(
    "normalise",
    [
        lambda x: x - x.mean(axis=1, keepdims=True),
        lambda x: x - (x @ TRAPEZOID)[:, None],
        lambda x: (x - (x @ TRAPEZOID)[:, None] + 1).astype(np.float32),
    ],
)
@pytest.mark.parametrize("lam", [None, 0])
def test_centred_curves_fit_and_report_a_zero_mean(data, method, normalise, lam):
    curves = normalise(data["X"])
    signal = curves @ (TRAPEZOID * (20 + 4 * np.sin(2 * np.pi * np.linspace(0, 1, 21))))
    noise = np.random.default_rng(1).normal(0, 0.05, 600)
    result = fit_model(f"y ~ f(X, k=10, lam={lam})", {"y": signal + noise, "X": curves}, 0.5, method)
    assert np.std(result.fittedvalues - signal) < 0.025
    band = result.beta(t=(np.arange(2000) + 0.5) / 2000)
    assert band["estimate"].mean() == pytest.approx(0, abs=1e-4)
    np.testing.assert_allclose(band["estimate"], 4 * np.sin(2 * np.pi * band["t"]), atol=0.7)
    assert "level of beta is not identified" in str(result.summary())


def test_normalised_curves_by_level_keep_their_group_means(data):
    curves = data["X"] - (data["X"] @ TRAPEZOID)[:, None] + 1
    y = 5.0 * (data["g"] == "c") + np.random.default_rng(0).normal(0, 0.1, 600)
    assert fit_model("y ~ f(X):g", {**data, "X": curves, "y": y}).resid.abs().max() < 0.5


def test_detrended_and_low_rank_curves_are_reported(data):
    lines = np.vander(np.linspace(0, 1, 21), 2)
    detrended = data["X"] - data["X"] @ lines @ np.linalg.pinv(lines)
    assert "level and slope of beta are not" in str(fit_model("y ~ f(X)", {**data, "X": detrended}).summary())
    assert "effective rank 6" in str(fit_model("y ~ f(X)", make_data(curves="low_rank")).summary())
    assert "identif" not in str(fit_model("y ~ f(X)", data).summary())


def test_the_penalty_identifies_more_splines_than_rows_or_points(method):
    data = make_data(60, points=11)
    result = fit_model("y ~ f(X, k=80)", data, 0.5, method, r=50)
    assert 2 <= result.edf["X"] < 11
    with pytest.raises(ValueError, match="'X' has lam=0"):
        fit_model("y ~ f(X, k=80, lam=0)", data, 0.5, method, r=60)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ f(X) + one", "'Intercept', 'one' are collinear"),
        ("y ~ a + b", "'Intercept', 'a', 'b' are collinear"),
        ("y ~ age + twice + f(X)", "'age', 'twice' are collinear"),
        ("y ~ age + s(age)", r"'age', 's\(age\)' are collinear"),
        ("y ~ f(X) + f(Z)", "'X', 'Z' are collinear"),
        ("y ~ f(X) + f(X, k=8)", "twice"),
        ("y ~ I(age^2)", r"\*\*"),
        ("y ~ I(2 * f(X))", "inside an expression"),
        ("y ~ f(X):f(Z)", "may hold only one"),
        ("y ~ f(np.log(age))", "must be a curve"),
        ("y ~ f(W)", "needs 'W'"),
        ("y ~ agee", "Did you mean 'age'"),
        ("y ~ factor(g)", r"C\(g\)"),
        ("~ f(X)", "one numeric response"),
        ("g ~ f(X)", "'g' holds the text"),
        ("y ~ f(X", "Cannot read"),
        ("y ~ np.log(a)", "infinite"),
        ("y ~ f(X, k=10**6)", "limit of 1000"),
        ("y ~ f(X, k=3)", "k must be a whole number from 4"),
        ("y ~ f(X, lam=-1)", "lam must be"),
        ("y ~ f(X, penalty_order=4)", "penalty_order .*must be"),
        ("y ~ f(X, bs='ps')", "no argument 'bs'"),
        ("y ~ f(X, domain=(0.51, 0.52))", "domain holds under 2 points"),
        ("y ~ f(X, gaps='fill')", "'drop', 'interpolate'"),
        ("y ~ f(X, k=1000):g", "limit is 2000"),
        ("y ~ C(age)", "600 levels; the limit is fewer"),
        ("y ~ s(g)", "'g' holds the text"),
        ("y ~ short", "'short' has 5 rows"),
        ("y ~ age + (1 | g)", "groups="),
        ("y ~ s(age, by=g)", "multiply it by the factor"),
        ("y ~ day", "dates"),
    ],
)
def test_bad_formulas_are_named(data, method, formula, message):
    a = 1.0 * (data["g"] == "a")
    data |= {
        "one": np.ones(600),
        "a": a,
        "b": 1 - a,
        "twice": 2 * data["age"],
        "Z": data["X"],
        "short": np.ones(5),
    }
    data["day"] = pd.date_range("2020", periods=600)
    with pytest.raises((ValueError, TypeError), match=message):
        fit_model(formula, data, method=method)
