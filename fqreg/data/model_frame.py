"""A formula's variables on one table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fqreg.data.columns import normalize_label
from fqreg.data.curves import Curves
from fqreg.numerics.arrays import Array, Indices, Keys, Mask, RowSelection, compute_weyl_sequence

# A checksum covers every reading up to this count, and above it evenly spaced runs of rows.
_MAX_CHECKSUM_VALUE_COUNT = 2_000_000
_CHECKSUM_RUN_COUNT, _CHECKSUM_RUN_LENGTH = 128, 8
# Above the rounding error of a sum whose order of additions may differ.
_CHECKSUM_TOLERANCE = 1e-10
_MAX_LISTED_LEVEL_COUNT = 10


@dataclass
class ModelFrame:
    """Variables at the table's full length, keyed by their code in the formula. Only usable rows are meaningful.

    Attributes
    ----------
    auxiliary_columns : Values of the response model and the study design, as in `RowBlock`.
    stratum_labels : The label of each value in the auxiliary column "survey_stratum".
    missing_counts : The rows dropped because of each variable.
    is_selected : The rows inside `subset`, if there is one.
    cached_sample, sketch : In a frame without its curves, a small and a large sample of whole rows.
    sample_keys : The keys of the rows in `cached_sample`, if it is a keyed sample.
    """

    index: pd.Index[Any]
    is_usable: Mask
    response: Array
    weights: Array
    frequencies: Array
    group_codes: Indices | None = None
    auxiliary_columns: dict[str, Array] = field(default_factory=dict)
    numeric: dict[str, Array] = field(default_factory=dict)
    categorical: dict[str, pd.Categorical] = field(default_factory=dict)
    curves: dict[str, Curves] = field(default_factory=dict)
    missing_counts: dict[str, int] = field(default_factory=dict)
    stratum_labels: dict[float, Any] = field(default_factory=dict)
    zero_weight_count: int = 0
    is_selected: Mask | None = None
    cached_sample: ModelFrame | None = None
    sketch: ModelFrame | None = None
    sample_keys: Keys | None = None

    def select_usable_rows(self) -> RowSelection:
        return slice(0, len(self.is_usable)) if self.is_usable.all() else np.flatnonzero(self.is_usable)

    def copy_rows(self, row_indices: Indices, expansion: float = 1) -> ModelFrame:
        """Copy some usable rows, each of which represents `expansion` rows."""
        return ModelFrame(
            pd.RangeIndex(len(row_indices)),
            self.is_usable[row_indices],
            self.response[row_indices],
            expansion * self.weights[row_indices],
            expansion * self.frequencies[row_indices],
            None if self.group_codes is None else self.group_codes[row_indices],
            {name: values[row_indices] for name, values in self.auxiliary_columns.items()},
            {code: values[row_indices] for code, values in self.numeric.items()},
            {code: values[row_indices] for code, values in self.categorical.items()},
            {code: curves.copy_rows(row_indices) for code, curves in self.curves.items()},
        )

    def get_labels(self, code: str) -> Any:
        return self.categorical[code] if code in self.categorical else pd.Categorical(self.numeric[code][:, 0])

    def find_level_indices(self, code: str, levels: Sequence[Any]) -> Indices:
        """Return each row's index in `levels`, which are matched by their text, or −1."""
        labels = self.get_labels(code)
        categories = labels.categories.tolist()
        if repr(categories) == repr(list(levels)):
            return np.asarray(labels.codes, np.intp)
        indices_by_text = {str(normalize_label(level)): index for index, level in enumerate(levels)}
        category_indices = [indices_by_text.get(str(normalize_label(level)), -1) for level in categories]
        indices: Indices = np.array([*category_indices, -1])[labels.codes]
        return indices

    def find_known_level_indices(self, code: str, levels: Sequence[Any]) -> Indices:
        """Like `find_level_indices`, but raise if a usable row has another level."""
        indices = self.find_level_indices(code, levels)
        if (is_unseen := (indices < 0) & self.is_usable).any():
            listed = ", ".join(map(repr, levels[:_MAX_LISTED_LEVEL_COUNT])) + ", ..." * (
                len(levels) > _MAX_LISTED_LEVEL_COUNT
            )
            label = normalize_label(self.get_labels(code)[is_unseen.argmax()])
            raise ValueError(
                f"Factor {code} has the level {label!r}, which the fit never saw. Its levels are {listed}."
            )
        return np.maximum(indices, 0)

    def validate_length(self, name: str, row_count: int) -> None:
        if row_count != len(self.is_usable):
            raise ValueError(
                f"{name!r} has {row_count} rows, but the other variables have {len(self.is_usable)}. "
                "Every variable needs one row for each observation."
            )

    def drop_missing_rows(self, name: str, is_missing: Mask) -> None:
        self.validate_length(name, len(is_missing))
        if self.is_selected is not None:
            is_missing = is_missing & self.is_selected
        if count := np.count_nonzero(is_missing):
            self.missing_counts[name] = max(int(count), self.missing_counts.get(name, 0))
            self.is_usable &= ~is_missing

    def compute_checksums(self) -> dict[str, Array]:
        """Return sums that change with the values and the order of the rows, by variable."""
        row_count, checksums = len(self.is_usable), {}
        run_starts = np.linspace(0, row_count - _CHECKSUM_RUN_LENGTH, _CHECKSUM_RUN_COUNT).astype(np.intp)
        sampled_rows = np.clip(run_starts[:, None] + np.arange(_CHECKSUM_RUN_LENGTH), 0, None).ravel()
        rows = slice(0, row_count) if row_count <= len(sampled_rows) else sampled_rows
        matrices = {"the response": self.response[rows, None]}
        matrices |= {code: values[rows] for code, values in self.numeric.items()}
        matrices |= {code: values.codes[rows, None].astype(float) for code, values in self.categorical.items()}
        for curves in self.curves.values():
            is_small = row_count * len(curves.points) <= _MAX_CHECKSUM_VALUE_COUNT
            matrices[curves.name] = curves.read_rows(slice(0, row_count) if is_small else rows)
        for name, values in matrices.items():
            row_weights = 1 + compute_weyl_sequence(np.arange(len(values)))
            with np.errstate(invalid="ignore", over="ignore"):
                sums = row_weights @ values
            checksums[name] = (
                sums if np.isfinite(sums).all() else row_weights @ np.where(np.isfinite(values), values, 0)
            )
        return checksums

    def find_changed_variable(self, checksums: dict[str, Array]) -> str | None:
        for name, actual in self.compute_checksums().items():
            tolerance = _CHECKSUM_TOLERANCE * np.abs(checksums[name]).max(initial=0)
            if actual.shape != checksums[name].shape or (np.abs(actual - checksums[name]) > tolerance).any():
                return name
        return None
