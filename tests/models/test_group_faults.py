"""Random terms, kinships and ids, as people write and save them."""

import io

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.oracle import close, quiet

IDS = list(range(1, 13))
FAMILIES = np.kron(np.eye(4), np.ones((3, 3))) / 2 + np.diag(np.linspace(0.5, 1, 12))


def plots(ids=IDS):
    rng, at = np.random.default_rng(0), np.arange(72) % 12
    intercepts, slopes = rng.multivariate_normal(np.zeros(12), FAMILIES, 2)
    data = pd.DataFrame({"g": np.array(ids)[at], "x": rng.normal(size=72), "k": at % 2})
    return data.assign(y=intercepts[at] + (1 + slopes[at]) * data.x + rng.normal(0, 0.5, 72))


def related(K, data):
    return rs.ridge("y ~ x + (1 | gr(g, cov=K))", data, 0)


def test_a_second_term_keeps_the_kinship():
    K = pd.DataFrame(FAMILIES, IDS, IDS)
    apart = rs.ridge("y ~ x + (1 | gr(g, cov=K)) + (0 + x | gr(g, cov=K))", plots(), 0)
    joint = rs.ridge("y ~ x + (x || gr(g, cov=K))", plots(), 0)
    close(apart.variance_components(), joint.variance_components())
    unrelated = rs.ridge("y ~ x + (1 | gr(g, cov=K)) + (0 + x | g)", plots(), 0)
    assert abs(unrelated.params.x - apart.params.x) > 1e-3
    assert len(K) == 12


@pytest.mark.parametrize("slope", ["I(x > 0)", "exp(x)", "(x > 0)"])
def test_an_expression_is_a_random_slope(slope):
    data = plots().assign(z=lambda rows: np.exp(rows.x) if "exp" in slope else 1.0 * (rows.x > 0))
    expected = rs.ridge("y ~ x + (z || g)", data, 0).predict(data)
    close(rs.ridge(f"y ~ x + ({slope} || g)", data, 0).predict(data), expected)
    expected = rs.ridge("y ~ x + (z | g)", data, 0).predict(data)
    close(rs.ridge(f"y ~ x + ({slope} | g)", data, 0).predict(data), expected, 1e-6)


def test_beside_an_intercept_a_truth_is_one_slope():
    expected = rs.ridge("y ~ x + (I(x > 0) || g)", plots(), 0).variance_components()
    close(
        rs.ridge("y ~ x + (1 | g) + (0 + I(x > 0) | g)", plots(), 0).variance_components(), expected
    )


@pytest.mark.parametrize("term", ["(x > 1 | k)", "(x > 1 | (k == 1))"])
def test_an_or_stays_one(term):
    expected = rs.ridge("y ~ I((x > 1) | (k == 1))", plots(), 0).params
    close(rs.ridge(f"y ~ {term}", plots(), 0).params, expected)


@pytest.mark.parametrize("lam", [0, "auto"])
@pytest.mark.parametrize(
    "right", ["C(g) + (1 | g)", "C(g) + (1 | k)", "C(g) * x + (0 + x | g)", "C(g, Sum) + (1 | g)"]
)
def test_a_random_term_that_the_fixed_ones_span_is_refused(right, lam):
    with pytest.raises(rs.RidgeError, match="variance cannot be estimated"):
        rs.ridge(f"y ~ {right}", plots(), lam)


def test_traits_span_a_term_only_without_their_penalty():
    data = plots()
    data = dict(data) | {"M": np.random.default_rng(1).normal(size=(13, 11))[data.g]}
    with pytest.raises(rs.RidgeError, match="variance cannot be estimated"):
        rs.ridge("y ~ M + (1 | g)", data, 0)
    with quiet():
        assert rs.ridge("y ~ M + (1 | g)", data, 5).nobs == 72
        assert rs.ridge("y ~ C(k) + (1 | g)", data, 0).nobs == 72


def test_a_kinship_with_no_labels():
    with pytest.raises(rs.RidgeError, match="no id is 0"):
        related(pd.DataFrame(np.eye(13)), plots())
    expected = related(pd.DataFrame(FAMILIES, IDS, IDS), plots()).params
    close(related(pd.DataFrame(FAMILIES), plots(range(12))).params, expected)


def test_slight_negative_eigenvalues_are_set_to_zero():
    values, vectors = np.linalg.eigh(FAMILIES)
    fits = [
        related(pd.DataFrame(vectors * [least, *values[1:]] @ vectors.T, IDS, IDS), plots())
        for least in (-0.01, 0)
    ]
    close(fits[0].bse, fits[1].bse, 1e-6)
    assert "down to -0.01" in " ".join(fits[0].summary().notes)
    with pytest.raises(rs.RidgeError, match="not distances"):
        related(pd.DataFrame(2 - FAMILIES - np.diag(2 - np.diag(FAMILIES)), IDS, IDS), plots())


def reread(rows, columns, write=None, **read):
    text = pd.DataFrame(FAMILIES, rows, columns).to_csv(**(write or {}))
    return pd.read_csv(io.StringIO(text), **read)


PADDED, SHUFFLED = [f"{at:03}" for at in IDS], [5, 3, 12, 1, 7, 9, 2, 4, 11, 6, 8, 10]
DASHED = [f"L-{at}" for at in IDS]
FILES = {
    "zeros": (reread(PADDED, PADDED, index_col=0), IDS),
    "zeros in the data too": (reread(PADDED, PADDED, index_col=0), PADDED),
    "R's X": (reread(IDS, [f"X{at}" for at in IDS], index_col=0), IDS),
    "R's dots": (reread(DASHED, [f"L.{at}" for at in IDS], index_col=0), DASHED),
    "no header": (reread(SHUFFLED, IDS, {"header": False}, header=None, index_col=0), SHUFFLED),
    "nullable": (pd.DataFrame(FAMILIES, IDS, IDS).astype("Float64"), IDS),
}


@pytest.mark.parametrize("name", FILES)
def test_labels_that_plainly_match(name):
    K, ids = FILES[name]
    close(related(K, plots(ids)).bse, related(pd.DataFrame(FAMILIES, IDS, IDS), plots()).bse, 1e-6)


LONG = pd.DataFrame(FAMILIES, IDS, IDS).stack().rename_axis(["a", "b"]).reset_index(name="value")
GAPPY = pd.DataFrame(FAMILIES, IDS, IDS).astype("Float64").mask(np.eye(12, k=11) > 0)


@pytest.mark.parametrize(
    ("K", "words"),
    [
        (reread(IDS, IDS, {"header": False}, index_col=0), "header=None"),
        (LONG, "pivot"),
        (reread(DASHED, [*DASHED[:-1], "L-I2"], index_col=0), "only the columns have 'L-I2'"),
        (GAPPY, "1 gap, the first in row 1 and column 12"),
        (reread(IDS, IDS, {"sep": ";"}, index_col=0), "separator"),
        (reread(IDS, DASHED, {"index": False}), "none on its rows"),
    ],
    ids=["header", "long", "misspelt", "gap", "separator", "no index"],
)
def test_a_refusal_names_the_cause(K, words):
    with pytest.raises(rs.RidgeError, match=words):
        related(K, plots())


def test_the_advice_for_a_long_table_works():
    K = LONG.query("a <= b").pivot(index="a", columns="b", values="value")
    expected = related(pd.DataFrame(FAMILIES, IDS, IDS), plots()).bse
    close(related(K.combine_first(K.T), plots()).bse, expected)


def test_groups_are_counted_in_the_data():
    fit = related(pd.DataFrame(FAMILIES, IDS, IDS), plots().query("g <= 5"))
    assert ["Groups of gr(g, cov=K)", "5"] in rs.compare({"a": fit}).grids[0].footer
    assert "5" in fit.summary().grids[-1].rows[0]
    assert len(fit.random_effects()) == 12


USES = {
    "random": lambda data: rs.ridge("y ~ x + (1 | g)", data, 1),
    "lag": lambda data: rs.ridge("y ~ lag(x, by=g)", data, 1),
    "cluster": lambda data: rs.ridge("y ~ x", data, 1, cov_type=rs.Cluster("g")),
    "validate": lambda data: rs.ridge("y ~ x", data, 1).validate(3, groups="g"),
}


@pytest.mark.parametrize("use", USES)
def test_ids_get_what_a_factor_gets(use):
    with pytest.raises(rs.RidgeError, match="both the number 7 and the text '7'"):
        USES[use](plots(np.array(["7", *IDS[1:]], dtype=object)))
    with pytest.warns(rs.RidgeWarning, match="differ only in case or outer spaces"):
        USES[use](plots(["L-2 ", *DASHED[1:]]))
    with pytest.warns(rs.RidgeWarning, match="If it means missing"):
        USES[use](plots(["", *DASHED[1:]]))


def test_a_persons_rows_must_not_overlap(dataset):
    heart, person = dataset("survival", "heart"), rs.Cluster("id")
    formula = "Surv(start, stop, event) ~ age + transplant"
    some_early = heart.assign(start=heart.start.mask(heart.id < 10, 0))
    for data in heart.assign(start=0), some_early:
        with pytest.raises(rs.RidgeError, match="would count the person twice"):
            rs.ridge_cox(formula, data, 0, cov_type=person)
    with pytest.raises(rs.RidgeError, match="would count the person twice"):
        rs.ridge_cox("Surv(stop, event) ~ age + transplant", heart, 0, cov_type=person)
    with pytest.raises(rs.RidgeError, match="would count the person twice"):
        rs.ridge_cox(f"{formula} + (1 | id)", heart.assign(start=0), 0)
    by_centre = rs.ridge_cox(formula, heart.assign(id=heart.id % 12), 0, cov_type=person)
    close(by_centre.params, rs.ridge_cox(formula, heart, 0, cov_type=person).params)
