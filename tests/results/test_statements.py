"""What a table says of its own numbers, where features meet."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import ridgestats as rs
from benchmarks.calibration.rows import NAMED
from benchmarks.calibration.statements import ASSUMED, TOO_OFTEN, coefficient, size
from benchmarks.calibration.study import Finding, study
from benchmarks.calibration.worlds import World
from tests.oracle import close, quiet

TOWNS = pd.DataFrame({"region": list("nnnnssss"), "town": list("aabbccdd")})
TOWNS["y"] = np.repeat([0, 2, 8, 10], 2) + np.tile([-0.1, 0.1], 4)


def text(table):
    return " ".join(repr(table).split())


def drawn(**world):
    return World(**world).draw(np.random.default_rng(1)).data


@pytest.mark.sweep
@pytest.mark.parametrize(
    "name",
    [
        "clusters: default coding",
        "clusters: logistic, random intercept",
        "variances: an intercept",
        "blocks: linear, beside a correlate",
        "signs: linear",
        "held out: bounded",
        "intervals: 100 x 20, sparse, bayes",
    ],
)
def test_rows_of_the_calibration_benchmark_hold_within_wide_margins(name):
    for found in study(next(row for row in NAMED if row.name == name), draws=30):
        low, high = found.statement.least - 0.12, found.statement.most + 0.12
        assert found.verdict == "caveat" or low <= found.mean <= high, found.statement.name


def test_a_caveat_excuses_only_the_draws_that_carry_it_and_no_gross_miss():
    rejected, statement = (np.arange(100) < 20) * 1.0, size(coefficient("z"))
    row = replace(NAMED[0], named=True)

    def verdict(row=row, statement=statement, warned=rejected > 0, values=rejected, squares=1.0):
        return Finding(row, statement, values, warned, np.full(100, squares)).verdict

    assert verdict() == "caveat"
    assert verdict(warned=rejected == 0) == "MISSES"
    assert verdict(statement=statement.unless("", 0.15)) == "MISSES"
    assert verdict(replace(row, named=False)) == "MISSES"
    assert verdict(values=0 * rejected) == "holds"
    assert verdict(values=0 * rejected, squares=0.1) == "MISSES"


def test_a_sum_with_a_coefficient_at_its_bound_has_no_test():
    fit = rs.ridge("y ~ x + B", drawn(), 0, bounds={"B": (0, None)}, cov_type="bayes")
    held = fit.params.index[fit.params == 0][0]
    assert np.isnan(fit.t_test(f"x + {held} = 0").pvalue[0]) and fit.t_test("x = 0").pvalue < 0.01
    with pytest.raises(rs.RidgeError, match="a coefficient has no error"):
        fit.f_test(f"x + {held} = 0")


def test_a_bounded_block_is_tested_on_all_its_columns():
    data = drawn(signal=0)
    fit = rs.ridge("y ~ x + B", data, 0, bounds={"B": (0, None)}, cov_type="bayes")
    loose = data["B"][:, fit.params[2:] > 0]
    plain = sm.add_constant(data["x"])
    larger, smaller = (sm.OLS(data["y"], x).fit() for x in (np.hstack([plain, loose]), plain))
    ratio = (smaller.ssr - larger.ssr) / larger.scale / 10
    expected = [10, ratio, stats.f.sf(ratio, 10, larger.df_resid)]
    assert 0 < loose.shape[1] < 10
    close(fit.terms().loc["B", ["df", "statistic", "p_value"]], expected)


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.means("region"),
        lambda fit: fit.means("town", pairs=True, adjust="holm"),
        lambda fit: fit.margins("region"),
    ],
)
def test_setting_a_factor_across_one_within_it_warns(ask):
    fit = rs.ridge("y ~ region + town", TOWNS, 0.01, coding="full")
    with pytest.warns(rs.RidgeWarning, match="No level of 'town' occurs with two levels of 're"):
        assert "combinations that the data lack" in ask(fit).as_markdown()


def test_an_unpenalised_outer_factor_has_its_own_means():
    fit = rs.ridge("y ~ region + town", TOWNS, 0.01, coding="full", unpenalized="region")
    close(fit.means("region").estimate, [1, 9])


def test_a_basis_columns_ratio_is_said_to_mean_nothing(dataset):
    lung = dataset("survival", "cancer")
    curved, straight = (
        text(rs.ridge_cox(f"Surv(time, status) ~ {right}", lung, 0).ratios())
        for right in ("ns(age, 3)", "scale(age)")
    )
    assert "the ratio of one means nothing alone" in curved
    assert "means nothing" not in straight


def test_predictions_carry_the_fits_caveats():
    data = drawn(noise="serial", rows=400, signal=2)
    prediction = rs.ridge("y ~ x", data, 0).get_prediction()
    for table in (prediction.summary_frame(), prediction.conformal()):
        assert "Neighbouring residuals are correlated" in text(table)
    counts = drawn(outcome="spread", level=2)
    table = rs.ridge_glm(
        "y ~ x", counts, 0, family="poisson", cov_type="nonrobust"
    ).get_prediction()
    assert "overdispersed" in text(table.summary_frame())


def test_only_errors_centred_on_shrunken_estimates_have_a_caveat():
    for cov_type, is_said in ("bayes", True), ("auto", False):
        fit = rs.ridge("y ~ x + z", drawn(), 50, cov_type=cov_type)
        for table in (fit.tidy(), fit.terms(), fit.f_test("z = 0"), fit.margins(), fit.summary()):
            assert bool(re.search(ASSUMED, text(table))) == is_said
        assert bool(re.search(ASSUMED, fit.tidy().as_markdown())) == is_said
        assert not re.search(ASSUMED, text(fit.with_lam(0).tidy()))


@pytest.mark.parametrize(
    ("cov_type", "rows", "said"),
    [
        ("HC1", 40, "40 observations"),
        ("HC1", 200, None),
        ("robust", 40, None),
        (rs.Cluster("g", "CR1"), 100, "20 clusters"),
        (rs.Cluster("g", "CR1"), 800, None),
        (rs.Cluster("g"), 100, None),
        (rs.HAC(), 200, None),
        (rs.HAC(9), 200, "20 separate stretches"),
    ],
)
def test_textbook_sandwiches_from_few_units_say_so(cov_type, rows, said):
    fit = rs.ridge("y ~ x + z", drawn(rows=rows), 0, cov_type=cov_type)
    for table in (fit.tidy(), fit.summary(), fit.effect("x", 5)):
        assert bool(re.search(TOO_OFTEN, text(table))) == bool(said)
        assert not said or said in text(table)


def test_a_search_on_few_events_says_where_it_predicts_badly():
    data = drawn(outcome="survival", rows=24, signal=4, level=-2)
    with quiet():
        cox = rs.ridge_cox("Surv(time, event) ~ X", data, "reml")
        rules = {
            lam: rs.ridge_glm("event ~ X", data, lam, family="binomial") for lam in ("reml", "loo")
        }
    assert cox.edf > data["event"].sum() / 2
    assert "often predicts worse than none at all" in text(cox.summary())
    assert "worse than none" not in text(cox.with_lam(cox.lam).summary())
    assert "far too small a lam" in text(rules["reml"].summary())
    assert "far too small a lam" not in text(rules["loo"].summary())
