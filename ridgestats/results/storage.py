"""Stored fits: a file without the rows, and pickle's state with them. See docs/storage.md."""

import importlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from ridgestats.core.factorise.routes import Problem
from ridgestats.core.rows.blocks import HeldRows
from ridgestats.design.evaluate.replay import check_functions
from ridgestats.errors import RidgeError
from ridgestats.results.fit import Fit, FitRows
from ridgestats.storage.codec import Withheld, decode, encode
from ridgestats.storage.files import replacing
from ridgestats.storage.shapes import check_shapes

FORMAT, VERSION = "ridgestats fit", 1
# Entry v turns a state of version v into one of version v + 1.
MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {}


def save(kind: str, fit: Fit, path: str | os.PathLike[str], covariance: bool) -> None:
    _check_expressions(
        fit, "A file cannot hold it: wrap it in a function and pass that to rs.load, or use pickle."
    )
    if not covariance:
        withheld: Any = Withheld()
        fit = replace(fit, known=replace(fit.known, directions=withheld))
    state = _state(kind, fit)
    arrays = state.pop("arrays")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("fit.json", json.dumps(state), zipfile.ZIP_DEFLATED)
        for at, array in enumerate(arrays):
            archive.writestr(f"{at}.npy", _packed(array))


def load(path: str | os.PathLike[str], functions: Mapping[str, Any]) -> tuple[str, Fit]:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                state = json.loads(archive.read("fit.json"))
                _check_version(state)
                members = (f"{at}.npy" for at in range(len(archive.namelist()) - 1))
                state["arrays"] = [_unpacked(archive.read(m)) for m in members]
            kind, fit = _fit_of(_migrated(state), functions)
            _check_expressions(fit, "The file was not written by fit.save(), and is not loaded.")
        except RidgeError:
            raise
        except (
            *(zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError, RuntimeError),
            *(AttributeError, LookupError, SyntaxError, TypeError, ValueError),
        ) as error:
            raise RidgeError(
                f"{os.fspath(path)!r} is truncated or damaged, or is not a file from fit.save() "
                f"({error}). Open a pickled fit with pickle."
            ) from None
    check_functions(fit.model.blueprint.expressions.values(), functions)
    return kind, fit


def whole_state(kind: str, fit: Fit) -> dict[str, Any]:
    """Plain data, but for the user's functions, which pickle stores by reference."""
    state, functions = _state(kind, fit), fit.model.blueprint.functions
    state["modules"] = {n: f.__name__ for n, f in functions.items() if isinstance(f, ModuleType)}
    state["functions"] = {n: f for n, f in functions.items() if n not in state["modules"]}
    if fit.rows is not None and fit.rows.index is not None:
        problem, index = fit.rows.problem, fit.rows.index
        prior = None if problem.factorisation is fit.known else problem.factorisation
        parts = [problem.rows.held, prior, problem.canonical, problem.refinable]
        state["rows"] = encode(parts, state["arrays"])
        levels = [index.get_level_values(at).to_numpy() for at in range(index.nlevels)]
        plain = [level.tolist() if level.dtype.hasobject else _packed(level) for level in levels]
        state["index"] = {"levels": plain, "names": list(index.names)}
    # A pickled array names NumPy's own modules, which move between its versions.
    return state | {"arrays": [_packed(array) for array in state["arrays"]]}


def _packed(array: Any) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def _unpacked(content: bytes) -> Any:
    return np.load(io.BytesIO(content), allow_pickle=False)


def restore(state: dict[str, Any]) -> tuple[str, Fit]:
    _check_version(state)
    state = _migrated(state | {"arrays": list(map(_unpacked, state["arrays"]))})
    modules = {name: importlib.import_module(module) for name, module in state["modules"].items()}
    kind, fit = _fit_of(state, state["functions"] | modules)
    if "rows" not in state:
        return kind, fit
    block, prior, canonical, refinable = decode(state["rows"], state["arrays"])
    levels = [_unpacked(at) if isinstance(at, bytes) else at for at in state["index"]["levels"]]
    names = state["index"]["names"]
    index = (
        pd.MultiIndex.from_arrays(levels, names=names)
        if len(levels) > 1
        else pd.Index(levels[0], name=names[0])
    )
    problem = Problem(prior or fit.known, HeldRows(block), canonical, refinable)
    return kind, replace(fit, rows=FitRows(problem, index))


def _state(kind: str, fit: Fit) -> dict[str, Any]:
    arrays: list[Any] = []
    tree = encode(replace(_with_functions(fit, {}), rows=None), arrays)
    return {"format": FORMAT, "version": VERSION, "kind": kind, "fit": tree, "arrays": arrays}


def _fit_of(state: dict[str, Any], functions: Mapping[str, Any]) -> tuple[str, Fit]:
    if state["kind"] not in ("ridge", "lasso", "glm"):
        raise ValueError(f"unknown kind {state['kind']!r}")
    fit = decode(state["fit"], state["arrays"])
    check_shapes(fit)
    return state["kind"], _with_functions(fit, functions)


def _with_functions(fit: Fit, functions: Mapping[str, Any]) -> Fit:
    blueprint = replace(fit.model.blueprint, functions=dict(functions))
    return replace(fit, model=replace(fit.model, blueprint=blueprint))


def _check_version(state: dict[str, Any]) -> None:
    if state["format"] != FORMAT:
        raise ValueError(f"its format is {state['format']!r}")
    if state["version"] > VERSION:
        raise RidgeError(
            f"This fit was stored in format version {state['version']}, which is newer than this "
            f"ridgestats reads ({VERSION}). Upgrade ridgestats."
        )


def _migrated(state: dict[str, Any]) -> dict[str, Any]:
    for version in range(state["version"], VERSION):
        state = MIGRATIONS[version](state)
    return state


def _check_expressions(fit: Fit, remedy: str) -> None:
    for expression in fit.model.blueprint.expressions.values():
        if part := expression.unstorable_part():
            raise RidgeError(
                f"{expression.label} uses {part!r}, which is not a built-in formula function. "
                f"{remedy}"
            )
