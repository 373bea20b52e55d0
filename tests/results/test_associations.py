"""`associations()`, against the mixed model's matrices."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

import ridgestats as rs
from tests.oracle import close

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 200)) + RNG.normal(size=(60, 3)) @ RNG.normal(size=(3, 200))
AGE = RNG.normal(size=60)
GROUP = np.arange(60) % 12
Y = (
    1.5 * X[:, 3]
    + AGE
    + X @ RNG.normal(size=200) / 15
    + RNG.normal(size=12)[GROUP]
    + RNG.normal(size=60)
)
DATA = {"X": X, "age": AGE, "y": Y, "g": GROUP, "ill": Y > 0, "f": np.array(list("abc") * 20)}
FREE = np.column_stack([np.ones(60), AGE])
SCALED = X / X.std(axis=0)


def by_matrices(covariance, y, columns=X):
    """Each column's x'Py / x'Px and x'Py / sqrt(x'Px)."""
    inverse = np.linalg.inv(covariance)
    projector = inverse - inverse @ FREE @ np.linalg.solve(
        FREE.T @ inverse @ FREE, FREE.T @ inverse
    )
    scores, information = columns.T @ projector @ y, np.sum(columns * (projector @ columns), axis=0)
    return scores / information, scores / np.sqrt(information), y @ projector @ y


def check(table, covariance, y, columns=X, tolerance=1e-6):
    estimates, statistics, _ = by_matrices(covariance, y, columns)
    close(table["estimate"], estimates, tolerance)
    close(table["statistic"], statistics, tolerance)
    close(table["p_value"], 2 * stats.norm.sf(np.abs(statistics)), tolerance)
    close(table["q_value"], multipletests(table["p_value"], method="fdr_bh")[1])


@pytest.mark.parametrize("lam", ["reml", "auto", 1])
def test_a_linear_fit_takes_remls_variances_whatever_its_lam(lam):
    fit = rs.ridge("y ~ age + X", DATA, lam, unpenalized="age")
    shape = np.eye(60) + SCALED @ SCALED.T / fit.with_lam("reml").lam
    check(fit.associations(), shape * by_matrices(shape, Y)[2] / 58, Y)
    assert "fit.associations()" in str(fit.summary())


def test_a_factors_levels_are_tested_as_their_own_columns():
    fit = rs.ridge("y ~ age + f + X", DATA, "reml", unpenalized="age")
    dummies = np.equal.outer(DATA["f"], ["b", "c"]) * 1.0
    prior = dummies @ np.linalg.inv(np.cov(dummies, rowvar=False, ddof=0)) @ dummies.T
    shape = np.eye(60) + (SCALED @ SCALED.T + prior) / fit.lam
    check(fit.associations(), shape * by_matrices(shape, Y)[2] / 58, Y, np.hstack([dummies, X]))


def test_beside_a_kinship():
    K = pd.DataFrame(0.7 * np.eye(12) + 0.3)
    fit = rs.ridge("y ~ age + X + (1 | gr(g, cov=K))", DATA, unpenalized="age")
    of_kin, *_, noise = fit.variance_components()["variance"]
    covariance = noise * (np.eye(60) + SCALED @ SCALED.T / fit.lam)
    check(
        fit.associations(), covariance + of_kin * K.to_numpy()[GROUP][:, GROUP], Y, tolerance=1e-4
    )


def test_a_logistic_fit_tests_its_working_model():
    fit = rs.ridge_glm("ill ~ age + X", DATA, "reml", family="binomial", unpenalized="age")
    mean = fit.fittedvalues.to_numpy()
    weights = mean * (1 - mean)
    working = fit.predict(which="linear").to_numpy() + (DATA["ill"] - mean) / weights
    check(fit.associations(), np.diag(1 / weights) + SCALED @ SCALED.T / fit.lam, working)


def test_a_cox_fit_finds_the_true_column():
    data = DATA | {"time": np.exp(-Y), "status": GROUP > 1}
    table = rs.ridge_cox("Surv(time, status) ~ age + X", data, unpenalized="age").associations()
    assert table.loc[table["q_value"].idxmin(), "term"] == "X[3]"


@pytest.mark.filterwarnings("ignore::ridgestats.RidgeWarning")
@pytest.mark.parametrize("y", [SCALED.sum(axis=1), np.random.default_rng(4).normal(size=60)])
def test_the_limits_of_reml_and_a_constant_column(y):
    data = {"X": np.column_stack([X, np.ones(60)]), "y": y}
    table = rs.ridge("y ~ X", data).associations()
    assert table["q_value"].isna().tolist() == [False] * 200 + [True]


def test_what_would_not_hold_is_refused():
    for options, words in [
        ({"cov_type": rs.Cluster("g")}, "robust"),
        ({"prior": {"age": 1}}, "prior"),
    ]:
        with pytest.raises(rs.RidgeError, match=words):
            rs.ridge("y ~ age + X", DATA, 9, **options).associations()
    with pytest.raises(rs.RidgeError, match="this family"):
        rs.ridge_glm("g ~ X", DATA, 90, family="quasipoisson").associations()


def test_the_plot_names_the_discoveries():
    table = rs.ridge("y ~ age + X", DATA, unpenalized="age").associations()
    ax = rs.plots.plot_associations(table)
    assert [text.get_text() for text in ax.texts] == table["term"][
        table["q_value"] <= 0.05
    ].tolist()
    assert ax.texts[0].xy == (3, pytest.approx(-np.log10(table["p_value"][3])))


def test_discoveries_that_repeat_one_column_are_noted():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 100))
    x[:, 1] = -x[:, 0]
    table = rs.ridge("y ~ X", {"X": x, "y": 3 * x[:, 0] + rng.normal(size=80)}).associations()
    assert "The 2 columns with q under 0.05 have 1 distinct statistic" in " ".join(
        str(table).split()
    )
