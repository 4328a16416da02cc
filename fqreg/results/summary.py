"""The contents of the summary."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from fqreg.fitted_model import FittedModel
from fqreg.numerics.blas import limit_blas_threads
from fqreg.numerics.linalg import MIN_WIDE_COLUMN_COUNT
from fqreg.numerics.threads import map_in_threads
from fqreg.results.hypotheses import test_terms
from fqreg.results.intervals import tabulate_scalars
from fqreg.results.summary_formats import Report, Section
from fqreg.terms.absorbed_factor import AbsorbedFactorTerm
from fqreg.terms.protocols import Term


@limit_blas_threads()
def build_summary(models: Sequence[FittedModel], pseudo_r_squared: Sequence[float], alpha: float) -> Report:
    info = models[0].design_info
    sections = [Section(None, _build_header_rows(models, pseudo_r_squared))]
    if len(models) > 1:
        rows = [
            [f"{model.fit.tau:g}", _format_number(model.fit.objective, 6), _format_fixed(value, 3)]
            for model, value in zip(models, pseudo_r_squared, strict=True)
        ]
        header = ["Quantile", "Objective", "Pseudo R-squared"][: 2 if np.isnan(pseudo_r_squared).all() else 3]
        sections.append(Section(header, [row[: len(header)] for row in rows]))
    if info.scalar_names:
        header = ["", "coef", "std err", "z", "P>|z|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
        sections.append(_interleave_levels(header, models, [_build_scalar_rows(model, alpha) for model in models]))
    if info.terms:
        header = ["Term", "Grid", "k", "edf", "lambda", "P(zero)"]
        sections.append(_interleave_levels(header, models, [_build_term_rows(model) for model in models]))
    title = "Functional quantile regression" if info.variables.curves else "Quantile regression"
    return Report(title, models[0].specification.formula, sections, _list_notes(models))


def _build_header_rows(models: Sequence[FittedModel], pseudo_r_squared: Sequence[float]) -> list[list[str]]:
    specification, fit, is_single = models[0].specification, models[0].fit, len(models) == 1
    is_random = specification.distinct is not None or specification.cov_type == "bootstrap"
    left = {
        "Dep. variable": specification.endog_names,
        "Quantile": f"{fit.tau:g}" if is_single else None,
        "Method": specification.method,
        "Loss": specification.loss,
        "Covariance": specification.cov_type,
        "Seed": specification.seed if is_random else None,
        "Weights": specification.weights,
        "Freq. weights": specification.freq_weights,
        "Groups": specification.groups,
        "Stratified by": specification.strata,
        "Time": specification.time,
    }
    right = {
        "Observations": specification.nobs,
        "Dropped (missing)": specification.dropped,
        "Dropped (zero weight)": specification.weightless or None,
        "Outside subset": specification.excluded or None,
        "Draws (r)": specification.distinct and specification.r,
        "Distinct rows drawn": specification.distinct,
        "Objective": _format_number(fit.objective, 6) if is_single else None,
        "Pseudo R-squared": _format_fixed(pseudo_r_squared[0], 3)
        if is_single and not np.isnan(pseudo_r_squared[0])
        else None,
        **specification.details,
    }
    for model in models:
        approximation, owners = model.fit.approximation, np.array(model.design_info.structure.penalty_term_indices)
        dispersions = approximation.compute_dispersions()
        if model.fit.level_effects is not None:
            is_absorbed = np.isin(owners, model.design_info.structure.absorbed_term_indices)
            dispersions[is_absorbed] = model.fit.level_effects.variances * approximation.lambdas[is_absorbed]
        for index, term in enumerate(model.design_info.terms if not model.fit.no_inference_reason else ()):
            details = term.list_details(approximation.lambdas[owners == index], dispersions[owners == index])
            right |= {name + f" at {model.fit.tau:g}" * (not is_single): value for name, value in details.items()}
    sides = ([[f"{name}:", str(value)] for name, value in side.items() if value is not None] for side in (left, right))
    return [first + second for first, second in zip_longest(*sides, fillvalue=["", ""])]


def _interleave_levels(header: list[str], models: Sequence[FittedModel], tables: list[list[list[str]]]) -> Section:
    if len(models) == 1:
        return Section(header, tables[0])
    rows = [
        [row[0] if model is models[0] else "", f"{model.fit.tau:g}", *row[1:]]
        for term_rows in zip(*tables, strict=True)
        for model, row in zip(models, term_rows, strict=True)
    ]
    return Section([header[0], "tau", *header[1:]], rows)


def _build_scalar_rows(model: FittedModel, alpha: float) -> list[list[str]]:
    return [
        [
            name,
            *map(_format_number, (estimate, error)),
            _format_fixed(estimate / error, 2),
            _format_pvalue(pvalue),
            *map(_format_number, bounds),
        ]
        for name, _, estimate, error, *bounds, pvalue in tabulate_scalars(model, alpha).itertuples(index=False)
    ]


def _build_term_rows(model: FittedModel) -> list[list[str]]:
    owners, lambdas = model.design_info.structure.penalty_term_indices, model.fit.approximation.lambdas
    terms = model.design_info.terms

    def format_term_pvalue(term: Term) -> str:
        is_absorbed = isinstance(term, AbsorbedFactorTerm)
        return "" if is_absorbed else _format_pvalue(test_terms(model, {term.label: "zero"}).pvalue)

    # Only the matrix products of a wide model release the interpreter lock for long enough to gain from threads.
    is_wide = len(model.fit.standardized_coefficients) >= 3 * MIN_WIDE_COLUMN_COUNT
    pvalues = list(map_in_threads(format_term_pvalue, terms, "terms") if is_wide else map(format_term_pvalue, terms))
    return [
        [
            term.label,
            term.describe_grid(),
            str(term.coefficient_count),
            f"{model.fit.edf[index]:.1f}",
            ", ".join(f"{value:.3g}" for owner, value in zip(owners, lambdas, strict=True) if owner == index),
            pvalues[index],
        ]
        for index, term in enumerate(terms)
    ]


def _list_notes(models: Sequence[FittedModel]) -> list[str]:
    specification, fits = models[0].specification, [model.fit for model in models]
    notes = [
        f"No inference at tau = {fit.tau:g}: {fit.no_inference_reason}." for fit in fits if fit.no_inference_reason
    ]
    if specification.loss == "smooth" and notes:
        notes.append("Where there is no inference, the check loss was minimised in place of the smoothed loss.")
    if specification.r is not None and specification.distinct is None:
        notes.append(f"r = {specification.r} is not less than n, so every row was fitted once.")
    for index, term in enumerate(models[0].design_info.terms):
        notes += term.list_notes(max(fit.edf[index] for fit in fits))
    curve_notes = (note for curve in models[0].design_info.variables.curves.values() for note in curve.list_notes())
    return [*notes, *curve_notes, *specification.notes]


def _format_number(value: float, digit_count: int = 4) -> str:
    if 10**digit_count <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value:#.{digit_count}g}".removesuffix(".")


def _format_fixed(value: float, decimal_count: int) -> str:
    return f"{value:.{decimal_count}f}" if abs(value) < 1e6 else f"{value:.3g}"


def _format_pvalue(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"
