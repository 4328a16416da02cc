"""Initial points from earlier fits, which save passes over large data.

Small problems use none: where the minimizer is not unique, the initial point would determine the solution.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fqreg.estimation.quantile_estimate import QuantileEstimate
from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import solve_positive_definite
from fqreg.numerics.loss_functions import compute_normal_density
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.problem import StandardizedProblem

# Beyond this distance between two τ on the probit scale, a pilot fit is more accurate than extrapolation.
_MAX_PROBIT_DISTANCE = 0.5
_PROJECTION_RIDGE = 1e-6


@dataclass(frozen=True)
class CoarseFit:
    """The estimates at each τ with a smaller basis, and the pilot sample in that basis's coordinates."""

    pilot_sample: RowBlock
    estimates: list[QuantileEstimate]


def extrapolate_warm_start(problem: StandardizedProblem, previous: QuantileEstimate, tau: float) -> Array | None:
    """Take one Euler step along dθ/dτ = H⁻¹ Σ wᵢzᵢ from the fit at another τ."""
    previous_probit, probit = ndtri([previous.check_fit.loss.tau, tau])
    if not problem.is_large or previous.no_inference_reason or abs(probit - previous_probit) > _MAX_PROBIT_DISTANCE:
        return None
    approximation, pilot = previous.check_fit.approximation, problem.pilot_sample
    derivative = solve_positive_definite(approximation.hessian, pilot.weights @ pilot.design)
    tau_step = float(compute_normal_density(previous_probit) * (probit - previous_probit))
    return approximation.coefficients + derivative * tau_step


def project_warm_start(problem: StandardizedProblem, coarse_fit: CoarseFit, tau_index: int) -> Array | None:
    """Regress the coarse fit's fitted values on this design, if both have the same pilot rows."""
    pilot, coarse_pilot, estimate = problem.pilot_sample, coarse_fit.pilot_sample, coarse_fit.estimates[tau_index]
    if (
        not problem.is_large
        or estimate.no_inference_reason
        or not np.array_equal(coarse_pilot.response, pilot.response)
    ):
        return None
    fitted = coarse_pilot.design @ estimate.check_fit.approximation.coefficients
    ridge = _PROJECTION_RIDGE * pilot.weights.sum() * np.eye(pilot.design.shape[1])
    return solve_positive_definite(problem.pilot_gram + ridge, (pilot.weights * fitted) @ pilot.design)
