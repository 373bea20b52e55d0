"""Matrices and frames inside a formula's expressions."""

import pickle

import numpy as np
import pytest

import ridgestats as rs
from tests.oracle import close, sample

DATA = sample(30, 4)
X = np.exp(DATA.drop(columns="y") / 9)


@pytest.mark.parametrize(
    ("term", "expected", "last"),
    [
        ("log(X)", np.log(X), "[x3]"),
        ("I(X.sub(X.mean(axis=1), axis=0))", X.sub(X.mean(axis=1), axis=0), "[x3]"),
        ("I(X[['x2', 'x1']] * 2)", 2 * X[["x2", "x1"]], "[x1]"),
        ("np.diff(X, axis=1)", np.diff(X, axis=1), "[2]"),
        ("np.cumsum(X, axis=1)", np.cumsum(X, axis=1), ""),
    ],
)
def test_work_along_a_row_keeps_names_and_predicts(term, expected, last):
    fit = rs.ridge(f"y ~ {term}", {"y": DATA.y, "X": X}, 1)
    close(fit.design().iloc[:, 1:], expected)
    assert fit.params.index[-1].endswith(last)
    for each in fit, pickle.loads(pickle.dumps(fit)):
        close(each.predict({"X": X.iloc[3:5, ::-1]}), fit.fittedvalues[3:5])


def test_work_down_a_column_still_needs_the_other_rows():
    fit = rs.ridge("y ~ np.diff(X, axis=0, prepend=0)", {"y": DATA.y, "X": X.to_numpy()}, 1)
    with pytest.raises(rs.RidgeError, match="other rows"):
        fit.predict({"X": X.to_numpy()[:3]})
