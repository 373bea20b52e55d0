import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special

import ridgestats as rs
from tests.oracle import close, design, penalty_diagonal, quiet, sample, with_extras

FAMILIES = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}


def outcomes(family, n=120, p=4, seed=0):
    data, rng = sample(n, p, seed, noise=0), np.random.default_rng(seed)
    eta = (data.y - 3).to_numpy()
    return data.assign(
        y=rng.binomial(1, special.expit(eta))
        if family == "binomial"
        else rng.poisson(np.exp(eta / 2))
    )


def newton(x, y, family, penalty):
    params = np.zeros(x.shape[1])
    for _ in range(40):
        mean = FAMILIES[family].fitted(x @ params)
        hessian = x.T @ (x * FAMILIES[family].variance(mean)[:, None]) + np.diag(penalty)
        params += np.linalg.solve(hessian, x.T @ (y - mean) - penalty * params)
    return params


def held_out_deviance(data, family, lam, labels):
    x, y = design(data), data.y.to_numpy()
    penalty, total = lam * penalty_diagonal(x, None), 0
    for k in np.unique(labels):
        out = labels == k
        total += FAMILIES[family].deviance(
            y[out], FAMILIES[family].fitted(x[out] @ newton(x[~out], y[~out], family, penalty))
        )
    return total / len(y)


@pytest.mark.parametrize("family", FAMILIES)
def test_statsmodels_at_zero(family, each_route):
    data = outcomes(family)
    data = with_extras(data).assign(y=data.y, t=np.linspace(-0.3, 0.3, 120))
    fit = rs.ridge_glm(
        "y ~ x0 + x1*g + offset(t)", data, 0, family=family, weights="w", cov_type="nonrobust"
    )
    theirs = smf.glm(
        "y ~ x0 + x1*g", data, family=FAMILIES[family], freq_weights=data.w, offset=data.t
    ).fit(tol=1e-13)
    for name in (
        "params",
        "bse",
        "pvalues",
        "deviance",
        "pearson_chi2",
        "llf",
        "aic",
        "fittedvalues",
        "resid_response",
    ):
        close(getattr(fit, name), getattr(theirs, name), 1e-7)
    close(fit.ratios()[["lower", "upper"]], np.exp(theirs.conf_int()), 1e-7)
    new = data[:4]
    close(
        fit.get_prediction(new).summary_frame(),
        theirs.get_prediction(new, offset=new.t).summary_frame(),
        1e-7,
    )
    linear = fit.get_prediction(new, which="linear").summary_frame()
    close(linear, theirs.get_prediction(new, offset=new.t, which="linear").summary_frame(), 1e-7)
    close(fit.predict(new, which="linear"), linear["mean"])
    close(fit.terms().statistic, theirs.wald_test_terms(scalar=True).table.statistic, 1e-7)
    close(np.sum(fit.resid_deviance**2), theirs.deviance)


@pytest.mark.parametrize("shape", [(120, 4), (25, 60)])
def test_scikit_learn(shape):
    linear_model = pytest.importorskip("sklearn.linear_model")
    tight = {"solver": "newton-cholesky", "tol": 1e-13}
    models = {
        "binomial": linear_model.LogisticRegression(C=1 / 3, **tight),
        "poisson": linear_model.PoissonRegressor(alpha=3 / shape[0], **tight),
    }
    for family, model in models.items():
        data = outcomes(family, *shape)
        model.fit(design(data, False), data.y)
        fit = rs.ridge_glm("y ~ .", data, 3, family=family, standardize=False)
        close(fit.params, np.append(model.intercept_, model.coef_), 1e-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_held_out_deviance_against_refits(family):
    data, labels = outcomes(family), np.arange(120) % 4
    with quiet():
        fit = rs.ridge_glm("y ~ .", data, rs.CV(labels, grid=[1, 20]), family=family)
    close(
        fit.selection.curve.score,
        [held_out_deviance(data, family, lam, labels) for lam in (1, 20)],
        1e-8,
    )
    # One Newton step is an approximation; the training deviance is ten times further off.
    expected = held_out_deviance(data, family, fit.lam, np.arange(120))
    assert abs(fit.loo - expected) < abs(fit.deviance / 120 - expected) / 10


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rule", ["loo", "aic", "cv"])
def test_rules_find_a_minimum(family, rule):
    data, labels = outcomes(family, p=10), np.arange(120) % 4
    fit = rs.ridge_glm("y ~ .", data, rs.CV(labels) if rule == "cv" else rule, family=family)

    def score(lam):
        return (
            held_out_deviance(data, family, lam, labels)
            if rule == "cv"
            else getattr(fit.with_lam(lam), rule)
        )

    assert all(score(fit.lam) < score(fit.lam * step) for step in (0.01, 0.99, 1.01, 100))
    lam, x = fit.trace.lams[20], design(data)
    close(
        fit.trace.params.loc[lam], newton(x, data.y, family, lam * penalty_diagonal(x, None)), 1e-7
    )


def test_the_modelled_level_is_named():
    data = outcomes("binomial")
    expected = rs.ridge_glm("y ~ .", data, 1, family="binomial").params
    for y, event in [
        (data.y == 1, "True"),
        (data.y.map({0: "no", 1: "yes"}), "yes"),
        (pd.Categorical.from_codes(data.y, ["z", "a"]), "a"),
    ]:
        fit = rs.ridge_glm("y ~ .", data.assign(y=y), 1, family="binomial")
        close(fit.params, expected)
        assert ["Event:", event] in [line.split()[:2] for line in str(fit.summary()).splitlines()]


@pytest.mark.parametrize(
    ("family", "y"),
    [
        ("binomial", [0, 1, 2, 1]),
        ("binomial", [1, 2, 1, 2]),
        ("binomial", list("abca")),
        ("binomial", [0.5, 0, 1, 1]),
        ("binomial", [1] * 4),
        ("poisson", [1, -1, 2, 0]),
        ("poisson", [0.5, 1, 2, 3]),
        ("poisson", list("abab")),
    ],
)
def test_other_responses_are_refused(family, y):
    with pytest.raises(rs.RidgeError, match="response"):
        rs.ridge_glm("y ~ x", {"x": [1, 2, 3, 4], "y": y}, 1, family=family)


@pytest.mark.parametrize(
    ("family", "x", "y"),
    [
        ("binomial", [1, 2, 3, 4, 5, 6], [0, 0, 0, 1, 1, 1]),
        ("binomial", [1, 2, 3, 3, 5, 6], [0, 0, 0, 1, 1, 1]),
        ("binomial", list("aaabbbcc"), [0, 1, 1, 0, 1, 0, 1, 1]),
        ("poisson", list("aaabbb"), [0, 0, 0, 2, 1, 4]),
    ],
)
def test_separation(family, x, y):
    data = {"x": x, "y": y}
    fit = rs.ridge_glm("y ~ x", data, 0.01, family=family)
    assert fit.bse.isna().any()
    assert "separate the outcome" in " ".join(fit.summary().notes)
    fit = rs.ridge_glm("y ~ x", data, 0.01, family=family, cov_type="bayes")
    assert np.isfinite(fit.bse).all()
    assert "separation" in str(fit.summary())
    with pytest.raises(rs.RidgeError, match="separation"):
        rs.ridge_glm("y ~ x", data, 0, family=family)
    with pytest.raises(rs.RidgeError, match="unpenalised terms alone.*separation"):
        rs.ridge_glm("y ~ x", data, 1, family=family, unpenalized="x")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rule", ["loo", "reml", "cv"])
def test_wide_data_are_tuned(family, rule):
    data = outcomes(family, 60, 90, seed=2)
    with quiet():
        fit = rs.ridge_glm("y ~ .", data, rule, family=family)
    x = design(data)
    close(
        fit.params, newton(x, data.y, family, min(fit.lam, 1e18) * penalty_diagonal(x, None)), 1e-6
    )


def test_a_score_that_falls_without_end_is_an_edge(mtcars):
    with pytest.warns(rs.RidgeWarning, match="edge"):
        fit = rs.ridge_glm(
            "am ~ cyl + disp + hp + drat + wt + qsec", mtcars, "reml", family="binomial"
        )
    assert fit.selection.at_edge
    assert fit.lam > 0


def test_failure_to_converge_is_an_error(monkeypatch):
    monkeypatch.setattr("ridgestats.core.newton.solver.MOST_STEPS", 2)
    with pytest.raises(rs.RidgeError, match="did not converge"):
        rs.ridge_glm("y ~ .", outcomes("poisson"), 1, family="poisson")


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"lam": "gcv"}, "gcv"),
        ({"lam": rs.Fraction(0.5)}, "Fraction"),
        ({"cov_type": "integrated"}, "integrated"),
        ({"l1_share": 1}, "l1_share"),
        ({"data": lambda: iter([])}, "chunks"),
    ],
)
def test_unsupported_options_are_refused_by_name(options, name):
    with pytest.raises(rs.RidgeError, match=name):
        rs.ridge_glm("y ~ .", **{"data": outcomes("poisson"), "family": "poisson", **options})


def test_the_only_row_of_a_penalised_level_takes_its_limit():
    data, labels = outcomes("poisson").assign(x4=np.arange(120) == 7), np.arange(120) % 4
    data = data.astype({"x4": float}).assign(y=data.y + 3 * data.x4)
    fit = rs.ridge_glm("y ~ .", data, 1e-4, family="poisson")
    close([fit.with_lam(lam).loo for lam in (0, 1e-9)], [fit.loo] * 2, 1e-5)
    with quiet():
        curve = rs.ridge_glm(
            "y ~ .", data, rs.CV(labels, grid=[0, 100]), family="poisson"
        ).selection.curve
    close(curve.score[0], held_out_deviance(data, "poisson", 1e-8, labels), 1e-7)


def test_a_large_fit_finds_lam_from_a_coarse_scan():
    data = outcomes("binomial", 20_000, 30)
    fit = rs.ridge_glm("y ~ .", data, "loo", family="binomial")
    assert all(fit.loo < fit.with_lam(fit.lam * step).loo for step in (0.9, 1.1))


@pytest.mark.parametrize(("left", "weights"), [("am", "carb"), ("cbind(gear, carb)", None)])
def test_the_penalty_for_statsmodels_is_by_rows_and_not_by_weight(mtcars, left, weights):
    fit = rs.ridge_glm(
        f"{left} ~ wt", mtcars, 2, family="binomial", weights=weights, standardize=False
    )
    y = mtcars.am if weights else mtcars[["gear", "carb"]]
    theirs = sm.GLM(y, fit.design(), FAMILIES["binomial"], var_weights=mtcars.get(weights))
    close(fit.lam_as("statsmodels"), 2 / 32)
    close(fit.params, theirs.fit_regularized(alpha=np.array([0, 2 / 32]), L1_wt=0).params, 1e-3)


def test_a_fit_in_chunks_takes_its_edf_from_the_expected_information(tall_route):
    data = sample(120, 4).assign(y=lambda d: np.exp(d.y))
    fit = rs.ridge_glm("y ~ .", lambda: [data[:50], data[50:]], 20, family="gamma")
    x, mean = design(data), fit.predict(data)
    gram = x.T @ x  # Under a log link, a gamma's expected information is the same in every row.

    def edf(lam):
        return np.trace(np.linalg.solve(gram + lam * np.diag(penalty_diagonal(x, None)), gram))

    close(fit.scale, np.sum((data.y / mean - 1) ** 2) / (120 - edf(20)), 1e-6)
    close(fit.trace.stats["edf"].iloc[1:-1], list(map(edf, fit.trace.lams[1:-1])), 1e-6)


def test_per_term_names_separation_as_its_obstacle():
    rng = np.random.default_rng(0)
    data = {"X": rng.normal(size=(20, 3)), "B": rng.normal(size=(20, 5))}
    data["y"] = data["X"].sum(axis=1) > 0
    with pytest.raises(rs.RidgeError, match="separate the outcome.*lam='loo'"):
        rs.ridge_glm("y ~ X + B", data, rs.PerTerm(), family="binomial", weights=np.full(20, 4))
