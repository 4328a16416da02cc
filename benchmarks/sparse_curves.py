"""Presmoothing beside refund: reconstruction error and time, and the coverage and error of β(t) afterward.

Needs Rscript with refund, qgam and jsonlite.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import fqreg
from benchmarks.study.designs import compute_trapezoid_weights
from benchmarks.study.experiments import measure_accuracy

RUN_COUNT, PEER_RUN_COUNT = 60, 6
FORMULA = "y ~ f(X, presmooth='fpca')"


def generate_data(pattern, row_count, point_count, seed):
    """Return observed and true curves, and the response. The curves have 10 components of decreasing variance."""
    rng, grid = np.random.default_rng(seed), np.linspace(0, 1, point_count)
    orders = np.arange(10)
    curves = (
        rng.standard_normal((row_count, 10)) / (1 + orders) @ np.cos(np.pi * np.outer(orders, grid) + orders[:, None])
    )
    beta = fqreg.datasets.true_beta(grid)
    response = curves @ (compute_trapezoid_weights(point_count) * beta) + 0.5 * rng.standard_normal(row_count)
    observed = curves + (0.5 if pattern == "noisy" else 0.2) * curves.std() * rng.standard_normal(curves.shape)
    ranks = rng.random(curves.shape).argsort(axis=1)
    if pattern == "sparse":
        observed[ranks >= rng.integers(3, 9, (row_count, 1))] = np.nan
    elif pattern == "gaps":
        starts = rng.uniform(0, 0.7, (row_count, 1))
        observed[(starts <= grid) & (grid <= starts + 0.3)] = np.nan
    return observed, curves, response, beta


def run_refund(observed, response, methods, tau):
    with tempfile.TemporaryDirectory() as directory:
        np.column_stack([response, observed]).tofile(f"{directory}/input")
        arguments = [directory, *observed.shape, tau, *methods]
        subprocess.run(
            ["Rscript", Path(__file__).with_suffix(".R"), *map(str, arguments)], check=True, capture_output=True
        )
        output = json.loads(Path(directory, "output.json").read_text())
        return {name: (np.fromfile(f"{directory}/{name}").reshape(observed.shape), *output[name]) for name in output}


def time_reconstruction(observed):
    """Time learning the components and reconstructing every curve, which `fqr` does before any fit."""
    data, seconds = {"y": np.arange(len(observed)), "X": observed}, []
    for _ in range(3):
        start = time.perf_counter()
        fqreg.fqr(FORMULA, data)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def compare_pattern(pattern, tau):
    rows = []
    for run in range(RUN_COUNT):
        observed, curves, response, beta = generate_data(pattern, 400, 100, run)
        result = fqreg.fqr(FORMULA, {"y": response, "X": observed}, tau).fit()
        band = result.beta()
        row = {"coverage": measure_accuracy(band["estimate"], band["se"], beta)["pointwise"]}
        if run < PEER_RUN_COUNT:
            peers = run_refund(observed, response, ["sc"] if pattern == "sparse" else ["sc", "face"], tau)
            row["imse"], row["peer imse"] = (np.mean((each - beta) ** 2) for each in (band["estimate"], peers["sc"][2]))
            row["error"] = np.mean((result.reconstruct_curves({"X": observed}).to_numpy() - curves) ** 2)
            row |= {f"{name} error": np.mean((peer[0] - curves) ** 2) for name, peer in peers.items()}
            row["speedup"] = min(peer[1][0] for peer in peers.values()) / time_reconstruction(observed)
        rows.append(row)
    means = pd.DataFrame(rows).mean()
    error_ratio = means["error"] / means.filter(like=" error").min()
    imse_ratio = means["imse"] / means["peer imse"]
    print(f"| {pattern} | {means['coverage']:.2f} | {imse_ratio:.2f} | {error_ratio:.2f} | {means['speedup']:.1f} |")


def compare_large_data():
    observed, curves, response, _ = generate_data("noisy", 10_000, 1440, 0)
    reconstruction, (seconds,), _ = run_refund(observed, response, ["face"], 0)["face"]
    actual = fqreg.fqr(FORMULA, {"y": response, "X": observed}).fit().reconstruct_curves({"X": observed}).to_numpy()
    error_ratio = np.mean((actual - curves) ** 2) / np.mean((reconstruction - curves) ** 2)
    print(f"| noisy, 10,000 × 1,440 | | | {error_ratio:.2f} | {seconds / time_reconstruction(observed):.1f} |")


if __name__ == "__main__":
    print("| Curves | Coverage | IMSE over fpca.sc and qgam | Reconstruction error over the better peer's | Speedup |")
    print("|---|--:|--:|--:|--:|")
    for pattern, tau in (("sparse", 0.5), ("gaps", 0.25), ("noisy", 0.75)):
        compare_pattern(pattern, tau)
    compare_large_data()
