"""Fit 1e8 generated rows in chunks, then Parquet files on a local cluster that loses a worker.

Usage: python benchmarks/beyond_memory.py
"""

import os
import resource
import signal
import sys
import tempfile
import threading
import time

import numpy as np
import pandas as pd

import ridgestats as rs

COLUMNS, CHUNK_ROWS = 20, 200_000
TRUTH = np.linspace(-1, 1, COLUMNS)


def chunk(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((COLUMNS, CHUNK_ROWS)).T
    return (
        pd.DataFrame(x, copy=False)
        .add_prefix("x")
        .assign(y=x @ TRUTH + rng.standard_normal(CHUNK_ROWS))
    )


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def generated():
    for rows in (10**7, 10**8):
        seeds = range(rows // CHUNK_ROWS)
        _, making = timed(lambda seeds=seeds: sum(len(chunk(seed)) for seed in seeds))
        fit, seconds = timed(lambda seeds=seeds: rs.ridge("y ~ .", lambda: map(chunk, seeds)))
        assert np.all(np.abs(fit.params[1:] - TRUTH) < 5 * fit.bse[1:])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            1e6 if sys.platform == "darwin" else 1e3
        )
        print(
            f"{fit.nobs:,} rows: {seconds:.1f} s, {seconds / making:.2f} x generating them; "
            f"peak memory of the process {peak:.0f} MB"
        )


def on_a_cluster():
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    seeds = range(50)
    expected = rs.ridge("y ~ .", lambda: map(chunk, seeds))
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster) as client,
    ):
        for seed in seeds:
            chunk(seed).to_parquet(f"{folder}/part.{seed}.parquet")
        rs.ridge("y ~ .", dd.read_parquet(folder))  # The workers import their libraries.
        fit, seconds = timed(lambda: rs.ridge("y ~ .", dd.read_parquet(folder)))
        np.testing.assert_allclose(fit.params, expected.params, rtol=1e-9)
        print(
            f"{fit.nobs:,} rows of Parquet on 2 worker processes: {seconds:.1f} s, the same answer"
        )

        before = set(client.nthreads())
        threading.Timer(seconds / 2, os.kill, (cluster.workers[0].pid, signal.SIGKILL)).start()
        fit, seconds = timed(lambda: rs.ridge("y ~ .", dd.read_parquet(folder)))
        assert before - set(client.nthreads()), "no worker died"
        np.testing.assert_allclose(fit.params, expected.params, rtol=1e-9)
        print(f"With a worker killed half-way: {seconds:.1f} s, the same answer")


if __name__ == "__main__":
    generated()
    on_a_cluster()
