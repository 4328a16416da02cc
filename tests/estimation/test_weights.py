import numpy as np
import pytest

from tests.reference import METHODS, assert_same_fit, fit_model, take_rows


@pytest.mark.parametrize("loss", ["check", "smooth"])
@pytest.mark.parametrize("groups", [None, "block"])
def test_frequency_weights_equal_repeated_rows(data, loss, groups):
    counts = np.random.default_rng(0).integers(0, 4, 600)
    data["block"] = np.arange(600) // 10
    repeated = fit_model("y ~ f(X) + age", take_rows(data, np.repeat(np.arange(600), counts)), loss=loss, groups=groups)
    weighted = fit_model("y ~ f(X) + age", data, loss=loss, groups=groups, freq_weights=counts)
    assert_same_fit(weighted, repeated)
    assert weighted.prsquared == pytest.approx(repeated.prsquared)


@pytest.mark.parametrize("method", METHODS[1:])
def test_frequency_weights_equal_repeated_rows_in_distribution(data, method):
    counts = np.random.default_rng(0).integers(1, 6, 600)
    repeated = take_rows(data, np.repeat(np.arange(600), counts))
    errors = [
        np.mean(
            [
                fit_model("y ~ f(X, k=6, lam=0)", rows, method=method, r=1000, seed=seed, **options).bse
                for seed in range(20)
            ]
        )
        for rows, options in ((data, {"freq_weights": counts}), (repeated, {}))
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_the_scale_of_weights_does_not_matter(data, method):
    weights = np.random.default_rng(0).lognormal(0, 0.5, 600)
    assert_same_fit(*(fit_model("y ~ f(X) + age", data, method=method, weights=weights * scale) for scale in (1, 1e6)))
