"""`fqr`: validate the arguments, read the data, and run the pipeline."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict, Unpack, cast, overload

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fqreg.data.data_source import copy_shallowly
from fqreg.design.builder import build_design
from fqreg.design.design import Design
from fqreg.estimation.fitting import LOSS_ESTIMATORS
from fqreg.formula.namespaces import Namespace, resolve_namespace
from fqreg.inference.covariance import COVARIANCE_ESTIMATORS
from fqreg.numerics.blas import limit_blas_threads
from fqreg.pipeline import FitOptions, PriorSample, fit_model, validate_combination
from fqreg.presampling import Subsample, recover_sample
from fqreg.results.process import FQRProcess
from fqreg.results.results import FQRResults
from fqreg.results.training_data import TrainingData
from fqreg.rows.progress import report_stage, show_progress
from fqreg.sampling.draw_count import resolve_draw_count
from fqreg.sampling.samplers import SAMPLERS
from fqreg.validation import resolve_seed, validate_choice, validate_flag, validate_taus


class InferenceWarning(UserWarning):
    """The estimates are exact, but the data support no standard error for them."""


class _Keywords(TypedDict, total=False):
    r: int | None
    seed: int | np.random.Generator | None
    loss: str
    weights: Any
    freq_weights: Any
    groups: Any
    strata: Any
    time: Any
    subset: Any
    select: bool
    missing: str
    sample: Subsample | None
    namespace: Mapping[str, Any] | None


type _Levels = Sequence[float] | NDArray[Any] | pd.Series[float]


@overload
def fqr(
    formula: str, data: Any, tau: float = ..., method: str = ..., **options: Unpack[_Keywords]
) -> FQR[FQRResults]: ...
@overload
def fqr(formula: str, data: Any, tau: _Levels, method: str = ..., **options: Unpack[_Keywords]) -> FQR[FQRProcess]: ...
def fqr(
    formula: str,
    data: Any,
    tau: Any = 0.5,
    method: str = "full",
    *,
    r: int | None = None,
    seed: int | np.random.Generator | None = None,
    loss: str = "check",
    weights: Any = None,
    freq_weights: Any = None,
    groups: Any = None,
    strata: Any = None,
    time: Any = None,
    subset: Any = None,
    select: bool = False,
    missing: str = "drop",
    sample: Subsample | None = None,
    namespace: Mapping[str, Any] | None = None,
) -> FQR[Any]:
    """Set up a quantile regression on curves and scalars. Call `.fit()` on the result.

    Parameters
    ----------
    formula : str
        An R-style formula, with ``f(X)`` for a curve and ``s(x)`` for a smooth of a scalar.
    data : DataFrame or dict
        The variables. It is never modified.
    tau : float or sequence of float
        The quantile level or levels, in (0, 1).
    method : {"full", "uniform", "optL", "optA", "adaptive"}
        Fit every row, or a subsample drawn with these probabilities.
    r : int, optional
        The number of draws; by default 50 for each coefficient, and more for an extreme τ. When
        ``r >= n``, or with ``method="full"``, every row is fitted once.
    seed : int or numpy.random.Generator, optional
        Repeats the draws. Without it, one is chosen and stored in the result's `seed`.
    loss : {"check", "smooth", "composite", "jitter"}
        The exact check loss, as in R's ``rq``; a smoothed loss; a loss that shares information
        between quantiles; or the check loss averaged over rounding noise, for counts and scores.
    weights : str or array_like, optional
        Multiply each row's loss, as sampling weights do. Their scale does not matter unless λ is fixed.
    freq_weights : str or array_like, optional
        The number of times that each row occurs.
    groups : str or array_like, optional
        Clusters of dependent rows, such as subjects or a survey's primary sampling units.
    strata : str or array_like, optional
        Survey strata, within which `groups` are labelled.
    time : str, array_like or False, optional
        Dates or times, to allow for serial correlation. The default is the index if it holds dates
        or periods, and the row order in a formula with ``lag()``. False means independent rows.
    subset : str or array_like, optional
        The rows to fit: a boolean array, or an expression such as ``"age > 50"``.
    select : bool
        Also penalize each term's null space, so that a whole term can shrink to zero.
    missing : {"drop", "raise"}
        What to do with incomplete rows.
    sample : Subsample, optional
        Rows drawn earlier by `fqreg.subsample`. It sets the method and r.
    namespace : mapping, optional
        Where the formula finds functions and constants, in place of the caller's variables.

    Examples
    --------
    >>> import fqreg
    >>> data = fqreg.datasets.simulate(n=20_000, seed=0)
    >>> result = fqreg.fqr("y ~ f(X) + age", data, tau=0.25, method="optL", seed=1).fit()
    >>> round(float(result.params["age"]), 2)
    0.02
    """
    taus, method = validate_taus(tau), validate_choice("method", method, ("full", *SAMPLERS))
    options = FitOptions(taus, method, r, resolve_seed(seed), validate_choice("loss", loss, LOSS_ESTIMATORS))
    missing = validate_choice("missing", missing, ("drop", "raise"))
    if sample is not None:
        if not isinstance(sample, Subsample):
            raise TypeError(f"sample must come from fqreg.subsample(), not be a {type(sample).__name__}.")
        if method not in ("full", sample.method) or r not in (None, sample.r):
            raise ValueError(f"sample was drawn with method={sample.method!r} and r={sample.r}. Leave those two out.")
    roles = {
        "weights": weights,
        "freq_weights": freq_weights,
        "groups": groups,
        "strata": strata,
        "time": time,
        "subset": subset,
    }
    call = ModelCall(
        formula, copy_shallowly(data), options, roles, validate_flag("select", select), sample, np.ndim(tau) > 0
    )
    return call.build_model(resolve_namespace(namespace), allows_missing=missing == "drop")


@dataclass(frozen=True)
class ModelCall:
    """The arguments of `fqr`, from which a changed model can be built. `variables` are those that it has used."""

    formula: str
    data: Any
    options: FitOptions
    role_values: dict[str, Any]
    select: bool
    sample: Subsample | None
    is_process: bool
    variables: Mapping[str, Any] | None = None

    def build_model(self, caller: Mapping[str, Any], allows_missing: bool = True) -> FQR[Any]:
        caller, options, sample = Namespace(self.variables or {}, caller), self.options, self.sample
        with limit_blas_threads(), show_progress("auto"):
            report_stage("reading")
            design = build_design(
                self.formula,
                self.data,
                caller,
                self.role_values,
                requires_response=sample is None,
                penalizes_null_spaces=self.select,
                is_subsampled=options.method != "full",
                allows_absorption=options.loss == "check" and options.method == "full" and sample is None,
            )
        if not allows_missing and design.summary.missing_counts:
            counts = ", ".join(f"{count} in {name!r}" for name, count in design.summary.missing_counts.items())
            raise ValueError(f"missing='raise', and there are missing values: {counts}.")
        if sample is not None:
            prior_sample = PriorSample(recover_sample(design, sample), sample.nobs, sample.seed)
            options = replace(options, method=sample.method, draw_count=sample.r, prior_sample=prior_sample)
        else:
            draw_count = resolve_draw_count(
                options.draw_count, design.info.structure, options.taus, design.summary.nobs
            )
            options = replace(options, draw_count=None if options.method == "full" else draw_count)
        validate_combination(design, options)
        subset = self.role_values["subset"]
        names = set(re.findall(r"\w+", f"{self.formula} {subset if isinstance(subset, str) else ''}"))
        variables = {name: caller[name] for name in names if name in caller}
        return FQR(design, options, replace(self, formula=design.formula, variables=variables))

    def refit_model(
        self, cov_type: str | None, taus: Sequence[float] | float, formula: str | None = None, subset: Any = None
    ) -> Any:
        """Fit again at `taus`, with another `formula`, or on the rows of the boolean array `subset`.

        Without a `cov_type`, the cheapest covariance is computed.
        """
        cov_type = cov_type or ("corrected" if self.options.loss == "composite" else "asymptotic")
        role_values = self.role_values if subset is None else {**self.role_values, "subset": subset}
        options = replace(self.options, taus=validate_taus(taus))
        call = replace(
            self,
            formula=formula or self.formula,
            options=options,
            role_values=role_values,
            is_process=np.ndim(taus) > 0,
        )
        return call.build_model(resolve_namespace()).fit(cov_type, progress=False)


class FQR[Result: (FQRResults, FQRProcess)]:
    """A model whose data has been read and validated, as returned by `fqr`."""

    def __init__(self, design: Design, options: FitOptions, call: ModelCall) -> None:
        self._design, self._options, self._call = design, options, call

    def fit(self, cov_type: str = "corrected", progress: bool | str = "auto") -> Result:
        """Fit the model.

        Parameters
        ----------
        cov_type : {"corrected", "asymptotic", "bootstrap"}
            The sandwich plus the error from smoothing; the sandwich alone, which is the paper's
            Theorem 3; or 200 refits under random weights plus the error from smoothing.
        progress : bool or "auto"
            By default a bar appears after two seconds, in terminals and notebooks only.

        Returns
        -------
        FQRResults or FQRProcess
            The latter if `tau` was a sequence.
        """
        cov_type = validate_choice("cov_type", cov_type, COVARIANCE_ESTIMATORS)
        if cov_type != "corrected" and self._options.loss == "composite":
            raise ValueError(f"loss='composite' does not support cov_type={cov_type!r}. Use the default.")
        if progress not in (True, False, "auto"):
            raise ValueError(f"progress must be True, False or 'auto'; got {progress!r}.")
        with limit_blas_threads(), show_progress(progress):
            output = fit_model(self._design, self._options, cov_type)
            has_all_responses = self._call.sample is None
            training_data = TrainingData(
                output.design, output.rows, output.subsample, has_all_responses, self._call.refit_model
            )
            results = [FQRResults(model, training_data) for model in output.models]
            # A single full fit reads its fitted values now, before the caller can change an array.
            if output.subsample is None and not self._call.is_process:
                results[0]._get_fitted_frame(output.standardized_rows)
        for result in results:
            if result.no_inference:
                message = f"No standard errors, bands or tests at tau={result.tau:g}: {result.no_inference}."
                warnings.warn(message, InferenceWarning, stacklevel=2)
        return cast(
            "Result", FQRProcess(results, output.compute_joint_covariance) if self._call.is_process else results[0]
        )

    def __repr__(self) -> str:
        return f"<FQR {self._design.formula!r}, method={self._options.method!r}; call .fit()>"
