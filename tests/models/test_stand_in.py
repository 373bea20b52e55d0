"""Under solver="auto" the iterative solver stands in for a long exact fit, and nothing is lost."""

import pickle
from functools import partial

import numpy as np
import pytest
from scipy import sparse

import ridgestats as rs
from ridgestats.core.iterative import solver
from ridgestats.core.tuning import path
from ridgestats.models import solvers
from tests.core.test_iterative import LOGISTIC, POISSON, words
from tests.oracle import close, quiet

DATA = words(400, 60)


@pytest.fixture
def factorisations(monkeypatch):
    """A list that grows with each factorisation, now that every exact fit counts as long."""
    monkeypatch.setattr(solvers, "LONG_WORK", 0)
    monkeypatch.setattr(solvers, "WORK_PER_ENTRY", 0)
    made, factorise = [], path.factorise

    def counted(*arguments, **options):
        made.append(arguments)
        return factorise(*arguments, **options)

    monkeypatch.setattr(path, "factorise", counted)
    return made


CASES = {
    "linear": (rs.ridge, "y ~ X + g + year"),
    "weighted": (partial(rs.ridge, weights="w", cov_type="HC3"), "y ~ X + offset(o)"),
    "clustered": (partial(rs.ridge, cov_type=rs.Cluster("g")), "y ~ X + year"),
    "logistic": (LOGISTIC, "e ~ X + g"),
    "counts": (partial(POISSON, unpenalized="year"), "n ~ X + year"),
}


@pytest.mark.parametrize(("fitter", "formula"), CASES.values(), ids=CASES)
def test_it_factorises_once_when_errors_are_first_wanted(factorisations, fitter, formula):
    with quiet():
        fit = fitter(formula, DATA)
        params, predicted = fit.params, fit.predict(DATA)
        assert "lam" in repr(fit)
        assert len(fit.validate(3).predictions) == fit.nobs == len(fit.fittedvalues)
        stiffer = fit.with_lam(3 * fit.lam)
        assert not factorisations
        fit.tidy()
        fit.summary()
        assert stiffer.edf < fit.edf < fit.with_lam(0).edf
        assert len(factorisations) == 1
        exact = fitter(formula, DATA, fit.lam, solver="exact")
        close(params, exact.params, 1e-8)
        close(predicted, exact.predict(DATA), 1e-8)
        close(stiffer.params, exact.with_lam(3 * fit.lam).params, 1e-8)
        close(fit.bse, exact.bse, 1e-8)
        close(fit.glance(), exact.glance(), 1e-8)
    assert fit.params.equals(params)


def test_it_is_stored_as_an_exact_fit_with_the_ratios_of_its_terms(factorisations, tmp_path):
    with quiet():
        fit = rs.ridge("y ~ X + year", words(400, 500))
        assert not factorisations
        fit.save(tmp_path / "fit")
        for stored in rs.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)):
            close(stored.params, fit.params, 1e-8)
            assert str(stored.summary()) == str(fit.summary())
    assert fit.penalties.nunique() == 2


@pytest.mark.parametrize(
    ("fitter", "formula", "lam"),
    [
        (rs.ridge, "y ~ X", "loo"),
        (rs.ridge, "y ~ X", rs.PerTerm()),
        (rs.ridge, "y ~ X", 0),
        (rs.ridge, "cbind(y, n) ~ X", "auto"),
        (LOGISTIC, "e ~ X", [10, 100, 1000]),
        (partial(rs.ridge_glm, family="negativebinomial"), "n ~ X", "auto"),
    ],
)
def test_what_only_the_exact_solver_has_is_exact(factorisations, fitter, formula, lam):
    with quiet():
        fit = fitter(formula, DATA, lam)
        assert factorisations
        assert fit.params.equals(fitter(formula, DATA, lam, solver="exact").params)


def test_a_solver_that_does_not_converge_gives_way_in_silence(factorisations, monkeypatch):
    monkeypatch.setattr(solver, "MOST_ITERATIONS", 2)
    fit = rs.ridge("y ~ X", DATA, 1)
    assert fit.params.equals(rs.ridge("y ~ X", DATA, 1, solver="exact").params)


def test_only_a_large_sparse_design_is_quicker_to_iterate():
    rng = np.random.default_rng(0)
    places = np.repeat(np.arange(5000), 5), rng.integers(0, 2100, 25_000)
    x, y = sparse.csr_array((rng.normal(size=25_000), places)), rng.normal(size=5000)
    assert "edf" not in repr(rs.ridge("y ~ X", {"X": x, "y": y}, 1000))
    assert "edf" in repr(rs.ridge("y ~ X", {"X": x[:, :200], "y": y}, 1000))
