"""Penalized least squares for one component of β(t, τ), averaged over priors that can shrink a whole term to zero."""

from dataclasses import dataclass, replace

import numpy as np

from fqreg.estimation.posterior import PriorMixture
from fqreg.estimation.quadratic_approximation import QuadraticApproximation
from fqreg.estimation.reml import find_lambda_for_edf, select_lambdas
from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import compute_r_factor, solve_positive_definite
from fqreg.solvers.problem import StandardizedProblem
from fqreg.solvers.reparameterization import build_reparameterization

# Each penalty starts with this edf. It affects only how several terms share a signal.
_INITIAL_EDF = 3


@dataclass(frozen=True)
class ComponentModel:
    """Coordinates v in which only the scalars are unpenalized: the problem's coefficients are `to_problem` @ v.

    For a statistic t ~ N(`gram` @ v, σ² `score_covariance`), `compute_posterior` estimates v.
    """

    to_problem: Array
    priors: PriorMixture
    penalty_diagonals: Array
    gram: Array
    score_covariance: Array

    @classmethod
    def from_problem(cls, problem: StandardizedProblem, gram: Array, is_subsample: bool) -> ComponentModel:
        structure = replace(
            problem.structure, terms=tuple(term.penalize_null_space() for term in problem.structure.terms)
        )
        to_coefficients, pilot = problem.reparameterization.to_coefficients, problem.pilot_sample
        directions = _solve_scaled(to_coefficients, structure.direction_matrix)
        design_root = compute_r_factor((pilot.design.T * np.sqrt(pilot.weights / pilot.weights.sum())).T) @ directions
        reparameterization = build_reparameterization(compute_r_factor(design_root), structure)
        to_problem = directions @ _solve_scaled(structure.direction_matrix, reparameterization.to_coefficients)
        priors, gram = (
            PriorMixture.from_structure(structure, reparameterization, is_subsample),
            to_problem.T @ gram @ to_problem,
        )
        return cls(to_problem, priors, reparameterization.penalty_diagonals, gram, gram)

    @property
    def flat(self) -> slice:
        """The coordinates with a flat prior."""
        return slice(self.priors.structure.unpenalized_count)

    def solve_flat(self, statistic: Array) -> Array:
        """Return the least-squares coefficients of the flat coordinates alone, padded with zeros."""
        solution = np.zeros_like(statistic)
        if self.flat.stop:
            solution[self.flat] = solve_positive_definite(self.gram[self.flat, self.flat], statistic[self.flat])
        return solution

    def compute_posterior(self, statistic: Array, variance: float, is_for_band: bool = False) -> tuple[Array, Array]:
        """Return the mean and covariance of the penalized part, with the flat coordinates' regression on it."""
        diagonals, is_active = self.penalty_diagonals, self.penalty_diagonals.any(axis=1)
        lambdas = np.array(
            [find_lambda_for_edf(np.diag(self.gram), each, _INITIAL_EDF) if each.any() else 0 for each in diagonals]
        )
        coefficients = solve_positive_definite(self.gram + np.diag(lambdas @ diagonals), statistic)
        approximation = QuadraticApproximation(
            coefficients, lambdas, diagonals, self.gram, variance * self.score_covariance
        )
        if len(self.priors.roots) > 1:
            approximation = select_lambdas(approximation, is_active, np.inf)
        mean, covariance = self.priors.compute_moments(approximation, is_for_band)
        profile = np.eye(len(mean)) - self.solve_flat(self.gram)
        return profile @ mean, profile @ covariance @ profile.T

    def compute_squared_error(self, statistic: Array, variance: float, estimate: Array) -> Array:
        """Return the posterior mean of (v − `estimate`)(v − `estimate`)ᵀ, under the priors of a band."""
        mean, covariance = self.compute_posterior(statistic, variance, is_for_band=True)
        return covariance + np.outer(mean - estimate, mean - estimate)


def _solve_scaled(matrix: Array, right_side: Array) -> Array:
    """Solve by least squares with unit columns, whose norms otherwise span many orders of magnitude."""
    norms = np.linalg.norm(matrix, axis=0)
    return np.asarray(np.linalg.lstsq(matrix / norms, right_side, rcond=1e-15)[0] / norms[:, None])
