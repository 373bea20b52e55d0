"""Find the terms that an option such as `penalty=` names."""

from ridgestats.design.inputs import Inputs
from ridgestats.design.plan import INTERCEPT
from ridgestats.design.syntax.formula import parse, term_key
from ridgestats.errors import RidgeError, shown, suggestion


class TermFinder:
    """Finds the terms that an option names, however it spaces them or orders an interaction."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs

    def find(self, argument: str, text: object) -> list[str]:
        formula = self._inputs.formula
        names = {term_key(term): ":".join(term) for term in formula.terms}
        if isinstance(text, str) and (text in names.values() or text == INTERCEPT):
            return [text]
        atoms = {(atom.code, atom.variables): label for label, atom in formula.atoms.items()}
        read = (name for atom in formula.atoms.values() for name in atom.variables)
        columns = dict.fromkeys([*self._inputs.request.plain, *self._inputs.request.others, *read])
        try:
            named = parse(f"~ {text}", columns, [formula.response or ""], one_sided=True)
            same = {label: atoms[a.code, a.variables] for label, a in named.atoms.items()}
            found = [names[term_key(tuple(same.get(x, x) for x in term))] for term in named.terms]
        except (RidgeError, KeyError):
            found = []
        if not found:
            raise RidgeError(
                f"{argument} names {shown(text)}, which is not a term of the formula. "
                f"{suggestion(text, list(names.values()))}"
            )
        return found
