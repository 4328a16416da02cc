"""Remove the constant integrals of normalized curves where they repeat other columns, such as the intercept."""

from dataclasses import replace

import numpy as np

from fqreg.data.model_frame import ModelFrame
from fqreg.design.design_info import DesignInfo
from fqreg.design.design_operator import DesignOperator
from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import compute_r_factor
from fqreg.rows.partitions import Partitions
from fqreg.terms.linear_functional import LinearFunctionalTerm

# Both columns are products of the same factors, so a dependence holds to rounding.
_DEPENDENCE_TOLERANCE = 1e-9


def remove_redundant_constants(info: DesignInfo, scalar_frames: Partitions[ModelFrame]) -> DesignInfo:
    """A constant integral is a multiple of its term's multiplier."""
    curve_terms = {index: term for index, term in enumerate(info.terms) if isinstance(term, LinearFunctionalTerm)}
    constants = [(index, degree) for index, term in curve_terms.items() for degree in term.constant_degrees]
    if not constants:
        return info

    def compute_block_roots(_: int, frame: ModelFrame) -> list[Array]:
        operator, term_indices = DesignOperator(info, frame), [index for index, _ in constants]
        blocks = operator.split_blocks() if operator.row_count else []
        pairs = (operator.compute_multipliers(block.select_frame_rows()) for block in blocks)
        return [compute_r_factor(np.hstack([scalars, multipliers[:, term_indices]])) for scalars, multipliers in pairs]

    root = compute_r_factor(
        np.vstack([root for roots in scalar_frames.map_partitions(compute_block_roots) for root in roots])
    )
    kept_columns, redundant = list(range(len(root) - len(constants))), []
    for column, constant in enumerate(constants, start=len(kept_columns)):
        residual_norm = abs(compute_r_factor(root[:, [*kept_columns, column]])[-1, -1])
        if residual_norm > _DEPENDENCE_TOLERANCE * np.linalg.norm(root[:, column]):
            kept_columns.append(column)
        else:
            redundant.append(constant)
    confounded = {(curve_terms[index].factor_code, degree) for index, degree in redundant}
    for index, degree in constants:
        term = curve_terms[index]
        if (term.factor_code, degree) in confounded:
            removed_degrees = term.removed_degrees + (degree,) * ((index, degree) in redundant)
            curve_terms[index] = replace(
                term, unidentified_degrees=(*term.unidentified_degrees, degree), removed_degrees=removed_degrees
            )
    return replace(info, terms=tuple(curve_terms.get(index, term) for index, term in enumerate(info.terms)))
