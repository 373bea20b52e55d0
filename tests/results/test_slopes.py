"""A slope is right for a variable of any range and a term of any precision, or it is refused."""

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.oracle import close

RNG = np.random.default_rng(0)
DECADES = pd.DataFrame(
    {"x": np.logspace(-5, 5, 200), "y": np.linspace(0, 9, 200) + RNG.random(200)}
)
TRIALS = pd.DataFrame({"x": range(5), "s": [1, 3, 5, 9, 990], "f": [9, 7, 5, 1, 10]})


@pytest.mark.parametrize(
    "term", [*(f"round(log(wt), {digits})" for digits in range(3, 15)), "log(wt.astype('float32'))"]
)
def test_a_rounded_term_gives_the_true_slope_or_none(mtcars, term):
    fit = rs.ridge(f"mpg ~ {term}", mtcars, 0)
    try:
        close(fit.margins().estimate, [fit.params.iloc[1] * np.mean(1 / mtcars.wt)], 1e-3)
    except rs.RidgeError as error:
        assert "is rounded" in str(error)


@pytest.mark.parametrize(
    ("term", "slope"),
    [
        ("log(x)", lambda x: 1 / x),
        ("log1p(x)", lambda x: 1 / (1 + x)),
        ("sqrt(x)", lambda x: 0.5 / np.sqrt(x)),
        ("I(1 / x)", lambda x: -1 / x**2),
        ("I(x^3)", lambda x: 3 * x**2),
        ("np.arcsinh(x)", lambda x: 1 / np.hypot(1, x)),
    ],
)
def test_a_variable_that_spans_ten_decades(term, slope):
    fit = rs.ridge(f"y ~ {term}", DECADES, 0)
    close(fit.margins().estimate, [fit.params.iloc[1] * slope(DECADES.x).mean()], 1e-6)


def test_given_rows_are_weighted_by_their_trials():
    fit = rs.ridge_glm("cbind(s, f) ~ x", TRIALS, 0, family="binomial")
    p = fit.predict()
    expected = fit.params["x"] * np.average(p * (1 - p), weights=TRIALS.s + TRIALS.f)
    close([expected], [0.0289], 2e-3)
    close(fit.margins(data=TRIALS).estimate, [expected], 1e-6)
    with pytest.warns(rs.RidgeWarning, match="lacks the trials"):
        close(
            fit.margins(data=TRIALS[["x"]]).estimate, [fit.params["x"] * np.mean(p * (1 - p))], 1e-6
        )


def test_only_the_combinations_that_occur_count_towards_the_limit():
    a = np.tile(np.arange(400), 2)
    data = pd.DataFrame({"a": a, "b": 399 - a, "x": RNG.normal(size=800), "y": RNG.random(800)})
    fit = rs.ridge("y ~ x:a + b", data, 0)
    found = fit.margins("x", by=["a", "b"])
    assert found[["a", "b"]].to_numpy().tolist() == data[["a", "b"]][:400].to_numpy().tolist()
    close(found.estimate, fit.params["x:a"] * np.arange(400), 1e-6)


@pytest.mark.parametrize(
    "at", [{"wt": range(10**10)}, dict.fromkeys(["wt", "hp", "qsec"], range(9000))], ids=len
)
def test_a_huge_grid_is_refused_before_it_is_built(mtcars, at):
    fit = rs.ridge("mpg ~ wt + hp + qsec + am", mtcars, 1)
    for average in (fit.means, fit.margins):
        with pytest.raises(rs.RidgeError, match="estimates"):
            average("am", at=at)
