"""Have patsy code the terms from one dummy row, and keep the coding as plain arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
import patsy
from patsy.builtins import C

from fqreg.data.columns import normalize_label
from fqreg.formula.expressions import validate_coefficient_count
from fqreg.formula.parser import ParsedFormula
from fqreg.numerics.arrays import Array


@dataclass(frozen=True)
class ContrastOptions:
    """The arguments of `C()`."""

    contrast: Any = None
    levels: Any = None


@dataclass(frozen=True)
class InteractionCoding:
    """Columns that are products of the factors' columns, the first factor's varying fastest.

    With a `penalized_code`, each column multiplies that factor's basis, and `names` are the terms' labels.
    """

    factor_codes: tuple[str, ...]
    contrasts: dict[str, Array]
    names: tuple[str, ...]
    penalized_code: str | None

    def compute_columns(self, values: Mapping[str, Any], row_count: int) -> Array:
        """`values` holds a matrix for each numeric factor, and level indices for each other."""
        columns = np.broadcast_to(1.0, (1, row_count))
        for index, code in enumerate(self.factor_codes):
            factor = self.contrasts[code].T[:, values[code]] if code in self.contrasts else values[code].T
            columns = (factor[:, None, :] * columns).reshape(len(factor) * len(columns), row_count) if index else factor
        return columns.T


def order_levels(code: str, levels: list[Any], options: ContrastOptions, nobs: int) -> list[Any]:
    if len(levels) >= max(nobs, 2):
        raise ValueError(
            f"Factor {code} has {len(levels)} levels; the limit is fewer levels than rows. "
            "If it identifies subjects, pass it as groups= instead."
        )
    if len(levels) < 2:
        raise ValueError(
            f"Factor {code} has the one level {levels[0]!r} in the rows used, so it is constant and collinear "
            "with an intercept. Remove it."
        )
    if options.levels is None:
        return levels
    levels_by_text = {str(level): level for level in levels}
    requested = [str(normalize_label(level)) for level in options.levels]
    if unlisted := levels_by_text.keys() - set(requested):
        raise ValueError(f"Factor {code} has the level {min(unlisted)!r}, which its levels= leaves out.")
    return [levels_by_text[level] for level in requested if level in levels_by_text]


def code_interactions(
    formula: ParsedFormula,
    terms: Sequence[tuple[str, ...]],
    column_counts: Mapping[str, int],
    levels: Mapping[str, list[Any]],
    options: Mapping[str, ContrastOptions],
    penalized_labels: Mapping[str, str],
) -> tuple[InteractionCoding, ...]:
    """`column_counts` are those of the numeric factors, with 1 for each that has a label in `penalized_labels`."""
    for term in terms:
        validate_coefficient_count(
            prod(len(levels[code]) - 1 if code in levels else column_counts[code] for code in term)
        )
    dummy_row = {code: np.zeros((1, count)) for code, count in column_counts.items()}
    dummy_row |= {code: C(each[:1], options[code].contrast, each) for code, each in levels.items()}
    patsy_terms = [patsy.Term([patsy.LookupFactor(code) for code in term]) for term in terms]
    try:
        (info,) = patsy.design_matrix_builders([patsy_terms], lambda: iter([dummy_row]), patsy.EvalEnvironment([]))
    except patsy.PatsyError as error:
        raise ValueError(f"Cannot code the factors {', '.join(levels)}: {error}") from None

    def convert_subterm(subterm: Any) -> InteractionCoding:
        codes = [factor.name() for factor in subterm.factors]
        contrasts = {factor.name(): contrast for factor, contrast in subterm.contrast_matrices.items()}
        penalized_code = next((code for code in codes if code in penalized_labels), None)
        factor_codes = tuple(code for code in codes if code != penalized_code)
        name_parts = [] if penalized_code is None else [[penalized_labels[penalized_code]]]
        for code in factor_codes:
            stem = code if penalized_code is None else formula.factors[code].name
            if code in contrasts:
                suffixes = contrasts[code].column_suffixes
            else:
                suffixes = [f"[{index}]" for index in range(column_counts[code])] if column_counts[code] > 1 else [""]
            name_parts.append([stem + suffix for suffix in suffixes])
        names = tuple(":".join(reversed(parts)) or "Intercept" for parts in product(*reversed(name_parts)))
        matrices = {code: np.array(contrast.matrix, dtype=float) for code, contrast in contrasts.items()}
        return InteractionCoding(factor_codes, matrices, names, penalized_code)

    return tuple(convert_subterm(subterm) for subterms in info.term_codings.values() for subterm in subterms)


def parse_constraints(constraints: Any, names: Sequence[str]) -> tuple[Array, Array]:
    """Return R and q of the linear constraints Rθ = q."""
    try:
        parsed = patsy.DesignInfo(names).linear_constraint(constraints)
    except (patsy.PatsyError, ValueError) as error:
        raise ValueError(f"Cannot read the constraint; it must use the names in params. {error}") from None
    return parsed.coefs, parsed.constants[:, 0]
