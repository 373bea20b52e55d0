import contextlib
import math
import subprocess
import sys
import weakref

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ridgestats as rs
from tests.oracle import A, G, close, frame, quiet, sample, with_extras

DATA = with_extras(sample(30, 3))
ODD_NAMES = [
    "2nd",
    "GNP.deflator",
    "面積（㎡）",
    "class",
    "lambda",
    "my col",
    "ｘ１",
    "id",
    "np",
    "C",
    "I",
    "Q",
    "log",
    ".x",
    "a+b",
    "x^2",
    "Price ($)",
    "2019",
    "it's",
]


def names(formula, data=DATA, **options):
    return list(rs.ridge(formula, data, 1, **options).params.index[1:])


@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_column_name(name):
    data = {name: A["x"], "y": A["y"]}
    spellings = [".", f"`{name}`", f"I(`{name}` + 0)", f"np.positive(`{name}`)", f"Q({name!r})"]
    if not set(name) & set("+^'"):
        spellings.append(name)
    if name.replace(".", "").replace("（㎡）", "").isalnum() and not name.isdigit():
        spellings.append(f"I({name} * 1)")
    for spelling in spellings:
        fit = rs.ridge(f"y ~ {spelling}", data, 4)
        close(fit.params, [100, 1])
        close(fit.predict({name: [2]}), [102])
    assert names("y ~ .", data) == names(f"y ~ `{name}`", data) == [name]


def test_full_width_names_are_not_normalised():
    with pytest.raises(rs.RidgeError, match="no column 'ｘ１'. Did you mean 'x1'"):
        rs.ridge("y ~ log(ｘ１)", DATA)


def test_the_dot():
    assert names("log(y + 9) ~ . - g - c", weights="w") == ["x0", "x1", "x2"]
    assert names("y ~ (. - g - c - w - x2)^2") == ["x0", "x1", "x0:x1"]
    assert names("y ~ . - g - w", cov_type=rs.Cluster("c")) == ["x0", "x1", "x2"]
    assert rs.ridge("y ~ . - z", {**A, "z": [None] * 4}, 4).nobs == 4


def test_a_caret_is_a_power():
    x = np.arange(1, 6)
    fit = rs.ridge("y ~ x + I(x^2)", {"x": x, "y": x * x}, 0)
    close(fit.params, [0, 0, 1])
    assert fit.params.index[2] == "I(x^2)"
    close(rs.ridge("y ~ I(1 + 2*x^2)", {"x": x, "y": x * x}, 0).params, [-0.5, 0.5])


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x0 + x0**2", r"I\(x0\*\*2\)"),
        ("x0^2", r"I\(x0\^2\)"),
        ("x0 - x1", "removes nothing"),
        ("x0 + y", "also on the right"),
        ("x0 + -1", "intercept stays"),
    ],
)
def test_a_likely_slip_is_warned(right, message):
    with pytest.warns(rs.RidgeWarning, match=message):
        assert names(f"y ~ {right}") == ["x0"]


def test_nothing_reaches_inside_a_string():
    data = {"g": ["a^b", "x . `y`", "a^b", "~"], "y": A["y"]}
    close(rs.ridge("y ~ I(g == 'a^b') + I(g == 'x . `y`')", data, 0).params, [103, -4, -4])


def test_a_column_called_c_and_the_function_both_work():
    assert names("y ~ C(g) + C", {**G, "C": [1, 2, 4, 3, 7, 5]}) == ["C(g)[T.b]", "C(g)[T.c]", "C"]


def test_built_in_functions():
    expected = DATA.assign(
        a=np.log2(DATA.w), b=np.sqrt(DATA.w), d=np.maximum(DATA.x0, 0), y=DATA.y - DATA.x1
    )
    fit = rs.ridge("y ~ log(w, 2) + sqrt(w) + pmax(x0, 0) + as.factor(c) + offset(x1)", DATA, 1)
    plain = rs.ridge("y ~ a + b + d + C(c)", expected, 1)
    close(fit.params, plain.params)
    close(fit.predict(DATA), plain.fittedvalues + DATA.x1)
    close(fit.resid, plain.resid)


def test_the_callers_objects():
    def twice(x):
        return 2 * x

    # A variable called `scale`, or math's `log`, must not hide the formula's function.
    power, knots, outside, scale, log = 3, [0.0], DATA.x2.to_numpy(copy=True), 2.0, math.log  # noqa: F841
    formula = "y ~ twice(x0) + I(x1**power) + bs(x1, knots=knots) + outside + scale(w) + log(w)"
    fit = rs.ridge(formula, DATA, 1)
    plain = rs.ridge("y ~ x0 + I(x1**3) + bs(x1, knots=[0]) + x2 + w + np.log(w)", DATA, 1)
    knots[0], outside[0] = 1, 9
    close(fit.fittedvalues, plain.fittedvalues)
    close(fit.predict(DATA.assign(outside=DATA.x2)), plain.fittedvalues)


def test_a_fit_keeps_no_other_variable_alive():
    def fitted():
        bystander = np.zeros(5)
        return rs.ridge("y ~ log(w)", DATA, 1), weakref.ref(bystander)

    fit, bystander = fitted()
    assert fit.lam == 1
    assert bystander() is None


def test_options_find_terms_however_they_are_spelt():
    formula = "y ~ x0*g + I(x1^2) + log(w + 1)"
    fit = rs.ridge(
        formula, DATA, 1, unpenalized=["g:x0", "log(w+1)"], penalty={"I(x1 ** 2)": 3, "`x0`": 2}
    )
    assert fit.terms().lam.to_dict() == {
        "Intercept": 0,
        "g": 1,
        "x0": 2,
        "x0:g": 0,
        "I(x1^2)": 3,
        "log(w + 1)": 0,
    }


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y + x0", "no '~'"),
        ("y ～ x0", "no '~'"),
        ("~ x0", "Name the response"),
        ("y - x1 ~ x0", r"inside I\("),
        ("y + x1 ~ x0", "one column"),
        ("y ~ x0 ~ x1", "one '~'"),
        ("y ~ x0 +", "term is expected"),
        ("y ~ log(x0", "never closed"),
        ("y ~ `x0", "never closed"),
        ("y ~ x0 x1", "cannot be read"),
        ("y ~ 2*x0", r"inside I\("),
        ("y ~ 0", "no columns"),
        ("y ~ X0", "Did you mean 'x0'"),
        ("y ~ . - xx0", "Did you mean 'x0'"),
        ("y ~ type", "no column 'type'"),
        ("y ~ GNP.deflator", "no column 'GNP.deflator'"),
        ("y ~ nope(x0)", r"nope\(\)"),
        ("y ~ 'x0'", "without quotes"),
        ("y ~ g:offset(x0)", "offset cannot"),
        ("y ~ log(c)", "not finite.*log of zero"),
        ("y ~ log(g)", "hold numbers"),
        ("y ~ poly(c, 9)", "distinct values"),
        ("y ~ C(g, Treatment('q'))", "'q' not found"),
        ("y ~ x0 + offset(poly(x1, 2))", "one column"),
    ],
)
def test_a_bad_formula_names_the_cause(formula, message):
    with pytest.raises(rs.RidgeError, match=message):
        rs.ridge(formula, DATA)


def test_very_wide_formulas():
    x = np.random.default_rng(0).normal(size=(6, 50_000))
    data = frame(x, x[:, 0])
    centred = (x - x.mean(axis=0))[:, :5000]
    expected = centred.T @ np.linalg.solve(centred @ centred.T + np.eye(6), data.y)
    written = "y ~ " + " + ".join(data.columns[:5000])
    close(rs.ridge(written, data, 1, standardize=False).params[1:], expected)
    assert len(rs.ridge("y ~ .", data, 1e5).bse) == 50_001


LIMITS_SCRIPT = """
import resource, numpy as np, pandas as pd, ridgestats as rs
rng = np.random.default_rng(0)
data = pd.DataFrame(rng.normal(size=(40_000, 60))).add_prefix("x").rename(columns={"x0": "y"})
data["a"], data["b"] = np.arange(40_000) % 9000, np.arange(40_000) // 2
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 300_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for right, culprit in [
    ("x1 + (.)^5", "(.)^5"), (".:.:.:.", ".:.:."), ("C(a):C(b)", "C(a):C(b)"),
    ("x1 + C(b)", "C(b)"),
    ("C(a, Helmert)", "Helmert"), ("bs(x1, df=100000000)", "bs(x1"), ("poly(x1, 99999)", "poly(x1"),
    ("(" * 5000 + "x1" + ")" * 5000, "brackets"), ("x1 + " * 200_000 + "x2", "characters"),
    ("I(" + "x1 + " * 5000 + "x2)", "x1 + x1"),
    (":".join(f"I(x{k} > 0)" for k in range(1, 30)), "crossed"),
    ("bs(x1, 25):bs(x2, 25):bs(x3, 22)", "bs(x1, 25):"),
]:
    try:
        rs.ridge("y ~ " + right, data, solver="exact")
    except rs.RidgeError as error:
        assert culprit in str(error) and "MemoryError" not in str(error), error
        print("refused")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap reads /proc")
def test_limits_are_refused_before_allocating():
    done = subprocess.run(
        [sys.executable, "-c", LIMITS_SCRIPT], capture_output=True, text=True, check=False
    )
    assert done.stdout.split() == ["refused"] * 12, done.stderr


PIECES = [" ", "\n", "\0", *"x0 x1 g c y . + + - * : / ^ ** ( ( ) ) [ ] , = ` ' \" ~ |".split()]
PIECES += "0 1 2 .5 1e400 é \\ { } if not lambda None df= levels= Sum 'a' `x0`".split()
PIECES += "I( C( Q( log( poly( bs( cr( te( center( offset( np. .mean() c(".split()


@settings(max_examples=1000)
@given(
    st.lists(st.sampled_from(PIECES), max_size=9).map("".join) | st.text(max_size=12), st.booleans()
)
@pytest.mark.slow
def test_any_text_gives_a_fit_or_a_ridge_error(text, whole):
    with contextlib.suppress(rs.RidgeError), quiet():
        fit = rs.ridge(text if whole else f"y ~ {text}", DATA, 1)
        assert np.isfinite(fit.params).all()


ARGUMENTS = st.sampled_from(
    "x0|g|c|x0 > 0|-1|0|2|2.5|'a'|None|[1, 2]|df=3|levels=2|Sum|knots=[]|bs(x0, 4)|C(g)".split("|")
)


@settings(max_examples=600)
@given(
    st.sampled_from("I C log poly bs cr cc te center scale offset ifelse c max".split()),
    st.lists(ARGUMENTS, max_size=3),
)
def test_any_call_gives_a_fit_or_a_ridge_error(function, arguments):
    with contextlib.suppress(rs.RidgeError), quiet():
        fit = rs.ridge(f"y ~ {function}({', '.join(arguments)})", DATA, 1)
        close(fit.predict(pd.concat([DATA, DATA[:3]]))[:30], fit.fittedvalues)
