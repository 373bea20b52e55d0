"""The two forms of a stored fit: a file without the rows, and pickle's state with them."""

import importlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.design.evaluate.replay import check_functions
from ridgestats.errors import RidgeError, check_path
from ridgestats.state.fit import FitState, MultiState
from ridgestats.storage.codec import decode, encode
from ridgestats.storage.contents import contents_of, fit_of
from ridgestats.storage.migrations import MIGRATIONS
from ridgestats.storage.replace import replacing

FORMAT, VERSION = "ridgestats fit", 5
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError, RuntimeError),
    *(AttributeError, LookupError, SyntaxError, TypeError, ValueError),
)


def write_file(fit: FitState | MultiState, path: str | os.PathLike[str], with_map: bool) -> None:
    check_path(path)
    remedy = "A file cannot hold it: wrap it in a function and pass that to rs.load, or use pickle."
    _check_expressions(fit, remedy)
    state, arrays = _state(fit, False, with_map)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A member named by a string would be stamped with the time.
        archive.writestr(zipfile.ZipInfo("fit.json"), json.dumps(state), zipfile.ZIP_DEFLATED)
        for at, array in enumerate(arrays):
            archive.writestr(zipfile.ZipInfo(f"{at}.npy"), _packed(array))


def read_file(path: str | os.PathLike[str], functions: Mapping[str, Any]) -> FitState | MultiState:
    check_path(path)
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                state = json.loads(archive.read("fit.json"))
                arrays = (archive.read(f"{at}.npy") for at in range(len(archive.namelist()) - 1))
                fit = fit_of(_contents(state, arrays), functions)
            _check_expressions(fit, "The file was not written by fit.save(), and is not loaded.")
        except RidgeError:
            raise
        except _DAMAGE as error:
            raise RidgeError(
                f"{os.fspath(path)!r} is truncated or damaged, or is not a file from fit.save() "
                f"({error}). Open a pickled fit with pickle."
            ) from None
    check_functions(fit.spec.blueprint.expressions.values(), functions)
    return fit


def pickle_state(fit: FitState | MultiState) -> dict[str, Any]:
    """Plain data, but for the user's functions, which pickle stores by reference."""
    state, arrays = _state(fit, fit.index is not None, fit.data.has_map)
    functions = fit.spec.blueprint.functions
    state["modules"] = {n: f.__name__ for n, f in functions.items() if isinstance(f, ModuleType)}
    state["functions"] = {n: f for n, f in functions.items() if n not in state["modules"]}
    if fit.index is not None:
        levels = [fit.index.get_level_values(at).to_numpy() for at in range(fit.index.nlevels)]
        plain = [level.tolist() if level.dtype.hasobject else _packed(level) for level in levels]
        state["index"] = {"levels": plain, "names": list(fit.index.names)}
    # A pickled array names NumPy's own modules, which move between its versions.
    return state | {"arrays": [_packed(array) for array in arrays]}


def from_pickle_state(state: dict[str, Any]) -> FitState | MultiState:
    contents, index = _contents(state, state["arrays"]), None
    modules = {name: importlib.import_module(module) for name, module in state["modules"].items()}
    if "index" in state:
        levels = [_unpacked(at) if isinstance(at, bytes) else at for at in state["index"]["levels"]]
        names = state["index"]["names"]
        index = pd.Index(levels[0], name=names[0])
        if len(levels) > 1:
            index = pd.MultiIndex.from_arrays(levels, names=names)
    return fit_of(contents, state["functions"] | modules, index)


def _state(
    fit: FitState | MultiState, with_rows: bool, with_map: bool
) -> tuple[dict[str, Any], list[Any]]:
    arrays: list[Any] = []
    tree = encode(contents_of(fit, with_rows, with_map), arrays)
    return {"format": FORMAT, "version": VERSION, "fit": tree}, arrays


def _contents(state: dict[str, Any], packed: Iterable[bytes]) -> dict[str, Any]:
    if state["format"] != FORMAT:
        raise ValueError(f"its format is {state['format']!r}")
    if state["version"] > VERSION:
        raise RidgeError(
            f"This fit was stored in format version {state['version']}, which is newer than this "
            f"ridgestats reads ({VERSION}). Upgrade ridgestats."
        )
    arrays = list(map(_unpacked, packed))
    state = state | {key: decode(state[key], arrays) for key in state.keys() & {"fit", "rows"}}
    for version in range(state["version"], VERSION):
        state = MIGRATIONS[version](state)
    contents: dict[str, Any] = state["fit"]
    return contents


def _packed(array: Any) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def _unpacked(content: bytes) -> Any:
    return np.load(io.BytesIO(content), allow_pickle=False)


def _check_expressions(fit: FitState | MultiState, remedy: str) -> None:
    for expression in fit.spec.blueprint.expressions.values():
        if part := expression.unstorable_part():
            raise RidgeError(
                f"{expression.label} uses {part!r}, which is not a built-in formula function. "
                f"{remedy}"
            )
