"""Decode a curve variable of any type from a saved file."""

from collections.abc import Mapping
from typing import Any

from fqreg.curves.derivative import DerivativeCurve
from fqreg.curves.lagged import LaggedCurve
from fqreg.curves.presmoothed import PresmoothedCurve
from fqreg.curves.stored import ElementwiseCurve, StoredCurve
from fqreg.documents import Document
from fqreg.formula.variables import CurveVariable

_CURVE_CLASSES: dict[str, Any] = {each.type_name: each for each in (StoredCurve, ElementwiseCurve, LaggedCurve)}


def decode_curve_variable(document: Document, caller: Mapping[str, Any] | None) -> CurveVariable:
    if document["type"] == DerivativeCurve.type_name:
        return DerivativeCurve(decode_curve_variable(document["base"], caller), document["order"])
    if document["type"] == PresmoothedCurve.type_name:
        base = document["base"] and decode_curve_variable(document["base"], caller)
        return PresmoothedCurve.decode_document(document, base, caller)
    return _CURVE_CLASSES[document["type"]].decode_document(document, caller)  # type: ignore[no-any-return]
