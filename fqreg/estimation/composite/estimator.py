"""`loss="composite"`: the pooled fit at each requested τ, plus a shrunken estimate of that level's own deviation.

The deviation δ(τ) is what lets one tail differ from the rest. Its posterior variance widens the band toward that of
a fit at τ alone as the two disagree. Scalars are not pooled.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fqreg.estimation.composite.components import ComponentModel
from fqreg.estimation.composite.levels import SmoothedLevels, compute_ramp
from fqreg.estimation.composite.pooled_fit import PooledFit, PooledScoreFunction, compute_scaled_gram, fit_grid_levels
from fqreg.estimation.density import LossHessian, compute_hall_sheather_bandwidth
from fqreg.estimation.inference_conditions import check_tail_row_count
from fqreg.estimation.losses import CheckLoss, LocalExpansion
from fqreg.estimation.quadratic_approximation import QuadraticApproximation
from fqreg.estimation.quantile_estimate import PooledEstimate, QuantileEstimate
from fqreg.estimation.score_covariance import estimate_score_covariance
from fqreg.estimation.score_sums import ScoreCovariance
from fqreg.estimation.smoothing_selection import PenalizedFit
from fqreg.estimation.warm_start import CoarseFit
from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import compute_gram_matrix, solve_positive_definite
from fqreg.numerics.loss_functions import compute_check_loss
from fqreg.numerics.robust_statistics import compute_weighted_quantiles
from fqreg.rows.row_block import RowBlock
from fqreg.solvers.problem import StandardizedProblem

# Step lengths for the scalars. They shrink, since a rare level's score is nearly a step function.
_STEP_LENGTHS = (1.0, 1.0, 0.7, 0.5)
# The scalars' kernel is this fraction of the density's window, so that its bias is negligible.
_NARROW_WIDTH_FRACTION = 0.7
# If this fraction of the responses share one value, the levels near it have no density to pool.
_MAX_TIED_FRACTION = 0.1

type FitQuantile = Callable[[StandardizedProblem, float, Array | None], QuantileEstimate]


@dataclass(frozen=True)
class CompositeEstimator:
    """`fit_check_loss` gives the initial fit, and the result where no level can be pooled."""

    fit_check_loss: FitQuantile

    def fit_quantiles(
        self, problem: StandardizedProblem, taus: Sequence[float], coarse_fit: CoarseFit | None
    ) -> list[QuantileEstimate]:
        median, pilot = self.fit_check_loss(problem, 0.5, None), problem.pilot_sample
        tie_weights = np.bincount(np.unique(pilot.response, return_inverse=True)[1], pilot.frequencies)
        is_tied = tie_weights.max() > max(_MAX_TIED_FRACTION * tie_weights.sum(), pilot.frequencies.max())
        if median.no_inference_reason or is_tied:
            estimates = (self.fit_check_loss(problem, tau, None) for tau in taus)
            details = {"Levels pooled": "none; check loss used"}
            return [
                replace(
                    each,
                    fit=(fit := replace(each.fit, design_details=each.fit.design_details | details)),
                    check_fit=fit,
                )
                for each in estimates
            ]
        return _fit_pooled_levels(problem.bounded, np.array(taus), median)


def _fit_pooled_levels(problem: StandardizedProblem, taus: Array, median: QuantileEstimate) -> list[QuantileEstimate]:
    expansion, base = median.fit.expansion, median.fit.approximation
    assert expansion is not None
    gram = compute_scaled_gram(problem, expansion.kernel.scale_model)
    model = ComponentModel.from_problem(problem, gram, problem.is_subsample)
    # Until the pooled scores are known, their design effect is taken from the median's.
    design_effect = np.trace(base.score_covariance) / (0.25 * problem.pilot_sample.weights.sum() * len(gram))
    pooled = fit_grid_levels(problem, replace(model, score_covariance=design_effect * model.gram), expansion.kernel)
    pooled_expansion = replace(
        expansion, loss_hessian=LossHessian(gram, 1.0), score_function=PooledScoreFunction(0.5, pooled)
    )
    penalty_diagonal = base.penalty_diagonal / expansion.loss_hessian.density
    score_covariance = estimate_score_covariance(problem, [pooled_expansion], [penalty_diagonal])
    to_problem, unit_covariance = model.to_problem, score_covariance.factor
    model = replace(model, score_covariance=to_problem.T @ unit_covariance @ to_problem)
    levels = _fit_requested_levels(problem, model, pooled, taus)

    def sum_check_losses(block: RowBlock) -> Array:
        losses = compute_check_loss(block.response[:, None] - block.design @ levels.coefficients, taus)
        return np.asarray(np.dot(block.weights, losses))

    check_losses, estimates = problem.rows.sum_arrays(sum_check_losses), []
    base_dispersions = base.compute_dispersions()
    for index, tau in enumerate(taus.tolist()):
        # The fit at this τ alone, on which the tests are based, keeps the median's prior variances φ/λ.
        density, variance = levels.densities[index], levels.score_correlation[index, index]
        single = QuadraticApproximation(
            base.coefficients, base.lambdas, base.penalty_diagonals, density * gram, variance * unit_covariance
        )
        single = replace(single, lambdas=base.lambdas * single.compute_dispersions() / base_dispersions)
        single = replace(
            single, coefficients=solve_positive_definite(single.hessian, density * levels.statistics[:, index])
        )
        score_function = PooledScoreFunction(tau, pooled, float(np.sqrt(variance)))
        level_expansion = LocalExpansion(
            LossHessian(density * gram, density), score_function, expansion.kernel, levels.kernel_row_counts[index]
        )
        fit = PenalizedFit(CheckLoss(tau), single, level_expansion, score_covariance.df, score_covariance.details)
        joint_covariance = ScoreCovariance(unit_covariance, levels.score_correlation)
        pooled_estimate = PooledEstimate(levels.covariances[index], joint_covariance, index)
        reason = check_tail_row_count(problem, tau)
        estimates.append(
            QuantileEstimate(
                median.fit,
                fit,
                levels.coefficients[:, index],
                median.edf,
                float(check_losses[index]),
                reason,
                pooled_estimate,
            )
        )
    return estimates


@dataclass(frozen=True)
class _LevelFits:
    """In the problem's coordinates, with a column or an entry for each τ.

    `statistics` are G θ̂ of each unpenalized single-level fit. Their smoothed scores have the slopes `densities`, and
    the covariance `score_correlation` relative to the first component's.
    """

    coefficients: Array
    covariances: list[Array]
    statistics: Array
    densities: Array
    score_correlation: Array
    kernel_row_counts: Array


def _fit_requested_levels(
    problem: StandardizedProblem, model: ComponentModel, pooled: PooledFit, taus: Array
) -> _LevelFits:
    pilot, to_problem, scale_model = problem.pilot_sample, model.to_problem, pooled.scale_model
    pilot_scales = scale_model.predict_scales(pilot)
    pilot_shifts = pooled.compute_leave_one_out_shifts(pilot, pilot_scales)
    middle = pooled.coefficients[:, pooled.coefficients.shape[1] // 2]
    errors = pilot.compute_residuals(middle) / pilot_scales + pilot_shifts
    levels = SmoothedLevels.from_errors(errors, pilot.weights, taus, pooled.levels.half_width)
    loadings = levels.features @ pooled.combination.feature_map
    narrow_widths, narrow_densities, row_counts = _measure_narrow_kernels(
        errors, pilot, taus, problem.effective_sample_size
    )

    means = [model.compute_posterior(each, 1.0)[0] for each in pooled.statistics.T]
    shared = np.column_stack(means) @ loadings.T
    initial_fit = (pilot.design @ middle)[:, None] / pilot_scales[:, None] + levels.features[:, 1]
    initial_statistics = to_problem.T @ (pilot.design.T * (pilot.weights / pilot_scales)) @ initial_fit
    pilot_gram = to_problem.T @ compute_gram_matrix(pilot.design, pilot.weights / pilot_scales**2) @ to_problem
    flat_part = replace(model, gram=pilot_gram).solve_flat(initial_statistics - pilot_gram @ shared)
    deviations, flat_columns = np.zeros_like(shared), to_problem[:, model.flat]

    def compute_scores(block: RowBlock, coefficients: Array) -> tuple[Array, Array, Array, Array]:
        """Return the scales, and the working residuals of the levels, of the components and of the scalars."""
        scales = scale_model.predict_scales(block)
        shifts = pooled.compute_leave_one_out_shifts(block, scales)
        residuals = (block.response + scales * shifts)[:, None] - block.design @ coefficients
        residuals /= scales[:, None]
        narrow = (taus - compute_ramp(residuals, narrow_widths)) / narrow_densities
        return (
            scales,
            levels.compute_working_residuals(residuals),
            pooled.compute_component_residuals(block, scales, shifts),
            narrow,
        )

    for step_index, step_length in enumerate(_STEP_LENGTHS):
        coefficients = to_problem @ (shared + deviations + flat_part)

        def sum_block(block: RowBlock, coefficients: Array = coefficients) -> tuple[Array, Array]:
            scales, wide, components, narrow = compute_scores(block, coefficients)
            weighted_design = block.design.T * (block.weights / scales)
            return weighted_design @ wide - (weighted_design @ components) @ loadings.T, (
                flat_columns.T @ weighted_design
            ) @ narrow

        contrast_sums, narrow_sums = problem.rows.sum_blocks(sum_block)
        flat_part += step_length * model.solve_flat(np.pad(narrow_sums, ((0, len(shared) - len(narrow_sums)), (0, 0))))
        if step_index % 2:
            _, wide, components, narrow = compute_scores(pilot, coefficients)
            fractions = pilot.variance_weights / (pilot.variance_weights @ components[:, 0] ** 2)
            contrast_variances = fractions @ (wide - components @ loadings.T) ** 2
            contrast_statistics = to_problem.T @ contrast_sums + model.gram @ deviations
            pairs = list(zip(contrast_statistics.T, contrast_variances, strict=True))
            deviations = np.column_stack([model.compute_posterior(*pair)[0] for pair in pairs])

    # A change in one tail is spread over two components and δ, none of which may show it, so the band is based on
    # their sum: the whole departure of this level from the first component.
    departure_errors = []
    for index, loading in enumerate(loadings[:, 1:]):
        statistic = pooled.statistics[:, 1:] @ loading + contrast_statistics[:, index]
        departure = deviations[:, index] + np.column_stack(means[1:]) @ loading
        departure_errors.append(
            model.compute_squared_error(statistic, loading @ loading + contrast_variances[index], departure)
        )
    first_error = model.compute_squared_error(pooled.statistics[:, 0], 1.0, means[0])
    flat_covariance = model.solve_flat(model.solve_flat(model.score_covariance).T)
    narrow_variances = np.maximum(fractions @ narrow**2, fractions.sum() * taus * (1 - taus) / narrow_densities**2)
    level_covariances = [
        to_problem @ (loading[0] ** 2 * first_error + deviation_covariance + variance * flat_covariance) @ to_problem.T
        for loading, deviation_covariance, variance in zip(loadings, departure_errors, narrow_variances, strict=True)
    ]
    final = shared + deviations + flat_part
    # The scalars' statistics are those of the fit, moved by their own wide score.
    statistics = pooled.statistics @ loadings.T + contrast_statistics
    statistics += model.gram @ model.solve_flat(model.gram @ final - statistics)
    statistics += model.gram @ model.solve_flat(to_problem.T @ contrast_sums)
    score_correlation = compute_gram_matrix(wide * levels.densities, fractions)
    return _LevelFits(
        to_problem @ final,
        level_covariances,
        np.linalg.solve(to_problem.T, statistics),
        levels.densities,
        score_correlation,
        row_counts,
    )


def _measure_narrow_kernels(
    errors: Array, pilot: RowBlock, taus: Array, effective_sample_size: float
) -> tuple[Array, Array, Array]:
    """Return the scalars' half-widths, the densities from Siddiqui's (1960) difference quotient, and its row counts."""
    max_bandwidths = 0.8 * np.minimum(taus, 1 - taus)
    bandwidths, full_bandwidths = (
        np.minimum([compute_hall_sheather_bandwidth(size, tau) for tau in taus], max_bandwidths)
        for size in (pilot.effective_sample_size, effective_sample_size)
    )
    lower, center, upper = (
        compute_weighted_quantiles(errors, pilot.weights, taus + sign * bandwidths) for sign in (-1, 0, 1)
    )
    min_width = 1e-3 * bandwidths * np.abs(errors).mean()
    half_widths = (
        _NARROW_WIDTH_FRACTION
        * np.maximum(np.minimum(center - lower, upper - center), min_width)
        * full_bandwidths
        / bandwidths
    )
    return (
        half_widths,
        2 * bandwidths / np.maximum(upper - lower, min_width),
        2 * bandwidths * pilot.effective_sample_size,
    )
