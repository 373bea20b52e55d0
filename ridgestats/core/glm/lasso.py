"""The lasso and elastic net for a GLM: each Newton step is a linear elastic net.

That is the method of Friedman, Hastie and Tibshirani (2010). The penalty acts on beta, the scaled
coefficients of the penalised columns, and the likelihood on theta, the canonical coefficients.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgestats.arrays import Floats
from ridgestats.core.factorise.solution import Solution, Statistics
from ridgestats.core.glm.likelihood import Glm
from ridgestats.core.glm.model import GlmModel
from ridgestats.core.linear.lasso import DEPENDENT, ElasticNet, on_working_set
from ridgestats.core.newton.fits import FoldFits, WarmFits
from ridgestats.core.newton.solver import Fit, Step, cholesky_roots, descend
from ridgestats.core.rows.splits import Splits
from ridgestats.core.tuning.path import FactorisedPath, FoldErrors, TraceValues
from ridgestats.core.tuning.search import Choice, NoFitError
from ridgestats.progress import tracked

# A step this small squares to less than the linear solver's check of optimality can see.
LAST_STEP = 3e-5
# On the way down to a given `lam`, a fit is made at one in so many of the scan's values.
APPROACH_STRIDE = 6


@dataclass(frozen=True, eq=False)
class _NetFit(Fit[Glm]):
    """A fit under the elastic net's penalty."""

    # The scaled coefficients.
    beta: Floats
    # The sum that `lam` multiplies.
    size: float

    @property
    def penalty(self) -> float:
        """The elastic net's part of the objective: `lam` times the coefficients' `size`."""
        return self.lam * self.size


@dataclass(frozen=True, eq=False)
class _Net:
    """The elastic net's penalty on a design, and Newton's method under it.

    The penalised part of theta is `singular` * (beta @ `right`).
    """

    # The design's singular values, (r,).
    singular: Floats
    # Its right singular vectors, (q, r).
    right: Floats
    # Each penalised column's factor, (q,).
    penalty_factors: Floats
    # The share of the penalty that is L1.
    l1_share: float

    def linearised(self, fit: Fit[Glm]) -> tuple[ElasticNet, Callable[[Floats], Floats]]:
        """The objective to second order about a `fit`, and the function from its beta to theta.

        That is a linear elastic net, in which the free columns have been solved for.
        """
        free = len(fit.theta) - len(self.singular)
        gram = fit.gram
        # The columns' products with the working response.
        products = fit.likelihood.score(fit.eta) + gram @ fit.theta
        # Regress the penalised columns, and that response, on the free columns.
        targets = np.column_stack([gram[:free, free:], products[:free]])
        on_free = np.linalg.lstsq(gram[:free, :free], targets, rcond=None)[0]
        columns_on_free = on_free[:, :-1]
        response_on_free = on_free[:, -1]
        information = gram[free:, free:] - gram[free:, :free] @ columns_on_free
        root, whitener = cholesky_roots(information) or _informed_roots(information)
        scores = (products[free:] - gram[free:, :free] @ response_on_free) @ whitener

        def theta_of(beta: Floats) -> Floats:
            penalised = self.singular * (beta @ self.right)
            return np.append(response_on_free - columns_on_free @ penalised, penalised)

        # `right` is not orthonormal, which saves an SVD. Only `ridge` needs it so, and is not used.
        right = (self.right * self.singular) @ root
        net = ElasticNet(np.ones(len(scores)), right, scores, self.penalty_factors, self.l1_share)
        return net, theta_of

    def along(self, fits: WarmFits[Glm], lams: Floats) -> Iterator[tuple[int, _NetFit]]:
        """Each fit with its position in `lams`, from the largest down. It raises where one fails.

        The ridge `fits` of the same rows give the null fit, and any fit that has no L1 penalty.
        """
        fit = self._of_ridge(fits.null)
        for at in tracked(np.argsort(-lams), "fits"):
            lam = float(lams[at])
            if lam == 0 or (self.l1_share == 0 and lam < np.inf):
                fit = self._of_ridge(fits.fit(lam))
            elif lam < np.inf and len(self.singular):
                fit = descend(replace(fit, lam=lam), self._step_from, LAST_STEP)
            yield at, fit

    def along_until_failure(
        self, fits: WarmFits[Glm], lams: Floats
    ) -> Iterator[tuple[int, _NetFit]]:
        """The fits `along` the `lams`, up to the first that fails: a search or trace ends there."""
        try:
            yield from self.along(fits, lams)
        except NoFitError:
            return

    def measure_along(
        self, fits: WarmFits[Glm], lams: Floats, measure: Callable[[Fit[Glm]], float]
    ) -> Floats:
        """The `measure` of the fit at each `lam`, or infinity from the first that fails."""
        values = np.full(len(lams), np.inf)
        for at, fit in self.along_until_failure(fits, lams):
            values[at] = measure(fit)
        return values

    def _of_ridge(self, fit: Fit[Glm]) -> _NetFit:
        """A ridge fit as one of the net's.

        Its size is given as 0. No step follows any but the null fit, so no other's is ever read.
        """
        free = len(fit.theta) - len(self.singular)
        beta = self.right @ (fit.theta[free:] / self.singular)
        return _NetFit(fit.likelihood, fit.lam, fit.theta, fit.eta, beta, size=0.0)

    def _step_from(self, fit: _NetFit, renew: bool) -> Step[_NetFit]:
        """The step to the optimum of the linear net about this fit. Each has a new Gram matrix."""
        net, theta_of = self.linearised(fit)
        # The linear solver's unknowns have equal L1 penalties.
        scales = np.sqrt(self.penalty_factors)
        best_beta = on_working_set(net, fit.lam, fit.beta * scales) / scales
        beta_step = best_beta - fit.beta
        theta_step = theta_of(fit.beta + beta_step) - fit.theta
        change = fit.likelihood.change(theta_step)

        def fit_at(share: float) -> _NetFit:
            theta = fit.theta + share * theta_step
            eta = fit.eta + share * change
            beta = fit.beta + share * beta_step
            size = net.size(beta[:, None])[0]
            return _NetFit(fit.likelihood, fit.lam, theta, eta, beta, size)

        return Step(fit.likelihood.step_size(fit.eta, change), fit_at)


def _informed_roots(information: Floats) -> tuple[Floats, Floats]:
    """A root of the `information`, and one of its inverse, in the directions that it informs."""
    values, vectors = np.linalg.eigh(information)
    is_informed = values > DEPENDENT * values.max(initial=0) / 100
    lengths = np.sqrt(values[is_informed])
    vectors = vectors[:, is_informed]
    return vectors * lengths, vectors / lengths


class GlmLassoPath(FactorisedPath):
    """The solver of a GLM's lasso or elastic net."""

    model: GlmModel

    @cached_property
    def _ridge_fits(self) -> WarmFits[Glm]:
        return WarmFits(self.model.likelihood)

    @cached_property
    def _net(self) -> _Net:
        design = self.data.design
        return _Net(
            singular=design.spectrum.singular,
            right=design.map.right,
            penalty_factors=design.penalty.factors[design.map.penalised],
            l1_share=self.method.l1_share,
        )

    @cached_property
    def _lams(self) -> Floats:
        """The rising values to try: every other one of a linear net's, ending with its largest."""
        net, _ = self._net.linearised(self._ridge_fits.null)
        falling = net.scan()[::-2]
        return falling[::-1]

    def solve(self, lam: float) -> Solution:
        """The lasso or elastic net fit at `lam`, with its edf and deviance."""
        # Newton's method needs a near start, so come down to it.
        approach: Floats = np.empty(0)
        if lam > 0 and self.penalises:
            approach = self._lams[self._lams > lam][::-APPROACH_STRIDE]
        fits = self._net.along(self._ridge_fits, np.append(approach, lam))
        _, fit = list(fits)[-1]
        statistics = Statistics(edf=self._edf_of(fit, lam), deviance=fit.deviance)
        return Solution.of(lam, self.data.design.map, self._shifted(fit), 0.0, statistics)

    def _shifted(self, fit: _NetFit) -> Floats:
        """The fit's coefficients of the shifted columns, (p,)."""
        design = self.data.design
        free_theta = fit.theta[: design.spectrum.free_count]
        return design.map.coefficients(free_theta[:, None], fit.beta[:, None])[:, 0]

    def _edf_of(self, fit: _NetFit, lam: float) -> float:
        """The effective degrees of freedom of the free columns, and of those that are not 0."""
        free = self.data.design.spectrum.free_count
        if not fit.beta.any():
            return float(free)
        net, _ = self._net.linearised(fit)
        return free + net.edf(fit.beta, lam)

    def trace(self, choice: Choice) -> TraceValues:
        """The fits along the grid and at the chosen `lam`, down to the first that fails."""
        lams = self._lams if choice.grid is None else choice.grid
        if 0 < choice.lam < np.inf:
            lams = np.union1d(lams, [choice.lam])
        # Both are by position in `lams`.
        shifted = {}
        statistics = {}
        for at, fit in self._net.along_until_failure(self._ridge_fits, lams):
            shifted[at] = self._shifted(fit)
            statistics[at] = {
                "edf": self._edf_of(fit, lams[at]),
                "deviance": fit.deviance,
                "norm": float(np.linalg.norm(fit.beta)),
                "nonzero": int(np.count_nonzero(fit.beta)),
            }
        reached = sorted(shifted)
        rows = [statistics[at] for at in reached]
        stats = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        columns = np.array([shifted[at] for at in reached]).T
        return TraceValues(lams[reached], self.data.design.map.unshifted(columns, 0.0), stats)

    def scan(self) -> tuple[Floats, None]:
        """The values of `lam` for a search to try, up to infinity. The best is not refined."""
        return np.append(self._lams, np.inf), None

    def fold_errors(self, splits: Splits) -> FoldErrors:
        """The held-out deviance of each split's refit, as a function of `lam`."""
        likelihood = self._ridge_fits.likelihood
        return FoldFits(likelihood, splits.pairs(self.block), along=self._net.measure_along)
