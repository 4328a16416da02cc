import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks
from statsmodels.iolib.summary2 import summary_col

import fqreg
from fqreg.sklearn import FunctionalQuantileRegressor
from tests.reference import fit_model, make_data, make_wide_frame, take_rows


def test_compare_models_refits_to_the_common_rows(data):
    data["age"][:50] = np.nan
    table = fqreg.compare_models([fit_model(formula, data) for formula in ("y ~ f(X)", "y ~ f(X) + age")])
    assert table["nobs"].tolist() == [550, 550]
    assert table["aic"][0] == pytest.approx(fit_model("y ~ f(X)", take_rows(data, slice(50, None))).aic)


@pytest.mark.parametrize("change", [{"y": lambda y: -y}, {"y": lambda y: y[::-1]}, {"w": np.sqrt}])
def test_fits_to_another_response_or_other_weights_are_not_compared(data, change):
    data["w"] = data["age"]
    other = data | {name: function(data[name]) for name, function in change.items()}
    fits = fit_model("y ~ age", other, weights="w"), fit_model("y ~ age + f(X)", data, weights="w")
    for compare in (lambda: fqreg.anova(*fits), lambda: fqreg.compare_models(fits)):
        with pytest.raises(ValueError, match=r"one response|same weights"):
            compare()


def test_anova_of_one_fit_equals_the_nested_tests(data):
    large = fit_model("y ~ f(X) + age + g", data)
    assert fqreg.anova(large).loc["g", "pvalue"] == pytest.approx(
        fqreg.anova(large.update_formula("~ . - g"), large).pvalue
    )


def test_folds_go_forward_in_time_and_learn_from_training_rows_only(data):
    table = fqreg.cross_validate("y ~ f(X) + s(age)", data, 0.3, folds=2, time=np.arange(600))
    for fold, stop in enumerate((200, 400)):
        result = fit_model("y ~ f(X) + s(age)", take_rows(data, slice(stop)), time=np.arange(stop))
        assert table["loss"][fold] == pytest.approx(result.score(take_rows(data, slice(stop, stop + 200))))


def test_folds_keep_groups_together():
    rng, site = np.random.default_rng(0), np.arange(300) % 30
    data = {"y": 10 * rng.normal(size=30)[site] + rng.normal(size=300), "site": site}
    grouped, ungrouped = (
        fqreg.cross_validate("y ~ re(site)", data, seed=0, groups=groups)["loss"].mean() for groups in ("site", None)
    )
    assert grouped > 4 * ungrouped


@pytest.mark.parametrize("uses_calibration", [False, True])
def test_intervals_for_y_have_their_nominal_coverage_on_few_spectra(tecator, uses_calibration):
    frame, coverages = pd.DataFrame(tecator["X"]).add_prefix("X_").assign(y=tecator["y"]), []
    for seed in range(40 if uses_calibration else 12):
        shuffled = frame.sample(frac=1, random_state=seed)
        process = fit_model("y ~ f(X, k=15)", shuffled[:60], [0.1, 0.9])
        interval = process.predict_interval(shuffled[110:], shuffled[60:110] if uses_calibration else None)
        coverages.append(shuffled["y"][110:].between(interval["lower"], interval["upper"]).mean())
    assert np.mean(coverages) == pytest.approx(0.8, abs=0.045)


def test_tables_across_levels_agree_with_each_level(data):
    process = fit_model("y ~ f(X) + age", data, [0.3, 0.6])
    row = process.to_frame().set_index(["term", "tau"]).loc["age", 0.6]
    assert row[["estimate", "lower", "pvalue"]].tolist() == pytest.approx(
        [process.params[0.6]["age"], process[0.6].conf_int()[0]["age"], process.pvalues[0.6]["age"]]
    )
    np.testing.assert_allclose(process.beta().query("tau == 0.6").drop(columns="tau"), process[0.6].beta())
    np.testing.assert_allclose(process.score(data)["score"], [process[tau].score(data) for tau in process])
    assert "tau=0.6" in summary_col([process[tau] for tau in process], include_r2=False).as_text()
    assert len(process.plot("X").axes[0].collections) == 2


def test_added_notes_appear_in_every_format(data):
    summary = fit_model("y ~ age", data).summary()
    summary.add_extra_txt(["Costs in $ & <b>"])
    assert (
        "Costs in $ & <b>" in summary.as_text(),
        "$ &amp; &lt;b&gt;" in summary.as_html(),
        r"\$ \&" in summary.as_latex(),
    ) == (True,) * 3


def test_statsmodels_prediction_calls_and_term_contributions(data):
    result = fit_model("y ~ f(X) + g + offset(age / 50)", data)
    np.testing.assert_allclose(result.predict(exog=data), result.get_prediction().predicted_mean)
    assert result.get_prediction(data).conf_int()[:, 0].shape == (600,)
    terms = result.predict(data, type="terms")
    assert list(terms) == ["Intercept", "g", "X", "offset"]
    np.testing.assert_allclose(terms.sum(axis=1), data["y"] - result.resid)


def test_centile_chart_draws_the_predictions(data):
    process = fit_model("y ~ s(age) * g", make_wide_frame(data), [0.1, 0.9])
    panel = process.plot_predictions("age", by="g", ylabel="$y$").axes[1]
    ages, upper = panel.lines[1].get_data()
    np.testing.assert_allclose(upper, process[0.9].predict({"age": ages, "g": ["b"] * len(ages)}))
    assert (panel.get_title("left"), panel.get_ylabel()) == ("g = b", "$y$")


def test_held_out_diagnostics_show_the_held_out_proportions(data):
    result, new = fit_model("y ~ f(X) + g", data, 0.95), make_data(500, seed=1)
    panel = result.plot_diagnostics(new).axes[0]
    assert np.mean(panel.lines[1].get_ydata()) == pytest.approx(np.mean(new["y"] < result.predict(new)), abs=0.002)
    assert panel.get_ylim()[1] <= 1


@parametrize_with_checks([FunctionalQuantileRegressor()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_finds_the_better_formula(data):
    frame = make_wide_frame(data).drop(columns="y")
    pipeline = make_pipeline(FunctionTransformer(), FunctionalQuantileRegressor(tau=0.3))
    search = GridSearchCV(pipeline, {"functionalquantileregressor__formula": ["age", "f(X) + age"]}, cv=2, n_jobs=2)
    restored = pickle.loads(pickle.dumps(search.fit(frame, data["y"])))
    np.testing.assert_allclose(restored.predict(frame), fit_model("y ~ f(X) + age", data).fittedvalues)
