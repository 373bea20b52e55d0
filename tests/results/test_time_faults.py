"""Forecasts follow the formula and the dates, and not the values or the length of the history."""

from itertools import cycle

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.oracle import close, quiet

X = np.array([1, 4, 2, 8, 5, 7, 3, 9, 6, 20.0])
FOOT = pd.DataFrame({"x": X, "y": [np.nan, *(X[1:8] + 2 * X[:7]), np.nan, np.nan]})
DATED_FOOT = FOOT.set_axis(pd.date_range("2020", periods=10, freq="MS"))


@pytest.mark.parametrize(
    ("data", "new", "expected"),
    [
        (FOOT, FOOT[8:], [24, 32]),
        (FOOT, FOOT[8:].reset_index(drop=True), [24, 32]),
        (FOOT, {"x": [6, 20, 1]}, [24, 32, 41]),
        (FOOT, FOOT[9:], [32]),
        (FOOT, FOOT[8:].assign(x=[0, 1]), [18, 1]),
        (FOOT, pd.DataFrame({"x": [1]}, [10]), [41]),
        (FOOT.assign(x=FOOT.x[:8]), {"x": [6, 20]}, [24, 32]),
        (DATED_FOOT, DATED_FOOT[8:].assign(x=[0, 1]), [18, 1]),
    ],
    ids=["own", "renumbered", "longer", "later", "scenario", "after", "blank", "dated"],
)
def test_rows_at_the_foot_are_forecast_where_they_stand(data, new, expected):
    fit = rs.ridge("y ~ x + lag(x)", data, 0)
    close(fit.forecast(new)["mean"], expected)
    close(fit.forecast(new, history=data)["mean"], expected)


def test_rows_that_could_replace_the_foot_or_follow_it():
    fit = rs.ridge("y ~ x + lag(x)", FOOT, 0)
    with pytest.raises(rs.RidgeError, match="replace those or follow them"):
        fit.forecast({"x": [0]})
    close(fit.forecast({"x": [0]}, history=FOOT[:8])["mean"], [18])
    close(fit.forecast({"x": [0]}, history=FOOT)["mean"], [40])


def series(seed=0, rows=80):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=rows), "open": rng.integers(0, 2, rows) * 1.0})
    y = np.full(rows, 5.0)
    for at in range(1, rows):
        y[at] = 3 + 0.4 * y[at - 1] + 0.3 * data.x[at] + rng.normal(0, 0.3)
    return data.assign(y=y, id=np.arange(rows) % 2)


def test_each_series_of_a_panel_has_its_own_foot():
    data = series()
    blank = data.assign(y=data.y.mask(data.index >= 75))
    formula = "y ~ x + lag(y, by=id)"
    expected = rs.ridge(formula, data[:75], 0).forecast(data[75:])
    close(rs.ridge(formula, blank, 0).forecast(blank[75:]), expected)


def test_a_lag_that_only_equals_the_response_is_not_taken_for_it():
    data = series()
    data.loc[77:, "open"] = 1
    fit, new = rs.ridge("y ~ lag(y * open)", data, 0), {"open": [0, 0, 0]}
    level, slope = fit.params
    for history in data, data[-3:]:
        close(
            fit.forecast(new, history=history)["mean"], [level + slope * data.y[79], level, level]
        )


RIGHTS = [
    "lag({y})",
    "lag({y}, [1, 3])",
    "lag({y}):open",
    "lag(x, range(3))",
    "lag(x * open, 2)",
    "I(lag({y}) - lag({y}, 2))",
    "lag(lag({y}))",
    "x",
]


@pytest.mark.parametrize("seed", range(10))
def test_a_forecast_is_the_same_from_any_long_enough_history(seed):
    rng, data = np.random.default_rng(seed), series(seed)
    data.loc[70:74, "open"] = 1
    left = rng.choice(["y", "log(y)", "I(y / 2)", "np.sqrt(y)"])
    right = " + ".join(rng.choice(RIGHTS, 3, replace=False)).format(y=left)
    with quiet():
        fit = rs.ridge(f"{left} ~ {right}", data[:75], 1, cov_type="bayes")
        expected = fit.forecast(data[75:])
        for rows in 3, 4, int(rng.integers(5, 70)):
            close(fit.forecast(data[75:], history=data[75 - rows : 75]), expected, 1e-7)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("log(y) ~ lag(log(impute(y)))", r"use lag\(log\(y\)\)"),
        ("log(y) ~ log(lag(y))", r"use lag\(log\(y\)\)"),
        ("log(y) ~ lag(is.na(y)) + lag(log(y))", r"use lag\(log\(y\)\)"),
        ("I(y - lag(y)) ~ lag(y)", "itself made from a lag"),
        ("y ~ log(lag(y))", "linear in those"),
    ],
)
def test_a_lag_that_cannot_be_fed_says_why(formula, words):
    with quiet():
        fit = rs.ridge(formula, series(), 1)
        assert len(fit.forecast(1)) == 1
    with pytest.raises(rs.RidgeError, match=words):
        fit.forecast(3)


def test_the_advice_for_a_change_works():
    data = series()
    change = rs.ridge("I(y - lag(y)) ~ lag(y)", data, 0).forecast(1)["mean"]
    level = rs.ridge("y ~ offset(lag(y)) + lag(y)", data, 0).forecast(3)
    close(level["mean"][1], data.y[79] + change[1])
    close(level, rs.ridge("y ~ lag(y)", data, 0).forecast({"step": [1, 2, 3]}))


def test_one_of_several_responses_is_fed():
    data = series()
    expected = rs.ridge("log(y) ~ lag(log(y))", data, 0).forecast(3)["mean"]
    close(
        rs.ridge("cbind(x, log(y)) ~ lag(log(y))", data, 0)["log(y)"].forecast(3)["mean"], expected
    )


def test_a_gap_is_named_with_its_row():
    data = series()
    fit = rs.ridge("y ~ lag(x, 2)", data, 0)
    with pytest.raises(rs.RidgeError, match="gap in 'x', in row 78 of the history"):
        fit.forecast(1, history=data.assign(x=data.x.mask(data.index == 78)))
    with pytest.raises(rs.RidgeError, match="gap in 'x', in row 1 of the new data"):
        fit.forecast(3)


def as_arrow(dates):
    pytest.importorskip("pyarrow")
    return pd.Index(dates.date, dtype="date32[pyarrow]")


FORMS = {
    "plain": lambda dates: dates,
    "periods": lambda dates: dates.to_period("D"),
    "zoned": lambda dates: dates.tz_localize("America/New_York"),
    "arrow": as_arrow,
    "date": lambda dates: pd.Index(dates.date),
    "text": lambda dates: dates.strftime("%Y-%m-%d"),
    "level": lambda dates: pd.MultiIndex.from_arrays([["shop"] * len(dates), dates]),
}


# A form is read the same at any frequency, so each has a short step and a long one.
@pytest.mark.parametrize(
    ("form", "frequency"), [*zip(FORMS, cycle(["D", "B", "W"])), *zip(FORMS, cycle(["MS", "QS"]))]
)
def test_dates_that_contradict_a_lag_are_refused(form, frequency):
    plain, formula = series(), "y ~ lag(x)"
    data = plain.set_axis(FORMS[form](pd.date_range("2001-02-01", periods=80, freq=frequency)))
    fit = rs.ridge(formula, data.iloc[:70], 0)
    close(fit.forecast(data.iloc[70:]), rs.ridge(formula, plain[:70], 0).forecast(plain[70:]))
    for rows, words in (
        (data.iloc[::-1], "not in rising order"),
        (data.sample(frac=1, random_state=0), "not in rising order"),
        (data.iloc[np.arange(80) % 7 != 3], "11 gaps"),
    ):
        with pytest.raises(rs.RidgeError, match=words):
            rs.ridge(formula, rows, 0)
        with pytest.raises(rs.RidgeError, match=words):
            fit.forecast({"x": [0]}, history=rows)
    for new in data.iloc[72:], data.iloc[69:], data.iloc[70::2]:
        with pytest.raises(rs.RidgeError, match="do not carry on"):
            fit.forecast(new)


def test_the_advice_for_dates_left_out_works():
    data = series().set_axis(pd.date_range("2001", periods=80))
    is_kept = np.arange(80) % 7 != 3
    expected = rs.ridge("y ~ lag(x)", data.where(pd.Series(is_kept, data.index), axis=0), 0)
    close(rs.ridge("y ~ lag(x)", data[is_kept].asfreq("D"), 0).params, expected.params)


def test_holidays_and_irregular_visits_are_lagged_by_row():
    data, expected = series(), rs.ridge("y ~ lag(x)", series(), 0).params
    trading = pd.bdate_range("2001", periods=82).delete([20, 55])
    visits = pd.Timestamp("2001") + pd.to_timedelta(np.cumsum(1 + np.arange(80) * 7 % 40), "D")
    for dates in trading, visits:
        close(rs.ridge("y ~ lag(x)", data.set_axis(dates), 0).params, expected)


def test_a_column_of_dates_out_of_order_is_refused():
    data = series().assign(day=pd.date_range("2001", periods=80))
    with pytest.raises(rs.RidgeError, match="dates in 'day' are not in rising order"):
        rs.ridge("y ~ lag(x)", data[::-1].reset_index(drop=True), 0)
    born = pd.Timestamp("1970") + pd.to_timedelta(np.arange(80) ** 3 % 9973, "D")
    assert rs.ridge("y ~ lag(x)", data.assign(day=born), 0).nobs == 79


@pytest.mark.parametrize("form", ["plain", "zoned", "periods", "date"])
def test_new_rows_long_after_the_history_in_another_form(form):
    dates = pd.date_range("2001", periods=80)
    fit = rs.ridge("y ~ lag(x)", series()[:70].set_axis(dates[:70].as_unit("ns")), 0)
    new = series()[70:]
    assert len(fit.forecast(new.set_axis(FORMS[form](dates[70:].as_unit("s"))))) == 10
    with pytest.raises(rs.RidgeError, match="do not carry on"):
        fit.forecast(new.set_axis(FORMS[form]((dates[70:] + pd.DateOffset(years=10)).as_unit("s"))))


def test_errors_for_a_series_refuse_shuffled_dates():
    data = series().set_axis(pd.date_range("2001", periods=80)).sample(frac=1, random_state=0)
    with pytest.raises(rs.RidgeError, match="not in rising order"):
        rs.ridge("y ~ x", data, 0, cov_type=rs.HAC())


LONDON = pd.date_range("2021-03-01", periods=80, tz="Europe/London")
CALENDARS = {
    "holidays": pd.bdate_range("2021-01-04", periods=80, freq="C", holidays=["2021-01-18"]),
    "office hours": pd.date_range("2021-01-04", periods=80, freq="bh"),
    "twice a month": pd.date_range("2021", periods=80, freq="SMS"),
    "summer time": pd.DatetimeIndex(LONDON.tz_convert("UTC").tolist()),
    "durations": pd.timedelta_range(0, periods=80, freq="h"),
}


@pytest.mark.parametrize("calendar", CALENDARS)
def test_other_calendars(calendar):
    data = series().set_axis(CALENDARS[calendar])
    fit = rs.ridge("y ~ lag(x)", data[:70], 0)
    assert len(fit.forecast(data[70:])) == 10
    with pytest.raises(rs.RidgeError, match="do not carry on"):
        fit.forecast(data[77:])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_column_of_dates_is_checked_as_an_index_is(library):
    held = pytest.importorskip(library).DataFrame
    data = series().assign(month=pd.date_range("2001", periods=80, freq="MS"))
    fit = rs.ridge("y ~ lag(y) + x", held(data[:77]), 1)
    assert len(fit.forecast(held(data[77:]))) == 3
    for new in data[77:][::-1], data[78:], data[10:13]:
        with pytest.raises(rs.RidgeError, match="do not carry on"):
            fit.forecast(held(new))
    for rows, words in (pd.concat([data, data]), "by=group"), (data.drop(index=9), "1 gap"):
        with pytest.raises(rs.RidgeError, match=words):
            rs.ridge("y ~ lag(y)", held(rows), 1)


def test_a_panel_needs_its_groups_to_be_forecast():
    with pytest.raises(rs.RidgeError, match="Give a table with 'id'"):
        rs.ridge("y ~ lag(y, by=id)", series(), 1).forecast(3)
