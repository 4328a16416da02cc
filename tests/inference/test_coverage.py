"""A quick slice of the simulation study, and other checks of standard errors."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.study import experiments
from benchmarks.study.designs import Design
from tests.reference import METHODS, fit_model, make_data


def average_runs(experiment, design, runs):
    rows = [{"variant": name, **row} for run in range(runs) for name, row in experiment(design, run).items()]
    return pd.DataFrame(rows).groupby("variant").mean()


@pytest.mark.parametrize(
    "design",
    [
        Design("peak", "normal", "normal", 0.5, 500),
        Design("near-linear", "heteroscedastic", "t3", 0.25, 500),
        Design("varying", "t2", "normal", 0.9, 1000),
    ],
    ids=str,
)
def test_bands_cover(design):
    actual = average_runs(experiments.run_full_fits, design, 60)
    assert (actual["pointwise"] >= 0.92).all()
    assert (actual["simultaneous"] >= 0.9).all()
    assert actual["prediction"].between(0.92, 0.995).all()
    assert (actual["scalar"] >= 0.88).all()
    assert actual.loc["smooth", "imse"] < actual.loc["check", "imse"]
    assert actual.loc["composite", "interval score"] < actual.loc["check", "interval score"]


def test_smoothing_does_not_bias_a_scalar_that_changes_the_spread():
    actual = average_runs(experiments.run_full_fits, Design("peak", "heteroscedastic", "normal", 0.1, 200), 100)
    assert actual.loc["smooth", "scalar"] >= 0.92


def test_subsample_bands_cover():
    actual = average_runs(experiments.run_samplers, Design("smooth", "skewed", "t3", 0.75, 10_000), 20)
    assert (actual["pointwise"] >= 0.93).all()
    assert 0.93 < actual["prediction"].mean() < 0.985


def test_clustered_bands_cover_and_score_better_than_independent_ones():
    design = Design("smooth", "normal", "normal", 0.5, 1000, 20)
    clustered, independent = (
        average_runs(run, design, 30) for run in (experiments.run_clusters, experiments.run_full_fits)
    )
    assert clustered["prediction"].between(0.92, 0.995).all()
    assert (independent["interval score"] > 2 * clustered["interval score"]).all()


def test_tests_hold_their_level():
    rates = average_runs(experiments.run_hypothesis_tests, Design("linear", "normal", "normal", 0.5, 400), 150)[
        "rejection"
    ]
    assert rates.max() < 0.1
    assert 0.02 < rates.mean() < 0.07


def test_each_kind_of_term_is_recovered():
    actual = average_runs(experiments.run_term_types, Design("smooth", "normal", "normal", 0.25, 1000), 25)
    assert (actual["pointwise"] >= 0.93).all()
    assert (actual["imse"] < 0.6).all()


def test_required_r_gives_the_width():
    ratios = average_runs(experiments.run_required_r, Design("smooth", "normal", "t3", 0.25, 40_000), 10)
    assert 0.85 < ratios["width ratio"].mean() < 1.15


def test_required_r_says_when_n_is_too_small(data, method):
    with pytest.raises(ValueError, match="n = 600 is too small"):
        fit_model("y ~ f(X)", data, method=method).required_r(0.01)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", [{}, {"groups": np.arange(600) // 5, "loss": "smooth"}])
def test_bootstrap_agrees_with_the_sandwich(data, method, options):
    errors = [
        fit_model("y ~ f(X, k=8) + age", data, 0.5, method, cov, r=500, **options).bse
        for cov in ("bootstrap", "corrected")
    ]
    assert (errors[0] / errors[1]).between(0.7, 1.4).all()


def test_a_cluster_with_its_own_coefficient_keeps_a_standard_error(data):
    data["site"] = np.arange(600) // 50
    plain, clustered = (fit_model("y ~ C(site) + age", data, groups=groups).bse for groups in (None, "site"))
    assert (clustered / plain).min() > 0.7


@pytest.mark.parametrize(
    ("rows", "spread", "shared", "options", "runs"),
    [
        (1, 1, 0, {"loss": "smooth"}, 100),
        (1, 1, 0, {"cov_type": "bootstrap"}, 20),
        (20, 5, 0, {}, 200),
        (20, 1, 1, {"groups": "block"}, 200),
        (40, 1, 1, {"groups": "block"}, 200),
    ],
)
def test_rare_level_interval_coverage_is_at_least_89_percent(rows, spread, shared, options, runs):
    rare, block, covered = np.arange(600) < rows, np.arange(600) // 20, []
    for rng in map(np.random.default_rng, range(runs)):
        y = rng.normal(size=600) * np.where(rare, spread, 1) + shared * rng.normal(size=30)[block]
        covered.append(
            fit_model("y ~ rare", {"y": y, "rare": rare, "block": block}, 0.5, **options).pvalues.iloc[1] > 0.05
        )
    assert np.mean(covered) >= 0.89


@pytest.mark.parametrize("method", METHODS)
def test_the_density_is_unbiased_under_every_sampler(method):
    densities = []
    for seed in range(15):
        result = fit_model("y ~ f(X) + age", make_data(10_000, seed=seed), 0.1, method, r=2000, seed=seed)
        densities.append(result._model.fit.approximation.loss_hessian[0, 0] / 10_000)
    assert np.mean(densities) == pytest.approx(0.1755, rel=0.08)
