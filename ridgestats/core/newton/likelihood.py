"""What the iterative solver needs of a model."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ridgestats.arrays import Floats, Ints, Mask
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.rows.blocks import Block, slice_rows

# Beyond this eta a row's mean is at its limit, so a change in eta counts relative to its size.
FLAT = 40.0
# The best lam falls with a free scale, so a search reaches this much lower.
LEAST_NOISE = 1e-4


@dataclass(frozen=True, eq=False)
class Likelihood(abc.ABC):
    """A deviance in theta, the canonical coefficients, by way of the linear predictor eta.

    `precision` is the penalty on each of theta at lam = 1, and the free ones come first. A
    direction that is shorter than `null_share`, relative to the longest, is null.
    """

    weights: Floats
    counts: Floats
    offset: Floats
    precision: Floats
    null_share: float

    @abc.abstractmethod
    def change(self, step: Floats) -> Floats:
        """What a step in theta adds to eta."""

    @abc.abstractmethod
    def deviance(self, eta: Floats) -> float: ...

    @abc.abstractmethod
    def score(self, eta: Floats) -> Floats:
        """Minus half the deviance's gradient in theta."""

    @abc.abstractmethod
    def gram(self, eta: Floats) -> Floats:
        """Half the deviance's Hessian in theta."""

    @abc.abstractmethod
    def root(self, eta: Floats, columns: Mask) -> Floats:
        """R with R'R = `gram` of these columns, by QR, which keeps directions that `gram` loses."""

    @abc.abstractmethod
    def bias_score(self, eta: Floats, whitener: Floats) -> Floats:
        """Firth's addition to the `score`, given a root of the inverse of the information."""

    @abc.abstractmethod
    def adverse_change(self, change: Floats) -> Floats:
        """How far each row moves in a direction in which its likelihood must in the end fall."""

    @abc.abstractmethod
    def take(self, rows: Ints) -> Self: ...

    @abc.abstractmethod
    def rotated(self, rotation: Floats, precision: Floats) -> Self:
        """The model in u, where theta = `rotation` @ u."""

    @abc.abstractmethod
    def check_training(self, train: Ints) -> None:
        """Refuse a fold whose training rows lack an outcome."""

    def places(self, train: Ints, test: Ints) -> tuple[Ints, Ints]:
        """The positions here of a fold's rows of the data, less any that cannot be predicted."""
        return train, test

    def held_out_loss(self, train: Ints, test: Ints) -> Callable[[Floats], float]:
        """As a function of theta."""
        rows = self.take(test)
        return lambda theta: rows.deviance(rows.linear(theta))

    def start(self) -> Floats:
        return np.zeros(len(self.precision))

    @property
    def free_scale(self) -> bool:
        return False

    def pearson(self, eta: Floats) -> float:
        """The weighted squares of the residuals, which a `free_scale` is estimated from."""
        raise NotImplementedError

    @property
    def depth(self) -> float:
        """How much lower than usual the best `lam` may lie."""
        return LEAST_NOISE if self.free_scale else 1.0

    @property
    def expected(self) -> Self:
        """With the expected information for its `gram`, where that is not the observed."""
        return self

    def allows(self, eta: Floats) -> bool:
        return True

    def check_fit(self, lam: float, eta: Floats) -> None:
        """Refuse a fit at which the steps ended, but which is no optimum."""
        return None

    def step_size(self, eta: Floats, change: Floats) -> float:
        sizes = np.abs(change)
        if np.abs(eta).max() > FLAT:
            sizes /= np.maximum(np.abs(eta) / FLAT, 1)
        return float(sizes.max())

    def setbacks(self, eta: Floats, change: Floats, least: float) -> Floats:
        """Each row's `adverse_change`, relative to the size of its eta, or to `least`."""
        sizes = np.abs(eta).reshape(len(eta), -1).max(axis=1)
        return np.asarray(self.adverse_change(change) / np.maximum(sizes, least))

    def root_without(self, change: Floats, least_gain: float, columns: Mask) -> Floats:
        """The `root` of the outcomes that gain less than this from the `change`."""
        return self.root(change / least_gain, columns)

    def plain_root(self, columns: Mask) -> Floats:
        """The `root` where no outcome is predicted well, so that it lacks only what the rows do."""
        return self.root(np.zeros_like(self.offset), columns)

    def linear(self, theta: Floats) -> Floats:
        return self.offset + self.change(theta)

    def active(self, lam: float) -> Mask:
        """The coefficients that are not fixed at 0."""
        return np.asarray((self.precision == 0) | (lam < np.inf))

    def ridge(self, lam: float) -> Floats:
        """The penalty on each coefficient that is `active`."""
        return self.precision * (lam if lam < np.inf else 0)

    def informed(self, root: Floats) -> tuple[Floats, Floats]:
        """Bases of the directions that a root informs, and of the others."""
        _, singular, right = np.linalg.svd(root)
        rank = int(np.count_nonzero(singular > self.null_share * singular.max(initial=0)))
        return right[:rank].T, right[rank:].T


def precision_of(data: FactorisedData) -> Floats:
    spectrum = data.design.spectrum
    return np.append(np.zeros(spectrum.free_count), spectrum.singular**-2.0)


def canonical_rows(data: FactorisedData, block: Block) -> Floats:
    """The rows' canonical coordinates, without their weights, (n, M + r)."""
    rotate, parts = data.rotated.rotator, block.slices(slice_rows(block.width))
    basis = np.concatenate([rotate.parts(part)[0] for part in parts])
    return np.asfortranarray(basis / np.sqrt(block.row_weights)[:, None])
