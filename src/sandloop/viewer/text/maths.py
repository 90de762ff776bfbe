"""Finds LaTeX in Markdown, and converts it to MathML."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markupsafe import escape
from math_core import LatexError, LatexToMathML

LONGEST = 4000  # Characters of one formula.
_MOST_LINES = 100
_DEEPEST = 8  # Of the braces in a bare \boxed{}.
_CLOSERS = {"$$": "$$", "\\[": "\\]", "\\(": "\\)"}


def _braced(depth: int) -> str:
    return rf"\{{(?:[^{{}}\\]++|\\.{f'|{_braced(depth - 1)}' if depth else ''})*+\}}"


_BOXED = re.compile(rf"\\boxed{_braced(_DEEPEST)}", re.DOTALL)
_DOLLARS = re.compile(r"\$((?:[^$\\`]++|\\.)++)\$(?!\d)", re.DOTALL)
_DEFINES = re.compile(r"\\(?:[gex]?def|let|(?:re)?newcommand|providecommand|DeclareMathOperator)(?![a-zA-Z])")
_ATTRIBUTES = (
    "accent|accentunder|class|columnspan|depth|display|displaystyle|form|height|largeop|linethickness|lspace|"
    "mathvariant|maxsize|minsize|movablelimits|notation|rspace|scriptlevel|stretchy|style|symmetric|voffset|width"
)
_ONLY_MATHML = re.compile(rf'(?:[^<>]++|</?m[a-z]++(?: (?:{_ATTRIBUTES})="[\w .%#:;+-]*+")*+/?>)*+')
_CONVERTER = LatexToMathML(allow_unreliable_rendering=True, fancy_error=False)


def mathml(latex: str, *, display: bool) -> str | None:
    """None for what cannot be converted. Definitions are refused, since a few can expand to gigabytes."""
    if len(latex) > LONGEST or _DEFINES.search(latex):
        return None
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
        return (text[start + 2 : end], end + 2) if end > start + 2 else None
    if found := _BOXED.match(text, start, stop):
        return found[0], found.end()
    found = _DOLLARS.match(text, start, stop)
    return (found[1], found.end()) if found and _is_no_price(found[1]) else None


def _is_no_price(between: str) -> bool:
    """Pandoc's rule, but that `$HOME/$USER` is no formula either, and `$ x^2 $` is one."""
    if between[0].isspace() and between[-1].isspace():
        return any(mark in between for mark in "\\^_=")
    return not (between[0].isspace() or between[-1].isspace() or between[-1] in '/:("')


def _markup(source: str, latex: str) -> str:
    return mathml(latex, display=source.startswith(("$$", "\\["))) or f"<code>{escape(source)}</code>"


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
    if state.is_code_block(first) or not state.src.startswith(("$$", "\\["), start):
        return False
    closer = _CLOSERS[state.src[start : start + 2]]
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
