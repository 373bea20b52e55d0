"""Cross-validation by refitting, from each fold's cross-products in canonical coordinates.

There the full data's Gram matrix is the identity, so a fold's can be subtracted from it without
harm, however ill-conditioned the design is.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import Floats, row_squares
from ridgestats.core.factorise.decompose import ColumnRoles, Decomposition, from_gram, from_root
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.rotated import Rotated
from ridgestats.core.factorise.svd import TRUSTED_CONDITION, triangle_of
from ridgestats.core.rows.blocks import added
from ridgestats.core.rows.moments import fold_moments
from ridgestats.core.rows.splits import UNSEEN_SHARE, Partition, Splits
from ridgestats.core.tuning.leave_out import GroupDeletion
from ridgestats.errors import RidgeError

# Refitting keeps two matrices of side M + r for each fold.
MOST_FOLD_CELLS = 200_000_000
MOST_GATHERED_CELLS = 100_000_000

Gains = Callable[[Decomposition, Floats], Floats]


def ridge_gains(training: Decomposition, lams: Floats) -> Floats:
    return training.map.right @ training.projections[0].gains(lams)


@dataclass(frozen=True, eq=False)
class _Fold:
    """`training` has the free columns Q @ `informed`, and the full g as scaled coefficients."""

    training: Decomposition
    informed: Floats
    lacking: Floats


class Refits:
    """Fold errors from a decomposition of each training set. `gains` solves one for g, (r, L)."""

    def __init__(self, data: FactorisedData, splits: Splits, gains: Gains = ridge_gains) -> None:
        spectrum = data.spectrum
        size = spectrum.free_count + spectrum.rank + 1
        if splits.count * size**2 > MOST_FOLD_CELLS:
            raise RidgeError(
                f"{splits.count:,} folds of a design with {size - 1:,} columns would need several "
                "gigabytes. Use fewer folds, as rs.CV(folds=10, groups=...) does."
            )
        self._gains = gains
        self._least_squares = np.concatenate([spectrum.free_scores, spectrum.scores])
        self._tests, self.counts = _test_grams(data, splits)
        self._folds = _train_all(data, splits, self._tests, self._least_squares)
        if any(fold.lacking.size for fold in self._folds):
            lacking = [fold.lacking for fold in self._folds]
            self._tests, self.counts = _rotated_grams(data, splits, lacking)

    def errors(self, lams: Floats) -> Floats:
        """Each fold's sum of squared held-out residuals, (K, L)."""
        errors = []
        for fold, test in zip(self._folds, self._tests, strict=True):
            found, free = fold.training, fold.informed.shape[1]
            fitted = found.map.coefficients(
                found.projections[0].free_scores[:, None], self._gains(found, lams)
            )
            change = np.vstack([fold.informed @ fitted[:free], fitted[free:]])
            signed = np.vstack([self._least_squares[:, None] - change, np.ones(len(lams))])
            errors.append(np.einsum("il,il->l", signed, test @ signed))
        return np.maximum(errors, 0)


def fold_errors(data: FactorisedData, splits: Splits) -> GroupDeletion | Refits:
    """The cheaper of the two ways to the same errors."""
    spectrum, block = data.spectrum, data.rows.held
    if isinstance(splits, Partition) and block is not None:
        folds, size = splits.fold_of(block), spectrum.free_count + spectrum.rank
        largest = int(np.bincount(folds).max())
        few_rows = largest <= (max(size, 16) if splits.count > 20 else max(size // 3, 4))
        if few_rows and spectrum.count * size <= MOST_GATHERED_CELLS:
            return GroupDeletion(data, folds)
    return Refits(data, splits)


def _test_grams(data: FactorisedData, splits: Splits) -> tuple[Floats, Floats]:
    """Each test set's Gram matrix of [Q, F, e], (K, size, size), and its number of rows."""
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
    mean, sd = np.append(stats.mean, data.response.mean), np.append(stats.sd, data.response.sd)
    squares = stats.weight * ((mean - data.shift) ** 2 + sd**2)
    terms = squares @ data.rotation**2
    results = np.append(np.ones(len(terms) - 1), data.spectrum.ols_rss)
    return bool(np.all(terms < TRUSTED_CONDITION * results))


def _rotated_grams(
    data: FactorisedData, splits: Splits, lacking: list[Floats] | None = None, side: int = 1
) -> tuple[Floats, Floats]:
    """Grams of the test rows (or, with `side` 0, the training rows), less those along `lacking`."""
    free = data.spectrum.free_count

    def summarise(rows: Rotated) -> tuple[Floats, ...]:
        size = rows.basis.shape[1] + 1
        grams, counts = np.zeros((splits.count, size, size)), np.zeros(splits.count)
        for fold, some in enumerate(_rows_by_fold(rows, splits, side)):
            if lacking is not None:
                along = row_squares(some[:, :free] @ lacking[fold])
                some = some[along <= UNSEEN_SHARE * row_squares(some[:, :free])]
            grams[fold], counts[fold] = some.T @ some, len(some)
        return grams, counts

    grams, counts = data.rotated.reduce(summarise, added)
    return grams, counts


def _training_grams(data: FactorisedData, splits: Splits, tests: Floats) -> Iterator[Floats]:
    if isinstance(splits, Partition):
        total = tests.sum(axis=0)
        return (total - test for test in tests)
    return iter(_rotated_grams(data, splits, side=0)[0])


def _rows_by_fold(rows: Rotated, splits: Splits, side: int) -> Iterator[Floats]:
    """[Q, F, e] of each fold's training rows (`side` 0) or test rows (1), among these."""
    matrix = np.column_stack([rows.basis, rows.resid])
    for pair in splits.pairs(rows.block):
        at = pair[side] - (0 if isinstance(splits, Partition) else rows.block.start)
        yield matrix[at[(at >= 0) & (at < len(matrix))]]


def _train_all(
    data: FactorisedData, splits: Splits, tests: Floats, least_squares: Floats
) -> list[_Fold]:
    """Decompose each training set from its Gram matrix, or failing that from a root of it."""
    folds, roots, weak = {}, {}, {}
    for at, gram in enumerate(_training_grams(data, splits, tests)):
        if fold := _from_gram(data, gram, least_squares):
            folds[at] = fold
        else:
            roots[at], weak[at] = _root_of(gram, data.design.map.null_share)
    roots |= _exact_roots(data, splits, weak)
    folds |= {at: _from_root(data, root, least_squares) for at, root in roots.items()}
    return [folds[at] for at in range(splits.count)]


def _root_of(gram: Floats, null_share: float) -> tuple[Floats, Floats]:
    """A root of the Gram matrix, and the directions that it holds too weakly to be trusted."""
    values, vectors = np.linalg.eigh(gram[:-1, :-1])
    strong = values > null_share
    lengths, kept = np.sqrt(values[strong]), vectors[:, strong]
    root = np.column_stack([lengths[:, None] * kept.T, gram[-1, :-1] @ kept / lengths])
    return root, vectors[:, values * TRUSTED_CONDITION < 1]


def _exact_roots(
    data: FactorisedData, splits: Splits, weak: dict[int, Floats]
) -> dict[int, Floats]:
    """Roots by QR where a fold's weak directions are not null, as if it holds out an outlier."""
    if not data.spectrum.ols_df or not any(directions.size for directions in weak.values()):
        return {}

    def squares(rows: Rotated) -> Floats:
        sets = enumerate(_rows_by_fold(rows, splits, 0))
        return np.array([np.sum((some[:, :-1] @ weak[at]) ** 2) for at, some in sets if at in weak])

    totals: Floats = data.rotated.reduce(squares, operator.add)
    found = zip(weak, totals, strict=True)
    real = [at for at, square in found if square > data.design.map.negligible]

    def roots(rows: Rotated) -> list[Floats]:
        sets = enumerate(_rows_by_fold(rows, splits, 0))
        return [triangle_of(some) for at, some in sets if at in real]

    def merge(left: list[Floats], right: list[Floats]) -> list[Floats]:
        return [triangle_of(np.vstack(pair)) for pair in zip(left, right, strict=True)]

    return dict(zip(real, data.rotated.reduce(roots, merge), strict=True)) if real else {}


def _from_gram(data: FactorisedData, gram: Floats, least_squares: Floats) -> _Fold | None:
    informed = np.eye(data.spectrum.free_count)
    turned = _to_training(_to_training(gram, informed, least_squares).T, informed, least_squares)
    found = from_gram(turned, _roles(data, informed), np.ones(len(gram)))
    return None if found is None else _Fold(found, informed, informed[:, :0])


def _from_root(data: FactorisedData, root: Floats, least_squares: Floats) -> _Fold:
    tolerance = data.design.map.null_share
    _, singular, right = np.linalg.svd(root[:, : data.spectrum.free_count])
    rank = int(np.count_nonzero(singular > np.sqrt(data.design.map.negligible)))
    informed, lacking = right[:rank].T, right[rank:].T
    rows = _to_training(root, informed, least_squares)
    noise = np.append(np.full(rows.shape[1] - 1, tolerance), 0)
    return _Fold(from_root(rows, _roles(data, informed), noise), informed, lacking)


def _to_training(rows: Floats, informed: Floats, least_squares: Floats) -> Floats:
    """Columns [Q, F, e] to [Q @ informed, F, y]."""
    response = rows[:, :-1] @ least_squares + rows[:, -1]
    return np.column_stack(
        [rows[:, : len(informed)] @ informed, rows[:, len(informed) : -1], response]
    )


def _roles(data: FactorisedData, informed: Floats) -> ColumnRoles:
    spectrum, free = data.spectrum, informed.shape[1]
    size = free + spectrum.rank
    columns = np.arange(free), np.arange(free, size), np.zeros(size)
    return ColumnRoles(*columns, spectrum.singular, size, spectrum.count)
