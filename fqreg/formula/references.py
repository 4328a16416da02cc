"""Constants of a formula in a saved file: plain values by content, and other objects by name."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from fqreg.documents import Document

_SEQUENCE_TYPES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}


@dataclass(frozen=True)
class Reference:
    """An object that a file names: `name` in `module`, or the caller's variable if there is no module."""

    module: str | None
    name: str

    def resolve_object(self, term: str) -> Any:
        try:
            return getattr(import_module(self.module or ""), self.name)
        except ImportError, AttributeError, ValueError:
            cure = (
                f"Make the module {self.module!r} importable" if self.module else "Define it before calling fqreg.load"
            )
            raise ValueError(f"Term {term} uses your own {self.name!r}. {cure}.") from None


def is_plain_value(value: Any) -> bool:
    """Return whether `value` consists of numbers, text, arrays and built-in containers only."""
    if type(value) is dict or type(value) in _SEQUENCE_TYPES.values():
        return all(map(is_plain_value, value.items() if isinstance(value, dict) else value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufUMm"
    return value is None or isinstance(value, bool | int | float | str)


def encode_constant(name: str, value: Any) -> Document:
    if is_plain_value(value):
        return _encode_plain_value(value)
    reference = value if isinstance(value, Reference) else _find_reference(name, value)
    return {"type": "reference", "module": reference.module, "name": reference.name}


def decode_constant(document: Document, caller: Mapping[str, Any]) -> Any:
    """A reference to one of the `caller`'s variables is resolved. No module is imported."""
    match document["type"]:
        case "reference":
            reference = Reference(document["module"], document["name"])
            return reference if reference.module else caller.get(reference.name, reference)
        case "dict":
            return {decode_constant(key, caller): decode_constant(item, caller) for key, item in document["items"]}
        case "array_scalar":
            return document["value"][()]
        case "value":
            return document["value"]
    return _SEQUENCE_TYPES[document["type"]](decode_constant(item, caller) for item in document["items"])


def _encode_plain_value(value: Any) -> Document:
    if isinstance(value, dict):
        return {"type": "dict", "items": [[*map(_encode_plain_value, item)] for item in value.items()]}
    if type(value) in _SEQUENCE_TYPES.values():
        return {"type": type(value).__name__, "items": [*map(_encode_plain_value, value)]}
    if isinstance(value, np.generic) or (isinstance(value, float) and not np.isfinite(value)):
        return {"type": "array_scalar", "value": np.asarray(value)}
    return {"type": "value", "value": value}


def _find_reference(variable_name: str, value: Any) -> Reference:
    module = getattr(value, "__module__", None) or ("numpy" if isinstance(value, np.ufunc) else "__main__")
    name = getattr(value, "__name__", "")
    is_importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is value
    return Reference(module, name) if is_importable else Reference(None, variable_name)
