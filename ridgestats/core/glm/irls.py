"""Penalised IRLS in canonical coordinates.

There the design is orthonormal under the prior weights and the penalty is diag(lam / d^2), so one
solver serves collinear, rank-deficient and wide data, with at most min(n, p) unknowns.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgestats.arrays import Floats, Mask, divided, row_squares
from ridgestats.core.factorise.svd import TRUSTED_CONDITION
from ridgestats.core.glm.model import Glm
from ridgestats.errors import RidgeError

MOST_STEPS = 200
# Beyond this eta a row's mean is at its limit, so a change in eta counts relative to its size.
FLAT = 40.0
# The largest change in eta at which a fit has converged.
TOLERANCE = 1e-10
# A full Newton step squares its error, so after one this small all that is left is round-off.
ROUND_OFF_STEP = TOLERANCE**0.5
# A step this small barely changes the working weights, so it cannot overshoot.
SAFE_STEP = 0.1
# A row moved much further against its outcome loses its weight, and with it the way back.
LONGEST_SETBACK = 10.0
# A mean that this much more in eta would make impossible is at its limit.
LIMIT_ROOM = 2e-4
# A direction whose worst harm to a row is under this share of its gain is tested for separation.
HARMLESS = 1e-9


class NoFitError(RidgeError):
    """There is no fit at this `lam`, or none that could be found."""


class SeparationError(NoFitError):
    """The deviance falls without limit in a direction that the penalty does not restrain."""


@dataclass(frozen=True, eq=False)
class GlmFit:
    glm: Glm
    lam: float
    theta: Floats
    eta: Floats

    @cached_property
    def deviance(self) -> float:
        return self.glm.deviance(self.eta)

    @cached_property
    def gram(self) -> Floats:
        return self.glm.gram(self.eta)

    @cached_property
    def whitener(self) -> Floats:
        """T with T T' = (G + P)^-1."""
        return _whitener(self.glm, self.lam, self.eta, self.gram)

    @property
    def edf(self) -> float:
        """From the expected information, as the covariance is."""
        glm, whitener = self.glm, self.whitener
        if glm.family.curvature:
            expected = replace(glm, family=replace(glm.family, curvature=None))
            whitener = replace(self, glm=expected).whitener
        return float(whitener.shape[1] - glm.restraint(self.lam) @ row_squares(whitener))

    def summed(self, sums: Callable[["GlmFit"], Floats]) -> Floats:
        """`sums` over all the rows, which here are at hand."""
        return sums(self)

    @property
    def penalty(self) -> float:
        return _penalty(self.glm, self.lam, self.theta)


def fit_glm(glm: Glm, lam: float, theta: Floats, gram: Floats | None = None) -> GlmFit:
    """Newton's method from `theta`, halving any step that does not lower the objective.

    A Gram matrix costs as much as many steps, so the last one (at first a neighbouring fit's
    `gram`) is kept for as long as the steps shrink quickly.
    """
    theta, restraint = theta * glm.active(lam), glm.restraint(lam)
    eta = glm.linear(theta)
    if glm.family.restricted and not np.isfinite(glm.deviance(eta)):
        raise NoFitError(
            f"The {glm.family.link.name} link gives some rows an impossible mean from the start. "
            "Keep the intercept, or use the family's default link."
        )
    whitener = None if gram is None else _whitener(glm, lam, eta, gram)
    previous = np.inf
    for _ in range(MOST_STEPS):
        fresh = whitener is None
        if whitener is None:
            whitener = _whitener(glm, lam, eta, glm.gram(eta))
        step = whitener @ ((glm.pull(eta) - restraint * theta) @ whitener)
        change = glm.coordinates.times(step)
        size = step_size(glm, eta, change)
        if lam in (0, np.inf) and size > SAFE_STEP:
            _check_separation(glm, lam, change, eta - glm.offset)
        length = 1.0 if size <= SAFE_STEP else _step_length(glm, lam, (theta, step), (eta, change))
        while glm.family.restricted and length and not glm.deviance(eta + length * change) < np.inf:
            length /= 2
        theta, eta = theta + length * step, eta + length * change
        # Steps shrink geometrically, so the ratio of the last two foretells the next.
        shrinkage = size / previous
        at_round_off = fresh and size < ROUND_OFF_STEP and shrinkage > 0.5
        foretold = size * shrinkage if 0 < shrinkage < 1 and previous <= SAFE_STEP else size
        if foretold < TOLERANCE or at_round_off:
            check_limit(glm, lam, eta)
            return GlmFit(glm, lam, theta, eta)
        if length < 1 or shrinkage > 1 / 8 or size > 1:
            whitener = None
        previous = size
    raise not_converged(glm, lam, MOST_STEPS)


def check_limit(glm: Glm, lam: float, eta: Floats) -> None:
    """Steps also shrink beside a probability of 1, where the fit is no optimum."""
    if glm.family.restricted and not np.isfinite(glm.deviance(eta + LIMIT_ROOM)):
        raise NoFitError(
            f"The fit did not converge at lam = {lam:g}. With the {glm.family.link.name} link a "
            "mean is at its limit; use another."
        )


def not_converged(glm: Glm, lam: float, steps: int) -> NoFitError:
    cause = "Look for extreme values in the predictors or the offset, or use a larger lam."
    if glm.family.restricted:
        cause = f"With the {glm.family.link.name} link a mean may be at its limit; use another."
    return NoFitError(f"The fit did not converge in {steps} steps at lam = {lam:g}. {cause}")


def step_size(glm: Glm, eta: Floats, change: Floats) -> float:
    sizes = np.abs(change)
    if glm.family.unit:
        return float(np.max(sizes / glm.family.unit(glm.y, eta)))
    if np.abs(eta).max() > FLAT:
        sizes /= np.maximum(np.abs(eta) / FLAT, 1)
    return float(sizes.max())


def _step_length(
    glm: Glm, lam: float, thetas: tuple[Floats, Floats], etas: tuple[Floats, Floats]
) -> float:
    """Halve a step, given as (start, change) of theta and of eta, until the objective falls."""
    eta, change = etas

    def objective(length: float) -> float:
        deviance = glm.deviance(eta + length * change)
        return deviance + _penalty(glm, lam, thetas[0] + length * thetas[1])

    setback = float(np.max(_harm(glm, change) / np.maximum(np.abs(eta), LONGEST_SETBACK)))
    length = 1.0 if glm.family.unit else 1 / max(setback, 1)
    start, size = objective(0), step_size(glm, eta, change)
    while length * size > SAFE_STEP and not objective(length) <= start:
        length /= 2
    return length


def _harm(glm: Glm, change: Floats) -> Floats:
    """How far each row moves in a direction in which its likelihood must in the end fall."""
    escape = glm.family.escape(glm.y)
    return np.where(escape == 0, np.abs(change), -escape * change)


def _check_separation(glm: Glm, lam: float, *directions: Floats) -> None:
    """Raise if the likelihood of no row falls along one of these changes of eta."""
    for change in directions:
        harm, longest = _harm(glm, change), np.abs(change).max()
        if longest <= SAFE_STEP or harm.max() > HARMLESS * longest:
            continue
        # One far outlier looks the same, but then the rows that gain nothing still fix the fit.
        gainless = harm > -1e3 * harm.max()
        if harm.max() <= 0 or _rank(glm, gainless, lam) < _rank(glm, np.full(len(harm), True), lam):
            raise SeparationError("The outcome is perfectly predicted for some rows (separation).")


def _rank(glm: Glm, rows: Mask, lam: float) -> int:
    return int(glm.informed(glm.weights * rows, lam)[0].shape[1])


def _penalty(glm: Glm, lam: float, theta: Floats) -> float:
    return float(glm.restraint(lam) @ theta**2)


def _whitener(glm: Glm, lam: float, eta: Floats, gram: Floats) -> Floats:
    """Directions that neither the rows nor the penalty inform, as in a fold, are left out."""
    active, restraint = glm.active(lam), glm.restraint(lam)
    hessian = (gram + np.diag(restraint))[np.ix_(active, active)]
    unit = divided(1.0, np.sqrt(np.maximum(np.diag(hessian), 0)))
    inverse = _inverse_root(hessian * np.outer(unit, unit))
    if inverse is None:
        from_rows = glm.coordinates.root(glm.working_weights(eta), active)
        root = np.vstack([from_rows, np.diag(restraint[active] ** 0.5)])
        # A direction that is all round-off must not be scaled up to look informed.
        unit = divided(1.0, np.maximum(np.sqrt(row_squares(root.T)), np.linalg.norm(from_rows)))
        _, singular, right = np.linalg.svd(root * unit, full_matrices=False)
        kept = singular > glm.blur * singular.max(initial=0)
        inverse = right[kept].T / singular[kept]
    whitener = np.zeros((len(restraint), inverse.shape[1]))
    whitener[active] = unit[:, None] * inverse
    return whitener


def _inverse_root(hessian: Floats) -> Floats | None:
    """None if the Hessian, which has a unit diagonal, is too ill-conditioned to trust."""
    try:
        lower = np.linalg.cholesky(hessian)
    except np.linalg.LinAlgError:
        return None
    if np.any(np.diag(lower) ** 2 * TRUSTED_CONDITION < 1):
        return None
    return np.asarray(np.linalg.inv(lower).T)
