"""Rows in which every allowed pair of features meets at least once."""

import random
from functools import partial
from itertools import combinations, product

import ridgestats as rs
from benchmarks.calibration.models import MODELS, glm
from benchmarks.calibration.statements import (
    TAKES_UP,
    TOGETHER,
    TOO_OFTEN,
    coefficient,
    power,
    size,
    term,
)
from benchmarks.calibration.study import Row
from benchmarks.calibration.worlds import World

# Each covariance, and the noise that it is meant for.
COVARIANCES = {
    "bayes": ("bayes", "even"),
    "sampling": ("sampling", "even"),
    "integrated": ("integrated", "even"),
    "HC1": ("HC1", "uneven"),
    "HC3": ("HC3", "uneven"),
    "cluster": (rs.Cluster("g"), "clustered"),
    "CR3": (rs.Cluster("g", "CR3"), "clustered"),
    "two-way": (rs.Cluster(["g", "year"]), "two-way"),
    "HAC": (rs.HAC(8), "serial"),
}
QUASI = {"logistic": "quasibinomial", "poisson": "quasipoisson"}
FEATURES = [
    list(MODELS),
    list(COVARIANCES),
    ["reference", "full"],
    ["penalised", "unpenalised"],
    ["crossed", "nested"],
    ["", "PerTerm"],
    ["", "smooth"],
    ["", "prior"],
    ["", "weights"],
    ["", "wide"],
]
# What docs/models.md leaves blank.
REFUSED = [
    *product(["several", "bounded", "multinomial"], ["PerTerm"]),
    *product(["bounded", "logistic", "poisson", "multinomial", "cox", "PerTerm"], ["integrated"]),
    *product(["bounded", "multinomial", "cox"], ["CR3"]),
    *product(["multinomial", "cox"], ["HC3"]),
]
# A small cluster often has one outcome only, and then its unpenalised level has no finite fit.
SEPARATED = [(model, "unpenalised", "nested") for model in list(MODELS)[3:]]
# A wide design separates a binary outcome, and under heavy weights REML then has no minimum.
SEPARATED.append(("logistic", "PerTerm", "weights", "wide"))
# Precisions make counts into rates, which have no likelihood. Classes and times have no precision.
NO_PRECISION = [
    (*own, covariance, "weights")
    for own in [("logistic", "PerTerm"), ("poisson", "PerTerm"), ("multinomial",), ("cox",)]
    for covariance in ("bayes", "sampling")
]


def covering():
    """Each choice of features in turn is the one that brings the most pairs that have not met."""
    allowed = [
        (features, set(combinations(enumerate(features), 2)))
        for features in product(*FEATURES)
        if not any({*own} <= {*features} for own in REFUSED + SEPARATED + NO_PRECISION)
    ]
    random.Random(0).shuffle(allowed)  # So that ties do not all go to the plainest choice.
    unmet = set().union(*(pairs for _, pairs in allowed))
    while unmet:
        features, pairs = max(allowed, key=lambda own: len(own[1] & unmet))
        unmet -= pairs
        yield features


def row_of(features):
    """`x` and `z` are unpenalised, and nothing that is tested is correlated with what is shrunk."""
    model, covariance, coding, factor, nesting, per_term, smooth, prior, weights, wide = features
    (fitter, outcome), (cov_type, noise) = MODELS[model], COVARIANCES[covariance]
    is_robust = noise != "even"
    rows, size_of_cluster = (80, 4) if wide else (200, 4)
    if noise == "two-way":
        rows, size_of_cluster = (144, 12) if wide else (400, 20)
    world = World(
        outcome,
        rows,
        columns=rows if wide else 10,
        curve=0.5 * bool(smooth),
        noise=noise,
        shared=0.7,
        size=size_of_cluster,
        factor=0.5,
        nested=nesting == "nested",
        # A free level for each cluster would leave nothing of such a z.
        treats_clusters=(factor, nesting, noise) != ("unpenalised", "nested", "clustered"),
        weights=weights and ("sampling" if is_robust else "precision"),
    )
    options = {"cov_type": cov_type, "coding": coding, "unpenalized": ["x", "z"]}
    if factor == "unpenalised":
        options["unpenalized"].append("f")
    if per_term:
        options["lam"] = rs.PerTerm()
    if prior:
        options["prior"] = {2: {"X": 0.02}} if model == "multinomial" else {"X": 0.02}
    if weights:
        options["weights"] = "w"
    if model in QUASI and world.weights == "precision":
        fitter = partial(glm, QUASI[model])
    fit = fitter("x + z + X + B + f" + " + s(t)" * bool(smooth), **options)
    # The sampling covariance leaves out what the shrunk terms lost, which z takes up by chance.
    caveat = TAKES_UP if covariance == "sampling" else TOO_OFTEN
    single = size(coefficient("z")).unless(caveat, 1 if wide else 0.3)
    statements = [single, size(term("B")).unless(f"{TOGETHER}|{caveat}"), power(coefficient("x"))]
    name = "pairs: " + ", ".join(filter(None, features))
    return Row(name, world, fit, statements, draws=100)


PAIRS = list(map(row_of, covering()))
