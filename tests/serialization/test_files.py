import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fqreg
from fqreg.serialization.schema import FORMAT_VERSION
from tests.reference import fit_model, make_data
from tests.serialization import fixture_cases

FIXTURES = Path(__file__).parent / "fixtures"
FORMULA = "y ~ f(X, k=6) * C(g, Sum) + bs(center(np.log(age)), df=4)"


@pytest.mark.parametrize("tau", [0.3, [0.3, 0.6]])
def test_a_new_process_gives_the_same_summary_and_predictions(data, method, tau, tmp_path):
    result = fit_model(FORMULA, data, tau, method, loss="smooth")
    result.save(tmp_path / "fit.fqr")
    (tmp_path / "all.pickle").write_bytes(pickle.dumps((result, data)))
    script = (
        "import pickle, fqreg; pickled, data = pickle.load(open('all.pickle', 'rb'))\n"
        "for each in pickled, fqreg.load('fit.fqr'): print(each.summary(), each.predict(data).round(9).to_csv())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == f"{result.summary()} {result.predict(data).round(9).to_csv()}\n" * 2


def test_files_hold_no_rows_and_pickles_keep_fitted_values(method, tmp_path):
    result = fit_model("y ~ f(X) + center(age)", make_data(30_000), method=method, r=5000)
    result.save(tmp_path / "fit.fqr")
    loaded = fqreg.load(tmp_path / "fit.fqr")
    assert (tmp_path / "fit.fqr").stat().st_size < 50_000
    np.testing.assert_array_equal(*(each.plot().axes[0].lines[0].get_ydata() for each in (loaded, result)))
    assert loaded.required_r(2) == result.required_r(2)
    with pytest.raises(ValueError, match="no training rows"):
        _ = loaded.resid
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(result)).resid, result.resid)


def test_a_callers_function_is_looked_up_on_loading(data, tmp_path):
    def decades(age):
        return age / 10

    limits = [30, 60]  # noqa: F841
    result = fqreg.fqr("y ~ decades(age) + np.clip(age, *limits)", data).fit()
    result.save(tmp_path / "fit.fqr")
    assert fqreg.load(tmp_path / "fit.fqr", trusted=True).predict(data).equals(result.predict(data))
    with pytest.raises(ValueError, match="your own 'decades'"):
        (lambda: fqreg.load(tmp_path / "fit.fqr", trusted=True))().predict(data)


def test_damaged_and_newer_files_raise(data, tmp_path):
    path = tmp_path / "fit.fqr"
    fit_model("y ~ f(X)", data).save(path)
    whole = path.read_bytes()
    for content in (b"", whole[:-30], whole[:5000] + bytes(50) + whole[5050:], pickle.dumps(1)):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated, damaged or not"):
            fqreg.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("fqreg.json", json.dumps({"version": 99}))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        fqreg.load(path)


def test_a_failed_save_leaves_the_old_file(data, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left")

    path = tmp_path / "fit.fqr"
    path.write_text("older")
    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        fit_model("y ~ f(X)", data).save(path)
    assert path.read_text() == "older"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("resaves", [False, True])
def test_every_released_format_gives_its_original_outputs(version, resaves, tmp_path):
    """Each fixture and its expected values were written once, by the release that introduced the format."""
    convert_to_decades = fixture_cases.convert_to_decades  # noqa: F841
    paths = sorted((FIXTURES / f"version{version}").glob("*.fqr"))
    assert len(paths) >= 17
    for path in paths:
        result = fqreg.load(path, trusted=path.stem == "user_function")
        if resaves:
            result.save(tmp_path / path.name)
            result = fqreg.load(tmp_path / path.name, trusted=path.stem == "user_function")
        actual, expected = fixture_cases.collect_outputs(result), json.loads(path.with_suffix(".json").read_text())
        assert actual["summary"] == expected.pop("summary")
        for name, values in expected.items():
            np.testing.assert_allclose(actual[name], values, rtol=1e-7, atol=1e-10, err_msg=f"{path.stem}: {name}")


def test_document_is_strict_json_without_class_names(data, tmp_path):
    with pytest.warns(fqreg.InferenceWarning):
        fit_model(FORMULA, data, 0.999).save(tmp_path / "fit.fqr")
    text = zipfile.ZipFile(tmp_path / "fit.fqr").read("fqreg.json").decode()
    assert json.loads(text, parse_constant=pytest.fail)["fits"][0]["variance_df"] is None
    assert not [word for word in ("patsy", "_all_knots", "fqreg.") if word in text]


def test_pickled_subsample_of_the_first_release_gives_its_fit():
    sample = pickle.loads((FIXTURES / "subsample.pickle").read_bytes())
    result = fqreg.fqr("y ~ f(X, k=5, lam=0.01) + age", fixture_cases.make_data(), 0.3, sample=sample).fit()
    assert result.objective == pytest.approx(153.247006685122, rel=1e-10)


def test_format_1_process_with_mixed_terms_opens_whole():
    version = 1
    process = fqreg.load(FIXTURES / f"mixed_terms_version{version}.fqr")
    expected = json.loads((FIXTURES / f"mixed_terms_version{version}.json").read_text())
    new, result = pd.DataFrame(expected.pop("new")), process[0.3]
    actual = {
        "params": process.params,
        "bse": process.bse,
        "edf": process.edf,
        "predict": process.predict(new),
        "prediction": result.get_prediction(new).summary_frame(),
        "band": result.beta("X", band="simultaneous"),
        "smooth": result.beta("s(age)", [30, 90]),
        "numbers": [
            process.test_equal().pvalue,
            result.test_curve("s(age)").pvalue,
            result.prsquared,
            result.objective,
            result.nobs,
        ],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-7, err_msg=name)
    assert "optL" in str(process.summary())
