"""A curve that is read from the data, or computed elementwise from such curves: `f(X)`, `f(np.log1p(X))`."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fqreg.data.columns import read_numbers
from fqreg.data.curve_readers import is_curve
from fqreg.data.curves import Curves
from fqreg.data.grids import CurveGrid, GridOptions
from fqreg.data.table import Table
from fqreg.documents import Document
from fqreg.formula.expressions import Expression
from fqreg.formula.name_resolution import FormulaScope
from fqreg.formula.parser import format_variable_name, get_column_name, list_variable_names
from fqreg.formula.row_independence import fold_constants, probe_expression, validate_reusable
from fqreg.formula.variables import CurveVariable
from fqreg.numerics.arrays import Array, Mask, RowSelection

_PROBE_ROW_COUNT = 200


@dataclass(frozen=True)
class StoredCurve(CurveVariable):
    type_name = "stored"

    grid: CurveGrid

    @property
    def name(self) -> str:
        return self.grid.name

    @property
    def points(self) -> Array:
        return self.grid.points

    @property
    def domain(self) -> tuple[float, float]:
        return self.grid.domain

    def select_column_names(self, names: Collection[str]) -> set[str]:
        return self.grid.select_column_names(names)

    def select_wide_column_names(self, names: Collection[str]) -> set[str]:
        return set() if self.name in names else set(self.grid.labels or ())

    def read_curves(self, table: Table) -> Curves:
        return self.grid.read_curves(table)

    def encode_document(self) -> Document:
        return {"grid": self.grid.encode_document()}

    @classmethod
    def decode_document(cls, document: Document, caller: Mapping[str, Any] | None) -> StoredCurve:
        return cls(CurveGrid.decode_document(document["grid"]))


@dataclass(frozen=True)
class ElementwiseCurve(CurveVariable):
    """`grids` are those of the curves in `expression`, by alias. Any other column has one value for each row."""

    type_name = "elementwise"

    label: str
    expression: Expression
    grids: dict[str, CurveGrid]

    @property
    def name(self) -> str:
        return self.label

    @property
    def points(self) -> Array:
        return next(iter(self.grids.values())).points

    @property
    def domain(self) -> tuple[float, float]:
        return next(iter(self.grids.values())).domain

    def select_column_names(self, names: Collection[str]) -> set[str]:
        return set(self.expression.column_names).union(
            *(grid.select_column_names(names) for grid in self.grids.values())
        )

    def read_curves(self, table: Table) -> _ElementwiseCurves:
        term = self.expression.term
        curves: dict[str, Curves] = {alias: grid.read_curves(table) for alias, grid in self.grids.items()}
        first = next(iter(curves.values()))
        for other in curves.values():
            if other.row_count != first.row_count or not np.array_equal(other.points, first.points):
                raise ValueError(f"In {term}, curves {first.name!r} and {other.name!r} must share their rows and grid.")
        scalars = {
            alias: read_numbers(table.get_column(name, term), name)[:, None].copy()
            for alias, (name, _) in self.expression.columns.items()
            if alias not in curves
        }
        return _ElementwiseCurves(self.label, first.row_count, first.points, self.expression, curves, scalars)

    def validate_new_use(self) -> None:
        validate_reusable(self.expression)

    def encode_document(self) -> Document:
        grids = {alias: grid.encode_document() for alias, grid in self.grids.items()}
        return {"label": self.label, "expression": self.expression.encode_document(), "grids": grids}

    @classmethod
    def decode_document(cls, document: Document, caller: Mapping[str, Any] | None) -> ElementwiseCurve:
        grids = {alias: CurveGrid.decode_document(grid) for alias, grid in document["grids"].items()}
        return cls(document["label"], Expression.decode_document(document["expression"], caller), grids)


@dataclass(frozen=True)
class _ElementwiseCurves(Curves):
    expression: Expression
    curves: dict[str, Curves]
    scalars: dict[str, Array]

    @property
    def is_on_disk(self) -> bool:
        return any(curves.is_on_disk for curves in self.curves.values())

    def read_inputs(self, rows: RowSelection) -> dict[str, Array]:
        inputs = {alias: curves.read_rows(rows) for alias, curves in self.curves.items()}
        return inputs | {alias: values[rows] for alias, values in self.scalars.items()}

    def read_rows(self, rows: RowSelection) -> Array:
        inputs = self.read_inputs(rows)
        values = np.asarray(self.expression.evaluate_code(inputs), dtype=np.float64)
        readings = inputs[next(iter(self.curves))]
        if values.shape != readings.shape:
            raise ValueError(
                f"Term {self.expression.term} must keep the curves' shape {readings.shape}; got {values.shape}."
            )
        # A comparison, such as X > 0, would turn a gap into False.
        return np.where(np.isnan(readings), np.nan, values) if np.isnan(readings.sum()) else values

    def find_missing_rows(self, is_selected: Mask | None = None) -> Mask:
        has_gap = [curves.find_missing_rows(is_selected) for curves in self.curves.values()]
        return np.asarray(np.any([*has_gap, super().find_missing_rows(is_selected)], axis=0))


def build_stored_curve(tree: ast.expr, term: str, scope: FormulaScope, options: GridOptions) -> CurveVariable:
    table = scope.table
    if name := get_column_name(tree):
        return StoredCurve(CurveGrid.from_table(table, name, term, options))
    curve_names = [name for name in list_variable_names(tree) if is_curve(table, name)]
    expression = scope.compile_expression(tree, term, "numeric", curve_names)
    if not curve_names or expression.transforms:
        raise ValueError(f"In {term}, the first argument must be a curve or an elementwise function of curves.")
    grids = {
        alias: CurveGrid.from_table(table, name, term, options)
        for alias, (name, _) in expression.columns.items()
        if name in curve_names
    }
    variable = ElementwiseCurve(format_variable_name(tree), expression, grids)
    inputs = variable.read_curves(table).read_inputs(slice(0, _PROBE_ROW_COUNT))
    row_count = len(next(iter(inputs.values())))
    expression = probe_expression(fold_constants(expression, inputs, row_count, folds_columns=False), inputs)
    if expression.is_row_dependent:
        expression.evaluate_code(inputs)
        raise ValueError(
            f"In {term}, each curve's value must depend on that curve only. Transform it in the data first."
        )
    return replace(variable, expression=expression)
