"""Covariances of the coefficients, kept in canonical coordinates so that none is p by p."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ridgestats.arrays import Floats, Ints, row_squares
from ridgestats.core.factorise import Factorisation, Problem
from ridgestats.core.rotated import Rotated, left_out_residuals, residuals
from ridgestats.core.rows import Block


@dataclass(frozen=True, eq=False)
class Middle:
    """The covariance of the fit along Q and of g: a (M + r) square matrix, or its diagonal.

    `unseen` is the variance of a scaled coefficient in a direction that the data do not inform.
    Tests use t with `df` degrees of freedom.
    """

    seen: Floats
    unseen: float
    df: float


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
        return self._total(np.hstack([on_free, seen]), directions.unseen(scaled, seen))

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
        directions, middle = self.known.directions, self.middle
        free = len(directions.free)
        variances = np.empty(directions.width)
        variances[directions.free] = self.variances(self.units(directions.free))
        on_gains = middle.seen[free:] if middle.seen.ndim == 1 else middle.seen[free:, free:]
        scaled = self._total(directions.right, directions.unseen_columns, on_gains)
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
        unseen = directions.unseen(scaled, seen) > 0
        if self.lam == 0:
            matrix[unseen], matrix[:, unseen] = np.nan, np.nan
        elif middle.unseen and unseen.any():
            outside = (scaled - seen @ directions.right.T) * unseen[:, None]
            matrix += middle.unseen * (outside @ outside.T)
        return (matrix + matrix.T) / 2

    def units(self, columns: Ints) -> Floats:
        """The functionals that pick out these coefficients."""
        units = columns[:, None] == np.arange(self.known.directions.width)
        return self.known.shifted(units.astype(float))

    def fixed_at_zero(self) -> Ints:
        """The coefficients that are 0 whatever the response is."""
        directions = self.known.directions
        return directions.penalised[directions.inert | (self.lam == np.inf)]

    def _total(self, rows: Floats, unseen: Floats, seen: Floats | None = None) -> Floats:
        seen = self.middle.seen if seen is None else seen
        if seen.ndim == 1:
            variances = np.einsum("ij,ij,j->i", rows, rows, seen)
        else:
            variances = np.maximum(np.einsum("ij,ij->i", rows @ seen, rows), 0)
        if self.lam == 0:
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


@dataclass(frozen=True, eq=False)
class Meat:
    """The estimated covariance of the response's canonical coordinates, with its tests' df."""

    matrix: Floats
    df: float

    def sandwich(self, known: Factorisation, lam: float) -> Middle:
        slices = bread(known, lam)
        defined = 1.0 if known.spectrum.df_resid(np.array([lam]))[0] >= 1 else np.nan
        return Middle(defined * self.matrix * np.outer(slices, slices), 0.0, self.df)


# Each gives a row's variance from its residual, its held-out residual, and n / df_resid.
ROW_VARIANCES: dict[str, Callable[[Floats, Floats, float], Floats]] = {
    "HC0": lambda resid, held_out, inflation: resid**2,
    "HC1": lambda resid, held_out, inflation: resid**2 * inflation,
    "HC2": lambda resid, held_out, inflation: np.abs(resid * held_out),
    "HC3": lambda resid, held_out, inflation: held_out**2,
}


def robust_meat(problem: Problem, lam: float, kind: str) -> Meat:
    """One pass for `kind`: a key of ROW_VARIANCES, or "cluster"."""
    if kind == "cluster":
        return _cluster_meat(problem, lam)
    spectrum, lams, row_variances = problem.spectrum, np.array([lam]), ROW_VARIANCES[kind]
    df = float(spectrum.df_resid(lams)[0])

    def summarise(rows: Rotated) -> Floats:
        resid, held_out = (
            residuals(rows, spectrum, lams)[0],
            left_out_residuals(rows, spectrum, lams),
        )
        scaled = rows.basis * np.sqrt(row_variances(resid, held_out, spectrum.count / max(df, 1)))
        return scaled.T @ scaled

    return Meat(problem.rotated.reduce(summarise, np.add), df)


def _cluster_meat(problem: Problem, lam: float) -> Meat:
    spectrum, lams = problem.spectrum, np.array([lam])

    def by_cluster(clusters: Ints, rows: Floats, factors: Floats) -> tuple[Ints, Floats]:
        present, at = np.unique(clusters, return_inverse=True)
        return present, csr_array((factors, (at, np.arange(len(at))))) @ rows

    def summarise(rows: Rotated) -> list[tuple[Ints, Floats]]:
        resid = residuals(rows, spectrum, lams)[0][:, 0]
        return [by_cluster(rows.block.groups["cluster"], rows.basis, resid)]

    def pooled(parts: list[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
        clusters, sums = (np.concatenate(side) for side in zip(*parts, strict=True))
        return by_cluster(clusters, sums, np.ones(len(clusters)))

    def merge(
        left: list[tuple[Ints, Floats]], right: list[tuple[Ints, Floats]]
    ) -> list[tuple[Ints, Floats]]:
        # Pooling only when the backlog has doubled keeps both time and memory linear.
        parts = left + right
        backlog = sum(len(clusters) for clusters, _ in parts[1:])
        return [pooled(parts)] if backlog > len(parts[0][0]) else parts

    _, sums = pooled(problem.rotated.reduce(summarise, merge))
    clusters, df = len(sums), max(float(spectrum.df_resid(lams)[0]), 1)
    correction = clusters / (clusters - 1) * (spectrum.count - 1) / df
    return Meat(correction * (sums.T @ sums), clusters - 1)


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
