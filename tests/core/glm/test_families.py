import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import ridgestats as rs
from tests.oracle import close, design, penalty_diagonal, quiet, sample, with_extras

R = json.loads((Path(__file__).parents[2] / "reference/glms.json").read_text())
F, L = sm.families, sm.families.links
RAW, RNG = with_extras(sample(150, 3, seed=1)), np.random.default_rng(0)
MEAN = np.exp(1 + 0.3 * (RAW.x0 - RAW.x0.mean()) / RAW.x0.std())
DATA = RAW.assign(
    cost=RNG.gamma(4, MEAN / 4) * 1e4,
    n=RNG.negative_binomial(3, 3 / (3 + 2 * MEAN)),
    ill=(RNG.random(150) < MEAN / 12) * 1,
    rare=(np.random.default_rng(1).random(150) < 0.2) * 1,
)
RIGHT, CARS = "x0 + x1 + x2", "disp + hp + drat + wt + qsec"
FAMILIES = [
    *(("ill", F.Binomial(link())) for link in (L.Logit, L.Probit, L.CLogLog, L.Cauchy)),
    ("rare", F.Binomial(L.Log())),
    *(("n", F.Poisson(link())) for link in (L.Sqrt, L.Identity)),
    *(("cost", F.Gamma(link())) for link in (L.Log, L.InversePower, L.Identity)),
    *(("cost", family(L.Log())) for family in (F.Gaussian, F.InverseGaussian)),
    ("y", F.Gaussian()),
    ("n", F.NegativeBinomial(alpha=0.4)),
    ("n", F.Tweedie(var_power=1.5)),
]
IDS = [f"{type(family).__name__} {type(family.link).__name__}" for _, family in FAMILIES]


def table_of(fit):
    return np.column_stack([fit.params, fit.bse, fit.pvalues])


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore:The .* link function")
@pytest.mark.parametrize(("left", "family"), FAMILIES, ids=IDS)
def test_a_family_object(left, family, tmp_path):
    formula = f"{left} ~ {RIGHT}"
    peer = smf.glm(formula, DATA, family=family, var_weights=DATA.w).fit(
        start_params=[-1, 0, 0, 0] if left == "rare" else None, tol=1e-13, tol_criterion="params"
    )
    fit = rs.ridge_glm(formula, DATA, 0, family=family, weights="w", cov_type="nonrobust")
    close([fit.params, fit.bse], [peer.params, peer.bse], 1e-5)
    close(
        [fit.deviance, fit.scale, fit.pearson_chi2],
        [peer.deviance, peer.scale, peer.pearson_chi2],
        1e-6,
    )
    if type(family) in (F.Gamma, F.NegativeBinomial, F.Poisson, F.InverseGaussian):
        close(fit.llf, peer.llf, 1e-6)
    with quiet():
        tuned = rs.ridge_glm(formula, DATA, family=family)
    lam, x, eta = tuned.lam, design(DATA), tuned.predict(which="linear")
    mean, b = family.link.inverse(eta), tuned.params.to_numpy()
    scores = (
        x
        * np.array((DATA[left] - mean) * family.link.inverse_deriv(eta) / family.variance(mean))[
            :, None
        ]
    )
    pull = min(lam, 1e300) * penalty_diagonal(x, np.ones(150)) * b
    assert (
        np.all(np.abs(scores.sum(axis=0) - pull) < 1e-6 * np.abs(scores).sum(axis=0))
        or lam == np.inf
    )
    tuned.save(tmp_path / "fit")
    expected = tuned.get_prediction(DATA).summary_frame()
    close(rs.load(tmp_path / "fit").get_prediction(DATA).summary_frame(), expected)
    assert (expected.mean_ci_lower < expected["mean"]).all()
    assert tuned.margins().std_error.gt(0).all() or lam == np.inf


def test_overdispersion_has_remedies(dataset):
    quine, formula = dataset("MASS", "quine"), "Days ~ Eth + Sex + Age + Lrn"
    assert "family='quasipoisson'" in str(
        rs.ridge_glm(formula, quine, 0, family="poisson", cov_type="nonrobust").summary()
    )
    close(table_of(rs.ridge_glm(formula, quine, 0, family="quasipoisson")), R["quasipoisson"], 1e-6)
    tuned = rs.ridge_glm(formula, quine, "reml", family="negativebinomial")
    fit = pickle.loads(pickle.dumps(tuned)).with_lam(0)
    close(table_of(fit), R["nb"]["table"], 1e-5)
    close([1 / fit.dispersion, fit.aic], [R["nb"]["theta"], R["nb"]["aic"]], 1e-6)
    close(tuned.trace.params.loc[tuned.lam], tuned.params, 1e-6)
    for lam in ("aic", "reml", rs.PerTerm()):
        with pytest.raises(rs.RidgeError, match="no likelihood"):
            rs.ridge_glm(formula, quine, lam, family="quasipoisson")
    table = rs.ridge_glm(formula, quine, family="quasipoisson").lam_table()
    assert table.lam.notna().to_dict() == {
        name: name not in ("reml", "aic") for name in ["reml", "aic", "loo", "cv", "bayes", "auto"]
    }


def test_counts_with_no_extra_dispersion_are_poisson():
    data = DATA.assign(n=np.round(MEAN * 3))
    fits = [
        rs.ridge_glm("n ~ x0", data, 2, family=name) for name in ("negativebinomial", "poisson")
    ]
    close(*map(table_of, fits), 1e-3)


GROUPS = DATA[:30].assign(s=RNG.integers(0, 5, 30), f=RNG.integers(0, 6, 30))
GROUPS = GROUPS.assign(s=[0, *GROUPS.s[1:]], f=[0, *GROUPS.f[1:]])
TRIALS = pd.concat(
    [GROUPS.loc[GROUPS.index.repeat(GROUPS[k])].assign(y=v) for k, v in [("f", 0), ("s", 1)]]
)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "options",
    [{"lam": lam} for lam in ("loo", "reml", "aic", rs.CV("c"))]
    + [
        {"lam": 3, "cov_type": kind}
        for kind in ("HC3", rs.Cluster("c", "CR1"), rs.Cluster("c", "CR3"))
    ]
    + [{"lam": 3, "family": F.Binomial(L.Probit())}],
)
def test_grouped_trials_are_a_row_for_each(options, each_route):
    options, right = (
        {"family": "binomial", "cov_type": "nonrobust"} | options,
        "g + center(x0) + x1",
    )
    with quiet():
        fit = rs.ridge_glm(f"cbind(s, f) ~ {right}", GROUPS, **options)
        expected = rs.ridge_glm(f"y ~ {right}", TRIALS, **options)
    close(fit.glance(), expected.glance(), 1e-4)
    close(fit.conf_int(), expected.conf_int(), 1e-4)
    assert fit.fittedvalues.index.equals(GROUPS.index[GROUPS.s + GROUPS.f > 0])
    if options["lam"] == 3:
        with quiet():
            close(fit.validate("c").scores, expected.validate("c").scores, 1e-6)
        close(fit.margins().estimate, expected.margins().estimate, 1e-6)


def test_quasibinomial_trials_stay_grouped(dataset):
    data, formula = dataset("MASS", "menarche"), "cbind(Menarche, Total - Menarche) ~ Age"
    close(
        table_of(rs.ridge_glm(formula, data, 0, family="quasibinomial")), R["quasibinomial"], 1e-6
    )
    fit = rs.ridge_glm(formula.replace("Age", "I(Age > 13)"), data, 1, family="binomial")
    assert "overdispersed" in repr(fit.ratios())


def test_weights_that_look_like_counts():
    data, weights = {"x": [0, 1, 0, 1], "y": [1, 1, 0, 0]}, [200, 800, 800, 200]
    with pytest.warns(rs.RidgeWarning, match="rs.Counts"):
        rs.ridge_glm("y ~ x", data, 1, family="binomial", weights=weights)
    fit = rs.ridge_glm("y ~ x", data, family="binomial", weights=rs.Counts(weights))
    close(fit.params["x"], np.log(16), 1e-2)


def test_robust_errors_and_influence_are_rs(mtcars, each_route):
    kinds = {"HC3": "HC3", "cluster": rs.Cluster("carb", "CR1"), "HAC": rs.HAC(2)}
    for name, kind in kinds.items():
        fit = rs.ridge_glm("mpg ~ wt + hp", mtcars, 0, family="gamma", cov_type=kind)
        close(fit.cov_params(), R["robust"][name], 1e-6)
    fit = rs.ridge_glm("am ~ drat + qsec", mtcars, 0, family="binomial")
    close(fit.influence().drop(columns="loo_resid"), R["influence"], 1e-5)


def firths_sandwich(x, y):
    """Firth's Poisson fit is the plain one of counts that are raised by half their leverages."""
    leverage = np.zeros(len(y))
    for _ in range(20):
        mean = sm.GLM(y + leverage / 2, x, F.Poisson()).fit(tol=1e-12).mu
        bread = np.linalg.inv(x.T * mean @ x)
        leverage = mean * np.diag(x @ bread @ x.T)
    return bread @ (x.T * (y - mean) ** 2 @ x) @ bread


@pytest.mark.parametrize("shape", [(150, 3), (25, 60)])
def test_a_penalised_fit_has_the_sandwich_of_firths_fit(shape, tmp_path):
    data = sample(*shape).assign(y=DATA.n)
    fit = rs.ridge_glm("y ~ .", data, 200, family="poisson", cov_type="HC0")
    x, mean = design(data), fit.fittedvalues.to_numpy()
    bread = np.linalg.inv(x.T * mean @ x + 200 * np.diag(penalty_diagonal(x, np.ones(len(x)))))
    expected = firths_sandwich(x, data.y.to_numpy()) if shape[0] > shape[1] else bread * np.nan
    fit.save(tmp_path / "fit")
    for each in (fit, rs.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        close(each.cov_params(), expected, 1e-6)
    close(fit.influence().leverage, mean * np.diag(x @ bread @ x.T), 1e-6)


def test_reml_and_per_term_are_mgcvs(mtcars):
    options = {"standardize": False}
    probit = "probit", "I((carb == 3) | (carb == 4))", F.Binomial(L.Probit())
    for name, left, family in [("gamma", "mpg", "gamma"), probit]:
        fit = rs.ridge_glm(f"{left} ~ {CARS}", mtcars, "reml", family=family, **options)
        close([fit.lam, *fit.params], np.hstack([*R["reml"][name].values()]), 2e-3)
    rule = rs.PerTerm({"engine": "disp + hp", "body": "drat + wt + qsec"})
    for family, left in [("gamma", "mpg"), ("poisson", "carb")]:
        fit = rs.ridge_glm(f"{left} ~ {CARS}", mtcars, rule, family=family, **options)
        close(fit.params, R["per_term"][family], 2e-3, 1e-4)
        assert "Penalty on" in str(fit.summary())


def test_other_packages_penalties(mtcars):
    for family, left in [("binomial", "am"), ("poisson", "carb")]:
        fit = rs.ridge_glm(f"{left} ~ {CARS}", mtcars, rs.Equivalent("glmnet", 0.1), family=family)
        close([*fit.params, fit.lam_as("glmnet")], [*R["glmnet"][family], 0.1], 1e-5)
    models, x = pytest.importorskip("sklearn.linear_model"), design(DATA, False)
    options = {"solver": "newton-cholesky", "tol": 1e-12}
    for left, family, peer in [
        ("ill", "binomial", models.LogisticRegression(C=0.2, **options)),
        ("cost", "gamma", models.GammaRegressor(alpha=0.2, **options)),
    ]:
        rule = rs.Equivalent("sklearn", 0.2)
        fit = rs.ridge_glm(f"{left} ~ {RIGHT}", DATA, rule, family=family, standardize=False)
        close(
            [*fit.params[1:], fit.lam_as("sklearn")],
            [*peer.fit(x, DATA[left]).coef_.ravel(), 0.2],
            1e-6,
        )


@pytest.mark.parametrize("family", ["poisson", "gamma", "negativebinomial"])
def test_effective_degrees_of_freedom(family):
    close(
        rs.ridge_glm(f"I(n + 1) ~ {RIGHT}", DATA, rs.EffectiveDF(2.5), family=family).edf, 2.5, 1e-4
    )


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("left", "family"), [("ill", "binomial"), ("cost", "gamma"), ("cbind(n, c)", "binomial")]
)
def test_chunks_give_the_answer_in_memory(left, family, tall_route, tmp_path):
    def chunks():
        return [DATA.sort_values("ill")[first : first + 40] for first in range(0, 150, 40)]

    formula, options = (
        f"{left} ~ g + {RIGHT}",
        {"family": family, "cov_type": rs.Cluster("c", "CR1")},
    )
    pieces, whole = (rs.ridge_glm(formula, data, "reml", **options) for data in (chunks, DATA))
    close(pieces.lam, whole.lam, 0.1)
    whole = whole.with_lam(pieces.lam)
    pieces.save(tmp_path / "fit")
    close(rs.load(tmp_path / "fit").conf_int(), whole.conf_int(), 1e-6)
    close(pieces.glance(), whole.glance(), 1e-6)
    frames = pytest.importorskip("dask.dataframe")
    close(
        rs.ridge_glm(formula, frames.from_pandas(DATA, 3), pieces.lam, **options).bse,
        whole.bse,
        1e-6,
    )


SPLIT = DATA.assign(high=1 * (DATA.x0 > 0))


def test_separated_chunks_return_nothing(tall_route):
    with pytest.raises(rs.RidgeError, match="did not converge.*separation"):
        rs.ridge_glm("high ~ x0", lambda: [SPLIT[:70], SPLIT[70:]], 0, family="binomial")


def test_an_unseen_level():
    fit = rs.ridge_glm("n ~ g + x0", DATA, 5, family="poisson", coding="full", cov_type="bayes")
    new = {"g": ["new"], "x0": [1]}
    with pytest.warns(rs.RidgeWarning, match="unseen level"):
        found = fit.get_prediction(new, which="linear", unseen="average").summary_frame()
    expected = fit.t_test([[1, 0.25, 0.25, 0.25, 0.25, 1]])
    close(found[["mean", "mean_se"]], [[*expected.effect, *expected.sd]])


@pytest.mark.parametrize(
    ("left", "family", "message"),
    [
        ("I(n * (x0 > -9))", "gamma", r"above 0.* in \d+ rows, such as \d"),
        ("I(n - 1)", "quasipoisson", "0 or more"),
        ("n", "quasibinomial", "from 0 to 1"),
        ("cbind(n, 3 - n)", "binomial", r"not negative.*rows \(.*failures"),
        ("cbind(n, ill, c)", "binomial", "two columns"),
        ("n", F.Poisson, "Call it"),
        ("n", "tweedie", "family objects"),
        ("high", F.Binomial(L.Identity()), "did not converge"),
        ("high", F.Binomial(L.Log()), "at its limit"),
    ],
)
def test_what_cannot_be_fitted_says_why(left, family, message):
    with pytest.raises(rs.RidgeError, match=message):
        rs.ridge_glm(f"{left} ~ x0", SPLIT, 0.01, family=family)


def test_the_lasso_is_glmnets(mtcars):
    pytest.importorskip("sklearn")
    fit = rs.lasso(f"am ~ {CARS}", mtcars, 64 * 0.03, family="binomial")
    close(fit.params, R["glmnet"]["lasso"], 1e-5)
    fit = rs.lasso(f"carb ~ {CARS}", mtcars, 32 * 0.15, family="poisson", l1_share=2 / 3)
    close(fit.params, R["glmnet"]["net"], 1e-5)


@pytest.mark.parametrize("share", [1, 0.5])
@pytest.mark.parametrize(("shape", "family"), [((150, 4), "gamma"), ((30, 80), "binomial")])
def test_a_tuned_lasso_is_optimal(share, shape, family, tmp_path):
    pytest.importorskip("sklearn")
    data = sample(*shape).assign(x1=lambda d: d.x0)
    data["y"] = np.exp(data.y / 3) if family == "gamma" else (data.x0 > data.x0.median()) * 1
    with quiet():
        fit = rs.lasso("y ~ .", data, rs.CV(3), family=family, l1_share=share)
    x, mean = design(data, False), fit.fittedvalues
    scores, b = (
        (data.y - mean) / (mean if family == "gamma" else 1),
        fit.standardized_params.to_numpy(),
    )
    pull = (2 * scores @ (x / x.std(axis=0)) - 2 * fit.lam * (1 - share) * b) / (fit.lam * share)
    assert b.any()
    assert np.abs(pull).max() < 1 + 1e-4
    close(pull[b != 0], np.sign(b[b != 0]), 1e-4)
    fit.save(tmp_path / "fit")
    assert str(rs.load(tmp_path / "fit").summary()) == str(fit.summary())
    close(fit.trace.params.loc[fit.lam] @ design(data).T, fit.predict(which="linear"), 1e-4, 1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rule", ["loo", "reml"])
def test_a_costly_search_is_near_the_fine_one(seed, rule, monkeypatch):
    data = sample(200, 12, seed)
    data["y"] = data.y > data.y.median()
    fine = rs.ridge_glm("y ~ .", data, rule, family="binomial").lam
    monkeypatch.setattr("ridgestats.core.newton.fits.COSTLY_CELLS", 0)
    close(rs.ridge_glm("y ~ .", data, rule, family="binomial").lam, fine, 0.1)


@pytest.mark.parametrize("unit", [1e-12, 1e6, 1e12])
@pytest.mark.parametrize(
    "family", [F.Gaussian(), F.Gaussian(L.Log()), F.InverseGaussian(L.Log()), "quasipoisson"]
)
@pytest.mark.parametrize("cov_type", ["auto", "bayes", "HC0"])
def test_tests_do_not_depend_on_the_responses_unit(mtcars, unit, family, cov_type):
    plain, other = (
        rs.ridge_glm("mpg ~ wt", data, 0, family=family, cov_type=cov_type)
        for data in (mtcars, mtcars.assign(mpg=mtcars.mpg * unit))
    )
    close(other.tvalues["wt"], plain.tvalues["wt"], 1e-6)
    if cov_type != "bayes":
        close(other.with_lam(1).tvalues["wt"], plain.with_lam(1).tvalues["wt"], 1e-6)


@pytest.mark.parametrize("family", ["gamma", F.Gaussian()])
def test_copies_are_no_evidence_of_a_small_scale(family):
    data = sample(30, 60).assign(y=np.random.default_rng(0).gamma(2, size=30))
    with quiet():
        fit = rs.ridge_glm("y ~ .", pd.concat([data, data[:3]]), "reml", family=family)
    assert fit.edf < 15
    assert fit.scale > 0.1


def test_an_impossible_mean_is_no_prediction(mtcars):
    fit = rs.ridge_glm("mpg ~ wt", mtcars, 0, family=F.Gamma())
    with pytest.warns(rs.RidgeWarning, match="1 row an impossible mean"):
        table = fit.get_prediction({"wt": [-1, -0.5]}).summary_frame()
    assert table.iloc[0].isna().all()
    assert table["mean_ci_upper"][1] == np.inf
    with pytest.warns(rs.RidgeWarning, match="impossible mean"):
        assert fit.predict({"wt": [-1, 3]}).isna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("family", "words"),
    [(F.NegativeBinomial(alpha=a), "alpha must be positive") for a in (0, -1, np.nan)],
)
def test_a_bad_family_object(family, words):
    with pytest.raises(rs.RidgeError, match=words):
        rs.ridge_glm("n ~ x0", DATA, 1, family=family)


def test_robust_errors_of_trials_say_what_they_assume():
    with pytest.warns(rs.RidgeWarning, match="each trial as independent"):
        rs.ridge_glm("cbind(n, ill + 1) ~ x0", DATA, 1, family="binomial", cov_type="HC0")
    with pytest.raises(rs.RidgeError, match=r"HAC\(lags\) does not support trials"):
        rs.ridge_glm("cbind(n, ill + 1) ~ x0", DATA, 1, family="binomial", cov_type=rs.HAC(2))
