"""Margins and means of a model with lags, against predictions from changed data."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.oracle import close, quiet, sample, with_extras

DATA = with_extras(sample(90, 2)).assign(id=np.arange(90) % 3)
DATA["x"] = np.exp(DATA.x0 / DATA.x0.std()).mask(DATA.index == 40)
DATA["n"] = np.random.default_rng(0).poisson(3, 90)
RIGHTS = [
    "x + lag(x) + lag(x, 3) + x1",
    "lag(x, range(4)) + g",
    "lag(log(x), 2) * g + log(lag(x))",
    "log(lag(x, range(1, 3))) + I(x * lag(x))",
    "lag(x * x1, by=id) + lag(lag(sqrt(x)) + x)",
    "ns(lag(x), 3) + offset(lag(x, 2) / 9)",
    "I(lag(x).fillna(0)) + x1",
]


def test_a_slope_is_the_sum_of_the_lags():
    fit = rs.ridge(f"y ~ {RIGHTS[0]}", DATA, 2, cov_type=rs.HAC(2))
    found, total = fit.margins("x"), fit.t_test("x + lag(x) + lag(x, 3)")
    close(found[["estimate", "std_error"]].iloc[0], [*total.effect, *total.sd])
    assert "one that lasts" in found.as_text()


@pytest.mark.parametrize("right", RIGHTS)
@pytest.mark.parametrize("family", [None, "poisson"])
@pytest.mark.sweep
def test_against_the_design_of_changed_data(right, family):
    def fitted(data):
        with quiet():
            if family:
                return rs.ridge_glm(f"n ~ {right}", data, 2, family=family)
            return rs.ridge(f"y ~ {right}", data, 2)

    fit = fitted(DATA)

    def mean(x):
        """The scores of a cohort make the lags afresh."""
        with quiet():
            return fit.validate(data=DATA.assign(x=x)).predictions[fit.fittedvalues.index].mean()

    close(fit.margins("x").estimate, [(mean(DATA.x + 1e-6) - mean(DATA.x - 1e-6)) / 2e-6], 1e-5)
    close(fit.means("x", at={"x": [1, 2]}).estimate, [mean(1.0), mean(2.0)])
    close(fit.margins("x", at={"x": 2}).estimate, [(mean(2 + 1e-6) - mean(2 - 1e-6)) / 2e-6], 1e-5)
    stored = pickle.loads(pickle.dumps(fit))
    with quiet():
        close(stored.margins("x", data=DATA).iloc[:, 2:], fit.margins("x").iloc[:, 2:], 1e-6)


def test_a_lagged_factor_is_set_in_every_row():
    fit = rs.ridge("y ~ g + lag(g) + x1", DATA, 2)
    sums = fit.t_test(["g[T.b] + lag(g)[T.b]", "g[T.c] + lag(g)[T.c]"])
    close(fit.margins("g")[["estimate", "std_error"]][:2].T, [sums.effect, sums.sd])


def test_a_variable_that_enters_by_a_lagged_step_is_still_a_number():
    fit = rs.ridge("y ~ C(lag(x > 1)) + x1", DATA, 2)
    close(fit.means("x", at={"x": [0.5, 2]}, pairs=True).estimate, [fit.params.iloc[1]])


def test_a_change_in_a_variable_has_no_lasting_effect():
    with pytest.warns(rs.RidgeWarning, match="by its changes"):
        found = rs.ridge("y ~ I(x - lag(x))", DATA, 1).margins()
    assert found.estimate[0] == 0
    assert "p_value" not in found


def test_dates_out_of_order_are_refused():
    dated = DATA.set_index(pd.date_range("2020", periods=90))
    fit = rs.ridge("y ~ lag(x1)", dated, 1)
    with pytest.raises(rs.RidgeError, match="not in rising order"):
        fit.margins(data=dated[::-1])
