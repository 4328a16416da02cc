"""Wald tests that penalized and unpenalized coefficients are zero, or equal at several τ.

A test at the selected λ rejects too often, since λ is small exactly when noise resembles signal. The tested terms
are therefore smoothed to a few fixed edf, at which the null distribution is known.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.linalg import solve_triangular
from scipy.special import fdtrc, ndtri

from fqreg.estimation.penalty_path import PenaltyPath
from fqreg.estimation.quadratic_approximation import QuadraticApproximation
from fqreg.estimation.reml import find_lambda_for_edf
from fqreg.estimation.score_sums import ScoreCovariance
from fqreg.inference.quantile_fit import QuantileFit
from fqreg.numerics.arrays import Array
from fqreg.numerics.blas import limit_blas_threads
from fqreg.numerics.linalg import compute_cholesky_factor

# Alternatives from nearly linear to rough, in steps of a factor of three to four.
_REFERENCE_EDFS = (1.0, 4.0, 12.0)
# The fraction of the untested terms' prior squared bias that is added to the covariance; set by simulation.
_NUISANCE_BIAS_FRACTION = 0.4
# Neighboring levels carry nearly the same information, so further contrasts across τ only cost power and time.
_MAX_LEVEL_CONTRAST_COUNT = 8
# A path from a λ this far below its target loses at most six digits. A smaller λ is raised by a new factorization.
_MIN_START_RATIO = 1e-6


@dataclass(frozen=True)
class Test:
    """The outcome of a test.

    Attributes
    ----------
    statistic, df : float
        A statistic that is about χ² with `df` degrees of freedom under the null. For a test on
        curves, they are those of the degree of smoothing with the smallest p-value.
    pvalue : float
        NaN where the fit supports no inference.
    hypothesis : str
        The null, in words.
    smoothing_count : int
        The number of degrees of smoothing that `pvalue` is adjusted for, by Simes' rule.
    """

    statistic: float
    df: float
    pvalue: float
    hypothesis: str = ""
    smoothing_count: int = 1

    def __str__(self) -> str:
        note = f" (adjusted for {self.smoothing_count} degrees of smoothing)" * (self.smoothing_count > 1)
        values = f"chi2 = {self.statistic:.4g}, df = {self.df:.3g}, p-value = {self.pvalue:.3g}"
        return f"H0: {self.hypothesis}\n{values}{note}"


@limit_blas_threads()
def run_wald_test(
    fits: Sequence[QuantileFit],
    score_covariance: ScoreCovariance,
    unpenalized_indices: Sequence[int],
    penalty_indices: Sequence[int],
) -> Test:
    """Test some unpenalized directions and all directions under some penalties.

    With one fit the null is that they are zero. With several, whose joint M is `score_covariance`, it is that they
    are equal in all. The tests at each reference edf are combined by Simes' (1986) rule.
    """
    reparameterization = fits[0].reparameterization
    penalty_indices = [index for index in penalty_indices if reparameterization.penalty_diagonals[index].any()]
    is_tested = reparameterization.penalty_diagonals[penalty_indices].sum(axis=0) > 0
    unpenalized_rows = np.linalg.qr((reparameterization.to_unpenalized[list(unpenalized_indices)] * ~is_tested).T)[0].T
    selection = np.vstack([unpenalized_rows, np.eye(len(is_tested))[is_tested]])
    edfs = _REFERENCE_EDFS if penalty_indices else _REFERENCE_EDFS[:1]
    paths = []
    for approximation in (fit.approximation for fit in fits):
        lambdas = _find_reference_lambdas(approximation, penalty_indices, edfs[-1])
        start = approximation.update_lambdas(np.maximum(approximation.lambdas, _MIN_START_RATIO * lambdas))
        paths.append(PenaltyPath(start, np.flatnonzero(is_tested), selection))
    tests = [_test_at_edf(fits, paths, score_covariance, penalty_indices, edf) for edf in edfs]
    tests.sort(key=lambda test: test.pvalue)
    pvalue = min(test.pvalue * len(tests) / rank for rank, test in enumerate(tests, start=1))
    return replace(tests[0], pvalue=pvalue, smoothing_count=len(tests))


def _find_reference_lambdas(approximation: QuadraticApproximation, penalty_indices: list[int], edf: float) -> Array:
    lambdas, hessian_diagonal = approximation.lambdas.copy(), np.diag(approximation.loss_hessian)
    for index in penalty_indices:
        lambdas[index] = find_lambda_for_edf(hessian_diagonal, approximation.penalty_diagonals[index], edf)
    return lambdas


def _test_at_edf(
    fits: Sequence[QuantileFit],
    paths: Sequence[PenaltyPath],
    score_covariance: ScoreCovariance,
    penalty_indices: list[int],
    edf: float,
) -> Test:
    is_across_levels = len(fits) > 1
    # Across τ only the departures from the mean estimate are smoothed, and the other terms' biases cancel.
    shrinkage_target = np.mean([fit.approximation.coefficients for fit in fits], axis=0) * is_across_levels
    nuisance_fraction = 0 if is_across_levels else _NUISANCE_BIAS_FRACTION
    estimates, influences, nuisance_biases, tested_biases = [], [], [], []
    for fit, path in zip(fits, paths, strict=True):
        diagonals = fit.approximation.penalty_diagonals
        lambdas = _find_reference_lambdas(fit.approximation, penalty_indices, edf)
        estimate, influence, dispersions = path.evaluate_fit(lambdas)
        precisions = (dispersions * lambdas)[:, None] * diagonals
        target_gradient = lambdas[penalty_indices] @ diagonals[penalty_indices] * shrinkage_target
        estimates.append(estimate + influence @ target_gradient)
        influences.append(influence)
        tested_biases.append(influence * precisions[penalty_indices].sum(axis=0) @ influence.T)
        nuisance_precision = np.delete(precisions, penalty_indices, axis=0).sum(axis=0)
        nuisance_biases.append(influence * nuisance_precision @ influence.T * nuisance_fraction)

    taus = np.array([fit.tau for fit in fits])
    contrasts = _build_level_contrasts(taus)

    row_count = len(contrasts) * len(influences[0])

    def combine_levels(blocks: list[Array]) -> Array:
        combined = np.tensordot(contrasts[:, None] * contrasts, blocks, axes=1)
        return np.asarray(combined.transpose(0, 2, 1, 3).reshape(row_count, row_count))

    loadings = np.einsum("al,lij->ailj", contrasts, influences).reshape(row_count, -1)
    covariance = score_covariance.transform_scores(loadings) + combine_levels(nuisance_biases)
    working_covariance, score_df = covariance, min(fit.score_df for fit in fits)
    if score_df < np.inf:
        # The inverse of an M from few clusters is too large, so the statistic is weighted by a model-based one, and
        # M only gives its distribution (Rao and Scott 1984).
        level_covariance = np.minimum.outer(taus, taus) - np.outer(taus, taus)
        working_covariance = ScoreCovariance(fits[0].approximation.loss_hessian, level_covariance).transform_scores(
            loadings
        )
        working_covariance *= np.trace(covariance) / np.trace(working_covariance)
    root = compute_cholesky_factor(working_covariance + combine_levels(tested_biases)).T
    whitened_estimate = solve_triangular(root, (contrasts @ estimates).ravel(), lower=True)
    whitened_covariance = solve_triangular(root, solve_triangular(root, covariance, lower=True).T, lower=True)

    # The null distribution is a weighted sum of χ²₁, approximated by matching three cumulants (Pearson 1959).
    first_trace, second_trace = np.trace(whitened_covariance), np.vdot(whitened_covariance, whitened_covariance)
    third_trace = np.vdot(whitened_covariance @ whitened_covariance, whitened_covariance)
    df = second_trace**3 / third_trace**2
    statistic = max(df + (whitened_estimate @ whitened_estimate - first_trace) * second_trace / third_trace, 0)
    # Along penalized directions the statistic is nearly a score statistic, which the density's error affects less.
    density_df = np.mean([fit.density_df for fit in fits]) / (1 if penalty_indices or is_across_levels else 2)
    denominator_df = 1 / (1 / density_df + 1 / (df * score_df))
    return Test(float(statistic), float(df), float(fdtrc(df, denominator_df, statistic / df)))


def _build_level_contrasts(taus: Array) -> Array:
    """Return all differences between few levels, and polynomial trends in Φ⁻¹(τ) for many."""
    if len(taus) <= _MAX_LEVEL_CONTRAST_COUNT + 1:
        return np.diff(np.eye(len(taus)), axis=0) if len(taus) > 1 else np.ones((1, 1))
    probits = ndtri(taus)
    polynomials = chebvander(2 * (probits - probits[0]) / np.ptp(probits) - 1, _MAX_LEVEL_CONTRAST_COUNT)
    return np.asarray(np.linalg.qr(polynomials)[0][:, 1:].T)
