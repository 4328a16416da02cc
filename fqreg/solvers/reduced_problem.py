"""Aggregate the rows far from a fit into one row for each residual sign (Portnoy and Koenker 1997).

Their loss is linear near that fit. Aggregation can only lower the loss, and leaves it unchanged at any coefficients
under which no aggregated residual changes sign.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fqreg.numerics.arrays import Array, Mask, compute_weyl_sequence
from fqreg.numerics.linalg import compute_weighted_sum
from fqreg.rows.partitions import MemoryPartitions, Partitions, Sums
from fqreg.rows.row_block import RowBlock
from fqreg.rows.row_source import RowSource

# An aggregated row with less than this fraction of the other's weight is the rounding left by `activate_rows`.
_MIN_WEIGHT_FRACTION = 1e-9


@dataclass(frozen=True)
class ResidualBand:
    """Selects the rows with |residual| < `half_width` × row norm at `coefficients`, or a norm above `max_row_norm`.

    `jitter` is the width of a perturbation that breaks ties, so that only some tied rows are selected.
    """

    coefficients: Array
    half_width: float = 0.0
    max_row_norm: float = np.inf
    jitter: float = 0.0

    def compute_residuals(self, block: RowBlock) -> Array:
        residuals = block.compute_residuals(self.coefficients)
        if self.jitter:
            residuals += self.jitter * compute_weyl_sequence(block.row_indices)
        return residuals

    def select_rows(self, block: RowBlock, residuals: Array) -> Mask:
        is_selected = np.abs(residuals) < self.half_width * block.row_norms
        is_selected |= block.row_norms > self.max_row_norm
        return is_selected

    def contains_band(self, inner: ResidualBand) -> bool:
        """Return whether, by Cauchy–Schwarz, every row outside this band is outside `inner` with the same sign."""
        distance = np.linalg.norm(inner.coefficients - self.coefficients)
        return not (self.jitter or inner.jitter) and bool(distance + inner.half_width <= self.half_width)


@dataclass(frozen=True)
class ReducedProblem:
    """The rows inside a band, and sums over the others. Each array has an entry for positive, then negative residuals.

    Attributes
    ----------
    aggregated_rows : Σ w (z, residual, 1) over the rows outside the band.
    absolute_residual_sums : Σ w |residual| over all rows, including the jitter.
    """

    band: ResidualBand
    active_rows: RowBlock
    aggregated_rows: Array
    absolute_residual_sums: Array

    @classmethod
    def from_block(cls, block: RowBlock, band: ResidualBand) -> ReducedProblem:
        residuals = band.compute_residuals(block)
        unjittered = block.compute_residuals(band.coefficients) if band.jitter else residuals
        active_offsets = np.flatnonzero(band.select_rows(block, residuals))
        positive_weights = block.weights * (residuals > 0)
        negative_weights = block.weights - positive_weights
        absolute_sums = [
            compute_weighted_sum(positive_weights, residuals),
            -compute_weighted_sum(negative_weights, residuals),
        ]
        positive_weights[active_offsets] = negative_weights[active_offsets] = 0
        aggregated_rows = [
            [*compute_weighted_sum(weights, block.design), compute_weighted_sum(weights, unjittered), weights.sum()]
            for weights in (positive_weights, negative_weights)
        ]
        return cls(band, block.take_rows(active_offsets), np.array(aggregated_rows), np.array(absolute_sums))

    @classmethod
    def from_rows(cls, rows: RowSource, band: ResidualBand) -> ReducedProblem:
        parts = rows.map_blocks(lambda block: cls.from_block(block, band))
        return cls(
            band,
            RowBlock.concatenate_blocks([part.active_rows for part in parts]),
            np.sum([part.aggregated_rows for part in parts], axis=0),
            np.sum([part.absolute_residual_sums for part in parts], axis=0),
        )

    def compute_objective(self, tau: float, penalty_diagonal: Array) -> float:
        return float(self.absolute_residual_sums @ [tau, 1 - tau] + penalty_diagonal @ self.band.coefficients**2 / 2)

    def activate_rows(self, block: RowBlock) -> ReducedProblem:
        """Move the rows of `block` from the sums to the active rows."""
        is_positive = self.band.compute_residuals(block) > 0
        summands = np.column_stack([block.design, block.compute_residuals(self.band.coefficients), np.ones(len(block))])
        aggregated_rows = self.aggregated_rows - (np.array([is_positive, ~is_positive]) * block.weights) @ summands
        active_rows = RowBlock.concatenate_blocks([self.active_rows.drop_group_codes(), block.drop_group_codes()])
        return replace(self, active_rows=active_rows, aggregated_rows=aggregated_rows)

    def build_block(self) -> RowBlock:
        """Return the active rows, then the mean row of each sign with that sign's total weight."""
        weights = self.aggregated_rows[:, -1]
        is_present = weights > _MIN_WEIGHT_FRACTION * weights.max()
        means = self.aggregated_rows[is_present, :-1] / weights[is_present, None]
        design, residuals = means[:, :-1], means[:, -1]
        # A mean of tied rows would lie on the fit. Shifting it away changes no minimizer that passes the sign check.
        response = design @ self.band.coefficients + residuals + self.band.jitter * np.array([1, -1])[is_present]
        mean_rows = RowBlock.from_arrays(design, response, weights[is_present], start=-len(means)).replace_design(
            design
        )
        return RowBlock.concatenate_blocks([self.active_rows.drop_group_codes(), mean_rows])


class ReducedProblemCache:
    """Stores the reduced problem of one wide band, which replaces a pass over all rows for any band inside it."""

    def __init__(self, rows: RowSource) -> None:
        self._all_rows = rows
        self._cached: tuple[ResidualBand, RowSource] | None = None

    def get_rows(self, *bands: ResidualBand) -> RowSource:
        """Return rows that give the same reduced problem as all rows do, for each of `bands`."""
        if self._cached is not None and all(map(self._cached[0].contains_band, bands)):
            return self._cached[1]
        return self._all_rows

    def update_cache(self, band: ResidualBand, half_width: float) -> None:
        """Cache `band` widened to `half_width`, unless the cached band already contains it."""
        if self.get_rows(band) is self._all_rows and band.half_width < half_width:
            self._build_cache(replace(band, half_width=half_width), lambda _: ())

    def cache_and_sum(self, band: ResidualBand, function: Callable[[RowBlock], Sums]) -> Sums:
        """Cache `band`, and sum `function` over all rows in the same pass."""
        results = self._build_cache(band, function)
        return results.sum_partitions(lambda _, pair: pair[1], self._all_rows.nonempty_blocks)

    def _build_cache(
        self, band: ResidualBand, function: Callable[[RowBlock], Sums]
    ) -> Partitions[tuple[RowBlock, Sums]]:
        self._cached = None
        results = self._all_rows.persist_results(
            lambda block: (ReducedProblem.from_block(block, band).build_block(), function(block) if len(block) else ())
        )
        if isinstance(results, MemoryPartitions):
            rows = RowSource.from_small_blocks([block for block, _ in results.partitions])
        else:
            rows = RowSource(results.map_lazily(lambda _, pair: pair[0]), self._all_rows.block_starts)
        self._cached = band, rows
        return results
