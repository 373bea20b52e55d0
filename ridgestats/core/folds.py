"""Cross-validation by refitting, from each fold's cross-products in canonical coordinates.

There the full data's Gram matrix is the identity, so a fold's can be subtracted from it without
harm, however ill-conditioned the design is.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import Floats, row_squares
from ridgestats.core.decompose import Decomposition, Layout, from_gram, from_root
from ridgestats.core.factorise import Problem
from ridgestats.core.leave_out import GroupDeletion
from ridgestats.core.moments import fold_moments
from ridgestats.core.rotated import Rotated
from ridgestats.core.rows import added
from ridgestats.core.splits import Partition, Splits
from ridgestats.core.svd import TRUSTED_CONDITION
from ridgestats.errors import RidgeError

# Refitting keeps two matrices of side M + r for each fold.
MOST_FOLD_CELLS = 200_000_000
MOST_GATHERED_CELLS = 100_000_000

Gains = Callable[[Decomposition, Floats], Floats]


def ridge_gains(training: Decomposition, lams: Floats) -> Floats:
    return training.directions.right @ training.spectrum.gains(lams)


@dataclass(frozen=True, eq=False)
class _Fold:
    """`training` has the free columns Q @ `seen`, and the full data's g as scaled coefficients."""

    training: Decomposition
    seen: Floats
    unseen: Floats


class Refits:
    """Fold errors from a decomposition of each training set. `gains` solves one for g, (r, L)."""

    def __init__(self, problem: Problem, splits: Splits, gains: Gains = ridge_gains) -> None:
        spectrum = problem.spectrum
        size = spectrum.free_count + spectrum.rank + 1
        if splits.count * size**2 > MOST_FOLD_CELLS:
            raise RidgeError(
                f"{splits.count:,} folds of a design with {size - 1:,} columns would need several "
                "gigabytes. Use fewer folds, as rs.CV(folds=10, groups=...) does."
            )
        self._gains = gains
        self._least_squares = np.concatenate([spectrum.free_scores, spectrum.scores])
        self._tests, self.counts = _test_grams(problem, splits)
        self._folds = [
            _train(problem, gram, self._least_squares)
            for gram in _training_grams(problem, splits, self._tests)
        ]
        if any(fold.unseen.size for fold in self._folds):
            unseen = [fold.unseen for fold in self._folds]
            self._tests, self.counts = _rotated_grams(problem, splits, unseen)

    def errors(self, lams: Floats) -> Floats:
        """Each fold's sum of squared held-out residuals, (K, L)."""
        errors = []
        for fold, test in zip(self._folds, self._tests, strict=True):
            found, free = fold.training, fold.seen.shape[1]
            fitted = found.directions.coefficients(
                found.spectrum.free_scores[:, None], self._gains(found, lams)
            )
            change = np.vstack([fold.seen @ fitted[:free], fitted[free:]])
            signed = np.vstack([self._least_squares[:, None] - change, np.ones(len(lams))])
            errors.append(np.einsum("il,il->l", signed, test @ signed))
        return np.maximum(errors, 0)


def fold_errors(problem: Problem, splits: Splits) -> GroupDeletion | Refits:
    """The cheaper of the two ways to the same errors."""
    spectrum, block = problem.spectrum, problem.rows.held
    if isinstance(splits, Partition) and block is not None:
        folds, size = splits.fold_of(block), spectrum.free_count + spectrum.rank
        largest = int(np.bincount(folds).max())
        few_rows = largest <= (max(size, 16) if splits.count > 20 else max(size // 3, 4))
        if few_rows and spectrum.count * size <= MOST_GATHERED_CELLS:
            return GroupDeletion(problem, folds)
    return Refits(problem, splits)


def _test_grams(problem: Problem, splits: Splits) -> tuple[Floats, Floats]:
    """Each test set's Gram matrix of [Q, F, e], (K, size, size), and its number of rows."""
    known = problem.factorisation
    if problem.canonical is not None or not isinstance(splits, Partition) or not _rotates(problem):
        return _rotated_grams(problem, splits)
    folds = problem.folds or fold_moments(
        problem.rows, known.directions.width, known.shift, known.penalty.intercept, splits.fold_of
    )
    rotation, moments = problem.rotation, [folds[fold] for fold in range(splits.count)]
    grams = np.array([rotation.T @ part.products @ rotation for part in moments])
    return grams, np.array([part.count for part in moments], dtype=float)


def _rotates(problem: Problem) -> bool:
    """Whether cross-products of the columns stay accurate when turned to canonical coordinates."""
    stats, shift = problem.factorisation.stats, problem.factorisation.shift
    squares = stats.weight * ((stats.mean - shift) ** 2 + stats.sd**2)
    terms = squares @ problem.rotation**2
    results = np.append(np.ones(len(terms) - 1), problem.spectrum.floor)
    return bool(np.all(terms < TRUSTED_CONDITION * results))


def _rotated_grams(
    problem: Problem, splits: Splits, unseen: list[Floats] | None = None, side: int = 1
) -> tuple[Floats, Floats]:
    """Grams of the test rows (or, with `side` 0, the training rows), less those along `unseen`."""
    free = problem.spectrum.free_count

    def summarise(rows: Rotated) -> tuple[Floats, ...]:
        matrix = np.column_stack([rows.basis, rows.resid])
        grams, counts = np.zeros((splits.count, *2 * matrix.shape[1:])), np.zeros(splits.count)
        for fold, pair in enumerate(splits.pairs(rows.block)):
            at = pair[side] - (0 if isinstance(splits, Partition) else rows.block.start)
            some = matrix[at[(at >= 0) & (at < len(matrix))]]
            if unseen is not None:
                along = row_squares(some[:, :free] @ unseen[fold])
                some = some[along <= 1e-12 * row_squares(some[:, :free])]
            grams[fold], counts[fold] = some.T @ some, len(some)
        return grams, counts

    grams, counts = problem.rotated.reduce(summarise, added)
    return grams, counts


def _training_grams(problem: Problem, splits: Splits, tests: Floats) -> Iterator[Floats]:
    if isinstance(splits, Partition):
        total = tests.sum(axis=0)
        return (total - test for test in tests)
    return iter(_rotated_grams(problem, splits, side=0)[0])


def _train(problem: Problem, gram: Floats, least_squares: Floats) -> _Fold:
    spectrum, free = problem.spectrum, problem.spectrum.free_count
    tolerance = problem.factorisation.directions.null_share
    values, vectors = np.linalg.eigh(gram[:free, :free])
    seen, unseen = vectors[:, values > tolerance], vectors[:, values <= tolerance]
    kept = seen.shape[1]

    def to_training(rows: Floats) -> Floats:
        """Columns [Q, F, e] to [Q @ seen, F, y]."""
        response = rows[:, :-1] @ least_squares + rows[:, -1]
        return np.column_stack([rows[:, :free] @ seen, rows[:, free:-1], response])

    size = kept + spectrum.rank
    layout = Layout(np.arange(kept), np.arange(kept, size), spectrum.singular, size, spectrum.count)
    found = from_gram(to_training(to_training(gram).T), layout, np.ones(size + 1))
    if found is None:
        values, vectors = np.linalg.eigh(gram[:-1, :-1])
        roots, vectors = np.sqrt(values[values > tolerance]), vectors[:, values > tolerance]
        root = np.column_stack([roots[:, None] * vectors.T, gram[-1, :-1] @ vectors / roots])
        noise = np.append(np.full(size, tolerance), 0)
        found = from_root(to_training(root), layout, noise)
    return _Fold(found, seen, unseen)
