"""Passes that share their slices among threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import ridgestats as rs
from ridgestats import threads
from ridgestats.core.rows.blocks import Matrix
from tests.oracle import Dense, close, design, sample, with_extras

DATA = with_extras(sample(400, 4))


@pytest.fixture
def workers(tall_route, monkeypatch):
    """The threads that take cross-products."""
    seen, gram = set(), Matrix.gram
    monkeypatch.setattr(Matrix, "gram", lambda self: seen.add(threading.get_ident()) or gram(self))
    return seen


def blas_threads():
    return [library["num_threads"] for library in threadpool_info()]


@pytest.mark.parametrize("lam", ["gcv", "loo", "cv"])
def test_the_number_of_threads_changes_no_digit(lam, workers, monkeypatch):
    found = []
    for count in (1, 2, 5):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        fit = rs.ridge("y ~ x0 + x1 + x2 + x3", DATA, lam, weights="w", cov_type="HC3")
        found.append((fit.lam, *fit.params, *fit.bse))
    assert found[0] == found[1] == found[2] and len(workers) > 1
    close(fit.params, Dense(design(DATA), DATA.y, fit.lam, DATA.w).params)


def test_it_keeps_to_the_limit_on_blas_and_restores_it(workers):
    with threadpool_limits(1):
        rs.ridge("y ~ x0", DATA, 1)
    assert workers == {threading.get_ident()}
    with threadpool_limits(2):
        before = blas_threads()
        rs.ridge("y ~ x0", DATA, 1)
        with pytest.raises(ZeroDivisionError):
            threads.map_reduce(lambda at: 1 / at, max, range(-9, 9), threaded=True)
        assert blas_threads() == before


def test_a_fit_on_another_thread_starts_none(workers):
    with threadpool_limits(2), ThreadPoolExecutor(1) as pool:
        pool.submit(rs.ridge, "y ~ x0", DATA, 1).result()
        assert workers == {pool.submit(threading.get_ident).result()}


def test_a_fit_leaves_threads_to_only_one_blas_and_gives_the_rest_back(monkeypatch):
    def limits():
        return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]

    seen, svd = [], np.linalg.svd
    monkeypatch.setattr(np.linalg, "svd", lambda *a, **k: seen.append(limits()) or svd(*a, **k))
    before = limits()
    rs.ridge("y ~ x", {"x": np.arange(10_000), "y": np.sin(np.arange(10_000))}, 1)
    *others, most = sorted(seen[0])
    assert (most, others) == (max(before), [1] * len(others))
    assert limits() == before
