"""The covariance of a multinomial fit, as that of each combination of its classes."""

from dataclasses import dataclass, replace

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.factorise.coefficient_map import CoefficientMap
from ridgestats.core.factorise.factorised import FactorisedDesign
from ridgestats.core.factorise.spectrum import Spectrum
from ridgestats.core.inference.covariance import CanonicalCovariance, Covariance


def stacked(design: FactorisedDesign, copies: int) -> FactorisedDesign:
    """A design whose coefficients are this one's fit along Q and its g, each several times."""
    singular = np.repeat(design.spectrum.singular, copies)
    free, rank = design.spectrum.free_count * copies, len(singular)
    places = np.arange(free), np.arange(free, free + rank)
    scales = np.zeros(free + rank), np.ones(rank)
    rotations = np.eye(free), np.zeros((free, rank)), np.eye(rank)
    mapping = CoefficientMap(*places, *scales, *rotations, design.map.error)
    return replace(
        design, spectrum=Spectrum(design.spectrum.count, free, singular), held_map=mapping
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassCovariance(Covariance):
    """`joint` is the covariance of the `stacked` design's coefficients, (M + r, K - 1) twice."""

    joint: Floats
    contrasts: Floats

    def of(self, weights: Floats) -> Covariance:
        """Of the sum of the classes' coefficients under these `weights`, (K,)."""
        contrast = weights @ self.contrasts
        seen = np.einsum("acbd,c,d->ab", self.joint, contrast, contrast, optimize=True)
        return self._with(seen, float(contrast @ contrast))

    def coefficient_variances(self) -> Floats:
        """(p, K)."""
        each = np.eye(len(self.contrasts))
        return np.column_stack([self.of(weights).coefficient_variances() for weights in each])

    def matrix(self, functionals: Floats) -> Floats:
        """Of each of k `functionals` in each contrast, as a square of side k (K - 1)."""
        on_free, scaled = self.design.map.split(functionals)
        rows, copies = np.hstack([on_free, self.design.map.seen(scaled)]), self.joint.shape[1]
        seen = np.einsum("ia,acbd,jb->icjd", rows, self.joint, rows, optimize=True)
        unseen = self.unseen.matrix(functionals)
        return np.asarray(seen.reshape(len(rows) * copies, -1) + np.kron(unseen, np.eye(copies)))

    @property
    def unseen(self) -> Covariance:
        """One contrast's, in the directions that the data do not inform."""
        return self._with(np.zeros(len(self.joint)), 1.0)

    def _with(self, seen: Floats, square: float) -> Covariance:
        uninformed = self.canonical.uninformed * square
        canonical = CanonicalCovariance(seen, uninformed, self.canonical.df)
        return Covariance(self.design, self.lam, canonical, self.idle)
