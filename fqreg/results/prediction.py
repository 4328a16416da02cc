"""Fitted quantiles, their standard errors and their loss, for each row of some data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fqreg.data.column_roles import ColumnRoles
from fqreg.data.table import Table
from fqreg.design.evaluation import FrameFunction, add_offset, bind_block_function, map_new_frames
from fqreg.fitted_model import FittedModel, bind_linear_predictors
from fqreg.formula.row_independence import validate_reusable
from fqreg.formula.variables import SUBSET_KEY, read_model_frame
from fqreg.numerics.arrays import Array, Mask
from fqreg.numerics.linalg import compute_row_norms, compute_squared_norms
from fqreg.numerics.loss_functions import compute_check_loss
from fqreg.results.intervals import compute_critical_value
from fqreg.results.training_data import TrainingData
from fqreg.rows.row_block import RowBlock


@dataclass(frozen=True)
class Prediction:
    """Predicted quantiles and their standard errors, under statsmodels' names.

    The intervals are for the quantile itself. For an interval that holds y, use `FQRProcess.predict_interval`.
    """

    predicted_mean: Any
    se_mean: Any

    def summary_frame(self, alpha: float = 0.05) -> Any:
        """Return the columns `mean` (the quantile), `mean_se`, `mean_ci_lower` and `mean_ci_upper`."""
        margins = compute_critical_value(alpha) * self.se_mean
        return self.predicted_mean.to_frame("mean").assign(
            mean_se=self.se_mean,
            mean_ci_lower=self.predicted_mean - margins,
            mean_ci_upper=self.predicted_mean + margins,
        )

    def conf_int(self, alpha: float = 0.05) -> Any:
        """Return the last two columns of `summary_frame` as an array, as statsmodels does."""
        return self.summary_frame(alpha)[["mean_ci_lower", "mean_ci_upper"]].values


def predict_quantiles(models: Sequence[FittedModel], data: Any) -> Any:
    """Return a column for each τ, rearranged so that they do not cross (Chernozhukov et al. 2010)."""

    def sort_quantiles(block: RowBlock) -> Array:
        return np.sort(add_offset(block), axis=1) if len(models) > 1 else add_offset(block)

    return _evaluate_levels(models, data, sort_quantiles)


def predict_with_errors(model: FittedModel, data: Any) -> Prediction:
    fit, columns = model.fit, ["mean", "mean_se"]

    def stack_estimates_and_errors(block: RowBlock) -> Array:
        estimates, loadings = add_offset(block)[:, 0], block.design[:, 1:]
        if fit.level_effects is None:
            return np.column_stack([estimates, compute_row_norms(loadings)])
        level_loadings, variances = fit.level_effects.compute_error_loadings(block, fit.covariance_root)
        estimates = estimates + fit.level_effects.compute_contributions(block).sum(axis=1)
        return np.column_stack([estimates, np.sqrt(compute_squared_norms(loadings + level_loadings) + variances)])

    matrix = fit.reparameterization.to_coefficients @ np.column_stack(
        [fit.standardized_coefficients, fit.covariance_root]
    )
    function = bind_block_function(model.design_info, matrix, stack_estimates_and_errors, columns)
    frame = _evaluate_rows(model, data, function, columns)
    return Prediction(frame["mean"], frame["mean_se"])


def predict_terms(model: FittedModel, data: Any) -> Any:
    """Return each term's contribution. The columns sum to the prediction."""
    info, coefficients = model.design_info, model.fit.coefficients
    column_labels = [
        ":".join(coding.factor_codes) or "Intercept"
        for coding in info.codings
        if not coding.penalized_code
        for _ in coding.names
    ]
    scalar_labels = set(column_labels)
    for term in info.terms:
        column_labels += [f"f({term.label})" if term.label in scalar_labels else term.label] * term.basis.function_count
    labels = list(dict.fromkeys(column_labels))
    columns = [*labels, *(term.label for term in info.absorbed_terms), *["offset"] * bool(info.variables.offset_codes)]

    def stack_contributions(block: RowBlock) -> Array:
        parts = [
            block.design,
            *([effects.compute_contributions(block)] if (effects := model.fit.level_effects) else []),
        ]
        return np.column_stack([*parts, block.auxiliary_columns.get("offset", np.empty((len(block), 0)))])

    matrix = coefficients[:, None] * np.equal.outer(column_labels, labels)
    return _evaluate_rows(model, data, bind_block_function(info, matrix, stack_contributions, columns), columns)


def compute_mean_losses(models: Sequence[FittedModel], data: Any) -> Array:
    """Return the mean check loss at each τ over the complete rows."""
    taus = np.array([model.fit.tau for model in models])
    if models[0].design_info.variables.censoring_sign:
        raise ValueError("The check loss is undefined for a censored response, so score() does not support Surv().")
    losses = _evaluate_levels(models, data, lambda block: compute_check_loss(_compute_residuals(block), taus), True)
    means = np.asarray(losses.mean())
    if np.isnan(means).any():
        raise ValueError("The new data has no row with a response and every input.")
    return means


def compute_residual_frame(models: Sequence[FittedModel], data: Any) -> Any:
    """Return y minus each sorted quantile, with a column for each τ."""
    return _evaluate_levels(models, data, _compute_residuals, reads_response=True)


def compute_held_out_residuals(models: Sequence[FittedModel], table: Table, is_held_out: Mask) -> Array:
    """Like `compute_residual_frame`, for some rows of the table of the fit, with NaN at a factor level that is new."""
    info = models[0].design_info
    for expression in info.variables.drop_expressions(SUBSET_KEY).expressions.values():
        validate_reusable(expression)
    frame = read_model_frame(table, info.variables.drop_expressions(SUBSET_KEY), ColumnRoles())
    frame.is_usable &= is_held_out
    fixed_levels = {term.factor_code: term.levels for term in info.absorbed_terms if not term.is_random}
    for code, levels in (info.levels | fixed_levels).items():
        frame.is_usable &= frame.find_level_indices(code, levels) >= 0
    return np.asarray(bind_linear_predictors(models, _compute_residuals, range(len(models)))(frame))


def _compute_residuals(block: RowBlock) -> Array:
    return block.response[:, None] - np.sort(block.design, axis=1)


def _evaluate_levels(
    models: Sequence[FittedModel], data: Any, function: Callable[[RowBlock], Array], reads_response: bool = False
) -> Any:
    """`function` maps a block with a linear predictor for each τ to a column for each τ."""
    taus = [model.fit.tau for model in models]
    return _evaluate_rows(models[0], data, bind_linear_predictors(models, function, taus), taus, reads_response)


def _evaluate_rows(
    model: FittedModel, data: Any, function: FrameFunction, columns: list[Any], reads_response: bool = False
) -> Any:
    """`data` is new data, or the fit's own `TrainingData`."""
    if isinstance(data, TrainingData):
        data.design.validate_unchanged()
        return data.design.map_frames(function, columns)
    return map_new_frames(model.design_info, data, function, columns, reads_response)
