"""Data that has been read for a formula, with the design's columns over it."""

# pandas' generic types cannot be subscripted at run time, when `inspect` or cloudpickle reads annotations.
from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from fqreg.data.column_roles import ColumnRoles
from fqreg.data.data_source import DataSource
from fqreg.data.data_summary import DataSummary
from fqreg.data.model_frame import ModelFrame
from fqreg.design.cached_rows import read_keyed_sample, read_uniform_sample
from fqreg.design.design_info import DesignInfo
from fqreg.design.design_operator import DesignBlockReader, DesignOperator
from fqreg.design.evaluation import FrameFunction
from fqreg.design.redundancy import remove_redundant_constants
from fqreg.formula.expressions import MAX_COEFFICIENT_COUNT, validate_coefficient_count
from fqreg.formula.variables import read_model_frame
from fqreg.numerics.arrays import Array, Indices
from fqreg.rows.partitions import MemoryPartitions, Partitions
from fqreg.rows.row_block import RowBlock
from fqreg.rows.row_source import BlockReader, RowSource, compute_block_starts
from fqreg.rows.weighted_sampling import MIN_STRATUM_DRAW_COUNT
from fqreg.terms.protocols import Term, TermSpec, TrainingFrames

# Up to this count passes are cheap, and without a cached sample a seed draws the same rows as in memory.
MAX_UNCACHED_ROW_COUNT = 1_000_000


@dataclass(frozen=True)
class Design:
    """`formula` has any `.` expanded, and `specs` are keyed by factor code."""

    formula: str
    source: DataSource
    roles: ColumnRoles
    training: TrainingFrames
    specs: dict[str, TermSpec]
    info: DesignInfo

    @property
    def summary(self) -> DataSummary:
        return self.training.summary

    def build_terms(self, specs: dict[str, TermSpec]) -> Design:
        prototypes = {code: spec.build_term(self.training) for code, spec in specs.items()}
        terms: dict[str, Term] = {}
        start = len(self.info.scalar_names)
        for coding in self.info.codings:
            for label in coding.names if coding.penalized_code else ():
                if label in terms:
                    raise ValueError(f"Term {label!r} is in the formula twice, which makes it collinear.")
                terms[label] = replace(prototypes[coding.penalized_code or ""], label=label, start=start)
                start = terms[label].columns.stop
        validate_coefficient_count(start)
        info = remove_redundant_constants(replace(self.info, terms=tuple(terms.values())), self.training.scalar_frames)
        return replace(self, specs=specs, info=info)

    def enlarge_bases(self, edf: Array) -> Design | None:
        """Return the design with each nearly saturated automatic basis doubled, or None if there is none."""
        larger_specs = {}
        for term, term_edf in zip(self.info.terms, edf, strict=True):
            if larger_spec := self.specs[term.factor_code].enlarge_basis(term, term_edf):
                larger_specs[term.factor_code] = larger_spec
        added_count = sum(term.basis.function_count for term in self.info.terms if term.factor_code in larger_specs)
        if not larger_specs or self.info.structure.coefficient_count + added_count > MAX_COEFFICIENT_COUNT:
            return None
        return self.build_terms(self.specs | larger_specs)

    def validate_unchanged(self) -> None:
        """Curves in memory are not copied, so the caller can change them in place."""
        checksums = self.summary.checksums
        if self.source.is_in_memory:
            (name,) = self.training.frames.map_partitions(
                lambda index, frame: frame.find_changed_variable(checksums[index])
            )
            if name is not None:
                raise ValueError(
                    f"The array of {name!r} was changed in place after fqr() read it. Call fqr() again, or pass a copy."
                )

    def build_rows(self) -> RowSource:
        info, training, usable_counts = self.info, self.training, self.summary.usable_counts
        if self.source.is_in_memory:
            (operator,) = training.frames.map_partitions(lambda _, frame: DesignOperator(info, frame))
            is_on_disk = any(curves.is_on_disk for curves in operator.frame.curves.values())
            return RowSource(
                MemoryPartitions[BlockReader](operator.split_blocks()),
                compute_block_starts(operator.row_count),
                fits_in_memory=not is_on_disk,
                merged_reader=DesignBlockReader(operator, 0, operator.row_count),
            )
        cached_sample, sketch = self._read_cached_sample(), None
        if cached_sample is not None and any(self.summary.sketch_counts):
            sketches = training.scalar_frames.map_lazily(lambda _, frame: cast(ModelFrame, frame.sketch))
            sketch = _open_partitions(info, sketches, self.summary.sketch_counts)
        return replace(
            _open_partitions(info, training.frames, usable_counts),
            metadata_readers=_open_partitions(info, training.scalar_frames, usable_counts).readers,
            cached_sample=cached_sample,
            sketch=sketch,
        )

    def map_frames(self, function: FrameFunction, columns: Sequence[Any]) -> Any:
        """Return one frame of the results on the data's index, lazy if the data is."""
        if self.source.is_in_memory:
            return self.training.frames.map_partitions(lambda _, frame: function(frame))[0]
        variables, roles = self.info.variables, self.roles
        return self.source.map_tables(lambda table: function(read_model_frame(table, variables, roles)), columns)

    def locate_rows(self, row_indices: Indices) -> tuple[pd.Index[Any], Indices]:
        """Return the labels, and the positions in the data, of the usable rows at ascending `row_indices`."""
        usable_starts, data_starts = (
            np.cumsum([0, *counts]) for counts in (self.summary.usable_counts, self.summary.row_counts)
        )
        boundaries = np.searchsorted(row_indices, usable_starts)

        def locate_in_frame(index: int, frame: ModelFrame) -> tuple[pd.Index[Any], Indices]:
            offsets = row_indices[boundaries[index] : boundaries[index + 1]] - usable_starts[index]
            rows = offsets if frame.is_usable.all() else np.flatnonzero(frame.is_usable)[offsets]
            return frame.index[rows], data_starts[index] + rows

        located = self.training.scalar_frames.map_partitions(
            locate_in_frame, np.flatnonzero(np.diff(boundaries)).tolist()
        )
        labels, positions = zip(*located, strict=True)
        return labels[0].append(list(labels[1:])), np.concatenate(positions)

    def _read_cached_sample(self) -> RowBlock | None:
        """Return the rows that the first pass kept, unless the data is small or they hold too few of some level."""
        if sum(self.summary.usable_counts) <= MAX_UNCACHED_ROW_COUNT:
            return None
        sample = None
        if self.summary.sample_keys:
            sample = read_keyed_sample(self.info, self.training)
        elif self.source.partition_count > 1:
            sample = read_uniform_sample(self.info, self.training)
        if sample is None:
            return None
        stratum_sizes = np.bincount(sample.factor_strata.ravel(), minlength=self.info.stratum_count)
        return sample if (stratum_sizes >= MIN_STRATUM_DRAW_COUNT).all() else None


def _open_partitions(info: DesignInfo, frames: Partitions[ModelFrame], usable_counts: list[int]) -> RowSource:
    """Return the rows of `frames`, with one block for each partition."""
    block_starts = np.cumsum([0, *usable_counts])

    def open_reader(index: int, frame: ModelFrame) -> BlockReader:
        return DesignBlockReader(DesignOperator(info, frame), 0, usable_counts[index], block_starts[index])

    return RowSource(frames.map_lazily(open_reader), block_starts, fits_in_memory=False)
