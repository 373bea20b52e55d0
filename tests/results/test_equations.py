"""equation(), predict(which="terms") and ratios(between=), against predict()."""

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.models.test_every_model import MODELS, fit_of
from tests.oracle import close, quiet, sample, with_extras

RAW = with_extras(sample(150, 3, seed=3))
DATA = RAW.assign(
    y=(RAW.y > RAW.y.median()) * 1,
    gappy=RAW.x1.mask(RAW.c == 2),
    kind=RAW.g.mask(RAW.c == 3),
    skewed=np.exp(3 * RAW.x2 / RAW.x2.std()),
    year=2000 + 5 * RAW.w,
    band=pd.cut(RAW.w, [0, 1, 2, 3]),
    **{"a.b c": RAW.x2},
)
BEYOND = DATA.assign(x0=1.5 * DATA.x0, x1=DATA.x1 - 2)


def capped(x, at=1):
    return x.clip(upper=at)


def evaluated(fit, data):
    def lag(x, k=1, by=None):
        return (x if by is None else x.groupby(by)).shift(k)

    names = {"pmax": np.maximum, "log": np.log, "ifelse": np.where, "np": np, "Q": data.get}
    return eval(str(fit.equation()), {**names, **data, "capped": capped, "lag": lag})


TERMS = [
    "g * x0 + `a.b c`",
    "C(c, Sum):x1 + relevel(g, 'c') + I(x0 > 0) + band",
    "factor(c % 2, levels=[0, 1], labels=['even', 'odd'])",
    "ns(x0, 4) * g",
    "bs(w, 6) + bs(x2, df=4, degree=1):x1",
    "bs(w, knots=[1, 1, 2], degree=2) + bs(x2, degree=0, df=3)",
    "cr(x0, df=5, constraints='center') + cc(x1, df=4)",
    "s(x0) + s(log(w), k=6):g",
    "s(year) + poly(year, 4)",
    "ns(skewed, 8)",
    "te(cr(x0, 3), cc(x1, df=3), constraints='center')",
    "poly(x0, 3) * poly(x1, 2, raw=True)",
    "center(x0) + scale(x1):standardize(w) + scale(x2, 3, 2) + I(x0 / sd(x0) - mean(w))",
    "cut(w, 3) + cut(x0, [-Inf, 0, 1, Inf], right=FALSE) + cut(x2, 4, labels=FALSE)",
    "ns(impute(gappy), 3) + is.na(gappy) + impute(kind)",
    "capped(x0, at=2) + ifelse(g == 'a', x0, 0) + np.sqrt(w) + I((x0 > 0) + (x1 > 0))",
    "I(w > median(w)) + I(x0^2) + offset(log(w)) + offset(x1 / 9)",
]


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("coding", ["reference", "full"])
@pytest.mark.sweep
def test_an_equation_gives_the_predictions(terms, coding, tmp_path):
    with quiet():
        fit = rs.ridge(f"y ~ {terms}", DATA, 0.1, coding=coding)
    fit.save(tmp_path / "fit")
    loaded = rs.load(tmp_path / "fit", {"capped": capped})
    close(evaluated(loaded, BEYOND), fit.predict(BEYOND), 1e-8, 1e-8)
    assert "_learnt" not in fit.equation().as_latex()


def test_an_equation_has_its_lags():
    fit = rs.ridge("y ~ lag(log(w), [1, 3], by=g) + lag(y) + lag(x0, k=range(2)):g", DATA, 1)
    close(evaluated(fit, DATA).dropna(), fit.fittedvalues, 1e-8)


def test_a_spline_is_truncated_powers():
    fit = rs.ridge("y ~ ns(w, knots=[2], Boundary.knots=[1, 3]) + g", DATA, 1)
    parts = [f"pmax(w - {knot}, 0) ** 3" for knot in (1, 2, 3)]
    levels = [f'(g == "{level}")' for level in "bcd"]
    assert list(fit.equation().summary().to_frame().index) == ["1", *levels, "w", *parts]


def test_a_long_equation_compiles():
    wide = sample(20, 4000)
    fit = rs.ridge("y ~ .", wide, 1)
    close(eval(str(fit.equation()), wide.iloc[0].to_dict()), fit.fittedvalues[0])


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ("cbind(x0, x1)", "a matrix"),
        ("lag(cbind(x0, x1))", "a matrix"),
        ("I(poly(x0, 2)[:, 0])", "inside another expression"),
        ("x0.cumsum()", "depends on the other rows"),
    ],
)
def test_what_has_no_equation(terms, words):
    with pytest.raises(rs.RidgeError, match=words):
        rs.ridge(f"y ~ {terms}", DATA, 1).equation()


@pytest.mark.parametrize("model", sorted(MODELS.keys() - {"multinomial"}))
def test_every_model_says_what_it_is(model):
    shaped = {"prior": {"x0": 0.2}, "penalty": {"x0 + x1": rs.Difference()}}
    if "lasso" in model:
        pytest.importorskip("sklearn")
        shaped = {}
    fit = fit_of(model, "y ~ g * x2 + x0 + x1 + offset(w / 5)", DATA, **shaped)
    linear, parts = fit.predict(BEYOND, which="linear"), fit.predict(BEYOND, which="terms")
    close(evaluated(fit, BEYOND), linear, 1e-8, 1e-8)
    close(parts.sum(axis=1), linear)
    close(parts["offset(w / 5)"], BEYOND.w / 5)
    close(parts["x0"], fit.params["x0"] * (BEYOND.x0 - DATA.x0.mean() * (model == "cox")))


@pytest.mark.parametrize("model", ["binomial", "poisson", "cox"])
def test_a_ratio_is_that_of_two_predictions(model):
    fit = fit_of(model, "y ~ ns(x0, 3) * g + x1 + I(x1^2) + offset(log(w)) + w", DATA)
    between = {"x0": (0, 2), "g": ("a", "c"), "x1": (1, -1), "w": (1, 2)}
    found, base = (
        fit.ratios(between=between, at={"x0": 1, "g": "b"}),
        {"x0": 1, "g": "b", "x1": 0, "w": 1},
    )
    for name, pair in between.items():
        rows = pd.DataFrame(base | {name: list(pair)})
        step = np.diff(fit.predict(rows, which="linear"))[0]
        contrast = np.diff(fit.design(rows), axis=0)
        centre = step + contrast[0] @ (fit.debiased - fit.params)
        reach = 1.959963984540054 * fit.t_test(contrast).sd[0]
        close(np.log(found.loc[name]), [step, centre, centre - reach, centre + reach])
    ax = rs.plots.plot_ratios({"a": fit, "b": fit}, between=between, at={"x0": 1, "g": "b"})
    assert ax.get_yticklabels()[0].get_text() == "x0: 0 to 2, g = b"
    close([line.get_xdata() for line in ax.lines[1:3]], found[["debiased", "ratio"]].T)


def test_a_linear_fit_of_a_log_has_ratios_in_any_base():
    natural, decimal = (rs.ridge(f"{log}(w) ~ x0", DATA, 1) for log in ("log", "log10"))
    close(decimal.ratios(), natural.ratios())
    close(decimal.ratios(between={"x0": (0, 1)}), natural.ratios().loc[["x0"]])
    rows = rs.compare({"a": decimal, "b": natural}, exponentiate=True).grids[0].rows
    assert [row[1] for row in rows] == [row[2] for row in rows]
    drawn = [line.get_xdata() for line in rs.plots.plot_ratios(decimal).lines[1:3]]
    close(drawn, natural.ratios()[["debiased", "ratio"]][1:].T)
    with pytest.warns(rs.RidgeWarning, match="is no ratio"):
        rs.compare({"a": rs.ridge("w ~ x0", DATA, 1)}, exponentiate=True)


def test_a_ratio_goes_through_every_lag():
    fit = rs.ridge("log(w) ~ lag(x0, range(3), by=g) + x0:lag(x1)", DATA, 1)
    found = fit.ratios(between={"x0": (1, 3)}, at={"x1": 5})
    close(np.log(found["ratio"]), [2 * (fit.params.iloc[1:] @ [1, 1, 1, 5])])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"between": {"x0": (0, 1)}}, "depends on 'g'"),
        ({"between": {"x9": (0, 1)}}, "not a variable"),
        ({"between": {"x1": 3}}, "two values"),
        ({"between": {"x1": (0, None)}}, "must not be missing"),
        ({"between": {"g": ("a", "z")}, "at": {"x0": 1}}, "the level 'z'"),
        ({"at": {"x0": 1}}, "between="),
    ],
)
def test_refused_ratios(options, words):
    with pytest.raises(rs.RidgeError, match=words):
        fit_of("binomial", "y ~ x0 * g + x1", DATA).ratios(**options)


def test_weighted_lags_are_written_or_refused():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.random((40, 2)), columns=["x", "y"])
    fit = rs.ridge("y ~ log1p(lag(x, range(2)) @ np.array([0.6, 0.4]))", rows, 1)

    def shifted(x, steps):
        return pd.DataFrame({k: x.shift(k) for k in steps})

    names = {"x": rows.x, "np": np, "log1p": np.log1p, "lag": shifted}
    close(eval(str(fit.equation()), names)[1:], fit.predict())
    with pytest.raises(rs.RidgeError, match="cannot write"):
        rs.ridge("y ~ I(lag(x, range(2)) @ np.tri(2))", rows, 1).equation()


@pytest.mark.parametrize("options", [{}, {"penalty": {"X": rs.Difference()}, "prior": {"x": 1}}])
def test_contributions_are_the_sums_of_the_parts(options):
    rng = np.random.default_rng(0)
    data = {"x": rng.random(30), "X": rng.random((30, 4)), "g": list("abc") * 10}
    data |= {"y": rng.normal(size=30), "n": rng.integers(1, 4, 30)}
    fit = rs.ridge("y ~ g + x + X", data, 2, weights=rs.Counts("n"), **options)
    found, sums = fit.contributions().set_index("term"), data["n"] @ fit.design()
    close(found.estimate, data["n"] @ fit.predict(which="terms"))
    own = sums.filter(like="X[")
    close(found.std_error["X"] ** 2, own @ fit.cov_params(list(own.index)) @ own)
    close(fit.contributions(data).estimate, fit.predict(data, which="terms").sum())
    with pytest.raises(rs.RidgeError, match="have gaps"):
        fit.contributions(data | {"x": [np.nan, *data["x"][1:]]})
    held = rs.ridge("y ~ x + X", data, 2, bounds={"X[0]": (5, None)}, cov_type="bayes")
    assert list(held.contributions().std_error.isna()) == [False, False, True]


def test_ratios_keep_their_values_through_joins_and_comparisons():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.uniform(20, 80, 200), "z": rng.normal(size=200)})
    rows["y"] = rng.poisson(np.exp(((rows.age - 50) / 30) ** 2))
    fit = rs.ridge_glm("y ~ ns(age, 3) + z", rows, 1, family="poisson")
    pairs = [(50, 35), (50, 70)]
    joined = pd.concat([fit.ratios(between={"age": pair}) for pair in pairs])
    together = fit.ratios(between={"age": pairs})
    close(together, joined)
    table = rs.compare({"A": fit}, between={"age": pairs}, rows=["age"], digits=5)
    for text in joined.as_markdown(), together.as_markdown(), table.as_markdown():
        assert "| age: 50 to 35 |" in text and "| age: 50 to 70 |" in text
        assert "this table" not in text
    assert f"[{together.lower.iloc[1]:.4f}, {together.upper.iloc[1]:.4f}]" in table.as_text()
    assert "A: Rate ratio" in pd.concat({"A": together, "B": together}, axis=1).as_markdown()
    assert "make a curve together" in rs.compare({"A": fit}, exponentiate=True).as_markdown()
    assert "depends on where 'z'" in repr(fit.ratios(between={"age": pairs}, at={"z": 1})).replace(
        "\n", " "
    )


def test_a_comparison_of_ratios_keeps_their_caveats():
    fit = rs.ridge("log(w) ~ x0 + lag(log(w))", DATA, 1)
    assert (
        "Earlier outcomes are held" in rs.compare({"A": fit}, between={"x0": (0, 1)}).as_markdown()
    )


def test_a_centred_term_contributes_nothing_and_has_no_test():
    found = rs.ridge("y ~ s(x0) + center(x1)", DATA, 1).contributions()[1:]
    assert not found.estimate.any() and found.p_value.isna().all()
    with pytest.raises(rs.RidgeError, match="contributions.. needs rows"):
        rs.ridge("y ~ x0", lambda: [DATA[:20], DATA[20:]], 1).contributions()
