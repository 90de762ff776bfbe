"""Edits on a file's bytes. Whatever lies outside the edit stays as it was, in any encoding."""

import difflib
import re
from itertools import islice

from sandloop.agent.arguments import BadCallError

_LINES_NAMED = 10
_LINES_COMPARED = 20_000


def replace_once(data: bytes, old: bytes, new: bytes) -> tuple[bytes, int]:
    """The file with its one `old` replaced, and the line where that began. LF matches CRLF, which models cannot see."""
    if not old:
        raise BadCallError("old_str is empty. Give the text to replace, or use insert.")
    ending = _line_ending(data)
    forms = (
        [_with_ending(old, ending), old]
        if ending == b"\r\n" and b"\r" not in old
        else [old, _with_ending(old, b"\r\n")]
    )
    old = next((form for form in forms if form in data), old)
    starts = [match.start() for match in islice(re.finditer(b"(?=%s)" % re.escape(old), data), _LINES_NAMED)]
    lines = [data.count(b"\n", 0, start) + 1 for start in starts]
    if not starts:
        raise BadCallError(f"Nothing was changed: old_str is not in the file.{_near_misses(data, old)}")
    if len(starts) > 1:
        raise BadCallError(
            f"Nothing was changed: old_str occurs more than once, at lines {', '.join(map(str, lines))}. "
            "Include more of the text around it."
        )
    new = _with_ending(new, _line_ending(old) if b"\n" in old else ending)
    return data[: starts[0]] + new + data[starts[0] + len(old) :], lines[0]


def insert_lines(data: bytes, after: int, new: bytes) -> bytes:
    """The file with `new` as whole lines after line `after`."""
    lines = re.findall(rb"[^\n]*\n|[^\n]+", data)
    if not 0 <= after <= len(lines):
        raise BadCallError(f"Nothing was changed: insert_line must be from 0 to {len(lines)}.")
    ending = _line_ending(data)
    new = _with_ending(new, ending).removesuffix(ending)
    head, tail = b"".join(lines[:after]), b"".join(lines[after:])
    if head and not head.endswith(b"\n"):
        return head + ending + new
    return head + new + ending + tail


def _line_ending(data: bytes) -> bytes:
    return b"\r\n" if data.count(b"\r\n") * 2 > data.count(b"\n") else b"\n"


def _with_ending(text: bytes, ending: bytes) -> bytes:
    return re.sub(rb"\r?\n", b"\r\n", text) if ending == b"\r\n" else text


def _near_misses(data: bytes, old: bytes) -> str:
    wanted = max(old.decode(errors="replace").split("\n"), key=len).strip()[:200]
    lines = [line[:200].decode(errors="replace") for line in data.split(b"\n", _LINES_COMPARED)]
    close = set(difflib.get_close_matches(wanted, {line.strip() for line in lines}, n=3))
    found = [f"\n{number:6}\t{line}" for number, line in enumerate(lines, 1) if line.strip() in close]
    return " The closest lines are:" + "".join(found[:_LINES_NAMED]) if found else " View the file, and copy the text."
