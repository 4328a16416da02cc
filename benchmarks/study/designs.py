"""Data sets whose true quantiles are known: simulated or real curves under a planted β(t)."""

import zlib
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import stats

import fqreg
from benchmarks.study.real_data import REAL_CURVES, load_curves

SIMULATED_GRID = np.linspace(0, 1, 51)
NEW_ROW_COUNT = 40

SHAPES = {
    "smooth": fqreg.datasets.true_beta,
    "peak": lambda t: 12 * np.exp(-(((t - 0.4) / 0.04) ** 2) / 2),
    "near-linear": lambda t: 3 * t + 0.6 * np.sin(2 * np.pi * t),
    "zero": np.zeros_like,
    "varying": fqreg.datasets.true_beta,
    "half-zero": lambda t: 4 * np.sin(2 * np.pi * t) ** 2 * (t > 0.5),
    "step": lambda t: 4.0 * (t > 0.6),
    "constant": lambda t: np.full_like(t, 2),
    "linear": lambda t: 3 * t,
    "tail-2": fqreg.datasets.true_beta,
    "tail-6": fqreg.datasets.true_beta,
}
ERROR_DISTRIBUTIONS = {
    "normal": stats.norm(),
    "t2": stats.t(2),
    "cauchy": stats.cauchy(),
    "skewed": stats.lognorm(0.75),
    "heteroscedastic": stats.norm(),
    "t3": stats.t(3),
}
# In the "tail-c" shapes, only the quantiles above this level depend on the second coefficient function.
TAIL_START = 0.75


@dataclass(frozen=True)
class Design:
    """A data-generating process and the level `tau` to fit.

    The rows of a cluster share half of their error's and their curve's variance. With real curves, β is scaled so
    that the standard deviation of ∫Xβ is `signal` times the error's scale parameter.
    """

    shape: str
    errors: str
    curves: str
    tau: float
    n: int
    cluster_size: int = 0
    signal: float = 0

    def __str__(self):
        clusters = f" in {self.n // self.cluster_size} clusters" if self.cluster_size else ""
        signal = f" / signal {self.signal:g}" if self.signal else ""
        return f"{self.shape} / {self.errors} / {self.curves} / {self.tau:g} / {self.n}{clusters}{signal}"

    @property
    def has_real_curves(self):
        return self.curves in REAL_CURVES

    def get_seed(self, run):
        return zlib.crc32(f"{self} {run}".encode())


@dataclass(frozen=True)
class RealResponse:
    """A regression of `real_data.load_regression`. Its full fit is the reference for subsample fits."""

    name: str
    tau: float

    def __str__(self):
        return f"{self.name} / {self.tau:g}"


@dataclass(frozen=True)
class Sample:
    """Training `data`, `new_data`, and the true values at the design's τ. Curves are on an even grid over [0, 1]."""

    data: dict
    new_data: dict
    beta: np.ndarray
    age_slope: float
    new_quantiles: np.ndarray


def compute_trapezoid_weights(point_count):
    return np.r_[0.5, np.ones(point_count - 2), 0.5] / (point_count - 1)


def generate_sample(design, run):
    n, rng = design.n, np.random.default_rng(design.get_seed(run))
    row_count = n + NEW_ROW_COUNT
    curves = draw_curves(design.curves, row_count, rng)
    grid, weights = np.linspace(0, 1, curves.shape[1]), compute_trapezoid_weights(curves.shape[1])
    age, distribution = rng.uniform(20, 80, row_count), ERROR_DISTRIBUTIONS[design.errors]
    noise, quantile = distribution.rvs(row_count, random_state=rng), distribution.ppf(design.tau)
    scale = (age - 10) / 40 if design.errors == "heteroscedastic" else np.ones(row_count)
    groups = np.arange(row_count) // max(design.cluster_size, 1)
    if design.cluster_size:
        assert distribution.dist.name == "norm", "a sum of non-normal errors has other quantiles"
        noise = (noise + rng.standard_normal(groups[-1] + 1)[groups]) / np.sqrt(2)
        curves = (curves + draw_curves(design.curves, groups[-1] + 1, rng)[groups]) / np.sqrt(2)

    beta = SHAPES[design.shape](grid)
    if design.has_real_curves:
        beta = beta * design.signal / _compute_signal_deviation(design.curves, design.shape)
    # y gains `factors` × ∫Xγ, which increases with the error, so β(t) gains `quantile_factor` × γ(t).
    gamma, factors, quantile_factor = np.zeros_like(grid), 0.0, 0.0
    if design.shape == "varying":
        gamma, factors, quantile_factor = 3 * grid**2, noise, quantile
        curves = curves * np.sign(curves @ (weights * gamma))[:, None]
    elif design.shape.startswith("tail-"):
        gamma = int(design.shape.removeprefix("tail-")) * 4 * np.exp(-(((grid - 0.5) / 0.1) ** 2) / 2)
        factors, quantile_factor = (
            np.maximum(level - TAIL_START, 0) for level in (distribution.cdf(noise), design.tau)
        )
        curves = np.abs(curves)
    location, modulation = 1 + 0.02 * age + curves @ (weights * beta), curves @ (weights * gamma)
    response = location + scale * noise + factors * modulation
    return Sample(
        {"y": response[:n], "age": age[:n], "X": curves[:n], "group": groups[:n]},
        {"age": age[n:], "X": curves[n:]},
        beta + quantile_factor * gamma,
        0.02 + quantile / 40 * (design.errors == "heteroscedastic"),
        (location + scale * quantile + quantile_factor * modulation)[n:],
    )


def draw_curves(name, row_count, rng):
    if name in REAL_CURVES:
        return rng.choice(load_curves(name), row_count, replace=False)
    return fqreg.datasets.simulate(row_count, curves=name, points=len(SIMULATED_GRID), seed=rng).to_numpy()[:, 2:]


@cache
def _compute_signal_deviation(curves_name, shape):
    curves = load_curves(curves_name)
    beta = SHAPES[shape](np.linspace(0, 1, curves.shape[1]))
    return np.std(curves @ (compute_trapezoid_weights(len(beta)) * beta)) or 1.0


def build_simulated_designs():
    """Return an orthogonal array of 25 designs: each pair of levels of shape, errors, τ and n occurs once."""
    taus, sizes = (0.1, 0.25, 0.5, 0.75, 0.9), (200, 500, 2000, 10_000, 100_000)
    curves = ("normal", "t3", "low_rank", "normal", "t3")
    return [
        Design(shape, errors, curves[(i + 3 * j) % 5], taus[(i + j) % 5], sizes[(i + 2 * j + 1) % 5])
        for i, shape in enumerate(("smooth", "peak", "near-linear", "zero", "varying"))
        for j, errors in enumerate(("normal", "t2", "cauchy", "skewed", "heteroscedastic"))
    ]


def build_real_curve_designs():
    """Return 50 designs: each set of real curves under each of five shapes, at a small and a large n."""
    errors, taus, signals = ("normal", "t3", "skewed", "heteroscedastic"), (0.5, 0.25, 0.9, 0.5, 0.75), (2, 5)
    return [
        Design(shape, errors[(i + j + k) % 4], curves, taus[(i + 2 * j + k) % 5], n, signal=signals[(i + j + k) % 2])
        for i, curves in enumerate(REAL_CURVES)
        for j, shape in enumerate(("smooth", "half-zero", "step", "peak", "zero"))
        for k, n in enumerate((60, 170) if curves == "tecator" else (300, 2000))
    ]


def build_strong_signal_designs():
    """Return 20 designs in which the noise is small enough for smooth curves to reveal part of the shape of β."""
    errors, taus = ("normal", "t3", "heteroscedastic", "skewed"), (0.5, 0.75, 0.1)
    sizes_and_signals = {"tecator": (150, 100), "electricity": (1000, 30), "beijing_temperature": (1000, 50)}
    return [
        Design(shape, errors[(i + j) % 4], curves, taus[(i + 2 * j) % 3], n, signal=signal)
        for i, curves in enumerate(REAL_CURVES)
        for n, signal in [sizes_and_signals.get(curves, (500, 10))]
        for j, shape in enumerate(("smooth", "half-zero", "step", "peak"))
    ]
