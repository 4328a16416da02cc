"""Quantile regression on curves, with R-style formulas and optimal subsampling."""

from fqreg import datasets
from fqreg.cross_validation import cross_validate
from fqreg.data.irregular_curves import collect_curves
from fqreg.data.pivot import pivot_curves
from fqreg.inference.hypothesis_tests import Test
from fqreg.model import FQR, InferenceWarning, fqr
from fqreg.presampling import Subsample, subsample
from fqreg.results.comparison import anova, compare_models
from fqreg.results.loading import load
from fqreg.results.prediction import Prediction
from fqreg.results.process import FQRProcess
from fqreg.results.results import FQRResults
from fqreg.solvers.errors import ConvergenceError
from fqreg.version import __version__

__all__ = [
    "FQR",
    "ConvergenceError",
    "FQRProcess",
    "FQRResults",
    "InferenceWarning",
    "Prediction",
    "Subsample",
    "Test",
    "__version__",
    "anova",
    "collect_curves",
    "compare_models",
    "cross_validate",
    "datasets",
    "fqr",
    "load",
    "pivot_curves",
    "subsample",
]
