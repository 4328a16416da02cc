"""Confidence intervals for linear functions of the coefficients, and bands for curves."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from fqreg.curves.stored import StoredCurve
from fqreg.data.grids import CurveGrid
from fqreg.data.table import Table
from fqreg.fitted_model import FittedModel
from fqreg.numerics.arrays import TINY, Array
from fqreg.numerics.blas import limit_blas_threads
from fqreg.terms.absorbed_factor import AbsorbedFactorTerm
from fqreg.terms.linear_functional import LinearFunctionalTerm
from fqreg.terms.protocols import Term
from fqreg.terms.spline_term import SplineTerm
from fqreg.validation import is_number, validate_choice

INTERVAL_COLUMNS = ["estimate", "se", "lower", "upper"]


def compute_critical_value(alpha: float) -> float:
    if not (is_number(alpha) and 0 < alpha < 1):
        raise ValueError(f"alpha must be between 0 and 1, such as 0.05 for 95% intervals; got {alpha!r}.")
    return float(-ndtri(alpha / 2))


def compute_intervals(model: FittedModel, contrasts: Array, alpha: float) -> dict[str, Array]:
    """Return `INTERVAL_COLUMNS` and `pvalue` for `contrasts` @ the standardized coefficients."""
    errors = np.linalg.norm(contrasts @ model.fit.covariance_root, axis=1)
    return _tabulate_intervals(contrasts @ model.fit.standardized_coefficients, errors, alpha)


def _tabulate_intervals(estimates: Array, errors: Array, alpha: float) -> dict[str, Array]:
    margins, pvalues = compute_critical_value(alpha) * errors, 2 * ndtr(-np.abs(estimates) / (errors + TINY))
    return {
        "estimate": estimates,
        "se": errors,
        "lower": estimates - margins,
        "upper": estimates + margins,
        "pvalue": pvalues,
    }


def tabulate_scalars(model: FittedModel, alpha: float) -> pd.DataFrame:
    names = model.design_info.scalar_names
    intervals = compute_intervals(model, model.fit.reparameterization.to_coefficients[: len(names)], alpha)
    return pd.DataFrame({"term": pd.array(list(names), dtype=str), "tau": model.fit.tau, **intervals})


@limit_blas_threads()
def compute_band(model: FittedModel, term: Term, t: Any, alpha: float, band_type: str) -> pd.DataFrame:
    is_simultaneous = validate_choice("band", band_type, ("pointwise", "simultaneous")) == "simultaneous"
    points = term.get_default_grid() if t is None else term.read_points(t)
    if isinstance(term, AbsorbedFactorTerm):
        return _tabulate_level_effects(model, term, points, alpha / (len(term.levels) if is_simultaneous else 1))
    contrasts, fit = model.build_contrasts(term, term.evaluate_functions(points)), model.fit
    table = compute_intervals(model, contrasts, alpha)
    if is_simultaneous and not fit.no_inference_reason:
        dense_contrasts = model.build_contrasts(term, term.evaluate_functions(term.get_dense_grid()))
        for coefficients, root in filter(
            None, [(fit.standardized_coefficients, fit.covariance_root), fit.undersmoothed_fit]
        ):
            critical_value = _compute_tube_critical_value(dense_contrasts @ root, alpha)
            if not isinstance(term, SplineTerm):
                # Where the points lie on no line, Bonferroni's bound is usually the sharper one.
                critical_value = min(critical_value, compute_critical_value(alpha / len(dense_contrasts)))
            margins = critical_value * np.linalg.norm(contrasts @ root, axis=1)
            table["lower"] = np.minimum(table["lower"], contrasts @ coefficients - margins)
            table["upper"] = np.maximum(table["upper"], contrasts @ coefficients + margins)
    return pd.DataFrame({**term.tabulate_points(points), **{name: table[name] for name in INTERVAL_COLUMNS}})


@limit_blas_threads()
def compute_effect(model: FittedModel, term: Term, curve: Any, alpha: float) -> pd.DataFrame:
    """Integrate by the rule of the fit, so that the effect equals the change in `predict`."""
    if not isinstance(term, LinearFunctionalTerm):
        raise ValueError(f"effect() needs a curve, but {term.label!r} is a smooth. Use beta() for its values.")
    if callable(curve):
        points, values = term.points, np.array([[curve(point) for point in term.points.tolist()]], dtype=float)
        if not values.any():
            raise ValueError(
                f"The function is zero at all {len(points)} grid points of {term.label!r}, from {points[0]:g} to "
                f"{points[-1]:g}. A window must contain a grid point."
            )
    else:
        variable = model.design_info.variables.curves[term.factor_code]
        grid = (
            variable.grid
            if isinstance(variable, StoredCurve)
            else CurveGrid.from_points(variable.name, term.factor_code, term.points, variable.domain)
        )
        curves = grid.read_curves(Table({grid.name: curve.to_frame().T if isinstance(curve, pd.Series) else curve}))
        points, values = curves.points, curves.read_rows(slice(None))
    if not np.isfinite(values).all():
        raise ValueError(f"The curve given for {term.label!r} has missing or infinite values.")
    contrasts = model.build_contrasts(
        term, values @ term.build_integration_matrix(points) @ term.build_reporting_matrix()
    )
    return pd.DataFrame(
        compute_intervals(model, contrasts, alpha), index=curve.index if isinstance(curve, pd.DataFrame) else None
    )


def _tabulate_level_effects(model: FittedModel, term: AbsorbedFactorTerm, points: Array, alpha: float) -> pd.DataFrame:
    effects, labels = model.fit.level_effects, [each.label for each in model.design_info.absorbed_terms]
    assert effects is not None
    entries = points.astype(np.intp), labels.index(term.label)
    table = _tabulate_intervals(
        effects.estimates[entries], effects.compute_errors(model.fit.covariance_root)[entries], alpha
    )
    return pd.DataFrame({**term.tabulate_points(points), **{name: table[name] for name in INTERVAL_COLUMNS}})


def _compute_tube_critical_value(loadings: Array, alpha: float) -> float:
    """Solve the tube formula (Rice 1944; Naiman 1986) for the chance that the standardized error leaves ±c."""
    from scipy.optimize import brentq

    directions = loadings / (np.linalg.norm(loadings, axis=1, keepdims=True) + TINY)
    arc_length = 2 * np.arcsin(np.minimum(np.linalg.norm(np.diff(directions, axis=0), axis=1) / 2, 1)).sum()
    return float(brentq(lambda c: arc_length / np.pi * np.exp(-c * c / 2) + 2 * ndtr(-c) - alpha, 0, 40))
