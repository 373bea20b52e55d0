"""Rows for errors where the rows are dependent, uneven or few."""

from dataclasses import replace
from functools import partial

import ridgestats as rs
from benchmarks.calibration import statements as say
from benchmarks.calibration.models import MODELS, glm, linear, logistic, poisson
from benchmarks.calibration.statements import coefficient, coverage, power, size, term
from benchmarks.calibration.study import Row
from benchmarks.calibration.worlds import Autoregression, RealCounts, World

CLUSTER, TWO_WAY = rs.Cluster("g"), rs.Cluster(["g", "year"])
SINGLY = [size(coefficient("z")), power(coefficient("x"), 0.5)]
TESTS = [*SINGLY, size(term("B"))]
# z is constant within the clusters, and x and B vary within them too.
CLUSTERED = World(rows=400, size=20, noise="clustered", shared=0.7, signal=0, slope=1, block=3)


def clusters():
    worlds = {
        "8 clusters": replace(CLUSTERED, size=50),
        "20 uneven": replace(CLUSTERED, skew=1),
        "3 of 40 treated": replace(CLUSTERED, size=10, treated=3),
    }
    for name, (fitter, outcome) in MODELS.items():
        fit = fitter("x + z + B", 10, cov_type=CLUSTER)
        # With classes B is six hypotheses, and so few clusters say little of so many.
        widest, lacking = (5, 1) if name == "multinomial" else (2, 0.25)
        for label, world in worlds.items():
            world = replace(world, outcome=outcome)
            yield Row(f"clusters: {name}, {label}", world, fit, TESTS, 150, False, lacking, widest)
        world = replace(CLUSTERED, outcome=outcome, treated=1)
        yield Row(f"clusters: {name}, one treated", world, fit, SINGLY, 20, without_room=1)
        world = replace(CLUSTERED, outcome=outcome, size=10, noise="two-way")
        fit = fitter("x + z + B", 10, cov_type=TWO_WAY)
        yield Row(f"clusters: {name}, 40 by 10", world, fit, TESTS, 100, False, lacking, widest)
    world, fit = replace(CLUSTERED, shared=0), linear("x + z + B", cov_type=TWO_WAY)
    yield Row("clusters: two ways of no noise", world, fit, TESTS, 150)
    world = replace(CLUSTERED, skew=1, treats_clusters=False)
    fit = linear("x + z + B + C(g)", cov_type=CLUSTER)
    yield Row("clusters: a level for each", world, fit, [*TESTS, coverage(say.slope)], 150)
    for name in "linear", "logistic", "cox":
        fitter, outcome = MODELS[name]
        world = replace(CLUSTERED, outcome=outcome, rows=300, skew=1)
        fit = fitter("x + z + B + (1 | g)", 10, cov_type=CLUSTER, unpenalized="z")
        yield Row(f"clusters: {name}, a random term", world, fit, TESTS, 80, without_room=0.25)
    world = replace(CLUSTERED, rows=240, factor=0.8)
    fit = linear("x + z + B + (1 | f)", 10, cov_type=CLUSTER)
    yield Row("clusters: crossed by a random term", world, fit, TESTS, 100)
    world, told = replace(CLUSTERED, rows=100), [coverage(say.conformal_groups, 0.9)]
    yield Row("clusters: conformal, from 5", world, linear("x", 1, cov_type=CLUSTER), told, 200)
    world = replace(CLUSTERED, rows=24_000, columns=40, size=8, skew=0.8)
    yield Row(
        "clusters: 3,000 uneven", world, linear("x + z + B + X", 0, cov_type=CLUSTER), TESTS, 60
    )


def uneven_rows():
    world = World(rows=60, noise="uneven", signal=0, slope=1.2, block=3)
    told = [*TESTS, coverage(say.slope)]
    for label, own in ("60 rows", world), ("4 treated", replace(world, size=1, treated=4)):
        yield Row(f"uneven: {label}", own, linear("x + z + B", cov_type="robust"), told, 300)
    for name in "logistic", "poisson", "multinomial", "cox":
        fitter, outcome = MODELS[name]
        own = World(outcome, 150, signal=0, slope=1, block=3, weights="sampling")
        yield Row(f"uneven: {name}, weights", own, fitter("x + z + B", 10, weights="w"), told, 200)
    own = World("binary", 240, size=6, factor=0.8, nested=True, block=3, slope=1, signal=0)
    fit = logistic("x + z + B + (1 | f)", 10, weights="w")
    yield Row("uneven: weights and a random term", replace(own, weights="sampling"), fit, TESTS, 60)


def counts():
    fit = poisson("x + z + B", 10)
    world = World("count", 300, signal=0, slope=0.7, block=3)
    for label, own in (
        ("long tails", replace(world, noise="uneven", size=2, treats_half=True)),
        ("spread", replace(world, outcome="spread")),
        ("60 spread", replace(world, outcome="spread", rows=60, slope=1.2)),
        ("a little spread", replace(world, rows=100, signal=0.4)),
    ):
        # An uneven spread raises the mean where z is 1, so B is the null there.
        told = TESTS[1:] if own.treats_half else TESTS
        yield Row(f"counts: {label}", own, fit, told, 300)
    for world in (
        RealCounts("MASS", "epil", "y", "lbase", 236),
        RealCounts("AER", "NMES1988", "visits", "chronic", 300),
        RealCounts("AER", "RecreationDemand", "trips", "quality", 659),
    ):
        yield Row(f"counts: {world.name}", world, fit, TESTS, 300)
    told = [size(coefficient("z")).unless(say.OVERDISPERSED)]
    fit = poisson("x + z", 10, cov_type="nonrobust")
    yield Row("counts: the textbook's errors", world, fit, told, 100, named=True)
    world = World("spread", 80, columns=3, block=120, slope=0.7, level=1)
    fit = poisson("x + X + B", 300)
    yield Row("counts: spread and wide", world, fit, [size(term("B"))], 150, without_room=0.05)
    world, fit = replace(world, slope=0, signal=0), poisson("B", 300)
    yield Row("counts: spread and wide, overall", world, fit, [size(say.overall)], 150)
    fit = partial(rs.ridge_glm, "cbind(y, failures) ~ x + z + B", lam=10, family="binomial")
    yield Row("counts: trials", World("trials", 50, signal=0, block=3), fit, TESTS, 300)


def series():
    world = World(rows=200, noise="serial", signal=0, slope=1, block=3)
    for label, own in (
        ("60 rows", replace(world, rows=60)),
        ("persistent", replace(world, persistence=0.9)),
        ("very persistent", replace(world, persistence=0.98, slope=2)),
        ("5,000 rows", replace(world, rows=5000, persistence=0.98)),
    ):
        fit, told = linear("x + z + B", cov_type=rs.HAC()), [*TESTS, coverage(say.slope)]
        yield Row(f"series: {label}", own, fit, told, 60 if own.rows > 200 else 300)
    for name in "logistic", "poisson", "multinomial", "cox":
        fitter, outcome = MODELS[name]
        own = replace(world, outcome=outcome, rows=300, persistence=0.9)
        yield Row(
            f"series: {name}",
            own,
            fitter("x + z + B", 10, cov_type=rs.HAC()),
            TESTS,
            100,
            False,
            0.1,
        )
    told = [coverage(say.slope), coverage(say.new_mean)]
    yield Row("series: dated rows", replace(world, dated=True), linear("x + z"), told, 200)
    counts = replace(world, outcome="count", dated=True)
    yield Row("series: dated counts", counts, poisson("x + z", 10), SINGLY, 200)
    told = [own.unless(say.SERIAL) for own in told]
    fit = linear("x + z", 0, cov_type="nonrobust")
    yield Row("series: taken as independent", replace(world, rows=300), fit, told, 200, named=True)


def lags():
    world = Autoregression(200, share=0, slope=1, serial=0.9, persistence=0.9)
    idle = "lag(z, range(3))"
    told = [size(say.margin("z")), size(term(idle)), power(say.margin("x"), 0.5)]
    fit = linear(f"lag(x, range(4)) + {idle}")
    yield Row("lags: persistent", world, fit, [*told, coverage(say.lasting)], 300)
    yield Row("lags: even noise", replace(world, serial=0), fit, told, 300)
    told = [size(coefficient("lag(z, by=g)")), power(coefficient("x"), 0.5)]
    fit = linear("x + lag(z, by=g)")
    yield Row("lags: a panel of 12", replace(world, rows=30, series=12), fit, told, 200)
    fit, told = linear("lag(y, by=g) + C(g)"), [coverage(say.own_lag)]
    yield Row("lags: a short panel", Autoregression(12, 0.5, series=50), fit, told, 20, False, 1)
    yield Row("lags: a long panel", Autoregression(160, 0.5, series=6), fit, told, 100, False, 0.05)
    told, fit = SINGLY, linear("lag(y) + lag(x, [1, 2, 3]) + x + z")
    world = replace(world, share=0.5, serial=0)
    yield Row("lags: of the response", world, fit, told, 300, without_room=0.04)
    world = replace(world, serial=0.6)
    yield Row("lags: of the response, serial noise", world, fit, told[:1], 60, without_room=1)


def textbook():
    """Each has its caveat, or else enough units to do without it."""
    told = [size(coefficient("z")).unless(say.TOO_OFTEN)]
    first = rs.Cluster("g", "CR1")
    for label, world, kind in (
        ("HC1, 30 rows", World(rows=30, noise="uneven"), "HC1"),
        ("HC1, 150 rows", World(rows=150, noise="uneven"), "HC1"),
        ("CR1, 20 uneven clusters", replace(CLUSTERED, skew=1), first),
        ("CR1, 150 clusters", replace(CLUSTERED, rows=750, size=5), first),
        ("two-way CR1", replace(CLUSTERED, noise="two-way"), rs.Cluster(["g", "year"], "CR1")),
        ("Newey-West, persistent", World(noise="serial", persistence=0.9), rs.HAC(4)),
        ("Newey-West, 2,000 rows", World(rows=2000, noise="serial"), rs.HAC(12)),
    ):
        fit = linear("x + z", 1, cov_type=kind)
        yield Row(f"textbook: {label}", world, fit, told, 200, named=True, without_room=0.1)
    fit = glm("poisson", "x + z", 1, cov_type="HC3")
    world = World("count", 300, noise="uneven")
    yield Row("textbook: HC3, long-tailed counts", world, fit, told, 200, named=True)


DEPENDENT = [*clusters(), *uneven_rows(), *counts(), *series(), *lags(), *textbook()]
