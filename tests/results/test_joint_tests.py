import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import linalg, stats

import ridgestats as rs
from tests.oracle import Dense, close, design, quiet, sample, with_extras

DATA = with_extras(sample(150, 3, seed=3)).assign(h=lambda d: np.where(d.c > 3, "u", "v"))
HYPOTHESES = "x0 = x1, x2 = 0.1, Intercept = 3"
RIGHTS = ["g * h + x0", "g * x0 + h", "g * h * x0", "x0 * x1 + g", "h + h:x0", "g * poly(x0, 2)"]


def peer_of(right, **options):
    spelt = right.replace("poly(x0, 2)", "np.column_stack([x0, x0**2])")
    return smf.ols(f"y ~ {spelt}", DATA).fit(**options)


@pytest.mark.parametrize("cov_type", ["bayes", "HC3"])
def test_joint_tests_are_statsmodels(cov_type):
    fit = rs.ridge("y ~ x0 + x1 + x2", DATA, 0, cov_type=cov_type)
    peer = peer_of("x0 + x1 + x2", cov_type=cov_type.replace("bayes", "nonrobust"), use_t=True)
    pairs = [(fit.f_test(HYPOTHESES), peer.f_test(HYPOTHESES))]
    for use_f in (None, False):
        expected = peer.wald_test(HYPOTHESES, use_f=use_f, scalar=True)
        pairs.append((fit.wald_test(HYPOTHESES, use_f=use_f), expected))
    for found, expected in pairs:
        close([found.statistic, found.pvalue], [expected.statistic, expected.pvalue])
        assert found.distribution == expected.distribution


def test_joint_tests_of_a_glm():
    data = DATA.assign(n=np.floor(DATA.y.abs()))
    fit = rs.ridge_glm("n ~ x0 + x1", data, 0, family="poisson")
    peer = smf.glm("n ~ x0 + x1", data, family=sm.families.Poisson()).fit(tol=1e-14)
    for found, expected in [
        (fit.wald_test("x0, x1"), peer.wald_test("x0, x1", scalar=True)),
        (fit.f_test("x0, x1"), peer.f_test("x0, x1")),
    ]:
        close([found.statistic, found.pvalue], [expected.statistic, expected.pvalue], 1e-6)


def test_a_collinear_pair_is_significant_together():
    data = DATA.assign(x1=DATA.x0 + 1e-3 * DATA.x1, y=DATA.y + 3 * DATA.x0)
    fit = rs.ridge("y ~ x0 + x1 + x2", data, 0.1, cov_type="bayes")
    dense = Dense(design(data), data.y, 0.1)
    pair = dense.params[1:3]
    expected = pair @ np.linalg.solve(dense.covariance("bayes")[1:3, 1:3], pair) / 2
    found = fit.f_test("x0 = 0, x1 = 0")
    close([found.fvalue, found.pvalue], [expected, stats.f.sf(expected, 2, dense.df)], 1e-7)
    assert found.pvalue < 1e-9 < 0.05 < fit.pvalues[1:3].min()
    found = rs.ridge("y ~ x0 + x1 + x2", data, 0.1).f_test("x0 = 0, x1 = 0")
    peer = smf.ols("y ~ x0 + x1 + x2", data).fit().f_test("x0 = 0, x1 = 0")
    close([found.fvalue, found.pvalue], [peer.fvalue, peer.pvalue], 1e-7)


@pytest.mark.parametrize(
    ("hypotheses", "options", "message"),
    [
        ("x0 = 0, 2 * x0 = 0", {}, "follow from the others"),
        ("x0, x1, x2", {"cov_type": rs.Cluster("h")}, "singular"),
        ("g[a], g[b], g[c], g[d]", {"coding": "full"}, "singular"),
    ],
)
def test_a_singular_hypothesis(hypotheses, options, message):
    with pytest.raises(rs.RidgeError, match=message):
        rs.ridge("y ~ g + x0 + x1 + x2", DATA, 1, **options).f_test(hypotheses)


@pytest.mark.parametrize("right", RIGHTS)
@pytest.mark.parametrize("coding", ["reference", "full"])
@pytest.mark.parametrize("robust", [None, "hc3"])
def test_anova_is_of_type_two(right, coding, robust):
    fit = rs.ridge(f"y ~ {right}", DATA, 0, coding=coding, cov_type="HC3" if robust else "bayes")
    expected = sm.stats.anova_lm(peer_of(right), typ=2, robust=robust)[:-1]
    close(fit.anova()[["df", "statistic", "p_value"]], expected[["df", "F", "PR(>F)"]], 1e-7)


@pytest.mark.parametrize("right", RIGHTS[:3])
@pytest.mark.parametrize("free", [(), "h"])
def test_fully_coded_terms_are_tested_as_sum_coded_ones(right, free):
    summed = right.replace("g", "C(g, Sum)").replace("h", "C(h, Sum)")
    expected = sm.stats.anova_lm(peer_of(summed), typ=3)[1:-1]
    for lam in (0, 1e-8):
        found = rs.ridge(f"y ~ {right}", DATA, lam, coding="full", unpenalized=free).terms()[1:]
        close(found[["df", "statistic"]], expected[["df", "F"]], 1e-6)


def test_levels_have_the_errors_of_their_departures(dataset):
    wage = dataset("ISLR", "Wage")
    fit = rs.ridge("log(wage) ~ education + jobclass", wage, 1e-6, coding="full")
    peer = smf.ols("np.log(wage) ~ C(education, Sum) + C(jobclass, Sum)", wage).fit()
    close(fit.bse.iloc[[0, 1, 2, 3, 4, 6]], peer.bse, 1e-6)
    terms = rs.ridge("log(wage) ~ education * jobclass", wage, coding="full").terms()
    assert terms["df"].tolist() == [1, 4, 1, 4]
    assert terms["p_value"]["education"] < 1e-50


@pytest.mark.parametrize("right", ["g * h + x0", "g * x0", "C(g, Sum) * h", "g:h + g:x0 - 1"])
@pytest.mark.parametrize("rows", [150, 1])
def test_full_coding_takes_only_the_idle_directions_from_the_covariance(right, rows):
    data = DATA.groupby(["g", "h"]).head(rows)
    fit = rs.ridge(f"y ~ {right}", data, 2, coding="full", standardize=False, cov_type="bayes")
    x, penalised = fit.design().to_numpy(), 1.0 * (fit.params.index != "Intercept")
    whole = Dense(x, data.y, 2, diagonal=penalised).covariance("bayes")
    idle = linalg.null_space(fit.design(DATA).to_numpy())
    along = idle @ np.linalg.solve(idle.T * penalised @ idle, idle.T * penalised)
    kept = np.eye(len(penalised)) - along
    close(fit.cov_params(), kept @ whole @ kept.T, 1e-7)
    close(fit.bse**2, np.diag(kept @ whole @ kept.T), 1e-7)
    new = fit.design(DATA).to_numpy()
    close(fit.get_prediction(DATA).summary_frame().mean_se ** 2, np.diag(new @ whole @ new.T), 1e-7)


def test_full_coding_beside_many_columns():
    x = sample(150, 1500).drop(columns="y")
    data = {"X": x, "g": DATA.g, "y": DATA.y}
    fit = rs.ridge("y ~ g + X", data, 500, coding="full", cov_type="bayes")
    errors, levels = fit.bse.filter(like="g["), [f"g[{level}]" for level in "abcd"]
    departures = np.pad(np.eye(4) - 1 / 4, [(0, 0), (1, 1500)])
    close([errors, np.diag(fit.cov_params(levels)) ** 0.5], [fit.t_test(departures).sd] * 2, 1e-7)


def test_an_empty_cell_and_a_dropped_term():
    data = DATA[(DATA.g != "a") | (DATA.h != "u")]
    with quiet():
        found = rs.ridge("y ~ g * h", data, 1e-7, coding="full").anova()
    small, large = (smf.ols(f"y ~ {right}", data).fit() for right in ("g + h", "0 + I(g + h)"))
    close(found.loc["g:h", ["df", "statistic"]], [2, large.compare_f_test(small)[0]], 1e-5)
    fit = rs.ridge("y ~ g * h + x0", DATA, rs.PerTerm(), coding="full")
    assert np.isinf(fit.penalties).any()
    assert fit.terms()["df"]["g"] == 3
    assert fit.bse["g[b]"] < 0.2


def test_terms_say_where_a_main_effect_is_tested():
    def told(right, **options):
        return " ".join(repr(rs.ridge(f"y ~ {right}", DATA, 1, **options).terms()).split())

    assert "('g', 'h') is tested at the reference level of 'h', 'g'" in told("g * h")
    assert "('g') is tested at 'x0' = 0" in told("g * x0", coding="full")
    assert "is tested" not in told("g * h", coding="full") + told("g + x0")


def test_anova_lm_is_refused_under_a_penalty():
    fits = [rs.ridge(formula, DATA, 5) for formula in ("y ~ x0", "y ~ x0 + x1")]
    with pytest.raises(rs.RidgeError, match="f_test"):
        sm.stats.anova_lm(*fits)
    found = sm.stats.anova_lm(*(fit.with_lam(0) for fit in fits))
    close(found["F"][1], peer_of("x0 + x1").tvalues["x1"] ** 2)
