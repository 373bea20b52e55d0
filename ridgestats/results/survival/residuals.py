"""A Cox fit's residuals. As in R, they are those of one copy of a row, without its weight."""

import numpy as np
import pandas as pd
from scipy import special

from ridgestats.arrays import Floats, row_squares
from ridgestats.core.cox.path import CoxPath, HazardPath
from ridgestats.state.fit import FitState


def row_residuals(fit: FitState, need: str) -> pd.DataFrame:
    """`martingale` and `deviance`, for each row used."""
    index, path = fit.held(need)[1], fit.path.require(HazardPath, need)
    model, expected = path.fits.model, path.spells(fit.solution).expected()
    martingale = model.event - expected / model.weights
    squares = 2 * special.kl_div(model.event * 1.0, expected / model.weights)
    both = np.column_stack([martingale, np.sign(martingale) * np.sqrt(np.maximum(squares, 0))])
    return pd.DataFrame(both[np.argsort(model.order)], index, ["martingale", "deviance"])


def displacements(fit: FitState) -> Floats:
    """How far, in deviance, one Newton step without each row would move the coefficients."""
    path = fit.path.require(CoxPath, "plot_diagnostics")
    model, whitener = path.fits.model, path.fits.fit(fit.lam).whitener
    scores = path.spells(fit.solution).scores(model.rows) / model.counts[:, None]
    return np.asarray(row_squares(scores @ whitener)[np.argsort(model.order)])


def schoenfeld_frame(fit: FitState) -> pd.DataFrame:
    block, path = fit.held("resid_schoenfeld")[0], fit.path.require(HazardPath, "this")
    model, columns = path.fits.model, block.shifted(fit.solution.shift).toarray()
    values = path.spells(fit.solution).schoenfeld(columns[model.order])
    events = model.sets.events
    order = np.lexsort([model.order[events], model.time[events], model.strata[events]])
    times = pd.Index(model.time[events][order], name="time")
    return pd.DataFrame(fit.basis.directions(values[order].T).T, times, fit.names.copy())
