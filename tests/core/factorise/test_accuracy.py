"""Hard problems against certified values and 80-digit arithmetic."""

import os
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from tests.oracle import close, exact, frame, quiet, sample

# The fewest correct digits of any coefficient that each float64 design can give.
CEILINGS = {
    "Filip": 7.6,
    "Longley": 14.6,
    "NoInt1": 14.7,
    "NoInt2": 15,
    "Norris": 14.1,
    "Pontius": 13.5,
}
CEILINGS |= {f"Wampler{k}": 13.2 if k == 2 else 15 for k in range(1, 6)}


def nist(name):
    folder = os.environ.get("RIDGESTATS_NIST_DIR")
    if not folder:
        pytest.skip("RIDGESTATS_NIST_DIR is unset")
    text = (Path(folder) / f"{name}.dat").read_text()
    certified = np.array(
        re.findall(r"^\s+B\d+\s+(\S+)\s+(\S+)\s*$", text, re.MULTILINE), dtype=float
    )
    values = np.loadtxt(text.splitlines()[60:], ndmin=2)
    data = frame(values[:, 1:], values[:, 0])
    if name == "Longley" or name.startswith("NoInt"):
        return "y ~ ." + " - 1" * (name != "Longley"), data, certified
    # The ceilings are for correctly rounded powers; NumPy 1.26's can be off in the last bit.
    powers = [[float(Fraction(x) ** k) for k in range(1, len(certified))] for x in data.x0]
    return "y ~ .", frame(np.array(powers), data.y), certified


@pytest.mark.parametrize("copies", [1, 6000])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("name", CEILINGS)
def test_nist(name, standardize, copies):
    """Repeating every row keeps the answer, and takes the larger problems down the tall route."""
    formula, data, certified = nist(name)
    fit = rs.ridge(
        formula, pd.concat([data] * copies) if copies > 1 else data, 0, standardize=standardize
    )
    digits = CEILINGS[name] - 1 if copies == 1 else min(CEILINGS[name] - 1, 9)
    close(fit.params, certified[:, 0], 10**-digits, floor=0)
    if copies == 1:
        close(fit.bse, certified[:, 1], 1e-6, floor=0)


def hard_problem(name):
    rng = np.random.default_rng(3)
    n, p = (12, 25) if name.startswith("wide") else (30, 6)
    x = rng.normal(size=(n, p))
    y = x[:, :6].sum(axis=1) + rng.normal(size=n)
    if "duplicate column" in name:
        x[:, 5] = x[:, 4]
    if "near duplicates" in name:
        x[:, 1] = x[:, 0] + 1e-7 * rng.normal(size=n)
    if "leverage one" in name:
        x[:, 2] = np.arange(n) == 4
    if "outlier" in name:
        x[7, 3] = 1e7
    if "duplicate row" in name:
        x[3] = x[2]
    if "nearly exact" in name:
        y = x.sum(axis=1) + 1e-7 * rng.normal(size=n)
    if "scales" in name:
        x *= np.resize([1e-8, 1e3, 1, 1e-4, 1e8, 1e8], p)
    if "offsets" in name:
        x, y = x + 1e9, y - 1e9
    return frame(x, y)


# Data this close to singular hold about 16 digits less those of their condition number.
HARD = {
    "offsets": 1e-11,
    "scales": 1e-11,
    "near duplicates": 1e-7,
    "near duplicates, scales": 1e-7,
    "duplicate column": 1e-11,
    "duplicate column, scales": 1e-11,
    "leverage one": 1e-11,
    "leverage one, offsets": 1e-11,
    "outlier": 1e-7,
    "nearly exact": 1e-7,
    "wide": 1e-11,
    "wide, offsets": 1e-11,
    "wide, scales": 1e-10,
    "wide, duplicate row": 1e-10,
}


@pytest.mark.sweep
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("name", HARD)
def test_against_mpmath(name, standardize, each_route):
    data = hard_problem(name)
    tolerance = HARD[name] if each_route == "rows" else max(HARD[name], 1e-9)
    for lam in (0, 1e-12, 1e-3, 50):
        params, gcv, loo = exact(data, lam, standardize)
        with quiet():
            fit = rs.ridge("y ~ .", data, lam, standardize=standardize)
        sizes = np.append(1 / params[0], data.std()[:-1])
        close(fit.params * sizes, params * sizes, tolerance, floor=tolerance)
        close([fit.gcv, fit.loo], [gcv, loo], tolerance, floor=0)


@pytest.mark.parametrize("gap", [1e-2, 1e-3, 1e-4, 1e-6, 1e-9])
def test_the_tall_route_keeps_nine_digits_at_any_conditioning(gap):
    data = sample(25, 4)
    data["x1"] = data.x0 + gap * data.x1
    fit = rs.ridge("y ~ .", pd.concat([data] * 4000), 0)
    close(fit.params, exact(data, 0)[0], 1e-9)


def test_weights_that_move_the_mean_far_from_the_first_rows():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=110_000), 1e6 + rng.normal(size=10_000))
    w = np.where(x > 1e5, 1, 1e-30)
    data = pd.DataFrame({"x": x, "y": x + rng.normal(size=len(x))})
    close(
        rs.ridge("y ~ x", data, 5e3, weights=w).params["x"],
        rs.ridge("y ~ x", data[x > 1e5], 5e3).params["x"],
    )


def test_round_off_is_not_variation(each_route):
    data = sample(30, 2).assign(k=np.resize([0.3, 0.1 + 0.2], 30))
    data["fahrenheit"] = 1.8 * (data.x0 + 1e4) + 32
    fit = rs.ridge("y ~ .", data, 1, unpenalized="x0")
    assert fit.params["k"] == fit.params["fahrenheit"] == 0
    close(fit.params[:3], rs.ridge("y ~ x0 + x1", data, 1, unpenalized="x0").params)
