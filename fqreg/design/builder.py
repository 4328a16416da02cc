"""Read and validate the data that a formula names."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fqreg.data.column_roles import INDEX_TIME, ROW_ORDER_TIME, ColumnRoles, has_time_index
from fqreg.data.curve_readers import is_curve
from fqreg.data.data_source import DataSource, open_data_source
from fqreg.data.data_summary import DataSummary, summarize_data
from fqreg.data.model_frame import ModelFrame
from fqreg.data.survey_strata import add_stratum_unit_counts
from fqreg.data.table import Table, normalize_name
from fqreg.data.wide_columns import find_curve_names, find_prefixed_curve_columns, find_wide_columns
from fqreg.design.absorption import absorb_largest_factor
from fqreg.design.design import Design
from fqreg.design.design_info import DesignInfo
from fqreg.design.variable_builder import build_term_specs, compile_variables, learn_variables, list_function_names
from fqreg.formula.contrasts import ContrastOptions, code_interactions, order_levels
from fqreg.formula.expressions import is_matrix
from fqreg.formula.name_resolution import FormulaScope, count_rows, has_rows
from fqreg.formula.parser import (
    ParsedFormula,
    format_column_reference,
    get_column_name,
    has_dot,
    list_variable_names,
    parse_condition,
    parse_formula,
    replace_dot,
    split_formula,
)
from fqreg.formula.variables import ModelVariables, read_model_frame
from fqreg.rows.partitions import Partitions
from fqreg.terms.protocols import TermSpec, TrainingFrames

# A numeric variable is sparse, like a rare level, if this fraction of the rows share one value.
_MIN_MODAL_FRACTION = 0.9
_INSPECTED_ROW_COUNT = 1000
_SKIPPED_TIME_HINT = "a lag onto a skipped time, such as a weekend, is missing, so pass consecutive numbers as time="
# The name that `pandas.read_csv` gives the first column of a file from R's write.csv.
_ROW_NAMES_COLUMN = "Unnamed: 0"


def build_design(
    formula: str,
    data: Any,
    caller: Mapping[str, Any],
    role_values: Mapping[str, Any],
    *,
    has_response: bool = True,
    requires_response: bool = True,
    penalizes_null_spaces: bool = False,
    is_subsampled: bool = False,
    allows_absorption: bool = False,
) -> Design:
    """`role_values` has a column name or an array for any of `subset` and the fields of `ColumnRoles`."""
    is_time_automatic, ignores_time = role_values.get("time") is None, role_values.get("time") is False
    role_values = {
        role: value
        for role, value in role_values.items()
        if value is not None and not (role == "time" and ignores_time)
    }
    role_names = {role: value if isinstance(value, str) else f"({role})" for role, value in role_values.items()}
    source, groups = open_data_source(data), role_values.get("groups")
    if isinstance(groups, list) and all(name in source.column_names for name in groups):
        raise ValueError(f"groups takes one column; got {groups!r}. Combine them into one, or pass strata= too.")
    source = source.add_columns(
        {f"({role})": value for role, value in role_values.items() if not isinstance(value, str)}
    )
    subset = None
    if (subset_code := role_names.pop("subset", None)) is not None:
        subset = parse_condition(subset_code if isinstance(role_values["subset"], str) else f"Q({subset_code!r})")
    roles = ColumnRoles(**role_names, requires_response=requires_response, are_rows_independent=ignores_time)
    formula = _expand_dot(formula, source.schema_table, roles)
    parsed = parse_formula(formula, list_function_names(caller), has_response=has_response)
    row_count = _count_rows(parsed, source.schema_table)
    source = source.add_columns(_find_caller_columns(parsed, subset, source.schema_table, caller, row_count))

    table = source.schema_table
    time = roles.time or (INDEX_TIME if has_time_index(table, row_count or 0) else None)
    scope = FormulaScope(table, caller, row_count, time)
    specs = build_term_specs(parsed, scope)
    variables = compile_variables(parsed, specs, subset, scope)
    if is_time_automatic:
        roles = replace(roles, time=time or (ROW_ORDER_TIME if variables.requires_all_rows else None))
    source = source.select_columns(
        {*variables.select_column_names(source.column_names), *map(normalize_name, roles.column_names)}
    )
    variables = learn_variables(variables, source, table, roles)

    frames = source.tables.map_lazily(lambda _, partition: read_model_frame(partition, variables, roles))
    summary, scalar_frames = summarize_data(source, frames, is_subsampled)
    if not summary.nobs or (summary.nobs == 1 < sum(summary.row_counts)):
        raise _make_no_rows_error(summary, variables, table)
    if not source.is_in_memory:
        frames = _reread_frames(source, variables, roles, summary)
    if roles.strata is not None:
        frames = add_stratum_unit_counts(frames, scalar_frames, roles)
    training = TrainingFrames(variables, frames, scalar_frames, summary)
    can_absorb = allows_absorption and source.is_in_memory and not variables.censoring_sign
    specs = absorb_largest_factor(parsed, specs, training, scope, can_absorb)
    info = replace(_code_columns(parsed, specs, training, scope), penalizes_null_spaces=penalizes_null_spaces)
    return Design(formula, source, roles, training, specs, info).build_terms(specs)


def _expand_dot(formula: str, table: Table, roles: ColumnRoles) -> str:
    """Replace `.` by every column and curve that is neither in the response nor part of the study design."""
    left_side, right_side = split_formula(formula)
    if not has_dot(right_side):
        return formula
    response = parse_formula(f"{left_side} ~ 1", ["Surv"], has_response=bool(left_side)).response
    used_names = {*(list_variable_names(response.tree) if response else ()), *roles.column_names, *table.extra_columns}
    names = [name for name in table if name not in used_names]
    if _ROW_NAMES_COLUMN in names:
        raise ValueError(
            f"'.' would include {_ROW_NAMES_COLUMN!r}, which holds a file's row names. Read it with index_col=0."
        )
    stems = {column: stem for stem in find_curve_names(names) for column in find_wide_columns(names, stem)}
    row_count = max(map(count_rows, map(table.__getitem__, names)), default=0) if table.frame is None else None
    terms = (
        f"f({format_column_reference(stems.get(name, name))})"
        if name in stems or is_curve(table, name)
        else format_column_reference(name)
        for name in names
        if row_count is None or count_rows(table[name]) == row_count
    )
    expansion = " + ".join(dict.fromkeys(terms)) or "1"
    needs_parentheses = not right_side.startswith(".") or right_side[1:].lstrip()[:1] not in ("", "+", "-")
    needs_parentheses |= has_dot(right_side[1:])
    return f"{left_side} ~ {replace_dot(right_side, f'({expansion})' if needs_parentheses else expansion)}"


def _list_trees(formula: ParsedFormula) -> list[ast.expr]:
    """Return the parts of the formula that may name columns: all but the options of its functions."""
    factors = [*([formula.response] if formula.response else []), *formula.factors.values()]
    return [
        tree
        for factor in factors
        for tree in (factor.call.args[:2] if factor.function_name in ("Surv", "te") else [factor.subject])
    ]


def _count_rows(formula: ParsedFormula, table: Table) -> int | None:
    if table.frame is not None:
        return len(table.frame)
    names = (name for tree in _list_trees(formula) for name in list_variable_names(tree))
    return next((count_rows(table[name]) for name in names if name in table), None)


def _find_caller_columns(
    formula: ParsedFormula, subset: ast.expr | None, table: Table, caller: Mapping[str, Any], row_count: int | None
) -> dict[str, Any]:
    """As in R, a variable that the data lacks may be one of the caller's."""
    columns = {}
    for tree in [*_list_trees(formula), *([subset] if subset else [])]:
        for name in list_variable_names(tree):
            if name in table or name not in caller or len(find_wide_columns(table, name)) > 1:
                continue
            value = caller[name]
            if is_matrix(value) and (prefixed_names := find_prefixed_curve_columns(table, name)):
                raise ValueError(
                    f"{name!r} could be the variable of that name or the columns {prefixed_names[0]!r}, "
                    f"{prefixed_names[1]!r}, ..., whose names give no grid. Pass the one you mean in a dict as data."
                )
            if has_rows(value, row_count) and (name == get_column_name(tree) or not hasattr(value, "columns")):
                columns[name] = value
    return columns


def _reread_frames(
    source: DataSource, variables: ModelVariables, roles: ColumnRoles, summary: DataSummary
) -> Partitions[ModelFrame]:
    """Return the frames for later passes, which verify the checksums and scan only the curves that had gaps."""
    checksums = summary.checksums
    complete_names = {curve.name for curve in variables.curves.values()} - summary.missing_counts.keys()

    def read_frame(index: int, table: Table) -> ModelFrame:
        frame = read_model_frame(table, variables, roles, complete_names)
        if name := frame.find_changed_variable(checksums[index]):
            raise ValueError(
                f"The values or the row order of {name} changed between two passes over the data, as they can after "
                "a merge or a shuffle. Call .persist() on the data, or write it to Parquet, before fitting."
            )
        return frame

    return source.tables.map_lazily(read_frame)


def _code_columns(
    formula: ParsedFormula, specs: Mapping[str, TermSpec], training: TrainingFrames, scope: FormulaScope
) -> DesignInfo:
    summary, variables = training.summary, training.variables
    factors = {
        code: factor for code, factor in formula.factors.items() if code not in (*specs, *variables.offset_codes)
    }
    options, levels, column_counts, modal_values = {}, {}, dict.fromkeys(specs, 1), {}
    for code, factor in factors.items():
        if code in summary.levels:
            options[code] = (
                scope.evaluate_options(factor.call, ContrastOptions, code)
                if factor.function_name
                else ContrastOptions()
            )
            levels[code] = order_levels(code, summary.levels[code], options[code], summary.nobs)
            continue
        values = summary.sample_values[code]
        column_counts[code], median = values.shape[1], np.sort(values[:, 0])[len(values) // 2]
        if values.shape[1] == 1 and np.mean(values == median) > _MIN_MODAL_FRACTION:
            modal_values[code] = float(median)
    terms = [term for term in formula.terms if not set(term) & set(variables.offset_codes)]
    if not terms:
        raise ValueError("The formula has an offset and no coefficient to estimate.")
    labels = {code: spec.label for code, spec in specs.items()}
    return DesignInfo(
        variables, levels, code_interactions(formula, terms, column_counts, levels, options, labels), modal_values
    )


def _make_no_rows_error(summary: DataSummary, variables: ModelVariables, table: Table) -> ValueError:
    if not sum(summary.row_counts):
        return ValueError("The data has no usable rows: it is empty.")
    causes = [f"{name!r} is missing in {count}" for name, count in summary.missing_counts.most_common(3)]
    causes += [f"{summary.zero_weight_count} have zero weight"] * bool(summary.zero_weight_count)
    causes += [f"{summary.excluded_count} are outside subset"] * bool(summary.excluded_count)
    for curves in (curve.read_curves(table) for curve in variables.curves.values()):
        is_empty = np.isnan(curves.read_rows(slice(0, _INSPECTED_ROW_COUNT))).all(axis=0)
        if variables.requires_all_rows and is_empty.any():
            causes.append(f"the lag of {curves.name} is longer than the series")
        elif curves.row_count and is_empty.any():
            causes.append(f"column {curves.format_column_names()[is_empty.argmax()]!r} is empty")
        elif curves.name in summary.missing_counts:
            causes.append(
                _SKIPPED_TIME_HINT
                if variables.requires_all_rows
                else f"f({curves.name}, presmooth='fpca') would fill the gaps"
            )
    usable = "one usable row" if summary.nobs else "no usable rows"
    return ValueError(f"The data has {usable}. Of its {sum(summary.row_counts)} rows: {'; '.join(causes)}.")
