import numpy as np
import pandas as pd
import pytest

from tests.reference import assert_same_fit, fit_model, make_data, make_wide_frame

STEPS = np.arange(21)
HALF_HOURS = pd.date_range("2024-01-01", periods=21, freq="30min")


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        (HALF_HOURS.strftime("X_%H%M"), "clock times"),
        (HALF_HOURS.strftime("X_%H.%M"), "clock times"),
        (HALF_HOURS.strftime("X_%Y%m%d%H%M"), "dates"),
        (pd.date_range("2023-06-01", periods=21, freq="MS").strftime("X%Y%m"), "dates"),
        (pd.date_range("2024-01-20", periods=21).strftime("X_%Y%m%d"), "dates"),
    ],
)
def test_coded_times_need_argvals(labels, kind):
    data = make_wide_frame(make_data(), list(labels))
    with pytest.raises(ValueError, match=f"'X'.*{kind}.*argvals"):
        fit_model("y ~ f(X)", data)
    result = fit_model("y ~ f(X, argvals=np.arange(21))", data)
    assert_same_fit(result, fit_model("y ~ f(X)", make_wide_frame(make_data(), [f"X_{step}" for step in STEPS])))
    np.testing.assert_allclose(result.predict(data), result.fittedvalues)


@pytest.mark.parametrize("grid", [100 * STEPS, 50 * STEPS, STEPS / 4, STEPS**2, np.append(3 * STEPS[:-1], 100)])
def test_ordinary_grids_are_not_taken_for_times(grid):
    result = fit_model("y ~ f(X)", make_wide_frame(make_data(), [f"X_{point}" for point in grid]))
    assert_same_fit(result, fit_model("y ~ f(X, argvals=t)", make_data() | {"t": grid}))
