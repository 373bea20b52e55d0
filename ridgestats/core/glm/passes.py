"""GLM fits of rows that are not in memory: each step of Newton's method is one pass."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgestats.arrays import Floats, row_squares
from ridgestats.core.factorise.factorised import FactorisedData
from ridgestats.core.glm.families import Family
from ridgestats.core.glm.model import Coordinates, Glm
from ridgestats.core.newton.fits import WarmFits
from ridgestats.core.newton.likelihood import precision_of
from ridgestats.core.newton.solver import Fit, NoFitError
from ridgestats.core.rows.blocks import SLICE_ROWS, Block, Rows, added, sweep
from ridgestats.core.tuning import search

MOST_PASSES = 40
# A step this small squares to round-off, so it is taken without another pass.
LAST_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class _Parts:
    """Makes a `Glm` of any block."""

    shift: Floats
    rotation: Floats
    precision: Floats
    family: Family
    blur: float

    def __call__(self, block: Block) -> Glm:
        coordinates = Coordinates(block.shifted(self.shift), self.rotation)
        return Glm.at(coordinates, block, self.precision, self.family, self.blur)


@dataclass(frozen=True, eq=False)
class PassFit(Fit[Glm]):
    """Its `model` and `eta` are those of the first rows alone, and its sums are of all."""

    rows: Rows
    parts: _Parts
    sums: tuple[Floats, ...]

    @cached_property
    def deviance(self) -> float:
        return float(self.sums[0])

    @cached_property
    def gram(self) -> Floats:
        return self.sums[2]

    @cached_property
    def whitener(self) -> Floats:
        return _whitener(self.model, self.lam, self.gram)

    @property
    def edf(self) -> float:
        whitener = _whitener(self.model, self.lam, self.sums[3])
        return float(whitener.shape[1] - self.model.restraint(self.lam) @ row_squares(whitener))

    def summed(self, sums: Callable[[Fit[Glm]], Floats]) -> Floats:
        # Names of their own, so that a scheduler ships no more than it needs.
        parts, lam, theta, whitener = self.parts, self.lam, self.theta, self.whitener

        def summarise(block: Block) -> Floats:
            glm = parts(block)
            part = Fit(glm, lam, theta, glm.linear(theta))
            vars(part)["whitener"] = whitener
            return sums(part)

        return sweep(self.rows, summarise, operator.add, 8 * SLICE_ROWS)


class PassFits(WarmFits[Glm]):
    traced = 12

    def __init__(self, data: FactorisedData, family: Family) -> None:
        self._data = data
        self._parts = _Parts(
            data.shift, data.rotation, precision_of(data), family, data.design.map.null_share
        )
        super().__init__(self._parts(data.rows.head(1).take(slice(SLICE_ROWS))))

    @property
    def weight(self) -> float:
        return self._data.design.stats.weight

    @property
    def refine(self) -> search.Refine:
        return "steps"

    @property
    def separated(self) -> bool:
        """Finding out would take many passes."""
        return False

    def try_fit(self, lam: float) -> Fit[Glm] | None:
        return super().try_fit(lam) if lam else None

    def _start(self) -> Floats:
        rows, parts = self._data.rows, self._parts
        mean = (
            rows.reduce(lambda block: float(block.row_weights @ block.y), operator.add)
            / self.weight
        )
        return sweep(rows, lambda block: parts(block).start(mean), operator.add, 8 * SLICE_ROWS)

    def _solve(self, lam: float, theta: Floats, gram: Floats | None = None) -> Fit[Glm]:
        theta = theta * self.model.active(lam)
        best, step, is_full = None, np.zeros_like(theta), False
        for _ in range(MOST_PASSES):
            fit, size = self._at(lam, theta + step, step)
            value = fit.deviance + fit.penalty
            if best is not None and not (value <= best or (size < 1e-3 and value < np.inf)):
                step, is_full = step / 2, False
                continue
            theta, best = fit.theta, value
            following = fit.whitener @ (
                (fit.sums[1] - self.model.restraint(lam) * theta) @ fit.whitener
            )
            # The step just taken has a known size, and the next is smaller in proportion.
            if is_full and size * np.linalg.norm(following) <= LAST_STEP * np.linalg.norm(step):
                return replace(fit, theta=theta + following)
            step, is_full = following, True
        raise NoFitError(
            f"The fit did not converge in {MOST_PASSES} passes at lam = {lam:g}. Look for "
            "separation, or for extreme values in the predictors, or use a larger lam."
        )

    def _at(self, lam: float, theta: Floats, step: Floats) -> tuple[PassFit, float]:
        """The fit at `theta`, and the size of the `step` that led there."""
        parts = self._parts

        def summarise(block: Block) -> tuple[tuple[Floats, ...], float]:
            glm = parts(block)
            eta, family = glm.linear(theta), glm.family
            with np.errstate(all="ignore"):
                gram = expected = glm.gram(eta)
                if family.curvature:
                    expected = glm.coordinates.gram(glm.weights * family.information(eta))
                sums = np.array(glm.deviance(eta)), glm.pull(eta), gram, expected
            return sums, glm.step_size(eta, glm.coordinates.times(step))

        sums, size = sweep(
            self._data.rows,
            summarise,
            lambda a, b: (added(a[0], b[0]), max(a[1], b[1])),
            8 * SLICE_ROWS,
        )
        return PassFit(
            self.model, lam, theta, self.model.linear(theta), self._data.rows, parts, sums
        ), size


def _whitener(glm: Glm, lam: float, gram: Floats) -> Floats:
    active = glm.active(lam)
    whitener = np.zeros((len(active), active.sum()))
    try:
        lower = np.linalg.cholesky((gram + np.diag(glm.restraint(lam)))[np.ix_(active, active)])
    except np.linalg.LinAlgError:
        raise NoFitError(
            f"The fit did not converge at lam = {lam:g}: some rows' outcomes are predicted "
            "perfectly (separation). Penalise more."
        ) from None
    whitener[active] = np.linalg.inv(lower).T
    return whitener
