import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import ridgestats as rs
from tests.oracle import Dense, close, design, penalty_diagonal, sample


def test_a_fully_coded_factor_is_a_random_intercept(each_route):
    rng, data = np.random.default_rng(0), sample(200, 2)
    g = rng.integers(0, 15, 200)
    data = data.assign(g=pd.Categorical(g), y=data.y + rng.normal(size=15)[g])
    options = {"coding": "full", "unpenalized": ["x0", "x1"], "standardize": False}
    fit = rs.ridge("y ~ x0 + x1 + g", data, rs.PerTerm(), **options)
    mixed = smf.mixedlm("y ~ x0 + x1", data, groups=g).fit(method="bfgs", gtol=1e-9)
    close(
        [fit.penalties["g"], fit.scale], [mixed.scale / mixed.cov_re.iloc[0, 0], mixed.scale], 1e-6
    )
    close(fit.params[["Intercept", "x0", "x1"]], mixed.fe_params, 1e-6)
    close(
        fit.params.filter(like="g["),
        [effect.iloc[0] for effect in mixed.random_effects.values()],
        1e-6,
    )
    assert fit.lam == 1


def reml(data, lams):
    x = design(data)
    dense = Dense(x, data.y, 1, diagonal=penalty_diagonal(x, None, np.append(0, lams)))
    return dense.score("reml") - np.log(lams).sum(), dense


@pytest.mark.parametrize(("n", "size"), [(60, 1), (60, 3), (30, 14)])
@pytest.mark.parametrize("seed", range(4))
def test_no_change_of_one_lam_improves_reml(n, size, seed):
    data = sample(n, 4 * size, seed, noise=2)
    groups = {f"group {k}": [f"x{j}" for j in range(k * size, (k + 1) * size)] for k in range(4)}
    fit = rs.ridge("y ~ .", data, rs.PerTerm(groups))
    lams = np.minimum(fit.penalties.to_numpy(), 1e12)
    best, dense = reml(data, np.repeat(lams, size))
    close(fit.params, dense.params, 1e-6)
    close([fit.edf, fit.gcv, fit.loo], [dense.edf, dense.gcv, dense.score("loo")], 1e-6)
    for k in range(4):
        for lam in [lams[k] * 0.98, lams[k] * 1.02, *np.geomspace(1, 1e6, 7)]:
            assert (
                best
                <= reml(data, np.repeat(np.where(np.arange(4) == k, lam, lams), size))[0] + 1e-6
            )


def test_a_useless_term_drops_out(each_route):
    data = sample(80, 3)
    x = np.column_stack([design(data), data.y])
    noise = np.random.default_rng(0).normal(size=80)
    data["useless"] = noise - x @ np.linalg.lstsq(x, noise, rcond=None)[0]
    fit, without = (
        rs.ridge("y ~ .", data, rs.PerTerm(), cov_type="bayes"),
        rs.ridge("y ~ . - useless", data, rs.PerTerm(), cov_type="bayes"),
    )
    assert fit.penalties["useless"] == fit.terms().lam["useless"] == np.inf
    assert fit.params["useless"] == fit.terms().edf["useless"] == 0
    close(fit.bse[:-1], without.bse, 1e-5)
    close(rs.ridge("y ~ .", data, rs.PerTerm()).bse, rs.ridge("y ~ .", data, 0).bse)
    close(fit.with_lam(3).penalties, 3 * fit.penalties)
    assert "Dropped by REML" in str(fit.summary())


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"a": ["x0"], "b": ["x0"]}, "two of"),
        ({"a": ["x9"]}, "not a term"),
        ({"x1": ["x0"]}, "name of a term"),
        ({"a": "x2"}, "no penalised"),
    ],
)
def test_bad_groups(groups, message):
    with pytest.raises(rs.RidgeError, match=message):
        rs.ridge("y ~ .", sample(), rs.PerTerm(groups), unpenalized="x2")


def test_a_penalty_factor_is_absorbed():
    plain = rs.ridge("y ~ .", sample(80, 2), rs.PerTerm())
    close(
        rs.ridge("y ~ .", sample(80, 2), rs.PerTerm(), penalty={"x0": 100}).penalties,
        plain.penalties,
        1e-5,
    )


def test_penalties_that_interpolate_are_warned():
    data = sample(20, 60, noise=0)
    x = design(data, False) / design(data, False).std(axis=0)
    data["y"] = np.linalg.svd(x - x.mean(axis=0))[0][:, 0]
    with pytest.warns(rs.RidgeWarning, match="through every row"):
        rs.ridge("y ~ .", data, rs.PerTerm({"all": "."}))
