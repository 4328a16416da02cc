import numpy as np
import pandas as pd
import pytest

import fqreg
from fqreg.rows.weighted_sampling import draw_weighted_sample
from tests.reference import METHODS, assert_same_fit, fit_model, make_data, make_row_source


def test_draws_follow_their_probabilities_across_blocks():
    n = 50_000
    sizes = np.where(np.arange(n) % 5 == 0, 0.0, np.linspace(1, 9, n))
    drawn = draw_weighted_sample(
        make_row_source(np.ones((n, 1)), sizes), lambda block: block.response, 200_000, np.random.default_rng(0)
    )
    np.testing.assert_allclose(drawn.probabilities, sizes[drawn.row_indices] / sizes.sum())
    assert drawn.probabilities.min() > 0
    expected = 200_000 * sizes.reshape(20, -1).sum(axis=1) / sizes.sum()
    assert np.abs((np.bincount(drawn.row_indices // 2500, drawn.draw_counts) - expected) / np.sqrt(expected)).max() < 4


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_seed_repeats_the_fit(data, method):
    first = fqreg.fqr("y ~ f(X)", data, method=method.upper(), r=200).fit()
    assert str(first.seed) in str(first.summary())
    pd.testing.assert_frame_equal(
        fqreg.fqr("y ~ f(X)", data, method=method, r=200, seed=first.seed).fit().subsample, first.subsample
    )
    assert (
        not fqreg.fqr("y ~ f(X)", data, method=method, r=200, seed=first.seed + 1)
        .fit()
        .subsample.equals(first.subsample)
    )


def test_a_generator_is_a_seed(data):
    assert_same_fit(*(fit_model("y ~ f(X)", data, method="optL", seed=np.random.default_rng(5)) for _ in range(2)))


def test_r_of_at_least_n_fits_every_row_once(data):
    result = fit_model("y ~ f(X)", data, method="adaptive", r=600)
    assert_same_fit(result, fit_model("y ~ f(X)", data))
    assert result.subsample is None
    assert "every row was fitted once" in str(result.summary())


@pytest.mark.parametrize("method", METHODS[2:])
@pytest.mark.parametrize("formula", ["y ~ f(X) + age", "y ~ f(X) * g"])
def test_the_origin_of_the_curves_does_not_change_the_probabilities(formula, method):
    data = make_data(2000, curves="t3")
    plain, shifted = (
        fit_model(formula, {**data, "X": data["X"] + shift}, method=method).subsample for shift in (0, 273)
    )
    pd.testing.assert_frame_equal(plain, shifted, rtol=1e-5)


@pytest.fixture(scope="module")
def million():
    data = make_data(10**6, points=5)
    data["rare"] = (np.arange(10**6) % 50_000 == 7).astype(float)
    return {
        **data,
        "y": data["y"] + 3 * data["rare"],
        "level": pd.Categorical.from_codes(1 - data["rare"].astype(int), ["a", "b"]),
    }


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("term", "name", "truth"), [("level", "level[T.b]", -3), ("rare", "rare", 3)])
def test_a_level_of_20_rows_in_a_million_is_estimated(million, method, term, name, truth):
    result = fit_model(f"y ~ f(X) + age + {term}", million, 0.5, method, r=1000)
    # The median of 20 normal errors has a standard error of 0.28, resampling them adds to it, and 20 rows
    # measure it only roughly.
    assert 0.2 < result.bse[name] < 0.9
    assert abs(result.params[name] - truth) < 3 * result.bse[name]


def test_optimal_samplers_beat_uniform_on_heavy_tailed_curves():
    data = make_data(20_000, curves="t2")
    whole = fit_model("y ~ f(X) + age", data).beta()["estimate"]
    errors = {
        method: np.mean(
            [
                (fit_model("y ~ f(X) + age", data, method=method, r=500, seed=seed).beta()["estimate"] - whole) ** 2
                for seed in range(30)
            ]
        )
        for method in METHODS[1:]
    }
    assert max(errors["optL"], errors["optA"], errors["adaptive"]) < 0.7 * errors["uniform"]
