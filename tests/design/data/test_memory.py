"""Data are fitted where they lie, whatever their type and gaps."""

import pickle
import tracemalloc

import numpy as np
import pytest

import ridgestats as rs
from tests.oracle import Dense, close, design, sample


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def with_gaps(data):
    return data.mask(np.random.default_rng(0).random(data.shape) < 1e-3)


@pytest.mark.skipif(not rs.design.data.frames.COPY_ON_WRITE, reason="pandas 2 needs a copy")
@pytest.mark.parametrize("form", ["gaps", "float32", "int16", "polars"])
def test_tall_data_are_not_copied(form):
    data = (100 * sample(150_000, 30)).round()
    if form == "polars":
        given = pytest.importorskip("polars").DataFrame({k: data[k].to_numpy() for k in data})
    elif form == "gaps":
        data = (given := with_gaps(data)).dropna()
    else:
        given = data.astype(form)
    fit, peak = peak_bytes(lambda: rs.ridge("y ~ .", given, 1e4))
    assert peak < data.size * 8 / 3
    close(fit.params, Dense(design(data), data.y, 1e4).params)


def test_a_fit_with_dropped_rows_is_safe_from_edits_and_pickles(each_route):
    data = sample(60, 3).astype({"x1": "float32"})
    data.loc[[3, 40], "x0"] = np.nan
    fit, kept = rs.ridge("y ~ x0 + I(x2^2) + x1", data, 2), data.dropna().astype(float)
    data.loc[:, "x1"] = 0
    expected = Dense(np.column_stack([np.ones(58), kept.x0, kept.x2**2, kept.x1]), kept.y, 2)
    close(fit.resid, expected.resid)
    close(pickle.loads(pickle.dumps(fit)).influence().leverage, expected.leverage)


def test_an_edit_to_a_polars_frame_does_not_reach_the_fit():
    data = sample(40, 2)
    given = pytest.importorskip("polars").DataFrame({name: data[name].tolist() for name in data})
    fit = rs.ridge("y ~ .", given, 2)
    given[0, "x0"] = 1e6
    close(fit.resid, Dense(design(data), data.y, 2).resid)
