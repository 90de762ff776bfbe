"""Finds LaTeX in Markdown, and converts it to MathML."""

import re
from collections.abc import Callable

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markupsafe import escape
from math_core import LatexError, LatexToMathML

LONGEST = 4000  # Characters of one formula.
_MOST_LINES = 100
_DEEPEST = 8  # Of the braces in a bare \boxed{}.
_CLOSERS = {"$$": "$$", "\\[": "\\]", "\\(": "\\)"}
_DISPLAYED = ("$$", "\\[", "\\begin")


def _braced(depth: int) -> str:
    return rf"\{{(?:[^{{}}\\]++|\\.{f'|{_braced(depth - 1)}' if depth else ''})*+\}}"


_BOXED = re.compile(rf"\\boxed{_braced(_DEEPEST)}", re.DOTALL)
_ENVIRONMENT = re.compile(r"\\begin\{((?:align|equation|gather|multline)\*?)\}.*?\\end\{\1\}", re.DOTALL)
_OPENING = re.compile(r"`[^`]*+`|\$|\\[\[($]|\\b(?:oxed|egin)\{")
_SYNONYMS = {  # For what the converter lacks.
    re.compile(r"\\mbox(?![a-zA-Z])"): r"\\text",
    re.compile(r"\\tag\*?\{([^{}]*)\}"): r"\\qquad\\text{(\1)}",
    re.compile(rf"\\substack\{{((?:[^{{}}]++|{_braced(_DEEPEST)})*+)\}}"): r"\\begin{subarray}{c}\1\\end{subarray}",
}
_DOLLARS = re.compile(r"\$((?:[^$\\`]++|\\.)++)\$(?!\d)", re.DOTALL)
_TWO_VARIABLES = re.compile(r"[-,._;=|]\$[A-Za-z{(]")  # Of a shell, as in $1,$NF and "$a-$b".
_DEFINES = re.compile(r"\\(?:[gex]?def|let|(?:re)?newcommand|providecommand|DeclareMathOperator)(?![a-zA-Z])")
_ATTRIBUTES = (
    "accent|accentunder|class|columnspan|depth|display|displaystyle|form|height|largeop|linethickness|lspace|"
    "mathvariant|maxsize|minsize|movablelimits|notation|rspace|scriptlevel|stretchy|style|symmetric|voffset|width"
)
_ELEMENTS = "m[a-z]++|b|i|em|code|span"  # All but the first are for the fonts of a text.
_ONLY_MATHML = re.compile(rf'(?:[^<>]++|</?(?:{_ELEMENTS})(?: (?:{_ATTRIBUTES})="[\w .%#:;+-]*+")*+/?>)*+')
_CONVERTER = LatexToMathML(allow_unreliable_rendering=True, fancy_error=False)


def mathml(latex: str, *, display: bool) -> str | None:
    """None for what cannot be converted. Definitions are refused, since a few can expand to gigabytes."""
    if len(latex) > LONGEST or _DEFINES.search(latex):
        return None
    for known, meant in _SYNONYMS.items():
        latex = known.sub(meant, latex)
    try:
        markup = _CONVERTER.convert_with_local_state(latex, displaystyle=display)
    except (LatexError, UnicodeError):
        return None
    return markup if _ONLY_MATHML.fullmatch(markup) else None


def formula_at(text: str, start: int, stop: int) -> tuple[str, int] | None:
    """The LaTeX of a formula that begins at `start`, and where that ends."""
    stop = min(stop, start + LONGEST)
    if closer := _CLOSERS.get(text[start : start + 2]):
        end = text.find(closer, start + 2, stop)
        is_a_pattern = text[start - 1 : start + 2] in ("/\\(", "'\\(", "|\\(")  # As for sed or grep.
        return (text[start + 2 : end], end + 2) if end > start + 2 and not is_a_pattern else None
    if found := _BOXED.match(text, start, stop) or _ENVIRONMENT.match(text, start, stop):
        return None if found[0] == "\\boxed{}" else (found[0], found.end())  # The empty one is an instruction.
    found = _DOLLARS.match(text, start, stop)
    is_formula = found and _is_no_price(found[1]) and not _TWO_VARIABLES.match(text, found.end() - 2)
    return (found[1], found.end()) if found and is_formula else None


def _is_no_price(between: str) -> bool:
    """Pandoc's rule, but that `$HOME/$USER` is no formula either, and `$ x^2 $` is one."""
    if between[0].isspace() and between[-1].isspace():
        return any(mark in between for mark in "\\^_=")
    return not (between[0].isspace() or between[-1].isspace() or between[-1] in '/:("')


def _markup(source: str, latex: str) -> str:
    return mathml(latex, display=source.startswith(_DISPLAYED)) or f"<code>{escape(source)}</code>"


def with_formulas(text: str, check_time: Callable[[], None]) -> str:
    """The text as it was written, but for its formulas."""
    parts: list[str] = []
    done = at = 0
    while opening := _OPENING.search(text, at):
        check_time()
        start, at = opening.span()
        if (found := formula_at(text, start, len(text))) and (
            markup := mathml(found[0], display=text.startswith(_DISPLAYED, start))
        ):
            parts += [escape(text[done:start]), markup]
            done = at = found[1]
    return "".join([*parts, escape(text[done:])])


def _inline(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] not in "$\\" or not (found := formula_at(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("html_inline", "", 0).content = _markup(state.src[state.pos : found[1]], found[0])
    state.pos = found[1]
    return True


def _block(state: StateBlock, first: int, last: int, silent: bool) -> bool:
    """A displayed formula may have lines, such as `- x` or `=`, that would otherwise begin a list or end a heading."""
    start = state.bMarks[first] + state.tShift[first]
    if state.is_code_block(first) or not state.src.startswith(_DISPLAYED, start):
        return False
    closer = _CLOSERS.get(state.src[start : start + 2]) or state.src[start : state.eMarks[first]].partition("}")[
        0
    ].replace("begin", "end")
    for line in range(first, min(last, first + _MOST_LINES)):
        if state.src.find(closer, max(state.bMarks[line], start + 2), state.eMarks[line]) >= 0:
            source = state.getLines(first, line + 1, state.blkIndent, False).strip()
            if not (found := formula_at(source, 0, len(source))) or found[1] < len(source):
                return False
            if not silent:
                state.push("html_block", "", 0).content = _markup(source, found[0])
                state.line = line + 1
            return True
    return False


def read_formulas(parser: MarkdownIt) -> None:
    """The plugins for this take `$5 and $10` for a formula or lack `\\[…\\]`, and none knows a bare `\\boxed{}`."""
    parser.inline.ruler.before("escape", "formula", _inline)
    parser.block.ruler.before("fence", "formula", _block, {"alt": ["paragraph"]})
