"""Each built-in function and operator gives R's value, or is refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.oracle import close, columns_of, quiet

FROM_R = pd.read_csv(Path(__file__).parents[2] / "reference" / "expressions.csv")
T = np.arange(1, 19)
DATA = pd.DataFrame(
    {
        "x": 2 * np.sin(T * T),
        "z": np.cos(3 * T),
        "h": np.tile([0.15, 0.25, 0.35, 0.45, 2.675, 1.005], 3) + (T - 1) // 6,
        "k": [1, 2, 3] * 6,
        "m": (T % 4 == 0) * 2,
        "p": T % 5 < 2,
        "q": T % 2 == 0,
        "g": np.repeat(list("bca"), 6),
        "y": np.sin(T),
    }
)


@pytest.mark.parametrize("expression", FROM_R.expression.unique())
def test_the_columns_are_rs(expression, tmp_path):
    rows = FROM_R[FROM_R.expression == expression]
    fit = rs.ridge(f"y ~ {expression}", DATA, 1, coding="columns")
    close(columns_of(fit)[:, 1:].T, [text.split() for text in rows["values"]], 1e-10, 1e-11)
    if expression.startswith(("cut", "relevel", "factor")) and "FALSE)" not in expression:
        for ours, theirs in zip(fit.params.index[1:], rows.name, strict=True):
            assert theirs.replace(" ", "").endswith(ours.partition("[T.")[2][:-1])
    fit.save(tmp_path / "fit")
    close(rs.load(tmp_path / "fit").predict(DATA[3:5]), fit.fittedvalues[3:5])


def test_comparisons_bind_before_or():
    data = {"k": [1, 2, 3] * 2, "p": [False] * 3 + [True] * 3, "y": [1, 0, 0, 1, 1, 1]}
    close(rs.ridge("y ~ I(k == 1 | p)", data, 0).params, [0, 1])


@pytest.mark.parametrize(
    "mask", ["k.astype(int) & 2 == 2", "(k.astype(int) & 2) > 0", "0 < 2 & k.astype(int)"]
)
def test_bit_masks_stay_bit_masks(mask):
    close(columns_of(rs.ridge(f"y ~ I({mask})", DATA, 1))[:, 1], DATA.k > 1)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("I(k == 1 | x.isna())", "Bracket each comparison"),
        ("I(k & m)", "logical in R and bitwise in Python"),
        ("I(k == '1')", "text with a number"),
        ("I(g != 1)", "text with a number"),
        ("I(x - x[1])", "from 1 and from 0"),
        ("I(k %% 2)", "For R's %%, write %"),
        ("I(g %in% c('a'))", "isin"),
        ("I(!p)", "For R's !"),
        ("sqrt(k, z)", "one argument"),
        ("np.minimum(x, z, k)", "pmin"),
        ("I(x - mean(x, 0.1))", "mean cannot be called so"),
        ("pmin(x, z, na.rm=TRUE)", "pmin cannot be called so"),
        ("I(z * max(x, 0))", "pmax"),
        ("I(z * sum(x, k))", r"I\(a \+ b\)"),
        ("ifelse(g, 1, 0)", "true or false"),
        ("as.numeric(g)", "cat.codes"),
        ("as.numeric(factor(k))", "cat.codes"),
        ("C(g, 'b')", r"Treatment\('b'\)"),
        ("standardize(x, 3, 2)", r"scale\(x, 3, 2\)"),
        ("te(x, z)", "mgcv"),
        ("relevel(g, 2)", "position"),
        ("relevel(g, 'q')", "'q'.*'a', 'b', 'c'"),
        ("factor(k, labels=c('a', 'b', 'c'))", "needs levels="),
        ("cut(k, c(1, 2, 3))", "include.lowest"),
        ("cut(x, c(0, 0, 1))", "distinct"),
        ("ns(m, 4)", "many ties"),
        ("ns(x, df=5, knots=c(0))", "number of knots"),
        ("bs(x, knots=np.linspace(-1, 1, 5000))", "the limit is 1,000"),
        ("cr(x, None, np.linspace(-1, 1, 5000))", "the limit is 1,000"),
        ("ns(x, knots=np.linspace(-1, 1, 5000))", "the limit is 1,000"),
        ("I((k * 100).astype('int8'))", "int8 cannot hold"),
        ("np.uint8(k - 2)", "uint8 cannot hold"),
    ],
)
def test_what_has_no_one_meaning_is_refused(expression, message):
    with pytest.raises(rs.RidgeError, match=message):
        rs.ridge(f"y ~ {expression}", DATA, 1)


DAY = np.arange(1.0, 361, 3)
TIMES = pd.DataFrame(
    {
        "t": pd.Timestamp("2020-12-31").as_unit("ns") + pd.to_timedelta(DAY, "D"),
        "g": pd.Categorical(np.arange(120)),
        "y": np.sin(DAY),
    }
)
CODE, NANOSECONDS = np.arange(120.0), (DAY + 18627) * 86400e9


def squared(values):
    return values * values


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("t.dt.day_of_year^4", DAY**4),
        ("t.dt.day_of_year^9", DAY**9),
        ("t.dt.day_of_year^-1", 1 / DAY),
        ("g.cat.codes * g.cat.codes + 100", CODE**2 + 100),
        ("2^g.cat.codes", 2**CODE),
        ("1 << g.cat.codes", 2**CODE),
        ("np.square(g.cat.codes)", CODE**2),
        ("squared(g.cat.codes)", CODE**2),
        ("np.power(t.dt.day_of_year, 9)", DAY**9),
        ("t.dt.day_of_year.pow(9)", DAY**9),
        ("np.prod([g.cat.codes] * 12, axis=0)", CODE**12),
        ("exp(g.cat.codes)", np.exp(CODE)),
        ("-g.cat.codes.astype('uint8')", -CODE),
        ("g.cat.codes.astype('uint64') - 5", CODE - 5),
        ("t.astype('int64') * 10", NANOSECONDS * 10),
        ("y * t.astype('int64').sum()", np.sin(DAY) * NANOSECONDS.sum()),
        ("y * sum(t.astype('int64'))", np.sin(DAY) * NANOSECONDS.sum()),
    ],
)
def test_no_integer_wraps(expression, expected):
    fit = rs.ridge(f"other ~ I({expression})", TIMES.assign(other=TIMES.y), 1)
    close(columns_of(fit)[:, 1], expected, 1e-13, 0)


def test_whole_numbers_stay_whole():
    fit = rs.ridge("y ~ C(t.dt.quarter * 2 + 1)", TIMES, 1)
    assert fit.params.index[1].endswith("[T.5]")


def test_a_sum_of_a_few_hundred_columns():
    data = pd.DataFrame(np.sin(np.arange(1250.0)).reshape(5, 250)).add_prefix("x")
    fit = rs.ridge(f"y ~ I({' + '.join(data.columns)})", data.assign(y=data.x0), 1)
    close(columns_of(fit)[:, 1], data.sum(axis=1))


def test_a_colon_is_not_a_range(dataset):
    meats = dataset("modeldata", "meats")
    with pytest.warns(rs.RidgeWarning, match="product, not a range"):
        rs.ridge("fat ~ x_001:x_100", meats, 1)
    for formula in ("fat ~ x_001*x_100", "fat ~ x_001:x_002", "fat ~ x_001:water"):
        assert "range" not in str(rs.ridge(formula, meats, 1).summary())


def test_a_comparison_among_terms_is_warned():
    with pytest.warns(rs.RidgeWarning, match="z > 0 is fitted as a term of its own"):
        rs.ridge("y ~ x + z > 0", DATA, 1)
    with quiet():
        expected = rs.ridge("y ~ x + z > 0", DATA, 1).params
    close(rs.ridge("y ~ x + (z > 0)", DATA, 1).params, expected)


def test_knots_that_tie_with_the_boundary_move_inside():
    x = np.append(np.zeros(56), np.arange(1, 45))
    data = {"x": x, "y": np.sqrt(x)}
    with pytest.warns(rs.RidgeWarning, match="ties put a knot on the boundary.* 15, 29"):
        fit = rs.ridge("y ~ ns(x, 3)", data, 0)
    close(fit.fittedvalues, rs.ridge("y ~ ns(x, knots=[15, 29])", data, 0).fittedvalues)
