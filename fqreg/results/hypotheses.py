"""Translate the hypotheses that users state into tests."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from fqreg.estimation.score_sums import ScoreCovariance
from fqreg.fitted_model import FittedModel
from fqreg.formula.contrasts import parse_constraints
from fqreg.inference.hypothesis_tests import Test, run_wald_test
from fqreg.numerics.arrays import TINY, Array
from fqreg.terms.spline_term import SplineTerm
from fqreg.validation import TAU_TOLERANCE

# Above the rounding error of a mean whose additions are reordered.
_RESPONSE_MEAN_TOLERANCE = 1e-9


def test_each_constraint(model: FittedModel, constraints: Any) -> Any:
    from statsmodels.stats.contrast import ContrastResults

    contrasts, constants = _read_constraints(model, constraints)
    effects = contrasts @ model.fit.standardized_coefficients
    errors = np.linalg.norm(contrasts @ model.fit.covariance_root, axis=1)
    return ContrastResults(effect=effects, statistic=(effects - constants) / errors, sd=errors, distribution="norm")


def test_joint_constraints(model: FittedModel, constraints: Any) -> Test:
    contrasts, constants = _read_constraints(model, constraints)
    hypothesis = constraints if isinstance(constraints, str) else "the constraints hold"
    if model.fit.no_inference_reason:
        return Test(np.nan, np.nan, np.nan, hypothesis)
    loadings = contrasts @ model.fit.covariance_root
    scales = np.linalg.norm(loadings, axis=1) + TINY
    distances = (contrasts @ model.fit.standardized_coefficients - constants) / scales
    whitened, _, rank, _ = np.linalg.lstsq(loadings / scales[:, None], distances, rcond=1e-10)
    return Test(float(whitened @ whitened), float(rank), float(chdtrc(rank, whitened @ whitened)), hypothesis)


def test_terms(model: FittedModel, nulls: Mapping[str, str]) -> Test:
    """`nulls` maps scalars' names and terms' labels to "zero", "constant" or "linear"."""
    hypothesis = ", ".join(f"{name} is {null}" for name, null in nulls.items())
    return _run_test([model], ScoreCovariance(model.fit.approximation.score_covariance), nulls, hypothesis)


def test_equality(models: Sequence[FittedModel], joint_covariance: ScoreCovariance | None, label: str | None) -> Test:
    """Levels without inference are left out."""
    if len(models) < 2:
        raise ValueError("test_equal needs at least two values of tau.")
    names = list_coefficient_groups(models[0])
    all_names = _list_names(models[0])
    tested_names = (
        [name for name in all_names if is_testable(models[0], name)] if label is None else names.get(label, [label])
    )
    if not tested_names:
        raise ValueError("The model has only an intercept, so there is no slope to test.")
    if not set(tested_names) <= set(all_names):
        raise ValueError(f"term must be one of {', '.join(map(repr, all_names))}; got {label!r}.")
    usable_models = [model for model in models if not model.fit.no_inference_reason]
    levels = (
        "every tau"
        if len(usable_models) == len(models)
        else f"tau = {', '.join(f'{each.fit.tau:g}' for each in usable_models)}"
    )
    if len(usable_models) < 2 or joint_covariance is None:
        return Test(np.nan, np.nan, np.nan, f"{label or 'every slope'} is the same at every tau")
    hypothesis = f"{label or 'every slope'} is the same at {levels}"
    return _run_test(usable_models, joint_covariance, dict.fromkeys(tested_names, "zero"), hypothesis)


def test_nested_models(small: FittedModel, large: FittedModel) -> Test:
    validate_same_rows(small, large, "anova")
    if abs(small.fit.tau - large.fit.tau) > TAU_TOLERANCE:
        raise ValueError(f"anova needs two fits at one tau; got {small.fit.tau:g} and {large.fit.tau:g}.")
    if set(small.design_info.variables.offset_codes) != set(large.design_info.variables.offset_codes):
        raise ValueError("The fits are not nested: they have different offsets. To test a slope's value, use t_test.")
    large_terms = {term.label: term for term in large.design_info.terms}
    for term in small.design_info.terms:
        other = large_terms.get(term.label, term)
        if isinstance(term, SplineTerm) and isinstance(other, SplineTerm) and term.domain != other.domain:
            raise ValueError(f"The fits are not nested: {term.label!r} has a different domain in each.")
    small_names, large_names = _list_names(small), _list_names(large)
    linear_names = {
        f"s({name})": name for name in small_names if name not in large_names and f"s({name})" in large_names
    }
    if unmatched := [name for name in small_names if name not in [*large_names, *linear_names.values()]]:
        raise ValueError(
            f"The fits are not nested: {unmatched[0]!r} is in the first only. Pass the smaller fit first, and write "
            "the larger as the smaller plus more terms, as in f(X)*C(g)."
        )
    nulls = {name: "linear" if name in linear_names else "zero" for name in large_names if name not in small_names}
    if not nulls:
        raise ValueError("The two fits have the same terms, so there is nothing to test.")
    return test_terms(large, nulls)


def validate_same_rows(first: FittedModel, second: FittedModel, function_name: str) -> None:
    one, other = first.specification, second.specification
    tolerance = _RESPONSE_MEAN_TOLERANCE * one.checksum / max(one.nobs, 1)
    differing_names = [
        name
        for name in one.response_means.keys() & other.response_means.keys()
        if not np.isclose(one.response_means[name], other.response_means[name], _RESPONSE_MEAN_TOLERANCE, tolerance)
    ]
    has_same_sum = one.nobs == other.nobs and np.isclose(one.checksum, other.checksum, _RESPONSE_MEAN_TOLERANCE, 0)
    if not has_same_sum or set(differing_names) - {"(weights)"}:
        raise ValueError(
            f"{function_name} needs fits of one response to the same rows, but their values differ: they have "
            f"{one.nobs} and {other.nobs} rows of {one.endog_names!r} and {other.endog_names!r}. "
            "Fit both to the same response and the same complete rows."
        )
    if differing_names or (one.weights is None) != (other.weights is None):
        raise ValueError(f"{function_name} needs fits with the same weights.")


def list_coefficient_groups(model: FittedModel) -> dict[str, list[str]]:
    """Map each term of the formula to the names of its scalars, or to the labels of its penalized terms."""
    groups: dict[str, list[str]] = {}
    for coding in model.design_info.codings:
        codes = [*filter(None, [coding.penalized_code]), *coding.factor_codes]
        is_single_label = coding.penalized_code is not None and not coding.factor_codes
        groups.setdefault(coding.names[0] if is_single_label else ":".join(codes) or "Intercept", []).extend(
            coding.names
        )
    return groups


def is_testable(model: FittedModel, name: str) -> bool:
    """Return whether a test of every term includes this one."""
    return name != "Intercept" and all(term.label != name for term in model.design_info.absorbed_terms)


def _list_names(model: FittedModel) -> list[str]:
    return [*model.design_info.scalar_names, *(term.label for term in model.design_info.terms)]


def _run_test(
    models: Sequence[FittedModel], score_covariance: ScoreCovariance, nulls: Mapping[str, str], hypothesis: str
) -> Test:
    info = models[0].design_info
    structure = info.structure
    unpenalized_indices = [index for index, name in enumerate(info.scalar_names) if name in nulls]
    penalty_indices = []
    for term_index, (term, null_space) in enumerate(zip(info.terms, structure.null_space_slices, strict=True)):
        if term.label not in nulls:
            continue
        kept_count = term.count_null_directions(nulls[term.label])
        if kept_count and info.penalizes_null_spaces:
            raise ValueError(f"null={nulls[term.label]!r} cannot be tested with select=True. Fit with select=False.")
        unpenalized_indices += range(null_space.start + kept_count, null_space.stop)
        penalty_indices += [index for index, owner in enumerate(structure.penalty_term_indices) if owner == term_index]
    if models[0].fit.no_inference_reason:
        return Test(np.nan, np.nan, np.nan, hypothesis)
    test = run_wald_test([model.fit for model in models], score_covariance, unpenalized_indices, penalty_indices)
    return replace(test, hypothesis=hypothesis)


def _read_constraints(model: FittedModel, constraints: Any) -> tuple[Array, Array]:
    matrix, constants = parse_constraints(constraints, model.specification.exog_names)
    return matrix @ model.fit.reparameterization.to_coefficients, constants
