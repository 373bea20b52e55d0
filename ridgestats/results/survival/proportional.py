"""The test of proportional hazards, and what its figure shows."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ridgestats.arrays import Floats
from ridgestats.core.cox.likelihood import PartialLikelihood
from ridgestats.core.cox.path import CoxPath, score_scale
from ridgestats.core.cox.proportional import TRANSFORMS, Drift
from ridgestats.core.newton.solver import Fit
from ridgestats.errors import RidgeError, check_choice, listing
from ridgestats.notes import Caveat, Note
from ridgestats.report.frame import reported
from ridgestats.results import notes
from ridgestats.results.notes.of_covariance import of_errors
from ridgestats.state.fit import FitState

# With fewer events than this for each degree of freedom, a joint test rejects far too often; and
# with fewer than that, the textbook's of this many does so up to twice as often as it should.
EVENTS_PER_DF, AMPLE_EVENTS_PER_DF, MANY_DF = 10, 30, 4
_MODEL_VARIANCE = Caveat(
    "The tests use the model's variance and not the robust one, so with dependent rows or "
    "sampling weights they can reject too often."
)


def ph_frame(fit: FitState, transform: Any) -> pd.DataFrame:
    stated, blueprint, events = fit.stated, fit.spec.blueprint, fit.spec.outcome.events
    found, along = transformed(stated or fit, transform, "ph_test()")
    drift, columns = Drift.of(found, along), _canonical_columns(stated or fit)
    tests = [drift.test(columns[:, blueprint.term_of == at]) for at in range(len(blueprint.terms))]
    names = pd.Index([*blueprint.terms, "GLOBAL"], name="term")
    frame = pd.DataFrame([*tests, drift.test(columns)], names, ["statistic", "df"])
    frame["statistic"] /= score_scale(stated.solution) if stated else np.nan
    if stated and stated.solution.statistics.undetermined is not None:
        is_lost = stated.solution.statistics.undetermined.any(axis=0)
        frame.iloc[[*np.unique(blueprint.term_of[is_lost]), -1], 0] = np.nan
    if fit.spec.is_robust:  # Sampling weights say nothing of how much evidence there is.
        frame["statistic"] *= fit.stats.count / fit.stats.weight
    is_scarce = (frame["df"] > 1) & (frame["df"] * EVENTS_PER_DF > events)
    frame.loc[is_scarce, "statistic"] = np.nan
    frame["p_value"] = special.chdtrc(frame["df"], frame["statistic"])
    told = [*of_errors(fit), *notes.caveats(fit)]
    if fit.spec.is_robust:
        told.append(_MODEL_VARIANCE)
    if is_scarce.any() and stated:
        told.append(
            Note(
                f"{listing(names[is_scarce], 3)} had no test: with fewer than {EVENTS_PER_DF} "
                f"events for each df ({events:,} in all), it would reject too often."
            )
        )
    is_doubtful = (frame["df"] >= MANY_DF) & (frame["df"] * AMPLE_EVENTS_PER_DF > events)
    doubtful = names[is_doubtful & ~is_scarce]
    if stated is fit and len(doubtful):
        told.append(
            Caveat(
                f"For {listing(doubtful, 3)} there are under {AMPLE_EVENTS_PER_DF} events for each "
                "df. Such tests can reject too often, up to about twice the stated rate."
            )
        )
    if (frame["df"] == 0).any():
        told.append(Note("A term has no test if it was dropped, or is constant in each risk set."))
    told.append(Note("A small p-value says that the term's hazard ratio changes with time."))
    return reported(frame, "Tests of Proportional Hazards", told, {"statistic": "χ²"})


def _canonical_columns(fit: FitState) -> Floats:
    """The data's own, (r, p)."""
    design = fit.factorised.design
    return fit.basis.directions(design.map.root(design.spectrum.singular).T).T


def transformed(fit: FitState, transform: Any, need: str) -> tuple[Fit[PartialLikelihood], Floats]:
    """The fit in canonical coordinates, and each of its rows' transformed time."""
    fit.held(need)
    if not len(fit.names):
        raise RidgeError(f"{need} needs a coefficient. Write the offset as a term, to test it.")
    if not callable(transform):
        check_choice("transform", transform, TRANSFORMS, " Or give a function of the times.")
    found = fit.path.require(CoxPath, need).fit_of(fit.solution)
    model = found.model
    with np.errstate(divide="ignore", invalid="ignore"):
        given = (
            transform(model.time.copy()) if callable(transform) else TRANSFORMS[transform](model)
        )
    along = np.asarray(given, dtype=float)
    if along.shape != model.time.shape or not np.isfinite(along[model.event]).all():
        raise RidgeError("The transform must give a finite number for each time. Try 'km'.")
    if not np.ptp(along[model.event]):
        raise RidgeError(f"{need} needs events at more than one transformed time.")
    return found, along
