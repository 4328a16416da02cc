"""The held-out check loss and calibration of a model."""

from typing import Any

import numpy as np
import pandas as pd

from fqreg.model import fqr
from fqreg.numerics.loss_functions import compute_check_loss
from fqreg.results.folds import evaluate_folds
from fqreg.validation import resolve_seed, validate_integer, validate_taus

MAX_FOLD_COUNT = 1000


def cross_validate(
    formula: str,
    data: Any,
    tau: Any = 0.5,
    folds: int = 5,
    seed: int | np.random.Generator | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Return a row for each fold and τ: `fold`, `tau`, the held-out mean check `loss`, and `coverage`.

    `coverage` is the fraction of held-out responses at or below the predicted quantile, which should be τ.
    Folds keep `groups` together. With a `time` they are consecutive periods, each predicted from all
    earlier ones. Knots, components and λ are learned within each fold. The other `options` are those of `fqr`.

    Examples
    --------
    >>> import fqreg
    >>> table = fqreg.cross_validate("y ~ f(X) + age", fqreg.datasets.simulate(500, seed=0), 0.9, seed=0)
    >>> bool(0.85 < table.coverage.mean() < 0.95)
    True
    """
    taus, seed = validate_taus(tau), resolve_seed(seed)
    fold_count = validate_integer("folds", folds, 2, MAX_FOLD_COUNT)
    if options.get("sample") is not None:
        raise ValueError("cross_validate does not support sample=, whose rows are all needed in each fit.")
    model = fqr(formula, data, list(taus), seed=seed, **options)
    rows = []
    for index, fold in enumerate(
        evaluate_folds(model._design, model._call.refit_model, taus, fold_count, seed, goes_forward=True)
    ):
        for level, residuals in zip(taus, fold.residuals.T, strict=True):
            means = (
                np.average(values, weights=fold.weights)
                for values in (compute_check_loss(residuals, level), residuals <= 0)
            )
            rows.append([index, level, *means])
    return pd.DataFrame(rows, columns=["fold", "tau", "loss", "coverage"])
