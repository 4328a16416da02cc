"""Standard errors predicted for another number of draws."""

from dataclasses import dataclass, replace

import numpy as np

from fqreg.estimation.posterior import PriorMixture
from fqreg.estimation.quadratic_approximation import QuadraticApproximation
from fqreg.estimation.quantile_estimate import QuantileEstimate
from fqreg.estimation.reml import select_lambdas
from fqreg.estimation.score_covariance import estimate_score_covariance
from fqreg.inference.smoothing_bias import compute_squared_bias
from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import compute_cholesky_factor, compute_matrix_root
from fqreg.rows.weighted_sampling import RowSample
from fqreg.solvers.problem import StandardizedProblem

# The widths of single fits vary by about a third, so their mean has a relative error of about 10%.
_SIMULATED_FIT_COUNT = 10


@dataclass(frozen=True)
class VarianceDecomposition:
    """With r draws, the score covariance M is `full_data_covariance` + `sampling_covariance` / r."""

    full_data_covariance: Array
    sampling_covariance: Array


def decompose_variance(
    problem: StandardizedProblem, estimate: QuantileEstimate, sample: RowSample | None, data_frequencies: Array | None
) -> VarianceDecomposition:
    """`data_frequencies` are the drawn rows' frequency weights. A full fit is decomposed for uniform sampling."""
    fit, block = estimate.fit, problem.bounded.pilot_sample
    tau, score_covariance = fit.loss.tau, fit.approximation.score_covariance
    if sample is None or data_frequencies is None or fit.expansion is None:
        return VarianceDecomposition(
            score_covariance, tau * (1 - tau) * block.weights.sum() * problem.bounded.pilot_gram
        )
    # E wᵢ² = 1/(rπᵢ) + 1, whose first part is due to sampling. Draws are independent even if rows are clustered.
    variance_ratios = 1 + sample.total_draw_count * sample.probabilities / data_frequencies
    draws = problem.replace_rows(replace(block.drop_dependence(), frequencies=block.frequencies * variance_ratios))
    sampling_part = estimate_score_covariance(
        draws, [fit.expansion], [fit.approximation.penalty_diagonal]
    ).build_matrix()
    return VarianceDecomposition(score_covariance - sampling_part, sample.total_draw_count * sampling_part)


def predict_standard_errors(
    approximation: QuadraticApproximation,
    score_covariance: Array,
    contrasts: Array,
    priors: PriorMixture,
    includes_bias: bool,
) -> Array:
    """Return the expected standard errors of `contrasts` @ u in a fit with another `score_covariance`.

    The λ and the posterior depend on the data, so they are recomputed on a few simulated fits about the current one.
    """
    is_automatic, predicted = (
        priors.structure.is_lambda_automatic,
        replace(approximation, score_covariance=score_covariance),
    )
    dispersion_ratios = predicted.compute_dispersions() / approximation.compute_dispersions()
    predicted = replace(predicted, lambdas=predicted.lambdas * np.where(is_automatic, dispersion_ratios, 1))
    noise = np.random.default_rng(0).standard_normal((_SIMULATED_FIT_COUNT, len(score_covariance)))
    statistics = approximation.loss_hessian @ approximation.coefficients + noise @ compute_cholesky_factor(
        score_covariance
    )
    errors = []
    for statistic in statistics:
        simulated = select_lambdas(
            replace(predicted, coefficients=predicted.inverse_hessian @ statistic), is_automatic, np.inf
        )
        covariance = simulated.compute_sandwich_covariance()
        if includes_bias:
            covariance += compute_squared_bias(simulated, priors.compute_second_moment(simulated))
        errors.append(np.linalg.norm(contrasts @ compute_matrix_root(covariance), axis=1))
    return np.asarray(np.mean(errors, axis=0))
