"""A number of folds respects what the fit knows of its rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ridgestats as rs
from tests.oracle import close, quiet, sample, with_extras

DATA = with_extras(sample(80, 3, seed=2))


def test_a_fits_clusters_are_held_out_whole(dataset):
    crime, formula = dataset("plm", "Crime"), "lcrmrte ~ lprbarr + lpolpc + ldensity + lpctmin"
    found = rs.ridge(formula, crime, cov_type=rs.Cluster("county")).validate(5)
    expected = rs.ridge(formula, crime).validate(5, groups="county")
    close(found.scores, expected.scores)
    close(found.conf_int(), expected.conf_int())
    assert "5-fold CV by cluster" in str(found)


def test_the_groups_that_chose_lam_are_held_out_whole():
    fit = rs.ridge("y ~ x0 + x1", DATA, rs.CV(4, groups="c"))
    close(fit.validate(4).scores, fit.validate(4, groups="c").scores)


def test_lags_are_scored_forward_in_time(dataset):
    economy = dataset("ggplot2", "economics").tail(240).reset_index(drop=True)
    fit = rs.ridge("log(unemploy) ~ lag(psavert, 6) + lag(pce, 6)", economy, 1)
    rows = np.arange(6, 240)
    stretches = np.array_split(rows[117:], 10)
    expected = fit.validate([(rows[rows < test[0]], test) for test in stretches])
    close(fit.validate().scores, expected.scores)
    assert "Forward, 10 splits" in str(fit.validate())
    assert fit.validate().conf_int().notna().all(axis=None)
    assert fit.validate().scores.rsquared < fit.validate(forward=False).scores.rsquared - 0.2


@pytest.mark.parametrize("is_dated", [False, True])
def test_a_panel_goes_forward_in_all_its_series_at_once(is_dated):
    data = DATA.assign(unit=np.arange(80) // 20, step=np.arange(80) % 20)
    if is_dated:
        data.index = pd.to_datetime(data.step.to_numpy(), unit="D")
    found = rs.ridge("y ~ lag(x0, by=unit)", data, 1).validate(2).predictions
    assert found.notna().tolist() == (data.step[data.step > 0] >= 10).tolist()


def test_forward_splits_choose_lam():
    splits = [(np.arange(test[0]), test) for test in np.array_split(np.arange(40, 80), 4)]
    with quiet():
        fit, expected = (
            rs.ridge("y ~ x0 + x1 + x2", DATA, rule)
            for rule in (rs.CV(4, forward=True), rs.CV(splits))
        )
    assert (fit.lam, fit.selection.label) == (expected.lam, "Forward, 4 splits")
    with pytest.raises(rs.RidgeError, match="Forward splits take no"):
        rs.ridge("y ~ x0", DATA, rs.CV(4, repeats=2, forward=True))


def test_copies_are_held_out_together():
    twice = pd.concat([DATA, DATA], ignore_index=True)
    twice.loc[3, "x0"] = np.nan
    fit = rs.ridge("y ~ x0 + x1 + x2", twice, 1)
    found = fit.validate().predictions
    close(found.loc[4:79], found.loc[84:].to_numpy())
    assert "copies together" in str(fit.validate())


def test_equal_rows_of_a_discrete_outcome_are_no_copies():
    data = DATA.assign(yes=DATA.y > DATA.y.median(), x=DATA.index % 25)
    assert "copies" not in str(rs.ridge_glm("yes ~ x", data, 1, family="binomial").validate())


@pytest.mark.slow
def test_a_weak_models_auc_is_near_a_half(dataset):
    default = dataset("ISLR", "Default")
    aucs = [
        rs.ridge_glm("default ~ student + income", default[at : at + 400], family="binomial")
        .validate()
        .scores.auc
        for at in range(0, 4000, 400)
    ]
    assert 0.42 < np.mean(aucs) < 0.6


def test_rows_are_ranked_within_their_split():
    data = DATA.assign(yes=DATA.y > DATA.y.median(), t=np.exp(-DATA.y), died=True)
    splits = rs.ridge("y ~ 1", data, 0).validate(4).predictions.round(12).to_numpy()
    binary = rs.ridge_glm("yes ~ x0", data, 1, family="binomial").validate(4, stratify=False)
    cox = rs.ridge_cox("Surv(t, died) ~ x0", data, 1).validate(4, stratify=False)
    wins, pairs, taus = 0, 0, []
    for split in np.unique(splits):
        own, rows = binary.predictions[splits == split], data[splits == split]
        wins += stats.mannwhitneyu(own[rows.yes], own[~rows.yes]).statistic
        pairs += rows.yes.sum() * (~rows.yes).sum()
        taus.append(stats.kendalltau(cox.predictions[splits == split], -rows.t).statistic)
    close([binary.scores.auc, cox.scores.concordance], [wins / pairs, (np.mean(taus) + 1) / 2])


@pytest.mark.parametrize("unpenalized", [(), "g"])
def test_a_level_that_a_split_lacks_gets_the_average_prediction(unpenalized):
    data = DATA.assign(g=["rare", *DATA.g[1:]])
    found = rs.ridge("y ~ g + x0", data, 2, unpenalized=unpenalized).validate(len(data))
    rest = rs.ridge("y ~ g + x0", data[1:], 2, unpenalized=unpenalized)
    each = rest.predict({"g": data.g[1:].unique(), "x0": [data.x0[0]] * data.g[1:].nunique()})
    close(found.predictions[0], each.mean())


def test_a_weak_correlation_is_not_lowered_by_pooling():
    found = []
    for seed in range(20):
        noise = pd.DataFrame(np.random.default_rng(seed).normal(size=(60, 3)), columns=[*"abc"])
        found.append(rs.ridge("a ~ b + c", noise, 1000).validate().scores.correlation)
    assert abs(np.mean(found)) < 0.15  # Pooled, it is about -0.35.


def test_a_cohort_is_resampled_as_the_fit_takes_its_rows():
    cohort = with_extras(sample(120, 3, seed=5)).assign(c=np.arange(120) % 20)
    clustered = rs.ridge("y ~ x0 + x1", DATA, cov_type=rs.Cluster("c"))
    expected = clustered.validate(data=cohort, groups="c").conf_int()
    close(clustered.validate(data=cohort).conf_int(), expected)
    assert clustered.validate(data=cohort.drop(columns="c")).conf_int().isna().all(axis=None)
    serial = rs.ridge("y ~ x0 + x1", DATA, cov_type=rs.HAC())
    expected = serial.validate(data=cohort, groups=np.arange(120) // 10).conf_int()
    close(serial.validate(data=cohort).conf_int(), expected)
