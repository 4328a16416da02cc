"""The trapezoid rule for ∫x(t)B(t)dt, as one matrix that multiplies a curve's readings."""

import numpy as np

from fqreg.numerics.arrays import Array
from fqreg.numerics.bases import BSplineBasis


def compute_trapezoid_weights(nodes: Array) -> Array:
    steps = np.diff(nodes, prepend=nodes[0], append=nodes[-1])
    return (steps[:-1] + steps[1:]) / 2


def build_integration_matrix(grid: Array, basis: BSplineBasis) -> Array:
    """Return Q such that `readings @ Q` are the basis integrals of curves on the ascending `grid`.

    The integral covers the part of the grid inside the domain; a reading is interpolated where the domain ends
    between two points. A periodic curve also wraps from its last point to its first.
    """
    if basis.is_periodic and basis.lower_bound <= grid[0] and grid[-1] <= basis.upper_bound:
        weights = compute_trapezoid_weights(grid)
        weights[[0, -1]] += (grid[0] + basis.domain_length - grid[-1]) / 2
        return weights[:, None] * basis.evaluate_functions(grid)
    nodes = np.unique(np.clip(grid, basis.lower_bound, basis.upper_bound))
    weighted_basis = compute_trapezoid_weights(nodes)[:, None] * basis.evaluate_functions(nodes)
    fractional_indices = np.interp(nodes, grid, np.arange(len(grid)))
    left_indices = np.minimum(fractional_indices.astype(np.intp), len(grid) - 2)
    right_fractions = (fractional_indices - left_indices)[:, None]
    matrix = np.zeros((len(grid), basis.function_count))
    np.add.at(matrix, left_indices, (1 - right_fractions) * weighted_basis)
    np.add.at(matrix, left_indices + 1, right_fractions * weighted_basis)
    return matrix
