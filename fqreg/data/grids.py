"""The grid and domain of curves in a fit, and how new readings are placed on them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from fqreg.data.coded_times import validate_uncoded_points
from fqreg.data.columns import read_numbers
from fqreg.data.curve_readers import CurveValues, find_curve_values
from fqreg.data.curves import GridCurves
from fqreg.data.grid_labels import is_evenly_spaced, validate_label_order
from fqreg.data.table import Table
from fqreg.data.wide_columns import find_prefixed_columns, find_wide_columns
from fqreg.documents import Document
from fqreg.numerics.arrays import Array, Indices

_MIN_NEW_POINT_COUNT = 5
_RELATIVE_GRID_TOLERANCE = 1e-6
_INSPECTED_ROW_COUNT = 200


@dataclass(frozen=True)
class GridOptions:
    """`argvals_name` is the variable that gave `argvals`, which new data may supply again."""

    argvals: Any = None
    argvals_name: str | None = None
    domain: tuple[float, float] | None = None
    is_periodic: bool = False
    interpolates_gaps: bool = False


@dataclass(frozen=True)
class CurveGrid:
    """A stored curve as it was in the fit. `grid`, `label_points` and `labels` follow the stored column order."""

    name: str
    term: str
    grid: Array
    label_points: Array | None
    labels: tuple[str, ...] | None
    has_argvals: bool
    argvals_name: str | None
    domain: tuple[float, float]
    has_domain: bool
    interpolates_gaps: bool

    @classmethod
    def from_table(cls, table: Table, name: str, term: str, options: GridOptions) -> CurveGrid:
        values = find_curve_values(table, name, term)
        if values.point_count < 2:
            cause = f"got {values.point_count}" if values.row_count else "the data has no rows"
            raise ValueError(f"Term {term} needs at least 2 readings for each curve; {cause}.")
        has_argvals, domain = options.argvals is not None, options.domain
        grid = _match_argvals(values, options.argvals, term) if has_argvals else _read_own_grid(values, name)
        is_open_period = options.is_periodic and not _is_closed(values, grid)
        is_unlabelled = not has_argvals and values.label_points is None
        # A domain strictly inside [0, 1] selects a part of the default grid. Any other is spanned by it.
        if domain and is_unlabelled and not (domain[0] >= 0 and domain[1] <= 1 and domain != (0, 1)):
            grid = np.linspace(*domain, len(grid), endpoint=not is_open_period)
        if domain is None:
            domain = float(grid.min()), float(grid.max() + (_get_even_step(grid, term) if is_open_period else 0))
        if np.count_nonzero((domain[0] <= grid) & (grid <= domain[1])) < 2:
            raise ValueError(f"In {term}, the domain holds under 2 points of the grid {_format_range(grid)}.")
        return cls(
            name,
            term,
            grid,
            values.label_points,
            values.labels,
            has_argvals,
            options.argvals_name,
            domain,
            options.domain is not None,
            options.interpolates_gaps,
        )

    @classmethod
    def from_points(cls, name: str, term: str, points: Array, domain: tuple[float, float]) -> CurveGrid:
        """Return the grid of curves that are computed, not stored."""
        return cls(name, term, points, points, None, False, None, domain, True, False)

    @property
    def points(self) -> Array:
        """The ascending grid points that the fit used."""
        grid = np.sort(self.grid)
        return grid[self._select_used_points(grid)]

    def select_column_names(self, names: Collection[str]) -> set[str]:
        return {self.name, *(find_wide_columns(names, self.name) or find_prefixed_columns(names, self.name))}

    def read_curves(self, table: Table) -> GridCurves:
        values = find_curve_values(table, self.name, self.term)
        if not values.point_count:
            values = CurveValues(np.broadcast_to(np.nan, (values.row_count, len(self.grid))))
        stored_grid = self._find_grid(values, table)
        order = np.argsort(stored_grid)
        grid = stored_grid[order]
        self._validate_grid(grid)
        columns, used = slice(None) if (np.diff(order) == 1).all() else order, self._select_used_points(grid)
        return GridCurves(self.name, values.row_count, grid[used], values, columns, grid, used, self.interpolates_gaps)

    def encode_document(self) -> Document:
        return {
            "name": self.name,
            "term": self.term,
            "grid": self.grid,
            "label_points": self.label_points,
            "labels": self.labels,
            "has_argvals": self.has_argvals,
            "argvals_name": self.argvals_name,
            "domain": self.domain,
            "has_domain": self.has_domain,
            "interpolates_gaps": self.interpolates_gaps,
        }

    @classmethod
    def decode_document(cls, document: Document) -> CurveGrid:
        return cls(
            document["name"],
            document["term"],
            document["grid"],
            document["label_points"],
            document["labels"] and tuple(document["labels"]),
            document["has_argvals"],
            document["argvals_name"],
            tuple(document["domain"]),
            document["has_domain"],
            document["interpolates_gaps"],
        )

    def _select_used_points(self, grid: Array) -> slice:
        start = max(int(np.searchsorted(grid, self.domain[0], side="right")) - 1, 0)
        return slice(start, int(np.searchsorted(grid, self.domain[1])) + 1)

    def _validate_grid(self, grid: Array) -> None:
        if (np.diff(grid) == 0).any():
            raise ValueError(f"Term {self.term} has the grid point {grid[np.diff(grid).argmin()]:g} more than once.")
        lower_bound, upper_bound = np.clip([self.grid.min(), self.grid.max()], *self.domain)
        tolerance = _RELATIVE_GRID_TOLERANCE * (upper_bound - lower_bound)
        subject = f"Term {self.term} was fitted on {_format_range(self.grid)}"
        if grid[0] > lower_bound + tolerance or grid[-1] < upper_bound - tolerance:
            raise ValueError(f"{subject}, which {_format_range(grid)} does not cover.")
        if len(grid) < min(len(self.grid), _MIN_NEW_POINT_COUNT):
            raise ValueError(
                f"Term {self.term} was fitted on {len(self.grid)} points, but the new curves have only {len(grid)}. "
                "Give a row for each curve and a column for each point."
            )
        if not self.has_domain and (grid[0] < self.domain[0] - tolerance or grid[-1] > self.domain[1] + tolerance):
            raise ValueError(
                f"{subject}, but the new grid is {_format_range(grid)}. Label the readings in the same units, and "
                "leave out any beyond the fitted range."
            )

    def _find_grid(self, values: CurveValues, table: Table) -> Array:
        if self.argvals_name is not None and table.frame is None and self.argvals_name in table:
            return _match_argvals(values, table[self.argvals_name], self.term)
        if values.point_count == len(self.grid):
            for new, old in ((values.label_points, self.label_points), (values.labels, self.labels)):
                if new is not None and old is not None and np.array_equal(np.sort(new), np.sort(old)):
                    return np.asarray(self.grid[np.argsort(old)][_compute_ranks(new)])
            if values.label_points is None:
                if values.labels:
                    validate_label_order(values.labels, self.name)
                return self.grid if self.label_points is None else self.grid[_find_reading_order(self.label_points)]
            if self.label_points is None and (np.diff(values.label_points) == 1).all():
                return self.grid
        if values.label_points is not None:
            return _read_own_grid(values, self.name)
        if not self.has_argvals and self.label_points is None:
            return np.asarray(self.grid.min() + np.ptp(self.grid) * _read_own_grid(values, self.name))
        raise ValueError(
            f"Term {self.term} was fitted on {len(self.grid)} points, but the new curves have {values.point_count} "
            "and no grid. Give them as a DataFrame whose column labels are the grid points."
        )


def _read_own_grid(values: CurveValues, name: str) -> Array:
    if values.label_points is not None:
        validate_uncoded_points(values.label_points, name)
        return values.label_points
    if values.labels and values.is_wide:
        raise ValueError(
            f"The names of curve {name!r}, such as {values.labels[0]!r}, do not end in a number, a clock time or an "
            "ISO date. Rename them, or pass argvals with the t of each column, in column order."
        )
    if values.labels:
        validate_label_order(values.labels, name)
    return np.linspace(0, 1, values.point_count)


def _match_argvals(values: CurveValues, argvals: object, term: str) -> Array:
    """Return the t of each stored column. `argvals` is in column order, or in label order for unsorted columns."""
    grid = read_numbers(argvals, f"argvals of {term}").copy()
    if len(grid) != values.point_count or np.isnan(grid).any():
        raise ValueError(
            f"In {term}, argvals must give one number for each of the curve's {values.point_count} points; "
            f"got {np.count_nonzero(~np.isnan(grid))}."
        )
    points = values.label_points
    if points is None or np.array_equal(_compute_ranks(points), _compute_ranks(grid)):
        return grid
    descent_count = np.count_nonzero(np.diff(points) < 0)
    is_descending, is_rotated = descent_count == len(points) - 1, descent_count == 1 and points[-1] < points[0]
    repeats_labels = np.allclose(np.sort(points), grid, rtol=0, atol=np.diff(np.sort(points)).min() / 2)
    if not descent_count or (not repeats_labels and (is_rotated or (is_descending and not values.is_wide))):
        return grid
    is_monotone = abs(np.sign(np.diff(grid)).sum()) == len(grid) - 1
    if is_rotated or not is_monotone or (is_descending and not repeats_labels):
        raise ValueError(
            f"In {term}, argvals is ambiguous: the labels run from {points[0]:g} to {points[-1]:g}, so it could follow "
            "the column order or the label order. Sort the columns by label, and give argvals in that order."
        )
    return grid[_compute_ranks(points)]


def _is_closed(values: CurveValues, grid: Array) -> bool:
    """Return whether each curve's last reading repeats its first, as when both 0 and 24 hours are stored."""
    readings = values.read_cells(slice(0, _INSPECTED_ROW_COUNT), np.array([grid.argmin(), grid.argmax()]))
    first, last = readings[~np.isnan(readings).any(axis=1)].T
    return bool(len(first) and np.allclose(first, last, rtol=0, atol=_RELATIVE_GRID_TOLERANCE * np.abs(first).max()))


def _get_even_step(grid: Array, term: str) -> float:
    if not is_evenly_spaced(np.sort(grid)):
        raise ValueError(f"Term {term} is periodic on an uneven grid, so it needs the period, as in domain=(0, 24).")
    return float(np.ptp(grid)) / (len(grid) - 1)


def _compute_ranks(values: Any) -> Indices:
    return np.argsort(np.argsort(values))


def _find_reading_order(label_points: Array) -> Indices:
    """Descending labels, such as wavenumbers, are in order. Shuffled ones are sorted."""
    return np.arange(len(label_points)) if (np.diff(label_points) < 0).all() else np.argsort(label_points)


def _format_range(grid: Array) -> str:
    return f"[{grid.min():g}, {grid.max():g}]"
