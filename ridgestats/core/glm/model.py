"""A GLM's rows in canonical coordinates, where the design is orthonormal under the weights."""

from dataclasses import dataclass, replace

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask, row_squares
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.factorise.svd import triangle_of
from ridgestats.core.glm.families import Family
from ridgestats.core.rows.blocks import Block, slice_rows
from ridgestats.core.rows.matrix import Matrix


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The rows' canonical coordinates as `matrix` @ `rotation`; a factor's columns stay sparse."""

    matrix: Matrix
    rotation: Floats | None

    def take(self, rows: slice | Ints) -> "Coordinates":
        return replace(self, matrix=self.matrix.take(rows))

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
    """

    coordinates: Coordinates
    y: Floats
    weights: Floats
    counts: Floats
    offset: Floats
    precision: Floats
    family: Family
    blur: float

    @classmethod
    def of(cls, data: FactorisedData, block: Block, family: Family) -> "Glm":
        spectrum = data.design.spectrum
        if data.canonical is None and block.sparse is not None:
            coordinates = Coordinates(block.shifted(data.shift), data.rotation)
        else:
            rotate, parts = data.rotated.rotator, block.slices(slice_rows(block.width))
            basis = np.concatenate([rotate.parts(part)[0] for part in parts])
            rows = np.asfortranarray(basis / np.sqrt(block.row_weights)[:, None])
            coordinates = Coordinates(Matrix.of(rows), None)
        offset = np.zeros(len(block)) if block.offset is None else block.offset
        precision = np.append(np.zeros(spectrum.free_count), spectrum.singular**-2.0)
        blur = data.design.map.null_share
        by_row = block.y, block.row_weights, block.row_counts, offset
        return cls(coordinates, *by_row, precision, family, blur)

    def take(self, rows: Ints) -> "Glm":
        return replace(
            self,
            coordinates=self.coordinates.take(rows),
            y=self.y[rows],
            weights=self.weights[rows],
            counts=self.counts[rows],
            offset=self.offset[rows],
        )

    def linear(self, theta: Floats) -> Floats:
        return self.offset + self.coordinates.times(theta)

    def deviance(self, eta: Floats) -> float:
        return float(self.weights @ self.family.deviance(self.y, eta))

    def working_weights(self, eta: Floats) -> Floats:
        return self.weights * self.family.variance(eta)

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

    def start(self) -> Floats:
        """The least-squares fit of the free columns to a safely finite link of the response."""
        mean = float(self.weights @ self.y / self.weights.sum())
        eta = self.family.link.linear((self.y + mean + 0.05) / 2.1) - self.offset
        return np.asarray(
            self.coordinates.transposed_times(self.weights * eta) * (self.precision == 0)
        )
