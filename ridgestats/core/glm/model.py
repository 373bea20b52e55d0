"""A GLM's rows in canonical coordinates, where the design is orthonormal under the weights."""

from dataclasses import dataclass, replace

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask, row_squares
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.svd import triangle_of
from ridgestats.core.glm.families import TRIALS, Family
from ridgestats.core.rows.blocks import Block, slice_rows
from ridgestats.core.rows.matrix import Matrix


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The rows' canonical coordinates as `matrix` @ `rotation`; a factor's columns stay sparse."""

    matrix: Matrix
    rotation: Floats | None

    def take(self, rows: slice | Ints) -> "Coordinates":
        return replace(self, matrix=self.matrix.take(rows))

    def turned(self, turn: Floats) -> "Coordinates":
        return replace(self, rotation=turn if self.rotation is None else self.rotation @ turn)

    def times(self, right: Floats) -> Floats:
        return self.matrix.times(right if self.rotation is None else self.rotation @ right)

    def transposed_times(self, right: Floats) -> Floats:
        product = self.matrix.transposed_times(right)
        return product if self.rotation is None else self.rotation.T @ product

    def gram(self, weights: Floats) -> Floats:
        roots = np.sqrt(weights)
        size = max(slice_rows(len(self.matrix.dense_at)), self.matrix.width**2 // 16)
        gram = np.zeros((self.matrix.width,) * 2)
        for at in self._slices(size):
            gram += self.matrix.take(at).scaled(roots[at]).gram()
        return gram if self.rotation is None else self.rotation.T @ gram @ self.rotation

    def root(self, weights: Floats, columns: Mask) -> Floats:
        """R with R'R = `gram` of these columns, by QR, which keeps directions that `gram` loses."""
        picker = np.eye(len(columns))[:, columns]
        size = picker.shape[1]
        root: Floats = np.empty((0, size))
        for at in self._slices(max(slice_rows(size), size)):
            rows = self.take(at).times(picker) * np.sqrt(weights[at, None])
            root = triangle_of(np.vstack([root, rows]))
        return root

    def squared_lengths(self, right: Floats) -> Floats:
        """|row @ right|^2 for each row."""
        right = right if self.rotation is None else self.rotation @ right
        parts = self._slices(slice_rows(right.shape[1]))
        return np.concatenate([row_squares(self.matrix.take(at).times(right)) for at in parts])

    def _slices(self, size: int) -> list[slice]:
        return [slice(first, first + size) for first in range(0, len(self.matrix), size)]


@dataclass(frozen=True, eq=False)
class Glm:
    """`precision` is the penalty on each canonical coefficient at lam = 1.

    A direction of the coordinates that is shorter than `blur`, relative to the longest, is null.
    A row of trials is split by outcome, and `origin` gives the row that each part came from.
    """

    coordinates: Coordinates
    y: Floats
    weights: Floats
    counts: Floats
    offset: Floats
    precision: Floats
    family: Family
    blur: float
    origin: Ints

    @classmethod
    def of(cls, data: FactorisedData, block: Block, family: Family) -> "Glm":
        if data.canonical is None and block.sparse is not None:
            coordinates = Coordinates(block.shifted(data.shift), data.rotation)
        else:
            rotate, parts = data.rotated.rotator, block.slices(slice_rows(block.width))
            basis = np.concatenate([rotate.parts(part)[0] for part in parts])
            rows = np.asfortranarray(basis / np.sqrt(block.row_weights)[:, None])
            coordinates = Coordinates(Matrix.of(rows), None)
        spectrum = data.design.spectrum
        precision = np.append(np.zeros(spectrum.free_count), spectrum.singular**-2.0)
        return cls.at(coordinates, block, precision, family, data.design.map.null_share)

    @classmethod
    def at(
        cls, coordinates: Coordinates, block: Block, precision: Floats, family: Family, blur: float
    ) -> "Glm":
        origin, y, shares = outcomes(block.y, family)
        coordinates = coordinates if len(origin) == len(block) else coordinates.take(origin)
        offset = np.zeros(len(block)) if block.offset is None else block.offset
        weights, counts = block.row_weights[origin] * shares, block.row_counts[origin] * shares
        by_row = y, weights, np.round(counts), offset[origin]
        return cls(coordinates, *by_row, precision, family, blur, origin)

    def parts_of(self, rows: Ints) -> Ints:
        """The positions here of these rows of the data."""
        if len(self.origin) == self.origin[-1] + 1:
            return rows
        starts, ends = (np.searchsorted(self.origin, rows, side) for side in ("left", "right"))
        return np.append(starts, starts[ends - starts > 1] + 1)

    def take(self, rows: Ints) -> "Glm":
        return replace(
            self,
            coordinates=self.coordinates.take(rows),
            y=self.y[rows],
            weights=self.weights[rows],
            counts=self.counts[rows],
            offset=self.offset[rows],
            origin=self.origin[rows],
        )

    def linear(self, theta: Floats) -> Floats:
        return self.offset + self.coordinates.times(theta)

    def deviance(self, eta: Floats) -> float:
        return float(self.weights @ self.family.deviance(self.y, eta))

    def pull(self, eta: Floats) -> Floats:
        """Minus half the deviance's gradient in theta."""
        return self.coordinates.transposed_times(self.weights * self.family.score(self.y, eta))

    def working_weights(self, eta: Floats) -> Floats:
        """Newton's: from the observed curvature."""
        family = self.family
        curvature = family.curvature(self.y, eta) if family.curvature else family.information(eta)
        return self.weights * curvature

    def gram(self, eta: Floats) -> Floats:
        return self.coordinates.gram(self.working_weights(eta))

    def active(self, lam: float) -> Mask:
        """The coefficients that are not fixed at 0."""
        return np.asarray((self.precision == 0) | (lam < np.inf))

    def restraint(self, lam: float) -> Floats:
        """The penalty on each coefficient that is `active`."""
        return self.precision * (lam if lam < np.inf else 0)

    def informed(self, weights: Floats, lam: float) -> tuple[Floats, Floats]:
        """Bases of the active directions that rows of these weights inform, and of the others."""
        root = self.coordinates.root(weights, self.active(lam))
        _, singular, right = np.linalg.svd(root)
        rank = int(np.count_nonzero(singular > self.blur * singular.max(initial=0)))
        return right[:rank].T, right[rank:].T

    def start(self, mean: float | None = None) -> Floats:
        """The least-squares fit of the free columns to a safely finite link of the response.

        `mean` is the response's, if these are only some of the rows.
        """
        mean = float(self.weights @ self.y / self.weights.sum()) if mean is None else mean
        means = np.full(len(self.y), mean) if self.family.restricted else (self.y + mean) / 2
        if self.family.is_binomial:
            means = (means + 0.025) / 1.05
        elif self.family.link.name != "identity":
            means = np.where(means > 0, means, abs(mean) or 0.025)
        eta = self.family.link.linear(means) - self.offset
        return np.asarray(
            self.coordinates.transposed_times(self.weights * eta) * (self.precision == 0)
        )


def outcomes(y: Floats, family: Family) -> tuple[Ints, Floats, Floats]:
    """Each part's row, response and share of it: a proportion of trials has two parts."""
    mixed = (y % 1 != 0) & (family.range is TRIALS)
    origin = np.repeat(np.arange(len(y)), 1 + mixed)
    is_second = np.append(False, np.diff(origin) == 0)
    own = np.where(mixed[origin], 1.0 * is_second, y[origin])
    return origin, own, 1 - np.abs(own - y[origin])
