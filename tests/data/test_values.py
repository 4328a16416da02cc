import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import threadpoolctl

import fqreg
from tests.reference import assert_same_fit, fit_model, make_data, make_wide_frame


@pytest.mark.parametrize("code", [-999, -9999, 99999, 1e20, np.float32(9.96921e36)])
@pytest.mark.parametrize("column", ["y", "age", "X_0.5"])
def test_a_missing_value_code_is_named_with_its_count(data, code, column):
    frame = make_wide_frame(data)
    frame.loc[[3, 70], column] = float(code)
    with pytest.raises(ValueError, match=rf"'{column}' holds the value .*count: 2"):
        fit_model("y ~ f(X) + age", frame)


def test_a_code_that_the_formula_or_subset_removes_is_accepted(data):
    data["age"][3] = -999
    assert fit_model("y ~ np.where(age == -999, np.nan, age)", data).nobs == 599
    assert fit_model("y ~ age", data, subset="age > 0").nobs == 599


@pytest.mark.parametrize("seed", range(5))
def test_heavy_tailed_curves_and_spiky_counts_are_accepted(seed):
    data, rng = make_data(2000, curves="t2", errors="cauchy", seed=seed), np.random.default_rng(seed)
    counts = np.minimum(rng.lognormal(3, 2, (2000, 21)).round() * (rng.random((2000, 21)) < 0.3), 9999)
    assert fit_model("y ~ f(X) + f(counts)", {**data, "counts": counts}).nobs == 2000


def test_a_totals_row_is_named_in_the_summary(data):
    frame = make_wide_frame(data).drop(columns="g")
    frame.loc["Total"] = frame.sum()
    assert "(by index label): Total." in " ".join(str(fit_model("y ~ f(X) + age", frame).summary()).split())
    assert "leverage" not in str(fit_model("y ~ f(X) + age", frame[:-1]).summary())


def test_unicode_spellings_are_one_level(data):
    site = np.where(np.arange(600) % 2, "Paris", np.where(np.arange(600) % 4, "Orle\u0301ans", "Orl\u00e9ans"))
    for column in (site, pd.Categorical(site)):
        assert len(fit_model("y ~ site", {**data, "site": column}).params) == 2


def test_ordered_categories_keep_their_order_on_arrow_and_dask(data):
    frame = pd.DataFrame(
        {"y": data["y"], "g": pd.Categorical(np.repeat(["low", "mid", "high"], 200), ["low", "mid", "high"], True)}
    )
    table = pa.Table.from_pandas(frame)
    for container in (table, table.to_pandas(types_mapper=pd.ArrowDtype), dd.from_pandas(frame, 3)):
        assert list(fit_model("y ~ g", container).params.index) == ["Intercept", "g[T.mid]", "g[T.high]"]


@pytest.mark.parametrize("container", [pl.DataFrame, pa.table, dict])
def test_64_bit_identifiers_with_a_null_stay_distinct(data, container):
    groups = [2**60 + index // 4 for index in range(599)] + [None]
    assert fit_model("y ~ 1", container({"y": data["y"], "g": groups}), groups="g").model.details["Clusters"] == "150"


def test_arrays_changed_in_place_raise_or_do_not_matter(data):
    expected, model = fit_model("y ~ f(X) + age", data, 0.5), fqreg.fqr("y ~ f(X) + age", data)
    data["y"][:], data["age"][:] = 0, 0
    assert_same_fit(model.fit(), expected)
    sampled = fqreg.fqr(
        "age ~ f(X)", {**data, "age": expected.fittedvalues + expected.resid}, method="optL", r=200
    ).fit()
    data["X"][7, 3] += 1
    for action in (model.fit, lambda: sampled.resid):
        with pytest.raises(ValueError, match="'X' was changed in place"):
            action()


def test_concurrent_fits_leave_the_blas_limits_unchanged():
    assert subprocess.run([sys.executable, "-m", __name__], check=False).returncode == 0


def _count_blas_threads():
    return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")


def _count_limited_blas_threads():
    with threadpoolctl.threadpool_limits(1, "blas"):
        return _count_blas_threads()


if __name__ == "__main__":
    # The test fixtures limit BLAS themselves, so this runs in its own process.
    initial_count = _count_blas_threads()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: fit_model("y ~ f(X)", make_data(seed=seed)), range(12)))
        assert _count_blas_threads() == initial_count
        assert pool.submit(_count_limited_blas_threads).result() == 1
