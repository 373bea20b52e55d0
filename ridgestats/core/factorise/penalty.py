"""The penalty: which columns it acts on, on what scale and in which coordinates.

A `Basis` changes the coordinates, so that a prior or a penalty matrix leaves a plain sum of
squares. The `Penalty` then scales each column, and a `Whitening` follows for factors. `PathData` is
the least that any path needs: the penalty, the columns' statistics and the rows.

Divided by their root mean squares, a factor's columns have a covariance R. The scaled columns are
those times M = R^(-1/2), which makes them uncorrelated. For dummies R = I - uu', where u has the
roots of the levels' shares. So M stretches one direction, and the rows can stay sparse.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array, hstack

from ridgestats.arrays import EPS, Floats, Ints, Mask, Piece, divided
from ridgestats.core.factorise.random import RandomBlock
from ridgestats.core.rows.blocks import Block, Rows
from ridgestats.core.rows.sums import ColumnStats
from ridgestats.errors import RidgeError

# A given matrix may miss symmetry, or have a negative eigenvalue, by this share of its size.
ROUNDED = 1e-8
# A direction with less variance than this is constant, as when the reference level has no rows.
CONSTANT = 1e-12


class CollinearFreeError(RidgeError):
    """The unpenalised columns are linearly dependent."""


class NotStoredError(RidgeError):
    """A stored fit lacks what this needs."""


@dataclass(frozen=True, eq=False)
class Basis:
    """The change of coordinates b = b0 + T theta, for an orthogonal T.

    The core fits theta: its rows have the columns X T, and X b0 in their offset.
    """

    # b0, which the coefficients shrink towards. With several classes it has a column for each.
    prior: Floats | None = None
    # Each is some rising positions, and T's orthogonal block there. Elsewhere T is the identity.
    rotations: tuple[tuple[Ints, Floats], ...] = ()
    # The statistics of the data's own [X, Y], or None if the basis `is_plain`.
    stats: ColumnStats | None = None
    # What X is measured from, in a model that no constant can change.
    centre: Floats | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it changes nothing, so that theta is b and the rows are the data's own."""
        return self.prior is None and not self.rotations and self.centre is None

    def tied_to(self, columns: Mask) -> Mask:
        """Whether each column shares a structured penalty with one of these."""
        is_tied = np.full(len(columns), False)
        for at, _ in self.rotations:
            is_tied[at] = columns[at].any()
        return is_tied

    def directions(self, theta: Floats) -> Floats:
        """The changes of b that these changes of theta make: T theta, (p, ...)."""
        if not self.rotations:
            return theta
        rotated = theta.copy()
        for at, rotation in self.rotations:
            rotated[at] = np.tensordot(rotation, theta[at], 1)
        return rotated

    def params(self, theta: Floats) -> Floats:
        """The data's own coefficients b0 + T theta, (p, ...)."""
        from_prior = self.directions(theta)
        if self.prior is None:
            return from_prior
        return np.asarray((from_prior.T + self.prior.T).T)

    def functionals(self, rows: Floats) -> Floats:
        """The rows, (k, p), that give from theta what these give from b - b0."""
        if not self.rotations:
            return rows
        rotated = np.array(rows, dtype=float)
        for at, rotation in self.rotations:
            rotated[:, at] = rows[:, at] @ rotation
        return rotated

    def block(self, block: Block) -> Block:
        """The rows that the core fits, from the data's own."""
        if self.centre is not None:
            columns = np.arange(block.width)
            centred = block.shifted(self.centre).toarray()
            block = replace(
                block, pieces=(centred,), dense_at=columns, sparse=None, sparse_at=columns[:0]
            )
        if self.prior is not None:
            offset = block.times(self.prior)
            if block.offset is not None:
                offset = block.offset + offset
            block = replace(block, offset=offset)
        if self.rotations:
            block = self._rotated_block(block)
        return block

    def _rotated_block(self, block: Block) -> Block:
        """The block with the columns X T. Those that T rotates become dense.

        Runs of columns are taken in order, as a block without sparse ones must have them.
        """
        # The rotation that each column belongs to, or -1; and its place within that rotation.
        rotation_of = np.full(block.width, -1)
        place_of = np.full(block.width, -1)
        products = []
        for number, (at, rotation) in enumerate(self.rotations):
            rotation_of[at] = number
            place_of[at] = np.arange(len(at))
            products.append(block.of_columns(at).times(rotation))

        pieces: list[Piece] = []
        dense_at = []
        sparse_parts = []
        sparse_at = [np.arange(0)]
        run_starts = np.flatnonzero(np.diff(rotation_of)) + 1
        for run in np.split(np.arange(block.width), run_starts):
            owner = rotation_of[run[0]]
            if owner >= 0:
                within = slice(place_of[run[0]], place_of[run[-1]] + 1)
                pieces.append(products[owner][:, within])
                dense_at.append(run)
            else:
                unrotated = block.of_columns(run)
                pieces.extend(unrotated.pieces)
                dense_at.append(run[unrotated.dense_at])
                sparse_parts.append(unrotated.sparse)
                sparse_at.append(run[unrotated.sparse_at])

        sparse = None
        if block.sparse is not None:
            no_columns = csr_array((len(block), 0))
            sparse = csr_array(hstack([no_columns, *sparse_parts], format="csr"))
        return replace(
            block,
            pieces=tuple(pieces),
            dense_at=np.concatenate(dense_at),
            sparse=sparse,
            sparse_at=np.concatenate(sparse_at),
        )


def centre_of(block: Block) -> Floats:
    """The columns' weighted means. That of a constant column is exactly its value."""
    first_row = block.take(slice(1)).shifted(np.zeros(block.width)).toarray()[0]
    shares = block.row_weights / block.row_weights.sum()
    return np.asarray(first_row + block.shifted(first_row).transposed_times(shares))


def is_symmetric(matrix: Floats) -> bool:
    """Whether a given matrix is symmetric, but for rounding."""
    return bool(np.abs(matrix - matrix.T).max() <= ROUNDED * np.abs(matrix).max())


def eigen_of_matrix(matrix: Floats) -> tuple[Floats, Floats]:
    """The rotation and the penalty factors of a penalty matrix: its eigenvectors and eigenvalues.

    The factors are exactly 0 in its null space, and some are negative if it is indefinite.
    """
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    largest = np.abs(values).max()
    from_arithmetic = 10 * np.sqrt(len(values)) * EPS * largest
    # Where rounding has left a negative value, it can have left a positive one as large.
    from_rounding = min(-2 * values[0], ROUNDED * largest)
    round_off = max(from_arithmetic, from_rounding)
    return vectors, np.where(np.abs(values) <= round_off, 0, values)


def eigen_of_root(root: Floats) -> tuple[Floats, Floats]:
    """The rotation and the penalty factors of the matrix root'root, from an SVD of the `root`.

    Forming that matrix would lose the smooth directions of a long difference.
    """
    _, singular, right = np.linalg.svd(root)
    round_off = 10 * np.sqrt(root.shape[1]) * EPS * singular.max(initial=0)
    singular[singular <= round_off] = 0
    factors = np.pad(singular**2, (0, len(right) - len(singular)))
    return right.T, factors


def without_idle(rotation: Floats, factors: Floats, idle: Floats) -> tuple[Floats, Floats]:
    """A term's rotation and factors, changed so that no idle direction is left unpenalised.

    `idle`, (k, j), shows what part of the penalty's null space other free columns span. Penalising
    that part changes no fit, and picks the coefficients that have nothing along it.
    """
    null = np.flatnonzero(factors == 0)
    rotation = rotation.copy()
    factors = factors.copy()
    if not len(null) or not idle.size:
        return rotation, factors
    idle_basis = linalg.orth(idle, ROUNDED)
    # Turn the null space so that its first directions are the nearest to the idle ones.
    turn, cosines, _ = np.linalg.svd(rotation[:, null].T @ idle_basis)
    rotation[:, null] = rotation[:, null] @ turn
    idle_count = np.count_nonzero(cosines > 1 - ROUNDED)
    factors[null[:idle_count]] = factors.max() or 1
    return rotation, factors


@dataclass(frozen=True, eq=False)
class MainEffect:
    """The columns of a factor's main effect, which is penalised by its variance over the rows."""

    # Their positions in X.
    columns: Ints
    # The matrix that codes the levels, with a row for each; or None for dummies.
    contrast: Floats | None = None

    def directions(self, means: Floats) -> tuple[Floats, Floats]:
        """Eigenvalues and eigenvectors of R, from the columns' means. Any other values are 1."""
        if self.contrast is None:
            # A dummy's mean is its level's share, and R = I - uu' differs from I only along u.
            total_share = means.sum()
            unit_vector = divided(np.sqrt(means.clip(0)), np.sqrt(total_share))
            return np.array([1 - total_share]), unit_vector[:, None]
        # The levels' shares sum to 1 and give the columns their means, which determines them.
        with_constant = np.column_stack([np.ones(len(self.contrast)), self.contrast])
        shares = np.linalg.solve(with_constant.T, np.append(1, means)).clip(0)
        rms = np.sqrt(shares @ self.contrast**2)
        centred = divided(self.contrast - means, rms)
        return np.linalg.eigh(centred.T * shares @ centred)


@dataclass(frozen=True, eq=False)
class Whitening:
    """The symmetric matrix M that makes each factor's scaled columns uncorrelated.

    It stretches a few directions and leaves all others alone. By default it is the identity.
    """

    # The orthonormal directions that it stretches, (q, m).
    directions: csr_array | None = None
    # What it multiplies each of them by, (m,).
    stretches: Floats | None = None

    @classmethod
    def of(cls, effects: Sequence[MainEffect], means: Floats, penalised: Ints) -> "Whitening":
        """The whitening of these main effects.

        `means` are of all p columns, and `penalised` has the positions of the q among them.
        """
        if not effects:
            return cls()
        stretches = []
        vectors = []
        columns = []
        for effect in effects:
            variances, eigenvectors = effect.directions(means[effect.columns])
            for variance, vector in zip(variances.tolist(), eigenvectors.T, strict=True):
                stretches.append(variance**-0.5 if variance > CONSTANT else 1.0)
                vectors.append(vector)
                columns.append(effect.columns)
        # Each vector is a row of a sparse matrix, with entries at its own factor's columns.
        entries = np.concatenate(vectors)
        places = np.searchsorted(penalised, np.concatenate(columns))
        row_starts = np.cumsum([0, *map(len, columns)])
        by_row = csr_array((entries, places, row_starts), shape=(len(stretches), len(penalised)))
        return cls(csr_array(by_row.T), np.array(stretches))

    @cached_property
    def mixed(self) -> Ints:
        """The places of the scaled columns that it changes."""
        if self.directions is None:
            return np.arange(0)
        return np.flatnonzero(np.diff(self.directions.indptr))

    def of_columns(self, at: Ints) -> "Whitening":
        """The whitening of only these of the q columns. It must not change the others."""
        if self.directions is None:
            return self
        return Whitening(self.directions[at], self.stretches)

    def times(self, values: Floats, power: float = 1) -> Floats:
        """The product of M to the `power` with `values`, (q, ...). The identity makes no copy."""
        if self.directions is None or self.stretches is None:
            return values
        change = (self.directions.T @ values).T * (self.stretches**power - 1)
        return np.asarray(values + self.directions @ change.T)

    def spread(self, sizes: Floats) -> Floats:
        """A bound on each entry of M v, (q,), for any v whose entries are within these `sizes`."""
        if self.directions is None or self.stretches is None:
            return sizes
        magnitudes = abs(self.directions)
        most_change = np.abs(self.stretches - 1) * (sizes @ magnitudes)
        return np.asarray(sizes + magnitudes @ most_change)


@dataclass(frozen=True, eq=False)
class Penalty:
    """The penalty sum f (s b)^2, before the data give the scales s.

    The columns are those of the `basis`, so b stands for theta, except in the `bounds`.
    """

    # The name of each column.
    names: list[str]
    # f, (p,). It is 0 for a free column.
    factors: Floats
    # A code for each column, (p,). Columns with the same code share one scale.
    pools: Ints
    # Whether there is an intercept. It is then column 0.
    intercept: bool
    # Whether s comes from the columns' `spread`, or else is 1.
    standardize: bool
    # A bound on the design's rank: below p when the coding makes columns dependent by construction.
    rank: int
    basis: Basis = field(default_factory=Basis)
    # The lower and upper bounds on the data's own coefficients, (2, p).
    bounds: Floats | None = None
    # The random terms, whose columns are no part of X.
    random: Sequence[RandomBlock] = ()
    # The factors that are each penalised by their variance, and not column by column.
    main_effects: Sequence[MainEffect] = ()
    # Beside a rotation, the `factors` before its eigenvalues multiplied them.
    term_factors: Floats | None = None

    @property
    def free(self) -> Ints:
        """The positions of the unpenalised columns, (M,)."""
        return np.flatnonzero(self.factors == 0)

    @property
    def penalised(self) -> Ints:
        """The positions of the penalised columns, (q,)."""
        return np.flatnonzero(self.factors > 0)

    @property
    def structured(self) -> Mask:
        """Whether a matrix or a difference acts on each column."""
        is_structured = np.full(len(self.factors), False)
        for at, _ in self.basis.rotations:
            is_structured[at] = True
        return is_structured

    @property
    def of_main_effect(self) -> Mask:
        """Whether each column belongs to one of the `main_effects`."""
        belongs = np.full(len(self.factors), False)
        for effect in self.main_effects:
            belongs[effect.columns] = True
        return belongs

    @property
    def width(self) -> int:
        """The number of columns, with those of any random terms."""
        return len(self.names) + sum(block.width for block in self.random)

    @property
    def shrunk(self) -> Mask:
        """Whether the penalty acts on each of the data's own columns."""
        return (self.factors > 0) | self.structured

    @property
    def tied(self) -> Mask:
        """Whether each column is penalised together with others, and not by itself."""
        return self.structured | self.of_main_effect

    def times(self, multipliers: Floats) -> "Penalty":
        """The penalty with each column's factor multiplied, by a number that its term shares."""
        term_factors = None if self.term_factors is None else self.term_factors * multipliers
        return replace(self, factors=self.factors * multipliers, term_factors=term_factors)

    def of_columns(self, at: Ints) -> "Penalty":
        """The penalty on only these columns of theta, which must rise and hold whole pools.

        It has no prior or rotation of its own, and any bounds become infinite.
        """
        effects = [
            replace(effect, columns=np.searchsorted(at, effect.columns))
            for effect in self.main_effects
            if effect.columns[0] in at
        ]
        _, pools = np.unique(self.pools[at], return_inverse=True)
        stats = None if self.basis.stats is None else self.basis.stats.of(at)
        bounds = None if self.bounds is None else np.tile([[-np.inf], [np.inf]], len(at))
        return Penalty(
            names=[self.names[column] for column in at],
            factors=self.factors[at],
            pools=pools,
            intercept=self.intercept,
            standardize=self.standardize,
            rank=min(self.rank, len(at)),
            basis=Basis(stats=stats),
            bounds=bounds,
            random=self.random,
            main_effects=effects,
        )

    def spread(self, stats: ColumnStats) -> Floats:
        """Each column's SD, or its root mean square if there is no intercept, (p,)."""
        return stats.sd if self.intercept else stats.rms

    def inverse_scale(self, stats: ColumnStats) -> Floats:
        """The multiplier 1 / (s sqrt(f)) of each penalised column, (q,); 0 if it has no scale."""
        scale = np.ones(len(self.factors))
        if self.standardize:
            pool_variances = np.bincount(self.pools, self.spread(stats) ** 2)
            scale = np.sqrt(pool_variances[self.pools])
        data_stats = self.basis.stats or stats
        # The whitening takes a main effect's columns to be divided by their root mean squares.
        for effect in self.main_effects:
            at = effect.columns
            scale[at] = data_stats.rms[at] * (scale[at] > 0)
        return divided(self.factors[self.penalised] ** -0.5, scale[self.penalised])

    def whitening(self, stats: ColumnStats) -> Whitening:
        """The whitening of the main effects, which follows the `inverse_scale`."""
        data_stats = self.basis.stats or stats
        return Whitening.of(self.main_effects, data_stats.mean, self.penalised)

    def scaled_variances(self, stats: ColumnStats, spread: Floats) -> Floats:
        """The variance of each scaled column, (q,), given the `spread` of each column, (p,)."""
        penalised = self.penalised
        variances = (spread[penalised] * self.inverse_scale(stats)) ** 2
        # Whitening gives a main effect's column the variance 1 / f, unless it is constant.
        whitened = (variances > 0) / self.factors[penalised]
        return np.where(self.of_main_effect[penalised], whitened, variances)

    def norm(self, coefficients: Floats, stats: ColumnStats) -> float:
        """The length of the scaled coefficients: the root of the sum that `lam` multiplies."""
        unwhitened = divided(coefficients[self.penalised].T, self.inverse_scale(stats)).T
        scaled = self.whitening(stats).times(unwhitened, power=-1)
        return float(np.linalg.norm(scaled))


@dataclass(frozen=True, eq=False)
class PenalisedDesign:
    """The penalty, and the statistics of the columns that give it its scale."""

    penalty: Penalty
    # The statistics of the columns that the core fits, in the penalty's basis.
    stats: ColumnStats

    @property
    def data_stats(self) -> ColumnStats:
        """The statistics of the data's own columns, which the penalty's basis may have rotated."""
        original = self.penalty.basis.stats
        if original is None:
            return self.stats
        return original.of(slice(len(self.penalty.names)))


@dataclass(frozen=True, eq=False)
class PathData:
    """A design, and its rows if they are at hand."""

    design: PenalisedDesign
    # The source of the rows, in memory or not. A stored fit may have none.
    held_rows: Rows | None = None

    @property
    def cells(self) -> int:
        """The size of the design, with the columns of any random terms."""
        return self.design.stats.rows * self.design.penalty.width

    @property
    def has_map(self) -> bool:
        """Whether the design has a coefficient map."""
        return False

    @property
    def rows(self) -> Rows:
        """The rows, or a refusal if a stored fit lacks them."""
        return self.require_rows("This")

    def require_rows(self, need: str) -> Rows:
        """The rows, or a refusal that begins with the name of what `need`s them."""
        if self.held_rows is None:
            raise NotStoredError(
                f"{need} needs the training rows, which a fit from a file or from rs.Moments does "
                "not hold. Fit the rows; pickle can store that fit with them."
            )
        return self.held_rows
