"""The penalized least-squares problem that approximates a fit near its minimum.

It gives the fit and its covariance at any other λ without a pass over the rows.
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fqreg.numerics.arrays import Array, RowSelection
from fqreg.numerics.linalg import (
    compute_cholesky_factor,
    compute_row_dot_products,
    invert_cholesky,
    multiply_matrices,
    solve_cholesky,
)


@dataclass(frozen=True)
class QuadraticApproximation:
    """Standardized `coefficients` fitted at `lambdas`, with the loss Hessian A and the score covariance M.

    `penalty_diagonals` has a row for each λ. The total penalty is P, and H = A + P.
    """

    coefficients: Array
    lambdas: Array
    penalty_diagonals: Array
    loss_hessian: Array
    score_covariance: Array

    @property
    def penalty_diagonal(self) -> Array:
        return np.asarray(self.lambdas @ self.penalty_diagonals)

    @property
    def hessian(self) -> Array:
        hessian = self.loss_hessian.copy()
        hessian.flat[:: len(hessian) + 1] += self.penalty_diagonal
        return hessian

    @cached_property
    def inverse_hessian(self) -> Array:
        return invert_cholesky(self._cholesky_factor)

    @cached_property
    def sandwich_diagonals(self) -> Array:
        """The diagonals of H⁻¹MH⁻¹ and H⁻¹AH⁻¹."""
        inverse = self.inverse_hessian
        # H⁻¹A = I − H⁻¹P needs no matrix product. Its diagonal would cancel digits, and is computed directly.
        hessian_product = inverse * -self.penalty_diagonal
        np.fill_diagonal(hessian_product, compute_row_dot_products(inverse, self.loss_hessian))
        products = multiply_matrices(inverse, self.score_covariance), hessian_product
        return np.array([compute_row_dot_products(product, inverse) for product in products])

    def replace_coefficients(self, coefficients: Array) -> QuadraticApproximation:
        """Keep the cached properties, none of which depends on the coefficients."""
        updated = copy(self)
        vars(updated)["coefficients"] = coefficients
        return updated

    def update_lambdas(self, lambdas: Array) -> QuadraticApproximation:
        """Return the approximate fit at other `lambdas`."""
        if np.array_equal(lambdas, self.lambdas):
            return self
        penalty_change = lambdas @ self.penalty_diagonals - self.penalty_diagonal
        updated = replace(self, lambdas=lambdas)
        step = solve_cholesky(updated._cholesky_factor, penalty_change * self.coefficients)
        return updated.replace_coefficients(self.coefficients - step)

    def profile_columns(self, columns: RowSelection) -> tuple[Array, Array]:
        """Return the minimizer's change for a unit change in each of `columns`, and the loss's curvature along it.

        The curvature is a Schur complement, which includes the other columns' penalties and not their own.
        """
        inverse_rows = self.inverse_hessian[columns]
        scales = np.sqrt(np.diag(inverse_rows[:, columns]))
        profile = (
            np.linalg.solve(inverse_rows[:, columns] / np.outer(scales, scales), inverse_rows / scales[:, None]).T
            / scales
        )
        other_penalty = self.penalty_diagonal.copy()
        other_penalty[columns] = 0
        return profile, profile.T @ (self.loss_hessian @ profile + other_penalty[:, None] * profile)

    def compute_sandwich_covariance(self) -> Array:
        """Return H⁻¹MH⁻¹ (Yan, Li and Niu, Theorem 3)."""
        return multiply_matrices(multiply_matrices(self.inverse_hessian, self.score_covariance), self.inverse_hessian)

    def compute_coefficient_edf(self) -> Array:
        """Return each coefficient's effective degrees of freedom: the diagonal of H⁻¹A."""
        return np.maximum(1 - np.diag(self.inverse_hessian) * self.penalty_diagonal, 0)

    def compute_dispersions(self, sandwich_diagonals: Array | None = None) -> Array:
        """Return each penalty's φ: the ratio of M to A along the directions that its λ affects most.

        With one common φ, an intercept that varies between clusters would oversmooth every curve.
        """
        diagonals = self.sandwich_diagonals if sandwich_diagonals is None else sandwich_diagonals
        score_traces, hessian_traces = diagonals @ self.penalty_diagonals.T
        overall = np.full(len(self.lambdas), np.trace(self.score_covariance) / (np.trace(self.loss_hessian) or 1))
        is_defined = (hessian_traces > 0) & (score_traces > 0)
        return np.asarray(np.divide(score_traces, hessian_traces, out=overall, where=is_defined))

    @cached_property
    def _cholesky_factor(self) -> Array:
        return compute_cholesky_factor(self.hessian)
