"""The estimated effects of an absorbed factor, and their part in predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fqreg.numerics.arrays import Array, Indices
from fqreg.rows.row_block import RowBlock


@dataclass(frozen=True)
class LevelEffects:
    """Arrays are indexed by level, then by the factor's terms.

    Attributes
    ----------
    covariances : Those of each level's `estimates`, given the dense coefficients.
    projections : The decrease in each estimate for a unit increase in each standardized dense coefficient.
    variances : The variance of each term's random effects, or zero for fixed effects.
    """

    estimates: Array
    covariances: Array
    projections: Array
    variances: Array

    def compute_errors(self, covariance_root: Array) -> Array:
        dense_variances = np.sum((self.projections @ covariance_root) ** 2, axis=2)
        return np.asarray(np.sqrt(np.diagonal(self.covariances, axis1=1, axis2=2) + dense_variances))

    def compute_contributions(self, block: RowBlock) -> Array:
        """Return a column for each term. A level that the fit never saw contributes zero."""
        indices, multipliers = _read_levels(block)
        return np.asarray(multipliers * self.estimates[indices])

    def compute_error_loadings(self, block: RowBlock, covariance_root: Array) -> tuple[Array, Array]:
        """Return the change in each row's loadings on `covariance_root`, and the variance of its level's own error."""
        indices, multipliers = _read_levels(block)
        loadings = -np.einsum("ij,ijk->ik", multipliers, self.projections[indices]) @ covariance_root
        return loadings, np.einsum("ij,ijk,ik->i", multipliers, self.covariances[indices], multipliers)


def add_level_effects(block: RowBlock, effects: Sequence[LevelEffects | None]) -> RowBlock:
    """Add each fit's effects, if it has any, to the design column that holds its linear predictor."""
    sums = [each.compute_contributions(block).sum(axis=1) for each in effects if each is not None]
    return replace(block, design=block.design + np.column_stack(sums)) if sums else block


def _read_levels(block: RowBlock) -> tuple[Indices, Array]:
    return block.auxiliary_columns["level"].astype(np.intp), block.auxiliary_columns["level_multipliers"]
