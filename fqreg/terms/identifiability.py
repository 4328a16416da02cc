"""Find the parts of β that the curves do not identify, as when every curve has the same mean."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander

from fqreg.data.curves import Curves
from fqreg.data.model_frame import ModelFrame
from fqreg.numerics.arrays import Array, Indices, Mask
from fqreg.numerics.bases import BSplineBasis
from fqreg.terms.protocols import TrainingFrames

# Below this fraction of the curves' variation, a moment is constant. Files keep about six digits.
_CONSTANT_MOMENT_TOLERANCE = 1e-4
# Rounding gives a unit-norm moment a standard deviation of 1/√12 = 0.29 units. The unit is the smallest gap between the
# values of a few rows. Above a tenth of the curves' variation, the readings are counts or scores.
_ROUNDING_TOLERANCE, _ROUNDING_ROW_COUNT, _MAX_RELATIVE_ROUNDING = 0.4, 50, 0.1
_RANK_TOLERANCE = 1e-11
# The deviation allowed in a new curve's moment, as a fraction of the curves' variation. A moment on another grid
# also has quadrature error.
_SAME_GRID_TOLERANCE, _OTHER_GRID_TOLERANCE = 0.01, 0.2


@dataclass(frozen=True)
class ConstantMoments:
    """The columns `probe_indices` of `build_moment_probes` have the same `values` on every curve of the fit."""

    probe_indices: Indices
    values: Array
    curve_scale: float

    def validate_curves(self, curves: Curves, probes: Array, is_usable: Mask, is_same_grid: bool) -> None:
        probes = _normalize_probes(probes[:, self.probe_indices])
        tolerance = self.curve_scale * (_SAME_GRID_TOLERANCE if is_same_grid else _OTHER_GRID_TOLERANCE)
        for rows in curves.split_rows():
            moments = curves.read_rows(rows) @ probes
            if len(violations := np.argwhere((np.abs(moments - self.values) > tolerance) & is_usable[rows, None])):
                row, index = violations[0]
                raise ValueError(
                    f"The curves {curves.name!r} of the fit were all centered, detrended or normalized, but the new "
                    f"curve at row position {rows.start + row} is not: a weighted mean is {moments[row, index]:.4g} "
                    f"in place of {round(self.values[index], 10) + 0:.4g}. Apply the same treatment to the new curves."
                )


@dataclass(frozen=True)
class Identification:
    """Degrees of the polynomials in β, 0 being its level.

    Attributes
    ----------
    unidentified_degrees : β is reported without them.
    removed_degrees : Those of them that are left out of the fit. The others still affect the fitted values, through
        the two readings that the trapezoid rule halves.
    constant_degrees : Their integral is the same for every curve but not zero, so it acts as an intercept.
    effective_rank : The curves' rank, where it is too low to identify all of β.
    """

    unidentified_degrees: tuple[int, ...]
    removed_degrees: tuple[int, ...]
    constant_degrees: tuple[int, ...]
    effective_rank: int | None
    constant_moments: ConstantMoments | None


def build_moment_probes(points: Array, basis: BSplineBasis, polynomial_integrals: Array) -> Array:
    """Return weights that give a curve's integral against each polynomial, and then its plain sum against each."""
    degree_count = polynomial_integrals.shape[1]
    unit_points = 2 * (points - basis.lower_bound) / basis.domain_length - 1
    return np.hstack([polynomial_integrals, legvander(unit_points, degree_count)[:, :degree_count]])


def identify_coefficient_curve(
    code: str, training: TrainingFrames, probes: Array, integration_matrix: Array
) -> Identification:
    sample, degree_count = training.summary.sample_values[code], probes.shape[1] // 2
    unit_probes = probes / np.linalg.norm(probes, axis=0)
    centered = sample - sample[0]
    centered -= centered.mean(axis=0)
    curve_scale = float(np.sqrt(np.mean(centered**2)))
    rounding_unit = float(np.diff(np.unique(sample[:_ROUNDING_ROW_COUNT])).min(initial=np.inf))
    rounding_unit = rounding_unit if rounding_unit < _MAX_RELATIVE_ROUNDING * curve_scale else 0.0
    tolerance = max(_CONSTANT_MOMENT_TOLERANCE * curve_scale, _ROUNDING_TOLERANCE * rounding_unit)
    is_constant = np.std(centered @ unit_probes, axis=0) <= tolerance

    def compute_max_mean_square(_: int, frame: ModelFrame) -> Array:
        curves, mean_squares = frame.curves[code], [np.zeros(probes.shape[1])]
        for rows in (rows for rows in curves.split_rows() if frame.is_usable[rows].any()):
            mean_squares.append(
                np.mean(((curves.read_rows(rows)[frame.is_usable[rows]] - sample[0]) @ unit_probes) ** 2, axis=0)
            )
        return np.asarray(np.max(mean_squares, axis=0))

    if is_constant.any():
        is_constant &= np.max(training.frames.map_partitions(compute_max_mean_square), axis=0) <= (4 * tolerance) ** 2
        if degree_count and is_constant.all() and tolerance == 0:
            raise ValueError(f"Term {code} is constant: every row has the same curve. Remove it.")
    has_constant_integral, has_constant_sum = is_constant[:degree_count], is_constant[degree_count:]
    is_removed = has_constant_integral & (np.abs(sample[0] @ unit_probes[:, :degree_count]) <= 4 * tolerance)
    is_intercept = has_constant_integral & ~is_removed

    projected = centered @ np.linalg.qr(integration_matrix)[0]
    variances = np.linalg.eigvalsh(projected.T @ projected)
    rank = int(np.count_nonzero(variances > _RANK_TOLERANCE * variances[-1]))
    full_rank = min(len(variances) - int(np.sum(has_constant_integral | has_constant_sum)), len(sample) - 1)
    constant_values = sample[0] @ _normalize_probes(probes[:, is_constant])
    return Identification(
        unidentified_degrees=tuple(np.flatnonzero(is_removed | (has_constant_sum & ~is_intercept)).tolist()),
        removed_degrees=tuple(np.flatnonzero(is_removed).tolist()),
        constant_degrees=tuple(np.flatnonzero(is_intercept).tolist()),
        effective_rank=rank if rank < full_rank else None,
        constant_moments=ConstantMoments(
            np.flatnonzero(is_constant), constant_values, max(curve_scale, rounding_unit / _SAME_GRID_TOLERANCE)
        )
        if is_constant.any()
        else None,
    )


def _normalize_probes(probes: Array) -> Array:
    """Scale to weighted means, which do not depend on the number of grid points."""
    return np.asarray(probes / np.abs(probes).sum(axis=0))
