import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import rdata
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import fqreg
from tests.reference import assert_same_fit, fit_model, make_data, make_wide_frame, take_rows

R = Path(__file__).parents[1] / "r"
T = np.arange(21) * 10.0 + 850


def scalars(data):
    return {name: data[name] for name in ("y", "age", "g")}


def lists(data):
    return [None if np.isnan(row).any() else row.tolist() for row in data["X"]]


def named(pattern):
    return lambda data: make_wide_frame(data, [pattern.format(t) for t in T])


def multi_index(data):
    columns = {(name, ""): value for name, value in scalars(data).items()}
    return pd.DataFrame(columns | {("X", t): column for t, column in zip(T, data["X"].T, strict=True)})


def dataset(data):
    return xr.Dataset(
        {
            **{name: ("row", value) for name, value in scalars(data).items()},
            "X": (("nm", "row"), data["X"].T),
        },
        {"nm": T},
    )


def make_fdata_grid(curves):
    skfda = pytest.importorskip("skfda", reason="scikit-fda requires fdasrsf, which has no build for Python 3.15")
    return skfda.FDataGrid(curves, T)


LABELLED = {
    "X_850": named("X_{:g}"),
    "X.850": named("X.{:g}"),
    "X850": named("X{:g}"),
    "X_850.00": named("X_{:.2f}"),
    "X.850.nm": named("X.{:g}.nm"),
    "X.cca_850": named("X.cca_{:g}"),
    "padded names": named(" X_{:g} "),
    "shuffled columns": lambda data: named("X_{:g}")(data).sample(frac=1, axis=1, random_state=0),
    "nullable": lambda data: named("X_{:g}")(data).convert_dtypes(),
    "arrow dtypes": lambda data: named("X_{:g}")(data).convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda data: named("X_{:g}")(data).astype(object),
    "text": lambda data: named("X_{:g}")(data).map(str),
    "polars wide": lambda data: pl.from_pandas(named("X_{:g}")(data)),
    "arrow table": lambda data: pa.Table.from_pandas(named("X_{:g}")(data)),
    "record array": lambda data: named("X_{:g}")(data).to_records(),
    "frame in a dict": lambda data: {**data, "X": pd.DataFrame(data["X"], columns=[f"{t:g} nm" for t in T])},
    "descending": lambda data: {**data, "X": pd.DataFrame(data["X"][:, ::-1], columns=T[::-1])},
    "multi-index": multi_index,
    "xarray dataset": dataset,
    "xarray variable": lambda data: {**data, "X": xr.DataArray(data["X"], {"nm": T}, ("row", "nm"))},
    "FDataGrid": lambda data: {**data, "X": make_fdata_grid(data["X"])},
}
UNLABELLED = {
    "fortran": lambda data: {**data, "X": np.asfortranarray(data["X"])},
    "nested lists": lambda data: {name: value.tolist() for name, value in data.items()},
    "masked": lambda data: {**data, "X": np.ma.masked_equal(np.nan_to_num(data["X"], nan=-999), -999)},
    "column of arrays": lambda data: pd.DataFrame({**scalars(data), "X": list(data["X"])}),
    "column of lists": lambda data: pd.DataFrame({**scalars(data), "X": lists(data)}),
    "arrow lists": lambda data: pa.table({**scalars(data), "X": lists(data)}),
    "pandas arrow lists": lambda data: pa.table({**scalars(data), "X": lists(data)}).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "polars lists": lambda data: pl.DataFrame({**scalars(data), "X": lists(data)}),
    "polars arrays": lambda data: pl.DataFrame(data),
}


@pytest.mark.parametrize("name", [*LABELLED, *UNLABELLED])
def test_every_container_gives_the_same_fit(name, method):
    data = make_data()
    data["X"][7, 3] = data["age"][11] = np.nan
    container = {**LABELLED, **UNLABELLED}[name](data)
    result = fit_model("y ~ f(X) + age + g", container, method=method)
    expected = fit_model(f"y ~ f(X, {'t' if name in LABELLED else None}) + age + g", {**data, "t": T}, method=method)
    assert_same_fit(result, expected)
    np.testing.assert_allclose(result.predict(container), expected.fittedvalues, atol=1e-7)


@given(st.integers(0, 10**6), st.integers(3, 30), st.sampled_from(list(UNLABELLED)))
def test_the_container_never_matters_on_one_grid(seed, points, name):
    data = make_data(200, points, seed)
    assert_same_fit(
        fit_model("y ~ f(X) + g", UNLABELLED[name](data)), fit_model("y ~ f(X) + g", make_wide_frame(data)), 1e-5
    )


def test_a_memmap_and_small_dtypes(data, method, tmp_path):
    data["X"], data["age"], data["old"] = (
        np.round(data["X"] * 100),
        np.round(data["age"]),
        1.0 * (data["age"] > 50),
    )
    np.save(tmp_path / "X.npy", data["X"].astype(np.int16))
    small = {**data, "X": np.load(tmp_path / "X.npy", mmap_mode="r"), "age": data["age"].astype(np.float32)}
    small["old"] = pd.array(data["old"] > 0, dtype="boolean")
    assert_same_fit(*(fit_model("y ~ f(X) + old + I(age**6)", rows, method=method) for rows in (small, data)))


def test_rs_own_files():
    frame = rdata.read_rds(
        R / "frame.rds",
        constructor_dict={**rdata.conversion.DEFAULT_CLASS_MAP, "data.frame": lambda columns, _: columns},
    )
    formula = "y ~ f(X, range(21)) + visits + C(g, levels=['low', 'mid', 'high'])"
    result = fit_model(formula, frame)
    assert result.nobs == 148
    assert_same_fit(result, fit_model(formula, pd.read_csv(R / "written.csv")))


def round_trip_csv(frame, edit=str, **options):
    return pd.read_csv(io.StringIO(edit(frame.to_csv(**{"index": False, **options}))))


@pytest.mark.parametrize(
    "read",
    [
        lambda frame: round_trip_csv(frame, index=True),
        lambda frame: round_trip_csv(frame, lambda text: text.replace(",", ", ")),
        lambda frame: round_trip_csv(frame, lambda text: text.replace("\n", ",\r\n")),
        lambda frame: round_trip_csv(frame, lambda text: text + ",,,\n,,,\n"),
        lambda frame: round_trip_csv(frame, quoting=1),
    ],
)
def test_equivalent_file_formats_give_the_same_fit(data, read):
    assert_same_fit(fit_model("y ~ f(X) + age + g", read(make_wide_frame(data))), fit_model("y ~ f(X) + age + g", data))


def replace_cell(frame, column, value):
    return frame.assign(**{column: frame[column].astype(object).mask(frame.index == 4, value)})


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda frame: round_trip_csv(frame, sep=";"), "which is not in the data.*y;age"),
        (lambda frame: round_trip_csv(frame, decimal=","), "Column '.*' holds the text '-?\\d+,\\d+'"),
        (lambda frame: round_trip_csv(replace_cell(frame, "X_0.5", "<0.01")), "'X_0.5' holds the text '<0.01'"),
        (lambda frame: round_trip_csv(replace_cell(frame, "age", "unknown")), "'age' holds the text 'unknown'"),
        (lambda frame: round_trip_csv(replace_cell(frame, "g", "A")), "'g' has the labels 'A' and 'a'"),
        (
            lambda frame: round_trip_csv(pd.concat([frame, frame["X_0.5"].rename("X_0.50")], axis=1)),
            "0.5 more than once",
        ),
        (lambda frame: frame.rename(columns={"age": "Age"}), "Did you mean 'Age'"),
        (lambda frame: frame.rename(columns={"X_0.5": "x_0.5"}), "mix two styles.*'x_0.5'"),
        (lambda frame: frame.rename(columns={"X_0.5": "X.0.5"}), "mix two styles"),
        (lambda frame: frame.assign(X=1), "both 'X' and columns such as 'X_0'"),
        (lambda frame: frame.assign(X_2=np.nan), "column 'X_2' is empty"),
        (lambda frame: pd.concat([frame, frame["age"]], axis=1), "2 columns named 'age'"),
        (lambda frame: replace_cell(frame, "X_0.5", np.inf).infer_objects(), "'X_0.5' has an infinite value"),
        (lambda frame: replace_cell(frame, "age", -np.inf), "'age' has an infinite value"),
        (lambda frame: frame.to_numpy(), "data must be a DataFrame or a dict"),
        (lambda frame: {**frame[["y", "age", "g"]], "X": frame.drop(columns=["y", "g"])}, "column 'age' among"),
        (lambda frame: frame[:0], "no usable rows"),
    ],
)
def test_faulty_files_name_the_column(data, corrupt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_model("y ~ f(X) + age + g", corrupt(make_wide_frame(data)))


def test_curves_with_numbered_names_are_not_readings(data):
    assert_same_fit(fit_model("y ~ f(X)", {**data, "X2": data["X"], "X3": data["X"]}), fit_model("y ~ f(X)", data))


def test_a_header_that_read_csv_renamed_is_no_grid_point(data):
    frame = make_wide_frame(data, [f"X_{min(j, 19)}" for j in range(21)])
    with pytest.raises(ValueError, match=r"'X_19\.1'.*repeat"):
        fit_model("y ~ f(X)", round_trip_csv(frame))


@pytest.mark.parametrize(
    ("curve", "message"),
    [
        (np.ones((21, 600)), r"shape \(21, 600\).*600 rows"),
        (np.ones((600, 3, 2)), "must be 2-D"),
        (np.ones(600), "2-D"),
        (np.ones((600, 1)), "at least 2 readings"),
        ([np.ones(3 + (i == 9)) for i in range(600)], "one grid"),
        (np.tile(np.arange(5.0), (600, 1)), "same curve"),
    ],
)
def test_bad_shapes_are_named(data, curve, message):
    with pytest.raises(ValueError, match=message):
        fit_model("y ~ f(X)", {**data, "X": curve})


def test_argvals_may_descend_and_must_match(data, method):
    t = np.linspace(0, 1, 21) ** 2
    ascending = fit_model("y ~ f(X, t)", {**data, "t": t}, method=method)
    assert_same_fit(fit_model("y ~ f(X, t)", {**data, "X": data["X"][:, ::-1], "t": t[::-1]}, method=method), ascending)
    shuffled = make_wide_frame(data, [f"X_{j}" for j in range(21)]).sample(frac=1, axis=1, random_state=0)
    assert_same_fit(fqreg.fqr("y ~ f(X, t)", shuffled, 0.3, method, r=300, seed=1).fit(), ascending)
    with pytest.raises(ValueError, match="21 points; got 3"):
        fit_model("y ~ f(X, [1, 2, 3])", data)


class TestPivot:
    @pytest.fixture
    def long(self):
        data = take_rows(make_data(), slice(5))
        return pd.DataFrame({"id": np.repeat(list("abcde"), 21), "t": np.tile(T / 1000, 5), "X": data["X"].ravel()})

    def test_order_text_and_empty_rows_do_not_matter(self, long):
        messy = round_trip_csv(long.sample(frac=1, random_state=0), lambda text: text.replace(",", " , ") + ",,\n")
        table = fqreg.pivot_curves(messy, "id", "t", "X")
        assert list(table.index) == list("abcde")
        assert list(table.columns[:2]) == ["X_0.85", "X_0.86"]
        np.testing.assert_allclose(table, long["X"].to_numpy().reshape(5, 21))

    def test_absent_readings_are_nan_and_ids_may_be_several(self, long):
        table = fqreg.pivot_curves(long.assign(site=1, Z=2.0).drop(index=22), ["site", "id"], "t", ["X", "Z"])
        assert table.shape == (5, 42)
        assert table.isna().sum().sum() == 2
        assert np.isnan(table.loc[(1, "b"), "X_0.86"])

    @pytest.mark.parametrize(
        ("corrupt", "message"),
        [
            (lambda long: pd.concat([long, long[:1]]), "more than one reading.*'a'.*t=0.85"),
            (lambda long: replace_cell(long, "t", None), "'t' is missing"),
            (lambda long: replace_cell(long, "t", "noon"), "'t' holds the text 'noon'"),
            (lambda long: long.rename(columns={"t": "T"}), "Did you mean 'T'"),
        ],
    )
    def test_faults_are_named(self, long, corrupt, message):
        with pytest.raises(ValueError, match=message):
            fqreg.pivot_curves(corrupt(long), "id", "t", "X")
