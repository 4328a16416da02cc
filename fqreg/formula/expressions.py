"""Evaluate the Python code of a factor."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from fqreg.data.columns import ColumnType, read_column, read_numbers
from fqreg.data.table import Table
from fqreg.documents import Document
from fqreg.formula.namespaces import BUILTINS
from fqreg.formula.references import Reference, decode_constant, encode_constant, is_plain_value
from fqreg.formula.safety import find_unsafe_code, is_safe_numpy_name
from fqreg.formula.transforms import TRANSFORM_TYPES, Transform

MAX_COEFFICIENT_COUNT = 2000


@dataclass(frozen=True)
class Expression:
    """The code of `term`, with each column and stateful transform renamed so that no names clash.

    Attributes
    ----------
    columns : Maps each alias in `code` to a column and the way it is read.
    modules : Maps variables to module names.
    is_row_dependent : Whether a row's value depends on other rows, so that it is undefined on new data.
    reference_values : Inputs by alias, and the output, that show whether the user's functions have changed.
    is_trusted : False after `load`, unless the caller allowed any code.
    """

    term: str
    code: str
    columns: dict[str, tuple[str, ColumnType]]
    constants: dict[str, Any] = field(default_factory=dict)
    modules: dict[str, str] = field(default_factory=dict)
    transforms: tuple[Transform, ...] = ()
    is_row_dependent: bool = False
    reference_values: tuple[dict[str, Any], Any] | None = None
    is_trusted: bool = True

    @property
    def is_bare_column(self) -> bool:
        return self.code in self.columns

    @property
    def column_names(self) -> list[str]:
        return [name for name, _ in self.columns.values()]

    def read_inputs(self, table: Table) -> dict[str, Any]:
        return {
            alias: read_input(table.get_column(name, self.term), name, column_type)
            for alias, (name, column_type) in self.columns.items()
        }

    def evaluate_code(self, inputs: Mapping[str, Any], code: str | None = None, **overrides: Any) -> Any:
        """Evaluate the whole expression, or the part `code` of it."""
        code = code or self.code
        if code in inputs:
            return inputs[code]
        if not self.is_trusted:
            self._validate_safe_code(code)
        scope = {
            **BUILTINS,
            **{
                name: import_module(module)
                for name, module in self.modules.items()
                if self.is_trusted or module == "numpy"
            },
            **{name: self._resolve_object(value) for name, value in self.constants.items()},
            **{transform.name: self._restore_transform(transform).transform for transform in self.transforms},
            **{alias: _fill_missing_booleans(value) for alias, value in inputs.items()},
            **overrides,
        }
        try:
            with np.errstate(all="ignore"):
                return eval(code, scope)
        except Exception as error:
            hint = " Around & and |, put each comparison in parentheses." * ("&" in code or "|" in code)
            raise ValueError(f"Cannot evaluate {self.term}: {type(error).__name__}: {error}.{hint}") from error

    def update_transform_state(self, index: int, inputs: Mapping[str, Any]) -> Expression:
        """Pass some rows to one transform. Those nested in it come earlier, and must be finished."""
        transform = self.transforms[index]
        instance = self._restore_transform(transform)

        def memorize_chunk(x: Any, *args: Any, **options: Any) -> None:
            for size in (options.get("df"), options.get("degree"), np.size(options.get("knots", ())), *args[:1]):
                validate_coefficient_count(int(size) if np.isscalar(size) else 0)  # type: ignore[arg-type]
            instance.memorize_chunk(x, *args, **options)

        self.evaluate_code(inputs, transform.code, **{transform.name: memorize_chunk})
        return self._replace_state(index, instance)

    def finish_transform(self, index: int) -> Expression:
        instance = self._restore_transform(self.transforms[index])
        try:
            instance.memorize_finish()
        except Exception as error:
            raise ValueError(f"Cannot evaluate {self.term} on the usable rows: {error}") from error
        return self._replace_state(index, instance)

    def encode_document(self) -> Document:
        # A row-dependent expression is never evaluated again, and its constants may be training columns.
        constants = {} if self.is_row_dependent else self.constants
        return {
            "term": self.term,
            "code": self.code,
            "columns": [{"alias": alias, "name": name, "type": kind} for alias, (name, kind) in self.columns.items()],
            "constants": {name: encode_constant(name, value) for name, value in constants.items()},
            "modules": self.modules,
            "transforms": [_encode_transform(transform) for transform in self.transforms],
            "is_row_dependent": self.is_row_dependent,
            "reference_values": encode_constant("", self.reference_values),
        }

    @classmethod
    def decode_document(cls, document: Document, caller: Mapping[str, Any] | None) -> Expression:
        """`caller` holds the user's variables if the file is trusted, and is None otherwise."""
        return cls(
            document["term"],
            document["code"],
            {column["alias"]: (column["name"], column["type"]) for column in document["columns"]},
            {name: decode_constant(constant, caller or {}) for name, constant in document["constants"].items()},
            document["modules"],
            tuple(_decode_transform(transform, caller or {}) for transform in document["transforms"]),
            document["is_row_dependent"],
            decode_constant(document["reference_values"], {}),
            is_trusted=caller is not None,
        )

    def _validate_safe_code(self, code: str) -> None:
        objects = {**self.constants, **{transform.name: transform.transform_class for transform in self.transforms}}
        unsafe_names = [
            value.name
            for value in objects.values()
            if isinstance(value, Reference) and not is_safe_numpy_name(value.module, value.name)
        ]
        modules = {"np": "numpy", **self.modules}
        if unsafe_code := next(iter(unsafe_names), None) or find_unsafe_code(code, [*objects, *self.columns], modules):
            raise ValueError(
                f"Term {self.term} runs {unsafe_code!r}, which a loaded file may not do by default. If you trust "
                "the file, use fqreg.load(path, trusted=True)."
            )

    def _resolve_object(self, value: Any) -> Any:
        return value.resolve_object(self.term) if isinstance(value, Reference) else value

    def _restore_transform(self, transform: Transform) -> Any:
        return transform.restore_instance(self._resolve_object(transform.transform_class))

    def _replace_state(self, index: int, instance: Any) -> Expression:
        transforms = list(self.transforms)
        transforms[index] = replace(transforms[index], state=vars(instance))
        return replace(self, transforms=tuple(transforms))


def validate_coefficient_count(count: int) -> None:
    if count > MAX_COEFFICIENT_COUNT:
        raise ValueError(
            f"The model has {count} or more coefficients; the limit is {MAX_COEFFICIENT_COUNT}. Lower k or df, or "
            "merge levels."
        )


def is_matrix(raw: Any) -> bool:
    return getattr(raw, "ndim", 1) == 2 and raw.shape[1] > 1


def read_input(raw: Any, name: str, column_type: ColumnType) -> Any:
    if is_matrix(raw) and column_type != "categorical":
        matrix = raw if isinstance(raw, np.ndarray) else np.asarray(raw)
        return np.column_stack([read_numbers(column, name) for column in matrix.T])
    return read_column(raw, name, column_type)


def _fill_missing_booleans(value: Any) -> Any:
    """NumPy cannot compute with `pd.NA`. The rows that held it are dropped whatever the result."""
    return value.fillna(False).astype(bool) if isinstance(value.dtype, pd.BooleanDtype) else value


def _encode_transform(transform: Transform) -> Document:
    document: Document = {"name": transform.name, "code": transform.code}
    for type_name, (transform_class, attributes) in TRANSFORM_TYPES.items():
        if transform.transform_class is transform_class:
            parameters = {parameter: transform.state[attribute] for parameter, attribute in attributes.items()}
            return document | {"type": type_name, "parameters": parameters}
    if not is_plain_value(transform.state):
        raise TypeError(f"The transform in {transform.code} cannot be saved: its attributes must be numbers or arrays.")
    class_document = encode_constant(getattr(transform.transform_class, "__name__", ""), transform.transform_class)
    return document | {"type": "custom", "class": class_document, "state": encode_constant("", transform.state)}


def _decode_transform(document: Document, caller: Mapping[str, Any]) -> Transform:
    if document["type"] == "custom":
        transform_class, state = decode_constant(document["class"], caller), decode_constant(document["state"], {})
    else:
        transform_class, attributes = TRANSFORM_TYPES[document["type"]]
        learned_state = {attribute: document["parameters"][parameter] for parameter, attribute in attributes.items()}
        state = vars(transform_class()) | learned_state
    return Transform(document["name"], document["code"], transform_class, state)
