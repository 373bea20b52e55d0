"""Cluster errors beside penalised terms that lie within the clusters."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special

import ridgestats as rs
from tests.oracle import close, quiet

pytestmark = pytest.mark.filterwarnings("ignore:Each of.*one cluster only")
R = json.loads((Path(__file__).parents[1] / "reference/mixed.json").read_text())
MIXED = {"standardize": False, "coding": "full"}
GROUPS, SIZE, LAM = 15, 8, 3.0


def trial():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(GROUPS), SIZE)
    x, arm = rng.normal(size=len(g)), g % 2 * 1.0
    eta = x / 2 + rng.normal(size=GROUPS)[g]
    outcomes = {"y": eta + rng.normal(size=len(g)), "count": rng.poisson(np.exp(eta))}
    outcomes |= {"time": rng.exponential(np.exp(-eta)), "event": rng.random(len(g)) < 0.8}
    outcomes["kind"] = (np.outer(eta, [-1, 0, 1]) + rng.gumbel(size=(len(g), 3))).argmax(axis=1)
    return pd.DataFrame({"g": g, "year": np.arange(len(g)) % SIZE, "x": x, "arm": arm, **outcomes})


DATA = trial()
DUMMIES = pd.get_dummies(DATA.g, dtype=float).to_numpy()
COLUMNS = np.column_stack([np.ones(len(DATA)), DUMMIES, DATA.x, DATA.arm])
NESTED = np.isin(np.arange(GROUPS + 3), 1 + np.arange(GROUPS))
OPTIONS = MIXED | {"unpenalized": ["x", "arm"], "cov_type": rs.Cluster("g", "CR1")}


def by_definition(information, scores, nested, lam, params):
    """The errors of the other columns, when each nested column's penalty joins its own cluster."""
    bread = np.linalg.inv(information + lam * np.diag(nested))
    sums, n = DUMMIES.T @ scores, len(DATA)
    homes = np.repeat(np.eye(GROUPS), nested.sum() // GROUPS, axis=1)
    sums[:, nested] -= homes * lam * params[nested]
    spent = np.diag(bread @ information)[~nested].sum()
    correction = GROUPS / (GROUPS - 1) * (n - 1) / (n - spent)
    return np.sqrt(correction * np.diag(bread @ sums.T @ sums @ bread))[~nested]


def reference_of(fit):
    """The penalty that the reference fit keeps on the levels, and its coefficients."""
    reference = fit._fit.reference_fit
    return reference.lam * reference.penalty.factors.max(), fit.debiased.to_numpy()


@pytest.mark.parametrize(("key", "cluster"), [("intercept", "Chick"), ("within_pens", "pen")])
def test_a_random_intercept_is_clubsandwichs(dataset, key, cluster, each_route):
    chicks = dataset("datasets", "ChickWeight").assign(pen=lambda own: own.Chick // 3)
    options = MIXED | {"unpenalized": ["C(Diet)", "Time"], "cov_type": rs.Cluster(cluster, "CR1")}
    fit = rs.ridge("log(weight) ~ C(Diet) + Time + C(Chick)", chicks, rs.PerTerm(), **options)
    fixed = ~fit.params.index.str.contains("Chick")
    np.testing.assert_allclose(fit.params[fixed], R[key]["coef"], 1e-6)
    formula = "log(weight) ~ C(Diet) + Time + (1 | Chick)"
    mixed = rs.ridge(formula, chicks, 0, cov_type=rs.Cluster(cluster, "CR1"))
    np.testing.assert_allclose(mixed.bse, R[key]["se"], 1e-6)


def test_a_random_slope_is_clubsandwichs(dataset):
    formula, sleep = "Reaction ~ Days + (0 + Days | Subject)", dataset("lme4", "sleepstudy")
    fit = rs.ridge(formula, sleep, 0, cov_type=rs.Cluster("Subject", "CR1"))
    np.testing.assert_allclose(fit.bse[["Intercept", "Days"]], R["slope"]["se"], 1e-6)


def test_a_panel_of_wages(dataset):
    formula = "log(wage) ~ education + experience + (1 | id)"
    fit = rs.ridge(formula, dataset("AER", "PSID7682"), 0, cov_type=rs.Cluster("id", "CR1"))
    assert round(fit.bse["education"], 4) == 0.0128


@pytest.mark.parametrize("more", [{}, {"bounds": {"x": (-9, 9)}}])
def test_linear_fits(more):
    fit = rs.ridge("y ~ C(g) + x + arm", DATA, LAM, **OPTIONS, **more)
    lam, gram, y = reference_of(fit)[0], COLUMNS.T @ COLUMNS, DATA.y.to_numpy()
    peer = smf.mixedlm("y ~ x + arm", DATA, groups="g").fit()
    close(lam, 1e-3 * peer.scale / peer.cov_re.iloc[0, 0], 1e-3)
    params = np.linalg.solve(gram + lam * np.diag(NESTED), y @ COLUMNS)
    scores = COLUMNS * (y - COLUMNS @ params)[:, None]
    close(fit.debiased, params)
    close(fit.bse[~NESTED], by_definition(gram, scores, NESTED, lam, params))


def test_a_glm():
    fit = rs.ridge_glm("count ~ C(g) + x + arm", DATA, LAM, family="poisson", **OPTIONS)
    lam, params = reference_of(fit)
    means = np.exp(COLUMNS @ params)
    scores = COLUMNS * (DATA["count"].to_numpy() - means)[:, None]
    close(fit.bse[~NESTED], by_definition(COLUMNS.T * means @ COLUMNS, scores, NESTED, lam, params))


def test_cox():
    fit = rs.ridge_cox("Surv(time, event) ~ C(g) + x + arm", DATA, LAM, **OPTIONS)
    lam, params = reference_of(fit)
    columns, risks = COLUMNS[:, 1:], np.exp(COLUMNS[:, 1:] @ params)
    information, scores = 0, np.zeros_like(columns)
    for row in np.flatnonzero(DATA.event):
        shares = risks * (DATA.time >= DATA.time[row]).to_numpy()
        shares /= shares.sum()
        apart = columns - shares @ columns
        information += apart.T * shares @ apart
        scores += apart * ((np.arange(len(DATA)) == row) - shares)[:, None]
    close(fit.bse[-2:], by_definition(information, scores, NESTED[1:], lam, params))


def test_a_multinomial():
    fit = rs.ridge_glm("kind ~ C(g) + x + arm", DATA, LAM, family="multinomial", **OPTIONS)
    contrasts = np.array([[1, -1, 0], [1, 1, -2]]).T / np.sqrt([2, 6])
    lam, params = reference_of(fit)
    shares = special.softmax(COLUMNS @ params, axis=1)
    spreads = [contrasts.T @ (np.diag(own) - np.outer(own, own)) @ contrasts for own in shares]
    information = sum(map(np.kron, (np.outer(row, row) for row in COLUMNS), spreads))
    scores = np.array(list(map(np.kron, COLUMNS, (np.eye(3)[DATA.kind] - shares) @ contrasts)))
    nested, stacked = np.repeat(NESTED, 2), np.ravel(params @ contrasts)
    first_contrast = by_definition(information, scores, nested, lam, stacked)[::2]
    ratios = np.log(fit.ratios().loc[1][~NESTED])
    critical = special.stdtrit(GROUPS - 1, 0.975)
    close((ratios.upper - ratios.debiased) / critical / np.sqrt(2), first_contrast)


def test_dummies_as_numbers_chunks_and_a_stored_fit_agree(tmp_path):
    fit = rs.ridge("y ~ C(g) + x + arm", DATA, LAM, **OPTIONS)
    chunks = rs.ridge("y ~ C(g) + x + arm", lambda: [DATA[:5], DATA[5:]], LAM, **OPTIONS)
    numbers = rs.ridge("y ~ D + x + arm", {"D": DUMMIES, **DATA}, LAM, **OPTIONS)
    fit.save(tmp_path / "fit")
    others = [chunks, numbers, rs.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))]
    for other in [*others, fit.with_lam(9).with_lam(LAM)]:
        close(other.bse[~NESTED], fit.bse[~NESTED])


@pytest.mark.parametrize(
    ("term", "options"),
    [
        ("C(g)", {}),
        ("C(g, Sum)", {}),
        ("C(g):C(year > 3)", {}),
        ("C(g)", {"coding": "full", "penalty": {"C(g)": rs.Difference()}}),
        ("D", {}),
    ],
)
def test_any_other_coding_takes_the_jackknife(term, options):
    formula, data = f"y ~ arm + {term}", {"D": DUMMIES[:, 1:], **DATA}
    fit = rs.ridge(formula, data, LAM, cov_type=rs.Cluster("g", "CR1"), **options)
    close(fit.bse, rs.ridge(formula, data, LAM, cov_type=rs.Cluster("g", "CR3"), **options).bse)
    assert fit.cov_type == "CR3"
    for output in (fit.summary(), fit.tidy(), fit.terms(), fit.t_test("arm")):
        assert "errors are CR3's" in " ".join(repr(output).split())


def test_the_errors_follow_lam_to_and_from_least_squares():
    def fitted(lam, right="x + arm + C(g)"):
        with quiet():
            return rs.ridge(f"y ~ {right}", DATA, lam, cov_type=rs.Cluster("g", "CR1"))

    assert [fitted(0).cov_type, fitted(0).with_lam(1).cov_type] == ["cluster", "CR3"]
    close(fitted(0).with_lam(1).bse, fitted(1).bse)
    with quiet():
        close(fitted(1).with_lam(0).bse["x"], fitted(0).bse["x"])
    # With no column constant within the levels, the reference fit frees them.
    peer = smf.ols("y ~ x + C(g)", DATA).fit(cov_type="cluster", cov_kwds={"groups": DATA.g})
    assert fitted(1, "x + C(g)").cov_type == "cluster"
    close(fitted(1, "x + C(g)").bse["x"], peer.bse["x"])


def test_one_rare_level_is_no_reason_for_the_jackknife():
    data = DATA.assign(f=np.where(DATA.index == 3, 9, DATA.year % 3))
    assert (
        rs.ridge("y ~ x + C(f)", data, LAM, cov_type=rs.Cluster("g", "CR1")).cov_type == "cluster"
    )


@pytest.mark.parametrize(
    "fitted",
    [
        lambda **own: rs.ridge_cox("Surv(time, event) ~ arm + C(g)", DATA, LAM, **own),
        lambda **own: rs.ridge_glm("kind ~ arm + C(g)", DATA, LAM, family="multinomial", **own),
        lambda **_: rs.ridge(
            "y ~ arm + C(g)", DATA, LAM, cov_type=rs.Cluster(["g", "year"], "CR1")
        ),
    ],
)
def test_with_no_jackknife_there_are_no_errors(fitted):
    fit = fitted(cov_type=rs.Cluster("g", "CR1"))
    assert np.isnan(np.asarray(fit.bse)).all()
    assert fit.terms().p_value.isna().all()
    assert "So there are no errors or tests" in " ".join(fit.summary().as_text().split())


def test_a_bounded_fit_has_the_jackknife_of_the_fit_without_bounds():
    bounded, plain = (
        rs.ridge("y ~ arm + C(g)", DATA, LAM, bounds=bounds, cov_type=rs.Cluster("g", "CR1"))
        for bounds in ({"arm": (-9, 9)}, None)
    )
    assert bounded.cov_type == "CR3" and bounded.bse.notna().all()
    close(bounded.bse, plain.bse)


def test_a_number_that_marks_one_cluster_is_not_tested():
    with pytest.warns(rs.RidgeWarning, match="Each of 'treated' occurs in one cluster only"):
        rs.ridge(
            "y ~ x + treated",
            DATA.assign(treated=DATA.g.eq(2) * 1),
            0,
            cov_type=rs.Cluster("g", "CR1"),
        )


@pytest.mark.parametrize("name", ["clusters-v1.ridge", "clusters-v3.ridge"])
def test_an_older_file_owns_to_its_errors(name):
    told = " ".join(repr(rs.load(Path(__file__).parents[1] / "stored" / name).tidy()).split())
    assert "Fit it again" in told
    assert "errors hold" not in told


def test_effect_beside_levels_within_the_clusters_leaves_each_cluster_out():
    g = np.repeat(np.arange(40), 8)
    data = {"g": g, "arm": g % 2, "y": np.random.default_rng(999).normal(size=320)}
    options = {"coding": "full", "unpenalized": "arm", "cov_type": rs.Cluster("g", "CR1")}
    with quiet():
        found = rs.ridge("y ~ arm + C(g)", data, 5, **options).effect("arm", 0)
    # At a bound of 0 the estimate is the difference of the arms' means.
    kept = [(data["y"][g != at], data["arm"][g != at]) for at in range(40)]
    refits = np.array([y[arm == 1].mean() - y[arm == 0].mean() for y, arm in kept])
    close(found.se, np.sqrt(39 / 40 * np.sum((refits - found.estimate) ** 2)), 1e-6)
    assert "CR3" in str(found)
    with quiet():
        options["cov_type"] = rs.Cluster([g, np.arange(320) % 8], "CR1")
        two_way = rs.ridge("y ~ arm + C(g)", data, 5, **options)
    with pytest.warns(rs.RidgeWarning, match="far too small"):
        two_way.effect("arm", 0)
