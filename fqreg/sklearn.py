"""A scikit-learn regressor. It needs the extra `fqreg[sklearn]`."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, column_or_1d, validate_data

from fqreg.data.grid_labels import read_grid_labels
from fqreg.data.table import Table
from fqreg.formula.parser import split_formula
from fqreg.model import InferenceWarning, fqr
from fqreg.numerics.arrays import Array
from fqreg.validation import is_number

_RESPONSE_NAME = "_response"


class FunctionalQuantileRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Quantile regression on curves, for pipelines and model selection.

    Parameters
    ----------
    formula : str, optional
        The right side of a model on the columns of a DataFrame, as in ``"f(X) + age"``. A left side is
        ignored. An array is the curve ``X``. By default all the columns are one curve.
    tau : float
        The quantile level.
    loss, method, r, select, namespace
        As in `fqreg.fqr`.
    k, lam, deriv
        As in ``f()``, for the curve of the default formula.
    random_state : int, optional
        The seed of a subsampling method.

    Attributes
    ----------
    result_ : FQRResults
        The fit, with its summary, bands and plots.

    Examples
    --------
    >>> import fqreg
    >>> data = fqreg.datasets.simulate(500, seed=0)
    >>> regressor = FunctionalQuantileRegressor(tau=0.9).fit(data.filter(like="X_"), data.y)
    >>> regressor.predict(data.filter(like="X_")).shape
    (500,)
    """

    def __init__(
        self,
        formula: str | None = None,
        tau: float = 0.5,
        loss: str = "check",
        *,
        method: str = "full",
        r: int | None = None,
        select: bool = False,
        k: int | None = None,
        lam: float | None = None,
        deriv: int = 0,
        random_state: int | None = None,
        namespace: Mapping[str, Any] | None = None,
    ) -> None:
        self.formula, self.tau, self.loss, self.method, self.r, self.select = formula, tau, loss, method, r, select
        self.k, self.lam, self.deriv, self.random_state, self.namespace = k, lam, deriv, random_state, namespace

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Integer sample weights count repeated rows, and others are sampling weights."""
        if not is_number(self.tau):
            raise ValueError(f"tau must be one number in (0, 1); got {self.tau!r}.")
        if self.formula is None:
            curves, y = validate_data(self, X, y, y_numeric=True, dtype=np.float64, ensure_min_samples=2)
            labels = getattr(self, "feature_names_in_", None)
            grid = None if labels is None or len(labels) < 2 else read_grid_labels(labels.tolist(), "X")
            data = {"X": curves, "t": np.linspace(0, 1, curves.shape[1]) if grid is None else grid}
            options = f"argvals=t, k={self.k!r}, lam={self.lam!r}, deriv={self.deriv!r}"
            right_side, self.grid_ = "X" if curves.shape[1] == 1 else f"f(X, {options})", data["t"]
        else:
            if self.k is not None or self.lam is not None or self.deriv:
                raise ValueError("With a formula, give k, lam and deriv inside its f().")
            validate_data(self, X, y, skip_check_array=True)
            data, y, right_side = _read_columns(X), column_or_1d(y, warn=True), split_formula(self.formula)[1]
        roles: dict[str, Any] = {}
        if sample_weight is not None:
            weights = _check_sample_weight(sample_weight, np.empty((len(y), 1)))
            roles["weights" if (weights % 1).any() else "freq_weights"] = weights
        # pandas warns when a column is added to a frame with a block for each column.
        with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
            response = {_RESPONSE_NAME: y}
            data = data.assign(**response) if isinstance(data, pd.DataFrame) else data | response
        model = fqr(
            f"{_RESPONSE_NAME} ~ {right_side}",
            data,
            self.tau,
            self.method,
            r=self.r,
            seed=self.random_state or 0,
            loss=self.loss,
            select=self.select,
            namespace=self.namespace or {},
            **roles,
        )
        # Prediction needs no standard errors; `result_.no_inference` says if there are none.
        with warnings.catch_warnings(action="ignore", category=InferenceWarning):
            self.result_ = model.fit(progress=False)
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        if self.formula is not None:
            return np.asarray(self.result_.predict(_read_columns(X)))
        return np.asarray(
            self.result_.predict({"X": validate_data(self, X, dtype=np.float64, reset=False), "t": self.grid_})
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the fraction of a constant's check loss at `tau` that the model removes."""
        return float(d2_pinball_score(y, self.predict(X), sample_weight=sample_weight, alpha=self.tau))


def _read_columns(X: Any) -> Any:
    if isinstance(X, pd.DataFrame):
        return X
    return dict(Table(X)) if hasattr(X, "columns") or isinstance(X, Mapping) else {"X": np.asarray(X)}
