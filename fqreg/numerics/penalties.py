"""Diagonal quadratic penalties, and the coordinates that make a spline's roughness penalty diagonal."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.polynomial import legendre
from scipy.linalg import solve_triangular

from fqreg.numerics.arrays import Array
from fqreg.numerics.bases import BSplineBasis


@dataclass(frozen=True)
class Penalty:
    """½ λ Σ diagonalⱼ bⱼ², where b are a term's penalized coefficients. A term's penalties may overlap.

    `fixed_lambda` is None where λ is selected from the data. It is made infinite unless a finite λ lowers the REML
    criterion by `selection_threshold`.
    """

    label: str
    diagonal: Array
    fixed_lambda: float | None = None
    selection_threshold: float = 0.0


@dataclass(frozen=True)
class PenaltyEigenbasis:
    """Eigenfunctions of a roughness penalty (Demmler and Reinsch 1975), as columns of spline coefficients.

    Attributes
    ----------
    polynomials : The null space: orthonormal Legendre polynomials of degree 0, 1, ...
    orthonormal : The other eigenfunctions, smoothest first, scaled to ∫β² = 1.
    unit_roughness : The same functions, scaled to ∫(β⁽q⁾)² = 1.
    l2_root : Maps spline coefficients to coefficients on `polynomials` and `orthonormal`.
    """

    polynomials: Array
    orthonormal: Array
    unit_roughness: Array
    l2_root: Array


def decompose_roughness_penalty(basis: BSplineBasis, penalty_order: int) -> PenaltyEigenbasis:
    """Diagonalize ∫B⁽q⁾B⁽q⁾ᵀdt for q = `penalty_order`."""
    unit_eigenbasis = _decompose_on_unit_interval(replace(basis, lower_bound=0, upper_bound=1), penalty_order)
    length = basis.domain_length
    return PenaltyEigenbasis(
        unit_eigenbasis.polynomials / np.sqrt(length),
        unit_eigenbasis.orthonormal / np.sqrt(length),
        unit_eigenbasis.unit_roughness * length ** (penalty_order - 0.5),
        unit_eigenbasis.l2_root * np.sqrt(length),
    )


@lru_cache(maxsize=16)
def _decompose_on_unit_interval(basis: BSplineBasis, penalty_order: int) -> PenaltyEigenbasis:
    # Factoring the square roots of the two Gram matrices keeps twice as many digits as factoring the matrices.
    nodes, weights = basis.compute_quadrature_rule()
    root_weights = np.sqrt(weights)[:, None]
    q_factor, r_factor = np.linalg.qr(root_weights * basis.evaluate_functions(nodes))

    null_dimension = min(penalty_order, 1) if basis.is_periodic else penalty_order
    legendre_values = legendre.legvander(2 * nodes - 1, penalty_order)[:, :null_dimension]
    null_space = q_factor.T @ (root_weights * (legendre_values * np.sqrt(2 * np.arange(null_dimension) + 1)))
    complement = np.linalg.svd(null_space)[0][:, null_dimension:] if null_dimension else np.eye(basis.function_count)

    orthonormal = solve_triangular(r_factor, complement)
    roughness_root = root_weights * basis.evaluate_on_unit_interval(nodes, penalty_order) @ orthonormal
    _, singular_values, right_vectors = np.linalg.svd(roughness_root, full_matrices=False)
    rotation = right_vectors[::-1].T
    orthonormal = orthonormal @ rotation
    return PenaltyEigenbasis(
        polynomials=solve_triangular(r_factor, null_space),
        orthonormal=orthonormal,
        unit_roughness=orthonormal / singular_values[::-1],
        l2_root=np.hstack([null_space, complement @ rotation]).T @ r_factor,
    )
