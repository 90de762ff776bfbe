"""Rewrites mathematics as people and programs write it into LaTeX that `math-verify` reads whole.

Left alone, that library drops what it does not know, and takes any upright letter for a unit.
"""

import re

FUNCTIONS = r"sqrt|sin|cos|tan|cot|sec|csc|log|ln|exp|pi"

_SIGNS = str.maketrans(
    {"×": r" \times ", "π": r"\pi ", "°": r"^\circ", "≥": r"\geq ", "≤": r"\leq ", "≠": r"\neq ", "±": r"\pm "}
)
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:[ '’]\d{3})+(?:\.\d+)?")
_PYTHON = [  # What a program prints, as LaTeX.
    (re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)[eE]\+?(-?\d+)(?![\w.])"), r"\1 \\times 10^{\2}"),
    (re.compile(r"(?<=\S) ?(?:\*\* ?|\^(?=-?\d\d|-\d))(-?\d+(?:\.\d+)?|[a-z]\b)"), r"^{\1}"),
    (re.compile(r"(?<=\S) ?\*\* ?\(([^()]*)\)"), r"^{\1}"),
    (re.compile(r"(?:√|\\sqrt ?)(\d+(?:\.\d+)?)"), r"\\sqrt{\1}"),
    (re.compile(rf"(?<![\\a-z])({FUNCTIONS})\b"), r"\\\1"),
    (re.compile(r"\b(?:oo|inf)\b|∞"), r"\\infty "),
    (re.compile(r"\*I\b"), "i"),
]
_FONT = r"\\(?:math(?:rm|it|bf|sf)|text(?:rm|it|bf|normal)?|operatorname|mbox)"
_CONSTANT = r"(?:[ije]|π|\\pi)(?:\^\{[^{}]{1,40}\}|\^\w)?"
_UPRIGHT = re.compile(
    rf"{_FONT} ?\{{ ?({_CONSTANT}) ?\}}|{_FONT} ([ije])\b|\{{\\(?:rm|it|bf) ({_CONSTANT})\}}|\\([ij])math\b|\\up(?=pi)"
)
_TAKES_A_GROUP = re.compile(r"(?:(?<![a-z])\\?(?:sqrt(?:\[\w+\])?|cbrt)|√|\\[dt]?frac) ?(?:\\left)?(?=\()")
_WORDS = {
    "thousand": r" \times 10^{3}",
    "million": r" \times 10^{6}",
    "billion": r" \times 10^{9}",
    "trillion": r" \times 10^{12}",
    "squared": "^{2}",
    "cubed": "^{3}",
    "factorial": "!",
}
_WORD = re.compile(rf"(?<=\d)(?:\\?[ ,~])*+(?:{_FONT}\{{ ?({'|'.join(_WORDS)})[ a-z]*\}}|({'|'.join(_WORDS)})\b)")
_BOUND = r"(?:[<>!]=|(?<![-=<])[<>](?![-<>])|[≥≤≠]|\\(?:[gl]eq?(?:slant)?|[gl]t|neq?)(?![a-z]))"
_OPEN_BOUND = re.compile(rf"(\A|\$ ?|\\[(\[] ?)(?={_BOUND})")
_SUM_WITH_A_LETTER = re.compile(rf"([\d.]+ ?[-+] ?[\d.]*)(?:([a-zA-Z])|{_FONT}\{{([a-zA-Z])\}})")
_SAID_BOUNDS = {
    r"(?:at least|no (?:less|fewer) than) (N)|(N)(?:\+| or (?:more|greater|higher))": ">=",
    r"(?:at most|no more than|up to) (N)|(N) or (?:less|fewer|lower)": "<=",
    r"(?:(?:more|greater|larger|higher) than|over|above) (N)": ">",
    r"(?:(?:less|fewer|smaller|lower) than|under|below) (N)": "<",
    r"not (N)": "!=",
}
_NUMBER = r"-?\d[\d,]{0,40}(?<!,)(?:\.\d{1,40})?"
# A number among words, with what makes it another. An exclamation mark that ends a sentence is only that.
_FACTOR = rf"(?:(?:√|\\?sqrt ?)\({_NUMBER}\)|√\d+|{_NUMBER})"
_SUFFIX = rf"(?:!++(?=[.,;)]| [a-z])|[{_SUPERSCRIPTS}]+|[ij]\b| ?(?:π|\\?pi\b)| (?:{'|'.join(_WORDS)})\b)"
_TERM = rf"{_FACTOR}(?:(?=[√s\\]){_FACTOR})?{_SUFFIX}?"
_EXPRESSION = re.compile(rf"(?<![\w.$^{{/*])(?:(?<=[a-z:] ){_BOUND} ?|±)?{_TERM}(?: ?[-+*/×] ?{_TERM}){{0,9}}")
_MORE_THAN_DIGITS = re.compile(r"[^-+*/×\d., ]")
_DISPLAYED = re.compile(r"\$[^$\n]*\\[^$\n]*\$|\\\(.{0,500}?\\\)|(?s:\\\[.{0,500}?\\\]|\$\$.{0,500}?\$\$)")


def as_latex(formula: str) -> str:
    formula = " ".join(_mended(formula).translate(_SIGNS).split())
    if _GROUPED.fullmatch(formula):
        formula = re.sub("[ '’]", "", formula)
    formula = re.sub(rf"(?<=[\d)])[{_SUPERSCRIPTS}]+", _raised, formula)
    for pattern, latex in _PYTHON:
        formula = pattern.sub(latex, formula)
    if found := _SUM_WITH_A_LETTER.fullmatch(formula):  # In `2+3t`, the letter is no unit.
        return f"({found[1]}{found[2] or found[3]})"
    return formula.replace("!=", r"\neq ") if formula.startswith("x !=") else formula


def bound_in_words(statement: str) -> str | None:
    """An answer that is only a bound, such as "at least 35", as an inequality."""
    for pattern, sign in _SAID_BOUNDS.items():
        if found := re.fullmatch(pattern.replace("N", _NUMBER), statement, re.IGNORECASE):
            return f"{sign} {found[found.lastindex or 1]}"
    return None


def marked_up(words: str) -> str:
    """Prose with its formulas mended, and with the number that it ends on marked as one if that is more than digits."""
    words = _DISPLAYED.sub(lambda found: _mended(found[0]), words)
    words = re.sub(r"(?<=\d)(?=[\u3000-\ud7af])|(?<=[\u3000-\ud7af])(?=-?\d)", " ", words)
    found = list(_EXPRESSION.finditer(words))
    stated = [each for each in found if words[: each.start()].rstrip().lower().endswith(("answer:", "answer is"))]
    last = next(reversed(stated or found), None)
    if not last or not _MORE_THAN_DIGITS.search(last[0]) or (not stated and re.search(r"\d", words[last.end() :])):
        return words
    if any(
        shown.start() < last.start() < shown.end()
        for shown in re.finditer(rf"{_DISPLAYED.pattern}|\$[^$\s][^$\n]*\$(?!\d)", words)
    ):
        return words
    return rf"{words[: last.start()]}\({as_latex(last[0])}\){words[last.end() :]}"


def _mended(latex: str) -> str:
    latex = _UPRIGHT.sub(lambda found: f" {found[found.lastindex]} " if found.lastindex else "\\", latex)
    latex = re.sub(r"(?<=[\d}])(?:\\?[ ,;~])++(?=[ije]\b)", "", latex)
    latex = _WORD.sub(lambda found: _WORDS[found[1] or found[2]], latex)
    return _OPEN_BOUND.sub(r"\1x ", _braced(latex))


def _raised(found: re.Match[str]) -> str:
    return f"^{{{found[0].translate(str.maketrans(_SUPERSCRIPTS, '0123456789-'))}}}"


def _braced(latex: str) -> str:
    """With braces for the round brackets around a root's or a fraction's parts."""
    closes, open_at = {}, []
    for bracket in re.finditer(r"[()]", latex):
        if bracket[0] == "(":
            open_at.append(bracket.start())
        elif open_at:
            closes[open_at.pop()] = bracket.start()
    parts = list(latex)
    for command in _TAKES_A_GROUP.finditer(latex):
        start, name = command.end(), command[0].removesuffix(r"\left").strip()
        if start in closes:
            name = {"√": "sqrt", "cbrt": "sqrt[3]"}.get(name.lstrip("\\"), name.lstrip("\\"))
            parts[command.start() : start] = [f"\\{name}", *[""] * (len(command[0]) - 1)]
        for _ in range(2 if "frac" in name else 1):
            if (end := closes.get(start)) is not None:
                parts[start], parts[end], start = "{", "}", end + 1
                if latex.endswith(r"\right", 0, end):
                    parts[end - 6 : end] = [""] * 6
    return "".join(parts)
