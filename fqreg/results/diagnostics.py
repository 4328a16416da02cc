"""Plots that check a fit's calibration, residuals, basis sizes and sampling weights."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from scipy.special import ndtri

from fqreg.design.evaluation import add_offset, map_new_frames
from fqreg.estimation.density import compute_residual_tolerance
from fqreg.fitted_model import FittedModel, bind_linear_predictors
from fqreg.numerics.arrays import TINY, Array, Indices
from fqreg.results.figures import COLOR, create_panels, draw_reference_line, label_axes
from fqreg.rows.row_block import RowBlock

_BIN_COUNT = 10
_MAX_POINT_COUNT = 5000
_MAX_TICK_COUNT = 25
_MAX_FACTOR_PANEL_COUNT = 3


def read_held_out_rows(model: FittedModel, new: Any) -> RowBlock:
    """Return the complete rows of `new`, with the linear predictor as their design."""
    info = model.design_info
    columns = ["fitted", "response", *map(str, range(len(info.factor_strata)))]

    def stack_columns(block: RowBlock) -> Array:
        fitted, strata = add_offset(block)[:, 0], block.factor_strata[:, : len(columns) - 2]
        return np.column_stack(
            [fitted, block.response - block.design[:, 0] + fitted, strata.reshape(len(block), len(columns) - 2)]
        )

    function = bind_linear_predictors([model], stack_columns, columns)
    values = np.asarray(map_new_frames(info, new, function, columns, reads_response=True).dropna())
    if not len(values):
        raise ValueError("The new data has no row with a response and every input.")
    return replace(RowBlock.from_arrays(values[:, :1], values[:, 1]), factor_strata=values[:, 2:].astype(np.intp))


def plot_diagnostics(model: FittedModel, rows: RowBlock, subsample: pd.DataFrame | None) -> Figure:
    """`rows` have the linear predictor as their one design column."""
    info, tau = model.design_info, model.fit.tau
    fitted, residuals = add_offset(rows)[:, 0], rows.compute_residuals(np.ones(1))
    # As in the condition for a minimum, each interpolated row counts as the fraction below that brings the total to τ.
    is_interpolated = np.abs(residuals) <= compute_residual_tolerance(rows, residuals)
    deficit = rows.weights @ (tau - (residuals < 0) * ~is_interpolated)
    is_below = np.where(
        is_interpolated, np.clip(deficit / (rows.weights @ is_interpolated + TINY), 0, 1), residuals < 0
    )
    if subsample is not None:
        # A subsample fit has its own error, at most that of a proportion among the rows drawn.
        rows = replace(rows, frequencies=rows.frequencies / (1 + rows.effective_sample_size / len(subsample)))
    factors = [(index, each) for index, each in enumerate(info.factor_strata) if len(each.shape) == 1][
        :_MAX_FACTOR_PANEL_COUNT
    ]
    figure, all_panels = create_panels(
        2 + max(len(factors) + (rows.group_codes is not None), 1) + bool(info.terms) + (subsample is not None)
    )
    panels = iter(all_panels)

    def draw_calibration(bin_indices: Indices, locations: Array, xlabel: str) -> Axes:
        present, panel = np.unique(bin_indices), next(panels)
        weights, below_weights, variances = (
            np.bincount(bin_indices, values)[present]
            for values in (rows.weights, rows.weights * is_below, rows.variance_weights)
        )
        margins = ndtri(0.975) * np.sqrt(tau * (1 - tau) * variances) / weights
        panel.vlines(
            locations[present], np.maximum(tau - margins, 0), np.minimum(tau + margins, 1), color="0.8", linewidth=3
        )
        draw_reference_line(panel, tau)
        panel.plot(locations[present], below_weights / weights, "o", color=COLOR, markersize=4, clip_on=False)
        panel.set_ylim(*np.clip(panel.get_ylim(), 0, 1))
        label_axes(panel, "Calibration (grey: 95% range by chance)", xlabel, "Share of rows below the fit")
        return panel

    deciles = np.searchsorted(np.quantile(fitted, np.arange(1, _BIN_COUNT) / _BIN_COUNT), fitted)
    draw_calibration(deciles, np.bincount(deciles, fitted) / np.maximum(np.bincount(deciles), 1), "Fitted value")
    for column, strata in factors:
        levels = [str(level) for level in info.levels[strata.factor_codes[0]]]
        panel = draw_calibration(
            rows.factor_strata[:, column] - strata.start, np.arange(float(len(levels))), strata.factor_codes[0]
        )
        if len(levels) <= _MAX_TICK_COUNT:
            panel.set_xticks(range(len(levels)), levels, parse_math=False, rotation=90 * (len("".join(levels)) > 30))
    if rows.group_codes is not None:
        clusters = np.unique(rows.group_codes, return_inverse=True)[1]
        fractions = np.bincount(clusters, rows.weights * is_below) / np.bincount(clusters, rows.weights)
        draw_calibration(
            clusters, np.argsort(np.argsort(fractions)).astype(float), f"{model.specification.groups}, ranked"
        )
    elif not factors:
        draw_calibration(
            np.arange(len(rows)) * _BIN_COUNT // len(rows),
            np.arange(1.0, _BIN_COUNT + 1),
            "Tenth of the rows, in order",
        )

    panel, step = next(panels), -(-len(rows) // _MAX_POINT_COUNT)
    panel.plot(fitted[::step], residuals[::step], ".", color=COLOR, markersize=2.5, alpha=0.5, rasterized=True)
    draw_reference_line(panel)
    label_axes(panel, "Residuals", "Fitted value", "Residual")
    if info.terms:
        _draw_basis_sizes(next(panels), model)
    if subsample is not None:
        _draw_sampling_weights(next(panels), 1 / (model.specification.nobs * subsample["prob"].to_numpy()))
    return figure


def _draw_basis_sizes(axes: Axes, model: FittedModel) -> None:
    terms = model.design_info.terms
    locations = np.arange(len(terms))
    axes.barh(locations, [term.coefficient_count for term in terms], 0.6, color="0.85", label="k")
    axes.barh(locations, model.fit.edf, 0.6, color=COLOR, label="edf")
    axes.set_yticks(locations, [term.label for term in terms], parse_math=False)
    axes.set_ylim(max(len(terms) - 0.4, 1.5), min(-1, 1 - len(terms) / 4))
    axes.legend(frameon=False, fontsize="small", ncols=2, loc="upper right")
    label_axes(axes, "Basis size (a spline needs k well above its edf)", "Degrees of freedom", "")


def _draw_sampling_weights(axes: Axes, weights: Array) -> None:
    axes.hist(weights, np.geomspace(weights.min() / 1.1, weights.max() * 1.1, 30).tolist(), color=COLOR)
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if weights.max() < 200 * weights.min() else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    label_axes(axes, "Sampling weights", "1 / (n × probability)", "Rows drawn")
