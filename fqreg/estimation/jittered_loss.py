"""The check loss averaged over uniform noise of one rounding unit, in closed form (Machado and Santos Silva 2005).

The noise is centered, so the fit is the quantile of y + U with U uniform on ±½ unit.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fqreg.estimation.density import estimate_fit_variance, estimate_loss_hessian, fit_density_kernel
from fqreg.estimation.losses import LocalExpansion
from fqreg.numerics.arrays import Array, compute_weyl_sequence
from fqreg.numerics.robust_statistics import compute_trimmed_absolute_mean
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.newton import evaluate_objective, minimize_differentiable_loss
from fqreg.solvers.preprocessing import minimize_check_loss
from fqreg.solvers.problem import StandardizedProblem

# Responses are on a lattice if they are within this fraction of a step of it, with at most this many steps.
_LATTICE_TOLERANCE, _MAX_STEP_COUNT = 1e-3, 1e6
# Newton's method starts with noise of this fraction of the residuals' size, and narrows it by this factor.
_INITIAL_WIDTH_FRACTION, _WIDTH_FACTOR = 0.5, 3


@dataclass(frozen=True)
class JitteredLoss:
    tau: float
    unit: float

    def compute_derivatives(self, block: RowBlock, residuals: Array) -> tuple[Array, Array, Array]:
        half_unit = self.unit / 2
        clipped = np.clip(residuals, -half_unit, half_unit)
        scores = self.tau - 0.5 + clipped / self.unit
        return (
            scores * residuals + (half_unit**2 - clipped**2) / (2 * self.unit),
            scores,
            (np.abs(residuals) <= half_unit) / self.unit,
        )

    def minimize_objective(self, problem: StandardizedProblem, penalty_diagonal: Array, initial: Array | None) -> Array:
        pilot = problem.pilot_sample
        if initial is None:
            initial = minimize_check_loss(problem.replace_rows(self._add_noise(pilot)), self.tau, penalty_diagonal)
        width = max(
            self.unit, _INITIAL_WIDTH_FRACTION * compute_trimmed_absolute_mean(pilot.compute_residuals(initial))
        )
        while True:
            loss_scale = width * pilot.weights.sum()
            initial = minimize_differentiable_loss(
                problem.rows, replace(self, unit=width), penalty_diagonal, initial, loss_scale, width
            )
            if width == self.unit:
                return initial
            width = max(self.unit, width / _WIDTH_FACTOR)

    def compute_total_loss(self, problem: StandardizedProblem, coefficients: Array) -> float:
        return evaluate_objective(
            problem.rows, self, np.zeros(len(coefficients)), coefficients, hessian=np.empty(0)
        ).value

    def compute_local_expansion(
        self, problem: StandardizedProblem, coefficients: Array, penalty_diagonal: Array
    ) -> LocalExpansion | None:
        """The density is that of the usual kernel on the noisy response, averaged over the noise."""
        kernel = fit_density_kernel(
            replace(problem, pilot_sample=self._add_noise(problem.pilot_sample)), coefficients, self.tau
        )
        if kernel is None:
            return None

        pilot, density = problem.pilot_sample, kernel.row_fraction / (kernel.upper_bound - kernel.lower_bound)
        curvatures = density * (pilot.weights / kernel.scale_model.predict_scales(pilot)) @ pilot.design**2
        score_function = _JitteredScoreFunction(self.tau, self, coefficients, 1 / (curvatures + penalty_diagonal))

        def compute_densities(block: RowBlock, scales: Array) -> Array:
            residuals, half_unit = (
                score_function.compute_leave_one_out_residuals(block) / scales,
                self.unit / 2 / scales,
            )
            overlaps = np.minimum(residuals + half_unit, kernel.upper_bound) - np.maximum(
                residuals - half_unit, kernel.lower_bound
            )
            return np.asarray(np.maximum(overlaps, 0) / (2 * half_unit * (kernel.upper_bound - kernel.lower_bound)))

        fit_variance = estimate_fit_variance(problem, kernel, self.tau, penalty_diagonal)
        hessian = estimate_loss_hessian(
            problem, kernel.scale_model, compute_densities, kernel.row_fraction, fit_variance
        )
        return LocalExpansion(hessian, score_function, kernel, kernel.row_fraction * problem.effective_sample_size)

    def calibrate_levels(self, problem: StandardizedProblem, check_coefficients: Array) -> JitteredLoss:
        return self

    def _add_noise(self, block: RowBlock) -> RowBlock:
        """The noise follows the rows' ranks in response and norm, so it does not depend on their order."""
        ranks = np.argsort(np.lexsort((block.row_norms.round(9), block.response)))
        return replace(block, response=block.response + self.unit * compute_weyl_sequence(ranks))


@dataclass(frozen=True)
class _JitteredScoreFunction:
    has_bernoulli_variance: ClassVar[bool] = False

    tau: float
    loss: JitteredLoss
    coefficients: Array
    leverage_factors: Array

    def compute_leave_one_out_residuals(self, block: RowBlock) -> Array:
        """In-sample residuals are shrunk toward zero, which would overstate the density."""
        residuals = block.compute_residuals(self.coefficients)
        leverages = block.weights / block.frequencies * (block.design**2 @ self.leverage_factors)
        return np.asarray(residuals + leverages * self.loss.compute_derivatives(block, residuals)[1])

    def compute_scores(self, block: RowBlock) -> Array:
        residuals = self.compute_leave_one_out_residuals(block)
        return block.design * self.loss.compute_derivatives(block, residuals)[1][:, None]

    def compute_zero_residual_covariance(self, block: RowBlock) -> Array:
        return np.zeros((len(self.coefficients), len(self.coefficients)))


def find_rounding_unit(block: RowBlock) -> float:
    """Return the largest step of which all differences between responses are multiples, by Euclid's algorithm."""
    values = np.unique(block.response + block.auxiliary_columns.get("offset", 0))
    steps = np.diff(values)
    steps = steps[steps > 1e-9 * np.abs(values[[0, -1]]).max()]
    unit = float(steps.min()) if len(steps) else 1.0
    while len(steps) and unit * _MAX_STEP_COUNT > steps.sum():
        remainders = np.abs(steps - unit * np.rint(steps / unit))
        if (remainders < _LATTICE_TOLERANCE * unit).all():
            return float(steps.sum() / np.rint(steps / unit).sum())
        unit = float(remainders[remainders >= _LATTICE_TOLERANCE * unit].min())
    if len(steps) and not (values == np.rint(values)).all():
        raise ValueError(
            "loss='jitter' needs a response that is rounded to one unit, such as counts or scores, but its values "
            f"include {values[len(values) // 2]:.10g} and {values[len(values) // 2 - 1]:.10g}. Use loss='check'."
        )
    return 1.0
