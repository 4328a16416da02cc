"""Selection of λ by restricted maximum likelihood (Wood 2011) on a quadratic approximation."""

from dataclasses import dataclass

import numpy as np

from fqreg.estimation.quadratic_approximation import QuadraticApproximation
from fqreg.numerics.arrays import TINY, Array, Mask

# The profile's spacing and half-range in log λ. Parabolic interpolation refines its minimum.
_LOG_LAMBDA_STEP, _MAX_LOG_LAMBDA_CHANGE = 0.25, 18.0
_MAX_SWEEP_COUNT = 6
# Changes below these are far smaller than their sampling error. The edf tolerance is for each penalty in the model.
_RELATIVE_LAMBDA_TOLERANCE, _EDF_TOLERANCE = 0.15, 0.02


@dataclass(frozen=True)
class RemlProfile:
    """The REML `criteria` (−2 log likelihood) with one λ multiplied by each of `ratios` and the others fixed."""

    ratios: Array
    criteria: Array

    def find_best_ratio(self, threshold: float) -> float:
        """Return the minimizer, or the largest ratio if its criterion is within `threshold` of the minimum."""
        index = int(self.criteria.argmin())
        if self.criteria[-1] - self.criteria[index] < threshold:
            return float(self.ratios[-1])
        if index in (0, len(self.ratios) - 1):
            return float(self.ratios[index])
        left, middle, right = self.criteria[index - 1 : index + 2]
        vertex_offset = (left - right) / (2 * (left - 2 * middle + right) + TINY)
        return float(self.ratios[index] * (self.ratios[1] / self.ratios[0]) ** vertex_offset)


def compute_lambda_range(hessian_diagonal: Array, penalty_diagonal: Array) -> tuple[float, float]:
    """Return a λ that shrinks no identified direction, and one that shrinks every penalized direction to zero."""
    is_penalized = penalty_diagonal > 0
    if hessian_diagonal[is_penalized].max() < 1e-10 * hessian_diagonal.max():
        # The data enter none of these directions, whose penalty the reparameterization scaled by at most 1e18.
        dominant_lambda = 1e21 * hessian_diagonal.max() / penalty_diagonal.max()
        return dominant_lambda, dominant_lambda
    halving_lambdas = hessian_diagonal[is_penalized] / penalty_diagonal[is_penalized]
    return max(1e-4 * halving_lambdas.min(), 1e-18 * halving_lambdas.max()), 1e3 * halving_lambdas.max()


def find_lambda_for_edf(hessian_diagonal: Array, penalty_diagonal: Array, edf: float) -> float:
    """Return the λ at which the penalized directions have about `edf` degrees of freedom."""
    min_lambda, max_lambda = compute_lambda_range(hessian_diagonal, penalty_diagonal)
    halving_lambdas = hessian_diagonal[penalty_diagonal > 0] / penalty_diagonal[penalty_diagonal > 0]
    log_lambdas = np.linspace(np.log(max_lambda), np.log(max(min_lambda, 1e-13 * max_lambda)), 60)
    edfs = (halving_lambdas / (halving_lambdas + np.exp(log_lambdas)[:, None])).sum(axis=1)
    return float(np.exp(np.interp(min(edf, 0.9 * edfs[-1]), edfs, log_lambdas)))


class CoordinateSweep:
    """An approximation whose λ change one at a time.

    Each change has low rank, so H⁻¹ is kept as its first value minus a sum of products (Woodbury 1950).
    """

    def __init__(self, approximation: QuadraticApproximation) -> None:
        self.lambdas, self._coefficients = approximation.lambdas.copy(), approximation.coefficients
        self._approximation = approximation
        self._updates: list[tuple[Array, Array]] = []

    def optimize_lambda(self, penalty_index: int, dispersion: float, max_edf: float, threshold: float) -> RemlProfile:
        """Move one λ to the minimum of its profile, which one eigendecomposition gives at every ratio."""
        approximation, current_lambda = self._approximation, self.lambdas[penalty_index]
        penalty_diagonal = approximation.penalty_diagonals[penalty_index]
        columns = np.flatnonzero(penalty_diagonal)
        own_penalty = current_lambda * penalty_diagonal[columns]
        penalty_root = np.sqrt(own_penalty)
        inverse_rows = approximation.inverse_hessian[columns]
        for left, right in self._updates:
            inverse_rows -= left[columns] @ right
        inverse_rows *= penalty_root[:, None]
        shrinkages, rotation = np.linalg.eigh(inverse_rows[:, columns] * penalty_root)
        shrinkages = np.clip(shrinkages, 0, 1)
        loadings = (penalty_root * self._coefficients[columns]) @ rotation

        # Where penalties overlap, only this penalty's fraction of each prior precision is multiplied by the ratio.
        own_fractions = np.minimum(own_penalty / (self.lambdas @ approximation.penalty_diagonals[:, columns]), 1)
        ratios = _build_ratio_grid(np.diag(approximation.loss_hessian), penalty_diagonal, current_lambda)
        profile = _compute_profile(ratios, shrinkages, loadings**2 / dispersion, own_fractions, max_edf)
        if (ratio := profile.find_best_ratio(threshold)) != 1:
            directions = rotation.T @ inverse_rows
            scaled_directions = directions.T * ((ratio - 1) / (1 - shrinkages + ratio * shrinkages))
            self._updates.append((scaled_directions, directions))
            self._coefficients = self._coefficients - scaled_directions @ loadings
            self.lambdas[penalty_index] *= ratio
        return profile


def _build_ratio_grid(hessian_diagonal: Array, penalty_diagonal: Array, current_lambda: float) -> Array:
    lambda_range = np.array(compute_lambda_range(hessian_diagonal, penalty_diagonal))
    min_log, max_log = np.clip(np.log(lambda_range / current_lambda), -_MAX_LOG_LAMBDA_CHANGE, _MAX_LOG_LAMBDA_CHANGE)
    return np.asarray(np.exp(np.linspace(min_log, max_log, max(3, int((max_log - min_log) / _LOG_LAMBDA_STEP)))))


def _compute_profile(
    ratios: Array, shrinkages: Array, squared_loadings: Array, own_fractions: Array, max_edf: float
) -> RemlProfile:
    gains = 1 / (1 - shrinkages + ratios[:, None] * shrinkages)
    precision_ratios = 1 - own_fractions + ratios[:, None] * own_fractions
    criteria = (ratios - 1) * (gains @ squared_loadings) - np.log(gains * precision_ratios).sum(axis=1)
    allowed = slice(min(np.count_nonzero(gains @ (1 - shrinkages) > max_edf), len(ratios) - 3), None)
    return RemlProfile(ratios[allowed], criteria[allowed])


def select_lambdas(
    approximation: QuadraticApproximation, is_automatic: Mask, max_edf: float, thresholds: Array | None = None
) -> QuadraticApproximation:
    """Minimize the criterion by coordinate descent over the automatic λ."""
    for _ in range(_MAX_SWEEP_COUNT if is_automatic.sum() > 1 else 1):
        previous, dispersions = approximation, approximation.compute_dispersions()
        sweep = CoordinateSweep(previous)
        for index in np.flatnonzero(is_automatic).tolist():
            sweep.optimize_lambda(index, dispersions[index], max_edf, 0 if thresholds is None else thresholds[index])
        # An exact update discards the rounding errors of the low-rank ones.
        approximation = previous.update_lambdas(sweep.lambdas)
        if is_automatic.sum() > 1 and has_converged(previous, approximation):
            break
    return approximation


def has_converged(previous: QuadraticApproximation, current: QuadraticApproximation) -> bool:
    """Return whether every λ, or the edf that it controls, changed by less than its tolerance."""
    tolerances = _RELATIVE_LAMBDA_TOLERANCE * np.minimum(previous.lambdas, current.lambdas)
    is_lambda_stable = np.abs(current.lambdas - previous.lambdas) <= tolerances
    if is_lambda_stable.all():
        return True
    edf_changes = (current.penalty_diagonals > 0) @ (
        current.compute_coefficient_edf() - previous.compute_coefficient_edf()
    )
    return bool((is_lambda_stable | (np.abs(edf_changes) < _EDF_TOLERANCE * len(edf_changes))).all())
