import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import fqreg
from tests.reference import assert_same_fit, fit_model, make_data

START = pd.Timestamp("2024-02-28")
LABEL_STYLES = {
    "number": float,
    "duration": lambda hours: pd.Timedelta(hours=hours),
    "timestamp": lambda hours: START + pd.Timedelta(hours=hours),
    "time": lambda hours: datetime.time(int(hours), int(60 * hours % 60)),
    "clock": lambda hours: f"{int(hours)}:{int(60 * hours % 60):02}",
    "meridiem": lambda hours: (START + pd.Timedelta(hours=hours)).strftime("%I:%M %p"),
    "iso": lambda hours: (START + pd.Timedelta(hours=hours)).isoformat(),
    "unit": lambda hours: f"{hours} cm-1",
}
CONTAINERS = {
    "frame": lambda y, curves, labels: {"y": y, "X": pd.DataFrame(curves, columns=labels)},
    "multi_index": lambda y, curves, labels: pd.concat(
        {"X": pd.DataFrame(curves, columns=labels), "y": pd.DataFrame({"": y})}, axis=1
    ),
    "wide": lambda y, curves, labels: pd.DataFrame(curves, columns=[f"X_{label}" for label in labels]).assign(y=y),
    "polars": lambda y, curves, labels: pl.DataFrame(
        {"y": y, **{f"X_{label}": column for label, column in zip(labels, curves.T, strict=True)}}
    ),
    "arrow": lambda y, curves, labels: pa.table(
        {"y": y, **{f"X_{label}": column for label, column in zip(labels, curves.T, strict=True)}}
    ),
    "xarray": lambda y, curves, labels: xr.Dataset({"y": ("row", y), "X": (("t", "row"), curves.T)}, {"t": labels}),
    "pivot": lambda y, curves, labels: fqreg.pivot_curves(
        pd.DataFrame(curves, columns=labels).reset_index().melt("index", value_name="X"), "index", "variable", "X"
    ).assign(y=y),
}
HOURS = np.array([0, 0.5, 1, 2.5, 4, 9, 10, 13.5, 20, 23])
DATA = make_data(200, points=10)


@settings(max_examples=120)
@given(st.sampled_from(list(LABEL_STYLES)), st.sampled_from(list(CONTAINERS)), st.permutations(range(10)))
def test_every_container_and_label_style_gives_the_same_fit(style, container, order):
    data = CONTAINERS[container](
        DATA["y"], DATA["X"][:, order], [LABEL_STYLES[style](hours) for hours in HOURS[order].tolist()]
    )
    result, expected = fit_model("y ~ f(X)", data), fit_model("y ~ f(X, t)", {**DATA, "t": HOURS})
    np.testing.assert_allclose(result.beta()["t"], HOURS)
    assert_same_fit(result, expected)


def fit_columns(names, formula="y ~ f(X)", **namespace):
    data = make_data(200, points=len(names))
    return fit_model(formula, pd.DataFrame(data["X"], columns=names).assign(y=data["y"]), namespace=namespace)


DAYS = pd.date_range("2020-11-20", periods=70)
MINUTES = pd.date_range("2020-01-01 08:00", periods=40, freq="5min")


@pytest.mark.parametrize(
    "labels",
    [
        DAYS.strftime("%m%d"),
        DAYS[:20].strftime("%m%d"),
        DAYS.strftime("%Y%j"),
        pd.date_range("2020-03", periods=15, freq="MS").strftime("%Y.%m"),
        pd.date_range("2020-10", periods=30, freq="W").strftime("%G%V"),
        MINUTES.strftime("%H%M%S"),
        [22, 23, 0, 1, 2, 3, 4],
        DAYS.strftime("%Y_%m_%d"),
    ],
)
def test_coded_dates_and_times_need_argvals(labels):
    names = [f"X_{label}" for label in labels]
    with pytest.raises(ValueError, match="argvals"):
        fit_columns(names)
    band = fit_columns(names, "y ~ f(X, argvals=t)", t=np.arange(len(names))).beta()
    assert np.corrcoef(band["estimate"], fqreg.datasets.true_beta(band["t"] / band["t"].max()))[0, 1] > 0.8


def test_clock_labels_continue_past_midnight():
    assert fit_columns([f"X_{hour % 24}:00" for hour in range(21, 31)]).beta()["t"].tolist() == list(range(21, 31))


@pytest.mark.parametrize("labels", [["Apr", "Aug", "Dec", "Feb", "Jan"], ["d2_h1", "d1_h2", "d1_h1", "d2_h2", "d3_h1"]])
def test_unreadable_labels_out_of_order_need_argvals(labels):
    with pytest.raises(ValueError, match="argvals"):
        fit_model("y ~ f(X)", {"y": DATA["y"], "X": pd.DataFrame(DATA["X"][:, :5], columns=labels)})


@pytest.mark.parametrize("stray", ["X1101_25", "X1e.04"])
def test_a_column_with_the_prefix_is_named_and_not_left_out(stray):
    with pytest.raises(ValueError, match=stray):
        fit_columns([*(f"X{1100 + step}" for step in range(9)), stray])


def test_a_scalar_is_not_taken_as_a_reading():
    with pytest.raises(ValueError, match="scalar 'X2' is also a reading"):
        fit_columns([*(f"X{point}" for point in range(850, 860)), "X2"], "y ~ f(X) + X2")


def test_argvals_follow_descending_columns_or_raise():
    grid = np.linspace(7497.96, 599.76, 10)
    names = [f"X{point:.1f}" for point in grid]
    np.testing.assert_allclose(
        fit_columns(names, "y ~ f(X, t)", t=grid).params, fit_columns(names).params, rtol=0.01, atol=1e-6
    )
    with pytest.raises(ValueError, match="argvals is ambiguous"):
        fit_columns(names, "y ~ f(X, t)", t=1e7 / grid)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame(DATA["X"], columns=range(900, 910)).assign(y=1.0), r"'900' to '909'.*data.rename"),
        (pd.DataFrame(), "empty"),
        (pd.DataFrame(DATA["X"][:0]).add_prefix("X_").assign(y=1.0), "it is empty"),
        ({"y": np.r_[1, np.full(199, np.nan)], "X": DATA["X"]}, "one usable row.*'y' is missing in 199"),
    ],
)
def test_errors_name_the_cause(data, message):
    with pytest.raises(ValueError, match=message):
        fit_model("y ~ f(X)", data)


def test_pivot_merges_times_within_rounding_and_names_unshared_times():
    long = pd.DataFrame({"id": [1, 1, 2, 2], "t": [0, 0.3, 0, 0.1 + 0.2], "x": [1.0, 2, 3, 4]})
    assert list(fqreg.pivot_curves(long, "id", "t", "x")) == ["x_0", "x_0.3"]
    with pytest.raises(ValueError, match=r"share no grid.*collect_curves"):
        fqreg.pivot_curves(pd.DataFrame({"id": np.arange(200) // 4, "t": DATA["age"], "x": DATA["y"]}), "id", "t", "x")


def test_xarray_dimension_names_are_remembered():
    data = xr.Dataset({"y": ("row", DATA["y"]), "X": (("t", "row"), DATA["X"].T)})
    result = fit_model("y ~ f(X)", data)
    np.testing.assert_allclose(result.predict(data.drop_vars("y").isel(row=slice(10))), result.fittedvalues[:10])


def test_periodic_grid_adds_a_step_unless_the_curve_is_closed():
    hours = {"y": DATA["y"], "X": pd.DataFrame(DATA["X"])}
    expected = fit_model("y ~ f(X, periodic=True, domain=(0, 10))", hours)
    assert_same_fit(fit_model("y ~ f(X, periodic=True)", hours), expected)
    assert_same_fit(fit_model("y ~ f(X, periodic=True, domain=(0, 10))", DATA), expected)
    closed = {"y": DATA["y"], "X": pd.DataFrame(np.column_stack([DATA["X"], DATA["X"][:, 0]]))}
    assert_same_fit(fit_model("y ~ f(X, k=10, periodic=True)", closed), expected)


def test_two_domains_of_one_curve_are_two_terms(data):
    assert list(fit_model("y ~ f(X, domain=(0, .5)) + f(X, domain=(.5, 1))", data).edf.index) == [
        "X[0, 0.5]",
        "X[0.5, 1]",
    ]
