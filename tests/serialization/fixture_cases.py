"""The fits behind the saved-file fixtures.

`python -m tests.serialization.fixture_cases DIRECTORY` writes each file and its expected outputs. Run it once for
a new format version; the fixtures of a released version are never regenerated.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import fqreg

GRID = np.linspace(0, 1, 9) ** 2
KNOTS = [40.0, 60.0]
POWER = 2


def convert_to_decades(age):
    return age / 10


# Each case is a formula, the arguments of `fqr` and the `cov_type`.
CASES = {
    "scalars": ("y ~ age * g + C(h, Poly) + flag + rare + I(age ** POWER)", {}, "corrected"),
    "curve": ("y ~ f(X, k=6) + age", {}, "corrected"),
    "argvals": ("np.log(y + 20) ~ f(X, argvals=t, k=5, degree=2, penalty_order=1) - 1", {}, "asymptotic"),
    "wide_columns": ("y ~ f(W, k=5, domain=(2, 14), gaps='interpolate'):C(g)", {"weights": "w"}, "corrected"),
    "periodic": ("y ~ f(W, k=5, periodic=True, domain=(0, 18)):age", {"freq_weights": "copies"}, "corrected"),
    "fixed_lambda": ("y ~ f(X, k=5, lam=0) + f(Z, k=5, lam=0.5)", {"method": "uniform", "r": 200}, "bootstrap"),
    "centered_curves": ("y ~ f(centered, k=6)", {"method": "optA", "r": 200}, "corrected"),
    "low_rank": ("y ~ f(low_rank, k=7)", {"method": "adaptive", "r": 200}, "corrected"),
    "smooths": ("y ~ s(age, k=5) * C(flag) + s(np.log(w), k=5, lam=1)", {"loss": "smooth"}, "corrected"),
    "centering": ("y ~ center(age) + standardize(w, ddof=1) + scale(u, center=False)", {}, "corrected"),
    "b_splines": ("y ~ bs(age, knots=KNOTS, degree=2) + bs(center(u), df=4)", {}, "corrected"),
    "cubic_splines": ("y ~ cr(age, df=3, constraints='center') + cc(u, df=3) - 1", {}, "corrected"),
    "tensor_basis": ("y ~ te(cr(age, df=3), cc(u, df=2), constraints='center')", {}, "corrected"),
    "user_function": ("y ~ convert_to_decades(age) + Q('odd name')", {}, "corrected"),
    "no_inference": ("y ~ f(X, k=5) + age", {"tau": 0.995}, "corrected"),
    "process": ("y ~ f(X, k=5) + age", {"tau": [0.3, 0.5, 0.8]}, "corrected"),
    "clustered_process": ("y ~ f(X, k=5) + g", {"tau": [0.3, 0.6], "groups": "block", "loss": "smooth"}, "corrected"),
    # From format 2.
    "tensor_product": (
        "y ~ te(age, u, k=4) + s(w, k=5, periodic=True, domain=(0.5, 1.5))",
        {"select": True},
        "corrected",
    ),
    "random_effects": ("y ~ age + re(block) + re(h):u", {}, "corrected"),
    "absorbed_factor": ("y ~ age + re(subject)", {}, "corrected"),
    "distributed_lag": ("y ~ f(lag(u, 3), k=4) + offset(age / 30)", {}, "corrected"),
    "preprocessing": (
        "y ~ f(X, k=5, presmooth='fpca') + f(np.exp(Z), k=5, deriv=1, integration='sum')",
        {},
        "corrected",
    ),
    "censored": (
        "Surv(y, flag | (u > 0.3)) ~ poly(age, 2) + ns(u, 2)",
        {"strata": "h", "groups": "block"},
        "corrected",
    ),
    "composite": ("y ~ f(X, k=5) + age", {"tau": [0.3, 0.6], "loss": "composite"}, "corrected"),
    "jitter": ("np.round(y) ~ age", {"loss": "jitter", "time": "block"}, "corrected"),
}


def make_data(row_count=400):
    """Return data from Weyl sequences, which no random generator's version affects."""
    rows = np.arange(1, row_count + 1)
    primes = [2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71, 73, 79]
    uniform = np.outer(rows, np.sqrt(primes)) % 1
    curves, age = np.cumsum(uniform[:, :9] - 0.5, axis=1), 20 + 60 * uniform[:, 18]
    noise = np.log(uniform[:, 19] / (1 - uniform[:, 19])) / 2
    return {
        "y": curves @ np.sin(np.arange(9)) + age / 30 + noise,
        "X": curves,
        "t": GRID,
        "Z": uniform[:, 9:18],
        "W": pd.DataFrame(curves, columns=2 * np.arange(9)),
        "centered": curves - curves.mean(axis=1, keepdims=True),
        "low_rank": curves[:, :4] @ np.cos(np.outer(np.arange(4), np.arange(9) / 3)),
        "age": age,
        "u": uniform[:, 20],
        "odd name": uniform[:, 20] ** 2,
        "w": 0.5 + uniform[:, 21],
        "copies": 1 + rows % 2,
        "g": np.array(["a", "b", "c"])[rows % 3],
        "h": rows // 3 % 3,
        "flag": rows // 9 % 2 == 0,
        "rare": 1.0 * (rows % 20 == 1),
        "block": rows // 8,
        "subject": rows % 260,
    }


def collect_outputs(result):
    """Return the summary, bands, tests and predictions of a result, by name."""
    new = {name: value if name == "t" else value[:5] for name, value in make_data().items()}
    outputs = {"summary": str(result.summary()), "params": result.params, "bse": result.bse}
    outputs["predict"] = result.predict(new)
    if isinstance(result, fqreg.FQRProcess):
        outputs["test_equal"] = result.test_equal().pvalue
        result = result[0.3]
    outputs["get_prediction"] = result.get_prediction(new).summary_frame()
    if "Surv" not in result.model.formula:
        outputs["score"] = result.score(new)
    for term in result.edf.index:
        outputs[f"pointwise {term}"] = result.beta(term).iloc[::4]
        outputs[f"simultaneous {term}"] = result.beta(term, band="simultaneous").iloc[::4]
        if term != "re(subject)":
            outputs[f"test_curve {term}"] = result.test_curve(term).pvalue
    return {name: np.asarray(value).tolist() for name, value in outputs.items()}


def write_fixtures(directory):
    warnings.simplefilter("ignore", fqreg.InferenceWarning)
    directory.mkdir(parents=True, exist_ok=True)
    for name, (formula, options, cov_type) in CASES.items():
        result = fqreg.fqr(formula, make_data(), **{"tau": 0.3, "seed": 1, **options}).fit(cov_type)
        result.save(directory / f"{name}.fqr")
        (directory / f"{name}.json").write_text(json.dumps(collect_outputs(result)) + "\n")


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
