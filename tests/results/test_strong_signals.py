"""Intervals for new rows where the outcomes hardly limit the size of the linear predictor."""

import numpy as np
import pytest

import ridgestats as rs
from tests.oracle import close, quiet


def drawn(rng, rows, columns, signal):
    slopes = rng.normal(size=columns)
    slopes *= signal / np.linalg.norm(slopes)
    matrix = rng.normal(size=(rows, columns))
    eta = matrix @ slopes
    data = {"X": matrix, "y": eta + rng.logistic(size=rows) > 0}
    return data | {"time": rng.exponential(np.exp(-eta)), "event": np.ones(rows)}, slopes


FITS = {
    "logistic": lambda data: rs.ridge_glm("y ~ X", data, family="binomial"),
    "cox": lambda data: rs.ridge_cox("Surv(time, event) ~ X", data),
}


@pytest.mark.parametrize("model", FITS)
def test_intervals_cover_a_strong_linear_predictor(model):
    rng, covered = np.random.default_rng(0), []
    for _ in range(10):
        data, slopes = drawn(rng, 50, 20, 6)
        new = rng.normal(size=(50, 20))
        with quiet():
            table = FITS[model](data).get_prediction({"X": new}, which="linear").summary_frame()
        truth = (new - data["X"].mean(axis=0) * (model == "cox")) @ slopes
        covered.append((table.mean_ci_lower <= truth) & (truth <= table.mean_ci_upper))
    assert np.mean(covered) > 0.925


def test_separated_classes_leave_the_outer_ends_open_in_a_file_too(tmp_path):
    x = np.linspace(-1, 1, 40)
    with quiet():
        fit = rs.ridge_glm("y ~ x", {"x": x, "y": x > 0}, family="binomial")
        fit.save(tmp_path / "fit")
        for each in fit, rs.load(tmp_path / "fit"):
            table = each.get_prediction({"x": [-1, 1]}).summary_frame()
            close([table.mean_ci_lower[0], table.mean_ci_upper[1]], [0, 1])
            assert "open at their outer ends" in " ".join(repr(table).split())


def test_a_named_covariance_keeps_its_own_intervals():
    data = drawn(np.random.default_rng(1), 50, 5, 6)[0]
    with quiet():
        fit = rs.ridge_glm("y ~ X", data, 2, family="binomial", cov_type="bayes")
        table = fit.get_prediction(data, which="linear").summary_frame()
    close(table.mean_ci_lower + table.mean_ci_upper, 2 * table["mean"])
