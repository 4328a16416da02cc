"""The result of a fit at one τ."""

# pandas' generic types cannot be subscripted at run time, when `inspect` or cloudpickle reads annotations.
from __future__ import annotations

from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fqreg.fitted_model import FittedModel, Specification
from fqreg.formula.parser import update_formula_text
from fqreg.inference.hypothesis_tests import Test
from fqreg.results import hypotheses, intervals, prediction
from fqreg.results.prediction import Prediction
from fqreg.results.reconstruction import find_presmoothed_curve, reconstruct_curves
from fqreg.results.sample_size import compute_required_draw_count
from fqreg.results.training_data import TrainingData
from fqreg.rows.row_source import RowSource
from fqreg.serialization.files import write_result
from fqreg.serialization.schema import SavedResult
from fqreg.terms.random_effect import RandomEffectTerm
from fqreg.validation import validate_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _ColumnHeading(str):
    """The response's name. statsmodels' `summary_col` heads a column with its `str`, which therefore adds τ."""

    tau: float

    def __str__(self) -> str:
        return f"{super().__str__()}, tau={self.tau:g}"

    def __format__(self, format_spec: str) -> str:
        return format(super().__str__(), format_spec)


class FQRResults:
    """A quantile regression fitted at one τ, as returned by `FQR.fit`.

    Attributes
    ----------
    tau : float
        The quantile level.
    params, bse, tvalues, pvalues : Series
        Scalars first, then spline coefficients. The tests use the normal distribution.
    nobs : int
        The usable rows in the data (n, not r), with frequency weights counted.
    objective : float
        The minimized loss plus penalty, over the rows that were fitted.
    converged : bool
        Always True, since a solver that does not converge raises.
    seed : int
        The seed that repeats this fit.
    lam, edf : Series
        Each penalty's λ, and each penalized term's effective degrees of freedom.
    no_inference : str or None
        Why standard errors, bands and tests are NaN, if they are.

    Examples
    --------
    >>> import fqreg
    >>> result = fqreg.fqr("y ~ f(X) + age", fqreg.datasets.simulate(500, seed=0), tau=0.25).fit()
    >>> list(result.beta(t=[0.25, 0.75]).columns)
    ['t', 'estimate', 'se', 'lower', 'upper']
    """

    converged = True

    def __init__(
        self, model: FittedModel, training_data: TrainingData | None, cached_values: dict[str, Any] | None = None
    ) -> None:
        self._model, self._training_data, self._cached_values = model, training_data, cached_values or {}
        heading = _ColumnHeading(model.specification.endog_names)
        heading.tau = model.fit.tau
        self.model: Specification = replace(model.specification, endog_names=heading)
        self.tau, self.objective, self.no_inference = model.fit.tau, model.fit.objective, model.fit.no_inference_reason
        self.nobs, self.seed, self.cov_type = self.model.nobs, self.model.seed, self.model.cov_type

    @property
    def params(self) -> pd.Series[float]:
        return pd.Series(self._model.fit.coefficients, self.model.exog_names)

    @property
    def bse(self) -> pd.Series[float]:
        return self._tabulate_coefficients()["se"].rename(None)

    @property
    def tvalues(self) -> pd.Series[float]:
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series[float]:
        return self._tabulate_coefficients()["pvalue"].rename(None)

    @property
    def lam(self) -> pd.Series[float]:
        labels = [penalty.label for penalty in self._model.design_info.structure.penalties]
        return pd.Series(self._model.fit.approximation.lambdas, labels)

    @property
    def edf(self) -> pd.Series[float]:
        return pd.Series(self._model.fit.edf, [term.label for term in self._model.design_info.terms])

    @property
    def prsquared(self) -> float:
        """Koenker and Machado's R¹: the fraction of a constant's check loss that the model removes."""
        if "prsquared" not in self._cached_values:
            null_loss = self._get_training_data("prsquared").compute_null_loss(self.tau)
            self._cached_values["prsquared"] = 1 - self._model.fit.check_loss / null_loss if null_loss else np.nan
        return float(self._cached_values["prsquared"])

    @property
    def aic(self) -> float:
        """Akaike's criterion for the asymmetric Laplace likelihood, as in quantreg, with the edf as its dimension."""
        return self._compute_deviance() + 2 * self._model.total_edf

    @property
    def bic(self) -> float:
        """Like `aic`, with Schwarz's penalty of log n for each degree of freedom."""
        return self._compute_deviance() + float(np.log(self.nobs)) * self._model.total_edf

    @property
    def fittedvalues(self) -> Any:
        """The fitted quantiles, on the data's index, with NaN for dropped rows."""
        return self._get_fitted_frame()["fitted"].rename(None)

    @property
    def resid(self) -> Any:
        """The response minus `fittedvalues`."""
        return self._get_fitted_frame()["resid"].rename(None)

    @property
    def subsample(self) -> pd.DataFrame | None:
        """The distinct rows drawn, on the data's index, with `count` and `prob`. None for a full fit."""
        if self.model.distinct is None:
            return None
        table = self._cached_values.get("subsample")
        return pd.DataFrame(self._get_training_data("subsample").subsample if table is None else table).copy()

    @property
    def random_effects(self) -> pd.DataFrame:
        """A row for each level of each `re()` term: `term`, `level`, `estimate` and `se`."""
        labels = [
            term.label
            for term in self._model.design_info.terms
            if isinstance(term, RandomEffectTerm) and term.is_random
        ]
        tables = [self.beta(label).assign(term=label) for label in labels]
        return pd.concat(tables or [pd.DataFrame()], ignore_index=True).reindex(
            columns=["term", "level", "estimate", "se"]
        )

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance matrix of `params`."""
        root = self._model.fit.reparameterization.to_coefficients @ self._model.fit.covariance_root
        return pd.DataFrame(root @ root.T, index=self.model.exog_names, columns=self.model.exog_names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return confidence intervals for `params`, in the columns 0 and 1."""
        return self._tabulate_coefficients(alpha)[["lower", "upper"]].set_axis([0, 1], axis=1)

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for each scalar coefficient: `term`, `tau`, `estimate`, `se`, `lower`, `upper`, `pvalue`."""
        return intervals.tabulate_scalars(self._model, alpha)

    def beta(
        self, term: str | None = None, t: Any = None, alpha: float = 0.05, band: str = "pointwise"
    ) -> pd.DataFrame:
        """Return a coefficient curve or a smooth, in the columns `t`, `estimate`, `se`, `lower` and `upper`.

        Parameters
        ----------
        term : str, optional
            A label from `edf`. It may be left out when there is one curve.
        t : array_like, optional
            Where to evaluate. The default is the curve's grid.
        alpha : float
            One minus the confidence level.
        band : {"pointwise", "simultaneous"}
            A simultaneous band covers the whole curve at once.
        """
        return intervals.compute_band(self._model, self._model.find_term(term), t, alpha, band)

    def effect(self, curve: Any, term: str | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """Return ∫curve(t)β(t)dt, in the columns `estimate`, `se`, `lower`, `upper` and `pvalue`.

        `curve` is a function of t, readings on the fitted grid (a row for each curve), or a Series
        or DataFrame labelled by its own grid. A function is evaluated on the fitted grid.
        """
        return intervals.compute_effect(self._model, self._model.find_term(term), curve, alpha)

    def predict(self, new: Any = None, type: str = "response", *, exog: Any = None) -> Any:
        """Return the fitted quantile for each row of `new`, on its index, with NaN where an input is missing.

        With ``type="terms"``, return a column for each term's contribution. The default data is that
        of the fit, and `exog` is statsmodels' name for `new`.
        """
        if validate_choice("type", type, ("response", "terms")) == "terms":
            return prediction.predict_terms(self._model, self._select_data(new, exog))
        if new is None and exog is None:
            return self.fittedvalues
        return prediction.predict_quantiles([self._model], self._select_data(new, exog))[self.tau].rename(None)

    def get_prediction(self, new: Any = None, *, exog: Any = None) -> Prediction:
        """Like `predict`, with confidence intervals for the quantile in `.summary_frame()`."""
        return prediction.predict_with_errors(self._model, self._select_data(new, exog))

    def score(self, new: Any) -> float:
        """Return the mean check loss over the complete rows of `new`. Lower is better."""
        return float(prediction.compute_mean_losses([self._model], new)[0])

    def t_test(self, constraints: Any) -> Any:
        """Test each of some linear constraints, such as ``"age = 0.1"``, as statsmodels does."""
        return hypotheses.test_each_constraint(self._model, constraints)

    def wald_test(self, constraints: Any) -> Test:
        """Test linear constraints jointly, such as ``"age = 0, height = weight"``."""
        return hypotheses.test_joint_constraints(self._model, constraints)

    def test_curve(self, term: str | None = None, null: str = "zero") -> Test:
        """Test that a penalized term is ``"zero"``, ``"constant"`` or ``"linear"``."""
        return hypotheses.test_terms(self._model, {self._model.find_term(term).label: null})

    def required_r(self, width: float, term: str | None = None, alpha: float = 0.05) -> int:
        """Return the number of draws at which the pointwise band would have this mean width.

        It is for this fit's sampling method, or for ``"uniform"`` after a full fit.
        """
        return compute_required_draw_count(self._model, width, term, alpha)

    def update_formula(self, change: str) -> FQRResults:
        """Fit a changed formula, such as ``". ~ . + z"``, with the same data and options."""
        formula = update_formula_text(self.model.formula, change)
        return self._get_training_data("update_formula()").refit_model(self.cov_type, self.tau, formula)  # type: ignore[no-any-return]

    def summary(self, alpha: float = 0.05) -> Any:
        """Return a statsmodels `Summary`: print it, or use `.as_html()` or `.as_latex()`."""
        from fqreg.results.summary import build_summary

        return build_summary([self._model], [self.prsquared], alpha)

    def plot(
        self,
        term: str | None = None,
        ax: Any = None,
        alpha: float = 0.05,
        band: str = "pointwise",
        xlabel: str | None = None,
        ylabel: str | None = None,
        **line: Any,
    ) -> Figure:
        """Draw a term, or all of them, with its band. Further arguments style the line."""
        from fqreg.results.plots import plot_terms

        return plot_terms(self._model, term, ax, alpha, band, (xlabel, ylabel), line)

    def plot_predictions(self, variable: str, by: str | None = None, **options: Any) -> Figure:
        """Draw the quantile of y against one variable, as `FQRProcess.plot_predictions` does."""
        from fqreg.results.centile_chart import plot_predictions

        return plot_predictions([self._model], self._training_data, variable, by, **options)

    def reconstruct_curves(self, new: Any, term: str | None = None) -> Any:
        """Return the presmoothed curves of `new`, with a column for each point of the term's grid."""
        return reconstruct_curves(self._model, new, term)

    def plot_components(self, term: str | None = None) -> Figure:
        """Draw the mean and the leading eigenfunctions of a presmoothed curve, with their share of the variance."""
        from fqreg.results.plots import plot_components

        return plot_components(find_presmoothed_curve(self._model, term))

    def plot_diagnostics(self, new: Any = None) -> Figure:
        """Draw checks of calibration, residuals, basis sizes and sampling weights, on the fit's data or on `new`."""
        from fqreg.results.diagnostics import plot_diagnostics, read_held_out_rows

        if self._model.design_info.variables.censoring_sign:
            raise ValueError("A censored response has no residuals, so plot_diagnostics() does not support Surv().")
        if new is not None:
            return plot_diagnostics(self._model, read_held_out_rows(self._model, new), None)
        rows = self._get_training_data("plot_diagnostics()").sample_fitted_rows(self._model.fit)
        return plot_diagnostics(self._model, rows, self.subsample)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file that `fqreg.load` reads. It holds no training rows."""
        write_result(path, SavedResult([self._model], [self.prsquared], is_process=False))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle keeps the list of drawn rows and any fitted values in memory, but not the data."""
        cached_values = {**self._cached_values, "prsquared": self.prsquared}
        if self._training_data is not None:
            cached_values |= {"fitted": self._get_fitted_frame(), "subsample": self._training_data.subsample}
            if not isinstance(cached_values["fitted"], pd.DataFrame):
                del cached_values["fitted"]
        return FQRResults, (self._model, None, cached_values)

    def __repr__(self) -> str:
        return f"<FQRResults {self.model.formula!r}, tau={self.tau:g}, method={self.model.method!r}, n={self.nobs}>"

    def _repr_html_(self) -> str:
        return str(self.summary().as_html())

    def _tabulate_coefficients(self, alpha: float = 0.05) -> pd.DataFrame:
        table = intervals.compute_intervals(self._model, self._model.fit.reparameterization.to_coefficients, alpha)
        return pd.DataFrame(table, index=self.model.exog_names)

    def _compute_mean_check_loss(self) -> float:
        """Return the weighted mean over all rows, which for a subsample fit takes one pass."""
        if self._model.design_info.variables.censoring_sign:
            raise ValueError(
                "The check loss is undefined for a censored response, so aic and bic do not support Surv()."
            )
        total_loss = self._model.fit.check_loss
        if self.model.distinct is not None:
            total_loss = self._get_training_data("aic or bic").compute_full_data_loss(
                self._model.fit.coefficients, self.tau
            )
        return total_loss / self.model.total_weight

    def _compute_deviance(self) -> float:
        with np.errstate(divide="ignore"):
            return float(2 * self.nobs * (1 + np.log(self._compute_mean_check_loss() / (self.tau * (1 - self.tau)))))

    def _get_fitted_frame(self, standardized_rows: RowSource | None = None) -> Any:
        if "fitted" not in self._cached_values:
            training_data = self._get_training_data("fittedvalues or resid")
            self._cached_values["fitted"] = training_data.compute_fitted_frame(self._model, standardized_rows)
        return self._cached_values["fitted"]

    def _select_data(self, new: Any, exog: Any) -> Any:
        if new is not None and exog is not None:
            raise TypeError("Pass the new data once, as new or as exog.")
        data = exog if new is None else new
        return self._get_training_data("default data") if data is None else data

    def _get_training_data(self, requested: str) -> TrainingData:
        if self._training_data is None:
            raise ValueError(
                f"A loaded result has no training rows, so no {requested}. Use predict(data), or fit again."
            )
        return self._training_data
