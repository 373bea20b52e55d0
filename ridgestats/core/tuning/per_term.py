"""One `lam` for each group of columns, by REML.

With theta_g = 1 / lam_g and R = diag(d) V', the canonical scores c have covariance sigma^2 S, where
S = I + sum_g theta_g R_g R_g'. REML minimises (n - M) log(floor + c'S^-1 c) + log det S. Everything
is r by r, for tall and for wide data, so an iteration costs no pass over the rows, and theta_g = 0
drops a group without dividing by anything.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from ridgestats.arrays import Floats, Ints, divided, row_squares
from ridgestats.core.factorise.routes import Factorisation, Problem
from ridgestats.core.factorise.spectrum import MOST_NULL
from ridgestats.core.factorise.svd import revealing_svd, triangle_of
from ridgestats.core.tuning.rules import by_criterion
from ridgestats.errors import RidgeError

# A group with less edf than this has an infinite optimum, to the precision of the search.
DROPPED_EDF = 1e-5
WARM_UP_STEPS = 8
# REML's gradient is in degrees of freedom, whatever the units: the search's aim, and what will do.
AIMED_GRADIENT, ACCEPTED_GRADIENT = 1e-8, 1e-3


@dataclass(frozen=True, eq=False)
class _Point:
    """REML and its derivatives with respect to log(theta), with each group's edf."""

    value: float
    gradient: Floats
    hessian: Floats
    edf: Floats


class _Reml:
    def __init__(self, known: Factorisation, groups: Ints) -> None:
        self._spectrum = spectrum = known.spectrum.distinct
        root = known.directions.right * spectrum.singular
        parts = [root[groups == group] for group in range(groups.max() + 1)]
        # A group with more columns than r needs only a root of its kernel.
        parts = [triangle_of(p) if len(p) > spectrum.rank else p for p in parts]
        self._root = np.vstack(parts)
        self._members = np.repeat(np.eye(len(parts)), [len(part) for part in parts], axis=1)
        self._last: tuple[bytes, _Point] | None = None

    def at(self, logs: Floats) -> _Point:
        if self._last is None or self._last[0] != logs.tobytes():
            self._last = logs.tobytes(), self._evaluate(np.exp(logs))
        return self._last[1]

    def _evaluate(self, theta: Floats) -> _Point:
        spectrum, members = self._spectrum, self._members
        df = spectrum.null_df
        scaled = self._root * np.sqrt(theta @ members)[:, None]
        triangle = triangle_of(np.vstack([scaled, np.eye(spectrum.rank)]))
        solved = linalg.solve_triangular(
            triangle, np.column_stack([scaled.T, spectrum.scores]), trans="T"
        )
        white, scores = solved[:, :-1], solved[:, -1]
        total = spectrum.floor + scores @ scores
        links, pulls = white.T @ white, scores @ white
        edf, penalties = members @ np.diag(links), members @ pulls**2 / total
        gradient = edf - df * penalties
        crossed = (members * pulls) @ links @ (members * pulls).T / total
        hessian = np.diag(gradient) - members @ links**2 @ members.T
        hessian += df * (2 * crossed - np.outer(penalties, penalties))
        fit = np.log1p(scores @ scores / spectrum.floor) if spectrum.floor else np.log(total)
        value = df * fit + 2 * np.log(np.abs(np.diag(triangle))).sum()
        return _Point(float(value), gradient, hessian, edf)


def group_penalties(problem: Problem, groups: Ints) -> tuple[Floats, bool]:
    """Each group's `lam`, and whether the search converged. `groups` labels the q columns."""
    from scipy.optimize import minimize

    known, spectrum, count = problem.factorisation, problem.spectrum, int(groups.max()) + 1
    if not spectrum.scores.any():
        return np.full(count, np.inf), True
    if spectrum.floor == 0 and spectrum.distinct.spare:
        raise RidgeError(
            "PerTerm is undefined: least squares fits these data exactly with rows to spare, so "
            "REML falls without limit. Give lam as a number."
        )
    reml = _Reml(known, groups)
    common = by_criterion("reml", problem).lam
    common = common if 0 < common < np.inf else float(np.median(spectrum.singular**2))
    logs = np.full(count, -np.log(common))
    for _ in range(WARM_UP_STEPS):
        # The fixed point lam_g <- sigma^2 edf_g / |s b|_g^2, damped so that no group is lost early.
        point = reml.at(logs)
        ratio = divided(point.edf - point.gradient, point.edf, 1.0)
        logs = logs + np.log(np.clip(ratio, np.where(point.edf < 0.05, 1, 0.3), 100))
    found = minimize(
        lambda at: reml.at(at).value,
        logs,
        method="trust-exact",
        jac=lambda at: reml.at(at).gradient,
        hess=lambda at: reml.at(at).hessian,
        options={"gtol": AIMED_GRADIENT, "max_trust_radius": 5.0, "maxiter": 500},
    )
    point = reml.at(found.x)
    lams = np.where(point.edf < DROPPED_EDF, np.inf, np.exp(-found.x))
    return lams, bool(np.abs(point.gradient).max() < ACCEPTED_GRADIENT)


def with_multipliers(problem: Problem, multipliers: Floats) -> Problem:
    """The same data with each penalised column's factor multiplied, without a pass over them."""
    known = problem.factorisation
    spectrum, directions, free = known.spectrum, known.directions, known.spectrum.free_count
    shrink = 1 / np.sqrt(multipliers)
    root = (directions.right * spectrum.singular).T * shrink
    noise = min(directions.error, MOST_NULL) * np.sqrt(row_squares(root.T))
    svd = revealing_svd(root, noise, spectrum.rank)
    scores = spectrum.scores @ svd.left
    lost = (spectrum.scores - svd.left @ scores) * (len(scores) < spectrum.rank)
    factors = known.penalty.factors.copy()
    factors[directions.penalised] *= multipliers
    rescaled = replace(
        known,
        penalty=replace(known.penalty, factors=factors),
        spectrum=replace(
            spectrum,
            singular=svd.singular,
            scores=scores,
            floor=spectrum.floor + float(lost @ lost),
        ),
        directions=replace(
            directions, inverse_scale=directions.inverse_scale * shrink, right=svd.right
        ),
    )
    canonical = problem.canonical
    if canonical is not None:
        penalised, resid = canonical[:, free:-1], canonical[:, -1]
        canonical = np.column_stack(
            [canonical[:, :free], penalised @ svd.left, resid + penalised @ lost]
        )
    return Problem(rescaled, problem.rows, canonical, problem.refinable)
