"""A curve's derivative: `f(X, deriv=1)`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from fqreg.data.curves import Curves
from fqreg.data.table import Table
from fqreg.documents import Document
from fqreg.formula.variables import CurveVariable
from fqreg.numerics.arrays import Array, Mask, RowSelection
from fqreg.rows.partitions import Partitions


@dataclass(frozen=True)
class DerivativeCurve(CurveVariable):
    """Central differences of second-order accuracy, on any grid, applied `order` times."""

    type_name = "derivative"

    base: CurveVariable
    order: int

    @property
    def name(self) -> str:
        return self.base.name

    @property
    def points(self) -> Array:
        return self.base.points

    @property
    def domain(self) -> tuple[float, float]:
        return self.base.domain

    def select_column_names(self, names: Collection[str]) -> set[str]:
        return self.base.select_column_names(names)

    def select_wide_column_names(self, names: Collection[str]) -> set[str]:
        return self.base.select_wide_column_names(names)

    def read_curves(self, table: Table) -> Curves:
        curves = self.base.read_curves(table)
        if len(curves.points) < 3:
            raise ValueError(f"deriv needs at least 3 readings of curve {self.name!r}; got {len(curves.points)}.")
        return _DerivativeCurves(curves.name, curves.row_count, curves.points, curves, self.order)

    def learn_parameters(self, read_partitions: Callable[[], Partitions[tuple[Table, Mask]]]) -> CurveVariable:
        return replace(self, base=self.base.learn_parameters(read_partitions))

    def validate_new_use(self) -> None:
        self.base.validate_new_use()

    def list_notes(self) -> list[str]:
        return self.base.list_notes()

    def encode_document(self) -> Document:
        return {"base": {"type": self.base.type_name, **self.base.encode_document()}, "order": self.order}


@dataclass(frozen=True)
class _DerivativeCurves(Curves):
    base: Curves
    order: int

    @property
    def is_on_disk(self) -> bool:
        return self.base.is_on_disk

    def read_rows(self, rows: RowSelection) -> Array:
        values = self.base.read_rows(rows)
        for _ in range(self.order):
            with np.errstate(invalid="ignore"):
                values = np.gradient(values, self.points, axis=1, edge_order=2)
        return values

    def find_missing_rows(self, is_selected: Mask | None = None) -> Mask:
        return self.base.find_missing_rows(is_selected)
