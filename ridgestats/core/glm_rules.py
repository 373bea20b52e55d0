"""The statistics of a GLM fit, and the rules that choose its `lam`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ridgestats.arrays import Floats, Ints, divided, row_squares
from ridgestats.core import search
from ridgestats.core.glm_path import Path
from ridgestats.core.irls import Glm, GlmFit, SeparationError
from ridgestats.core.rows import Block
from ridgestats.core.selection import Choice, best_on_grid, skipped_note
from ridgestats.core.splits import Splits
from ridgestats.errors import RidgeError


def approximate_leave_one_out(fit: GlmFit) -> tuple[float, int]:
    """Mean deviance after one Newton step towards each row's deletion, and the rows skipped."""
    glm, eta = fit.glm, fit.eta
    reach = glm.weights * glm.coordinates.squared_lengths(fit.whitener)
    gap = 1 - reach * glm.family.variance(eta)
    shift, scored = divided(reach * glm.family.resid(glm.y, eta), gap), gap > 1e-8
    if not scored.all():
        near = np.flatnonzero(~scored)
        shift[near] = _limiting_shift(fit, near)
        scored = ~np.isnan(shift)
    moved = eta - shift
    losses = (glm.weights * glm.family.deviance(glm.y, moved))[scored]
    return float(losses.mean()) if len(losses) else np.nan, int(np.count_nonzero(~scored))


def _limiting_shift(fit: GlmFit, near: Ints) -> Floats:
    """For rows of leverage one, with `lam` cancelled; NaN if the free columns alone fit a row.

    There e and 1 - h are in proportion to x'G^-1 P b and x'G^-1 P A x.
    """
    glm = fit.glm
    rows = glm.coordinates.take(near).times(np.eye(len(fit.theta)))
    on_free = glm.weights[near] * row_squares(rows[:, glm.precision == 0])
    pulls = np.linalg.lstsq(fit.gram, rows.T, rcond=None)[0].T * glm.precision
    reaches = rows @ fit.whitener @ fit.whitener.T
    shift = np.sum(reaches * rows, axis=1) * divided(
        pulls @ fit.theta, np.sum(pulls * reaches, axis=1)
    )
    return np.where(on_free > 1 - 1e-9, np.nan, shift)


def log_likelihood(fit: GlmFit) -> float:
    return float(fit.glm.weights @ fit.glm.family.saturated(fit.glm.y)) - fit.deviance / 2


def statistics(fit: GlmFit) -> dict[str, float]:
    glm, eta = fit.glm, fit.eta
    pearson = divided(glm.family.resid(glm.y, eta) ** 2, glm.family.variance(eta))
    return {
        "deviance": fit.deviance,
        "pearson_chi2": float(glm.weights @ pearson),
        "llf": log_likelihood(fit),
        "loo": approximate_leave_one_out(fit)[0],
    }


def _reml(fit: GlmFit) -> float:
    """Laplace's approximation: deviance + b'Pb + log det(G + P) - log pdet(P)."""
    precision = fit.glm.precision
    if fit.lam == 0:
        return np.inf
    unit = np.ones(len(precision))
    unit[precision > 0] = (fit.lam * precision[precision > 0]) ** -0.5
    hessian = fit.gram * np.outer(unit, unit) + np.diag(precision > 0)
    return fit.deviance + fit.penalty + float(np.linalg.slogdet(hessian)[1])


@dataclass(frozen=True)
class GlmCriterion:
    label: str
    score_name: str
    measure: Callable[[GlmFit], float]


CRITERIA = {
    "loo": GlmCriterion(
        "LOO", "Leave-one-out mean deviance", lambda fit: approximate_leave_one_out(fit)[0]
    ),
    "aic": GlmCriterion("AIC", "AIC", lambda fit: 2 * fit.edf - 2 * log_likelihood(fit)),
    "reml": GlmCriterion("REML", "REML", _reml),
}


def choose(path: Path, name: str, grid: Floats | None = None) -> Choice:
    criterion = CRITERIA[name]
    if grid is not None:
        scores = path.along(grid, criterion.measure)
        lam, lams, rule = float(grid[best_on_grid(scores)]), grid, f"{criterion.label} on a grid"
    else:
        best = search.minimise(
            lambda at: path.along(at, criterion.measure), path.scan(), path.refine
        )
        lam, lams, scores, rule = best.lam, best.lams, best.scores, criterion.label
    notes = skipped_note(approximate_leave_one_out(path.null)[1]) if name == "loo" else ()
    return Choice(lam, rule, lams, scores, score_name=criterion.score_name, grid=grid, notes=notes)


class GlmFolds:
    """Each fold's held-out deviance, from its own path. Training rows are taken afresh per call."""

    def __init__(self, glm: Glm, block: Block, splits: Splits) -> None:
        self._glm = glm
        free = np.eye(len(glm.precision))[:, glm.precision == 0]
        self._pairs = []
        for train, test in splits.pairs(block):
            seen = glm.coordinates.take(train).times(free)
            values, vectors = np.linalg.eigh(seen.T @ (seen * glm.weights[train, None]))
            rows = glm.coordinates.take(test).times(free)
            unseen = row_squares(rows @ vectors[:, values < 1e-10]) > 1e-12 * row_squares(rows)
            self._pairs.append((train, test[~unseen]))
        self.counts = np.array([len(test) for _, test in self._pairs], dtype=float)

    def errors(self, lams: Floats) -> Floats:
        errors = []
        for train, test in self._pairs:
            try:
                path = Path(self._glm.take(train))
            except SeparationError as error:
                raise RidgeError(
                    f"In the training rows of a fold: {error} Or use lam='loo'."
                ) from None
            errors.append(path.along(lams, partial(_deviance_on, self._glm.take(test))))
        return np.array(errors)


def _deviance_on(rows: Glm, fit: GlmFit) -> float:
    return rows.deviance(rows.linear(fit.theta))
