"""Compare fits: by a test if they are nested, and otherwise by information criteria."""

from collections.abc import Iterable, Mapping
from typing import overload

import numpy as np
import pandas as pd

from fqreg.inference.hypothesis_tests import Test
from fqreg.results import hypotheses
from fqreg.results.process import FQRProcess
from fqreg.results.results import FQRResults


@overload
def anova(small: FQRResults | FQRProcess) -> pd.DataFrame: ...
@overload
def anova(small: FQRResults, large: FQRResults) -> Test: ...
def anova(small: FQRResults | FQRProcess, large: FQRResults | None = None) -> Test | pd.DataFrame:
    """Test each term of one fit, or the terms of a `large` fit that a `small` one lacks.

    With one fit, return a row for each term given the others: `tau`, `statistic`, `df` and `pvalue`.
    Two fits must be of one response on the same rows at one τ. Their terms are matched by name, and
    `x` in the smaller fit is nested in `s(x)`.

    Examples
    --------
    >>> import fqreg
    >>> data = fqreg.datasets.simulate(500, seed=0)
    >>> small, large = (fqreg.fqr(formula, data).fit() for formula in ["y ~ age", "y ~ age + f(X)"])
    >>> fqreg.anova(small, large).pvalue < 0.001
    True
    >>> list(fqreg.anova(large).index)
    ['age', 'X']
    """
    if isinstance(small, FQRResults) and isinstance(large, FQRResults):
        return hypotheses.test_nested_models(small._model, large._model)
    if large is not None:
        raise TypeError("anova needs two results at one tau. From a fit at several, pick one as in result[0.5].")
    labels, rows = [], []
    for result in _list_levels(small):
        for label, names in hypotheses.list_coefficient_groups(result._model).items():
            if hypotheses.is_testable(result._model, names[0]):
                test = hypotheses.test_terms(result._model, dict.fromkeys(names, "zero"))
                labels.append(label)
                rows.append([result.tau, test.statistic, test.df, test.pvalue])
    return pd.DataFrame(rows, pd.Index(labels, name="term"), ["tau", "statistic", "df", "pvalue"])


def compare_models(results: Iterable[FQRResults | FQRProcess] | Mapping[str, FQRResults | FQRProcess]) -> pd.DataFrame:
    """Return a row for each fit and τ: `formula`, `tau`, `nobs`, `edf`, `loss`, `aic` and `bic`.

    `loss` is the mean check loss. Fits to one data set that dropped different rows are refitted to
    the rows that all of them use. The index is the position in `results`, or the key of a mapping.

    Examples
    --------
    >>> import fqreg
    >>> data = fqreg.datasets.simulate(500, seed=0)
    >>> table = fqreg.compare_models([fqreg.fqr(each, data).fit() for each in ["y ~ age", "y ~ age + f(X)"]])
    >>> table.formula[table.aic.idxmin()]
    'y ~ age + f(X)'
    """
    named_results = results.items() if isinstance(results, Mapping) else enumerate(results)
    pairs = [(key, level) for key, result in named_results for level in _list_levels(result)]
    if not pairs:
        raise ValueError("compare_models needs at least one result.")
    keys, fits = [key for key, _ in pairs], _refit_to_common_rows([fit for _, fit in pairs])
    if len({tuple(fit.tau for key, fit in pairs if key == each) for each in keys}) > 1:
        raise ValueError("compare_models needs fits at the same tau: the check loss has another scale at each level.")
    for fit in fits[1:]:
        hypotheses.validate_same_rows(fits[0]._model, fit._model, "compare_models")
    rows = [
        [fit.model.formula, fit.tau, fit.nobs, fit._model.total_edf, fit._compute_mean_check_loss(), fit.aic, fit.bic]
        for fit in fits
    ]
    return pd.DataFrame(rows, keys, ["formula", "tau", "nobs", "edf", "loss", "aic", "bic"])


def _list_levels(result: FQRResults | FQRProcess) -> list[FQRResults]:
    if not isinstance(result, FQRResults | FQRProcess):
        raise TypeError(f"Expected the result of fqr(...).fit(), not {type(result).__name__}.")
    return result._results if isinstance(result, FQRProcess) else [result]


def _refit_to_common_rows(fits: list[FQRResults]) -> list[FQRResults]:
    """Fits without their data, or to data of different lengths, are returned as they are."""
    training_data = [fit._training_data for fit in fits if fit._training_data is not None]
    masks = [each.find_usable_rows() for each in training_data]
    if len(masks) < len(fits) or len(set(map(len, masks))) > 1:
        return fits
    is_common = np.all(masks, axis=0)
    return [
        fit if np.array_equal(mask, is_common) else each.refit_model(fit.cov_type, fit.tau, subset=is_common)
        for fit, each, mask in zip(fits, training_data, masks, strict=True)
    ]
