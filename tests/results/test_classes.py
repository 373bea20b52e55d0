"""A multinomial's margins, tests, predictions and tables."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special

import ridgestats as rs
from tests.oracle import close, quiet, sample, with_extras

DATA = with_extras(sample(150, 3, seed=4)).assign(x1=np.sin(np.arange(150.0) ** 2))
DATA["k"] = pd.qcut(DATA.x1 + np.random.default_rng(0).logistic(size=150), 3, labels=False)


def fit_of(formula="k ~ x0 + x1", lam=0, data=DATA, **options):
    with quiet():
        return rs.ridge_glm(formula, data, lam, family="multinomial", **options)


def peer_of(formula="k ~ x0 + x1", **options):
    return smf.mnlogit(formula, DATA).fit(disp=0, tol=1e-13, **options)


@pytest.mark.parametrize("cov_type", ["bayes", "HC0"])
def test_margins_against_statsmodels(cov_type):
    peer = peer_of(cov_type=cov_type.replace("bayes", "nonrobust")).get_margeff()
    found = fit_of(cov_type=cov_type).margins()
    assert found["class"].tolist() == [0, 1, 2] * 2
    close(found.estimate, peer.margeff.ravel(), 1e-7)
    close(found.std_error, peer.margeff_se.ravel(), 1e-6)


def test_tests_against_statsmodels():
    fit, peer = fit_of(), peer_of()
    matrix = np.array([[0, 1, 0, 0, 0, 0], [0, 0, 1, 0, 0, -1.0]])
    values, covariance = matrix @ np.ravel(peer.params.T), np.asarray(peer.cov_params())
    covariance, text = matrix @ covariance @ matrix.T, "1:x0 = 0:x0, 1:x1 = 2:x1"
    close(
        [fit.t_test(text).effect, fit.t_test(text).sd], [values, np.diag(covariance) ** 0.5], 1e-7
    )
    close([fit.wald_test(text).statistic], [values @ np.linalg.solve(covariance, values)], 1e-7)
    assert np.isnan(fit.t_test("0:x0 + 1:x0 + 2:x0").sd).all()
    with pytest.raises(rs.RidgeError, match="all the classes"):
        fit.f_test("0:x0 = 0, 1:x0 = 0, 2:x0 = 0")


def test_anova_takes_the_interaction_as_zero():
    fit, peer = fit_of("k ~ x0 * x1"), peer_of("k ~ x0 * x1")
    values, covariance = np.ravel(peer.params.T), np.asarray(peer.cov_params())

    def wald(at):
        return values[at] @ np.linalg.solve(covariance[np.ix_(at, at)], values[at])

    expected = [wald([1, 5, 3, 7]) - wald([3, 7]), wald([2, 6, 3, 7]) - wald([3, 7]), wald([3, 7])]
    close(fit.anova().statistic, expected, 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"coding": "full", "weights": "w"},
        {"cov_type": rs.Cluster("c"), "data": DATA.assign(c=np.arange(150) % 30)},
        {"data": DATA[:14], "right": "poly(x0, 8) + g * x1", "cov_type": "bayes"},
    ],
)
def test_two_classes_are_the_binomial(options):
    options = dict(options)
    formula = f"I(k > 0) ~ {options.pop('right', 'g * x1 + ns(x0, 2)')}"
    fit = fit_of(formula, 4, **options)
    with quiet():
        plain = rs.ridge_glm(formula, **{"data": DATA} | options, lam=2, family="binomial")
    for ask in (lambda f: f.margins(by="g"), lambda f: f.means("g", pairs=True, adjust="holm")):
        found, numbers = ask(fit), ["estimate", "std_error", "p_value"]
        close(found[found["class"]][numbers], ask(plain)[numbers], 1e-6)
    found, expected = (one.get_prediction(DATA[20:25]).summary_frame() for one in (fit, plain))
    close(found[found["class"]].drop(columns="class"), expected, 1e-7)
    if "coding" not in options:
        close(fit.anova("wald").p_value, plain.anova("wald").p_value, 1e-6)


def test_errors_are_the_delta_method_s():
    fit = fit_of("k ~ g + x0 + x1", 3, prior={2: {"x1": 1}}, cov_type="bayes")
    x, b = fit.design(DATA.assign(x1=0.5)).to_numpy(), np.ravel(fit.params.T)

    def shares(b):
        return special.softmax(x @ b.reshape(3, -1).T, axis=1)

    slopes = np.array([shares(b + h) - shares(b - h) for h in np.eye(len(b)) * 1e-6]) / 2e-6
    found = fit.means("x1", at={"x1": 0.5})
    close(found.estimate, shares(b).mean(axis=0))
    close(found.std_error, fit.t_test(slopes.mean(axis=1).T).sd, 1e-6)
    new = DATA[:2].assign(x1=[0.5, np.nan])
    frame = fit.get_prediction(new).summary_frame()
    close(frame.loc[0, "mean_se"], fit.t_test(slopes[:, 0].T).sd, 1e-6)
    close(frame["mean"], fit.predict(new).to_numpy().ravel())
    linear = fit.get_prediction(new, which="linear").summary_frame()
    close(linear.loc[0, "mean_se"], fit.t_test(np.kron(np.eye(3), x[0])).sd)


def test_classes_keep_their_order_and_a_variable_may_be_named_class():
    data = DATA.assign(k=pd.Categorical.from_codes(DATA.k, list("zam"))).rename(
        columns={"g": "class"}
    )
    found = fit_of("k ~ `class` + x0", 1, data).means("class")
    assert found["class_"].unique().tolist() == list("zam")
    close(found.groupby("class").estimate.sum(), [1] * DATA.g.nunique())


def test_compare_has_a_column_for_each_class():
    fit, line = fit_of(), sm.OLS(DATA.k, DATA[["x0"]]).fit()
    (grid,) = rs.compare({"A": fit, "B": line}, digits=9).grids
    assert grid.header[1:] == ["A (0)", "A (1)", "A (2)", "B"]
    close([float(cell) for cell in grid.rows[2][1:4]], fit.params.loc["x0"], 1e-7)
    table = rs.compare({"A": fit}, digits=9, exponentiate=True)
    close(
        [float(cell) for cell in table.grids[0].rows[2][1:]],
        np.exp(peer_of().params.loc["x0"]),
        1e-7,
    )
    assert "against 0" in str(table)


@pytest.mark.slow
def test_classes_with_several_curves_have_panels():
    fit = fit_of("k ~ x1 + g", 1)
    panels, table = fit.plot_partial("x1", by="g"), fit.means("x1", by="g")
    assert [panel.get_ylabel() for panel in panels] == [f"P(k = {at})" for at in range(3)]
    close(panels[2].lines[0].get_ydata(), table[(table["class"] == 2) & (table.g == "a")].estimate)
    means = fit.means("x1")
    close(
        [line.get_ydata() for line in fit.plot_partial("x1").lines],
        [own[name] for _, own in means.groupby("class") for name in ("estimate", "debiased")],
    )


def test_a_prior_at_an_infinite_lam_has_no_test():
    fit = fit_of("k ~ x0 + x1", np.inf, prior={2: {"x1": 1}}, unpenalized="x0", cov_type="bayes")
    assert fit.margins().p_value.isna().tolist() == [False] * 3 + [True] * 3


def test_an_offset_is_refused_beside_a_prior_too():
    rows = {"x": np.arange(9.0), "y": list("abc") * 3}
    with pytest.raises(rs.RidgeError, match="does not support an offset"):
        rs.ridge_glm("y ~ x + offset(x)", rows, 1, family="multinomial", prior={"a": {"x": 1}})


def test_the_intercept_in_terms_is_mnlogits():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": 3 + rng.normal(size=90), "y": rng.integers(0, 3, 90)})
    theirs = sm.MNLogit(data["y"], sm.add_constant(data["x"])).fit(disp=0)
    intercepts, covariance = theirs.params.iloc[0], theirs.cov_params().to_numpy()[::2, ::2]
    table = rs.ridge_glm("y ~ x", data, 0, family="multinomial").terms()
    close(table.loc["Intercept", "statistic"], intercepts @ np.linalg.solve(covariance, intercepts))


def test_any_true_flag_gives_odds_ratios_against_the_first_class():
    data = {"x": [0, 0, 0, 1, 1, 1, 1], "y": list("abcabcc")}
    fits = {"m": rs.ridge_glm("y ~ x", data, 1, family="multinomial")}
    assert rs.compare(fits, exponentiate=np.True_).to_frame().columns.tolist() == ["m (b)", "m (c)"]
