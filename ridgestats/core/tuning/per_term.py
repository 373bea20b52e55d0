"""One `lam` for each group of columns, by REML.

With theta_g = 1 / lam_g and R = diag(d) V', the canonical scores c have covariance sigma^2 S, where
S = I + sum_g theta_g R_g R_g'. REML minimises m log(ols_rss + c'S^-1 c) + log det S. Everything is
r by r, for tall and for wide data, so an iteration costs no pass over the rows, and theta_g = 0
drops a group without dividing by anything.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from ridgestats.arrays import Floats, Ints, divided, row_squares
from ridgestats.core.factorise.coefficient_map import MOST_NULL
from ridgestats.core.factorise.decompose import best_svd
from ridgestats.core.factorise.factorised import FactorisedData, FactorisedDesign, Response
from ridgestats.core.factorise.spectrum import Projection
from ridgestats.core.factorise.svd import TRUSTED_CONDITION, Svd, quick_triangle_of, triangle_of
from ridgestats.core.tuning.criteria import reml_lam
from ridgestats.errors import RidgeError
from ridgestats.progress import Progress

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


class GroupReml:
    """`roots` has each group's R', (k, r). Each evaluation advances the `progress`."""

    def __init__(
        self, spectrum: Projection, roots: list[Floats], progress: Progress | None = None
    ) -> None:
        self._spectrum, self._root, self._progress = spectrum, np.vstack(roots), progress
        self._members = np.repeat(np.eye(len(roots)), [len(root) for root in roots], axis=1)
        self._last: tuple[bytes, _Point] | None = None

    def at(self, logs: Floats) -> _Point:
        if self._last is None or self._last[0] != logs.tobytes():
            self._last = logs.tobytes(), self._evaluate(logs)
            if self._progress:
                self._progress.advance()
        return self._last[1]

    def whitened(self, logs: Floats, columns: Floats) -> Floats:
        """S^-1/2 @ `columns`."""
        return np.asarray(linalg.solve_triangular(self._roots(logs)[1], columns, trans="T"))

    def _roots(self, logs: Floats) -> tuple[Floats, Floats]:
        """Of S - I, and of S."""
        scaled = self._root * np.exp(logs @ self._members / 2)[:, None]
        both = np.vstack([scaled, np.eye(self._spectrum.rank)])
        return scaled, quick_triangle_of(both, TRUSTED_CONDITION)

    def _evaluate(self, logs: Floats) -> _Point:
        spectrum, members = self._spectrum, self._members
        df, (scaled, triangle) = spectrum.null_df, self._roots(logs)
        solved = linalg.solve_triangular(
            triangle, np.column_stack([scaled.T, spectrum.scores]), trans="T"
        )
        white, scores = solved[:, :-1], solved[:, -1]
        total = spectrum.ols_rss + scores @ scores
        links, term_scores = white.T @ white, scores @ white
        edf, penalties = members @ np.diag(links), members @ term_scores**2 / total
        gradient = edf - df * penalties
        crossed = (members * term_scores) @ links @ (members * term_scores).T / total
        hessian = np.diag(gradient) - members @ links**2 @ members.T
        hessian += df * (2 * crossed - np.outer(penalties, penalties))
        fit = np.log1p(scores @ scores / spectrum.ols_rss) if spectrum.ols_rss else np.log(total)
        value = df * fit + 2 * np.log(np.abs(np.diag(triangle))).sum()
        return _Point(float(value), gradient, hessian, edf)


def group_penalties(data: FactorisedData, groups: Ints) -> tuple[Floats, bool]:
    """Each group's `lam`, and whether the search converged. `groups` labels the q columns."""
    spectrum, count = data.spectrum, int(groups.max()) + 1
    if not spectrum.scores.any():
        return np.full(count, np.inf), True
    if spectrum.ols_rss == 0 and spectrum.distinct.ols_df:
        raise RidgeError(
            "PerTerm is undefined: least squares fits these data exactly with rows to spare, so "
            "REML falls without limit. Give lam as a number."
        )
    root = data.design.map.right * spectrum.singular
    parts = list(roots_of_groups(root, groups).values())
    common = reml_lam(spectrum)
    common = common if 0 < common < np.inf else float(np.median(spectrum.singular**2))
    with Progress("REML steps") as progress:
        reml = GroupReml(spectrum.distinct, parts, progress)
        logs = group_variances(reml, np.full(count, -np.log(common)), AIMED_GRADIENT)
        point = reml.at(logs)
    lams = np.where(point.edf < DROPPED_EDF, np.inf, np.exp(-logs))
    return lams, bool(np.abs(point.gradient).max() < ACCEPTED_GRADIENT)


def roots_of_groups(root: Floats, groups: Ints) -> dict[int, Floats]:
    """Each group's rows of the `root`, (q, r). One with more than r needs only their triangle."""
    parts = {group: root[groups == group] for group in np.unique(groups).tolist()}
    rank = root.shape[1]
    return {at: triangle_of(part) if len(part) > rank else part for at, part in parts.items()}


def group_variances(reml: GroupReml, logs: Floats, aim: float) -> Floats:
    """Each log(theta), sought from these until the gradient is within the `aim`."""
    from scipy.optimize import minimize

    for _ in range(WARM_UP_STEPS):
        # The fixed point lam_g <- sigma^2 edf_g / |s b|_g^2, damped so that no group is lost early.
        point = reml.at(logs)
        if np.abs(point.gradient).max() < 10 * aim:
            break
        ratio = divided(point.edf - point.gradient, point.edf, 1.0)
        logs = logs + np.log(np.clip(ratio, np.where(point.edf < 0.05, 1, 0.3), 100))
    found = minimize(
        lambda at: reml.at(at).value,
        logs,
        method="trust-exact",
        jac=lambda at: reml.at(at).gradient,
        hess=lambda at: reml.at(at).hessian,
        options={"gtol": aim, "max_trust_radius": 5.0, "maxiter": 500},
    )
    return np.asarray(found.x)


def with_multipliers(data: FactorisedData, multipliers: Floats) -> FactorisedData:
    """The same data with each penalised column's factor multiplied, without a pass over them."""
    design, free = data.design, data.design.spectrum.free_count
    shrink = 1 / np.sqrt(multipliers)
    root = (design.map.right * design.spectrum.singular).T * shrink
    noise = min(design.map.error, MOST_NULL) * np.sqrt(row_squares(root.T))
    svd = best_svd(root, noise, design.spectrum.rank)
    penalty_factors = design.penalty.factors.copy()
    penalty_factors[design.map.penalised] *= multipliers
    design = FactorisedDesign(
        replace(design.penalty, factors=penalty_factors),
        design.stats,
        replace(design.spectrum, singular=svd.singular),
        design.map.rescaled(shrink, svd.right),
    )
    before = None if data.canonical is None else data.canonical[:, free:]
    responses = tuple(_rotated(response, svd, before) for response in data.responses)
    canonical = data.canonical
    if canonical is not None:
        canonical = np.column_stack([canonical[:, :free], canonical[:, free:] @ svd.left])
    return FactorisedData(design, data.held_rows, responses, canonical, data.refinable)


def _rotated(response: Response, svd: Svd, penalised: Floats | None) -> Response:
    """`penalised` is F as it was, if the rows were decomposed."""
    spectrum, resid = response.spectrum, response.resid
    scores = spectrum.scores @ svd.left
    lost = spectrum.scores - svd.left @ scores
    if len(scores) == spectrum.rank:
        lost[:] = 0  # It is round-off.
    ols_rss = spectrum.ols_rss + float(lost @ lost)
    spectrum = replace(spectrum, singular=svd.singular, scores=scores, ols_rss=ols_rss)
    if penalised is not None and resid is not None:
        resid = resid + penalised @ lost
    return replace(response, spectrum=spectrum, resid=resid)
