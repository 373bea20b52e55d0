"""Read `Surv()` and `strata()`, which only a Cox model's formula has."""

import ast
from dataclasses import replace

from ridgestats.design.syntax.atoms import Atom
from ridgestats.design.syntax.formula import Formula
from ridgestats.errors import RidgeError


def as_survival(formula: Formula) -> Formula:
    """With the strata apart from the terms, and the baseline hazard in the intercept's place."""
    calls = {label: _call(atom) for label, atom in formula.atoms.items()}
    names = {label: ast.unparse(call.func) for label, call in calls.items() if call}
    atoms, strata, response = dict(formula.atoms), [], str(formula.response)
    if names.get(response) != "Surv":
        raise RidgeError(
            f"A Cox model's response is Surv(time, event), and not {response}. Write the time, "
            "then whether the event happened."
        )
    atoms[response] = replace(atoms[response], code=f"_surv{atoms[response].code[4:]}")
    for label in [label for label, name in names.items() if name == "strata"]:
        atom, call = atoms.pop(label), calls[label]
        if not call or call.keywords or any(label in t and len(t) > 1 for t in formula.terms):
            raise RidgeError(
                f"{label} takes no options, and cannot be in an interaction. For a slope in each "
                "stratum, write x:C(g) + strata(g)."
            )
        for at, argument in enumerate(call.args if (label,) in formula.terms else ()):
            strata.append(label if len(call.args) == 1 else f"{label}[{at}]")
            atoms[strata[-1]] = Atom(
                strata[-1], f"_stratum({ast.unparse(argument)})", atom.variables
            )
    terms = [term for term in formula.terms if names.get(term[0]) != "strata"]
    if not (terms or formula.offsets or formula.random):
        raise RidgeError("A Cox model needs a predictor or an offset, since it has no intercept.")
    return replace(formula, intercept=False, terms=terms, atoms=atoms, strata=strata)


def _call(atom: Atom) -> ast.Call | None:
    node = ast.parse(atom.code, mode="eval").body
    return node if isinstance(node, ast.Call) else None


def surv_arguments(call: ast.Call) -> list[ast.expr]:
    """Surv's arguments in their order. Of three, the first is a start."""
    named = {each.arg: each.value for each in call.keywords}
    return [*call.args, *(named[key] for key in ("time", "time2", "event") if key in named)]


def has_starts(formula: Formula) -> bool:
    call = None if formula.strata is None else _call(formula.atoms[str(formula.response)])
    return call is not None and len(surv_arguments(call)) == 3
