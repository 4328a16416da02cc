"""Rows in standardized coordinates, with a pilot sample of them in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fqreg.numerics.arrays import Array
from fqreg.numerics.linalg import compute_gram_matrix
from fqreg.rows.partitions import Sums
from fqreg.rows.row_block import RowBlock
from fqreg.rows.row_source import RowSource
from fqreg.rows.weighted_sampling import draw_pilot_rows
from fqreg.solvers.penalty_structure import PenaltyStructure
from fqreg.solvers.reduced_problem import ReducedProblemCache, ResidualBand
from fqreg.solvers.reparameterization import (
    CollinearityError,
    Reparameterization,
    build_reparameterization,
    compute_design_root,
    factorize_directions,
)

# Up to this row count the pilot sample is every row, so no automatic choice depends on the row order.
_MAX_UNSAMPLED_ROW_COUNT = 20_000
# These sizes estimate a Gram matrix to within about 10% in every direction.
_MIN_PILOT_ROW_COUNT, _PILOT_ROWS_PER_COEFFICIENT = 5_000, 60
# With millions of rows, a proportionally larger pilot sample costs less than the pass that it saves.
ROWS_PER_PILOT_ROW = 500
# The square of a row this many times the typical size takes half the digits of a Gram matrix.
_HUGE_ROW_RATIO = 1e4


@dataclass
class StandardizedProblem:
    """A weighted regression in standardized coordinates.

    Attributes
    ----------
    pilot_sample : Every row if there are few, and otherwise a weighted uniform sample.
    effective_sample_size : The number of equally weighted rows with the same information.
    has_informative_weights : Whether the weights may depend on the response, as in a survey or under adaptive sampling.
    cached_score_gram : Σ wᵢ²zᵢzᵢᵀ over all rows, once a pass has computed it.
    cached_mean_lambdas : The smoothing parameters of a regression of the mean, once one τ has needed them.
    run_next_pass : If set, it replaces `rows.sum_blocks` once.
    """

    rows: RowSource
    pilot_sample: RowBlock
    structure: PenaltyStructure
    reparameterization: Reparameterization
    effective_sample_size: float
    has_informative_weights: bool = False
    is_subsample: bool = False
    cached_score_gram: Array | None = None
    cached_mean_lambdas: Array | None = None
    run_next_pass: Callable[[Callable[[RowBlock], Sums]], Sums] | None = field(default=None, init=False)

    @property
    def is_large(self) -> bool:
        """Whether `pilot_sample` is a proper sample of the rows."""
        return len(self.pilot_sample) < self.rows.row_count

    @property
    def has_dependent_rows(self) -> bool:
        pilot = self.pilot_sample
        return pilot.group_codes is not None or not pilot.auxiliary_columns.keys().isdisjoint(
            ["time", "survey_stratum", "level"]
        )

    @property
    def max_edf(self) -> float:
        """The limit on the edf under an automatic λ, which leaves two thirds of the rows to estimate the density."""
        return self.effective_sample_size / 3

    @cached_property
    def reduced_problem_cache(self) -> ReducedProblemCache:
        return ReducedProblemCache(self.rows)

    @cached_property
    def bounded(self) -> StandardizedProblem:
        """The problem for inference, with each huge row scaled down. Such a row acts as a constraint at either size."""
        rows = self.rows.transform_blocks(_scale_down_huge_rows)
        return replace(self, rows=rows, pilot_sample=_scale_down_huge_rows(self.pilot_sample))

    @cached_property
    def pilot_score_gram(self) -> Array:
        return _compute_score_gram(self.pilot_sample)

    @cached_property
    def pilot_gram(self) -> Array:
        """Σ wᵢzᵢzᵢᵀ over the pilot sample."""
        pilot = self.pilot_sample
        if np.array_equal(pilot.weights, pilot.frequencies):
            return self.pilot_score_gram
        return compute_gram_matrix(pilot.design, pilot.weights)

    def get_score_gram(self) -> Array:
        """Return Σ wᵢ²zᵢzᵢᵀ, which is the score covariance of Theorem 3 divided by τ(1 − τ)."""
        if self.cached_score_gram is None:
            self.cached_score_gram = (
                self.rows.sum_arrays(_compute_score_gram) if self.is_large else self.pilot_score_gram
            )
        return self.cached_score_gram

    def sum_blocks(self, function: Callable[[RowBlock], Sums]) -> Sums:
        """Sum over the rows. The first pass over large data also computes the score Gram matrix, saving a pass."""
        run_pass, self.run_next_pass = self.run_next_pass or self.rows.sum_blocks, None
        if (
            self.cached_score_gram is not None
            or self.has_dependent_rows
            or self.has_informative_weights
            or not self.is_large
        ):
            return run_pass(function)
        sums = run_pass(lambda block: (_compute_score_gram(block), *function(block)))
        self.cached_score_gram = sums[0]
        return sums[1:]

    def cache_in_next_pass(self, band: ResidualBand) -> None:
        """Make the next `bounded.sum_blocks` also cache the rows in `band`."""
        cache = self.reduced_problem_cache
        self.bounded.run_next_pass = lambda function: cache.cache_and_sum(
            band, lambda block: function(_scale_down_huge_rows(block))
        )

    def replace_rows(self, block: RowBlock) -> StandardizedProblem:
        """Return the problem on other rows in the same coordinates."""
        return replace(self, rows=RowSource.from_block(block), pilot_sample=block, cached_score_gram=None)

    def compute_penalty_diagonal(self, lambdas: Array) -> Array:
        return np.asarray(lambdas @ self.reparameterization.penalty_diagonals)


def standardize_problem(rows: RowSource, structure: PenaltyStructure) -> StandardizedProblem:
    pilot_size = max(
        _MIN_PILOT_ROW_COUNT,
        _PILOT_ROWS_PER_COEFFICIENT * structure.coefficient_count,
        min(rows.row_count // ROWS_PER_PILOT_ROW, _MAX_UNSAMPLED_ROW_COUNT),
    )
    if rows.row_count <= max(_MAX_UNSAMPLED_ROW_COUNT, 2 * pilot_size) or structure.absorbed_term_indices:
        return standardize_block(rows.collect_rows(), structure)
    # The seed is fixed: the minimizer at a given λ does not depend on the pilot sample.
    pilot, effective_size = draw_pilot_rows(rows, structure.coefficient_count, pilot_size, np.random.default_rng(0))
    try:
        reparameterization = _reparameterize_block(pilot, structure)
    except CollinearityError:
        reparameterization = _reparameterize_all_rows(rows, structure)
    matrix = reparameterization.to_coefficients
    standardized_rows = rows.multiply_design(matrix).cache_design()
    return StandardizedProblem(
        standardized_rows, pilot.multiply_design(matrix), structure, reparameterization, effective_size
    )


def standardize_block(block: RowBlock, structure: PenaltyStructure) -> StandardizedProblem:
    reparameterization = _reparameterize_block(block, structure)
    block = replace(block.multiply_design(reparameterization.to_coefficients), row_indices=np.arange(len(block)))
    return StandardizedProblem(
        RowSource.from_block(block), block, structure, reparameterization, block.effective_sample_size
    )


def standardize_sample(sample: RowBlock, rows: RowSource, structure: PenaltyStructure) -> StandardizedProblem:
    """Standardize a sample of `rows`. If it is collinear, the error says whether all the rows are."""
    try:
        return standardize_block(sample, structure)
    except CollinearityError as error:
        _reparameterize_all_rows(rows, structure)
        raise ValueError(
            f"The {len(sample)} rows drawn cannot identify the model, though all {rows.row_count} rows can. "
            f"Raise r, or use method='full'. In the sample: {error}"
        ) from None


def _reparameterize_all_rows(rows: RowSource, structure: PenaltyStructure) -> Reparameterization:
    """Use a tall-skinny QR factorization (Demmel, Grigori, Hoemmen and Langou 2012)."""
    block_results = rows.map_blocks(
        lambda block: (compute_design_root(_downweight_huge_rows(block), structure), block.weights.sum())
    )
    block_roots, block_weights = zip(*block_results, strict=True)
    design_root = factorize_directions(np.vstack(block_roots), structure) if len(block_roots) > 1 else block_roots[0]
    return build_reparameterization(design_root / np.sqrt(sum(block_weights)), structure)


def _reparameterize_block(block: RowBlock, structure: PenaltyStructure) -> Reparameterization:
    return _reparameterize_all_rows(RowSource.from_block(block), structure)


def _downweight_huge_rows(block: RowBlock) -> RowBlock:
    """Keep a few huge rows from dominating the whitening, under which the other rows would appear collinear."""
    if not block.row_norms.max() > _HUGE_ROW_RATIO * np.median(block.row_norms):
        return block
    magnitudes = np.abs(block.design)
    column_scales = [np.median(column[column > 0]) if column.any() else 1.0 for column in magnitudes.T]
    sizes = (magnitudes / column_scales).max(axis=1)
    is_huge = sizes > _HUGE_ROW_RATIO
    return replace(block, weights=block.weights / np.where(is_huge, sizes, 1) ** 2)


def _compute_score_gram(block: RowBlock) -> Array:
    return compute_gram_matrix(block.design, block.variance_weights)


def _scale_down_huge_rows(block: RowBlock) -> RowBlock:
    if not block.row_norms.max(initial=0) > _HUGE_ROW_RATIO:
        return block
    factors = _HUGE_ROW_RATIO / np.maximum(block.row_norms, _HUGE_ROW_RATIO)
    return replace(block, response=factors * block.response).replace_design((factors * block.design.T).T)
