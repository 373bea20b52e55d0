"""The null distribution of the variance test, where its singular values are pooled."""

import numpy as np

from ridgestats.core.inference.terms import _null_ratios


def test_pooling_keeps_the_tail_of_a_draw_for_each_value():
    rng = np.random.default_rng(1)
    singular = np.append(300, np.sort(rng.uniform(50, 70, 299))[::-1])
    lams = np.geomspace(1, 1e8, 40)
    shrunk = lams / (singular[:, None] ** 2 + lams)
    squares = rng.normal(size=(20_000, 300)) ** 2
    gains = 300 * np.log(squares.sum(axis=1, keepdims=True) / (squares @ shrunk))
    ratios = np.max(gains + np.log(shrunk).sum(axis=0), axis=1)
    found = _null_ratios(300, tuple(singular), tuple(lams))
    for level in 0.2, 0.05, 0.01:
        rate = np.mean(found > np.quantile(ratios, 1 - level))
        assert abs(rate - level) < 3 * np.sqrt(2 * level / 20_000)
