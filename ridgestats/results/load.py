"""`load()`, and the results class for each kind of stored fit."""

import os
from collections.abc import Mapping
from typing import Any

from ridgestats.errors import RidgeError, shown
from ridgestats.results import storage
from ridgestats.results.base import Results
from ridgestats.results.glm import GLMResults
from ridgestats.results.lasso import LassoResults
from ridgestats.results.ridge import RidgeResults

_CLASSES: dict[str, type[Results]] = {
    "ridge": RidgeResults,
    "lasso": LassoResults,
    "glm": GLMResults,
}


def load(path: str | os.PathLike[str], functions: Mapping[str, Any] | None = None) -> Any:
    """Read a fit that `fit.save` wrote. No code runs but arithmetic and the built-in functions.

    Parameters
    ----------
    path : path
    functions : mapping of name to function, optional
        Your own functions, modules or objects that the formula names.

    Returns
    -------
    RidgeResults, LassoResults or GLMResults

    Examples
    --------
    >>> rs.ridge("TOTEMP ~ log(GNP)", longley, lam=2).save(tmp_path / "fit.ridge")
    >>> rs.load(tmp_path / "fit.ridge").lam
    2.0
    """
    if not isinstance(functions, Mapping | None):
        raise RidgeError(
            f"functions must map names to functions, as {{'f': f}} does; got {shown(functions)}."
        )
    kind, fit = storage.load(path, functions or {})
    return _CLASSES[kind](fit)


def restore(state: dict[str, Any]) -> Results:
    kind, fit = storage.restore(state)
    return _CLASSES[kind](fit)
