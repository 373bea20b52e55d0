"""Time every model and rule at a usual size, and at ten times the rows, columns or groups.

Usage: python benchmarks/sweep.py [model ...]

A time is marked * if it grew faster than its job, and ! if it is over ten times its peer's.
"""

import signal
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from speed import in_r, numeric

import ridgestats as rs
from ridgestats.core.tuning.rules import NAMED_RULES

# Each size's rows, columns and groups, and the growth that its job needs.
SIZES = {
    "usual": (500, 20, 25, 1),
    "rows": (5000, 20, 25, 10),
    "columns": (500, 200, 25, 100),
    "groups": (5000, 20, 250, 10),
}
RULES = {name: name for name in NAMED_RULES if name != "auto"} | {"PerTerm": rs.PerTerm()}
# A step is given up after so many seconds.
LIMIT = 60
FOLDS = 3
# No shorter time is marked.
NOTICED = 1.0
POSITIVE = {"bounds": {"A": (0, None)}}
SURVIVAL = "Surv(time, event)"


def glm(family, **options):
    return partial(rs.ridge_glm, family=family, **options)


def glmnet(family, alpha=0, more=""):
    y = "survival::Surv(abs(y), y > 0)" if family == "cox" else "y"
    return "glmnet", f"cv.glmnet(x[, -1], {y}, family = '{family}', alpha = {alpha}{more})"


def lme4(call, more=""):
    return "lme4", f"{call}(y ~ x[, -1] + (1 | g), data.frame(g = x[, 1]){more})"


LOWER = ", lower.limits = rep(c(0, -Inf), each = (ncol(x) - 1) / 2)"
# Each model's function, left side, further terms, and peer in R.
MODELS = {
    "linear": (rs.ridge, "y", "", glmnet("gaussian")),
    "HC3": (partial(rs.ridge, cov_type="HC3"), "y", "", glmnet("gaussian")),
    "clusters": (partial(rs.ridge, cov_type=rs.Cluster("g")), "y", "", glmnet("gaussian")),
    "series": (partial(rs.ridge, cov_type=rs.HAC()), "y", "+ lag(y)", glmnet("gaussian")),
    "factor": (rs.ridge, "y", "+ C(g)", None),
    "splines": (rs.ridge, "y", "+ s(u) + ns(v, 4)", None),
    "responses": (rs.ridge, "cbind(y, time, count)", "", None),
    "imputed": (partial(rs.ridge, missing=rs.Impute()), "y", "+ gappy", None),
    "logistic": (glm("binomial"), "event", "", glmnet("binomial")),
    "Poisson": (glm("poisson"), "count", "", glmnet("poisson")),
    "negbin": (glm("negativebinomial"), "count", "", glmnet("poisson")),
    "gamma": (glm("gamma"), "time", "", None),
    "classes": (glm("multinomial"), "kind", "", glmnet("multinomial")),
    "Cox": (rs.ridge_cox, SURVIVAL, "", glmnet("cox")),
    "lasso": (rs.lasso, "y", "", glmnet("gaussian", 1)),
    "net": (partial(rs.lasso, l1_share=0.5), "y", "", glmnet("gaussian", 0.5)),
    "logistic-lasso": (partial(rs.lasso, family="binomial"), "event", "", glmnet("binomial", 1)),
    "bounded": (partial(rs.ridge, **POSITIVE), "y", "", glmnet("gaussian", 0, LOWER)),
    "bounded-logistic": (glm("binomial", **POSITIVE), "event", "", glmnet("binomial", 0, LOWER)),
    "bounded-Cox": (partial(rs.ridge_cox, **POSITIVE), SURVIVAL, "", glmnet("cox", 0, LOWER)),
    "mixed": (rs.ridge, "y", "+ (1 | g)", lme4("lmer")),
    "slopes": (rs.ridge, "y", "+ u + (u | g)", None),
    "mixed-logistic": (
        glm("binomial"),
        "event",
        "+ (1 | g)",
        lme4("glmer", ", binomial, nAGQ = 0"),
    ),
    "mixed-Cox": (rs.ridge_cox, SURVIVAL, "+ (1 | g)", None),
    "iterative": (partial(rs.ridge, solver="iterative"), "y", "", glmnet("gaussian")),
    "iterative-logistic": (glm("binomial", solver="iterative"), "event", "", glmnet("binomial")),
}


def sample(rows, columns, groups):
    """Two blocks of columns, some groups, and a response of each kind."""
    rng = np.random.default_rng(1)
    x, y, _ = numeric(rows, columns)
    g = np.arange(rows) % groups
    y += 0.5 * rng.normal(size=groups)[g]
    death, end = rng.exponential([np.exp(-y / 2), np.ones(rows)])
    u, v = rng.normal(size=(2, rows))
    return {
        "A": x[:, : columns // 2],
        "B": x[:, columns // 2 :],
        "g": g,
        "u": u,
        "v": v,
        "gappy": np.where(rng.random(rows) < 0.1, np.nan, u + x[:, 0]),
        "y": y,
        "time": np.minimum(death, end),
        "event": death < end,
        "count": rng.poisson(np.exp(y / 3)),
        "kind": np.digitize(y, [-0.5, 0.5]),
    }


def give_up(*_):
    raise TimeoutError


def seconds_of(work):
    """The time of some work: infinite past the LIMIT, or None if it is refused."""
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(LIMIT)
    start = time.perf_counter()
    try:
        work()
    except rs.RidgeError:
        return None
    except TimeoutError:
        return np.inf
    finally:
        signal.alarm(0)
    return time.perf_counter() - start


def times_of(fitter):
    """The seconds of the default fit, of each step that follows it, and of each other rule."""
    fits = []
    times = {"fit": seconds_of(lambda: fits.append(fitter()))}
    with tempfile.TemporaryDirectory() as folder:
        for fit in fits:
            times["summary"] = seconds_of(lambda fit=fit: str(fit.summary()))
            times["validate"] = seconds_of(lambda fit=fit: str(fit.validate(FOLDS)))
            times["save"] = seconds_of(partial(fit.save, Path(folder) / "fit"))
    return times | {name: seconds_of(partial(fitter, lam)) for name, lam in RULES.items()}


def peer_seconds(peer, left, data):
    """The seconds of a tuned fit in R. A survival time's sign says whether it is an event."""
    y = np.where(data["event"], data["time"], -data["time"]) if left == SURVIVAL else data[left]
    found = in_r(*peer, "0", np.column_stack([data[name] for name in "gAB"]), y)
    return None if found is None else found[0]


def cell(step, size, times, usual):
    """A step's time at a size, with its marks."""
    seconds = times.get(step)
    if seconds is None:
        return ""
    marks = ""
    if seconds > NOTICED:
        fits = FOLDS if step == "validate" else 1
        if seconds > 1.5 * SIZES[size][-1] * (usual.get(step) or np.inf):
            marks += "*"
        if seconds > 10 * fits * (times.get("peer") or np.inf):
            marks += "!"
    return f"{seconds:.3f}{marks:2}"


def sweep(name):
    function, left, terms, peer = MODELS[name]
    formula = f"{left} ~ A + B {terms}"
    has_groups = "g)" in terms or name == "clusters"
    by_size = {}
    for size, (*shape, _) in SIZES.items():
        if size != "groups" or has_groups:
            data = sample(*shape)
            fitter = partial(function, formula, data)
            if size == "usual":
                fitter()  # The first fit imports what it needs.
            by_size[size] = times_of(fitter)
            by_size[size]["peer"] = peer and peer_seconds(peer, left, data)
    print(f"\n{name:20}" + "".join(f"{size:>8}  " for size in by_size))
    for step in by_size["usual"]:
        cells = [cell(step, size, times, by_size["usual"]) for size, times in by_size.items()]
        if any(cells):
            print(f"  {step:18}" + "".join(f"{text:>10}" for text in cells), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for model in sys.argv[1:] or MODELS:
        sweep(model)
