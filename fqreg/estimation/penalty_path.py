"""A quadratic approximation as the penalty on some of its columns varies."""

import numpy as np

from fqreg.estimation.quadratic_approximation import QuadraticApproximation
from fqreg.numerics.arrays import Array, Indices
from fqreg.numerics.linalg import compute_row_dot_products, invert_positive_definite


class PenaltyPath:
    """The fit of `selection @ coefficients` at any λ that changes the penalty only on `columns`.

    At every such λ, H⁻¹ = K + FBFᵀ, where K is the inverse with `columns` held at zero, F is their profile, and B is
    their block of H⁻¹. Only B changes, so each λ costs time linear in the number of other columns.
    """

    def __init__(self, approximation: QuadraticApproximation, columns: Indices, selection: Array) -> None:
        self._approximation, self._columns, self._selection = approximation, columns, selection
        self._profile, self._information = approximation.profile_columns(columns)
        inverse_hessian, other_selection = approximation.inverse_hessian, selection.copy()
        other_selection[:, columns] = 0
        self._inverse_columns = inverse_hessian[columns].T
        is_used = other_selection.any(axis=1)
        influence = np.zeros(selection.shape)
        influence[is_used] = other_selection[is_used] @ inverse_hessian
        self._fixed_influence = influence - influence[:, columns] @ self._profile.T
        products = [matrix @ self._profile for matrix in (approximation.score_covariance, approximation.loss_hessian)]
        self._projections = [(inverse_hessian @ product, self._profile.T @ product) for product in products]

    def evaluate_fit(self, lambdas: Array) -> tuple[Array, Array, Array]:
        """Return the selected coefficients, `selection @ H⁻¹`, and each penalty's dispersion."""
        approximation, columns = self._approximation, self._columns
        penalty = (lambdas @ approximation.penalty_diagonals)[columns]
        block = invert_positive_definite(self._information + np.diag(penalty))
        new_columns = self._profile @ block
        gradient = (penalty - approximation.penalty_diagonal[columns]) * approximation.coefficients[columns]
        change, diagonals = new_columns - self._inverse_columns, approximation.sandwich_diagonals.copy()
        for diagonal, (cross_product, inner_product) in zip(diagonals, self._projections, strict=True):
            diagonal += compute_row_dot_products(2 * cross_product + change @ inner_product, change)
            # These entries can fall by many orders of magnitude, so they are not computed as a difference.
            diagonal[columns] = compute_row_dot_products(block @ inner_product, block)
        return (
            self._selection @ (approximation.coefficients - new_columns @ gradient),
            self._fixed_influence + self._selection @ new_columns @ self._profile.T,
            approximation.compute_dispersions(diagonals),
        )
