"""What every fit does, whether it has one response or several: show itself, and be stored."""

import abc
import os
import sys
from typing import Any

from ridgestats.core.factorise.factorised import FactorisedDesign
from ridgestats.core.inference.path import SolvesForErrors
from ridgestats.errors import RidgeError, check_flag, warn
from ridgestats.keywords import Explained
from ridgestats.report.summary import Summary
from ridgestats.storage.contents import Kept
from ridgestats.storage.formats import pickle_state, write_file
from ridgestats.storage.withheld import differ_by_few_rows, gives_a_row_away

LARGE_MEGABYTES = 100


class Stored(Explained, abc.ABC):
    def __init__(self, fit: Any) -> None:
        self._fit = fit

    @abc.abstractmethod
    def summary(self, *, max_rows: int | None = 100) -> Summary:
        """The fit as a table."""

    def save(self, path: str | os.PathLike[str], *, covariance: bool | None = None) -> None:
        """Write the fit, without its rows, to one file that `rs.load` reads.

        Parameters
        ----------
        path : str or path
            The file, which is replaced whole or not at all.
        covariance : bool, optional
            Whether to keep the cross-products, which `cov_params`, `t_test`, intervals for new
            rows and a linear fit's `with_lam` need. By default they are kept unless they would give
            a row away, as they do the only row of a level.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> import ridgestats as rs
        >>> from statsmodels.datasets import longley
        >>> data = longley.load_pandas().data
        >>> path = pathlib.Path(tempfile.mkdtemp(), "fit.ridge")
        >>> rs.ridge("TOTEMP ~ GNP", data, lam=2).save(path)
        >>> rs.load(path).nobs
        16
        """
        each, is_asked = [part[0] for part in self._fit.parts], covariance is not None
        data = each[0].data
        if covariance is None and data.has_map:
            covariance = data.held_rows is None or not (
                differ_by_few_rows(self._fit) or any(map(gives_a_row_away, each))
            )
            if covariance:
                _warn_of_size([one.data.design for one in each])
        check_flag("covariance", False if covariance is None else covariance)
        if covariance and isinstance(each[0].path, SolvesForErrors):
            raise RidgeError("An iterative fit has no cross-products to save. Use pickle.")
        write_file(self._fit, path, Kept(False, bool(covariance) and data.has_map, is_asked))

    def __reduce__(self) -> tuple[Any, ...]:
        return vars(sys.modules["ridgestats"])["_restore"], (pickle_state(self._fit),)

    @abc.abstractmethod
    def _in_brief(self) -> str: ...

    # IPython would prefer a subclass's own __repr__ to _repr_pretty_.
    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._in_brief()}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.summary().as_text())


def _warn_of_size(designs: list[FactorisedDesign]) -> None:
    megabytes = sum(8e-6 * len(each.map.penalised) * each.spectrum.rank for each in designs)
    if megabytes > LARGE_MEGABYTES:
        warn(
            f"The cross-products take {megabytes:,.0f} MB of this file. save(covariance=False) "
            "leaves them out, and keeps the summary, trace and predictions; covariance=True keeps "
            "them without this warning."
        )
