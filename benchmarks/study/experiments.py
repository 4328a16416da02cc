"""One run of each experiment. Each function returns a row of measurements for each variant that it fits."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import ndtri

import fqreg
from benchmarks.study import qgam
from benchmarks.study.designs import SHAPES, SIMULATED_GRID, compute_trapezoid_weights, generate_sample
from benchmarks.study.real_data import load_regression

FORMULA = "y ~ f(X) + age"
SAMPLERS = ("uniform", "optL", "optA", "adaptive")
LOSSES = ("check", "smooth", "composite")
ALPHA = 0.05
CRITICAL_VALUE = ndtri(1 - ALPHA / 2)
WINDOW_COUNT = 4


def measure_accuracy(estimate, se, truth):
    """Return the mean squared error, coverage, width and interval score (Gneiting and Raftery 2007)."""
    error, margin = np.abs(np.asarray(estimate) - truth), CRITICAL_VALUE * np.asarray(se)
    return {
        "imse": np.mean(error**2),
        "pointwise": np.mean(error <= margin),
        "width": np.mean(2 * margin),
        "interval score": np.mean(2 * margin + 2 / ALPHA * np.maximum(error - margin, 0)),
    }


def measure_coverage(table, truth):
    return np.mean((table["lower"] <= truth) & (truth <= table["upper"]))


def measure_simultaneous_band(result, truth):
    band = result.beta(band="simultaneous")
    return {
        "simultaneous": float(measure_coverage(band, truth) == 1),
        "simultaneous width": np.mean(band["upper"] - band["lower"]),
    }


def evaluate_functionals(result, design, sample):
    """Return the table of the functionals of `qgam.build_functionals`."""
    return result.effect(sample.new_data["X"]) if design.curves == "low_rank" else result.beta()


def build_effect_curves(sample):
    """Return the new curves minus their mean, and the indicators of `WINDOW_COUNT` equal parts of the domain."""
    curves, point_count = sample.new_data["X"], len(sample.beta)
    windows = np.arange(point_count) * WINDOW_COUNT // point_count == np.arange(WINDOW_COUNT)[:, None]
    return {"effect": curves - curves.mean(axis=0), "window effect": windows.astype(float)}


def measure_fit(result, design, sample):
    table = evaluate_functionals(result, design, sample)
    row = measure_accuracy(table["estimate"], table["se"], qgam.build_functionals(design, sample) @ sample.beta)
    if design.curves != "low_rank":
        row |= measure_simultaneous_band(result, sample.beta)
    weighted_beta = compute_trapezoid_weights(len(sample.beta)) * sample.beta
    for name, curves in build_effect_curves(sample).items():
        row[name] = measure_coverage(result.effect(curves), curves @ weighted_beta)
    lower, upper = result.conf_int().loc["age"]
    row["scalar"] = float(lower <= sample.age_slope <= upper)
    prediction = result.get_prediction(sample.new_data)
    row["prediction"] = measure_accuracy(prediction.predicted_mean, prediction.se_mean, sample.new_quantiles)[
        "pointwise"
    ]
    if design.shape == "zero":
        row["rejection"] = float(result.test_curve().pvalue < ALPHA)
    return row


def run_full_fits(design, run):
    sample = generate_sample(design, run)
    return {
        loss: measure_fit(fqreg.fqr(FORMULA, sample.data, design.tau, loss=loss).fit(), design, sample)
        for loss in LOSSES
    }


def run_qgam_comparison(design, run):
    sample = generate_sample(design, run)
    truth = qgam.build_functionals(design, sample) @ sample.beta
    return {**run_full_fits(design, run), "qgam": measure_accuracy(*qgam.load_fits(design)[run], truth)}


def run_samplers(design, run):
    sample = generate_sample(design, run)
    full_estimate = evaluate_functionals(fqreg.fqr(FORMULA, sample.data, design.tau).fit(), design, sample)["estimate"]
    rows = {}
    for r in (1000,) if design.has_real_curves else (500, 2000):
        for method in SAMPLERS:
            result = fqreg.fqr(FORMULA, sample.data, design.tau, method, r=r, seed=run).fit()
            distance = np.mean((evaluate_functionals(result, design, sample)["estimate"] - full_estimate) ** 2)
            rows[f"{method} {r}"] = {**measure_fit(result, design, sample), "imse about full": distance}
    return rows


def run_few_responses(design, run):
    """Measure 1,000 responses: uniformly with the check loss, or by `subsample` with the composite loss."""
    sample, rows = generate_sample(design, run), {}
    for method, loss in (("uniform", "check"), ("optL", "composite")):
        drawn = fqreg.subsample(FORMULA, sample.data, 1000, method, seed=run)
        band = fqreg.fqr(FORMULA, sample.data, design.tau, sample=drawn, loss=loss).fit().beta()
        rows[loss] = measure_accuracy(band["estimate"], band["se"], sample.beta)
    return rows


@cache
def fit_full_beta(design):
    return fqreg.fqr(*load_regression(design.name), design.tau).fit().beta()["estimate"].to_numpy()


def run_real_response(design, run):
    """Compare each sampler's bands at r = 1,000 with the estimate from all rows."""
    reference, rows = fit_full_beta(design), {}
    for method in SAMPLERS:
        result = fqreg.fqr(*load_regression(design.name), design.tau, method, r=1000, seed=run).fit()
        table = result.beta()
        rows[method] = measure_accuracy(table["estimate"], table["se"], reference)
        rows[method] |= measure_simultaneous_band(result, reference)
    return rows


def run_clusters(design, run):
    sample = generate_sample(design, run)
    variants = {loss: {"loss": loss} for loss in LOSSES}
    if design.n >= 10_000:
        variants |= {method: {"method": method, "r": 2000, "seed": run} for method in SAMPLERS}
    return {
        name: measure_fit(fqreg.fqr(FORMULA, sample.data, design.tau, groups="group", **options).fit(), design, sample)
        for name, options in variants.items()
    }


def run_weights(design, run):
    sample = generate_sample(design, run)
    options = {"r": 1000, "seed": run, "weights": np.random.default_rng(run).lognormal(0, 0.5, design.n)}
    return {
        method: measure_fit(fqreg.fqr(FORMULA, sample.data, design.tau, method, **options).fit(), design, sample)
        for method in (("full", *SAMPLERS) if design.n >= 10_000 else ("full",))
    }


def run_bootstrap(design, run):
    sample = generate_sample(design, run)
    options = {"groups": "group"} if design.cluster_size else {"method": "optL", "r": 500} if design.n > 1000 else {}
    result = fqreg.fqr(FORMULA, sample.data, design.tau, seed=run, **options).fit("bootstrap")
    return {"bootstrap": measure_fit(result, design, sample)}


def run_hypothesis_tests(design, run):
    """Test true null hypotheses. The error distribution does not depend on the curve."""
    sample, rng = generate_sample(design, run), np.random.default_rng(run)
    unrelated_curves = generate_sample(replace(design, shape="zero"), run + 10**6).data["X"]
    data = {**sample.data, "Z": unrelated_curves, "u": rng.normal(size=design.n), "v": rng.random(design.n)}
    options = {"groups": "group"} if design.cluster_size else {"method": "optL", "r": 1000} if design.n > 10_000 else {}
    small, large = (
        fqreg.fqr(formula, data, design.tau, seed=run, **options).fit()
        for formula in (FORMULA, f"{FORMULA} + f(Z) + u + v")
    )
    process = fqreg.fqr(FORMULA, data, sorted({design.tau, 0.25, 0.75}), seed=run, **options).fit()
    tests = {
        "test_curve": large.test_curve("Z"),
        "t_test": large.t_test("u = v"),
        "wald_test": large.wald_test("u = 0, v = 0"),
        "anova": fqreg.anova(small, large),
        "test_equal, curve": process.test_equal("X"),
    }
    if design.errors != "heteroscedastic":
        tests["test_equal, scalar"] = process.test_equal("age")
    if design.shape in ("constant", "linear"):
        tests["test_curve, shape"] = small.test_curve(null=design.shape)
    return {name: {"rejection": float(test.pvalue < ALPHA)} for name, test in tests.items()}


def run_required_r(design, run):
    """Request 0.6 of the band's width at r = 1,000, and refit with the `required_r`."""

    def compute_width(result):
        band = result.beta()
        return np.mean(band["upper"] - band["lower"])

    data, rows = generate_sample(design, run).data, {}
    for method in SAMPLERS:
        pilot = fqreg.fqr(FORMULA, data, design.tau, method, r=1000, seed=run).fit()
        requested = 0.6 * compute_width(pilot)
        refit = fqreg.fqr(FORMULA, data, design.tau, method, r=pilot.required_r(requested), seed=run + 10**6).fit()
        rows[method] = {"width ratio": compute_width(refit) / requested}
    return rows


def run_asymptotic_errors(design, run):
    """Record the estimate of β(t) and its asymptotic standard error, at a fixed λ and k."""
    data, rows = generate_sample(design, run).data, {}
    for method in ("full", *SAMPLERS):
        model = fqreg.fqr("y ~ f(X, k=12, lam=0.002) + age", data, design.tau, method, r=1000, seed=run)
        band = model.fit("asymptotic").beta(t=np.arange(5) / 4)
        rows |= {
            f"{method}, t = {t}": {"estimate": estimate, "se": se} for t, estimate, se in band.iloc[:, :3].to_numpy()
        }
    return rows


def run_term_types(design, run):
    """Add each type of penalized term to the design's curve."""
    data, rng = generate_sample(design, run).data, np.random.default_rng(run)
    grid, weights = SIMULATED_GRID, compute_trapezoid_weights(len(SIMULATED_GRID))
    curves, age, level = data["X"], data["age"], rng.choice(["a", "b"], design.n)
    incomplete_curves = np.where((rng.random(curves.shape) < 0.02) & (grid % 1 > 0), np.nan, curves)
    data = {**data, "g": level, "u": rng.normal(size=design.n), "G": incomplete_curves, "t": grid}
    beta, interaction, wave = SHAPES[design.shape](grid), 3 * np.cos(3 * grid), 4 * np.sin(2 * np.pi * grid)
    integral, ages = curves @ (weights * interaction), np.linspace(21, 79, 51)
    domain_weights = np.zeros_like(grid)
    domain_weights[10:41] = 0.6 * compute_trapezoid_weights(31)
    smooth = np.sin(ages / 10) + 0.02 * ages - np.mean(np.sin(age / 10) + 0.02 * age)
    cases = {
        "f(X):C(g)": ("f(X):C(g) + age", integral * (level == "b"), "X:g[b]", grid, beta + interaction),
        "f(X)*C(g)": ("f(X)*C(g) + age", integral * (level == "b"), "X:g[T.b]", grid, interaction),
        "f(X):u": ("f(X) + f(X):u + age", integral * data["u"], "X:u", grid, interaction),
        "periodic": (
            "f(X, argvals=t, periodic=True, domain=(0, 1)) + age",
            curves @ (weights * (wave - beta)),
            "X",
            grid,
            wave,
        ),
        "domain": (
            "f(X, domain=(0.2, 0.8)) + age",
            curves @ ((domain_weights - weights) * beta),
            "X",
            grid[10:41],
            beta[10:41],
        ),
        "gaps": ("f(G, gaps='interpolate') + age", 0, "G", grid, beta),
        "s(age)": ("f(X) + s(age)", np.sin(age / 10), "s(age)", ages, smooth),
    }
    options = {"method": "optL", "r": 1000, "seed": run} if design.n >= 10_000 else {}
    rows = {}
    for name, (predictors, shift, label, points, truth) in cases.items():
        result = fqreg.fqr(f"y ~ {predictors}", {**data, "y": data["y"] + shift}, design.tau, **options).fit()
        table = result.beta(label, points)
        rows[name] = measure_accuracy(table["estimate"], table["se"], truth)
    return rows
