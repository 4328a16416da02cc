"""What a penalized term provides. A formula function gives a `TermSpec`, which builds a `Term` from the data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from fqreg.data.columns import read_numbers
from fqreg.data.data_summary import DataSummary
from fqreg.data.model_frame import ModelFrame
from fqreg.documents import Document
from fqreg.formula.name_resolution import FormulaScope
from fqreg.formula.parser import Factor
from fqreg.formula.variables import ModelVariables
from fqreg.numerics.arrays import Array, RowSelection
from fqreg.numerics.bases import Basis
from fqreg.rows.partitions import Partitions
from fqreg.rows.row_source import MAX_BLOCK_ROW_COUNT
from fqreg.solvers.penalty_structure import TermStructure

NULL_HYPOTHESIS_DEGREES = {"zero": -1, "constant": 0, "linear": 1}


@dataclass(frozen=True)
class TrainingFrames:
    """The rows of a fit. `scalar_frames` lack the curves, and are held even where the data is not."""

    variables: ModelVariables
    frames: Partitions[ModelFrame]
    scalar_frames: Partitions[ModelFrame]
    summary: DataSummary


@dataclass(frozen=True)
class TermInputs:
    """A term's design columns on some rows are `read_rows(rows) @ to_basis`."""

    read_rows: Callable[[RowSelection], Array]
    to_basis: Array


@dataclass(frozen=True, kw_only=True)
class Term(ABC):
    """Everything learned about a term. In an interaction, each column of the multiplier has a copy of it.

    `variable_names` are those of the formula function's arguments, and `start` is the first design column.
    """

    type_name: ClassVar[str]

    label: str
    factor_code: str
    variable_names: tuple[str, ...]
    basis: Basis
    start: int = 0

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.basis.function_count)

    @property
    def coefficient_count(self) -> int:
        """The k of the summary."""
        return self.basis.function_count

    @abstractmethod
    def build_structure(self) -> TermStructure: ...

    @abstractmethod
    def prepare_inputs(self, frame: ModelFrame) -> TermInputs: ...

    @abstractmethod
    def get_default_grid(self) -> Array:
        """Return the points at which `beta` reports the term by default."""

    @abstractmethod
    def describe_grid(self) -> str: ...

    @abstractmethod
    def encode_document(self) -> Document: ...

    @classmethod
    @abstractmethod
    def decode_document(cls, document: Document) -> Self: ...

    def get_dense_grid(self) -> Array:
        """Return points close enough to draw the term and to find the maximum of its error."""
        return self.get_default_grid()

    def read_points(self, t: Any) -> Array:
        """Validate the user's points of evaluation."""
        points = read_numbers(t, "t")
        if np.isnan(points).any():
            raise ValueError(f"t must lie in the domain of {self.label!r}; got nan.")
        return points

    def tabulate_points(self, points: Array) -> dict[str, Any]:
        """Return the first columns of `beta`."""
        return {"t": points}

    def get_axis_labels(self) -> tuple[str, str]:
        return self.variable_names[0], "Effect on the quantile"

    def evaluate_functions(self, points: Array) -> Array:
        """Return the matrix that maps the term's coefficients to its reported values at `points`."""
        return self.basis.evaluate_functions(points)

    def count_null_directions(self, null: str) -> int:
        """Return how many of the first unpenalized directions may be nonzero under the hypothesis `null`."""
        if null != "zero":
            raise ValueError(f"Term {self.label!r} can be tested with null='zero' only; got {null!r}.")
        return 0

    def validate_new_rows(self, frame: ModelFrame) -> None:  # noqa: B027
        """Raise if the fit does not determine the term's value on the rows of `frame`."""

    def list_details(self, lambdas: Array, dispersions: Array) -> dict[str, str]:
        """Return rows for the summary's header, from the λ and φ of the term's penalties."""
        return {}

    def list_notes(self, edf: float) -> list[str]:
        """Return sentences for the summary."""
        return []


@dataclass(frozen=True)
class TermSpec(ABC):
    """A formula function's parsed arguments, and the `variables` that it reads.

    A caller's own function with the same name takes precedence, unless the name `is_reserved`.
    """

    term_class: ClassVar[type[Term]]
    is_reserved: ClassVar[bool] = False

    code: str
    label: str
    variables: ModelVariables

    @classmethod
    @abstractmethod
    def from_factor(cls, factor: Factor, scope: FormulaScope) -> Self: ...

    @abstractmethod
    def build_term(self, training: TrainingFrames) -> Term: ...

    def enlarge_basis(self, term: Term, edf: float) -> Self | None:
        """Return a specification with a larger basis if `edf` nearly fills an automatic one."""
        return None

    def describe_variant(self) -> str:
        """Return a suffix for the label, used if another term of the formula has the same one."""
        return ""


def average_basis(basis: Basis, read_points: Callable[[ModelFrame], Array], training: TrainingFrames) -> Array:
    """Return the mean of each basis function over the usable rows."""

    def sum_frame(_: int, frame: ModelFrame) -> Array:
        rows = np.flatnonzero(frame.is_usable)
        chunks = np.array_split(rows, -(-len(rows) // MAX_BLOCK_ROW_COUNT)) if len(rows) else []
        points = read_points(frame) if len(rows) else np.empty(0)
        sums = (frame.frequencies[chunk] @ basis.evaluate_functions(points[chunk]) for chunk in chunks)
        return sum(sums, np.zeros(basis.function_count))

    return np.asarray(np.sum(training.scalar_frames.map_partitions(sum_frame), axis=0) / training.summary.nobs)


def encode_term(term: Term) -> Document:
    common = {"type": term.type_name, "label": term.label, "factor_code": term.factor_code, "start": term.start}
    return {**common, "variable_names": term.variable_names, **term.encode_document()}


def decode_term_fields(document: Document) -> dict[str, Any]:
    """Return the arguments that every `Term` takes, except its basis."""
    fields = {key: document[key] for key in ("label", "factor_code", "start")}
    return {**fields, "variable_names": tuple(document["variable_names"])}
