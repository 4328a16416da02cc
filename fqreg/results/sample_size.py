"""The number of draws that a band of a given width needs."""

from functools import cache

import numpy as np

from fqreg.estimation.posterior import PriorMixture
from fqreg.fitted_model import FittedModel
from fqreg.inference.covariance import COVARIANCE_ESTIMATORS
from fqreg.inference.sample_size import predict_standard_errors
from fqreg.numerics.arrays import Array
from fqreg.numerics.blas import limit_blas_threads
from fqreg.results.intervals import compute_critical_value, compute_intervals
from fqreg.validation import is_number

_MIN_TAIL_DRAW_COUNT = 10


@limit_blas_threads()
def compute_required_draw_count(model: FittedModel, width: float, label: str | None, alpha: float) -> int:
    from scipy.optimize import brentq

    if not (is_number(width) and 0 < width < np.inf):
        raise ValueError(f"width must be a positive number; got {width!r}.")
    fit, variances, nobs = model.fit, model.variance_decomposition, model.specification.nobs
    if fit.no_inference_reason:
        raise ValueError(f"This fit has no band to scale from: {fit.no_inference_reason}.")
    term, structure = model.find_term(label), model.design_info.structure
    contrasts = model.build_contrasts(term, term.evaluate_functions(term.get_default_grid()))
    priors = PriorMixture.from_structure(structure, fit.reparameterization, is_subsample=True)
    includes_bias = COVARIANCE_ESTIMATORS[model.specification.cov_type].includes_smoothing_bias

    def predict_mean_error(score_covariance: Array) -> float:
        errors = predict_standard_errors(fit.approximation, score_covariance, contrasts, priors, includes_bias)
        return float(errors.mean())

    current_width = 2 * compute_critical_value(alpha) * compute_intervals(model, contrasts, alpha)["se"].mean()
    calibration = float(current_width / predict_mean_error(fit.approximation.score_covariance))

    @cache
    def predict_width(draw_count: float) -> float:
        return calibration * predict_mean_error(
            variances.full_data_covariance + variances.sampling_covariance / draw_count
        )

    if (min_width := predict_width(np.inf)) > width * (1 + 1e-9):
        raise ValueError(f"n = {nobs} is too small for a width of {width:g}: all the rows give about {min_width:.3g}.")
    min_count = min(nobs, int(max(_MIN_TAIL_DRAW_COUNT, 2 * structure.unpenalized_count) / min(fit.tau, 1 - fit.tau)))
    if predict_width(nobs) >= width:
        return nobs
    if predict_width(min_count) <= width:
        return min_count
    log_count = brentq(
        lambda log_count: predict_width(np.exp(log_count)) - width, np.log(min_count), np.log(nobs), xtol=1e-2
    )
    return int(np.ceil(np.exp(log_count)))
