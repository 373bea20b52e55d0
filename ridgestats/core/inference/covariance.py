"""Covariances of the coefficients, kept in canonical coordinates so that none is p by p."""

from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import Floats, Ints, row_squares
from ridgestats.core.factorise.routes import Factorisation
from ridgestats.core.rows.blocks import Block


@dataclass(frozen=True, eq=False)
class Middle:
    """The covariance of the fit along Q and of g: a (M + r) square matrix, or its diagonal.

    `unseen` is the variance of a scaled coefficient in a direction that the data do not inform.
    The outer products of the rows of `spikes` add to it; apart, they cannot drown the rest.
    Tests use t with `df` degrees of freedom. One that is `averaged` over `lam` holds at the limits
    of `lam` too, where the others leave some coefficients without a variance.
    """

    seen: Floats
    unseen: float
    df: float
    averaged: bool = False
    spikes: Floats | None = None


@dataclass(frozen=True, eq=False)
class Covariance:
    known: Factorisation
    lam: float
    middle: Middle

    def variances(self, functionals: Floats) -> Floats:
        """The variance of each row of `functionals` @ b, for rows in shifted coordinates."""
        directions = self.known.directions
        on_free, scaled = directions.split(functionals)
        seen = scaled @ directions.right
        return self._total(np.hstack([on_free, seen]), self.known.null_space.squares(scaled, seen))

    def row_variances(self, block: Block) -> Floats:
        """The variance of each row's fitted mean."""
        return np.concatenate(
            [self.variances(rows) for _, rows in block.design_slices(self.known.shift)]
        )

    def contrast_variances(self, contrasts: Floats) -> Floats:
        """Of the unshifted coefficients; NaN if it involves only those fixed at 0."""
        estimated = np.delete(contrasts, self.fixed_at_zero(), axis=1).any(axis=1)
        return np.where(estimated, self.variances(self.known.shifted(contrasts)), np.nan)

    def coefficient_variances(self) -> Floats:
        """The diagonal of the covariance, (p,); NaN where a coefficient is not estimated."""
        directions = self.known.directions
        free = len(directions.free)
        variances = np.empty(directions.width)
        variances[directions.free] = self.variances(self.units(directions.free))
        scaled = self._total(directions.right, self.known.null_space.column_squares, free)
        variances[directions.penalised] = scaled * directions.inverse_scale**2
        variances[self.fixed_at_zero()] = np.nan
        return variances

    def matrix(self, functionals: Floats) -> Floats:
        """The covariance of `functionals` @ b, (k, k)."""
        directions, middle = self.known.directions, self.middle
        on_free, scaled = directions.split(functionals)
        seen = scaled @ directions.right
        rows = np.hstack([on_free, seen])
        matrix: Floats = (
            rows * middle.seen if middle.seen.ndim == 1 else rows @ middle.seen
        ) @ rows.T
        if middle.spikes is not None:
            along = rows @ middle.spikes.T
            matrix += along @ along.T
        outside = self.known.null_space.parts(scaled)
        unseen = outside.any(axis=1)
        if self._is_at(0):
            matrix[unseen], matrix[:, unseen] = np.nan, np.nan
        elif middle.unseen and unseen.any():
            matrix += middle.unseen * (outside @ outside.T)
        return (matrix + matrix.T) / 2

    def units(self, columns: Ints) -> Floats:
        """The functionals that pick out these coefficients."""
        units = columns[:, None] == np.arange(self.known.directions.width)
        return self.known.shifted(units.astype(float))

    def fixed_at_zero(self) -> Ints:
        """The coefficients that are 0 whatever the response is."""
        directions = self.known.directions
        return directions.penalised[directions.inert | self._is_at(np.inf)]

    def _is_at(self, limit: float) -> bool:
        return self.lam == limit and not self.middle.averaged

    def _total(self, rows: Floats, unseen: Floats, first: int = 0) -> Floats:
        """The variance of `rows`: weights on the canonical coordinates from `first` on."""
        seen, spikes = self.middle.seen, self.middle.spikes
        if seen.ndim == 1:
            variances = np.einsum("ij,ij,j->i", rows, rows, seen[first:])
        else:
            variances = np.maximum(np.einsum("ij,ij->i", rows @ seen[first:, first:], rows), 0)
        if spikes is not None:
            variances += row_squares(rows @ spikes[:, first:].T)
        if self._is_at(0):
            return np.where(unseen > 0, np.nan, variances)
        return np.asarray(variances + self.middle.unseen * unseen)


def residual_variance(known: Factorisation, lam: float) -> float:
    """RSS / (n - edf), or NaN with under one degree of freedom to estimate it from."""
    lams = np.array([lam])
    df = float(known.spectrum.df_resid(lams)[0])
    return float(known.spectrum.rss(lams)[0]) / df if df >= 1 else np.nan


def bayes(known: Factorisation, lam: float, scale: float, df: float) -> Middle:
    """scale * A."""
    spectrum = known.spectrum
    seen = np.append(np.ones(spectrum.free_count), 1 / (spectrum.singular**2 + lam))
    return Middle(scale * seen, scale / lam if lam else 0.0, df)


def sampling(known: Factorisation, lam: float, scale: float, df: float) -> Middle:
    """scale * A G A."""
    return Middle(scale * bread(known, lam) ** 2, 0.0, df)


MODEL_BASED = {"bayes": bayes, "sampling": sampling}


def bread(known: Factorisation, lam: float) -> Floats:
    """How the fit along Q, and g, respond to the response's canonical coordinates, (M + r,)."""
    singular = known.spectrum.singular
    return np.append(np.ones(known.spectrum.free_count), singular / (singular**2 + lam))


def inflation_factors(known: Factorisation, lam: float) -> Floats:
    """Marquardt's VIF: the sampling variance of each coefficient over an orthogonal design's."""
    variances = Covariance(known, lam, sampling(known, lam, 1.0, np.inf)).coefficient_variances()
    factors = variances * known.stats.weight * known.penalty.spread(known.stats) ** 2
    directions = known.directions
    if lam == 0:
        factors[np.isnan(factors)] = np.inf
    if lam == np.inf:
        factors[directions.penalised] = 0
    factors[directions.penalised[directions.inert]] = np.nan
    return factors


def bias_and_variance(known: Factorisation, pilot: float, lams: Floats) -> tuple[Floats, Floats]:
    """Squared bias and variance of the scaled coefficients, if the fit at `pilot` is the truth."""
    spectrum = known.spectrum
    truth = spectrum.gains(np.array([pilot]))
    variance = (spectrum.kept(lams) ** 2 / spectrum.squares).sum(axis=0)
    return row_squares((spectrum.shrunk(lams) * truth).T), residual_variance(
        known, pilot
    ) * variance
