"""Writes this format version's fixtures. Run it once for a new version; never rewrite old ones."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ridgestats as rs
from ridgestats.results.storage import VERSION

KINDS = ["ridge", "perterm", "lasso", "glm"]
RIGHT = "g*x + bs(z, 4) + cr(t, 3, constraints='center')"
RIGHT += " + poly(x, 2):C(k, Sum) + standardize(t):I(z - z.mean())"


def data():
    t = np.arange(60.0)
    x, z = np.sin(t * t), np.cos(3 * t)
    y = 2 + x + z**2 + (t % 3 == 1) + np.sin(7 * t**1.5)
    return pd.DataFrame(
        {
            "t": t,
            "x": x,
            "z": z,
            "g": list("abc") * 20,
            "k": np.arange(60) % 4,
            "w": 1 + t % 2,
            "y": y,
        }
    )


def fit_of(kind):
    if kind == "lasso":
        pytest.importorskip("sklearn")
        return rs.lasso(f"y ~ {RIGHT}", data(), rs.CV("k"), l1_share=0.5)
    if kind == "glm":
        return rs.ridge_glm(f"I(y > 3) ~ {RIGHT} + offset(z)", data(), family="binomial")
    if kind == "perterm":
        return rs.ridge("y ~ g + x + poly(z, 2)", data(), rs.PerTerm(), coding="full")
    return rs.ridge(
        f"y ~ {RIGHT}", data(), rs.CV("k"), weights="w", cov_type="HC1", unpenalized="x"
    )


if __name__ == "__main__":
    for kind in KINDS:
        stem = Path(__file__).parent / f"{kind}-v{VERSION}"
        with stem.with_suffix(".pickle").open("xb") as file:
            pickle.dump(fit_of(kind), file, protocol=4)
        fit_of(kind).save(stem.with_suffix(".ridge"), covariance=True)
