"""Edge cases beside the plain case of the same size, and growth with n."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import xarray as xr

import fqreg
from benchmarks.speed.features import FORMULA, TAU, bind_whole_call, build_design, simulate
from benchmarks.speed.timing import measure_peak_bytes, measure_seconds, print_quantity, print_ratio, time_r_peers

N = 200_000


def time_edge_cases():
    warnings.simplefilter("ignore", fqreg.InferenceWarning)
    rng, plain = np.random.default_rng(1), simulate(N)
    y, curves = plain["y"], plain["X"]
    order, columns = np.argsort(y), {"y": y, **{f"X_{j}": column.copy() for j, column in enumerate(curves.T)}}
    against_r = {
        "τ = 0.01": (plain, 0.01),
        "t₂ curves": (simulate(N, curves="t2"), TAU),
        "Cauchy errors": (simulate(N, errors="cauchy"), TAU),
        "Rounded y": ({**plain, "y": np.round(y)}, TAU),
        "60% zeros": ({**plain, "y": np.abs(y) * (rng.random(N) > 0.6)}, TAU),
        "Rows sorted by y": ({"y": y[order], "X": curves[order]}, TAU),
    }
    containers = {
        "5% missing rows": {"y": y, "X": np.where(rng.random((N, 1)) < 0.05, np.nan, curves)},
        "float32": {"y": y, "X": curves.astype(np.float32)},
        "Wide DataFrame": pd.DataFrame(columns),
        "Wide DataFrame, a block for each column": pd.DataFrame(columns, copy=False),
        "Column of arrays": pd.DataFrame({"y": y, "X": list(curves)}),
        "Arrow lists": pa.table({"y": y, "X": pa.FixedSizeListArray.from_arrays(curves.ravel(), 100)}),
        "polars": pl.DataFrame(columns),
        "xarray": xr.Dataset({"y": ("row", y), "X": (("row", "t"), curves)}),
    }
    base = measure_seconds(bind_whole_call(plain))
    for name, (data, tau) in against_r.items():
        ours = measure_seconds(bind_whole_call(data, tau=tau))
        print_ratio(name, ours, "the plain case", base, is_slowdown=True)
        peer = time_r_peers("solve", ["pfn", "fn"], build_design(data["X"]), data["y"], tau)[0]
        print_ratio(name, ours, f"quantreg `{peer.name}`", peer.seconds)
    signal = curves @ np.cos(24 * np.pi * np.linspace(0, 1, 100))
    rough = {"X": curves, "y": 10 * signal / signal.std() + rng.normal(size=N)}
    print_ratio(
        "A strong β of 12 cycles, automatic k",
        measure_seconds(bind_whole_call(rough, formula="y ~ f(X)")),
        "the plain case",
        base,
        is_slowdown=True,
    )
    for name, data in containers.items():
        print_ratio(name, measure_seconds(bind_whole_call(data)), "the plain case", base, is_slowdown=True)
    print_ratio(
        "10,000 clusters",
        measure_seconds(bind_whole_call(plain, groups=rng.integers(10_000, size=N))),
        "the plain case",
        base,
        is_slowdown=True,
    )

    factor = {
        **plain,
        "g": pd.Series(rng.integers(50, size=N)).map("site {}".format),
        "W": rng.normal(size=(N, 49)),
    }
    wider = measure_seconds(bind_whole_call(factor, formula=f"{FORMULA} + W"))
    print_ratio(
        "String factor, 50 levels",
        measure_seconds(bind_whole_call(factor, formula=f"{FORMULA} + g")),
        "49 numeric columns",
        wider,
        is_slowdown=True,
    )
    three = {**plain, "U": curves[::-1].copy(), "V": np.roll(curves, 7, axis=0)}
    k60 = measure_seconds(bind_whole_call(plain, formula="y ~ f(X, k=60)"))
    print_ratio(
        "Three curves, k = 20",
        measure_seconds(bind_whole_call(three, formula=f"{FORMULA} + f(U, k=20) + f(V, k=20)")),
        "one, k = 60",
        k60,
        is_slowdown=True,
    )
    peer = time_r_peers("solve", ["pfn"], build_design(curves, 60), y, TAU)[0]
    print_ratio("k = 60", k60, "quantreg `pfn`", peer.seconds)
    print_ratio(
        "1,000 grid points",
        measure_seconds(bind_whole_call(simulate(N, 1000))),
        "the plain case, 100 points",
        base,
        is_slowdown=True,
    )


def time_growth():
    small, large = (simulate(n, points=40) for n in (10**6, 10**7))
    for method in ("full", "optL"):
        calls = bind_whole_call(large, method), bind_whole_call(small, method)
        print_ratio(
            f"`{method}`, n = 10,000,000, 40 points",
            measure_seconds(calls[0]),
            "n = 1,000,000",
            measure_seconds(calls[1]),
            is_slowdown=True,
        )
        print_quantity(
            "Its memory", measure_peak_bytes(calls[0]) / measure_peak_bytes(calls[1]), "× that at n = 1,000,000"
        )
