"""A block of rows in memory: the input of every estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fqreg.numerics.arrays import Array, Indices
from fqreg.numerics.linalg import compute_row_norms, multiply_column_major


@dataclass(frozen=True)
class RowBlock:
    """Rows of a weighted regression.

    Attributes
    ----------
    row_indices : The index of each row among all usable rows.
    row_norms : The Euclidean norm of each design row.
    weights : Multipliers of the rows' losses. They include `frequencies`.
    frequencies : The number of independent responses that each row represents.
    group_codes : A hash of each row's cluster, or None for independent rows.
    factor_strata : A column for each combination of factors, with all their levels numbered consecutively.
    auxiliary_columns : Any of "offset", "censoring", "time", "survey_stratum" and "stratum_unit_count". `response`
        excludes the offset. An absorbed factor adds "level", its index or −1, and "level_multipliers", with a column
        for each of its terms.
    """

    row_indices: Indices
    response: Array
    design: Array
    row_norms: Array
    weights: Array
    frequencies: Array
    group_codes: Indices | None
    factor_strata: Indices
    auxiliary_columns: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def from_arrays(cls, design: Array, response: Array, weights: Array | None = None, start: int = 0) -> RowBlock:
        """Return independent rows without factors, numbered from `start`. `replace_design` computes their norms."""
        row_count = len(response)
        ones = np.broadcast_to(1.0, row_count)
        weights = ones if weights is None else weights
        row_indices = np.arange(start, start + row_count)
        return cls(row_indices, response, design, ones, weights, ones, None, np.empty((row_count, 0), np.intp))

    @classmethod
    def concatenate_blocks(cls, blocks: Sequence[RowBlock]) -> RowBlock:
        if len(blocks) == 1:
            return blocks[0]
        group_codes = [block.group_codes for block in blocks if block.group_codes is not None]
        return cls(
            np.concatenate([block.row_indices for block in blocks]),
            np.concatenate([block.response for block in blocks]),
            np.concatenate([block.design.T for block in blocks], axis=1).T,
            np.concatenate([block.row_norms for block in blocks]),
            np.concatenate([block.weights for block in blocks]),
            np.concatenate([block.frequencies for block in blocks]),
            np.concatenate(group_codes) if group_codes else None,
            np.concatenate([block.factor_strata for block in blocks]),
            {
                name: np.concatenate([block.auxiliary_columns[name] for block in blocks])
                for name in blocks[0].auxiliary_columns
            },
        )

    def __len__(self) -> int:
        return len(self.response)

    @property
    def variance_weights(self) -> Array:
        """The variance of each row's weighted score, divided by τ(1 − τ)."""
        return self.weights**2 / self.frequencies

    @property
    def effective_sample_size(self) -> float:
        """The number of equally weighted rows with the same variance (Kish 1965)."""
        return float(self.weights.sum() ** 2 / self.variance_weights.sum())

    def read_block(self, offsets: Indices | None = None, matrix: Array | None = None) -> RowBlock:
        """Return the rows at `offsets`, with their design multiplied by `matrix`."""
        block = self if offsets is None else self.take_rows(offsets)
        return block if matrix is None else block.multiply_design(matrix)

    def take_rows(self, offsets: Indices) -> RowBlock:
        return RowBlock(
            self.row_indices[offsets],
            self.response[offsets],
            self.design.T.take(offsets, axis=1).T if self.design.flags.f_contiguous else self.design[offsets],
            self.row_norms[offsets],
            self.weights[offsets],
            self.frequencies[offsets],
            None if self.group_codes is None else self.group_codes[offsets],
            self.factor_strata[offsets],
            {name: values[offsets] for name, values in self.auxiliary_columns.items()},
        )

    def select_indexed_rows(self, row_indices: Indices) -> RowBlock:
        """Return the rows whose index is among `row_indices`."""
        return self.take_rows(np.flatnonzero(np.isin(self.row_indices, row_indices)))

    def drop_dependence(self) -> RowBlock:
        """Return the rows as independent ones: without clusters, survey strata and times."""
        columns = {
            name: values for name, values in self.auxiliary_columns.items() if name not in ("time", "survey_stratum")
        }
        return replace(self, group_codes=None, auxiliary_columns=columns)

    def multiply_design(self, matrix: Array) -> RowBlock:
        return self.replace_design(multiply_column_major(self.design, matrix))

    def replace_design(self, design: Array) -> RowBlock:
        return replace(self, design=design, row_norms=compute_row_norms(design))

    def drop_group_codes(self) -> RowBlock:
        """Return the rows without clusters, factor strata and auxiliary columns, which no loss uses."""
        return replace(self, group_codes=None, factor_strata=np.empty((len(self), 0), np.intp), auxiliary_columns={})

    def compute_residuals(self, coefficients: Array) -> Array:
        fitted = self.design @ coefficients
        return np.asarray(np.subtract(self.response, fitted, out=fitted))
