"""impute(), against columns that were filled beforehand."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import ridgestats as rs
from tests.oracle import close, quiet, sample, with_extras

WHOLE = with_extras(sample(60, 3, seed=2)).assign(
    k=[1, 9, 9, 9, 2, 1] * 10, p=[True, False, True] * 20
)
ROWS = np.arange(60)
DATA = WHOLE.assign(
    x0=WHOLE.x0.mask(ROWS % 7 == 0),
    g=WHOLE.g.mask(ROWS % 9 == 1),
    k=WHOLE.k.mask(ROWS % 12 == 1),
    p=WHOLE.p.astype("boolean").mask(ROWS % 10 == 4),
)


def filled(data, like):
    values = {name: like[name].mode().iloc[0] for name in "gkp"} | {"x0": like.x0.median()}
    return data.fillna(values).assign(gap=data.x0.isna()).astype({"p": float})


FORMULA = "y ~ ns(impute(x0), 2) + is.na(x0) + impute(g) + C(impute(k)) + impute(p)"
PLAIN = "y ~ ns(x0, 2) + gap + g + C(k) + p"


@pytest.mark.parametrize("form", ["frame", "chunks", "categories", "polars"])
def test_it_fills_with_the_median_or_the_commonest_level(form):
    data = DATA.astype({"g": "category"}) if form == "categories" else DATA
    if form == "polars":
        data = pytest.importorskip("polars").from_pandas(DATA)
    fit = rs.ridge(FORMULA, (lambda: [DATA[:20], DATA[20:]]) if form == "chunks" else data, 2)
    assert fit.nobs == 60
    close(fit.params, rs.ridge(PLAIN, filled(DATA, DATA), 2).params)


def test_a_stored_fit_fills_new_rows_as_it_learnt(tmp_path):
    rs.ridge(FORMULA, DATA, 2).save(tmp_path / "fit")
    fit, plain = rs.load(tmp_path / "fit"), rs.ridge(PLAIN, filled(DATA, DATA), 2)
    close(fit.predict(DATA[:9]), plain.predict(filled(DATA[:9], DATA)))
    empty = {name: [None] for name in ["x0", "g", "k", "p"]}
    close(
        fit.predict(empty),
        plain.predict(filled(pd.DataFrame(empty, dtype=object), DATA).infer_objects()),
    )
    assert "Gaps in x0 (9), g (7), p (6), k (5) were filled" in " ".join(fit.summary().notes)
    assert "use the complete rows alone" in " ".join(fit.summary().notes)
    assert "any errors ignore it" in repr(rs.ridge(FORMULA, DATA, 2, cov_type="bayes").tidy())


@pytest.mark.parametrize("lam", [0, 2])
@pytest.mark.parametrize("source", [DATA, lambda: [DATA[:20], DATA[20:]]], ids=["frame", "chunks"])
def test_errors_are_those_of_the_complete_rows(source, lam):
    fit = rs.ridge("y ~ impute(x0) + x1 + impute(g)", source, lam)
    peer = smf.ols("y ~ g + x0 + x1", DATA).fit()
    close([fit.debiased, fit.bse, fit.pvalues], [peer.params, peer.bse, peer.pvalues])


def test_each_split_learns_its_own_filling():
    found = rs.ridge("y ~ impute(x0) + x1", DATA, 2).validate(ROWS // 30).predictions
    for train, test in (DATA[:30], DATA[30:]), (DATA[30:], DATA[:30]):
        fit = rs.ridge("y ~ x0 + x1", filled(train, train), 2)
        close(found[test.index], fit.predict(filled(test, train)))


def test_a_matrix_is_filled_column_by_column():
    matrix = DATA[["x0", "k"]]
    fit = rs.ridge("y ~ impute(M)", {"y": DATA.y, "M": matrix}, 2)
    close(fit.params, rs.ridge("y ~ x0 + k", DATA.fillna(matrix.median()), 2).params)
    assert list(fit.params.index[1:]) == ["impute(M)[x0]", "impute(M)[k]"]


def test_counts_weigh_the_median():
    counts = ROWS % 3 + 1
    fit = rs.ridge("y ~ impute(x0)", DATA, 2, weights=rs.Counts(counts))
    close(fit.params, rs.ridge("y ~ impute(x0)", DATA.iloc[np.repeat(ROWS, counts)], 2).params)


def test_a_use_outside_it_still_drops_the_row():
    assert rs.ridge("y ~ I(impute(x0) * (x0 > 0))", DATA, 2).nobs == 51


def test_means_take_a_filled_factor_as_a_factor():
    with quiet():
        found = rs.ridge(FORMULA, DATA, 2).margins(["g", "k"])
        expected = rs.ridge(PLAIN, filled(DATA, DATA), 2).margins(["g", "k"])
    close(found["estimate"], expected["estimate"])


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ impute(x0 > 0)", "one column as it stands"),
        ("y ~ impute(x0, 3)", "one column as it stands"),
        ("impute(x0) ~ x1", "for predictors"),
        ("y ~ impute(none)", "has no value"),
    ],
)
def test_refusals(formula, words):
    with pytest.raises(rs.RidgeError, match=words):
        rs.ridge(formula, DATA.assign(none=np.nan), 2)


@pytest.mark.parametrize("term", ["impute(x)", "x.fillna(0)", "impute(x) + is.na(x)"])
def test_a_slope_is_of_the_rows_that_have_the_variable(term):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=90), "g": list("abc") * 30})
    rows["y"] = rows.x + rng.normal(size=90)
    rows["x"] = rows.x.mask((rows.g == "c") | ((rows.g == "b") & (rows.index < 45)))
    fit = rs.ridge(f"y ~ {term}", rows, 0)
    expected = [fit.params.iloc[-1], fit.bse.iloc[-1]]
    found = fit.margins("x", by="g")[["estimate", "std_error"]].to_numpy()
    np.testing.assert_allclose(found, [expected, expected, [np.nan] * 2])
    assert "averaged over the rows that have it" in repr(fit.margins("x"))
    assert fit.margins("x", data=rows[rows.g == "c"]).estimate.isna().all()


def test_a_lasting_slope_passes_through_earlier_gaps():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(90, 2)), columns=["x", "y"])
    rows.loc[::4, "x"] = np.nan
    fit = rs.ridge("y ~ lag(impute(x), range(3))", rows, 0)
    assert fit.margins("x").estimate[0] == pytest.approx(fit.params.iloc[1:].sum())


def test_rows_with_filled_gaps_are_not_taken_as_grouped():
    x = np.sin(np.arange(60.0))
    data = {"x": np.where(np.arange(60) % 7, x, np.nan), "y": x + np.cos(np.arange(60) * 3.0)}
    assert "grouped" not in " ".join(rs.ridge("y ~ impute(x)", data, 1).validate(3).notes)
