"""A factor with too many levels for a column each. The solver eliminates its effects, which the fit stores apart."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fqreg.data.model_frame import ModelFrame
from fqreg.documents import Document
from fqreg.numerics.bases import IndicatorBasis
from fqreg.terms.protocols import TermInputs, TrainingFrames
from fqreg.terms.random_effect import RandomEffectSpec, RandomEffectTerm

# Dense columns cost the square of their number. Above this count a fit to 100,000 rows takes several seconds.
MAX_DENSE_LEVEL_COUNT = 250


@dataclass(frozen=True, kw_only=True)
class AbsorbedFactorTerm(RandomEffectTerm):
    """Fixed effects have a `fixed_lambda` of zero. With `has_baseline`, the first level's effect is zero."""

    type_name = "absorbed_factor"

    has_baseline: bool = False

    @property
    def coefficient_count(self) -> int:
        return len(self.levels) - self.has_baseline

    def prepare_inputs(self, frame: ModelFrame) -> TermInputs:
        return TermInputs(lambda rows: np.empty((len(frame.is_usable[rows]), 0)), np.empty((0, 0)))

    def validate_new_rows(self, frame: ModelFrame) -> None:
        if not self.is_random:
            frame.find_known_level_indices(self.factor_code, self.levels)

    def count_null_directions(self, null: str) -> int:
        raise ValueError(f"Term {self.label!r} is absorbed, since it has {len(self.levels)} levels, and has no test.")

    def encode_document(self) -> Document:
        return {**super().encode_document(), "has_baseline": self.has_baseline}

    @classmethod
    def decode_document(cls, document: Document) -> Self:
        term = super().decode_document(document)
        return replace(term, basis=IndicatorBasis(0), has_baseline=document["has_baseline"])


@dataclass(frozen=True)
class AbsorbedFactorSpec(RandomEffectSpec):
    """It has no formula function: it replaces `re(g)` or `g` once the levels are counted."""

    term_class = AbsorbedFactorTerm

    levels: tuple[object, ...]
    has_baseline: bool

    def build_term(self, training: TrainingFrames) -> AbsorbedFactorTerm:
        return AbsorbedFactorTerm(
            label=self.label,
            factor_code=self.code,
            variable_names=(self.variable_name,),
            basis=IndicatorBasis(0),
            levels=self.levels,
            fixed_lambda=self.fixed_lambda,
            has_baseline=self.has_baseline,
        )
