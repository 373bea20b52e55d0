"""A fit leaves the process as it found it."""

import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ridgestats as rs
from ridgestats import progress
from ridgestats.core.tuning.path import solve_each
from ridgestats.errors import muted
from tests.oracle import close, sample

DATA = sample(30, 2)


def doubled(x):
    return 2 * x


def test_fits_on_threads_leave_the_warning_filters_alone():
    def slope(_):
        return rs.ridge("y ~ doubled(x0)", DATA, 0).params.iloc[1]

    slope(0)
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        close(list(pool.map(slope, range(200))), [np.polyfit(DATA.x0, DATA.y, 1)[0] / 2] * 200)
    assert [
        f for f in warnings.filters if f not in before and f[0] != "always"
    ] == []  # Or pandas'.


def test_no_step_swaps_the_warning_filters(monkeypatch):
    pytest.importorskip("sklearn")

    def work():
        rs.ridge("y ~ doubled(x0)", DATA, 1).predict(DATA)
        for share in (1, 0.5):
            rs.lasso("y ~ x0 + x1", DATA, 1, l1_share=share)

    work()
    callers, enter = [], warnings.catch_warnings.__enter__

    def watched(self):
        callers.append(sys._getframe(1).f_globals["__name__"])
        return enter(self)

    monkeypatch.setattr(warnings.catch_warnings, "__enter__", watched)
    work()
    # pandas does so itself for an instant, when it lists a frame's types.
    assert [name for name in callers if not name.startswith("pandas")] == []


def test_muting_is_for_one_thread():
    with warnings.catch_warnings(record=True, action="always") as caught, muted(UserWarning):
        warnings.warn("mine", stacklevel=1)
        other = threading.Thread(target=warnings.warn, args=["theirs"])
        other.start()
        other.join()
    assert [str(warning.message) for warning in caught] == ["theirs"]


def test_a_users_own_warning_reaches_them():
    def noisy(x):
        warnings.warn("from the user", stacklevel=1)
        return x

    with pytest.warns(UserWarning, match="from the user"):
        rs.ridge("y ~ noisy(x0)", DATA, 1)


def test_long_work_without_steps_shows_a_clock_and_leaves_no_thread(monkeypatch, capsys):
    def slow(*arguments):
        time.sleep(0.1)
        return solve_each(*arguments)

    monkeypatch.setattr("ridgestats.models.pipeline.solve_each", slow)
    monkeypatch.setattr(progress, "PATIENCE", 0.02)
    before = threading.active_count()
    rs.ridge("y ~ x0", DATA, 1)
    assert "fitting" not in capsys.readouterr().err
    rs.ridge("y ~ x0", sample(10_000, 1), 1)
    assert "ridgestats: fitting, 0 s" in capsys.readouterr().err
    assert threading.active_count() == before
