"""The route of large wide data, against dense algebra on small data."""

import pickle

import numpy as np
import pytest

import ridgestats as rs
from ridgestats.core.factorise.coefficient_map import RightVectors
from tests.oracle import (
    Dense,
    Integrated,
    close,
    columns_of,
    design,
    exact,
    frame,
    penalty_diagonal,
    quiet,
    sample,
    with_extras,
)


@pytest.fixture(autouse=True)
def _in_slabs(monkeypatch):
    monkeypatch.setattr("ridgestats.core.factorise.decompose.SMALL", 0)
    monkeypatch.setattr("ridgestats.core.rows.sums.SLAB_CELLS", 0)


def right_of(fit):
    return fit._fit.design.map.held_right


def related(data, kind):
    x = data.filter(regex=r"^x\d")
    rows = {
        "plain": x.iloc[1],
        "repeated": x.iloc[0],
        "hybrid": (x.iloc[2] + x.iloc[3]) / 2,
        "nearly repeated": x.iloc[0] + 1e-4 * x.iloc[1],
    }
    data.loc[1, x.columns] = rows[kind]
    return data


@pytest.mark.parametrize("cov_type", ["bayes", "sampling", "auto", "HC1"])
@pytest.mark.parametrize("kind", ["plain", "repeated", "hybrid", "nearly repeated"])
@pytest.mark.parametrize("right", [".", ". - c - 1", ". - c + x0:g"])
@pytest.mark.sweep
def test_every_statistic(right, kind, cov_type):
    data = related(with_extras(sample(16, 60)), kind)
    data.loc[1, ["g", "c"]] = data.loc[0, ["g", "c"]]
    options = {"weights": "w", "unpenalized": ["x7", "g"], "penalty": {"x3": 4}}
    fit = rs.ridge(f"y ~ {right}", data, 30, cov_type=cov_type, **options)
    x, factors = columns_of(fit), fit._fit.penalty.factors
    intercept = "Intercept" in fit.params
    expected = Dense(x, data.y, 30, data.w, penalty_diagonal(x, data.w, factors, True, intercept))
    assert isinstance(right_of(fit), RightVectors)
    close(fit.params, expected.params)
    close([fit.edf, fit.gcv, fit.loo], [expected.edf, expected.gcv, expected.score("loo")])
    if cov_type in ("bayes", "sampling"):
        close(fit.bse**2, np.diag(expected.covariance(cov_type)))
        close(fit.cov_params(), expected.covariance(cov_type), floor=1e-10)
    else:
        assert fit.bse.isna().all() and fit.cov_params().isna().all(axis=None)
    close(fit.trace.params.iloc[70], expected.at(fit.trace.lams[70]).params)
    close(pickle.loads(pickle.dumps(fit)).with_lam(3).params, expected.at(3).params)


@pytest.mark.parametrize("kind", ["repeated", "hybrid", "nearly repeated"])
@pytest.mark.parametrize("lam", [0, 1e-6])
def test_related_rows_near_least_squares(kind, lam):
    data = related((8 * sample(8, 20)).round(), kind)
    with quiet():
        fit = rs.ridge("y ~ .", data, lam)
    params, gcv, loo = exact(data, lam)
    assert isinstance(right_of(fit), RightVectors)
    close([*fit.params, fit.gcv, fit.loo], [*params, gcv, loo], 1e-8, 1e-10)


def test_columns_that_the_free_ones_span_get_nothing():
    data = with_extras(sample(16, 40)).assign(x5=7.1, x9=lambda d: 0.3 * (d.g == "b") + 1e3)
    fit = rs.ridge("y ~ . - w - c", data, 5, unpenalized="g", cov_type="bayes")
    assert isinstance(right_of(fit), RightVectors)
    assert fit.params[["x5", "x9"]].tolist() == [0, 0] and fit.bse[["x5", "x9"]].isna().all()
    without = rs.ridge("y ~ . - w - c - x5 - x9", data, 5, unpenalized="g", cov_type="bayes")
    close(fit.params.drop(["x5", "x9"]), without.params)
    close(fit.bse.drop(["x5", "x9"])[4:], without.bse[4:])


@pytest.mark.parametrize("cov_type", ["auto", "bayes"])
def test_a_summary_and_predictions_do_not_form_the_right_vectors(cov_type):
    markers = np.random.default_rng(0).integers(0, 3, (20, 60), dtype=np.int8)
    data = frame(markers, markers[:, :50].sum(axis=1) + np.sin(np.arange(20)))
    fit, expected = (
        rs.ridge("y ~ .", d, 50, cov_type=cov_type) for d in (data, data.astype(float))
    )
    assert str(fit.summary()) == str(expected.summary()) and len(fit.trace.params)
    new = frame(np.roll(markers, 1, axis=1), 0)
    found, dense = fit.get_prediction(new).summary_frame(), Dense(design(data), data.y, 50)
    close(found["mean"], design(new) @ dense.params)
    covariance = dense.covariance("bayes")
    if cov_type == "auto":
        covariance = Integrated(design(data), data.y, new_rows=True).covariance(dense.params)
    close(
        found["mean_se"] ** 2,
        np.diag(design(new) @ covariance @ design(new).T),
        1e-9 if cov_type == "bayes" else 1e-6,
    )
    assert "_formed" not in vars(right_of(fit))
