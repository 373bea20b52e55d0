"""Each of several responses gets the fit that it would get alone on the same rows."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from ridgestats.core.tuning import refits
from tests.oracle import Dense, close, design, quiet, sample, with_extras

RIGHT = "starts_with('x') + g + offset(z)"
RULES = ["auto", "gcv", "loo", "reml", "cv", rs.CV(4, groups="c"), rs.CV("c"), [1, 30], 2.5]
RULES += [rs.PerTerm({"x": "starts_with('x')"})]


def three(n=60, p=5):
    data = with_extras(sample(n, p))
    rng = np.random.default_rng(5)
    noise = rng.normal(size=(3, n))
    data = data.assign(a=1e6 + data.x0 + 0.3 * noise[0], b=np.exp(noise[1] + data.x1 / 3))
    return data.assign(z=noise[2] / 9)


def alone(label, data, *arguments, **options):
    return rs.ridge(f"{label} ~ {RIGHT}", data, *arguments, **options)


@pytest.mark.sweep
@pytest.mark.parametrize("shape", [(60, 5), (24, 40)], ids=str)
@pytest.mark.parametrize("lam", RULES, ids=str)
def test_each_is_the_fit_of_that_response_alone(lam, shape, each_route):
    data = three(*shape)
    data.loc[3, "a"] = np.nan
    options = {"weights": "w", "unpenalized": "g", "cov_type": "HC2"}
    with quiet():
        fit = rs.ridge(f"cbind(y, a, log(b)) ~ {RIGHT}", data, lam, **options)
        expected = {label: alone(label, data.dropna(), lam, **options) for label in fit}
    assert list(fit) == ["y", "a", "log(b)"] and fit.nobs == len(data) - 1
    for name, own in expected.items():
        close([fit.lam[name], fit.edf[name], fit[name].loo], [own.lam, own.edf, own.loo], 1e-6)
        close(fit.params[name], own.params, 1e-6)
        close(fit.bse[name], own.bse, 1e-6)
        close(fit.resid[name], own.resid, 1e-6, 1e-6)
        close(fit.predict(data)[name], own.predict(data), 1e-6)
        assert (fit[name].model.endog_names, fit[name].selection.rule) == (name, own.selection.rule)


def test_folds_against_refits_in_batches_with_a_level_that_a_fold_lacks(each_route, monkeypatch):
    data, built, build = three(200, 3), [], refits.Refits.__init__
    monkeypatch.setattr(refits, "MOST_FOLD_CELLS", 7 * 6 * 7)
    monkeypatch.setattr(refits.Refits, "__init__", lambda *args: built.append(1) or build(*args))
    data["x3"] = 1.0 * (data.c == 2)
    fit = rs.ridge("cbind(y, a, b) ~ starts_with('x')", data, rs.CV("c", grid=[7]))
    assert len(built) == 2
    for name in fit:
        close(fit[name].selection.curve.score, [Dense(design(data), data[name], 7).cv(data.c)])


def test_ways_to_give_them():
    data = three().filter(["x0", "x1", "a", "b"])
    expected, responses = rs.ridge("cbind(a, b) ~ .", data, 3).params, data[["a", "b"]]
    assert list(expected.index) == ["Intercept", "x0", "x1"]
    for left, given, names in [
        ("cbind(matches('^[ab]$'))", data, ["a", "b"]),
        ("cbind(first = a, `b`)", data, ["first", "b"]),
        ("responses", data, ["a", "b"]),
        ("Y", {"Y": responses, **data[["x0", "x1"]]}, ["a", "b"]),
        ("Y", {"Y": responses.to_numpy(), **data[["x0", "x1"]]}, ["Y[0]", "Y[1]"]),
        ("cbind(a, b)", lambda: [data[:20], data[20:]], ["a", "b"]),
    ]:
        found = rs.ridge(f"{left} ~ x0 + x1", given, 3).params
        close(found, expected)
        assert list(found) == names
    one = rs.ridge("cbind(a) ~ x0 + x1", data, 3)
    close(one.resid["a"], rs.ridge("a ~ x0 + x1", data, 3).resid, floor=1e-9)


@pytest.mark.parametrize("lam", ["loo", rs.CV(groups="c")], ids=str)
def test_in_chunks(lam, tall_route):
    data = three(120)
    fit = rs.ridge(f"cbind(y, a) ~ {RIGHT}", lambda: [data[:50], data[50:]], lam, cov_type="HC1")
    expected = alone("a", data, lam, cov_type="HC1")
    close(fit.bse["a"], expected.bse, 1e-6)
    close(fit["a"].influence(data[:9]), expected.influence()[:9], 1e-5)


@pytest.mark.parametrize("covariance", [True, False])
def test_storage(covariance, tmp_path):
    data = three()
    fit = rs.ridge(f"cbind(y, a) ~ {RIGHT}", data, "reml", cov_type="HC1")
    fit.save(tmp_path / "both", covariance=covariance)
    fit["a"].save(tmp_path / "one", covariance=covariance)
    loaded, pickled = rs.load(tmp_path / "both"), pickle.loads(pickle.dumps(fit))
    for other in (loaded, pickled):
        assert str(other.summary()) == str(fit.summary())
        pd.testing.assert_frame_equal(other.tidy(), fit.tidy())
        pd.testing.assert_frame_equal(other.predict(data), fit.predict(data))
    for one in (rs.load(tmp_path / "one"), loaded["a"], pickle.loads(pickle.dumps(fit["a"]))):
        assert str(one.summary()) == str(fit["a"].summary())
    close(pickled.with_lam(9).resid["a"], alone("a", data, 9).resid, floor=1e-8)


def test_warnings_name_their_responses_and_do_not_flood():
    rng = np.random.default_rng(0)
    x = np.repeat([-1.0, 1], 10)
    flat = rng.normal(size=(10, 30))
    y = np.column_stack([x + rng.normal(size=20) / 9, np.vstack([flat, flat])])
    with pytest.warns(
        rs.RidgeWarning, match=r"For 'Y\[1\]'.* 27 more: GCV chose lam = inf"
    ) as seen:
        fit = rs.ridge("Y ~ x", {"x": x, "Y": y})
    assert len(seen) == 1 and "27 more" in str(fit.summary()) and len(fit.glance()) == 31


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda d: rs.ridge("a + b ~ x0", d), r"cbind\(a, b\)"),
        (lambda d: rs.ridge("cbind(a, b) + y ~ x0", d), "one column"),
        (lambda d: rs.ridge("cbind(a, a) ~ x0", d), "named 'a'"),
        (lambda d: rs.ridge("cbind(a, g) ~ x0", d), "columns of numbers"),
        (lambda d: rs.ridge("cbind(a, nope) ~ x0", d), "no column 'nope'"),
        (lambda d: rs.ridge("cbind(a, b) ~ x0 + b", d), "both a response and a predictor"),
        (
            lambda d: rs.ridge_glm("a ~ x0", d, family="poisson", missing="each"),
            "does not support missing='each'",
        ),
        (lambda d: rs.ridge("cbind(a, b) ~ x0", lambda: [d], missing="each"), "in memory"),
        (
            lambda d: rs.ridge("cbind(a, b) ~ x0", d.assign(b=np.nan), 1, missing="each"),
            "For 'b': No rows",
        ),
        (lambda d: rs.ridge("Y ~ lag(Y)", {"Y": d[["a", "b"]]}, missing="each"), "right side"),
        (lambda d: rs.ridge_glm("cbind(c, k=c) ~ x0", d, family="poisson"), "several responses"),
        (lambda d: rs.ridge("cbind(a, b) ~ x0", d, 1)["A"], "Did you mean 'a'"),
        (lambda d: rs.plots.plot_trace(rs.ridge("cbind(a, b) ~ x0", d, 1)), r"fit\['a'\]"),
    ],
)
def test_refusals(fit, message):
    with pytest.raises(rs.RidgeError, match=message):
        fit(three())


def test_the_three_responses_of_meats(dataset):
    meats = dataset("modeldata", "meats")
    with quiet():
        fit = rs.ridge("cbind(water, fat, protein) ~ starts_with('x_')", meats, "cv")
        close(fit.params["fat"], rs.ridge("fat ~ starts_with('x_')", meats, "cv").params, 1e-5)
    assert fit.params.shape == (101, 3) and fit.lam.nunique() == 3


def test_a_lam_with_the_responses_names_is_each_ones_own(mtcars):
    lams = pd.Series({"qsec": 1, "mpg": 100})
    each = {name: rs.ridge(f"{name} ~ wt + hp", mtcars, lams[name]) for name in ("mpg", "qsec")}
    both = rs.ridge("cbind(mpg, qsec) ~ wt + hp", mtcars, lams)
    for fit in (both, both.with_lam(5).with_lam(dict(lams))):
        close(fit.params, pd.DataFrame({name: own.params for name, own in each.items()}))
        for name, found in fit.validate(4).items():
            close(found.scores, each[name].validate(4).scores)
    assert rs.ridge("mpg ~ wt + hp", mtcars, both.lam).lam == 100
    for wrong in (lams[:1], {"wt": 1, "hp": 2}, pd.Series({"wt": 1, "hp": 2})):
        with pytest.raises(rs.RidgeError, match="one value for each response"):
            rs.ridge("cbind(mpg, qsec) ~ wt + hp", mtcars, wrong)


def many(n, p, count=45):
    """From pure noise to all but none, with a constant, an exact fit and a leverage near one."""
    rng = np.random.default_rng(2)
    x = rng.normal(size=(n, p)) * np.geomspace(1, 5, p)
    x[0, 0] *= 300
    y = x @ rng.normal(size=(p, count)) * np.geomspace(1e-3, 1, count) + rng.normal(size=(n, count))
    y[:, :3] = np.column_stack([np.ones(n), x[:, 1], x[:, 1] + 1e-5 * y[:, 0]])
    return {"X": x, "Y": y, "w": rng.integers(1, 3, n)}


@pytest.mark.sweep
@pytest.mark.parametrize("shape", [(70, 6), (40, 25), (24, 40)], ids=str)
@pytest.mark.parametrize(
    "lam",
    [
        *"auto gcv reml aicc loo".split(),
        [1, 30, 900],
        rs.CV(4, one_se=True),
        rs.CV(3, grid=[1, 99]),
    ],
    ids=str,
)
def test_many_are_searched_together_as_each_is_alone(lam, shape):
    data = many(*shape)
    options = {"weights": rs.Counts("w") if shape[0] == 40 else None, "standardize": False}
    with quiet():
        fit = rs.ridge("Y ~ X", data, lam, **options)
        each = [rs.ridge("y ~ X", data | {"y": y}, lam, **options) for y in data["Y"].T]
    for found, own in zip(fit.values(), each, strict=True):
        close(found.params, own.params, 1e-6, 1e-6)
        assert (found.selection.label, found.selection.rule) == (
            own.selection.label,
            own.selection.rule,
        )
    for found, own in zip(list(fit.values())[3:], each[3:], strict=True):
        close([found.lam], [own.lam], 1e-6)
        close(found.selection.curve, own.selection.curve, 1e-6)


def twins(fit, tmp_path):
    fit.save(tmp_path / "fit")
    return rs.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))


@pytest.mark.sweep
@pytest.mark.parametrize("left", ["cbind(a, b, y, log(w))", "Frame", "Array", "I(2 * Array)"])
def test_each_on_the_rows_that_have_it(left, tmp_path):
    data = three().filter(["x0", "x1", "g", "a", "b", "y", "w"])
    data.loc[data.g == data.g[0], ["a", "y"]] = data.loc[4:30, "b"] = data.loc[2, "x0"] = np.nan
    wanted = data[["a", "b", "y"]].assign(w=np.log(data.w))
    given = data if "cbind" in left else {**data[["x0", "x1", "g"]], "Frame": wanted}
    if "Array" in left:
        given["Array"] = given.pop("Frame").to_numpy() / (2 if "2" in left else 1)
    with quiet():
        fit = rs.ridge(f"{left} ~ .", given, rs.CV(4), missing="each")
        assert len(fit._fit.parts) == 3
        by_folds, cohort = fit.validate(3), fit.validate(data=given)
        for name, (_, y) in zip(fit, wanted.items(), strict=True):
            rows = data.assign(y=y)
            own = rs.ridge("y ~ x0 + x1 + g", rows, rs.CV(4))
            close(fit.params[name].dropna(), own.params, 1e-6)
            close(fit.resid[name].dropna(), own.resid, 1e-6, 1e-6)
            close(by_folds.scores.loc[name], own.validate(3).scores, 1e-6)
            close(cohort.scores.loc[name], own.validate(data=rows).scores, 1e-6)
            close(fit.with_lam(3).bse[name].dropna(), own.with_lam(3).bse, 1e-6)
            assert fit.nobs[name] == own.nobs
        for twin in twins(fit, tmp_path):
            assert str(twin.summary()) == str(fit.summary())
            close(twin.validate(data=given).scores, cohort.scores)


def test_many_responses_share_ratios_between_terms(tmp_path):
    rng = np.random.default_rng(0)
    blocks = dict(zip("ABC", rng.normal(size=(3, 150, 12)), strict=True))
    sizes = np.exp(rng.normal(-2, 1, (3, 1, 40))) * (rng.random((3, 1, 40)) < 0.7)
    signal = np.sum(np.array([*blocks.values()]) @ (rng.normal(size=(3, 12, 40)) * sizes), axis=0)
    data = blocks | {"Y": signal + rng.normal(size=signal.shape)}
    with quiet():
        fit, common = (rs.ridge("Y ~ A + B + C", data, lam) for lam in (rs.PerTerm(), "reml"))
        each = [rs.ridge("y ~ A + B + C", data | {"y": y}, rs.PerTerm()) for y in data["Y"].T]
    errors = [
        np.mean((signal - fitted) ** 2)
        for fitted in (
            fit.fittedvalues,
            np.transpose([f.fittedvalues for f in each]),
            common.fittedvalues,
        )
    ]
    assert errors[0] < 1.03 * errors[1] < 0.9 * errors[2]
    for name, y in list(zip(fit, data["Y"].T, strict=True))[:6]:
        penalty = fit.penalties[name].clip(upper=1e30)
        own = rs.ridge("y ~ A + B + C", data | {"y": y}, 1, penalty=penalty)
        close(fit.params[name], own.params, 1e-7)
        close(fit[name].loo, own.loo)
    assert "sets of ratios" in str(fit.summary())
    for twin in twins(fit, tmp_path):
        assert str(twin.summary()) == str(fit.summary())
        close(twin.predict(data), fit.fittedvalues)
    with quiet():
        assert fit.validate(2).scores.rsquared.mean() > common.validate(2).scores.rsquared.mean()
        assert len(fit.with_lam(fit.lam * 2).validate(2).scores) == 40


def gappy():
    data = three().filter(["x0", "g", "a", "b"]).rename(lambda at: f"s{at}")
    return data.assign(a=data.a.mask(data.g == "a"), b=data.b.mask(data.x0 > data.x0.quantile(0.8)))


def test_frames_in_a_dict_keep_their_labels():
    data = three().rename(lambda at: f"s{at}")
    frames = {"Y": data[["a", "b"]], "X": data[["x0", "x1"]]}
    for weights in (data.w, data.w.reset_index(drop=True)):
        fit = rs.ridge("Y ~ X", frames, 1, weights=weights)
        close(frames["Y"] - fit.predict(frames), fit.resid)
    with pytest.raises(rs.RidgeError, match="different indexes"):
        rs.ridge("Y ~ X", frames | {"Y": frames["Y"][::-1]})
    unlabelled = frames | {"Y": frames["Y"].reset_index(drop=True)}
    close(rs.ridge("Y ~ X", unlabelled, 1, weights=data.w.to_numpy()).params, fit.params)


def test_own_rows_keep_their_order_and_are_named_in_notes_and_errors():
    data = gappy()
    with pytest.warns(rs.RidgeWarning, match="a reference level can differ"):
        fit = rs.ridge("cbind(a, b) ~ x0 + g", data, 1, missing="each")
    used = data.dropna(subset=["a", "b"], how="all").index
    assert fit.resid.index.equals(used)
    assert fit.fittedvalues.index.equals(used)
    with pytest.raises(rs.RidgeError, match="For 'a': .*never saw"):
        fit.predict(data)
    scores = fit.validate(data=data.assign(x0=data.x0 + 1, a=data.a + 1, b=np.nan)).scores
    assert list(scores["rmse"].isna()) == [False, True]
    report = fit.validate(data=data.assign(a=data.a + 1, b=data.b + 1)).as_text()
    assert "For 'a': Dropped" in report
    assert "For 'b': Dropped" in report


def test_own_rows_refuse_what_would_depend_on_the_pattern_of_gaps():
    data = gappy()
    with pytest.raises(rs.RidgeError, match="one value for each response, 'a', 'b'"):
        rs.ridge("cbind(a, b) ~ x0", data, pd.Series({"a": 1, "B": 2}), missing="each")
    with pytest.raises(rs.RidgeError, match="cell by cell"):
        rs.ridge("I(Y / Y.std()) ~ x0", {"Y": data[["a", "b"]], "x0": data.x0}, missing="each")


def test_the_validation_of_many_responses_has_a_line_for_each():
    y = np.random.default_rng(0).normal(size=(30, 120))
    found = rs.ridge("Y ~ x", {"Y": y, "x": np.arange(30)}, 1).validate(2)
    (grid,) = found.summary().grids
    close([float(row[1]) for row in grid.rows], found.scores.rmse[:100], 1e-3)
    assert "Only the first" in found.as_latex()
    with pytest.raises(AttributeError, match="Pick one"):
        found.plot()


@pytest.mark.parametrize("shape", [(40, 8), (20, 40)], ids=str)
def test_a_long_scan_of_leave_one_out_against_refits(shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape) * np.geomspace(1, 1e-3, shape[1])
    x[1:, 0] = 0  # The first row has a leverage of one.
    y = x @ rng.normal(size=(shape[1], 120)) + rng.normal(size=(shape[0], 120)) / 5
    with quiet():
        fit = rs.ridge("Y ~ X", {"X": x, "Y": y}, "loo", standardize=False)
        alone = rs.ridge("y ~ X", {"X": x, "y": y[:, 7]}, "loo", standardize=False)
    close(fit.lam.iloc[7], alone.lam, 1e-6)
    rows = np.column_stack([np.ones(len(x)), x])
    curve = fit["Y[7]"].selection.curve.score
    for lam, score in curve[(curve.index > 1e-6) & (curve.index < 1e4)][::15].items():
        errors = []
        for at in range(len(x)):
            others, penalty = np.delete(rows, at, 0), np.diag([0] + [lam] * shape[1])
            params = np.linalg.solve(others.T @ others + penalty, np.delete(y[:, 7], at) @ others)
            errors.append(y[at, 7] - rows[at] @ params)
        close(score, np.mean(np.square(errors)), 1e-7)


def test_a_large_design_that_is_well_conditioned_keeps_its_digits():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2100, 100)), rng.normal(size=(2100, 2))
    fit = rs.ridge("Y ~ X", {"X": x, "Y": y}, 0)
    close(fit.params, np.linalg.lstsq(np.column_stack([np.ones(2100), x]), y, rcond=None)[0], 1e-11)
