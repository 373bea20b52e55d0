"""`starts_with` and `matches`, wherever terms are named."""

import pytest

import ridgestats as rs
from tests.oracle import close, sample, with_extras

DATA = with_extras(sample(60, 4)).rename(columns={"x2": "x.2", "x3": "max 3"}).assign(xw=1.5)


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("starts_with('x')", "x0 + x1 + x.2"),
        ('starts_with("x.")', "x.2"),
        (r"matches('\d$')", "x0 + x1 + x.2 + `max 3`"),
        (r"matches('x\\d')", "x0 + x1"),
        (r"g*matches(r'^x\d')", "g*(x0 + x1)"),
        (". - starts_with('x') - c", "`max 3` + w + g"),
        ("matches('[yw]$')", "w"),
    ],
)
def test_in_a_formula(short, long):
    found, expected = (rs.ridge(f"y ~ {right}", DATA, 2, weights="xw") for right in (short, long))
    assert found.params.equals(expected.params)


def test_in_options():
    formula = "y ~ x0 + log(w) + x.2 + `max 3` + x1:g"
    found = rs.ridge(
        formula, DATA, 2, unpenalized="starts_with('x')", penalty={"matches('log')": 3}
    )
    expected = rs.ridge(formula, DATA, 2, unpenalized=["x0", "x.2"], penalty={"log(w)": 3})
    close(found.params, expected.params)
    rules = [rs.PerTerm({"x": terms}) for terms in ("matches('x')", ["x0", "x.2", "max 3"])]
    close(*(rs.ridge(formula, DATA, rule).penalties for rule in rules))


def test_a_function_of_that_name_is_still_the_callers():
    def matches(values):
        return values == "a"

    close(rs.ridge("y ~ matches(g)", DATA, 1).params, rs.ridge("y ~ I(g == 'a')", DATA, 1).params)


@pytest.mark.parametrize(
    ("right", "options", "message"),
    [
        ("starts_with('X')", {}, "picks none of 'x0'"),
        ("matches('(')", {}, "not a regular expression"),
        ("starts_with(x0)", {}, "one text in quotes"),
        ("log(starts_with('x'))", {}, "cannot be inside another function"),
        ("x0", {"unpenalized": "starts_with('w')"}, "not a term"),
    ],
)
def test_refusals(right, options, message):
    with pytest.raises(rs.RidgeError, match=message):
        rs.ridge(f"y ~ {right}", DATA, 1, **options)
