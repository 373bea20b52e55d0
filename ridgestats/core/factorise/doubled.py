"""Error-free sums and products: each result is a pair (high, low) that holds about 32 digits.

NumPy's long double is no substitute: it has 19 digits on x86 and 16 on Windows and Apple silicon.
"""

import numpy as np

from ridgestats.arrays import Floats

Pair = tuple[Floats, Floats]


def two_sum(a: Floats, b: Floats) -> Pair:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def two_product(a: Floats, b: Floats) -> Pair:
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def add(a: Pair, b: Pair) -> Pair:
    high, low = two_sum(a[0], b[0])
    return two_sum(high, low + a[1] + b[1])


def dot(matrix: Pair, vector: Pair) -> Pair:
    """matrix @ vector."""
    products, errors = two_product(matrix[0], vector[0])
    # Adding and removing a large power of two rounds each term to a grid on which sums are exact.
    _, exponent = np.frexp(np.abs(products).max(axis=1, keepdims=True) * 2 * products.shape[1])
    anchor = np.ldexp(1.0, exponent)
    coarse = (anchor + products) - anchor
    small = ((products - coarse) + errors).sum(axis=1)
    return two_sum(coarse.sum(axis=1), small + matrix[0] @ vector[1] + matrix[1] @ vector[0])


def _halves(a: Floats) -> Pair:
    """Dekker's split into two numbers of 26 bits, whose products are exact."""
    spread = a * (2.0**27 + 1)
    high = spread - (spread - a)
    return high, a - high
