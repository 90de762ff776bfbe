"""Renders the texts of one page, within a bound on time."""

import re
import time
from collections.abc import Callable

from markupsafe import Markup, escape
from rich.ansi import AnsiDecoder

from sandloop.viewer.text.code import highlighted
from sandloop.viewer.text.colours import coloured_line, uncoloured
from sandloop.viewer.text.markdown import Resolver, rendered
from sandloop.viewer.text.maths import mathml, with_formulas
from sandloop.viewer.wording import ends

PAGE_SECONDS = 4
TEXT_SECONDS = 1
LONGEST_PROSE = 200_000  # Characters.
LONGEST_SHOWN = 2_000_000

_MARKS = re.compile(r"[*_`\\$\[<|~&]|^(?: {4}|[ \t]*+(?:[-+#>=]|\d{1,9}[.)]\s))", re.MULTILINE)
_OF_BLOCKS = re.compile(r"^(?:#{1,6} |```\w*$|\|[-:| ]++$)", re.MULTILINE)
_COMMAND = re.compile(r"\\(?:text\{[^{}]*\}|[a-zA-Z]{2,}|[%$])")
_NO_FORMULA = re.compile(r"[%$\n]|[^\W\d]{3}|[^\W\d]{2} ")  # A comment, or words, whose spaces would be lost.
_LINK = re.compile(r"</?a\b[^>]*>")
_PLAIN = Markup('<div class="prose plain">{}</div>')
_CUT = Markup('<p class="note warn">These are the two ends of {:,} characters, which the folder has whole.</p>')
_EXACT = Markup('<div class="text">{}<details class="exact"><summary>Exact text</summary><pre>{}</pre></details></div>')


class _OutOfTimeError(Exception):
    pass


def _no_files(address: str) -> None:
    return None


class Typesetter:
    """A text that takes too long stays plain, as do all that come after the page's time is spent."""

    def __init__(self, seconds: float = PAGE_SECONDS, whole: "Typesetter | None" = None) -> None:
        self._left, self._whole, self._deadline = seconds, whole, 0.0

    def part(self, seconds: float) -> "Typesetter":
        """For a part of the page that must leave time for the others."""
        return Typesetter(min(seconds, self._left), self)

    def prose(self, text: str, resolve: Resolver = _no_files) -> Markup:
        """Markdown and LaTeX, with the exact text in a fold."""
        if len(text) > LONGEST_SHOWN:
            return _PLAIN.format(ends(text, LONGEST_SHOWN)) + _CUT.format(len(text))
        shown = uncoloured(text).strip("\n")
        if len(shown) > LONGEST_PROSE or not _MARKS.search(shown):
            return _PLAIN.format(shown.strip())
        markup = self._in_time(lambda: rendered(shown, resolve, self._check_time))
        return _EXACT.format(Markup(f'<div class="prose">{markup}</div>'), text) if markup else _PLAIN.format(shown)

    def written(self, text: str, whole: str = "") -> Markup:
        """What a person or a data set has written, where `*` and `#` mean themselves. `whole` may hold more."""
        if len(text) > LONGEST_SHOWN:
            return self.prose(text)
        plain = escape(shown := uncoloured(text).strip("\n").rstrip())
        markup = Markup(self._in_time(lambda: with_formulas(shown, self._check_time)) or plain)
        is_exact = markup == plain and whole in ("", text)
        return (
            _PLAIN.format(markup)
            if is_exact
            else _EXACT.format(_PLAIN.format(markup), ends(whole or text, LONGEST_SHOWN))
        )

    def line(self, text: str) -> Markup:
        """As `written`, for a title or a list."""
        text = " ".join(uncoloured(text).split())
        markup = self._in_time(lambda: with_formulas(text, self._check_time))
        return Markup(markup.replace('<math display="block"', "<math")) if markup else escape(text)

    def truth(self, text: str) -> Markup:
        """An expected answer may be a formula with nothing around it."""
        is_bare = _COMMAND.search(text) and not _NO_FORMULA.search(_COMMAND.sub("", text))
        return Markup(markup) if is_bare and (markup := mathml(text, display=False)) else escape(text)

    def excerpt(self, text: str) -> Markup:
        """Of an answer, for a list: on one line, and with no links, since the whole entry is one."""
        text = " ".join(_OF_BLOCKS.sub("", uncoloured(text)).split())
        markup = _MARKS.search(text) and self._in_time(lambda: rendered(text, _no_files, self._check_time, inline=True))
        return Markup(_LINK.sub("", markup).replace('<math display="block"', "<math")) if markup else escape(text)

    def code(self, text: str, name: str) -> Markup:
        """`name` is a language's or a file's."""
        return Markup(self._in_time(lambda: highlighted(text, name, self._check_time)) or escape(text))

    def output(self, text: str) -> Markup:
        """What a program has printed, in its colours."""
        if "\x1b" not in text:
            return Markup("<pre>{}</pre>").format(text)
        markup = Markup(self._in_time(lambda: self._coloured(text)) or escape(uncoloured(text)))
        return _EXACT.format(Markup("<pre>{}</pre>").format(markup), text.replace("\x1b", "␛"))

    def _coloured(self, text: str) -> str:
        decoder, lines = AnsiDecoder(), []
        for line in text.split("\n"):
            self._check_time()
            lines.append(coloured_line(line, decoder))
        return "\n".join(lines)

    def _in_time(self, work: Callable[[], str]) -> str | None:
        if self._left <= 0:
            return None
        began = time.thread_time()  # Not the clock's, so that a busy machine shows the same page.
        self._deadline = began + min(self._left, TEXT_SECONDS)
        try:
            return work()
        except (_OutOfTimeError, RecursionError):
            return None
        finally:
            for spender in filter(None, (self, self._whole)):
                spender._left -= time.thread_time() - began

    def _check_time(self) -> None:
        if time.thread_time() > self._deadline:
            raise _OutOfTimeError
