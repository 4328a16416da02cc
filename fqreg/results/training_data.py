"""The parts of a result that need the rows it was fitted to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from fqreg.data.model_frame import ModelFrame
from fqreg.design.design import Design
from fqreg.design.evaluation import add_offset
from fqreg.estimation.level_effects import add_level_effects
from fqreg.fitted_model import FittedModel, bind_linear_predictors
from fqreg.inference.quantile_fit import QuantileFit
from fqreg.numerics.arrays import Array, Mask
from fqreg.numerics.blas import limit_blas_threads
from fqreg.numerics.loss_functions import compute_check_loss
from fqreg.rows.row_block import RowBlock
from fqreg.rows.row_source import RowSource
from fqreg.rows.weighted_sampling import draw_uniform_sample
from fqreg.solvers.penalty_structure import PenaltyStructure
from fqreg.solvers.preprocessing import compute_total_check_loss, minimize_check_loss
from fqreg.solvers.problem import StandardizedProblem, standardize_problem

# Gives each tenth of the rows a calibration within 0.01.
MAX_DIAGNOSTIC_ROW_COUNT = 100_000


@dataclass(frozen=True)
class TrainingData:
    """`rows` are those in the objective: all usable rows, or the `subsample` with its weights.

    `refit_model(cov_type, taus, formula=None, subset=None)` fits the same data and options again.
    """

    design: Design
    rows: RowSource
    subsample: pd.DataFrame | None
    has_all_responses: bool
    refit_model: Callable[..., Any]

    def compute_fitted_frame(self, model: FittedModel, standardized_rows: RowSource | None = None) -> Any:
        """Return the columns `fitted` and `resid`, on the data's index. `standardized_rows` replace the curves."""
        columns, coefficients = ["fitted", "resid"], model.fit.standardized_coefficients
        if standardized_rows is None:
            self.design.validate_unchanged()
            return self.design.map_frames(bind_linear_predictors([model], _stack_fitted, columns), columns)

        def evaluate_block(block: RowBlock) -> Array:
            fitted_rows = replace(block, design=(block.design @ coefficients)[:, None])
            return _stack_fitted(add_level_effects(fitted_rows, [model.fit.level_effects])).T

        def tabulate_frame(frame: ModelFrame) -> pd.DataFrame:
            values = np.full((len(columns), len(frame.is_usable)), np.nan)
            values[:, frame.select_usable_rows()] = np.hstack(standardized_rows.map_blocks(evaluate_block))
            return pd.DataFrame(values.T, index=frame.index, columns=pd.Index(columns), copy=False)

        return self.design.map_frames(tabulate_frame, columns)

    @limit_blas_threads()
    def compute_null_loss(self, tau: float) -> float:
        """Return the minimum check loss of a constant."""
        problem = self._intercept_problem
        loss = compute_total_check_loss(problem, minimize_check_loss(problem, tau, np.zeros(1)), tau)
        rounding_error = 1e-13 * np.abs(problem.pilot_sample.response) @ problem.pilot_sample.weights
        return loss if loss > rounding_error else 0.0

    @limit_blas_threads()
    def compute_full_data_loss(self, coefficients: Array, tau: float) -> float:
        def sum_block(block: RowBlock) -> tuple[float]:
            return (float(block.weights @ compute_check_loss(block.response - block.design[:, 0], tau)),)

        return float(self._build_fitted_rows(coefficients).sum_blocks(sum_block)[0])

    def sample_fitted_rows(self, fit: QuantileFit) -> RowBlock:
        """Return rows that represent the data, with the linear predictor as their design."""
        rows = self._build_fitted_rows(fit.coefficients).transform_blocks(
            partial(add_level_effects, effects=[fit.level_effects])
        )
        if rows.row_count <= MAX_DIAGNOSTIC_ROW_COUNT:
            return rows.collect_rows()
        sample = draw_uniform_sample(rows, 1, MAX_DIAGNOSTIC_ROW_COUNT, np.random.default_rng(0))
        return sample.apply_sampling_weights(rows.take_rows(sample.row_indices))

    def find_usable_rows(self) -> Mask:
        return np.concatenate(self.design.training.scalar_frames.map_partitions(lambda _, frame: frame.is_usable))

    @cached_property
    def _intercept_problem(self) -> StandardizedProblem:
        rows = self.rows.drop_design(self.design.info.structure.coefficient_count)
        blocks = rows.persist_results(
            lambda block: replace(block, auxiliary_columns={}).replace_design(np.ones((len(block), 1)))
        )
        return standardize_problem(RowSource(blocks, rows.block_starts), PenaltyStructure(("Intercept",)))

    def _build_fitted_rows(self, coefficients: Array) -> RowSource:
        self.design.validate_unchanged()
        return (self.design.build_rows() if self.has_all_responses else self.rows).multiply_design(
            coefficients[:, None]
        )


def _stack_fitted(block: RowBlock) -> Array:
    return np.array([add_offset(block)[:, 0], block.response - block.design[:, 0]]).T
