"""`lam` by every named rule, and in other packages' terms."""

import numpy as np
import pandas as pd

from ridgestats.arrays import divided
from ridgestats.core.tuning.choice import Choice, UndefinedRuleError
from ridgestats.core.tuning.equivalents import package_name
from ridgestats.core.tuning.path import (
    HasCriteria,
    HasEquivalents,
    HasLeaveOneOut,
    HasSpectrum,
    LinearPath,
)
from ridgestats.core.tuning.rules import NAMED_RULES
from ridgestats.errors import RidgeError
from ridgestats.notes import LAM, Worded
from ridgestats.report.frame import reported
from ridgestats.state.fit import FitState


def lam_table(fit: FitState) -> pd.DataFrame:
    path = fit.path.require(HasCriteria, "lam_table()")
    if path.data.require_rows("lam_table()").held is None and not isinstance(path, LinearPath):
        raise RidgeError("A GLM's lam_table() does not support data in chunks. Fit a sample.")
    if not path.penalises:
        raise RidgeError("The model has nothing to penalise, so there is no lam to choose.")
    lams, notes = {}, {}
    for name, rule in NAMED_RULES.items():
        if not isinstance(path, rule.needs):
            continue
        try:
            choice = rule(path)
        except UndefinedRuleError as error:
            notes[name] = f"undefined: {error.reason}"
        except RidgeError as error:
            notes[name] = str(error)
        else:
            lams[name], notes[name] = choice.lam, _note(name, choice)
    found = np.array(list(lams.values()))
    scores = ["edf", "gcv" if isinstance(path, HasSpectrum) else "deviance"]
    scores += ["loo"] * isinstance(path, HasLeaveOneOut)
    columns = {"lam": found} | {name: path.score(name, found) for name in scores}
    table = pd.DataFrame(columns, list(lams)).reindex(pd.Index(list(notes), name="rule"))
    return reported(table.assign(note=list(notes.values())), Worded(f"Rules for {LAM}"))


def _note(name: str, choice: Choice) -> str:
    if name == "auto":
        return f"the default; here {choice.rule}"
    if name == "gcv" and choice.notes:
        return "collapsed"
    return "at the edge of its range" if choice.at_edge else ""


def lam_as(fit: FitState, package: str) -> float:
    path = fit.path.require(HasEquivalents, "lam_as()")
    factor, inverted = path.conversion(package_name(package), bool(fit.spec.blueprint.offsets))
    return float(divided(factor, fit.lam, np.inf) if inverted else fit.lam * factor)
