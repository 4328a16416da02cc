"""Refit a model without each fold of its rows, and collect the held-out residuals."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fqreg.data.model_frame import ModelFrame
from fqreg.design.design import Design
from fqreg.numerics.arrays import Array, Indices, Mask
from fqreg.results.prediction import compute_held_out_residuals
from fqreg.rows.progress import report_stage, show_progress


@dataclass(frozen=True)
class HeldOutFold:
    """`residuals` has a row for each held-out row, and a column for each τ."""

    residuals: Array
    weights: Array


def evaluate_folds(
    design: Design,
    refit_model: Callable[..., Any],
    taus: Sequence[float],
    fold_count: int,
    seed: int,
    goes_forward: bool,
) -> Iterator[HeldOutFold]:
    """Everything that is learned from data, such as knots, components and λ, is learned from the training folds."""
    if not design.source.is_in_memory:
        raise ValueError(
            "Cross-validation needs data in memory. With Dask, hold out a partition and use score() or calibration=."
        )
    if design.info.variables.censoring_sign:
        raise ValueError(
            "The check loss is undefined for a censored response, so cross-validation does not support Surv()."
        )
    (frame,) = design.training.scalar_frames.map_partitions(lambda _, frame: frame)
    splits = list(_split_rows(frame, fold_count, np.random.default_rng(seed), goes_forward))
    with show_progress("auto"):
        for index, (is_training, is_held_out) in enumerate(splits):
            report_stage("cross-validation", index, len(splits))
            # A fold's fit needs no standard errors, so their warnings do not apply.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                process = refit_model(None, taus, subset=is_training)
            residuals = compute_held_out_residuals(process._models, design.source.schema_table, is_held_out)
            # A row whose factor level is absent from the training folds has no prediction.
            rows = np.flatnonzero(is_held_out & ~np.isnan(residuals[:, 0]))
            yield HeldOutFold(residuals[rows], frame.weights[rows])


def _split_rows(
    frame: ModelFrame, fold_count: int, rng: np.random.Generator, goes_forward: bool
) -> Iterator[tuple[Mask, Mask]]:
    """With a time, the folds are consecutive periods. Going forward, each is predicted from the earlier ones."""
    times = frame.auxiliary_columns.get("time")
    is_forward = goes_forward and times is not None
    units: Array | Indices = np.arange(len(frame.is_usable)) if frame.group_codes is None else frame.group_codes
    is_ordered = times is not None and (is_forward or frame.group_codes is None)
    distinct_units, unit_indices = np.unique(
        (times if times is not None and is_ordered else units)[frame.is_usable], return_inverse=True
    )
    part_count = fold_count + is_forward
    if len(distinct_units) < part_count:
        raise ValueError(
            f"folds={fold_count} needs at least {part_count} rows, groups or times; the data has {len(distinct_units)}."
        )
    ranks = np.arange(len(distinct_units)) if is_ordered else rng.permutation(len(distinct_units))
    parts = np.full(len(frame.is_usable), -1)
    parts[frame.is_usable] = (ranks * part_count // len(distinct_units))[unit_indices]
    for part in range(is_forward, part_count):
        yield frame.is_usable & (parts < part if is_forward else parts != part), parts == part
