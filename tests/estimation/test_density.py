import numpy as np
import pytest

from fqreg.estimation.density import DensityKernel
from tests.reference import fit_model, make_data


@pytest.mark.parametrize("tau", [0.03, 0.5])
@pytest.mark.parametrize("source", ["age", "curve", "level"])
def test_skipping_the_rows_outside_the_kernel_changes_no_standard_error(source, tau, monkeypatch):
    data, rng = make_data(30_000, curves="t3"), np.random.default_rng(0)
    data["rare"] = rng.random(30_000) < 0.01
    scales = {"age": np.exp(data["age"] / 15), "curve": np.abs(data["X"]).mean(axis=1), "level": 1 + 9 * data["rare"]}
    data["y"] = data["X"].mean(axis=1) + scales[source] * rng.normal(size=30_000)
    actual = fit_model("y ~ f(X, k=8) + age + rare", data, tau)
    monkeypatch.setattr(DensityKernel, "find_support", lambda self, block, coefficients: np.arange(len(block)))
    np.testing.assert_allclose(actual.bse, fit_model("y ~ f(X, k=8) + age + rare", data, tau).bse, rtol=1e-9)
