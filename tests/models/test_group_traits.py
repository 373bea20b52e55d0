import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import ridgestats as rs
from tests.oracle import close, quiet

PENALISED = "is penalised, and constant within the groups"


def schools(seed=0, groups=30):
    rng, g = np.random.default_rng(seed), np.repeat(range(groups), 10)
    data = pd.DataFrame(rng.normal(size=(len(g), 15))).add_prefix("x")
    data = data.assign(g=g, trait=rng.normal(size=groups)[g], kind=np.array(list("abc"))[g % 3])
    y = 0.5 * data.trait + rng.normal(size=groups)[g] + rng.normal(size=len(g))
    return data.assign(y=y, n=rng.poisson(np.exp(y / 2)), t=np.exp(-y), died=True)


def test_a_trait_is_not_erased_beside_noise():
    formula = "y ~ trait + starts_with('x') + (1 | g)"
    with quiet():
        slopes = [rs.ridge(formula, schools(seed)).params["trait"] for seed in range(12)]
    assert np.mean(slopes) == pytest.approx(0.5, abs=0.15)


def test_the_summary_names_them():
    notes = rs.ridge("y ~ x0 + trait + (1 | g)", schools(), 5).summary().notes
    assert "not penalised: 'trait'" in " ".join(notes)


def test_traits_alone_give_the_mixed_model():
    theirs = smf.mixedlm("y ~ trait + kind", data := schools(), groups="g").fit()
    fit = rs.ridge("y ~ trait + kind + (1 | g)", data)
    close(fit.params[theirs.fe_params.index], theirs.fe_params, 1e-6)


@pytest.mark.parametrize("coding", ["reference", "full"])
@pytest.mark.parametrize(
    "fitted",
    [
        lambda right, *rest, **more: rs.ridge(f"y ~ {right}", *rest, **more),
        lambda right, *rest, **more: rs.ridge_glm(f"n ~ {right}", *rest, family="poisson", **more),
        lambda right, *rest, **more: rs.ridge_cox(f"Surv(t, died) ~ {right}", *rest, **more),
    ],
)
def test_every_model_frees_them_at_a_given_lam(fitted, coding):
    given = "x0 + trait + kind + (1 | g)", schools(), 5
    named = fitted(*given, coding=coding, unpenalized=["trait", "kind"])
    close(fitted(*given, coding=coding).params, named.params)


@pytest.mark.parametrize("options", [{"penalty": {"trait": 1}}, {"prior": {"trait": 0}}])
def test_a_trait_keeps_the_penalty_that_it_is_given(options):
    with pytest.warns(rs.RidgeWarning, match=PENALISED):
        fit = rs.ridge("y ~ x0 + trait + (1 | g)", schools(), np.inf, **options)
    assert fit.params["trait"] == 0


def test_traits_that_the_groups_cannot_estimate_stay_penalised():
    data = schools().assign(twin=lambda d: d.trait + d.g / 1e4)
    with pytest.warns(rs.RidgeWarning, match=PENALISED):
        rs.ridge("y ~ x0 + trait + twin + (1 | g)", data, 5)
    with pytest.warns(rs.RidgeWarning, match=PENALISED):
        rs.ridge("y ~ x0 + trait + kind + (1 | g)", schools(groups=8), 5)
    separated = data.assign(yes=(data.y > 0) & (data.kind != "c"))
    with pytest.warns(rs.RidgeWarning, match=PENALISED):
        fit = rs.ridge_glm("yes ~ x0 + kind + (1 | g)", separated, 5, family="binomial")
    assert np.isfinite(fit.params).all()


def test_a_common_slope_is_not_left_to_the_random_slopes():
    data = schools()
    data["y"] += data.x0 * (1 + data.trait + np.random.default_rng(1).normal(0, 0.5, 30)[data.g])
    formula = "y ~ starts_with('x') + trait + x0:trait + x1:trait + (x0 | g)"
    fit = rs.ridge(formula, data)
    named = rs.ridge(formula, data, unpenalized=["x0", "trait", "x0:trait"])
    close(fit.params, named.params)
    assert fit.penalties["x1:trait"] > 0
    assert "random slopes vary about them: 'x0', 'x0:trait'" in " ".join(fit.summary().notes)
    assert rs.ridge(formula, data, np.inf, penalty={"x0": 1}).params["x0"] == 0


def test_a_common_slope_that_would_separate_stays_penalised():
    data = schools().assign(side=["a", "b"] * 150)
    data["yes"] = (data.y > 0) & (data.side == "a")
    with quiet():
        fit = rs.ridge_glm("yes ~ x0 + side + (side || g)", data, 5, family="binomial")
    assert fit.penalties["side"] == 5


@pytest.mark.parametrize("other", ["x0 + x1 / 100", "x0 + trait"])
def test_collinear_common_slopes_keep_their_penalty(other):
    data = schools().eval(f"twin = {other}")
    with quiet():
        fit = rs.ridge("y ~ x0 + twin + x2 + trait + (x0 + twin || g)", data, 5)
    assert fit.penalties[["x0", "twin"]].tolist() == [5, 5]
