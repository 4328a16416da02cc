"""Plots of penalized terms, and of coefficients against τ."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fqreg.curves.presmoothed import PresmoothedCurve
from fqreg.fitted_model import FittedModel
from fqreg.results.figures import (
    COLOR,
    add_legend,
    create_panels,
    draw_band,
    draw_reference_line,
    label_axes,
    select_level_colors,
)
from fqreg.results.intervals import compute_band, tabulate_scalars
from fqreg.terms.protocols import Term
from fqreg.terms.spline_term import SplineTerm
from fqreg.terms.tensor_product import GRID_SIDE_POINT_COUNT, TensorProductTerm

_MAX_LEGEND_ENTRY_COUNT = 7
_MAX_COMPONENT_COUNT = 4

type AxisLabels = tuple[str | None, str | None]


def plot_terms(
    model: FittedModel,
    label: str | None,
    ax: Any,
    alpha: float,
    band_type: str,
    labels: AxisLabels,
    line_style: dict[str, Any],
) -> Figure:
    terms = [model.find_term(label)] if label is not None or not model.design_info.terms else model.design_info.terms
    tables = [_tabulate_term(model, term, alpha, band_type) for term in terms]
    figure, panels = create_panels(len(terms), ax)
    coverage = "no band" if model.fit.no_inference_reason else f"{100 * (1 - alpha):g}% {band_type} band"
    for panel, term, table in zip(panels, terms, tables, strict=True):
        _draw_term(panel, term, table, line_style, f"{term.label}, τ = {model.fit.tau:g}", coverage, labels)
    return figure


def plot_process(
    models: Sequence[FittedModel],
    label: str | None,
    ax: Any,
    alpha: float,
    band_type: str | None,
    labels: AxisLabels,
    is_map: bool,
) -> Figure:
    info, level = models[0].design_info, f"{100 * (1 - alpha):g}%"
    scalar_names = [name for name in info.scalar_names if label in (None, name)]
    terms = info.terms if label is None else [] if scalar_names else [models[0].find_term(label)]
    scalars = pd.concat([tabulate_scalars(model, alpha) for model in models])
    bands = [[_tabulate_term(model, term, alpha, band_type or "pointwise") for model in models] for term in terms]
    figure, panels = create_panels(len(scalar_names) + len(terms), ax)
    for panel, name in zip(panels, scalar_names, strict=False):
        table = scalars[scalars["term"] == name]
        draw_band(panel, table["tau"], table, {"marker": "o", "markersize": 3})
        if name != "Intercept":
            draw_reference_line(panel)
        label_axes(panel, f"{name} ({level} intervals)", "τ", "Coefficient")
    legend_indices = set(np.linspace(0, len(models) - 1, _MAX_LEGEND_ENTRY_COUNT).round())
    # Overlapping bands are together about as dark as two single ones.
    opacity = min(0.18, 0.6 / len(models)) * (band_type is not None)
    for panel, term, tables in zip(panels[len(scalar_names) :], terms, bands, strict=True):
        coverage = f"{level} {band_type or 'pointwise'} band"
        if not isinstance(term, SplineTerm):
            middle = len(models) // 2
            _draw_term(
                panel, term, tables[middle], {}, f"{term.label}, τ = {models[middle].fit.tau:g}", coverage, labels
            )
            continue
        if is_map:
            _draw_map(
                panel,
                tables[0]["t"],
                [model.fit.tau for model in models],
                pd.concat(tables),
                f"{term.label} (hatched: {coverage} excludes 0)",
            )
            label_axes(panel, panel.get_title("left"), labels[0] or term.get_axis_labels()[0], labels[1] or "τ")
            continue
        for index, (model, table, color) in enumerate(
            zip(models, tables, select_level_colors(len(models)), strict=True)
        ):
            draw_band(
                panel,
                table["t"],
                table,
                {"color": color, "label": f"{model.fit.tau:g}" * (index in legend_indices)},
                opacity,
            )
        add_legend(panel, "τ")
        _finish_term_panel(
            panel, term, f"{term.label} ({level} {band_type} bands)" if band_type else term.label, labels
        )
    return figure


def plot_components(curve: PresmoothedCurve) -> Figure:
    components, points = curve.components, curve.points
    assert components is not None
    basis_values, fractions = (
        components.basis.evaluate_functions(points),
        components.variances / components.variances.sum(),
    )
    figure, (mean_panel, component_panel) = create_panels(2)
    mean_panel.plot(points, basis_values @ components.mean, color=COLOR)
    label_axes(mean_panel, f"Mean of {curve.name}", "t", curve.name)
    for index, fraction in enumerate(fractions[:_MAX_COMPONENT_COUNT]):
        component_panel.plot(
            points, basis_values @ components.eigenfunctions[:, index], label=f"{index + 1}: {fraction:.1%}"
        )
    draw_reference_line(component_panel)
    add_legend(component_panel, "Variance")
    label_axes(component_panel, "Principal components", "t", "Eigenfunction")
    return figure


def _tabulate_term(model: FittedModel, term: Term, alpha: float, band_type: str) -> pd.DataFrame:
    return compute_band(model, term, term.get_dense_grid() if isinstance(term, SplineTerm) else None, alpha, band_type)


def _draw_term(
    axes: Axes,
    term: Term,
    table: pd.DataFrame,
    line_style: dict[str, Any],
    title: str,
    coverage: str,
    labels: AxisLabels,
) -> None:
    if isinstance(term, TensorProductTerm):
        first, second = (np.unique(table.iloc[:, index]) for index in range(2))
        transposed = table.iloc[np.arange(len(table)).reshape(GRID_SIDE_POINT_COUNT, -1).T.ravel()]
        _draw_map(axes, first, second, transposed, f"{title} (hatched: band excludes 0)")
        label_axes(
            axes, axes.get_title("left"), labels[0] or term.variable_names[0], labels[1] or term.variable_names[1]
        )
        return
    if isinstance(term, SplineTerm):
        draw_band(axes, table["t"], table, line_style)
    else:
        table = table.sort_values("estimate")
        axes.vlines(np.arange(len(table)), table["lower"], table["upper"], color=COLOR, alpha=0.3, linewidth=1)
        default_style: dict[str, Any] = {"color": COLOR, "marker": ".", "linestyle": ""}
        axes.plot(np.arange(len(table)), table["estimate"], **(default_style | line_style))
    _finish_term_panel(axes, term, f"{title} ({coverage})", labels)


def _draw_map(axes: Axes, x: Any, y: Any, table: pd.DataFrame, title: str) -> None:
    """`table` has a row for each pair of `x` and `y`, with `x` varying fastest."""
    if len(y) < 2:
        raise ValueError("kind='map' needs at least two values of tau.")
    estimates, lower, upper = (
        table[name].to_numpy().reshape(len(y), len(x)) for name in ("estimate", "lower", "upper")
    )
    limit = np.abs(estimates).max() or 1
    contours = axes.contourf(x, y, estimates, MaxNLocator(12, symmetric=True).tick_values(-limit, limit), cmap="RdBu_r")
    axes.figure.colorbar(contours, ax=axes)
    distances = np.nan_to_num(np.maximum(lower, -upper), nan=-1)
    if distances.max() > 0:
        axes.contourf(x, y, distances, [0, 2 * distances.max()], colors="none", hatches=["//"]).set(
            hatchcolor="0.25", hatch_linewidth=0.4
        )
    axes.set_title(title, loc="left", fontsize="medium", parse_math=False)


def _finish_term_panel(axes: Axes, term: Term, title: str, labels: AxisLabels) -> None:
    draw_reference_line(axes)
    if isinstance(term, SplineTerm):
        axes.set_xlim(*term.domain)
    default_xlabel, default_ylabel = term.get_axis_labels()
    label_axes(axes, title, labels[0] or default_xlabel, labels[1] or default_ylabel)
