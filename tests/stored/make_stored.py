"""Writes the fixtures of the importable release's format version, and what it reads from them.

Run it once for a new version. It adds what is missing, and never rewrites a fixture.
"""

import contextlib
import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import ridgestats as rs

FOLDER = Path(__file__).parent
KINDS = ["ridge", "perterm", "lasso", "glm"]
RIGHT = "g*x + bs(z, 4) + cr(t, 3, constraints='center')"
RIGHT += " + poly(x, 2):C(k, Sum) + standardize(t):I(z - z.mean())"


def data():
    t = np.arange(60.0)
    x, z = np.sin(t * t), np.cos(3 * t)
    y = 2 + x + z**2 + (t % 3 == 1) + np.sin(7 * t**1.5)
    return pd.DataFrame(
        {
            "t": t,
            "x": x,
            "z": z,
            "g": list("abc") * 20,
            "k": np.arange(60) % 4,
            "w": 1 + t % 2,
            "y": y,
        }
    )


def fit_of(kind):
    if kind == "lasso":
        pytest.importorskip("sklearn")
        return rs.lasso(f"y ~ {RIGHT}", data(), rs.CV("k"), l1_share=0.5)
    if kind == "glm":
        return rs.ridge_glm(f"I(y > 3) ~ {RIGHT} + offset(z)", data(), "loo", family="binomial")
    if kind == "perterm":
        return rs.ridge("y ~ g + x + poly(z, 2)", data(), rs.PerTerm(), coding="full")
    return rs.ridge(
        f"y ~ {RIGHT}",
        data(),
        rs.CV("k"),
        weights="w",
        cov_type="HC1",
        unpenalized="x",
        coding="columns",
    )


def capped(values):
    return values.clip(upper=0.5)


def probit():
    return sm.families.Binomial(sm.families.links.Probit())


def effect_first():
    fit = rs.ridge("y ~ x + z", data(), 3, cov_type="HC3")
    fit.effect("x", 1)
    return fit


def with_gaps():
    return data().assign(x=lambda rows: rows.x.mask(rows.t % 7 == 0))


def related():
    kinship = pd.DataFrame(np.eye(3) + 0.3 * np.eye(3)[::-1], list("abc"), list("abc"))  # noqa: F841
    return rs.ridge("y ~ x + (1 | gr(g, cov=kinship))", data(), 2)


def many_responses():
    rows = data()
    more = {f"y_{at}": rows.y + np.sin(at * rows.t**2) for at in range(20)}
    return rs.ridge("cbind(starts_with('y_')) ~ g + x", rows.assign(**more), 2)


TRANSFORMS = (
    "center(x) + scale(z) + standardize(t, ddof=1) + poly(t, 2, raw=True) + cc(x, df=3)"
    " + te(cr(x, df=3), cc(z, df=3), constraints='center') + I(x / sd(x)) + I(t > median(t))"
)
# Calls whose meaning has since been corrected: a stored fit must go on as it was fitted.
CORRECTED = "scale(x, 3, 2) + pmin(x, z, t) + round(t / 20, 1) + I(k.astype('int8') * 100)"
MORE_KINDS = {
    "withheld": lambda: rs.ridge("y ~ g + x + z", data(), 2, cov_type="HC0"),
    "withheld-lasso": lambda: fit_of("lasso"),
    "withheld-glm": lambda: rs.ridge_glm("k ~ g + x", data(), 2, family="poisson"),
    "clusters": lambda: rs.ridge(
        "y ~ x + z + C(k)", data(), "reml", cov_type=rs.Cluster("k", "CR1")
    ),
    "robust": lambda: rs.ridge("y ~ x + z", data(), rs.Fraction(0.9), cov_type="HC2"),
    "robust-effect": effect_first,
    "chunks": lambda: rs.ridge("y ~ g + x", lambda: [data()[:25], data()[25:]], 1, cov_type="HC1"),
    "wide": lambda: rs.ridge("y ~ poly(x, 9) + poly(z, 9)", data()[:15], [9, 30], coding="full"),
    "transforms": lambda: rs.ridge(f"y ~ {TRANSFORMS}", data(), 5, cov_type="sampling"),
    "corrected": lambda: rs.ridge(f"y ~ {CORRECTED}", data(), 5),
    "several": lambda: rs.ridge("cbind(y, z) ~ g + x", data(), "reml")["z"],
    "counts": lambda: rs.ridge(
        "log(y) ~ x + z", data(), 2, weights=rs.Counts("w"), cov_type=rs.HAC(3)
    ),
    "jackknife": lambda: rs.ridge("y ~ x + s(t, 5)", data(), 2, cov_type=rs.Cluster("k", "CR3")),
    "structure": lambda: rs.ridge(
        "y ~ C(k) + x", data(), 2, penalty={"C(k)": rs.Difference()}, prior={"x": 1}, coding="full"
    ),
    "bounded": lambda: rs.ridge("y ~ x + z + t", data(), 2, bounds={".": (0, 0.5)}),
    "quasi": lambda: rs.ridge_glm("k ~ g + x", data(), 2, family="quasipoisson", cov_type="HC1"),
    "negative-binomial": lambda: rs.ridge_glm(
        "I(k^3) ~ x + z", data(), 2, family="negativebinomial"
    ),
    "trials": lambda: rs.ridge_glm("cbind(k, w) ~ g + x", data(), 2, family=probit()),
    "glm-per-term": lambda: rs.ridge_glm("y ~ g + s(z, 5)", data(), rs.PerTerm(), family="gamma"),
    "glm-lasso": lambda: rs.lasso("I(y > 3) ~ g + x + z", data(), 2, family="binomial"),
    "classes": lambda: rs.ridge_glm(
        "g ~ y + x", data(), "loo", family="multinomial", cov_type="HC0"
    ),
    "withheld-classes": lambda: rs.ridge_glm("g ~ y + x", data(), 2, family="multinomial"),
    "cox": lambda: rs.ridge_cox("Surv(ceil(t / 4), k > 0) ~ x + z + strata(g)", data(), 2),
    "withheld-cox": lambda: rs.ridge_cox("Surv(y, w) ~ g + x", data(), "reml", cov_type="HC0"),
    "responses": lambda: rs.ridge("cbind(y, z) ~ g + x", data(), 2),
    "nested": lambda: rs.ridge(
        "y ~ x + C(k)", data(), 2, coding="full", unpenalized="x", cov_type=rs.Cluster("k", "CR1")
    ),
    "imputed": lambda: rs.ridge("y ~ impute(x) + z", with_gaps(), 2),
    "lagged": lambda: rs.ridge("y ~ lag(x, range(3)) + lag(log(w), by=g)", data(), 2),
    "spells": lambda: rs.ridge_cox(
        "Surv(t / 2, t + y + 1, k > 0) ~ x + z", data(), 2, ties="breslow"
    ),
    "cox-per-term": lambda: rs.ridge_cox("Surv(y, k > 0) ~ g + poly(z, 2)", data(), rs.PerTerm()),
    "cox-offset": lambda: rs.ridge_cox("Surv(y, k > 0) ~ offset(-x)", data(), 0),
    "random": lambda: rs.ridge("y ~ x + z + (1 | g)", data(), 2),
    "random-glm": lambda: rs.ridge_glm("I(y > 3) ~ x + (1 | g)", data(), 2, family="binomial"),
    "random-cox": lambda: rs.ridge_cox("Surv(y, k > 0) ~ x + (1 | g)", data(), 2),
    "kinship": related,
    "withheld-iterative": lambda: rs.ridge("y ~ g + x + z", data(), 2, solver="iterative"),
    "withheld-iterative-glm": lambda: rs.ridge_glm(
        "k ~ g + x", data(), 2, family="poisson", solver="iterative"
    ),
    "own-rows": lambda: rs.ridge("cbind(y, x) ~ g + z", with_gaps(), 2, missing="each"),
    "responses-per-term": lambda: rs.ridge("cbind(y, x) ~ g + poly(z, 2)", data(), rs.PerTerm()),
    "bounded-glm": lambda: rs.ridge_glm(
        "I(y > 3) ~ x + z + t", data(), 2, family="binomial", bounds={".": (0, 0.5)}
    ),
    "bounded-cox": lambda: rs.ridge_cox(
        "Surv(y, w) ~ x + z + t", data(), 2, bounds={".": (-0.5, 0)}
    ),
    "by-level": lambda: rs.ridge("y ~ g + s(z, 5, by=g)", data(), rs.PerTerm()),
    "correlated": lambda: rs.ridge("y ~ x + z + (x | h)", data().assign(h=np.arange(60) // 6)),
    "adjusted": lambda: rs.ridge("y ~ x + z", data(), cov_type=rs.Cluster(np.arange(60) // 5)),
    "pooled": lambda: rs.ridge("y ~ x + z", with_gaps(), missing=rs.Impute(3)),
    "pooled-glm": lambda: rs.ridge_glm(
        "I(y > 3) ~ x + z", with_gaps(), 2, family="binomial", missing=rs.Impute(3)
    ),
    "pooled-cox": lambda: rs.ridge_cox("Surv(y, k > 0) ~ x + z", with_gaps(), missing=rs.Impute(3)),
    "moments": lambda: rs.ridge("y ~ x + z", rs.Moments(data()[["y", "x", "z"]].corr(), nobs=60)),
    "many-responses": many_responses,
    "function": lambda: rs.ridge("y ~ capped(x) - 1 + g", data().set_index(["t", "k"]), 1),
}
VIEWS = {
    "params": lambda fit: [*np.ravel(fit.params), *np.ravel(fit.standardized_params), fit.norm],
    "coefficients": lambda fit: fit.params,
    "ratios": lambda fit: fit.ratios(),
    "survival": lambda fit: fit.survival(data()[:3]),
    "glance": lambda fit: fit.glance(),
    "errors": lambda fit: fit.conf_int(),
    "curve": lambda fit: fit.selection.curve.reset_index()[::20],
    "trace": lambda fit: np.column_stack([fit.trace.params, fit.trace.stats])[::40],
    "predict": lambda fit: fit.predict(data()[:6]),
    "prediction": lambda fit: (
        fit.get_prediction(data()[:3]).summary_frame().select_dtypes("number")
    ),
    "conformal": lambda fit: fit.get_prediction(data()[:3]).conformal(0.2),
    "bse": lambda fit: fit.bse,
    "terms": lambda fit: fit.terms(test="wald").drop(columns="p_nonlinear", errors="ignore"),
    "penalties": lambda fit: fit.penalties,
    "vif": lambda fit: fit.vif,
    "effect": lambda fit: fit.effect(fit.params.index[-1], 1).upper,
    "with_lam": lambda fit: fit.with_lam(7).params,
    "fitted": lambda fit: fit.fittedvalues[:6],
    "influence": lambda fit: fit.influence()[:3],
    "variances": lambda fit: fit.variance_components(),
    "effects": lambda fit: fit.random_effects()[["estimate", "std_error"]],
    "forecast": lambda fit: fit.forecast(data()[50:53], history=data()[:50]),
    "bands": lambda fit: fit.survival_table(data()[:2], [2, 3]),
}


def opened(path):
    if path.suffix == ".ridge":
        return rs.load(path, {"capped": capped})
    return pickle.loads(path.read_bytes())


def views(fit):
    """Every view that this fit has, as numbers."""
    found = {"table": [list(row) for grid in fit.summary().grids for row in grid.rows]}
    for name, view in VIEWS.items():
        with contextlib.suppress(rs.RidgeError, AttributeError):
            found[name] = np.ravel(np.asarray(view(fit), dtype=float)).tolist()
    return found


def write(version):
    makers = {kind: lambda kind=kind: fit_of(kind) for kind in KINDS} | MORE_KINDS
    for kind, make in makers.items():
        stem = FOLDER / f"{kind}-v{version}"
        if stem.with_suffix(".ridge").exists():
            continue
        make().save(stem.with_suffix(".ridge"), covariance="withheld" not in kind)
        # A pickle withholds nothing, so it would repeat another unless its solver differs.
        if "withheld" not in kind or "iterative" in kind:
            stem.with_suffix(".pickle").write_bytes(pickle.dumps(make(), protocol=4))
    paths = [path for path in sorted(FOLDER.glob(f"*-v{version}.*")) if path.suffix != ".json"]
    with (FOLDER / f"views-v{version}.json").open("x") as file:
        json.dump({path.name: views(opened(path)) for path in paths}, file)


if __name__ == "__main__":
    # Under its own name, so that a pickle can find `capped` again.
    from tests.stored import make_stored

    warnings.simplefilter("ignore", rs.RidgeWarning)
    make_stored.write(make_stored.fit_of("ridge").__reduce__()[1][0]["version"])
