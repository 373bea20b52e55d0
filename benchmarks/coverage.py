"""How often each kind of 95% interval holds the truth, with lam chosen by the default rule.

Usage: python benchmarks/coverage.py [replications [noise ...]].
Prints the table in docs/coverage.md, or its settings with those kinds of noise.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The settings run side by side.

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import ridgestats as rs

# Rows, columns, truth, R-squared, noise.
SETTINGS = [
    (100, 20, "dense", 0.1, "even"),
    (100, 20, "dense", 0.8, "even"),
    (100, 20, "sparse", 0.1, "even"),
    (100, 20, "sparse", 0.5, "even"),
    (100, 20, "dense", 0.5, "uneven"),
    (200, 20, "dense", 0.5, "clustered"),
    (50, 100, "dense", 0.1, "even"),
    (50, 100, "dense", 0.8, "even"),
    (50, 100, "sparse", 0.5, "even"),
    (50, 100, "sparse", 0.9, "even"),
    (50, 100, "dense", 0.5, "uneven"),
    (60, 100, "dense", 0.5, "clustered"),
    (22, 20, "dense", 0.8, "even"),
    (30, 300, "dense", 0.9, "even"),
    (300, 10, "dense", 0.5, "autocorrelated"),
]
CLUSTER_ROWS, NEW_ROWS, WATCHED = 4, 40, 4
SERIAL_CORRELATION, LAGS = 0.6, 10


def in_time(draws):
    """Each row follows the last, with variance 1 throughout."""
    fresh = np.sqrt(1 - SERIAL_CORRELATION**2)
    return lfilter([1], [1, -SERIAL_CORRELATION], np.concatenate([draws[:1], fresh * draws[1:]]), 0)


def draw_columns(rng, n, p, noise):
    """Neighbouring columns correlate at 0.8; rows are related as their noise is."""
    x = rng.normal(size=(n, p))
    if noise == "autocorrelated":
        x = in_time(x)
    if noise == "clustered":
        x = (x + np.repeat(rng.normal(size=(n // CLUSTER_ROWS, p)), CLUSTER_ROWS, axis=0)) / 2**0.5
    return x @ np.linalg.cholesky(0.8 ** np.abs(np.subtract.outer(*2 * [np.arange(p)]))).T


def draw_noise(rng, x, noise):
    errors = rng.normal(size=len(x))
    if noise == "autocorrelated":
        return in_time(errors)
    if noise == "clustered":
        return (errors + np.repeat(rng.normal(size=len(x) // CLUSTER_ROWS), CLUSTER_ROWS)) / 2**0.5
    return errors * np.sqrt(0.2 + 0.8 * x[:, 0] ** 2) if noise == "uneven" else errors


def replicate(rng, x, truth, noise, watched):
    """Each kind of interval's ends and the values they should hold; NaN ends are a refusal."""
    n, p = x.shape
    names = [f"x{j}" for j in range(p)]
    data = pd.DataFrame(x, columns=names).assign(y=x @ truth + draw_noise(rng, x, noise))
    robust = {
        "even": "sampling",
        "uneven": "HC3",
        "clustered": rs.Cluster(np.arange(n) // CLUSTER_ROWS),
        "autocorrelated": rs.HAC(LAGS),
    }
    fit = rs.ridge("y ~ .", data)
    other = rs.ridge("y ~ .", data, fit.lam, cov_type=robust[noise])
    integrated = rs.ridge("y ~ .", data, fit.lam, cov_type="integrated")
    scaled = truth * x.std(axis=0)

    def effect(j, fitted=other):
        found = fitted.effect(names[j], np.linalg.norm(np.delete(scaled, j)))
        return found.lower, found.upper

    def observation(fitted):
        return fitted.get_prediction(new).summary_frame()[["obs_ci_lower", "obs_ci_upper"]]

    new = draw_columns(rng, NEW_ROWS, p, noise)
    outcomes = new @ truth + draw_noise(rng, new, noise)
    new = pd.DataFrame(new, columns=names)
    effects = np.array([effect(j) for j in watched])
    by_posterior = "posterior" in "".join(other.effect(names[0], 0).notes)
    by_jackknife = {}
    if noise == "clustered":
        cr3 = rs.ridge("y ~ .", data, fit.lam, cov_type=rs.Cluster(robust[noise].groups, "CR3"))
        by_jackknife["effect, CR3"] = np.array([effect(j, cr3) for j in watched]), truth[watched]
    found = {
        "OLS": (other.with_lam(0).conf_int()[1:], truth),
        "bayes": (fit.conf_int()[1:], truth),
        "integrated": (integrated.conf_int()[1:], truth),
        "frequentist": (other.conf_int()[1:], truth),
        "effect": (effects, truth[watched]),
        "effect, posterior sigma": (effects if by_posterior else np.nan * effects, truth[watched]),
        **by_jackknife,
        "new row, model": (observation(fit), outcomes),
        "new row, integrated": (observation(integrated), outcomes),
        "new row, conformal": (other.get_prediction(new).conformal(), outcomes),
    }
    return {kind: np.column_stack(pair) for kind, pair in found.items()}


def study(seed, setting, replications):
    warnings.simplefilter("ignore", rs.RidgeWarning)
    n, p, shape, r_squared, noise = setting
    rng = np.random.default_rng(seed)
    x, truth = draw_columns(rng, n, p, noise), rng.normal(size=p)
    if shape == "sparse":
        truth = np.pad([2.0, 0, -1, 0, 0, 1], (0, p - 6))
    truth *= np.sqrt(r_squared / (1 - r_squared)) / np.std(x @ truth)
    # The hardest cases: the largest coefficient, its neighbours, and the column behind the noise.
    largest = int(np.argmax(np.abs(truth)))
    watched = list(dict.fromkeys([largest, (largest + 1) % p, (largest - 1) % p, 0, 2, 5]))[
        :WATCHED
    ]
    runs = [replicate(rng, x, truth, noise, watched) for _ in range(replications)]
    lines = []
    for kind in runs[0]:
        lower, upper, target = np.array([run[kind] for run in runs]).transpose(2, 0, 1)
        given = ~np.isnan(lower).all(axis=1)
        if not given.any():
            continue
        covered = ((lower <= target) & (target <= upper))[given]
        widths = (upper - lower)[given][
            :, slice(None) if kind.startswith(("effect", "new")) else watched
        ]
        worst = "" if kind.startswith("new") else f"{100 * covered.mean(axis=0).min():.1f}"
        refused = f"{100 * (1 - given.mean()):.0f}"
        if kind == "effect, posterior sigma":
            kind, refused = f"{kind} ({given.sum()} runs)", ""
        title = "" if lines else f"{n} x {p}, {shape}, R² {r_squared}, {noise}"
        lines.append(
            f"| {title} | {kind} | {100 * covered.mean():.1f} | {worst} | {np.median(widths):.2f} "
            f"| {refused} |"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    replications = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print("| Setting | Interval | Mean % | Worst % | Median width | Refused % |")
    print("|---|---|--:|--:|--:|--:|")
    chosen = {at: each for at, each in enumerate(SETTINGS) if each[-1] in (sys.argv[2:] or each)}
    with ProcessPoolExecutor() as pool:
        for table in pool.map(study, chosen, chosen.values(), repeat(replications)):
            print(table, flush=True)
