"""The SVDs against 80 digits."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest
import statsmodels.api as sm

import ridgestats as rs
from ridgestats.arrays import EPS
from ridgestats.core.factorise.svd import kernel_svd, revealing_svd
from ridgestats.core.rows.blocks import Matrix
from tests.oracle import close

RNG = np.random.default_rng(0)
TALL, WIDE = RNG.normal(size=(12, 5)), RNG.normal(size=(5, 12))


def noise_of(matrix):
    return 30 * EPS * np.linalg.norm(matrix, axis=0)


def check(svd, matrix, rank):
    with mpmath.workdps(80):
        expected = [
            float(d) for d in mpmath.svd_r(mpmath.matrix(matrix.tolist()), compute_uv=False)
        ]
    close(svd.singular, sorted(expected)[::-1][:rank], 1e-12, floor=0)
    for vectors in (svd.left, svd.right):
        close(vectors.T @ vectors, np.eye(rank), floor=1e-13)
    lengths = np.linalg.norm(matrix, axis=0)
    close((svd.left * svd.singular) @ svd.right.T / lengths, matrix / lengths, floor=1e-12)


@pytest.mark.parametrize("matrix", [TALL, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize("decades", [0, 24])
def test_small_singular_values_keep_their_digits_whatever_the_units(matrix, decades):
    graded = matrix * np.logspace(0, -decades, matrix.shape[1])
    check(revealing_svd(graded, noise_of(graded), 5), graded, 5)


@pytest.mark.parametrize("unit", [1, 1e-15, 1e15])
def test_round_off_is_not_taken_for_rank(unit):
    matrix = np.column_stack([TALL[:, :3], (TALL[:, 0] + TALL[:, 1]) * unit, np.zeros(12)])
    assert len(revealing_svd(matrix, noise_of(matrix), 5).singular) == 3


def from_kernel(matrix):
    svd = kernel_svd(Matrix.of(matrix), matrix @ matrix.T, noise_of(matrix), len(matrix))
    return svd and replace(svd, right=matrix.T @ svd.right)


def test_the_kernel_serves_only_where_it_is_accurate():
    check(from_kernel(WIDE), WIDE, 5)
    nearly_repeated = np.vstack([WIDE[:4], WIDE[0] + 1e-7 * WIDE[4]])
    assert from_kernel(nearly_repeated) is None


def test_a_row_that_others_make_is_a_null_direction_of_the_kernel():
    related = np.vstack([WIDE, WIDE[0], (WIDE[1] + WIDE[2]) / 2])
    check(from_kernel(related), related, 5)


def test_a_failure_of_divide_and_conquer_changes_no_test(monkeypatch):
    rng = np.random.default_rng(0)
    data = {"X": rng.normal(size=(30, 5)), "z": rng.normal(size=30), "y": rng.normal(size=30)}
    expected = sm.OLS(data["y"], np.column_stack([data["X"], data["z"], np.ones(30)])).fit()
    svd = np.linalg.svd

    def failing(matrix, full_matrices=True, **options):
        if matrix.size and not full_matrices:
            raise np.linalg.LinAlgError("SVD did not converge")
        return svd(matrix, **options)

    monkeypatch.setattr(np.linalg, "svd", failing)
    found = rs.ridge("y ~ X + z", data, 1).terms("wald").p_value["X"]
    monkeypatch.undo()
    assert found == pytest.approx(expected.f_test(np.eye(7)[:5]).pvalue)
