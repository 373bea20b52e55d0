"""Choosing k as the textbooks do, and a fit from published correlations."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize

import ridgestats as rs
from tests.oracle import close, sample, with_extras

FORMULA = "TOTEMP ~ GNP + UNEMP + ARMED + POP + YEAR"
PREDICTORS = ["GNP", "UNEMP", "ARMED", "POP", "YEAR"]
DATA = with_extras(sample(60, 3, seed=2))


def textbook(data, k):
    """The betas and the VIFs at k, from the correlation matrix."""
    corr = data[PREDICTORS].corr().to_numpy()
    inverse = np.linalg.inv(corr + k * np.eye(len(corr)))
    return inverse @ data[PREDICTORS].corrwith(data.TOTEMP), np.diag(inverse @ corr @ inverse)


def test_the_table_is_the_textbooks(longley):
    table = rs.ridge(FORMULA, longley).trace_table(k=[0.05, 0, 0.002])
    assert list(table.index) == [0, 0.002, 0.05]
    assert list(table.columns.unique(0)) == ["beta", "coef", "vif", "fit"]
    for k, row in table.iterrows():
        betas, vifs = textbook(longley, k)
        close(row["beta"], betas, 1e-9)
        close(row["vif"], vifs, 1e-9)
        resid = longley.TOTEMP - row["coef"]["Intercept"] - longley[PREDICTORS] @ row["coef"][1:]
        eigenvalues = np.linalg.eigvalsh(longley[PREDICTORS].corr())
        edf = 1 + np.sum(eigenvalues / (eigenvalues + k))
        rss = resid @ resid
        expected = [1 - rss / (15 * longley.TOTEMP.var()), (rss / (16 - edf)) ** 0.5, edf]
        assert list(row["fit"]) == pytest.approx([*expected, 16 * rss / (16 - edf) ** 2])


def test_the_table_for_a_paper(longley):
    table = rs.ridge("TOTEMP ~ GNP + edf", longley.assign(edf=longley.POP)).trace_table(0.1)
    assert "| k | β: GNP | β: edf | B: Intercept |" in table.as_markdown()
    cells = table.round(1).as_markdown().splitlines()[-1].strip("| ").split(" | ")
    assert {len(cell.split(".")[1]) for cell in cells[1:]} == {1}


def test_a_fit_without_a_k_has_a_table_by_lam():
    fit = rs.ridge("y ~ x0 + x1", DATA, weights="w")
    with pytest.raises(rs.RidgeError, match="weights"):
        fit.trace_table()
    with pytest.raises(rs.RidgeError, match="not both"):
        fit.trace_table(1, lam=1)
    close(
        fit.trace_table(lam=3)["coef"].iloc[0], rs.ridge("y ~ x0 + x1", DATA, 3, weights="w").params
    )


@pytest.mark.parametrize("limit", [10, 5, 1, 0.01])
def test_max_vif_is_the_least_k_that_meets_the_limit(limit, longley):
    k = optimize.brentq(lambda k: textbook(longley, k)[1].max() - limit, 0, 1e3, xtol=1e-15)
    fit = rs.ridge(FORMULA, longley, rs.MaxVIF(limit))
    assert fit.lam == pytest.approx(16 * k, rel=1e-8)
    assert fit.vif.max() <= limit


def test_max_vif_at_its_edges(longley):
    assert rs.ridge("TOTEMP ~ GNP + ARMED", longley, rs.MaxVIF()).lam == 0
    with pytest.raises(rs.RidgeError, match="out of reach.* 56.37"):
        rs.ridge(FORMULA, longley, rs.MaxVIF(), unpenalized=["GNP", "POP"])
    with pytest.raises(rs.RidgeError, match="exact sums"):
        rs.ridge("y ~ .", sample(10, 40), rs.MaxVIF())
    copied = rs.ridge(FORMULA + " + I(2 * GNP)", longley, rs.MaxVIF())
    assert copied.vif.max() == pytest.approx(10)


def test_a_sequence_of_another_packages_penalty(longley):
    ks = [0.1, 1e-7, 0.003, 0.0002]
    fit = rs.ridge(FORMULA, longley, rs.Equivalent("lmridge", ks))
    gcvs = [rs.ridge(FORMULA, longley, 16 * k).gcv for k in ks]
    assert fit.lam == pytest.approx(16 * ks[np.argmin(gcvs)])
    close(fit.trace.lams, 16 * np.sort(ks))
    with pytest.raises(rs.RidgeError, match="one sequence cannot serve"):
        rs.ridge("cbind(TOTEMP, GNP) ~ POP + YEAR", longley, rs.Equivalent("glmnet", ks))


@pytest.mark.filterwarnings("ignore::ridgestats.RidgeWarning")
@pytest.mark.parametrize(
    "lam",
    ["auto", "loo", rs.CV(4, groups="c"), rs.CV(DATA.index % 3), rs.PerTerm(), rs.MaxVIF(1.5)],
)
@pytest.mark.parametrize(
    ("first", "errors"), [(2, rs.Cluster("c")), (rs.PerTerm(), "auto"), (rs.CV("c"), "auto")]
)
@pytest.mark.sweep
def test_with_lam_is_the_fit_that_lam_gives(lam, first, errors):
    data = DATA.assign(x0=DATA.x0.mask(DATA.index < 3))
    formula = "y ~ x0 + g + ns(x1, 3)"
    expected = rs.ridge(formula, data, lam, cov_type=errors)
    fit = rs.ridge(formula, data, first, cov_type=errors)
    data["x1"] = 0.0
    again = fit.with_lam(lam)
    assert str(again.summary()) == str(expected.summary())
    close(again.validate(3).scores, expected.validate(3).scores)


def test_with_lam_of_several_responses_and_of_chunks():
    formula = "cbind(y, x2) ~ x0 + x1"
    expected = rs.ridge(formula, DATA, "reml")
    fit = rs.ridge(formula, DATA, 1)
    close(fit.with_lam("reml").params, expected.params)
    close(fit["x2"].with_lam("reml").params, expected.params["x2"])
    chunked = rs.ridge("y ~ x0 + x1", lambda: iter([DATA[:30], DATA[30:]]), 1)
    close(chunked.with_lam("reml").params, expected.params["y"], 1e-6)
    with pytest.raises(rs.RidgeError, match="from chunks"):
        chunked.with_lam(rs.CV(groups="c"))


def test_a_stored_fit_takes_the_rules_that_need_no_rows(longley, tmp_path):
    rs.ridge(FORMULA, longley, 1).save(tmp_path / "a")
    stored = rs.load(tmp_path / "a")
    for lam in ["hkb", rs.MaxVIF(), rs.Equivalent("SAS", 0.02)]:
        close(stored.with_lam(lam).params, rs.ridge(FORMULA, longley, lam).params, 1e-9)
    for lam in ["loo", rs.PerTerm(), [1, 2], "nonsense"]:
        with pytest.raises(rs.RidgeError, match="training rows|stored fit"):
            stored.with_lam(lam)


def test_sampling_sd_by_matrices(longley):
    ols = smf.ols(FORMULA, longley).fit()
    table = rs.ridge(FORMULA, longley, 16 * 0.02).sampling_sd()
    close(table["ols_sd"], ols.bse, 1e-7)
    shrinkage = (textbook(longley, 0.02)[1] / textbook(longley, 0)[1]) ** 0.5
    close(table["ridge_sd"][1:], ols.bse[1:] * shrinkage, 1e-7)
    close(table["ratio"][1:], shrinkage, 1e-7)


def test_sampling_sd_refuses_what_it_would_get_wrong():
    with pytest.raises(rs.RidgeError, match="robust errors"):
        rs.ridge("y ~ x0", DATA, 1, cov_type=rs.Cluster("c")).sampling_sd()
    with pytest.raises(rs.RidgeError, match="too few rows"):
        rs.ridge("y ~ .", sample(10, 40), 1).sampling_sd()


def test_compare_shows_k_and_betas(longley):
    fits = {"OLS": smf.ols(FORMULA, longley).fit(), "Ridge": rs.ridge(FORMULA, longley, 0.32)}
    cells = rs.compare(fits, k=True, betas=True, decimals=8).to_frame()
    assert list(cells.loc["k"]) == ["", "0.02000"] and "λ" not in cells.index
    for name, k in [("OLS", 0), ("Ridge", 0.02)]:
        close(cells.loc[PREDICTORS, name].astype(float), textbook(longley, k)[0], 1e-7)
    poisson = {"A": rs.ridge_glm(FORMULA, longley, 1, family="quasipoisson")}
    for option in ["k", "betas"]:
        with pytest.raises(rs.RidgeError, match=f"{option}=True"):
            rs.compare(poisson, **{option: True})


def test_the_condition_numbers_agree(longley):
    found = rs.collinearity(FORMULA, longley)
    eigenvalues = np.linalg.eigvalsh(longley[PREDICTORS].corr())[::-1]
    close(found.eigenvalues, eigenvalues, 1e-9)
    expected = f"{(eigenvalues[0] / eigenvalues[-1]) ** 0.5:.1f}"
    assert dict(found.summary().right)["Condition No."] == expected
    assert dict(rs.ridge(FORMULA, longley).summary().right)["Cond. No. before"] == expected
    assert rs.collinearity("~ GNP + I(2 * GNP)", longley).eigenvalues.tolist() == pytest.approx(
        [2, 0]
    )


@pytest.mark.parametrize("upper", [None, 0.5])
def test_a_linear_axis_starts_at_least_squares(upper, longley):
    fit = rs.ridge(FORMULA, longley)
    trace = fit.plot_trace("k", betas=True, scale="linear", upper=upper)
    vif = rs.plots.plot_vif(fit, x="k", scale="linear", upper=upper)
    for at, ax in enumerate([trace, vif]):
        assert ax.get_xscale() == "linear" and ax.get_xlim()[0] == 0
        lines = [line for line in ax.lines if len(line.get_xdata()) > 2]
        for end, k in [(0, 0), (-1, upper or 0.1)]:
            assert lines[0].get_xdata()[end] == pytest.approx(k)
            drawn = sorted(line.get_ydata()[end] for line in lines)
            close(drawn, np.sort(textbook(longley, k)[at]), 1e-7)
        ax.figure.canvas.draw()
        boxes = [text.get_window_extent() for text in ax.texts if text.get_text() in PREDICTORS]
        assert len(boxes) == 5 and all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_linear_axis_is_refused_by_name(longley):
    fit = rs.ridge(FORMULA, longley)
    for options in [{"upper": 1}, {"x": "edf", "scale": "linear"}, {"scale": "linear", "upper": 0}]:
        with pytest.raises(rs.RidgeError, match="upper|scale="):
            fit.plot_trace(**options)


# Moments.


def moments_of(data):
    return rs.Moments(data.corr(), len(data), data.mean(), data.std())


@pytest.mark.parametrize(
    "lam", [0, 0.3, "gcv", "reml", "hkb", rs.MaxVIF(), rs.PerTerm(), [1e-6, 0.003, 1]]
)
def test_moments_give_the_fit_of_their_rows(lam, longley):
    fit = rs.ridge(FORMULA, moments_of(longley), lam)
    expected = rs.ridge(FORMULA, longley, lam)
    close(fit.tidy().iloc[:, 1:], expected.tidy().iloc[:, 1:], 1e-5)
    close(fit.glance(), expected.glance().drop(columns="loo"), 1e-5)
    close(fit.predict(longley), expected.fittedvalues, 1e-6)
    assert "Durbin" not in str(fit.summary())


def test_moments_by_default_and_by_another_rule(longley):
    fit = rs.ridge(FORMULA, moments_of(longley))
    close(fit.params, rs.ridge(FORMULA, longley, "bayes").params, 1e-6)
    close(fit.with_lam("lw").params, rs.ridge(FORMULA, longley, "lw").params, 1e-6)
    assert rs.ridge("y ~ x0", moments_of(DATA[["y", "x0"]])).selection.rule == "gcv"


def test_correlations_alone_give_betas(longley):
    corr = longley.corr()
    lower = corr.where(np.tri(len(corr), dtype=bool))
    for given in [corr, lower, lower.T, corr[::-1], corr.reset_index(drop=True), corr.astype(str)]:
        fit = rs.ridge(FORMULA, rs.Moments(given, 16), rs.Equivalent("SAS", 0.02))
        close(fit.params[1:], textbook(longley, 0.02)[0], 1e-8)
    assert "Only correlations" in str(fit.tidy()) and "Intercept" not in fit.report().as_text()
    close(rs.collinearity(FORMULA, rs.Moments(corr, 16)).vif, textbook(longley, 0)[1], 1e-8)


def test_a_matrix_as_a_paper_prints_it():
    text = "Variable,1,2\ny,—,\na,−.30**,—\nb,.25*,.8\n"
    moments = rs.Moments(pd.read_csv(io.StringIO(text), index_col=0), 80)
    close(moments.corr, [[1, -0.3, 0.25], [-0.3, 1, 0.8], [0.25, 0.8, 1]])
    fit = rs.ridge("y ~ a + b", moments, 1)
    assert list(fit.trace_table()["coef"]) == ["a", "b"]
    assert "original units" not in fit.report().methods


def test_nothing_comes_from_made_up_rows(longley, tmp_path):
    fit = rs.ridge(FORMULA, moments_of(longley), 1)
    fit.save(tmp_path / "a")
    for each in [fit, fit.with_lam(2), rs.load(tmp_path / "a"), pickle.loads(pickle.dumps(fit))]:
        for name in ["loo", "durbin_watson", "resid", "fittedvalues", "validate", "influence"]:
            with pytest.raises(rs.RidgeError, match="rs.Moments"):
                getattr(each, name)()
        assert each.lam_table()["lam"].isna().to_dict().items() >= {("loo", True), ("gcv", False)}
        assert "loo" not in each.lam_table() and "LOO" not in str(each.summary())
        assert "correlations, means and SDs of 16" in each.report().methods


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("TOTEMP ~ log(GNP)", {}, "log"),
        ("TOTEMP ~ GNP * POP", {}, "GNP:POP"),
        ("TOTEMP ~ GNP + (1 | POP)", {}, "random terms"),
        ("TOTEMP ~ GNP - 1", {}, "- 1"),
        (FORMULA, {"lam": "loo"}, "loo"),
        (FORMULA, {"lam": rs.CV(3)}, "CV"),
        (FORMULA, {"weights": "POP"}, "weights"),
        (FORMULA, {"cov_type": "HC1"}, "HC1"),
        (FORMULA, {"bounds": {"GNP": (0, 1)}}, "bounds"),
    ],
)
def test_what_needs_rows_is_refused(formula, options, words, longley):
    with pytest.raises(rs.RidgeError, match=f"{words}.*Moments|Moments.*{words}"):
        rs.ridge(formula, moments_of(longley), **options)


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        ([[1, 0.5, 0], [0.4, 1, 0], [0, 0, 1]], {}, "not symmetric, at 'a' and 'b'"),
        ([[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]], {}, "semi-definite.* -0.8"),
        (2 * np.eye(3), {}, "diagonal"),
        ([[1, None, 0], [None, 1, 0], [0, 0, 1]], {}, "no value"),
        ([[1, "n.s.", 0], [0.3, 1, 0], [0, 0, 1]], {}, "only numbers.*n.s."),
        (np.eye(3), {"nobs": 3}, "rank 3"),
        (np.eye(3), {"means": [0, 0, 0]}, "sds="),
        (np.eye(3), {"sds": {"a": 1, "b": 1}}, "no number for 'c'"),
        (np.eye(3), {"sds": [1, 0, 1]}, "above 0"),
    ],
)
def test_impossible_moments_are_refused(values, options, words):
    with pytest.raises(rs.RidgeError, match=words):
        rs.Moments(pd.DataFrame(values, list("abc"), list("abc")), **{"nobs": 50} | options)
