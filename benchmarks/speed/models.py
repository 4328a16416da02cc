"""Factors, tensor products, censoring, wide models and many τ."""

import numpy as np

import fqreg
from benchmarks.speed.features import FORMULA, TAU, bind_whole_call, build_design, simulate
from benchmarks.speed.timing import measure_peak_bytes, measure_seconds, print_quantity, print_ratio, time_r_peers
from fqreg.numerics.blas import limit_blas_threads
from fqreg.solvers.absorbed_problem import AbsorbedProblem
from fqreg.solvers.design_matrices import AbsorbedMatrix


def simulate_panel(level_count, rows_per_level, seed=0):
    """Return the data and the true medians."""
    rng, levels = np.random.default_rng(seed), np.repeat(np.arange(level_count), rows_per_level)
    x = rng.normal(size=len(levels))
    medians = x + rng.normal(size=level_count)[levels]
    return {"y": medians + rng.normal(size=len(levels)), "g": levels, "x": x}, medians


def simulate_surface(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, 2000))
    medians = np.sin(4 * a) * np.cos(3 * b) + a * b
    return {"y": medians + 0.5 * rng.normal(size=2000), "a": a, "b": b}, medians


def bind_fit(formula, data, tau=TAU, **options):
    return lambda: fqreg.fqr(formula, data, tau, **options).fit()


def time_fixed_factor():
    data, _ = simulate_panel(2000, 20)
    fit, ones = bind_fit("y ~ x + C(g)", data), np.ones(40_000)
    (peer,) = time_r_peers("sfn", ["sfn"], np.column_stack([data["g"], data["x"]]), data["y"], TAU)
    np.testing.assert_allclose(fit().objective, peer.answer, rtol=1e-6)
    matrix = AbsorbedMatrix(data["x"][:, None], data["g"], ones[:, None], 2000)
    with limit_blas_threads():
        seconds = measure_seconds(AbsorbedProblem(matrix, data["y"], ones, TAU, np.zeros(2001)).minimize_objective)
    print_ratio("Exact solve, 2,000 levels, n = 40,000", seconds, "`rq.fit.sfn`", peer.seconds)
    print_ratio("Whole call, 2,000 levels, n = 40,000", measure_seconds(fit), "`rq.fit.sfn`", peer.seconds)
    small, large = (measure_seconds(bind_fit("y ~ x + re(g)", simulate_panel(count, 5)[0])) for count in (10**4, 10**5))
    print_ratio("`re(g)`, 100,000 levels of 5 rows", large, "10,000 levels", small, is_slowdown=True)


def time_qgam_terms():
    cases = {
        "`te(a, b)`, n = 2,000": ("qgam_te", "y ~ te(a, b)", list(map(simulate_surface, range(8)))),
        "`re(g)`, 500 levels of 5 rows": ("qgam_re", "y ~ x + re(g)", [simulate_panel(500, 5)]),
    }
    for work, (job, formula, samples) in cases.items():
        rows = []
        for data, medians in samples:
            fit = bind_fit(formula, data, 0.5)
            (peer,) = time_r_peers(job, ["qgam"], np.column_stack(list(data.values())[1:]), data["y"], 0.5)
            fitted = peer.answer, fit().fittedvalues, bind_fit(formula, data, 0.5, loss="smooth")().fittedvalues
            rows.append([measure_seconds(fit), peer.seconds, *(np.mean((each - medians) ** 2) for each in fitted)])
        seconds, peer_seconds, peer_error, check_error, smooth_error = np.mean(rows, axis=0)
        print_ratio(work, seconds, "qgam", peer_seconds)
        print_quantity("Its squared error, check loss", check_error / peer_error, "× qgam's")
        print_quantity("Its squared error, smoothed loss", smooth_error / peer_error, "× qgam's")


def time_censoring():
    data = simulate(5000)
    limits = np.quantile(data["y"], 0.8) + data["y"].std() * np.random.default_rng(0).normal(size=5000)
    data = {**data, "y": np.minimum(data["y"], limits), "event": data["y"] <= limits}
    fit = bind_fit("Surv(y, event) ~ f(X, k=10, lam=0)", data)
    design = np.column_stack([data["event"], build_design(data["X"], 10)[:, 1:]])
    # "PengHuang" takes nine times as long.
    peer = time_r_peers("crq", ["Portnoy"], design, data["y"], TAU)[0]
    assert (np.abs(fit().params - peer.answer) < fit().bse).all()
    print_ratio(
        "Censored fit with bands, n = 5,000", measure_seconds(fit), f"`crq`, {peer.name}, summary", peer.seconds
    )


def time_wide_models():
    data = simulate(5000, 50)
    data |= {f"Z{index}": np.roll(data["X"], 100 + index, axis=0) for index in range(19)}

    def time_summary(curve_count):
        fit = bind_fit(" + ".join(["y ~ f(X)", *(f"f(Z{index})" for index in range(curve_count - 1))]), data)
        return measure_seconds(lambda: fit().summary(), 1)

    print_ratio(
        "Fit and summary, 20 curves, n = 5,000", time_summary(20), "2 curves", time_summary(2), is_slowdown=True
    )


def time_many_levels():
    data = simulate(10**5)
    one, many = (
        measure_seconds(bind_whole_call(data, tau=tau, loss="composite")) for tau in (TAU, np.arange(1, 100) / 100)
    )
    print_ratio("Composite loss, 99 τ, n = 100,000", many, "one τ", one, is_slowdown=True)
    data = {**simulate(5000), "age": np.random.default_rng(0).random(5000)}
    process = bind_fit(FORMULA, data, np.arange(1, 60) / 60)()
    print_quantity("`test_equal`, 59 τ", measure_seconds(process.test_equal), " s")
    process = bind_fit("y ~ age", data, np.arange(1, 500) / 500)()
    print_quantity("Memory of `test_equal`, 499 τ", measure_peak_bytes(process.test_equal) / 1e6, " MB")
