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
# A world with room for the reference fit may still be separated in this share of its draws.
BY_CHANCE = 0.02
# Fewer draws than this say nothing of a rate.
LEAST_GIVEN = 10


@dataclass(frozen=True)
class Row:
    """`fit` takes a world's data.

    Only a row whose method is `named`, and so no default, may have a miss excused by a caveat.
    A statement may give no number in the share `without_room` of the draws. So that none holds by
    saying nothing, a test or an interval may be at most `widest` times as wide as an exact one.
    """

    name: str
    world: World
    fit: Callable
    statements: Sequence[Statement]
    draws: int = 400
    named: bool = False
    without_room: float = BY_CHANCE
    widest: float = 2.0


@dataclass(frozen=True)
class Finding:
    """A statement's value in each draw, and whether that draw's output had its caveat."""

    row: Row
    statement: Statement
    values: np.ndarray
    warned: np.ndarray
    squares: np.ndarray

    @property
    def given(self):
        return self.values[~np.isnan(self.values)]

    @property
    def lacking(self):
        """The share of the draws that gave no number."""
        return np.isnan(self.values).mean()

    @property
    def mean(self):
        return self.given.mean() if len(self.given) else np.nan

    @property
    def error(self):
        return self.given.std() / np.sqrt(len(self.given)) if len(self.given) else np.nan

    @property
    def width(self):
        """Over that of an exact statement; NaN for a power or a score's error."""
        squares = self.squares[~np.isnan(self.squares)]
        return max(squares.mean(), 1e-6) ** -0.5 if len(squares) else np.nan

    @property
    def is_close(self):
        limits = np.array([self.statement.least, self.statement.most, self.statement.worst])
        return self.verdict == "MISSES" and bool(
            np.any(np.abs(self.mean - limits) < 2 * self.error)
        )

    @property
    def verdict(self):
        """A miss is owned to if the draws without its caveat are no more than it may have."""
        statement = self.statement
        if self.lacking > self.row.without_room:
            return "MISSES"
        if len(self.given) < LEAST_GIVEN:
            return "no number"
        if self.width > self.row.widest:
            return "MISSES"
        if statement.least <= self.mean <= statement.most:
            return "holds"
        if abs(self.mean - statement.nominal) > abs(statement.worst - statement.nominal):
            return "MISSES"
        silent = np.where(self.warned, statement.nominal, self.values)[~np.isnan(self.values)]
        if not statement.least <= silent.mean() <= statement.most:
            return "MISSES"
        return "caveat" if self.row.named else "MISSES"


def study(row, draws=None):
    """A `Finding` for each statement. The row's name seeds it, so it is the same when run alone."""
    rng, seen = np.random.default_rng(zlib.crc32(row.name.encode())), []
    for _ in range(1 if draws else MOST_ROUNDS):
        seen += [_observe(row, row.world.draw(rng)) for _ in range(draws or row.draws)]
        each = zip(row.statements, np.transpose(seen, (1, 2, 0)), strict=True)
        findings = [Finding(row, own, by[0], by[1] == 1, by[2]) for own, by in each]
        if not any(finding.is_close for finding in findings):
            break
    return findings


def _observe(row, sample):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rs.RidgeWarning)
        try:
            fit = row.fit(sample.data)
        except rs.RidgeError:
            return [(np.nan, False, np.nan)] * len(row.statements)
        return [_one(statement, fit, sample) for statement in row.statements]


def _one(statement, fit, sample):
    try:
        value, output, *square = statement.observe(fit, sample)
    except rs.RidgeError:
        return np.nan, False, np.nan
    is_warned = statement.caveat and re.search(statement.caveat, " ".join(repr(output).split()))
    return value, bool(is_warned), square[0] if square else np.nan
