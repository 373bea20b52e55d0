import numpy as np
import pytest

import ridgestats as rs
from tests.oracle import quiet

FAMILIES = [("binomial", 2), ("multinomial", 4)]


def genes(classes, signal, rows=60):
    rng, y = np.random.default_rng(0), np.arange(rows + 200) % classes
    x = rng.normal(size=(len(y), 1000)) + signal * rng.normal(size=(classes, 1000))[y]
    return {"X": x[:rows], "y": y[:rows]}, {"X": x[rows:], "y": y[rows:]}


def log_loss(fit, test):
    shares = np.asarray(fit.predict(test))
    shares = np.column_stack([1 - shares, shares]) if shares.ndim == 1 else shares
    return -np.log(shares[np.arange(len(shares)), test["y"]]).mean()


@pytest.mark.parametrize(("family", "classes"), FAMILIES)
def test_a_strong_signal_in_wide_classes_is_not_shrunk_away(family, classes):
    train, test = genes(classes, 0.25)
    with quiet():
        fits = [rs.ridge_glm("y ~ X", train, lam, family=family) for lam in ("auto", "bayes")]
    assert log_loss(fits[0], test) < min(0.2, log_loss(fits[1], test) / 2)


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize(("family", "classes"), FAMILIES)
def test_noise_and_its_copies_keep_the_posterior(family, classes, copies):
    plain = genes(classes, 0, 40)[0]
    train = {name: np.repeat(own, copies, 0) for name, own in plain.items()}
    with quiet():
        expected = copies * rs.ridge_glm("y ~ X", plain, "bayes", family=family).lam
        assert rs.ridge_glm("y ~ X", train, family=family).lam == pytest.approx(expected, 1e-3)
