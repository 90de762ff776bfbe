"""A terminal's colour codes as markup."""

import re
from functools import lru_cache

from markupsafe import Markup, escape
from rich.ansi import AnsiDecoder
from rich.color import Color
from rich.style import Style

from sandloop.core.text.screen import CODES

_OF_STYLE = re.compile(r"\x1b\[[0-9;]{0,40}m")
_ANY_CODE = re.compile(rf"{CODES.pattern}|\x1b(?:\([0-9A-B])?")
_EMPHASES = ("bold", "dim", "italic", "underline", "strike")


def uncoloured(text: str) -> str:
    return _ANY_CODE.sub("", text)


def coloured_line(line: str, decoder: AnsiDecoder) -> Markup:
    """The decoder carries a style over from the line before. Links and the cursor's moves are dropped."""
    text = decoder.decode_line(_ANY_CODE.sub(lambda code: code[0] * bool(_OF_STYLE.match(code[0])), line.rstrip("\r")))
    plain, parts, done = text.plain, [], 0
    for start, end, style in text.spans:
        assert isinstance(style, Style)
        parts += [escape(plain[done:start]), f"<span{_attributes(style)}>{escape(plain[start:end])}</span>"]
        done = end
    return Markup("".join([*parts, escape(plain[done:])]))


@lru_cache(1024)
def _attributes(style: Style) -> str:
    classes = " ".join(["ansi", *(name for name in _EMPHASES if getattr(style, name))])
    colours = {"--fore": style.color, "--back": style.bgcolor}
    values = ";".join(f"{name}:{_css(colour)}" for name, colour in colours.items() if colour and not colour.is_default)
    return f' class="{classes}" style="{values}"'


def _css(colour: Color) -> str:
    """The sixteen usual colours come from the theme, so that they can be read on light and on dark."""
    if colour.number is not None and colour.number < 16:
        return f"var(--ansi-{colour.number % 8})"
    return f"color-mix(in srgb,{colour.get_truecolor().hex} 70%,var(--ink))"
