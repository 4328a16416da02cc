"""The product of the design with any matrix, on any rows, without forming the design."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fqreg.data.model_frame import ModelFrame
from fqreg.design.design_info import DesignInfo
from fqreg.numerics.arrays import Array, Indices, RowSelection
from fqreg.numerics.block_sparse import BlockSparseMatrix
from fqreg.numerics.linalg import compute_row_norms
from fqreg.rows.row_block import RowBlock
from fqreg.rows.row_source import compute_block_starts
from fqreg.terms.protocols import TermInputs

# The intermediate columns of this many rows stay in the second-level cache. With a power of two as their stride they
# would share cache sets, which costs up to 30%.
_CHUNK_ROW_COUNT = 4008


class DesignOperator:
    """A design on the usable rows of one frame."""

    def __init__(self, info: DesignInfo, frame: ModelFrame) -> None:
        self.info, self.frame = info, frame
        self.column_count = info.terms[-1].columns.stop if info.terms else len(info.scalar_names)
        self.usable_rows = None if frame.is_usable.all() else np.flatnonzero(frame.is_usable)
        self.row_count = len(frame.is_usable if self.usable_rows is None else self.usable_rows)
        self._values: dict[str, Array | Indices] = dict(frame.numeric)
        if self.row_count:
            self._values |= {code: frame.find_known_level_indices(code, levels) for code, levels in info.levels.items()}
        self._term_inputs: dict[str, TermInputs] = {}

    def split_blocks(self) -> list[DesignBlockReader]:
        return [DesignBlockReader(self, *bounds) for bounds in pairwise(compute_block_starts(self.row_count).tolist())]

    def compute_multipliers(self, rows: RowSelection) -> tuple[Array, Array]:
        """Return the scalar columns, and the column that multiplies each penalized term."""
        row_count = len(self.frame.is_usable[rows])
        values = {code: value[rows] for code, value in self._values.items()}
        scalars, multipliers = [np.empty((0, row_count))], [np.empty((0, row_count))]
        for coding in self.info.codings:
            (multipliers if coding.penalized_code else scalars).append(coding.compute_columns(values, row_count).T)
        return np.concatenate(scalars).T, np.concatenate(multipliers).T

    def multiply_design(self, rows: RowSelection, matrix: Array) -> Array:
        """Return the design on `rows` times `matrix`, in column-major order."""
        scalars, multipliers = self.compute_multipliers(rows)
        row_count, scalar_count = scalars.shape
        codes = dict.fromkeys(term.factor_code for term in self.info.terms if term.basis.function_count)
        products = [self._prepare_product(code, matrix) for code in codes]
        second_factors = np.vstack(
            [matrix[:scalar_count], *(factor for each in products for factor in each.second_factors)]
        )
        second_stage = BlockSparseMatrix(second_factors)
        chunk_size = min([_CHUNK_ROW_COUNT, *(curves.chunk_row_count for curves in self.frame.curves.values())])
        result, column_count = np.empty((matrix.shape[1], row_count)), len(second_factors)
        buffer = np.empty(column_count * min(chunk_size, row_count))
        for start in range(0, row_count, chunk_size):
            chunk = slice(start, min(start + chunk_size, row_count))
            frame_rows = slice(rows.start + start, rows.start + chunk.stop) if isinstance(rows, slice) else rows[chunk]
            # A shorter chunk is contiguous too, since `take` copies any other array whole.
            shape = column_count, chunk.stop - start
            columns, filled_count = buffer[: math.prod(shape)].reshape(shape), scalar_count
            columns[:scalar_count] = scalars[chunk].T
            for product in products:
                filled_count += product.write_columns(columns[filled_count:], frame_rows, multipliers[chunk])
            second_stage.multiply_transposed(columns, result[:, chunk])
        return result.T

    def compute_factor_strata(self, rows: RowSelection) -> Indices:
        """Number the combinations of every term's factors, and the modal and other values of sparse variables."""
        columns: list[Any] = [np.empty((0, len(self.frame.is_usable[rows])), np.intp)]
        for strata in self.info.factor_strata:
            level_indices = [self._values[code][rows] for code in strata.factor_codes]
            columns.append(np.asarray(strata.start + np.ravel_multi_index(level_indices, strata.shape))[None])  # type: ignore[arg-type]
        start = self.info.stratum_count - 2 * len(self.info.modal_values)
        for index, (code, modal_value) in enumerate(self.info.modal_values.items()):
            columns.append(start + 2 * index + (modal_value != self._values[code][rows].T))
        return np.concatenate(columns).T

    def compute_level_columns(self, rows: RowSelection) -> dict[str, Array]:
        """Return the auxiliary columns of an absorbed factor."""
        if not (terms := self.info.absorbed_terms):
            return {}
        indices = self._absorbed_level_indices[rows]
        multipliers = (
            self.compute_multipliers(rows)[1][:, self.info.structure.absorbed_term_indices]
            if len(indices)
            else np.empty((0, len(terms)))
        )
        return {
            "level": indices.astype(float),
            "level_multipliers": multipliers * (indices >= terms[0].has_baseline)[:, None],
        }

    def _prepare_product(self, code: str, matrix: Array) -> _TermProduct:
        term_indices = [index for index, term in enumerate(self.info.terms) if term.factor_code == code]
        if code not in self._term_inputs:
            self._term_inputs[code] = self.info.terms[term_indices[0]].prepare_inputs(self.frame)
        inputs, factors = self._term_inputs[code], [matrix[self.info.terms[index].columns] for index in term_indices]
        if len(factors) * matrix.shape[1] >= inputs.to_basis.shape[1]:
            return _TermProduct(inputs, term_indices, BlockSparseMatrix(inputs.to_basis), factors, is_shared=True)
        first_stage = BlockSparseMatrix(np.hstack([inputs.to_basis @ factor for factor in factors]))
        return _TermProduct(
            inputs, term_indices, first_stage, [np.eye(matrix.shape[1])] * len(factors), is_shared=False
        )

    @cached_property
    def _absorbed_level_indices(self) -> Indices:
        term = self.info.absorbed_terms[0]
        return self.frame.find_level_indices(term.factor_code, term.levels)


@dataclass(frozen=True)
class DesignBlockReader:
    """The usable rows from `start` to `stop` of an operator, whose own first row has the index `first_row_index`."""

    operator: DesignOperator
    start: int
    stop: int
    first_row_index: int = 0

    def select_frame_rows(self) -> RowSelection:
        usable_rows = self.operator.usable_rows
        return slice(self.start, self.stop) if usable_rows is None else usable_rows[self.start : self.stop]

    def read_block(self, offsets: Indices | None = None, matrix: Array | None = None) -> RowBlock:
        operator, frame = self.operator, self.operator.frame
        matrix = np.eye(operator.column_count) if matrix is None else matrix
        indices = np.arange(self.start, self.stop) if offsets is None else self.start + offsets
        rows = self.select_frame_rows()
        if offsets is not None:
            rows = indices if operator.usable_rows is None else operator.usable_rows[indices]
        has_values = len(indices) and matrix.shape[1]
        design = operator.multiply_design(rows, matrix) if has_values else np.empty((len(indices), matrix.shape[1]))
        auxiliary_columns = {name: values[rows] for name, values in frame.auxiliary_columns.items()}
        auxiliary_columns |= operator.compute_level_columns(rows)
        response = frame.response[rows]
        return RowBlock(
            self.first_row_index + indices,
            response - auxiliary_columns["offset"] if "offset" in auxiliary_columns else response,
            design,
            compute_row_norms(design),
            frame.weights[rows],
            frame.frequencies[rows],
            None if frame.group_codes is None else frame.group_codes[rows],
            operator.compute_factor_strata(rows) if len(indices) else np.empty((0, 0), np.intp),
            auxiliary_columns,
        )


@dataclass(frozen=True)
class _TermProduct:
    """One factor's part of a product: its inputs times `first_stage`, and later times each term's second factor.

    `first_stage` gives basis columns that are shared by the terms or, where that is narrower, each term's product.
    """

    inputs: TermInputs
    term_indices: list[int]
    first_stage: BlockSparseMatrix
    second_factors: list[Array]
    is_shared: bool

    def write_columns(self, out: Array, rows: RowSelection, multipliers: Array) -> int:
        """Write each term's intermediate columns to the first rows of `out`, and return their number."""
        size, term_count = len(self.second_factors[0]), len(self.term_indices)
        self.first_stage.multiply_transposed(
            self.inputs.read_rows(rows).T, out[: size * (1 if self.is_shared else term_count)]
        )
        for index in reversed(range(term_count)):
            multiplier, term_columns = multipliers[:, self.term_indices[index]], out[index * size : (index + 1) * size]
            if self.is_shared and index:
                np.multiply(out[:size], multiplier, out=term_columns)
            elif not (multiplier == 1).all():
                term_columns *= multiplier
        return size * term_count
