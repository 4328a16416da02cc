"""The protocol of a loss at one τ, and the check loss."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from fqreg.estimation.density import (
    DensityKernel,
    LossHessian,
    estimate_fit_variance,
    estimate_loss_hessian,
    fit_density_kernel,
)
from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import compute_gram_matrix
from fqreg.numerics.loss_functions import compute_check_score
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.preprocessing import compute_total_check_loss, minimize_check_loss
from fqreg.solvers.problem import StandardizedProblem


class ScoreFunction(Protocol):
    """Each row's contribution to a fit's estimating equation."""

    # Whether each score has the variance τ(1 − τ), given the design.
    has_bernoulli_variance: ClassVar[bool]

    @property
    def tau(self) -> float: ...

    def compute_scores(self, block: RowBlock) -> Array:
        """Return ψᵢzᵢ for each row."""

    def compute_zero_residual_covariance(self, block: RowBlock) -> Array:
        """Return the score covariance of the interpolated rows, whose residuals have no sign."""


@dataclass(frozen=True)
class LocalExpansion:
    """A loss near one fit. `kernel_row_count` is the number of rows that its Hessian is estimated from."""

    loss_hessian: LossHessian
    score_function: ScoreFunction
    kernel: DensityKernel
    kernel_row_count: float


class Loss(Protocol):
    @property
    def tau(self) -> float: ...

    def minimize_objective(
        self, problem: StandardizedProblem, penalty_diagonal: Array, initial: Array | None
    ) -> Array: ...

    def compute_total_loss(self, problem: StandardizedProblem, coefficients: Array) -> float: ...

    def compute_local_expansion(
        self, problem: StandardizedProblem, coefficients: Array, penalty_diagonal: Array
    ) -> LocalExpansion | None:
        """Return None if the residuals have no density."""

    def calibrate_levels(self, problem: StandardizedProblem, check_coefficients: Array) -> Loss:
        """Return the loss calibrated on a check-loss fit to `problem`."""


@dataclass(frozen=True)
class CheckLoss:
    tau: float

    def minimize_objective(self, problem: StandardizedProblem, penalty_diagonal: Array, initial: Array | None) -> Array:
        return minimize_check_loss(problem, self.tau, penalty_diagonal, initial)

    def compute_total_loss(self, problem: StandardizedProblem, coefficients: Array) -> float:
        return compute_total_check_loss(problem, coefficients, self.tau)

    def compute_local_expansion(
        self, problem: StandardizedProblem, coefficients: Array, penalty_diagonal: Array
    ) -> LocalExpansion | None:
        kernel = fit_density_kernel(problem, coefficients, self.tau)
        if kernel is None:
            return None

        def compute_densities(block: RowBlock, scales: Array) -> Array:
            residuals = block.compute_residuals(coefficients)
            # Interpolated rows have zero residuals by construction, and would overstate the density.
            return kernel.evaluate_kernel(residuals / scales) * (np.abs(residuals) > kernel.residual_tolerance)

        fit_variance = estimate_fit_variance(problem, kernel, self.tau, penalty_diagonal)
        hessian = estimate_loss_hessian(
            problem,
            kernel.scale_model,
            compute_densities,
            kernel.row_fraction,
            fit_variance,
            lambda block: kernel.find_support(block, coefficients),
        )
        if not hessian.density > 0:
            return None
        score_function = CheckScoreFunction(self.tau, coefficients, kernel.residual_tolerance)
        return LocalExpansion(hessian, score_function, kernel, kernel.row_fraction * problem.effective_sample_size)

    def calibrate_levels(self, problem: StandardizedProblem, check_coefficients: Array) -> CheckLoss:
        return self


@dataclass(frozen=True)
class CheckScoreFunction:
    has_bernoulli_variance: ClassVar[bool] = True

    tau: float
    coefficients: Array
    residual_tolerance: float

    def compute_scores(self, block: RowBlock) -> Array:
        residuals = block.compute_residuals(self.coefficients)
        scores = compute_check_score(residuals, self.tau) * (np.abs(residuals) > self.residual_tolerance)
        return block.design * scores[:, None]

    def compute_zero_residual_covariance(self, block: RowBlock) -> Array:
        offsets = np.flatnonzero(np.abs(block.compute_residuals(self.coefficients)) <= self.residual_tolerance)
        interpolated = block.take_rows(offsets)
        return self.tau * (1 - self.tau) * compute_gram_matrix(interpolated.design, interpolated.variance_weights)
