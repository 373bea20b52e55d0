"""Each model, as a function from a right side and options to a row's `fit`."""

from functools import partial

import ridgestats as rs


def linear(terms, lam="auto", **options):
    return partial(rs.ridge, f"y ~ {terms}", lam=lam, **options)


def several(terms, lam="auto", **options):
    return lambda data: rs.ridge(f"cbind(other, y) ~ {terms}", data, lam, **options)["y"]


def bounded(terms, lam=10, bounds=None, **options):
    """The bounds are true, and hold half of B at 0. Folds would take too long for every draw."""
    return linear(terms, lam, bounds=bounds or {"B": (0, None)}, **options)


def glm(family, terms, lam="loo", **options):
    return partial(rs.ridge_glm, f"y ~ {terms}", lam=lam, family=family, **options)


def cox(terms, lam="reml", **options):
    return partial(rs.ridge_cox, f"Surv(time, event) ~ {terms}", lam=lam, **options)


logistic, poisson = partial(glm, "binomial"), partial(glm, "poisson")
gamma, multinomial = partial(glm, "gamma"), partial(glm, "multinomial")

# Each model, and the outcome that it fits.
MODELS = {
    "linear": (linear, "number"),
    "several": (several, "number"),
    "bounded": (bounded, "number"),
    "logistic": (logistic, "binary"),
    "poisson": (poisson, "count"),
    "multinomial": (multinomial, "class"),
    "cox": (cox, "survival"),
}
