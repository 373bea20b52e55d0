import numpy as np
import pytest
from scipy import sparse

import ridgestats as rs
from tests.oracle import close, design, sample, with_extras

pytest.importorskip("sklearn")

from sklearn import linear_model, model_selection, pipeline, preprocessing
from sklearn.utils.estimator_checks import check_estimator

from ridgestats.sklearn import RidgeClassifier, RidgeRegressor

DATA = with_extras(sample(60))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("lam", ["auto", "gcv", 1.0])
def test_check_estimator(lam):
    results = check_estimator(RidgeRegressor(lam=lam), on_fail=None)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_a_pipeline_equals_scikit_learns_own():
    x = design(DATA, False)
    models = [RidgeRegressor(lam=5, standardize=False), linear_model.Ridge(5)]
    steps = [pipeline.make_pipeline(preprocessing.StandardScaler(), model) for model in models]
    close(*(model_selection.cross_val_score(step, x, DATA.y) for step in steps))
    weighted = models[0].set_params(weights="x5").fit(np.column_stack([x, DATA.w]), DATA.y)
    close(weighted.coef_, models[1].fit(x, DATA.y, sample_weight=DATA.w).coef_)


@pytest.mark.parametrize("formula", ["x0*g + log(w)", "~ x0*g + log(w)", "y ~ x0*g + log(w)"])
def test_a_formula(formula):
    expected = rs.ridge("y ~ x0*g + log(w)", DATA)
    model = RidgeRegressor(formula).fit(DATA.drop(columns="y"), DATA.y)
    close(model.predict(DATA), expected.fittedvalues)
    assert str(model.results_.summary()) == str(expected.summary())


def test_a_formula_sees_only_the_functions_it_is_given():
    model = RidgeRegressor("y ~ f(x0)", 1, functions={"f": np.square}).fit(DATA)
    close(model.coef_, rs.ridge("y ~ I(x0^2)", DATA, 1).params[1:])
    with pytest.raises(rs.RidgeError, match="no column 'X'"):
        RidgeRegressor("X").fit(DATA, DATA.y)
    with pytest.raises(rs.RidgeError, match="differs from y"):
        RidgeRegressor("x1 ~ x0").fit(DATA, DATA.y)
    with pytest.raises(rs.RidgeError, match="lam=1.0"):
        RidgeRegressor(1.0).fit(DATA, DATA.y)
    with pytest.raises(rs.RidgeError, match="scale of y"):
        RidgeRegressor("log(w) ~ x0").fit(DATA, DATA.w)


@pytest.mark.slow
def test_a_parallel_grid_search():
    grid = {"lam": [1.0, 1e4], "formula": ["x0", "x0 + x1 + x2 + x3 + x4 + g"]}
    search = model_selection.GridSearchCV(RidgeRegressor(), grid, n_jobs=2).fit(
        DATA.drop(columns="y"), DATA.y
    )
    assert search.best_params_ == {"lam": 1.0, "formula": grid["formula"][1]}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.csc_matrix])
def test_several_responses_and_sparse_columns(form):
    x, y = np.maximum(design(DATA, False), 0), DATA[["y", "w"]][::-1]
    model = RidgeRegressor(lam="bayes", standardize=False, penalty={"x1": 1}).fit(form(x), y)
    peer = linear_model.Ridge(model.lam_).fit(x, y)
    close(model.coef_, peer.coef_)
    close(model.intercept_, peer.intercept_)
    close(model.predict(form(x)), peer.predict(x))
    assert list(model.results_) == ["y", "w"]
    close(
        RidgeRegressor("x0 + g", 1).fit(DATA, y.to_numpy()).coef_[0],
        RidgeRegressor("x0 + g", 1).fit(DATA, y.y.to_numpy()).coef_,
    )


def test_whole_sample_weights_are_counts_and_others_precisions():
    x = design(DATA, False)
    assert RidgeRegressor(lam=1).fit(x, DATA.y, DATA.c).results_.nobs == DATA.c.sum()
    model = RidgeRegressor(lam=5, standardize=False).fit(x, DATA.y, DATA.w)
    close(model.coef_, linear_model.Ridge(5).fit(x, DATA.y, DATA.w).coef_)
    assert model.results_.nobs == 60


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("lam", ["loo", 1.0])
def test_check_the_classifier(lam):
    results = check_estimator(RidgeClassifier(lam=lam), on_fail=None)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_the_classifier_is_logistic_regression():
    x, y = DATA[["x0", "x1"]], np.where(DATA.y > 3, "high", "low")
    peer = linear_model.LogisticRegression(C=0.2, solver="newton-cholesky", tol=1e-12).fit(x, y)
    for formula in (None, "x0 + x1"):
        model = RidgeClassifier(formula, 5, standardize=False).fit(x, y)
        close(model.predict_proba(x), peer.predict_proba(x), 1e-7)
        assert model.predict(x).tolist() == peer.predict(x).tolist()


def test_the_classifier_reads_a_formula_as_the_regressor_does():
    data = DATA[["x0", "x1", "g"]]
    expected = (
        RidgeClassifier(lam=1).fit(data[["x0", "x1"]], data.g).predict_proba(data[["x0", "x1"]])
    )
    for given in (data,), (data, data.g), (data[["x0", "x1"]], data.g):
        model = RidgeClassifier("g ~ .", 1).fit(*given)
        close(model.predict_proba(data), expected)
        assert model.classes_.tolist() == list("abcd")
    assert data.g.equals(DATA.g)


@pytest.mark.parametrize(("kind", "y"), [(RidgeRegressor, DATA.y), (RidgeClassifier, DATA.y > 3)])
def test_a_scalar_weight_and_rows_with_gaps(kind, y):
    model = kind("x0 + x1", 2).fit(DATA, y, sample_weight=2)
    close(model.coef_, kind("x0 + x1", 1).fit(DATA, y).coef_)
    found = model.predict(DATA.assign(x0=DATA.x0.shift()))
    assert (found != found).tolist() == [True] + [False] * 59
    with pytest.raises(ValueError, match="NaN"):
        kind().fit(np.ma.masked_greater(design(DATA), 3), y)
