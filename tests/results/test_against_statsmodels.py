"""At lam = 0 every shared statistic is statsmodels'."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.outliers_influence import variance_inflation_factor

import ridgestats as rs
from tests.oracle import Dense, close, design, quiet, sample, with_extras

DATA = with_extras(sample(90))
SHARED = "params bse tvalues pvalues fittedvalues resid nobs df_resid scale ssr"
SHARED += " rsquared rsquared_adj llf aic bic"


@pytest.mark.parametrize(
    "formula", ["y ~ x0 + x1*g + np.exp(x2/9)", "y ~ 0 + x0 + x1", "y ~ 0 + g + x0"]
)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["bayes", "sampling", "HC0", "HC1", "HC2", "HC3", "cluster"])
@pytest.mark.sweep
def test_shared_statistics(formula, weighted, kind, each_route):
    cov_type = rs.Cluster("c", "CR1") if kind == "cluster" else kind
    fit = rs.ridge(formula, DATA, 0, weights="w" if weighted else None, cov_type=cov_type)
    options = {} if kind in ("bayes", "sampling") else {"cov_type": kind, "use_t": True}
    options |= {"cov_kwds": {"groups": DATA.c}} if kind == "cluster" else {}
    theirs = smf.wls(formula, DATA, weights=DATA.w if weighted else 1.0).fit(**options)
    assert list(fit.params.index) == list(theirs.params.index)
    for name in SHARED.split():
        close(getattr(fit, name), getattr(theirs, name), 1e-8)
    close(fit.conf_int(0.1), theirs.conf_int(0.1), 1e-8)
    close(fit.cov_params(), theirs.cov_params(), 1e-8)
    found, expected = (
        fit.get_prediction(DATA[:7], "w"),
        theirs.get_prediction(DATA[:7], weights=DATA.w[:7].to_numpy()),
    )
    assert list(found.summary_frame()) == list(expected.summary_frame())
    frame = expected.summary_frame(0.2)
    if kind == "cluster":
        # statsmodels forgets the clusters' df in this interval, but not in its own t_test.
        frame[["mean_ci_lower", "mean_ci_upper"]] = theirs.t_test(theirs.model.exog[:7]).conf_int(
            0.2
        )
    close(found.summary_frame(0.2), frame, 1e-8)
    joint = theirs.wald_test_terms(scalar=True).table
    close(
        fit.terms()[["statistic", "p_value", "df"]],
        joint[["statistic", "pvalue", "df_constraint"]],
        1e-7,
    )


@pytest.mark.parametrize(
    "hypothesis",
    [
        "x0 = x1, 2 * g[T.b] + Intercept = 1",
        ["x0", "x1 = 3"],
        np.eye(6)[:2],
        ([0, 0, 0, 0, 1, -1], 2),
    ],
)
def test_t_test(hypothesis):
    found = rs.ridge("y ~ x0 + x1 + g", DATA, 0).t_test(hypothesis)
    close(
        found.summary_frame(),
        smf.ols("y ~ x0 + x1 + g", DATA).fit().t_test(hypothesis).summary_frame(),
    )


def test_influence_and_vif():
    fit, theirs = rs.ridge("y ~ x0 + x1 + g", DATA, 0), smf.ols("y ~ x0 + x1 + g", DATA).fit()
    measures = theirs.get_influence()
    expected = [
        measures.hat_matrix_diag,
        measures.resid_press,
        measures.resid_studentized_external,
        measures.cooks_distance[0],
    ]
    close(fit.influence().T, expected)
    factors = [variance_inflation_factor(theirs.model.exog, j) for j in range(1, 6)]
    close(fit.vif, factors)
    close(rs.collinearity("y ~ x0 + x1 + g", DATA).vif, factors)


@pytest.mark.parametrize("shape", [(40, 5), (15, 30)])
def test_marquardts_vif(shape):
    data = sample(*shape)
    correlations = data.drop(columns="y").corr().to_numpy()
    inverse = np.linalg.inv(correlations + 4 / len(data) * np.eye(shape[1]))
    close(rs.ridge("y ~ .", data, 4).vif, np.diag(inverse @ correlations @ inverse))


def test_terms_split_the_edf_and_test_a_fully_coded_factor_on_its_contrasts():
    fit = rs.ridge("y ~ x0 + g", DATA, 8, coding="full", cov_type="bayes")
    x = np.column_stack(
        [np.ones(90), DATA.g.to_numpy()[:, None] == np.array(list("abcd")), DATA.x0]
    )
    dense = Dense(
        x, DATA.y, 8, diagonal=np.array([0, *[x[:, 1:5].var(axis=0).sum()] * 4, x[:, 5].var()])
    )
    edf, contrasts = np.diag(dense.a @ dense.gram), np.diff(np.eye(6)[1:5], axis=0)
    effects = contrasts @ dense.params
    wald = effects @ np.linalg.solve(contrasts @ dense.covariance("bayes") @ contrasts.T, effects)
    close(fit.terms().edf, [edf[0], edf[1:5].sum(), edf[5]])
    close(fit.terms("wald").loc["g", ["df", "statistic"]], [3, wald / 3])


def test_belsleys_diagnostics(longley):
    found = rs.collinearity("TOTEMP ~ .", longley)
    x = np.column_stack([np.ones(16), longley.iloc[:, 1:]])
    _, singular, right = np.linalg.svd(x / np.linalg.norm(x, axis=0))
    parts = (right / singular[:, None]) ** 2
    close(found.condition_indices, singular[0] / singular)
    close(found.variance_proportions, parts / parts.sum(axis=0), 1e-7)
    assert "43,275.0" in str(found)


def test_exact_dependencies_are_named():
    data = sample().assign(total=lambda d: d.x0 - 2 * d.x1 + 5, k=3.0, none=0.0)
    found = rs.collinearity("~ . - y", data)
    assert found.dependencies == [
        "total = 5 * Intercept + x0 - 2 * x1",
        "k = 3 * Intercept",
        "none = 0",
    ]
    assert list(found.vif.index[np.isinf(found.vif)]) == ["x0", "x1", "total", "k", "none"]
    assert "more exact dependencies" in str(rs.collinearity("y ~ .", sample(10, 60)))


def test_tidy_and_glance():
    data = sample()
    fit, dense = rs.ridge("y ~ .", data, 3), Dense(design(data), data.y, 3)
    theirs = smf.ols("y ~ x0 + x1 + x2 + x3 + x4", data).fit()
    close(
        fit.tidy()[["estimate", "debiased", "std_error", "p_value"]].T,
        [dense.params, theirs.params, theirs.bse, theirs.pvalues],
    )
    close(
        rs.ridge("y ~ .", data, 3, cov_type="bayes").tidy()[["estimate", "std_error"]].T,
        [dense.params, np.sqrt(np.diag(dense.covariance("bayes")))],
    )
    close(
        fit.glance().loc[0, ["edf", "aic", "bic"]],
        [dense.edf, dense.score("aic"), dense.score("bic")],
    )


@pytest.mark.parametrize("kind", ["HC0", "HC1"])
@pytest.mark.parametrize("has_lone_row", [False, True])
def test_robust_errors_of_rows_too_many_to_rotate(monkeypatch, kind, has_lone_row):
    monkeypatch.setattr("ridgestats.core.factorise.factorised.MOST_KEPT_CELLS", 0)
    monkeypatch.setattr("ridgestats.core.factorise.decompose.SMALL", 0)
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": 50 + rng.normal(size=300), "g": rng.choice(list("abc"), 300)})
    data["y"] = data.x + (data.x - 50) * rng.normal(size=300)
    data["n"] = rng.integers(1, 4, 300)
    if has_lone_row:
        data.loc[0, ["g", "n"]] = "d", 1
    with quiet():
        fit = rs.ridge("y ~ x + g", data, 0, weights=rs.Counts("n"), cov_type=kind)
    copied = data.loc[data.index.repeat(data.n)]
    close(fit.bse, smf.ols("y ~ x + g", copied).fit(cov_type=kind).bse, 1e-8)
