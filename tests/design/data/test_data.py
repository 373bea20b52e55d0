"""Data as people hold and save it gives the clean result, or a message that names the cause."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.oracle import A, G, close, sample, with_extras

FORMULA = "y ~ x + g + flag + C(k) + I(k^2):x"
CLEAN = pd.DataFrame(
    {
        "x": np.round(np.sin(np.arange(24)) * 40) / 4,
        "g": list("bca") * 8,
        "flag": np.arange(24) % 5 < 2,
        "k": np.arange(24) % 4 * 40,
        "y": np.cos(np.arange(24)),
    }
)


def with_gaps():
    """CLEAN and four more rows, each of which lacks one value."""
    extra = CLEAN[:4].astype(object).assign(g="only in dropped rows").astype(object)
    for at in range(4):
        extra.iloc[at, at] = None
    return pd.concat([extra[:2], CLEAN.astype(object), extra[2:]], ignore_index=True)


def arrow(data):
    return pytest.importorskip("pyarrow").Table.from_pydict(data.to_dict("list"))


def polars(data):
    return pytest.importorskip("polars").DataFrame(data.to_dict("list"))


FORMS = {
    "objects": lambda d: d,
    "nullable": lambda d: d.convert_dtypes(),
    "small types": lambda d: d.astype({"x": "float32", "k": "Int8", "g": "string"}),
    "arrow dtypes": lambda d: arrow(d).to_pandas(types_mapper=pd.ArrowDtype),
    "categorical": lambda d: d.astype(
        {"g": pd.CategoricalDtype(["a0", "a", "b", "c", "only in dropped rows"]), "k": "Int64"}
    ),
    "decimals": lambda d: d.assign(x=[None if v is None else Decimal(v) for v in d.x]),
    "repeated index": lambda d: d.set_axis([7] * len(d)),
    "multi-index": lambda d: d.set_index([d.g, d.y]),
    "untouched columns": lambda d: pd.concat(
        [d, pd.DataFrame([[[1], np.inf]] * len(d), columns=["z", "z"])], axis=1
    ),
    "dict": lambda d: d.to_dict("list"),
    "pyarrow": arrow,
    "polars": polars,
    "polars categorical": lambda d: polars(d).cast(
        {"g": pytest.importorskip("polars").Categorical}
    ),
    "polars decimal": lambda d: polars(d).cast({"x": pytest.importorskip("polars").Decimal(9, 2)}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_fit(form):
    data, expected = FORMS[form](with_gaps()), rs.ridge(FORMULA, CLEAN, 2)
    fit = rs.ridge(FORMULA, data, 2)
    assert list(fit.params.index) == list(expected.params.index)
    close(fit.params, expected.params)
    close(fit.predict(data), [np.nan] * 2 + list(expected.fittedvalues) + [np.nan] * 2)
    assert "Dropped 4 rows" in str(fit.summary())


def test_arithmetic_is_float64():
    data = {"k": np.array([10, 50, 100, 120], dtype="int8"), "y": [100, 2500, 10_000, 14_400]}
    close(rs.ridge("y ~ I(k**2)", data, 0).params, [0, 1])
    flags = {"a": [True, True, False, False], "b": [True, False, True, False], "y": [2, 1, 1, 0]}
    close(rs.ridge("y ~ I(a + b)", flags, 0).params, [0, 1])


def test_a_bool_response():
    close(rs.ridge("y ~ x", {**A, "y": [False, False, True, True]}, 0).params, [0.5, 0.5])


def test_rows_go_before_transforms_are_learnt():
    fit = rs.ridge("y ~ standardize(x)", {"x": [*A["x"], np.nan, 70], "y": [*A["y"], 5, np.nan]}, 0)
    close([fit.nobs, *fit.params], [4, 100, 2])


def test_an_expression_may_fill_its_own_gaps():
    fit = rs.ridge("y ~ I(x.fillna(1))", {"x": [-1, -1, 1, None], "y": A["y"]}, 4)
    close([fit.nobs, *fit.params, *fit.predict({"x": [np.nan]})], [4, 100, 1, 101])


def test_weights_and_groups_stay_aligned():
    data = with_extras(sample()).set_axis(np.arange(40)[::-1])
    data.loc[[3, 20], "x0"], data.loc[7, "w"], data.loc[9, "c"] = np.nan, np.nan, np.nan
    fits = [
        rs.ridge(
            "y ~ x0 + x1", d, rs.CV(d.c.to_numpy()), weights=d.w, cov_type=rs.Cluster(list(d.c))
        )
        for d in (data, data.dropna())
    ]
    close(fits[0].bse, fits[1].bse)
    assert fits[0].resid.index.equals(data.dropna().index)
    assert "4 rows for missing values in x0 (2)" in " ".join(fits[0].summary().notes)
    with pytest.raises(rs.RidgeError, match="index differs"):
        rs.ridge("y ~ x0", data, weights=data.w.sort_index())
    with pytest.raises(rs.RidgeError, match=r"missing in x0 \(2\)"):
        rs.ridge("y ~ x0", data, missing="raise")


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (["1", "2", "3", "?"], r"'\?'.*to_numeric.*C\(x\)"),
        (["1", "2", "2", "1"], "numbers as text"),
        (["1,5", "2,5", "1,5", "3"], "'1,5'.*decimal="),
        (["$1,200", "$900", "$900", "$5"], "numbers as text"),
        (["5%", "5%", "7%", "7%"], "numbers as text"),
        ([1, 2, 2, "n/a"], "'n/a'"),
        (pd.date_range("2020", periods=4), "dates"),
        (list(pd.date_range("2020", periods=4).date), "dates"),
        (pd.period_range("2020", periods=4, freq="M"), "dates"),
        (["2020-01-02", "2020-01-02", "03/04/2020", "03/04/2020"], "dates"),
        (["ann", "bo", "cy", "di"], "identifier.*- x"),
        ([1, 2, np.inf, 4], "x is not finite in 1 row"),
        ([1j, 2, 3, 4], "real numbers"),
        ([[1], [2], [3], [4]], "containers"),
        ([np.nan] * 4, r"No rows are left.*x \(4\)"),
        ([1e200, 1, 2, 3], "too large"),
        ([1e-200, 2e-200, 3e-200, 0], "too small"),
    ],
)
def test_an_ambiguous_column_names_the_cause(x, message):
    with pytest.raises(rs.RidgeError, match=message):
        rs.ridge("y ~ x", {"x": x, "y": A["y"]}, 1)


def test_a_wrapped_column_is_a_factor_whatever_it_looks_like():
    for x in (
        ["1", "2", "3", "?"],
        pd.date_range("2020", periods=4),
        [2**60, 2**60 + 1, 2**60 + 2, 0],
    ):
        data = {"x": x, "y": A["y"]}
        close(rs.ridge("y ~ C(x)", data, 0).predict(data), A["y"])


def test_duplicate_column_names():
    with pytest.raises(rs.RidgeError, match="More than one column is named 'x'"):
        rs.ridge("y ~ .", pd.DataFrame(np.eye(3), columns=["x", "x", "y"]))


@pytest.mark.parametrize(
    "levels",
    [
        ["a", "A", "b"],
        ["a", "a ", "b"],
        ["a", " ", "b"],
        ["é", "e\u0301", "b"],
        ["a", "ａ", "b"],
        ["a", "a.", "b"],
    ],
)
def test_lookalike_levels_are_warned(levels):
    with pytest.warns(rs.RidgeWarning, match="case or outer spaces|means missing"):
        rs.ridge("y ~ g", {**G, "g": levels * 2}, 1)


CSV = CLEAN.to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace(",", ";"), "separator: try sep=';'"),
        (CSV.replace(",", "\t"), "separator"),
        ("Results for 2020,,,,\n" + CSV, "title row"),
        ("Results for 2020\n" + CSV, "title row"),
        (CSV.replace(",", ", "), "Did you mean ' y'"),
        (CSV.replace("x,g", "X,g"), "Did you mean 'X'"),
        (CSV + CSV, "numbers as text, such as 'y'"),
    ],
)
def test_a_misread_file_names_the_cause(text, message):
    with pytest.raises(rs.RidgeError, match=message):
        rs.ridge("y ~ x + g", pd.read_csv(io.StringIO(text)))


def test_a_saved_index_is_not_a_silent_predictor():
    with pytest.raises(rs.RidgeError, match="Unnamed: 0"):
        rs.ridge("y ~ .", pd.read_csv(io.StringIO(CLEAN.to_csv())), 1)


def test_spreadsheets(tmp_path):
    pytest.importorskip("openpyxl")
    path = tmp_path / "data.xlsx"
    with_gaps().to_excel(path, index=False)
    close(
        rs.ridge(FORMULA, pd.read_excel(path), 2).fittedvalues,
        rs.ridge(FORMULA, CLEAN, 2).fittedvalues,
    )
    CLEAN.to_excel(path, index=False, startrow=2)
    with pytest.raises(rs.RidgeError, match="title row"):
        rs.ridge(FORMULA, pd.read_excel(path))


@pytest.mark.parametrize("width", [3, 150])
def test_a_fit_never_changes(width, each_route):
    data, w = sample(40, width), np.ones(40)
    expected = rs.ridge("y ~ .", data.copy(), 9)
    fit = rs.ridge("y ~ .", data, 9, weights=w)
    data.iloc[0], w[0] = 99.0, 5
    for series in (fit.params, fit.bse, fit.resid, fit.trace.params):
        series.iloc[:], series.index.name = 0.0, "edited"
    close(
        [fit.loo, *fit.params, *fit.bse, *fit.resid, *fit.fittedvalues],
        [expected.loo, *expected.params, *expected.bse, *expected.resid, *expected.fittedvalues],
    )
    close(fit.trace.params, expected.trace.params)
    assert fit.params.index.name is fit.resid.index.name is None
