import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import fqreg
from tests.reference import METHODS, fit_model, make_data, make_wide_frame


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tau": 25}, "between 0 and 1; got 25.*0.25"),
        ({"tau": 0}, "between 0 and 1"),
        ({"tau": np.nan}, "between 0 and 1"),
        ({"tau": "0.5"}, "tau must be a number"),
        ({"tau": []}, "tau must hold"),
        ({"tau": [0.5, 0.5]}, "twice"),
        ({"method": "optl "}, "'optL', 'optA', 'adaptive'; got 'optl '"),
        ({"method": "optL", "r": 5}, "r must be.*at least 20"),
        ({"method": "optL", "r": 100.5}, "whole number"),
        ({"seed": -1}, "seed must be"),
        ({"loss": "huber"}, "'check', 'smooth'"),
        ({"missing": "none"}, "'drop', 'raise'"),
        ({"cov_type": "robust"}, "'corrected', 'asymptotic', 'bootstrap'"),
        ({"weights": -np.ones(600)}, "weights must be 0 or more"),
        ({"weights": np.ones(5)}, "weights.* has 5 rows"),
        ({"weights": np.zeros(600)}, "600 have zero weight"),
        ({"weights": "wt"}, "'wt', which is not in the data"),
        ({"freq_weights": np.full(600, 1.5)}, "whole numbers.*1.5"),
        ({"sample": [1, 2]}, "fqreg.subsample"),
    ],
)
def test_bad_arguments_are_named(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_model("y ~ f(X) + age", data, **options)


@pytest.mark.parametrize("method", METHODS)
def test_the_callers_data_is_untouched(data, method):
    data["X"][3, 4] = data["age"][5] = np.nan
    frame = make_wide_frame(data)
    before = copy.deepcopy(data), frame.copy()
    for container in (data, frame):
        fit_model("y ~ f(X, gaps='interpolate') + center(age) + g", container, method=method, weights="age").summary()
    np.testing.assert_equal(data, before[0])
    pd.testing.assert_frame_equal(frame, before[1])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cov_type", ["corrected", "asymptotic", "bootstrap"])
def test_every_kind_of_term_works_with_every_method_and_covariance(method, cov_type):
    data = {
        **make_data(700, points=9),
        "Z": make_data(700, points=12, seed=1)["X"],
        "u": np.random.default_rng(3).normal(size=700),
    }
    formula = "y ~ f(X, gaps='interpolate') * g + f(Z, periodic=True, domain=(0, 1.1), k=6):u + s(age, k=5)"
    result = fit_model(formula, data, 0.5, method, cov_type, r=500)
    labels = ["X", "X:g[T.b]", "X:g[T.c]", "Z:u", "s(age)"]
    assert list(result.edf.index) == list(result.lam.index) == labels
    assert all(label in str(result.summary()) for label in labels)
    assert len(result.plot().axes) == 5
    np.testing.assert_allclose(result.predict(data), result.fittedvalues)
    assert result.test_curve("X").pvalue < 1e-4
    assert (result.bse > 0).all()


@pytest.mark.parametrize(("method", "bytes_a_row"), [("full", 1.5 * 8 * 22), ("optL", 64)])
def test_memory_beyond_the_input_is_bounded(method, bytes_a_row):
    data = fqreg.datasets.simulate(10**6, points=30, seed=0)
    fit_model("y ~ f(X, k=20) + age", data[:1000], method=method)
    tracemalloc.start()
    fit_model("y ~ f(X, k=20) + age", data, method=method, r=None).summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < bytes_a_row * 10**6
