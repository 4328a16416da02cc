"""The design's columns: their names, and how each is computed from the variables."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

from fqreg.formula.contrasts import InteractionCoding
from fqreg.formula.variables import ModelVariables
from fqreg.solvers.penalty_structure import PenaltyStructure
from fqreg.terms.absorbed_factor import AbsorbedFactorTerm
from fqreg.terms.protocols import Term


@dataclass(frozen=True)
class FactorStrata:
    """The combinations of some factors' levels, numbered from `start`."""

    factor_codes: tuple[str, ...]
    shape: tuple[int, ...]
    start: int


@dataclass(frozen=True)
class DesignInfo:
    """Scalars come first, then each penalized term in the order of `codings`.

    `modal_values` has each numeric factor of which nearly all rows share one value, such as a rare indicator.
    """

    variables: ModelVariables
    levels: dict[str, list[Any]]
    codings: tuple[InteractionCoding, ...]
    modal_values: dict[str, float]
    terms: tuple[Term, ...] = ()
    penalizes_null_spaces: bool = False

    @property
    def scalar_names(self) -> tuple[str, ...]:
        return tuple(name for coding in self.codings if coding.penalized_code is None for name in coding.names)

    @property
    def absorbed_terms(self) -> list[AbsorbedFactorTerm]:
        """They all have one factor."""
        return [term for term in self.terms if isinstance(term, AbsorbedFactorTerm)]

    @property
    def column_names(self) -> list[str]:
        term_names = (f"{term.label}[{index}]" for term in self.terms for index in range(term.basis.function_count))
        return [*self.scalar_names, *term_names]

    @cached_property
    def factor_strata(self) -> list[FactorStrata]:
        """One entry for each of the first columns of `RowBlock.factor_strata`. `modal_values` give the others."""
        strata: list[FactorStrata] = []
        for codes in dict.fromkeys(tuple(sorted(coding.contrasts)) for coding in self.codings if coding.contrasts):
            shape = tuple(len(self.levels[code]) for code in codes)
            strata.append(FactorStrata(codes, shape, sum(prod(earlier.shape) for earlier in strata)))
        return strata

    @property
    def stratum_count(self) -> int:
        return sum(prod(strata.shape) for strata in self.factor_strata) + 2 * len(self.modal_values)

    @cached_property
    def structure(self) -> PenaltyStructure:
        terms = (term.build_structure() for term in self.terms)
        return PenaltyStructure(
            self.scalar_names,
            tuple(term.penalize_null_space() if self.penalizes_null_spaces else term for term in terms),
        )
