"""Turn the contents of an old file into today's. Each step knows two formats and no class.

The released versions are 1, 3 and 5. A step takes a decoded state, whose "fit" is made of plain
`Record`s, and may change those in place. `MIGRATIONS`, at the end, lists the steps.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from ridgestats.notes import CLOSE, LAM, OPEN
from ridgestats.storage.codec import Record

# By the kind of fit, the entries in version 1's `memo` that became its solution's statistics.
_SOLVED_IN_1 = {"ridge": "", "lasso": "edf ssr", "glm": "deviance pearson_chi2 llf loo separated"}
# By the kind of fit, the entries in that `memo` that are still kept beside the solution.
_KEPT_IN_1 = {
    "ridge": "inert centred conditioning column_edf loo trace",
    "lasso": "inert centred trace",
    "glm": "inert column_edf trace",
}
# By the kind of fit, the fields of version 1's model that became its settings.
_SETTINGS_IN_1 = {"ridge": [], "lasso": ["l1_share"], "glm": ["family"]}
# The keys that version 3 added to each record, with their values for an older fit.
_ADDED_IN_3: dict[str, dict[str, Any]] = {
    "spec": {"weights_column": None},
    "blueprint": {"responses": [], "own": None, "strata": None},
    "covariance": {"settings": {}},
    "block": {"counts": None},
    "penalty": {
        "basis": Record("basis", {"prior": None, "turns": (), "stats": None, "centre": None}),
        "bounds": None,
    },
    "response": {"resid": None},
}
# Version 5 made a record of a solution's statistics. These stand for any that a fit lacked.
_STATISTICS_IN_5 = {
    **dict.fromkeys("edf ssr deviance llf loo pearson_chi2 grouped_chi2".split(), np.nan),
    **dict.fromkeys("alpha sides information events hazards follow_up".split(), None),
    "scale": 1.0,
    "separated": False,
    "class_sizes": (),
}
# The keys that version 5 added.
_ADDED_IN_5: dict[str, dict[str, Any]] = {
    "expression": {"derived": {}},
    "spec": {"clusters": ()},
    "statistics": {"hazard_errors": None, "random": None, "solver_errors": None},
    "blueprint": {"random": []},
    "penalty": {"random": ()},
    "block": {"random": None},
    **{name: {"events": None} for name in "numbers amounts events classes survival".split()},
}
# The keys that version 6 added.
_ADDED_IN_6: dict[str, dict[str, Any]] = {
    "spec": {
        "debiases": False,
        "filled": False,
        "automatic": None,
        "feeds_back": False,
        "is_short_panel": False,
        "unwritable": "",
        "moments": "",
        "shapes": {},
        "imputation": None,
        "version": "0.1.0",  # Every earlier release had this number.
    },
    "statistics": {"gradient": None, "undetermined": None},
    "random fit": {
        "information": None,
        "wider_errors": None,
        "inside": None,
        "pairs": np.empty((0, 2), dtype=int),
    },
    "random block": {"copies": 1, "is_correlated": False},
    "layout": {"turn": None},
    "eliminated": {"uncoupling": None},
    "meat": {"coefficient_dfs": None},
    "random term": {"unobserved": 0, "is_correlated": False, "column": 0},
    "penalty": {"main_effects": (), "term_factors": None},
    "map": {"whitening": Record("whitening", {"directions": None, "stretches": None})},
}

# Quoted text in a note, which is left as it is.
_QUOTED = r"""(?<!\w)(?:'[^']*'|"[^"]*")"""
# A sentence of a note. A full stop within quotes does not end it.
_SENTENCE = re.compile(rf"(?:{_QUOTED}|.)+?(?:\.(?= )|$)", re.DOTALL)
# What shows that a sentence holds code.
_CODE = re.compile(r"\brs\.CV|\w\(\)|'- 1'|\b(?:lam|cov_type|family|weights|levels|penalty)=")
# The labels of rows in one alarm, which up to version 5 were not marked as such.
_ROW_LABELS = re.compile(r": \(.*(?=\. With this many columns a row is predicted)", re.DOTALL)
# The alarm for a fit of version 3 or before whose cluster errors are wrong.
_REFIT = (
    "This fit was stored by a release whose cluster errors, at a positive lam, were far too small "
    "beside penalised terms within the clusters. Fit it again."
)

# Up to version 5, these names in stored code were NumPy's functions.
_NUMPY_NAMES = {
    "ifelse": "where",
    "mean": "mean",
    "median": "median",
    "pmax": "maximum",
    "pmin": "minimum",
    "round": "round",
    "sd": "std",
}
# The parts of stored code whose meaning may depend on the types of the columns.
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Attribute)


# From version 1 to version 3.


def from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """The state of version 3, from one of version 1.

    Version 1 held the response as the design's last column, and statistics in a `memo`. Its record
    `known` had the design that gives the errors. A GLM's pickle also had that under its prior
    weights.
    """
    kind = state["kind"]
    fit = state["fit"].fields
    memo = fit["memo"]
    known = fit["known"].fields
    block, prior_design, canonical, refinable = state.get("rows", [None, None, None, False])
    if kind == "glm" and canonical is not None:
        canonical = canonical[:, :-1]  # The residuals of a response that was never used.
    data = {
        "design": _design_from_1(known if prior_design is None else prior_design.fields),
        "responses": () if kind == "glm" else (_response_from_1(known),),
        "rows": None if block is None else Record("rows", {"block": block}),
        "canonical": canonical,
        "refinable": refinable,
    }
    solution = fit["solution"].fields | {
        "shift": known["shift"][:-1],
        "constant": float(known["shift"][-1]),
        "statistics": {key: memo[key] for key in _SOLVED_IN_1[kind].split()},
        "working": None if prior_design is None else _design_from_1(known),
    }
    contents = {
        "spec": _spec_from_1(kind, fit["model"].fields),
        "data": Record("data", data),
        "choice": _with_defaults(fit["choice"], cautions=()),
        "solution": Record("solution", solution),
        "statistics": _statistics_from_1(kind, memo, has_rows=block is not None),
        "meats": _meats_from_1(memo),
    }
    _add_keys_of_version_3(contents)
    return state | {"fit": contents}


def _spec_from_1(kind: str, model: dict[str, Any]) -> Record:
    """The spec, from the fields of version 1's model."""
    blueprint = _with_defaults(model["blueprint"], headers={})
    blueprint.fields["expressions"] = {
        label: _with_defaults(expression, guarded=False, forms={})
        for label, expression in blueprint.fields["expressions"].items()
    }
    covariance = None if kind == "lasso" else Record("covariance", {"name": model["cov_type"]})
    groups = {"lams": model["penalties"], "of_columns": model["penalty_groups"]}
    fields = {
        "kind": kind,
        "settings": {key: model[key] for key in _SETTINGS_IN_1[kind]},
        "blueprint": blueprint,
        "covariance": covariance,
        "groups": None if groups["lams"] is None else Record("penalty groups", groups),
        "untestable": model["within_cluster"],
    }
    return Record("spec", model | fields)


def _spectrum_from_1(known: dict[str, Any]) -> dict[str, Any]:
    """The fields of a spectrum, which serve for a projection too."""
    fields: dict[str, Any] = known["spectrum"].fields
    return fields | {
        "free_count": len(fields["free_scores"]),
        "ols_rss": fields["floor"],
        "copies": 0,
    }


def _design_from_1(known: dict[str, Any]) -> Record:
    """The design, from all of version 1's columns but the last."""
    stats = known["stats"].fields
    directions = known["directions"]
    moments = {"mean": stats["mean"][:-1], "sd": stats["sd"][:-1]}
    mapping = Record("map", directions.fields | {"shift": known["shift"][:-1]})
    fields = {
        "penalty": known["penalty"],
        "stats": Record("column stats", stats | moments),
        "spectrum": Record("spectrum", _spectrum_from_1(known)),
        "map": None if directions.name == "withheld" else mapping,
    }
    return Record("design", fields)


def _response_from_1(known: dict[str, Any]) -> Record:
    """The response, from version 1's last column."""
    stats = known["stats"].fields
    fields = {
        "spectrum": Record("projection", _spectrum_from_1(known)),
        "shift": float(known["shift"][-1]),
        "mean": float(stats["mean"][-1]),
        "sd": float(stats["sd"][-1]),
    }
    return Record("response", fields)


def _statistics_from_1(kind: str, memo: dict[str, Any], has_rows: bool) -> dict[str, Any]:
    """The statistics in version 1's `memo` that a fit may be unable to compute."""
    statistics = {key: memo[key] for key in _KEPT_IN_1[kind].split() if key in memo}
    if "bse" in memo and "df" in memo:
        statistics["errors"] = memo["bse"], memo["df"]
    if "loo" in statistics and not has_rows:
        statistics["cheap_loo"] = statistics["loo"]
    return statistics


def _meats_from_1(memo: dict[str, Any]) -> dict[float, Record]:
    """The meats by `lam`, from keys such as "meat at 2.0" or "meat at np.float64(2.0)"."""
    meats = {}
    for key, meat in memo.items():
        if key.startswith("meat at "):
            lam = key.removeprefix("meat at ").removeprefix("np.float64(").rstrip(")")
            meats[float(lam)] = _with_defaults(meat, spikes=None)
    return meats


def _add_keys_of_version_3(fit: dict[str, Any]) -> None:
    """Give a fit of version 1 the keys that it lacks.

    It had no counts, and one response, whose residuals ended the canonical rows.
    """
    for record in _records(fit):
        record.fields = _ADDED_IN_3.get(record.name, {}) | record.fields
        if record.name == "column stats":
            record.fields["rows"] = record.fields["count"]
    data = fit["data"].fields
    design = data["design"].fields
    pools = design["penalty"].fields["pools"]
    has_full_coding = len(set(pools.tolist())) < len(pools)
    if design["map"] is not None and has_full_coding:
        fit["statistics"].pop("errors", None)  # They were wrong, and the map gives them anew.
    for response in data["responses"]:
        canonical = data["canonical"]
        if canonical is not None:
            data["canonical"] = canonical[:, :-1]
            response.fields["resid"] = canonical[:, -1]


# From version 3 to version 5.


def from_version_3(state: dict[str, Any]) -> dict[str, Any]:
    """The state of version 5, from one of version 3.

    Version 3 had no `nesting`, and so wrong cluster errors wherever it should have had one. Its
    notes were plain text, and it had no outcomes.
    """
    spec = state["fit"]["spec"].fields
    cautions = [text.replace("; the other terms' errors hold", "") for text in spec["cautions"]]
    covariance = spec["covariance"]
    needs_nesting = covariance is not None and covariance.fields["name"] != "CR3"
    if needs_nesting and _penalises_within_clusters(state["fit"]):
        cautions.append(_REFIT)
    spec["cautions"] = _notes_from_3("alarm", cautions)
    spec["nesting"] = None
    spec["outcome"] = _outcome_from_3(spec)
    spec["blueprint"].fields["response_form"] = None
    for record in _records(state["fit"]):
        fields = record.fields
        if record.name == "choice":
            alarms = _notes_from_3("alarm", fields["cautions"])
            fields["notes"] = alarms + _notes_from_3("note", fields["notes"])
        if record.name == "solution":
            fields["statistics"] = Record("statistics", _STATISTICS_IN_5 | fields["statistics"])
    return _with_keys_of_version_5(state)


def _outcome_from_3(spec: dict[str, Any]) -> Record:
    """The outcome that the fields of a spec of version 3 imply."""
    family_settings = {key: value for key, value in spec["settings"].items() if key != "l1_share"}
    if spec["kind"] == "multinomial":
        name = "classes"
    elif spec["kind"] == "cox":
        name = "survival"
    elif not family_settings:
        name = "numbers"
    elif spec["event"] is None:
        name = "amounts"
    else:
        name = "events"
    return Record(name, {"settings": family_settings, "event": spec["event"]})


def _notes_from_3(kind: str, texts: Iterable[str]) -> tuple[Record, ...]:
    """Records of this `kind` of note, from the prose that a note was up to version 3.

    Its advice was the sentences after the first that held code, and the rest are its fact.
    """
    notes = []
    for text in texts:
        first, *rest = _SENTENCE.findall(text)
        fact = first + "".join(sentence for sentence in rest if not _CODE.search(sentence))
        advice = "".join(sentence for sentence in rest if _CODE.search(sentence))
        # A fact marks each "lam" that is not within quotes.
        fact = re.sub(rf"({_QUOTED})|\blam\b", lambda match: match[1] or LAM, fact)
        notes.append(Record(kind, {"fact": fact, "advice": advice.strip()}))
    return tuple(notes)


def _with_keys_of_version_5(state: dict[str, Any]) -> dict[str, Any]:
    """A state of version 3 with the keys that it lacks.

    Its several responses had one design, and so one part, and a pickle had one index.
    """
    fit = state["fit"]
    for record in _records(fit):
        record.fields = _ADDED_IN_5.get(record.name, {}) | record.fields
    spec = fit["spec"].fields
    if spec["kind"] == "cox":
        statistics = fit["solution"].fields["statistics"].fields
        spec["outcome"].fields["events"] = statistics["events"]
    if "each" in fit:
        part = fit | {"each": dict(enumerate(fit["each"]))}
        fit = {"parts": [part], "responses": spec["blueprint"].fields["responses"]}
    indexes = [state["index"]] if "index" in state else []
    return state | {"fit": fit, "indexes": indexes}


# From version 5 to version 6.


def from_version_5(state: dict[str, Any]) -> dict[str, Any]:
    """The state of version 6, from one of version 5.

    Version 5 had no reference fit, so every error was centred on the fit's own estimates.
    """
    fit = state["fit"]
    for record in _records(fit):
        record.fields = _ADDED_IN_6.get(record.name, {}) | record.fields
        fields = record.fields
        if record.name == "expression":
            fields["code"] = with_numpy_named(fields["code"], fields["functions"])
        if record.name == "blueprint":
            _keep_numpy_arithmetic(fields)
        if record.name == "random term":
            fields["bracket"] = fields["label"]
            fields["name"] = ":".join(fields["slopes"]) or "Intercept"
            fields["parts"] = tuple((label, None) for label in fields["slopes"])
        if record.name == "random fit":
            fields["turn"] = np.eye(len(fields["ratios"]))
            fields["row_turn"] = np.diag(np.sqrt(fields.pop("sizes")))
        if record.name == "layout":
            fields["first"] = _coefficients_of_term(fields["blocks"], fields["first"])
        if record.name == "alarm":
            fields["fact"] = _ROW_LABELS.sub(rf"{OPEN}\g<0>{CLOSE}", fields["fact"])
    for part in fit.get("parts", [fit]):
        _add_nesting(part)
        responses = part["each"].values() if "each" in part else [part]
        for response in responses:
            statistics = response["statistics"]
            # Its likelihood was given the random effects, and only rows give the marginal one.
            if statistics and part["spec"].fields["kind"].startswith("mixed"):
                statistics["marginal"] = None
            if "errors" in statistics:
                errors, dfs = statistics.pop("errors")
                statistics["standard"] = (None, errors, dfs)
    return state


def _coefficients_of_term(blocks: Iterable[Record], term: int | None) -> Any:
    """The numbers of a random term's coefficients. Version 5 eliminated one whole term, or none."""
    widths = []
    for block in blocks:
        root = block.fields["root"]
        widths.append(block.fields["size"] if root is None else root.shape[1])
    return np.flatnonzero(np.repeat(np.arange(len(widths)), widths) == term)


def _add_nesting(part: dict[str, Any]) -> None:
    """Give an empty `nesting` to a fit from before version 5 that should have had one.

    Such a fit knows only which terms lie within its clusters.
    """
    spec = part["spec"].fields
    if spec["nesting"] is None and _penalises_within_clusters(part):
        spec["nesting"] = Record("nesting", {"homes": {}, "pinned": []})


def with_numpy_named(code: str, callers: Collection[str]) -> str:
    """The same computation in today's names. The `callers` are the user's own functions."""
    tree = _Renamer(callers).visit(ast.parse(code, mode="eval"))
    return ast.unparse(tree)


class _Renamer(ast.NodeTransformer):
    """Rewrites calls of the names that were NumPy's functions, unless they are the user's own."""

    def __init__(self, callers: Collection[str]) -> None:
        self._callers = callers

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = ast.unparse(node.func)
        if name in self._callers:
            return node
        if name == "c":
            return ast.List(node.args)
        if name == "sd":
            node.keywords.append(ast.keyword("ddof", ast.Constant(1)))
        if name in ("pmin", "pmax") and len(node.args) == 3:
            # NumPy wrote into a third argument, and now wants that said by name.
            node.keywords.append(ast.keyword("out", node.args.pop()))
        if name in _NUMPY_NAMES:
            node.func = ast.Attribute(ast.Name("np"), _NUMPY_NAMES[name])
        return node


def _keep_numpy_arithmetic(blueprint: dict[str, Any]) -> None:
    """Make the expressions from version 1, which were not `guarded`, give the fitted values."""
    for expression in blueprint["expressions"].values():
        fields = expression.fields
        if not fields["guarded"]:
            kinds = [blueprint["kinds"].get(name) for name in fields["variables"]]
            fields["code"] = _as_version_1_ran(fields["code"], kinds, fields["missing_aware"])


def _as_version_1_ran(code: str, kinds: list[str | None], takes_gaps: bool) -> str:
    """Code that keeps NumPy's arithmetic, in which integers wrap and truth values add by `or`.

    Within a lambda, operators are Python's own. `kinds` are those of the code's columns. If it
    `takes_gaps`, any of them may have some, which today a test for gaps on each one says.
    """
    if takes_gaps:
        tests = ", ".join(f"_is_na(_column{at})" for at in range(len(kinds)))
        return f"(lambda: {code}, {tests})[0]()"
    nodes = list(ast.walk(ast.parse(code, mode="eval")))
    has_operations = any(isinstance(node, _OPERATIONS) for node in nodes)
    is_in_floats = set(kinds) == {"numbers"} and not any(_leaves_floats(node) for node in nodes)
    return f"(lambda: {code})()" if has_operations and not is_in_floats else code


def _leaves_floats(node: ast.AST) -> bool:
    """Whether this part of some code might compute with integers or truth values."""
    if isinstance(node, ast.Attribute):
        return not isinstance(vars(np).get(node.attr), np.ufunc) or node.attr.startswith("is")
    # A column of numbers may hold truth values, whose sums and negatives were truth values too.
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return not any(isinstance(side, ast.Constant) for side in (node.left, node.right))
    if isinstance(node, ast.UnaryOp):
        return not isinstance(node.operand, ast.Constant)
    return isinstance(node, ast.Compare | ast.BitAnd | ast.BitOr)


# What the steps share.


def _records(value: Any) -> Iterator[Record]:
    """Every record within a value. Each comes before its fields are read, so may change them."""
    if isinstance(value, Record):
        yield value
        yield from _records(value.fields)
    elif isinstance(value, dict):
        for item in value.values():
            yield from _records(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _records(item)


def _with_defaults(record: Record, **defaults: Any) -> Record:
    """A copy of a record, with these values for any of the keys that it lacks."""
    return Record(record.name, defaults | record.fields)


def _penalises_within_clusters(part: dict[str, Any]) -> bool:
    """Whether a term that lies within the clusters has a penalised column."""
    spec = part["spec"].fields
    design = part["data"].fields["design"].fields
    factors = design["penalty"].fields["factors"]
    is_within = np.isin(spec["blueprint"].fields["term_of"], spec["untestable"])
    return bool(factors[is_within].any())


# Each released version's step gives a state of the next. The last gives today's.
MIGRATIONS = {1: from_version_1, 3: from_version_3, 5: from_version_5}
