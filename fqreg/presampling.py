"""Choose rows before any response is known."""

# pandas' generic types cannot be subscripted at run time, when `inspect` or cloudpickle reads annotations.
from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fqreg.data.model_frame import ModelFrame
from fqreg.design.builder import build_design
from fqreg.design.design import Design
from fqreg.formula.namespaces import resolve_namespace
from fqreg.numerics.arrays import Array, Indices
from fqreg.numerics.blas import limit_blas_threads
from fqreg.pipeline import tabulate_sample
from fqreg.rows.row_source import split_row_indices
from fqreg.rows.weighted_sampling import RowSample
from fqreg.sampling.draw_count import resolve_draw_count
from fqreg.sampling.samplers import SAMPLERS
from fqreg.validation import resolve_seed, validate_choice

# Rounding or a change of units leaves a fingerprint's correlation above this, and other rows do not reach it.
_MIN_FINGERPRINT_CORRELATION = 0.9


@dataclass(frozen=True)
class Subsample:
    """Rows drawn by `fqreg.subsample`. Pickle it to keep it while the responses are measured.

    Attributes
    ----------
    rows : Index
        The labels of the distinct rows to measure.
    table : DataFrame
        On those labels, how often each row was drawn (`count`) and its probability (`prob`).
    positions : array
        The same rows' positions in the data, for an index with repeated labels.
    method, r, seed, nobs
        How they were drawn, and from how many usable rows.
    """

    table: pd.DataFrame
    positions: Indices
    method: str
    r: int
    seed: int
    nobs: int
    fingerprints: dict[str, Array]

    @property
    def rows(self) -> pd.Index[Any]:
        return self.table.index

    def __repr__(self) -> str:
        return f"<Subsample of {len(self.table)} distinct rows from {self.nobs}, method={self.method!r}, r={self.r}>"


def subsample(
    formula: str, data: Any, r: int, method: str = "optL", seed: Any = None, namespace: Mapping[str, Any] | None = None
) -> Subsample:
    """Draw the rows on which to measure a costly response.

    Parameters
    ----------
    formula : str
        The right side of the model, as in ``"~ f(X) + age"``. A response is ignored.
    data
        As in `fqr`.
    r : int
        The number of draws, with replacement. The distinct rows are somewhat fewer.
    method : {"optL", "uniform"}
        The other methods need responses.
    seed : int or numpy.random.Generator, optional
        Repeats the draw.
    namespace : mapping, optional
        As in `fqr`.

    Examples
    --------
    >>> import fqreg
    >>> data = fqreg.datasets.simulate(5000, seed=0)
    >>> sample = fqreg.subsample("~ f(X) + age", data.drop(columns="y"), r=400, seed=1)
    >>> measured = data.assign(y=data.y[sample.rows])
    >>> fqreg.fqr("y ~ f(X) + age", measured, sample=sample).fit().nobs
    5000
    """
    choices = [name for name, sampler in SAMPLERS.items() if not sampler.requires_response]
    method, seed = validate_choice("method (with no response)", method, choices), resolve_seed(seed)
    with limit_blas_threads():
        design = build_design(
            formula, data, resolve_namespace(namespace), {"time": False}, has_response=False, is_subsampled=True
        )
        structure, nobs = design.info.structure, design.summary.nobs
        r = resolve_draw_count(r, structure, [0.5], nobs)
        if r >= nobs:
            sample = RowSample(np.arange(nobs), np.ones(nobs, np.intp), np.full(nobs, 1 / nobs))
        else:
            sample = SAMPLERS[method].draw_sample(design.build_rows(), structure, [], r, np.random.default_rng(seed))
    _, positions = design.locate_rows(sample.row_indices)
    return Subsample(
        tabulate_sample(design, sample), positions, method, r, seed, nobs, _compute_fingerprints(design, positions)
    )


def recover_sample(design: Design, sample: Subsample) -> RowSample:
    """Find a sample's rows in data that may since have been reordered or reduced to them."""
    if design.source.partition_count > 1:
        raise ValueError("sample= needs data in memory. Pass a pandas DataFrame of the sampled rows.")
    (frame,) = design.training.scalar_frames.map_partitions(lambda _, frame: frame)
    index, positions = frame.index, sample.positions
    if positions.max() >= len(index) or not index[positions].equals(sample.rows):
        if not (index.is_unique and sample.rows.is_unique):
            raise ValueError("The data's index has repeated labels, so its rows must stay as they were when sampled.")
        positions = index.get_indexer(sample.rows)
    for cause, is_affected in (
        ("are not in the data's index", positions < 0),
        ("have a missing input or a zero weight", ~frame.is_usable[positions]),
        ("have a missing response", np.isnan(frame.response[positions])),
    ):
        if is_affected.any():
            raise ValueError(
                f"{is_affected.sum()} of the sample's rows {cause}, the first being "
                f"{sample.rows[is_affected].tolist()[0]!r}. "
                "Every row in sample.rows is needed: leaving some out would bias the fit."
            )
    order = np.argsort(positions)
    for name, actual in _compute_fingerprints(design, positions[order]).items():
        expected = sample.fingerprints.get(name)
        if expected is not None and not abs(np.corrcoef(actual, expected[order])[0, 1]) > _MIN_FINGERPRINT_CORRELATION:
            raise ValueError(f"The sample was drawn from other rows: {name!r} differs at its index labels.")
    table = sample.table.iloc[order]
    return RowSample(
        (np.cumsum(frame.is_usable) - 1)[positions[order]], table["count"].to_numpy(), table["prob"].to_numpy()
    )


def _compute_fingerprints(design: Design, positions: Indices) -> dict[str, Array]:
    """Return a value for each variable at the ascending `positions`, without the variables that are constant there."""
    offsets = split_row_indices(positions, np.cumsum([0, *design.summary.row_counts]))

    def read_frame(index: int, frame: ModelFrame) -> dict[str, Array]:
        values = {code: matrix[offsets[index], 0] for code, matrix in frame.numeric.items()}
        return values | {each.name: np.nanstd(each.read_rows(offsets[index]), axis=1) for each in frame.curves.values()}

    parts = design.training.frames.map_partitions(read_frame, list(offsets))
    fingerprints = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return {name: values for name, values in fingerprints.items() if np.ptp(values) > 1e-3 * np.abs(values).max()}
