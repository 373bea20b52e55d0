"""No threshold decides an answer: odd units change nothing, and gross outliers are fitted well."""

import warnings

import mpmath
import numpy as np
import pytest
import statsmodels.api as sm

import ridgestats as rs
from tests.oracle import close, design, precise, precise_inverse, quiet, sample, with_extras

FOLDS = np.arange(60) % 4
MODELS = ["ridge", "lasso", "binomial", "poisson"]


def fit_of(model, formula, data, lam, **options):
    with quiet():
        if model == "lasso":
            pytest.importorskip("sklearn")
        if model in ("ridge", "lasso"):
            return getattr(rs, model)(formula, data, lam, **options)
        return rs.ridge_glm(formula, data, lam, family=model, **options)


def response_for(model, data):
    y = {"binomial": data.y > data.y.median(), "poisson": np.round(np.exp(data.y / 3))}
    return data.assign(y=y.get(model, data.y) * 1.0)


def statistics(fit, data, y_unit, weight_unit):
    """Everything that a fit reports, in the units of the original data."""
    squares = y_unit**2 * weight_unit
    found = [
        [fit.edf, fit.df_resid, fit.norm / y_unit],
        fit.standardized_params / y_unit,
        fit.predict(data) / y_unit,
        fit.trace.standardized_params / y_unit,
        fit.trace.stats.edf,
    ]
    if isinstance(fit, rs.GLMResults):
        found += [fit.glance(), fit.resid_deviance, fit.get_prediction(data).summary_frame()]
    else:
        found += [[fit.rsquared, fit.ssr / squares], fit.resid / y_unit]
    if not isinstance(fit, rs.LassoResults):
        found += [fit.tvalues, fit.terms()[["edf", "df", "statistic"]]]
    if isinstance(fit, rs.RidgeResults):
        prediction, effect = fit.get_prediction(data, "w"), fit.effect("x0", 0.3 * y_unit)
        found += [
            np.array([fit.gcv, fit.loo, fit.scale]) / squares,
            fit.vif,
            fit.influence() / [1, y_unit, 1, 1],
            fit.influence(data, "w") / [1, y_unit, 1, 1],
            prediction.summary_frame() / y_unit,
            prediction.conformal() / y_unit,
            [effect.pvalue, effect.max_bias / effect.se, effect.breakdown_bound / y_unit],
            fit.lam_table().edf,
        ]
    return found


@pytest.mark.sweep
@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize(
    ("model", "lam", "options"),
    [
        ("ridge", "auto", {}),
        ("ridge", "bayes", {"cov_type": "integrated"}),
        ("ridge", "loo", {"cov_type": "HC3"}),
        ("ridge", rs.CV(FOLDS, one_se=True), {"cov_type": rs.Cluster("c")}),
        ("lasso", rs.CV(FOLDS), {}),
        ("lasso", rs.CV(FOLDS), {"l1_share": 0}),
        ("binomial", "loo", {}),
        ("binomial", rs.CV(FOLDS), {}),
        ("poisson", "reml", {}),
    ],
)
def test_units_change_no_statistic(model, lam, options, unit, each_route):
    data = response_for(model, with_extras(sample(60, 3, seed=3)))
    y_unit, weight_unit = (unit, unit**-0.5) if model in ("ridge", "lasso") else (1, 1)
    changed = data.assign(
        x0=data.x0 * unit, x1=data.x1 / unit, y=data.y * y_unit, w=data.w * weight_unit
    )
    if options.get("l1_share") == 0:
        y_unit, changed = 1, changed.assign(y=data.y)  # Its scan is a lasso's, in y's units.
        weight_unit, changed = 1, changed.assign(w=data.w)
    fit, other = (
        fit_of(model, "y ~ g + x0 + x1 + x2", d, lam, weights="w", **options)
        for d in (data, changed)
    )
    pairs = statistics(other, changed, y_unit, weight_unit), statistics(fit, data, 1, 1)
    for found, expected in zip(*pairs, strict=True):
        close(found, expected, 1e-5)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_breakdown_bound_follows_the_response(longley, unit):
    formula = "TOTEMP ~ GNP + UNEMP + ARMED + POP + YEAR"
    expected = rs.ridge(formula, longley).effect("GNP", 1).breakdown_bound * unit
    scaled = longley.assign(TOTEMP=longley.TOTEMP * unit)
    close(rs.ridge(formula, scaled).effect("GNP", 1).breakdown_bound, expected, 1e-7)


def with_outlier(model, size, rows=60):
    data = response_for(model, sample(rows, 2, seed=1))
    rising = np.corrcoef(data.x0, data.y)[0, 1] > 0
    data.loc[5, "x0"] = size
    if model in ("binomial", "poisson"):
        # On the side that it is predicted to be, where it ends with no weight at all.
        data.loc[5, ["x0", "y"]] = -size if rising else size, 0
    return data


def penalty_of(x, lam):
    variances = ((x - x.sum(axis=0) / len(x)) ** 2).sum(axis=0) / len(x)
    return np.diag(variances * mpmath.mpf(lam))


@pytest.mark.parametrize("lam", [0, 1e-12, 0.001])
@pytest.mark.parametrize("size", [999_999, 1e9])
@pytest.mark.sweep
def test_a_gross_outlier_in_a_ridge_fit(size, lam, each_route):
    data = with_outlier("ridge", size)
    with mpmath.workdps(80):
        x, y = precise(design(data)), precise(data.y.to_numpy())
        penalty = penalty_of(x, lam)

        def solved(rows):
            return precise_inverse(x[rows].T @ x[rows] + penalty) @ (x[rows].T @ y[rows])

        inverse, params = precise_inverse(x.T @ x + penalty), solved(slice(None))
        leverage, resid = ((x @ inverse) * x).sum(axis=1), y - x @ params
        scale, held_out = resid @ resid / (60 - leverage.sum()), resid / (1 - leverage)
        moves = (x @ inverse) * held_out[:, None]
        cooks = ((moves @ x.T) ** 2).sum(axis=1) / (leverage.sum() * scale)
        folds = sum(np.sum((y - x @ solved(k != FOLDS))[k == FOLDS] ** 2) for k in range(4)) / 60
        influence = np.column_stack([leverage, held_out, cooks])
        plain = x @ precise_inverse(x.T @ x)
        plain_resid = y - plain @ (x.T @ y)
        classical = (plain**2).sum(axis=0) * (plain_resid @ plain_resid) / 57
        hc3 = (plain_resid / (1 - (plain * x).sum(axis=1))) ** 2 @ plain**2

    def chunks():
        return [data[:25], data[25:]]

    for source in (data, chunks):
        fit = fit_of("ridge", "y ~ .", source, rs.CV(FOLDS, grid=[lam]) if source is data else lam)
        close(fit.params, params, 1e-6, 0)
        close(fit.bse**2, classical, 1e-6, 0)
        bayes = fit_of("ridge", "y ~ .", source, lam, cov_type="bayes")
        close(bayes.bse**2, np.diag(inverse) * scale, 1e-6, 0)
        close(fit.loo, held_out @ held_out / 60, 1e-5)
        close(fit.influence(data)[["leverage", "loo_resid", "cooks_d"]], influence, 1e-4, 0)
        robust = fit_of("ridge", "y ~ .", source, lam, cov_type="HC3")
        close(robust.bse**2, hc3, 1e-5, 0)
        if source is data:
            close(fit.influence(), fit.influence(data), 1e-4)
            close(fit.selection.curve.score, [folds], 1e-4)
    if lam == 0:
        lasso = fit_of("lasso", "y ~ .", data, rs.CV(FOLDS, grid=[0]))
        close([*lasso.params, *lasso.selection.curve.score], [*params, folds], 1e-4, 0)


@pytest.mark.parametrize("unpenalized", [[], ["x0"]])
@pytest.mark.parametrize("labels", [FOLDS, np.arange(60) % 30])
def test_a_fold_that_holds_out_every_outlier(labels, unpenalized):
    data = with_outlier("ridge", 1e9)
    data.loc[np.flatnonzero(labels == labels[5])[-1], "x0"] = -2e9
    x, y, total = design(data), data.y.to_numpy(), 0
    for k in np.unique(labels):
        params = np.linalg.lstsq(x[labels != k], y[labels != k], rcond=1e-14)[0]
        total += np.sum((y - x @ params)[labels == k] ** 2)
    fit = fit_of("ridge", "y ~ .", data, rs.CV(labels, grid=[0]), unpenalized=unpenalized)
    close(fit.selection.curve.score, [total / 60], 1e-4)


def test_a_stored_fit_withholds_an_influence_that_it_cannot_know(tmp_path):
    for size, known in [(999_999, True), (1e10, False)]:
        data = with_outlier("ridge", size, 300)
        fit = rs.ridge("y ~ .", data, 0.001 * known)
        fit.save(tmp_path / "fit")
        if known:
            close(rs.load(tmp_path / "fit").influence(data), fit.influence(), 1e-4)
            continue
        with pytest.warns(rs.RidgeWarning, match="1 row got NaN"):
            found = rs.load(tmp_path / "fit").influence(data)
        assert found.cooks_d.isna().tolist() == [at == 5 for at in range(300)]


@pytest.mark.parametrize("unit", [1e-13, 1e7, 1e13])
def test_errors_beside_a_column_in_odd_units(unit):
    data = sample(15, 40) / 5
    data["x3"] *= unit
    fit = rs.ridge("y ~ .", data, 3, standardize=False, cov_type="bayes")
    with mpmath.workdps(80):
        x = precise(design(data))
        inverse = precise_inverse(x.T @ x + np.diag([0] + [3] * 40))
    close(fit.bse**2 / fit.scale, np.diag(inverse), 1e-7, 0)
    close(np.diag(fit.cov_params()) / fit.scale, np.diag(inverse), 1e-7, 0)
    with quiet():
        assert fit.with_lam(0).bse.isna().all()


@pytest.mark.parametrize("unit", [1e-13, 1, 1e13])
def test_what_is_estimable_does_not_depend_on_units(unit, each_route):
    data = sample(30, 3)
    data = data.assign(x0=data.x0 * unit, twin=data.x1 + data.x2)
    fit = fit_of("ridge", "y ~ .", data, 0, standardize=False)
    assert fit.bse.isna().tolist() == [False, False, True, True, True]


def precise_glm(model, data, lam, start):
    """The coefficients, their variances, edf and the one-step leave-one-out deviance."""
    exp, log = np.frompyfunc(mpmath.exp, 1, 1), np.frompyfunc(mpmath.log, 1, 1)
    with mpmath.workdps(80):
        x, y, params = precise(design(data)), precise(data.y.to_numpy()), precise(start.to_numpy())
        penalty = penalty_of(x, lam)
        for _ in range(6):
            mean = exp(x @ params) / (1 + exp(x @ params) * (model == "binomial"))
            weights = mean * (1 - mean * (model == "binomial"))
            inverse = precise_inverse(x.T @ (x * weights[:, None]) + penalty)
            step = inverse @ (x.T @ (y - mean) - penalty @ params)
            params = params + step
        assert max(abs(step / params)) < 1e-30
        reach = ((x @ inverse) * x).sum(axis=1)
        eta = x @ params - reach * (y - mean) / (1 - reach * weights)
        losses = log(1 + exp(eta)) if model == "binomial" else exp(eta) + y * log(y + (y == 0)) - y
        return params, np.diag(inverse), reach @ weights, 2 * np.sum(losses - y * eta) / len(y)


@pytest.mark.parametrize("lam", [0, 1e-14, 0.001])
@pytest.mark.parametrize("size", [9999, 1e7, 1e10])
@pytest.mark.parametrize("model", ["binomial", "poisson"])
def test_a_gross_outlier_in_a_glm(model, size, lam):
    data = with_outlier(model, size)
    fit = fit_of(model, "y ~ .", data, lam, cov_type="bayes")
    params, variances, edf, loo = precise_glm(model, data, lam, fit.params)
    close(fit.params, params, 1e-5, 0)
    close([*fit.bse**2, fit.edf, fit.loo], [*variances, edf, loo], 1e-4, 0)
    assert "separation" not in str(fit.summary())
    assert np.isfinite(fit_of(model, "y ~ .", data, lam).bse).all()


@pytest.mark.parametrize("model", ["binomial", "poisson"])
def test_an_outlier_against_the_trend(model):
    data = with_outlier(model, 1e6)
    data.loc[5, ["x0", "y"]] = data.x0[5], 1
    fit = fit_of(model, "y ~ .", data, 0)
    params, variances, edf, loo = precise_glm(model, data, 0, fit.params)
    close([*fit.params, *fit.bse**2, fit.edf], [*params, *variances, edf], 1e-6, 0)
    assert min(fit.loo, 1e200) == pytest.approx(float(min(loo, 1e200)), 1e-5)


@pytest.mark.parametrize("skewed", [False, True])
def test_logistic_fits_that_statsmodels_finishes(skewed):
    rng = np.random.default_rng(0)
    x = np.exp(rng.normal(0, 2.8, 2000)) if skewed else np.append(rng.normal(size=1999), 9999)
    y = (rng.logistic(size=2000) < x - 0.5) * 1
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        theirs = sm.Logit(y, sm.add_constant(x)).fit(disp=0, maxiter=200)
    fit = rs.ridge_glm("y ~ x", {"x": x, "y": y}, 0, family="binomial")
    close([*fit.params, *fit.bse], [*theirs.params, *theirs.bse], 1e-6)
    tuned = fit_of("binomial", "y ~ x", {"x": x, "y": y}, "loo")
    assert "separation" not in str(fit.summary()) + str(tuned.summary())
    close(tuned.params, theirs.params, 0.05)


def test_separation_is_still_seen_beside_an_outlier():
    for x in ([1, 2, 3, 4, 5, 1e7], [1, 2, 3, 3, 5, 1e7]):
        with pytest.raises(rs.RidgeError, match="separation"):
            rs.ridge_glm("y ~ x", {"x": x, "y": [0, 0, 0, 1, 1, 1]}, 0, family="binomial")


def test_a_search_goes_on_past_a_lam_that_fails(monkeypatch):
    from ridgestats.core.newton import fits, solver

    data = response_for("binomial", sample(80, 3))
    expected = fit_of("binomial", "y ~ .", data, "loo")

    def failing(glm, lam, *start):
        if lam < expected.lam / 20:
            raise solver.NoFitError("The fit did not converge.")
        return solver.maximise(glm, lam, *start)

    monkeypatch.setattr(fits, "maximise", failing)
    fit = fit_of("binomial", "y ~ .", data, "loo")
    close(fit.lam, expected.lam, 1e-6)
    assert fit.trace.lams.min() >= expected.lam / 20
    assert "separation" not in str(fit.summary())
