"""Intervals for y by conformalized quantile regression (Romano, Patterson and Candès 2019), one tail at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fqreg.fitted_model import FittedModel
from fqreg.numerics.arrays import Array
from fqreg.results.folds import evaluate_folds
from fqreg.results.prediction import compute_residual_frame
from fqreg.results.training_data import TrainingData

# Each fold's fit has nine tenths of the rows, so its errors are close to those of the whole fit.
_FOLD_COUNT = 10
# From this size, the fit's own error is small enough for five folds.
_MIN_FIVE_FOLD_ROW_COUNT = 2000

type Margins = tuple[float, float]


def calibrate_on_data(models: Sequence[FittedModel], data: Any) -> Margins:
    if models[0].design_info.variables.censoring_sign:
        raise ValueError("A censored response has no residuals, so predict_interval() does not support Surv().")
    residuals = np.asarray(compute_residual_frame(models, data).dropna())
    return _compute_margins(models, residuals, np.ones(len(residuals)))


def calibrate_by_cross_validation(models: Sequence[FittedModel], training_data: TrainingData) -> Margins:
    """Pool the held-out residuals of all folds (cross-conformal prediction; Vovk 2015)."""
    if not training_data.has_all_responses:
        raise ValueError("With sample=, predict_interval() needs calibration= data.")
    specification, design = models[0].specification, training_data.design
    fold_count = _FOLD_COUNT if specification.nobs < _MIN_FIVE_FOLD_ROW_COUNT else _FOLD_COUNT // 2
    fold_count = min(fold_count, int(specification.details.get("Clusters", fold_count)))
    taus = [model.fit.tau for model in models]
    folds = list(evaluate_folds(design, training_data.refit_model, taus, fold_count, seed=0, goes_forward=False))
    return _compute_margins(
        models, np.vstack([fold.residuals for fold in folds]), np.concatenate([fold.weights for fold in folds])
    )


def apply_margins(quantiles: Any, margins: Margins) -> Any:
    lower, upper = (quantiles[column] + margin for column, margin in zip(quantiles.columns, margins, strict=True))
    middle = (lower + upper) / 2
    return lower.where(lower <= upper, middle).to_frame("lower").assign(upper=upper.where(lower <= upper, middle))


def _compute_margins(models: Sequence[FittedModel], residuals: Array, weights: Array) -> Margins:
    """Return each level's quantile of its residuals. A new residual falls below the kth of n with chance k/(n + 1)."""
    taus = [model.fit.tau for model in models]
    required_count = int(np.ceil(1 / min(taus[0], 1 - taus[1]) - 1 - 1e-9))
    if len(residuals) < required_count:
        raise ValueError(
            f"An interval from tau={taus[0]:g} to {taus[1]:g} needs {required_count} calibration rows; "
            f"got {len(residuals)}."
        )
    margins = []
    for tau, column in zip(taus, residuals.T, strict=True):
        order, mean_weight = np.argsort(column), weights.mean()
        levels = (np.cumsum(weights[order]) + (mean_weight - weights[order]) / 2) / (weights.sum() + mean_weight)
        margins.append(float(np.interp(tau, levels, column[order])))
    return margins[0], margins[1]
