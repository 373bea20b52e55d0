"""The posterior of lam and the default rule, against brute-force integration."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import integrate, linalg, optimize, stats

import ridgestats as rs
from tests.oracle import (
    Dense,
    G,
    Integrated,
    close,
    design,
    frame,
    penalty_diagonal,
    quiet,
    sample,
    with_extras,
)

SHAPES = [(40, 5), (14, 12), (13, 12), (12, 30)]


def weighted_case(shape):
    """Data, options and oracle, with weights, an unpenalised term and a penalty factor."""
    data, w = sample(*shape, seed=2), np.linspace(0.5, 3, shape[0])
    x, factors = design(data), np.ones(shape[1] + 1)
    factors[[1, 3]] = 0, 4
    options = {"weights": w, "unpenalized": "x0", "penalty": {"x2": 4}}
    return data, options, Integrated(x, data.y, w, penalty_diagonal(x, w, factors))


def collapsing():
    """GCV's minimum is at 0 here."""
    return sample(20, 60, seed=0)


@pytest.mark.parametrize("shape", SHAPES)
def test_bayes_is_the_posterior_median(shape, each_route):
    data, options, oracle = weighted_case(shape)
    fit = rs.ridge("y ~ .", data, "bayes", **options)
    close(fit.lam, oracle.quantile(0.5), 1e-7)
    curve = fit.selection.curve["score"].iloc[1:-1]
    close(curve, np.interp(np.log(curve.index), oracle.logs, oracle.density), 2e-3)
    assert (fit.selection.rule, fit.selection.at_edge) == ("bayes", False)


def test_a_narrow_posterior_is_resolved():
    """With orthogonal columns of equal length, the posterior has a closed form."""
    n, p, rng = 1500, 600, np.random.default_rng(0)
    x = np.linalg.qr(rng.normal(size=(n, p)))[0]
    y = x @ rng.normal(0, 3, p) + rng.normal(size=n)
    explained = np.sum((x.T @ y) ** 2)

    def log_density(at):
        shrunk, share = 1 / (1 + np.exp(-at)), p / (p + n * np.exp(at))
        fit = n * np.log(y @ y - explained * (1 - shrunk)) - p * np.log(shrunk)
        return np.log(share * (1 - share)) - fit / 2

    def below(end):
        return integrate.quad(lambda at: np.exp(log_density(at) - log_density(-2.2)), -4, end)[0]

    median = optimize.brentq(lambda at: below(at) - below(0) / 2, -4, 0)
    close(rs.ridge("y ~ . - 1", frame(x, y), "bayes", standardize=False).lam, np.exp(median), 1e-7)


def median(places, logs):
    mass = integrate.cumulative_simpson(np.exp(logs - logs.max()), x=places, initial=0)
    return np.exp(np.interp(0.5, mass / mass[-1], places))


def blend_by_refits(data, sets):
    """The evidence from the response's covariance, and the error from refits without each set."""
    x = stats.zscore(data.drop(columns="y").to_numpy())
    y, kernel, places = data.y.to_numpy(), x @ x.T, np.arange(-9, 17, 0.1)
    # Copies are one row of their summed weight.
    _, firsts, sizes = np.unique(sets, return_index=True, return_counts=True)
    turn = linalg.null_space(np.sqrt(sizes)[None]).T * np.sqrt(sizes)
    among, contrasts = turn @ kernel[np.ix_(firsts, firsts)] @ turn.T, turn @ y[firsts]
    logs = []
    for lam in np.exp(places):
        spread = among / lam + np.eye(len(among))
        reml = len(among) * np.log(contrasts @ np.linalg.solve(spread, contrasts))
        reml += np.linalg.slogdet(spread)[1]
        errors = []
        for own in set(sets):
            centred, rest = x - x[sets != own].mean(axis=0), y - y[sets != own].mean()
            train = centred[sets != own]
            dual = np.linalg.solve(train @ train.T + lam * np.eye(len(train)), rest[sets != own])
            errors += list(rest[sets == own] - centred[sets == own] @ train.T @ dual)
        share = 1 / (1 + lam * len(among) / np.trace(among))
        loo = len(firsts) * np.log(np.mean(np.square(errors)))
        logs.append(np.log(share * (1 - share)) - (reml + loo) / 4)
    return median(places, np.array(logs))


@pytest.mark.parametrize("shape", [(40, 5), (14, 12), (12, 30)])
def test_on_scarce_rows_the_default_is_the_blend(shape):
    data = sample(*shape, seed=1)
    fit = rs.ridge("y ~ .", data)
    close(fit.lam, blend_by_refits(data, np.arange(len(data))), 2e-3)
    assert (fit.selection.rule, fit.lam_table().note["auto"]) == (
        "blend",
        "the default; here blend",
    )
    assert fit.lam == rs.ridge("y ~ .", data, "blend").lam and "GCV" in dict(fit.summary().right)


def test_the_blend_leaves_copies_out_together():
    sets = np.repeat(np.arange(12), [1, 2, 3] * 4)
    data = sample(12, 30, seed=1).iloc[sets].reset_index(drop=True)
    with quiet():
        close(rs.ridge("y ~ .", data).lam, blend_by_refits(data, sets), 2e-3)


def test_with_ten_rows_for_each_column_the_default_is_gcv():
    data = sample(50, 5, seed=1)
    assert rs.ridge("y ~ .", data).params.equals(rs.ridge("y ~ .", data, "gcv").params)


@pytest.mark.parametrize("family", ["binomial", "cox"])
def test_a_likelihoods_default_is_its_posterior_median(family):
    rng, places = np.random.default_rng(0), np.arange(-5, 17, 0.2)
    x = stats.zscore(rng.normal(size=(40, 4)))
    data = {"X": x, "y": rng.random(40) < 1 / (1 + np.exp(-x[:, 0])), "t": rng.random(40)}
    if family == "cox":
        fit, model = rs.ridge_cox("Surv(t, y) ~ X", data), sm.PHReg(data["t"], x, data["y"])
        noise, penalty = 0.5, np.eye(4)
    else:
        fit = rs.ridge_glm("y ~ X", data, family=family)
        noise, penalty = np.pi**2 / 3, np.diag([0.0, 1, 1, 1, 1])
        model = sm.Logit(data["y"], sm.add_constant(x))
    logs, b = [], np.zeros(len(penalty))
    for lam in np.exp(places):
        for _ in range(8):
            information = lam * penalty - model.hessian(b)
            b = b + np.linalg.solve(information, model.score(b) - lam * penalty @ b)
        evidence = model.loglike(b) - lam * b @ penalty @ b / 2
        evidence += 2 * np.log(lam) - np.linalg.slogdet(information)[1] / 2
        share = 4 / (4 + lam * noise)
        logs.append(evidence + np.log(share * (1 - share) ** 3))
    close(fit.lam, median(places, np.array(logs)), 5e-3)
    assert fit.selection.rule == "bayes" and not fit.selection.at_edge


@pytest.mark.parametrize("family", ["binomial", "poisson", "multinomial"])
def test_the_scale_of_the_weights_changes_no_default_fit(family):
    data = with_extras(sample(60, 4, seed=1))
    data["y"] = np.digitize(data.y, data.y.quantile([0.5] if family == "binomial" else [0.3, 0.7]))
    with quiet():
        fits = [
            rs.ridge_glm("y ~ x0 + x1", data, family=family, weights=data.w * k) for k in (1, 90)
        ]
    close(fits[0].params, fits[1].params, 1e-6)


def test_overdispersed_counts_are_not_taken_for_signal():
    rng = np.random.default_rng(0)
    data = {"X": rng.normal(size=(100, 20)), "y": rng.poisson(20 * rng.exponential(size=100))}
    fit, reml = (rs.ridge_glm("y ~ X", data, lam, family="poisson") for lam in ("auto", "reml"))
    assert fit.edf < 8 and reml.edf > 18


def test_a_glm_in_chunks_has_the_same_default():
    data = sample(90, 4, seed=1).assign(y=lambda rows: rows.y > rows.y.median())
    whole = rs.ridge_glm("y ~ .", data, family="binomial")
    close(
        rs.ridge_glm("y ~ .", lambda: [data[:50], data[50:]], family="binomial").lam,
        whole.lam,
        1e-4,
    )


@pytest.mark.parametrize("rule", ["reml", "bayes", rs.PerTerm({"all": "."})])
@pytest.mark.parametrize(
    ("shape", "again"),
    [((15, 40), [3, 3, 7]), ((15, 40), [*range(15)] * 3), ((13, 12), [0]), ((15, 12), range(9))],
)
def test_copies_count_as_weight_and_not_as_evidence(shape, again, rule, each_route):
    data = sample(*shape, seed=1)
    counts = 1 + np.bincount(again, minlength=len(data))
    with quiet():
        fit = rs.ridge("y ~ .", pd.concat([data, data.iloc[list(again)]]), rule)
        weighted = rs.ridge("y ~ .", data, rule, weights=counts)
    close(fit.params, weighted.params, 1e-6)
    assert f"Exact copies of other rows ({len(again)})" in " ".join(fit.summary().notes)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"penalty": {"starts_with('x')": rs.Difference(2)}},
        {"prior": {f"x{at}": np.sin(at) for at in range(55)}},
    ],
    ids=["plain", "difference", "prior"],
)
@pytest.mark.parametrize("blur", [0, 2e-16])
def test_copies_that_round_off_tells_apart_are_copies(options, blur):
    data = sample(36, 55, seed=1)
    copied = pd.concat([data, data[:3] * (1 + blur)])
    with quiet():
        fit = rs.ridge("y ~ .", copied, "bayes", **options)
        weighted = rs.ridge("y ~ .", data, "bayes", weights=1 + (np.arange(36) < 3), **options)
    close(fit.lam, weighted.lam, 1e-6)


def test_rows_that_differ_in_one_small_column_are_not_copies():
    data = sample(36, 55, seed=1)
    data = pd.concat([data, data[:3].assign(x0=data.x0[:3] + 0.01)])
    with quiet():
        fit = rs.ridge("y ~ .", data.assign(x0=data.x0 * 1e-12, x1=data.x1 * 1e12), "bayes")
    assert "copies" not in " ".join(fit.summary().notes)


def test_the_posterior_survives_a_file_that_was_appended_to_itself():
    data = collapsing()
    with quiet():
        fit = rs.ridge("y ~ .", pd.concat([data, data]), "bayes")
    close(fit.lam, Integrated(design(data), data.y, np.full(20, 2)).quantile(0.5), 1e-7)


def test_copies_among_plentiful_rows_are_observations():
    data = pd.concat([sample(30, 2)] * 3)
    close(
        rs.ridge("y ~ .", data, "bayes").lam, Integrated(design(data), data.y).quantile(0.5), 1e-7
    )


@pytest.mark.parametrize("rule", ["auto", "bayes", "reml"])
def test_noise_free_data_with_rows_to_spare_get_no_penalty(rule, each_route):
    few = sample(7, 5, noise=0)
    cases = [sample(40, 5, noise=0), few, pd.concat([few, few[:3]]), few.assign(z=few.x0), G]
    for data in cases:
        with quiet():
            assert rs.ridge("y ~ .", data, rule).lam == 0


def test_a_constant_response_has_nothing_to_explain():
    with pytest.warns(rs.RidgeWarning, match="lam = inf"):
        assert rs.ridge("y ~ .", sample(10, 20).assign(y=3), "bayes").lam == np.inf


def test_the_posterior_needs_no_square_matrix_of_the_columns():
    data = sample(20, 6000)
    tracemalloc.start()
    rs.ridge("y ~ .", data, "bayes")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000**2


@pytest.mark.parametrize("rule", ["auto", "bayes", "reml"])
def test_only_the_blend_costs_a_pass(rule, tall_route):
    data, passes = sample(30, 12), []

    def chunks():
        passes.append(1)
        return (data[at : at + 7] for at in range(0, 30, 7))

    close(rs.ridge("y ~ .", chunks, rule).lam, rs.ridge("y ~ .", data, rule).lam)
    assert len(passes) == (2 if rule == "auto" else 1)


def test_scarce_spectra_are_predicted_far_better_than_by_the_mean(dataset):
    meats = dataset("modeldata", "meats").drop(columns=["water", "protein"])
    meats = meats.sample(frac=1, random_state=0)
    train, test = meats[:100], meats[100:]
    with quiet():
        fit = rs.ridge("fat ~ .", train, cov_type="bayes")
    assert np.std(test.fat - fit.predict(test)) < test.fat.std() / 2
    assert np.isfinite(fit.bse).all()


@pytest.mark.sweep
@pytest.mark.parametrize("lam", [0, 3, np.inf, "auto"])
@pytest.mark.parametrize("shape", SHAPES)
def test_integrated_errors(shape, lam):
    data, options, oracle = weighted_case(shape)
    with quiet():
        fit = rs.ridge("y ~ .", data, lam, cov_type="integrated", **options)
    expected, params = oracle.covariance(fit.params.to_numpy()), fit.params.to_numpy()
    close(fit.cov_params(), expected, 1e-6)
    close(fit.bse, np.sqrt(np.diag(expected)), 1e-6)
    close(fit.pvalues, 2 * stats.t.sf(np.abs(params / fit.bse), oracle.m))
    close(fit.t_test("x1 = x2").sd ** 2, expected[2, 2] + expected[3, 3] - 2 * expected[2, 3], 1e-6)

    new = sample(3, shape[1], seed=9)
    found = fit.get_prediction(new, weights=2).summary_frame()
    variances = np.diag(design(new) @ expected @ design(new).T)
    close(found.mean_se**2, variances, 1e-6)
    noise = oracle.mean(oracle.q) / (oracle.m - 2) / 2
    reach = stats.t.ppf(0.975, oracle.m) * np.sqrt(variances + noise)
    close(found.obs_ci_upper - found["mean"], reach, 1e-6)


def test_a_term_is_tested_under_the_integrated_covariance(each_route, tmp_path):
    data = with_extras(sample(30, 3))
    fit = rs.ridge("y ~ g + x0 + x1 + x2", data, 4, coding="columns", cov_type="integrated")
    x = np.column_stack([np.ones(30), pd.get_dummies(data.g).iloc[:, 1:], design(data, False)])
    levels = fit.params.to_numpy()[1:4]
    block = Integrated(x, data.y).covariance(fit.params.to_numpy())[1:4, 1:4]
    ratio = levels @ np.linalg.solve(block, levels) / 3
    fit.save(tmp_path / "fit")
    for each in (fit, rs.load(tmp_path / "fit")):
        found = each.terms("wald").loc["g", ["statistic", "p_value"]]
        close(found, [ratio, stats.f.sf(ratio, 3, 29)], 1e-6)


@pytest.mark.parametrize("lam", [0, 1e-6, np.inf])
def test_missing_errors_point_to_integrated_ones(lam):
    with quiet():
        fit = rs.ridge("y ~ .", collapsing(), lam, cov_type="bayes")
        other = rs.ridge("y ~ .", collapsing(), lam, cov_type="integrated")
    assert fit.bse.isna().any()
    assert "cov_type='integrated'" in " ".join(fit.summary().notes)
    assert (other.bse > 0).all()
    assert "no errors" not in " ".join(other.summary().notes)


def test_integrated_errors_say_when_there_are_too_few_rows():
    fit = rs.ridge("y ~ .", sample(3, 5), 1, cov_type="integrated")
    assert fit.bse.isna().all()
    assert "three more distinct rows" in " ".join(fit.summary().notes)


def test_integrated_errors_are_refused_where_there_is_no_one_posterior():
    with pytest.raises(rs.RidgeError, match="'integrated' does not support lam=rs.PerTerm"):
        rs.ridge("y ~ .", sample(), rs.PerTerm(), cov_type="integrated")
    with pytest.raises(rs.RidgeError, match="ridge_glm does not support cov_type='integrated'"):
        rs.ridge_glm("I(y > 3) ~ .", sample(), family="binomial", cov_type="integrated")


def test_the_summary_shows_loo_where_gcv_misleads(tmp_path):
    data = sample(40, 3)
    assert "LOO" not in dict(rs.ridge("y ~ .", data, 1).summary().right)
    data.loc[0, "x0"] = 300
    fit, dense = rs.ridge("y ~ .", data, 1), Dense(design(data), data.y, 1)
    fit.save(tmp_path / "fit")
    for each in (fit, rs.load(tmp_path / "fit")):
        facts = dict(each.summary().right)
        close([float(facts["GCV"]), float(facts["LOO"])], [dense.gcv, dense.score("loo")], 1e-3)
    assert "LOO" not in dict(rs.load(tmp_path / "fit").with_lam(2).summary().right)


def test_the_default_escapes_gcvs_collapse_under_uneven_leverage(dataset):
    meats, formula = dataset("modeldata", "meats"), "fat ~ starts_with('x_')"
    with quiet():
        fit, gcv = (rs.ridge(formula, meats[:172], lam) for lam in ("auto", "gcv"))
    errors = [np.mean((own.predict(meats[172:]) - meats.fat[172:]) ** 2) for own in (fit, gcv)]
    assert gcv.loo > 3 * gcv.gcv and errors[0] < errors[1] / 2
