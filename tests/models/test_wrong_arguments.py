"""A plausible argument to a public method gives an answer or a RidgeError, and never a crash."""

import inspect
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import ridgestats as rs
from ridgestats import plots
from tests.oracle import quiet, sample, with_extras

DATA = with_extras(sample(40, 2)).assign(t=np.arange(1, 41) * 7 % 41, e=np.arange(40) % 3 > 0)
RIGHT = "x0 + x1 + g"
MAKERS = {
    "ridge": lambda: rs.ridge(f"y ~ {RIGHT}", DATA, 1),
    "glm": lambda: rs.ridge_glm(f"e ~ {RIGHT}", DATA, 1, family="binomial"),
    "classes": lambda: rs.ridge_glm("g ~ x0 + x1", DATA, 1, family="multinomial"),
    "cox": lambda: rs.ridge_cox(f"Surv(t, e) ~ {RIGHT}", DATA, 1),
    "several": lambda: rs.ridge(f"cbind(y, w) ~ {RIGHT}", DATA, 1),
    "prediction": lambda: made("ridge").get_prediction(),
    "contrasts": lambda: made("ridge").t_test("x0"),
    "summary": lambda: made("ridge").summary(),
}
VALUES = [
    *(None, True, 0, -1, 2.5, np.nan, "", "x0", "nothing"),
    *([], [0], ["x0", 1], [[1], [2, 3]], [["x0"]], {"x0"}, {}, {"x0": None}, {"x0": [[1]]}, {0: 1}),
    *(np.ones((2, 2)), pd.Series(["x0", "x1"]), pd.Index(["x0"]), DATA[:0], DATA[:2]),
]
REQUIRED = {
    **dict.fromkeys(["r_matrix", "name", "variable"], "x0"),
    **{"bound": 1, "package": "sklearn", "lam": 1, "new": DATA[:2], "terms": ["x0", "x1"]},
    "times": [5],
    "groups": "g",
}


@cache
def made(kind):
    return MAKERS[kind]()


def crashes(method, **fixed):
    parameters = inspect.signature(method).parameters.values()
    named = [p for p in parameters if p.kind != p.VAR_KEYWORD and p.name not in fixed]
    required = {p.name: REQUIRED[p.name] for p in named if p.default is p.empty}
    for name in (p.name for p in named):
        for value in VALUES:
            try:
                with quiet():
                    method(**{**fixed, **required, name: value})
            except rs.RidgeError:
                pass
            except Exception as error:
                yield f"{method.__name__}({name}={value!r:.20}): {error!r:.90}"
            plt.close("all")


@pytest.mark.sweep
@pytest.mark.parametrize("kind", MAKERS)
def test_every_argument_of_every_method(kind):
    # Saving would write files, and `get` is a mapping's.
    methods = inspect.getmembers(type(made(kind)), inspect.isfunction)
    names = [name for name, _ in methods if not name.startswith(("_", "plot", "save"))]
    found = [crashes(getattr(made(kind), name)) for name in names if name != "get"]
    assert [crash for each in found for crash in each] == []


@pytest.mark.sweep
@pytest.mark.parametrize("name", plots.__all__)
def test_every_argument_of_every_figure(name):
    fit = made({"plot_survival": "cox", "plot_ratios": "glm"}.get(name, "ridge"))
    if name == "plot_constraint":
        fit = rs.ridge("y ~ x0 + x1", DATA, 1)
    first = next(iter(inspect.signature(getattr(plots, name)).parameters))
    assert list(crashes(getattr(plots, name), **{first: fit})) == []


def test_no_columns_have_an_empty_covariance():
    assert made("ridge").cov_params([]).shape == (0, 0)


def test_a_path_must_be_one():
    for call in made("ridge").save, rs.load:
        with pytest.raises(rs.RidgeError, match="path must be"):
            call(3)
