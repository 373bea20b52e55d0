"""Every named rule for `lam`, side by side."""

import re

import numpy as np
import pandas as pd

from ridgestats.core.factorise.routes import Problem
from ridgestats.core.tuning import criteria
from ridgestats.core.tuning.choice import Choice
from ridgestats.core.tuning.leave_out import leave_one_out
from ridgestats.core.tuning.rules import NAMED_RULES
from ridgestats.errors import RidgeError


def lam_table(problem: Problem) -> pd.DataFrame:
    if not problem.spectrum.rank:
        raise RidgeError("The model has nothing to penalise, so there is no lam to choose.")
    lams, notes = {}, {}
    for name, rule in NAMED_RULES.items():
        try:
            choice = rule(problem)
        except RidgeError as error:
            notes[name] = re.split(r"[,.] ", str(error))[0].partition(" is ")[2] or str(error)
        else:
            lams[name], notes[name] = choice.lam, _note(name, choice)
    found = np.array(list(lams.values()))
    columns = {
        "lam": found,
        "edf": problem.spectrum.edf(found),
        "gcv": criteria.gcv(problem.factorisation, found),
        "loo": leave_one_out(problem, found)[0],
    }
    table = pd.DataFrame(columns, list(lams)).reindex(pd.Index(list(notes), name="rule"))
    return table.assign(note=list(notes.values()))


def _note(name: str, choice: Choice) -> str:
    if name == "auto":
        return f"the default; here {choice.rule}"
    if choice.cautions:
        return "collapsed"
    return "at the edge of its range" if choice.at_edge else ""
