"""No held-out response reaches a split, and no later change to an option reaches validate()."""

import warnings

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.oracle import close, quiet, sample

MADE = "A predictor is made from the outcome"
RNG = np.random.default_rng(0)
NOISE = pd.DataFrame(RNG.normal(size=(200, 3)), columns=["y", "x", "base"])
NOISE = NOISE.assign(g=np.arange(200) // 2, s=RNG.integers(1, 5, 200), f=RNG.integers(1, 5, 200))
LATER = [(np.arange(start), np.arange(start, start + 95)) for start in range(99, 574, 95)]


def top(matrix, y):
    matrix = np.asarray(matrix)
    return matrix[:, np.argsort(np.abs((y - y.mean()).to_numpy() @ matrix))[-10:]]


def others(y, g):
    return y.groupby(g).transform("sum") - y


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ y.groupby(g).transform('mean')",
        "y ~ others(y, g)",
        "y ~ x + y.rolling(3).mean()",
        "y ~ x + y.shift(-1)",
        "y ~ x + y.diff()",
        "y ~ x + y.rank()",
        "y ~ x:I(y > 0)",
        "y ~ x + offset(y / 2)",
        "exp(y) ~ x + y",
        "I(y - base) ~ I(y * base)",
        "cbind(y, base) ~ x + I(base^2)",
    ],
)
@pytest.mark.parametrize("gap", [False, True])
def test_a_predictor_that_is_made_from_the_outcome_is_refused(formula, gap):
    data = NOISE.assign(x=NOISE.x.mask(gap & (NOISE.index == 7)))
    with pytest.raises(rs.RidgeError, match=MADE):
        rs.ridge(formula, data, 1)


def test_columns_that_a_function_picks_by_the_outcome_are_refused():
    data = {"X": RNG.normal(size=(60, 2000)), "y": RNG.normal(size=60)}
    with pytest.raises(rs.RidgeError, match=r"top\(X, y\)"):
        rs.ridge("y ~ top(X, y)", data, 1)


def test_every_model_refuses_it(dataset, mtcars):
    with pytest.raises(rs.RidgeError, match=r"outcome: 'log\(time\)'"):
        rs.ridge_cox("Surv(time, status) ~ age + log(time)", dataset("survival", "cancer"), 1)
    with pytest.raises(rs.RidgeError, match=MADE):
        rs.ridge("log(mpg) ~ wt + I(mpg / hp)", lambda: [mtcars[:9], mtcars[9:]], 0)
    with pytest.raises(rs.RidgeError, match=MADE):
        rs.ridge_glm("cbind(s, f) ~ x + log(s)", NOISE, 1, family="binomial")


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ lag(y) + x",
        "y ~ lag(scale(y), 2)",
        "y ~ scale(lag(y))",
        "y ~ y.shift().rolling(3).mean()",
        "y ~ y.groupby(g).shift()",
        "y ~ I(x / sd(y))",
        "y.diff() ~ lag(y)",
        "y.shift(-1) ~ y + y.rolling(2).mean()",
        "I(y - base) ~ base",
    ],
)
def test_what_is_known_beforehand_is_no_leak(formula):
    assert rs.ridge(formula, NOISE, 1).validate(4).scores.notna().all()


def test_the_trials_are_no_outcome():
    fit = rs.ridge_glm("cbind(s, f) ~ log(s + f)", NOISE, 1, family="binomial")
    assert MADE not in " ".join(fit.summary().notes)


def test_cox_splits_share_one_origin():
    rng, site = np.random.default_rng(1), np.arange(2000) % 2
    x = rng.normal(size=2000) + site
    data = {"x": x, "site": site, "time": rng.exponential(np.exp(-x)), "event": np.ones(2000)}
    found = rs.ridge_cox("Surv(time, event) ~ x", data, 0).validate(2, groups="site")
    assert abs(found.scores["calibration_slope"] - 1) < 0.07
    first = {name: own[site == 0] for name, own in data.items()}
    slope = rs.ridge_cox("Surv(time, event) ~ x", first, 0).params["x"]
    close(np.log(found.predictions[site == 1]), slope * (x - x.mean())[site == 1], 1e-7)


@pytest.mark.parametrize("response", ["scale(log(pce))", "I(log(pce) / max(log(pce)))"])
def test_a_response_that_each_split_scales_is_scored_in_one_unit(dataset, response):
    economy = dataset("ggplot2", "economics")
    plain, scaled = (
        rs.ridge(f"{own} ~ pop", economy, 0).validate(LATER) for own in ("log(pce)", response)
    )
    close(scaled.scores["rsquared"], plain.scores["rsquared"], 1e-7)
    assert round(plain.scores["rsquared"], 2) == 0.70


def test_a_scaled_response_of_a_glm_is_scored_in_one_unit(mtcars):
    plain, scaled = (
        rs.ridge_glm(f"{own} ~ wt", mtcars, 0, family="gamma").validate(4)
        for own in ("mpg", "I(mpg / mean(mpg))")
    )
    close(scaled.predictions * mtcars.mpg.mean(), plain.predictions, 1e-7)


def test_a_response_that_no_line_converts_says_so():
    fit = rs.ridge("I(y > median(y)) ~ x", NOISE, 1)
    with pytest.warns(rs.RidgeWarning, match="each split predicted one of its own"):
        fit.validate()


def test_later_changes_to_options_do_not_reach_validation(mtcars):
    prior, grid, free, groups = {"wt": -5}, [1.0, 30], ["hp"], {"both": ["wt", "hp"]}
    matrix, bounds = np.eye(2), {"wt": [-3, 0]}
    fits = [
        rs.ridge("mpg ~ wt", mtcars, 100, prior=prior),
        rs.ridge("mpg ~ wt + hp", mtcars, 9, unpenalized=free, bounds=bounds),
        rs.ridge("mpg ~ wt + hp", mtcars, 9, penalty={"wt + hp": matrix}),
        rs.ridge("mpg ~ wt + hp", mtcars, rs.PerTerm(groups)),
    ]
    with quiet():
        fits += [rs.ridge("mpg ~ wt + hp", mtcars, lam) for lam in (grid, rs.CV(grid=grid))]
    before = [fit.validate().scores["rmse"] for fit in fits]
    prior["wt"], grid[:], free[:], matrix[0, 0], bounds["wt"][0] = 50, [1e6], [], 99, -1
    groups["both"].pop()
    assert [fit.validate().scores["rmse"] for fit in fits] == before
    assert round(before[0], 2) == 3.10


def test_an_option_that_can_be_read_only_once_holds_in_every_split(mtcars):
    once, listed = (
        rs.ridge("mpg ~ wt + hp", mtcars, 100, unpenalized=free) for free in (iter(["wt"]), ["wt"])
    )
    close(once.validate().scores, listed.validate().scores)


def test_a_function_that_has_changed_is_refused(mtcars):
    power = [2]

    def raised(x):
        return x ** power[0]

    fit = rs.ridge("mpg ~ raised(wt)", mtcars, 1)
    power[0] = 3
    with pytest.raises(rs.RidgeError, match="no longer gives the values"):
        fit.validate()


def test_replicates_in_unequal_numbers_are_noticed_and_rounding_is_not():
    rng, samples = np.random.default_rng(2), sample(30, 120, seed=3)
    scans = samples.loc[np.repeat(samples.index, np.resize([1, 2, 3, 4, 5], 30))]
    scans = scans + 0.05 * rng.normal(size=scans.shape) * (scans.columns != "y")
    with warnings.catch_warnings(record=True, action="always") as caught:
        rs.ridge("y ~ .", scans)
    assert any("as those of replicates do" in str(own.message) for own in caught)
    rounded = sample(90, 120, seed=3)
    fit = rs.ridge("y ~ .", rounded.assign(y=np.round(3 * rounded.y)))
    assert "replicates" not in " ".join(fit.summary().notes)
