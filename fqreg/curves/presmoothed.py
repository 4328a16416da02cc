"""A curve reconstructed from its own readings: `f(X, presmooth="fpca")`, and any irregular curve."""

import ast
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fqreg.curves.principal_components import CurveMoments, PrincipalComponents, fit_principal_components
from fqreg.curves.stored import build_stored_curve
from fqreg.data.columns import make_infinite_value_error
from fqreg.data.curves import Curves
from fqreg.data.grids import GridOptions
from fqreg.data.irregular_curves import IrregularCurves, is_irregular, read_irregular_curves
from fqreg.data.missing_codes import validate_no_missing_code
from fqreg.data.table import Table
from fqreg.documents import Document
from fqreg.formula.expressions import Expression
from fqreg.formula.name_resolution import FormulaScope
from fqreg.formula.parser import format_variable_name, list_variable_names
from fqreg.formula.row_independence import fold_constants, probe_expression, validate_reusable
from fqreg.formula.variables import CurveVariable
from fqreg.numerics.arrays import Array, Indices, Mask, RowSelection
from fqreg.numerics.bases import BSplineBasis
from fqreg.rows.partitions import MemoryPartitions, Partitions

# The basis has two functions for each reading of a mean curve, within these limits; the upper is FACE's (Xiao et
# al. 2016). On a grid it also leaves a quarter of the points to estimate the noise; otherwise it needs
# two curves for each function.
_MIN_FUNCTION_COUNT, _MAX_FUNCTION_COUNT, _MAX_GRID_FRACTION = 8, 35, 0.75
# The components are learned from evenly spaced rows whose Gram matrices hold at most this many values.
_MAX_GRAM_VALUE_COUNT = 2_500_000
_IRREGULAR_POINT_COUNT = 101
# A covariance needs at least this many pairs of readings within a curve, from at least this many curves.
_MIN_PAIR_COUNT, _MIN_CURVE_COUNT = 30, 10
# A part of the domain is unsupported where under this fraction of the best-covered part's curves have a reading.
_COVERAGE_BIN_COUNT, _MIN_COVERAGE_FRACTION = 10, 0.1

type _Readings = Curves | IrregularCurves


@dataclass(frozen=True)
class PresmoothedCurve(CurveVariable):
    """Readings on a grid come from `base`, and irregular ones from `expression`.

    `supported_domain` is the part of the domain that enough curves cover, if that is not all of it.
    """

    type_name = "presmoothed"

    label: str
    base: CurveVariable | None
    expression: Expression | None
    bounds: tuple[float, float]
    components: PrincipalComponents | None = None
    supported_domain: tuple[float, float] | None = None

    @property
    def name(self) -> str:
        return self.label

    @property
    def points(self) -> Array:
        return self.base.points if self.base else np.linspace(*self.bounds, _IRREGULAR_POINT_COUNT)

    @property
    def domain(self) -> tuple[float, float]:
        return self.bounds

    def select_column_names(self, names: Collection[str]) -> set[str]:
        return set(self.expression.column_names) if self.expression else self._get_base().select_column_names(names)

    def read_curves(self, table: Table) -> Curves:
        readings, components = self._read_readings(table), self.components
        if components is None:
            # Until the components are learned, only the rows without any reading are known.
            is_empty = _count_readings(readings) == 0
            return _ReconstructedCurves(
                self.label, readings.row_count, np.zeros(1), np.where(is_empty, np.nan, 0)[:, None], np.ones((1, 1))
            )
        coefficients = np.empty((readings.row_count, components.basis.function_count))

        def reconstruct_chunk(_: int, rows: slice) -> None:
            moments = _compute_moments(readings, rows, components.basis)
            coefficients[rows] = np.where(
                moments.counts[:, None] > 0, components.reconstruct_coefficients(moments), np.nan
            )

        chunk_size = _MAX_GRAM_VALUE_COUNT // 4 // components.basis.function_count**2
        chunks = [
            slice(start, min(start + chunk_size, readings.row_count))
            for start in range(0, readings.row_count, chunk_size)
        ]
        MemoryPartitions(chunks).map_partitions(reconstruct_chunk)
        return _ReconstructedCurves(
            self.label, readings.row_count, self.points, coefficients, components.basis.evaluate_functions(self.points)
        )

    def learn_parameters(self, read_partitions: Callable[[], Partitions[tuple[Table, Mask]]]) -> CurveVariable:
        partitions = read_partitions().map_lazily(lambda _, pair: (self._read_readings(pair[0]), pair[1]))
        extents = np.array(partitions.map_partitions(lambda _, pair: _measure_readings(*pair)))
        curve_count, reading_count, pair_count, repeated_curve_count = extents[:, :4].sum(axis=0)
        if pair_count < _MIN_PAIR_COUNT or repeated_curve_count < _MIN_CURVE_COUNT:
            raise ValueError(
                f"Curve {self.label!r} has too few pairs of readings to estimate a covariance: "
                f"{pair_count:.0f} pairs in {repeated_curve_count:.0f} curves, where {_MIN_PAIR_COUNT} in "
                f"{_MIN_CURVE_COUNT} are needed. Only readings in the domain count, and times are in hours."
            )
        bounds = (
            self.bounds if np.isfinite(self.bounds).all() else (float(extents[:, 4].min()), float(extents[:, 5].max()))
        )
        function_count = int(np.clip(2 * reading_count / curve_count, _MIN_FUNCTION_COUNT, _MAX_FUNCTION_COUNT))
        if self.base is None:
            function_count = min(function_count, max(_MIN_FUNCTION_COUNT, int(curve_count) // 2))
        else:
            function_count = max(4, min(function_count, int(_MAX_GRID_FRACTION * len(self.points))))
        basis = BSplineBasis(
            *((float(self.points[0]), float(self.points[-1])) if self.base else bounds), function_count
        )
        stride = -(-int(curve_count) * function_count**2 // _MAX_GRAM_VALUE_COUNT)

        def summarize_partition(_: int, pair: tuple[_Readings, Mask]) -> tuple[CurveMoments, Indices]:
            rows = np.flatnonzero(pair[1])[::stride]
            return _compute_moments(pair[0], rows, basis), _count_coverage(pair[0], rows, basis)

        moments, coverages = zip(
            *partitions.map_partitions(summarize_partition, np.flatnonzero(extents[:, 0]).tolist()), strict=True
        )
        components = fit_principal_components(CurveMoments.concatenate_moments(list(moments)), basis)
        supported_domain = self._find_supported_domain(np.sum(coverages, axis=0), basis)
        learned = replace(self, bounds=bounds, components=components, supported_domain=supported_domain)
        if supported_domain:
            warnings.warn(learned.list_notes()[-1], stacklevel=2)
        return learned

    def validate_new_use(self) -> None:
        if self.expression is not None:
            validate_reusable(self.expression)
        else:
            self._get_base().validate_new_use()

    def list_notes(self) -> list[str]:
        assert self.components is not None
        variances = self.components.variances
        count = int(np.searchsorted(np.cumsum(variances), 0.99 * variances.sum())) + 1
        notes = [
            f"{self.label}: reconstructed by principal components, of which {count} hold 99% of the variance. The "
            f"noise has a standard deviation of {np.sqrt(self.components.noise_variance):.3g}."
        ]
        if self.supported_domain:
            lower_bound, upper_bound = self.supported_domain
            notes.append(
                f"{self.label}: almost no curve has readings outside [{lower_bound:.4g}, {upper_bound:.4g}], so the "
                f"curves are extrapolated there. Consider domain=({lower_bound:.4g}, {upper_bound:.4g})."
            )
        return notes

    def encode_document(self) -> Document:
        components = self.components
        assert components is not None
        return {
            "label": self.label,
            "base": self.base and {"type": self.base.type_name, **self.base.encode_document()},
            "expression": self.expression and self.expression.encode_document(),
            "domain": self.bounds,
            "supported_domain": self.supported_domain,
            "basis_domain": [components.basis.lower_bound, components.basis.upper_bound],
            "mean": components.mean,
            "eigenfunctions": components.eigenfunctions,
            "variances": components.variances,
            "noise_variance": components.noise_variance,
        }

    @classmethod
    def decode_document(
        cls, document: Document, base: CurveVariable | None, caller: Mapping[str, Any] | None
    ) -> PresmoothedCurve:
        lower_bound, upper_bound = document["basis_domain"]
        basis = BSplineBasis(lower_bound, upper_bound, len(document["mean"]))
        components = PrincipalComponents(
            basis, document["mean"], document["eigenfunctions"], document["variances"], document["noise_variance"]
        )
        expression = document["expression"] and Expression.decode_document(document["expression"], caller)
        return cls(
            document["label"], base, expression, tuple(document["domain"]), components, document["supported_domain"]
        )

    def _get_base(self) -> CurveVariable:
        assert self.base is not None
        return self.base

    def _read_readings(self, table: Table) -> _Readings:
        """Irregular readings outside the domain are ignored, as a landmark analysis needs."""
        if self.expression is None:
            curves = self._get_base().read_curves(table)
            curves.find_missing_rows()
            return curves
        readings, inputs = _read_irregular_inputs(self.expression, table)
        readings = replace(readings, values=np.asarray(self.expression.evaluate_code(inputs), dtype=float).ravel())
        if np.isinf(readings.values).any():
            raise make_infinite_value_error(self.label, int(readings.row_indices[np.isinf(readings.values).argmax()]))
        return readings.select_readings(
            (self.bounds[0] <= readings.points) & (readings.points <= self.bounds[1]) & ~np.isnan(readings.values)
        )

    def _find_supported_domain(self, coverage: Indices, basis: BSplineBasis) -> tuple[float, float] | None:
        supported_bins = np.flatnonzero(coverage >= _MIN_COVERAGE_FRACTION * coverage.max())
        if supported_bins[0] == 0 and supported_bins[-1] == _COVERAGE_BIN_COUNT - 1:
            return None
        edges = np.linspace(basis.lower_bound, basis.upper_bound, _COVERAGE_BIN_COUNT + 1)
        return float(edges[supported_bins[0]]), float(edges[supported_bins[-1] + 1])


@dataclass(frozen=True)
class _ReconstructedCurves(Curves):
    coefficients: Array
    basis_values: Array

    def read_rows(self, rows: RowSelection) -> Array:
        return np.asarray(self.coefficients[rows] @ self.basis_values.T)

    def find_missing_rows(self, is_selected: Mask | None = None) -> Mask:
        return np.isnan(self.coefficients[:, 0])


def has_irregular_curve(tree: ast.expr, table: Table) -> bool:
    return any(name in table and is_irregular(table[name]) for name in list_variable_names(tree))


def build_presmoothed_curve(tree: ast.expr, term: str, scope: FormulaScope, options: GridOptions) -> PresmoothedCurve:
    if not has_irregular_curve(tree, scope.table):
        base = build_stored_curve(tree, term, scope, options)
        return PresmoothedCurve(base.name, base, None, base.domain)
    if options.argvals is not None or (options.is_periodic and options.domain is None):
        raise ValueError(f"In {term}, irregular curves take no argvals, and need a domain if they are periodic.")
    names = [name for name in list_variable_names(tree) if name in scope.table]
    expression = scope.compile_expression(tree, term, "numeric", names)
    readings, inputs = _read_irregular_inputs(expression, scope.table)
    expression = probe_expression(fold_constants(expression, inputs, len(readings.points), folds_columns=False), inputs)
    if expression.is_row_dependent or expression.transforms:
        raise ValueError(f"In {term}, the first argument must be a curve or an elementwise function of curves.")
    return PresmoothedCurve(format_variable_name(tree), None, expression, options.domain or (-np.inf, np.inf))


def _read_irregular_inputs(expression: Expression, table: Table) -> tuple[IrregularCurves, dict[str, Array]]:
    """Return the first curve, and every curve's readings as one column."""
    curves = {
        alias: read_irregular_curves(table.get_column(name, expression.term), name)
        for alias, (name, _) in expression.columns.items()
    }
    first = next(iter(curves.values()))
    for each, name in zip(curves.values(), expression.column_names, strict=True):
        if not (np.array_equal(each.row_indices, first.row_indices) and np.array_equal(each.points, first.points)):
            raise ValueError(f"In {expression.term}, the curves must have their readings at the same times.")
        if len(each.values):
            extremes = np.fmin.reduce(each.values), np.fmax.reduce(each.values)
            validate_no_missing_code(extremes, [each.values[:, None]].copy, [name])
    return first, {alias: each.values[:, None] for alias, each in curves.items()}


def _count_readings(readings: _Readings) -> Indices:
    if isinstance(readings, IrregularCurves):
        return np.bincount(readings.row_indices, minlength=readings.row_count)
    gap_counts = [np.count_nonzero(np.isnan(readings.read_rows(rows)), axis=1) for rows in readings.split_rows()]
    return np.asarray(len(readings.points) - np.concatenate([np.empty(0, np.intp), *gap_counts]))


def _measure_readings(readings: _Readings, is_usable: Mask) -> list[Any]:
    """Return the counts of curves, readings, pairs and curves with a pair, and the range of the times."""
    counts = _count_readings(readings)[is_usable]
    points = (
        readings.points[is_usable[readings.row_indices]] if isinstance(readings, IrregularCurves) else readings.points
    )
    pair_counts = counts * (counts - 1) // 2
    return [
        len(counts),
        counts.sum(),
        pair_counts.sum(),
        np.count_nonzero(pair_counts),
        points.min(initial=np.inf),
        points.max(initial=-np.inf),
    ]


def _take_irregular_rows(readings: IrregularCurves, rows: RowSelection) -> IrregularCurves:
    if isinstance(rows, slice):
        part = slice(*np.searchsorted(readings.row_indices, [rows.start, rows.stop]))
        return IrregularCurves(
            rows.stop - rows.start,
            readings.row_indices[part] - rows.start,
            readings.points[part],
            readings.values[part],
        )
    selected = readings.select_readings(np.isin(readings.row_indices, rows))
    return replace(selected, row_count=len(rows), row_indices=np.searchsorted(rows, selected.row_indices))


def _compute_moments(readings: _Readings, rows: RowSelection, basis: BSplineBasis) -> CurveMoments:
    if isinstance(readings, IrregularCurves):
        return CurveMoments.from_readings(_take_irregular_rows(readings, rows), basis)
    return CurveMoments.from_grid(readings.read_rows(rows), basis.evaluate_functions(readings.points))


def _count_coverage(readings: _Readings, rows: Indices, basis: BSplineBasis) -> Indices:
    """Return the number of curves with a reading in each tenth of the domain."""
    edges = np.linspace(basis.lower_bound, basis.upper_bound, _COVERAGE_BIN_COUNT + 1)[1:-1]
    if isinstance(readings, IrregularCurves):
        selected = _take_irregular_rows(readings, rows)
        cells = np.unique(selected.row_indices * _COVERAGE_BIN_COUNT + np.searchsorted(edges, selected.points))
        return np.bincount(cells % _COVERAGE_BIN_COUNT, minlength=_COVERAGE_BIN_COUNT)
    is_in_bin = np.equal.outer(np.searchsorted(edges, readings.points), np.arange(_COVERAGE_BIN_COUNT))
    return np.asarray(np.count_nonzero(~np.isnan(readings.read_rows(rows)) @ is_in_bin.astype(np.float32), axis=0))
