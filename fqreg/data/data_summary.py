"""What must be known of all the rows before the design's columns are chosen."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np

from fqreg.data.cached_samples import count_keyed_rows, draw_keyed_sample, draw_uniform_samples
from fqreg.data.columns import normalize_label, sort_labels
from fqreg.data.data_source import DataSource
from fqreg.data.model_frame import ModelFrame
from fqreg.numerics.arrays import Array, Keys, compute_spaced_indices
from fqreg.rows.partitions import Partitions

MAX_LEVEL_COUNT = 100_000
_SAMPLE_VALUE_ROW_COUNT = 400


@dataclass(frozen=True)
class DataSummary:
    """Counts, levels and ranges over the usable rows, and the `sample_values` of a few of them.

    Attributes
    ----------
    usable_counts, row_counts, sketch_counts, checksums : For each partition.
    sample_keys : For each partition, if the cached samples are keyed.
    response_sums : Σ vy and Σ v for several row weights v. Equal ratios show that two fits had the same rows.
    level_orders : Each factor's categories as they are declared, and whether they are ordered, for each partition.
    """

    usable_counts: list[int]
    row_counts: list[int]
    sketch_counts: list[int]
    sample_keys: list[Keys]
    checksums: list[dict[str, Array]]
    nobs: int
    absolute_response_sum: float
    response_sums: dict[str, Array]
    zero_weight_count: int
    excluded_count: int
    missing_counts: Counter[str]
    levels: dict[str, list[Any]]
    level_orders: dict[str, tuple[list[Any], bool]]
    ranges: dict[str, Array]
    sample_values: dict[str, Array]

    @property
    def has_unequal_weights(self) -> bool:
        minimum, maximum = self.ranges["(weights)"][:, 0].tolist()
        return not math.isclose(minimum, maximum)

    @property
    def dropped_count(self) -> int:
        return sum(self.row_counts) - sum(self.usable_counts) - self.zero_weight_count - self.excluded_count


def summarize_data(
    source: DataSource, frames: Partitions[ModelFrame], is_subsampled: bool
) -> tuple[DataSummary, Partitions[ModelFrame]]:
    """Also return the frames without their curves, for the passes that need none."""
    partition_count, is_in_memory = source.partition_count, source.is_in_memory
    sample_row_count = -(-_SAMPLE_VALUE_ROW_COUNT // partition_count)

    def read_frame(index: int, frame: ModelFrame) -> tuple[DataSummary, ModelFrame]:
        if is_subsampled and not is_in_memory:
            frame = draw_keyed_sample(frame, count_keyed_rows(frame, partition_count))
        elif partition_count > 1:
            frame = draw_uniform_samples(frame, index, partition_count)
        return _summarize_frame(frame, sample_row_count), replace(frame, curves={})

    results = frames.persist_results(read_frame)
    summary = _merge_summaries(results.map_partitions(lambda _, pair: pair[0]))
    return summary, results.map_lazily(lambda _, pair: pair[1])


def _summarize_frame(frame: ModelFrame, sample_row_count: int) -> DataSummary:
    usable_rows, rows = np.flatnonzero(frame.is_usable), frame.select_usable_rows()
    levels, level_orders, ranges, sample_values = {}, {}, {}, {}
    response = frame.response[rows]
    response = np.nan_to_num(response) if np.isnan(response.sum()) else response
    row_weights = {"(rows)": frame.frequencies[rows], "(weights)": frame.weights[rows]}
    if len(usable_rows):
        for code, values in frame.categorical.items():
            is_present = np.bincount(values.codes[rows], minlength=len(values.categories)) > 0
            if is_present.sum() > MAX_LEVEL_COUNT:
                raise ValueError(f"Factor {code} has {is_present.sum()} levels; the limit is {MAX_LEVEL_COUNT}.")
            levels[code] = list(dict.fromkeys(map(normalize_label, values.categories[is_present].tolist())))
            declared = (
                levels[code] if is_present.all() else map(normalize_label, values.categories[:MAX_LEVEL_COUNT].tolist())
            )
            level_orders[code] = list(dict.fromkeys(declared)), bool(values.ordered)
        sampling_weights = (
            frame.weights[rows] / frame.frequencies[rows] if frame.weights is not frame.frequencies else np.ones(1)
        )
        ranges["(weights)"] = np.array([[sampling_weights.min()], [sampling_weights.max()]])
        for code, matrix in frame.numeric.items():
            columns = matrix[rows]
            ranges[code] = np.array([columns.min(axis=0), columns.max(axis=0)])
            row_weights[code] = np.abs(columns[:, 0])
        sampled = usable_rows[compute_spaced_indices(len(usable_rows), sample_row_count)]
        sample_values = {code: matrix[sampled] for code, matrix in frame.numeric.items()}
        sample_values |= {code: curves.read_rows(sampled) for code, curves in frame.curves.items()}
    return DataSummary(
        usable_counts=[len(usable_rows)],
        row_counts=[len(frame.is_usable)],
        sketch_counts=[len(frame.sketch.index) if frame.sketch else 0],
        sample_keys=[] if frame.sample_keys is None else [frame.sample_keys],
        checksums=[frame.compute_checksums()],
        nobs=round(frame.frequencies[rows].sum()),
        absolute_response_sum=float(np.abs(response).sum()),
        response_sums={name: _sum_weighted(response, weights) for name, weights in row_weights.items()},
        zero_weight_count=frame.zero_weight_count,
        excluded_count=0 if frame.is_selected is None else int(np.count_nonzero(~frame.is_selected)),
        missing_counts=Counter(frame.missing_counts),
        levels=levels,
        level_orders=level_orders,
        ranges=ranges,
        sample_values=sample_values,
    )


def _sum_weighted(values: Array, weights: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        if weights.strides == (0,):
            return np.asarray(np.array([values.sum(), len(values)]) * weights[:1].sum())
        return np.array([weights @ values, weights.sum()])


def _merge_summaries(summaries: list[DataSummary]) -> DataSummary:
    nonempty = [summary for summary in summaries if summary.usable_counts[0]] or summaries[:1]
    first = nonempty[0]
    return DataSummary(
        usable_counts=[summary.usable_counts[0] for summary in summaries],
        row_counts=[summary.row_counts[0] for summary in summaries],
        sketch_counts=[summary.sketch_counts[0] for summary in summaries],
        sample_keys=[keys for summary in summaries for keys in summary.sample_keys],
        checksums=[summary.checksums[0] for summary in summaries],
        nobs=sum(summary.nobs for summary in summaries),
        absolute_response_sum=sum(summary.absolute_response_sum for summary in summaries),
        response_sums={
            name: np.sum([each.response_sums[name] for each in nonempty], axis=0) for name in first.response_sums
        },
        zero_weight_count=sum(summary.zero_weight_count for summary in summaries),
        excluded_count=sum(summary.excluded_count for summary in summaries),
        missing_counts=sum((summary.missing_counts for summary in summaries), Counter[str]()),
        levels={code: _merge_levels(nonempty, code) for code in first.levels},
        level_orders={},
        ranges={
            code: np.sort(np.vstack([each.ranges[code] for each in nonempty]), axis=0)[[0, -1]] for code in first.ranges
        },
        sample_values={
            code: np.concatenate([each.sample_values[code] for each in nonempty]) for code in first.sample_values
        },
    )


def _merge_levels(summaries: list[DataSummary], code: str) -> list[Any]:
    """Keep a declared order if one partition has all of it, or if ordered categories imply one. Otherwise sort."""
    levels = dict.fromkeys(level for summary in summaries for level in summary.levels[code])
    orders, are_ordered = zip(*(summary.level_orders[code] for summary in summaries), strict=True)
    merged_order = max(orders, key=len)
    if not levels.keys() <= set(merged_order):
        merged_order = sort_labels(list(levels))
        if all(are_ordered):
            sorter = TopologicalSorter(dict.fromkeys(merged_order, ()))
            for lower, higher in (pair for order in orders for pair in pairwise(order)):
                sorter.add(higher, lower)
            try:
                merged_order = list(sorter.static_order())
            except CycleError:
                raise ValueError(f"The partitions order the levels of factor {code} differently.") from None
    return [level for level in merged_order if level in levels]
