"""Code in colour."""

from collections.abc import Callable
from functools import cache
from typing import Any

from markupsafe import escape
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, String

LONGEST = 100_000  # Characters.
LONGEST_LINE = 2000  # Some lexers take quadratic time within a line.

# By pygments' name, the other names and suffixes. Its own search takes a tenth of a second, and loads plugins.
_LANGUAGES = {
    "bash": "sh shell zsh",
    "c": "h",
    "cpp": "c++ cc hpp cu",
    "css": "",
    "diff": "patch",
    "docker": "dockerfile",
    "go": "golang",
    "html": "htm",
    "ini": "cfg",
    "java": "",
    "javascript": "js mjs cjs jsx",
    "json": "jsonl ipynb",
    "kotlin": "kt",
    "make": "makefile",
    "php": "",
    "python": "py pyi python3",
    "r": "",
    "ruby": "rb",
    "rust": "rs",
    "sql": "",
    "tex": "latex",
    "toml": "",
    "typescript": "ts tsx",
    "xml": "svg",
    "yaml": "yml",
}
_NAMED = {alias: name for name, aliases in _LANGUAGES.items() for alias in (name, *aliases.split())}
_CLASSES = {
    Comment: "comment",
    Keyword: "keyword",
    Name.Tag: "keyword",
    String: "string",
    Number: "number",
    Name.Function: "name",
    Name.Class: "name",
    Name.Builtin: "name",
    Name.Attribute: "name",
    Generic.Inserted: "good",
    Generic.Deleted: "bad",
    Generic.Subheading: "comment",
}


@cache
def _lexer(language: str) -> Any:
    return get_lexer_by_name(language)


@cache
def _class_of(kind: Any) -> str:
    return next((name for family, name in _CLASSES.items() if kind in family), "")


def highlighted(text: str, name: str, check_time: Callable[[], None]) -> str:
    """`name` is a language's or a file's. No element spans two lines, so the markup can be split where the text is."""
    language = _NAMED.get(name.rpartition("/")[2].rpartition(".")[2].lower())
    if not language or len(text) > LONGEST or max(map(len, text.split("\n"))) > LONGEST_LINE:
        return escape(text)
    parts, left = [], len(text)
    for count, (_, kind, value) in enumerate(_lexer(language).get_tokens_unprocessed(f"{text}\n")):
        if not count % 16:
            check_time()
        safe, left = str(escape(value[:left])), max(0, left - len(value))
        if safe and (css := _class_of(kind)):
            opening = f'<span class="{css}">'
            safe = opening + safe.replace("\n", f"</span>\n{opening}") + "</span>"
        parts.append(safe)
    return escape(text) if left else "".join(parts)
