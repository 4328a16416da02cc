import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fqreg.numerics.loss_functions import compute_check_loss
from fqreg.solvers.reduced_problem import ReducedProblem, ReducedProblemCache, ResidualBand
from tests.reference import make_row_source

RNG = np.random.default_rng(0)
DESIGN = RNG.standard_t(2, (40_000, 3))
RESPONSE, WEIGHTS = RNG.standard_cauchy(40_000), RNG.lognormal(size=40_000)
ROWS = make_row_source(DESIGN, RESPONSE, WEIGHTS).multiply_design(np.eye(3)).cache_design()


@given(st.lists(st.floats(-0.08, 0.08), min_size=3, max_size=3), st.floats(0.01, 0.99))
def test_cached_reduced_problem_matches_full_data(theta, tau):
    cache, band = ReducedProblemCache(ROWS), ResidualBand(np.array(theta), 0.01, 30)
    cache.update_cache(ResidualBand(np.zeros(3), 0.01, 30), 0.1)
    rows = cache.get_rows(band)
    assert (sum(rows.map_blocks(len)) < 10_000) == (np.linalg.norm(theta) + 0.01 <= 0.1)
    reduced, residuals = ReducedProblem.from_rows(rows, band), RESPONSE - DESIGN @ theta
    norms = np.linalg.norm(DESIGN, axis=1)
    np.testing.assert_array_equal(
        reduced.active_rows.row_indices, np.flatnonzero((np.abs(residuals) < 0.01 * norms) | (norms > 30))
    )
    loss, small = WEIGHTS @ compute_check_loss(residuals, tau), reduced.build_block()
    assert reduced.compute_objective(tau, np.zeros(3)) == pytest.approx(loss, rel=1e-11)
    assert small.weights @ compute_check_loss(small.compute_residuals(band.coefficients), tau) == pytest.approx(
        loss, rel=1e-11
    )
