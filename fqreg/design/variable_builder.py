"""Compile a formula's variables, and learn their parameters from the rows of a fit."""

import ast
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fqreg.data.column_roles import ColumnRoles
from fqreg.data.data_source import DataSource
from fqreg.data.table import Table, normalize_name
from fqreg.formula.expressions import Expression
from fqreg.formula.name_resolution import FormulaScope, count_rows
from fqreg.formula.parser import Factor, ParsedFormula, get_column_name
from fqreg.formula.row_independence import fold_constants, make_partition_error, probe_expression
from fqreg.formula.variables import (
    EVENT_KEY,
    RESPONSE_KEY,
    SUBSET_KEY,
    CurveVariable,
    ModelVariables,
    evaluate_subset,
    read_complete_inputs,
    select_input_rows,
)
from fqreg.numerics.arrays import Mask
from fqreg.rows.partitions import Partitions
from fqreg.terms.protocols import TermSpec
from fqreg.terms.registry import TERM_SPECS
from fqreg.validation import validate_choice

_CENSORING_SIGNS = {"right": 1, "left": -1}


@dataclass
class _CensoringOptions:
    type: str = "right"

    def __post_init__(self) -> None:
        self.type = validate_choice("type", self.type, _CENSORING_SIGNS)


def list_function_names(caller: Mapping[str, Any]) -> list[str]:
    """Return the formula's own functions, except those for which the caller has a function of the same name."""
    reserved_names = ["C", *(name for name, spec in TERM_SPECS.items() if spec.is_reserved)]
    return [
        name
        for name in ("C", "offset", "Surv", *TERM_SPECS)
        if name in reserved_names or not _is_own_function(caller.get(name))
    ]


def build_term_specs(formula: ParsedFormula, scope: FormulaScope) -> dict[str, TermSpec]:
    specs = {
        code: TERM_SPECS[factor.function_name].from_factor(factor, scope)
        for code, factor in formula.factors.items()
        if factor.function_name in TERM_SPECS
    }
    for term in formula.terms:
        if sum(code in specs for code in term) > 1:
            raise ValueError(
                f"Term {':'.join(term)} multiplies two penalized terms, such as f() or s(). A term may hold only one."
            )
        if len(term) > 1 and any(formula.factors[code].function_name == "offset" for code in term):
            raise ValueError(f"In {':'.join(term)}, offset() is in an interaction. It must stand alone.")
    variant_counts = Counter(label for label, _ in {(spec.label, spec.describe_variant()) for spec in specs.values()})
    return {
        code: replace(spec, label=spec.label + spec.describe_variant()) if variant_counts[spec.label] > 1 else spec
        for code, spec in specs.items()
    }


def compile_variables(
    formula: ParsedFormula, specs: Mapping[str, TermSpec], subset: ast.expr | None, scope: FormulaScope
) -> ModelVariables:
    expressions, censoring_sign = _compile_response(formula.response, scope) if formula.response else ({}, 0)
    curves: dict[str, CurveVariable] = {}
    categorical_codes: list[str] = []
    for code, factor in formula.factors.items():
        if code in specs:
            expressions |= specs[code].variables.expressions
            curves |= specs[code].variables.curves
            categorical_codes += specs[code].variables.categorical_codes
        elif factor.function_name == "Surv":
            raise ValueError(f"{code} is a response, so it must be on the left of '~'.")
        elif factor.function_name == "C":
            expressions[code] = scope.compile_expression(factor.subject, code, "categorical")
            categorical_codes.append(code)
        else:
            expressions[code] = scope.compile_expression(
                factor.subject, code, "numeric" if factor.function_name else "auto"
            )
    for code, curve in curves.items():
        readings = curve.select_wide_column_names(list(scope.table))
        for key, expression in expressions.items():
            if shared_names := readings.intersection(map(normalize_name, expression.column_names)):
                role = "The response" if key == RESPONSE_KEY else "The scalar"
                raise ValueError(
                    f"{role} {min(shared_names)!r} is also a reading of {code}. Rename it, or copy it to another name."
                )
    if subset is not None:
        expressions[SUBSET_KEY] = scope.compile_expression(subset, "subset")
    offset_codes = tuple(code for code, factor in formula.factors.items() if factor.function_name == "offset")
    return ModelVariables(
        expressions, curves, tuple(categorical_codes), offset_codes, censoring_sign, scope.table.find_row_dimension()
    )


def learn_variables(
    variables: ModelVariables, source: DataSource, schema_table: Table, roles: ColumnRoles
) -> ModelVariables:
    """Fix each aggregate, stateful transform and curve model, so that new rows are treated as these are."""
    variables.validate_partition_count(source.partition_count)
    expressions = dict(variables.expressions)
    inputs = {
        key: each.read_inputs(schema_table)
        for key, each in expressions.items()
        if not each.is_bare_column or key == SUBSET_KEY
    }
    is_selected = evaluate_subset(expressions[SUBSET_KEY], inputs[SUBSET_KEY]) if SUBSET_KEY in inputs else None
    for key, values in inputs.items():
        row_count = len(next(iter(values.values()))) if values else _count_table_rows(schema_table)
        if (
            is_selected is not None
            and key != SUBSET_KEY
            and values
            and row_count == len(is_selected)
            and is_selected.sum() > 1
        ):
            values, row_count = select_input_rows(values, is_selected), int(is_selected.sum())
        expressions[key] = fold_constants(expressions[key], values, row_count, folds_columns=source.is_in_memory)
    variables = replace(variables, expressions=expressions)

    for code, curve in variables.curves.items():
        learned_curve = curve.learn_parameters(partial(_find_usable_rows, source, variables, roles))
        variables = replace(variables, curves={**variables.curves, code: learned_curve})
    expressions = {key: _learn_transforms(key, variables, source, roles) for key in expressions}
    for key, values in inputs.items():
        expressions[key] = probe_expression(
            expressions[key], {alias: values[alias] for alias in expressions[key].columns}
        )
        if expressions[key].is_row_dependent and source.partition_count > 1:
            raise make_partition_error(expressions[key].term)
    return replace(variables, expressions=expressions)


def _is_own_function(value: Any) -> bool:
    """patsy's `te` is not the caller's own: `parse_factor` recognizes its use."""
    return callable(value) and not getattr(value, "__module__", "").startswith("patsy")


def _count_table_rows(table: Table) -> int:
    return len(table.frame) if table.frame is not None else max(map(count_rows, table.values()), default=0)


def _compile_response(response: Factor, scope: FormulaScope) -> tuple[dict[str, Expression], int]:
    expressions = {RESPONSE_KEY: scope.compile_expression(response.subject, response.code, "numeric")}
    if response.function_name != "Surv":
        return expressions, 0
    call = response.call
    event_nodes = [*call.args[1:2], *(keyword.value for keyword in call.keywords if keyword.arg == "event")]
    if len(event_nodes) != 1:
        raise ValueError(f"{response.code} needs a time and an event indicator, as in Surv(time, event).")
    if any(get_column_name(node) in scope.table for node in call.args[2:]):
        raise ValueError(f"{response.code} has start and stop times, which are not supported. Write Surv(time, event).")
    other_arguments = ast.Call(
        call.func, call.args[2:], [keyword for keyword in call.keywords if keyword.arg != "event"]
    )
    options = scope.evaluate_options(other_arguments, _CensoringOptions, response.code, variable_count=0)
    expressions[EVENT_KEY] = scope.compile_expression(event_nodes[0], response.code, "numeric")
    return expressions, _CENSORING_SIGNS[options.type]


def _find_usable_rows(
    source: DataSource, variables: ModelVariables, roles: ColumnRoles
) -> Partitions[tuple[Table, Mask]]:
    return source.tables.map_lazily(
        lambda _, table: (table, read_complete_inputs(table, variables, roles)[0].is_usable)
    )


def _learn_transforms(key: str, variables: ModelVariables, source: DataSource, roles: ColumnRoles) -> Expression:
    """Pass every complete row to each stateful transform, innermost first."""

    def update_state(expression: Expression, transform_index: int, _: int, table: Table) -> Expression | None:
        frame, inputs = read_complete_inputs(table, variables, roles)
        if not frame.is_usable.any():
            return None
        return expression.update_transform_state(transform_index, select_input_rows(inputs[key], frame.is_usable))

    expression = variables.expressions[key]
    for transform_index in range(len(expression.transforms)):
        has_rows = False
        for partition_index in range(source.partition_count):
            (updated,) = source.tables.map_partitions(
                partial(update_state, expression, transform_index), [partition_index]
            )
            expression, has_rows = updated or expression, has_rows or updated is not None
        if not has_rows:
            break
        expression = expression.finish_transform(transform_index)
    return expression
