"""The results of `t_test`, `f_test` and `wald_test`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.arrays import Floats
from ridgestats.core.inference.estimates import Estimates
from ridgestats.core.inference.terms import joint_pvalues
from ridgestats.design import limits
from ridgestats.design.contrasts import read_hypotheses
from ridgestats.errors import RidgeError, check_alpha
from ridgestats.notes import Worded, ordered
from ridgestats.report import equations
from ridgestats.report.model import Grid
from ridgestats.report.summary import Printable, Summary
from ridgestats.report.tables import coefficient_grid, coefficient_headers, fixed, probability
from ridgestats.results import notes
from ridgestats.results.notes.of_covariance import debiased
from ridgestats.state.fit import FitState


class Contrasts(Printable):
    """The result of `t_test`, with statsmodels' names. Arrays have one entry per hypothesis."""

    def __init__(self, estimates: Estimates, notes: list[str], labels: list[str]) -> None:
        self._estimates, self._notes, self._labels = estimates, notes, labels
        self._names = [f"c{at}" for at in range(len(estimates.values))]

    @property
    def effect(self) -> Floats:
        """The left side of each hypothesis, estimated."""
        return self._estimates.estimates.copy()

    @property
    def debiased(self) -> Floats:
        """The same without the penalty. The error, the test and the interval are of this."""
        return self._estimates.debiased.copy()

    @property
    def sd(self) -> Floats:
        """The standard error."""
        return self._estimates.se.copy()

    @property
    def tvalue(self) -> Floats:
        """The test statistic."""
        return self._estimates.statistics

    @property
    def pvalue(self) -> Floats:
        """The two-sided p-value."""
        return self._estimates.pvalues

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """The interval for each left side.

        Parameters
        ----------
        alpha

        Returns
        -------
        ndarray
            The lower and upper ends, (k, 2).
        """
        return self._estimates.interval(alpha)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The tests as a frame.

        Parameters
        ----------
        alpha

        Returns
        -------
        DataFrame
            `coef`, any `debiased`, `std err`, `t` or `z`, its p-value, `Conf. Int. Low` and
            `Conf. Int. Upp.`.
        """
        found = self._estimates
        names = coefficient_headers(found.letter, check_alpha(alpha))
        names |= {"conf_low": "Conf. Int. Low", "conf_high": "Conf. Int. Upp."}
        return pd.DataFrame(found.columns(alpha), self._names).rename(columns=names)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The tests as a table.

        Parameters
        ----------
        alpha

        Returns
        -------
        Summary
        """
        found = self._estimates
        columns = found.columns_with_df(alpha)
        grid = coefficient_grid(self._labels, columns, found.letter, alpha)
        return Summary("Test for Constraints", grids=[grid], notes=self._notes)


@dataclass(frozen=True, repr=False)
class JointTest(Printable):
    """A test of several linear hypotheses at once, with statsmodels' names.

    Attributes
    ----------
    statistic, pvalue : float
    distribution : {"F", "chi2"}
    df_num, df_denom : float
        The number of hypotheses, and the errors' degrees of freedom: infinite for chi-squared.
    notes : tuple of str
    """

    statistic: float
    pvalue: float
    distribution: str
    df_num: int
    df_denom: float
    notes: tuple[str, ...]

    @property
    def fvalue(self) -> float:
        """The statistic as F."""
        return self.statistic / (1 if self.distribution == "F" else self.df_num)

    def summary(self) -> Summary:
        """The test as a table.

        Returns
        -------
        Summary
        """
        cells = {self.distribution: fixed(self.statistic, 3), "df": str(self.df_num)}
        if self.distribution == "F":
            cells["residual df"] = f"{self.df_denom:.6g}"
        header = [Worded(name, name.replace("chi2", "χ²")) for name in [*cells, "p-value"]]
        grid = Grid(["", *header], [["Wald", *cells.values(), probability(self.pvalue)]])
        return Summary("Joint Test", grids=[grid], notes=self.notes)


def _read(fit: FitState, hypotheses: Any) -> tuple[Floats, Floats]:
    """A term's name stands for all its coefficients."""
    blueprint, names = fit.spec.blueprint, fit.tested_names
    if isinstance(hypotheses, str) and hypotheses in blueprint.terms and fit.params.ndim == 1:
        at = np.flatnonzero(blueprint.term_of == blueprint.terms.index(hypotheses))
        limits.check(len(at) * len(names), limits.CELLS, "cells", hypotheses, "Use fit.terms().")
        return np.equal.outer(at, np.arange(len(names))) * 1.0, np.zeros(len(at))
    return read_hypotheses(hypotheses, names)


def single_tests(fit: FitState, hypotheses: Any) -> Contrasts:
    (matrix, values), names = _read(fit, hypotheses), fit.tested_names
    labels = [
        names[row.argmax()] if row.sum() == 1 == np.count_nonzero(row) else f"c{at}"
        for at, row in enumerate(matrix)
    ]
    told = [f"Tested, in order: {equations.hypotheses(names, matrix, values)}."]
    found = replace(fit.inference.singly(matrix), null=values)
    if fit.spec.covariance is None and fit.stated and np.isnan(found.se).any():
        told.append("What has no error is not determined by the data alone.")
    told += debiased(found.columns(0.05))
    return Contrasts(found, [*told, *notes.of_tests(fit)], labels)


def joint_test(fit: FitState, hypotheses: Any, use_f: bool | None) -> JointTest:
    matrix, values = _read(fit, hypotheses)
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    if not lengths.all() or np.linalg.matrix_rank(matrix / lengths) < len(matrix):
        raise RidgeError(
            "Some of these hypotheses follow from the others, or contradict them. Remove those."
        )
    ratio, _, df = fit.inference.jointly(matrix, values)
    lacks_error = np.isnan(fit.inference.singly(matrix).se).any()
    if lacks_error and not fit.is_own_reference:
        ratio = np.nan
    elif lacks_error or np.isnan(ratio):
        raise RidgeError(
            "These hypotheses cannot be tested together: their covariance is singular or "
            "undefined. That happens with more of them than clusters, with all the levels of a "
            "fully coded factor or all the classes, and where a coefficient has no error. Test "
            "fewer, or use fit.terms()."
        )
    if use_f is not None:
        df = np.inf if not use_f else df if df < np.inf else (fit.stated or fit).df_resid
    statistic, pvalue = joint_pvalues(np.array(ratio), np.array(len(matrix)), df)
    tested = equations.hypotheses(fit.tested_names, matrix, values)
    told = tuple(ordered([f"Tested: {tested}.", *notes.of_tests(fit)]))
    kind = "chi2" if df == np.inf else "F"
    return JointTest(float(statistic), float(pvalue), kind, len(matrix), df, told)
