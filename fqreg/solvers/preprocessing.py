"""The exact minimizer of the penalized check loss, by preprocessing (Portnoy and Koenker 1997).

Newton steps locate the few rows near the minimizer, the others are aggregated by residual sign, and the reduced
problem is solved. If no aggregated residual has changed sign, its solution is the minimizer for all rows.
"""

from dataclasses import replace

import numpy as np

from fqreg.numerics.arrays import TINY, Array
from fqreg.numerics.loss_functions import compute_check_loss
from fqreg.numerics.robust_statistics import compute_trimmed_absolute_mean
from fqreg.rows.row_block import RowBlock
from fqreg.rows.row_source import RowSource
from fqreg.rows.weighted_sampling import draw_weighted_sample
from fqreg.solvers.design_matrices import DenseMatrix
from fqreg.solvers.errors import ConvergenceError
from fqreg.solvers.interior_point import solve_interior_point
from fqreg.solvers.problem import ROWS_PER_PILOT_ROW, StandardizedProblem
from fqreg.solvers.reduced_problem import ReducedProblem, ReducedProblemCache, ResidualBand

# These constants affect only the running time; they were chosen by timing.
_MAX_NEWTON_STEP_COUNT = 12
_MAX_ACTIVE_SET_UPDATES = 6
_MIN_ACTIVE_ROW_COUNT, _ACTIVE_ROWS_PER_EDF, _TIED_ROWS_PER_EDF = 700, 12, 32
_BAND_GROWTH_FACTOR = 3
_MIN_CACHE_RATIO = 5
_STEP_ERROR_RATIO, _MIN_CACHE_FACTOR, _MAX_CACHE_FACTOR = 0.06, 0.3, 2.0
_ROWS_PER_COARSE_FIT_ROW = 50
_RELATIVE_JITTER = 1e-5
_SKETCH_ERROR_MARGIN, _MAX_CACHED_FRACTION = 1.5, 0.25
_MIN_REDUCTION_RATIO = 2.5
_STEP_RATIO, _JITTERED_STEP_RATIO = 1.2, 0.6
# This gap ratio moves a fit by less than a pilot sample's error.
_COARSE_GAP_RATIO = 0.2
# The normal density at its median, 0.4/σ, times the mean absolute residual, 0.8σ.
_TYPICAL_DENSITY = 0.3
# A step that moves a typical row's fit by this fraction of its band changes few signs: the band is 3.8 such moves.
_MAX_STEP_FRACTION = 0.26
# A squared row norm has the mean p. A row is always active if above this multiple of it, with a leverage above 2%.
_LARGE_ROW_RATIO = 4
# Rows may be tied if fewer responses are distinct, or if the first decile of |residual| is under half of its ratio to
# the trimmed mean for normal errors, which is 0.18.
_MIN_DISTINCT_FRACTION, _MIN_RESIDUAL_SPREAD = 0.98, 0.09


def minimize_check_loss(
    problem: StandardizedProblem, tau: float, penalty_diagonal: Array, initial: Array | None = None
) -> Array:
    """Return the minimizer over all rows. An accurate `initial` point saves passes."""
    row_count, pilot = problem.rows.row_count, problem.pilot_sample
    column_count = len(penalty_diagonal)
    if row_count <= 4 * _MIN_ACTIVE_ROW_COUNT:
        return _solve_block(problem.rows.collect_rows(), tau, penalty_diagonal, initial)
    edf = _estimate_edf(pilot, penalty_diagonal, initial)
    active_row_count = _count_active_rows(problem, edf)
    if row_count <= _MIN_REDUCTION_RATIO * active_row_count:
        return _solve_block(problem.rows.collect_rows(), tau, penalty_diagonal, initial)

    coefficients = initial
    if coefficients is None:
        coefficients = _find_initial_point(pilot, row_count, tau, penalty_diagonal)
        edf = _estimate_edf(pilot, penalty_diagonal, coefficients)
        active_row_count = _count_active_rows(problem, edf)
    residuals, response_scale = pilot.compute_residuals(coefficients), compute_trimmed_absolute_mean(pilot.response)
    residual_scale = max(compute_trimmed_absolute_mean(residuals), 1e-3 * response_scale) or 1.0
    sign_tolerance = 1e-10 * residual_scale + 1e-12 * response_scale
    max_tie_count = 3 * column_count + 0.25 * active_row_count * len(pilot) / row_count
    jitters = _select_jitters(pilot, residuals, residual_scale, max_tie_count)
    bands = [
        _build_initial_band(problem, tau, penalty_diagonal, coefficients, jitter, active_row_count, edf)
        for jitter in jitters
    ]

    # `cache_ratio` is cached rows / `active_row_count`. At or below `_MIN_CACHE_RATIO`, building the cache costs
    # more than it saves.
    cache, cache_half_width = problem.reduced_problem_cache, 0.0
    cache_ratio = min(2.5 * row_count**-0.25, 1.5 * tau, 1.5 * (1 - tau)) * row_count / active_row_count
    if cache_ratio > _MIN_CACHE_RATIO and jitters == [0]:
        cache_half_width = cache_ratio * bands[0].half_width
    if initial is not None:
        cache.update_cache(bands[0], cache_half_width)
    elif cache_half_width:
        # The step from the pilot fit is long. A wider band makes it accurate enough to end inside the cached band.
        bands = [replace(bands[0], half_width=_MIN_CACHE_RATIO * bands[0].half_width)]

    max_step_ratio = max(_STEP_RATIO, _MAX_STEP_FRACTION * np.sqrt(column_count))
    while 2 * active_row_count < row_count:
        for index, band in enumerate(bands):
            reduced = _take_newton_steps(
                problem, band, cache_half_width, tau, penalty_diagonal, active_row_count, max_step_ratio
            )
            minimizer = _solve_reduced_problem(cache, reduced, tau, penalty_diagonal, sign_tolerance, active_row_count)
            if minimizer is not None:
                return minimizer
            bands[index] = replace(reduced.band, half_width=_BAND_GROWTH_FACTOR * reduced.band.half_width)
        active_row_count *= _BAND_GROWTH_FACTOR
    return _solve_block(problem.rows.collect_rows(), tau, penalty_diagonal, None)


def predict_minimizer_band(
    problem: StandardizedProblem, tau: float, penalty_diagonal: Array, initial: Array | None
) -> ResidualBand | None:
    """Return a band around the sketch's fit that should contain the minimizer, or None if none would save a pass."""
    sketch, pilot, row_count = problem.rows.get_sketch(), problem.pilot_sample, problem.rows.row_count
    if sketch is None:
        return None
    coefficients = _fit_pilot_sample(pilot, row_count, tau, penalty_diagonal) if initial is None else initial
    # The fit's error is about √(edf τ(1 − τ)/m)/f for m rows, and 2f√p times that is the fraction of rows within it.
    column_count, edf = len(penalty_diagonal), _estimate_edf(pilot, penalty_diagonal, coefficients)
    sample_size = sketch.row_count * min(problem.effective_sample_size / row_count, 1)
    fraction = 2 * _SKETCH_ERROR_MARGIN * np.sqrt(column_count * edf * tau * (1 - tau) / sample_size)
    band_row_count = int(fraction * row_count) + 2 * _count_active_rows(problem, edf)
    if band_row_count > min(_MAX_CACHED_FRACTION, 4 * tau, 4 * (1 - tau)) * row_count:
        return None
    band = _build_initial_band(problem, tau, penalty_diagonal, coefficients, 0, band_row_count, edf)
    residuals = pilot.compute_residuals(coefficients)
    residual_scale = compute_trimmed_absolute_mean(residuals) or 1.0
    if _select_jitters(pilot, residuals, residual_scale, 3 * column_count) != [0]:
        return None
    sketch_band_count = band_row_count * sketch.row_count // row_count
    reduced = _take_newton_steps(replace(problem, rows=sketch), band, 0, tau, penalty_diagonal, sketch_band_count)
    step = _compute_newton_step(reduced, pilot, tau, penalty_diagonal)
    return replace(reduced.band, coefficients=reduced.band.coefficients + step)


def compute_total_check_loss(problem: StandardizedProblem, coefficients: Array, tau: float) -> float:
    def sum_block_loss(block: RowBlock) -> float:
        return float((block.weights * compute_check_loss(block.compute_residuals(coefficients), tau)).sum())

    return sum(problem.reduced_problem_cache.get_rows(ResidualBand(coefficients)).map_blocks(sum_block_loss))


def _estimate_edf(pilot: RowBlock, penalty_diagonal: Array, coefficients: Array | None) -> float:
    """Return a rough edf, taking the loss Hessian to be a multiple of the identity."""
    if not penalty_diagonal.any():
        return len(penalty_diagonal)
    residuals = (
        pilot.response - np.median(pilot.response) if coefficients is None else pilot.compute_residuals(coefficients)
    )
    curvature = _TYPICAL_DENSITY * pilot.weights.sum()
    return float(np.sum(curvature / (curvature + penalty_diagonal * compute_trimmed_absolute_mean(residuals))))


def _count_active_rows(problem: StandardizedProblem, edf: float) -> int:
    count = max(_MIN_ACTIVE_ROW_COUNT, _ACTIVE_ROWS_PER_EDF * edf, 2 * np.sqrt(problem.rows.row_count))
    if _TIED_ROWS_PER_EDF * edf > count and _has_tied_responses(problem.pilot_sample):
        return int(_TIED_ROWS_PER_EDF * edf)
    return int(count)


def _has_tied_responses(block: RowBlock) -> bool:
    return len(np.unique(block.response)) <= _MIN_DISTINCT_FRACTION * len(block)


def _solve_block(
    block: RowBlock, tau: float, penalty_diagonal: Array, initial: Array | None, coarse_gap_ratio: float = 0.0
) -> Array:
    return solve_interior_point(
        block.design, block.response, block.weights, tau, penalty_diagonal, initial, coarse_gap_ratio
    )


def _select_jitters(pilot: RowBlock, residuals: Array, residual_scale: float, max_tie_count: float) -> list[float]:
    """Return the jitter widths to try. On a lattice, such as counts, a width of one step preserves the order."""
    if np.count_nonzero(np.abs(residuals) < 1e-8 * residual_scale) <= max_tie_count:
        return [0.0]
    steps = np.diff(np.unique(pilot.response))
    small_jitter = _RELATIVE_JITTER * residual_scale
    return [steps.min(), small_jitter] if len(steps) and steps.min() > 10 * small_jitter else [small_jitter]


def _build_initial_band(
    problem: StandardizedProblem,
    tau: float,
    penalty_diagonal: Array,
    coefficients: Array,
    jitter: float,
    active_row_count: int,
    edf: float,
) -> ResidualBand:
    pilot, row_count = problem.pilot_sample, problem.rows.row_count
    band = ResidualBand(coefficients, 0, np.sqrt(max(row_count / 50, _LARGE_ROW_RATIO * len(coefficients))), jitter)
    if jitter:
        jittered_pilot = replace(pilot, response=band.compute_residuals(pilot) + pilot.design @ coefficients)
        band = replace(band, coefficients=_fit_pilot_sample(jittered_pilot, row_count, tau, penalty_diagonal))
    # The band holds too few pilot rows to measure, so a wider one is measured and scaled down.
    min_fraction = max(min(0.05, tau, 1 - tau), 4 * edf / len(pilot))
    measured_fraction = min(0.5, max(active_row_count / row_count, min_fraction))
    rank = int(measured_fraction * len(pilot))
    normalized_residuals = np.abs(band.compute_residuals(pilot)) / np.maximum(pilot.row_norms, 1e-12)
    measured_half_width = np.partition(normalized_residuals, rank)[rank]
    return replace(band, half_width=measured_half_width * active_row_count / row_count / measured_fraction)


def _find_initial_point(pilot: RowBlock, row_count: int, tau: float, penalty_diagonal: Array) -> Array:
    """Return a coarse pilot fit, or an exact one where rows may be tied: only that makes their residuals zero."""
    if not _has_tied_responses(pilot):
        coefficients = _fit_pilot_sample(pilot, row_count, tau, penalty_diagonal, is_coarse=True)
        sizes, rank = np.abs(pilot.compute_residuals(coefficients)), len(pilot) // 10
        if np.partition(sizes, rank)[rank] > _MIN_RESIDUAL_SPREAD * compute_trimmed_absolute_mean(sizes):
            return coefficients
    return _fit_pilot_sample(pilot, row_count, tau, penalty_diagonal)


def _fit_pilot_sample(
    pilot: RowBlock, row_count: int, tau: float, penalty_diagonal: Array, is_coarse: bool = False
) -> Array:
    rows_per_coefficient = max(30, 2 / min(tau, 1 - tau))
    min_draw_count = row_count / (_ROWS_PER_COARSE_FIT_ROW if is_coarse else ROWS_PER_PILOT_ROW)
    draw_count = int(max(600, _estimate_edf(pilot, penalty_diagonal, None) * rows_per_coefficient, min_draw_count))
    if 2 * draw_count < len(pilot):
        rows, rng = RowSource.from_block(pilot), np.random.default_rng(0)
        sample = draw_weighted_sample(rows, lambda block: np.clip(block.row_norms, 1e-3, len(block)), draw_count, rng)
        pilot = sample.apply_sampling_weights(pilot.take_rows(sample.row_indices))
    # A negligible ridge penalty identifies any column that is zero in the sample.
    ridge = 1e-12 * pilot.weights.sum() / (compute_trimmed_absolute_mean(pilot.response) or 1.0)
    return _solve_block(pilot, tau, penalty_diagonal + ridge, None, _COARSE_GAP_RATIO if is_coarse else 0.0)


def _take_newton_steps(
    problem: StandardizedProblem,
    band: ResidualBand,
    cache_half_width: float,
    tau: float,
    penalty_diagonal: Array,
    active_row_count: int,
    max_step_ratio: float = _STEP_RATIO,
) -> ReducedProblem:
    """Take backtracking Newton steps until the next one is shorter than `max_step_ratio` half-widths of the band."""
    cache = problem.reduced_problem_cache
    reduced = ReducedProblem.from_rows(cache.get_rows(band), band)
    step_length = 1.0
    for _ in range(_MAX_NEWTON_STEP_COUNT):
        band = reduced.band
        step = _compute_newton_step(reduced, problem.pilot_sample, tau, penalty_diagonal)
        if (
            np.linalg.norm(step) < (_JITTERED_STEP_RATIO if band.jitter else max_step_ratio) * band.half_width
            or step_length < 0.02
        ):
            break
        width_ratio = np.clip(active_row_count / max(len(reduced.active_rows), 1), 0.1, 10)
        trial_band = replace(
            band, coefficients=band.coefficients + step_length * step, half_width=width_ratio * band.half_width
        )
        cache.update_cache(trial_band, _select_cache_half_width(cache_half_width, step, tau))
        trial = ReducedProblem.from_rows(cache.get_rows(trial_band), trial_band)
        if trial.compute_objective(tau, penalty_diagonal) <= reduced.compute_objective(tau, penalty_diagonal):
            reduced, step_length = trial, min(1.0, 2 * step_length)
        else:
            step_length /= 3
    return reduced


def _select_cache_half_width(usual_half_width: float, step: Array, tau: float) -> float:
    """Return a half-width that covers the error of a Newton step, which is a larger part of it in a tail."""
    step_error = _STEP_ERROR_RATIO * np.linalg.norm(step) / np.sqrt(tau * (1 - tau))
    return float(min(max(step_error, _MIN_CACHE_FACTOR * usual_half_width), _MAX_CACHE_FACTOR * usual_half_width))


def _compute_newton_step(reduced: ReducedProblem, pilot: RowBlock, tau: float, penalty_diagonal: Array) -> Array:
    """Return the step for a Huber-type loss that is quadratic across the band."""
    active, band = reduced.active_rows, reduced.band
    residuals = band.compute_residuals(active)
    half_widths = np.maximum(band.half_width * active.row_norms, np.abs(residuals)) + TINY
    scores = active.weights * (tau - 0.5 + residuals / (2 * half_widths))
    aggregated_score = np.array([tau, tau - 1]) @ reduced.aggregated_rows[:, :-2]
    negative_gradient = scores @ active.design + aggregated_score - penalty_diagonal * band.coefficients
    curvatures = active.weights / (2 * half_widths)
    # The design is nearly orthonormal, so 1% of the total curvature damps the directions with no active row.
    total_curvature = curvatures.sum() or pilot.weights.sum() / compute_trimmed_absolute_mean(
        band.compute_residuals(pilot)
    )
    solve_system = DenseMatrix(active.design.T).factorize_hessian(curvatures, penalty_diagonal + 0.01 * total_curvature)
    return solve_system(negative_gradient)


def _solve_reduced_problem(
    cache: ReducedProblemCache,
    reduced: ReducedProblem,
    tau: float,
    penalty_diagonal: Array,
    sign_tolerance: float,
    active_row_count: int,
) -> Array | None:
    """Solve, activating the rows whose residuals change sign. Return None if the band is too narrow."""
    band = reduced.band
    unpenalized = reduced.active_rows.design[:, penalty_diagonal == 0]
    if unpenalized.shape[1] and np.linalg.eigvalsh(unpenalized.T @ unpenalized)[0] < 1e-6:
        return None
    for _ in range(_MAX_ACTIVE_SET_UPDATES):
        try:
            coefficients = _solve_block(reduced.build_block(), tau, penalty_diagonal, band.coefficients)
        except ConvergenceError:
            return None
        if band.contains_band(ResidualBand(coefficients)):
            return coefficients
        rows = cache.get_rows(band, ResidualBand(coefficients))
        max_violation_count = 2 * active_row_count + len(reduced.active_rows)
        violations = _find_sign_violations(rows, band, coefficients, sign_tolerance, max_violation_count)
        if violations is None:
            return None
        inactive_offsets = np.flatnonzero(~np.isin(violations.row_indices, reduced.active_rows.row_indices))
        if not len(inactive_offsets):
            return coefficients
        reduced = reduced.activate_rows(violations.take_rows(inactive_offsets))
    return None


def _find_sign_violations(
    rows: RowSource, band: ResidualBand, coefficients: Array, sign_tolerance: float, max_count: int
) -> RowBlock | None:
    """Return the rows outside `band` whose residuals change sign at `coefficients`, or None if over `max_count`."""

    def find_in_block(block: RowBlock) -> RowBlock:
        old_residuals, new_residuals = band.compute_residuals(block), block.compute_residuals(coefficients)
        has_changed_sign = ((old_residuals > 0) != (new_residuals > 0)) & (np.abs(new_residuals) > sign_tolerance)
        is_violation = has_changed_sign & ~band.select_rows(block, old_residuals)
        return block.take_rows(np.flatnonzero(is_violation)[: max_count + 1])

    blocks = rows.map_blocks(find_in_block)
    return RowBlock.concatenate_blocks(blocks) if sum(map(len, blocks)) <= max_count else None
