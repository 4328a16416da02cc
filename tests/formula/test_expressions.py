import subprocess
import sys
import time
import types
import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fqreg
from tests.reference import fit_model, make_data, make_wide_frame

FRAME = make_wide_frame(make_data(200, points=6))
TERMS = [
    *("I(age - age.mean())", "I(age > age.median())", "I(age / np.max(age))", "age.clip(upper=age.quantile(0.9))"),
    *("np.digitize(age, age.quantile([0.3, 0.6]))", "center(np.log(age)) * g", "poly(age, 2)", "ns(age, 3)", "s(age)"),
    *("f(X, deriv=1)", "f(np.abs(X))", "f(X, presmooth='fpca')", "re(g)", "te(age, I(age % 7))", "f(X) + offset(age)"),
]


@settings(max_examples=60)
@given(st.sampled_from(TERMS), st.lists(st.integers(0, 199), min_size=1, max_size=8))
def test_predict_on_any_rows_equals_those_rows_of_predict(term, rows):
    result = fit_model(f"y ~ {term}", FRAME)
    np.testing.assert_allclose(result.predict(FRAME.iloc[rows]), result.fittedvalues.iloc[rows], atol=1e-9)


def subtract_minimum(values):
    return values - values.min()


@pytest.mark.parametrize(
    "term", ["age.rank()", "pd.qcut(age, 3)", "age.cumsum()", "subtract_minimum(age)", "FRAME.age"]
)
def test_a_term_that_depends_on_other_rows_cannot_predict(term, tmp_path):
    result = fqreg.fqr(f"y ~ {term}", FRAME).fit()
    with pytest.raises(ValueError, match="depends on other rows"):
        result.predict(FRAME[:3])
    result.save(tmp_path / "fit.fqr")
    with zipfile.ZipFile(tmp_path / "fit.fqr") as archive:
        assert max(entry.file_size for entry in archive.infolist() if entry.filename.endswith("npy")) < 8 * len(FRAME)


@pytest.mark.parametrize("term", ["I(age - age.min())", "subtract_minimum(age)", "age.rank()"])
def test_a_term_that_depends_on_other_rows_raises_on_dask(term):
    with pytest.raises(ValueError, match="depends on other rows"):
        fqreg.fqr(f"y ~ {term}", dd.from_pandas(FRAME, 2))


def test_constants_are_stored_and_a_changed_function_raises():
    settings, unit = types.SimpleNamespace(power=2), [10]

    def rescale(age):
        return age / unit[0]

    stored, calling = fqreg.fqr("y ~ I(age ** settings.power)", FRAME).fit(), fqreg.fqr("y ~ rescale(age)", FRAME).fit()
    settings.power, unit[0] = 3, 20
    np.testing.assert_allclose(stored.predict(FRAME), stored.fittedvalues)
    with pytest.raises(ValueError, match=r"rescale\(age\) gives other values"):
        calling.predict(FRAME)


def test_own_functions_take_precedence_but_modules_do_not():
    own = fqreg.fqr("y ~ poly(age)", FRAME, namespace={"poly": np.sqrt}).fit()
    np.testing.assert_allclose(own.params, fqreg.fqr("y ~ np.sqrt(age)", FRAME).fit().params)
    assert list(fqreg.fqr("y ~ re(g)", FRAME, namespace={"re": types}).fit().edf.index) == ["re(g)"]


def test_dot_expands_to_scalars_and_curves_but_not_weights():
    assert fqreg.fqr("y ~ .", FRAME.assign(w=2), weights="w").fit().model.formula == "y ~ age + g + f(X)"


@pytest.mark.parametrize(
    ("formula", "change", "expected"),
    [
        ("y ~ age", ". ~ . + g", "y ~ age + g"),
        ("y ~ age + g - 1", "~ . - g", "y ~ age - 1"),
        ("y ~ age", "np.abs(.) ~ . * g", "np.abs((y)) ~ age + g + age:g"),
    ],
)
def test_update_formula_keeps_the_data_and_options(formula, change, expected):
    updated = fit_model(formula, FRAME, weights="age").update_formula(change)
    assert updated.model.formula == expected
    pd.testing.assert_series_equal(updated.params, fit_model(expected, FRAME, weights="age").params)


def test_the_coefficient_limit_is_checked_before_the_basis_is_built():
    start = time.process_time()
    with pytest.raises(ValueError, match="the limit is 2000"):
        fqreg.fqr("y ~ bs(age, df=3000)", FRAME)
    assert time.process_time() - start < 10


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports need Python 3.15")
def test_lazily_imported_names_are_resolved():
    script = (
        "lazy import numpy as xp\nlazy from scipy.special import expit\nimport fqreg, pickle\n"
        "result = fqreg.fqr('y ~ xp.log(age) + expit(age / 50)', fqreg.datasets.simulate(99)).fit()\n"
        "print(len(pickle.loads(pickle.dumps(result)).params))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "3\n"
