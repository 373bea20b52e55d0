"""Check that every model gives the numbers and the summary that an earlier commit gave.

python -m benchmarks.same_numbers COMMIT
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import ridgestats as rs
from benchmarks.timing import checked_out
from tests.stored import make_stored

# A difference is measured against the largest value of its view.
ALLOWED = 1e-8
ROOT = Path(__file__).parents[1]
RESPONSES = {
    "linear": (rs.ridge, "y"),
    "logistic": (partial(rs.ridge_glm, family="binomial"), "I(y > 3)"),
    "counts": (partial(rs.ridge_glm, family="poisson"), "round(y * y)"),
    "cox": (rs.ridge_cox, "Surv(y, k > 0)"),
}
# The stored kinds mostly have a given lam. These choose it.
SETTINGS = {
    "default": ("x + ns(z, 3) + g", {}),
    "folds": ("x + z + g", {"lam": rs.CV(3)}),
    "clusters": ("x + z + g", {"cov_type": rs.Cluster("block")}),
    "random": ("x + z + (1 | block)", {}),
    "random slopes": ("x + z + (x || block) + (1 | g)", {}),
    "iterative": ("x + z + g", {"solver": "iterative"}),
}


def makers():
    data = make_stored.data().assign(block=np.arange(60) // 5)
    found = {kind: partial(make_stored.fit_of, kind) for kind in make_stored.KINDS}
    for model, (fitter, left) in RESPONSES.items():
        for name, (right, options) in SETTINGS.items():
            if (model, name) != ("cox", "iterative"):
                found[f"{model}, {name}"] = partial(fitter, f"{left} ~ {right}", data, **options)
    return found | make_stored.MORE_KINDS


def outputs():
    warnings.simplefilter("ignore", rs.RidgeWarning)
    fits = {name: make() for name, make in makers().items()}
    return {
        name: make_stored.views(fit) | {"table": str(fit.summary())} for name, fit in fits.items()
    }


def outputs_at(commit):
    with checked_out(commit) as folder, tempfile.NamedTemporaryFile("r") as record:
        # -P keeps the working directory, and so the present package, off the path.
        command = [sys.executable, "-P", "-m", "benchmarks.same_numbers", "--record", record.name]
        path = os.pathsep.join([folder, str(ROOT)])
        subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)
        return json.load(record)


def difference(now, before):
    if isinstance(now, str) or np.shape(now) != np.shape(before):
        return 0.0 if now == before else np.inf
    now, before = np.array(now), np.array(before)
    is_finite = np.isfinite(before)
    if not np.array_equal(now[~is_finite], before[~is_finite], equal_nan=True):
        return np.inf
    size = np.abs(before[is_finite]).max(initial=0) or 1
    missed = np.abs(now[is_finite] - before[is_finite])
    return np.nan_to_num(missed, nan=np.inf).max(initial=0) / size


def compare(commit):
    present, earlier = outputs(), outputs_at(commit)
    count, changed = 0, 0
    for name, views in earlier.items():
        for view, before in views.items():
            size = difference(present[name].get(view), before)
            count += 1
            if size > ALLOWED:
                changed += 1
                print(f"{name}: {view} differs by {size:.1g}")
    print(f"{changed} of {count} views of {len(earlier)} fits differ from {commit}.")
    return changed


if __name__ == "__main__":
    if sys.argv[1] == "--record":
        Path(sys.argv[2]).write_text(json.dumps(outputs()))
    else:
        sys.exit(bool(compare(sys.argv[1])))
