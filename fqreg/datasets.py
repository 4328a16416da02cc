"""Simulated data with a known β(t)."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fqreg.numerics.arrays import Array
from fqreg.numerics.quadrature import compute_trapezoid_weights
from fqreg.validation import resolve_seed, validate_choice, validate_integer

CURVE_DISTRIBUTIONS = ("normal", "t3", "t2", "low_rank")
ERROR_DISTRIBUTIONS = ("normal", "t3", "t2", "cauchy", "skewed", "heteroscedastic")
MAX_READING_COUNT = 2 * 10**9


def true_beta(t: Any) -> Array:
    """The default coefficient curve of `simulate`: β(t) = 4 sin(2πt) + 2t."""
    points = np.asarray(t, dtype=np.float64)
    return np.asarray(4 * np.sin(2 * np.pi * points) + 2 * points)


def simulate(
    n: int = 1000,
    *,
    curves: str = "normal",
    errors: str = "normal",
    beta: Callable[[Array], Any] = true_beta,
    points: int = 101,
    seed: int | np.random.Generator | None = None,
) -> pd.DataFrame:
    """Draw from y = 1 + 0.02 age + ∫X(t)β(t)dt + error, with t in [0, 1].

    Parameters
    ----------
    n : int
        The number of rows.
    curves : {"normal", "t3", "t2", "low_rank"}
        A Gaussian process with correlation exp(−10|s − t|); the same with each curve rescaled to
        give t tails; or a sum of six cosines.
    errors : {"normal", "t3", "t2", "cauchy", "skewed", "heteroscedastic"}
        Skewed errors are log-normal. Heteroscedastic ones are normal, with the standard deviation
        (age − 10) / 40.
    beta : function
        β(t), which is the same at every τ.
    points : int
        The number of evenly spaced readings on each curve.
    seed : int or numpy.random.Generator, optional
        Repeats the data.

    Returns
    -------
    DataFrame
        The columns `y`, `age`, and `X_0` to `X_1`, named by their t. The grid is in ``attrs["t"]``
        and the true β(t) in ``attrs["beta"]``.

    Examples
    --------
    >>> simulate(100, points=5, seed=0).columns.tolist()
    ['y', 'age', 'X_0', 'X_0.25', 'X_0.5', 'X_0.75', 'X_1']
    """
    curves, errors = (
        validate_choice("curves", curves, CURVE_DISTRIBUTIONS),
        validate_choice("errors", errors, ERROR_DISTRIBUTIONS),
    )
    points = validate_integer("points", points, 2, 100_000)
    n = validate_integer("n", n, 1, MAX_READING_COUNT // points)
    rng, t = np.random.default_rng(resolve_seed(seed)), np.linspace(0, 1, points)
    columns = np.empty((points + 2, n))
    _fill_curves(columns[2:], t, curves, rng)
    age = columns[1] = rng.uniform(20, 80, n)
    beta_values = np.broadcast_to(np.asarray(beta(t), dtype=np.float64), t.shape)
    columns[0] = (
        1 + 0.02 * age + (compute_trapezoid_weights(t) * beta_values) @ columns[2:] + _draw_errors(errors, age, rng)
    )
    data = pd.DataFrame(columns.T, columns=["y", "age", *(f"X_{point:.12g}" for point in t)], copy=False)
    data.attrs = {"t": t.tolist(), "beta": beta_values.tolist()}
    return data


def _fill_curves(readings: Array, t: Array, distribution: str, rng: np.random.Generator) -> None:
    n = readings.shape[1]
    if distribution == "low_rank":
        orders = np.arange(6)
        np.matmul(np.cos(np.pi * np.outer(t, orders)) / (1 + orders / 2), rng.standard_normal((6, n)), out=readings)
        return
    rng.standard_normal(out=readings)
    correlation = np.exp(-10 * t[1])
    for previous, current in pairwise(readings):
        current[:] = correlation * previous + np.sqrt(1 - correlation**2) * current
    if distribution != "normal":
        df = int(distribution[1])
        readings /= np.sqrt(rng.chisquare(df, n) / df)


def _draw_errors(distribution: str, age: Array, rng: np.random.Generator) -> Array:
    if distribution == "skewed":
        return rng.lognormal(0, 0.75, len(age))
    if distribution in ("normal", "heteroscedastic"):
        return rng.standard_normal(len(age)) * (1 if distribution == "normal" else (age - 10) / 40)
    return rng.standard_t({"t3": 3, "t2": 2, "cauchy": 1}[distribution], len(age))
