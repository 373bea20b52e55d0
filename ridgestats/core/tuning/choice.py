"""The record of how `lam` was chosen."""

from dataclasses import dataclass

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.factorise.spectrum import Projection
from ridgestats.errors import RidgeError, counted


@dataclass(frozen=True, eq=False)
class Choice:
    """`lams`, `scores` and `se` trace the curve that was searched, if there was one.

    `grid` is the user's own list of candidates. `rule` names the rule as `lam=` does. `cautions`
    are notes that are also warned.
    """

    lam: float
    label: str
    lams: Floats | None = None
    scores: Floats | None = None
    se: Floats | None = None
    score_name: str = ""
    grid: Floats | None = None
    lam_min: float | None = None
    lam_one_se: float | None = None
    notes: tuple[str, ...] = ()
    rule: str = "fixed"
    cautions: tuple[str, ...] = ()

    @property
    def at_edge(self) -> bool:
        if self.lams is None:
            return False
        return len(self.lams) > 1 and self.lam in (self.lams[0], self.lams[-1])


class UndefinedRuleError(RidgeError):
    """A rule has no answer for these data, because of `reason`."""

    def __init__(self, label: str, reason: str, remedy: str) -> None:
        super().__init__(label, reason, remedy)
        self.reason = reason

    def __str__(self) -> str:
        return "{} is undefined: {}{}".format(*self.args)


def require_residual(spectrum: Projection, label: str) -> None:
    if spectrum.distinct.ols_rss == 0:
        remedy = ", so it leaves no residual variance. Use lam='auto', 'loo', 'reml' or 'aicc'."
        raise UndefinedRuleError(label, "least squares fits exactly", remedy)


def best_on_grid(scores: Floats) -> int:
    """The position of the least score; of equal ones, the largest `lam`."""
    return len(scores) - 1 - int(np.argmin(np.nan_to_num(scores[::-1], nan=np.inf, posinf=np.inf)))


def skipped_note(skipped: int) -> tuple[str, ...]:
    if not skipped:
        return ()
    return (
        f"Held-out error leaves out {counted(skipped, 'row')} that the other rows cannot predict, "
        "such as the only row of an unpenalised level.",
    )


def edge_cautions(choice: Choice, limit: str, separated: bool) -> tuple[str, ...]:
    """`limit` says what the coefficients are at an infinite `lam`."""
    if not choice.at_edge:
        return ()
    if choice.lam == np.inf:
        meaning = f"the penalised terms do not improve the score, so their coefficients are {limit}"
    elif choice.lam == 0:
        meaning = "no penalty improves the score, so this is the unpenalised fit"
    elif separated and choice.grid is None:
        meaning = "under separation the score falls without end, so try another rule"
    else:
        meaning = "a better value may lie beyond it, so search a wider grid"
    return (f"{choice.label} chose lam = {choice.lam:g}, at the edge of its range: {meaning}.",)
