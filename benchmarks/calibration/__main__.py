"""Print each statement's result, and then the table in docs/coverage.md. A miss sets the status."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The rows run side by side.

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

from benchmarks.calibration.pairs import PAIRS
from benchmarks.calibration.rows import NAMED
from benchmarks.calibration.study import study

ROWS = {row.name: row for row in [*PAIRS, *NAMED]}


def lines_of(name, draws):
    """Each statement's name, verdict, mean and printed line."""
    start, findings = time.perf_counter(), study(ROWS[name], draws)
    print(f"{name} ({len(findings[0].values)} draws, {time.perf_counter() - start:.0f} s)")
    for each in findings:
        lacking = f", no number in {each.lacking:.0%}" if 0 < each.lacking < 1 else ""
        width = f"width {each.width:.2f}" if each.width > 0 else ""
        print(
            f"    {each.statement.name:<52}{100 * each.mean:6.1f} ±{100 * each.error:4.1f}  "
            f"{width:<12}{each.verdict}{lacking}"
        )
    sys.stdout.flush()
    return [(each.statement.name.split()[0], each.verdict, each.mean) for each in findings]


def print_totals(results):
    print("\n| Statement | Hold | Their range, % | No number | Named, with a caveat | Miss |")
    print("|---|--:|--:|--:|--:|--:|")
    for kind in dict.fromkeys(kind for kind, _, _ in results):
        counts = Counter(verdict for own, verdict, _ in results if own == kind)
        held = [100 * mean for own, verdict, mean in results if (own, verdict) == (kind, "holds")]
        span = f"{min(held):.1f} to {max(held):.1f}" if held else ""
        others = " | ".join(str(counts[verdict]) for verdict in ("no number", "caveat", "MISSES"))
        print(f"| {kind} | {len(held)} | {span} | {others} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the rows whose names hold one of these")
    parser.add_argument("--draws", type=int, help="in place of each row's own number")
    parser.add_argument("--list", action="store_true", help="print the rows' names")
    given = parser.parse_args()
    names = [name for name in ROWS if any(part in name for part in given.names or [""])]
    if given.list or not names:
        sys.exit("\n".join(names) or "No row has that name. See --list.")
    with ProcessPoolExecutor() as pool:
        results = [line for own in pool.map(lines_of, names, repeat(given.draws)) for line in own]
    print_totals(results)
    sys.exit(any(verdict == "MISSES" for _, verdict, _ in results))
