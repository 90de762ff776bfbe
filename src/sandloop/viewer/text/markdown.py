"""Markdown that can load nothing and run nothing."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markupsafe import Markup

from sandloop.viewer.text.code import highlighted
from sandloop.viewer.text.maths import read_formulas

_HARMLESS = re.compile(r"https?://|mailto:", re.IGNORECASE)
_NOT_EMPHASIS = re.compile(r"(?<=[0-9A-Za-z)])(?:(?<!\*)\*(?=[0-9A-Za-z(])|\*\*(?=[0-9(]))|__[a-z]++__")
_OUTSIDE = Markup('<a href="{}" rel="noreferrer noopener" target="_blank">')


@dataclass(frozen=True, slots=True)
class Target:
    """One of a run's files, which a link or a picture may name."""

    anchor: str
    picture: Markup | None  # The attributes that give an `img` its content.


Resolver = Callable[[str], Target | None]


@dataclass(slots=True)
class _Context:
    resolve: Resolver
    check_time: Callable[[], None]
    closers: list[str] = field(default_factory=list)


def _opening(address: str, context: _Context) -> tuple[str, str]:
    if _HARMLESS.match(address):
        return _OUTSIDE.format(address), "</a>"
    if target := context.resolve(unquote(address)):
        return Markup('<a href="#{}">').format(target.anchor), "</a>"
    return "", ""


def _link_open(renderer: RendererHTML, tokens: Sequence[Token], at: int, options: Any, env: Any) -> str:
    opening, closer = _opening(str(tokens[at].attrs["href"]), env["context"])
    env["context"].closers.append(closer)
    return str(opening)


def _link_close(renderer: RendererHTML, tokens: Sequence[Token], at: int, options: Any, env: Any) -> str:
    return str(env["context"].closers.pop())


def _image(renderer: RendererHTML, tokens: Sequence[Token], at: int, options: Any, env: Any) -> str:
    address, words = str(tokens[at].attrs["src"]), tokens[at].content
    target = None if _HARMLESS.match(address) else env["context"].resolve(unquote(address))
    if target and target.picture:
        return str(Markup('<img alt="{}" {}>').format(words, target.picture))
    opening, closer = _opening(address, env["context"])
    label = Markup('<span class="soft">[Picture not loaded: {}]</span>').format(words or address[:200])
    return f"{opening}{label}{closer}"


def _fence(renderer: RendererHTML, tokens: Sequence[Token], at: int, options: Any, env: Any) -> str:
    language = tokens[at].info.strip().partition(" ")[0]
    return f"<pre>{highlighted(tokens[at].content, language, env['context'].check_time)}</pre>"


def _no_emphasis(state: StateInline, silent: bool) -> bool:
    """A product or a power such as 2*3*4, and a name such as __init__, would lose their marks."""
    if not (found := _NOT_EMPHASIS.match(state.src, state.pos, state.posMax)):
        return False
    state.pending += "" if silent else found[0]
    state.pos = found.end()
    return True


def _watch_the_time(state: Any, *_: Any) -> bool:
    state.env["context"].check_time()
    return False


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Addresses are judged as they are rendered, where `file:` may turn out to name one of the run's files."""
        return True


@cache
def _parser() -> MarkdownIt:
    parser = _Parser("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
    parser.use(read_formulas).disable("reference")  # One long address, used many times, would come to gigabytes.
    parser.inline.ruler.after("text", "time", _watch_the_time)
    parser.inline.ruler.before("emphasis", "no emphasis", _no_emphasis)
    parser.block.ruler.before("table", "time", _watch_the_time, {"alt": ["paragraph"]})
    for name, rule in {"link_open": _link_open, "link_close": _link_close, "image": _image, "fence": _fence}.items():
        parser.add_render_rule(name, rule)
    return parser


def rendered(text: str, resolve: Resolver, check_time: Callable[[], None], *, inline: bool = False) -> str:
    env = {"context": _Context(resolve, check_time)}
    return str(_parser().renderInline(text, env) if inline else _parser().render(text, env))
