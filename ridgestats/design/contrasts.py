"""Linear hypotheses about the coefficients, in the forms that statsmodels' `t_test` takes."""

import re
from typing import Any

import numpy as np
import patsy

from ridgestats.arrays import Floats
from ridgestats.errors import RidgeError, listing


def read_hypotheses(hypotheses: Any, names: list[str]) -> tuple[Floats, Floats]:
    """R, (k, p), and q, (k,), of R b = q."""
    texts = [hypotheses] if isinstance(hypotheses, str) else hypotheses
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        return _read(hypotheses, names, names)
    # patsy tries every name that it is given at each token, which is slow for thousands.
    whole = "".join(texts).replace(" ", "")
    at = [place for place, name in enumerate(names) if name.replace(" ", "") in whole] or [0]
    named = [names[place] for place in at]
    # It would read the start of a name such as "2:x" as a number.
    aliases = {name: f"_{name}" for name in named if re.match(r"[-+.\d][^:]*:", name)}
    texts = [_aliased(_respaced(text, named), aliases) for text in texts]
    found, values = _read(texts, [aliases.get(name, name) for name in named], names)
    matrix = np.zeros((len(found), len(names)))
    matrix[:, at] = found
    return matrix, values


def _read(hypotheses: Any, known: list[str], names: list[str]) -> tuple[Floats, Floats]:
    try:
        read = patsy.DesignInfo(known).linear_constraint(hypotheses)
        matrix = np.asarray(read.coefs, dtype=float)
        values = np.asarray(read.constants, dtype=float)
    except (patsy.PatsyError, IndexError, TypeError, ValueError) as error:
        raise RidgeError(
            f"The hypothesis cannot be read: {error}\nWrite it as 'x1 = x2', or give a row of "
            f"{len(names)} numbers, for the coefficients {listing(names)}."
        ) from None
    return matrix, values[:, 0]


def _respaced(text: str, names: list[str]) -> str:
    """The text with each call spaced as its coefficient's name is."""
    for name in names:
        if "(" in name and name not in text:
            pattern = r"\s*".join(map(re.escape, name.replace(" ", "")))
            text = re.sub(pattern, name.replace("\\", r"\\"), text)
    return text


def _aliased(text: str, aliases: dict[str, str]) -> str:
    pattern = "|".join(map(re.escape, sorted(aliases, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.:])({pattern})", r"_\1", text) if aliases else text
