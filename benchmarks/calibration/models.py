"""Each model, as a function from a right side and options to a row's `fit`."""

from functools import partial
from unittest import mock

import numpy as np
import pandas as pd

import ridgestats as rs


def linear(terms, lam="auto", **options):
    return partial(rs.ridge, f"y ~ {terms}", lam=lam, **options)


def among_many(terms, lam, count, gaps=0.0, **options):
    """y is the first of `count` responses. The others follow X and B, each to its own degree."""

    def fit(data):
        rng, rows = np.random.default_rng(0), len(data["y"])
        blocks = [data[name] @ rng.normal(size=(data[name].shape[1], count)) for name in "XB"]
        y = sum(block * rng.uniform(0, 0.3, count) for block in blocks)
        y += rng.normal(size=y.shape)
        y[:, 0] = data["y"]
        y[rng.random((rows, count)) < gaps] = np.nan
        return rs.ridge(f"Y ~ {terms}", data | {"Y": y}, lam, **options)["Y[0]"]

    return fit


def unfactorised(fit):
    """An iterative fit that finds its errors as one too large to factorise would."""

    def fitted(data):
        with mock.patch("ridgestats.state.reference.MOST_FACTORISED", 0):
            found = fit(data)
            found.cov_params(["x"])
        return found

    return fitted


def stood_in(fit):
    """A default fit for which the iterative solver stands in, as it does on a large design."""

    def fitted(data):
        with mock.patch.multiple("ridgestats.models.solvers", LONG_WORK=0, WORK_PER_ENTRY=0):
            return fit(data)

    return fitted


def kinship(data):
    related = pd.DataFrame(data["X"] @ data["X"].T)  # noqa: F841
    return rs.ridge("y ~ (1 | gr(line, cov=related))", data)


def bounded(terms, lam=10, bounds=None, **options):
    """The bounds are true, and hold half of B at 0. Folds would take too long for every draw."""
    return linear(terms, lam, bounds=bounds or {"B": (0, None)}, **options)


def glm(family, terms, lam="auto", **options):
    return partial(rs.ridge_glm, f"y ~ {terms}", lam=lam, family=family, **options)


def cox(terms, lam="auto", **options):
    return partial(rs.ridge_cox, f"Surv(time, event) ~ {terms}", lam=lam, **options)


logistic, poisson = partial(glm, "binomial"), partial(glm, "poisson")
gamma, multinomial = partial(glm, "gamma"), partial(glm, "multinomial")

# Each model, and the outcome that it fits.
MODELS = {
    "linear": (linear, "number"),
    "logistic": (logistic, "binary"),
    "poisson": (poisson, "count"),
    "multinomial": (multinomial, "class"),
    "cox": (cox, "survival"),
}
