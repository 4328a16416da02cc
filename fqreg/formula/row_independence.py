"""Make a factor's value depend on its own row only, so that it means the same on new data.

Aggregates such as `x.mean()` become constants. Code that still depends on other rows, such as `x.rank()`, can be
fitted in memory but not evaluated again.
"""

import ast
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fqreg.formula.expressions import Expression
from fqreg.formula.references import is_plain_value
from fqreg.numerics.arrays import Indices

# A larger value is not an aggregate, and might disclose training rows in a saved file.
_MAX_CONSTANT_SIZE = 101
_PROBE_ROW_COUNT = 200
_REFERENCE_ROW_COUNT = 9
# Above the differences between two builds of a mathematical library.
_RELATIVE_TOLERANCE = 1e-9


def fold_constants(
    expression: Expression, inputs: Mapping[str, Any], row_count: int, folds_columns: bool
) -> Expression:
    """Replace each largest subexpression whose value is small and has no rows by that value.

    Without `folds_columns`, `inputs` are only some of the rows, so an aggregate of them raises.
    """
    if expression.is_bare_column:
        return expression
    constants = dict(expression.constants)
    transform_codes: dict[str, str] = {}

    class ConstantFolder(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            names = {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}
            uses_transform = any(transform.name in names for transform in expression.transforms)
            is_candidate = isinstance(node, ast.Call | ast.Attribute | ast.Subscript) and not uses_transform
            value = _evaluate_aggregate(expression, inputs, node, row_count) if is_candidate else None
            if isinstance(node, ast.BinOp) and _is_boolean_sum(expression, inputs, node):
                node = ast.BinOp(ast.BinOp(ast.Constant(1), ast.Mult(), node.left), node.op, node.right)
            if value is None:
                node = (
                    node if isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp) else self.generic_visit(node)
                )
                if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                    transform_codes[node.func.id] = ast.unparse(node)
                return node
            if names & inputs.keys() and not folds_columns:
                raise make_partition_error(expression.term)
            constants[name := f"_constant_{len(constants)}"] = value
            return ast.Name(name)

    tree = ConstantFolder().generic_visit(ast.parse(expression.code, mode="eval").body)
    used_names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return replace(
        expression,
        code=ast.unparse(tree),
        columns={alias: column for alias, column in expression.columns.items() if alias in used_names},
        constants={name: value for name, value in constants.items() if name in used_names},
        modules={name: module for name, module in expression.modules.items() if name in used_names},
        transforms=tuple(
            replace(each, code=transform_codes.get(each.name, each.code)) for each in expression.transforms
        ),
    )


def probe_expression(expression: Expression, inputs: Mapping[str, Any]) -> Expression:
    """Record whether the expression depends on other rows and, if it calls the user's code, a few of its values."""
    if expression.is_bare_column or not inputs:
        return replace(expression, is_row_dependent=not inputs)
    is_complete = ~np.any(
        [np.asarray(pd.isna(value)).any(axis=tuple(range(1, value.ndim))) for value in inputs.values()], axis=0
    )
    complete_rows = np.flatnonzero(is_complete)
    if len(complete_rows) < 3:
        return expression
    inputs = _take_rows(inputs, complete_rows[:: -(-len(complete_rows) // _PROBE_ROW_COUNT)])
    try:
        expected = _evaluate_to_matrix(expression, inputs)
        is_independent = all(
            _are_equal(
                _evaluate_to_matrix(expression, _take_rows(inputs, rows, ".codes" in expression.code)), expected[rows]
            )
            for rows in _list_probe_subsets(inputs)
        )
    except ValueError:
        is_independent = False
    if not is_independent:
        return replace(expression, is_row_dependent=True)
    uses_own_code = not is_plain_value(expression.constants) or set(expression.modules.values()) - {"numpy"}
    return _record_reference_values(expression, inputs) if uses_own_code else expression


def validate_reusable(expression: Expression) -> None:
    """Raise unless `expression` would treat new rows as it treated those of the fit."""
    if expression.is_row_dependent:
        raise ValueError(
            f"Term {expression.term} depends on other rows or on values outside the data, so it is undefined for "
            "new rows. Compute it as a column of the data and fit again, or use center() or standardize()."
        )
    if expression.reference_values is not None:
        arrays, expected = expression.reference_values
        if not _are_equal(_evaluate_to_matrix(expression, _convert_to_inputs(arrays)), expected):
            raise ValueError(
                f"Term {expression.term} gives other values than in the fit: a function or object that it uses has "
                "changed. Restore it, or fit again."
            )


def make_partition_error(term: str) -> ValueError:
    return ValueError(
        f"Term {term} depends on other rows, so it cannot be evaluated on one partition or chunk at a time. "
        "Compute it in the data first or, for a scalar, use center() or standardize()."
    )


def _evaluate_aggregate(expression: Expression, inputs: Mapping[str, Any], node: ast.AST, row_count: int) -> Any:
    try:
        value = expression.evaluate_code(inputs, ast.unparse(node))
    except ValueError:
        return None
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        value = value.to_numpy() if getattr(value, "tz", None) is None else None
    if isinstance(value, pd.Series) and len(value) != row_count and value.index.dtype.kind == "f":
        value = value.to_numpy()
    if not is_plain_value(value) or isinstance(value, dict | set):
        return None
    is_aggregate = np.shape(value)[:1] != (row_count,) and np.size(value) <= _MAX_CONSTANT_SIZE
    return value if is_aggregate and (np.ndim(value) == 0 or np.size(value) < row_count - 1) else None


def _is_boolean_sum(expression: Expression, inputs: Mapping[str, Any], node: ast.BinOp) -> bool:
    """R adds booleans as numbers, while NumPy's + is a logical or."""
    if not isinstance(node.op, ast.Add | ast.Sub):
        return False
    try:
        return pd.api.types.is_bool_dtype(expression.evaluate_code(inputs, ast.unparse(node.left)))
    except ValueError:
        return False


def _list_probe_subsets(inputs: Mapping[str, Any]) -> list[Indices]:
    """Return subsets that change the order, the size, and each input's extremes."""
    rows = np.arange(len(next(iter(inputs.values()))))
    subsets = [rows[::-2]]
    for value in inputs.values():
        order = np.argsort(pd.factorize(value if value.ndim == 1 else value[:, 0], sort=True)[0], kind="stable")
        subsets += [order[:2], order[-2:], order[[0, -1]]]
    return subsets


def _record_reference_values(expression: Expression, inputs: Mapping[str, Any]) -> Expression:
    """Sort each input separately, so that the values kept are order statistics and not rows."""
    arrays = {}
    for alias, value in inputs.items():
        column = np.sort(np.asarray(value if value.ndim == 2 else value.tolist()), axis=0)
        arrays[alias] = column[np.linspace(0, len(column) - 1, _REFERENCE_ROW_COUNT + 2).astype(int)[1:-1]]
    try:
        reference_values = arrays, _evaluate_to_matrix(expression, _convert_to_inputs(arrays))
    except ValueError:
        return expression
    return replace(expression, reference_values=reference_values) if is_plain_value(reference_values) else expression


def _convert_to_inputs(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {alias: array if array.ndim == 2 else pd.Series(array) for alias, array in arrays.items()}


def _take_rows(inputs: Mapping[str, Any], rows: Indices, drops_unused_levels: bool = False) -> dict[str, Any]:
    """New data lacks the unused levels of an unordered factor, which changes its integer codes."""

    def take_values(value: Any) -> Any:
        if not isinstance(value, pd.Series):
            return value[rows]
        value = value.iloc[rows].reset_index(drop=True)
        is_unordered = isinstance(value.dtype, pd.CategoricalDtype) and not value.dtype.ordered
        return value.cat.remove_unused_categories() if drops_unused_levels and is_unordered else value

    return {alias: take_values(value) for alias, value in inputs.items()}


def _evaluate_to_matrix(expression: Expression, inputs: Mapping[str, Any]) -> Any:
    result, row_count = np.asarray(expression.evaluate_code(inputs)), len(next(iter(inputs.values())))
    if result.shape[:1] != (row_count,):
        raise ValueError(f"Term {expression.term} gives {result.size} values for {row_count} rows.")
    return result.reshape(row_count, -1).astype(float if result.dtype.kind in "biuf" else str)


def _are_equal(actual: Any, expected: Any) -> bool:
    if actual.shape != expected.shape or actual.dtype.kind != "f" or expected.dtype.kind != "f":
        return bool(np.array_equal(actual, expected))
    tolerance = _RELATIVE_TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True))
