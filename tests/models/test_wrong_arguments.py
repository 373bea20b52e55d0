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


@pytest.mark.parametrize(
    ("kind", "method", "options", "advice"),
    [
        ("ridge", "wald_test", {"r_matrix": "x0", "scalar": True}, "always scalars"),
        ("ridge", "predict", {"newdata": DATA}, "Write new="),
        ("ridge", "conf_int", {"level": 0.9}, "alpha=0.05"),
        ("ridge", "validate", {"cv": 5}, "Write folds="),
        ("glm", "predict", {"type": "link"}, "which"),
        ("several", "predict", {"smear": True}, "one response"),
        ("several", "predict", {"type": "response"}, "It takes new, unseen"),
    ],
)
def test_other_packages_names_get_ours(kind, method, options, advice):
    with pytest.raises(rs.RidgeError, match=advice) as caught:
        getattr(made(kind), method)(**options)
    assert isinstance(caught.value, TypeError)


def test_no_columns_have_an_empty_covariance():
    assert made("ridge").cov_params([]).shape == (0, 0)


SMALL = {"x": [0, 1, 2, 3], "y": [0, 1, 0, 1]}


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: rs.ridge_glm("y ~ x", SMALL), "family"),
        (lambda fit: rs.HAC(maxlags=2), "Write lags="),
        (lambda fit: rs.CV(nfolds=3), "Write folds="),
        (lambda fit: rs.Cluster("a", type="CR2"), "It takes groups, kind"),
        (lambda fit: fit.save(3), "path must be"),
        (lambda fit: rs.load(3), "path must be"),
    ],
)
def test_a_call_that_cannot_start_is_explained(call, words):
    with pytest.raises(rs.RidgeError, match=words):
        call(rs.ridge("y ~ x", SMALL, 1))


def test_statsmodels_names_on_what_a_fit_returns():
    fit = rs.ridge("y ~ x", SMALL, 1)
    for owner, name in [(fit.summary(), "tables"), (fit.get_prediction(), "conf_int")]:
        with pytest.raises(AttributeError, match=r"Use \w+_frame"):
            getattr(owner, name)
