"""A rule for `lam`, with what it needs of the design before and after the factorisation."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ridgestats.core.rows.moments import FoldOf
from ridgestats.core.tuning.choice import Choice
from ridgestats.core.tuning.path import HasSpectrum, Path
from ridgestats.core.tuning.rules import Rule
from ridgestats.models.design import Design
from ridgestats.progress import tracked
from ridgestats.state.spec import PenaltyGroups


@dataclass(frozen=True, eq=False)
class Tuned:
    path: Path
    choice: Choice
    groups: PenaltyGroups | None = None


class Tuner:
    """`labels` maps each role to a column name or a label for each row, as a covariance's does."""

    gives_one_lam = True

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.labels: dict[str, Any] = {}

    def fold_of(self, design: Design) -> FoldOf | None:
        """The folds whose sums the factorising pass should keep apart, if any."""
        return None

    def tune(self, path: Path, design: Design) -> Tuned:
        return Tuned(path, self.rule(path))

    def tune_each(self, whole: HasSpectrum, design: Design) -> Iterator[Tuned]:
        """For a path with several responses."""
        return (self.tune(path, design) for path in tracked(whole.each_response(), "responses"))


class GivenTuner(Tuner):
    """A fixed `lam` for each response, or one for them all."""

    def __init__(self, lams: list[float]) -> None:
        self._choices = [Choice(lam, "fixed") for lam in lams]
        super().__init__(Rule("fixed", Path, lambda path: self._choices[0], aimed=True))

    def tune_each(self, whole: HasSpectrum, design: Design) -> Iterator[Tuned]:
        return map(Tuned, whole.each_response(), itertools.cycle(self._choices))
