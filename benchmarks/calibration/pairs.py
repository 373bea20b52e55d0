"""Rows in which every allowed pair of features meets at least once."""

import random
from functools import partial
from itertools import combinations, product

import ridgestats as rs
from benchmarks.calibration.models import MODELS, glm
from benchmarks.calibration.statements import TOO_OFTEN, coefficient, power, size, term
from benchmarks.calibration.study import Row
from benchmarks.calibration.worlds import World

# Each covariance, and the noise that it is meant for.
COVARIANCES = {
    "auto": ("auto", "even"),
    "robust": ("robust", "uneven"),
    "HC1": ("HC1", "uneven"),
    "HC3": ("HC3", "uneven"),
    "cluster": (rs.Cluster("g"), "clustered"),
    "CR3": (rs.Cluster("g", "CR3"), "clustered"),
    "two-way": (rs.Cluster(["g", "year"]), "two-way"),
    "HAC": (rs.HAC(), "serial"),
    "Newey-West": (rs.HAC(8), "serial"),
}
NAMED = "HC1", "HC3", "CR3", "Newey-West"
QUASI = {"logistic": "quasibinomial", "poisson": "quasipoisson"}
# `lam`, priors, bounds and other responses leave the reference fit as it is, so they have no place.
FEATURES = [
    list(MODELS),
    list(COVARIANCES),
    ["reference", "full"],
    ["crossed", "nested"],
    ["", "smooth"],
    ["", "weights"],
]
# What docs/models.md leaves blank.
REFUSED = list(product(["multinomial", "cox"], ["CR3", "HC3"]))
# Classes and times have no precision.
NO_PRECISION = [(model, "auto", "weights") for model in ("multinomial", "cox")]


def covering():
    """Each choice of features in turn is the one that brings the most pairs that have not met."""
    allowed = [
        (features, set(combinations(enumerate(features), 2)))
        for features in product(*FEATURES)
        if not any({*own} <= {*features} for own in REFUSED + NO_PRECISION)
    ]
    random.Random(0).shuffle(allowed)  # So that ties do not all go to the plainest choice.
    unmet = set().union(*(pairs for _, pairs in allowed))
    while unmet:
        features, pairs = max(allowed, key=lambda own: len(own[1] & unmet))
        unmet -= pairs
        yield features


def row_of(features):
    """The null `z` and `B` are correlated with a strong `x`, and all are penalised."""
    model, covariance, coding, nesting, smooth, weights = features
    (fitter, outcome), (cov_type, noise) = MODELS[model], COVARIANCES[covariance]
    is_robust = noise != "even"
    world = World(
        outcome,
        rows=400 if noise == "two-way" else 300,
        columns=5,
        block=3,
        slope=1,
        overlap=0.6,
        curve=0.5 * bool(smooth),
        noise=noise,
        shared=0.7,
        size=5 if noise == "clustered" else 20,
        factor=0.5,
        nested=nesting == "nested",
        weights=weights and ("sampling" if is_robust else "precision"),
    )
    options = {"cov_type": cov_type, "coding": coding}
    if weights:
        options["weights"] = "w"
    if model in QUASI and world.weights == "precision":
        fitter = partial(glm, QUASI[model])
    fit = fitter("x + z + X + B + f" + " + s(t, 6)" * bool(smooth), 30, **options)
    sizes = [size(coefficient("z")), size(term("B"))]
    if covariance in NAMED:
        sizes = [own.unless(TOO_OFTEN) for own in sizes]
    name = "pairs: " + ", ".join(filter(None, features))
    told = [*sizes, power(coefficient("x"), 0.5)]
    # With classes B is six hypotheses, and 20 clusters each way say little of so many.
    widest = 5 if (model, covariance) == ("multinomial", "two-way") else 2
    return Row(name, world, fit, told, 100, named=covariance in NAMED, widest=widest)


PAIRS = list(map(row_of, covering()))
