"""Evaluate a formula's variables on one table, and find the usable rows."""

import ast
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np
import pandas as pd

from fqreg.data.column_roles import ColumnRoles, read_column_roles
from fqreg.data.columns import convert_to_series, make_infinite_value_error, read_column, read_numbers
from fqreg.data.curves import Curves
from fqreg.data.missing_codes import validate_no_missing_code
from fqreg.data.model_frame import ModelFrame
from fqreg.data.table import Table, normalize_name
from fqreg.documents import Document
from fqreg.formula.expressions import Expression
from fqreg.numerics.arrays import Array, Mask
from fqreg.rows.partitions import Partitions

# Keys of `ModelVariables.expressions` that are not factors; no factor's code starts with "~".
RESPONSE_KEY, EVENT_KEY, SUBSET_KEY = "~response", "~event", "~subset"


class CurveVariable(Protocol):
    """How a curve is read from any table, with everything that was learned from the rows of the fit."""

    type_name: ClassVar[str]
    # Whether a row's curve is made from other rows.
    requires_all_rows: ClassVar[bool] = False

    @property
    def name(self) -> str: ...

    @property
    def points(self) -> Array:
        """The ascending grid of the curves in the fit."""

    @property
    def domain(self) -> tuple[float, float]: ...

    def select_column_names(self, names: Collection[str]) -> set[str]: ...

    def select_wide_column_names(self, names: Collection[str]) -> set[str]:
        """Return the columns that were taken as readings because of their names."""
        return set()

    def read_curves(self, table: Table) -> Curves: ...

    def learn_parameters(self, read_partitions: Callable[[], Partitions[tuple[Table, Mask]]]) -> CurveVariable:
        """Return the variable fitted to the tables' usable rows."""
        return self

    def validate_new_use(self) -> None:
        """Raise if new data cannot be treated as the data of the fit was."""
        return

    def list_notes(self) -> list[str]:
        """Return sentences for the summary."""
        return []

    def encode_document(self) -> Document: ...


@dataclass(frozen=True)
class ModelVariables:
    """What a formula reads from the data, keyed by factor code.

    Attributes
    ----------
    categorical_codes : Expressions that are read as labels, whatever their dtype.
    offset_codes : Expressions that are added to the linear predictor.
    censoring_sign : 1 if the response is right-censored, −1 if left-censored, and otherwise 0.
    row_dimension : The xarray dimension of the rows.
    """

    expressions: dict[str, Expression]
    curves: dict[str, CurveVariable]
    categorical_codes: tuple[str, ...] = ()
    offset_codes: tuple[str, ...] = ()
    censoring_sign: int = 0
    row_dimension: str | None = None

    def select_column_names(self, names: Collection[str]) -> set[str]:
        selected = {name for expression in self.expressions.values() for name in expression.column_names}
        return set(
            map(normalize_name, selected.union(*(curve.select_column_names(names) for curve in self.curves.values())))
        )

    @property
    def response_name(self) -> str:
        return self.expressions[RESPONSE_KEY].term

    @property
    def requires_all_rows(self) -> bool:
        return any(curve.requires_all_rows for curve in self.curves.values())

    def validate_partition_count(self, partition_count: int) -> None:
        if self.requires_all_rows and partition_count > 1:
            raise ValueError(f"lag() needs data in memory, but this Dask collection has {partition_count} partitions.")

    def drop_expressions(self, *keys: str) -> ModelVariables:
        return replace(self, expressions={key: each for key, each in self.expressions.items() if key not in keys})


def read_model_frame(
    table: Table, variables: ModelVariables, roles: ColumnRoles, complete_curve_names: Collection[str] = ()
) -> ModelFrame:
    frame, inputs = read_complete_inputs(table, variables, roles, complete_curve_names)
    is_complete = frame.is_usable.copy()
    for key, expression in variables.drop_expressions(SUBSET_KEY).expressions.items():
        value = _evaluate_expression(expression, inputs[key], is_complete, key in variables.categorical_codes)
        is_special = key in (RESPONSE_KEY, EVENT_KEY, *variables.offset_codes)
        if is_special and (isinstance(value, pd.Categorical) or value.shape[1] != 1):
            value = read_numbers(np.asarray(value, dtype=object), expression.term)[:, None]
        if isinstance(value, pd.Categorical):
            frame.categorical[key], is_missing = value, value.isna()
        else:
            # A copy, so that the caller's later changes to an array cannot reach the fit.
            frame.numeric[key] = np.array(value, order="F") if expression.is_bare_column else value
            is_missing = np.isnan(value[:, 0]) if value.shape[1] == 1 else np.isnan(value).any(axis=1)
        if roles.requires_response or key not in (RESPONSE_KEY, EVENT_KEY):
            frame.drop_missing_rows(expression.term, is_complete & is_missing)
    if RESPONSE_KEY in frame.numeric:
        frame.response = frame.numeric.pop(RESPONSE_KEY)[:, 0]
    if variables.offset_codes:
        frame.auxiliary_columns["offset"] = np.sum(
            [frame.numeric.pop(code)[:, 0] for code in variables.offset_codes], axis=0
        )
    if EVENT_KEY in frame.numeric:
        events = frame.numeric.pop(EVENT_KEY)[:, 0]
        if (is_invalid := frame.is_usable & (events != 0) & (events != 1) & ~np.isnan(events)).any():
            raise ValueError(
                f"In {variables.expressions[EVENT_KEY].term}, event must be true or 1 where the value was observed, "
                f"and false or 0 where it is censored; got {events[is_invalid][0]:g}. "
                "Use a comparison such as status == 2."
            )
        frame.auxiliary_columns["censoring"] = variables.censoring_sign * (1 - events)
    return frame


def read_complete_inputs(
    table: Table, variables: ModelVariables, roles: ColumnRoles, complete_curve_names: Collection[str] = ()
) -> tuple[ModelFrame, dict[str, dict[str, Any]]]:
    """Read the columns and drop their missing rows, which no stateful transform may see."""
    inputs = {key: expression.read_inputs(table) for key, expression in variables.expressions.items()}
    curves = {code: curve.read_curves(table) for code, curve in variables.curves.items()}
    lengths = [len(value) for values in inputs.values() for value in values.values()]
    lengths += [each.row_count for each in curves.values()]
    row_count = len(table.frame) if table.frame is not None else next(iter(lengths), 1)
    ones, zeros = np.broadcast_to(1.0, row_count), np.broadcast_to(0.0, row_count)
    frame = ModelFrame(table.get_index(row_count), np.ones(row_count, bool), zeros, ones, ones, curves=curves)
    if SUBSET_KEY in inputs:
        frame.is_selected = evaluate_subset(variables.expressions[SUBSET_KEY], inputs[SUBSET_KEY])
        frame.validate_length("subset", len(frame.is_selected))
        frame.is_usable &= frame.is_selected

    for key, expression in variables.drop_expressions(SUBSET_KEY).expressions.items():
        for alias, (name, column_type) in expression.columns.items():
            values = inputs[key][alias]
            is_missing = np.asarray(pd.isna(values))
            is_missing = np.asarray(is_missing.any(axis=1)) if is_missing.ndim == 2 else is_missing
            frame.drop_missing_rows(
                name, is_missing & (roles.requires_response or key not in (RESPONSE_KEY, EVENT_KEY))
            )
            if column_type == "numeric" and row_count and not _may_recode_values(expression):
                _validate_scalar_values(np.asarray(values).reshape(row_count, -1), name, frame.is_selected)
    for each in curves.values():
        if each.row_count != row_count:
            raise ValueError(
                f"Curve {each.name!r} has shape {(each.row_count, len(each.points))}, but the other "
                f"variables have {row_count} rows. A curve is 2-D, with one row for each observation."
            )
        if each.name not in complete_curve_names:
            frame.drop_missing_rows(each.name, each.find_missing_rows(frame.is_selected))
    read_column_roles(frame, table, roles)
    return frame, inputs


def evaluate_subset(expression: Expression, inputs: Mapping[str, Any]) -> Mask:
    """A row whose condition has a missing input is left out, as in R, unless the condition tests for it."""
    selection = read_column(expression.evaluate_code(inputs), "subset", "auto")
    if not isinstance(selection.dtype, pd.BooleanDtype):
        raise TypeError(f"subset must be true or false for each row; got values of dtype {selection.dtype}.")
    is_selected = selection.fillna(False).to_numpy(bool)
    if not any(name in expression.code for name in ("isna", "isnull", "|")):
        for values in inputs.values():
            is_selected = is_selected & ~np.asarray(pd.isna(values))
    return is_selected


def select_input_rows(inputs: Mapping[str, Any], is_selected: Mask) -> dict[str, Any]:
    return dict(inputs) if is_selected.all() else {alias: value[is_selected] for alias, value in inputs.items()}


def _may_recode_values(expression: Expression) -> bool:
    """Code such as `np.where(x == -999, np.nan, x)` handles a missing-value code itself."""
    nodes = ast.walk(ast.parse(expression.code))
    return any(isinstance(node, ast.Compare) or getattr(node, "attr", "") == "replace" for node in nodes)


def _validate_scalar_values(values: Array, name: str, is_selected: Mask | None) -> None:
    values = values if is_selected is None else values[is_selected]
    if values.size:
        extremes = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        validate_no_missing_code(extremes, lambda: [values], [name] * values.shape[1])


def _evaluate_expression(
    expression: Expression, inputs: Mapping[str, Any], is_complete: Mask, is_categorical: bool
) -> Any:
    """Return a matrix or a Categorical, with a row for each row of the table."""
    term = expression.term
    is_partial = bool(expression.transforms) and not is_complete.all()
    if expression.transforms and not is_complete.any():
        return np.full((len(is_complete), 1), np.nan)
    result = expression.evaluate_code(select_input_rows(inputs, is_complete) if is_partial else inputs)
    expected_count = int(is_complete.sum()) if is_partial else len(is_complete)
    if np.ndim(result) == 0 or len(result) != expected_count:
        raise ValueError(f"Term {term} gives {np.size(result)} values, but the data has {expected_count} rows.")
    if np.ndim(result) == 2 and not is_categorical:
        result = np.asarray(result, dtype=np.float64)
    else:
        column = convert_to_series(result, term)
        if column.dtype != np.float64:
            column = read_column(column, term, "categorical" if is_categorical or column.dtype.kind in "OU" else "auto")
        if column.dtype.kind in "mM" and not is_categorical:
            raise TypeError(f"Term {term} holds dates or durations. Convert them to numbers, or write C({term}).")
        if is_categorical or column.dtype != np.float64:
            labels = pd.Categorical(column)
            if not is_partial:
                return labels
            codes = np.full(len(is_complete), -1)
            codes[is_complete] = labels.codes
            return pd.Categorical.from_codes(codes, dtype=labels.dtype)
        result = column.to_numpy()[:, None]
    if is_partial:
        full_result = np.full((len(is_complete), result.shape[1]), np.nan)
        full_result[is_complete] = result
        result = full_result
    if not expression.is_bare_column and (is_infinite := np.isinf(result).any(axis=1) & is_complete).any():
        raise make_infinite_value_error(term, int(is_infinite.argmax()))
    return result
