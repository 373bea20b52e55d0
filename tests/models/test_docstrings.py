"""What help() says of a frame is true of it."""

import pytest

import ridgestats as rs
from tests.oracle import quiet, sample, with_extras

RAW = with_extras(sample(60, 3, seed=5))
DATA = RAW.assign(hit=RAW.y > RAW.y.median(), time=RAW.y.rank())
FITS = {
    "ridge": lambda: rs.ridge("y ~ x0 + x1", DATA, 1),
    "several": lambda: rs.ridge("cbind(y, x2) ~ x0 + x1", DATA, 1),
    "glm": lambda: rs.ridge_glm("hit ~ x0 + x1", DATA, 1, family="binomial"),
    "classes": lambda: rs.ridge_glm("g ~ x0 + x1", DATA, 1, family="multinomial"),
    "cox": lambda: rs.ridge_cox("Surv(time, hit) ~ x0 + x1", DATA, 1),
}


@pytest.mark.parametrize("model", FITS)
def test_returns_names_every_column(model):
    fit = FITS[model]()
    names = "tidy terms anova ratios margins influence lam_table ph_test".split()
    names = [name for name in names if (model, name) != ("ridge", "ratios")]  # It needs a log.
    methods = [getattr(fit, name) for name in names if hasattr(type(fit), name)]
    if model != "several":
        methods.append(fit.glance)
    if hasattr(type(fit), "get_prediction"):
        methods.append(fit.get_prediction().summary_frame)
    for method in methods:
        with quiet():
            columns = method().columns
        told = method.__doc__.partition("Returns")[2].partition("Examples")[0]
        assert [name for name in columns if f"`{name}`" not in told] == [], method
