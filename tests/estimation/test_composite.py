import numpy as np
import pandas as pd
import pytest

from benchmarks.study.designs import Design
from benchmarks.study.experiments import run_full_fits
from tests.reference import fit_model, make_data


def average_runs(design, run_count):
    runs = [run_full_fits(design, run) for run in range(run_count)]
    return {loss: pd.DataFrame(run[loss] for run in runs).mean() for loss in ("check", "composite")}


def test_pooling_halves_the_error_in_a_skewed_tail():
    means = average_runs(Design("smooth", "skewed", "normal", 0.85, 1000), 12)
    assert means["composite"]["imse"] < 0.5 * means["check"]["imse"]
    assert means["composite"]["pointwise"] > 0.93


def test_bands_cover_where_only_a_tail_responds():
    means = average_runs(Design("tail-6", "normal", "normal", 0.9, 2000), 20)
    assert means["composite"]["imse"] < 1.15 * means["check"]["imse"]
    assert means["composite"]["pointwise"] > 0.9


def test_each_level_is_the_same_alone_and_among_others():
    data = make_data(2000, errors="heteroscedastic")
    process = fit_model("y ~ f(X) + age", data, np.arange(1, 20) / 20, loss="composite")
    np.testing.assert_allclose(
        process[0.3].params, fit_model("y ~ f(X) + age", data, loss="composite").params, atol=1e-8
    )
    fitted = np.column_stack([process[tau].fittedvalues for tau in process])
    assert (np.diff(fitted, axis=1) >= 0).all()
    np.testing.assert_allclose((data["y"][:, None] < fitted).mean(axis=0), process.taus, atol=0.015)
    assert process.test_equal("age").pvalue < 1e-4 < process.test_equal("X").pvalue
    assert process.plot("X", kind="map").axes[0].get_ylabel() == "τ"


def test_units_only_rescale_the_fit(data):
    plain, scaled = (
        fit_model("y ~ f(X) + age", {**data, "y": unit * data["y"], "X": data["X"] / unit}, loss="composite")
        for unit in (1, 1000)
    )
    assert scaled.beta()["estimate"].to_numpy() / 1e6 == pytest.approx(plain.beta()["estimate"].to_numpy(), abs=1e-4)
