"""The layout and style that every figure shares."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOR = "#1f4e79"
MAX_PANEL_COUNT = 60
# The characters and the legend entries that fit a panel of 4 × 3.1 inches.
_MAX_TITLE_LENGTH, _MAX_LEGEND_ROW_COUNT = 42, 10


def create_panels(count: int, ax: Any = None) -> tuple[Figure, list[Axes]]:
    if ax is not None:
        panels = list(np.ravel(ax))
        if len(panels) != count:
            raise ValueError(
                f"There are {count} terms to draw, but ax holds {len(panels)}. Pass term=, or {count} axes."
            )
        return panels[0].figure.figure, panels
    if count > MAX_PANEL_COUNT:
        raise ValueError(f"There are {count} terms to draw; the limit is {MAX_PANEL_COUNT}. Pass term=.")
    column_count = 2 if count == 4 else min(count, 3)
    row_count = -(-count // column_count)
    figure = plt.figure(
        figsize=(6.0, 3.8) if count == 1 else (4.0 * column_count, 3.1 * row_count), layout="constrained"
    )
    panels = [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def label_axes(axes: Axes, title: str, xlabel: str, ylabel: str) -> None:
    """Names come from the user's data, so dollar signs in them are not mathematics."""
    axes.set_title(
        title.replace(" (", "\n(", len(title) > _MAX_TITLE_LENGTH), loc="left", fontsize="medium", parse_math=False
    )
    axes.set_xlabel(xlabel, parse_math=False)
    axes.set_ylabel(ylabel, parse_math=False)


def draw_band(axes: Axes, x: Any, table: Any, line_style: dict[str, Any], opacity: float = 0.2) -> None:
    """Draw the columns `estimate`, `lower` and `upper`."""
    default_style: dict[str, Any] = {} if axes.lines or "c" in line_style else {"color": COLOR}
    (line,) = axes.plot(x, table["estimate"], **(default_style | line_style))
    axes.fill_between(x, table["lower"], table["upper"], color=line.get_color(), alpha=opacity, linewidth=0)


def draw_reference_line(axes: Axes, level: float = 0) -> None:
    axes.axhline(level, color="0.4", linewidth=0.7, linestyle="--", zorder=1)


def select_level_colors(count: int) -> Any:
    return [COLOR] if count == 1 else plt.colormaps["viridis"](np.linspace(0, 0.85, count))


def add_legend(axes: Axes, title: str) -> None:
    column_count = max(1, -(-len(axes.get_legend_handles_labels()[1]) // _MAX_LEGEND_ROW_COUNT))
    legend = axes.legend(
        title=title, ncols=column_count, fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1)
    )
    for text in [legend.get_title(), *legend.get_texts()]:
        text.set_parse_math(False)
