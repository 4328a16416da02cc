import json
import sys
import zipfile

import numpy as np
import pytest
from scipy.special import expit  # noqa: F401

import fqreg
from tests.reference import fit_model


def save_with_expression(data, path, **changes):
    fit_model("y ~ np.log(age)", data).save(path)
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(entries["fqreg.json"])
    document["design"]["expressions"]["np.log(age)"] |= changes
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (entries | {"fqreg.json": json.dumps(document)}).items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    "changes",
    [
        {"code": "open('marker', 'w')"},
        {"code": "np.save('marker', _column_0)"},
        {"code": "_column_0.to_csv('marker')"},
        {"code": "_column_0.agg('to_csv', 0, 'marker')"},
        {"code": "[each for each in ().__class__.__bases__]"},
        {"code": "np.log(_column_0)", "modules": {"np": "colorsys"}},
        {"code": "g(_column_0)", "constants": {"g": {"type": "reference", "module": "colorsys", "name": "rgb_to_hls"}}},
        {"code": "g(_column_0)", "constants": {"g": {"type": "reference", "module": None, "name": "expit"}}},
    ],
)
def test_an_untrusted_file_summarizes_but_runs_no_other_code(data, changes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    save_with_expression(data, "fit.fqr", **changes)
    result = fqreg.load("fit.fqr")
    with pytest.raises(ValueError, match="trusted=True"):
        result.predict(data)
    assert "colorsys" not in sys.modules
    assert [path.name for path in tmp_path.iterdir()] == ["fit.fqr"]
    assert "np.log(age)" in str(result.summary())


def test_a_trusted_file_runs_imported_functions(data, tmp_path):
    result = fqreg.fqr("y ~ expit(age / 50)", data).fit()
    result.save(tmp_path / "fit.fqr")
    np.testing.assert_allclose(fqreg.load(tmp_path / "fit.fqr", trusted=True).predict(data), result.fittedvalues)


def test_save_keeps_the_mode_and_names_a_read_only_file(data, tmp_path):
    path, result = tmp_path / "fit.fqr", fit_model("y ~ age", data)
    path.touch(0o600)
    result.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only.*fit\.fqr"):
        result.save(path)
