"""A response of times, each of which ends in the event or is censored."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.core.cox.curves import kaplan_meier
from ridgestats.core.cox.discrimination import survival_scores
from ridgestats.core.link import LOG
from ridgestats.core.rows.blocks import Block
from ridgestats.design import limits
from ridgestats.design.blueprint import Blueprint
from ridgestats.design.data.dtypes import normalised
from ridgestats.design.evaluate.reach import columns_in
from ridgestats.design.inputs import Reading
from ridgestats.design.syntax.tokens import is_column
from ridgestats.errors import RidgeError, counted, listing
from ridgestats.outcomes.base import Outcome, Sample


class Survival(Outcome):
    reading, free_scale = Reading(text=True, timed=True), False

    def checked(self, sample: Sample) -> Self:
        block, label = sample.rows.head(1), str(sample.blueprint.response)
        time, status = block.y.T
        if len(rows := sample.source.first.index[time < 0]):
            raise RidgeError(
                f"{label} has a negative time in {counted(len(rows), 'row')} "
                f"({listing(rows, 3)}). Correct or remove those."
            )
        codes = set(np.unique(status).tolist()) | _dropped_codes(sample)
        if not (codes <= {0, 1} or codes == {1, 2} or codes == {2}):
            raise RidgeError(
                f"The event of {label} must be bool, 0/1 or 1/2, but holds "
                f"{listing(sorted(codes), 4)}. Write the time first, and say which is the "
                "event, as in Surv(time, status == 2)."
            )
        # Other rows than the fit's are read in its coding, where they could be in either.
        if codes == {0} or max(codes) not in status or (codes == {1} and self.event == 2):
            raise RidgeError(f"{label} has no events in the rows used. Check its coding.")
        events = block.row_counts @ (status == max(codes))
        limits.check(events, limits.EVENTS, "events", label, "Give the counts as plain weights.")
        return replace(self, event=int(max(codes)), events=int(events))

    def check_training(self, training: Sample, whole: Sample) -> None:
        if training.rows.head(1).y[:, 1].max() < whole.rows.head(1).y[:, 1].max():
            raise RidgeError("Its training rows have no events.")

    def labels_of(self, y: Floats) -> Floats:
        return y[:, 1]

    def rarer(self, rows: Block) -> float:
        return float(rows.row_counts @ (rows.y[:, 1] == self.event))

    def predicted(self, linear: Floats) -> Floats:
        return LOG.mean(linear)

    def scores(self, rows: Block, linear: Floats, weights: Floats) -> dict[str, Floats]:
        if self.event not in rows.y[:, 1]:
            raise RidgeError("No held-out row has an event, so there is nothing to score.")
        return survival_scores(rows, linear, weights)

    def draw(self, rows: Block, predicted: Floats, blueprint: Blueprint, ax: Any) -> Any:
        from ridgestats.plots.survival import draw_curves

        thirds = np.searchsorted(np.quantile(predicted, [1 / 3, 2 / 3]), predicted)
        parts = (rows.take(np.flatnonzero(thirds == at)) for at in np.unique(thirds))
        curves = [kaplan_meier(part, self.event) for part in parts]
        names = [f"{('Low', 'Middle', 'High')[at]} held-out risk" for at in np.unique(thirds)]
        series = [pd.Series(survival, times) for times, survival in curves]
        return draw_curves(series, names, "Observed survival (Kaplan-Meier)", ax)


def _dropped_codes(sample: Sample) -> set[float]:
    """Whether 1 is an event or a censoring must not depend on which rows are complete."""
    name, frame = _event_column(sample.blueprint), next(sample.source.frames())
    if sample.source.first.keep is None or name is None or name not in frame.positions:
        return set()
    return set(normalised(frame.column(name)).dropna().astype(float).unique().tolist())


def _event_column(blueprint: Blueprint) -> str | None:
    """Its name, if the event is a column as it stands."""
    response = blueprint.expressions[str(blueprint.response)]
    call: Any = response.tree
    given = [*call.args[1:], *(each.value for each in call.keywords if each.arg == "event")]
    return response.variables[columns_in(given[-1])[0]] if given and is_column(given[-1]) else None
