"""The default statements, which are those of the fit without the ridge penalty."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, special, stats

import ridgestats as rs
from ridgestats.report.summary import notes_of
from tests.oracle import Integrated, close, columns_of, design, quiet, sample, with_extras

RIGHT = "x0 + x1 + x2"


def outcomes(rows=90, seed=2):
    data, rng = with_extras(sample(rows, 3, seed)), np.random.default_rng(seed)
    eta = (data.y - data.y.mean()) / data.y.std()
    return data.assign(
        yes=rng.random(rows) < special.expit(eta),
        count=rng.poisson(np.exp(eta / 2)),
        k=(np.outer(eta, [-1, 0, 1]) + rng.gumbel(size=(rows, 3))).argmax(axis=1),
        time=rng.exponential(np.exp(-eta)),
        died=rng.random(rows) < 0.7,
    )


DATA = outcomes()
X = design(DATA)
MODELS = {
    "linear": lambda right, data, *a, **k: rs.ridge(f"y ~ {right}", data, *a, **k),
    "logistic": lambda right, data, *a, **k: rs.ridge_glm(
        f"yes ~ {right}", data, *a, family="binomial", **k
    ),
    "poisson": lambda right, data, *a, **k: rs.ridge_glm(
        f"count ~ {right}", data, *a, family="poisson", **k
    ),
    "classes": lambda right, data, *a, **k: rs.ridge_glm(
        f"k ~ {right}", data, *a, family="multinomial", **k
    ),
    "cox": lambda right, data, *a, **k: rs.ridge_cox(f"Surv(time, died) ~ {right}", data, *a, **k),
}
ONE_PREDICTOR = [name for name in MODELS if name != "classes"]


def same_statements(found, expected, rtol=1e-6):
    close(found.debiased, expected.debiased, rtol, rtol)
    close(found.bse, expected.bse, rtol)
    close(found.f_pvalue, expected.f_pvalue, 100 * rtol)


@pytest.mark.parametrize("lam", ["auto", 30, np.inf])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_a_linear_fit_states_what_least_squares_does(lam, cov_type, each_route):
    formula = f"y ~ g + {RIGHT}"
    fit = rs.ridge(formula, DATA, lam, weights="w", cov_type=cov_type)
    theirs = smf.wls(formula, DATA, weights=DATA.w).fit(cov_type=cov_type, use_t=True)
    close(fit.debiased, theirs.params)
    close(fit.conf_int(), theirs.conf_int())
    close(fit.cov_params(), theirs.cov_params())
    close([fit.fvalue, fit.f_pvalue], [theirs.fvalue, theirs.f_pvalue], 1e-8, 0)
    close(fit.f_test("x0 = x1, x2 = 0").pvalue, theirs.f_test("x0 = x1, x2 = 0").pvalue, 1e-8)
    contrast = fit.t_test("x0 = x1")
    close(contrast.effect, fit.params["x0"] - fit.params["x1"])
    close(contrast.debiased, theirs.t_test("x0 = x1").effect)
    close(fit.margins("x1")[["estimate", "debiased"]], [[fit.params["x1"], theirs.params["x1"]]])
    assert fit.cov_type == cov_type


@pytest.mark.parametrize("right", ["0 + x0 + x1", "0 + g + x1"])
def test_the_overall_test_without_an_intercept_is_statsmodels(right):
    theirs = smf.ols(f"y ~ {right}", DATA).fit()
    close(rs.ridge(f"y ~ {right}", DATA, 5).fvalue, theirs.fvalue)
    robust = rs.ridge(f"y ~ {right}", DATA, 5, cov_type="HC0")
    slopes = "x0 = 0, x1 = 0" if "x0" in right else "g[a] = g[b] = g[c] = g[d], x1 = 0"
    expected = smf.ols(f"y ~ {right}", DATA).fit(cov_type="HC0").f_test(slopes)
    close(robust.fvalue, expected.fvalue)


def jeffreys_mode(parts, size):
    """`parts` gives the log-likelihood and the information."""

    def loss(b):
        likelihood, information = parts(b)
        return -likelihood - np.linalg.slogdet(information)[1] / 2

    return optimize.minimize(loss, np.zeros(size), jac="3-point", options={"gtol": 1e-8}).x


def logistic_parts(b):
    eta = X @ b
    shares = special.expit(eta)
    return np.sum(DATA.yes * eta - np.logaddexp(0, eta)), X.T * (shares * (1 - shares)) @ X


def poisson_parts(b):
    eta = X @ b
    return np.sum(DATA["count"] * eta - np.exp(eta)), X.T * np.exp(eta) @ X


@pytest.mark.parametrize(
    ("name", "parts"), [("logistic", logistic_parts), ("poisson", poisson_parts)]
)
def test_a_glm_states_firths_fit(name, parts):
    fit, expected = MODELS[name](RIGHT, DATA, 20), jeffreys_mode(parts, 4)
    close(fit.debiased, expected, 1e-5)
    close(fit.cov_params(), np.linalg.inv(parts(expected)[1]), 1e-5)
    close(fit.ratios()[["ratio", "debiased"]].T, np.exp([fit.params, expected]), 1e-5)
    slope = special.expit(X @ expected) * special.expit(-X @ expected)
    slope = slope if name == "logistic" else np.exp(X @ expected)
    close(fit.margins("x1")["debiased"], slope.mean() * expected[2], 1e-5)


def test_firths_fit_of_a_table_adds_a_half_to_each_cell():
    table = {"x": [0, 1], "a": [3, 9], "b": [7, 2]}
    fit = rs.ridge_glm("cbind(a, b) ~ x", table, 1, family="binomial")
    close(fit.debiased["x"], np.log(9.5 / 2.5 * 7.5 / 3.5), 1e-7)


def test_classes_state_firths_fit():
    def parts(b):
        eta = np.column_stack([np.zeros(len(X)), X @ b.reshape(2, 4).T])
        shares = special.softmax(eta, axis=1)[:, 1:]
        each = zip(shares, X, strict=True)
        information = sum(np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for p, x in each)
        return special.log_softmax(eta, axis=1)[np.arange(len(X)), DATA.k].sum(), information

    expected, ratios = jeffreys_mode(parts, 8), MODELS["classes"](RIGHT, DATA, 20).ratios()
    close(np.log(ratios["debiased"]), expected, 1e-5)
    errors = np.log(ratios["upper"] / ratios["debiased"]) / stats.norm.ppf(0.975)
    close(errors, np.sqrt(np.diag(np.linalg.inv(parts(expected)[1]))), 1e-5)


def test_cox_states_firths_fit_deflated():
    columns, time = X[:, 1:], DATA.time.to_numpy()

    def parts(b):
        likelihood, information = 0, 0
        for event in np.flatnonzero(DATA.died):
            rows = columns[time >= time[event]]
            likelihood += columns[event] @ b - special.logsumexp(rows @ b)
            information += np.cov(rows.T, aweights=np.exp(rows @ b), bias=True)
        return likelihood, information

    factor = np.sqrt(1 - 3 / np.sqrt(len(DATA) * DATA.died.sum()))
    fit, expected = MODELS["cox"](RIGHT, DATA, 20), factor * jeffreys_mode(parts, 3)
    close(fit.debiased, expected, 1e-5)
    close(fit.cov_params(), np.linalg.inv(parts(expected)[1]) / factor, 1e-5)
    # Breslow's curve at those coefficients.
    risks = np.exp(columns @ expected)
    hazard = sum(1 / risks[time >= at].sum() for at in time[DATA.died & (time <= 1)])
    close(fit.survival_table(DATA[:3], 1)["debiased"], np.exp(-hazard * risks[:3]), 1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_every_penalty_has_the_same_statements(name):
    right, fit = f"g + {RIGHT}", MODELS[name]
    expected = fit(right, DATA, 3)
    prior = {1: {"x1": 2.0}} if name == "classes" else {"x1": 2.0}
    others = [{"lam": np.inf}, {"lam": "reml"}, {"lam": 3, "unpenalized": "x0"}]
    others += [{"lam": 3, "prior": prior}, {"lam": 3, "penalty": {"g": rs.Difference()}}]
    if name != "classes":
        others += [{"lam": rs.PerTerm()}, {"lam": 0, "bounds": {"x1": (5, None)}}]
    for options in others:
        with quiet():
            same_statements(fit(right, DATA, **options), expected)
    same_statements(expected.with_lam(0).with_lam(50), expected)


@pytest.mark.parametrize("name", MODELS)
def test_a_plain_fit_at_zero_is_its_own_reference(name):
    fit = MODELS[name](RIGHT, DATA, 0)
    assert fit.debiased.equals(fit.params)
    assert "debiased" not in fit.tidy()
    assert "debiased" not in str(fit.summary())


@pytest.mark.parametrize("name", ["linear", "logistic", "poisson"])
@pytest.mark.parametrize("right", [f"g + {RIGHT}", "impute(gappy) + s(x0, 5)"])
def test_chunks_state_the_same(name, right):
    data = DATA.assign(gappy=DATA.x1.mask((DATA.index % 7 == 0) | (DATA.index >= 85)))
    chunks = [data[:40], data[40:85], data[85:]]
    same_statements(MODELS[name](right, lambda: chunks, 4), MODELS[name](right, data, 4), 1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_impute_states_what_the_complete_rows_do(name):
    data = DATA.assign(x1=DATA.x1.mask(DATA.index % 5 == 0))
    fit = MODELS[name]("x0 + impute(x1) + x2", data, 4)
    expected = MODELS[name](RIGHT, data.dropna(), 4)
    order = [name.replace("x1", "impute(x1)") for name in expected.params.index]
    close(fit.debiased.loc[order], expected.debiased, 1e-6)
    close(fit.bse.loc[order], expected.bse, 1e-6)
    assert fit.nobs == len(data)


def test_a_filled_value_makes_later_rows_incomplete_through_its_lags():
    data = DATA.assign(x1=DATA.x1.mask(DATA.index % 11 == 0))
    theirs = smf.ols("y ~ x1 + x1.shift(1) + x1.shift(2)", data).fit()
    close(rs.ridge("y ~ lag(impute(x1), range(3))", data, 4, cov_type="nonrobust").bse, theirs.bse)


def test_an_indicator_of_gaps_has_no_statement():
    data = DATA.assign(x1=DATA.x1.mask(DATA.index % 5 == 0))
    fit = rs.ridge("y ~ impute(x1) + I(1 * is.na(x1))", data, 4)
    close(fit.bse, [*smf.ols("y ~ x1", data).fit().bse, np.nan])


def test_a_smooth_keeps_remls_penalty():
    data = DATA.assign(y=DATA.y + 2 * np.sin(DATA.x0 / DATA.x0.std() * 2))
    fit = rs.ridge("y ~ s(x0) + g + x1", data, 300)
    columns, y = fit.design().to_numpy(), data.y.to_numpy()
    # The penalty's diagonal, read off the normal equations of the fit itself.
    shape = columns.T @ fit.resid.to_numpy() / fit.params.to_numpy()
    shape *= fit.params.index.str.match(r"s\(x0\)\[[1-9]")

    def solved(log_lam):
        matrix = columns.T @ columns + np.diag(np.exp(log_lam) * shape)
        b = np.linalg.solve(matrix, columns.T @ y)
        df, total = len(y) - np.sum(shape == 0), y @ (y - columns @ b)
        reml = df * np.log(total) + np.linalg.slogdet(matrix)[1] - log_lam * np.sum(shape > 0)
        return reml, b, np.diag(np.linalg.inv(matrix)) * total / df

    best = optimize.minimize_scalar(lambda at: solved(at)[0], bounds=(-20, 5)).x
    close(fit.debiased, solved(best)[1], 1e-3, 1e-4)
    close(fit.bse**2, solved(best)[2], 1e-3)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("smooth", ["", " + s(x0, 5)"])
def test_only_what_is_collinear_has_no_statement(name, smooth):
    data = DATA.assign(twin=2 * DATA.x1)
    with quiet():
        fit = MODELS[name](f"x1 + twin + x2{smooth}", data, 4)
        expected = MODELS[name](f"x1 + x2{smooth}", data, 4)
    assert fit.bse.loc[["x1", "twin"]].isna().all(axis=None)
    assert fit.debiased.loc[["x1", "twin"]].isna().all(axis=None)
    close(fit.bse.loc["x2"], expected.bse.loc["x2"], 1e-3)
    assert "no error or test for 'x1', 'twin'" in notes_of(fit.tidy())[0]
    if name != "classes":
        close(fit.t_test("x1 + 2 * twin").sd, expected.bse["x1"], 1e-3)
        assert np.isnan(fit.f_test("x1, x2").pvalue)


@pytest.mark.parametrize("name", MODELS)
def test_wide_data_have_only_estimates_and_the_variance_test(name):
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(90, 120)) + np.outer(DATA.y / DATA.y.std(), rng.normal(size=120))
    fit = MODELS[name]("wide", {**DATA, "wide": wide}, 200)
    assert fit.tidy().columns[-1] == "estimate"
    assert fit.bse.isna().all(axis=None)
    assert "fit.f_pvalue tests all the columns" in notes_of(fit.tidy())[0]
    assert fit.f_pvalue < 0.01
    close(fit.f_pvalue, fit.terms("variance").loc["wide", "p_value"], 0.05)
    assert "Overall LR test" in str(fit.summary())
    assert np.isfinite(fit.get_prediction({"wide": wide[:2]}).summary_frame()["mean_se"]).all()


def test_a_second_wide_block_leaves_no_room_for_the_variance_test():
    a, b = np.random.default_rng(0).normal(size=(2, 90, 100))
    table = rs.ridge("y ~ a + b", {"y": DATA.y, "a": a, "b": b}, 100).terms()
    assert table["p_value"].isna().all()
    assert any("no room to test a" in note for note in notes_of(table))


def test_the_variance_test_beside_unpenalised_terms_is_that_of_the_residuals():
    block = np.random.default_rng(0).normal(size=(90, 30)) + 0.2 * DATA[["y"]].to_numpy()
    found = rs.ridge(f"y ~ {RIGHT} + block", {**DATA, "block": block}, 300).terms()
    basis = np.linalg.qr(X, "complete")[0][:, 4:]
    y, scaled = basis.T @ DATA.y, basis.T @ (block / block.std(axis=0))

    def reml(ratio):
        variance = np.eye(len(y)) + ratio * scaled @ scaled.T
        return len(y) * np.log(y @ np.linalg.solve(variance, y)) + np.linalg.slogdet(variance)[1]

    best = optimize.minimize_scalar(lambda at: reml(np.exp(at)), bounds=(-12, 3)).fun
    close(found.loc["block", "statistic"], reml(0) - best, 1e-6)


@pytest.mark.parametrize("name", ["logistic", "poisson", "cox"])
@pytest.mark.parametrize("more", ["", " + s(x0, 5)", " + (1 | c)"])
def test_separation_takes_only_the_statements_that_it_affects(name, more):
    others = DATA.g != "c"
    data = DATA.assign(yes=DATA.yes & others, count=DATA["count"] * others, died=DATA.died & others)
    with quiet():
        fit = MODELS[name](f"g + x1{more}", data, 4)
    assert list(fit.bse.index[fit.bse.isna()]) == ["g[T.c]"]
    assert any("'g[T.c]': the predictors separate" in note for note in notes_of(fit.tidy()))
    assert np.isnan(fit.t_test("g[T.c] = g[T.b]").pvalue[0])
    assert np.isfinite(fit.t_test("g[T.d] = g[T.b]").pvalue[0])


def test_chunks_find_separation_too():
    data = DATA.assign(yes=DATA.yes & (DATA.g != "c"))
    fit = MODELS["logistic"]("g + x1", lambda: [data[:50], data[50:]], 4)
    same = MODELS["logistic"]("g + x1", data, 4)
    close(fit.bse, same.bse, 1e-6)


def test_separation_of_one_class_leaves_the_others_contrast():
    data = DATA.assign(k=DATA.k.mask((DATA.g == "c") & (DATA.k == 2), 1))
    ratios = MODELS["classes"]("g + x1", data, 4).ratios()
    assert list(ratios.index[ratios["lower"].isna()]) == [(2, "g[T.c]")]


@pytest.mark.parametrize("name", ["logistic", "cox"])
def test_too_few_events_give_no_statement(name):
    data = DATA.assign(yes=DATA.index % 30 == 0, died=DATA.index % 30 == 0)
    fit = MODELS[name](f"g + {RIGHT}", data, 10)
    assert fit.pvalues.isna().all()
    assert "the data have 3 events for" in notes_of(fit.tidy())[0]


def test_intervals_are_cut_to_the_bounds(dataset):
    adverts = dataset("fpp2", "insurance")
    lags = "lag(TV.advert, range(4))"
    fit = rs.ridge(f"Quotes ~ {lags}", adverts, 0, bounds={lags: (0, None)}, cov_type="nonrobust")
    shifted = " + ".join(f"Q('TV.advert').shift({step})" for step in range(4))
    theirs = smf.ols(f"Quotes ~ {shifted}", adverts).fit()
    close(fit.conf_int()[1:], theirs.conf_int()[1:].clip(lower=0))
    ends = fit.margins()[["conf_low", "conf_high"]]
    close(ends, theirs.t_test([0, 1, 1, 1, 1]).conf_int(), 1e-6)


def test_a_margin_through_a_link_is_cut_to_its_sign():
    data = DATA.assign(z=np.sin(np.arange(90.0) ** 2))
    free = MODELS["logistic"]("x0 + z", data, 4).margins("z")
    held = MODELS["logistic"]("x0 + z", data, 4, bounds={"z": (0, None)}).margins("z")
    assert free["conf_low"][0] < 0
    close(held[["conf_low", "conf_high"]], [[0, free["conf_high"][0]]], 1e-6)


def test_bounds_that_the_data_contradict_are_named():
    fit = rs.ridge("y ~ x0 + x1", DATA, 1, bounds={"x1": (50, None)})
    assert "contradict the bounds of 'x1'" in notes_of(fit.tidy())[0]


def test_a_linear_mixed_fit_states_what_reml_does_without_the_penalty():
    data = DATA.assign(y=DATA.y + np.sin(DATA.c * 2.0))
    fit = rs.ridge(f"y ~ {RIGHT} + (1 | c)", data, 30)
    theirs = smf.mixedlm(f"y ~ {RIGHT}", data, groups="c").fit(method="nm", xtol=1e-8)
    close(fit.debiased, theirs.fe_params, 1e-4)


@pytest.mark.parametrize("coding", ["reference", "full"])
@pytest.mark.parametrize("name", ["linear", "poisson"])
@pytest.mark.parametrize("most", [2000, 0])
@pytest.mark.sweep
def test_an_iterative_fit_names_the_reference_fits_tests(coding, name, most, monkeypatch):
    monkeypatch.setattr("ridgestats.state.reference.MOST_FACTORISED", most)
    data = outcomes(400).assign(twin=lambda rows: rows.x1)
    right = "g + x0 + x1 + twin"
    fit = MODELS[name](right, data, 9, coding=coding, solver="iterative", cov_type="nonrobust")
    with quiet():
        exact = MODELS[name](right, data, 9 if most else 0, coding=coding, cov_type="nonrobust")
    picks = np.eye(len(fit.params))[[2, -3, -1]]
    close(fit.t_test(picks).sd, exact.t_test(picks).sd, 1e-2)
    close(fit.t_test(picks).debiased, exact.t_test(picks).debiased, 1e-5)
    assert np.isnan(fit.t_test(picks).sd[-1])


def test_several_responses_each_have_their_own():
    fit = rs.ridge(f"cbind(y, time) ~ {RIGHT}", DATA, {"y": 0, "time": 9})
    theirs = pd.concat([smf.ols(f"{name} ~ {RIGHT}", DATA).fit().params for name in fit], axis=1)
    close(fit.debiased, theirs)
    close(fit.tidy()["debiased"], theirs.T.to_numpy().ravel())


def test_new_rows_are_centred_on_ridge_with_integrated_errors():
    fit = rs.ridge(f"y ~ {RIGHT}", DATA, 40)
    found, x = fit.get_prediction(DATA[:4]).summary_frame(), columns_of(fit)
    covariance = Integrated(x, DATA.y, new_rows=True).covariance(fit.params.to_numpy())
    close(found["mean"], fit.predict(DATA[:4]))
    close(found.mean_se**2, np.diag(x[:4] @ covariance @ x[:4].T), 1e-6)


def test_a_term_that_per_term_dropped_still_widens_the_intervals_of_new_rows():
    data = pd.DataFrame({"x": [-1.0, 1] * 20, "z": [-1.0, -1, 1, 1] * 10})
    data["y"] = data.x + np.repeat(np.sin(np.arange(10)), 4)
    fit = rs.ridge("y ~ x + z", data, rs.PerTerm())
    errors = fit.get_prediction({"x": [0, 0], "z": [0, 2]}).summary_frame().mean_se
    assert fit.params["z"] == 0
    close(errors[1] ** 2 - errors[0] ** 2, 4 * fit.scale / 40)


def test_a_smooth_that_reml_flattens_keeps_its_bends_in_the_reference_fit():
    t = np.linspace(-1, 1, 200)
    data = {"t": t, "y": 0.1 * t**2 + np.resize([1, -1], 200)}
    fit, curve = rs.ridge("y ~ s(t)", data, rs.PerTerm()), 0.1 * (t**2 - np.mean(t**2))
    assert fit.edf < 2.01
    debiased = columns_of(fit) @ fit.debiased
    assert debiased @ curve / (curve @ curve) > 0.9


def test_a_gamma_fit_takes_the_larger_of_two_scales():
    data = DATA.assign(cost=np.random.default_rng(0).gamma(0.4, size=len(DATA)))
    fit = rs.ridge_glm(f"cost ~ {RIGHT}", data, 5, family="gamma")
    x = columns_of(fit)
    errors = data.cost / np.exp(x @ fit.debiased) - 1
    deviance = 2 * np.sum(errors - np.log1p(errors))
    assert deviance > errors @ errors
    close(fit.cov_params(), deviance / (len(x) - x.shape[1]) * np.linalg.inv(x.T @ x), 1e-6)


def test_an_interval_that_the_bounds_rule_out_has_no_ends():
    data = DATA.assign(w=DATA.y + np.sin(np.arange(len(DATA))))
    fit = rs.ridge("y ~ w", data, 1, bounds={"w": (None, 0)})
    assert fit.debiased["w"] > 4 * fit.bse["w"]
    assert fit.conf_int().loc["w"].isna().all()


@pytest.mark.parametrize("name", MODELS)
def test_an_ordinary_summary_is_short_and_fits(name):
    fit = MODELS[name](f"g + {RIGHT}" if name != "classes" else RIGHT, DATA, 5)
    assert len(fit.summary().notes) <= 2
    assert max(map(len, str(fit.summary()).split("\n"))) == 78
    assert not notes_of(fit.tidy())


STORED = {
    "plain": (RIGHT, {}),
    "robust": (RIGHT, {"cov_type": "HC1"}),
    "smooth": ("s(x0, 5) + x1", {"cov_type": "HC0"}),
    "filled": ("impute(gappy) + x0", {}),
    "per term": (f"g + {RIGHT}", {"lam": rs.PerTerm()}),
    "bounded": (RIGHT, {"bounds": {"x1": (0, None)}}),
    "random": (f"{RIGHT} + (1 | c)", {}),
    "levels": ("C(c) + I(c % 2)", {"cov_type": rs.Cluster("c"), "coding": "full"}),
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", ONE_PREDICTOR)
@pytest.mark.parametrize("case", STORED)
def test_a_stored_fit_states_the_same(name, case, tmp_path):
    right, options = STORED[case]
    data = DATA.assign(gappy=DATA.x1.mask(DATA.index % 5 == 0))
    with quiet():
        fit = MODELS[name](right, data, **{"lam": 4} | options)
    fit.save(tmp_path / "whole", covariance=True)
    fit.save(tmp_path / "bare", covariance=False)
    whole, bare = rs.load(tmp_path / "whole"), rs.load(tmp_path / "bare")
    for other in whole, bare, pickle.loads(pickle.dumps(fit)), pickle.loads(pickle.dumps(whole)):
        assert str(other.summary()) == str(fit.summary())
        if other is not bare:
            close(other.cov_params(), fit.cov_params(), 1e-6)
            close(*(one.get_prediction(data[:2]).summary_frame() for one in (other, fit)), 1e-6)
    with pytest.raises(rs.RidgeError, match="covariance=True"):
        bare.cov_params()


def test_a_file_does_not_give_away_the_only_filled_row(tmp_path):
    data = DATA.assign(x1=DATA.x1.mask(DATA.index == 3))
    rs.ridge("y ~ impute(x1) + x0", data, 4).save(tmp_path / "fit")
    with pytest.raises(rs.RidgeError, match="covariance=True"):
        rs.load(tmp_path / "fit").cov_params()
