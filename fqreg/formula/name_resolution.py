"""Decide what each name in a factor means: a column, a constant, a module or a transform."""

import ast
import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from fqreg.data.columns import ColumnType, read_column
from fqreg.data.table import Table
from fqreg.formula.expressions import Expression, is_matrix
from fqreg.formula.namespaces import BUILTINS, Namespace
from fqreg.formula.parser import get_column_name
from fqreg.formula.transforms import Transform


@dataclass(frozen=True)
class FormulaScope:
    """Names are looked up in the data, then in the `caller`'s variables, then among the built-in ones.

    `row_count` is None where no column has shown it. `time` is the column that orders the rows, if there is one.
    """

    table: Table
    caller: Mapping[str, Any]
    row_count: int | None
    time: str | None = None

    def compile_expression(
        self, tree: ast.expr, term: str, column_type: ColumnType = "auto", curve_names: Collection[str] = ()
    ) -> Expression:
        """`column_type` applies to a bare column. Any other is read in all later data as it is found here."""
        name = get_column_name(tree)
        if name is not None and "." not in name and name not in self.table and name not in curve_names:
            raise self.table.make_missing_column_error(name, term)
        resolver = _NameResolver(self, tree, term, curve_names)
        code = ast.unparse(resolver.visit(copy.deepcopy(tree)))
        has_text = any(isinstance(getattr(node, "value", None), str) for node in ast.walk(ast.parse(code)))
        columns: dict[str, tuple[str, ColumnType]] = {}
        for name, alias in resolver.aliases.items():
            if name in curve_names or (code == alias and column_type != "auto"):
                columns[alias] = name, column_type
            else:
                columns[alias] = name, _infer_column_type(self.table[name], name, has_text)
        return Expression(term, code, columns, resolver.constants, resolver.modules, tuple(resolver.transforms))

    def evaluate_options[T](self, call: ast.Call, options_class: type[T], term: str, variable_count: int = 1) -> T:
        """Pass the arguments of `call` that follow its variables to the dataclass `options_class`."""
        scope = Namespace({} if self.table.frame is not None else self.table, self.caller, self.table, BUILTINS)
        names = [field.name for field in fields(options_class)]  # type: ignore[arg-type]
        try:
            for keyword in call.keywords:
                if keyword.arg not in names:
                    hint = ". For a term by level, multiply it by the factor, as in s(x)*C(g)" * (keyword.arg == "by")
                    listed_names = f"the arguments are {', '.join(names)}" if names else "it takes none"
                    raise ValueError(f"there is no argument {keyword.arg!r}; {listed_names}{hint}")
            args = [eval(ast.unparse(node), {}, scope) for node in call.args[variable_count:]]
            keywords = {str(keyword.arg): eval(ast.unparse(keyword.value), {}, scope) for keyword in call.keywords}
            return options_class(*args, **keywords)
        except (ValueError, TypeError, NameError) as error:
            raise ValueError(f"In {term}: {str(error).removesuffix('.')}.") from None


def has_rows(value: Any, row_count: int | None) -> bool:
    """Return whether `value` is a column, of `row_count` rows if that is known."""
    is_sequence = hasattr(value, "__len__") and not isinstance(value, str | type | Mapping)
    return is_sequence and row_count in (None, count_rows(value))


def count_rows(value: Any) -> int:
    return 1 if getattr(value, "ndim", None) == 0 or np.isscalar(value) or value is None else len(value)


class _NameResolver(ast.NodeTransformer):
    def __init__(self, scope: FormulaScope, tree: ast.expr, term: str, curve_names: Collection[str]) -> None:
        self.scope, self.term, self.curve_names, self.bare_name = scope, term, curve_names, get_column_name(tree)
        self.aliases: dict[str, str] = {}
        self.constants: dict[str, Any] = {}
        self.modules: dict[str, str] = {}
        self.transforms: list[Transform] = []
        nodes = list(ast.walk(tree))
        self.local_names = {node.arg for node in nodes if isinstance(node, ast.arg)}
        self.local_names |= {
            node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }

    def visit(self, node: ast.AST) -> Any:
        name, table, caller = get_column_name(node), self.scope.table, self.scope.caller
        if name is None or name in self.local_names:
            return super().visit(node)
        is_column = name in table and (name == self.bare_name or has_rows(table[name], self.scope.row_count))
        if is_column or name in self.curve_names:
            return ast.Name(self.aliases.setdefault(name, f"_column_{len(self.aliases)}"))
        if isinstance(node, ast.Attribute):
            return self.generic_visit(node)
        if name in table or name in caller:
            self._store_value(name, table[name] if name in table else caller[name])
        elif name not in BUILTINS or isinstance(node, ast.Call):
            raise table.make_missing_column_error(name, self.term)
        return ast.Name(name)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        node.args = [self.visit(argument) for argument in node.args]
        for keyword in node.keywords:
            keyword.value = self.visit(keyword.value)
        if not isinstance(node.func, ast.Name):
            node.func = self.visit(node.func)
            return node
        name, caller = node.func.id, self.scope.caller
        function = caller[name] if callable(caller.get(name)) else BUILTINS.get(name)
        if function is None and name not in self.local_names:
            hint = "A factor is C(g), a smooth is s(x), a curve is f(X), and a distributed lag is f(lag(x, 7))."
            if name == "lag":
                hint = "It works only as a curve, as in f(lag(x, 7)). For one lag, add x.shift(1) to the data."
            raise ValueError(f"Term {self.term} calls {name!r}, which is not defined. {hint}")
        if transform_class := getattr(function, "__patsy_stateful_transform__", None):
            node.func = ast.Name(f"_transform_{len(self.transforms)}")
            self.transforms.append(Transform(node.func.id, ast.unparse(node), transform_class, vars(transform_class())))
        elif function is not BUILTINS.get(name):
            self._store_value(name, function)
        return node

    def _store_value(self, name: str, value: Any) -> None:
        if isinstance(value, ModuleType):
            self.modules[name] = value.__name__
        else:
            is_mutable = isinstance(value, list | dict | set | np.ndarray | pd.Series)
            self.constants[name] = copy.deepcopy(value) if is_mutable else value


def _infer_column_type(raw: Any, name: str, is_compared_with_text: bool) -> ColumnType:
    if is_matrix(raw):
        return "numeric"
    if is_compared_with_text and getattr(getattr(raw, "dtype", None), "kind", "O") in "OU":
        return "categorical"
    dtype = read_column(raw, name, "auto").dtype
    return "numeric" if dtype == np.float64 else "categorical" if isinstance(dtype, pd.CategoricalDtype) else "auto"
