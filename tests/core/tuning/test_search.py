"""The searches, on curves whose minimum or crossing is known in closed form."""

import numpy as np
import pytest

from ridgestats.core.factorise.spectrum import Projection
from ridgestats.core.tuning import search
from tests.oracle import close

SCAN = np.concatenate([[0], np.geomspace(1e-4, 1e4, 75), [np.inf]])


def dip(lams, centre, depth=1.0):
    """Smooth in log(lam), 0 at both limits, and `-depth` at `centre`."""
    with np.errstate(divide="ignore"):
        return -depth / np.cosh(np.log(lams / centre))


@pytest.mark.parametrize(("refine", "precision"), [("nodes", 1e-8), ("scan", 1e-3), ("steps", 0.1)])
@pytest.mark.parametrize("centre", [0.0371, 12.5])
def test_a_minimum_between_the_points_of_the_scan(centre, refine, precision):
    close(search.minimise(lambda lams: dip(lams, centre), SCAN, refine).lam, centre, precision)


@pytest.mark.parametrize("centre", [1e-7, 3e6])
def test_a_minimum_beyond_the_scan(centre):
    close(search.minimise(lambda lams: dip(lams, centre), SCAN).lam, centre, 1e-8)


@pytest.mark.parametrize(("depth", "expected"), [(0.999, 1e-3), (1.001, 1e3)])
def test_the_deeper_of_two_dips(depth, expected):
    found = search.minimise(lambda lams: dip(lams, 1e-3) + dip(lams, 1e3, depth), SCAN)
    close(found.lam, expected, 1e-5)


def test_the_limits_and_ties():
    assert search.minimise(lambda lams: -1 / (1 + lams), SCAN).lam == 0
    assert search.minimise(lambda lams: 1 / (1 + lams), SCAN).lam == np.inf
    assert search.minimise(lambda lams: 1 + 1e-15 * dip(lams, 1), SCAN).lam == np.inf


def test_a_search_passes_over_values_that_have_no_score():
    found = search.minimise(lambda lams: np.where(lams < 0.01, np.inf, dip(lams, 5)), SCAN)
    close(found.lam, 5, 1e-8)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_where_a_falling_curve_reaches_a_level(scale):
    def falling(lams):
        return scale / (scale + lams)

    close(search.falls_to(falling, 0.25), 3 * scale, 1e-13)
    assert (search.falls_to(falling, 1), search.falls_to(falling, 0)) == (0, np.inf)


def test_a_range_needs_no_residual_degrees_of_freedom():
    """A term's whitened scores can leave round-off in `ols_rss`."""
    spectrum = Projection(2, 0, np.array([2.0, 1.0]), np.empty(0), np.ones(2), np.float64(1e-30))
    assert search.search_range(spectrum, 10) == (0.1, 40)
