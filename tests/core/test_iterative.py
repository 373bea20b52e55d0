"""The iterative solver, against the exact one."""

import inspect
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ridgestats as rs
from ridgestats.core.iterative import lanczos, solver
from ridgestats.design import limits
from ridgestats.models import solvers
from tests.oracle import close, quiet


def words(rows=900, columns=300, seed=0):
    """Zipf counts, beside a number far from 0 and a factor."""
    rng = np.random.default_rng(seed)
    chances = 1 / np.arange(1, columns + 1)
    places = (
        np.repeat(np.arange(rows), 15),
        rng.choice(columns, 15 * rows, p=chances / chances.sum()),
    )
    x = sparse.csr_array((np.ones(15 * rows), places), (rows, columns))
    g, year = rng.integers(0, 8, rows), rng.uniform(1990, 2020, rows)
    eta = x @ rng.normal(0, 0.2, columns) + rng.normal(0, 0.3, 8)[g] + (year - 2005) / 30
    eta -= eta.mean()
    data = {"X": x, "g": pd.Categorical(g), "year": year, "w": rng.integers(1, 4, rows)}
    data |= {"y": eta + rng.normal(size=rows), "e": eta > rng.logistic(size=rows)}
    return data | {"n": rng.poisson(np.exp(eta / 2)), "o": rng.normal(size=rows) / 5}


TALL, WIDE, SMALL = words(), words(250, 900), words(150, 20)
LOGISTIC, POISSON = (partial(rs.ridge_glm, family=name) for name in ("binomial", "poisson"))


def both(fitter, *arguments, **options):
    with quiet():
        return [fitter(*arguments, solver=name, **options) for name in ("iterative", "exact")]


OPTIONS = {
    "plain": ("X", {}),
    "raw": ("X + year + g", {"standardize": False, "coding": "full"}),
    "free": ("X + year + g", {"unpenalized": ["g", "year"], "weights": "w"}),
    "counts": ("X + g + offset(o)", {"weights": rs.Counts("w"), "penalty": {"g": 9}}),
    "origin": ("X + s(year) - 1", {}),
    "basis": ("X + g + o", {"prior": {"o": 1}, "penalty": {"g": rs.Difference()}}),
}


@pytest.mark.sweep
@pytest.mark.parametrize("data", [TALL, WIDE, SMALL], ids=["tall", "wide", "small"])
@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize(("fitter", "left"), [(rs.ridge, "y"), (LOGISTIC, "e"), (POISSON, "n")])
def test_a_given_lam(fitter, left, name, data):
    terms, options = OPTIONS[name]
    fit, exact = both(fitter, f"{left} ~ {terms}", data, 30, cov_type="bayes", **options)
    close(fit.params, exact.params, 1e-6, 1e-6)
    close(fit.predict(data), exact.fittedvalues, 1e-6, 1e-6)
    assert abs(fit.edf - exact.edf) < 4 * fit._fit.solution.statistics.solver_errors[1] + 0.02
    assert not any("converge" in note for note in fit.summary().notes)
    names = list(fit.params.index[[0, 3, -1]])
    scales = [each.scale for each in (fit, exact)]
    close(fit.cov_params(names) / scales[0], exact.cov_params(names) / scales[1], 1e-5)
    if left == "y":
        close([fit.ssr, fit.rsquared], [exact.ssr, exact.rsquared], 1e-6)
    if left == "y" or data is SMALL:
        fit, exact = both(fitter, f"{left} ~ {terms}", data, 30, **options)
        close(fit.cov_params(names), exact.cov_params(names), 1e-5)


@pytest.mark.sweep
@pytest.mark.parametrize("data", [TALL, WIDE, SMALL], ids=["tall", "wide", "small"])
@pytest.mark.parametrize("rule", ["gcv", "reml", (3, 30, 300)])
@pytest.mark.parametrize("name", ["plain", "raw", "free", "counts"])
def test_a_rule_is_near_the_exact_one(rule, data, name):
    terms, options = OPTIONS[name]
    fit, exact = both(rs.ridge, f"y ~ {terms}", data, rule, **options)
    if any("could not score" in note for note in fit.summary().notes):
        assert data is WIDE
    else:
        close(np.log([fit.lam / exact.lam * np.e]), [1], 1e-3 if data is SMALL else 0.15)
        assert fit.selection.rule == exact.selection.rule


@pytest.mark.parametrize("data", [TALL, WIDE], ids=["tall", "wide"])
def test_the_default_on_scarce_rows_is_near_the_exact_posterior_median(data):
    with quiet():
        fit = rs.ridge("y ~ X", data, standardize=False, solver="iterative")
        exact = rs.ridge("y ~ X", data, "bayes", standardize=False)
    assert fit.selection.rule == "bayes" and abs(np.log(fit.lam / exact.lam)) < 0.15


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("fitter", "left"), [(rs.ridge, "y"), (LOGISTIC, "cbind(n, w)"), (POISSON, "n")]
)
def test_folds(fitter, left):
    # The first row is the only one of an unpenalised level, which its fold cannot predict.
    data = TALL | {"h": np.where(np.arange(900) == np.argmax(TALL["n"]), "a", ["b", "c"] * 450)}
    options = {"unpenalized": "h", "standardize": False}
    fit, exact = both(fitter, f"{left} ~ X + h", data, rs.CV(12, grid=[3, 30, 300]), **options)
    close(fit.selection.curve, exact.selection.curve, 2e-3)
    assert "leaves out" in fit.summary().as_text()
    fit, exact = both(fitter, f"{left} ~ X", data, rs.CV(4), standardize=False)
    assert 0.5 < fit.lam / exact.lam < 2
    assert not fit.selection.at_edge


def test_a_glm_takes_folds_by_default():
    assert LOGISTIC("e ~ X", SMALL, solver="iterative").selection.label == "10-fold CV"


def test_the_trace_with_lam_tests_and_validation():
    fit, exact = both(rs.ridge, "y ~ X + year", SMALL, 9)
    for lam in fit.trace.lams[::4]:
        close(fit.trace.params.loc[lam], exact.with_lam(lam).params, 2e-3)
        close(fit.trace.stats.edf[lam], exact.with_lam(lam).edf, 1e-4)
    for lam in 0.5, np.inf:
        close(fit.with_lam(lam).params, exact.with_lam(lam).params, 1e-6)
    close(*(own.t_test("X[1] + year = 0.1").pvalue for own in (fit, exact)), 1e-5)
    close(*(own.f_test("X[1] = 0, year = 0").pvalue for own in (fit, exact)), 1e-5)
    close(*(own.validate(3).predictions for own in (fit, exact)), 1e-6)
    close(*(own.margins("year").estimate for own in (fit, exact)), 1e-6)
    assert fit.plot_trace(terms=["year"]).lines
    assert "none" in rs.compare({"a": fit, "b": exact}).as_text()


def test_the_same_call_gives_the_same_fit():
    fits = [rs.ridge("y ~ X", TALL, solver="iterative") for _ in range(2)]
    assert fits[0].summary().as_text() == fits[1].summary().as_text()
    assert "Monte Carlo error" in fits[0].summary().as_text()
    assert fits[0].params.equals(fits[1].params)


def test_duplicated_columns_share_their_effect():
    data = TALL | {"X": sparse.csr_array(sparse.hstack([TALL["X"]] * 2))}
    fit, exact = both(rs.ridge, "y ~ X + g", data, 1e-3, coding="full")
    close(fit.params, exact.params, 1e-6, 1e-6)


def test_it_says_when_it_cannot_be_sure(monkeypatch):
    fitted = partial(rs.ridge, "y ~ X", solver="iterative", standardize=False)
    with pytest.warns(rs.RidgeWarning, match="did not converge"):
        fitted(WIDE, 1e-13)
    with pytest.warns(rs.RidgeWarning, match="cannot show that its coefficients"):
        unpenalised = fitted(SMALL, 0)
    with quiet():
        close(unpenalised.fittedvalues, rs.ridge("y ~ X", SMALL, 0).fittedvalues, 1e-6)
    twice = {"X": sparse.csr_array(sparse.vstack([WIDE["X"]] * 2)), "y": np.tile(WIDE["y"], 2)}
    with quiet():
        assert "250 are copies" in fitted(twice, "reml").summary().as_text()
        close(fitted(twice).params, fitted(WIDE).params, 1e-3, 1e-3)
    monkeypatch.setattr(lanczos, "SETTLED", 1e-6)
    with pytest.warns(rs.RidgeWarning, match="64 random probes.*not settled"):
        fitted(TALL)
    monkeypatch.setattr(lanczos, "SETTLED", 1)
    monkeypatch.setattr(lanczos, "MOST_STEPS", 6)
    with pytest.warns(rs.RidgeWarning) as caught:
        fitted(TALL)
    assert any("could not score lam below" in str(each.message) for each in caught)
    monkeypatch.setattr(solver, "MOST_ITERATIONS", 2)
    with pytest.warns(rs.RidgeWarning, match="did not converge"):
        fitted(TALL, 1)


def test_past_the_limits_a_sparse_design_iterates(monkeypatch):
    monkeypatch.setattr(limits, "SHORTER_SIDE", 100)
    assert rs.ridge("y ~ X", TALL).summary().title == "Iterative Ridge Results"
    for data, options in (TALL, {"solver": "exact"}), (TALL | {"X": TALL["X"].toarray()}, {}):
        with pytest.raises(rs.RidgeError, match="columns and as many rows"):
            rs.ridge("y ~ X", data, **options)
    with pytest.raises(rs.RidgeError, match="a design of this size needs, does not take lam='loo'"):
        rs.ridge("y ~ X", TALL, "loo")


def test_a_slow_exact_fit_names_the_other_solver(monkeypatch):
    monkeypatch.setattr(solvers, "SLOW_WORK", 10)
    with pytest.warns(rs.RidgeWarning, match="can take minutes. solver='iterative'"):
        rs.ridge("y ~ X", SMALL, 1)
    rs.ridge("y ~ X", SMALL, 1, solver="exact")


@pytest.mark.parametrize(
    ("fitter", "formula", "words"),
    [
        (partial(rs.ridge, cov_type="HC1"), "y ~ X", "does not support cov_type="),
        (partial(rs.ridge, lam=rs.PerTerm()), "y ~ X", "does not take lam="),
        (partial(rs.ridge, bounds={".": (0, 1)}), "y ~ X", "does not support solver="),
        (partial(rs.ridge, unpenalized=["o", "I(2 * o)"]), "y ~ X + o + I(2 * o)", "collinear"),
        (rs.ridge, "y ~ X + (1 | g)", "does not support solver="),
        (rs.ridge, "cbind(y, n) ~ X", "several responses"),
        (partial(rs.ridge_glm, family="negativebinomial"), "n ~ X", "dispersion"),
        (partial(LOGISTIC, lam=1, unpenalized="many"), "I(n > 0) ~ X + many", "separation"),
    ],
)
def test_what_is_not_offered_is_refused_by_name(fitter, formula, words):
    with pytest.raises(rs.RidgeError, match=words):
        fitter(formula, SMALL | {"many": SMALL["n"] > 1}, solver="iterative")


@pytest.mark.parametrize(("fitter", "left"), [(rs.ridge, "y"), (LOGISTIC, "e")])
def test_every_member_answers_or_refuses(fitter, left):
    fit, refused = fitter(f"{left} ~ X + year", SMALL, 9, solver="iterative"), set()
    for name in (name for name in dir(type(fit)) if not name.startswith("_")):
        try:
            member = getattr(fit, name)
            if callable(member) and not any(
                p.default is p.empty and p.kind != p.VAR_KEYWORD
                for p in inspect.signature(member).parameters.values()
            ):
                with quiet():
                    member()
        except rs.RidgeError:
            refused.add(name)
    assert {"bse", "tidy", "terms", "conf_int", "influence", "lam_table"} <= refused
    assert not {"summary", "glance", "trace", "edf"} & refused
    with pytest.raises(rs.RidgeError, match="iterative fit does not support"):
        fit.get_prediction(SMALL).summary_frame()


@pytest.mark.parametrize(("fitter", "left"), [(rs.ridge, "y"), (POISSON, "n")])
@pytest.mark.parametrize(
    ("cov_type", "words"),
    [("auto", "which the file leaves out"), ("bayes", "needs the training rows")],
)
def test_a_stored_fit(fitter, left, cov_type, words, tmp_path):
    fit = fitter(f"{left} ~ X + g", TALL, solver="iterative", standardize=False, cov_type=cov_type)
    fit.save(tmp_path / "fit")
    loaded, pickled = rs.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))
    for twin in loaded, pickled:
        assert twin.summary().as_text() == fit.summary().as_text()
        close(twin.predict(TALL), fit.fittedvalues)
        close(twin.trace.params, fit.trace.params)
    close(pickled.t_test("X[1]").sd, fit.t_test("X[1]").sd)
    with pytest.raises(rs.RidgeError, match=words):
        loaded.t_test("X[1]")


@pytest.mark.slow
def test_a_column_that_dwarfs_the_rest():
    for fitter, left in (rs.ridge, "y"), (LOGISTIC, "e"):
        fit = partial(fitter, f"{left} ~ X + year", standardize=False)
        with pytest.raises(rs.RidgeError, match="year is .* times as large"):
            fit(TALL | {"year": TALL["year"] * 1e7}, solver="iterative")
        large, exact = both(fit, TALL | {"year": TALL["year"] * 30}, rs.CV(4))
        assert 0.5 < large.lam / exact.lam < 2


@pytest.mark.parametrize("weights", ["w", rs.Counts("w"), None])
def test_the_default_survives_wide_copies(weights):
    rows = np.arange(250 if weights else 375) % 250
    data = {name: WIDE[name][rows] for name in ("X", "y", "w")}
    options = {"weights": weights, "standardize": False}
    for rule in "auto", "reml":
        with quiet():
            fit = rs.ridge("y ~ X", data, rule, solver="iterative", **options)
            exact = rs.ridge("y ~ X", data, fit.selection.rule, **options)
        assert abs(np.log(fit.lam / exact.lam)) < 0.2


def test_degenerate_fits():
    apart = TALL | {"s": 1.0 * (TALL["e"] & (TALL["o"] > 0.2))}
    for terms, data, lam, free in ("X + s", apart, 5, "s"), ("X", WIDE, 0, ()):
        with pytest.raises(rs.RidgeError, match="separation"):
            LOGISTIC(f"e ~ {terms}", data, lam, unpenalized=free, solver="iterative")
    flat = rs.ridge("y ~ X", SMALL | {"y": np.full(150, 3.1)}, solver="iterative")
    assert flat.lam == np.inf
    assert np.isnan(flat.rsquared)
    for lam in 1e30, 1e300:
        close(rs.ridge("y ~ X", SMALL, lam, solver="iterative").params.iloc[0], SMALL["y"].mean())
    fits = both(LOGISTIC, "e ~ X + year", SMALL, 5)
    close(*(fit.ratios(between={"year": (2000, 2005)}) for fit in fits), 1e-5)
    assert fits[0].cov_params([]).empty
    with pytest.raises(rs.RidgeError, match="no cross-products"):
        fits[0].save("unwritten", covariance=True)
    with pytest.raises(rs.RidgeError, match="'X' is sparse"):
        rs.ridge("y ~ impute(X)", SMALL)


def test_named_rows_have_errors_in_tables_and_figures(tmp_path):
    rng = np.random.default_rng(0)
    data = {"X": rng.normal(size=(80, 5)), "g": list("abcd") * 20, "x": rng.normal(size=80)}
    data["y"] = data["x"] + rng.normal(size=80)
    fit, exact = (rs.ridge("y ~ g + x + X", data, 3, solver=own) for own in ("iterative", "exact"))
    cells = rs.compare({"A": fit, "B": exact}, rows=["x", "g"], stars=True).grids[0].rows
    assert [row[1] for row in cells] == [row[2] for row in cells] and "***" in cells[1][1]
    assert "p <" not in rs.compare({"A": fit}, stars=True).as_text()
    texts = rs.plots.plot_coefficients(fit, rows=["x"]).texts
    assert any("95% intervals" in text.get_text() for text in texts)
    close(fit.f_test("g").pvalue, exact.terms("wald").p_value["g"], 1e-5)
    assert [row[0] for row in fit.t_test("x, X[0] = X[1]").summary().grids[0].rows] == ["x", "c1"]
    fit.save(tmp_path / "fit")
    assert "none" in rs.compare({"A": rs.load(tmp_path / "fit")}, rows=["x"]).as_text()
