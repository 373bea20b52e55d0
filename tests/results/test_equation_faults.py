"""An equation gives the predictions, or is refused."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.oracle import close, quiet

RNG = np.random.default_rng(0)
MONTHS = pd.period_range("2020-01", periods=3, freq="M")[np.arange(60) % 3]
DATA = pd.DataFrame(
    {
        "y": RNG.normal(size=60),
        "x": RNG.normal(size=60),
        "w": RNG.uniform(1, 5, 60),
        "µg": RNG.normal(size=60),
        "p": RNG.integers(2_000_000, 9_000_000, 60),
        "small": RNG.integers(20, 100, 60).astype(np.int8),
        "a": np.where(np.arange(60) % 2, np.nan, 1),
        "b": np.where(np.arange(60) % 3, np.nan, 1),
        "g": RNG.choice(list("abc"), 60),
        "month": MONTHS,
        "day": MONTHS.to_timestamp().date,
    }
)


def evaluated(fit):
    def lag(x, k=1):
        return x.shift(k)

    names = {"pmax": np.maximum, "log": np.log, "exp": np.exp, "ifelse": np.where, "lag": lag}
    return eval(str(fit.equation()), {**names, "Q": DATA.get, **DATA})


@pytest.mark.parametrize(
    "right", ["C(month)", "C(day)", "I(p ** 3)", "I(is.na(a) + is.na(b))", "µg"]
)
def test_it_evaluates_to_the_predictions(right):
    fit = rs.ridge(f"y ~ {right}", DATA, 1)
    close(evaluated(fit), fit.fittedvalues, 1e-8)


@pytest.mark.parametrize(
    "term", ["scale(lag(x, [1, 4]))", "I(lag(x, range(3)).mean(axis=1))", "I(small * small)"]
)
def test_what_it_would_get_wrong_is_refused_by_name(term, tmp_path):
    fit = rs.ridge(f"y ~ w + {term}", DATA, 1)
    fit.save(tmp_path / "fit")
    for each in fit, rs.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)).with_lam(2):
        with pytest.raises(rs.RidgeError) as caught:
            each.equation()
        assert f"cannot write {term}" in str(caught.value)


def test_the_advice_on_whole_numbers_works():
    fit = rs.ridge("y ~ I(small * small)", DATA.astype({"small": float}), 1)
    close(eval(str(fit.equation()), {"small": DATA.small.astype(float)}), fit.fittedvalues)


INNER = ["x", "w", "p", "small", "µg", "log(w)", "lag(x)", "impute(a)", "(x > 0)", "is.na(b)"]
OUTER = [
    "I({} + {})",
    "I({} * {})",
    "I({} - {} ** 3)",
    "scale(1 * {})",
    "center(1 * {}):g",
    "pmax({}, {})",
    "ifelse(g == 'a', {}, {})",
    "ns(w, 3):I(1 * {})",
    "poly(x, 2) + offset(w / 9) + I(1 * {})",
]


@pytest.mark.parametrize("seed", range(30))
def test_any_formula_has_a_true_equation_or_none(seed):
    rng = np.random.default_rng(seed)
    terms = [outer.format(*rng.choice(INNER, 2, replace=False)) for outer in rng.choice(OUTER, 2)]
    with quiet():
        fit = rs.ridge("y ~ " + " + ".join(terms), DATA, 3)
    try:
        found = pd.Series(evaluated(fit), DATA.index)
    except rs.RidgeError:
        # Only integers that wrap round have no equation here.
        assert any(name in " ".join(terms) for name in ("p ", "p)", "p,", "small"))
    else:
        close(found[fit.fittedvalues.index], fit.fittedvalues, 1e-6, 1e-6)


@pytest.mark.parametrize("level", [26, -8, 0])
def test_a_cox_baseline_gives_the_survival_whatever_the_offset(level):
    data = DATA.assign(o=level + DATA.x / 5, time=np.exp(DATA.y))
    fit = rs.ridge_cox("Surv(time, w > 2) ~ x + offset(o)", data, 1)
    equation = fit.equation([0.5, 2])
    risks = np.exp(eval(str(equation), dict(data[:4]))).to_numpy()
    printed = [float(row[1]) for row in equation.summary().grids[1].rows]
    close(np.power(printed, risks[:, None]).T, fit.survival(data[:4], [0.5, 2]), 1e-6)
