import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar

import fqreg
from benchmarks.study.sampling_designs import SamplingDesign, generate_data, run_sampling_design
from tests.reference import assert_same_fit, fit_model, make_data


@pytest.mark.parametrize(
    "design",
    [
        SamplingDesign(kind, strength, "normal", tau, 600)
        for kind, strength, tau in [
            ("weights", 2, 0.1),
            ("clusters", 10, 0.5),
            ("bimodal", 1.5, 0.5),
            ("serial", 0.7, 0.5),
            ("strata", 15, 0.5),
            ("censored", 1, 0.3),
            ("rounded", 1, 0.5),
        ]
    ],
    ids=str,
)
def test_intervals_cover_and_tests_hold_their_level(design):
    means = pd.DataFrame(run_sampling_design(design, run)[design.kind] for run in range(150)).mean()
    assert means["pointwise"] >= 0.93
    assert means["scalar"] >= 0.89
    assert means["rejection"] <= 0.12


def test_a_date_index_is_the_default_time_and_row_order_correlation_is_reported():
    data, options, _ = generate_data(SamplingDesign("serial", 0.7, "normal", 0.5, 1000), 0)
    frame = pd.DataFrame({"y": data["y"], "age": data["age"]})
    dated = fit_model("y ~ age", frame.set_axis(options["time"]).sample(frac=1, random_state=0))
    assert_same_fit(dated, fit_model("y ~ age", frame.assign(day=options["time"].astype(str)), time="day"))
    undated, independent = (
        fit_model("y ~ age", frame),
        fit_model("y ~ age", frame.set_axis(options["time"]), time=False),
    )
    assert (dated.bse > 1.3 * undated.bse).all()
    assert "pass time=, and for clusters of rows pass groups=" in " ".join(str(undated.summary()).split())
    assert_same_fit(independent, undated)
    assert "time=" not in str(independent.summary()) + str(
        fit_model("y ~ age", frame.sample(frac=1, random_state=0)).summary()
    )


def test_a_stratum_with_one_unit_is_named(data):
    with pytest.raises(ValueError, match="Stratum 'c' of 'g' has one sampling unit"):
        fit_model("y ~ age", data, strata="g", groups=np.where(data["g"] == "c", 0, np.arange(600) % 5))


def test_left_censoring_mirrors_right_censoring_and_none_gives_the_check_fit(data):
    data |= {"event": data["y"] < 3.5, "time": np.minimum(data["y"], 3.5), "always": np.ones(600)}
    right, left = (
        fit_model("Surv(time, event) ~ f(X) + age", data),
        fit_model("Surv(-time, event, type='left') ~ f(X) + age", data, 0.7),
    )
    np.testing.assert_allclose(left.params, -right.params, atol=0.3 * right.bse.max())
    assert_same_fit(fit_model("Surv(y, always) ~ f(X) + age", data), fit_model("y ~ f(X) + age", data))


def test_an_unidentified_level_gives_the_highest_identified_one(data):
    limit = np.quantile(data["y"], 0.62)
    with pytest.raises(ValueError, match=r"highest identified tau is about 0\.(5[6-9]|6[0-2])"):
        fit_model("Surv(time, event) ~ 1", {"time": np.minimum(data["y"], limit), "event": data["y"] <= limit}, 0.9)


@pytest.mark.parametrize("unit", [1, 0.1])
def test_jittered_loss_is_the_average_over_uniform_noise(unit):
    y = unit * np.random.default_rng(0).poisson(2, 300)
    noisy = y[:, None] + unit * (np.arange(1000) - 499.5) / 1000
    expected = minimize_scalar(
        lambda q: np.maximum(0.3 * (noisy - q), -0.7 * (noisy - q)).mean(axis=1).sum(), tol=1e-10
    )
    result = fit_model("y ~ 1", {"y": y}, loss="jitter")
    assert (result.params.item(), result.objective) == pytest.approx((expected.x, expected.fun), rel=1e-3)
    assert result.no_inference is None
    with pytest.raises(ValueError, match="rounded to one unit"):
        fit_model("y ~ 1", {"y": np.log1p(y)}, loss="jitter")


def test_one_tied_level_is_left_out_of_the_equality_test():
    data = make_data(2000)
    data["y"] = np.maximum(data["y"], np.quantile(data["y"], 0.3))
    with pytest.warns(fqreg.InferenceWarning, match="loss='jitter'"):
        process = fit_model("y ~ age", data, [0.1, 0.6, 0.8])
    assert process.test_equal().pvalue == pytest.approx(fit_model("y ~ age", data, [0.6, 0.8]).test_equal().pvalue)


@pytest.mark.parametrize("partition_count", [1, 3])
def test_units_outside_a_subpopulation_count_in_their_stratum(partition_count):
    rng, units = np.random.default_rng(0), np.arange(6000) // 50
    data = pd.DataFrame({"y": rng.normal(size=6000) + rng.normal(size=30)[units // 4], "unit": units % 4})
    data = data.assign(stratum=units // 4, is_member=units % 4 <= (units // 4) % 3)
    options = {"strata": "stratum", "groups": "unit", "subset": "is_member"}
    result = fqreg.fqr("y ~ 1", dd.from_pandas(data, partition_count), **options).fit("asymptotic")
    independent = fqreg.fqr("y ~ 1", data, subset="is_member").fit("asymptotic")
    # The two fits have the same Hessian, so their variances differ by Binder's design effect.
    scores = (0.5 - (data["y"] < result.params.iloc[0])) * data["is_member"]
    variance = 4 * scores.groupby([data["stratum"], data["unit"]]).sum().groupby("stratum").var().sum()
    expected = independent.bse.iloc[0] * np.sqrt(variance / (0.25 * data["is_member"].sum()))
    assert result.bse.iloc[0] == pytest.approx(expected, rel=0.02)


def test_the_band_widens_where_every_row_is_censored():
    coverages = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x = rng.random(400)
        medians = 4 * x + 0.5 * np.sin(6 * x)
        y = medians + 0.4 * rng.normal(size=400)
        result = fqreg.fqr("Surv(y, event) ~ s(x)", {"x": x, "y": np.minimum(y, 2.6), "event": y < 2.6}).fit()
        lower, upper = result.get_prediction().conf_int().T
        coverages.append(np.mean(((lower < medians) & (medians < upper))[medians > 2.6]))
    assert np.mean(coverages) > 0.85


@pytest.mark.parametrize("rank", [5, 21])
@pytest.mark.parametrize("seed", range(3))
def test_a_censored_fit_does_not_depend_on_the_row_order(seed, rank):
    rng = np.random.default_rng(seed)
    curves = rng.normal(size=(300, rank)) @ np.cos(np.pi * np.outer(np.arange(rank), np.linspace(0, 1, 21)))
    times, limits = curves[:, :7].mean(axis=1) + rng.normal(size=300), 1 + 2 * rng.normal(size=300)
    data = {"X": curves, "y": np.minimum(times, limits), "event": times <= limits}
    order = rng.permutation(300)
    actual, expected = (
        fqreg.fqr("Surv(y, event) ~ f(X)", each, 0.3).fit().beta()
        for each in ({name: values[order] for name, values in data.items()}, data)
    )
    np.testing.assert_allclose(actual[["estimate", "se"]], expected[["estimate", "se"]], rtol=1e-5, atol=1e-7)
