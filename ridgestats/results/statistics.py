"""Every statistic of a fit, as a function of its state.

The results' properties, `glance` and the summaries all read them here. Each docstring is the public
property's.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import divided
from ridgestats.core.cox.model import CoxModel
from ridgestats.core.factorise.spectrum import at_lam
from ridgestats.core.glm.model import GlmModel
from ridgestats.core.inference.path import HasErrors
from ridgestats.core.multinomial.path import MultinomialModel
from ridgestats.core.tuning import criteria
from ridgestats.core.tuning.path import HasSpectrum
from ridgestats.report.summary import reported
from ridgestats.state.fit import FitState


def nobs(fit: FitState) -> int:
    """The number of rows used."""
    return fit.stats.count


def lam(fit: FitState) -> float:
    """The penalty."""
    return fit.lam


def norm(fit: FitState) -> float:
    """The length of the scaled coefficients, `sqrt(sum f (s b)^2)`."""
    return fit.norm


def edf(fit: FitState) -> float:
    """Effective degrees of freedom: the trace of the hat matrix, intercept counted."""
    return fit.edf


def df_resid(fit: FitState) -> float:
    """The residual degrees of freedom, `nobs - edf`."""
    return fit.df_resid


def l1_share(fit: FitState) -> float:
    """The share of the penalty that is L1."""
    return float(fit.path.method.l1_share)


def nevents(fit: FitState) -> int:
    """The number of events in the rows used."""
    return fit.solution.statistics.events or 0


def family(fit: FitState) -> str:
    """The name of the response's distribution."""
    if isinstance(fit.path.model, MultinomialModel):
        return "multinomial"
    return str(fit.spec.settings["family"])


def event(fit: FitState) -> Any:
    """The level of a binomial response whose probability is modelled."""
    return fit.spec.outcome.event


def ssr(fit: FitState) -> float:
    """The weighted residual sum of squares."""
    if fit.is_lasso:
        return fit.solution.statistics.ssr
    return at_lam(fit.residuals.spectrum.rss, fit.lam)


def rsquared(fit: FitState) -> float:
    """1 - `ssr` over the total sum of squares, centred if the columns can fit a constant."""
    mean, sd = fit.residuals.response_moments
    mean_square = sd**2 if fit.residuals.centred else sd**2 + mean**2
    return 1 - float(divided(ssr(fit), mean_square * fit.stats.weight, np.nan))


def rsquared_adj(fit: FitState) -> float:
    """R-squared adjusted for `edf`."""
    df_total = fit.stats.count - 1 if fit.residuals.centred else fit.stats.count
    return 1 - (1 - rsquared(fit)) * float(divided(df_total, fit.df_resid, np.nan))


def scale(fit: FitState) -> float:
    """The variance of the noise, or NaN if it is free and `df_resid` is below 1.

    It is `ssr / df_resid` in a linear fit. In a GLM it is 1, or for a family with a free scale
    `pearson_chi2 / df_resid`.
    """
    if fit.path.model.is_linear:
        return fit.residuals.spectrum.residual_variance(fit.lam)
    return fit.solution.statistics.scale


def deviance(fit: FitState) -> float:
    """Twice the log-likelihood's shortfall from a perfect fit, at a scale of 1."""
    return fit.solution.statistics.deviance


def pearson_chi2(fit: FitState) -> float:
    """The sum of squared Pearson residuals."""
    return fit.solution.statistics.pearson_chi2


def dispersion(fit: FitState) -> float:
    """A negative binomial's alpha, in its variance `mu + alpha mu^2`; otherwise NaN."""
    if family(fit) != "negativebinomial":
        return np.nan
    return float(fit.solution.statistics.alpha or fit.spec.settings["shape"])


def llf(fit: FitState) -> float:
    """The log-likelihood, which for a Cox fit is the partial one.

    A linear fit's is at the variance `ssr / nobs`. A GLM's is at `scale`, and is NaN for a quasi
    family or a Tweedie. Beside random terms it is marginal, and of the model without the penalty
    if the rows leave room for that.
    """
    if fit.marginal:
        return fit.marginal.llf
    if fit.path.model.is_linear:
        return fit.edf - aic(fit) / 2
    if isinstance(fit.path.model, GlmModel):
        return fit.solution.statistics.llf
    return -deviance(fit) / 2


def aic(fit: FitState) -> float:
    """AIC with `edf` parameters, and one more for an estimated `dispersion`.

    Beside random terms it counts their variances, covariances and any scale, in place of their df.
    """
    if fit.marginal:
        return 2 * fit.marginal.parameters - 2 * fit.marginal.llf
    if fit.path.model.is_linear:
        return _criterion("aic", fit)
    estimates_dispersion = fit.solution.statistics.alpha is not None
    parameters = fit.edf + 1 if estimates_dispersion else fit.edf
    return 2 * parameters - 2 * llf(fit)


def bic(fit: FitState) -> float:
    """BIC, with the parameters that `aic` counts. A Cox fit's sample size is its events."""
    if fit.path.model.is_linear and not fit.marginal:
        return _criterion("bic", fit)
    parameters = aic(fit) / 2 + llf(fit)
    return float(parameters * np.log(nevents(fit) or nobs(fit)) - 2 * llf(fit))


def gcv(fit: FitState) -> float:
    """Generalised cross-validation: `nobs * ssr / df_resid^2`."""
    return _criterion("gcv", fit)


def loo(fit: FitState) -> float:
    """The leave-one-out loss.

    In a linear fit it is the exact mean squared error. Otherwise it is the one-step approximation
    to the mean deviance, or NaN without one.
    """
    return fit.residuals.loo if fit.path.model.is_linear else fit.solution.statistics.loo


def durbin_watson(fit: FitState) -> float:
    """Durbin and Watson's statistic of the weighted residuals: near 2 if rows are unrelated."""
    return fit.residuals.durbin_watson


def cov_type(fit: FitState) -> str:
    """The kind of covariance behind the errors, tests and intervals."""
    fit.path.require(HasErrors, "errors for every coefficient")
    return fit.account.cov_type


def fvalue(fit: FitState) -> float:
    """The statistic of the test that nothing but the intercept matters.

    It is Wald's F. Where that is undefined, as with more columns than rows, it is the variance
    test's, of all the penalised columns together.
    """
    return np.nan if fit.overall is None else fit.overall.statistic


def f_pvalue(fit: FitState) -> float:
    """The p-value of the test that nothing but the intercept matters."""
    return np.nan if fit.overall is None else fit.overall.pvalue


def _criterion(name: str, fit: FitState) -> float:
    """One of a linear fit's scores for choosing `lam`, at the fit's own `lam`."""
    curve = partial(criteria.score, name, fit.residuals.spectrum, fit.stats.log_weight)
    return at_lam(curve, fit.lam)


def values_of(fit: FitState, *wanted: Callable[[FitState], Any]) -> dict[str, Any]:
    """Some statistics of a fit, by name."""
    return {statistic.__name__: statistic(fit) for statistic in wanted}


def glance(fit: FitState) -> pd.DataFrame:
    """The statistics that describe this kind of fit, as one row."""
    model = fit.path.model
    wanted: list[Callable[[FitState], Any]]
    if fit.is_lasso:
        wanted = [nobs, lam, l1_share, edf, df_resid]
        wanted += [rsquared, ssr] if model.is_linear else [deviance]
    elif model.is_linear:
        wanted = [nobs, lam, edf, df_resid, rsquared, rsquared_adj, scale, gcv, loo, llf, aic, bic]
        if not isinstance(fit.path, HasSpectrum) or fit.spec.moments:
            wanted.remove(loo)
    elif isinstance(model, GlmModel):
        wanted = [nobs, lam, edf, df_resid, deviance, pearson_chi2, loo, llf, aic]
    elif isinstance(model, CoxModel):
        wanted = [nobs, nevents, lam, edf, llf, aic]
    else:
        wanted = [nobs, lam, edf, deviance, loo, llf, aic]
    return reported(pd.DataFrame([values_of(fit, *wanted)]), "Statistics of Fit")
