"""Formula functions, lags, censoring and surveys against R's committed output."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fqreg

R_DIRECTORY = Path(__file__).parent / "r"
EXPECTED = json.loads((R_DIRECTORY / "designs.json").read_text())
DATA = pd.read_csv(R_DIRECTORY / "designs.csv")


@pytest.mark.parametrize("formula", EXPECTED["formulas"])
def test_coefficients_and_aic_equal_rq(formula, tmp_path):
    result, expected = fqreg.fqr(formula, DATA, 0.3).fit(), EXPECTED["formulas"][formula]
    np.testing.assert_allclose(result.params, expected["coefficients"], rtol=1e-7)
    assert result.aic == pytest.approx(expected["aic"], rel=1e-9)
    assert result.bic - result.aic == pytest.approx((np.log(1200) - 2) * len(result.params))
    result.save(tmp_path / "fit.fqr")
    np.testing.assert_allclose(fqreg.load(tmp_path / "fit.fqr").predict(DATA[5:8]), result.fittedvalues[5:8])


@pytest.mark.parametrize("subset", ["x > 4 & g != 'a'", "x > 4 and g in ['b', 'c']", (DATA.x > 4) & (DATA.g != "a")])
def test_subset_equals_rq(subset):
    result = fqreg.fqr("y ~ x + z", DATA, 0.3, subset=subset).fit()
    np.testing.assert_allclose(result.params, EXPECTED["subset"]["coefficients"], rtol=1e-7)
    assert result.aic == pytest.approx(EXPECTED["subset"]["aic"])
    assert (result.model.dropped, result.model.excluded) == (0, 1200 - result.nobs)


def test_unpenalized_lags_equal_rq_on_the_lag_matrix():
    result = fqreg.fqr("y ~ f(lag(z, 7), lam=0)", DATA, 0.3).fit()
    np.testing.assert_allclose(result.beta()["estimate"], EXPECTED["lag"][1:], atol=1e-8)
    assert result.effect(lambda lag: 1)["estimate"].item() == pytest.approx(sum(EXPECTED["lag"][1:]))


def test_censored_fit_agrees_with_crq():
    process = fqreg.fqr("Surv(time, event) ~ x + z", DATA, [0.1, 0.25, 0.5, 0.75]).fit()
    assert (np.abs(process.params - np.transpose(EXPECTED["censored"])) / process.bse).max(axis=None) < 0.35


def test_survey_errors_agree_with_replicate_weights():
    result = fqreg.fqr("y ~ x + z", DATA, weights="w", strata="stratum", groups="unit").fit()
    np.testing.assert_allclose(result.params, EXPECTED["survey"]["coefficients"], rtol=1e-7)
    np.testing.assert_allclose(result.bse, EXPECTED["survey"]["se"], rtol=0.15)
    assert result.model.details == {"Strata": "30", "Clusters": "60"}
