"""The fit along `lam`: its trace, its selection, and `lam` by other rules and packages."""

import numbers
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats, divided
from ridgestats.core.factorise.routes import equal_sets
from ridgestats.core.tuning.path import Feature, HasSpectrum
from ridgestats.core.tuning.rules import HOLDING_OUT, NAMED_RULES, Rule, package_name
from ridgestats.core.tuning.search import Choice, UndefinedRuleError
from ridgestats.design.dates import dates_of
from ridgestats.errors import RidgeError, check_number, shown
from ridgestats.notes import LAM, Worded
from ridgestats.report.summary import reported
from ridgestats.results.frames import by_class
from ridgestats.state.fit import FitState, MultiState


class Trace:
    """The fit along a grid of `lam`, which is the user's own if they gave one."""

    def __init__(self, fit: FitState) -> None:
        self._values = fit.trace
        self._column_sd = fit.column_sd
        self._has_intercept = fit.penalty.intercept
        # The coefficients are (p, L), or (p, K, L) with K classes.
        params = fit.trace.params
        self._class_count = params.shape[1] if params.ndim == 3 else 1
        self._names = by_class(fit) if self._class_count > 1 else fit.names

    @property
    def lams(self) -> Floats:
        """The grid, rising."""
        return self._values.lams.copy()

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients, a row for each `lam`. With classes, `params[name]` has one class's."""
        params = self._values.params.T.reshape(len(self._index), -1)
        return pd.DataFrame(params, self._index, self._names.copy(), copy=True)

    @property
    def standardized_params(self) -> pd.DataFrame:
        """The coefficients times each column's SD, without the intercept."""
        sd = self._column_sd
        first_predictor = 1 if self._has_intercept else 0
        is_predictor = np.arange(len(sd)) >= first_predictor
        standardized = self.params * np.tile(sd, self._class_count)
        return standardized.loc[:, np.tile(is_predictor, self._class_count)]

    @property
    def stats(self) -> pd.DataFrame:
        """The statistics at each `lam`: `edf`, `gcv`, `rss` and `norm`.

        A lasso has `nonzero` for `gcv`; a GLM has `deviance`.
        """
        return pd.DataFrame(self._values.stats, self._index, copy=True)

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self.lams, name="lam")

    def __repr__(self) -> str:
        lams = self._values.lams
        return (
            f"<Trace of {len(lams)} lam from {lams[0]:.3g} to {lams[-1]:.3g}: see .params, .stats>"
        )


class Selection:
    """How `lam` was chosen."""

    def __init__(self, choice: Choice) -> None:
        self._choice = choice

    @property
    def rule(self) -> str:
        """The rule's name as `lam=` takes it, its class in lower case, "grid" or "fixed"."""
        return self._choice.rule

    @property
    def label(self) -> str:
        """The rule as the summary words it."""
        return self._choice.label

    @property
    def score_name(self) -> str:
        """What the curve's `score` measures."""
        return self._choice.score_name

    @property
    def curve(self) -> pd.DataFrame:
        """The `score` at each `lam` that was tried, with its `se` for K-fold.

        It is empty if the rule does not search.
        """
        choice = self._choice
        columns = {"score": np.empty(0) if choice.scores is None else choice.scores}
        if choice.se is not None:
            columns["se"] = choice.se
        lams = np.empty(0) if choice.lams is None else choice.lams.copy()
        index = pd.Index(lams, name="lam")
        return pd.DataFrame(columns, index, copy=True)

    @property
    def at_edge(self) -> bool:
        """Whether a search ended at 0, at infinity, or at an end of its grid."""
        return self._choice.at_edge

    @property
    def lam_min(self) -> float | None:
        """For K-fold, the `lam` of least error."""
        return self._choice.lam_min

    @property
    def lam_one_se(self) -> float | None:
        """For K-fold, the largest `lam` within one standard error of the least."""
        return self._choice.lam_one_se

    def __repr__(self) -> str:
        return f"<Selection: lam = {self._choice.lam:.4g} ({self.label}): see .curve>"


def at_other_lam(fits: list[FitState], lam: Any) -> list[FitState]:
    """The fits of some responses at a number, or by anything else that `lam=` takes."""
    if isinstance(lam, numbers.Number):
        value = check_number("lam", lam)
        if len(fits) == 1:
            return [fits[0].with_lam(value)]
        return MultiState(fits).with_lams([value] * len(fits)).fits
    # One refit serves all the responses that were read together.
    refitted: dict[str, FitState] = {}
    chosen = []
    for fit in fits:
        name = fit.spec.blueprint.response_name
        if fit.refit is None:
            refitted[name] = _stored_by_rule(fit, lam)
        elif name not in refitted:
            for part in fit.refit(lam).parts:
                refitted |= zip(MultiState(part).names, part, strict=True)
        chosen.append(refitted[name])
    return chosen


def _stored_by_rule(fit: FitState, lam: Any) -> FitState:
    """A stored fit at the `lam` that a rule finds on its path, under the penalty that it has."""
    rule = None
    if isinstance(lam, str):
        rule = NAMED_RULES.get(lam.lower())
    elif hasattr(lam, "__rule__") and not isinstance(getattr(lam, "value", None), tuple):
        rule = lam.__rule__()
    if rule is None or not rule.serves(fit.path.method) or fit.spec.groups or fit.spec.imputation:
        raise RidgeError(
            f"This stored fit does not support with_lam({shown(lam)}). Give a number, or fit again."
        )
    choice = _choice_by(fit, rule)
    return replace(fit.with_lam(choice.lam), choice=choice)


def lam_table(fit: FitState) -> pd.DataFrame:
    """The table of the `lam` that each rule would choose, with the scores there.

    A rule that fails keeps its row, with the reason as its note.
    """
    fit.require_one_sample("lam_table()")
    path = fit.path.require(Feature.CRITERIA, "lam_table()")
    has_moments = bool(fit.spec.moments)
    in_chunks = not has_moments and path.data.require_rows("lam_table()").held is None
    if in_chunks and not path.model.is_linear:
        raise RidgeError("A GLM's lam_table() does not support data in chunks. Fit a sample.")
    if not path.penalises:
        raise RidgeError("The model has nothing to penalise, so there is no lam to choose.")
    lam_of_rule, note_of_rule = _try_every_rule(fit)

    score_names = ["edf", "gcv" if isinstance(path, HasSpectrum) else "deviance"]
    if path.offers(Feature.LEAVE_ONE_OUT) and not has_moments:
        score_names.append("loo")
    lams = np.array(list(lam_of_rule.values()))
    columns = {"lam": lams}
    for name in score_names:
        columns[name] = path.score(name, lams)

    table = pd.DataFrame(columns, list(lam_of_rule))
    table = table.reindex(pd.Index(list(note_of_rule), name="rule"))
    table = table.assign(note=list(note_of_rule.values()))
    return reported(table, Worded(f"Rules for {LAM}"))


def _try_every_rule(fit: FitState) -> tuple[dict[str, float], dict[str, str]]:
    """The `lam` of each rule that gives one, and a note for each rule that serves this model."""
    lams = {}
    notes = {}
    for name, rule in NAMED_RULES.items():
        if not rule.serves(fit.path.method):
            continue
        try:
            choice = _choice_by(fit, rule)
        except UndefinedRuleError as error:
            notes[name] = f"undefined: {error.reason}"
        except RidgeError as error:
            notes[name] = str(error)
        else:
            lams[name] = choice.lam
            notes[name] = _note_on_choice(name, choice)
    return lams, notes


def _choice_by(fit: FitState, rule: Rule) -> Choice:
    """The choice that a fit by this rule would make.

    Such a fit may hold out clusters or go forward in time, which the path alone cannot do.
    """
    if fit.refitter is not None:
        choices = fit.refitter.choices(rule.name, fit.penalty)
        if choices:
            return choices[fit.spec.blueprint.response_at or 0]
    elif rule.name in HOLDING_OUT and _has_dependent_rows(fit):
        raise RidgeError("a stored fit cannot split its clusters, copies or series; fit it again")
    return rule(fit.path)


def _has_dependent_rows(fit: FitState) -> bool:
    """Whether the rows are in clusters, follow one another in time, or have copies."""
    if fit.spec.clusters or fit.spec.is_in_time:
        return True
    if fit.index is not None and dates_of(fit.index) is not None:
        return True
    block = fit.data.rows.held
    numeric_columns = int(np.sum(~fit.spec.blueprint.of_factor))
    return block is not None and equal_sets(block, numeric_columns) is not None


def _note_on_choice(rule_name: str, choice: Choice) -> str:
    if rule_name == "auto":
        return f"the default; here {choice.rule}"
    return "at the edge of its range" if choice.at_edge else ""


def lam_as(fit: FitState, package: str) -> float:
    """The value of another package's penalty parameter that gives the same fit."""
    path = fit.path.require(Feature.EQUIVALENTS, "lam_as()")
    has_offset = bool(fit.spec.blueprint.offsets)
    factor, is_inverted = path.conversion(package_name(package), has_offset)
    if is_inverted:
        return float(divided(factor, fit.lam, np.inf))
    return float(fit.lam * factor)
