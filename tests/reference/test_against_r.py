"""Values stored by make_reference.R."""

import json
from pathlib import Path

import numpy as np
import pytest

import ridgestats as rs
from tests.oracle import close

R = json.loads((Path(__file__).parent / "r.json").read_text())
COLUMNS = ["cyl", "disp", "hp", "drat", "wt", "qsec"]
RIGHT = " + ".join(COLUMNS)
MODEL = f"mpg ~ {RIGHT}"
FACTORS = dict(zip(COLUMNS, [1, 2, 0.5, 1, 0, 3], strict=True))


def test_mass(mtcars, each_route):
    close(rs.ridge(MODEL, mtcars, rs.Equivalent("MASS", 3)).params, R["mass"]["params"], 1e-11)
    for rule in ("hkb", "lw"):
        close(rs.ridge(MODEL, mtcars, rule).lam * (6 - 2) / 6, R["mass"][rule], 1e-11)


def test_mgcv_at_a_fixed_lam(mtcars, each_route):
    expected = R["mgcv"]["fixed"]
    fit = rs.ridge(MODEL, mtcars, 3, weights="carb", cov_type="bayes")
    close(fit.params, expected["params"])
    close([fit.edf, fit.gcv, fit.scale], [expected[name] for name in ("edf", "score", "scale")])
    close(fit.cov_params(), expected["Vp"])
    close(
        rs.ridge(MODEL, mtcars, 3, weights="carb", cov_type="sampling").cov_params(), expected["Ve"]
    )


@pytest.mark.parametrize("rule", ["gcv", "reml"])
def test_mgcv_chooses_the_same_lam(mtcars, rule):
    close(rs.ridge(MODEL, mtcars, rule, weights="carb").lam, R["mgcv"][rule]["lam"], 1e-6)


def test_mgcv_with_several_penalties(mtcars, each_route):
    expected = R["mgcv"]["per_term"]
    rule = rs.PerTerm({"engine": COLUMNS[:3], "body": COLUMNS[3:]})
    fit = rs.ridge(MODEL, mtcars, rule, weights="carb", cov_type="bayes")
    close(fit.penalties, expected["lam"], 1e-6)
    close(fit.params, expected["params"], 1e-6)
    close(fit.cov_params(), expected["Vp"], 1e-6)
    close(fit.edf, expected["edf"], 1e-6)


@pytest.mark.parametrize(
    ("name", "formula", "lam", "options"),
    [
        ("binomial", f"am ~ {RIGHT}", 2, {"family": "binomial", "weights": "carb"}),
        ("binomial_reml", f"I(carb == 4) ~ {RIGHT}", "reml", {"family": "binomial"}),
        ("poisson_reml", f"carb ~ {RIGHT} + offset(log(gear))", "reml", {"family": "poisson"}),
    ],
)
def test_mgcv_glms(mtcars, name, formula, lam, options, each_route):
    expected, fit = R["mgcv"][name], rs.ridge_glm(formula, mtcars, lam, cov_type="bayes", **options)
    close(
        [fit.lam, fit.edf, fit.deviance],
        [expected[key] for key in ("lam", "edf", "deviance")],
        1e-5,
    )
    close(fit.params, expected["params"], 1e-5)
    close(fit.cov_params(), expected["Vp"], 1e-5)
    close(
        rs.ridge_glm(formula, mtcars, lam, cov_type="sampling", **options).cov_params(),
        expected["Ve"],
        1e-5,
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ridge", {"weights": "carb"}),
        ("ridge_raw", {"standardize": False}),
        ("ridge_factors", {"penalty": FACTORS}),
    ],
)
def test_glmnet_ridge(mtcars, name, options):
    fit = rs.ridge(MODEL, mtcars, rs.Equivalent("glmnet", 0.8), **options)
    close(fit.params, R["glmnet"][name], 1e-7)
    close(fit.lam_as("glmnet"), 0.8)


def test_glmnet_lasso(mtcars):
    pytest.importorskip("sklearn")
    fit = rs.lasso(MODEL, mtcars, 2 * mtcars.carb.sum() * 0.4, weights="carb")
    close(fit.params, R["glmnet"]["lasso"], 1e-7, floor=0)


def test_glmnet_elastic_net_with_penalty_factors(mtcars):
    pytest.importorskip("sklearn")
    size = 32 * 0.4 / np.mean(list(FACTORS.values()))
    absolute, square = 2 * size * 0.6, size * 0.4 / mtcars.mpg.std(ddof=0)
    lam = absolute + square
    fit = rs.lasso(MODEL, mtcars, lam, l1_share=absolute / lam, penalty=FACTORS)
    close(fit.params, R["glmnet"]["net_factors"], 1e-7, floor=0)


def test_poly_is_rs(mtcars):
    fit = rs.ridge("mpg ~ 0 + poly(hp, 4)", mtcars, 1)
    close(fit.fittedvalues[:5], R["poly"]["fitted"] @ fit.params.to_numpy())
    close(fit.predict({"hp": [40, 200, 400]}), R["poly"]["new"] @ fit.params.to_numpy())
