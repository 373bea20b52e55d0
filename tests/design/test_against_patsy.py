"""patsy is the authority on what a formula means."""

import numpy as np
import patsy
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import ridgestats as rs
from ridgestats.models.design import DesignOptions, build_design
from ridgestats.outcomes.base import Outcome
from tests.oracle import close, quiet, sample, with_extras

DATA = with_extras(sample(60, 3)).assign(
    h=list("uvw") * 20, k=np.arange(60) % 4 * 2, flag=np.arange(60) % 5 < 2
)
OPERANDS = [
    *"x0 x1 x2 k g h flag C(k) C(g,Sum) C(h,Helmert) C(k,Poly) C(h,Diff) C(k//4)".split(),
    *"C(g,Treatment('c')) I(x0**2) I(x0+x1) I(x1>0) np.exp(-x0/9) center(x1) Q('x1')".split(),
    *"standardize(x2) scale(x0,ddof=1) center(center(x0)**2) bs(x0,4) cr(x1,df=3)".split(),
    *"cc(x2,df=3) te(cr(x0,3),cr(x1,3),constraints='center')".split(),
    "C(h, levels=['w', 'u', 'v'])",
    "C(h, [[1, 0], [0, 2], [-1, 1]])",
    "I( x0 - x0.mean() )",
    "I((x0*x1).abs())",
    "cube(x2)",
    "0",
    "1",
]


def cube(x):
    return x**3


def design_of(formula, data, **options):
    with quiet():
        design = build_design(
            formula, data, DesignOptions(by_column=True, **options), {}, Outcome()
        )
    block = design.rows.held
    return design.blueprint.names, block.shifted(np.zeros(block.width + 1)).toarray()


def check(right):
    try:
        y, x = patsy.dmatrices(f"y ~ {right}", DATA)
    except patsy.PatsyError:
        assume(False)
    assume(x.shape[1])
    names, columns = design_of(f"y ~ {right}", DATA)
    assert names == x.design_info.column_names
    close(columns, np.hstack([x, y]), 1e-12, floor=1e-13)


@pytest.mark.parametrize("operand", OPERANDS[:-2])
def test_each_operand(operand):
    check(f"{operand} + x0*h")


def formulas(operands, leaves):
    def combine(parts):
        joined = st.tuples(parts, st.sampled_from(" + | + | - |*|:|/".split("|")), parts).map(
            "".join
        )
        return (
            joined
            | joined.map("({})".format)
            | st.tuples(joined, st.integers(1, 3)).map(lambda t: "({})**{}".format(*t))
        )

    return st.recursive(st.sampled_from(operands), combine, max_leaves=leaves)


@settings(max_examples=150)
@given(formulas(OPERANDS, 5))
def test_any_formula(right):
    check(right)


@settings(max_examples=300)
@given(formulas("x0 x1 g h flag 0 1 -1".split(), 9))
@pytest.mark.slow
def test_the_algebra_of_terms(right):
    check(right)


@pytest.mark.parametrize("right", ["g*h", "g:h", "g*x0", "x0 + g:x0 + h", "g/h"])
def test_full_coding_does_not_depend_on_labels(right):
    relabelled = DATA.assign(
        g=DATA.g.map(dict(zip("abcd", "zxyw", strict=True))),
        h=DATA.h.map({"u": "c", "v": "a", "w": "b"}),
    )
    fits = [rs.ridge(f"y ~ {right}", data, 5, coding="full") for data in (DATA, relabelled)]
    close(fits[0].fittedvalues, fits[1].fittedvalues)
    assert not any("T." in name for name in fits[0].params.index)


def test_full_coding_keeps_written_contrasts_and_unpenalised_factors():
    fit = rs.ridge("y ~ C(g, Sum) + h + flag", DATA, 5, coding="full", unpenalized="h")
    assert list(fit.params.index[3:]) == [
        "C(g, Sum)[S.c]",
        "h[T.v]",
        "h[T.w]",
        "flag[False]",
        "flag[True]",
    ]


@pytest.mark.parametrize(
    "right", ["0 + C(h, M)*g", "C(h, M):g", "C(h, M):x0 + g:x0 + C(h, M):g:x0"]
)
def test_full_coding_beside_a_contrast_matrix(right, each_route):
    formula = f"y ~ {right}".replace("M", "[[1, 0], [0, 1], [-1, -1]]")
    columns = design_of(formula, DATA, coding="full")[1]
    x, diagonal = columns[:, :-1], np.ones(columns.shape[1] - 1)
    diagonal[0] = right.startswith("0")
    fit = rs.ridge(formula, DATA, 1, coding="full", standardize=False)
    close(fit.params, np.linalg.solve(x.T @ x + np.diag(diagonal), x.T @ DATA.y))
    reference = patsy.dmatrices(formula, DATA)[1]
    close(x @ np.linalg.lstsq(x, reference, rcond=None)[0], reference)
