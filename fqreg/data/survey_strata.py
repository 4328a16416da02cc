"""Count the sampling units of each survey stratum, over all partitions."""

from collections import ChainMap
from typing import Any

import numpy as np
import pandas as pd

from fqreg.data.column_roles import MISSING_HASH, ColumnRoles
from fqreg.data.columns import normalize_label
from fqreg.data.model_frame import ModelFrame
from fqreg.rows.partitions import Partitions


def add_stratum_unit_counts(
    frames: Partitions[ModelFrame], scalar_frames: Partitions[ModelFrame], roles: ColumnRoles
) -> Partitions[ModelFrame]:
    """Give each row its stratum's number of sampling units, including those without a usable row."""
    tables, label_maps = zip(*scalar_frames.map_partitions(_tabulate_units), strict=True)
    units: pd.DataFrame = pd.concat(tables)
    strata = units.groupby("stratum").agg({"size": "sum", "any": "any"})
    if roles.groups is not None:
        strata["size"] = units.groupby("stratum")["unit"].nunique()
    if len(single_units := strata.index[strata["any"] & (strata["size"] == 1)]):
        label = normalize_label(ChainMap(*label_maps)[single_units[0]])
        raise ValueError(
            f"Stratum {label!r} of {roles.strata!r} has one sampling unit, so its variance cannot be estimated. "
            "Merge it with a similar stratum. For a subpopulation, pass the whole sample and subset=."
        )

    def add_column(_: int, frame: ModelFrame) -> ModelFrame:
        columns = frame.auxiliary_columns
        columns["stratum_unit_count"] = strata["size"].reindex(columns["survey_stratum"]).to_numpy(float)
        return frame

    return frames.map_lazily(add_column)


def _tabulate_units(_: int, frame: ModelFrame) -> tuple[pd.DataFrame, dict[float, Any]]:
    """Return each unit's row count and whether any row is usable. Without groups, a stratum is listed as one unit."""
    codes = np.zeros(len(frame.is_usable), np.intp) if frame.group_codes is None else frame.group_codes
    rows = pd.DataFrame(
        {"stratum": frame.auxiliary_columns["survey_stratum"], "unit": codes, "is_usable": frame.is_usable}
    )
    units = rows[codes != MISSING_HASH].groupby(["stratum", "unit"])["is_usable"].agg(["size", "any"])
    return units.reset_index(), frame.stratum_labels
