"""Independent versions of the mathematics, and small data sets, for the tests to compare with."""

from itertools import pairwise

import clarabel
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.integrate import trapezoid
from scipy.interpolate import BSpline

import fqreg
from fqreg.rows.partitions import MemoryPartitions
from fqreg.rows.row_block import RowBlock
from fqreg.rows.row_source import RowSource, compute_block_starts

METHODS = ["full", "uniform", "optL", "optA", "adaptive"]


def build_splines(low, high, k, degree=3):
    knots = np.r_[[low] * degree, np.linspace(low, high, k - degree + 1), [high] * degree]
    return BSpline(knots, np.eye(k), degree)


def integrate_basis(curves, grid, k, degree=3):
    return curves @ trapezoid(
        np.eye(len(grid))[:, :, None] * build_splines(grid[0], grid[-1], k, degree)(grid), grid, axis=1
    )


def build_penalty_root(low, high, k, degree=3, order=2):
    """S with SᵀS = ∫B⁽q⁾B⁽q⁾ᵀ."""
    nodes, weights = np.polynomial.legendre.leggauss(6)
    edges = np.linspace(low, high, k - degree + 1)
    half = (edges[1] - edges[0]) / 2
    t = (edges[:-1, None] + half * (nodes + 1)).ravel()
    return np.sqrt(np.tile(weights * half, k - degree))[:, None] * build_splines(low, high, k, degree)(t, order)


def compute_objective(theta, design, y, tau, weights=1.0, root=None):
    residuals = y - design @ theta
    loss = np.sum(weights * residuals * (tau - (residuals < 0)))
    return loss if root is None else loss + np.sum((root @ theta) ** 2) / 2


def solve_with_clarabel(design, y, tau, weights=None, root=None):
    """The objective at Clarabel's solution of the quadratic programme, whose penalty is ½‖root θ‖²."""
    n, d = design.shape
    weights = np.ones(n) if weights is None else weights
    root = np.zeros((1, d)) if root is None else root
    change = np.linalg.inv(np.linalg.qr(np.vstack([design, root]), mode="r"))
    rough, identity = root @ change, sparse.identity(n)
    quadratic = sparse.block_diag([np.triu(rough.T @ rough), sparse.csc_matrix((2 * n, 2 * n))], format="csc")
    constraints = sparse.bmat(
        [[design @ change, identity, -identity], [None, -identity, None], [None, None, -identity]], "csc"
    )
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-12
    linear = np.r_[np.zeros(d), tau * weights, (1 - tau) * weights]
    cones = [clarabel.ZeroConeT(n), clarabel.NonnegativeConeT(2 * n)]
    solution = clarabel.DefaultSolver(
        quadratic, linear, constraints, np.r_[y, np.zeros(2 * n)], cones, settings
    ).solve()
    assert "Solved" in str(solution.status), solution.status
    return compute_objective(change @ np.array(solution.x[:d]), design, y, tau, weights, root)


def make_data(n=600, points=21, seed=0, **options):
    """Simulated data as a dict of arrays, with a factor `g` that has no effect."""
    values = fqreg.datasets.simulate(n, points=points, seed=seed, **options).to_numpy()
    levels = np.random.default_rng(seed).choice(["a", "b", "c"], n)
    return {"y": values[:, 0].copy(), "age": values[:, 1].copy(), "X": values[:, 2:].copy(), "g": levels}


def make_wide_frame(data, names=None):
    """The same data as a DataFrame, with the curve in columns named by their t."""
    names = names or [f"X_{t:.12g}" for t in np.linspace(0, 1, data["X"].shape[1])]
    scalars = pd.DataFrame({name: value for name, value in data.items() if name != "X"})
    return pd.concat([scalars, pd.DataFrame(data["X"], columns=names)], axis=1)


def take_rows(data, rows):
    return {name: value[rows] for name, value in data.items()}


def make_row_source(design, response, weights=None):
    starts, block = (
        compute_block_starts(len(response)),
        RowBlock.from_arrays(design, response, weights).replace_design(design),
    )
    return RowSource(MemoryPartitions([block.take_rows(np.arange(*bounds)) for bounds in pairwise(starts)]), starts)


def fit_model(formula, data, tau=0.3, method="full", cov_type="corrected", **options):
    return fqreg.fqr(formula, data, tau, method, **{"r": 300, "seed": 1, **options}).fit(cov_type)


def assert_same_fit(left, right, tolerance=1e-6):
    """Estimates agree to within `tolerance` standard errors, and so do the standard errors and edf."""
    assert left.nobs == right.nobs
    np.testing.assert_allclose((left.params.to_numpy() - right.params.to_numpy()) / right.bse, 0, atol=tolerance)
    np.testing.assert_allclose(left.bse, right.bse, rtol=tolerance)
    np.testing.assert_allclose(left.edf, right.edf, rtol=tolerance)
