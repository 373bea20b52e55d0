"""Scores that the spectrum alone gives. Each maps `lams`, (L,), to scores, (L,)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import Floats, divided
from ridgestats.core.factorise.routes import Factorisation

Score = Callable[[Factorisation, Floats], Floats]


def gcv(known: Factorisation, lams: Floats) -> Floats:
    """n RSS / (n - edf)^2."""
    spectrum = known.spectrum
    if spectrum.spare or not spectrum.rank:
        return divided(spectrum.count * spectrum.rss(lams), spectrum.df_resid(lams) ** 2, np.nan)
    relative = spectrum.relative(lams)
    return np.asarray(spectrum.count * (spectrum.scores**2 @ relative**2) / relative.sum(0) ** 2)


def log_likelihood(known: Factorisation, lams: Floats) -> Floats:
    n = known.spectrum.count
    with np.errstate(divide="ignore"):
        fit = np.log(2 * np.pi * known.spectrum.rss(lams) / n) + 1
    return np.asarray((known.stats.log_weight - n * fit) / 2)


def aic(known: Factorisation, lams: Floats) -> Floats:
    return -2 * log_likelihood(known, lams) + 2 * known.spectrum.edf(lams)


def bic(known: Factorisation, lams: Floats) -> Floats:
    cost = float(np.log(known.spectrum.count))
    return -2 * log_likelihood(known, lams) + cost * known.spectrum.edf(lams)


def aicc(known: Factorisation, lams: Floats) -> Floats:
    """With k = edf + 1 for the variance: -2 llf + 2 k n / (n - k - 1), infinite past its pole."""
    spectrum = known.spectrum
    room = spectrum.df_resid(lams) - 2
    cost = divided(2 * (spectrum.edf(lams) + 1) * spectrum.count, room)
    return np.where(room > 0, cost - 2 * log_likelihood(known, lams), np.inf)


def reml(known: Factorisation, lams: Floats) -> Floats:
    """(n - M) log(RSS + b'Pb) + log det(G + P) - log pdet(P), up to a constant."""
    spectrum = known.spectrum.distinct
    # When least squares interpolates, the powers of lam in the two terms cancel.
    shrunk = spectrum.shrunk(lams) if spectrum.spare else spectrum.relative(lams)
    with np.errstate(divide="ignore", invalid="ignore"):
        fit = np.log(spectrum.floor + spectrum.scores**2 @ shrunk)
        scores = spectrum.null_df * fit - np.log(shrunk).sum(axis=0)
    return np.where(np.isnan(scores), -np.inf, scores)


def _fit_change(known: Factorisation, lams: Floats) -> Floats:
    return np.asarray(
        known.spectrum.count * np.log1p(known.spectrum.excess(lams) / known.spectrum.floor)
    )


def _gcv_change(known: Factorisation, lams: Floats) -> Floats:
    spectrum = known.spectrum
    freedom = np.log1p(spectrum.released(lams) / spectrum.spare)
    return np.asarray(_fit_change(known, lams) - 2 * spectrum.count * freedom)


def _aic_change(known: Factorisation, lams: Floats) -> Floats:
    return _fit_change(known, lams) - 2 * known.spectrum.released(lams)


def _bic_change(known: Factorisation, lams: Floats) -> Floats:
    cost = float(np.log(known.spectrum.count))
    return _fit_change(known, lams) - cost * known.spectrum.released(lams)


def _aicc_change(known: Factorisation, lams: Floats) -> Floats:
    spectrum = known.spectrum
    n, room, released = spectrum.count, spectrum.spare - 2, spectrum.released(lams)
    if room <= 0:
        return aicc(known, lams)
    return _fit_change(known, lams) - 2 * n * (n - 1) * released / (room * (room + released))


@dataclass(frozen=True)
class Criterion:
    """`change` has the minimum of `score`, but is measured from lam = 0 without cancellation.

    With millions of rows the best `lam` improves on 0 only in the score's last digits.
    """

    label: str
    score: Score
    change: Score
    needs_residual: bool = False


CRITERIA = {
    "gcv": Criterion("GCV", gcv, _gcv_change),
    "reml": Criterion("REML", reml, reml),
    "aic": Criterion("AIC", aic, _aic_change, needs_residual=True),
    "aicc": Criterion("AICc", aicc, _aicc_change),
    "bic": Criterion("BIC", bic, _bic_change, needs_residual=True),
}
