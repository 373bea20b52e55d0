"""Expressions that look at other rows see the data as given, and are never replayed."""

import math  # noqa: F401

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import ridgestats as rs
from tests.oracle import close, columns_of, sample, with_extras

SERIES = {"x": [1, 4, 2, 8, 5, 7], "y": [0, 1, np.nan, 2, 8, 5]}
GAPPY = with_extras(sample(40, 2)).set_axis(range(100, 140))
GAPPY.loc[[104, 120], "y"], GAPPY.loc[[110, 111, 130], "x0"], GAPPY.loc[125, "x1"] = [np.nan] * 3


def previous(values):
    return values.shift()


def above_median(values):
    return np.where(values > values.median(), 1.0, 0.0)


def clean(values):
    return values.mask(values == -999, values.median())


def demean(values):
    return values - values.mean()


def chunks(data, size):
    return lambda: (data[first : first + size] for first in range(0, len(data), size))


@pytest.mark.parametrize(
    ("term", "rows"),
    [("x.shift(fill_value=0)", 5), ("x.shift(1)", 4), ("lag(x)", 4), ("previous(x)", 4)],
)
def test_a_lag_does_not_jump_a_dropped_row(term, rows):
    fit = rs.ridge(f"y ~ {term}", SERIES, 0)
    close([fit.nobs, *fit.params], [rows, 0, 1])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x0.diff() + x1",
        "y ~ x0.rolling(3).mean()",
        "y ~ x0.rolling(3, min_periods=1).mean()",
        "y ~ x0.cumsum() + x1.rank()",
        "y ~ x0.ffill()",
        "y ~ x0.groupby(g).shift()",
        "y ~ np.log(w).diff():g",
        "y ~ I(x0.shift() - x1.shift(2))",
        "y ~ x0.shift().fillna(0)",
        "y ~ I(x1.values[::-1])",
        "y ~ I(w - w.iloc[0]) - 1",
        "y ~ previous(x0) + np.abs(previous(previous(x1)))",
        "y ~ g.shift()",
        "y.diff() ~ y.shift()",
    ],
)
def test_the_rows_and_values_are_statsmodels(formula):
    data = GAPPY.astype({"g": object})
    fit, theirs = rs.ridge(formula, data, 0), smf.ols(formula, data).fit()
    assert fit.resid.index.equals(theirs.resid.index)
    close(fit.params, theirs.params)


def test_gaps_are_counted_under_the_terms_name():
    fit = rs.ridge("y ~ lag(x, 2)", SERIES, 1, unpenalized="lag(x,2)")
    assert "Dropped 3 rows for missing values in lag(x, 2) (2), y (1)." in fit.summary().notes
    with pytest.raises(rs.RidgeError, match=r"missing in lag\(x\) \(1\)"):
        rs.ridge("x ~ lag(x)", SERIES, missing="raise")


def test_a_row_of_weight_zero_still_has_its_place():
    data = {**SERIES, "y": [0, 1, 99, 2, 8, 5], "w": [1, 1, 0, 1, 1, 1]}
    close(rs.ridge("y ~ lag(x)", data, 0, weights="w").params, [0, 1])


@pytest.mark.parametrize(
    ("term", "known"),
    [
        ("I(lag(x0) > x1)", lambda d: d.x0.shift().notna() & d.x1.notna()),
        ("lag(x0 > 0)", lambda d: d.x0.shift().notna()),
        ("ifelse(lag(x0) > 0, 1, 0)", lambda d: d.x0.shift().notna()),
        ("above_median(x0)", lambda d: d.x0.notna()),
        ("I(x0.fillna(0) > x1)", lambda d: d.x1.notna()),
        ("I(x0.fillna(0) + x1)", lambda d: d.x1.notna()),
    ],
)
def test_a_gap_never_passes_for_false(term, known):
    fit = rs.ridge(f"y ~ {term}", GAPPY, 1)
    assert fit.resid.index.equals(GAPPY.index[known(GAPPY) & GAPPY.y.notna()])


@pytest.mark.parametrize("bad", [0, -1])
@pytest.mark.parametrize(
    "term", ["lag(log(x))", "log(lag(x))", "log(x).rolling(2).mean()", "previous(log(x))"]
)
def test_a_log_of_zero_is_no_gap(term, bad):
    with pytest.raises(rs.RidgeError, match="not finite.*log of zero"):
        rs.ridge(f"y ~ {term}", {**SERIES, "x": [1, 4, 2, bad, 5, 7]}, 0)


def test_summaries_and_transforms_use_the_rows_kept():
    x, kept = pd.Series(SERIES["x"]), [1, 3, 4, 5]
    lagged = x.shift()[kept]
    cases = {
        "center(lag(x))": lagged - lagged.mean(),
        "I(lag(x) - lag(x).mean())": lagged - lagged.mean(),
        "lag(center(x))": lagged - x[kept].mean(),
        "lag(x - x.mean())": lagged - x[kept].mean(),
    }
    for term, expected in cases.items():
        close(columns_of(rs.ridge(f"y ~ {term}", SERIES, 1))[:, 1], expected)


@pytest.mark.parametrize(
    ("term", "message"),
    [("lag(x, -1)", "whole number"), ("lag(x, 1.5)", "whole number"), ("lag(x, 6)", "No rows")],
)
def test_a_bad_lag(term, message):
    with pytest.raises(rs.RidgeError, match=message):
        rs.ridge(f"y ~ {term}", SERIES)


@pytest.mark.parametrize(
    "term",
    [
        "lag(x1)",
        "x1.ffill()",
        "I(x1.values[::-1])",
        "I(c.isin(x1.round()))",
        "g.astype('category').cat.codes",
        "demean(x1)",
    ],
)
def test_they_are_refused_on_new_rows_and_in_chunks(term, tmp_path):
    data = with_extras(sample())
    fit = rs.ridge(f"y ~ {term}", data, 1)
    fit.save(tmp_path / "fit")
    for each in (fit, rs.load(tmp_path / "fit")):
        with pytest.raises(rs.RidgeError, match="depends on the other rows"):
            each.predict(data)
    with pytest.raises(rs.RidgeError, match="chunk to chunk"):
        rs.ridge(f"y ~ {term}", chunks(data, 15), 1)


@pytest.mark.parametrize("digits", [0, 5])
def test_three_coded_rows_among_thousands_are_noticed(digits):
    x = np.random.default_rng(0).normal(50, 3, 5000).round(digits)
    complete = pd.DataFrame({"x": x, "y": x})
    coded = complete.copy()
    coded.loc[[17, 2500, 4000], "x"] = -999
    for training in (coded, complete):
        with pytest.raises(rs.RidgeError, match="depends on the other rows"):
            rs.ridge("y ~ clean(x)", training, 0).predict(coded[17:18])
    with pytest.raises(rs.RidgeError, match="chunk to chunk"):
        rs.ridge("y ~ clean(x)", chunks(coded[100:], 1000), 0)


@pytest.mark.parametrize("size", [10, 20, 25])
def test_sorted_chunks_cannot_hide_a_dependence(size):
    data = sample(80, 1).assign(year=np.repeat([2020, 2021, 2022, 2023], 20))
    with pytest.raises(rs.RidgeError, match="chunk to chunk"):
        rs.ridge("y ~ x0 + demean(year)", chunks(data, size), 0)


def test_knots_cannot_come_from_a_chunk():
    with pytest.raises(rs.RidgeError, match="chunk to chunk"):
        rs.ridge("y ~ bs(x0, knots=x0.quantile([0.3, 0.6]))", chunks(sample(80), 20), 1)


def test_a_row_wise_function_never_meets_a_gap():
    def strict(values):
        return values.map(int)

    fit = rs.ridge("y ~ strict(x0)", GAPPY, 1)
    close(fit.predict(GAPPY).loc[fit.resid.index], fit.fittedvalues)
    close(rs.ridge("y ~ strict(x0)", chunks(GAPPY, 7), 1).params, fit.params)


def test_codes_keep_the_order_that_they_were_fitted_with():
    levels = ["lo", "mid", "hi"]
    data = pd.DataFrame({"g": pd.Categorical(levels * 2, levels), "y": [0, 1, 2] * 2})
    fit = rs.ridge("y ~ g.cat.codes", data, 0)
    for new in (pd.Categorical(levels), levels):
        close(fit.predict({"g": new}), [0, 1, 2])
    with pytest.raises(rs.RidgeError, match="'top'.*no place in its order"):
        fit.predict({"g": ["top"]})
    ordered = rs.ridge("y ~ I(g > 'lo')", data.assign(g=data.g.cat.as_ordered()), 0)
    close(ordered.predict({"g": levels}), [0, 1.5, 1.5])


@pytest.mark.parametrize("term", ["I(t.astype('int64'))", "I(t.dt.hour)", "C(t)"])
def test_times_keep_their_unit_and_zone(term, tmp_path):
    times = pd.Series(pd.date_range("2020", periods=12, freq="5h", tz="Asia/Tokyo", unit="s"))
    fit = rs.ridge(f"y ~ {term}", {"t": times, "y": np.arange(12)}, 1)
    fit.save(tmp_path / "fit")
    for each in (fit, rs.load(tmp_path / "fit")):
        close(each.predict({"t": times.dt.as_unit("ns").dt.tz_convert("UTC")}), fit.fittedvalues)
    with pytest.raises(rs.RidgeError, match="time zone Asia/Tokyo"):
        fit.predict({"t": times.dt.tz_localize(None)})


def over_numpys_median(values):
    return (values > np.median(values)) * 1.0


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("over_numpys_median(x0)", over_numpys_median),
        ("stats.zscore(x0)", stats.zscore),
        ("I(x0 / np.linalg.norm(x0))", lambda x: x / np.linalg.norm(x)),
        ("I((x0 > np.average(x0)) * 1)", lambda x: x > x.mean()),
    ],
)
def test_a_gap_does_not_spoil_a_function_of_the_whole_column(term, column):
    present = GAPPY.dropna(subset="x0")
    expected = np.asarray(column(present.x0))[present.y.notna()]
    close(columns_of(rs.ridge(f"y ~ {term}", GAPPY, 1))[:, 1], expected)


def test_quantiles_are_summaries_of_the_rows_kept():
    x = GAPPY.dropna(subset=["x0", "y"]).x0
    fit = rs.ridge("y ~ np.digitize(x0, np.quantile(x0, [0.3, 0.6]))", GAPPY, 1)
    close(columns_of(fit)[:, 1], np.digitize(x, np.quantile(x, [0.3, 0.6])))


def test_a_lag_that_a_gap_spoils_throughout_is_refused():
    def spoilt(values):
        return values.shift() > np.median(values)

    with pytest.raises(rs.RidgeError, match="wrong values when its input has a gap"):
        rs.ridge("y ~ spoilt(x0)", GAPPY, 1)


@pytest.mark.parametrize("name", ["v", "x1"])
def test_a_summary_in_a_lambda_is_of_its_argument(name):
    data = with_extras(sample())
    term = f"I(w * x1.groupby(g).transform(lambda {name}: {name} - {name}.mean()))"
    expected = data.w * (data.x1 - data.groupby("g").x1.transform("mean"))
    close(columns_of(rs.ridge(f"y ~ {term}", data, 1))[:, 1], expected)


@pytest.mark.parametrize(
    "term",
    [
        "s.str.split().str[0]",
        "s.str.split().str.len()",
        "np.asarray(x0)",
        "bs(x1, knots=np.arange(0, 2))",
        "c.isin(np.arange(3))",
        "I(np.c_[x0, x1] @ np.array([1, 2]))",
        "x0.map(lambda v: max(v, 0))",
        "x0.map(lambda v: v - x0.mean())",
        "I([math.tanh(v) for v in x0])",
    ],
)
def test_ordinary_python_is_replayed(term):
    data = GAPPY.assign(s=["a b", "c d e", None, "a c"] * 10)
    fit = rs.ridge(f"y ~ {term}", data, 1)
    for rows in (fit.resid.index[:1], fit.resid.index):
        close(fit.predict(data.loc[rows]), fit.fittedvalues[rows])
