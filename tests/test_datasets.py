import numpy as np
import pytest

import fqreg


@pytest.mark.parametrize("curves", fqreg.datasets.CURVE_DISTRIBUTIONS)
def test_simulated_data_follows_its_stated_model(curves):
    data = fqreg.datasets.simulate(5000, curves=curves, seed=0)
    t, beta = np.array(data.attrs["t"]), np.array(data.attrs["beta"])
    errors = (
        data.y - 1 - 0.02 * data.age - np.r_[0.5, np.ones(99), 0.5] / 100 * beta @ data.filter(like="X_").to_numpy().T
    )
    np.testing.assert_allclose(beta, fqreg.datasets.true_beta(t))
    assert (errors.mean(), errors.std()) == pytest.approx((0, 1), abs=0.05)
