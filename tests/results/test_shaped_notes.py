import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.oracle import quiet

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RNG.uniform(size=60).repeat(2),
        "g": np.tile(["bad", "good", "medium"], 40),
        "h": np.repeat(["no", "yes"], 60),
        "year": np.tile([1, 2, 3, 7], 30),
    }
).assign(y=lambda d: 3 * d.x + np.tile([1, -1], 60) / 10)


def text(fit):
    return " ".join(str(fit.summary()).split())


@pytest.mark.parametrize(("term", "told"), [("g", "alphabetical"), ("C(year)", "unevenly spaced")])
def test_a_difference_warns_of_a_doubtful_order(term, told):
    with pytest.warns(rs.RidgeWarning, match=told):
        rs.ridge(f"y ~ {term}", DATA, 1, penalty={term: rs.Difference()})


def test_a_straight_smooth_is_not_said_to_be_dropped_or_zero():
    with quiet():
        straight, limit = (rs.ridge("y ~ s(x)", DATA, lam) for lam in (rs.PerTerm(), np.inf))
    assert "Reduced by REML" in text(straight) and "Dropped" not in text(straight)
    assert "fixed at 0" not in text(limit) and "prior" not in text(limit).replace("a prior", "")


def test_a_factor_beside_its_curves_is_tested_on_average():
    assert "on average over" in " ".join(str(rs.ridge("y ~ h + h:s(x)", DATA, 1).terms()).split())


def test_least_squares_does_not_test_means_that_need_an_empty_cell():
    with quiet():
        fit = rs.ridge("y ~ g * h", DATA.query("g != 'good' or h != 'no'"), 0, coding="full")
    assert fit.terms().p_value[["g", "h"]].isna().all()
    assert fit.terms().p_value["g:h"] > 0 and fit.anova().p_value.notna().all()
