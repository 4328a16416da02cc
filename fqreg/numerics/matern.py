"""Gaussian priors on a function, from white noise to twice differentiable (Matérn 1960)."""

import numpy as np

from fqreg.numerics.arrays import Array

# Each prior's smoothness ν, and its length as a fraction of the domain. The first is white noise at any usual
# resolution. These six matched a grid of sixteen in coverage and width on the study's development designs.
MATERN_PRIORS = ((0.5, 0.005), (0.5, 0.15), (1.5, 0.06), (1.5, 0.4), (2.5, 0.15), (2.5, 1.5))


def compute_matern_correlation(distances: Array, smoothness: float, length: float) -> Array:
    scaled = np.sqrt(2 * smoothness) * distances / length
    polynomial = 1 + (smoothness > 1) * scaled + (smoothness > 2) * scaled**2 / 3
    return np.asarray(polynomial * np.exp(-scaled))
