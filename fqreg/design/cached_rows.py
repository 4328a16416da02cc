"""The design on the rows that the first pass over a Dask collection kept."""

from dataclasses import replace

import numpy as np

from fqreg.data.cached_samples import (
    CACHED_SAMPLE_ROW_COUNT,
    draw_keyed_sample,
    estimate_distinct_count,
    find_smallest_keys,
)
from fqreg.data.model_frame import ModelFrame
from fqreg.design.design_info import DesignInfo
from fqreg.design.design_operator import DesignBlockReader, DesignOperator
from fqreg.numerics.arrays import Indices, Keys
from fqreg.rows.row_block import RowBlock
from fqreg.terms.protocols import TrainingFrames

# A sample of distinct rows omits the repeats, which may be a tenth of the rows. The bound's limit is lower by far more
# than the 0.6% error of either estimate, so it rejects only what the other would.
_MIN_DISTINCT_FRACTION, _MIN_DISTINCT_BOUND_FRACTION = 0.9, 0.8


def read_uniform_sample(info: DesignInfo, training: TrainingFrames) -> RowBlock:
    indices = np.flatnonzero(training.summary.usable_counts).tolist()
    return RowBlock.concatenate_blocks(
        training.scalar_frames.map_partitions(lambda _, frame: _read_cached_rows(info, frame), indices)
    )


def read_keyed_sample(info: DesignInfo, training: TrainingFrames) -> RowBlock | None:
    """Return the distinct rows with the smallest keys of all, or None if too many rows are repeats."""
    partition_keys, usable_counts = training.summary.sample_keys, training.summary.usable_counts
    # The partitions' distinct counts bound the total, which saves reading any of them again.
    if sum(map(estimate_distinct_count, partition_keys)) < _MIN_DISTINCT_BOUND_FRACTION * sum(usable_counts):
        return None
    # With enough distinct rows, the whole sample has keys below this.
    max_key = int(2**64 * CACHED_SAMPLE_ROW_COUNT / (_MIN_DISTINCT_FRACTION * sum(usable_counts)))

    def read_rows(index: int, frame: ModelFrame) -> tuple[int, Keys, RowBlock]:
        assert frame.sample_keys is not None
        offsets = np.flatnonzero(frame.sample_keys <= max_key)
        return index, frame.sample_keys[offsets], _read_cached_rows(info, frame, offsets)

    # A partition whose kept keys are all below `max_key` may have further rows below it.
    is_truncated = np.array(
        [len(keys) < count and keys.max() < max_key for keys, count in zip(partition_keys, usable_counts, strict=True)]
    )
    is_complete = np.array([(keys <= max_key).any() for keys in partition_keys]) & ~is_truncated
    parts = training.scalar_frames.map_partitions(read_rows, np.flatnonzero(is_complete).tolist())
    parts += training.frames.map_partitions(
        lambda index, frame: read_rows(index, draw_keyed_sample(frame, CACHED_SAMPLE_ROW_COUNT)),
        np.flatnonzero(is_truncated).tolist(),
    )
    if not parts:
        return None
    _, keys, blocks = zip(*sorted(parts, key=lambda part: part[0]), strict=True)
    offsets = find_smallest_keys(np.concatenate(keys), CACHED_SAMPLE_ROW_COUNT)
    if len(offsets) < CACHED_SAMPLE_ROW_COUNT:
        return None
    sample, expansion = RowBlock.concatenate_blocks(blocks).take_rows(offsets), sum(usable_counts) / len(offsets)
    return replace(sample, weights=expansion * sample.weights, frequencies=expansion * sample.frequencies)


def _read_cached_rows(info: DesignInfo, frame: ModelFrame, offsets: Indices | None = None) -> RowBlock:
    assert frame.cached_sample is not None
    operator = DesignOperator(info, frame.cached_sample)
    return DesignBlockReader(operator, 0, operator.row_count).read_block(offsets)
