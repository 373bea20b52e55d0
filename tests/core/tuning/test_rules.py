"""Each rule for lam against a brute-force search of its definition."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

import ridgestats as rs
from tests.oracle import Dense, close, design, frame, quiet, sample

SEARCHES = ["gcv", "loo", "reml", "aic", "aicc", "bic"]


def brute_force(dense, rule, low=-9, high=14):
    logs = np.linspace(low, high, 400)
    best = logs[np.argmin([dense.at(np.exp(at)).score(rule) for at in logs])]
    found = minimize_scalar(
        lambda at: dense.at(np.exp(at)).score(rule),
        bounds=(best - 0.1, best + 0.1),
        options={"xatol": 1e-9},
    )
    return np.exp(found.x)


@pytest.mark.parametrize("rule", SEARCHES)
def test_searches_find_the_minimum(rule, each_route):
    data, w = sample(), np.linspace(0.5, 2, 40)
    fit = rs.ridge("y ~ .", data, rule, weights=w)
    close(fit.lam, brute_force(Dense(design(data), data.y, 1, w), rule), 1e-4)
    assert fit.selection.rule == rule
    assert not fit.selection.at_edge


@pytest.mark.parametrize("rule", ["gcv", "loo", "reml", "aicc"])
def test_searches_when_wide(rule):
    data = sample(25, 60, seed=4)
    close(
        rs.ridge("y ~ .", data, rule).lam,
        brute_force(Dense(design(data), data.y, 1), rule, -2),
        1e-4,
    )


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from(SEARCHES))
def test_the_minimum_is_global(seed, rule):
    """Columns in very different units give the curve several dips."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(14, 4))
    data = frame(x * [1e-2, 1, 30, 1e3], x @ rng.normal(size=4) * 0.6 + rng.normal(size=14))
    dense = Dense(design(data), data.y, 1, diagonal=np.array([0, 1, 1, 1, 1.0]))
    with quiet():
        lam = rs.ridge("y ~ .", data, rule, standardize=False).lam
    least = min(dense.at(other).score(rule) for other in np.geomspace(1e-8, 1e12, 300))
    assert dense.at(min(lam, 1e25)).score(rule) <= least + 1e-8


def test_the_range_comes_from_the_data():
    data = sample()
    lam = rs.ridge("y ~ .", data, standardize=False).lam
    for unit in (1e-9, 1e9):
        scaled = (data * unit).assign(y=data.y)
        close(rs.ridge("y ~ .", scaled, standardize=False).lam, lam * unit**2, 1e-8)


def test_a_minute_optimum_is_not_taken_for_zero():
    data = sample(200, 1, noise=1e-6)
    ols = Dense(design(data), data.y, 0)
    # With one column, GCV is least where lam / (n + lam) = sigma^2 / (n b^2).
    close(rs.ridge("y ~ x0", data).lam, ols.scale / ols.norm**2, 1e-6)


def test_a_sequence_is_a_grid():
    data, grid = sample(), [100, 0.01, 3, 10]
    fit = rs.ridge("y ~ .", data, grid)
    dense = Dense(design(data), data.y, 1)
    assert fit.lam == min(grid, key=lambda lam: dense.at(lam).gcv)
    assert list(fit.trace.lams) == sorted(grid)
    assert "GCV on a grid" in str(fit.summary())
    with pytest.warns(rs.RidgeWarning, match="wider grid"):
        assert rs.ridge("y ~ .", data, [1e3, 1e4]).selection.at_edge


def test_targets_are_met():
    data = sample()
    dense = Dense(design(data), data.y, 0)

    def reached(rule):
        return dense.at(rs.ridge("y ~ .", data, rule).lam)

    close(reached(rs.Constraint(0.05)).norm ** 2, 0.05)
    close(reached(rs.EffectiveDF(3.3)).edf, 3.3)
    close(reached(rs.Fraction(0.4)).norm, 0.4 * dense.norm)
    for rule in (rs.Constraint(1e6), rs.EffectiveDF(6), rs.Fraction(1)):
        assert rs.ridge("y ~ .", data, rule).lam == 0
    for rule in (rs.Constraint(0), rs.EffectiveDF(1), rs.Fraction(0)):
        assert rs.ridge("y ~ .", data, rule).lam == np.inf


@pytest.mark.parametrize(
    "rule", ["aic", "bic", "hkb", "lw", rs.EffectiveDF(16), rs.EffectiveDF(0.5)]
)
def test_an_undefined_rule_says_why(rule):
    with pytest.raises(rs.RidgeError, match="fits exactly|edf runs from 1.* to 15"):
        rs.ridge("y ~ .", sample(15, 40), rule)


def test_lam_table_sets_the_rules_side_by_side():
    data = sample()
    table = rs.ridge("y ~ .", data, 1).lam_table()
    for rule, row in table.iterrows():
        fit = rs.ridge("y ~ .", data, rule)
        close(row[["lam", "edf", "gcv", "loo"]], [fit.lam, fit.edf, fit.gcv, fit.loo])
    wide = rs.ridge("y ~ .", sample(15, 40), 1).lam_table()
    assert list(wide.index[wide.lam.isna()]) == ["aic", "bic", "hkb", "lw"]
    assert "undefined" in wide.note["hkb"]


def test_the_trace_follows_the_definitions(each_route):
    data = sample()
    fit = rs.ridge("y ~ .", data)
    trace, dense = fit.trace, Dense(design(data), data.y, 1)
    assert fit.lam in trace.lams
    assert list(trace.params.columns) == list(fit.params.index)
    for lam in trace.lams[::9]:
        expected = dense.at(lam)
        close(trace.params.loc[lam], expected.params)
        close(
            trace.stats.loc[lam, ["edf", "gcv", "rss", "norm"]],
            [expected.edf, expected.gcv, expected.rss, expected.norm],
        )


def test_other_packages_penalties():
    import statsmodels.api as sm

    data, w = sample(), np.linspace(1, 3, 40)
    fit = rs.ridge("y ~ . - 1", data, 7, weights=w, standardize=False)
    theirs = sm.WLS(data.y, design(data, False), w).fit_regularized(
        alpha=fit.lam_as("statsmodels"), L1_wt=0
    )
    close(fit.params, theirs.params)
    # Hoerl and Kennard add k to the correlation matrix.
    correlations = data.corr().to_numpy()
    expected = np.linalg.solve(correlations[:-1, :-1] + 0.1 * np.eye(5), correlations[:-1, -1])
    for package in ("hoerl-kennard", "SAS", "lmridge", "ridge"):
        fit = rs.ridge("y ~ .", data, rs.Equivalent(package, 0.1))
        close(fit.standardized_params / data.y.std(ddof=0), expected)
    with pytest.raises(rs.RidgeError, match="MASS has no equivalent of weights"):
        rs.ridge("y ~ .", data, 1, weights=w).lam_as("MASS")


def test_scikit_learns_alpha():
    linear_model = pytest.importorskip("sklearn.linear_model")
    data, w = sample(), np.linspace(1, 3, 40)
    fit = rs.ridge("y ~ .", data, rs.Equivalent("scikit-learn", 7), weights=w, standardize=False)
    close(fit.params[1:], linear_model.Ridge(7).fit(design(data, False), data.y, w).coef_)


@settings(max_examples=25)
@given(
    st.integers(0, 10**6),
    st.sampled_from([(30, 4), (12, 20)]),
    st.sampled_from(["gcv", "loo", "reml"]),
)
def test_row_order_units_and_shifts_change_nothing(seed, shape, rule):
    data, rng = sample(*shape, seed), np.random.default_rng(seed)
    units = pd.Series(np.append(10.0 ** rng.integers(-6, 7, shape[1]), 1), data.columns)
    changed = ((data + np.append(rng.normal(0, 100, shape[1]), 0)) * units).sample(
        frac=1, random_state=seed
    )
    with quiet():
        fit, other = rs.ridge("y ~ .", data, rule), rs.ridge("y ~ .", changed, rule)
    close(other.lam, fit.lam, 1e-6)
    close(other.fittedvalues.sort_index(), fit.fittedvalues, 1e-7)
    close(other.tvalues[1:], fit.tvalues[1:], 1e-6)


@settings(max_examples=25)
@given(
    st.integers(0, 10**6),
    st.sampled_from([(90, 6), (20, 50), (20, 19), (22, 19)]),
    st.booleans(),
    st.booleans(),
)
def test_every_route_agrees(seed, shape, standardize, intercept):
    data, formula = sample(*shape, seed), "y ~ ." if intercept else "y ~ . - 1"
    options = {
        "standardize": standardize,
        "weights": np.linspace(1, 4, len(data)),
        "unpenalized": "x1",
    }
    fit = rs.ridge(formula, data, 30, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ridgestats.core.factorise.decompose.SMALL", 0)
        other = rs.ridge(formula, data, 30, **options)
    close(other.tidy().iloc[:, 1:3], fit.tidy().iloc[:, 1:3], 1e-8)
    close(other.glance(), fit.glance(), 1e-8)


@pytest.mark.parametrize("rule", [rs.CV(4), rs.CV(seed=1), rs.CV(12)])
def test_lam_table_deals_its_own_folds(rule, tall_route):
    data = sample(200, 3)
    close(rs.ridge("y ~ .", data, rule).lam_table().lam["cv"], rs.ridge("y ~ .", data, "cv").lam)
