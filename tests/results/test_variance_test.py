"""The test of a penalised term's variance, in terms() and anova()."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import linalg, optimize, stats

import ridgestats as rs
from benchmarks.calibration.models import MODELS
from benchmarks.calibration.worlds import World
from ridgestats.core.factorise.spectrum import Projection
from ridgestats.core.inference.terms import ratio_test
from tests.oracle import close, quiet

FULL = {"coding": "full", "standardize": False}


def text(table):
    return " ".join(repr(table).split())


def groups(spread, seed=0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(12), 5)
    data = pd.DataFrame({"g": g.astype(str), "h": list("abcde") * 12, "x": rng.normal(size=60)})
    data["g"] = "g" + data.g
    return data.assign(y=spread * rng.normal(size=12)[g] + rng.normal(size=60))


def drawn(**world):
    return World(**world).draw(np.random.default_rng(1)).data


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_a_balanced_factor_has_the_p_value_of_the_exact_f_test(seed):
    data = groups(0.45, seed)
    exact = sm.stats.anova_lm(smf.ols("y ~ g", data).fit()).loc["g", "PR(>F)"]
    found = rs.ridge("y ~ g", data, 5, **FULL).terms().loc["g", "p_value"]
    assert exact < 0.4
    assert abs(found - exact) < 4 * np.sqrt(exact / 20_000)


def test_the_fitted_tail_is_near_the_exact_one():
    data = groups(1.0)
    exact = sm.stats.anova_lm(smf.ols("y ~ g", data).fit()).loc["g", "PR(>F)"]
    found = rs.ridge("y ~ g", data, 5, **FULL).terms().loc["g", "p_value"]
    assert exact < 1e-3
    assert 0.5 < found / exact < 2


@pytest.mark.parametrize("cov_type", ["auto", "bayes"])
def test_the_statistic_is_the_restricted_likelihood_ratio_beside_the_null(cov_type):
    """The other factor is unpenalised by default, and has its own variance under "bayes"."""
    data = groups(0.8)
    data["y"] += data.h.map({"a": 1, "b": -1, "c": 0, "d": 0.5, "e": 0})
    levels = pd.get_dummies(data.h, dtype=float) if cov_type == "auto" else np.ones(60)
    free = linalg.null_space(np.column_stack([levels, data.x]).T)
    y, g, h = (free.T @ own for own in (data.y, pd.get_dummies(data.g), pd.get_dummies(data.h)))
    g, h = (np.asarray(own, dtype=float) for own in (g, h))

    def best(base, term):
        def deviance(log):
            v = base + np.exp(log) * term @ term.T
            return len(y) * np.log(y @ np.linalg.solve(v, y)) + np.linalg.slogdet(v)[1]

        found = optimize.minimize_scalar(deviance, bounds=(-10, 5))
        return base + np.exp(found.x) * term @ term.T, deviance(-50) - found.fun

    noise = np.eye(len(y))
    expected = best(noise if cov_type == "auto" else best(noise, h)[0], g)[1]
    for lam in (3, 300):
        table = rs.ridge(
            "y ~ x + g + h", data, lam, unpenalized="x", cov_type=cov_type, **FULL
        ).terms()
        close(table.loc["g", "statistic"], expected, 2e-3)


def test_a_signal_in_a_spectrums_small_directions_is_kept(dataset):
    meats = dataset("modeldata", "meats")[-40:]
    data = {"protein": meats.protein, "X": meats.filter(like="x_")}
    with quiet():
        table = rs.ridge("protein ~ X", data).terms()
    assert table.loc["X", "p_value"] < 0.001
    assert "For 'X' the statistic is the restricted likelihood ratio" in text(table)


@pytest.mark.parametrize("model", ["linear", "logistic", "poisson", "multinomial", "cox"])
def test_a_wide_block_that_matters_is_found_where_walds_test_is_blind(model):
    fitter, outcome = MODELS[model]
    data = drawn(outcome=outcome, rows=120, columns=120, block=30, signal=1.2)
    with quiet():
        fit = fitter("x + X + B", "reml", unpenalized="x", cov_type="bayes")(data)
    table, wald = fit.terms(), fit.terms(test="wald")
    assert table.loc["X", "p_value"] < 0.02 < 0.05 < table.loc["B", "p_value"]
    assert model == "poisson" or wald.loc["X", "p_value"] > 0.05
    pd.testing.assert_series_equal(table.loc["x"], wald.loc["x"])
    assert list(table.columns) == list(wald.columns)
    assert "Statistic" in table.as_markdown()


def test_the_default_leaves_a_barely_penalised_term_to_wald():
    fit = rs.ridge("y ~ g", groups(1.0), 0.01, **FULL)
    pd.testing.assert_frame_equal(fit.terms(), fit.terms(test="wald"))
    heavy = fit.with_lam(50).terms()
    close(fit.terms(test="variance").loc["g", "p_value"], heavy.loc["g", "p_value"])


def test_anova_leaves_out_a_terms_interactions():
    data = groups(0.7)
    with_it = rs.ridge("y ~ g * x", data, 20, unpenalized="x", **FULL).anova()
    without = rs.ridge("y ~ g + x", data, 20, unpenalized="x", **FULL).terms()
    close(
        with_it.loc["g", ["statistic", "p_value"]], without.loc["g", ["statistic", "p_value"]], 1e-3
    )


def test_a_term_that_per_term_dropped_serves_in_the_others_tests():
    data = drawn(rows=100, columns=20, block=20)
    with quiet():
        fit = rs.ridge("y ~ x + X + B", data, rs.PerTerm())
    assert fit.penalties["B"] == np.inf
    plain = rs.ridge("y ~ x + X + B", data, 100).terms()
    close(fit.terms().loc["X", "statistic"], plain.loc["X", "statistic"], 1e-3)


def test_counts_are_copies_of_rows():
    data = drawn(outcome="binary", rows=60, weights="sampling", signal=1.5)
    copies = {name: np.repeat(data[name], data["w"].astype(int), axis=0) for name in "yXB"}
    counted = rs.ridge_glm("y ~ X + B", data, 30, family="binomial", weights=rs.Counts("w"))
    close(counted.terms(), rs.ridge_glm("y ~ X + B", copies, 30, family="binomial").terms(), 1e-3)


def test_a_gaussian_glm_has_the_linear_fits_test():
    data = drawn(rows=60, signal=0.4)
    linear = rs.ridge("y ~ X + B", data, 100).terms()
    found = rs.ridge_glm("y ~ X + B", data, 100, family=sm.families.Gaussian()).terms()
    close(found.loc[["X", "B"], "statistic"], linear.loc[["X", "B"], "statistic"], 0.01)


@pytest.mark.parametrize(
    "options",
    [{"cov_type": "HC1"}, {"prior": {"X": 0.1}}, {"bounds": {"X": (-9, 9)}, "cov_type": "bayes"}],
)
def test_where_it_is_not_offered_walds_test_is_kept_with_a_note(options):
    fit = rs.ridge("y ~ X + B", drawn(), 200, **options)
    close(fit.terms(), fit.terms(test="wald"))
    assert "'X', 'B' took Wald's, which has less power" in text(fit.terms())
    with pytest.raises(
        rs.RidgeError, match="under bounds" if "bounds" in options else "robust errors, a prior"
    ):
        fit.terms(test="variance")


def test_a_stored_linear_fit_keeps_the_test_and_a_glm_without_rows_says_why_not(tmp_path):
    fit = rs.ridge("y ~ X + B", drawn(), 200)
    fit.save(tmp_path / "fit.ridge")
    close(rs.load(tmp_path / "fit.ridge").terms(), fit.terms())
    fit = rs.ridge_glm(
        "y ~ X + B", drawn(outcome="count"), 200, family="poisson", cov_type="nonrobust"
    )
    close(pickle.loads(pickle.dumps(fit)).terms(), fit.terms())
    fit.save(tmp_path / "fit.ridge")
    assert "needs the training rows" in text(rs.load(tmp_path / "fit.ridge").terms())


def test_past_its_size_it_gives_way(monkeypatch):
    monkeypatch.setattr("ridgestats.results.term_tests.MOST_WORK", 100)
    fit = rs.ridge("y ~ X + B", drawn(), 200)
    assert "would take too long for 2 terms at a rank of 20" in text(fit.terms())


def test_an_unknown_test_is_refused():
    with pytest.raises(rs.RidgeError, match="'wald'"):
        rs.ridge("y ~ X", drawn(), 1).terms(test="score")


def test_a_term_with_no_variance_has_a_p_value_of_one():
    data = groups(0)
    data["y"] -= 0.9 * data.groupby("g").y.transform("mean")
    assert stats.f_oneway(*data.y.to_numpy().reshape(12, 5)).statistic < 1
    assert list(rs.ridge("y ~ g", data, 5, **FULL).terms().loc["g"][-2:]) == [0, 1]


def test_a_margin_of_a_fully_coded_interaction_keeps_walds_test():
    data = drawn(factor=1.0) | {"h": pd.Categorical(np.arange(200) % 3)}
    fit = rs.ridge("y ~ f * h", data, 30, **FULL)
    close(fit.terms().loc[["f", "h"]], fit.terms("wald").loc[["f", "h"]])
    assert "For 'f', 'h', 'f:h' the statistic" in text(fit.anova())


def test_a_search_that_is_limited_gives_the_ratio_at_its_limit():
    """One weak direction has a vast score, which only a vast variance can fit."""
    singular, scores = np.array([3.0, 1.0, 0.01]), np.array([2.5, 2.0, 30.0])
    term = Projection(1004, 1, singular, np.empty(0), scores, 1000.0)
    inflation = 1 + 2 * singular**2 / np.sum(singular**2)
    rss = 1000 + np.array([np.sum(scores**2), np.sum(scores**2 / inflation)])
    expected = 1003 * np.log(rss[0] / rss[1]) - np.log(inflation).sum()
    assert ratio_test(term, most_signal=2)[0] == pytest.approx(expected)
    assert ratio_test(term)[0] > 100
