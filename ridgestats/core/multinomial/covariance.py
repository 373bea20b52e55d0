"""The covariance of a multinomial fit, as that of each combination of its classes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgestats.arrays import Floats, Mask
from ridgestats.core.factorise.coefficient_map import CoefficientMap
from ridgestats.core.factorise.factorised import FactorisedDesign
from ridgestats.core.factorise.spectrum import Spectrum
from ridgestats.core.inference.covariance import CanonicalCovariance, Covariance, variances_under

# What is left of weights that are alike in every class is round-off.
CANCELLED = 1e-14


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
    """`joint` is the covariance of the `stacked` design's coefficients, (M + r, K - 1) twice.

    Weights on the coefficients have each class's in turn. Functionals are (k, K - 1, p).
    """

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

    def functionals(self, contrasts: Floats) -> Floats:
        by_class = contrasts.reshape(len(contrasts), len(self.contrasts), -1)
        rows = self.contrasts.T @ by_class
        rows[np.abs(rows) <= CANCELLED * (np.abs(self.contrasts.T) @ np.abs(by_class))] = 0
        return self.design.functionals(rows.reshape(-1, rows.shape[2])).reshape(rows.shape)

    def contrast_variances(self, contrasts: Floats) -> Floats:
        functionals = self.functionals(contrasts)
        estimated = np.delete(functionals, self.fixed_at_zero(), axis=2).any(axis=(1, 2))
        return np.where(estimated, self.variances(functionals), np.nan)

    def variances(self, functionals: Floats) -> Floats:
        rows, joint = self._flat(functionals)
        unseen = sum(map(self.unseen.variances, functionals.swapaxes(0, 1)))
        return np.asarray(variances_under(joint, rows) + unseen)

    def matrix(self, functionals: Floats) -> Floats:
        rows, joint = self._flat(functionals)
        unseen = sum(map(self.unseen.matrix, functionals.swapaxes(0, 1)))
        return np.asarray(rows @ joint @ rows.T + unseen)

    def needs_constant_column(self, functionals: Floats) -> Mask:
        each = map(self.unseen.needs_constant_column, functionals.swapaxes(0, 1))
        return np.asarray(np.any(list(each), axis=0))

    def _flat(self, functionals: Floats) -> tuple[Floats, Floats]:
        rows = np.stack(list(map(self._seen, functionals.swapaxes(0, 1))), axis=2)
        return rows.reshape(len(rows), -1), self.joint.reshape((rows[0].size,) * 2)

    def _seen(self, functionals: Floats) -> Floats:
        on_free, scaled = self.design.map.split(functionals)
        return np.hstack([on_free, self.design.map.seen(scaled)])

    def of_rows(self, rows: Floats, weights: Floats) -> Floats:
        """The variances, (m, k), of each row's predictors under its k sets of `weights`."""
        seen, contrasts = self._seen(rows), weights @ self.contrasts
        each = np.einsum("icbd,ib->icd", np.tensordot(seen, self.joint, 1), seen)
        each += self.unseen.variances(rows)[:, None, None] * np.eye(each.shape[1])
        variances = np.sum(contrasts @ each * contrasts, axis=2)
        return np.where(variances < 0, np.nan, variances)

    def in_each_contrast(self, functionals: Floats) -> Floats:
        """The covariance of k rows, (k, p), in each contrast, as a square of side k (K - 1)."""
        rows, copies = self._seen(functionals), self.joint.shape[1]
        seen = np.einsum("ia,acbd,jb->icjd", rows, self.joint, rows, optimize=True)
        unseen = self.unseen.matrix(functionals)
        return np.asarray(seen.reshape(len(rows) * copies, -1) + np.kron(unseen, np.eye(copies)))

    @cached_property
    def unseen(self) -> Covariance:
        """One contrast's, in the directions that the data do not inform."""
        return self._with(np.zeros(len(self.joint)), 1.0)

    def _with(self, seen: Floats, square: float) -> Covariance:
        uninformed = self.canonical.uninformed * square
        canonical = CanonicalCovariance(seen, uninformed, self.canonical.df)
        return Covariance(self.design, self.lam, canonical, self.idle)
