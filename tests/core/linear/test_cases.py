"""Small inputs whose answers can be worked out by hand."""

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.oracle import A, B, G, close, quiet, sample


def test_one_predictor():
    fit = rs.ridge("y ~ x", A, 4)
    close([*fit.params, fit.edf], [100, 1, 1.5])


def test_coefficients_are_in_the_datas_units():
    fit = rs.ridge("y ~ x + z", B, 4)
    close([*fit.params, fit.ssr, fit.edf, fit.gcv], [100, 0.1, 0.5, 5, 2, 5])
    close(fit.standardized_params, [1, 0.5])


def test_gcv_is_not_leave_one_out():
    fit = rs.ridge("y ~ x", {"x": [0, 1, 2, 3, 10], "y": [1, 0, 3, 2, 9]}, 1, standardize=False)
    close([fit.gcv, fit.loo, fit.edf], [1.9673259538, 3.4091978463, 1.9843260188], 1e-10)


def test_exactly_collinear_columns_share_the_effect(each_route):
    x = np.array([0.1, 0.2, 0.3, 0.7, 0.9, 1.3])
    with pytest.warns(rs.RidgeWarning, match="not unique"):
        fit = rs.ridge("y ~ x1 + x2", {"x1": x, "x2": x, "y": 2 * x}, 0)
    close(fit.params, [0, 1, 1])
    assert fit.bse[1:].isna().all()


def test_only_the_columns_in_a_dependency_lose_their_errors(each_route):
    data = sample().assign(both=lambda d: d.x0 + d.x1)
    with quiet():
        fit = rs.ridge("y ~ .", data, 0)
    assert list(fit.bse.index[fit.bse.isna()]) == ["x0", "x1", "both"]
    reduced = rs.ridge("y ~ . - both", data, 0)
    close(fit.bse.dropna(), reduced.bse.drop(["x0", "x1"]))
    close(fit.t_test("x0 + both").sd, reduced.bse["x0"])
    assert np.isnan(fit.t_test("x0").sd[0])


def test_a_row_of_weight_zero_is_deleted():
    fit = rs.ridge("y ~ x", {"x": [*A["x"], 50], "y": [*A["y"], 0]}, 4, weights=[1, 1, 1, 1, 0])
    plain = rs.ridge("y ~ x", A, 4)
    close(fit.glance(), plain.glance())
    close(fit.bse, plain.bse)
    assert "1 row of weight 0" in str(fit.summary())


def test_a_constant_gets_zero_and_a_note():
    fit = rs.ridge(
        "y ~ x + k", {"x": [1, 2, 4], "k": [0.1] * 3, "y": [1, 3, 4]}, 1, weights=[1, 2, 4]
    )
    assert fit.params["k"] == 0
    assert any("constant" in note and "'k'" in note for note in fit.summary().notes)


def test_a_search_can_choose_infinity():
    with pytest.warns(rs.RidgeWarning, match="edge") as caught:
        fit = rs.ridge(
            "y ~ x", {"x": [-100, -100, 100, 100], "y": [1, 3, 3, 1.1]}, "gcv", cov_type="bayes"
        )
    assert caught[0].filename == __file__
    assert fit.lam == np.inf
    assert fit.selection.at_edge
    close(fit.params, [2.025, 0])
    assert list(fit.bse.isna()) == [False, True]
    assert "lam = inf" in str(fit.summary())


def test_a_search_can_choose_zero():
    with pytest.warns(rs.RidgeWarning, match="edge"):
        assert rs.ridge("y ~ x", {"x": [1, 2, 3, 5], "y": [2, 4, 6, 10]}).lam == 0


def test_a_large_offset_leaves_the_slope():
    fit = rs.ridge("y ~ x", {**A, "x": np.add(A["x"], 1e9)}, 4)
    close(fit.params["x"], 1, 1e-14)
    close(
        fit.get_prediction({"x": [1e9 + 1]}).summary_frame(),
        rs.ridge("y ~ x", A, 4).get_prediction({"x": [1]}).summary_frame(),
    )


def test_scores_have_positive_limits_when_least_squares_interpolates():
    fit = rs.ridge("y ~ .", sample(15, 40), 1e-7, cov_type="bayes")
    for lam in (1e-30, 1e-300, 0):
        with quiet():
            near = fit.with_lam(lam)
        close([near.gcv, near.loo], [fit.gcv, fit.loo], 1e-6)
        assert near.gcv > 0.1
        assert near.bse.isna().all()
        assert "under one residual degree" in " ".join(near.summary().notes)


@pytest.mark.parametrize("labels", ["aabbcc", "zzyyxx", "bbaacc"])
def test_full_coding_ignores_the_labels(labels):
    fit = rs.ridge("y ~ g", {**G, "g": list(labels)}, 2, standardize=False, coding="full")
    close(fit.fittedvalues[::2], [2, 3.5, 6.5])


def test_without_an_intercept_it_is_the_textbook_formula(each_route):
    data = sample()
    x = data.drop(columns="y").to_numpy()
    fit = rs.ridge("y ~ . - 1", data, 3, standardize=False)
    close(fit.params, np.linalg.solve(x.T @ x + 3 * np.eye(5), x.T @ data.y))
    close(fit.standardized_params, fit.params * x.std(axis=0))


@pytest.mark.parametrize("lam", ["gcv", "loo", "cv", "reml", 2, [1, 2]])
def test_no_predictor(lam):
    fit = rs.ridge("y ~ 1", A, lam)
    close([*fit.params, fit.edf, fit.scale, fit.loo], [100, 1, 20 / 3, 80 / 9])
    assert "Intercept" in str(fit.summary())


def test_two_rows():
    fit = rs.ridge("y ~ x", {"x": [0, 2], "y": [1, 5]}, 2)
    close([*fit.params, fit.edf, fit.loo], [2, 1, 1.5, 16])
    assert fit.bse.isna().all()


def test_a_constant_response():
    with quiet():
        fit = rs.ridge("y ~ x", {"x": [1, 2, 4, 7], "y": [0.1] * 4})
    close(fit.params, [0.1, 0])
    assert np.isnan(fit.rsquared)


def test_dependent_unpenalised_columns_are_named(each_route):
    data = sample().assign(twice=lambda d: 2 * d.x0 + 1)
    with pytest.raises(rs.RidgeError, match="'x0', 'twice' .given the intercept. are"):
        rs.ridge("y ~ .", data, unpenalized=["x0", "x1", "twice"])


def test_duplicated_rows_are_named_and_grouped_folds_offered():
    data = sample(15, 40)
    data = pd.concat([data, data.iloc[[3]].set_axis([99])])
    with pytest.warns(rs.RidgeWarning) as caught:
        rs.ridge("y ~ .", data, "gcv")
    assert any("(3, 99)" in str(w.message) and "groups=" in str(w.message) for w in caught)
