import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fqreg
from tests.reference import METHODS

DATA_DIRECTORY = Path(os.environ.get("FQREG_DATA", "data")) / "beijing"
pytestmark = [
    pytest.mark.realdata,
    pytest.mark.skipif(
        not DATA_DIRECTORY.is_dir(), reason="set FQREG_DATA to a directory with the UCI air-quality files in beijing/"
    ),
]


def test_from_hourly_files_to_a_summary_and_a_plot():
    hourly = pd.concat(map(pd.read_csv, sorted(DATA_DIRECTORY.glob("PRSA_Data_*"))))
    day = ["station", "year", "month", "day"]
    daily = hourly.groupby(day).agg(peak=("PM2.5", "max"), temp=("TEMP", "mean"), pres=("PRES", "mean"))
    data = daily.join(fqreg.pivot_curves(hourly, day, "hour", "CO"))
    fits = {m: fqreg.fqr("peak ~ f(CO) + temp + pres", data, 0.5, m, seed=0).fit() for m in METHODS}
    for result in fits.values():
        assert (result.nobs, result.model.dropped) == (13_518, 17_532 - 13_518)
        assert "24 points on [0, 23]" in str(result.summary())
        assert result.plot().axes[0].get_xlim() == (0, 23)
        effect = result.effect(np.ones(24)).iloc[0]
        assert abs(effect["estimate"] - fits["full"].effect(np.ones(24))["estimate"][0]) < 3 * effect["se"]
    assert (fits["full"].resid.dropna() < 0).mean() == pytest.approx(0.5, abs=0.002)
