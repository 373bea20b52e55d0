"""A factor's main effect is penalised by its variance, so its labels change no prediction."""

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.oracle import close, quiet

REVERSED = dict(zip("abcde", "edcba", strict=True))


def world(rows=80, width=2, seed=0):
    rng = np.random.default_rng(seed)
    g = np.append(list("abcde"), rng.choice(list("abcde"), rows - 5, p=[0.05, 0.1, 0.15, 0.3, 0.4]))
    x = rng.normal(size=(rows, width))
    y = x[:, 0] + 2 * (g == "a") + (g == "c") + rng.normal(size=rows)
    return {
        "y": y,
        "g": g,
        "h": np.array([REVERSED[level] for level in g]),
        "X": x,
        "w": rng.uniform(0.5, 2, rows),
        "c": np.arange(rows) % 16,
    }


def columns_and_penalty(data):
    x = np.column_stack([np.ones(len(data["y"])), pd.get_dummies(data["g"]).iloc[:, 1:], data["X"]])
    covariance = np.cov(x.T, aweights=data["w"], bias=True)
    penalty = np.diag(np.diag(covariance))
    penalty[1:5, 1:5] = covariance[1:5, 1:5]
    return x, penalty


@pytest.mark.parametrize("shape", [(60, 2), (20_000, 12), (250, 900)], ids=str)
def test_the_fit_and_its_errors_are_those_of_the_normal_equations(shape, tmp_path):
    data = world(*shape)
    x, penalty = columns_and_penalty(data)
    gram = x.T * data["w"] @ x
    inverse = np.linalg.inv(gram + 30 * penalty)
    params = inverse @ (x.T * data["w"] @ data["y"])
    fit = rs.ridge("y ~ g + X", data, 7, weights="w", cov_type="bayes")
    fit.save(tmp_path / "fit", covariance=True)
    for each in fit.with_lam(30), rs.load(tmp_path / "fit").with_lam(30):
        close(each.params, params, 1e-8)
        close(each.bse, np.sqrt(np.diag(inverse) * each.scale), 1e-8)
        close(each.edf, np.trace(inverse @ gram))
        close(each.norm**2, params @ penalty @ params)
    close(fit.with_lam(30).terms().edf["g"], np.diag(inverse @ gram)[1:5].sum(), 1e-8)


MODELS = {
    "linear": lambda right, data: rs.ridge(f"y ~ {right}", data, weights="w"),
    "folds": lambda right, data: rs.ridge(f"y ~ {right}", data, "cv"),
    "per term": lambda right, data: rs.ridge(f"y ~ {right}", data, rs.PerTerm()),
    "iterative": lambda right, data: rs.ridge(f"y ~ {right}", data, 9, solver="iterative"),
    "bounded": lambda right, data: rs.ridge(f"y ~ {right}", data, 9, bounds={"X": (0, 0.3)}),
    "mixed": lambda right, data: rs.ridge(f"y ~ {right} + (1 | c)", data, 9),
    "logistic": lambda right, data: rs.ridge_glm(f"I(y > 0) ~ {right}", data, family="binomial"),
    "classes": lambda right, data: rs.ridge_glm(
        f"cut(y, 3) ~ {right}", data, 4, family="multinomial"
    ),
    "cox": lambda right, data: rs.ridge_cox(f"Surv(exp(-y), y > -1) ~ {right}", data),
}


@pytest.mark.parametrize("model", MODELS)
def test_no_label_or_contrast_changes_a_prediction(model):
    data = world()
    with quiet():
        fit = MODELS[model]("g + X", data)
        for term in "h", "C(h, Sum)", "C(g, Helmert)", "relevel(g, 'c')":
            close(MODELS[model](f"{term} + X", data).predict(data), fit.predict(data), 1e-5)
    assert "reference level" not in str(fit.summary())


def test_a_level_that_a_free_column_spans():
    data = world()
    data["is_b"] = 1.0 * (data["g"] == "b")
    fits = [rs.ridge(f"y ~ {term} + is_b + X", data, 20, unpenalized="is_b") for term in "gh"]
    close(fits[0].predict(data), fits[1].predict(data))


def test_a_reference_level_with_no_rows():
    data = world()
    declared = rs.ridge("y ~ C(g, levels=list('zabcde')) + X", data, 20)
    close(declared.predict(data), rs.ridge("y ~ g + X", data, 20).predict(data))


@pytest.mark.parametrize("option", [{"coding": "columns"}, {"penalty": {"g": np.ones(4)}}], ids=str)
def test_each_dummy_can_be_penalised_by_itself(option):
    data = world()
    x, penalty = columns_and_penalty(data)
    system = x.T * data["w"] @ x + 30 * np.diag(np.diag(penalty))
    fit = rs.ridge("y ~ g + X", data, 30, weights="w", **option)
    close(fit.params, np.linalg.solve(system, x.T * data["w"] @ data["y"]))
    assert "depends on the reference level" in str(fit.summary())


def test_another_packages_penalty_is_of_its_own_model():
    data = world()
    fit = rs.ridge("y ~ g + X", data, rs.Equivalent("MASS", 30))
    close(fit.params, rs.ridge("y ~ g + X", data, 30, coding="columns").params)
    with pytest.raises(rs.RidgeError, match="coding='columns'"):
        rs.ridge("y ~ g + X", data, 30).lam_as("MASS")
