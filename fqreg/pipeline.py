"""The stages of a fit: sample, standardize, estimate, enlarge any saturated basis, and compute covariances."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from fqreg.data.model_frame import ModelFrame
from fqreg.design.design import Design
from fqreg.estimation.fitting import ABSORBED_ESTIMATOR, CENSORED_ESTIMATOR, LOSS_ESTIMATORS
from fqreg.estimation.leverage import find_high_leverage_rows
from fqreg.estimation.pilot_prediction import predict_term_edfs
from fqreg.estimation.posterior import PriorMixture
from fqreg.estimation.quantile_estimate import QuantileEstimate
from fqreg.estimation.score_covariance import estimate_score_covariance
from fqreg.estimation.score_sums import ScoreCovariance
from fqreg.estimation.serial_covariance import find_row_order_correlation
from fqreg.estimation.warm_start import CoarseFit
from fqreg.fitted_model import FittedModel, Specification
from fqreg.inference.covariance import COVARIANCE_ESTIMATORS, build_quantile_fit
from fqreg.inference.sample_size import decompose_variance
from fqreg.numerics.arrays import Array
from fqreg.rows.progress import report_stage
from fqreg.rows.row_source import RowSource
from fqreg.rows.weighted_sampling import RowSample
from fqreg.sampling.samplers import SAMPLERS
from fqreg.solvers.problem import StandardizedProblem, standardize_problem, standardize_sample
from fqreg.terms.random_effect import RandomEffectTerm

_MAX_LISTED_COUNT = 5


@dataclass(frozen=True)
class PriorSample:
    """Rows drawn before the responses were measured, from `nobs` rows with `seed`."""

    rows: RowSample
    nobs: int
    seed: int


@dataclass(frozen=True)
class FitOptions:
    taus: tuple[float, ...]
    method: str
    draw_count: int | None
    seed: int
    loss: str
    prior_sample: PriorSample | None = None


@dataclass(frozen=True)
class FitOutput:
    """`rows` are those in the objective, with any sampling weights, and `subsample` lists the rows drawn.

    `compute_joint_covariance` returns the score covariance across the levels that have inference, if any do.
    `standardized_rows` are `rows` with the whole design in standardized coordinates, if the fit stored it.
    """

    models: list[FittedModel]
    design: Design
    rows: RowSource
    subsample: pd.DataFrame | None
    compute_joint_covariance: Callable[[], ScoreCovariance] | None
    standardized_rows: RowSource | None


@dataclass(frozen=True)
class _Selection:
    """The rows in the objective. `data_frequencies` are the frequency weights of the rows in `sample`."""

    rows: RowSource
    problem: StandardizedProblem
    sample: RowSample | None = None
    data_frequencies: Array | None = None


def validate_combination(design: Design, options: FitOptions) -> None:
    """Raise for the combinations of features that are not supported."""
    if design.info.variables.censoring_sign:
        is_full = options.prior_sample is None and (options.draw_count or np.inf) >= design.summary.nobs
        if options.loss != "check":
            raise ValueError(f"Surv() needs loss='check'; got loss={options.loss!r}.")
        if random_labels := [term.label for term in design.info.terms if isinstance(term, RandomEffectTerm)]:
            raise ValueError(
                f"Surv() does not support {random_labels[0]}: a level whose rows are censored has no finite effect. "
                "Pass that factor as groups=."
            )
        if is_full and design.source.partition_count > 1:
            raise ValueError("Surv() with method='full' needs data in memory. On Dask, use method='optL' or 'uniform'.")
        if not is_full and SAMPLERS[options.method].requires_response:
            raise ValueError(
                f"Surv() does not support method={options.method!r}, whose pilot fit ignores censoring. Use 'optL'."
            )
    if options.loss == "composite" and any(penalty.fixed_lambda for penalty in design.info.structure.penalties):
        raise ValueError("loss='composite' averages over the smoothness of each term, so it takes no positive lam.")


def fit_model(design: Design, options: FitOptions, cov_type: str) -> FitOutput:
    design.validate_unchanged()
    estimator = CENSORED_ESTIMATOR if design.info.variables.censoring_sign else LOSS_ESTIMATORS[options.loss]
    if design.info.absorbed_terms:
        if cov_type == "bootstrap":
            raise ValueError(
                f"cov_type='bootstrap' does not support the absorbed factor {design.info.absorbed_terms[0].label}."
            )
        estimator = ABSORBED_ESTIMATOR
    coarse_fit = None
    while True:
        selection = _select_rows(design, options)
        if larger_design := design.enlarge_bases(predict_term_edfs(selection.problem, options.taus)):
            design = larger_design
            continue
        estimates = estimator.fit_quantiles(selection.problem, options.taus, coarse_fit)
        larger_design = design.enlarge_bases(np.array([estimate.edf for estimate in estimates]).max(axis=0))
        if larger_design is None:
            break
        design, coarse_fit = larger_design, CoarseFit(selection.problem.pilot_sample, estimates)
        # Release the cached design before the larger one is formed.
        del selection

    problem, sample = selection.problem, selection.sample
    specification = _build_specification(design, options, cov_type, selection, estimates[0])
    priors = PriorMixture.from_structure(problem.structure, problem.reparameterization, problem.is_subsample)
    models = [
        FittedModel(
            specification,
            design.info,
            build_quantile_fit(problem, estimate, COVARIANCE_ESTIMATORS[cov_type], priors, options.seed),
            decompose_variance(problem, estimate, sample, selection.data_frequencies),
        )
        for estimate in estimates
    ]
    uncached_problem = replace(problem, rows=selection.rows.multiply_design(problem.reparameterization.to_coefficients))
    usable_estimates = [estimate for estimate in estimates if not estimate.no_inference_reason]
    compute_joint_covariance = (
        partial(_compute_joint_covariance, uncached_problem, usable_estimates) if usable_estimates else None
    )
    subsample = None if sample is None else tabulate_sample(design, sample)
    is_stored = selection.rows.fits_in_memory
    return FitOutput(
        models, design, selection.rows, subsample, compute_joint_covariance, problem.rows if is_stored else None
    )


def tabulate_sample(design: Design, sample: RowSample) -> pd.DataFrame:
    labels, _ = design.locate_rows(sample.row_indices)
    return pd.DataFrame({"count": sample.draw_counts, "prob": sample.probabilities}, index=labels)


def _select_rows(design: Design, options: FitOptions) -> _Selection:
    report_stage("sampling")
    rows, structure = design.build_rows(), design.info.structure
    has_weights = design.summary.has_unequal_weights
    if options.prior_sample is not None:
        sample = options.prior_sample.rows
    elif options.draw_count is not None and options.draw_count < design.summary.nobs:
        rng = np.random.default_rng(options.seed)
        sample = SAMPLERS[options.method].draw_sample(rows, structure, options.taus, options.draw_count, rng)
    else:
        # A keyed sample has no duplicate rows, so it does not represent the data as a full fit's pilot sample must.
        rows = replace(rows, cached_sample=None) if design.summary.sample_keys else rows
        return _Selection(rows, replace(standardize_problem(rows, structure), has_informative_weights=has_weights))
    drawn_rows = sample.read_rows(rows)
    weighted_rows = sample.apply_sampling_weights(drawn_rows)
    problem = standardize_sample(weighted_rows, rows, structure)
    problem.has_informative_weights = has_weights or SAMPLERS[options.method].has_informative_weights
    problem.is_subsample = True
    return _Selection(RowSource.from_block(weighted_rows), problem, sample, drawn_rows.frequencies)


def _compute_joint_covariance(problem: StandardizedProblem, estimates: list[QuantileEstimate]) -> ScoreCovariance:
    if (pooled := estimates[0].pooled) is not None:
        indices, joint = [each.pooled.level_index for each in estimates if each.pooled], pooled.joint_score_covariance
        return replace(joint, level_covariance=joint.level_covariance[np.ix_(indices, indices)])
    expansions = [estimate.fit.expansion for estimate in estimates if estimate.fit.expansion is not None]
    return estimate_score_covariance(
        problem.bounded, expansions, [each.fit.approximation.penalty_diagonal for each in estimates]
    )


def _build_specification(
    design: Design, options: FitOptions, cov_type: str, selection: _Selection, estimate: QuantileEstimate
) -> Specification:
    summary, roles, prior_sample = design.summary, design.roles, options.prior_sample
    return Specification(
        formula=design.formula,
        endog_names=design.info.variables.response_name,
        exog_names=design.info.column_names,
        method=options.method,
        loss=options.loss,
        cov_type=cov_type,
        seed=options.seed if prior_sample is None or cov_type == "bootstrap" else prior_sample.seed,
        nobs=max(summary.nobs, prior_sample.nobs if prior_sample else 0),
        dropped=summary.dropped_count,
        weightless=summary.zero_weight_count,
        r=options.draw_count,
        distinct=None if selection.sample is None else len(selection.sample.row_indices),
        weights=roles.weights,
        freq_weights=roles.freq_weights,
        groups=roles.groups,
        checksum=summary.absolute_response_sum,
        total_weight=float(summary.response_sums["(weights)"][1]),
        strata=roles.strata,
        time=roles.time,
        excluded=summary.excluded_count,
        response_means={
            name: float(total / weight)
            for name, (total, weight) in summary.response_sums.items()
            if 0 < weight < np.inf
        },
        details=estimate.fit.design_details | _describe_censoring(design),
        notes=(
            *_describe_missing_rows(design),
            *_describe_high_leverage_rows(design, selection, estimate),
            *_describe_serial_correlation(design, selection, estimate),
        ),
    )


def _describe_censoring(design: Design) -> dict[str, str]:
    if not (sign := design.info.variables.censoring_sign):
        return {}

    def count_censored(_: int, frame: ModelFrame) -> float:
        return float(frame.frequencies[frame.is_usable & (frame.auxiliary_columns["censoring"] == sign)].sum())

    fraction = sum(design.training.scalar_frames.map_partitions(count_censored)) / design.summary.nobs
    return {f"Censored ({'right' if sign > 0 else 'left'})": f"{fraction:.1%}"}


def _describe_missing_rows(design: Design) -> list[str]:
    missing_counts = design.summary.missing_counts
    if not design.summary.dropped_count:
        return []
    counts = [f"{name} ({count})" for name, count in missing_counts.most_common(_MAX_LISTED_COUNT)]
    suffix = " and others" * (len(missing_counts) > len(counts))
    notes = [f"Rows dropped for a missing value in: {', '.join(counts)}{suffix}."]
    for curve in design.info.variables.curves.values():
        if curve.name in missing_counts and curve.type_name == "stored":
            notes.append(f'To keep the rows with gaps in {curve.name}, use f({curve.name}, presmooth="fpca").')
    return list(dict.fromkeys(notes))


def _describe_high_leverage_rows(design: Design, selection: _Selection, estimate: QuantileEstimate) -> list[str]:
    row_indices = find_high_leverage_rows(selection.problem, estimate.check_fit.approximation.coefficients)
    if not len(row_indices):
        return []
    labels, _ = design.locate_rows(
        row_indices if selection.sample is None else selection.sample.row_indices[row_indices]
    )
    listed = ", ".join(map(str, labels[:_MAX_LISTED_COUNT])) + ", ..." * (len(labels) > _MAX_LISTED_COUNT)
    return [f"Rows of extreme leverage, each of which nearly determines a coefficient (by index label): {listed}."]


def _describe_serial_correlation(design: Design, selection: _Selection, estimate: QuantileEstimate) -> list[str]:
    if (
        selection.problem.has_dependent_rows
        or selection.sample is not None
        or design.info.variables.censoring_sign
        or design.roles.are_rows_independent
    ):
        return []
    fit = estimate.check_fit
    correlation = find_row_order_correlation(selection.problem, fit.approximation.coefficients, fit.loss.tau)
    if correlation is None:
        return []
    return [
        f"The scores of neighboring rows are correlated ({correlation:.2f}), so the standard errors may be too small. "
        "For a time series pass time=, and for clusters of rows pass groups=."
    ]
