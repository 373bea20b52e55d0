"""Text and numbers as LaTeX that pdflatex sets, with a rough measure of their width."""

import re
import unicodedata

from ridgestats.report.typeset import Number, number_in

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi {o} pi rho "
    "varsigma sigma tau upsilon varphi chi psi omega"
)
_SIGNS = (
    "≥geq ≤leq ≧geq ≦leq ⩾geq ⩽leq ≠neq ≈approx ∼sim ≡equiv ∞infty √surd ∈in ∑sum ∂partial ∆Delta "
    "∙cdot ⋅cdot ∗ast ≪ll ≫gg ∝propto ∩cap ∪cup ⇒Rightarrow ↔leftrightarrow ∓mp ΓGamma ΔDelta "
    "ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΥUpsilon ΦPhi ΨPsi ΩOmega ϕphi ϵepsilon"
)
_MATHEMATICS = {
    **{chr(ord("α") + at): rf"\{name}" for at, name in enumerate(_GREEK.split())},
    **{entry[0]: rf"\{entry[1:]}" for entry in _SIGNS.split()},
    **{"ο": "o", "−": "-", "′": "'", "″": "''"},
}
_ESCAPES = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    **{mark: f"${code}$" for mark, code in _MATHEMATICS.items()},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True)),
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    # After a row's \\, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
}
_SCRIPTS = {"<super>": "textsuperscript", "<sub>": "textsubscript"}
_INTERVAL = re.compile(r"\[(\S+), (\S+)\]")
# Text may break after these marks, and within any longer run of others.
_PIECE = re.compile(r"\S{1,9}?[:_,/]+(?=\S)|[^\s\[]{1,9}(?=\[)|\S{9}(?=\S{5})|\S+\s*|\s+")
# In ems of Computer Modern. Any other character counts as one.
_WIDTHS = {
    **dict.fromkeys("abcdeghknopqsuvxyz$*{}\\^~\"'`?/", 0.53),
    **dict.fromkeys("0123456789", 0.5),
    **dict.fromkeys("frtI() -", 0.38),
    **dict.fromkeys("ijl.,:;[]|!", 0.29),
    **dict.fromkeys("ABCDEFGHJKLNOPQRSTUVXYZw_<>=+−λ", 0.78),
    **dict.fromkeys("m%#", 0.84),
}


def escaped(text: str, breakable: bool = False) -> str:
    text = unicodedata.normalize("NFC", text)
    pieces = _PIECE.findall(text) if breakable else [text]
    codes = ["".join(map(_character, piece)) for piece in pieces]
    joined = "".join(code if code[-1:] == " " else rf"{code}\allowbreak{{}}" for code in codes)
    return joined.removesuffix(r"\allowbreak{}").replace("--", "-{}-").replace("--", "-{}-")


def _character(mark: str) -> str:
    if mark in _ESCAPES:
        return _ESCAPES[mark]
    if mark.isspace() or unicodedata.category(mark) in ("Cc", "Cf"):
        return " " * mark.isspace()
    plain = unicodedata.normalize("NFKC", mark)
    if plain == mark or ord(mark) < 256:
        return mark
    script = _SCRIPTS.get(unicodedata.decomposition(mark).partition(" ")[0])
    return rf"\{script}{{{escaped(plain)}}}" if script else escaped(plain)


def width_of(text: str) -> float:
    return sum(_WIDTHS.get(mark, 1.0) for mark in unicodedata.normalize("NFKC", text))


def value(text: str) -> tuple[str, float] | None:
    """The code and width of a number, an interval, or a number with its error or interval."""
    if number := number_in(text):
        return number_code(number), number_width(number)
    ends = _INTERVAL.fullmatch(text)
    if ends and (low := value(ends[1])) and (high := value(ends[2])):
        return f"[{low[0]}, {high[0]}]", low[1] + high[1] + width_of("[, ]")
    first, space, rest = text.partition(" ")
    if rest[:1] in ("(", "[") and (estimate := value(first)) and (error := value(rest)):
        return f"{estimate[0]} {error[0]}", estimate[1] + error[1] + width_of(space)
    return None


def number_code(number: Number) -> str:
    digits = r"\infty" if number.whole == "inf" else number.whole.replace(",", "{,}")
    scale = rf" \times 10^{{{number.power_sign}{number.power}}}" if number.power else ""
    figures = f"{number.sign}{digits}{number.fraction}{scale}"
    opening = "${<}$" if number.opening == "<" else number.opening
    stars = f"$^{{{number.stars}}}$" if number.stars else ""
    return f"{opening}{figures and f'${figures}$'}{number.closing}{stars}"


def number_width(number: Number) -> float:
    scale = 2.3 if number.power else 0.0
    return width_of("".join(number).replace("-", "−")) + scale
