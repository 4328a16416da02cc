"""Each feature through the calls that users make, at a usual size and at ten times that in one dimension."""

import io
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import fqreg
from benchmarks.speed.timing import measure_seconds
from benchmarks.study.real_data import load_regression


def simulate_study(row_count=10_000, point_count=50, level_count=200, curve_count=1):
    """Brownian curves, a linear and a smooth effect, and a random intercept."""
    rng, grid = np.random.default_rng(1), np.linspace(0, 1, point_count)
    curves = rng.normal(size=(curve_count, row_count, point_count)).cumsum(axis=2) / np.sqrt(point_count)
    levels, x, u = rng.integers(level_count, size=row_count), rng.normal(size=row_count), rng.random(row_count)
    y = 3 * (curves[0] * np.sin(5 * grid)).mean(axis=1) + x + np.sin(5 * u)
    y += 0.5 * rng.normal(size=level_count)[levels] + rng.normal(size=row_count)
    return {
        "y": y,
        "score": np.round(y),
        "event": rng.random(row_count) < 0.7,
        "X": curves[0],
        "gappy": np.where(rng.random(curves[0].shape) < 0.3, np.nan, curves[0]),
        "g": levels,
        "stratum": levels % 20,
        "x": x,
        "u": u,
        "day": np.arange(row_count),
        **{f"Z{index}": curves[index] for index in range(curve_count)},
    }


def list_cases():
    """Yield a name, and the arguments of `fqr` at each size."""
    small, large = simulate_study(), simulate_study(100_000)
    for formula, options in [
        ("y ~ f(X)", {}),
        ("y ~ f(gappy, presmooth='fpca')", {}),
        ("y ~ f(X, deriv=1)", {}),
        ("y ~ f(lag(x, 21))", {}),
        ("y ~ te(x, u)", {}),
        ("y ~ f(X) + re(g)", {}),
        ("Surv(y, event) ~ f(X)", {}),
        ("y ~ f(X)", {"time": "day"}),
        ("y ~ f(X)", {"strata": "stratum", "groups": "g"}),
        ("y ~ f(X) + s(u)", {"select": True}),
        ("score ~ f(X)", {"loss": "jitter"}),
        ("y ~ f(X)", {"loss": "composite"}),
    ]:
        name = ", ".join([formula, *(f"{key}={value!r}" for key, value in options.items())])
        yield f"`{name}`; 10,000 rows", *({"formula": formula, "data": data, **options} for data in (small, large))
    grids = [simulate_study(point_count=count) for count in (144, 1440)]
    for formula in ("y ~ f(X)", "y ~ f(gappy, presmooth='fpca')"):
        yield f"`{formula}`; 144 points", *({"formula": formula, "data": data} for data in grids)
    panels = [simulate_study(100_000, level_count=count) for count in (1000, 10_000)]
    for formula in ("y ~ f(X) + re(g)", "y ~ f(X) + C(g)"):
        yield f"`{formula}`; 1,000 levels", *({"formula": formula, "data": data} for data in panels)
    yield (
        "`y ~ f(X), groups='g'`; 1,000 clusters",
        *({"formula": "y ~ f(X)", "data": data, "groups": "g"} for data in panels),
    )
    yield (
        "`y ~ f(lag(x, 21))`; 21 lags",
        *({"formula": f"y ~ f(lag(x, {count}))", "data": small} for count in (21, 210)),
    )
    formulas = ["y ~ " + " + ".join(f"f(Z{index})" for index in range(count)) for count in (2, 20)]
    yield "2 curves", *({"formula": formula, "data": simulate_study(curve_count=20)} for formula in formulas)
    for loss in ("check", "composite"):
        taus = [np.arange(1, count + 1) / (count + 1) for count in (9, 90)]
        yield (
            f"`loss={loss!r}`; 9 τ",
            *({"formula": "y ~ f(X) + x", "data": small, "tau": tau, "loss": loss} for tau in taus),
        )
    formula, days = load_regression("electricity")
    tenth = {name: values[::10] for name, values in days.items()}
    yield f"Electricity; {len(tenth['y']):,} days", *({"formula": formula, "data": data} for data in (tenth, days))


def time_calls(arguments, path):
    def fit_model():
        return fqreg.fqr(**{"tau": 0.3, **arguments}).fit()

    def draw_plot():
        result.plot().savefig(io.BytesIO())
        plt.close("all")

    result = fit_model()
    calls = [fit_model, lambda: str(result.summary()), lambda: result.predict(arguments["data"]), draw_plot]
    return [measure_seconds(call, 1, 0.2) for call in [*calls, lambda: result.save(path), lambda: fqreg.load(path)]]


def time_scaling():
    plt.switch_backend("Agg")
    print("\n| Milliseconds at the size given → at ten times that | fit | summary | predict | plot | save | load |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        for name, *sizes in list_cases():
            small, large = (time_calls(arguments, Path(directory, "fit.fqr")) for arguments in sizes)
            cells = [f"{1000 * first:,.0f} → {1000 * second:,.0f}" for first, second in zip(small, large, strict=True)]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
