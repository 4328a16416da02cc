"""Select the factor, if any, whose levels the solver eliminates."""

from collections.abc import Mapping

from fqreg.formula.contrasts import ContrastOptions, order_levels
from fqreg.formula.expressions import MAX_COEFFICIENT_COUNT
from fqreg.formula.name_resolution import FormulaScope
from fqreg.formula.parser import ParsedFormula
from fqreg.terms.absorbed_factor import MAX_DENSE_LEVEL_COUNT, AbsorbedFactorSpec
from fqreg.terms.protocols import TermSpec, TrainingFrames
from fqreg.terms.random_effect import RandomEffectSpec


def absorb_largest_factor(
    formula: ParsedFormula,
    specs: Mapping[str, TermSpec],
    training: TrainingFrames,
    scope: FormulaScope,
    is_supported: bool,
) -> dict[str, TermSpec]:
    """Return `specs` with an entry for the absorbed factor. `is_supported` is whether the fit's options allow one."""
    summary = training.summary
    level_counts = {
        code: len(levels)
        for code, levels in summary.levels.items()
        if code in formula.factors
        and len(levels) > MAX_DENSE_LEVEL_COUNT
        and (code in specs or all(term == (code,) for term in formula.terms if code in term))
    }
    if not level_counts:
        return dict(specs)
    code = max(level_counts, key=level_counts.__getitem__)
    if not is_supported:
        if level_counts[code] > MAX_COEFFICIENT_COUNT:
            raise ValueError(
                f"Factor {code} has {level_counts[code]} levels. More than {MAX_COEFFICIENT_COUNT} need loss='check', "
                "method='full', an uncensored response and data in memory. "
                "If it identifies subjects, groups= has no limit."
            )
        return dict(specs)
    factor, spec = formula.factors[code], specs.get(code)
    if isinstance(spec, RandomEffectSpec):
        arguments = spec.label, spec.variables, spec.variable_name, spec.fixed_lambda
        return {**specs, code: AbsorbedFactorSpec(code, *arguments, spec.list_levels(training), has_baseline=False)}
    options = scope.evaluate_options(factor.call, ContrastOptions, code) if factor.function_name else ContrastOptions()
    if options.contrast is not None:
        if level_counts[code] <= MAX_COEFFICIENT_COUNT:
            return dict(specs)
        raise ValueError(
            f"Factor {code} has {level_counts[code]} levels; above {MAX_COEFFICIENT_COUNT} it takes no contrast. "
            "Put the baseline first in levels=."
        )
    levels = tuple(order_levels(code, summary.levels[code], options, summary.nobs))
    # An intercept, or another term made only of fixed factors, spans the constant.
    fixed_codes = summary.levels.keys() - specs.keys() - {code}
    has_baseline = any(set(term) <= fixed_codes for term in formula.terms)
    return {**specs, code: AbsorbedFactorSpec(code, code, training.variables, factor.name, 0.0, levels, has_baseline)}
