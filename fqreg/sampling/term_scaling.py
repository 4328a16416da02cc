"""Linear maps whose norms are the sampling sizes, centered and scaled so that no unit or origin matters."""

import numpy as np

from fqreg.numerics.arrays import TINY, Array
from fqreg.numerics.linalg import compute_gram_matrix, compute_r_factor, compute_squared_norms, solve_positive_definite
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.penalty_structure import PenaltyStructure
from fqreg.solvers.problem import StandardizedProblem

_WEISZFELD_ITERATION_COUNT = 4
# This fraction of the mean distance is added to each distance, which bounds the Weiszfeld weights.
_DISTANCE_OFFSET = 0.1


def build_l_optimal_map(pilot: RowBlock, structure: PenaltyStructure) -> Array:
    """Return the map from a design row to each term's centered columns."""
    centering = np.eye(structure.coefficient_count) - _fit_spatial_median_regression(pilot, len(structure.scalar_names))
    return _normalize_term_scales([centering[:, term.columns] for term in structure.terms], pilot, structure)


def build_a_optimal_map(
    problem: StandardizedProblem, inverse_hessian: Array, pilot: RowBlock, *, uses_l2_norm: bool
) -> Array:
    """Return the map from z to H⁻¹z on each term's coefficients or, with `uses_l2_norm`, on its function."""
    to_coefficients, structure = problem.reparameterization.to_coefficients, problem.structure
    influence = to_coefficients @ inverse_hessian
    if not structure.terms:
        return np.asarray(influence)
    term_maps = [influence @ to_coefficients[term.columns].T for term in structure.terms]
    if uses_l2_norm:
        term_maps = [term_map @ term.l2_root.T for term_map, term in zip(term_maps, structure.terms, strict=True)]
    return _normalize_term_scales(term_maps, pilot, structure)


def _fit_spatial_median_regression(pilot: RowBlock, scalar_count: int) -> Array:
    """Return the map from a design row to its terms' spatial median given the scalars (Weiszfeld 1937)."""
    median_map = np.zeros((pilot.design.shape[1],) * 2)
    if not scalar_count:
        return median_map
    whitening = _build_scalar_whitening(pilot, scalar_count)
    regressors, term_columns = pilot.design @ whitening, pilot.design[:, scalar_count:]
    weights = pilot.weights
    for _ in range(_WEISZFELD_ITERATION_COUNT):
        slopes = solve_positive_definite(
            compute_gram_matrix(regressors, weights), (regressors.T * weights) @ term_columns
        )
        squared_residuals = (term_columns - regressors @ slopes) ** 2
        variances = pilot.weights @ squared_residuals
        distances = np.sqrt(
            squared_residuals @ np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)
        )
        weights = pilot.weights / (distances + _DISTANCE_OFFSET * distances.mean() + TINY)
    median_map[:, scalar_count:] = whitening @ slopes
    return median_map


def _build_scalar_whitening(pilot: RowBlock, scalar_count: int) -> Array:
    """Return the map from a design row to orthogonal scalars, each with a mean square of 1."""
    r_factor = compute_r_factor(pilot.design[:, :scalar_count] * np.sqrt(pilot.weights / pilot.weights.sum())[:, None])
    norms = np.linalg.norm(r_factor, axis=0) + TINY
    whitening = np.linalg.pinv(r_factor / norms, 1e-12) / norms[:, None]
    return np.asarray(np.eye(pilot.design.shape[1], scalar_count) @ whitening)


def _normalize_term_scales(term_maps: list[Array], pilot: RowBlock, structure: PenaltyStructure) -> Array:
    """Scale each term to a mean squared norm of 1, and each scalar to the size of one direction of a term."""
    fractions = pilot.weights / pilot.weights.sum()
    scaled_maps, effective_ranks = [], []
    for term_map in term_maps:
        mapped_design = pilot.design @ term_map
        squared_norms = compute_squared_norms(mapped_design)
        if fractions @ squared_norms > 0:
            scaled_maps.append(term_map / np.sqrt(fractions @ squared_norms))
            # The spatial sign covariance ignores the norms, so that a few large curves do not lower the rank.
            sign_weights = fractions / (squared_norms + TINY + 1e-12 * squared_norms.mean())
            effective_ranks.append(1 / np.sum(compute_gram_matrix(mapped_design, sign_weights) ** 2))
    if structure.scalar_names:
        whitening = _build_scalar_whitening(pilot, len(structure.scalar_names))
        scaled_maps.append(whitening / np.sqrt(max(effective_ranks, default=1.0)))
    return np.hstack(scaled_maps) if scaled_maps else term_maps[0]
