"""Coefficients and statistics along `lam`."""

from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import Floats, row_squares
from ridgestats.core.factorise.routes import Factorisation
from ridgestats.core.factorise.spectrum import coefficient_path
from ridgestats.core.glm.design import coefficients_of
from ridgestats.core.glm.path import Path
from ridgestats.core.lasso.net import ElasticNet
from ridgestats.core.tuning import criteria
from ridgestats.core.tuning.choice import Choice


@dataclass(frozen=True, eq=False)
class TraceValues:
    """`params` is (p, L), and each of `stats` is (L,)."""

    lams: Floats
    params: Floats
    stats: dict[str, Floats]


def _grid(choice: Choice, low: float, high: float, count: int) -> Floats:
    """The user's grid, or `count` values over the range in which the fit moves, with the choice."""
    if choice.grid is not None:
        return choice.grid
    if not 0 < choice.lam < np.inf:
        return np.geomspace(low, high, count)
    lams = np.geomspace(min(low, choice.lam / 10), max(high, choice.lam * 3), count)
    lams[np.argmin(np.abs(np.log(lams / choice.lam)))] = choice.lam
    return lams


def ridge_trace(known: Factorisation, choice: Choice) -> TraceValues:
    spectrum = known.spectrum
    squares = spectrum.singular**2 if spectrum.rank else np.ones(1)
    lams = _grid(choice, squares[-1] / 100, squares[0] * 100, 100)
    stats = {
        "edf": spectrum.edf(lams),
        "gcv": criteria.gcv(known, lams),
        "rss": spectrum.rss(lams),
        "norm": spectrum.norm(lams),
    }
    return TraceValues(
        lams, known.unshifted(coefficient_path(spectrum, known.directions, lams)), stats
    )


def lasso_coefficients(known: Factorisation, scaled: Floats) -> Floats:
    return known.directions.coefficients(known.spectrum.free_scores[:, None], scaled)


def lasso_trace(known: Factorisation, net: ElasticNet, choice: Choice) -> TraceValues:
    lams = net.scan() if choice.grid is None else choice.grid
    lams = np.union1d(lams, [choice.lam]) if 0 < choice.lam < np.inf else lams
    scaled = net.path(lams)
    edf = [net.edf(column, lam) for column, lam in zip(scaled.T, lams, strict=True)]
    stats = {
        "edf": known.spectrum.free_count + np.array(edf),
        "rss": known.spectrum.floor + net.rss_excess(scaled),
        "norm": np.sqrt(row_squares(scaled.T)),
        "nonzero": np.count_nonzero(scaled, axis=0),
    }
    return TraceValues(lams, known.unshifted(lasso_coefficients(known, scaled)), stats)


def glm_trace(prior: Factorisation, path: Path, choice: Choice) -> TraceValues:
    lams = _grid(choice, *path.range(100), 50)
    rows = {}
    for lam in lams[::-1].tolist():
        if fit := path.try_fit(lam):
            rows[lam] = np.concatenate([[fit.edf, fit.deviance], fit.theta])
    lams, table = np.array(list(rows))[::-1], np.array(list(rows.values()))[::-1].T
    theta = table[2:]
    stats = {"edf": table[0], "deviance": table[1], "norm": np.sqrt(path.glm.precision @ theta**2)}
    return TraceValues(lams, prior.unshifted(coefficients_of(prior, theta)), stats)
