"""Run one row of the benchmark, and judge each of its statements."""

import re
import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import ridgestats as rs
from benchmarks.calibration.statements import Statement
from benchmarks.calibration.worlds import World

# Among so many rows some miss by chance, so one within two errors of its limit draws again.
MOST_ROUNDS = 6


@dataclass(frozen=True)
class Row:
    """`fit` takes a world's data."""

    name: str
    world: World
    fit: Callable
    statements: Sequence[Statement]
    draws: int = 400


@dataclass(frozen=True)
class Finding:
    """A statement's value in each draw, and whether that draw's output had its caveat."""

    statement: Statement
    values: np.ndarray
    warned: np.ndarray

    @property
    def given(self):
        return self.values[~np.isnan(self.values)]

    @property
    def mean(self):
        return self.given.mean() if len(self.given) else np.nan

    @property
    def error(self):
        return self.given.std() / np.sqrt(len(self.given)) if len(self.given) else np.nan

    @property
    def is_close(self):
        limits = np.array([self.statement.least, self.statement.most, self.statement.worst])
        return self.verdict == "MISSES" and bool(
            np.any(np.abs(self.mean - limits) < 2 * self.error)
        )

    @property
    def verdict(self):
        """A miss has its "caveat" if the draws without one are no more than it may have."""
        statement = self.statement
        if not len(self.given):
            return "refused"
        if statement.least <= self.mean <= statement.most:
            return "holds"
        if abs(self.mean - statement.nominal) > abs(statement.worst - statement.nominal):
            return "MISSES"
        silent = np.where(self.warned, statement.nominal, self.values)[~np.isnan(self.values)]
        return "caveat" if statement.least <= silent.mean() <= statement.most else "MISSES"


def study(row, draws=None):
    """A `Finding` for each statement. The row's name seeds it, so it is the same when run alone."""
    rng, seen = np.random.default_rng(zlib.crc32(row.name.encode())), []
    for _ in range(1 if draws else MOST_ROUNDS):
        seen += [_observe(row, row.world.draw(rng)) for _ in range(draws or row.draws)]
        each = zip(row.statements, np.transpose(seen, (1, 2, 0)), strict=True)
        findings = [Finding(statement, values, warned == 1) for statement, (values, warned) in each]
        if not any(finding.is_close for finding in findings):
            break
    return findings


def _observe(row, sample):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rs.RidgeWarning)
        try:
            fit = row.fit(sample.data)
        except rs.RidgeError:
            return [(np.nan, False)] * len(row.statements)
        return [_one(statement, fit, sample) for statement in row.statements]


def _one(statement, fit, sample):
    try:
        value, output = statement.observe(fit, sample)
    except rs.RidgeError:
        return np.nan, False
    return value, bool(
        statement.caveat and re.search(statement.caveat, " ".join(repr(output).split()))
    )
