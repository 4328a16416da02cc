"""What `f()` and `s()` share: one B-spline basis with a roughness penalty."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fqreg.documents import Document
from fqreg.numerics.arrays import Array
from fqreg.numerics.bases import BSplineBasis
from fqreg.numerics.penalties import Penalty, PenaltyEigenbasis, decompose_roughness_penalty
from fqreg.solvers.penalty_structure import TermStructure
from fqreg.terms.protocols import NULL_HYPOTHESIS_DEGREES, Term, decode_term_fields
from fqreg.validation import is_number, validate_choice, validate_integer

MAX_FUNCTION_COUNT, MAX_AUTOMATIC_FUNCTION_COUNT = 1000, 320
# Above this fraction of the basis size, the edf is limited by the basis and not by the penalty.
_SATURATED_EDF_FRACTION = 0.9
_MIN_DENSE_POINT_COUNT, _DENSE_POINTS_PER_FUNCTION = 201, 5


@dataclass(frozen=True, kw_only=True)
class SplineTerm(Term):
    """`removed_degrees` are the polynomials of the penalty's null space that are left out of the fit."""

    basis: BSplineBasis
    penalty_order: int
    fixed_lambda: float | None
    removed_degrees: tuple[int, ...] = ()

    @property
    def domain(self) -> tuple[float, float]:
        return self.basis.lower_bound, self.basis.upper_bound

    @property
    def eigenbasis(self) -> PenaltyEigenbasis:
        return decompose_roughness_penalty(self.basis, self.penalty_order)

    @property
    def fitted_degrees(self) -> list[int]:
        return [degree for degree in range(self.eigenbasis.polynomials.shape[1]) if degree not in self.removed_degrees]

    def build_structure(self) -> TermStructure:
        eigenbasis = self.eigenbasis
        null_space, penalized = eigenbasis.polynomials[:, self.fitted_degrees], eigenbasis.unit_roughness
        if self.fixed_lambda == 0:
            null_space, penalized = np.hstack([null_space, eigenbasis.orthonormal]), penalized[:, :0]
        penalty = Penalty(self.label, np.ones(penalized.shape[1]), self.fixed_lambda)
        return TermStructure(
            self.label, self.columns, self.basis, null_space, penalized, eigenbasis.l2_root, (penalty,)
        )

    def get_dense_grid(self) -> Array:
        point_count = max(_MIN_DENSE_POINT_COUNT, _DENSE_POINTS_PER_FUNCTION * self.basis.function_count)
        return np.linspace(self.basis.lower_bound, self.basis.upper_bound, point_count)

    def describe_grid(self) -> str:
        return f"[{self.basis.lower_bound:.5g}, {self.basis.upper_bound:.5g}]" + ", periodic" * self.basis.is_periodic

    def count_null_directions(self, null: str) -> int:
        degree = NULL_HYPOTHESIS_DEGREES[validate_choice("null", null, NULL_HYPOTHESIS_DEGREES)]
        if degree >= self.eigenbasis.polynomials.shape[1]:
            raise ValueError(
                f"null={null!r} needs term {self.label!r} to have penalty_order={degree + 1} or more"
                + (", and a periodic curve cannot be linear." if self.basis.is_periodic else ".")
            )
        return sum(fitted_degree <= degree for fitted_degree in self.fitted_degrees)

    def list_notes(self, edf: float) -> list[str]:
        function_count = self.basis.function_count
        is_saturated = edf > _SATURATED_EDF_FRACTION * (function_count - len(self.removed_degrees))
        if is_saturated and self.fixed_lambda is None and self.can_enlarge_basis():
            return [f"{self.label}: edf is close to k = {function_count}. A larger k may fit better."]
        return []

    def can_enlarge_basis(self) -> bool:
        return True

    def encode_document(self) -> Document:
        return {
            "basis": encode_spline_basis(self.basis),
            "penalty_order": self.penalty_order,
            "fixed_lambda": self.fixed_lambda,
            "removed_degrees": self.removed_degrees,
        }


def decode_spline_fields(document: Document) -> dict[str, Any]:
    return {
        **decode_term_fields(document),
        "basis": decode_spline_basis(document["basis"]),
        "penalty_order": document["penalty_order"],
        "fixed_lambda": document["fixed_lambda"],
        "removed_degrees": tuple(document["removed_degrees"]),
    }


def encode_spline_basis(basis: BSplineBasis) -> Document:
    return {
        "domain": [basis.lower_bound, basis.upper_bound],
        "function_count": basis.function_count,
        "degree": basis.degree,
        "is_periodic": basis.is_periodic,
        "interior_knots": basis.interior_knots,
    }


def decode_spline_basis(document: Document) -> BSplineBasis:
    lower_bound, upper_bound = document["domain"]
    shape = document["function_count"], document["degree"], document["is_periodic"]
    return BSplineBasis(lower_bound, upper_bound, *shape, tuple(document["interior_knots"]))


def validate_function_count(k: Any, degree: int) -> int | None:
    return None if k is None else validate_integer("k", k, max(degree + 1, 2), MAX_FUNCTION_COUNT)


def validate_lambda(lam: Any) -> float | None:
    if lam is not None and not (is_number(lam) and 0 <= lam < np.inf):
        raise ValueError(f"lam must be None or a finite number, 0 or more; got {lam!r}")
    return None if lam is None else float(lam)


def validate_domain(domain: Any) -> tuple[float, float] | None:
    if domain is None:
        return None
    bounds = np.asarray(domain, dtype=float)
    if bounds.shape != (2,) or not -np.inf < bounds[0] < bounds[1] < np.inf:
        raise ValueError(f"domain must be (low, high) with low < high; got {domain!r}")
    return float(bounds[0]), float(bounds[1])
