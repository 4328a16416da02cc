import os
import pickle
import signal
import sys
import tracemalloc
from itertools import pairwise
from uuid import uuid4

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import fqreg
from fqreg.data.dask_source import DaskFrameSource
from fqreg.rows import dask_partitions
from tests.reference import METHODS, assert_same_fit, fit_model, integrate_basis, make_data, make_wide_frame

FORMULA = "y ~ f(X, k=8) + center(age) + g"


def make_partitions(parts):
    return dd.from_map(lambda number: parts[number], range(len(parts)), meta=parts[0][:0])


@pytest.fixture(scope="module")
def edge_case_data():
    """Sorted by y, with an empty partition, an all-missing one, and a level in one partition only."""
    frame = make_wide_frame(make_data(30_000, points=11)).sort_values("y", ignore_index=True)
    frame = frame.assign(w=1 + np.arange(30_000) % 3, block=np.arange(30_000) * 7 % 500)
    frame.loc[20_000:20_300:3, "g"] = "late"
    frame.loc[:99, ["g", "age"]] = np.nan
    frame.loc[::50, "X_0.5"] = np.nan
    edges = [0, 0, 100, 9000, 19_000, 19_000, 25_000, 30_000]
    return frame, make_partitions([frame[a:b] for a, b in pairwise(edges)])


@pytest.fixture
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", [{}, {"weights": "w", "groups": "block", "loss": "smooth"}])
def test_every_method_gives_the_in_memory_fit(edge_case_data, method, options):
    expected, actual = (fit_model(FORMULA, data, [0.3, 0.6], method, r=1000, **options) for data in edge_case_data)
    assert_same_fit(actual[0.6], expected[0.6], 1e-4)
    assert actual.test_equal("X").pvalue == pytest.approx(expected.test_equal("X").pvalue, rel=1e-3)
    assert actual[0.3].prsquared == pytest.approx(expected[0.3].prsquared)
    if method != "full":
        pd.testing.assert_frame_equal(actual.subsample, expected.subsample)


def test_results_for_each_row_stay_lazy(edge_case_data):
    frame, lazy = edge_case_data
    result = fit_model("y ~ f(X) + s(age) + g", lazy, method="optL")
    assert all(isinstance(each, dd.Series) for each in (result.fittedvalues, result.resid, result.predict(lazy)))
    pd.testing.assert_series_equal(result.predict(lazy).compute(), result.predict(frame))
    np.testing.assert_allclose(result.resid.compute(), frame.y - result.predict(frame), atol=1e-12)
    np.testing.assert_allclose(*(result.get_prediction(data).summary_frame() for data in edge_case_data))
    assert result.score(lazy) == pytest.approx(result.score(frame))
    assert np.mean(result.plot_diagnostics().axes[0].lines[1].get_ydata()) == pytest.approx(0.3, abs=0.05)
    assert str(pickle.loads(pickle.dumps(result)).summary()) == str(result.summary())


def test_arrays_and_list_columns(data, method):
    expected = fit_model(
        "y ~ f(X, t) + age + g", {**data, "t": np.linspace(0, 1, 21)}, method=method, weights=data["age"]
    )
    arrays = {**data, "X": da.from_array(data["X"], (170, 8)), "y": da.from_array(data["y"], 250)}
    result = fit_model(
        "y ~ f(X, t) + age + g", {**arrays, "t": np.linspace(0, 1, 21)}, method=method, weights=data["age"]
    )
    assert_same_fit(result, expected)
    pd.testing.assert_series_equal(result.fittedvalues.compute(), expected.fittedvalues)
    with dask.config.set({"dataframe.convert-string": False}):
        lists = dd.from_pandas(pd.DataFrame({**data, "X": list(data["X"])}), 4)
        assert_same_fit(fit_model("y ~ f(X) + age + g", lists, method=method, weights="age"), expected)


def test_sums_over_many_partitions_are_those_in_memory(data):
    tables = DaskFrameSource(dd.from_pandas(make_wide_frame(data), 40)).tables
    rows, total = tables.sum_partitions(lambda _, table: (len(table["y"]), table["y"].sum()), range(40))
    assert (rows, total) == (600, pytest.approx(data["y"].sum()))


def test_errors_name_their_partition(data):
    frame = make_wide_frame(data)

    def read(number):
        if number == 2:
            raise OSError("bad magic bytes")
        return frame

    with pytest.raises(OSError, match=r"partition 2 .*bad magic"):
        fit_model("y ~ f(X)", dd.from_map(read, range(4), meta=frame[:0]))
    with pytest.raises(ValueError, match="In partition 1: 'age' has an infinite"):
        fit_model("y ~ age", make_partitions([frame, frame.assign(age=np.inf)]))
    with pytest.raises(ValueError, match="depends on other rows"):
        fit_model("y ~ I(age - age.mean())", make_partitions([frame, frame]))


def test_a_cluster_gives_the_same_fits_even_if_a_worker_dies(edge_case_data, client, tmp_path):
    frame, lazy = edge_case_data
    fixed = "y ~ f(X, k=8, lam=0.01) + age + g"
    assert fit_model(fixed, lazy).objective == pytest.approx(fit_model(fixed, frame).objective, rel=1e-10)
    with dask.config.set(scheduler="synchronous"):
        expected = fit_model(fixed, lazy, method="optA")

    def read_or_die(part, directory=str(tmp_path)):
        reads = len(os.listdir(directory))
        open(f"{directory}/{reads}", "w").close()
        if reads == 14:
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    before = set(client.run(os.getpid).values())
    assert_same_fit(fit_model(fixed, lazy.map_partitions(read_or_die, meta=frame[:0]), method="optA"), expected, 1e-9)
    assert set(client.run(os.getpid).values()) != before


def test_a_memmap_is_fitted_without_holding_its_design(tmp_path):
    data = make_data(600_000, points=30)
    np.save(tmp_path / "X.npy", data["X"])
    tracemalloc.start()
    result = fqreg.fqr("y ~ f(X)", {**data, "X": np.load(tmp_path / "X.npy", mmap_mode="r")}).fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.9 * data["X"].nbytes
    assert_same_fit(result, fqreg.fqr("y ~ f(X)", data).fit())


@pytest.fixture
def large(monkeypatch):
    """Rows with a cached sample, sorted by y, in partitions of very different sizes. Reads are counted."""
    monkeypatch.setattr("fqreg.design.design.MAX_UNCACHED_ROW_COUNT", 300_000)
    monkeypatch.setattr("fqreg.data.cached_samples._MAX_KEYED_FRACTION", 0.1)
    frame = make_wide_frame(make_data(400_000, points=11, curves="t3")).sort_values("y", ignore_index=True)
    frame["w"], frame["X_0.5"] = 1.0 + frame.index % 3, frame["X_0.5"].mask(frame.index % 50 == 0)
    frame["cluster"] = frame.index % 997
    edges, reads = [0, 0, 500, *range(10_000, 240_000, 20_000), 400_000], []

    def read(number, _):
        reads.append(edges[number + 1] - edges[number])
        return frame[edges[number] : edges[number + 1]]

    # Dask reuses an expression with an equal token, whose reads an earlier test would count.
    return frame, dd.from_map(read, range(len(edges) - 1), args=[uuid4().hex], meta=frame[:0]), reads


@pytest.mark.parametrize("method", METHODS[2:])
def test_a_sample_of_large_data_takes_two_passes_and_has_the_right_weights(large, method):
    frame, lazy, reads = large
    formula = "y ~ f(X, k=8, lam=0.01) + age + g"
    reads.clear()
    result = fit_model(formula, lazy, method=method, r=4000, weights="w")
    assert 2 <= sum(reads) / len(frame) < 2.5
    drawn, usable = result.subsample, frame.dropna()
    inflation = drawn["count"] / (4000 * drawn["prob"])
    assert drawn["count"].sum() == 4000
    refit = fit_model(formula, frame.loc[drawn.index], weights=inflation * frame["w"][drawn.index])
    np.testing.assert_allclose(result.params, refit.params, atol=1e-6)
    # Weighted back, the draws count the rows in each fifth of the data.
    counted = inflation.groupby(drawn.index // 80_000).sum()
    np.testing.assert_allclose(counted, usable.groupby(usable.index // 80_000).size(), rtol=0.2)


def test_large_data_is_drawn_by_theorem_5(large):
    frame, lazy, _ = large
    drawn = fit_model("y ~ f(X, k=8) - 1", lazy, method="optL", r=50_000).subsample
    usable = frame.dropna()
    norms = np.linalg.norm(integrate_basis(usable.filter(like="X_").to_numpy(), np.linspace(0, 1, 11), 8), axis=1)
    expected = pd.Series(norms / norms.sum(), usable.index)
    np.testing.assert_allclose(drawn["prob"], expected[drawn.index], rtol=1e-9)
    for cells in (pd.qcut(expected, 20, labels=False), expected.index.to_series() // 5000):
        means = 50_000 * expected.groupby(cells).sum()
        assert np.abs((drawn["count"].groupby(cells).sum() - means) / np.sqrt(means)).max() < 4


@pytest.mark.parametrize("method", METHODS[2:])
def test_a_seed_draws_the_same_rows_however_large_data_is_partitioned(large, method):
    frame, uneven, _ = large
    formula = "y ~ f(X, k=8) + center(age) + g"
    expected = fit_model(formula, uneven, method=method, r=2000)
    for partition_count in (1, 7):
        actual = fit_model(formula, dd.from_pandas(frame, partition_count), method=method, r=2000)
        pd.testing.assert_frame_equal(actual.subsample, expected.subsample, rtol=1e-6)
        assert_same_fit(actual, expected, 1e-4)
    assert not fit_model(formula, uneven, method=method, r=2000, seed=2).subsample.index.equals(
        expected.subsample.index
    )


@pytest.mark.parametrize("distinct_count", [300, 200_000])
def test_duplicate_rows_do_not_make_a_draw_depend_on_the_partitions(large, distinct_count):
    frame = large[0].iloc[np.minimum(np.arange(400_000), distinct_count)[::-1] + 1].reset_index(drop=True)
    frame["y"] = np.random.default_rng(0).normal(size=len(frame))
    expected = fit_model("y ~ f(X, k=8)", dd.from_pandas(frame, 3), method="optL").subsample
    actual = fqreg.subsample("~ f(X, k=8)", dd.from_pandas(frame.drop(columns="y"), 11), 300, seed=1)
    assert list(actual.rows) == list(expected.index)


@pytest.mark.parametrize("distinct_count", [3650, 200_000])
def test_repeated_predictors_in_sorted_data_get_a_uniform_pilot_sample(large, distinct_count):
    rng = np.random.default_rng(0)
    x = rng.integers(distinct_count, size=400_000) / distinct_count
    frame = pd.DataFrame({"x": x, "y": x + rng.normal(size=400_000)}).sort_values("y", ignore_index=True)
    actual, expected = (
        fit_model("y ~ x", data, 0.05, "adaptive", r=2000) for data in (dd.from_pandas(frame, 40), frame)
    )
    assert_same_fit(actual, expected)


def test_a_sampler_keeps_few_curves_of_a_small_source():
    curves = da.random.default_rng(0).normal(size=(20_000, 500), chunks=(1000, -1))
    tracemalloc.start()
    model = fqreg.fqr("y ~ f(X)", {"X": curves, "y": curves[:, 0]}, method="optL")
    retained = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained < 0.2 * curves.nbytes, model


def test_a_sampler_that_takes_every_row_gives_the_full_fit(large):
    frame, lazy, _ = large
    actual, expected = fit_model("y ~ age", lazy, method="optL", r=10**6), fit_model("y ~ age", frame)
    assert_same_fit(actual, expected)


@pytest.mark.parametrize("options", [{"weights": "w"}, {"groups": "cluster"}])
def test_the_exact_fit_with_observed_scores_takes_three_passes(large, options):
    frame, lazy, reads = large
    formula = "y ~ f(X, k=8, lam=0.01) + age + g"
    reads.clear()
    actual, expected = fit_model(formula, lazy, **options), fit_model(formula, frame, **options)
    assert 3 <= sum(reads) / len(frame) < 3.1
    assert actual.objective == pytest.approx(expected.objective, rel=1e-11)
    np.testing.assert_allclose(actual.bse, expected.bse, rtol=0.1)


@pytest.mark.parametrize(("frequency", "expected_count"), [(0, 40), (14, 50)])
def test_a_basis_is_enlarged_before_the_second_pass(monkeypatch, frequency, expected_count):
    monkeypatch.setattr("fqreg.design.design.MAX_UNCACHED_ROW_COUNT", 300_000)
    # These two limits allow for a sketch as small as this one.
    monkeypatch.setattr("fqreg.solvers.preprocessing._MAX_CACHED_FRACTION", 0.6)
    monkeypatch.setattr("fqreg.estimation.smoothing_selection._HESSIAN_UPDATE_TOLERANCE", 0.1)
    rng, reads = np.random.default_rng(0), []
    curves = rng.normal(size=(400_000, 50)).cumsum(axis=1)
    signal = np.trapezoid(curves * np.cos(2 * np.pi * frequency * np.linspace(0, 1, 50)), axis=1)
    data = {"X": curves, "y": signal + rng.normal(size=400_000)}
    lazy = da.from_array(curves, (50_000, -1), name=False).map_blocks(
        lambda block: reads.append(len(block)) or block, meta=curves[:0]
    )
    result = fit_model("y ~ f(X) - 1", {**data, "X": lazy}, 0.5)
    assert len(result.params) == expected_count
    assert 2 <= sum(reads) / 400_000 < 2.4
    expected = fit_model(f"y ~ f(X, k={expected_count}, lam={result.lam['X']}) - 1", data, 0.5)
    assert result.objective == pytest.approx(expected.objective, rel=1e-10)


@pytest.mark.parametrize("tau", [0.1, 0.5])
def test_the_exact_fit_of_independent_rows_takes_two_passes(large, tau):
    frame, lazy, reads = large
    formula = "y ~ f(X, k=8, lam=0.01) + age + g"
    reads.clear()
    actual, expected = fit_model(formula, lazy, tau), fit_model(formula, frame, tau)
    assert 2 <= sum(reads) / len(frame) < 2.1
    assert actual.objective == pytest.approx(expected.objective, rel=1e-11)
    np.testing.assert_allclose(actual.bse, expected.bse, rtol=0.1)


def test_the_fit_is_exact_if_the_sketch_is_too_inaccurate(large, monkeypatch):
    monkeypatch.setattr("fqreg.solvers.preprocessing._SKETCH_ERROR_MARGIN", 0.01)
    frame, lazy, reads = large
    formula = "y ~ f(X, k=8, lam=0.01) + age + g"
    reads.clear()
    assert fit_model(formula, lazy).objective == pytest.approx(fit_model(formula, frame).objective, rel=1e-11)
    assert sum(reads) > 2.5 * len(frame)


def test_a_level_absent_from_the_cached_sample_is_still_drawn(large):
    frame, lazy, _ = large
    rare = lazy.assign(rare=(lazy["y"] == frame["y"][123_457]).astype(str))
    assert 123_457 in fit_model("y ~ f(X, k=8) + C(rare)", rare, method="optL", r=1000).subsample.index


@pytest.mark.parametrize("on_cluster", [False, True])
def test_progress_counts_each_partition(data, request, capsys, monkeypatch, on_cluster):
    if on_cluster:
        request.getfixturevalue("client")
    seen = []
    monkeypatch.setattr(dask_partitions, "report_block_progress", lambda *report: seen.append(report))
    model = fqreg.fqr("y ~ f(X)", dd.from_pandas(make_wide_frame(data), 3))
    assert_same_fit(model.fit(progress=True), model.fit(progress=False))
    assert seen == [(1, 3), (2, 3), (3, 3)]
    assert "fqreg" in capsys.readouterr().err


def test_fitted_values_align_with_partitions_that_repeat_index_labels(data, tmp_path):
    for index in range(6):
        make_wide_frame(data)[100 * index : 100 * (index + 1)].to_csv(tmp_path / f"{index}.csv", index=False)
    frame = dd.read_csv(tmp_path / "*.csv")
    result = fit_model("y ~ age", frame)
    actual = frame.assign(fitted=result.fittedvalues, predicted=result.predict(frame)).compute()
    for column in ("fitted", "predicted"):
        np.testing.assert_allclose(actual[column], result.params["Intercept"] + result.params["age"] * actual["age"])


def test_a_row_order_that_changes_between_passes_raises(data):
    shuffled = dd.from_pandas(make_wide_frame(data), 2).map_partitions(lambda part: part.sample(frac=1))
    with pytest.raises(ValueError, match=r"changed between two passes.*persist"):
        fit_model("y ~ f(X)", shuffled, method="optL")


def test_a_sample_drawn_on_dask_verifies_its_rows(data):
    frame = make_wide_frame(data)
    sample = fqreg.subsample("~ f(X) + age", dd.from_pandas(frame, 3), 200, seed=0)
    assert fqreg.fqr("y ~ f(X) + age", frame, sample=sample).fit().model.distinct == len(sample.rows)
    with pytest.raises(ValueError, match="drawn from other rows"):
        fqreg.fqr("y ~ f(X) + age", frame[::-1].reset_index(drop=True), sample=sample)


def test_an_empty_partition_with_a_stateful_transform_and_no_distributed(data, monkeypatch):
    frame = make_wide_frame(data)
    monkeypatch.delitem(sys.modules, "distributed")
    result = fqreg.fqr("y ~ bs(age, df=4)", make_partitions([frame[:0], frame[:300], frame[300:]])).fit(progress=True)
    assert_same_fit(result, fit_model("y ~ bs(age, df=4)", frame, 0.5))


def test_arrays_that_slice_one_source_read_it_once_in_each_pass(data):
    matrix, reads = np.column_stack([data["y"], data["X"]]), []
    source = da.from_array(matrix, (200, -1)).map_blocks(
        lambda block: reads.append(len(block)) or block, meta=matrix[:0]
    )
    reads.clear()
    fqreg.fqr("y ~ f(X)", {"y": source[:, 0], "X": source[:, 1:]})
    assert sum(reads) == 600 + 200
