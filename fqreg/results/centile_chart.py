"""Quantiles of y against one variable, with the other terms at their means."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fqreg.data.column_roles import ColumnRoles
from fqreg.data.columns import read_column
from fqreg.data.data_source import open_data_source
from fqreg.data.model_frame import ModelFrame
from fqreg.data.table import Table
from fqreg.design.design_operator import DesignBlockReader, DesignOperator
from fqreg.fitted_model import FittedModel
from fqreg.formula.row_independence import validate_reusable
from fqreg.formula.variables import EVENT_KEY, RESPONSE_KEY, SUBSET_KEY, read_model_frame
from fqreg.numerics.arrays import Array, Indices, compute_spaced_indices
from fqreg.numerics.blas import limit_blas_threads
from fqreg.results.figures import add_legend, create_panels, draw_band, label_axes, select_level_colors
from fqreg.results.intervals import compute_intervals
from fqreg.results.training_data import TrainingData
from fqreg.terms.random_effect import RandomEffectTerm

_GRID_POINT_COUNT = 60
# The other terms' mean over this many rows is within 7% of their standard deviation.
_AVERAGED_ROW_COUNT = 200
_MAX_POINT_COUNT = 5000


@limit_blas_threads()
def plot_predictions(
    models: Sequence[FittedModel],
    training_data: TrainingData | None,
    variable: str,
    by: str | None,
    alpha: float = 0.05,
    ax: Any = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    data: Any = None,
) -> Figure:
    """With Dask, the first rows of the data stand for all of it."""
    variables = models[0].design_info.variables
    if data is not None:
        table, variables = (
            open_data_source(data, variables.row_dimension).schema_table,
            variables.drop_expressions(SUBSET_KEY),
        )
    elif training_data is not None:
        table = training_data.design.source.schema_table
    else:
        raise ValueError("A loaded result has no training rows. Pass data= to plot_predictions.")
    inputs = variables.drop_expressions(RESPONSE_KEY, EVENT_KEY, SUBSET_KEY).expressions
    names = list(dict.fromkeys(name for expression in inputs.values() for name in expression.column_names))
    for argument, name in (("variable", variable), ("by", by or variable)):
        if name not in names:
            raise ValueError(
                f"{argument} must be a scalar of the formula, one of {', '.join(map(repr, names))}; got {name!r}."
            )
    frame = read_model_frame(table, variables, ColumnRoles())
    values = read_column(table[variable], variable, "auto")
    if values.dtype != np.float64:
        raise ValueError(f"variable must be numeric; for the factor {variable!r}, use by=.")
    panel_labels = pd.Series(np.zeros(len(values))) if by is None else read_column(table[by], by, "categorical")
    groups = panel_labels[frame.is_usable].groupby(panel_labels[frame.is_usable], observed=True).groups
    figure, panels = create_panels(len(groups), ax)
    for panel, (label, index) in zip(panels, groups.items(), strict=True):
        rows, x = np.asarray(index), values.to_numpy()
        grid = np.linspace(x[rows].min(), x[rows].max(), _GRID_POINT_COUNT)
        averaged_rows = rows[compute_spaced_indices(len(rows), _AVERAGED_ROW_COUNT)]
        design, offsets = _average_design(models[0], table, frame, averaged_rows, variable, grid)
        shown = rows[:: -(-len(rows) // _MAX_POINT_COUNT)]
        panel.scatter(x[shown], frame.response[shown], s=4, color="0.6", alpha=0.5, linewidths=0, rasterized=True)
        for model, color in zip(models, select_level_colors(len(models)), strict=True):
            intervals = compute_intervals(model, design @ model.fit.reparameterization.to_coefficients, alpha)
            band = {name: intervals[name] + offsets for name in ("estimate", "lower", "upper")}
            draw_band(panel, grid, band, {"color": color, "label": f"{model.fit.tau:g}"})
        title = f"Quantiles with {100 * (1 - alpha):g}% bands" if by is None else f"{by} = {label}"
        title += " (other variables averaged)" * bool({*names, *variables.curves} - {variable, by})
        label_axes(panel, title, xlabel or variable, ylabel or models[0].specification.endog_names)
    if ax is None:
        for panel in panels[1:]:
            panel.sharey(panels[0])
        panels[0].autoscale()
    add_legend(panels[-1], "τ")
    return figure


def _average_design(
    model: FittedModel, table: Table, frame: ModelFrame, rows: Indices, variable: str, grid: Array
) -> tuple[Array, Array]:
    """Return the mean design row and offset over `rows`, with `variable` set to each point of `grid`."""
    info = model.design_info
    repeated_rows, variables = np.tile(rows, len(grid)), info.variables
    scalars = replace(variables.drop_expressions(RESPONSE_KEY, EVENT_KEY, SUBSET_KEY), curves={})
    columns = {variable: np.repeat(grid, len(rows))}
    for expression in scalars.expressions.values():
        validate_reusable(expression)
        for alias, values in expression.read_inputs(table).items():
            columns.setdefault(expression.columns[alias][0], getattr(values, "array", values)[repeated_rows])
    grid_frame = read_model_frame(Table(columns), scalars, ColumnRoles())
    grid_frame.curves = {code: curves.copy_rows(repeated_rows) for code, curves in frame.curves.items()}
    grid_frame.is_usable[:] = True
    design = DesignBlockReader(DesignOperator(info, grid_frame), 0, len(repeated_rows)).read_block().design
    means = design.reshape(len(grid), len(rows), -1).mean(axis=1)
    for term in info.terms:
        if isinstance(term, RandomEffectTerm):
            means[:, term.columns] = 0
    offsets = grid_frame.auxiliary_columns.get("offset", np.zeros(len(repeated_rows)))
    return means, offsets.reshape(len(grid), -1).mean(axis=1)
