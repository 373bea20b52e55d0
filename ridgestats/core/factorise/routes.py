"""Factorise the data by a route that suits their shape, and find any rows that repeat others.

Small and wide data are decomposed from their rows, and tall data from their cross-products.

A *copy* is a row that equals another in X and in its response, which a model of independent noise
reads as no noise. A *replicate* equals another in X. A matrix product can round two equal rows
differently, as in a spline's constraint, a structured penalty's rotation or a prior's offset. So
values that differ by round-off count as equal here.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ridgestats.arrays import EPS, Floats, Ints, divided, places_of_equals
from ridgestats.core.factorise import decompose, factorised
from ridgestats.core.factorise.coefficient_map import CoefficientMap
from ridgestats.core.factorise.decompose import (
    ColumnRoles,
    Decomposition,
    DependentColumnsError,
    from_kernel,
)
from ridgestats.core.factorise.factorised import FactorisedData, FactorisedDesign, Response
from ridgestats.core.factorise.penalty import CollinearFreeError, Penalty
from ridgestats.core.factorise.spectrum import Spectrum
from ridgestats.core.factorise.svd import corrected_root
from ridgestats.core.rows.blocks import SLICE_ROWS, Block, HeldRows, Rows
from ridgestats.core.rows.sums import (
    ColumnStats,
    FoldOf,
    Moments,
    column_stats,
    fold_moments,
    held_moments,
)
from ridgestats.errors import listing

# Refinement in doubled precision costs some fifty operations a cell, so it stops at this many.
MOST_REFINED_CELLS = 50_000_000
# A column within this many times its round-off needs the rank-revealing route.
CLEAR_OF_NOISE = 100
# The computed mean of a constant column is within this share of its value.
CONSTANT = 1e-12

# With more rows than this for each column, equal rows are a designed experiment's or chance's.
SCARCE_ROWS_PER_COLUMN = 4
# With this many distinct rows for each column, a copy hardly moves its twin's prediction.
AMPLE_ROWS_PER_COLUMN = 100
# Fewer distinct rows than this are the cells of a table.
LEAST_DISTINCT = 20
# So many columns usually show that no two rows are equal.
GLANCED = 64
# Rows are equal if this many random sums of their columns agree.
FINGERPRINTS = 4
# Two such sums agree if they are within this many SDs.
NEAR = 1e-7
# The round-off in a value, as a share of its size.
ROUND_OFF = 1e-13


def factorise(
    rows: Rows,
    penalty: Penalty,
    fold_of: FoldOf | None = None,
    with_responses: bool = True,
    like: CoefficientMap | None = None,
) -> FactorisedData:
    """Factorise small and wide data from their rows, and tall data from cross-products.

    `fold_of` has the tall pass keep each fold's sums apart. With `like`, the columns take its
    scales and not those that the rows would give.
    """
    width = len(penalty.names)
    response_count = rows.head(1).targets.shape[1] if with_responses else 0
    # Several responses share the canonical rows that a decomposition of the rows keeps.
    most_cells = decompose.SMALL if response_count < 2 else factorised.MOST_KEPT_CELLS
    most_small_rows = most_cells // max(width, 1)
    most_wide_rows = width + max(response_count, 1)
    most_rows = max(most_small_rows, most_wide_rows)
    head = rows.head(max(most_rows + 1, SCARCE_ROWS_PER_COLUMN * width))
    route = _Route(rows, head, penalty, response_count, like)
    try:
        if len(head) <= most_rows:
            return route.from_rows()
        return route.from_cross_products(fold_of)
    except DependentColumnsError as dependent:
        names = listing(penalty.names[column] for column in dependent.columns)
        given = " (given the intercept)" if penalty.intercept else ""
        raise CollinearFreeError(
            f"The unpenalised columns {names}{given} are linearly dependent, so no lam can "
            "separate them. Penalise one of them, or remove it from the formula."
        ) from None


@dataclass(frozen=True, eq=False)
class _Route:
    """The two routes to a factorisation, and the steps that they share."""

    rows: Rows
    # The first rows. They are all the rows, if those are few or scarce.
    head: Block
    penalty: Penalty
    # k, the number of responses that are factorised with the design. It may be 0.
    response_count: int
    # A map whose scales the columns are to take, if any.
    like: CoefficientMap | None

    def from_rows(self) -> FactorisedData:
        """Factorise small or wide data, all of whose rows are in the `head`."""
        block = self.head
        shift = self._shift(block)
        stats = held_moments(block, shift).stats(shift)
        if not self.penalty.intercept:
            # Nothing could absorb the shift, so it served only to make the statistics accurate.
            shift = np.zeros_like(shift)
        roles = self._roles(stats, shift)
        noise = _noise(stats, shift)
        penalised_count = len(roles.penalised)
        decomposition = None
        if len(block) <= penalised_count and len(block) * penalised_count > decompose.SMALL:
            decomposition = from_kernel(block, roles, shift, noise)
        if decomposition is None:
            decomposition = decompose.from_root(block.weighted(shift).toarray(), roles, noise)
        design, responses = self._design_and_responses(decomposition, stats, shift)
        return FactorisedData(
            design=design,
            held_rows=HeldRows(block),
            responses=responses,
            canonical=decomposition.canonical,
            refinable=self._refined_cells(len(block)) <= 2 * decompose.SMALL,
        )

    def from_cross_products(self, fold_of: FoldOf | None) -> FactorisedData:
        """Factorise tall data, which takes one pass over the rows unless they are awkward."""
        shift = self._shift(self.head.take(slice(SLICE_ROWS)))
        folds, total = self._moments(shift, fold_of)
        if total.shift_is_poor(shift):
            # The first rows were unlike the rest, so start again from the means of them all.
            shift = np.where(shift == 0, 0, total.stats(shift).mean)
            folds, total = self._moments(shift, fold_of)
        stats = total.stats(shift)
        if not self.penalty.intercept:
            folds = {fold: moments.unshifted(shift) for fold, moments in folds.items()}
            total = total.unshifted(shift)
            shift = np.zeros_like(shift)
        decomposition, was_corrected = self._decompose_gram(total.products, stats, shift)
        design, responses = self._design_and_responses(decomposition, stats, shift)
        return FactorisedData(
            design=design,
            held_rows=self.rows,
            responses=responses,
            refinable=was_corrected and self._refined_cells(stats.rows) <= MOST_REFINED_CELLS,
            fold_of=fold_of,
            folds=None if fold_of is None else folds,
        )

    def _moments(self, shift: Floats, fold_of: FoldOf | None) -> tuple[dict[int, Moments], Moments]:
        """The moments of each fold and their total, from one pass."""
        folds = fold_moments(self.rows, shift, self.penalty.intercept, fold_of)
        return folds, functools.reduce(operator.add, folds.values())

    def _refined_cells(self, row_count: int) -> int:
        """The cells that a step of refinement reads. Each response is refined by itself."""
        return row_count * (self.head.width + 1) * self.response_count

    def _decompose_gram(
        self, gram: Floats, stats: ColumnStats, shift: Floats
    ) -> tuple[Decomposition, bool]:
        """The decomposition, and whether the cross-products needed a second pass."""
        roles = self._roles(stats, shift)
        noise = _noise(stats, shift)
        squares = np.diag(gram)
        is_clear = (squares == 0) | (squares > (CLEAR_OF_NOISE * noise) ** 2)
        if is_clear.all():
            decomposition = decompose.from_gram(gram, roles, squares)
            if decomposition is not None and decompose.keeps_ols_rss(decomposition, squares):
                return decomposition, False
        root, round_off = corrected_root(gram, self.rows, shift, roles.rank + self.response_count)
        decomposition = decompose.from_root(root, roles, noise + round_off * np.sqrt(squares))
        # Its rows are the root's, and not the data's.
        return replace(decomposition, canonical=None, resid=None), round_off > 0

    def _shift(self, block: Block) -> Floats:
        """What to take from each column of [X, Y]: its mean in this block, or 0 for the intercept.

        A constant column gets exactly its value, which leaves zeros.
        """
        means = block.means()
        first_row = block.take(slice(1)).means()
        may_be_constant = np.abs(first_row - means) <= CONSTANT * np.abs(means)
        shift = np.where(may_be_constant, first_row, means)
        if self.penalty.intercept:
            shift[0] = 0
        return shift[: len(self.penalty.names) + self.response_count]

    def _roles(self, stats: ColumnStats, shift: Floats) -> ColumnRoles:
        """The roles and scales of the columns of X, from the statistics and shift of [X, Y]."""
        penalty = self.penalty
        x_columns = slice(self.head.width)
        if self.like is None:
            inverse_scale = penalty.inverse_scale(stats.of(x_columns))
            whitening = penalty.whitening(stats)
        else:
            inverse_scale = self.like.inverse_scale
            whitening = self.like.whitening
        return ColumnRoles(
            free=penalty.free,
            penalised=penalty.penalised,
            shift=shift[x_columns],
            inverse_scale=inverse_scale,
            rank=min(penalty.rank, stats.rows),
            count=stats.count,
            whitening=whitening,
        )

    def _design_and_responses(
        self, decomposition: Decomposition, stats: ColumnStats, shift: Floats
    ) -> tuple[FactorisedDesign, tuple[Response, ...]]:
        """The records that a fit keeps of a decomposition, with any misleading copies counted."""
        width = self.head.width
        x_stats = stats.of(slice(width))
        # The rows are compared at most once, and only if some response needs that.
        equal = functools.cache(functools.partial(equal_rows, self.head, x_stats))
        spectrum = decomposition.spectrum
        copies = misleading_copies(equal, self.head.targets, spectrum, self.penalty.rank)
        responses = []
        for at, projection in enumerate(decomposition.projections):
            if copies[at] and projection.scores.any():
                projection = replace(projection, copies=copies[at])
            response = Response(
                spectrum=projection,
                shift=float(shift[width + at]),
                mean=float(stats.mean[width + at]),
                sd=float(stats.sd[width + at]),
                resid=None if decomposition.resid is None else decomposition.resid[:, at],
            )
            responses.append(response)
        design = FactorisedDesign(self.penalty, x_stats, spectrum, decomposition.map)
        return design, tuple(responses)


def _noise(stats: ColumnStats, shift: Floats) -> Floats:
    """The length of each column's round-off: in the data as stored, and in our arithmetic."""
    shifted_rms = np.hypot(stats.mean - shift, stats.sd)
    growth = 8 * np.sqrt(min(stats.rows, SLICE_ROWS) + len(shift))
    noise: Floats = EPS * np.sqrt(stats.weight) * (2 * stats.rms + growth * shifted_rms)
    return noise


def misleading_copies(
    equal: Callable[[], list[Ints]], targets: Floats, spectrum: Spectrum, columns: int
) -> list[int]:
    """For each response, how many rows are copies if they would decide the estimate of the noise.

    They would if rows are scarce and copies are most of least squares' residual df. Otherwise the
    number is 0. `equal` gives the `equal_rows`.
    """
    count = spectrum.count
    ols_df = spectrum.ols_df
    misleading = [0] * targets.shape[1]
    if not ols_df or count >= SCARCE_ROWS_PER_COLUMN * columns:
        return misleading
    # Where too few responses repeat, the rows need not be compared.
    most_copies = count - distinct_counts(targets)
    for at in np.flatnonzero(2 * most_copies > ols_df):
        ranks = response_ranks(targets[:, at])
        by_counts = count - len(ranks)
        copies = by_counts + _copies_within(equal(), ranks)
        is_scarce = count < 2 * columns or count - copies < columns
        if is_scarce and 2 * copies > ols_df:
            misleading[at] = min(copies, ols_df)
    return misleading


def scarce_copies(block: Block, stats: ColumnStats) -> int:
    """The number of rows that repeat others, in their response too; 0 unless rows are scarce."""
    if len(block) >= SCARCE_ROWS_PER_COLUMN * block.width:
        return 0
    return _copies_within(equal_rows(block, stats), block.y)


def _copies_within(sets: list[Ints], responses: Floats | Ints) -> int:
    """The number of rows that repeat the response of an earlier row in the same set."""
    return sum(len(rows) - len(np.unique(responses[rows])) for rows in sets)


def equal_sets(block: Block, numbers: int) -> tuple[Ints, Ints] | None:
    """Each row's code among the sets of copies, and among the sets of replicates.

    It is None if no row repeats, or if chance explains those that do. `numbers` counts the numeric
    columns. Unless they outnumber the distinct rows, equal rows are chance's if they are among few
    cells, or if others differ only in the response.
    """
    ample = AMPLE_ROWS_PER_COLUMN * block.width
    if _plainly_has_no_sets(block, ample, numbers):
        return None
    first_in_x = _first_equal_in_x(block)
    outcomes = [block.y] if block.offset is None else [block.y, block.offset]
    outcome_ranks = [response_ranks(column) for column in np.column_stack(outcomes).T]
    first_in_both = first_with_keys([first_in_x, *outcome_ranks])
    _, copy_codes = np.unique(first_in_both, return_inverse=True)
    _, replicate_codes = np.unique(first_in_x, return_inverse=True)
    distinct = copy_codes.max() + 1
    distinct_in_x = replicate_codes.max() + 1
    if distinct_in_x == block.row_counts.sum():
        return None
    are_all_copies = distinct == distinct_in_x and LEAST_DISTINCT <= distinct < ample
    are_outnumbered = 2 < distinct < numbers
    if are_all_copies or are_outnumbered:
        return copy_codes, replicate_codes
    return None


def _plainly_has_no_sets(block: Block, ample: int, numbers: int) -> bool:
    """Whether a glance shows that `equal_sets` is None.

    Some columns of wide data, or the first rows of tall data, settle most cases quickly.
    """
    has_counts = bool(np.any(block.row_counts > 1))
    if len(block) < numbers:
        if has_counts:
            return False
        glanced = np.unique(np.linspace(0, block.width - 1, GLANCED).astype(int))
        firsts = _first_equal_in_x(block.of_columns(glanced))
        return len(np.unique(firsts)) == len(block)

    head = block.take(slice(2 * ample))
    first_response = head.y.reshape(len(head), -1)[:, :1]
    distinct_responses = distinct_counts(first_response)[0]
    if distinct_responses >= ample:
        return True
    if distinct_responses == len(block) and not has_counts:
        return True
    if len(head) == len(block):
        return False  # Comparing these rows would be the whole work.
    firsts = _first_equal_in_x(head)
    distinct_rows = len(np.unique(firsts))
    if distinct_rows >= ample:
        return True
    differ_in_response_alone = bool(np.any(head.y != head.y[firsts]))
    return distinct_rows >= numbers and differ_in_response_alone


def equal_rows(block: Block, stats: ColumnStats) -> list[Ints]:
    """The positions of each set of two or more rows that are equal in X."""
    firsts = first_equal_rows(block, stats)
    set_sizes = np.bincount(firsts)[firsts]
    repeated = np.flatnonzero(set_sizes > 1)
    return [repeated[places] for places in places_of_equals(firsts[repeated].tolist())]


def first_equal_rows(block: Block, stats: ColumnStats) -> Ints:
    """For each row, the position of the first that equals it in X.

    The rows are compared by their fingerprints, which are a few random sums of their columns.
    """
    mixture = np.random.default_rng(0).normal(size=(block.width, FINGERPRINTS))
    # In these units a fingerprint has an SD of about 1, and its round-off is within NEAR.
    units = np.sqrt(block.width) * (stats.sd + stats.rms * ROUND_OFF / NEAR)
    fingerprints = block.times(divided(mixture, units[:, None]))
    return first_with_keys([ranks_within(column, NEAR) for column in fingerprints.T])


def _first_equal_in_x(block: Block) -> Ints:
    """The `first_equal_rows` of a block whose statistics are not at hand."""
    x_stats = column_stats(HeldRows(block)).of(slice(block.width))
    return first_equal_rows(block, x_stats)


def first_with_keys(keys: list[Ints]) -> Ints:
    """For each row, the position of the first that has all the same `keys`, which are below n."""
    count = len(keys[0])
    firsts = np.zeros(count, dtype=int)
    for key in keys:
        joint_key = firsts * count + key
        _, first_of_code, codes = np.unique(joint_key, return_index=True, return_inverse=True)
        firsts = first_of_code[codes]
        if len(first_of_code) == count:
            break  # Every row differs already.
    return firsts


def response_ranks(y: Floats) -> Ints:
    """The rank of each response among the distinct ones. Round-off makes no distinction."""
    return ranks_within(y, ROUND_OFF * np.abs(y).max())


def ranks_within(values: Floats, near: float) -> Ints:
    """Ranks from 0, which rise only where the sorted values step by more than `near`."""
    order = np.argsort(values)
    is_step = np.diff(values[order]) > near
    ranks = np.zeros(len(values), dtype=int)
    ranks[order[1:]] = np.cumsum(is_step)
    return ranks


def distinct_counts(targets: Floats) -> Ints:
    """The number of values in each column that differ by more than round-off."""
    steps = np.diff(np.sort(targets.T.copy()))
    round_off = ROUND_OFF * np.abs(targets).max(axis=0)
    return np.asarray(1 + np.sum(steps > round_off[:, None], axis=1))
