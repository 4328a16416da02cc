"""The presmoothed curves of new data."""

from typing import Any

import pandas as pd

from fqreg.curves.derivative import DerivativeCurve
from fqreg.curves.presmoothed import PresmoothedCurve
from fqreg.data.data_source import open_data_source
from fqreg.data.table import Table
from fqreg.fitted_model import FittedModel
from fqreg.numerics.blas import limit_blas_threads


def find_presmoothed_curve(model: FittedModel, label: str | None) -> PresmoothedCurve:
    """Without a `label`, the term must be the only presmoothed curve."""
    curves = {
        code: each.base if isinstance(each, DerivativeCurve) else each
        for code, each in model.design_info.variables.curves.items()
    }
    presmoothed = {code: each for code, each in curves.items() if isinstance(each, PresmoothedCurve)}
    code = next(iter(presmoothed)) if label is None and len(presmoothed) == 1 else model.find_term(label).factor_code
    if code not in presmoothed:
        raise ValueError(f"Term {code} is not presmoothed. Add presmooth='fpca' to it.")
    return presmoothed[code]


def reconstruct_curves(model: FittedModel, new: Any, label: str | None) -> Any:
    curve, source = (
        find_presmoothed_curve(model, label),
        open_data_source(new, model.design_info.variables.row_dimension),
    )
    curve.validate_new_use()

    def reconstruct_table(table: Table) -> pd.DataFrame:
        with limit_blas_threads():
            curves = curve.read_curves(table)
            return pd.DataFrame(
                curves.read_rows(slice(None)), table.get_index(curves.row_count), curve.points, copy=False
            )

    return source.select_columns(curve.select_column_names(source.column_names)).map_tables(
        reconstruct_table, curve.points.tolist()
    )
