"""The bias-aware interval against its definition, step by step."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, stats

import ridgestats as rs
from tests.oracle import (
    Dense,
    Integrated,
    close,
    design,
    frame,
    penalty_diagonal,
    sample,
    with_extras,
)


def by_definition(x, y, w, diagonal, target, bound, sigma, df):
    x, y = x * np.sqrt(w)[:, None], y * np.sqrt(w)
    others = np.arange(x.shape[1]) != target
    free, penalised = x[:, others & (diagonal == 0)], others & (diagonal > 0)
    project = np.eye(len(x)) - free @ np.linalg.pinv(free)
    column, z = project @ x[:, target], project @ x[:, penalised] / np.sqrt(diagonal[penalised])

    def at(log_t):
        r = np.linalg.solve(z @ z.T + np.exp(log_t) * np.eye(len(z)), column)
        a = r / (r @ column)
        se, bias = sigma * np.linalg.norm(a), bound * np.linalg.norm(z.T @ a)
        t = stats.t(df, loc=bias / se)
        return se * optimize.brentq(lambda c: t.cdf(c) - t.cdf(-c) - 0.95, 0, 1e4), a @ y, se, bias

    return at(
        optimize.minimize_scalar(lambda v: at(v)[0], bounds=(-8, 12), options={"xatol": 1e-8}).x
    )


@pytest.mark.parametrize("name", ["Intercept", "x0", "x1", "x2"])
@pytest.mark.parametrize("shape", [(40, 6), (20, 35)])
def test_the_definition(name, shape, each_route):
    data, w = sample(*shape), np.linspace(0.5, 2, shape[0])
    x, factors = design(data), np.ones(shape[1] + 1)
    factors[[1, 3]] = 0, 4
    fit = rs.ridge("y ~ .", data, 5, weights=w, unpenalized="x0", penalty={"x2": 4})
    ols = Dense(x, data.y, 0, w) if shape[0] > shape[1] else None
    sigma, df = (np.sqrt(ols.scale), ols.df) if ols else (1.2, 1e12)
    found = fit.effect(name, 0.8, sigma=None if ols else sigma)
    target = list(fit.params.index).index(name)
    width, *rest = by_definition(
        x, data.y.to_numpy(), w, penalty_diagonal(x, w, factors), target, 0.8, sigma, df
    )
    close((found.upper - found.lower) / 2, width, 1e-8)
    close([found.estimate, found.se, found.max_bias], rest, 1e-4)
    t = stats.t(df, loc=found.max_bias / found.se)
    close(
        found.pvalue,
        t.sf(abs(found.estimate) / found.se) + t.cdf(-abs(found.estimate) / found.se),
        1e-7,
    )


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3", "cluster"])
def test_no_bound_gives_least_squares(cov_type):
    data = with_extras(sample())
    ours = {"nonrobust": "bayes", "cluster": rs.Cluster("c", "CR1")}.get(cov_type, cov_type)
    fit = rs.ridge("y ~ x0 + x1 + g", data, 9, weights="w", cov_type=ours)
    extra = {"cov_kwds": {"groups": data.c}} if cov_type == "cluster" else {}
    ols = smf.wls("y ~ x0 + x1 + g", data, weights=data.w).fit(
        cov_type=cov_type, use_t=True, **extra
    )
    for name in fit.params.index:
        found, bounded = fit.effect(name, np.inf), fit.effect(name, 1)
        close(
            [found.lower, found.upper, found.pvalue], [*ols.conf_int().loc[name], ols.pvalues[name]]
        )
        assert bounded.upper - bounded.lower <= found.upper - found.lower


def test_an_unidentified_coefficient_needs_a_bound():
    found = rs.ridge("y ~ .", sample(20, 35), 5).effect("x0", np.inf, sigma=1)
    assert (found.lower, found.upper, found.pvalue) == (-np.inf, np.inf, 1)


def test_significance_is_lost_at_the_breakdown_bound(longley):
    fit = rs.ridge("TOTEMP ~ GNP + UNEMP + ARMED + POP + YEAR", longley)
    bound = fit.effect("GNP", 100).breakdown_bound
    close(fit.effect("GNP", bound).pvalue, 0.05, 1e-6)
    assert fit.effect("GNP", bound * 0.9).pvalue < 0.05 < fit.effect("GNP", bound * 1.1).pvalue
    assert fit.effect("YEAR", 100).breakdown_bound == np.inf


def test_without_a_residual_sigma_is_remls_or_the_posteriors():
    data = sample(25, 60, seed=4)
    fit = rs.ridge("y ~ .", data, "reml")
    assert "REML" in fit.effect("x0", 1).notes[0]
    close(
        fit.effect("x0", 0).se,
        np.sqrt(Dense(design(data), data.y, fit.lam).scale / 25) / data.x0.std(ddof=0),
        1e-6,
    )
    x = design(data, False)
    noiseless = data.assign(y=x @ x.T @ (x - x.mean(axis=0)) @ np.ones(60))
    found, oracle = (
        rs.ridge("y ~ .", noiseless, 1).effect("x0", 0),
        Integrated(design(data), noiseless.y),
    )
    assert "posterior" in found.notes[0]
    close(found.se, np.sqrt(oracle.mean(oracle.q) / 22 / 25) / data.x0.std(ddof=0), 1e-6)
    with pytest.raises(rs.RidgeError, match="Give sigma="):
        rs.ridge("y ~ .", frame(np.array([[1, 1.1], [2, 1.9], [4, 4]]), [1, 2, 4]), 1).effect(
            "x0", 1
        )
