"""The check loss (Koenker and Bassett 1978) and its Gaussian convolution (Fernandes, Guerre and Horta 2021)."""

import numpy as np
from scipy.special import ndtr

from fqreg.numerics.arrays import Array

# Beyond this the normal density is under 1e-195. Clipping avoids overflow, and slow subnormal arithmetic.
_MAX_NORMAL_DEVIATE = 30.0


def compute_check_loss(residuals: Array, tau: Array | float) -> Array:
    """Return ρτ(r)."""
    return np.maximum(tau * residuals, (tau - 1) * residuals)


def compute_check_score(residuals: Array, tau: float) -> Array:
    """Return ψτ(r), the derivative of the check loss."""
    scores: Array = tau - (residuals < 0).astype(np.float64)
    return scores


def compute_normal_density(values: Array) -> Array:
    densities: Array = np.exp(-0.5 * np.square(np.clip(values, -_MAX_NORMAL_DEVIATE, _MAX_NORMAL_DEVIATE))) / np.sqrt(
        2 * np.pi
    )
    return densities


def compute_smoothed_score(residuals: Array, levels: Array | float, bandwidths: Array) -> Array:
    scores: Array = levels - ndtr(-residuals / bandwidths)
    return scores


def compute_smoothed_curvature(residuals: Array, bandwidths: Array) -> Array:
    return compute_normal_density(residuals / bandwidths) / bandwidths


def compute_smoothed_loss(residuals: Array, scores: Array, curvatures: Array, bandwidths: Array) -> Array:
    """Return E ρτ(r + hZ) for standard normal Z, from its first two derivatives."""
    return residuals * scores + bandwidths**2 * curvatures
