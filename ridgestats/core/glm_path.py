"""GLM fits along `lam` with warm starts, and the rules that choose among them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ridgestats.arrays import Floats, divided, row_squares
from ridgestats.core import search
from ridgestats.core.factorise import Factorisation, Problem, factorise
from ridgestats.core.irls import Glm, GlmFit, SeparationError, fit_glm
from ridgestats.core.penalty import Penalty
from ridgestats.core.rows import Block, HeldRows
from ridgestats.core.selection import Choice, best_on_grid, skipped_note
from ridgestats.core.solve import Solution
from ridgestats.core.splits import Splits
from ridgestats.errors import RidgeError

# Every point costs a fit, so the scan is coarser than a linear model's: five in two decades.
STEP = 0.9


class Path:
    """Fits of one GLM, each started from the nearest one already made."""

    def __init__(self, glm: Glm) -> None:
        self.glm = glm
        try:
            self._last = self.null = fit_glm(glm, np.inf, glm.start())
        except SeparationError:
            raise SeparationError(
                "The unpenalised terms alone predict the outcome perfectly for some rows "
                "(separation), so no lam gives a finite fit. Check that the response varies, and "
                "penalise any factor that has a level with a single outcome."
            ) from None
        self._thetas: dict[float, Floats] = {}
        self._unpenalised: GlmFit | RidgeError | None = None

    def fit(self, lam: float) -> GlmFit:
        if lam == np.inf:
            return self.null
        if lam == 0:
            return self._fit_unpenalised()
        nearest = min(self._thetas, key=lambda other: abs(np.log(other / lam)), default=None)
        theta = self.null.theta if nearest is None else self._thetas[nearest]
        gram = self._last.gram if nearest == self._last.lam else None
        self._last = fit_glm(self.glm, lam, theta, gram)
        self._thetas[lam] = self._last.theta
        return self._last

    def _fit_unpenalised(self) -> GlmFit:
        if self._unpenalised is None:
            theta = self._thetas[min(self._thetas)] if self._thetas else self.null.theta
            try:
                self._unpenalised = fit_glm(self.glm, 0.0, theta)
            except SeparationError:
                self._unpenalised = SeparationError(
                    "At lam = 0 the predictors give perfect separation of the outcome for some "
                    "rows, so the coefficients are infinite. Use a positive lam."
                )
            except RidgeError as error:
                self._unpenalised = error
        if isinstance(self._unpenalised, RidgeError):
            raise self._unpenalised
        return self._unpenalised

    @property
    def separated(self) -> bool:
        """Whether there is no finite fit at lam = 0, or none that Newton's method can reach."""
        try:
            self._fit_unpenalised()
        except RidgeError:
            return True
        return False

    def along(self, lams: Floats, measure: Callable[[GlmFit], float]) -> Floats:
        """`measure` of each fit, from the largest `lam` down; infinite where there is no fit."""
        values = np.full(len(lams), np.inf)
        for at in np.argsort(-lams):
            if lams[at] > 0 or not self.separated:
                values[at] = measure(self.fit(float(lams[at])))
        return values

    @property
    def costly(self) -> bool:
        """Whether fits are too dear to make more of them than the scan does."""
        return len(self.glm.y) * len(self.glm.precision) > 500_000

    def bounded(self, choice: Choice) -> Choice:
        """Under separation a score can fall without end; stop at the scan's edge, and say so."""
        if choice.grid is not None or choice.lams is None or choice.scores is None:
            return choice
        low = float(self.scan()[1])
        if choice.lam >= low or not self.separated:
            return choice
        inside = choice.lams >= low
        se = None if choice.se is None else choice.se[inside]
        return replace(
            choice, lam=low, lams=choice.lams[inside], scores=choice.scores[inside], se=se
        )

    def range(self, margin: float) -> tuple[float, float]:
        """As for a linear model, from the spectrum under the null model's working weights."""
        glm = self.glm
        penalised = glm.precision > 0
        if not penalised.any():
            return 1 / margin, margin
        squares = np.diag(self.null.gram)[penalised] / glm.precision[penalised]
        # Scaled coefficients of order 1 call for a lam of order 1 per unit of the mean weight.
        typical = np.median(1 / glm.precision[penalised]) / glm.weights.sum()
        return float(min(squares.min() / margin, typical / 10)), float(squares.max() * margin)

    def scan(self) -> Floats:
        low, high = self.range(30)
        count = max(int(np.log(high / low) / STEP) + 2, search.NODES)
        return np.concatenate([[0], np.geomspace(low, high, count), [np.inf]])


def approximate_leave_one_out(fit: GlmFit) -> tuple[float, int]:
    """Mean deviance after one Newton step towards each row's deletion, and the rows skipped."""
    glm, eta = fit.glm, fit.eta
    reach = glm.weights * glm.coordinates.squared_lengths(fit.whitener)
    gap = 1 - reach * glm.family.variance(eta)
    scored = gap > 1e-10
    if not scored.all():
        free = np.eye(len(fit.theta))[:, glm.precision == 0]
        if np.any(glm.weights[~scored] * glm.coordinates.squared_lengths(free)[~scored] < 1 - 1e-9):
            return np.inf, 0
    moved = eta - reach * glm.family.resid(glm.y, eta) / np.where(scored, gap, np.inf)
    losses = (glm.weights * glm.family.deviance(glm.y, moved))[scored]
    return float(losses.mean()) if len(losses) else np.nan, int(np.count_nonzero(~scored))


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
            lambda at: path.along(at, criterion.measure), path.scan(), path.costly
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


def prior_problem(block: Block, penalty: Penalty) -> Problem:
    """The design alone, under the prior weights: it sets the scales and the coordinates."""
    problem = factorise(HeldRows(_design_only(block, block.weights)), penalty)
    return replace(problem, rows=HeldRows(block))


def coefficients_of(prior: Factorisation, theta: Floats) -> Floats:
    """The coefficients of the shifted columns, (p, L), from canonical ones, (M + r, L)."""
    free, directions = prior.spectrum.free_count, prior.directions
    scaled = directions.right @ (theta[free:] / prior.spectrum.singular[:, None])
    return directions.coefficients(theta[:free], scaled)


def working_fit(prior: Factorisation, block: Block, fit: GlmFit) -> tuple[Factorisation, Solution]:
    """The design under the final working weights and the prior scales, which gives A and edf."""
    weights = np.maximum(fit.glm.weights * fit.glm.family.variance(fit.eta), 1e-200)
    rows, scale = HeldRows(_design_only(block, weights)), prior.directions.inverse_scale
    working = factorise(rows, prior.penalty, scale=scale).factorisation
    shifted = coefficients_of(prior, fit.theta[:, None])[:, 0]
    params = prior.unshifted(shifted)
    shifted[0] += (working.shift - prior.shift)[:-1] @ shifted
    return replace(working, stats=prior.stats), Solution(fit.lam, params, shifted)


def _design_only(block: Block, weights: Floats | None) -> Block:
    return replace(block, y=np.zeros(len(block)), offset=None, weights=weights)
