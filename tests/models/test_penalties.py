"""Priors, structured penalties and smooths, against dense algebra and mgcv."""

import json
import pickle
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import ridgestats as rs
from tests.oracle import close, design, quiet, sample, with_extras

R = json.loads((Path(__file__).parents[1] / "reference/penalties.json").read_text())
DATA = with_extras(sample(70, 6, seed=8))
FORMULA, KEY = "y ~ x0 + x1 + x2 + x3 + x4 + x5", "x4 + x1 + x2 + x5"
AT, PRIOR = [5, 2, 3, 6], {"x0": 0.5, "x2": -1}
STEPS = np.diff(np.eye(4), axis=0)


class Oracle:
    """(b - b0)' S (b - b0), written out."""

    def __init__(self, x, data, lam, s, prior):
        self.x, self.w, self.y, self.s = x, data.w.to_numpy(), data.y.to_numpy(), s
        self.gram = x.T * self.w @ x
        self.a = np.linalg.inv(self.gram + lam * s)
        self.params = self.a @ (x.T * self.w @ self.y + lam * s @ prior)
        self.resid, self.edf = self.y - x @ self.params, np.diag(self.a @ self.gram)
        self.rss = self.w @ self.resid**2
        self.cov = self.a * self.rss / (len(x) - self.edf.sum())
        self.norm = np.sqrt((self.params - prior) @ s @ (self.params - prior))


def oracle(block, lam, data=DATA, standardize=True):
    x = design(data)
    variances = np.diag(np.cov(x.T, aweights=data.w, ddof=0))
    s = np.diag(variances if standardize else np.arange(7) > 0).astype(float)
    s[np.ix_(AT, AT)] = block * (variances[AT].sum() if standardize else 1)
    return Oracle(x, data, lam, s, np.array([0, 0.5, 0, -1, 0, 0, 0]))


def fit_of(structure=rs.Difference(), lam=7, data=DATA, **options):  # noqa: B008
    with quiet():
        return rs.ridge(
            FORMULA, data, lam, weights="w", penalty={KEY: structure}, prior=PRIOR, **options
        )


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    ("structure", "block"),
    [
        (rs.Difference(), STEPS.T @ STEPS),
        (rs.Difference(2), np.diff(STEPS, axis=0).T @ np.diff(STEPS, axis=0)),
        (np.eye(4) + 1, np.eye(4) + 1),
    ],
)
def test_every_result_follows_the_definition(structure, block, standardize, each_route):
    fit = fit_of(structure, standardize=standardize, cov_type="bayes")
    dense = oracle(block, 7, DATA, standardize)
    close(
        [fit.params, fit.bse, fit.terms().edf], [dense.params, np.diag(dense.cov) ** 0.5, dense.edf]
    )
    close(fit.cov_params(), dense.cov)
    total = DATA.w @ (DATA.y - np.average(DATA.y, weights=DATA.w)) ** 2
    close([fit.norm, fit.rsquared], [dense.norm, 1 - dense.rss / total])
    close([fit.resid, DATA.y - fit.predict(DATA)], [dense.resid] * 2)
    close([fit.design(), fit.design(DATA)], [dense.x] * 2)
    close(
        fit.standardized_params,
        (dense.params * np.diag(np.cov(dense.x.T, aweights=DATA.w, ddof=0)) ** 0.5)[1:],
    )
    close(fit.margins()[["estimate", "std_error"]], fit.tidy()[["estimate", "std_error"]][1:])
    pair = dense.params[[1, 3]]
    close(fit.f_test("x0, x2").statistic, pair @ np.linalg.solve(dense.cov[1:4:2, 1:4:2], pair) / 2)
    close(
        fit.trace.params.iloc[30], oracle(block, fit.trace.lams[30], DATA, standardize).params, 1e-7
    )
    leverage = dense.w * np.diag(dense.x @ dense.a @ dense.x.T)
    close(fit.loo, np.mean(dense.w * (dense.resid / (1 - leverage)) ** 2))
    plain = oracle(block, 0, DATA, standardize)
    scores = plain.x * (plain.w * plain.resid)[:, None]
    robust = fit_of(structure, standardize=standardize, cov_type="HC0")
    close(robust.debiased, plain.params)
    close(robust.cov_params(), plain.a @ scores.T @ scores @ plain.a)


@pytest.mark.parametrize("lam", ["auto", "reml", "loo", "bayes", rs.CV("c"), rs.PerTerm()], ids=str)
def test_rules_chunks_and_storage(lam, each_route, tmp_path):
    fit, pieces = fit_of(lam=lam), fit_of(lam=lam, data=lambda: [DATA[:30], DATA[30:]])
    pieces.save(tmp_path / "fit")
    for other in (pieces, rs.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        close(
            [*other.params, *other.bse, other.rsquared], [*fit.params, *fit.bse, fit.rsquared], 1e-4
        )
        close(other.predict(DATA), fit.fittedvalues, 1e-4)
    if isinstance(lam, rs.PerTerm):
        assert list(fit.penalties.index) == ["x0", KEY, "x3"]
    else:
        close(fit.params, oracle(STEPS.T @ STEPS, min(fit.lam, 1e10)).params, 1e-5)


def test_the_trace_runs_from_least_squares_to_the_prior():
    fit = rs.ridge("y ~ x0 + g", DATA, 3, prior={"x0": 2, "g": {"d": 3, "b": 1, "c": -2}})
    plain = rs.ridge("y ~ x0 + g", DATA, 0)
    close(fit.with_lam(0).terms().statistic, plain.terms().statistic)
    close(fit.with_lam(np.inf).params[1:], [1, -2, 3, 2])
    close(rs.ridge("y ~ x0 + g", DATA, rs.Constraint(0.04), prior={"x0": 2}).norm, 0.2)
    close(fit.effect("x0", np.inf).upper, plain.conf_int().loc["x0", 1])
    known = rs.ridge("y ~ x0 + offset((g == 'b') - 2 * (g == 'c') + 3 * (g == 'd'))", DATA, 0)
    close(fit.effect("x0", 0).estimate, known.params["x0"], 1e-5)


def test_a_glm_and_several_responses():
    data, options = (
        DATA.assign(y=(DATA.y > 3) * 1),
        {"penalty": {KEY: rs.Difference()}, "prior": PRIOR},
    )
    fit = rs.ridge_glm(
        FORMULA, data, 4, family="binomial", weights="w", cov_type="bayes", **options
    )
    dense, b = oracle(STEPS.T @ STEPS, 4, data), fit.params.to_numpy()
    mean = special.expit(dense.x @ b)
    close(
        dense.x.T @ (dense.w * (dense.y - mean)),
        4 * dense.s @ (b - [0, 0.5, 0, -1, 0, 0, 0]),
        1e-6,
        1e-7,
    )
    close(
        fit.cov_params(),
        np.linalg.inv(dense.x.T * dense.w * mean * (1 - mean) @ dense.x + 4 * dense.s),
        1e-7,
    )
    close(fit.predict(data), mean)
    both = rs.ridge(FORMULA.replace("y", "cbind(c, y)"), DATA, 7, weights="w", **options)
    close([*both.params["y"], both["y"].rsquared], [*fit_of().params, fit_of().rsquared])


def test_validation_keeps_the_penalty():
    parts = [fit_of(data=DATA[DATA.c != c]).predict(DATA[DATA.c == c]) for c in range(7)]
    close(fit_of().validate("c").predictions, pd.concat(parts).sort_index())


def test_a_vector_of_factors():
    by_term = rs.ridge(FORMULA, DATA, 3, penalty={"x4": 2, "x1": 0, "x2": 5})
    close(rs.ridge(FORMULA, DATA, 3, penalty={KEY: [2, 0, 5, 1]}).params, by_term.params)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("term", ["C(c)", "C(c, Sum)", "C(c, Treatment(3))"])
@pytest.mark.parametrize("coding", ["reference", "full"])
def test_differences_of_levels_ignore_the_coding(order, term, coding, each_route):
    options = {"penalty": {term: rs.Difference(order)}, "coding": coding, "standardize": False}
    fit = rs.ridge(f"y ~ {term} + x0", DATA, 9, weights="w", cov_type="bayes", **options)
    x, steps = np.column_stack([np.eye(7)[DATA.c], DATA.x0]), np.diff(np.eye(8)[:7], order, axis=0)
    dense = Oracle(x, DATA, 9, steps.T @ steps + np.diag(np.arange(8) == 7), np.zeros(8))
    close(fit.fittedvalues, x @ dense.params)
    close(fit.get_prediction(DATA).summary_frame().mean_se ** 2, np.diag(x @ dense.cov @ x.T))
    assert fit.bse.notna().all()
    assert fit.terms().p_value.notna().all()
    assert not re.search("reference level|Set to 0", " ".join(fit.summary().notes))


def test_a_long_difference_on_few_rows():
    rng, columns = np.random.default_rng(0), 600
    x = rng.normal(size=(30, columns)).cumsum(axis=1)
    data = pd.DataFrame(
        {"y": x @ np.sin(np.arange(columns) / 90) / 99 + rng.normal(size=30), "w": 1}
    )
    options = {"penalty": {"X": rs.Difference(2)}, "standardize": False}
    fit = rs.ridge("y ~ X", {"X": x, "y": data.y}, 1e8, **options)
    rows = np.vstack(
        [np.column_stack([np.ones(30), x]), 1e4 * np.diff(np.eye(columns + 1)[1:], 2, axis=0)]
    )
    close(fit.params, np.linalg.lstsq(rows, np.pad(data.y, (0, columns - 2)), None)[0], 1e-5, 1e-7)


def test_mgcvs_para_pen(mtcars):
    key = "cyl + disp + hp + drat + wt + qsec"
    fit = rs.ridge(
        f"mpg ~ {key}",
        mtcars,
        "reml",
        penalty={key: rs.Difference(2)},
        standardize=False,
        cov_type="bayes",
    )
    close([fit.lam, *fit.params, *fit.bse], np.hstack([*R["paired"].values()]), 1e-3)


@pytest.mark.parametrize(
    ("lam", "rule"), [("gcv", "gcv"), ("reml", "reml"), (rs.PerTerm(), "reml")]
)
def test_a_smooth_is_mgcvs(lam, rule, dataset, tmp_path):
    data = dataset("MASS", "mcycle")
    rs.ridge("accel ~ s(times, k=20)", data, lam, cov_type="bayes").save(tmp_path / "fit")
    fit = rs.load(tmp_path / "fit")
    new = fit.get_prediction({"times": [-5, 10, 20, 30, 70]}).summary_frame()
    close([fit.edf, *new["mean"], *new["mean_se"]], np.hstack([*R[rule].values()]), 1e-3)


def test_an_additive_model_reads_like_mgcvs(mtcars):
    fit = rs.ridge("mpg ~ s(hp, k=6) + s(wt, k=6) + s(drat, k=6)", mtcars, rs.PerTerm())
    found, (edf, _, _, p) = fit.terms()[1:], np.transpose(R["additive"])
    close(found.edf, edf, 1e-2)
    assert (found.p_value < 0.05).tolist() == (p < 0.05).tolist()
    close(fit.design().mean()[1:] + 1, np.ones(15))


@pytest.mark.parametrize("right", ["s(x0)", "g + g:s(x0, 5)", "g * s(x0, 5)"])
def test_a_smooths_line_is_unpenalised(right):
    fit = rs.ridge(f"y ~ {right}", DATA, np.inf, unpenalized="g" if "g" in right else ())
    line = rs.ridge("y ~ g * x0" if "g" in right else "y ~ x0", DATA, 0)
    close(fit.fittedvalues, line.fittedvalues)
    assert rs.ridge(f"y ~ {right}", DATA, 1, coding="full").terms().p_value.notna().all()


def test_the_callers_s_comes_first():
    def s(x):
        return 2 * x

    close(rs.ridge("y ~ s(x0)", DATA, 0).params * [1, 2], rs.ridge("y ~ x0", DATA, 0).params)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": {"x00": 1}}, "no coefficient or term.*'x0'"),
        ({"prior": {"Intercept": 1}}, "not penalised"),
        ({"prior": {"x0": 1}, "unpenalized": "x0"}, "not penalised"),
        ({"prior": {"g": [1, 2]}}, r"shape \(2,\).*3 columns"),
        ({"prior": {"g": {"a": 0, "b": 1, "c": 1, "d": 1}}}, "for no column: 'a'"),
        ({"prior": {"x0": None}}, "must hold numbers"),
        ({"prior": [1]}, "must map"),
        ({"penalty": {"g": np.eye(4)}}, r"shape \(4, 4\)"),
        ({"penalty": {"g": np.tri(3)}}, "symmetric"),
        ({"penalty": {"g": 1 - np.eye(3)}}, "semi-definite"),
        ({"penalty": {"g": [1, -1, 1]}}, "from 0"),
        ({"penalty": {"x0": rs.Difference()}}, "in one key"),
        ({"penalty": {"g + x0": rs.Difference()}}, "one column each"),
        ({"penalty": {"g": rs.Difference()}, "unpenalized": "g"}, "two penalty"),
        ({"prior": {"x0": 1}, "lam": rs.Equivalent("mgcv", 1)}, "prior="),
    ],
)
def test_bad_options_say_why(options, message):
    with pytest.raises(rs.RidgeError, match=message):
        rs.ridge("y ~ g + x0", DATA, **{"lam": 1} | options)


def test_the_lasso_refuses_by_name():
    pytest.importorskip("sklearn")
    lasso = partial(rs.lasso, "y ~ g + x0", DATA, 1)
    for name, value in [("penalty", rs.Difference()), ("prior", 1), ("bounds", (0, 1))]:
        with pytest.raises(rs.RidgeError, match=f"rs.lasso does not support.*{name}="):
            lasso(**{name: {"g": value}})


def test_a_kinship_with_an_absent_level_is_told_to_subset_and_then_invert():
    data, levels = with_extras(sample()), list("abcde")
    inverse = pd.DataFrame(np.linalg.inv(np.eye(5) + 0.5), levels, levels)
    with pytest.raises(rs.RidgeError, match=r"'e'.*drop them from that, and then invert"):
        rs.ridge("y ~ g", data, 1, coding="full", penalty={"g": inverse})
