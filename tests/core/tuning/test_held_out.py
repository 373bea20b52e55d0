"""Every shortcut for held-out rows against refits."""

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.oracle import Dense, close, design, quiet, sample

GRID = [0.01, 1.0, 30.0]


def cv_curve(data, folds, formula="y ~ .", grid=GRID, groups=None, **options):
    with quiet():
        return rs.ridge(formula, data, rs.CV(folds, groups, grid=grid), **options).selection.curve


@pytest.mark.parametrize("shape", [(150, 5), (24, 40)])
@pytest.mark.parametrize("count", [2, 5, 12, 24])
def test_k_fold(shape, count, each_route):
    data, n = sample(*shape), shape[0]
    labels, w = np.random.default_rng(0).permutation(n) % count, np.linspace(0.5, 2, n)
    curve, dense = cv_curve(data, labels, weights=w), Dense(design(data), data.y, 1, w)
    close(curve.score, [dense.at(lam).cv(labels) for lam in GRID], 1e-8)
    folds = dense.held_out((labels != k, labels == k) for k in range(count))
    spread = np.average(
        [(fold.mean() - curve.score[1.0]) ** 2 for fold in folds], weights=list(map(len, folds))
    )
    close(curve.se[1.0], np.sqrt(spread / (count - 1)), 1e-8)


@pytest.mark.parametrize("shape", [(30, 4), (12, 30)])
def test_n_folds_equal_leave_one_out(shape, each_route):
    data = sample(*shape)
    fit = rs.ridge("y ~ .", data, 1)
    close(fit.loo, Dense(design(data), data.y, 1).cv(np.arange(len(data))))
    grid = [0, 1, np.inf]
    with quiet():
        close(cv_curve(data, len(data), grid=grid).score, [fit.with_lam(lam).loo for lam in grid])


@pytest.mark.parametrize("count", [3, 30])
def test_a_level_that_one_fold_holds_takes_its_limit(count, each_route):
    data, labels = sample(60, 3), np.arange(60) % count
    data["x3"] = np.isin(np.arange(60), [0, 30]) * 1.0
    dense = Dense(design(data), data.y, 1)
    close(
        cv_curve(data, labels, grid=[0, 1]).score,
        [dense.at(1e-9).cv(labels), dense.cv(labels)],
        1e-7,
    )


@pytest.mark.parametrize("folds", [None, 4, 40])
def test_the_only_row_of_an_unpenalised_level_is_left_out(folds, each_route):
    data = sample().assign(alone=np.arange(40) == 5)
    labels = np.arange(40) % (folds or 40)
    with quiet():
        fit = rs.ridge(
            "y ~ .", data, rs.CV(labels, grid=GRID) if folds else "loo", unpenalized="alone"
        )
    full = Dense(design(data), data.y, fit.lam)
    found = fit.selection.curve.score[fit.lam] if folds else fit.loo
    close(found, full.on(~data.alone.to_numpy()).cv(np.delete(labels, 5)), 1e-8)
    assert "leaves out 1 row" in " ".join(fit.summary().notes)


def test_folds_that_can_predict_nothing_are_refused():
    data = sample().assign(g=list("ab") * 20)
    with pytest.raises(rs.RidgeError, match="No held-out row can be predicted"):
        rs.ridge("y ~ x0 + g", data, rs.CV("g"), unpenalized="g")


def test_ill_conditioned_folds(each_route):
    data, labels = sample(100, 4), np.arange(100) % 4
    data["x1"] = data.x0 + 1e-7 * data.x1
    close(
        cv_curve(data, labels).score,
        [Dense(design(data), data.y, lam).cv(labels) for lam in GRID],
        1e-8,
    )


def test_the_choice_is_continuous_and_the_one_se_rule_exact():
    data, labels = sample(60, 8), np.arange(60) % 5
    dense = Dense(design(data), data.y, 1)
    fit = rs.ridge("y ~ .", data, rs.CV(labels))
    least = dense.at(fit.lam).cv(labels)
    assert all(least < dense.at(fit.lam * step).cv(labels) for step in (0.999, 1.001))
    cautious = rs.ridge("y ~ .", data, rs.CV(labels, one_se=True))
    assert cautious.lam == fit.selection.lam_one_se > fit.lam
    close(dense.at(cautious.lam).cv(labels), least + fit.selection.curve.se[fit.lam])


def test_folds_are_seeded_and_keep_groups_together():
    data = sample(60, 4)
    lams = [rs.ridge("y ~ .", data, rs.CV(5, seed=seed)).lam for seed in (1, 1, 2)]
    assert lams[0] == lams[1] != lams[2]
    # If copies stay together, doubling the rows halves lam's effect and changes nothing else.
    doubled = cv_curve(pd.concat([data] * 2), 5, groups=np.tile(np.arange(60), 2), grid=[2, 20])
    close(doubled.score, cv_curve(data, 5, groups=np.arange(60), grid=[1, 10]).score)


@pytest.mark.parametrize(
    "name", ["TimeSeriesSplit", "ShuffleSplit", "KFold", "GroupKFold", "LeaveOneGroupOut"]
)
def test_splitters(name, each_route):
    splitters = pytest.importorskip("sklearn.model_selection")
    options = {
        "TimeSeriesSplit": {"gap": 3},
        "ShuffleSplit": {"random_state": 0, "train_size": 0.5},
    }
    splitter, data = getattr(splitters, name)(**options.get(name, {})), sample(150, 4)
    groups = np.arange(150) // 6 if "Group" in name else None
    pairs, dense = list(splitter.split(data, groups=groups)), Dense(design(data), data.y, 1)
    expected = [np.concatenate(dense.at(lam).held_out(pairs)).mean() for lam in GRID]
    close(cv_curve(data, splitter, groups=groups).score, expected, 1e-8)


def test_a_predefined_split_stays_aligned_when_rows_are_dropped():
    splitters = pytest.importorskip("sklearn.model_selection")
    data, labels = sample(), np.arange(40) // 10
    data.loc[[2, 11], "x0"] = np.nan
    close(cv_curve(data, splitters.PredefinedSplit(labels)), cv_curve(data, labels))


@pytest.mark.parametrize("shape", [(70, 4), (20, 30)])
def test_influence(shape, each_route):
    data, w = sample(*shape), np.linspace(0.5, 2, shape[0])
    fit, dense = rs.ridge("y ~ .", data, 20, weights=w), Dense(design(data), data.y, 20, w)
    expected = []
    for i in range(len(data)):
        without = dense.on(np.arange(len(data)) != i)
        moved = dense.x @ (dense.params - without.params)
        student = dense.resid[i] * np.sqrt(w[i] / without.scale / (1 - dense.leverage[i]))
        cooks = w @ moved**2 / (dense.edf * dense.scale)
        expected.append(
            [dense.leverage[i], data.y[i] - dense.x[i] @ without.params, student, cooks]
        )
    close(fit.influence(), expected, 1e-8)
    close(fit.influence(data[5:9], w[5:9]), expected[5:9], 1e-8)


@pytest.mark.parametrize("shape", [(150, 4), (25, 40)])
@pytest.mark.parametrize("new_weight", [None, 4.0])
@pytest.mark.parametrize("size", [1, 4])
def test_conformal_is_jackknife_plus(shape, new_weight, size, each_route):
    data, new, n = sample(*shape), sample(3, shape[1], seed=1), shape[0]
    w, clusters = np.linspace(0.5, 2, n), np.arange(n) // size
    dense = Dense(design(data), data.y, 5, w)
    refits = np.array([dense.on(clusters != cluster).params for cluster in clusters])
    errors = np.abs(data.y - np.sum(refits * dense.x, axis=1)).to_numpy()
    errors = errors * (np.sqrt(w / new_weight) if new_weight else 1)
    predictions, rank = design(new) @ refits.T, int(0.1 * (n + 1))
    expected = [
        np.sort(predictions - errors)[:, rank - 1],
        np.sort(predictions + errors)[:, n - rank],
    ]
    fit = rs.ridge(
        "y ~ .", data, 5, weights=w, cov_type=rs.Cluster(clusters) if size > 1 else "bayes"
    )
    found = fit.get_prediction(new, new_weight).conformal(0.1)
    close(found[["lower", "upper"]].T, expected, 1e-8)


def test_conformal_with_too_few_rows_is_infinite():
    data = sample(10, 2)
    with pytest.warns(rs.RidgeWarning, match="at least 19"):
        assert np.isinf(rs.ridge("y ~ .", data, 1).get_prediction(data).conformal()).all(axis=None)


def test_a_splitter_may_give_masks():
    data, labels = sample(), np.arange(40) % 4

    class Masks:
        def split(self, *arguments):
            return ((labels != k, labels == k) for k in range(4))

    close(cv_curve(data, Masks()), cv_curve(data, labels))


def test_fewer_groups_than_folds_is_warned():
    with pytest.warns(rs.RidgeWarning, match="only 3 groups"):
        rs.ridge("y ~ .", sample(), rs.CV(5, np.arange(40) % 3, grid=[1]))
