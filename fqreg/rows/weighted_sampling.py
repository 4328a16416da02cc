"""Sampling rows with replacement, with probability proportional to size (Hansen and Hurwitz 1943)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fqreg.numerics.arrays import Array, Indices
from fqreg.rows.arrival_sampling import compute_time_limit, count_arrivals, find_first_arrivals
from fqreg.rows.partitions import Partitions
from fqreg.rows.row_block import RowBlock
from fqreg.rows.row_source import RowSource

# The expected draws that each factor stratum is raised to: the usual minimum for a normal approximation.
MIN_STRATUM_DRAW_COUNT = 30
# The rows are prefetched that would be drawn if the total size were a third of the cached sample's estimate.
_PREFETCH_RATIO = 3

type SizeMeasure = Callable[[RowBlock], Array]


@dataclass(frozen=True)
class RowSample:
    """The distinct rows drawn, the number of draws of each (Rᵢ), and its probability (πᵢ).

    `prefetched_rows` were read while sampling, and hold some or all of the rows drawn.
    """

    row_indices: Indices
    draw_counts: Indices
    probabilities: Array
    prefetched_rows: tuple[RowBlock, ...] = ()

    @property
    def total_draw_count(self) -> int:
        return int(self.draw_counts.sum())

    def read_rows(self, rows: RowSource) -> RowBlock:
        return rows.take_rows(self.row_indices, self.prefetched_rows)

    def apply_sampling_weights(self, block: RowBlock) -> RowBlock:
        """Multiply the drawn rows' weights by Rᵢ/(rπᵢ), so that their loss estimates that of all rows."""
        # Two draws of a row with a frequency weight share a response only if they select the same copy.
        frequencies = self.draw_counts / (1 + (self.draw_counts - 1) / block.frequencies)
        weights = block.weights * self.draw_counts / (self.total_draw_count * self.probabilities)
        return replace(block, weights=weights, frequencies=frequencies)


@dataclass(frozen=True)
class _BlockSizes:
    sizes: Array
    factor_strata: Indices


@dataclass(frozen=True)
class _Probabilities:
    """πᵢ = `size_scale` × sizeᵢ + the increment of each stratum of row i. `block_sums` are their sums by block."""

    size_scale: float
    increments: Array
    block_sums: Array

    def compute_adjusted_sizes(self, block: _BlockSizes) -> Array:
        """Return πᵢ / `size_scale`."""
        if not self.increments.any():
            return block.sizes
        return np.asarray(block.sizes + self.increments[block.factor_strata].sum(axis=1) / self.size_scale)


type _MeasuredBlocks = Partitions[tuple[_BlockSizes, RowBlock | None]]


def draw_weighted_sample(
    rows: RowSource, size_measure: SizeMeasure | None, draw_count: int, rng: np.random.Generator
) -> RowSample:
    """Draw with πᵢ ∝ wᵢ × `size_measure`, raised in strata that would expect under `MIN_STRATUM_DRAW_COUNT` draws."""

    def measure_block(block: RowBlock) -> _BlockSizes:
        return _BlockSizes(
            block.weights if size_measure is None else block.weights * size_measure(block), block.factor_strata
        )

    if rows.cached_sample is not None:
        return _draw_by_arrivals(rows, rows.cached_sample, measure_block, draw_count, rng)
    measured_blocks = rows.persist_with_rows(lambda block: (measure_block(block), None))
    probabilities, block_starts = _compute_probabilities(measured_blocks, draw_count), rows.block_starts
    block_cdf, size_scale = np.concatenate([[0], np.cumsum(probabilities.block_sums)]), probabilities.size_scale
    uniforms = np.sort(rng.random(draw_count)) * block_cdf[-1]
    draw_starts = np.searchsorted(uniforms, block_cdf)

    def draw_from_block(index: int, measured: tuple[_BlockSizes, RowBlock | None]) -> tuple[Indices, Indices, Array]:
        block_uniforms = uniforms[draw_starts[index] : draw_starts[index + 1]] - block_cdf[index]
        sizes = probabilities.compute_adjusted_sizes(measured[0])
        offsets, draw_counts = np.unique(_invert_cdf(sizes, block_uniforms / size_scale), return_counts=True)
        return block_starts[index] + offsets, draw_counts, size_scale * sizes[offsets]

    parts = measured_blocks.map_partitions(draw_from_block, np.flatnonzero(np.diff(draw_starts)).tolist())
    row_indices, draw_counts, drawn_probabilities = map(np.concatenate, zip(*parts, strict=True))
    return RowSample(row_indices, draw_counts, drawn_probabilities)


def draw_uniform_sample(rows: RowSource, column_count: int, draw_count: int, rng: np.random.Generator) -> RowSample:
    """Draw with πᵢ ∝ wᵢ, without reading the `column_count` design columns."""
    return draw_weighted_sample(rows.drop_design(column_count).merge_blocks(), None, draw_count, rng)


def draw_pilot_rows(
    rows: RowSource, column_count: int, draw_count: int, rng: np.random.Generator
) -> tuple[RowBlock, float]:
    """Return a weighted uniform sample, and its estimate of the effective sample size of all the rows."""
    source = rows.get_pilot_source(draw_count)
    sample = draw_uniform_sample(source, column_count, draw_count, rng)
    block = source.take_rows(sample.row_indices)
    pilot = sample.apply_sampling_weights(block)
    return pilot, float(pilot.weights.sum() ** 2 / (pilot.weights @ (block.weights / block.frequencies)))


def _draw_by_arrivals(
    rows: RowSource,
    cached_sample: RowBlock,
    measure_block: Callable[[RowBlock], _BlockSizes],
    draw_count: int,
    rng: np.random.Generator,
) -> RowSample:
    """Draw where a pass is expensive: the one that computes the sizes also prefetches the rows that arrive early."""
    seed, time_limit, block_starts = int(rng.integers(2**63)), compute_time_limit(draw_count), rows.block_starts
    prefetch_limit = (
        _PREFETCH_RATIO
        * time_limit
        / (measure_block(cached_sample.read_block(matrix=rows.matrix)).sizes.sum() or np.inf)
    )

    def measure_and_prefetch(block: RowBlock) -> tuple[_BlockSizes, Indices | None]:
        measured = measure_block(block)
        if not len(block):
            return measured, None
        return measured, find_first_arrivals(measured.sizes, int(block.row_indices[0]), seed, prefetch_limit)[0]

    measured_blocks = rows.persist_with_rows(measure_and_prefetch)
    probabilities = _compute_probabilities(measured_blocks, draw_count)

    def find_in_block(
        index: int, measured: tuple[_BlockSizes, RowBlock | None]
    ) -> tuple[Indices, Array, Array, RowBlock | None]:
        (sizes, prefetched), start = measured, int(block_starts[index])
        rates = probabilities.size_scale * probabilities.compute_adjusted_sizes(sizes)
        offsets, times = find_first_arrivals(rates, start, seed, time_limit)
        return start + offsets, times, rates[offsets], prefetched and prefetched.select_indexed_rows(start + offsets)

    *parts, prefetched_blocks = zip(*measured_blocks.map_partitions(find_in_block, rows.nonempty_blocks), strict=True)
    row_indices, times, rates = map(np.concatenate, parts)
    draw_counts = count_arrivals(times, rates, draw_count, rng)
    is_drawn = draw_counts > 0
    return RowSample(
        row_indices[is_drawn], draw_counts[is_drawn], rates[is_drawn], tuple(filter(None, prefetched_blocks))
    )


def _compute_probabilities(measured_blocks: _MeasuredBlocks, draw_count: int) -> _Probabilities:
    block_sums = measured_blocks.map_partitions(lambda _, measured: _sum_by_stratum(measured[0]))
    block_masses = np.array([mass for mass, _ in block_sums])
    total_mass = block_masses.sum()
    if not total_mass > 0:
        raise ValueError("Every row of the design is zero, so no row has a positive sampling probability.")
    stratum_sums = np.zeros((len(block_sums), 2, max(sums.shape[1] for _, sums in block_sums)))
    for padded_sums, (_, sums) in zip(stratum_sums, block_sums, strict=True):
        padded_sums[:, : sums.shape[1]] = sums

    # The increments total at most ½.
    stratum_row_counts, stratum_masses = stratum_sums.sum(axis=0)
    is_present = stratum_row_counts > 0
    min_probability = min(MIN_STRATUM_DRAW_COUNT / draw_count, 0.5 / max(is_present.sum(), 1))
    deficits = is_present * np.maximum(min_probability - stratum_masses / total_mass, 0)
    size_scale = (1 - deficits.sum()) / total_mass
    increments = deficits / np.maximum(stratum_row_counts, 1)
    return _Probabilities(size_scale, increments, size_scale * block_masses + stratum_sums[:, 0] @ increments)


def _invert_cdf(sizes: Array, cumulative_sizes: Array) -> Indices:
    """Return the row at which the running sum of `sizes` passes each of `cumulative_sizes`."""
    if sizes.strides == (0,):
        return np.asarray(np.minimum(cumulative_sizes / sizes[0], len(sizes) - 1), dtype=np.intp)
    return np.searchsorted(np.cumsum(sizes)[:-1], cumulative_sizes, side="right")


def _sum_by_stratum(block: _BlockSizes) -> tuple[float, Array]:
    """Return the total size, and the row count and total size of each stratum."""
    codes = block.factor_strata.ravel()
    sizes = np.repeat(block.sizes, block.factor_strata.shape[1]) if len(codes) else np.empty(0)
    return block.sizes.sum(), np.array([np.bincount(codes), np.bincount(codes, sizes)], dtype=float)
