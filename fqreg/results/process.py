"""The result of a fit at several τ."""

# pandas' generic types cannot be subscripted at run time, when `inspect` or cloudpickle reads annotations.
from __future__ import annotations

from collections.abc import Callable, Iterator
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from fqreg.estimation.score_sums import ScoreCovariance
from fqreg.formula.parser import update_formula_text
from fqreg.inference.hypothesis_tests import Test
from fqreg.numerics.blas import limit_blas_threads
from fqreg.results import hypotheses, prediction
from fqreg.results.conformal import apply_margins, calibrate_by_cross_validation, calibrate_on_data
from fqreg.results.results import FQRResults
from fqreg.serialization.files import write_result
from fqreg.serialization.schema import SavedResult
from fqreg.validation import TAU_TOLERANCE, validate_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SINGLE_LEVEL_NAMES = {name for name in vars(FQRResults) if not name.startswith("_")}


class FQRProcess:
    """Fits at several τ to the same rows. ``result[0.25]`` is the `FQRResults` at one of them.

    Attributes
    ----------
    taus : tuple of float
        The levels, ascending. Iterating over the result gives them.
    params, bse, pvalues, lam, edf : DataFrame
        A column for each τ.
    aic, bic : Series
        A value for each τ.
    nobs, seed, subsample
        As in `FQRResults`, and shared by every τ.

    Examples
    --------
    >>> import fqreg
    >>> data = fqreg.datasets.simulate(500, seed=0)
    >>> process = fqreg.fqr("y ~ f(X) + age", data, tau=[0.1, 0.5, 0.9]).fit()
    >>> process.predict(data).shape
    (500, 3)
    """

    def __init__(
        self, results: list[FQRResults], joint_covariance: Callable[[], ScoreCovariance] | ScoreCovariance | None
    ) -> None:
        """`joint_covariance` is the score covariance across the levels with inference, or computes it."""
        self._results, self._joint_covariance = results, joint_covariance
        self._interval_margins: tuple[float, float] | None = None
        self._models = [result._model for result in results]
        self.taus = tuple(result.tau for result in results)
        self.model, self.nobs, self.seed = self._models[0].specification, results[0].nobs, results[0].seed

    def __getitem__(self, tau: float) -> FQRResults:
        for result in self._results:
            if abs(result.tau - tau) <= TAU_TOLERANCE:
                return result
        raise KeyError(f"tau={tau!r} was not fitted. The levels are {', '.join(f'{tau:g}' for tau in self.taus)}.")

    def __getattr__(self, name: str) -> Any:
        hint = (
            f" It belongs to one level, as in result[{self.taus[0]:g}].{name}." if name in _SINGLE_LEVEL_NAMES else ""
        )
        raise AttributeError(f"FQRProcess has no attribute {name!r}.{hint}")

    def __iter__(self) -> Iterator[float]:
        return iter(self.taus)

    def __len__(self) -> int:
        return len(self.taus)

    @property
    def params(self) -> pd.DataFrame:
        return self._join_columns("params")

    @property
    def bse(self) -> pd.DataFrame:
        return self._join_columns("bse")

    @property
    def pvalues(self) -> pd.DataFrame:
        return self._join_columns("pvalues")

    @property
    def lam(self) -> pd.DataFrame:
        return self._join_columns("lam")

    @property
    def edf(self) -> pd.DataFrame:
        return self._join_columns("edf")

    @property
    def aic(self) -> pd.Series[float]:
        return pd.Series([result.aic for result in self._results], pd.Index(self.taus, name="tau"))

    @property
    def bic(self) -> pd.Series[float]:
        return pd.Series([result.bic for result in self._results], pd.Index(self.taus, name="tau"))

    @property
    def subsample(self) -> pd.DataFrame | None:
        return self._results[0].subsample

    @property
    def random_effects(self) -> pd.DataFrame:
        return self._stack_rows(lambda result: result.random_effects).reset_index(drop=True)

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for each scalar coefficient and τ, as `FQRResults.to_frame` does."""
        return pd.concat([result.to_frame(alpha) for result in self._results], ignore_index=True)

    def beta(
        self, term: str | None = None, t: Any = None, alpha: float = 0.05, band: str = "pointwise"
    ) -> pd.DataFrame:
        """Return `FQRResults.beta` at every level, with a `tau` column."""
        return self._stack_rows(lambda result: result.beta(term, t, alpha, band)).reset_index(drop=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `FQRResults.conf_int` at every level, with a `tau` column."""
        return self._stack_rows(lambda result: result.conf_int(alpha))

    def score(self, new: Any) -> pd.DataFrame:
        """Return the mean check loss of `predict` over the complete rows of `new`, in the columns `tau` and `score`."""
        return pd.DataFrame({"tau": self.taus, "score": prediction.compute_mean_losses(self._models, new)})

    def predict(self, new: Any = None, *, exog: Any = None) -> Any:
        """Return a column of quantiles for each τ, sorted within each row so that they never cross."""
        return prediction.predict_quantiles(self._models, self._results[0]._select_data(new, exog))

    def predict_interval(self, new: Any, calibration: Any = None) -> Any:
        """Return `lower` and `upper` for y, with a coverage equal to the difference of the outermost levels.

        The quantiles are conformalized on the `calibration` data or, by default, by cross-validation
        within the training rows.
        """
        if len(self) < 2:
            raise ValueError("predict_interval needs at least two values of tau.")
        outer_models = [self._models[0], self._models[-1]]
        if calibration is not None:
            margins = calibrate_on_data(outer_models, calibration)
        else:
            if self._interval_margins is None:
                training_data = self._results[0]._get_training_data("cross-validation; pass calibration=")
                self._interval_margins = calibrate_by_cross_validation(outer_models, training_data)
            margins = self._interval_margins
        return apply_margins(prediction.predict_quantiles(outer_models, new), margins)

    def test_equal(self, term: str | None = None) -> Test:
        """Test that a term is the same at every τ that has inference.

        `term` is a scalar's name, a factor such as ``"C(g)"``, or a penalized term's label. By default
        everything but the intercept is tested, as in R's ``anova.rq``.
        """
        return hypotheses.test_equality(self._models, self._get_joint_covariance(), term)

    def update_formula(self, change: str) -> FQRProcess:
        """Fit a changed formula, such as ``". ~ . + z"``, with the same data and options."""
        training_data = self._results[0]._get_training_data("update_formula()")
        formula = update_formula_text(self.model.formula, change)
        process: FQRProcess = training_data.refit_model(self.model.cov_type, self.taus, formula)
        return process

    def summary(self, alpha: float = 0.05) -> Any:
        """Return a statsmodels `Summary` with a row for each term at each τ."""
        from fqreg.results.summary import build_summary

        return build_summary(self._models, [result.prsquared for result in self._results], alpha)

    def plot(
        self,
        term: str | None = None,
        ax: Any = None,
        alpha: float = 0.05,
        band: str | None = "pointwise",
        xlabel: str | None = None,
        ylabel: str | None = None,
        kind: str = "lines",
    ) -> Figure:
        """Draw each scalar against τ, and each curve with a band at every τ; or only `term`.

        With ``kind="map"``, a curve is a map of β(t, τ), hatched where its band excludes zero.
        """
        from fqreg.results.plots import plot_process

        return plot_process(
            self._models,
            term,
            ax,
            alpha,
            band,
            (xlabel, ylabel),
            validate_choice("kind", kind, ("lines", "map")) == "map",
        )

    def plot_predictions(self, variable: str, by: str | None = None, **options: Any) -> Figure:
        """Draw a centile chart: the quantiles of y against `variable`, with bands and the data.

        The other terms are held at their means over the rows, and random effects at zero. `by` names a
        factor with a panel for each level. The options are `alpha`, `ax`, `xlabel` and `ylabel`, and
        `data` for a loaded result.
        """
        from fqreg.results.centile_chart import plot_predictions

        return plot_predictions(self._models, self._results[0]._training_data, variable, by, **options)

    def reconstruct_curves(self, new: Any, term: str | None = None) -> Any:
        """As in `FQRResults`; every τ shares the components."""
        return self._results[0].reconstruct_curves(new, term)

    def plot_components(self, term: str | None = None) -> Figure:
        """As in `FQRResults`; every τ shares the components."""
        return self._results[0].plot_components(term)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file that `fqreg.load` reads. It holds no training rows."""
        pseudo_r_squared = [result.prsquared for result in self._results]
        write_result(path, SavedResult(self._models, pseudo_r_squared, True, self._get_joint_covariance()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FQRProcess, (self._results, self._get_joint_covariance())

    def __repr__(self) -> str:
        return f"<FQRProcess {self.model.formula!r}, {len(self)} levels of tau, n={self.nobs}>"

    def _repr_html_(self) -> str:
        return str(self.summary().as_html())

    def _join_columns(self, name: str) -> pd.DataFrame:
        return pd.DataFrame({result.tau: getattr(result, name) for result in self._results}).rename_axis(columns="tau")

    def _stack_rows(self, tabulate: Callable[[FQRResults], pd.DataFrame]) -> pd.DataFrame:
        table = pd.concat([tabulate(result).assign(tau=result.tau) for result in self._results])
        return table[["tau", *table.columns[:-1]]]

    @limit_blas_threads()
    def _get_joint_covariance(self) -> ScoreCovariance | None:
        if callable(self._joint_covariance):
            self._results[0]._get_training_data("test_equal()").design.validate_unchanged()
            self._joint_covariance = self._joint_covariance()
        return self._joint_covariance
