"""The results of `ridge()`."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from ridgestats.arrays import divided
from ridgestats.core.factorise.refinement import solve, solve_refined
from ridgestats.core.inference import covariance, influence
from ridgestats.core.inference.collinearity import condition_numbers
from ridgestats.core.inference.covariance import Middle
from ridgestats.core.inference.sandwich import Meat, robust_meat
from ridgestats.core.linear.trace import TraceValues, ridge_trace
from ridgestats.core.tuning import criteria, equivalents, posterior
from ridgestats.core.tuning.choice import Choice
from ridgestats.core.tuning.leave_out import leave_one_out
from ridgestats.errors import RidgeError, check_number
from ridgestats.report.summary import Summary
from ridgestats.results import summaries
from ridgestats.results.effect import Effect, make_effect
from ridgestats.results.inference import InferenceResults
from ridgestats.results.lam_table import lam_table
from ridgestats.results.linear import LinearResults
from ridgestats.results.new_rows import NewRows
from ridgestats.results.prediction import Prediction


class RidgeResults(LinearResults, InferenceResults):
    """A ridge fit. Costly statistics are computed when first asked for.

    Examples
    --------
    >>> fit = rs.ridge("TOTEMP ~ GNP + UNEMP + ARMED + POP + YEAR", longley)
    >>> fit.with_lam(0).edf
    6.0
    """

    _kind = "ridge"

    @property
    def ssr(self) -> float:
        """The weighted residual sum of squares."""
        return self._at_lam(self._fit.known.spectrum.rss)

    @property
    def resid(self) -> pd.Series:
        """The response less `fittedvalues`."""
        block, index = self._held("resid")
        return pd.Series(
            influence.raw_residuals(self._problem("resid"), block, self._fit.solution), index
        )

    @property
    def scale(self) -> float:
        """The residual variance, `ssr / df_resid`; NaN if `df_resid` is below 1."""
        return covariance.residual_variance(self._fit.known, self.lam)

    @property
    def rsquared_adj(self) -> float:
        """R-squared adjusted for `edf`."""
        return 1 - (1 - self.rsquared) * float(
            divided(self.nobs - self._centred, self.df_resid, np.nan)
        )

    @property
    def llf(self) -> float:
        """The Gaussian log-likelihood at variance `ssr / nobs`."""
        return self._score(criteria.log_likelihood)

    @property
    def aic(self) -> float:
        """AIC with `edf` parameters."""
        return self._score(criteria.aic)

    @property
    def bic(self) -> float:
        """BIC with `edf` parameters."""
        return self._score(criteria.bic)

    @property
    def gcv(self) -> float:
        """Generalised cross-validation: `nobs * ssr / df_resid^2`."""
        return self._score(criteria.gcv)

    @property
    def loo(self) -> float:
        """The exact leave-one-out mean squared error."""
        return self._memo(
            "loo", lambda: self._at_lam(lambda lams: leave_one_out(self._problem("loo"), lams)[0])
        )

    @property
    def vif(self) -> pd.Series:
        """Marquardt's variance inflation factors, which are the usual ones at `lam=0`."""
        return self._by_predictor(covariance.inflation_factors(self._fit.known, self.lam))

    @property
    def penalties(self) -> pd.Series:
        """The `lam` of each penalised term, or of each group under `PerTerm`."""
        fit = self._fit
        found = fit.model.penalties or summaries.term_factors(fit)
        lams = [factor * self.lam if factor < np.inf else factor for factor in found.values()]
        return pd.Series(lams, list(found), dtype=float, name="lam")

    def with_lam(self, lam: float) -> Self:
        """A new fit at another `lam`, from the same factorisation."""
        fit, lam = self._fit, check_number("lam", lam)
        solution = (
            solve(fit.known, lam) if fit.rows is None else solve_refined(fit.rows.problem, lam)
        )
        return self._announced(
            replace(fit, solution=solution, choice=Choice(lam, "fixed"), memo={})
        )

    def lam_as(self, package: str) -> float:
        """The penalty that gives this fit in another package; see `Equivalent`."""
        return self.lam * equivalents.per_lam(
            self._fit.known,
            equivalents.package_name(package),
            bool(self._fit.model.blueprint.offsets),
        )

    def lam_table(self) -> pd.DataFrame:
        """Each named rule's `lam`, `edf`, `gcv` and `loo`, with a `note` where it is undefined."""
        return lam_table(self._problem("lam_table()"))

    def get_prediction(
        self, new: Any = None, weights: Any = None, unseen: str = "raise"
    ) -> Prediction:
        """Predictions with their uncertainty.

        Parameters
        ----------
        new : table, optional
            By default, the rows of the fit.
        weights : column name, number or array, optional
            The new rows' precision weights, for the intervals of observations.
        unseen : {"raise", "average"}
            As for `predict`. With "average", only `conformal` gives intervals.
        """
        rows = self._rows_to_predict(new, weights, unseen)
        noise = self.scale, self.df_resid
        if self.cov_type == "integrated":
            noise = posterior.noise_variance(self._fit.known), self._middle.df
        return Prediction(rows, self._covariance, self._linear, noise, self._problem)

    def effect(
        self, name: str, bound: float, alpha: float = 0.05, sigma: float | None = None
    ) -> Effect:
        """A bias-aware interval for one coefficient. It does not depend on the fit's `lam`.

        Parameters
        ----------
        name : str
            The coefficient.
        bound : float
            The interval is valid if the other coefficients' `norm` is at most this. With the
            defaults, that is the length of their `standardized_params`. `inf` gives least squares.
        alpha : float
        sigma : float, optional
            The known SD of the noise at weight 1. By default it is estimated.
        """
        if self._fit.model.penalties is not None:
            raise RidgeError(
                "effect() does not support lam=rs.PerTerm(). Call it on a fit with one lam."
            )
        meat = None if self.cov_type in (*covariance.MODEL_BASED, "integrated") else self._meat_at
        return make_effect(self._fit.known, name, self._column(name), bound, alpha, sigma, meat)

    def influence(self, chunk: Any = None, weights: Any = None) -> pd.DataFrame:
        """`leverage`, `loo_resid`, `student_resid` (externally studentised) and `cooks_d`.

        Parameters
        ----------
        chunk : table, optional
            Some of the training rows, for a fit that does not hold them.
        weights : column name or array, optional
            Their weights, if the fit has weights.
        """
        fit = self._fit
        if chunk is None:
            index, rotated = self._held("influence()")[1], self._problem("influence()").rotated
            values = rotated.collect(partial(influence.influence, fit.known, self.lam))
        else:
            if fit.model.weighted != (weights is not None):
                raise RidgeError(
                    "Give influence() the chunk's weights= if, and only if, the fit has weights."
                )
            rows = NewRows.read(fit.model.blueprint, chunk, weights=weights, response=True)
            problem = None if fit.rows is None else fit.rows.problem
            compute = partial(influence.influence_of, fit.known, self.lam, problem=problem)
            index, values = rows.index, rows.spread(compute, 4)
        return pd.DataFrame(values, index, influence.COLUMNS)

    def glance(self) -> pd.DataFrame:
        """The fit's statistics as one row."""
        return self._glance("nobs lam edf df_resid rsquared rsquared_adj scale gcv loo llf aic bic")

    def summary(self, alpha: float = 0.05, *, max_rows: int | None = 100) -> Summary:
        """The fit as a table. Beyond `max_rows` coefficients, only the largest are shown."""
        return summaries.ridge_summary(self, alpha, max_rows)

    def _score(self, score: criteria.Score) -> float:
        return self._at_lam(partial(score, self._fit.known))

    @property
    def _conditioning(self) -> tuple[float, float]:
        return self._memo("conditioning", lambda: condition_numbers(self._fit.known, self.lam))

    @property
    def _cheap_loo(self) -> float | None:
        """`loo`, if it takes little time and no pass over chunks."""

        def compute() -> float | None:
            rows = self._fit.rows
            if rows is None:
                return self._fit.memo.get("loo")
            return self.loo if rows.problem.rotates_cheaply else None

        return self._memo("cheap loo", compute)

    def _meat_at(self, lam: float) -> Meat:
        def compute() -> Meat:
            problem = self._problem(f"cov_type={self.cov_type!r} at another lam")
            return robust_meat(problem, lam, self.cov_type)

        # The first release could store the key with NumPy's repr.
        stored = self._fit.memo.get(f"meat at np.float64({float(lam)!r})")
        return stored or self._memo(f"meat at {float(lam)!r}", compute)

    def _make_middle(self) -> Middle:
        known = self._fit.known
        if self.cov_type == "integrated":
            return posterior.integrated(known, self.lam)
        if self.cov_type in covariance.MODEL_BASED:
            return covariance.MODEL_BASED[self.cov_type](known, self.lam, self.scale, self.df_resid)
        return self._meat_at(self.lam).sandwich(known, self.lam)

    def _trace_values(self) -> TraceValues:
        return ridge_trace(self._fit.known, self._fit.choice)

    def _fill_memo(self, covariance: bool) -> None:
        super()._fill_memo(covariance)
        if self._fit.rows is not None:
            self.glance()
