"""Each feature beside its fastest peer. Answers are compared before times are."""

import compileall
import subprocess
import sys
import warnings
from itertools import pairwise

import numpy as np

import fqreg
from benchmarks.speed.timing import measure_peak_bytes, measure_seconds, print_quantity, print_ratio, time_r_peers
from fqreg.numerics.bases import BSplineBasis
from fqreg.numerics.blas import limit_blas_threads
from fqreg.numerics.loss_functions import compute_check_loss
from fqreg.numerics.quadrature import build_integration_matrix, compute_trapezoid_weights
from fqreg.rows.partitions import MemoryPartitions
from fqreg.rows.row_block import RowBlock
from fqreg.rows.row_source import RowSource, compute_block_starts
from fqreg.solvers.penalty_structure import PenaltyStructure
from fqreg.solvers.preprocessing import minimize_check_loss
from fqreg.solvers.problem import standardize_problem

TAU = 0.25
FORMULA = "y ~ f(X, k=20)"
UNPENALIZED = "y ~ f(X, k=20, lam=0)"


def simulate(n, points=100, **options):
    values = fqreg.datasets.simulate(n, points=points, seed=n, **options).to_numpy()
    return {"y": values[:, 0] - 0.02 * values[:, 1], "X": np.ascontiguousarray(values[:, 2:])}


def build_design(curves, k=20):
    scores = curves @ build_integration_matrix(np.linspace(0, 1, curves.shape[1]), BSplineBasis(0, 1, k))
    return np.asfortranarray(np.column_stack([np.ones(len(curves)), scores]))


def bind_whole_call(data, method="full", formula=FORMULA, tau=TAU, **options):
    return lambda: fqreg.fqr(formula, data, tau, method, seed=0, **options).fit().beta(term="X")


def solve_design(design, y, tau=TAU):
    """From a raw design to its coefficients, as `rq.fit` does."""
    starts = compute_block_starts(len(y))
    blocks = [RowBlock.from_arrays(design[start:stop], y[start:stop], start=start) for start, stop in pairwise(starts)]
    with limit_blas_threads():
        structure = PenaltyStructure(tuple(map(str, range(design.shape[1]))))
        rows = RowSource(MemoryPartitions(blocks), starts, merged_reader=RowBlock.from_arrays(design, y))
        problem = standardize_problem(rows, structure)
        return problem.reparameterization.to_coefficients @ minimize_check_loss(problem, tau, np.zeros(design.shape[1]))


def find_fastest_exact_peer(methods, design, y, tau, objective):
    """quantreg's fastest method among those that reach the minimum, which none may undercut."""
    peers = time_r_peers("solve", methods, design, y, tau)
    assert all((objective <= peer.answer * (1 + 1e-8)).all() for peer in peers), "our objective is not the lowest"
    return next(peer for peer in peers if np.allclose(peer.answer, objective, rtol=1e-6))


def time_solver():
    for n in (10**3, 10**4, 10**5, 10**6):
        for curves in ("normal", "t3"):
            data = simulate(n, curves=curves)
            design, y = build_design(data["X"]), data["y"]
            # br and fn fall far behind as n grows: at the next size up they take seconds.
            methods = ["pfn", "pfnb", *["fn"] * (n <= 10**5), *["br"] * (n <= 10**4)]
            peer = find_fastest_exact_peer(
                methods, design, y, TAU, compute_check_loss(y - design @ solve_design(design, y), TAU).sum()
            )
            size, against = f"n = {n:,}, {curves} curves", f"quantreg `{peer.name}`"
            print_ratio(
                f"Exact solve, {size}", measure_seconds(lambda z=design, y=y: solve_design(z, y)), against, peer.seconds
            )
            for method in ("full", "optL"):
                if n >= 10**5:
                    print_ratio(
                        f"Whole `{method}` call, {size}",
                        measure_seconds(bind_whole_call(data, method)),
                        against,
                        peer.seconds,
                    )


def measure_memory():
    data = simulate(10**6)
    full, optl = (measure_peak_bytes(bind_whole_call(data, method)) / 10**6 for method in ("full", "optL"))
    print_quantity("Memory of `full`, n = 1,000,000", full / (21 * 8), "× the design matrix")
    print_quantity("Memory of `optL`, n = 1,000,000", optl, " bytes a row")


def time_samplers():
    data = simulate(10**6)
    read, optl = measure_seconds(lambda: data["X"] @ np.ones(100)), measure_seconds(bind_whole_call(data, "optL"))
    print_ratio("Whole `optL` call, n = 1,000,000", optl, "one read of X", read, is_slowdown=True)
    for method in ("optA", "adaptive"):
        print_ratio(
            f"Whole `{method}` call, n = 1,000,000",
            measure_seconds(bind_whole_call(data, method)),
            "`optL`",
            optl,
            is_slowdown=True,
        )
    result = fqreg.fqr(FORMULA, data, TAU, "optL", seed=0).fit()
    print_ratio(
        "`predict`, n = 1,000,000",
        measure_seconds(lambda: result.predict(data)),
        "one read of X",
        read,
        is_slowdown=True,
    )


def time_qgam():
    for n in (300, 2000, 20_000):
        data = simulate(n)
        (peer,) = time_r_peers(
            "qgam", ["qgam"], data["X"] * compute_trapezoid_weights(np.linspace(0, 1, 100)), data["y"], TAU
        )
        assert np.corrcoef(peer.answer, fqreg.fqr("y ~ f(X)", data, TAU).fit().fittedvalues)[0, 1] > 0.95
        for loss in ("check", "composite"):
            seconds = measure_seconds(bind_whole_call(data, formula="y ~ f(X)", loss=loss))
            print_ratio(f"Whole call, {loss} loss, n = {n:,}", seconds, "qgam, k = 20", peer.seconds)


def time_other_peers():
    import statsmodels.api as sm

    data = simulate(10**5)
    design, y = build_design(data["X"]), data["y"]
    result = fqreg.fqr(UNPENALIZED, data, TAU).fit()
    ours = measure_seconds(bind_whole_call(data, formula=UNPENALIZED))
    (peer,) = time_r_peers("summary", ["pfn"], design, y, TAU)
    np.testing.assert_allclose(result.bse, peer.answer[:, 0], rtol=0.2)
    print_ratio("Fit and standard errors, n = 100,000", ours, '`summary.rq`, `"ker"`', peer.seconds)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        np.testing.assert_allclose(sm.QuantReg(y, design).fit(TAU).params, result.params, atol=0.5 * result.bse.max())
        print_ratio(
            "Fit and standard errors, n = 100,000",
            ours,
            "statsmodels",
            measure_seconds(lambda: sm.QuantReg(y, design).fit(TAU), 1),
        )
    smooth = measure_seconds(bind_whole_call(data, formula=UNPENALIZED, loss="smooth"))
    for job, against in (("conquer", "conquer, fit alone"), ("conquer_intervals", 'conquer, `ci = "asymptotic"`')):
        (peer,) = time_r_peers(job, ["conquer"], design, y, TAU)
        np.testing.assert_allclose(peer.answer, result.objective, rtol=0.01)
        print_ratio("Smoothed fit and standard errors, n = 100,000", smooth, against, peer.seconds)


def time_many_quantiles():
    data, taus = simulate(10**5), np.arange(1, 20) / 20
    model = fqreg.fqr(UNPENALIZED, data, taus)
    fits = model.fit()
    objectives = np.array([fits[tau].objective for tau in taus])
    peer = find_fastest_exact_peer(["pfn", "pfnb"], build_design(data["X"]), data["y"], taus.tolist(), objectives)
    ours = measure_seconds(lambda: fqreg.fqr(UNPENALIZED, data, taus).fit())
    print_ratio("19 τ with standard errors, n = 100,000", ours, f"quantreg `{peer.name}`, fits alone", peer.seconds)
    (peer,) = time_r_peers("summary", ["pfn"], build_design(data["X"]), data["y"], taus.tolist())
    np.testing.assert_allclose(fits.bse, peer.answer, rtol=0.3)
    print_ratio("19 τ with standard errors, n = 100,000", ours, '`summary.rq`, `"ker"`', peer.seconds)


def time_bootstrap():
    data = simulate(10**4)
    model = fqreg.fqr(UNPENALIZED, data, TAU, seed=0)
    peer = time_r_peers("boot", ["pxy", "pwxy"], build_design(data["X"]), data["y"], TAU)[0]
    np.testing.assert_allclose(model.fit("bootstrap").bse, peer.answer, rtol=0.35)
    print_ratio(
        "200 bootstrap refits, n = 10,000",
        measure_seconds(lambda: model.fit("bootstrap")),
        f"`boot.rq`, `{peer.name}`",
        peer.seconds,
    )


def time_import():
    # An installed package has its bytecode, as the others do.
    compileall.compile_dir(fqreg.__path__[0], quiet=1)
    ours, theirs = (
        measure_seconds(
            lambda modules=modules: subprocess.run([sys.executable, "-c", f"import {modules}"], check=True), 7
        )
        for modules in ("fqreg", "pandas, patsy, scipy.linalg")
    )
    print_ratio("`import fqreg`", ours, "pandas, patsy, scipy.linalg", theirs, is_slowdown=True)
