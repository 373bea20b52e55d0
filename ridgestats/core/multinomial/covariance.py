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
    """`between` is the covariance of the `stacked` design's coefficients, (M + r, K - 1) twice.

    Weights on the coefficients have each class's in turn. Functionals are (k, K - 1, p).
    """

    of_stacked: Covariance
    between: Floats
    contrasts: Floats

    def of(self, weights: Floats) -> Covariance:
        """Of the sum of the classes' coefficients under these `weights`, (K,)."""
        contrast = weights @ self.contrasts
        seen = np.einsum("acbd,c,d->ab", self.between, contrast, contrast, optimize=True)
        return self._with(seen, float(contrast @ contrast))

    def errors_of(self, weights: Floats) -> tuple[Floats, Floats | float]:
        """For each column, the error and df of that sum of its coefficients."""
        errors = np.sqrt(self.of(weights).coefficient_variances())
        if not self.canonical.is_adjusted:
            return errors, self.common_df
        return self.with_own_dfs(errors, lambda picks: np.kron(weights, picks))

    def coefficient_variances(self) -> Floats:
        """(p, K)."""
        each = np.eye(len(self.contrasts))
        return np.column_stack([self.of(weights).coefficient_variances() for weights in each])

    def functionals(self, contrasts: Floats) -> Floats:
        by_class = contrasts.reshape(len(contrasts), len(self.contrasts), self.design.map.width)
        rows = self.contrasts.T @ by_class
        rows[np.abs(rows) <= CANCELLED * (np.abs(self.contrasts.T) @ np.abs(by_class))] = 0
        return self.design.functionals(rows.reshape(-1, rows.shape[2])).reshape(rows.shape)

    def as_contrasts(self, functionals: Floats) -> Floats:
        """Each functional in each contrast of the classes."""
        return np.kron(self.contrasts.T, super().as_contrasts(functionals))

    def contrast_variances(self, contrasts: Floats) -> Floats:
        functionals = self.functionals(contrasts)
        estimated = np.delete(functionals, self.fixed_at_zero(), axis=2).any(axis=(1, 2))
        return np.where(estimated, self.variances(functionals), np.nan)

    def variances(self, functionals: Floats) -> Floats:
        rows, between = self._flat(functionals)
        unseen = sum(map(self.unseen.variances, functionals.swapaxes(0, 1)))
        return np.asarray(variances_under(between, rows) + unseen)

    def matrix(self, functionals: Floats) -> Floats:
        rows, between = self._flat(functionals)
        unseen = sum(map(self.unseen.matrix, functionals.swapaxes(0, 1)))
        return np.asarray(rows @ between @ rows.T + unseen)

    def response_weights(self, functionals: Floats) -> Floats:
        return self.of_stacked.response_weights(self._flat(functionals)[0])

    def needs_constant_column(self, functionals: Floats) -> Mask:
        each = map(self.unseen.needs_constant_column, functionals.swapaxes(0, 1))
        return np.asarray(np.any(list(each), axis=0))

    def _flat(self, functionals: Floats) -> tuple[Floats, Floats]:
        rows = np.stack(list(map(self._seen, functionals.swapaxes(0, 1))), axis=2)
        size = rows.shape[1] * rows.shape[2]
        return rows.reshape(len(rows), size), self.between.reshape(size, size)

    def _seen(self, functionals: Floats) -> Floats:
        on_free, scaled = self.design.map.split(functionals)
        return np.hstack([on_free, self.design.map.seen(scaled)])

    def of_rows(self, rows: Floats, weights: Floats) -> Floats:
        """The variances, (m, k), of each row's predictors under its k sets of `weights`."""
        seen, contrasts = self._seen(rows), weights @ self.contrasts
        each = np.einsum("icbd,ib->icd", np.tensordot(seen, self.between, 1), seen)
        each += self.unseen.variances(rows)[:, None, None] * np.eye(each.shape[1])
        variances = np.sum(contrasts @ each * contrasts, axis=2)
        return np.where(variances < 0, np.nan, variances)

    @cached_property
    def unseen(self) -> Covariance:
        """One contrast's, in the directions that the data do not inform."""
        return self._with(np.zeros(len(self.between)), 1.0)

    def _with(self, seen: Floats, square: float) -> Covariance:
        uninformed = self.canonical.uninformed * square
        canonical = CanonicalCovariance(seen, uninformed, self.canonical.df)
        return Covariance(self.design, self.lam, canonical, self.idle)
