"""A fitted quantile with its uncertainty and without its rows."""

from dataclasses import dataclass

import numpy as np

from fqreg.estimation.level_effects import LevelEffects
from fqreg.estimation.quadratic_approximation import QuadraticApproximation
from fqreg.numerics.arrays import Array
from fqreg.solvers.reparameterization import Reparameterization


@dataclass(frozen=True)
class QuantileFit:
    """Where there is a `no_inference_reason`, `covariance_root` and the degrees of freedom are NaN.

    Attributes
    ----------
    approximation : That of the fit at this τ alone. Its coefficients are the reported ones, or give their posterior.
    covariance_root : A square root of the covariance of the standardized coefficients.
    variance_df : The degrees of freedom of a standard error.
    density_df, score_df : Those of the loss Hessian in a test of penalized terms, and of the score covariance.
    undersmoothed_fit : In a format 1 file, coefficients and a root whose band the simultaneous band also contains.
    edf : Each term's effective degrees of freedom.
    check_loss : The total check loss, whichever loss is in `objective`.
    """

    tau: float
    reparameterization: Reparameterization
    standardized_coefficients: Array
    approximation: QuadraticApproximation
    covariance_root: Array
    variance_df: float
    density_df: float
    score_df: float
    edf: Array
    check_loss: float
    objective: float
    no_inference_reason: str | None
    undersmoothed_fit: tuple[Array, Array] | None = None
    level_effects: LevelEffects | None = None

    @property
    def coefficients(self) -> Array:
        """The coefficients of the design's own columns."""
        return np.asarray(self.reparameterization.to_coefficients @ self.standardized_coefficients)
