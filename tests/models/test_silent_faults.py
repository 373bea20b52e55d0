"""Inputs that would give a wrong number in silence are refused, or get the right one."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse

import ridgestats as rs
from tests.oracle import close, quiet, sample

SORTED = sample(40, 3).sort_values("y", ignore_index=True)


@pytest.mark.parametrize("label", [None, "rownames", "X", "index"])
def test_saved_row_numbers_are_refused_unless_they_are_named(label):
    data = pd.read_csv(io.StringIO(SORTED.to_csv(index_label=label)))
    name = data.columns[0]
    with pytest.raises(rs.RidgeError, match="saved row number"):
        rs.ridge("y ~ .", data, 0)
    close(rs.ridge(f"y ~ . - `{name}`", data, 0).params, rs.ridge("y ~ .", SORTED, 0).params)
    assert name in rs.ridge(f"y ~ . + `{name}`", data, 0).params


def test_a_column_that_only_has_such_a_name_is_fitted():
    assert "X" in rs.ridge("y ~ .", SORTED.assign(X=np.arange(40) % 7), 0).params


def test_a_predictor_made_from_the_outcome_is_refused_unless_it_is_a_column():
    with pytest.raises(rs.RidgeError, match="compute it as a column"):
        rs.ridge("y ~ I(y + x0)", SORTED, 0)
    assert rs.ridge("y ~ z", SORTED.assign(z=SORTED.y + SORTED.x0), 0).nobs == 40


def test_a_replaced_variance_is_refused():
    family = sm.families.Poisson()
    family.variance = sm.families.varfuncs.mu_squared
    with pytest.raises(rs.RidgeError, match="variance replaced"):
        rs.ridge_glm("exp(y / 9) ~ x0", SORTED, 1, family=family)


def test_a_cohort_that_lacks_a_response_has_no_scores_for_it():
    fits, cohort = rs.ridge("cbind(y, x2) ~ x0 + x1", SORTED, 1), sample(30, 3, seed=1)
    found = fits.validate(data=cohort.assign(x2=np.nan))
    close(found["y"].conf_int(), fits.validate(data=cohort)["y"].conf_int())
    assert found["x2"].scores.isna().all() and found["x2"].conf_int().isna().all(axis=None)
    assert "no intervals" in str(found["x2"].summary(alpha=0.05))
    with pytest.raises(rs.RidgeError, match="nothing to draw"):
        found["x2"].plot()


def test_a_sparse_frame_whose_empty_cells_are_gaps():
    matrix = sparse.random(40, 5, 0.3, "csr", random_state=0)
    dense = pd.DataFrame(matrix.toarray())
    words = dense.mask(dense == 0).astype(pd.SparseDtype(float, np.nan))
    expected = rs.ridge("y ~ W", {"y": SORTED.y, "W": matrix}, 1)
    close(rs.ridge("y ~ W", {"y": SORTED.y, "W": words.fillna(0)}, 1).params, expected.params)
    with pytest.raises(rs.RidgeError, match=r"write \.fillna\(0\)"):
        expected.predict({"W": words})


def test_an_outlier_at_low_leverage_is_named():
    rng = np.random.default_rng(0)
    x = np.append([0, 14, -15, 16, -17], rng.normal(size=195))
    noise = np.append([5, 3, 3, -3, -3], rng.normal(0, 0.3, 195))
    panels = rs.plots.plot_diagnostics(rs.ridge("y ~ x", {"x": x, "y": x + noise}, 0))
    assert "Row 0" in [text.get_text() for text in panels[0, 0].get_legend().get_texts()]


def test_long_names_stay_apart():
    names = [f"Share of households in band {at} with income below the threshold" for at in range(6)]
    data = sample(60, 6).rename(columns={f"x{at}": name for at, name in enumerate(names)})
    with quiet():
        ax = rs.plots.plot_coefficients(rs.ridge("y ~ .", data))
    ax.figure.canvas.draw()
    assert len({label.get_text() for label in ax.get_yticklabels()}) == 6
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert not any(box.overlaps(other) for box, other in itertools.pairwise(boxes))


@pytest.mark.parametrize("bins", ["[-1, 0, 1]", "[-1.0, 0, 1]"])
def test_a_value_outside_the_bins_of_pandas_cut_is_named(bins):
    data = pd.DataFrame({"x": [-0.5, 0.5, -0.2, 0.3, 7], "y": [1, 2, 3, 6, 9]})
    with pytest.raises(rs.RidgeError, match="in 1 row .*Give every row a level"):
        rs.ridge(f"y ~ pd.cut(x, {bins})", data, 0)
    close(rs.ridge(f"y ~ pd.cut(x, {bins})", data[:4], 0).predict(data[:2]), [2, 4])


def test_fits_of_several_responses_are_compared_response_by_response():
    data = sample(30, 3)
    small, large = (rs.ridge(f"cbind(y, x2) ~ {right}", data, 1) for right in ("x0", "x0 + x1"))
    apart = {"a (y)": small["y"], "a (x2)": small["x2"], "b (y)": large["y"], "b (x2)": large["x2"]}
    assert rs.compare({"a": small, "b": large}).as_text() == rs.compare(apart).as_text()
