"""The names that a formula can use besides the data's columns."""

import builtins
import os
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import patsy.builtins

from fqreg.formula.transforms import NaturalSpline, OrthogonalPolynomial

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep
NUMPY_NAMES = ("log", "log2", "log10", "log1p", "exp", "sqrt", "sin", "cos", "pi")
BUILTINS: dict[str, Any] = {
    **vars(builtins),
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    **{name: getattr(np, name) for name in NUMPY_NAMES},
    "np": np,
    "poly": patsy.stateful_transform(OrthogonalPolynomial),
    "ns": patsy.stateful_transform(NaturalSpline),
}


class Namespace(Mapping[str, Any]):
    """Variables by name. A name bound by `lazy import` (PEP 810) is imported when it is read."""

    def __init__(self, *mappings: Mapping[str, Any]) -> None:
        self._variables = ChainMap[str, Any](*mappings)  # type: ignore[arg-type]

    def __getitem__(self, name: str) -> Any:
        value = self._variables[name]
        return value.resolve() if type(value).__name__ == "lazy_import" else value

    def __contains__(self, name: object) -> bool:
        return name in self._variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)


def resolve_namespace(namespace: Mapping[str, Any] | None = None) -> Namespace:
    """Return `namespace` or, by default, the variables of the innermost caller outside fqreg."""
    if namespace is not None:
        if not isinstance(namespace, Mapping):
            raise TypeError(f"namespace must be a mapping from names to values, not {type(namespace).__name__}.")
        return Namespace(namespace)
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY):
        frame = frame.f_back
    return Namespace(frame.f_locals, frame.f_globals)
