"""The recent history of a scalar column as a curve: `f(lag(x, 21))` (Almon 1965; Zanobetti et al. 2000)."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fqreg.data.column_roles import ROW_ORDER_TIME, read_times
from fqreg.data.columns import read_column, read_numbers
from fqreg.data.curves import Curves
from fqreg.data.table import Table
from fqreg.documents import Document
from fqreg.formula.expressions import Expression
from fqreg.formula.name_resolution import FormulaScope
from fqreg.formula.parser import format_variable_name, get_column_name
from fqreg.formula.row_independence import fold_constants, probe_expression, validate_reusable
from fqreg.formula.variables import CurveVariable
from fqreg.numerics.arrays import Array, Indices, RowSelection
from fqreg.validation import validate_integer

MAX_LAG = 10_000
# Months and daylight-saving days differ from the median step by less than this fraction.
_STEP_TOLERANCE = 0.15


@dataclass(frozen=True)
class _LagOptions:
    max_lag: int
    min_lag: int = 0

    def __post_init__(self) -> None:
        validate_integer("min_lag", self.min_lag, 0, validate_integer("max_lag", self.max_lag, 1, MAX_LAG) - 1)


@dataclass(frozen=True)
class LaggedCurve(CurveVariable):
    """One lag is `time_step` of the column `time`, within each level of the column `by`."""

    type_name = "lagged"
    requires_all_rows = True

    label: str
    expression: Expression
    min_lag: int
    max_lag: int
    by: str | None
    time: str
    time_step: float

    @property
    def name(self) -> str:
        return self.label

    @property
    def points(self) -> Array:
        return np.arange(float(self.min_lag), self.max_lag + 1)

    @property
    def domain(self) -> tuple[float, float]:
        return float(self.min_lag), float(self.max_lag)

    def select_column_names(self, names: Collection[str]) -> set[str]:
        return {*self.expression.column_names, self.by or self.time, self.time}

    def read_curves(self, table: Table) -> Curves:
        values = read_numbers(self.expression.evaluate_code(self.expression.read_inputs(table)), self.label)
        order, is_series_start, gaps = self._order_rows(table, len(values))
        step_counts = np.where(is_series_start, np.inf, gaps / self.time_step)
        is_invalid = (step_counts < 1 - _STEP_TOLERANCE) | (np.abs(step_counts - 1.5) < 0.5 - _STEP_TOLERANCE)
        if is_invalid.any():
            cause = (
                "share a time. For several series, pass by="
                if not gaps[is_invalid][0]
                else "are not a whole step apart"
            )
            raise ValueError(
                f"In {self.expression.term}, the row at position {order[is_invalid][0]} and another {cause}."
            )
        # The series are laid end to end, with NaN at each skipped time. A longer gap than `max_lag` is shortened.
        positions = np.full(len(values), self.max_lag)
        positions[order] += np.cumsum(np.rint(np.minimum(step_counts, self.max_lag + 1)).astype(np.intp))
        series = np.full(positions.max(initial=0) + 1, np.nan)
        series[positions[order]] = values[order]
        return _LaggedCurves(self.label, len(values), self.points, series, positions)

    def estimate_time_step(self, table: Table, row_count: int) -> float:
        """Return the most frequent short interval: the median of those near the tenth percentile."""
        _, is_series_start, gaps = self._order_rows(table, row_count)
        gaps = gaps[~is_series_start & (gaps > 0)]
        return float(np.median(gaps[gaps < 1.5 * np.quantile(gaps, 0.1)])) if len(gaps) else 1.0

    def validate_new_use(self) -> None:
        validate_reusable(self.expression)

    def encode_document(self) -> Document:
        return {
            "label": self.label,
            "expression": self.expression.encode_document(),
            "min_lag": self.min_lag,
            "max_lag": self.max_lag,
            "by": self.by,
            "time": self.time,
            "time_step": self.time_step,
        }

    @classmethod
    def decode_document(cls, document: Document, caller: Mapping[str, Any] | None) -> LaggedCurve:
        expression = Expression.decode_document(document["expression"], caller)
        lag_range = document["min_lag"], document["max_lag"]
        return cls(document["label"], expression, *lag_range, document["by"], document["time"], document["time_step"])

    def _order_rows(self, table: Table, row_count: int) -> tuple[Indices, Any, Array]:
        """Return the rows with a series and a time in order, which of them start a series, and their time gaps."""
        series_codes = np.zeros(row_count, np.intp)
        if self.by is not None:
            series_codes = pd.factorize(
                read_column(table.get_column(self.by, self.expression.term), self.by, "categorical")
            )[0]
        times = read_times(table, self.time, row_count)
        order = np.lexsort((times, series_codes))
        order = order[(series_codes[order] >= 0) & ~np.isnan(times[order])]
        gaps = np.ones(len(order)) if self.time == ROW_ORDER_TIME else np.diff(times[order], prepend=np.nan)
        return order, np.diff(series_codes[order], prepend=-1) > 0, gaps


@dataclass(frozen=True)
class _LaggedCurves(Curves):
    series: Array
    positions: Indices

    def read_rows(self, rows: RowSelection) -> Array:
        return np.asarray(self.series[self.positions[rows, None] - self.points.astype(np.intp)])


def build_lagged_curve(call: ast.Call, term: str, scope: FormulaScope) -> LaggedCurve:
    by_nodes = [*call.args[3:4], *(keyword.value for keyword in call.keywords if keyword.arg == "by")]
    by = next((get_column_name(node) or getattr(node, "value", ast.unparse(node)) for node in by_nodes), None)
    other_keywords = [keyword for keyword in call.keywords if keyword.arg != "by"]
    options = scope.evaluate_options(ast.Call(call.func, call.args[:3], other_keywords), _LagOptions, term)
    expression = scope.compile_expression(call.args[0], term, "numeric")
    if expression.transforms or not expression.columns:
        raise ValueError(f"In {term}, lag() needs a column or an elementwise function of columns.")
    inputs = expression.read_inputs(scope.table)
    row_count = len(next(iter(inputs.values())))
    expression = probe_expression(fold_constants(expression, inputs, row_count, folds_columns=True), inputs)
    if options.max_lag >= row_count:
        raise ValueError(f"In {term}, max_lag={options.max_lag} is longer than the series of {row_count} rows.")
    label, time = f"lag({format_variable_name(call.args[0])})", scope.time or ROW_ORDER_TIME
    variable = LaggedCurve(label, expression, int(options.min_lag), int(options.max_lag), by, time, 1.0)
    return replace(variable, time_step=variable.estimate_time_step(scope.table, row_count))
