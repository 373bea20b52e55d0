"""Numbers that would mislead come with a warning, or are withheld."""

import numpy as np
import pytest

import ridgestats as rs
from tests.oracle import close, sample, with_extras

DATA = with_extras(sample(80))


def test_a_factor_that_is_also_the_cluster_is_not_tested():
    with pytest.warns(rs.RidgeWarning, match="one cluster only"):
        fit = rs.ridge("y ~ x0 + C(c) + g", DATA, 10, cov_type=rs.Cluster("c"))
    assert list(fit.terms().p_value.isna()) == [False, True, False, False]


def test_an_exact_fit_has_no_tests():
    fit = rs.ridge("y ~ x0 + x1", DATA.assign(y=2 * DATA.x0), 0)
    assert (fit.bse == 0).all()
    assert fit.pvalues.isna().all()


def test_a_new_row_of_weight_one_is_warned_when_the_fits_weights_are_large():
    fit = rs.ridge("y ~ x0", DATA, 1, weights=1000 * DATA.w)
    with pytest.warns(rs.RidgeWarning, match="Pass weights="):
        fit.get_prediction(DATA).summary_frame()


def test_an_unseen_level_has_conformal_intervals_only():
    fit, new = rs.ridge("y ~ x0 + g", DATA, 5, coding="full"), DATA[:1].assign(g="new")
    prediction = fit.get_prediction(new, unseen="average")
    lower, upper = prediction.conformal().iloc[0]
    assert lower < fit.predict(new, "average").iloc[0] < upper
    with pytest.raises(rs.RidgeError, match="conformal"):
        prediction.summary_frame()


def test_a_coefficient_is_found_however_it_is_spaced():
    fit = rs.ridge("y ~ I(x0/w) + log(w)", DATA, 1)
    close(fit.t_test("I(x0/w) = 0").effect, fit.params["I(x0 / w)"])
    assert fit.effect("I(x0/w)", 1).lower == fit.effect("I(x0 / w)", 1).lower
    other = rs.ridge("y ~ np.log(w) + g", DATA, 1)
    rows = rs.compare({"a": fit, "b": other}, rows=["np.log(w)", "I(x0/w)", "g"]).grids[0].rows[::2]
    assert [row[0] for row in rows] == ["np.log(w)", "I(x0/w)", "g[T.b]", "g[T.c]", "g[T.d]"]
    assert all(rows[0])
    close(fit.norm, np.linalg.norm(fit.standardized_params))
