"""The penalty's bias H⁻¹Pθ, which the sandwich omits, averaged over how rough each term may be.

Real curves say little about fine detail in β, so the penalty's own prior cannot be checked against the data. The
bias is therefore averaged over the posterior under a mixture of priors (Bayesian model averaging; Hoeting et al. 1999).
"""

from fqreg.estimation.quadratic_approximation import QuadraticApproximation
from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import multiply_matrices


def compute_squared_bias(approximation: QuadraticApproximation, second_moment: Array) -> Array:
    """Return the bias's expected outer product, where `second_moment` is that of the true coefficients."""
    bias_map = approximation.inverse_hessian * approximation.penalty_diagonal
    return multiply_matrices(multiply_matrices(bias_map, second_moment), bias_map.T)
