"""Standardized coordinates, in which the design is nearly orthonormal and every penalty is diagonal.

All fitting uses them, which makes a fit independent of units and accurate on nearly collinear curves.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from fqreg.numerics.arrays import Array, Indices
from fqreg.numerics.block_sparse import BlockSparseMatrix
from fqreg.numerics.linalg import compute_partial_r_factor, multiply_matrices
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.penalty_structure import PenaltyStructure

# A column is collinear when its residual on the earlier columns is below these fractions of its norm (rounding of a
# large offset) or of its centered norm (the tolerance of R's `lm`).
_RELATIVE_NORM_TOLERANCE = 1e-12
_CENTERED_NORM_TOLERANCE = 1e-7
# A column is named in a collinearity error if it contributes this fraction of the redundant column.
_MIN_NAMED_CONTRIBUTION = 1e-6
# Penalized directions that the data never enter are scaled by at most the inverse, so that rounding is not amplified.
MIN_RELATIVE_SINGULAR_VALUE = 1e-9


class CollinearityError(ValueError):
    """Unpenalized columns are linearly dependent."""


@dataclass(frozen=True)
class Reparameterization:
    """For standardized coefficients u, θ = `to_coefficients` @ u and the penalty is ½ (λ @ `penalty_diagonals`) @ u².

    `to_unpenalized` maps u to the coefficients on the structure's unpenalized directions.
    """

    to_coefficients: Array
    to_unpenalized: Array
    penalty_diagonals: Array


def compute_design_root(block: RowBlock, structure: PenaltyStructure) -> Array:
    """Return the R factor of Σ wᵢzᵢzᵢᵀ on the structure's directions, without the products of two penalized terms."""
    columns = block.design.T
    if structure.terms:
        columns = np.empty((structure.direction_matrix.shape[1], len(block)))
        BlockSparseMatrix(structure.direction_matrix).multiply_transposed(block.design.T, columns)
    return factorize_directions((columns * np.sqrt(block.weights)).T, structure)


def factorize_directions(matrix: Array, structure: PenaltyStructure) -> Array:
    """`matrix` has a column for each direction, and holds weighted rows or the stacked roots of several blocks."""
    return compute_partial_r_factor(matrix, structure.unpenalized_count, structure.penalized_slices)


def build_reparameterization(design_root: Array, structure: PenaltyStructure) -> Reparameterization:
    """`design_root` is the R factor of the design's weighted mean Gram matrix, or its `compute_design_root` part."""
    _validate_full_rank(design_root, structure)
    unpenalized = slice(structure.unpenalized_count)
    direction_count = design_root.shape[1]
    whitening = np.zeros((direction_count, direction_count))
    whitening[unpenalized, unpenalized] = solve_triangular(
        design_root[unpenalized, unpenalized], np.eye(unpenalized.stop)
    )
    penalty_diagonals = [np.empty((0, direction_count))]
    for term, penalized in zip(structure.terms, structure.penalized_slices, strict=True):
        diagonals = np.zeros((len(term.penalties), direction_count))
        diagonals[:, penalized] = [penalty.diagonal for penalty in term.penalties]
        for columns in _group_by_penalties(diagonals):
            scaling, diagonals[:, columns] = _whiten_columns(
                design_root[:, columns], diagonals[:, columns], unpenalized
            )
            whitening[np.ix_(columns, columns)] = scaling
            projection = whitening[unpenalized, unpenalized] @ design_root[unpenalized, columns]
            whitening[unpenalized, columns] = -projection @ scaling
        penalty_diagonals.append(diagonals)
    return Reparameterization(
        multiply_matrices(structure.direction_matrix, whitening), whitening[unpenalized], np.vstack(penalty_diagonals)
    )


def _group_by_penalties(diagonals: Array) -> list[Indices]:
    """Group the columns on which the same non-empty set of penalties acts."""
    penalty_sets = 2 ** np.arange(len(diagonals)) @ (diagonals > 0)
    return [np.flatnonzero(penalty_sets == code) for code in np.unique(penalty_sets) if code]


def _whiten_columns(columns: Array, diagonals: Array, unpenalized: slice) -> tuple[Array, Array]:
    """Return a scaling of columns that share their penalties, and the penalties' diagonals after it.

    One penalty stays diagonal under a rotation to the singular vectors. Several do so only under a diagonal scaling.
    """
    is_active = diagonals.any(axis=1)
    penalty_roots = np.sqrt(diagonals.sum(axis=0))
    columns = columns / penalty_roots
    residual_columns = columns[unpenalized.stop :]
    if is_active.sum() == 1:
        _, singular_values, right_vectors = np.linalg.svd(residual_columns, full_matrices=False)
    else:
        singular_values, right_vectors = np.linalg.norm(residual_columns, axis=0), np.eye(columns.shape[1])
    singular_values = np.maximum(singular_values, MIN_RELATIVE_SINGULAR_VALUE * np.linalg.norm(columns) or 1.0)
    scaling = right_vectors.T / singular_values / penalty_roots[:, None]
    return scaling, diagonals / diagonals.sum(axis=0) * singular_values**-2


def _validate_full_rank(design_root: Array, structure: PenaltyStructure) -> None:
    unpenalized_count = structure.unpenalized_count
    names = structure.unpenalized_names
    norms = np.linalg.norm(design_root[:, :unpenalized_count], axis=0)
    centered_norms = np.linalg.norm(design_root[1:, :unpenalized_count], axis=0)
    for null_space in structure.null_space_slices:
        norms[null_space] = norms[null_space].max(initial=0)
        centered_norms[null_space] = centered_norms[null_space].max(initial=0)
    tolerances = np.maximum(_RELATIVE_NORM_TOLERANCE * norms, _CENTERED_NORM_TOLERANCE * centered_norms)
    is_redundant = np.abs(np.diag(design_root)[:unpenalized_count]) <= tolerances
    if not is_redundant.any():
        return

    index = int(is_redundant.argmax())
    name = names[index]
    if any(term.label == name and term.penalties[0].fixed_lambda == 0 for term in structure.terms):
        raise CollinearityError(
            f"Term {name!r} has lam=0, but the data do not identify all its coefficients: they are "
            "collinear. Lower k below the number of rows and the rank of the data, or leave lam unset."
        )
    contributions = np.abs(solve_triangular(design_root[:index, :index], design_root[:index, index])) * norms[:index]
    contributors = np.flatnonzero(contributions > _MIN_NAMED_CONTRIBUTION * norms[index])
    other_names = list(dict.fromkeys(names[other] for other in contributors if names[other] != name))
    if not other_names:
        raise CollinearityError(f"{name!r} is zero or collinear within itself on the rows used. Remove it.")
    raise CollinearityError(
        f"Columns {', '.join(map(repr, [*other_names, name]))} are collinear: {name!r} is a "
        "linear combination of the others (a constant repeats the intercept). Remove one of them."
    )
