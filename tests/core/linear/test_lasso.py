import numpy as np
import pytest

import ridgestats as rs
from ridgestats.core.linear.homotopy import Homotopy
from tests.oracle import close, design, penalty_diagonal, quiet, sample

linear_model = pytest.importorskip("sklearn.linear_model")


def check_optimal(fit, x, y, w, factors):
    s = np.sqrt(penalty_diagonal(x, w))
    b, share = fit.params.to_numpy(), fit.l1_share
    pull = 2 * x.T @ (w * (y - x @ b)) - 2 * fit.lam * (1 - share) * factors * s**2 * b
    limit = fit.lam * share * factors * s
    breach = np.where(b == 0, np.abs(pull) - limit, np.abs(pull - limit * np.sign(b)))
    assert np.all(breach <= 1e-6 * fit.lam * np.maximum(s, 1e-3))


@pytest.mark.parametrize("shape", [(60, 8), (20, 50)])
@pytest.mark.parametrize("share", [1, 0.5, 0.02, 0])
def test_optimality_conditions(shape, share, each_route):
    data, w = sample(*shape), np.linspace(0.5, 2, shape[0])
    data["x4"] = data.x3
    factors = np.ones(shape[1] + 1)
    factors[1:4] = 0, 3, 0.2
    for lam in (0.05, 2, 20, 1e4):
        fit = rs.lasso(
            "y ~ .",
            data,
            lam,
            l1_share=share,
            weights=w,
            unpenalized="x0",
            penalty={"x1": 3, "x2": 0.2},
        )
        check_optimal(fit, design(data), data.y, w, factors)
        close(fit.ssr, w @ fit.resid**2, 1e-7)


@pytest.mark.parametrize("share", [1, 0.5])
def test_nearly_collinear_spectra(dataset, share):
    meats = dataset("modeldata", "meats").drop(columns=["water", "protein"])
    with quiet():
        fit = rs.lasso("fat ~ .", meats, rs.CV(3), l1_share=share)
    check_optimal(
        fit, np.column_stack([np.ones(215), meats.iloc[:, :100]]), meats.fat, np.ones(215), 1
    )


def test_the_limits_are_ridge():
    data = sample()
    close(rs.lasso("y ~ .", data, 5, l1_share=0).params, rs.ridge("y ~ .", data, 5).params)
    close(rs.lasso("y ~ .", data, 5, l1_share=0).edf, rs.ridge("y ~ .", data, 5).edf)
    for lam in (0, np.inf):
        close(rs.lasso("y ~ .", data, lam).params, rs.ridge("y ~ .", data, lam).params)


@pytest.mark.parametrize("shape", [(60, 8), (24, 40)])
def test_cross_validation_against_refits(shape, each_route):
    data, labels, grid = sample(*shape), np.arange(shape[0]) % 3, [1.0, 8.0]
    x, y = design(data, False) / design(data, False).std(axis=0), data.y.to_numpy()
    expected = np.zeros(2)
    for at, lam in enumerate(grid):
        for out in (labels == k for k in range(3)):
            model = linear_model.Lasso(lam / (2 * np.sum(~out)), tol=1e-13, max_iter=10**6).fit(
                x[~out], y[~out]
            )
            expected[at] += np.sum((y[out] - model.predict(x[out])) ** 2) / len(y)
    with quiet():
        close(
            rs.lasso("y ~ .", data, rs.CV(labels, grid=grid)).selection.curve.score, expected, 1e-7
        )


@pytest.mark.parametrize("share", [1, 0.4])
def test_the_constraint_is_met(share):
    fit = rs.lasso("y ~ .", sample(), rs.Constraint(0.3), l1_share=share)
    b = fit.standardized_params
    close(share * b.abs().sum() + (1 - share) * np.sum(b**2), 0.3)
    assert rs.lasso("y ~ .", sample(), rs.Constraint(1e3), l1_share=share).lam == 0


def test_the_summary_marks_zeros_and_has_no_p_values(hitters):
    fit = rs.lasso("log(Salary) ~ .", hitters, rs.CV(one_se=True))
    lines = str(fit.summary()).splitlines()
    assert sum(line.endswith(" zero") for line in lines) == (fit.params == 0).sum() > 5
    assert not any("P>|" in line for line in lines)
    close(fit.trace.params.loc[fit.lam], fit.params)


@pytest.mark.parametrize(
    ("options", "name"),
    [({"lam": "gcv"}, "gcv"), ({"cov_type": "HC1"}, "cov_type"), ({"l1_share": 2}, "l1_share")],
)
def test_unsupported_options_are_refused_by_name(options, name):
    with pytest.raises(rs.RidgeError, match=name):
        rs.lasso("y ~ .", sample(), **options)


@pytest.mark.parametrize("unit", [1e6, 1e14])
def test_columns_in_very_different_units(unit):
    data = sample(60, 6)
    # So long a column is as good as unpenalised.
    expected = rs.lasso("y ~ .", data, 10, standardize=False, unpenalized="x0")
    data["x0"] *= unit
    fit = rs.lasso("y ~ .", data, 10, standardize=False)
    close(fit.fittedvalues, expected.fittedvalues, 1e-5)
    assert fit.edf == expected.edf
    with quiet():
        fits = [rs.lasso("y ~ .", data, lam, standardize=False) for lam in ("cv", [1, 10, 30])]
    searched, listed = (fit.selection.curve.score.min() for fit in fits)
    assert searched < listed * 1.001


@pytest.mark.parametrize("seed", range(6))
def test_the_homotopy_is_optimal_on_tied_and_dependent_columns(seed):
    rng = np.random.default_rng(seed)
    marks = 1.0 * (rng.random((25, 60)) < 0.1)
    x = np.hstack([marks, marks[:, :9], -marks[:, 5:20], marks[:, :20] + marks[:, 20:40]])
    y = rng.integers(-3, 4, 25) * 1.0
    path = Homotopy(x, y)
    for bound in np.abs(y @ x).max() * np.geomspace(1, 1e-4, 30):
        u = path.at(bound)
        pulls = (y - x @ u) @ x / bound
        assert np.abs(pulls).max() < 1 + 1e-8
        is_in = np.abs(u) > 1e-12
        np.testing.assert_allclose(pulls[is_in], np.sign(u[is_in]), 1e-8)


@pytest.mark.parametrize("share", [1, 0.5])
def test_equal_columns_go_to_the_first_unless_an_l2_part_shares_them(share):
    data = sample(30, 50).assign(twin=lambda d: d.x0, mirror=lambda d: 3 - 2 * d.x0)
    fit = rs.lasso("y ~ .", data.assign(y=data.y + 5 * data.x0), 4, l1_share=share)
    first, twin, mirror = fit.params[["x0", "twin", "mirror"]]
    assert first > 1
    close([twin, mirror], [0, 0] if share == 1 else [first, -first / 2])
