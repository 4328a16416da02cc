"""The posterior of the penalized coefficients under a mixture of Gaussian priors, on a quadratic approximation.

Each term has the priors of its basis, each at a log-uniform scale. One eigendecomposition for each prior gives the
marginal likelihood, mean and variance at every scale. The other terms keep the prior of their own penalties.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from fqreg.estimation.quadratic_approximation import QuadraticApproximation
from fqreg.numerics.arrays import Array
from fqreg.solvers.penalty_structure import PenaltyStructure, TermStructure
from fqreg.solvers.reparameterization import Reparameterization

# The prior variance along the best identified direction, as a multiple of its sampling variance: from negligible to
# the limit of the eigenvalues' precision, at four scales a decade.
_RELATIVE_SCALES = np.logspace(-2, 12, 57)
# Below this fraction of the largest curvature, the data do not enter a term's penalized directions at all.
_MIN_RELATIVE_CURVATURE = 1e-10
# A band excludes the smaller scales: a feature that is too small to detect can still be as large as the fit's error.
_MIN_BAND_SCALE = 1.0
# A subsample's band should also contain the estimate from all rows, whose own sampling error is rough. These are the
# prior odds of the roughest prior against all others; at even odds, coverage on the Beijing data is under 0.9.
_SUBSAMPLE_ROUGH_ODDS = 4


@dataclass(frozen=True)
class PriorMixture:
    """For each term, square roots of its prior covariances in standardized coordinates, the roughest first."""

    structure: PenaltyStructure
    roots: list[Array]
    is_subsample: bool

    @classmethod
    def from_structure(
        cls, structure: PenaltyStructure, reparameterization: Reparameterization, is_subsample: bool
    ) -> PriorMixture:
        roots = [
            _standardize_prior_roots(term, reparameterization.to_coefficients[term.columns, penalized])
            for term, penalized in zip(structure.terms, structure.penalized_slices, strict=True)
        ]
        return cls(structure, roots, is_subsample)

    def compute_moments(self, approximation: QuadraticApproximation, is_for_band: bool = False) -> tuple[Array, Array]:
        """Return the posterior mean and covariance of the penalized coefficients. The others' entries are zero."""
        scales = _RELATIVE_SCALES[_MIN_BAND_SCALE * is_for_band <= _RELATIVE_SCALES]
        size = len(approximation.coefficients)
        mean, covariance = np.zeros(size), np.zeros((size, size))
        linear_term, dispersions = (
            approximation.hessian @ approximation.coefficients,
            approximation.compute_dispersions(),
        )
        curvatures, owners = np.diag(approximation.loss_hessian), self.structure.penalty_term_indices
        for index, columns in enumerate(self.structure.penalized_slices):
            if curvatures[columns].max(initial=0) > _MIN_RELATIVE_CURVATURE * curvatures.max(initial=0):
                profile, information = approximation.profile_columns(columns)
                score = linear_term @ profile
                dispersion = dispersions[owners.index(index)]
                weights = np.ones(len(self.roots[index]))
                if is_for_band and self.is_subsample:
                    weights[0] = _SUBSAMPLE_ROUGH_ODDS * max(len(weights) - 1, 1)
                moments = _average_priors(
                    self.roots[index], weights, information / dispersion, score / dispersion, scales
                )
                mean[columns], covariance[columns, columns] = moments
        return mean, covariance

    def compute_mean(self, approximation: QuadraticApproximation) -> Array:
        """Return all coefficients, with the posterior mean for each term that has no fixed λ and is not selected."""
        coefficients, is_averaged = approximation.coefficients, np.zeros(len(approximation.coefficients), bool)
        for term, columns in zip(self.structure.terms, self.structure.penalized_slices, strict=True):
            is_averaged[columns] = all(
                each.fixed_lambda is None and not each.selection_threshold for each in term.penalties
            )
        if not is_averaged.any():
            return coefficients
        profile, _ = approximation.profile_columns(np.flatnonzero(is_averaged))
        return np.asarray(coefficients + profile @ (self.compute_moments(approximation)[0] - coefficients)[is_averaged])

    def compute_second_moment(self, approximation: QuadraticApproximation) -> Array:
        mean, covariance = self.compute_moments(approximation, is_for_band=True)
        return covariance + np.outer(mean, mean)


def _standardize_prior_roots(term: TermStructure, to_term_coefficients: Array) -> Array:
    """Keep each prior function's component on the penalized directions; the null space has a flat prior."""
    penalized_count = term.penalized_basis.shape[1]
    if not penalized_count:
        return np.empty((1, 0, 0))
    directions = term.l2_root @ np.hstack([term.null_space_basis, term.penalized_basis])
    projection = np.linalg.pinv(directions / np.linalg.norm(directions, axis=0))[-penalized_count:] @ term.l2_root
    return np.asarray(np.linalg.solve(projection @ to_term_coefficients, projection) @ term.basis.build_prior_roots())


def _average_priors(
    roots: Array, prior_weights: Array, information: Array, score: Array, scales: Array
) -> tuple[Array, Array]:
    """Arrays are indexed by prior, scale and eigenvector."""
    eigenvalues, rotations = np.linalg.eigh(roots.mT @ information @ roots)
    eigenvalues, directions = np.maximum(eigenvalues, 0)[:, None, :], roots @ rotations
    scores = (score @ directions)[:, None, :]
    prior_variances = scales[:, None] / eigenvalues.max(axis=2, keepdims=True)
    variances = prior_variances / (1 + prior_variances * eigenvalues)
    means = variances * scores
    log_likelihoods = (means * scores - np.log1p(prior_variances * eigenvalues)).sum(axis=2) / 2
    weights = softmax(log_likelihoods + np.log(prior_weights)[:, None])[:, :, None]
    scale_means = means @ directions.mT
    mean = (weights * scale_means).sum(axis=(0, 1))
    deviations = (np.sqrt(weights) * (scale_means - mean)).reshape(-1, len(mean))
    within = ((directions * (weights * variances).sum(axis=1, keepdims=True)) @ directions.mT).sum(axis=0)
    return mean, within + deviations.T @ deviations
