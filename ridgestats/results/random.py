"""The tables of variances and of random effects."""

import numpy as np
import pandas as pd

from ridgestats.errors import RidgeError, check_alpha
from ridgestats.report.frame import interval_headings, reported
from ridgestats.results import notes
from ridgestats.results.notes.of_random import few_groups, zero_variances
from ridgestats.state.fit import FitState
from ridgestats.state.variances import RESIDUAL

_SHARES = "A share is of the variance that the unpenalised terms leave."
_AS_KNOWN = (
    "The errors are those of each estimate from its own group's effect. They allow for the other "
    "terms' errors, and take the variances as known."
)


def variance_frame(fit: FitState, alpha: float) -> pd.DataFrame:
    alpha, found = check_alpha(alpha), fit.variances
    if found is None:
        raise RidgeError(
            "variance_components() needs variances that REML chose. Fit with lam='reml' or "
            "rs.PerTerm(), or add a random term such as (1 | g)."
        )
    lower, upper = np.sqrt(found.interval(alpha)).T
    table = {"variance": found.variances, "sd": np.sqrt(found.variances)}
    table |= {"lower": lower, "upper": upper, "share": found.shares}
    frame = pd.DataFrame(table, pd.Index(found.names, name="term"))
    told = ["The intervals are for the SD, and are approximate."]
    told += [_SHARES] * bool(np.isfinite(found.shares).any())
    if len(found.names) > len(fit.spec.blueprint.random) + (RESIDUAL in found.names):
        told.append("A penalised term's variance is that of one scaled coefficient.")
    told += [*zero_variances(fit), *notes.caveats(fit)]
    headings = interval_headings("lower upper", alpha) | {"sd": "SD"}
    return reported(frame, "Variance Components", told, headings)


def effects_frame(fit: FitState) -> pd.DataFrame:
    blueprint, random = fit.spec.blueprint, fit.solution.statistics.random
    if random is None:
        raise RidgeError("random_effects() needs a random term in the formula, such as (1 | g).")
    terms = blueprint.random
    news = np.cumsum([term.size for term in terms]) - 1
    levels = [level for term in terms for level in blueprint.cell_names(term.factors, term.cells)]
    is_zero = np.repeat(random.ratios == 0, [term.size for term in terms])
    table = {
        "term": np.repeat([term.label for term in terms], [len(term.cells) for term in terms]),
        "level": levels,
        "estimate": np.delete(random.effects, news),
        "std_error": np.delete(np.where(is_zero, 0, random.errors), news),
    }
    told = [_AS_KNOWN, *few_groups(fit), *zero_variances(fit), *notes.caveats(fit)]
    return reported(pd.DataFrame(table), "Random Effects", told)
