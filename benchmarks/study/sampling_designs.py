"""Experiments with weighted, clustered, serial and stratified rows, and with bimodal, censored or rounded responses.

Each run fits a true curve `X`, a null curve `Z`, a true scalar `age` and a null scalar `u`.
"""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.signal import lfilter
from scipy.special import expit, ndtr, ndtri

import fqreg
from benchmarks.study.designs import compute_trapezoid_weights, draw_curves
from benchmarks.study.experiments import ALPHA, measure_accuracy

TERMS = "f(X, k=20) + f(Z, k=20) + age + u"


@dataclass(frozen=True)
class SamplingDesign:
    """`strength` is the parameter of the `kind`, such as the AR(1) coefficient or the number of clusters."""

    kind: str
    strength: float
    curves: str
    tau: float
    n: int

    def __str__(self):
        return f"{self.kind} {self.strength:g} / {self.curves} / {self.tau:g} / {self.n}"


def generate_data(design, run):
    """Return the data, the arguments of `fqr` that describe the design, and β on the grid."""
    rng, n, strength = np.random.default_rng(zlib.crc32(f"{design} {run}".encode())), design.n, design.strength
    curves, null_curves = (draw_curves(design.curves, n, rng) for _ in range(2))
    mean_curve = curves.mean(axis=0)
    columns = np.column_stack([rng.standard_normal((n, 3)), curves - mean_curve, null_curves - mean_curve])
    options, quantile = {}, ndtri(design.tau)
    match design.kind:
        case "serial":
            columns = np.sqrt(1 - strength**2) * lfilter([1], [1, -strength], columns, axis=0)
            options = {"time": pd.date_range("2020-01-01", periods=n)}
        case "clusters" | "strata":
            cluster_count = int(strength) * (2 if design.kind == "strata" else 1)
            sizes = 1 + 2 * rng.random(cluster_count)
            groups = np.sort(
                np.r_[np.arange(cluster_count), rng.choice(cluster_count, n - cluster_count, p=sizes / sizes.sum())]
            )
            columns = np.sqrt(0.7) * columns + np.sqrt(0.3) * rng.permutation(columns)[groups]
            options = {"groups": groups}
            if design.kind == "strata":
                options = {"groups": groups % 2, "strata": groups // 2, "weights": rng.lognormal(0, 0.5, n)}
        case "weights":
            # Rows with small errors are sampled less often, and weighted up.
            errors = rng.standard_normal(20 * n)
            probabilities = 0.1 + 0.9 * expit(strength * errors)
            sampled = np.flatnonzero(rng.random(20 * n) < probabilities)[:n]
            columns[:, 0], options = errors[sampled], {"weights": 1 / probabilities[sampled]}
        case "bimodal":
            columns[:, 0] += strength * rng.choice([-1, 1], n)
            quantile = brentq(lambda x: (ndtr(x - strength) + ndtr(x + strength)) / 2 - design.tau, -20, 20)
        case "random":
            groups = np.arange(n) // int(strength)
            effects = rng.standard_normal(groups[-1] + 1)[groups]
            columns[:, 0] += effects
    errors, age, u = columns[:, :3].T
    curves, null_curves = np.split(columns[:, 3:], 2, axis=1)
    beta = fqreg.datasets.true_beta(np.linspace(0, 1, curves.shape[1]))
    signal = curves @ (compute_trapezoid_weights(len(beta)) * beta)
    scale = 1.5 / signal.std()
    data = {"y": 0.5 * age + scale * signal + errors - quantile, "age": age, "u": u, "X": curves, "Z": null_curves}
    match design.kind:
        case "random":
            data |= {"g": groups, "effects": effects}
        case "censored":
            limits = rng.normal(strength - quantile, 2, n) + 0.5 * age
            data |= {"y": np.minimum(data["y"], limits), "event": data["y"] <= limits}
        case "rounded":
            data["y"] = strength * np.round(data["y"] / strength)
            options = {"loss": "jitter"}
    return data, options, scale * beta


def run_sampling_design(design, run):
    data, options, beta = generate_data(design, run)
    formula = {"censored": f"Surv(y, event) ~ {TERMS}", "random": f"y ~ {TERMS} + re(g)"}.get(
        design.kind, f"y ~ {TERMS}"
    )
    result = fqreg.fqr(formula, data, design.tau, **options).fit()
    band, intervals = result.beta("X"), result.conf_int()
    row = measure_accuracy(band["estimate"], band["se"], beta)
    row["scalar"] = np.mean(
        [intervals.loc[name, 0] <= value <= intervals.loc[name, 1] for name, value in (("age", 0.5), ("u", 0))]
    )
    if design.kind == "random":
        # Another response of the same subjects, with a new error.
        errors = np.random.default_rng(run).standard_normal(design.n) - ndtri(design.tau)
        signal = data["X"] @ (compute_trapezoid_weights(len(beta)) * beta)
        row["calibration"] = np.mean(0.5 * data["age"] + signal + data["effects"] + errors < result.fittedvalues)
    row["intercept"] = float(intervals.loc["Intercept", 0] <= 0 <= intervals.loc["Intercept", 1])
    row["rejection"] = float(result.test_curve("Z").pvalue < ALPHA)
    return {design.kind: row}
