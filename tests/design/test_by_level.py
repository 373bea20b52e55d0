"""`s(x, by=g)`."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.models.test_every_model import MODELS
from tests.oracle import close, quiet

R = json.loads((Path(__file__).parents[1] / "reference/by_level.json").read_text())
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.uniform(0, 6, 150), "g": list("abc") * 50, "k": [1, 2] * 75})
DATA["z"] = np.sin(DATA.x) * (DATA.g == "a") + DATA.x / 6 + RNG.normal(0, 0.3, 150)
DATA["y"] = (DATA.z > RNG.logistic(size=150)) * 1
FORMULA = "z ~ g + s(x, 6, by=g)"


@pytest.mark.parametrize("model", ["linear", "poisson"])
def test_against_mgcv(model, dataset):
    chicks = dataset("datasets", "ChickWeight").astype({"Diet": "category"})
    right, options = "Diet + s(Time, k=6, by=Diet)", {"lam": rs.PerTerm(), "unpenalized": "Diet"}
    options["cov_type"] = "bayes"
    new = pd.DataFrame({"Time": [1, 11, 20] * 4, "Diet": np.repeat([1, 2, 3, 4], 3)})
    if model == "linear":
        fit = rs.ridge(f"log(weight) ~ {right}", chicks, **options)
        found = fit.get_prediction(new).summary_frame()
    else:
        fit = rs.ridge_glm(f"weight ~ {right}", chicks, family="poisson", **options)
        found = fit.get_prediction(new, which="linear").summary_frame()
    close(found["mean"], R[model]["fit"], 1e-5)
    close(found["mean_se"], R[model]["se"], 1e-3)
    close(fit.terms().edf[2:], R[model]["edf"], 1e-3)
    assert list(fit.penalties.index) == [f"s(Time, k=6, by=Diet)[{at}]" for at in range(1, 5)]


@pytest.mark.parametrize("model", MODELS)
def test_every_model_has_the_columns_of_the_interaction(model, tmp_path):
    if "lasso" in model:
        pytest.importorskip("sklearn")
    with quiet():
        fit, crossed = (
            MODELS[model](f"y ~ g + {right}", DATA, 2, standardize=False)
            for right in ("s(x, 5, by=g)", "s(x, 5):g")
        )
    close(fit.params, crossed.params, 1e-6)
    close(fit.margins("x", by="g").estimate, crossed.margins("x", by="g").estimate, 1e-6)
    fit.save(tmp_path / "fit")
    for twin in (rs.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert str(twin.summary()) == str(fit.summary())
        close(twin.predict(DATA), crossed.predict(DATA), 1e-6)


def test_options_name_every_level_or_one():
    every = rs.ridge(FORMULA, DATA, 5, unpenalized=["g", "s(x,6,by = g)"])
    close(every.params, rs.ridge(FORMULA, DATA, 0).params, 1e-7)
    one = rs.ridge(FORMULA, DATA, 5, penalty={"s(x, 6, by=g)[b]": 3})
    assert one.penalties.tolist() == [5, 5, 15, 5]
    shared = rs.ridge(FORMULA, DATA, rs.PerTerm({"curves": "s(x, 6, by=g)"}))
    assert list(shared.penalties.index) == ["g", "curves"]


def test_chunks_equations_and_a_contrast():
    fit = rs.ridge(FORMULA, DATA, 2, unpenalized="g")
    ordered = DATA.sort_values("g")
    chunks = rs.ridge(FORMULA, lambda: [ordered[:51], ordered[51:]], 2, unpenalized="g")
    close(chunks.params, fit.params, 1e-7)
    coded = "z ~ C(g, Sum) + s(x, 6, by=C(g, Sum))"
    close(rs.ridge(coded, DATA, 2, unpenalized="C(g, Sum)").fittedvalues, fit.fittedvalues, 1e-7)
    values = [
        eval(str(fit.equation()), {"pmax": np.maximum, **row}) for _, row in DATA[:3].iterrows()
    ]
    close(values, fit.fittedvalues[:3], 1e-7)


@pytest.mark.parametrize("other", ["s(x)", "C(k) + s(x, by=C(k))"])
def test_beside_another_smooth_its_lines_are_penalised(other):
    with quiet():
        fit = rs.ridge(f"z ~ g + {other} + s(x, by=g)", DATA, np.inf)
    assert not fit.params.filter(like="by=g").any()


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("s(x, by=k)", r"by=C\(k\)"),
        ("s(x, by='g')", "without quotes"),
        ("s(x, by=g):z", "cannot be in an interaction"),
        ("I(2 * s(x, by=g))", "a whole term"),
        ("s(x * (g != 'b'), by=g)", "has fewer in 'b'"),
    ],
)
def test_refusals(right, message):
    with pytest.raises(rs.RidgeError, match=message):
        rs.ridge(f"y ~ {right}", DATA)


def test_the_factor_must_stand_beside_it():
    with pytest.warns(rs.RidgeWarning, match="the same height"):
        rs.ridge("z ~ s(x, by=g)", DATA, 1)
    assert "same height" not in str(rs.ridge("z ~ s(x, by=g) + (1 | g)", DATA, 1).summary())
