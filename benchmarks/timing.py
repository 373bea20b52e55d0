"""Time contenders in turns, and beside the same work done by an earlier commit."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np

ROUNDS = 7
# A contender slower than this many seconds is timed once.
SLOW = 4
# Seconds by title and contender: this process's, and the earlier commit's.
TIMES, EARLIER = {}, {}
# In the process that runs the earlier commit, where it leaves its times.
RECORD = os.environ.get("RIDGESTATS_BENCH_RECORD")


def in_turns(contenders):
    """Each contender's median seconds, and its last result."""
    times, results = {name: [] for name in contenders}, {}
    for _ in range(ROUNDS):
        for name, work in contenders.items():
            if not times[name] or times[name][0] < SLOW:
                time.sleep(0.2)  # Lets the last contender's BLAS threads stop spinning.
                start = time.perf_counter()
                with if_offered():
                    results[name] = work()
                    times[name].append(time.perf_counter() - start)
    return {name: float(np.median(found)) for name, found in times.items() if found}, results


def if_offered():
    """An earlier commit may lack what the work needs."""
    return contextlib.suppress(*[Exception] if RECORD else [])


def peak_megabytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def report(title, contenders, unit, outside=None):
    """Print the times, with those of any work `outside` Python, and give the results."""
    times, results = in_turns(contenders)
    TIMES[title], earlier = times, EARLIER.get(title, {})
    if RECORD:
        return results
    heads = f"{'seconds':>9}{'x ' + unit:>24}{'peak MB':>9}{'x earlier' * bool(earlier):>11}"
    print(f"\n{title}\n{'':34}{heads}")
    for name, seconds in (times | (outside or {})).items():
        is_traced = name in times and seconds < SLOW * 3
        memory = f"{peak_megabytes(contenders[name]):.0f}" if is_traced else ""
        ratio = f"{seconds / earlier[name]:.2f}" if name in earlier else ""
        line = f"  {name:32}{seconds:9.3f}{seconds / times[unit]:24.2f}{memory:>9}{ratio:>11}"
        print(line.rstrip(), flush=True)
    return results


@contextlib.contextmanager
def checked_out(commit):
    """A folder that holds the package as it was then."""
    with tempfile.TemporaryDirectory() as folder:
        archive = ["git", "archive", commit, "ridgestats"]
        package = subprocess.check_output(archive, cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x"], input=package, cwd=folder, check=True)
        yield folder


def times_at(commit, case):
    with checked_out(commit) as folder:
        record = Path(folder) / "times.json"
        settings = {"PYTHONPATH": folder, "RIDGESTATS_BENCH_RECORD": str(record)}
        command = [sys.executable, sys.argv[0], case]
        subprocess.run(command, env=os.environ | settings, stdout=subprocess.DEVNULL, check=True)
        return json.loads(record.read_text())


def run(cases):
    parser = argparse.ArgumentParser()
    parser.add_argument("--against", metavar="COMMIT", help="print each time's ratio to its own")
    parser.add_argument("cases", nargs="*", help=", ".join(cases))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.cases or cases:
        if options.against:
            EARLIER.update(times_at(options.against, name))
        with if_offered():
            cases[name]()
    if RECORD:
        Path(RECORD).write_text(json.dumps(TIMES))
