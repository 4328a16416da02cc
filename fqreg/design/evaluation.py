"""Compute values for every row of some data, on the data's own index."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fqreg.data.column_roles import ColumnRoles
from fqreg.data.data_source import open_data_source
from fqreg.data.model_frame import ModelFrame
from fqreg.data.table import Table
from fqreg.design.design_info import DesignInfo
from fqreg.design.design_operator import DesignBlockReader, DesignOperator
from fqreg.formula.row_independence import validate_reusable
from fqreg.formula.variables import EVENT_KEY, RESPONSE_KEY, SUBSET_KEY, read_model_frame
from fqreg.numerics.arrays import Array
from fqreg.numerics.blas import limit_blas_threads
from fqreg.rows.partitions import MemoryPartitions
from fqreg.rows.row_block import RowBlock

type FrameFunction = Callable[[ModelFrame], pd.DataFrame]


def bind_block_function(
    info: DesignInfo, matrix: Array, function: Callable[[RowBlock], Array], columns: Sequence[Any]
) -> FrameFunction:
    """`function` gives `columns` from a block whose design is Z @ `matrix`. Unusable rows get NaN."""

    def evaluate_frame(frame: ModelFrame) -> pd.DataFrame:
        values = np.full((len(columns), len(frame.is_usable)), np.nan)

        def write_block(_: int, reader: DesignBlockReader) -> None:
            values[:, reader.select_frame_rows()] = function(reader.read_block(None, matrix)).T

        with limit_blas_threads():
            MemoryPartitions(DesignOperator(info, frame).split_blocks()).map_partitions(write_block)
        return pd.DataFrame(values.T, index=frame.index, columns=pd.Index(columns), copy=False)

    return evaluate_frame


def map_new_frames(
    info: DesignInfo, data: Any, function: FrameFunction, columns: Sequence[Any], reads_response: bool = False
) -> Any:
    """Apply `function` to new `data`, read as the data of the fit was. The result is lazy if the data is."""
    variables = info.variables.drop_expressions(SUBSET_KEY, *(() if reads_response else (RESPONSE_KEY, EVENT_KEY)))
    for expression in variables.expressions.values():
        validate_reusable(expression)
    for curve in variables.curves.values():
        curve.validate_new_use()
    source = open_data_source(data, variables.row_dimension)
    variables.validate_partition_count(source.partition_count)

    def evaluate_table(table: Table) -> pd.DataFrame:
        frame = read_model_frame(table, variables, ColumnRoles())
        for term in {term.factor_code: term for term in info.terms}.values():
            term.validate_new_rows(frame)
        return function(frame)

    return source.select_columns(variables.select_column_names(source.column_names)).map_tables(evaluate_table, columns)


def add_offset(block: RowBlock) -> Array:
    """Return the block's design columns, which are linear predictors, plus its offset."""
    offset = block.auxiliary_columns.get("offset")
    return block.design if offset is None else block.design + offset[:, None]
