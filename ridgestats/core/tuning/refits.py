"""Cross-validation by refitting, from each fold's cross-products in canonical coordinates.

There the full data's Gram matrix is the identity, so a fold's can be subtracted from it without
harm, however ill-conditioned the design is.
"""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ridgestats.arrays import Floats, Ints, row_squares
from ridgestats.core.factorise.decompose import ColumnRoles, Decomposition, from_gram, from_root
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.rotated import Rotated
from ridgestats.core.factorise.svd import TRUSTED_CONDITION, triangle_of
from ridgestats.core.rows.blocks import added
from ridgestats.core.rows.moments import fold_moments
from ridgestats.core.rows.splits import UNSEEN_SHARE, Partition, Splits
from ridgestats.core.tuning.leave_out import GroupDeletion
from ridgestats.core.tuning.path import FoldErrors
from ridgestats.errors import RidgeError
from ridgestats.progress import tracked

# Refitting keeps two matrices of side M + r for each fold.
MOST_FOLD_CELLS = 200_000_000
MOST_GATHERED_CELLS = 100_000_000

# From a fold's training rows, its `informed` free directions and `lams`, to the fit's canonical
# coordinates in the full data, (M + r, L).
FoldSolver = Callable[[Decomposition, Floats, Floats], Floats]


def with_free_fit(training: Decomposition, informed: Floats, gains: Floats) -> Floats:
    """Canonical coordinates, from the full data's g and the best fit of the free columns."""
    fitted = training.map.coefficients(training.projections[0].free_scores[:, None], gains)
    return np.vstack([informed @ fitted[: informed.shape[1]], fitted[informed.shape[1] :]])


def _ridge(training: Decomposition, informed: Floats, lams: Floats) -> Floats:
    gains = training.map.right @ training.projections[0].gains(lams)
    return with_free_fit(training, informed, gains)


@dataclass(frozen=True, eq=False)
class _Fold:
    """`training` has the free columns Q @ `informed`, and the full g as scaled coefficients."""

    training: Decomposition
    informed: Floats
    lacking: Floats


class Refits:
    """Fold errors from a decomposition of each training set, which serves every response."""

    def __init__(self, data: FactorisedData, splits: Splits, solve: FoldSolver = _ridge) -> None:
        size = _size(data)
        if not _can_refit(data, splits):
            raise RidgeError(
                f"{splits.count:,} folds of a design with {size:,} columns would need several "
                "gigabytes. Use fewer folds, as rs.CV(folds=10, groups=...) does."
            )
        self._solve = solve
        spectra = [response.spectrum for response in data.responses]
        self._least_squares = np.array([np.append(s.free_scores, s.scores) for s in spectra]).T
        self._tests, self.counts = _test_grams(data, splits)
        self._folds = _train_all(data, splits, self._tests, self._least_squares)
        if any(fold.lacking.size for fold in self._folds):
            lacking = [fold.lacking for fold in self._folds]
            self._tests, self.counts = _rotated_grams(data, splits, lacking)

    def errors(self, lams: Floats, response: int = 0) -> Floats:
        """Each fold's sum of squared held-out residuals, (K, L)."""
        errors, size = [], len(self._least_squares)
        for fold, test in zip(tracked(self._folds, "folds"), self._tests, strict=True):
            training = replace(fold.training, projections=[fold.training.projections[response]])
            change = self._solve(training, fold.informed, lams)
            missed, resid = self._least_squares[:, [response]] - change, test[size + response]
            squares = np.einsum("il,il->l", missed, test[:size, :size] @ missed)
            errors.append(squares + 2 * resid[:size] @ missed + resid[size + response])
        return np.maximum(errors, 0)


def _size(data: FactorisedData) -> int:
    return data.design.spectrum.free_count + data.design.spectrum.rank


def _can_refit(data: FactorisedData, splits: Splits) -> bool:
    return splits.count * (_size(data) + len(data.responses)) ** 2 <= MOST_FOLD_CELLS


def fold_errors(data: FactorisedData, splits: Splits) -> Iterator[FoldErrors]:
    """Each response's, by the cheaper of the two ways to the same errors."""
    count, size = len(data.responses), _size(data)
    # A batch's sums hold the products of its responses with each other, which are of no use.
    room = math.isqrt(MOST_FOLD_CELLS // splits.count) - size
    batch = max(min(count, max(size, 100), room), 1)
    block = data.rows.held
    if isinstance(splits, Partition) and block is not None:
        folds = splits.fold_of(block)
        cheaper = room < 1 or _deleting_is_cheaper(np.bincount(folds), size, batch)
        if cheaper and len(block) * (size + np.bincount(folds).max()) <= MOST_GATHERED_CELLS:
            for at in range(count):
                yield GroupDeletion.of(data.of_responses(slice(at, at + 1)), folds)
            return
    for first in range(0, count, batch):
        some = data.of_responses(slice(first, first + batch))
        refits = Refits(some, splits)
        for at in range(len(some.responses)):
            yield _OfResponse(refits.counts, partial(refits.errors, response=at))


@dataclass(frozen=True, eq=False)
class _OfResponse:
    counts: Floats
    errors: Callable[[Floats], Floats]


def _deleting_is_cheaper(sizes: Ints, columns: int, responses: int) -> bool:
    """By rough counts of operations for a search, in which a call of NumPy's counts too."""
    rows, lams = sizes.astype(float), 150
    deleting = lams * np.sum(rows * (2 * rows * columns + 3 * rows**2 + 200 * (rows + columns)))
    refitting = 30 * columns**3 / responses + lams * 4 * columns**2 + 2e7
    return bool(deleting < len(sizes) * refitting)


def _test_grams(data: FactorisedData, splits: Splits) -> tuple[Floats, Floats]:
    """Each test set's Gram matrix of [Q, F, E], (K, size, size), and its number of rows."""
    if data.canonical is not None or not isinstance(splits, Partition) or not _rotates(data):
        return _rotated_grams(data, splits)
    folds = data.folds
    if folds is None or data.fold_of != splits.fold_of:
        folds = fold_moments(data.rows, data.shift, data.design.penalty.intercept, splits.fold_of)
    rotation, moments = data.rotation, [folds[fold] for fold in range(splits.count)]
    grams = np.array([rotation.T @ part.products @ rotation for part in moments])
    return grams, np.array([part.count for part in moments], dtype=float)


def _rotates(data: FactorisedData) -> bool:
    """Whether cross-products of the columns stay accurate when turned to canonical coordinates."""
    stats = data.design.stats
    mean = np.append(stats.mean, [response.mean for response in data.responses])
    sd = np.append(stats.sd, [response.sd for response in data.responses])
    squares = stats.weight * ((mean - data.shift) ** 2 + sd**2)
    terms = squares @ data.rotation**2
    results = np.append(np.ones(_size(data)), [each.spectrum.ols_rss for each in data.responses])
    return bool(np.all(terms < TRUSTED_CONDITION * results))


def _rotated_grams(
    data: FactorisedData, splits: Splits, lacking: list[Floats] | None = None, side: int = 1
) -> tuple[Floats, Floats]:
    """Grams of the test rows (or, with `side` 0, the training rows), less those along `lacking`."""
    free = data.design.spectrum.free_count

    def summarise(rows: Rotated) -> tuple[Floats, ...]:
        size = rows.basis.shape[1] + rows.resid.shape[1]
        grams, counts = np.zeros((splits.count, size, size)), np.zeros(splits.count)
        matrix = np.column_stack([rows.basis, rows.resid])
        for fold, at in enumerate(_places_by_fold(rows, splits, side)):
            if lacking is not None:
                along = row_squares(matrix[at, :free] @ lacking[fold])
                at = at[along <= UNSEEN_SHARE * row_squares(matrix[at, :free])]
            some = matrix[at]
            grams[fold], counts[fold] = some.T @ some, rows.block.row_counts[at].sum()
        return grams, counts

    grams, counts = data.rotated.reduce(summarise, added)
    return grams, counts


def _training_grams(data: FactorisedData, splits: Splits, tests: Floats) -> Iterator[Floats]:
    if isinstance(splits, Partition):
        total = tests.sum(axis=0)
        return (total - test for test in tests)
    return iter(_rotated_grams(data, splits, side=0)[0])


def _places_by_fold(rows: Rotated, splits: Splits, side: int) -> Iterator[Ints]:
    """The positions of each fold's training rows (`side` 0) or test rows (1), among these."""
    for pair in splits.pairs(rows.block):
        at = pair[side] - (0 if isinstance(splits, Partition) else rows.block.start)
        yield at[(at >= 0) & (at < len(rows.block))]


def _training_rows(rows: Rotated, splits: Splits) -> Iterator[Floats]:
    matrix = np.column_stack([rows.basis, rows.resid])
    return (matrix[at] for at in _places_by_fold(rows, splits, 0))


def _train_all(
    data: FactorisedData, splits: Splits, tests: Floats, least_squares: Floats
) -> list[_Fold]:
    """Decompose each training set from its Gram matrix, or failing that from a root of it."""
    folds, roots, weak = {}, {}, {}
    grams = _training_grams(data, splits, tests)
    for at, gram in zip(tracked(range(splits.count), "folds"), grams, strict=True):
        if fold := _from_gram(data, gram, least_squares):
            folds[at] = fold
        else:
            roots[at], weak[at] = _root_of(gram, _size(data), data.design.map.null_share)
    roots |= _exact_roots(data, splits, weak)
    folds |= {at: _from_root(data, root, least_squares) for at, root in roots.items()}
    return [folds[at] for at in range(splits.count)]


def _root_of(gram: Floats, size: int, null_share: float) -> tuple[Floats, Floats]:
    """A root of the Gram matrix, and the directions that it holds too weakly to be trusted."""
    values, vectors = np.linalg.eigh(gram[:size, :size])
    strong = values > null_share
    lengths, kept = np.sqrt(values[strong]), vectors[:, strong]
    root = np.hstack([lengths[:, None] * kept.T, (gram[size:, :size] @ kept / lengths).T])
    return root, vectors[:, values * TRUSTED_CONDITION < 1]


def _exact_roots(
    data: FactorisedData, splits: Splits, weak: dict[int, Floats]
) -> dict[int, Floats]:
    """Roots by QR where a fold's weak directions are not null, as if it holds out an outlier."""
    if not data.design.spectrum.ols_df or not any(directions.size for directions in weak.values()):
        return {}

    def squares(rows: Rotated) -> Floats:
        sets, size = enumerate(_training_rows(rows, splits)), rows.basis.shape[1]
        return np.array(
            [np.sum((some[:, :size] @ weak[at]) ** 2) for at, some in sets if at in weak]
        )

    totals: Floats = data.rotated.reduce(squares, operator.add)
    found = zip(weak, totals, strict=True)
    real = [at for at, square in found if square > data.design.map.negligible]

    def roots(rows: Rotated) -> list[Floats]:
        sets = enumerate(_training_rows(rows, splits))
        return [triangle_of(some) for at, some in sets if at in real]

    def merge(left: list[Floats], right: list[Floats]) -> list[Floats]:
        return [triangle_of(np.vstack(pair)) for pair in zip(left, right, strict=True)]

    return dict(zip(real, data.rotated.reduce(roots, merge), strict=True)) if real else {}


def _from_gram(data: FactorisedData, gram: Floats, least_squares: Floats) -> _Fold | None:
    informed = np.eye(data.design.spectrum.free_count)
    turned = _to_training(_to_training(gram, informed, least_squares).T, informed, least_squares)
    found = from_gram(turned, _roles(data, informed), np.ones(len(gram)))
    return None if found is None else _Fold(found, informed, informed[:, :0])


def _from_root(data: FactorisedData, root: Floats, least_squares: Floats) -> _Fold:
    tolerance = data.design.map.null_share
    _, singular, right = np.linalg.svd(root[:, : data.design.spectrum.free_count])
    rank = int(np.count_nonzero(singular > np.sqrt(data.design.map.negligible)))
    informed, lacking = right[:rank].T, right[rank:].T
    rows = _to_training(root, informed, least_squares)
    noise = np.full(rows.shape[1], tolerance)
    noise[-len(data.responses) :] = 0
    return _Fold(from_root(rows, _roles(data, informed), noise), informed, lacking)


def _to_training(rows: Floats, informed: Floats, least_squares: Floats) -> Floats:
    """Columns [Q, F, E] to [Q @ informed, F, Y]."""
    free, size = len(informed), len(least_squares)
    responses = rows[:, :size] @ least_squares + rows[:, size:]
    return np.hstack([rows[:, :free] @ informed, rows[:, free:size], responses])


def _roles(data: FactorisedData, informed: Floats) -> ColumnRoles:
    spectrum, free = data.design.spectrum, informed.shape[1]
    size = free + spectrum.rank
    columns = np.arange(free), np.arange(free, size), np.zeros(size)
    return ColumnRoles(*columns, spectrum.singular, size, spectrum.count)
