import itertools
import re

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.texmanager import TexManager

import ridgestats as rs
from ridgestats import plots
from tests.oracle import Dense, close, design, quiet, sample, with_extras

NAMES = ["$\\bad{$", "_hidden"]
DATA = sample(40, 2).set_axis([*NAMES, "y"], axis=1)
FIGURES = {
    "trace": (plots.plot_trace, 1),
    "selection": (plots.plot_selection, 1),
    "band": (lambda fit, ax: plots.plot_trace_band(fit, NAMES, ax=ax), 1),
    "vif": (plots.plot_vif, 1),
    "bias": (plots.plot_bias_variance, 1),
    "ellipses": (lambda fit, ax: plots.plot_ellipses(fit, NAMES, ax=ax), 1),
    "coefficients": (lambda fit, ax: plots.plot_coefficients(dict.fromkeys(NAMES, fit), ax=ax), 1),
    "partial": (lambda fit, ax: plots.plot_partial(fit, *NAMES, ax=ax), 1),
    "profile": (plots.plot_profile, 1),
    "ratios": (plots.plot_ratios, 1),
    "constraint": (plots.plot_constraint, 2),
    "diagnostics": (plots.plot_diagnostics, 4),
}


@pytest.mark.parametrize("name", FIGURES)
@pytest.mark.filterwarnings("ignore:exp.coef. is no ratio")
def test_a_figure_uses_the_given_axes_keeps_labels_as_text_and_sets_no_style(name):
    draw, panels = FIGURES[name]
    figure, axes = plt.subplots(panels)
    before = dict(mpl.rcParams)
    returned = draw(rs.ridge("y ~ .", DATA, "cv"), ax=axes)
    figure.canvas.draw()
    assert list(np.ravel(returned)) == list(np.ravel(axes))
    assert plt.get_fignums() == [figure.number]
    assert dict(mpl.rcParams) == before


@pytest.mark.parametrize("columns", [6, 19, 1000])
@pytest.mark.parametrize("x", ["lam", "edf", "norm"])
def test_trace_labels_neither_collide_nor_leave_the_axes(columns, x):
    ax = rs.ridge("y ~ .", sample(50, columns), 5).plot_trace(x)
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.texts if text.get_text().startswith("x")]
    assert len(boxes) == min(columns, 10)
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(ax.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_the_trace_draws_standardised_coefficients():
    data = sample(40, 1)
    ax = rs.ridge("y ~ .", data, 5).plot_trace()
    lams, values = ax.lines[1].get_data()
    close(
        values, [Dense(design(data), data.y, lam).params[1] * data.x0.std(ddof=0) for lam in lams]
    )
    assert ax.get_xscale() == "log"
    assert ax.lines[2].get_xdata()[0] == 5


@pytest.mark.parametrize("lam", [0, np.inf, [0, 1, np.inf], [3], rs.PerTerm()])
def test_limits_and_grids_can_be_drawn(lam):
    with quiet():
        fit = rs.ridge("y ~ .", sample(), lam)
    for x in ("lam", "edf", "norm"):
        assert np.isfinite(fit.plot_trace(x).get_xlim()).all()


def test_the_other_models_have_traces_and_curves():
    pytest.importorskip("sklearn")
    data = sample(80)
    with quiet():
        fits = [rs.lasso("y ~ .", data), rs.ridge_glm("I(y > 3) ~ .", data, family="binomial")]
    for fit in fits:
        assert len(fit.plot_trace("norm").lines) == 7
        assert fit.plot_selection().get_ylabel() == fit.selection.score_name


def test_each_solution_is_the_best_point_of_its_region():
    data = sample(40, 2)
    x, y = (
        (design(data, False) - design(data, False).mean(axis=0)) / design(data, False).std(axis=0),
        data.y.to_numpy(),
    )
    ols, angles = np.linalg.lstsq(x, y, rcond=None)[0], np.linspace(0, 2 * np.pi, 40_001)
    directions = np.array([np.cos(angles), np.sin(angles)])
    for ax, order in zip(
        plots.plot_constraint(rs.ridge("y ~ .", data, 1), 0.4), (2, 1), strict=True
    ):
        edge = (
            directions
            / np.linalg.norm(directions, order, axis=0)
            * 0.4
            * np.linalg.norm(ols, order)
        )
        best = edge[:, np.argmin(np.sum((y[:, None] - x @ edge) ** 2, axis=0))]
        close(ax.lines[-2].get_xydata()[0], ols)
        close(ax.lines[-1].get_xydata()[0], best, 1e-3, floor=1e-3)


def test_bias_and_variance_follow_their_definitions():
    data = sample()
    pilot = Dense(design(data), data.y, 4)
    variance, bias = (
        line.get_xydata()[40]
        for line in plots.plot_bias_variance(rs.ridge("y ~ .", data, 4)).lines[:2]
    )
    at = pilot.at(variance[0])
    close(variance[1], pilot.scale * np.diag(at.a @ at.gram @ at.a) @ at.diagonal)
    close(bias[1], (at.a @ at.gram @ pilot.params - pilot.params) ** 2 @ at.diagonal)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (plots.plot_selection, "one curve"),
        (plots.plot_constraint, "exactly two"),
        (lambda fit: fit.plot_trace("df"), "'edf'"),
        (lambda fit: plots.plot_ellipses(fit, ["x0"]), "exactly two"),
    ],
)
def test_what_cannot_be_drawn_says_why(draw, message):
    with pytest.raises(rs.RidgeError, match=message):
        draw(rs.ridge("y ~ .", sample(), 1))


def named_lines(ax):
    return [text.get_text() for text in ax.texts if text.get_text() and "=" not in text.get_text()]


def test_the_trace_names_what_it_is_asked_to():
    fit = rs.ridge("y ~ .", sample(50, 15), 5)
    assert named_lines(fit.plot_trace(terms=["x3"], labels={"x3": "Age"})) == [
        "14 more in grey",
        "Age",
    ]
    smallest = fit.trace.standardized_params.abs().max().idxmin()
    assert "Least" in named_lines(fit.plot_trace(labels={smallest: "Least"}))


def test_hoerl_and_kennards_trace():
    data = sample(40, 1)
    ax = rs.ridge("y ~ .", data, 5).plot_trace("k", betas=True)
    k, betas = ax.lines[1].get_data()
    close(betas, data.x0.corr(data.y) / (1 + k))
    assert ax.lines[2].get_xdata()[0] == 5 / 40


def test_the_trace_spends_its_width_on_lines_that_move(dataset):
    formula = "wage ~ cr(age, df=5, constraints='center') * jobclass + C(education, Treatment(1))"
    ax = rs.ridge(formula, dataset("ISLR", "Wage"), 50).plot_trace()
    ax.figure.canvas.draw()
    start = ax.transData.transform((ax.lines[1].get_xdata()[0], 0))[0]
    assert (start - ax.bbox.x0) / ax.bbox.width < 0.27
    assert len(set(named_lines(ax))) == len(named_lines(ax))
    ax = rs.ridge("fat ~ starts_with('x_')", dataset("modeldata", "meats"), "loo").plot_trace()
    heights = np.abs([line.get_ydata() for line in ax.lines[1:-1]]).max(axis=0)
    assert np.mean(heights < 0.02 * heights.max()) < 0.2


def test_a_partial_effect_is_the_means():
    fit = rs.ridge("y ~ g * x0", with_extras(sample()), 2)
    curves = fit.plot_partial("x0", by="g").lines
    for at, name in enumerate(["estimate", "debiased"]):
        close(
            np.vstack([line.get_xydata() for line in curves[at::2]]),
            fit.means("x0", by="g")[["x0", name]],
        )
        close(fit.plot_partial("g").lines[at].get_ydata(), fit.means("g")[name])


def test_a_profile_reads_positions_from_names():
    data = sample(20, 3).set_axis(["nm_900", "nm_850.5", "nm_800", "y"], axis=1)
    fit = rs.ridge("y ~ .", data, 1)
    close(plots.plot_profile(fit).lines[-1].get_data(), [[800, 850.5, 900], fit.params[:0:-1]])
    with pytest.raises(rs.RidgeError, match="3 coefficients"):
        plots.plot_profile(fit, positions=[1, 2])


def test_a_forest_plot_shows_the_ratios():
    fit = rs.ridge_glm("I(y > 3) ~ .", sample(80, 2), 1, family="binomial")
    ax, ratios = plots.plot_ratios(fit), fit.ratios()[1:]
    close([line.get_xdata() for line in ax.lines[1:3]], ratios[["debiased", "ratio"]].T)
    close(
        [segment[:, 0] for segment in ax.collections[0].get_segments()], ratios[["lower", "upper"]]
    )
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "Odds ratio")
    key = "Points: the estimates. Ticks: debiased, with 95% intervals."
    assert key in [text.get_text() for text in ax.texts]
    assert plots.plot_ratios(fit.with_lam(0)).get_xlabel() == "Odds ratio, 95% interval"


def test_diagnostics_mark_the_same_rows_and_show_a_curve():
    data = sample(200, 1, noise=0.01)
    fit = rs.ridge("I(y + x0^2) ~ x0", data, 1)
    worst, panels = fit.influence().nlargest(3, "cooks_d"), plots.plot_diagnostics(fit).ravel()
    for panel, column in zip(panels, [*["student_resid"] * 3, "cooks_d"], strict=True):
        close([line.get_ydata()[0] for line in panel.lines[-3:]], worst[column])
        names = [text.get_text() for text in panel.get_legend().get_texts()]
        assert names == [f"Row {at}" for at in worst.index]
    curve = panels[0].lines[1].get_ydata()
    assert min(curve[0], curve[-1]) > 1 > 0 > curve.min()


@pytest.mark.parametrize("plot", [plots.plot_coefficients, plots.plot_ratios])
def test_shared_axes_never_put_a_point_beside_another_name(mtcars, plot):
    first, second = (rs.ridge(f"log(mpg) ~ wt + {name}", mtcars, 1) for name in ("hp", "qsec"))
    _, axes = plt.subplots(1, 3, sharey=True)
    plot(first, ax=axes[0])
    plot(first.with_lam(9), ax=axes[1])
    with pytest.raises(rs.RidgeError, match="already name"):
        plot(second, ax=axes[2])
    assert {label.get_text() for label in axes[0].get_yticklabels()} == {"wt", "hp"}


@pytest.mark.parametrize("name", FIGURES)
def test_latex_is_given_no_text_that_it_would_drop_or_fail_on(name, monkeypatch):
    given = []

    def measure(text, size, renderer=None):
        given.append(text)
        return 9.0, 9.0, 0.0

    monkeypatch.setattr(TexManager, "get_text_width_height_descent", staticmethod(measure))
    draw, count = FIGURES[name]
    fit = rs.ridge("log(y + 9) ~ .", DATA)
    with mpl.rc_context({"text.usetex": True}):
        figure, axes = plt.subplots(1, count)
        draw(fit, ax=axes)
        figure.get_tightbbox()
    assert given
    assert not [text for text in given if re.search(r"λ|%|_hidden|bad", text)]


def test_vif_along_k_and_a_profile_by_selector():
    fit = rs.ridge("y ~ . + g", with_extras(sample(40, 4)), 8)
    by_k, by_lam = (rs.plots.plot_vif(fit, x=x).lines[0].get_xdata() for x in ("k", "lam"))
    close(by_k, by_lam / 40)
    line = rs.plots.plot_profile(fit, "starts_with('x')").lines[-1]
    close(line.get_ydata(), fit.params.filter(like="x"))


def test_lagged_channels_are_told_apart():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.random((60, 2)), columns=["tv", "radio"]).assign(region=list("ab") * 30)
    rows["y"] = rows.tv - rows.radio + rng.normal(0, 0.1, 60)
    terms = [f"lag(log1p({name}), range(3), by=region)" for name in ("tv", "radio")]
    fit = rs.ridge(f"y ~ {' + '.join(terms)}", rows, 1)
    labels = {text.get_text().replace("\n", "") for text in fit.plot_trace().texts}
    assert {"lag(log1p(tv))[0]", "lag(log1p(tv))[1]"} <= labels
    ax = rs.plots.plot_profile(fit)
    assert ax.get_xticklabels()[0].get_text() == "lag(log1p(tv))"
    close(ax.lines[2].get_ydata(), fit.params.iloc[4:])
    bounded = rs.ridge("y ~ tv + radio", rows, 1, bounds={".": (0, None)}, cov_type="bayes")
    with pytest.warns(rs.RidgeWarning, match="hold 'radio' at no effect"):
        bounded.plot_partial("radio")
