import sys

import numpy as np
import pandas as pd
import pytest

import fqreg
from benchmarks.sparse_curves import generate_data
from fqreg.curves.principal_components import CurveMoments
from tests.reference import fit_model

FORMULA = "y ~ f(X, presmooth='fpca')"


def make_long_table(observed):
    long = pd.DataFrame(observed, columns=np.linspace(0, 1, observed.shape[1])).reset_index(names="id")
    return long.melt("id", var_name="t", value_name="X").dropna().astype({"t": float})


@pytest.mark.parametrize("pattern", ["sparse", "gaps", "noisy"])
def test_reconstruction_is_near_the_conditional_mean_under_the_true_covariance(pattern):
    observed, curves, response, _ = generate_data(pattern, 400, 50, 0)
    result = fit_model(FORMULA, {"y": response, "X": observed})
    covariance, noise_variance = np.cov(curves.T), np.nanvar(observed - curves)
    oracle = [
        covariance[:, seen]
        @ np.linalg.solve(covariance[np.ix_(seen, seen)] + noise_variance * np.eye(seen.sum()), row[seen])
        for row, seen in zip(observed, ~np.isnan(observed), strict=True)
    ]
    assert result.nobs == 400
    assert np.mean((result.reconstruct_curves({"X": observed}) - curves) ** 2, axis=None) < 1.35 * np.mean(
        (oracle - curves) ** 2
    )
    assert len(result.plot_components().axes[1].get_legend().get_texts()) == 4


@pytest.mark.parametrize("pattern", ["sparse", "gaps", "noisy"])
def test_bands_cover_after_presmoothing(pattern):
    coverages = []
    for seed in range(15):
        observed, _, response, beta = generate_data(pattern, 400, 50, seed)
        band = fit_model(FORMULA, {"y": response, "X": observed}).beta()
        coverages.append(np.mean((band["lower"] <= beta) & (beta <= band["upper"])))
    assert np.mean(coverages) >= 0.92


@pytest.mark.parametrize("pattern_count", [0, 3, 10_000])
def test_shared_gram_matrices_equal_each_curves_own(pattern_count):
    rng = np.random.default_rng(0)
    basis_values, vectors = rng.normal(size=(40, 6)), rng.normal(size=(330, 6))
    # A pattern that ends in a long gap has trailing zero bytes when packed.
    patterns = (rng.random((pattern_count, 40)) < 0.7) & (np.arange(40) < rng.integers(5, 40, (pattern_count, 1)))
    is_present = np.vstack([np.ones(40, bool), patterns])[rng.integers(pattern_count + 1, size=330)]
    values = np.where(is_present, rng.normal(size=(330, 40)), np.nan)
    moments = CurveMoments.concatenate_moments(
        [CurveMoments.from_grid(part, basis_values) for part in np.split(values, [7, 50])]
    )
    grams = np.einsum("ct,tj,tk->cjk", is_present, basis_values, basis_values)
    assert len(moments.grams) <= 1 + 3 * pattern_count
    np.testing.assert_allclose(moments.sum_curves(moments.grams), grams.sum(axis=0), atol=1e-9)
    np.testing.assert_allclose(moments.multiply_stack(moments.grams, vectors), np.matvec(grams, vectors), atol=1e-9)
    expected = np.nan_to_num(values - basis_values @ vectors[0]) @ basis_values
    np.testing.assert_allclose(moments.center_products(vectors[0]), expected, atol=1e-9)


def test_collected_curves_give_the_fit_of_the_same_readings_on_a_grid():
    observed, _, response, _ = generate_data("sparse", 300, 101, 0)
    long = make_long_table(observed).sample(frac=1, random_state=0)
    subjects = pd.DataFrame({"y": [*response, 1.0]}).join(fqreg.collect_curves(long, "id", "t", "X"))
    result, expected = fit_model("y ~ f(X)", subjects), fit_model(FORMULA, {"y": response, "X": observed})
    np.testing.assert_allclose(result.fittedvalues, [*expected.fittedvalues, np.nan], atol=1e-6)


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="scikit-fda needs fdasrsf, which has no build for Python 3.15")
def test_fdata_irregular_gives_the_fit_of_collected_curves():
    from skfda.representation import FDataIrregular

    observed, _, response, _ = generate_data("sparse", 300, 101, 0)
    long = make_long_table(observed).sort_values(["id", "t"])
    curves = FDataIrregular(np.searchsorted(long["id"], np.arange(300)), long[["t"]].to_numpy(), long[["X"]].to_numpy())
    expected = fit_model("y ~ f(X)", fqreg.collect_curves(long, "id", "t", "X").assign(y=response))
    np.testing.assert_allclose(fit_model("y ~ f(X)", {"y": response, "X": curves}).params, expected.params)


def test_bad_readings_are_named():
    long = pd.DataFrame({"id": np.arange(50), "t": np.linspace(0, 1, 50), "X": np.sin(np.arange(50))})
    with pytest.raises(ValueError, match="too few pairs"):
        fit_model("y ~ f(X)", fqreg.collect_curves(long, "id", "t", "X").assign(y=np.arange(50)))
    with pytest.raises(ValueError, match=r"more than one reading for .*'id': 3"):
        fqreg.collect_curves(pd.concat([long, long[3:4]]), "id", "t", "X")


def test_a_region_that_almost_no_curve_covers_is_reported():
    observed, _, response, _ = generate_data("noisy", 300, 51, 0)
    observed[5:, 26:] = np.nan
    with pytest.warns(UserWarning, match=r"domain=\(0, 0.5\)"):
        result = fit_model(FORMULA, {"y": response, "X": observed})
    assert "almost no curve" in str(result.summary())


def test_the_summary_names_the_curve_whose_gaps_dropped_rows(data):
    data["X"][:9, 4] = np.nan
    summary = " ".join(str(fit_model("y ~ f(X)", data).summary()).split())
    assert "missing value in: X (9)" in summary
    assert 'f(X, presmooth="fpca")' in summary


@pytest.mark.parametrize(("noise", "max_error"), [(0.2, 0.015), (0, 1e-4)])
def test_a_weak_oscillating_component_is_reconstructed(noise, max_error):
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 100)
    curves = rng.normal(size=(200, 3)) * [1, 1, 0.3] @ np.cos(np.pi * np.outer([0, 1, 16], grid))
    observed = np.where(rng.random(curves.shape) < 0.3, np.nan, curves + noise * rng.normal(size=curves.shape))
    result = fqreg.fqr("y ~ f(X, presmooth='fpca')", {"y": rng.normal(size=200), "X": observed}).fit()
    # Without the oscillation, the error would be 0.045.
    assert np.mean((result.reconstruct_curves({"X": observed}).to_numpy() - curves) ** 2) < max_error
