"""A run's changes to its inputs: by file, and in pages that a browser can show at once."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from sandloop.sandbox.files.git.sections import split
from sandloop.viewer.folders import version_of
from sandloop.viewer.text.typesetter import Typesetter

PAGE_BYTES = 150_000
PAGE_LINES = 2500
LONGEST_LINE = 5000  # Characters.
_LINES_OF_A_HEADING = 5

_HUNK = re.compile(rb"@@ -(\d{1,12})(?:,\d+)? \+(\d{1,12})")
_KINDS = {"+": "added", "-": "removed", "@": "hunk", "\\": "hunk"}
_NOTES = {
    b"\nGIT binary patch": "binary",
    b"\nnew file mode": "new",
    b"\ndeleted file mode": "deleted",
    b"\nnew mode": "permissions changed",
}


class DiffLine(NamedTuple):
    kind: str
    old: int | str
    new: int | str
    markup: Markup


@dataclass(frozen=True, slots=True)
class Change:
    """To one file."""

    name: str
    notes: str
    added: int
    removed: int
    number: int
    page: int  # Where it begins.
    hunks: bytes


@dataclass(frozen=True, slots=True)
class Part:
    """As much of a change as stands on one page."""

    change: Change
    start: int
    end: int

    def lines(self, typesetter: Typesetter) -> Iterator[DiffLine]:
        hunks = self.change.hunks
        lines = hunks[self.start : self.end].removesuffix(b"\n").split(b"\n") if hunks else []
        texts = [_shortened(line.decode(errors="replace").rstrip("\r")) for line in lines]
        code = "\n".join(text[1:] * (text[:1] in "+- ") for text in texts)
        old, new = self._first_numbers()
        for line, text, markup in zip(lines, texts, typesetter.code(code, self.change.name).split("\n"), strict=False):
            if text[:1] in "+- ":
                kind = _KINDS.get(text[:1], "same")
                yield DiffLine(kind, "" if kind == "added" else old, "" if kind == "removed" else new, markup)
                old, new = old + (kind != "added"), new + (kind != "removed")
            else:
                old, new = map(int, hunk.groups()) if (hunk := _HUNK.match(line)) else (old, new)
                yield DiffLine("hunk", "", "", Markup.escape(text))

    def _first_numbers(self) -> tuple[int, int]:
        hunks = self.change.hunks
        heading = hunks.rfind(b"\n@@ ", 0, self.start) + 1
        if not self.start or not (hunk := _HUNK.match(hunks, heading)):
            return 1, 1
        same, removed, added = (hunks.count(mark, heading, self.start) for mark in (b"\n ", b"\n-", b"\n+"))
        return int(hunk[1]) + same + removed, int(hunk[2]) + same + added


@dataclass(frozen=True, slots=True)
class Patch:
    size: int
    changes: list[Change]
    pages: list[list[Part]]


def _shortened(line: str) -> str:
    over = len(line) - LONGEST_LINE
    return f"{line[:LONGEST_LINE]} [and {over:,} more characters, which the download has]" if over > 0 else line


def read_patch(path: Path) -> Patch | None:
    version = version_of(path)
    return _read(path, version) if version[1] and not path.is_symlink() else None


@lru_cache(1)
def _read(path: Path, version: object) -> Patch:
    return paged(path.read_bytes())


def paged(data: bytes) -> Patch:
    changes: list[Change] = []
    pages: list[list[Part]] = [[]]
    room, lines = PAGE_BYTES, PAGE_LINES
    for number, (name, notes, hunks) in enumerate(_sections(data)):
        change, start = None, 0
        while change is None or start < len(hunks):
            if room <= 0 or lines <= 0:
                pages.append([])
                room, lines = PAGE_BYTES, PAGE_LINES
            if change is None:
                counts = hunks.count(b"\n+"), hunks.count(b"\n-")
                changes.append(change := Change(name, notes, *counts, number, len(pages), hunks))
            window = hunks[start : start + room]
            if window.count(b"\n") > lines:
                window = window[: -len(window.split(b"\n", lines)[-1]) or None]
            end = hunks.find(b"\n", start + max(0, len(window) - 1)) + 1 or len(hunks)
            pages[-1].append(Part(change, start, end))
            room, lines, start = room - (end - start), lines - window.count(b"\n") - _LINES_OF_A_HEADING, end
    return Patch(len(data), changes, pages)


def _sections(data: bytes) -> Iterator[tuple[str, str, bytes]]:
    """Each file's name, what happened to it, and its hunks."""
    try:
        sections = split(data)
    except ValueError:
        yield "changes.patch", "damaged, so it is shown as it is; restore it from a copy", data
        return
    for name, section in sections.items():
        start = section.find(b"\n@@ ") + 1 or len(section)
        notes = ", ".join(words for mark, words in _NOTES.items() if section.find(mark, 0, start) >= 0)
        yield name, notes, section[start:]
