"""Scores that the spectrum alone gives. Each maps `lams`, (L,), to scores, (L,)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ridgestats.arrays import Floats, divided
from ridgestats.core.factorise.spectrum import Projection
from ridgestats.core.tuning import search

Score = Callable[[Projection, Floats], Floats]


def gcv(spectrum: Projection, lams: Floats) -> Floats:
    """n RSS / (n - edf)^2."""
    if spectrum.ols_df or not spectrum.rank:
        return divided(spectrum.count * spectrum.rss(lams), spectrum.df_resid(lams) ** 2, np.nan)
    relative = spectrum.relative(lams)
    return np.asarray(spectrum.count * spectrum.weighed(relative**2) / relative.sum(0) ** 2)


def log_likelihood(spectrum: Projection, lams: Floats) -> Floats:
    """Less half the sum of the weights' logs, which no `lam` changes."""
    n = spectrum.count
    with np.errstate(divide="ignore"):
        fit = np.log(2 * np.pi * spectrum.rss(lams) / n) + 1
    return np.asarray(-n * fit / 2)


def aic(spectrum: Projection, lams: Floats) -> Floats:
    return -2 * log_likelihood(spectrum, lams) + 2 * spectrum.edf(lams)


def bic(spectrum: Projection, lams: Floats) -> Floats:
    cost = float(np.log(spectrum.count))
    return -2 * log_likelihood(spectrum, lams) + cost * spectrum.edf(lams)


def aicc(spectrum: Projection, lams: Floats) -> Floats:
    """With k = edf + 1 for the variance: -2 llf + 2 k n / (n - k - 1), infinite past its pole."""
    room = spectrum.df_resid(lams) - 2
    cost = divided(2 * (spectrum.edf(lams) + 1) * spectrum.count, room)
    return np.where(room > 0, cost - 2 * log_likelihood(spectrum, lams), np.inf)


def reml(spectrum: Projection, lams: Floats) -> Floats:
    """(n - M) log(RSS + b'Pb) + log det(G + P) - log pdet(P), up to a constant."""
    spectrum = spectrum.distinct
    # When least squares interpolates, the powers of lam in the two terms cancel.
    shrunk = spectrum.shrunk(lams) if spectrum.ols_df else spectrum.relative(lams)
    with np.errstate(divide="ignore", invalid="ignore"):
        fit = np.log(spectrum.ols_rss + spectrum.weighed(shrunk))
        scores = spectrum.null_df * fit - np.log(shrunk).sum(axis=0)
    return np.where(np.isnan(scores), -np.inf, scores)


def reml_lam(spectrum: Projection) -> float:
    return search.minimise(partial(reml, spectrum), search.scan_grid(spectrum)).lam


def _fit_change(spectrum: Projection, lams: Floats) -> Floats:
    return np.asarray(spectrum.count * np.log1p(spectrum.excess(lams) / spectrum.ols_rss))


def _gcv_change(spectrum: Projection, lams: Floats) -> Floats:
    freedom = np.log1p(spectrum.released(lams) / spectrum.ols_df)
    return np.asarray(_fit_change(spectrum, lams) - 2 * spectrum.count * freedom)


def _aic_change(spectrum: Projection, lams: Floats) -> Floats:
    return _fit_change(spectrum, lams) - 2 * spectrum.released(lams)


def _bic_change(spectrum: Projection, lams: Floats) -> Floats:
    cost = float(np.log(spectrum.count))
    return _fit_change(spectrum, lams) - cost * spectrum.released(lams)


def _aicc_change(spectrum: Projection, lams: Floats) -> Floats:
    n, room, released = spectrum.count, spectrum.ols_df - 2, spectrum.released(lams)
    if room <= 0:
        return aicc(spectrum, lams)
    return _fit_change(spectrum, lams) - 2 * n * (n - 1) * released / (room * (room + released))


@dataclass(frozen=True)
class Criterion:
    """`change` has the minimum of `score`, but is measured from lam = 0 without cancellation.

    With millions of rows the best `lam` improves on 0 only in the score's last digits. A score
    that holds the likelihood is `weighted`: it lacks minus the sum of the weights' logs.
    """

    label: str
    score: Score
    change: Score
    needs_residual: bool = False
    weighted: bool = False


CRITERIA = {
    "gcv": Criterion("GCV", gcv, _gcv_change),
    "reml": Criterion("REML", reml, reml),
    "aic": Criterion("AIC", aic, _aic_change, needs_residual=True, weighted=True),
    "aicc": Criterion("AICc", aicc, _aicc_change, weighted=True),
    "bic": Criterion("BIC", bic, _bic_change, needs_residual=True, weighted=True),
}


def score(name: str, spectrum: Projection, log_weight: float, lams: Floats) -> Floats:
    """One of CRITERIA in full, given the sum of the weights' logs."""
    criterion = CRITERIA[name]
    return criterion.score(spectrum, lams) - (log_weight if criterion.weighted else 0)
