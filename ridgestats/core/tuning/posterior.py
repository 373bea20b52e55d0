"""The posterior of `lam`, from the spectrum alone.

With c = sum(d^2) / m, the prior gives the signal the share R = c / (c + lam) of the variance. R is
taken as uniform, so log(lam) has a density proportional to exp(-REML / 2) R (1 - R).
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Legendre, legendre

from ridgestats.arrays import Floats, divided
from ridgestats.core.factorise.spectrum import Projection, at_lam
from ridgestats.core.tuning import search
from ridgestats.core.tuning.criteria import reml

# Beyond the spectrum the density falls as lam or 1 / lam, so this margin leaves out 1e-14 of it.
MARGIN = 1e14
# A log density this far below the peak adds nothing to an integral.
NEGLIGIBLE = 35.0
# The posterior's curve leaves out this much of each tail.
UNDRAWN_TAIL = 1e-4
# At a known scale the posterior is summed in these steps of log(lam), to this margin.
STEP, STEP_MARGIN = 0.1, 1e4
_NODES, _WEIGHTS = legendre.leggauss(12)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Gauss's rule on panels of log(lam): `lams` and their `density` are (panels, nodes)."""

    lams: Floats
    density: Floats
    panel_width: float

    @property
    def mass(self) -> Floats:
        """The probability that each of `lams` stands for."""
        return np.asarray(self.density * _WEIGHTS * self.panel_width / 2)

    def quantile(self, level: float) -> float:
        reached = np.cumsum(self.mass.sum(axis=1))
        panel = int(np.searchsorted(reached, level))
        logs = np.log(self.lams[panel])
        low, high = logs.mean() + np.array([-0.5, 0.5]) * self.panel_width
        density = Legendre.fit(logs, self.density[panel], len(logs) - 1, (low, high))
        below = density.integ(lbnd=high, k=reached[panel])
        return search.crossing(lambda lams: below(np.log(lams)), level, np.exp(low), np.exp(high))

    def curve(self) -> tuple[Floats, Floats]:
        """`lams` and their `density`, without the far tails."""
        low, high = self.quantile(UNDRAWN_TAIL), self.quantile(1 - UNDRAWN_TAIL)
        drawn = (low <= self.lams) & (self.lams <= high)
        return self.lams[drawn], self.density[drawn]


@dataclass(frozen=True, eq=False)
class Certain:
    """A posterior with all its mass at 0 or at infinity."""

    lam: float

    @property
    def lams(self) -> Floats:
        return np.array([[self.lam]])

    @property
    def mass(self) -> Floats:
        return np.ones((1, 1))

    def quantile(self, level: float) -> float:
        return self.lam

    def curve(self) -> tuple[Floats, Floats]:
        return np.empty(0), np.empty(0)


def posterior_of(spectrum: Projection) -> Posterior | Certain:
    spectrum = spectrum.distinct
    if not spectrum.rank or not at_lam(spectrum.penalised_rss, np.inf):
        return Certain(np.inf)  # Nothing is left to explain.
    if spectrum.ols_rss == 0 and spectrum.ols_df:
        return Certain(0.0)  # There is no noise, and rows to spare that show it.
    low, high, width = _support(spectrum)
    centres = np.arange(low, high, width) + width / 2
    lams = np.exp(centres[:, None] + _NODES * width / 2)
    logs = np.array([_log_density(spectrum, panel) for panel in lams])
    density = np.exp(logs - logs.max())
    return Posterior(lams, density / np.sum(density @ _WEIGHTS * width / 2), width)


def _log_density(spectrum: Projection, lams: Floats) -> Floats:
    odds = lams / _balance(spectrum)
    return np.asarray(np.log(odds) - 2 * np.log1p(odds) - reml(spectrum, lams) / 2)


def _balance(spectrum: Projection) -> float:
    """c: the `lam` at which the prior gives signal and noise equal shares."""
    return float(spectrum.squares.sum() / spectrum.null_df)


def _support(spectrum: Projection) -> tuple[float, float, float]:
    """The stretch of log(lam) that holds the mass, and a panel width that resolves its peaks."""
    low, high = search.search_range(spectrum, 1)
    ends = np.log([min(low, _balance(spectrum)), high]) + np.log([1 / MARGIN, MARGIN])
    scan = np.arange(ends[0], ends[1], search.FINE_STEP)
    logs = _log_density(spectrum, np.exp(scan))
    # A narrow peak between two points of the scan stands above them by less than this.
    bend = np.abs(np.diff(logs, 2))
    live = np.flatnonzero(logs[1:-1] + bend > logs.max() - NEGLIGIBLE)
    narrowest_sd = search.FINE_STEP / np.sqrt(bend[live].max())
    return float(scan[live[0]]), float(scan[live[-1] + 2]), float(min(2 * narrowest_sd, 1))


def noise_variance(spectrum: Projection) -> float:
    """The posterior mean of sigma^2, with log(sigma) taken as flat."""
    lams, per_df, _ = nodes_of(spectrum)
    return float(per_df @ spectrum.distinct.penalised_rss(lams))


def nodes_of(spectrum: Projection, lean: float = 0.0) -> tuple[Floats, Floats, Floats]:
    """The posterior's nodes; their mass over m - 2, or NaN if sigma^2 has no mean; their mass.

    The prior's density is multiplied by R to the power `lean`.
    """
    posterior = posterior_of(spectrum)
    lams, mass = posterior.lams.ravel(), posterior.mass.ravel()
    if lean and isinstance(posterior, Posterior):
        mass = mass / (1 + lams / _balance(spectrum.distinct)) ** lean
        mass /= mass.sum()
    return lams, divided(mass, max(spectrum.distinct.null_df - 2, 0), np.nan), mass


def nodes_at_scale(
    response: Projection, scale: float, null_df: int, lean: float
) -> tuple[Floats, Floats]:
    """The nodes and mass of the posterior where the noise's variance is known."""
    low, high = search.search_range(response, STEP_MARGIN)
    lams = np.exp(np.arange(np.log(low), np.log(high), STEP))
    shrunk = response.shrunk(lams)
    odds = lams / (response.squares.sum() / max(null_df, 1) or 1)
    logs = (np.log(shrunk).sum(axis=0) - response.weighed(shrunk) / scale) / 2
    logs += np.log(odds) - (2 + lean) * np.log1p(odds)
    mass = np.exp(logs - logs.max())
    return lams, mass / mass.sum()
