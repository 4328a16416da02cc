"""Every pair of features works, saves and predicts, or raises the error in the manual's table."""

from itertools import combinations

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest

import fqreg
from tests.reference import make_data, make_wide_frame

FRAME = make_wide_frame(make_data(600, points=12)).assign(
    y=lambda frame: frame.y.round(2),
    u=np.sin(np.arange(600.0)),
    site=np.arange(600) % 20,
    day=np.arange(600),
    event=np.arange(600) % 7 > 0,
)
FEATURES = {
    "term": {
        term: {"term": term}
        for term in (
            "s(u)",
            "te(u, age)",
            "re(site)",
            "f(lag(u, 5))",
            "f(np.abs(X), deriv=1)",
            "f(X**2, presmooth='fpca')",
        )
    },
    "loss": {loss: {"loss": loss} for loss in ("smooth", "composite", "jitter")},
    "response": {"Surv": {"response": "Surv(y, event)"}},
    "design": {
        "survey": {"strata": "g", "groups": "site", "weights": "age"},
        "time": {"time": "day", "groups": "site"},
    },
    "method": {method: {"method": method, "r": 400} for method in ("optL", "adaptive")},
    "container": {"dask": {"data": dd.from_pandas(FRAME, 2)}, "polars": {"data": pl.from_pandas(FRAME)}},
    "selection": {"select": {"select": True, "subset": "age > 22"}},
}
UNSUPPORTED = {
    ("f(lag(u, 5))", "dask"): r"lag\(\) needs data in memory",
    ("Surv", "dask"): "Surv.*in memory",
    ("re(site)", "Surv"): r"Surv.*re\(site\)",
    ("Surv", "adaptive"): "Surv.*adaptive",
    **{(loss, "Surv"): "Surv.*loss='check'" for loss in FEATURES["loss"]},
}
PAIRS = {
    (first, second): groups[0][first] | groups[1][second]
    for groups in combinations(FEATURES.values(), 2)
    for first in groups[0]
    for second in groups[1]
}


@pytest.mark.parametrize("pair", PAIRS, ids=" + ".join)
def test_pair_fits_and_survives_saving(pair, tmp_path):
    options = {"data": FRAME, "tau": [0.3, 0.6], "seed": 0, **PAIRS[pair]}
    formula = f"{options.pop('response', 'y')} ~ f(X) + {options.pop('term', 'age')}"
    if pair in UNSUPPORTED:
        with pytest.raises(ValueError, match=UNSUPPORTED[pair]):
            fqreg.fqr(formula, **options)
        return
    process = fqreg.fqr(formula, **options).fit()
    process.save(tmp_path / "fit.fqr")
    loaded = fqreg.load(tmp_path / "fit.fqr")
    assert str(loaded.summary()) == str(process.summary())
    assert loaded.test_equal("X").pvalue == pytest.approx(process.test_equal("X").pvalue)
    predictions = loaded.predict(FRAME).dropna()
    np.testing.assert_allclose(predictions, process.predict(FRAME).dropna())
    np.testing.assert_allclose(predictions.gt(FRAME["y"][predictions.index], axis=0).mean(), [0.3, 0.6], atol=0.13)
    band = loaded[0.3].beta("X", band="simultaneous")
    assert np.corrcoef(band["estimate"], fqreg.datasets.true_beta(band["t"]))[0, 1] > 0.8
    assert (band["lower"] < band["upper"]).all()
    assert len(loaded.plot().axes) >= 3
