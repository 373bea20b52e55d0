"""Sparse matrices and columns give the fit of their dense form, without becoming it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ridgestats as rs
from tests.design.data.test_memory import peak_bytes
from tests.oracle import Dense, close, frame, quiet, with_extras


def thin(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.gamma(2, size=(rows, columns)) * (rng.random((rows, columns)) < 0.3)
    x[:, 1] = 1e9 + rng.normal(size=rows)  # A full column far from 0, such as a time.
    x[0] += 1
    return x, x[:, 2:].sum(axis=1) + x[:, 1] - 1e9 + rng.normal(size=rows)


def as_columns(x, y):
    data = frame(x, y)
    return data.astype({name: pd.SparseDtype(float, 0) for name in data.columns[:-2]})


FORMS = {
    "csr": lambda x, y: {"X": sparse.csr_array(x), "y": y},
    "old csc": lambda x, y: {"X": sparse.csc_matrix(x), "y": y},
    "columns": as_columns,
    "a frame as a term": lambda x, y: {
        "X": frame(x, y).drop(columns="y").astype(pd.SparseDtype(float, 0)),
        "y": y,
    },
}


@pytest.mark.parametrize("shape", [(80, 6), (15, 40)], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_against_dense_algebra(form, shape, each_route):
    x, y = thin(*shape)
    x[4, 3], w = np.nan, np.linspace(1, 3, len(y))
    fit = rs.ridge("y ~ .", FORMS[form](x, y), 5, weights=w, cov_type="HC3")
    kept = np.arange(len(y)) != 4
    centred = np.column_stack([np.ones(len(y)), x - 1e9 * (np.arange(shape[1]) == 1)])[kept]
    expected = Dense(centred, y[kept], 5, w[kept])
    close(fit.params[1:], expected.params[1:])
    if shape[0] > shape[1]:
        close(fit.bse[1:] ** 2, np.diag(expected.at(0).covariance("HC3"))[1:])
    else:
        assert fit.bse.isna().all()
    bayes = rs.ridge("y ~ .", FORMS[form](x, y), 5, weights=w, cov_type="bayes")
    close(bayes.bse[1:] ** 2, np.diag(expected.covariance("bayes"))[1:])
    close([fit.gcv, fit.loo], [expected.gcv, expected.score("loo")])
    close(
        pickle.loads(pickle.dumps(fit)).predict(FORMS[form](x, y))[kept], y[kept] - expected.resid
    )
    assert "Dropped 1 row" in str(fit.summary())


def test_new_data_and_chunks_may_be_in_either_form(tall_route):
    x, y = thin(60, 5)
    dense, csr = {"X": x, "y": y}, {"X": sparse.csr_array(x), "y": y}
    fits = [rs.ridge("y ~ X", data, 2) for data in (dense, csr)]
    parts = [{"X": csr["X"][:5], "y": y[:5]}, {"X": x[5:], "y": y[5:]}]
    fits.append(rs.ridge("y ~ X", lambda: parts, 2))
    for fit in fits:
        for new in (dense, csr):
            close(fit.get_prediction(new).summary_frame(), fits[0].get_prediction().summary_frame())


def test_in_interactions_in_other_models_and_from_a_variable():
    x, y = thin(90, 4)
    x[:, 1] -= 1e9
    data, held = with_extras(frame(x[:, :1], y)), sparse.csr_array(x)
    for fit in (
        lambda formula: rs.ridge(formula, data, "cv"),
        lambda formula: rs.ridge_glm(formula.replace("y", "I(y > 1)"), data, 3, family="binomial"),
    ):
        with quiet(), rs.design.evaluate.scope.scoped({"held": held, "x": x}):
            close(fit("y ~ held*g + held:w").params, fit("y ~ x*g + x:w").params, 1e-6)


@pytest.mark.parametrize(
    ("shape", "cov_type"), [((100_000, 300), "auto"), ((200, 100_000), "bayes")], ids=str
)
def test_it_is_not_made_dense(shape, cov_type):
    rng = np.random.default_rng(0)
    places = np.resize(np.arange(shape[0]), 300_000), rng.integers(0, shape[1], 300_000)
    x = sparse.csr_array((rng.random(300_000), places), shape=shape)
    data = {"X": x, "y": x @ rng.normal(size=shape[1]) + rng.normal(size=shape[0])}
    errors, peak = peak_bytes(lambda: rs.ridge("y ~ X", data, 1e4, cov_type=cov_type).bse)
    assert peak < 8 * shape[0] * shape[1] / 2 and errors.notna().mean() > 0.9


def test_refusals():
    x = sparse.csr_array(np.diag([1.0, 2, np.inf, 4]))
    with pytest.raises(rs.RidgeError, match=r"X is not finite in 1 row \(2\)"):
        rs.ridge("y ~ X", {"X": x, "y": [1, 2, 3, 5]})
    with pytest.raises(rs.RidgeError, match=r"x2 is not finite in 1 row \(2\)"):
        rs.ridge("y ~ .", as_columns(x.toarray(), [1, 2, 3, 5]))
    with pytest.raises(rs.RidgeError, match="is sparse, so it can only be a term"):
        rs.ridge("y ~ log1p(X)", {"X": x[:2], "y": [1, 2]})
    with pytest.raises(rs.RidgeError, match="make the matrix one term"):
        rs.ridge("y ~ X", x)


def test_a_frame_in_a_variable_is_a_term_with_its_names():
    data = frame(*thin(30, 3))
    spectra = data[["x0", "x2"]]
    fit = rs.ridge("y ~ spectra", data, 1)
    assert list(fit.params.index[1:]) == ["spectra[x0]", "spectra[x2]"]
    close(
        fit.predict({"spectra": spectra[["x2", "x0"]]}), rs.ridge("y ~ x0 + x2", data, 1).predict()
    )
    spectra = spectra[::-1]
    with pytest.raises(rs.RidgeError, match="index differs"):
        rs.ridge("y ~ spectra", data, 1)
