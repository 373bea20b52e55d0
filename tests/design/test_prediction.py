import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.oracle import A, G, close, sample, with_extras

DATA = with_extras(sample())


def test_one_row_out_for_each_row_in():
    fit, new = rs.ridge("y ~ x", A, 4), pd.DataFrame({"x": [1, np.nan, -1]}, [7, 7, 8])
    close(fit.predict(new), [101, np.nan, 99])
    assert list(fit.predict(new).index) == [7, 7, 8]
    assert list(fit.get_prediction(new).summary_frame().isna().all(axis=1)) == [False, True, False]
    assert fit.predict(new[:0]).empty
    close(fit.predict({"x": [None]}), [np.nan])
    close(rs.ridge("y ~ 1", A).predict(new), [100] * 3)


@pytest.mark.parametrize(
    "right",
    [
        "g*x0",
        "C(c) + poly(x0, 3)",
        "bs(x0, 5) + cr(x1, 4)",
        "standardize(x0)",
        "I(x0 - x0.mean())",
        "I(x0 / np.max(x0))",
        "pd.cut(x0, [-99, 0, 99])",
    ],
)
def test_a_single_row_gets_its_fitted_value(right):
    fit = rs.ridge(f"y ~ {right}", DATA, 1)
    row = DATA[4:5].astype({"g": "category", "c": float})
    close(fit.predict(row), fit.fittedvalues[4:5])
    close(fit.predict(DATA.iloc[4]), fit.fittedvalues[4:5])


def zscore(x):
    return (x - x.mean()) / x.std()


@pytest.mark.parametrize(
    "term",
    [
        "zscore(x0)",
        "x0.rank()",
        "x0.cumsum()",
        "pd.qcut(x0, 3)",
        "pmin(x0, np.percentile(x0, [99]))",
    ],
)
def test_what_depends_on_other_rows_is_not_replayed(term):
    with pytest.raises(rs.RidgeError, match="depends on the other rows"):
        rs.ridge(f"y ~ {term}", DATA, 1).predict(DATA[:9])


def test_a_column_must_come_from_the_new_data():
    x = np.array([5.0, 6, 7, 8])
    for formula in ("y ~ x", "y ~ I(x * 2)"):
        with pytest.raises(rs.RidgeError, match="no column 'x'"):
            rs.ridge(formula, A, 4).predict({"z": x})


def test_a_changed_type_is_named():
    with pytest.raises(rs.RidgeError, match=r"'x' held numbers.*'\?'"):
        rs.ridge("y ~ x", A, 4).predict({"x": ["1", "?"]})
    with pytest.raises(rs.RidgeError, match="'g' held text"):
        rs.ridge("y ~ g", G, 4).predict({"g": [1]})


def test_unseen_levels():
    new = {"g": ["a", "zebra"]}
    full = rs.ridge("y ~ g", G, 2, coding="full", standardize=False)
    close(full.predict(new, unseen="average"), [2, 4])
    with pytest.raises(rs.RidgeError, match="'zebra'.*unseen='average'"):
        full.predict(new)
    for fit in (rs.ridge("y ~ g", G, 2), rs.ridge("y ~ g", G, 2, coding="full", unpenalized="g")):
        with pytest.raises(rs.RidgeError, match="coding='full'"):
            fit.predict(new, unseen="average")
    crossed = rs.ridge("y ~ g*x0", DATA, 2, coding="full")
    each = crossed.predict({"g": list("abcd"), "x0": [2] * 4})
    close(crossed.predict({"g": ["zebra"], "x0": [2]}, "average"), [each.mean()])


def test_a_spline_outside_its_range():
    data = DATA.assign(t=np.linspace(2, 8, 40))
    with pytest.raises(rs.RidgeError, match=r"bs\(t, 4\).*9 is outside.*2 to 8.*cr\(\)"):
        rs.ridge("y ~ bs(t, 4)", data, 1).predict({"t": [9]})
    beyond = rs.ridge("y ~ cr(t, 4)", data, 1).predict({"t": [9, 10, 11]})
    close(beyond[1], (beyond[0] + beyond[2]) / 2)
