"""With `rs.Counts`, every result is that of the data with each row repeated."""

import pickle
from functools import partial

import numpy as np
import pytest

import ridgestats as rs
from tests.oracle import close, quiet, sample, with_extras


def counted(rows=40, columns=3):
    data = with_extras(sample(rows, columns, seed=4))
    data = data.assign(n=np.random.default_rng(0).integers(0, 6, rows), t=np.arange(rows) % 5)
    return data.assign(g=["alone", "few", *data.g[2:]], n=[1, 3, *data.n[2:]])


def both(fit, formula, data, lam, **options):
    with quiet():
        found = fit(formula, data, lam, weights=rs.Counts("n"), **options)
        return found, fit(formula, data.loc[data.index.repeat(data.n)], lam, **options)


DATA = counted()
RIGHT = "g + center(x0) + bs(x1, df=4) + x2"
RULES = ["auto", "loo", "reml", "bayes", "aic", "aicc", "bic", "hkb", rs.PerTerm(), rs.CV("c")]
COVARIANCES = ["bayes", "integrated", "HC0", "HC1", "HC2", "HC3", rs.HAC(2), rs.Cluster("c")]
COVARIANCES += [rs.Cluster("c", "CR3"), rs.Cluster(["c", "t"])]


@pytest.mark.parametrize("lam", [*RULES, rs.Equivalent("SAS", 0.1)], ids=str)
@pytest.mark.parametrize("free", [(), "g"])
def test_a_rule(lam, free, each_route):
    if free and isinstance(lam, rs.Equivalent):
        free = ()
    fit, expected = both(rs.ridge, f"y ~ {RIGHT}", DATA, lam, unpenalized=free)
    close(fit.glance(), expected.glance(), 1e-5)
    close([fit.params, fit.bse], [expected.params, expected.bse], 1e-5)


@pytest.mark.parametrize("cov_type", COVARIANCES, ids=str)
def test_a_covariance(cov_type, each_route):
    fit, expected = both(rs.ridge, f"y ~ {RIGHT}", DATA, 3, cov_type=cov_type)
    close(fit.conf_int(), expected.conf_int(), 1e-7)
    with quiet():
        close(fit.effect("x2", 1).upper, expected.effect("x2", 1).upper, 1e-6)


@pytest.mark.parametrize("cov_type", ["bayes", rs.Cluster("c")], ids=str)
def test_what_has_a_value_for_each_row(cov_type, each_route):
    fit, expected = both(rs.ridge, f"y ~ {RIGHT}", DATA, 3, cov_type=cov_type)
    used = DATA[DATA.n > 0]
    influence = expected.influence().groupby(level=0).first()
    close(fit.influence(), influence, 1e-7)
    close(fit.influence(used, weights="n"), influence, 1e-7)
    close(fit.durbin_watson, expected.durbin_watson)
    for own in (fit.get_prediction(), fit.get_prediction(used)):
        close(own.summary_frame(), expected.get_prediction(used).summary_frame())
        close(own.conformal(0.1), expected.get_prediction(used).conformal(0.1))
    close(fit.margins(["x0", "g"]).iloc[:, 2:], expected.margins(["x0", "g"]).iloc[:, 2:], 1e-6)


@pytest.mark.parametrize("lam", ["auto", "reml", "bayes", 2.0])
@pytest.mark.parametrize("shape", [(15, 30), (60, 4000)])
def test_more_columns_than_rows(lam, shape):
    fit, expected = both(rs.ridge, "y ~ starts_with('x')", counted(*shape), lam)
    close([fit.lam, fit.edf, fit.loo], [expected.lam, expected.edf, expected.loo], 1e-6, 1e-9)
    close(fit.params, expected.params, 1e-6)


@pytest.mark.parametrize("lam", ["loo", "aic", "reml", rs.CV("c")], ids=str)
@pytest.mark.parametrize(
    ("left", "family"), [("I(y > 3)", "binomial"), ("round(abs(y))", "poisson")]
)
def test_a_glm(lam, left, family):
    fit, expected = both(partial(rs.ridge_glm, family=family), f"{left} ~ {RIGHT}", DATA, lam)
    close(fit.glance(), expected.glance(), 1e-4)
    close(fit.conf_int(), expected.conf_int(), 1e-4, 1e-5)


def test_a_lasso_and_many_folds():
    pytest.importorskip("sklearn")
    fit, expected = both(rs.lasso, f"y ~ {RIGHT}", DATA, rs.CV("c"))
    close(fit.selection.curve, expected.selection.curve, 1e-6)
    fit, expected = both(rs.ridge, f"y ~ {RIGHT}", DATA, rs.CV("w", grid=[1, 5]))
    close(fit.selection.curve, expected.selection.curve)


def test_huge_counts_take_no_room_and_travel(tmp_path):
    data = {"g": list("abcd"), "y": [1, 2, 4, 8], "n": [10**11] * 4}
    fit = rs.ridge("y ~ I(g > 'b')", lambda: [data], 1, weights=rs.Counts("n"), cov_type="HC0")
    fit.save(tmp_path / "fit")
    for each in (fit, rs.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert each.nobs == 4 * 10**11
        close(each.bse.iloc[0], np.sqrt(0.25 / 2e11), 1e-6)
    assert rs.ridge("y ~ g", data, 1, weights=rs.Counts("n")).nobs == 4 * 10**11


@pytest.mark.parametrize("count", [-1, 0.5, np.inf])
def test_counts_must_be_counts(count):
    with pytest.raises(rs.RidgeError, match="whole numbers and not negative.*row 0"):
        rs.ridge("y ~ x0", DATA, weights=rs.Counts([count] + [1] * 39))
