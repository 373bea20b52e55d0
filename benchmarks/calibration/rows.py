"""Rows for particular statements, and for the worlds in which each is hardest."""

from dataclasses import replace
from functools import partial

import ridgestats as rs
from benchmarks.calibration import statements as say
from benchmarks.calibration.models import (
    MODELS,
    among_many,
    bounded,
    cox,
    gamma,
    glm,
    kinship,
    linear,
    logistic,
    poisson,
)
from benchmarks.calibration.statements import coefficient, coverage, power, size, term
from benchmarks.calibration.study import Row
from benchmarks.calibration.worlds import Autoregression, Lines, World

FULL = {"coding": "full", "standardize": False}
CLUSTER = rs.Cluster("g")
KINDS = {name: MODELS[name] for name in ("linear", "logistic", "poisson", "multinomial", "cox")}


def intervals():
    """Of coefficients and of new rows, at the default `lam`."""
    worlds = {
        "100 x 20, weak": World(rows=100, columns=20, signal=0.33),
        "100 x 20, strong": World(rows=100, columns=20, signal=2),
        "100 x 20, sparse": World(rows=100, columns=20, signal=1, sparse=True),
        "22 x 20": World(rows=22, columns=20, signal=2),
        "50 x 100": World(rows=50, columns=100, signal=2),
        "50 x 100, sparse": World(rows=50, columns=100, signal=3, sparse=True),
        "30 x 300": World(rows=30, columns=300, signal=3),
    }
    of_terms = [coverage(say.coefficients), coverage(say.largest), coverage(say.new_mean)]
    for name, world in worlds.items():
        world = replace(world, slope=0)
        for kind, caveat in (
            ("bayes", say.ROUGH),
            ("integrated", say.ROUGH),
            ("sampling", say.BIASED),
        ):
            told = [own.unless(caveat) for own in [*of_terms, coverage(say.new_row)]]
            if kind == "bayes":
                told += [coverage(say.effect), coverage(say.conformal, 0.9)]
            yield Row(f"intervals: {name}, {kind}", world, linear("X", cov_type=kind), told, 100)
    robust = {"uneven": "HC3", "clustered": rs.Cluster("g", "CR3"), "serial": rs.HAC(10)}
    for noise, kind in robust.items():
        world = World(rows=300, slope=0, noise=noise)
        told = [coverage(say.effect).unless(say.TOO_OFTEN), coverage(say.conformal, 0.9)]
        told.append(coverage(say.coefficients).unless(say.BIASED))
        yield Row(f"intervals: {noise}, robust", world, linear("X", cov_type=kind), told, 300)
    told = [coverage(own).unless(say.SERIAL) for own in (say.slope, say.new_mean)]
    world = World(rows=300, noise="serial", signal=3)
    yield Row("intervals: serial, taken as independent", world, linear("x + X", 0), told, 200)
    for name in ("logistic", "poisson", "cox"):
        fitter, outcome = MODELS[name]
        told = [coverage(say.slope), *of_terms[: 2 if name == "cox" else 3]]
        told[1:] = [own.unless(say.ROUGH) for own in told[1:]]
        yield Row(f"intervals: {name}", World(outcome), fitter("x + X", unpenalized="x"), told, 200)


def blocks():
    """The variance test, beside Wald's. It chooses its own penalties, so `lam` hardly matters."""
    told = [size(term("B")), power(term("X"), 0.5), power(term("X", test="wald"))]
    wide = World(rows=80, columns=120, block=120, slope=0, signal=1)
    for name, (fitter, outcome) in KINDS.items():
        world = replace(wide, outcome=outcome, signal=1 if name == "linear" else 1.5)
        world = world if name in ("linear", "cox") else replace(world, columns=40, block=40)
        yield Row(f"blocks: {name}, wide", world, fitter("X + B", 300), told, 100)
        world = World(outcome, slope=1, overlap=0.7)
        fit = fitter("x + X + B", 50)
        yield Row(f"blocks: {name}, beside a correlate", world, fit, told, 100)
    for name, fitter, outcome in (
        ("gamma", gamma, "gamma"),
        ("negative binomial", partial(glm, "negativebinomial"), "spread"),
        ("negative binomial, of Poisson counts", partial(glm, "negativebinomial"), "count"),
    ):
        world = World(outcome, columns=20, block=20)
        yield Row(f"blocks: {name}", world, fitter("x + X + B", 100), told, 150)
    yield Row("blocks: 25 rows", World(rows=25, signal=1.5), linear("X + B", "reml"), told)
    told = [size(term(name, "anova")) for name in ("B", "z:f")] + [power(term("f", "anova"), 0.5)]
    yield Row("blocks: anova", World(factor=0.5), linear("x + B + z * f", 100, **FULL), told, 200)
    told = [size(term("s(z)")), power(term("s(t)"), 0.5)]
    fit = linear("x + X + s(z) + s(t)", rs.PerTerm())
    yield Row("blocks: smooths", World(curve=0.3), fit, told, 300)


def shrinkage():
    """`z` and `B` are correlated with a strong `x`, which 60 columns of noise get shrunk."""
    world = World(rows=100, columns=60, signal=0, slope=3, overlap=0.7)
    tests = [coefficient("z"), term("B", test="wald"), say.joint("B"), say.margin("z")]
    told = [size(own).unless(say.TAKES_UP) for own in tests] + [size(term("B"))]
    yield Row("shrinkage: one lam", world, linear("x + z + X + B", "reml"), told, 200)
    fit = linear("x + z + X + B", "reml", unpenalized="x")
    yield Row("shrinkage: x unpenalised", world, fit, [*map(size, tests), size(term("B"))], 200)
    told = [size(term("B")).unless(say.TAKES_UP)]
    yield Row("shrinkage: x within a block", world, linear("cbind(x, X) + B", "reml"), told, 200)


def clusters():
    """A null treatment by cluster, beside a penalised level for each of 50 clusters."""
    world = World(rows=500, size=10, noise="clustered", shared=2, signal=0)
    told = [size(coefficient("z"))]
    fit = linear("z + C(g)", cov_type=CLUSTER)
    yield Row("clusters: default coding", world, fit, told, 300)
    fit = linear("z + C(g)", 2, cov_type=CLUSTER, unpenalized="z", coding="full")
    told_here = [size(say.bounded_effect("z", 0.1))]
    yield Row("clusters: effect", replace(world, shared=0), fit, told_here, 300)
    yield Row("clusters: effect, shared noise", world, fit, told_here, 300)
    fit = linear("z + C(g)", 2, cov_type=rs.Cluster(["g", "year"]), unpenalized="z", coding="full")
    told_here = [own.unless("can be far too small") for own in told_here]
    yield Row("clusters: effect, two-way", replace(world, shared=0), fit, told_here, 100)
    for name, (fitter, outcome) in KINDS.items():
        own = replace(world, outcome=outcome, shared=2 if name == "linear" else 0.7)
        fit = fitter("z + C(g)", 2, cov_type=CLUSTER, unpenalized="z", **FULL)
        yield Row(f"clusters: {name}, random intercept", own, fit, told, 300)


def large_samples():
    """Robust errors with just enough units to lose their caveat."""
    told = [size(coefficient("z")), coverage(say.slope)]
    for name, (fitter, outcome) in KINDS.items():
        fit = partial(fitter, "x + z", 1)
        told_here = told[:1] if name != "linear" else told
        rows = 130 if name in ("multinomial", "cox") else 62
        world = World(outcome, 2000 if name == "poisson" else rows, noise="uneven", signal=0)
        yield Row(f"robust: {name}, HC1", world, fit(cov_type="HC1"), told_here)
        world = World(outcome, 5 * rows, noise="clustered", signal=0, shared=0.7)
        yield Row(f"robust: {name}, clusters", world, fit(cov_type=CLUSTER), told_here)
    fit = glm("poisson", "x + z", 1, cov_type="HC3")
    few = [size(coefficient("z")).unless(say.TOO_OFTEN)]
    yield Row("robust: 300 long-tailed counts", World("count", 300, noise="uneven"), fit, few)
    world = World(rows=800, noise="serial", signal=0)
    yield Row("robust: HAC", world, linear("x + z", 1, cov_type=rs.HAC(12)), told)
    world = World(rows=3600, size=60, noise="two-way", signal=0)
    yield Row(
        "robust: two-way", world, linear("x + z", 1, cov_type=rs.Cluster(["g", "year"])), told
    )
    world = World(rows=1000, size=4, block=5, noise="clustered", signal=0)
    told = [size(term("B")), size(say.joint("B"))]
    yield Row("robust: joint", world, linear("x + B", 1, cov_type=CLUSTER), told)


def others():
    world = World(rows=100, block=8, slope=0, signal=0)
    told = [size(say.total("B")), size(term("B")), size(coefficient("B[0]"))]
    yield Row("bounds: noise", world, bounded("B", 0), told)
    told = [size(say.margin("z")), size(say.difference("f")), size(say.joint("B"))]
    told.append(size(say.total("B")))
    for name in ("linear", "logistic", "cox"):
        fitter, outcome = MODELS[name]
        yield Row(f"averages: {name}", World(outcome), fitter("x + z + X + B + f"), told, 200)


def held_out():
    """The score of five folds, less that of the fit on 2,000 new rows."""
    rsquared = say.held_out("rsquared", folds=5)
    for name, world, fit, told in (
        ("linear", World(), linear("x + X + B"), rsquared),
        ("noise, wide", World(rows=60, columns=300, slope=0, signal=0), linear("X"), rsquared),
        ("PerTerm", World(curve=0.5), linear("x + X + s(t)", rs.PerTerm()), rsquared),
        ("bounded", World(), bounded("x + X + B"), rsquared),
        ("poisson", World("count", signal=0.3), glm("poisson", "x + X", 20), rsquared),
        ("logistic", World("binary"), logistic("x + X + B"), say.held_out("auc", folds=5)),
        (
            "classes",
            World("class"),
            glm("multinomial", "x + X", 20),
            say.held_out("accuracy", folds=5),
        ),
        ("cox", World("survival"), cox("x + X + B"), say.held_out("concordance", folds=5)),
        (
            "groups",
            World(noise="clustered"),
            linear("x + X + B", rs.CV(5, groups="g")),
            say.held_out("rsquared", folds=5, groups="g"),
        ),
    ):
        yield Row(f"held out: {name}", world, fit, [told], 60)


def score_intervals():
    """Each score's interval, against the fit's score on 20,000 new rows."""
    numbers = "rmse mae rsquared correlation"
    binary = "log_loss brier auc calibration_slope calibration_intercept"
    for name, world, fit, names in (
        ("linear", World(rows=100), linear("x + X + B"), numbers),
        (
            "poisson",
            World("count", signal=0.3, slope=0.3),
            glm("poisson", "x + X", 20),
            f"{numbers} deviance",
        ),
        ("logistic", World("binary", level=-1), logistic("x + X + B", 30), binary),
        ("classes", World("class"), glm("multinomial", "x + X", 20), "log_loss brier accuracy"),
        ("cox", World("survival"), cox("x + X + B", 30), "concordance calibration_slope"),
    ):
        yield Row(f"cohort: {name}", world, fit, say.score_intervals(names, 200), 250)
    narrow = "can be too narrow"
    told = [own.unless(narrow) for own in say.score_intervals(binary, 60)]
    yield Row("cohort: few events", World("binary", level=-2), logistic("x + X", 30), told, 200)
    told = say.score_intervals(numbers, 500, groups="g")
    yield Row("cohort: groups", World(noise="clustered"), linear("x + X", 10), told, 200)
    for name, world, fit, names in (
        ("linear", World(rows=100), linear("x + X + B"), numbers),
        ("logistic", World("binary"), logistic("x + X + B", 30), binary),
    ):
        told = [own.unless(narrow) for own in say.score_intervals(names, folds=5)]
        yield Row(f"score intervals by folds: {name}", world, fit, told, 150)
    told = [coverage(say.calibration_band)]
    yield Row("cohort: calibration curve", World("binary"), logistic("x + X", 30), told, 200)
    told = [say.held_out("correlation", folds=5)]
    yield Row("held out: correlation", World(), linear("x + X + B"), told, 60)
    told = [say.held_out("calibration_intercept", folds=5)]
    yield Row("held out: calibration intercept", World("binary"), logistic("x + X", 30), told, 200)


def prediction_models():
    world, told = World("binary", 400, curve=0.5), [coverage(say.ratio_between).unless(say.ROUGH)]
    yield Row("ratios: a spline", world, logistic("x + X + ns(t, 4)", 5), told, 200)
    filled = "Filling can bias the coefficients"
    told = [size(coefficient("z")).unless(filled)]
    for name, overlap in ("unrelated", 0), ("correlated", 0.7):
        world, fit = World(gaps=0.2, overlap=overlap, slope=1), linear("impute(x) + z + X", 0)
        yield Row(f"impute: beside a term that is {name}", world, fit, told, 300)
    fit, told = linear("impute(x) + z + X", 0), [coverage(say.slope_margin)]
    yield Row("impute: its margin", World(gaps=0.2), fit, told, 300)
    fit, told = linear("lag(impute(x), range(6))", 0), [coverage(say.lasting)]
    yield Row("impute: a lasting margin", Autoregression(share=0, slope=1, gaps=0.2), fit, told)
    told = [say.forecast(1), say.forecast(12)]
    for name, world, fit in (
        ("least squares", Autoregression(), linear("lag(y)", 0)),
        ("the default", Autoregression(), linear("lag(y)")),
        (
            "distributed lags",
            Autoregression(share=0.5, slope=1),
            linear("lag(y) + lag(x, range(6))"),
        ),
        ("a panel", Autoregression(20, 0.7, series=20), linear("lag(y, by=g)")),
    ):
        yield Row(f"forecast: {name}", world, fit, told, 600 if world.series == 1 else 100)
    told = [own.unless("near 1 or above") for own in told]
    yield Row("forecast: a random walk", Autoregression(share=1), linear("lag(y)"), told)
    fit, told = (
        linear("x + X + C(g)", rs.CV(5, groups="g"), coding="full"),
        [coverage(say.conformal_groups, 0.9)],
    )
    yield Row("conformal: folds by group", World(noise="clustered", shared=2), fit, told, 100)


def survival():
    """The test of proportional hazards, the bands, and the scores at a time."""
    plain = World("survival", level=1)
    fifty, strong = replace(plain, columns=50, signal=1), replace(plain, slope=1, signal=1.5)
    tests = [size(say.proportional(name)) for name in ("x", "X", "GLOBAL")]
    tests[1:] = [own.unless("twice the stated rate", 0.13) for own in tests[1:]]
    bands = [coverage(say.survival_band), coverage(say.hazards_band)]
    rough = [own.unless(say.ROUGH) for own in bands]

    def late(lam, **options):
        return lambda data: rs.ridge_cox(
            "Surv(start, time, event) ~ x + z + X", data, lam, **options
        )

    for name, world, fit, told in (
        ("unpenalised", plain, cox("x + X", 0), tests + bands),
        ("ample events", replace(plain, rows=520), cox("x + X", 0), tests),
        ("lam of 10", strong, cox("x + X", 10), tests + rough),
        ("REML", strong, cox("x + X", "reml"), tests + rough),
        ("200 x 50", fifty, cox("x + X", "reml"), tests + rough),
        ("1,000 x 50", replace(fifty, rows=1000), cox("x + X", "reml"), tests + rough),
        ("wide", replace(fifty, rows=80, columns=200), cox("x + X", "reml"), tests + rough),
        ("40 rows", replace(plain, rows=40, columns=1), cox("x + X", "reml"), tests + rough),
        ("PerTerm", strong, cox("x + X + B", rs.PerTerm()), [*tests, *rough, size(term("B"))]),
        ("Breslow", plain, cox("x + X", 1, ties="breslow"), tests + bands),
        ("late entry", replace(plain, late=True), late(1), [*tests, *bands, coverage(say.slope)]),
    ):
        yield Row(f"survival: {name}", world, fit, told, 300)
    told = [own.unless(say.TOO_OFTEN) for own in tests] + rough
    yield Row("survival: too large a lam", strong, cox("x + X", 1000), told, 200)
    world = replace(plain, rows=400, columns=2, noise="clustered", shared=0.5, late=True)
    told = [size(coefficient("z")).unless(say.TOO_OFTEN), *told[:3]]
    yield Row("survival: clusters of spells", world, late(1, cov_type=CLUSTER), told, 300)
    world = replace(plain, rows=520, weights="sampling")
    fit = cox("x + X", 0, weights="w", cov_type="HC1")
    told = [own.unless("sampling weights they can reject too often") for own in tests]
    yield Row("survival: sampling weights", world, fit, told, 1800)  # x's size is near the limit.
    told = [power(say.proportional("z"), 0.5)]
    yield Row("survival: a drift", replace(plain, drift=0.7), cox("x + z + X", "reml"), told, 100)
    world, fit = World("survival"), cox("x + X", 30)
    names = "brier_0.5 auc_0.5 observed_expected_0.5"
    told = [*say.score_intervals(names, 200, times=0.5), coverage(say.survival_calibration)]
    yield Row("survival: a cohort at a time", world, fit, told, 250)
    told = [say.held_out(name, folds=5, times=0.5) for name in names.split()]
    yield Row("survival: held out at a time", world, fit, told, 100)


def random_terms():
    """`f` is the group, and z a treatment that half of the groups get."""
    world = World(rows=240, size=6, factor=0.8, nested=True, treats_half=True, columns=5)
    few, terms = replace(world, rows=60, size=10), "x + z + X + (1 | f)"
    tests = [size(coefficient("z")), coverage(say.slope)]
    of_groups = [coverage(say.group_sd), coverage(say.group_effects).unless("can be too narrow")]
    of_rows = [coverage(own) for own in (say.noise_sd, say.new_row, say.new_group, say.intraclass)]
    free = {"unpenalized": ["x", "z"]}
    for name, own, fit in (
        ("3 of 6 groups", few, linear(terms, 0)),
        ("3 of 6 groups, under a penalty", few, linear(terms, **free)),
        ("40 groups", world, linear(terms, **free)),
        ("wide", replace(world, rows=180, columns=300), linear(terms, **free)),
        ("clusters", replace(world, rows=600), linear(terms, cov_type=CLUSTER, **free)),
    ):
        yield Row(f"random: {name}", own, fit, tests + of_groups + of_rows, 300)
    for name, fit in (
        ("PerTerm", linear(f"{terms} + B", rs.PerTerm(), **free)),
        ("a null slope", linear("x + z + X + (1 + x || f)", **free)),
    ):
        yield Row(f"random: icc beside {name}", world, fit, [coverage(say.intraclass)], 200)
    told = [size(term("B")), size(say.joint("B")), size(say.margin("z"))]
    yield Row("random: joint tests", replace(few, block=3), linear(f"{terms} + B", 0), told, 300)
    told = [own.unless(say.TOO_OFTEN) for own in tests] + of_groups
    for name in ("logistic", "poisson", "cox"):
        fitter, outcome = MODELS[name]
        for label, own in (
            ("40 groups", replace(world, rows=400, size=10)),
            ("3 of 6 groups", replace(few, rows=180, size=30)),
        ):
            fit = fitter(terms, 10, **free)
            here = told + [coverage(say.intraclass)] * (name == "logistic")
            yield Row(f"random: {name}, {label}", replace(own, outcome=outcome), fit, here, 150)
    told = [coverage(say.heritability)]
    for share in (0.2, 0.5, 0.8):
        for name, fit in ("kinship", kinship), ("markers", linear("X", "reml", standardize=False)):
            yield Row(f"heritability: {name}, {share}", Lines(200, share), fit, told, 200)


def iterative():
    """Its scale and degrees of freedom come from probes."""
    told = [size(say.total("B")), size(say.joint("B"))]
    for name, fitter, world, lam in (
        ("linear", linear, World(columns=80), "auto"),
        ("linear, wide", linear, World(rows=100, columns=200), "auto"),
        ("logistic", logistic, World("binary", columns=80), 100),
        ("poisson", partial(glm, "poisson"), World("count", columns=80, signal=0.4), 100),
    ):
        fit = fitter("x + X + B", lam, unpenalized=["x", "B"], solver="iterative")
        yield Row(f"iterative: {name}", replace(world, block=3), fit, told, 300)
    fit, told = linear("x + X", solver="iterative"), [say.held_out("rsquared", folds=5)]
    yield Row("iterative: held out", World(columns=80), fit, told, 60)


def bounded_likelihoods():
    """The bounds are true, and hold about half of B at 0."""
    signs, tests = (
        {"B": (0, None)},
        [coefficient("B[0]"), say.total("B"), term("B"), say.margin("z")],
    )
    for name in ("logistic", "poisson", "cox"):
        fitter, outcome = MODELS[name]
        world, told = World(outcome, block=8), [*map(size, tests), coverage(say.slope)]
        curve = coverage(say.survival_band if name == "cox" else say.new_mean)
        told.append(curve.unless(f"{say.ROUGH}|understate the uncertainty"))
        for lam in (0, 30):
            fit = fitter("x + z + X + B", lam, bounds=signs, unpenalized="x")
            own = world if lam else replace(world, rows=600)
            yield Row(f"signs: {name}, lam of {lam}", own, fit, told, 250)
        world = World(outcome, 1500, block=3, noise="clustered", signal=0, shared=0.7)
        fit = fitter("x + z + B", 1, bounds=signs, cov_type=CLUSTER)
        robust = [size(own).unless(say.TOO_OFTEN) for own in (coefficient("z"), term("B"))]
        yield Row(f"signs: {name}, clusters", world, fit, robust, 300)
    fit, told = logistic("x + z", 1, bounds={"z": (0.1, None)}), [size(say.margin("z"))]
    yield Row("signs: a bound that is not 0", World("binary", signal=0), fit, told, 300)
    fit, told = logistic("x + X + B", 20, bounds=signs), [say.held_out("auc", folds=5)]
    yield Row("signs: held out", World("binary"), fit, told, 60)


def classes():
    tests = [say.margin("z"), say.difference("f"), say.between_classes("z")]
    tests += [say.between_classes("z", "t"), term("z:f", "anova", test="wald"), term("z", "anova")]
    ranges = [coverage(own) for own in (say.class_margins, say.class_means, say.class_shares)]
    ranges.append(coverage(say.class_predictors))
    for name, rows, lam, options in (
        ("unpenalised", 800, 0, {}),
        ("the default", 200, "loo", {}),
        ("HC1", 1500, 10, {"cov_type": "HC1"}),
    ):
        told = [size(own).unless(say.TOGETHER) for own in tests]
        told += [own.unless(say.ROUGH) if lam else own for own in ranges]
        fit = glm("multinomial", "x + t + X + z * f", lam, **options)
        yield Row(f"classes: {name}", World("class", rows, columns=4), fit, told, 200)


def curves_and_lags():
    told = [size(term("s(z, 6, by=f)[0]")), power(term("s(t, 6, by=f)[0]"), 0.5)]
    told.append(coverage(say.new_mean).unless(say.ROUGH))
    for name, fitter, outcome in ("linear", linear, "number"), ("poisson", poisson, "count"):
        fit = fitter("x + f + s(t, 6, by=f) + s(z, 6, by=f)", rs.PerTerm(), unpenalized="x + f")
        yield Row(f"by level: {name}", World(outcome, 400, signal=0, curve=0.6), fit, told, 150)
    lags, told = "lag(x, range(6))", [coverage(say.lasting).unless(say.ROUGH)]
    for name, lam in ("least squares", 0), ("the default", "auto"):
        yield Row(f"lasting: {name}", Autoregression(share=0, slope=1), linear(lags, lam), told)
    for name, fit, caveat in (
        ("least squares", linear("x + X", 0), ""),
        ("the default", linear("x + X"), say.ROUGH),
        ("beside bounds", bounded("x + X + B"), say.ROUGH),
    ):
        yield Row(
            f"contributions: {name}", World(), fit, [coverage(say.contribution).unless(caveat)]
        )
    fit, told = linear(lags, cov_type=rs.HAC(12)), [size(say.margin("x")).unless(say.TOO_OFTEN)]
    yield Row("lasting: serial noise", Autoregression(800, 0.6), fit, told, 300)


def responses():
    told = [size(coefficient("z")), size(term("B")), coverage(say.slope)]
    told += [coverage(own).unless(say.ROUGH) for own in (say.coefficients, say.new_mean)]
    for name, lam, count, options in (
        ("own rows", "auto", 3, {"gaps": 0.3, "missing": "each"}),
        ("shared ratios", rs.PerTerm(), 40, {}),
    ):
        fit = among_many("x + z + X + B", lam, count, unpenalized="x + z", **options)
        yield Row(f"responses: {name}", World(), fit, told, 300)
        scores = [say.held_out("rsquared", folds=5)]
        yield Row(f"responses: {name}, held out", World(), fit, scores, 60)
    fit = partial(rs.ridge, "cbind(other, y) ~ x + X")
    told = [coverage(say.score_beside_gaps, 0.92)]
    yield Row("responses: a cohort with gaps", World(), fit, told, 250)


NAMED = [
    *intervals(),
    *blocks(),
    *shrinkage(),
    *clusters(),
    *large_samples(),
    *others(),
    *held_out(),
    *score_intervals(),
    *prediction_models(),
    *survival(),
    *random_terms(),
    *iterative(),
    *bounded_likelihoods(),
    *classes(),
    *curves_and_lags(),
    *responses(),
]
