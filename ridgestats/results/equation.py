"""The result of `equation`: a fit's linear predictor, written out in the user's own variables."""

import re
from collections.abc import Iterable

import pandas as pd

from ridgestats.design.equation.parts import as_python, bounded_splines, parts_of
from ridgestats.design.equation.text import unwritable
from ridgestats.notes import Note
from ridgestats.report.model import Grid
from ridgestats.report.summary import Printable, Summary
from ridgestats.report.tables import formatted, significant
from ridgestats.state.equation import wrong_term
from ridgestats.state.fit import FitState

# Truncated powers cancel, so a table needs more figures than a summary's.
FIGURES = 8
# A decimal number, or else text in quotes. That is the user's own, and stays as it is.
_QUOTED_OR_DECIMAL = re.compile(r"""("[^"]*"|'[^']*')|(?<![\w.])\d+\.\d+(?:e[-+]\d+)?""")
# What a reader must be told of an equation that holds this text.
_GLOSSARY = {
    "pmax(": "pmax(a, b) is the greater of a and b.",
    "**": "** is a power.",
    "%": "% is the remainder, which is never negative.",
    "=": "A comparison counts as 1 if it is true, and otherwise as 0.",
    ".fillna(": "x.fillna(a) is x, or a if x is missing.",
    ".isna(": "x.isna() is 1 if x is missing, and otherwise 0.",
    "lag(": "lag(x, k) is x as it was k rows earlier.",
    "Q(": "Q() holds the name of a variable.",
}
_AVERAGE_GROUP = Note(
    "This is for a group whose random effects are 0.", "fit.random_effects() has those to add."
)


class Equation(Printable):
    """The linear predictor. It shows as a table, and `str()` of it is one Python expression."""

    def __init__(
        self, fit: FitState, baseline: pd.DataFrame | None = None, origin: float = 0.0
    ) -> None:
        """Write out the fit's linear predictor, less `origin`.

        A Cox fit's `baseline` is the survival at the linear predictor `origin`.
        """
        centre = fit.basis.centre
        constant = 0.0 if centre is None else -float(centre @ fit.params)
        parts = parts_of(fit.spec.blueprint, fit.params, constant - origin)
        unwritable_term = wrong_term(fit.typical, fit.params)
        if unwritable_term:
            raise unwritable(
                unwritable_term,
                "its text would not give the fit's values. If it works on whole numbers, make them "
                "floats; otherwise compute it as a column",
            )
        self._baseline = baseline
        self._text = as_python(parts)
        self._coefficients = {" * ".join(factors): float(value) for factors, value in parts.items()}
        self._notes = _reading_notes(fit, self._coefficients.keys(), origin)

    @property
    def baseline(self) -> pd.DataFrame | None:
        """A Cox fit's survival where the sum is 0: by `time`, a column for each stratum."""
        return None if self._baseline is None else self._baseline.copy()

    def __str__(self) -> str:
        return self._text

    def summary(self) -> Summary:
        """The equation as a table.

        Returns
        -------
        Summary
        """
        rows = []
        for part, coefficient in self._coefficients.items():
            # The constant has no text of its own.
            label = _QUOTED_OR_DECIMAL.sub(_rounded, part) or "1"
            rows.append([label, significant(coefficient, FIGURES)])
        grids = [Grid(["Part", "Coefficient"], rows)]
        if self._baseline is not None:
            grids.append(_baseline_grid(self._baseline))
        return Summary("Equation", grids=grids, notes=self._notes)


def _rounded(match: re.Match[str]) -> str:
    """A number within a part, such as a knot, cut to a table's figures. Quoted text is kept."""
    quoted = match[1]
    if quoted:
        return quoted
    return f"{float(match[0]):.{FIGURES + 2}g}"


def _baseline_grid(baseline: pd.DataFrame) -> Grid:
    """The baseline survival as a table, with each stratum's times in turn."""
    has_strata = baseline.shape[1] > 1
    rows = []
    for stratum, curve in baseline.items():
        for time, survival in curve.dropna().items():
            label = formatted(time)
            if has_strata:
                label += f", stratum {stratum}"
            rows.append([label, significant(survival, FIGURES)])
    return Grid(["Time", "Baseline survival"], rows)


def _reading_notes(fit: FitState, parts: Iterable[str], origin: float) -> list[str]:
    """The notes that say how to use the equation, and where it holds."""
    blueprint = fit.spec.blueprint
    notes: list[str] = [Note(f"Multiply each part by its coefficient, and add. {_meaning(fit)}")]
    glossary = _glossary(parts)
    if glossary:
        notes.append(glossary)
    if blueprint.random:
        notes.append(_AVERAGE_GROUP)
    if origin:
        notes.append(
            f"The offset is far from 0, so the sum is the linear predictor less {origin:g}."
        )
    for label, (low, high) in bounded_splines(blueprint).items():
        notes.append(f"{label} holds only from {low:g} to {high:g}.")
    return notes


def _glossary(parts: Iterable[str]) -> str:
    """The sentences that explain the notation of these parts."""
    text = " ".join(parts)
    # The entry for "=" explains every comparison.
    text = text.replace(">", "=").replace("<", "=")
    return " ".join(meaning for notation, meaning in _GLOSSARY.items() if notation in text)


def _meaning(fit: FitState) -> str:
    """A sentence on how the sum of the parts gives a prediction."""
    model = fit.path.model
    if model.predicted:
        return (
            f"The sum is the {model.predicted}, against a row whose columns are at their means. "
            "Survival to a time is the baseline's to the power exp(sum)."
        )
    link = model.link.name
    response = fit.spec.blueprint.response_name
    if link == "identity":
        return f"The prediction of {response} is the sum."
    if link == "log":
        return f"The mean of {response} is exp(sum)."
    if link == "logit":
        if fit.spec.blueprint.has_trials:
            event = f"a trial of {response} succeeds"
        else:
            event = f"{response} = {fit.spec.outcome.event}"
        return f"The probability that {event} is 1 / (1 + exp(-sum))."
    return f"The sum is the {link} of the mean of {response}."
