"""The code that a file loaded without `trusted=True` may run: an allowlist of syntax and of pure functions."""

import ast
from collections.abc import Collection, Mapping

import numpy as np

from fqreg.formula.namespaces import NUMPY_NAMES
from fqreg.formula.parser import get_column_name

_SAFE_NODE_TYPES = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.keyword, ast.Subscript, ast.Slice),
    *(ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.expr_context),
)
_SAFE_BUILTINS = {*NUMPY_NAMES, "I", "abs", "round", "pow", "min", "max", "range", "int", "float", "bool", "str"}
_SAFE_NUMPY_NAMES = {
    *(name for name, value in vars(np).items() if isinstance(value, np.ufunc)),
    *["pi", "e", "inf", "nan", "float64", "float32", "int64", "newaxis", "array", "asarray", "arange", "linspace"],
    *["where", "select", "clip", "round", "around", "digitize", "searchsorted", "isin", "interp", "nan_to_num", "sinc"],
    *["column_stack", "polyval", "sum", "mean", "median", "std", "min", "max", "diff", "dot"],
}
# Attributes of columns that neither write files nor call a function given by name.
_SAFE_ATTRIBUTES = {
    *[
        "abs",
        "astype",
        "between",
        "clip",
        "fillna",
        "isin",
        "isna",
        "notna",
        "map",
        "mask",
        "where",
        "round",
        "replace",
    ],
    *["eq", "ne", "lt", "le", "gt", "ge", "values", "to_numpy", "T", "sum", "mean", "std", "min", "max"],
    *["str", "lower", "upper", "strip", "startswith", "endswith", "contains", "len", "cat", "codes"],
    *["dt", "year", "quarter", "month", "day", "days", "hour", "minute", "weekday", "dayofweek", "dayofyear"],
    *["day_of_week", "day_of_year", "day_name", "month_name", "total_seconds"],
}


def is_safe_numpy_name(module: str | None, name: str) -> bool:
    return module == "numpy" and name in _SAFE_NUMPY_NAMES


def find_unsafe_code(code: str, safe_names: Collection[str], modules: Mapping[str, str]) -> str | None:
    """Return the first part of `code` that is not allowed, or None. `modules` maps variables to module names."""
    pending: list[ast.AST] = [ast.parse(code, mode="eval").body]
    while pending:
        node = pending.pop()
        root_name, _, attribute = (get_column_name(node) or "").partition(".")
        if isinstance(node, ast.Name):
            is_safe = node.id not in modules and (node.id in safe_names or node.id in _SAFE_BUILTINS)
        elif isinstance(node, ast.Attribute) and root_name in modules:
            is_safe = is_safe_numpy_name(modules[root_name], attribute)
        else:
            is_safe = (
                node.attr in _SAFE_ATTRIBUTES if isinstance(node, ast.Attribute) else isinstance(node, _SAFE_NODE_TYPES)
            )
            pending += ast.iter_child_nodes(node)
        if not is_safe:
            return ast.unparse(node)
    return None
