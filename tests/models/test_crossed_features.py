"""Any combination of features matches the plain definitions, or is refused by name."""

import pickle
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ridgestats as rs
from tests.oracle import Dense, close, design, penalty_diagonal, quiet, sample, with_extras

RULES = {
    "fixed": 6.0,
    "grid": [2, 20, 200],
    "cv": rs.CV("c"),
    "constraint": rs.Constraint(0.02),
    "edf": rs.EffectiveDF(6.5),
    "fraction": rs.Fraction(0.5),
    "glum": rs.Equivalent("glum", 0.2),
    "per term": rs.PerTerm({"numbers": ". - g"}),
    **{name: name for name in ("gcv", "loo", "reml", "aic", "aicc", "bic", "hkb", "lw")},
}


def dense_model(data, weighted, full, free, standardize):
    """The columns of `y ~ g + x0 + ...`, and what the definitions make of them."""
    pooled = full and "g" not in free
    dummies = data.g.to_numpy()[:, None] == np.array(list("abcd"[not pooled :]))
    x, levels = (
        np.column_stack([np.ones(len(data)), dummies, design(data, False)]),
        dummies.shape[1],
    )
    w = data.w.to_numpy() if weighted else np.ones(len(data))
    diagonal = penalty_diagonal(x, w, standardize=standardize)
    if pooled and standardize:
        diagonal[1:5] = diagonal[1:5].sum()
    diagonal[1 : levels + 1] *= "g" not in free
    diagonal[levels + 1] *= "x0" not in free
    return Dense(x, data.y, 1, w, diagonal), levels


def check_rule(rule, lam, dense, data):
    def score(at):
        return (
            dense.at(at).cv(data.c)
            if rule == "cv"
            else dense.at(at).score(rule.replace("grid", "gcv"))
        )

    here, least_squares = dense.at(lam), dense.at(1e-7)
    if rule in ("cv", "grid", "gcv", "loo", "reml", "aic", "aicc", "bic"):
        rivals = (
            RULES["grid"]
            if rule == "grid"
            else [lam * 0.97, lam * 1.03, *np.geomspace(0.1, 1e5, 10)]
        )
        assert score(lam) <= min(map(score, rivals)) + 1e-7
    elif rule in ("hkb", "lw"):
        penalised, null = dense.diagonal > 0, dense.at(1e13)
        rank = round(least_squares.edf - null.edf)
        scaled = dense.x[:, penalised] / np.sqrt(dense.diagonal[penalised])
        spread = np.mean([Dense(dense.x, z, 1e13, dense.w, dense.diagonal).rss for z in scaled.T])
        signal = least_squares.norm**2 if rule == "hkb" else (null.rss - least_squares.rss) / spread
        close(lam, rank * least_squares.scale / signal, 1e-5)
    elif rule != "per term":
        found = {
            "fixed": lam / 6,
            "constraint": here.norm**2 / 0.02,
            "edf": here.edf / 6.5,
            "fraction": 2 * here.norm / least_squares.norm,
            "glum": lam / dense.w.sum() / 0.2,
        }
        close(found[rule], 1, 1e-5)


@pytest.mark.slow
@settings(max_examples=400)
@given(
    seed=st.integers(0, 1000),
    rule=st.sampled_from(list(RULES)),
    weighted=st.booleans(),
    full=st.booleans(),
    standardize=st.booleans(),
    kind=st.sampled_from(["auto", "bayes", "sampling", "HC0", "HC1", "HC2", "HC3", "cluster"]),
    free=st.sampled_from([(), ("x0",), ("g",), ("g", "x0")]),
    shape=st.sampled_from(["small", "tall", "wide"]),
    chunked=st.booleans(),
    stored=st.sampled_from([None, "file", "pickle"]),
)
def test_crossed_features(
    seed, rule, weighted, full, standardize, kind, free, shape, chunked, stored
):
    data = with_extras(sample(*((32, 40) if shape == "wide" else (70, 6)), seed), seed)
    numbers = [name for name in data if name.startswith("x")]
    lam = (
        rs.PerTerm({"numbers": [x for x in numbers if x not in free]})
        if rule == "per term"
        else RULES[rule]
    )
    options = {
        "weights": "w" if weighted else None,
        "coding": "full" if full else "columns",
        "unpenalized": free,
    }
    options |= {
        "standardize": standardize,
        "cov_type": rs.Cluster("c", "CR1") if kind == "cluster" else kind,
    }
    source = (lambda: (data[at : at + 9] for at in range(0, len(data), 9))) if chunked else data
    with pytest.MonkeyPatch.context() as patch, quiet():
        if shape != "small":
            patch.setattr("ridgestats.core.factorise.decompose.SMALL", 0)
        if shape == "wide" and rule in ("aic", "bic", "hkb", "lw"):
            with pytest.raises(rs.RidgeError, match=f"{rule.upper()} is undefined"):
                rs.ridge("y ~ g + " + " + ".join(numbers), source, lam, **options)
            return
        fit = rs.ridge("y ~ g + " + " + ".join(numbers), source, lam, **options)
    if stored == "pickle":
        fit = pickle.loads(pickle.dumps(fit))
    elif stored:
        with tempfile.TemporaryDirectory() as folder:
            fit.save(f"{folder}/fit", covariance=True)
            fit = rs.load(f"{folder}/fit")

    dense, levels = dense_model(data, weighted, full, free, standardize)
    if rule == "per term":
        dense.diagonal[1 : levels + 1] *= min(fit.penalties.get("g", 0), 1e13)
        dense.diagonal[levels + 1 :] *= min(fit.penalties["numbers"], 1e13)
    # The dense inverse cannot reach either limit, so those are compared less finely.
    lam, inner = (
        float(np.clip(fit.lam, 1e-6, 1e13)),
        1e-3 < fit.lam < np.inf and fit.df_resid > 0.01,
    )
    expected, rtol = dense.at(lam), 1e-6 if inner else 1e-3
    close(fit.params, expected.params, rtol, floor=rtol)
    close(fit.predict(data), dense.x @ expected.params, rtol, floor=rtol)
    close(fit.edf, expected.edf, rtol)
    if inner:
        leaves_clusters_out = rule == "loo" and kind == "cluster"
        check_rule("cv" if leaves_clusters_out else rule, lam, dense, data)
        close(
            [fit.gcv, fit.loo, fit.aic],
            [expected.gcv, expected.score("loo"), expected.score("aic")],
            rtol,
        )
    departures = np.eye(len(expected.params))
    if levels == 4:
        departures[:5, 1:5] += np.array([1, -1, -1, -1, -1])[:, None] / 4
    if kind not in ("bayes", "sampling"):
        if shape == "wide":
            assert fit.bse.isna().all()
            return
        # Least squares needs no column for the first level.
        kept = np.arange(len(departures)) != (1 if levels == 4 else -1)
        plain, departures = Dense(dense.x[:, kept], data.y, 0, dense.w), departures[:, kept]
        covariance = plain.covariance(kind.replace("auto", "bayes"), data.c)
        close(fit.debiased, departures @ plain.params, 1e-6)
        close(fit.bse, np.sqrt(np.diag(departures @ covariance @ departures.T)), 1e-6)
        return
    if inner and expected.df >= 1:
        covariance = expected.covariance(kind, data.c)
        estimated = fit.params.to_numpy() != 0
        errors = np.sqrt(np.diag(departures @ covariance @ departures.T))
        close(fit.bse[estimated], errors[estimated], rtol)
        new = data[:3].assign(x1=0.5)
        rows = dense.x[:3].copy()
        rows[:, levels + 2] = 0.5
        close(
            fit.get_prediction(new).summary_frame().mean_se,
            np.sqrt(np.sum(rows @ covariance * rows, axis=1)),
            rtol,
        )
    assert fit.bse.isna().all() == (fit.df_resid < 1)
