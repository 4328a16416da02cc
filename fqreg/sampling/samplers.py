"""The samplers for each value of `method` (Yan, Li and Niu, Theorems 4 and 5).

πᵢ is proportional to a size measure: the norm of a linear map of the design row, so one pass computes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Protocol

import numpy as np
from scipy.special import ndtr

from fqreg.estimation.losses import CheckLoss
from fqreg.estimation.smoothing_selection import compute_initial_lambdas, fit_with_smoothing_selection
from fqreg.numerics.arrays import TINY, Array
from fqreg.numerics.linalg import compute_row_norms
from fqreg.rows.row_block import RowBlock
from fqreg.rows.row_source import RowSource
from fqreg.rows.weighted_sampling import RowSample, draw_pilot_rows, draw_uniform_sample, draw_weighted_sample
from fqreg.sampling.term_scaling import build_a_optimal_map, build_l_optimal_map
from fqreg.solvers.penalty_structure import PenaltyStructure
from fqreg.solvers.problem import StandardizedProblem, standardize_sample

_MIN_PILOT_DRAW_COUNT, _MAX_PILOT_DRAW_COUNT, _PILOT_DRAWS_PER_COEFFICIENT = 500, 2000, 10
# A defensive uniform mixture (Hesterberg 1995) bounds every sampling weight at ten times the uniform one.
_UNIFORM_FRACTION = 0.1
# The pilot fit's standard error is inflated by this factor when a residual's sign is predicted; set by simulation.
_PILOT_ERROR_FACTOR = 1.5


class Sampler(Protocol):
    @property
    def requires_response(self) -> bool: ...

    @property
    def has_informative_weights(self) -> bool:
        """Whether a row's probability depends on its own response."""

    def draw_sample(
        self,
        rows: RowSource,
        structure: PenaltyStructure,
        taus: Sequence[float],
        draw_count: int,
        rng: np.random.Generator,
    ) -> RowSample: ...


class UniformSampler:
    requires_response = has_informative_weights = False

    def draw_sample(
        self,
        rows: RowSource,
        structure: PenaltyStructure,
        taus: Sequence[float],
        draw_count: int,
        rng: np.random.Generator,
    ) -> RowSample:
        return draw_uniform_sample(rows, structure.coefficient_count, draw_count, rng)


class LOptimalSampler:
    """πᵢ ∝ ‖zᵢ‖ (Theorem 5). The pilot sample only centers and scales the terms."""

    requires_response = has_informative_weights = False

    def draw_sample(
        self,
        rows: RowSource,
        structure: PenaltyStructure,
        taus: Sequence[float],
        draw_count: int,
        rng: np.random.Generator,
    ) -> RowSample:
        pilot = _draw_pilot_sample(rows, structure, _MAX_PILOT_DRAW_COUNT, rng)
        mapped_rows = rows.multiply_design(build_l_optimal_map(pilot, structure))
        return draw_weighted_sample(mapped_rows, lambda block: block.row_norms, draw_count, rng)


@dataclass(frozen=True)
class AOptimalSampler:
    """πᵢ ∝ ‖H⁻¹zᵢ‖ (Theorem 4), with H from a pilot fit at each τ.

    With `has_informative_weights`, the norm is that of β(t) in L², times the expected size of the row's score.
    """

    has_informative_weights: bool
    requires_response: bool = True

    def draw_sample(
        self,
        rows: RowSource,
        structure: PenaltyStructure,
        taus: Sequence[float],
        draw_count: int,
        rng: np.random.Generator,
    ) -> RowSample:
        pilot = _draw_pilot_sample(rows, structure, min(draw_count, _MAX_PILOT_DRAW_COUNT), rng)
        problem = standardize_sample(pilot.drop_dependence(), rows, structure)
        measures = [_PilotSizeMeasure(problem, pilot, tau, self.has_informative_weights) for tau in taus]
        column_ranges = list(pairwise(accumulate((measure.matrix.shape[1] for measure in measures), initial=0)))

        def sum_sizes(block: RowBlock) -> Array:
            sizes = np.zeros(len(block))
            for measure, (start, stop) in zip(measures, column_ranges, strict=True):
                sizes += measure.compute_sizes(block.design[:, start:stop], block.response)
            return sizes

        mapped_rows = rows.multiply_design(np.hstack([measure.matrix for measure in measures]))
        return draw_weighted_sample(mapped_rows, sum_sizes, draw_count, rng)


SAMPLERS: dict[str, Sampler] = {
    "uniform": UniformSampler(),
    "optL": LOptimalSampler(),
    "optA": AOptimalSampler(has_informative_weights=False),
    "adaptive": AOptimalSampler(has_informative_weights=True),
}


class _PilotSizeMeasure:
    """Sizes from a pilot fit at one τ, scaled to a mean of 1. If adaptive, `matrix` ends with the pilot fit."""

    def __init__(self, problem: StandardizedProblem, pilot: RowBlock, tau: float, is_adaptive: bool) -> None:
        fit = fit_with_smoothing_selection(problem, CheckLoss(tau), compute_initial_lambdas(problem, tau)).approximation
        self.tau, self.is_adaptive = tau, is_adaptive
        self.matrix = build_a_optimal_map(problem, fit.inverse_hessian, pilot, uses_l2_norm=is_adaptive)
        self.mean_norm = np.average(pilot.multiply_design(self.matrix).row_norms, weights=pilot.weights)
        if is_adaptive:
            self.matrix = np.column_stack([self.matrix, problem.reparameterization.to_coefficients @ fit.coefficients])
            gram = problem.pilot_gram
            self.fitted_value_error = np.sqrt(np.vdot(fit.compute_sandwich_covariance(), gram) / pilot.weights.sum())

    def compute_sizes(self, mapped_design: Array, response: Array) -> Array:
        if not self.is_adaptive:
            return np.asarray(compute_row_norms(mapped_design) / self.mean_norm)
        norms, fitted = compute_row_norms(mapped_design[:, :-1]) / self.mean_norm, mapped_design[:, -1]
        # A row near the pilot fit may have either sign under the true quantile.
        negative_probabilities = ndtr(
            (fitted - response) / (_PILOT_ERROR_FACTOR * self.fitted_value_error * norms + TINY)
        )
        score_sizes = np.sqrt(self.tau**2 + negative_probabilities * (1 - 2 * self.tau)) / (
            2 * self.tau * (1 - self.tau)
        )
        return np.asarray((1 - _UNIFORM_FRACTION) * norms * score_sizes + _UNIFORM_FRACTION)


def _draw_pilot_sample(
    rows: RowSource, structure: PenaltyStructure, draw_count: int, rng: np.random.Generator
) -> RowBlock:
    draw_count = max(draw_count, _PILOT_DRAWS_PER_COEFFICIENT * structure.unpenalized_count, _MIN_PILOT_DRAW_COUNT)
    return draw_pilot_rows(rows, structure.coefficient_count, draw_count, rng)[0]
