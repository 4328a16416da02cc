"""Functional principal components of noisy, incomplete curves, by maximum likelihood.

The model is xᵢ(t) = B(t)ᵀξᵢ + noise with Gaussian spline coefficients ξᵢ (Rice and Wu 2001), fitted by the EM
algorithm. A curve is reconstructed by its conditional expectation given its own readings (Yao, Müller and Wang 2005).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fqreg.data.irregular_curves import IrregularCurves
from fqreg.numerics.arrays import TINY, Array, Indices
from fqreg.numerics.bases import BSplineBasis
from fqreg.numerics.linalg import compute_matrix_root, compute_squared_norms, invert_positive_definite
from fqreg.numerics.penalties import decompose_roughness_penalty
from fqreg.numerics.threads import map_in_threads

# The EM algorithm starts from a smooth prior, so stopping it early also regularizes the fine detail.
_MAX_ITERATION_COUNT, _LOG_LIKELIHOOD_TOLERANCE = 100, 2e-3
# A step is at most the inverse of this times EM's.
_STEP_DAMPING = 0.1
# A direction is dropped if the readings explain under this fraction of its variance, unless the scores vary
# `_MIN_GROWTH_RATIO` times more than expected. A noise variance that still falls may hide signal, so that waits.
_MIN_INFORMATION, _MIN_GROWTH_RATIO, _STABLE_NOISE_RATIO = 0.05, 1.3, 0.97
# The covariance is shrunk toward its diagonal in the roughness eigenbasis, with the weight of this many curves.
_PRIOR_CURVE_COUNT = 2
# The noise variance has this floor relative to the readings' variance, which keeps the equations well conditioned.
_MIN_RELATIVE_NOISE_VARIANCE = 1e-10
# In units of one reading. The least still determines the mean where there are no readings.
_MEAN_LAMBDAS = (0.1, 1.0, 10.0, 100.0, 1000.0)
# Components with under this fraction of the total variance are dropped.
_MIN_VARIANCE_FRACTION = 1e-7
# This many matrices of 35 × 35 take 1 MB, and stay in the cache between their product and their inverse.
_CHUNK_MATRIX_COUNT = 100


@dataclass(frozen=True)
class CurveMoments:
    """For each curve, BᵀB, Bᵀx, xᵀx and the count over its readings.

    Curves with the same gaps share one of `grams`, which `gram_indices` number in order of first use. Index 0 is for
    complete curves.
    """

    grams: Array
    gram_indices: Indices
    products: Array
    squares: Array
    counts: Indices

    @classmethod
    def from_grid(cls, values: Array, basis_values: Array) -> CurveMoments:
        products, squares = values @ basis_values, compute_squared_norms(values)
        is_incomplete, counts = np.isnan(squares), np.full(len(values), values.shape[1])
        is_present = ~np.isnan(values[is_incomplete])
        filled = np.where(is_present, values[is_incomplete], 0)
        products[is_incomplete], squares[is_incomplete] = filled @ basis_values, compute_squared_norms(filled)
        counts[is_incomplete] = is_present.sum(axis=1)
        gram_indices = np.zeros(len(values), np.intp)
        gram_indices[is_incomplete] = (
            1 + pd.factorize(np.array(list(map(bytes, np.packbits(is_present, axis=1))), object))[0]
        )
        patterns = is_present[np.unique(gram_indices[is_incomplete], return_index=True)[1]]
        complete_gram = basis_values.T @ basis_values
        grams, (rows, columns) = np.zeros((1 + len(patterns), *complete_gram.shape)), np.nonzero(complete_gram)
        grams[0], grams[1:, rows, columns] = (
            complete_gram,
            patterns @ (basis_values[:, rows] * basis_values[:, columns]),
        )
        return cls(grams, gram_indices, products, squares, counts)

    @classmethod
    def from_readings(cls, curves: IrregularCurves, basis: BSplineBasis) -> CurveMoments:
        from scipy.sparse import csr_array

        shape, function_count = (curves.row_count, len(curves.points)), basis.function_count
        membership = csr_array((np.ones(shape[1]), (curves.row_indices, np.arange(shape[1]))), shape=shape)
        basis_values, grams = (
            basis.evaluate_functions(curves.points),
            np.zeros((1 + shape[0], function_count, function_count)),
        )
        for offset in range(basis.degree + 1):
            rows = np.arange(function_count - offset)
            grams[1:, rows, rows + offset] = grams[1:, rows + offset, rows] = membership @ (
                basis_values[:, rows] * basis_values[:, rows + offset]
            )
        counts = np.bincount(curves.row_indices, minlength=shape[0])
        return cls(
            grams,
            np.arange(1, 1 + shape[0]),
            membership @ (basis_values * curves.values[:, None]),
            membership @ curves.values**2,
            counts,
        )

    @classmethod
    def concatenate_moments(cls, parts: list[CurveMoments]) -> CurveMoments:
        offsets = np.cumsum([0, *(len(part.grams) - 1 for part in parts[:-1])])
        return cls(
            np.concatenate([parts[0].grams[:1], *(part.grams[1:] for part in parts)]),
            np.concatenate(
                [
                    part.gram_indices + offset * (part.gram_indices > 0)
                    for part, offset in zip(parts, offsets, strict=True)
                ]
            ),
            np.concatenate([part.products for part in parts]),
            np.concatenate([part.squares for part in parts]),
            np.concatenate([part.counts for part in parts]),
        )

    def sum_curves(self, stack: Array) -> Array:
        """Sum over the curves, where `stack` has an entry for each of `grams`."""
        return np.asarray(np.bincount(self.gram_indices) @ stack.reshape(len(stack), -1)).reshape(stack.shape[1:])

    def select_incomplete_curves(self, stack: Array) -> Iterator[tuple[Indices, Array]]:
        """Yield chunks of the incomplete curves, with each curve's matrix in `stack`."""
        incomplete_rows = np.flatnonzero(self.gram_indices)
        if len(incomplete_rows) == len(stack) - 1:
            yield incomplete_rows, stack[1:]
            return
        for start in range(0, len(incomplete_rows), _CHUNK_MATRIX_COUNT):
            rows = incomplete_rows[start : start + _CHUNK_MATRIX_COUNT]
            yield rows, stack[self.gram_indices[rows]]

    def multiply_stack(self, stack: Array, vectors: Array) -> Array:
        """Multiply each curve's symmetric matrix in `stack` by its row of `vectors`."""
        products: Array = vectors @ stack[0]
        for rows, matrices in self.select_incomplete_curves(stack):
            products[rows] = np.matvec(matrices, vectors[rows])
        return products

    def center_products(self, mean: Array) -> Array:
        return np.asarray(self.products - (self.grams @ mean)[self.gram_indices])


@dataclass(frozen=True)
class PrincipalComponents:
    """The `mean` and the L²-orthonormal `eigenfunctions` are spline coefficients."""

    basis: BSplineBasis
    mean: Array
    eigenfunctions: Array
    variances: Array
    noise_variance: float

    def reconstruct_coefficients(self, moments: CurveMoments) -> Array:
        loadings = self.eigenfunctions * np.sqrt(self.variances)
        precisions = loadings.T @ moments.grams @ loadings + self.noise_variance * np.eye(len(self.variances))
        right_sides = moments.center_products(self.mean) @ loadings
        scores = right_sides @ np.linalg.inv(precisions[0])
        for rows, matrices in moments.select_incomplete_curves(precisions):
            scores[rows] = np.linalg.solve(matrices, right_sides[rows, :, None])[..., 0]
        return np.asarray(self.mean + scores @ loadings.T)


def fit_principal_components(moments: CurveMoments, basis: BSplineBasis) -> PrincipalComponents:
    curve_count, reading_count = len(moments.counts), moments.counts.sum()
    eigenbasis, mean = decompose_roughness_penalty(basis, 2), _smooth_mean(moments)
    to_splines = np.hstack([eigenbasis.polynomials, eigenbasis.orthonormal])

    def sum_squared_residuals(coefficients: Array) -> float:
        return float(
            moments.squares.sum()
            + np.sum(coefficients * (moments.multiply_stack(moments.grams, coefficients) - 2 * moments.products))
        )

    total_variance = max(sum_squared_residuals(np.tile(mean, (curve_count, 1))) / reading_count, TINY)
    prior_roots = basis.build_prior_roots()
    covariance = 0.4 * total_variance * (prior_roots[3] @ prior_roots[3].T + prior_roots[4] @ prior_roots[4].T)
    noise_variance, previous_log_likelihood = 0.2 * total_variance, -np.inf
    for _ in range(_MAX_ITERATION_COUNT):
        root = compute_matrix_root(covariance)
        root = root[:, np.linalg.norm(root, axis=0) ** 2 > _MIN_VARIANCE_FRACTION * np.trace(covariance)]
        inverses, log_pivots = _invert_precisions(moments.grams, root / np.sqrt(noise_variance))
        scores = moments.multiply_stack(inverses, moments.center_products(mean) @ root / noise_variance)
        residual_sum = sum_squared_residuals(mean + scores @ root.T)
        log_determinant = 2 * moments.sum_curves(log_pivots).sum() + reading_count * np.log(noise_variance)
        log_likelihood = -(residual_sum / noise_variance + np.sum(scores**2) + log_determinant) / (2 * curve_count)
        if log_likelihood - previous_log_likelihood < _LOG_LIKELIHOOD_TOLERANCE:
            break
        previous_log_likelihood, mean_score = log_likelihood, scores.mean(axis=0)
        mean, scores = mean + root @ mean_score, scores - mean_score
        # MacKay's (1992) update has the same fixed point as EM's, and converges faster.
        posterior_covariance = moments.sum_curves(inverses)
        residual_df = reading_count - curve_count * root.shape[1] + np.trace(posterior_covariance)
        previous_noise_variance = noise_variance
        noise_variance = max(residual_sum / max(residual_df, 1), _MIN_RELATIVE_NOISE_VARIANCE * total_variance)
        is_noise_stable = noise_variance > _STABLE_NOISE_RATIO * previous_noise_variance
        l2_root = eigenbasis.l2_root @ root
        scatter = l2_root @ _update_scatter(scores, posterior_covariance, is_noise_stable) @ l2_root.T
        shrunk = (scatter + _PRIOR_CURVE_COUNT / curve_count * np.diag(np.diag(scatter))) / (
            curve_count + _PRIOR_CURVE_COUNT
        )
        covariance = to_splines @ shrunk @ to_splines.T

    variances, eigenvectors = np.linalg.eigh(eigenbasis.l2_root @ covariance @ eigenbasis.l2_root.T)
    order = np.flatnonzero(variances > _MIN_VARIANCE_FRACTION * variances.sum())[::-1]
    eigenfunctions = to_splines @ eigenvectors[:, order]
    signs = np.sign(eigenfunctions[np.abs(eigenfunctions).argmax(axis=0), np.arange(len(order))])
    return PrincipalComponents(basis, mean, eigenfunctions * signs, variances[order], noise_variance)


def _invert_precisions(grams: Array, root: Array) -> tuple[Array, Array]:
    """Return the inverse of I + RᵀGR for each of `grams`, and the logarithms of its Cholesky pivots."""
    size = root.shape[1]
    inverses, pivots = np.empty((len(grams), size, size)), np.empty((len(grams), size))

    def invert_chunk(start: int) -> None:
        rows = slice(start, start + _CHUNK_MATRIX_COUNT)
        precisions = root.T @ grams[rows] @ root
        precisions += np.eye(size)
        inverses[rows] = np.linalg.inv(precisions)
        pivots[rows] = np.linalg.cholesky(precisions).diagonal(axis1=1, axis2=2)

    starts = range(0, len(grams), _CHUNK_MATRIX_COUNT)
    list(map_in_threads(invert_chunk, starts, "products"))
    return inverses, np.log(pivots)


def _update_scatter(scores: Array, posterior_covariance: Array, drops_directions: bool) -> Array:
    """Return the new covariance of the whitened `scores`, times their count.

    EM's step is short in directions of little information, so it is divided by that information, as in MacKay's update.
    """
    curve_count = len(scores)
    information, rotation = np.linalg.eigh(np.eye(scores.shape[1]) - posterior_covariance / curve_count)
    rotated = scores @ rotation
    is_kept = (information >= min(_MIN_INFORMATION, information.max())) | (not drops_directions)
    is_kept |= (rotated**2).mean(axis=0) > _MIN_GROWTH_RATIO * information
    damping = np.minimum(_STEP_DAMPING, 1 - information)
    scaled_rotation = rotation * (is_kept / np.sqrt(information + damping))
    return np.asarray(scaled_rotation @ (rotated.T @ rotated + curve_count * np.diag(damping)) @ scaled_rotation.T)


def _smooth_mean(moments: CurveMoments) -> Array:
    """Fit a P-spline to all readings (Eilers and Marx 1996), with the λ that minimizes Schwarz's criterion."""
    total_gram = moments.sum_curves(moments.grams)
    differences, products = np.diff(np.eye(len(total_gram)), 2, axis=0), moments.products.sum(axis=0)
    reading_count, total_squares = int(moments.counts.sum()), float(moments.squares.sum())

    def fit_spline(smoothing: float) -> tuple[float, Array]:
        inverse = invert_positive_definite(total_gram + smoothing * differences.T @ differences)
        mean = inverse @ products
        residual_sum = max(
            total_squares + float(mean @ (total_gram @ mean - 2 * products)), 1e-12 * total_squares + TINY
        )
        return reading_count * np.log(residual_sum) + np.log(reading_count) * np.vdot(inverse, total_gram), mean

    return min(map(fit_spline, _MEAN_LAMBDAS), key=lambda fit: fit[0])[1]
