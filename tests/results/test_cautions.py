"""Numbers that would mislead come with a warning, or are withheld."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.oracle import close, sample, with_extras

DATA = with_extras(sample(80))


def test_a_factor_that_is_also_the_cluster_is_not_tested():
    with pytest.warns(rs.RidgeWarning, match="one cluster only"):
        fit = rs.ridge("y ~ x0 + C(c) + g", DATA, 10, cov_type=rs.Cluster("c", "CR1"))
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


def cautions_of(model, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = model(*arguments, **options)
    told = [str(warning.message) for warning in caught]
    assert set(told) <= set(fit.summary().notes)
    return " ".join(told)


@pytest.mark.parametrize("digits", [4, 17])
@pytest.mark.parametrize("lam", ["auto", "loo", "cv", "reml", 5])
def test_centring_without_an_intercept_is_named(lam, digits):
    data = sample(30, 60)
    assert "centred" not in cautions_of(rs.ridge, "y ~ . - 1", data, lam)
    centred = (data - data.mean()).round(digits)
    assert "centred beforehand" in cautions_of(rs.ridge, "y ~ . - 1", centred, lam)


@pytest.mark.parametrize("model", [rs.ridge, partial(rs.ridge_glm, family="binomial")])
def test_copies_and_replicates_are_told_apart(model):
    data = sample(15, 20).assign(y=np.arange(15) % 2)
    copy = data[3:4].set_axis([99])
    told = cautions_of(model, "y ~ .", pd.concat([data, copy]), "reml")
    assert "duplicated rows: (3, 99)" in told
    told = cautions_of(model, "y ~ .", pd.concat([data, copy.assign(y=0)]), "reml")
    assert "different responses: (3, 99)" in told
    assert "Remove" not in told


def test_a_package_that_ignores_offsets_has_no_equivalent():
    with pytest.raises(rs.RidgeError, match="lmridge has no equivalent of an offset"):
        rs.ridge("y ~ x0 + offset(x1)", DATA, rs.Equivalent("lmridge", 0.1))
    with pytest.raises(rs.RidgeError, match="an offset"):
        rs.ridge("y ~ x0 + offset(x1)", DATA, 1).lam_as("ridge")


def test_gaps_that_take_an_outcome_or_most_rows_warn(dataset):
    with pytest.warns(rs.RidgeWarning, match="Every row in which 'death' is 0 .* 'chapter'"):
        rs.ridge_cox("Surv(futime, death) ~ age + chapter", dataset("survival", "flchain"), 1)
    data = sample(500, 20)
    with pytest.warns(rs.RidgeWarning, match=r"Most rows \(4\d\d of 500\)"):
        rs.ridge("y ~ .", data.mask(np.random.default_rng(0).random(data.shape) < 0.1), 1)
    with pytest.warns(rs.RidgeWarning, match="Every row in which 'g' is 'a'"):
        rs.ridge_glm("g ~ x0", DATA.assign(x0=DATA.x0.mask(DATA.g == "a")), 1, family="multinomial")


def test_scaling_rare_columns_is_noted():
    rng = np.random.default_rng(0)
    words = rng.poisson(2 / np.arange(1, 201), (300, 200))
    data = {"words": words, "y": words[:, :9].sum(axis=1) + rng.normal(size=300)}
    assert "standardize=False" in " ".join(rs.ridge("y ~ words", data, 9).summary().notes)
    for fit in rs.ridge("y ~ words", data, 9, standardize=False), rs.ridge("y ~ .", sample(80, 30)):
        assert "nearly always 0" not in " ".join(fit.summary().notes)


def test_free_text_is_not_taken_for_a_factor_in_silence():
    rows = {"text": [f"review {at % 900}!" for at in range(1200)], "y": np.arange(1200.0)}
    with pytest.warns(rs.RidgeWarning, match="900 levels in 1,200 rows"):
        rs.ridge("y ~ text", rows, 1)
