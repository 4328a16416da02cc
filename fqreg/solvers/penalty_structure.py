"""What the solvers know of a formula: unpenalized scalar columns, then penalized terms."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from fqreg.numerics.arrays import Array, Mask
from fqreg.numerics.bases import Basis
from fqreg.numerics.penalties import Penalty

# For a null term, the REML criterion's gain is zero or χ²₁ with about equal chances (Crainiceanu and Ruppert 2004), so
# REML alone keeps half of them. This threshold keeps 2.5% for each penalty.
_SELECTION_THRESHOLD = 3.84


@dataclass(frozen=True)
class TermStructure:
    """A term's coefficients θ = `null_space_basis` @ a + `penalized_basis` @ b, with `penalties` on b.

    θ multiplies the functions of `basis`, and ‖`l2_root` @ θ‖² is the integral of the squared function.
    """

    label: str
    columns: slice
    basis: Basis
    null_space_basis: Array
    penalized_basis: Array
    l2_root: Array
    penalties: tuple[Penalty, ...]

    def penalize_null_space(self) -> TermStructure:
        """Add a ridge penalty on the null space, so that the whole term can shrink to zero (Marra and Wood 2011)."""
        null_count, penalized_count = self.null_space_basis.shape[1], self.penalized_basis.shape[1]
        if not null_count or not penalized_count:
            return replace(
                self,
                penalties=tuple(replace(each, selection_threshold=_SELECTION_THRESHOLD) for each in self.penalties),
            )
        penalties = [replace(each, diagonal=np.pad(each.diagonal, (null_count, 0))) for each in self.penalties]
        penalties.append(Penalty(f"{self.label} (null space)", np.pad(np.ones(null_count), (0, penalized_count))))
        penalties = [replace(each, selection_threshold=_SELECTION_THRESHOLD) for each in penalties]
        directions = np.hstack([self.null_space_basis, self.penalized_basis])
        return replace(self, null_space_basis=directions[:, :0], penalized_basis=directions, penalties=tuple(penalties))


@dataclass(frozen=True)
class PenaltyStructure:
    """The design's columns. Directions are ordered: scalars, each term's null space, each term's penalized part."""

    scalar_names: tuple[str, ...]
    terms: tuple[TermStructure, ...] = ()

    @property
    def coefficient_count(self) -> int:
        return self.terms[-1].columns.stop if self.terms else len(self.scalar_names)

    @property
    def unpenalized_count(self) -> int:
        return len(self.scalar_names) + sum(term.null_space_basis.shape[1] for term in self.terms)

    @property
    def unpenalized_names(self) -> list[str]:
        return [*self.scalar_names, *(term.label for term in self.terms for _ in term.null_space_basis.T)]

    @property
    def absorbed_term_indices(self) -> list[int]:
        """The terms without columns, whose effects the solver eliminates."""
        return [index for index, term in enumerate(self.terms) if not term.basis.function_count]

    @property
    def penalties(self) -> list[Penalty]:
        return [penalty for term in self.terms for penalty in term.penalties]

    @property
    def penalty_term_indices(self) -> list[int]:
        """The index of the term that each penalty belongs to."""
        return [index for index, term in enumerate(self.terms) for _ in term.penalties]

    @property
    def is_lambda_automatic(self) -> Mask:
        return np.array([penalty.fixed_lambda is None and penalty.diagonal.any() for penalty in self.penalties], bool)

    @property
    def selection_thresholds(self) -> Array:
        return np.array([penalty.selection_threshold for penalty in self.penalties])

    @property
    def null_space_slices(self) -> list[slice]:
        return _build_slices(len(self.scalar_names), [term.null_space_basis.shape[1] for term in self.terms])

    @property
    def penalized_slices(self) -> list[slice]:
        return _build_slices(self.unpenalized_count, [term.penalized_basis.shape[1] for term in self.terms])

    @cached_property
    def direction_matrix(self) -> Array:
        """The matrix that maps coefficients on the directions to θ."""
        direction_count = self.unpenalized_count + sum(term.penalized_basis.shape[1] for term in self.terms)
        matrix = np.zeros((self.coefficient_count, direction_count))
        np.fill_diagonal(matrix[: len(self.scalar_names)], 1)
        for term, null_space, penalized in zip(self.terms, self.null_space_slices, self.penalized_slices, strict=True):
            matrix[term.columns, null_space] = term.null_space_basis
            matrix[term.columns, penalized] = term.penalized_basis
        return matrix


def _build_slices(start: int, lengths: list[int]) -> list[slice]:
    return [slice(*bounds) for bounds in pairwise(accumulate(lengths, initial=start))]
