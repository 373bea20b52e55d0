"""lag() and forecast(), against statsmodels' ARDL and against recursion by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats
from statsmodels.tsa.api import ARDL

import ridgestats as rs
from tests.oracle import close, quiet

RNG = np.random.default_rng(1)
X = RNG.normal(size=112)
WHOLE = pd.DataFrame(
    {"x": X, "y": 20 + signal.lfilter([1], [1, -0.5, -0.2], X + RNG.normal(size=112))}
).assign(id=np.tile(list("ab"), 56), n=RNG.poisson(3, 112))
PAST, NEW = WHOLE[:100], WHOLE[100:]
FORMULA = "y ~ lag(y, [1, 2]) + lag(x, range(3))"


def test_several_lags_are_one_term_named_by_their_steps():
    fit = rs.ridge("y ~ lag(x, [1, 4], by=id)", PAST, 2)
    made = PAST.assign(**{f"x{k}": PAST.x.groupby(PAST.id).shift(k) for k in (1, 4)})
    close(fit.params, rs.ridge("y ~ x1 + x4", made, 2).params)
    assert list(fit.params.index[1:]) == [f"lag(x, [1, 4], by=id)[{k}]" for k in (1, 4)]


def test_a_difference_smooths_the_lags():
    term = "lag(x, range(4))"
    fit = rs.ridge(f"y ~ {term}", PAST, np.inf, penalty={term: rs.Difference()})
    close(fit.params.iloc[1:], [rs.ridge("y ~ x.rolling(4).sum()", PAST, 0).params.iloc[1]] * 4)


def test_the_forecast_is_that_of_ardl():
    theirs = ARDL(PAST.y, 2, PAST[["x"]], 2).fit()
    found = rs.ridge(FORMULA, PAST, 0).forecast(NEW)
    close(found["mean"], theirs.forecast(12, exog=NEW[["x"]]))
    assert list(found.index) == list(NEW.index)


def recursion(params, shocks=0):
    y, shocks = [*PAST.y], np.broadcast_to(shocks, 12)
    for t in range(100, 112):
        y.append(params @ [1, y[t - 1], y[t - 2], X[t], X[t - 1], X[t - 2]] + shocks[t - 100])
    return np.array(y[100:])


@pytest.mark.parametrize(
    "options",
    [
        {"lam": 5, "cov_type": "bayes"},
        {"lam": 5, "prior": {"lag(x, range(3))": 0.2}, "cov_type": "sampling"},
        {"lam": 0, "cov_type": "HC3"},
    ],
)
def test_the_interval_carries_the_noise_and_the_coefficients(options):
    fit = rs.ridge(FORMULA, PAST, **options)
    b = fit.params.to_numpy()
    slopes = (
        np.array([recursion(b + step) - recursion(b - step) for step in 1e-6 * np.eye(6)]) / 2e-6
    )
    echoes = np.array([recursion(b, shock) - recursion(b) for shock in np.eye(12)])
    echoes *= (1 + 4 / fit.nobs) ** (np.arange(12) - np.arange(12)[:, None])
    variances = np.diag(slopes.T @ fit.cov_params() @ slopes) + fit.scale * (echoes**2).sum(axis=0)
    reach = stats.t.ppf(0.95, fit.df_resid) * np.sqrt(variances)
    close(fit.forecast(NEW, alpha=0.1), recursion(b)[:, None] + reach[:, None] * [0, -1, 1], 1e-7)


def test_the_default_interval_of_one_step_is_that_of_a_new_row():
    fit, row = rs.ridge("y ~ lag(y) + x", PAST, 5), NEW[:1]
    lagged = PAST.assign(before=PAST.y.shift())
    plain = rs.ridge("y ~ before + x", lagged, 5, cov_type=rs.HAC())
    plain = plain.get_prediction(row.assign(before=PAST.y.iloc[-1]))
    close(fit.forecast(row), plain.summary_frame()[["mean", "obs_ci_lower", "obs_ci_upper"]])


def test_a_transformed_left_side_is_fed_and_its_outcomes_are_not_read(tmp_path):
    rs.ridge("log(y) ~ lag(np.log(y)) * x", PAST, 1).save(tmp_path / "fit")
    found = rs.load(tmp_path / "fit").forecast(NEW.assign(y=-1), history=PAST)
    close(found, rs.ridge("y ~ lag(y) * x", PAST.assign(y=np.log(PAST.y)), 1).forecast(NEW[["x"]]))


def test_each_group_follows_its_own_history():
    fit = rs.ridge("y ~ id + lag(y, by=id) + lag(x, 2, by=id)", PAST, 1)
    together = fit.forecast(NEW[:9])
    for name, rows in NEW[:9].groupby("id"):
        alone = fit.forecast(rows, history=PAST[PAST.id == name])
        close(together.loc[rows.index], alone)
        last = PAST[PAST.id == name].iloc[-2:]
        close(alone["mean"].iloc[0], fit.params @ [1, name == "b", last.y.iloc[1], last.x.iloc[0]])


def test_a_glm_gives_the_mean_until_it_needs_its_own_outcomes():
    fit = rs.ridge_glm("n ~ lag(n, 2) + lag(x)", PAST, 1, family="poisson")
    rows = np.column_stack([np.ones(2), WHOLE.n[98:100], X[99:101]])
    close(fit.forecast(NEW[:2]), np.exp(rows @ fit.params)[:, None])
    with pytest.raises(rs.RidgeError, match="Only a linear fit's own response"):
        fit.forecast(NEW[:3])


def test_without_lags_it_is_a_prediction():
    fit = rs.ridge("y ~ x", PAST, 1)
    expected = fit.get_prediction(NEW).summary_frame()[["mean", "obs_ci_lower", "obs_ci_upper"]]
    close(fit.forecast(NEW), expected)


@pytest.mark.parametrize(
    ("terms", "options", "words"),
    [
        ("lag(y, 3)", {"history": PAST[:2]}, "history is too short"),
        ("lag(y, 3)", {"history": PAST.assign(y=PAST.y.mask(PAST.index == 98))}, "gap in 'y'"),
        ("lag(x)", {"new": NEW[["id"]]}, "gap in 'x'"),
        ("lag(x) + n", {"new": NEW.assign(n=np.nan)}, "lacks 'n'"),
        ("lag(y, by=id)", {"new": NEW.assign(id="c")}, "no rows of the group 'c'"),
        ("lag(y, by=id) + lag(x)", {}, "same by="),
        ("I(lag(y)^2)", {}, "linear in those"),
        ("x.cumsum()", {}, "depends on the other rows"),
    ],
)
def test_refusals(terms, options, words):
    with pytest.raises(rs.RidgeError, match=words):
        rs.ridge(f"y ~ {terms}", PAST, 1).forecast(**{"new": NEW} | options)


def test_a_stored_fit_needs_a_history(tmp_path):
    rs.ridge(FORMULA, PAST, 1).save(tmp_path / "fit")
    with pytest.raises(rs.RidgeError, match="history="):
        rs.load(tmp_path / "fit").forecast(NEW)


def test_a_root_near_one_is_noted():
    walk = pd.DataFrame({"y": np.cumsum(X + 1)})
    with quiet():
        fit = rs.ridge("y ~ lag(y)", walk, 0)
        assert f"root of {fit.params.iloc[1]:.3g}" in repr(fit.forecast(NEW[:1]))
    assert "root" not in repr(rs.ridge(FORMULA, PAST, 0).forecast(NEW))


def test_dates_that_do_not_carry_on_are_refused():
    dated = WHOLE.set_axis(pd.date_range("2020-01-05", periods=112, freq="W"))
    fit = rs.ridge(FORMULA, dated[:100], 1)
    fit.forecast(dated[100:])
    with pytest.raises(rs.RidgeError, match="do not carry on"):
        fit.forecast(dated[102:])


PANEL = WHOLE.set_axis(pd.date_range("2024-01-07", periods=56, freq="W").repeat(2))
BY_ID = "y ~ lag(x, range(3), by=id)"


@pytest.mark.parametrize(
    ("formula", "rows", "options", "words"),
    [
        (BY_ID, PANEL[::-1], {}, "not in rising order"),
        ("y ~ lag(x)", PANEL, {}, "dates in the index repeat"),
        ("y ~ lag(x)", PANEL.sort_values("id", kind="stable"), {}, "not in rising order"),
    ],
)
def test_a_panel_in_the_wrong_order_is_refused(formula, rows, options, words):
    with pytest.raises(rs.RidgeError, match=words):
        rs.ridge(formula, rows, 1, **options)


def test_errors_for_one_series_warn_of_a_panel():
    with pytest.warns(rs.RidgeWarning, match="groups alternate"):
        rs.ridge(BY_ID, PANEL, 1, cov_type=rs.HAC(3))


@pytest.mark.filterwarnings("error")
def test_a_panel_in_either_right_order_is_not():
    for rows in PANEL[:100], PANEL[:100].sort_values("id", kind="stable"):
        fit = rs.ridge(BY_ID, rows, 1)
        close(fit.forecast(PANEL[100:]), rs.ridge(BY_ID, PAST, 1).forecast(NEW))
    rs.ridge(BY_ID, rows, 1, cov_type=rs.HAC(3))
    with pytest.raises(rs.RidgeError, match="do not carry on"):
        fit.forecast(PANEL[104:])
    with pytest.raises(rs.RidgeError, match="not in rising order"):
        fit.validate(data=PANEL[::-1])


def test_a_splitter_by_time_needs_the_dates_in_order():
    splitter = pytest.importorskip("sklearn.model_selection").TimeSeriesSplit(3)
    rows = PANEL.sort_values("id", kind="stable")
    with pytest.warns(rs.RidgeWarning, match="trained on later rows"):
        rs.ridge(BY_ID, rows, 1).validate(splitter)
    with pytest.warns(rs.RidgeWarning, match="trained on later rows"):
        rs.ridge(BY_ID, rows, rs.CV(splitter))


def test_contributions_refuse_a_lag_of_the_response_that_would_carry_them_on():
    rng = np.random.default_rng(0)
    fit = rs.ridge("y ~ lag(y) + x", {"y": rng.normal(size=50), "x": rng.normal(size=50)}, 1)
    with pytest.raises(rs.RidgeError, match="does not support a lag of the response"):
        fit.contributions()
