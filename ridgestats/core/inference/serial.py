"""For rows in time order: Newey and West's covariance, and a test of serial noise."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from ridgestats.arrays import Floats
from ridgestats.core.inference.covariance_types import Meat
from ridgestats.core.inference.sandwich import RowScores, Scores, Textbook
from ridgestats.core.inference.working_model import WorkingModel
from ridgestats.errors import RidgeError

# The test of serial noise: how many lags of the residuals it takes, and its level.
TESTED_LAGS, SERIAL_LEVEL = 2, 0.01


class _Stretch(NamedTuple):
    """The meat of some rows by themselves, and the scores at their ends that reach other rows."""

    matrix: Floats
    head: Floats
    tail: Floats


class NeweyWest(Textbook):
    name = "HAC"
    assumes_independence = False
    instead = "rs.HAC()"

    def __init__(self, lags: int = 0) -> None:
        self.lags, self.settings = lags, {"lags": lags}

    def units(self, count: float, df: float) -> tuple[float, str]:
        return count // (self.lags + 1), "separate stretches of rows"

    def check_sizes(self, rows: int, groups: Mapping[str, int]) -> None:
        if self.lags >= rows:
            raise RidgeError(
                f"rs.HAC({self.lags}) reaches beyond the {rows:,} rows. Use far fewer lags, such "
                f"as {max(round(0.75 * rows ** (1 / 3)), 1)}."
            )

    def meat(self, scores: Scores) -> Meat:
        lags = self.lags

        def summarise(rows: RowScores) -> _Stretch:
            row_scores = rows.basis * rows.resid
            # Each copy of a row beyond a window's length adds one window that holds it alone.
            copies = np.minimum(rows.counts, lags + 1)
            more = rows.counts > copies
            inner = row_scores[more] * np.sqrt((rows.counts - copies)[more, None] * (lags + 1))
            row_scores = np.repeat(row_scores, copies.astype(int), axis=0)
            return _Stretch(
                _bartlett(row_scores, lags) + inner.T @ inner,
                row_scores[:lags],
                _last(row_scores, lags),
            )

        def merge(left: _Stretch, right: _Stretch) -> _Stretch:
            across = _bartlett(np.vstack([left.tail, right.head]), lags)
            across -= _bartlett(left.tail, lags) + _bartlett(right.head, lags)
            head, tail = np.vstack([left.head, right.head]), np.vstack([left.tail, right.tail])
            return _Stretch(left.matrix + right.matrix + across, head[:lags], _last(tail, lags))

        return Meat(scores.reduce(summarise, merge).matrix, scores.df)


def _last(rows: Floats, count: int) -> Floats:
    return rows[max(len(rows) - count, 0) :]


def _bartlett(scores: Floats, lags: int) -> Floats:
    """Two rows k apart share lags + 1 - k windows, so the windows' sums give Bartlett's weights."""
    totals = np.cumsum(np.pad(scores, [(lags + 1, lags), (0, 0)]), axis=0)
    windows = totals[lags + 1 :] - totals[: -lags - 1]
    return np.asarray(windows.T @ windows / (lags + 1))


def has_serial_noise(model: WorkingModel) -> bool:
    """By Breusch and Godfrey's test, in Wooldridge's (1991) form for uneven noise.

    The lags are within the groups of the role "series", if there is one.
    """
    rows = model.all_rows()
    resid, series = rows.residuals, rows.groups.get("series", np.zeros(len(rows.scores)))
    order = np.argsort(series, kind="stable")
    lags = np.zeros((*resid.shape, TESTED_LAGS))
    for lag in range(1, TESTED_LAGS + 1):
        later, earlier = order[lag:], order[:-lag]
        lags[later, :, lag - 1] = resid[earlier] * (series[later] == series[earlier])[:, None]
    fitted = model.kept[:, None] * np.tensordot(rows.roots, lags, ([0, 1], [0, 1]))
    scores = np.einsum("ic,icl->il", resid, lags - rows.roots @ fitted)
    statistic = scores.sum(axis=0) @ np.linalg.lstsq(scores, np.ones(len(scores)), rcond=None)[0]
    return bool(special.chdtrc(TESTED_LAGS, statistic) < SERIAL_LEVEL)
