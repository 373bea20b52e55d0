"""A masked cell is a gap, wherever the array comes in."""

import numpy as np
import pytest

import ridgestats as rs
from tests.oracle import close


def hidden(values):
    """With the first row masked, over a placeholder."""
    values = np.array(values)
    values[0] = -999
    return np.ma.masked_equal(values, -999)


@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize("formula", ["y ~ v", "y ~ m", "y ~ I(m[:, 0])", "y ~ I(v + 0)"])
@pytest.mark.parametrize("is_in_data", [False, True])
def test_as_a_variable_or_a_matrix(mtcars, dtype, formula, is_in_data):
    v, m = hidden(mtcars.hp.astype(dtype)), hidden(mtcars[["hp"]].astype(dtype))
    fit = rs.ridge(formula, {"y": mtcars.mpg, **({"v": v, "m": m} if is_in_data else {})}, 0)
    assert fit.nobs == 31
    close(fit.params, np.polyfit(mtcars.hp[1:], mtcars.mpg[1:], 1)[::-1])
    assert np.isnan(fit.predict({"v": v, "m": m})).tolist() == [True] + [False] * 31


def test_as_a_response_weights_or_a_functions_result(mtcars):
    y, expected = hidden(mtcars.mpg), rs.ridge("mpg ~ wt", mtcars[1:], 1).params
    close(rs.ridge("y ~ wt", {"y": y, "wt": mtcars.wt}, 1).params, expected)
    close(rs.ridge("mpg ~ wt", mtcars, 1, weights=hidden(np.ones(32))).params, expected)

    def screened(x):
        return np.ma.masked_equal(np.asarray(x), 2.62)  # NumPy 1 masks nothing in a Series.

    with pytest.raises(rs.RidgeError, match="not finite in 1 row"):
        rs.ridge("mpg ~ screened(wt)", mtcars, 1)
