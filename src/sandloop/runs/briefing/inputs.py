"""Tells the model of its inputs: a glimpse of each in sandbox mode, their whole text in plain mode."""

import csv
import io
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from sandloop.core.errors import UsageError
from sandloop.core.settings import SandboxSettings
from sandloop.sandbox import input_files

NAMED_FILES = 30
GLIMPSED_FILES = 6
GLIMPSE_LINES = 3
GLIMPSE_WIDTH = 160
COUNTED_BYTES = 2**16
PLAIN_BYTES = 32 * 2**20  # Several times the longest context of any model.

Files = Mapping[str, bytes | Path]  # That go beside the inputs, by name.


def glimpse(
    settings: SandboxSettings, files: Files, *, files_unseen: bool = False, listed: Collection[str] = ()
) -> str:
    """The inputs' names and first lines. Without them a small model guesses at separators and columns.

    `files_unseen` gives only the names of `files`: those of a data set's row may hold its answer in their first lines.
    The inputs that are `listed` elsewhere are not listed again.
    """
    found = list(islice(_sources(settings, files), NAMED_FILES + 1))
    folder = settings.folders.input_dir
    if len(found) > GLIMPSED_FILES and listed:
        others = tuple(path for path in settings.inputs if path.name not in listed)
        return glimpse(replace(settings, inputs=others), files, files_unseen=files_unseen)
    if len(found) > GLIMPSED_FILES:
        more = ["... and more"] if len(found) > NAMED_FILES else []
        return "\n".join([f"Files in {folder}:", *(name for name, _ in found[:NAMED_FILES]), *more])
    unseen = [name for name, _ in found if files_unseen and name in files]
    seen = [_glimpse(f"{folder}/{name}", source) for name, source in found if name not in unseen]
    return "\n\n".join([*seen, "\n".join([f"Files in {folder}:", *unseen])] if unseen else seen)


def whole_text(settings: SandboxSettings, files: Files) -> str:
    """Every input as a part of the prompt."""
    parts, room = [], PLAIN_BYTES
    for name, source in _sources(settings, files):
        data = _read(name, source, room + 1)
        room -= len(data)
        if room < 0:
            raise UsageError(f"the inputs are over {PLAIN_BYTES >> 20} MiB, too long for a prompt; use --mode sandbox")
        if _is_binary(data):
            raise UsageError(
                f"{name} is not UTF-8 text, so it cannot go in a prompt; --exclude it, or use --mode sandbox"
            )
        parts.append(f'<file name="{name}">\n{data.decode("utf-8-sig", errors="replace").rstrip()}\n</file>')
    return "\n\n".join(parts)


def _sources(settings: SandboxSettings, files: Files) -> Iterator[tuple[str, Path | bytes]]:
    for name, path in input_files(settings, everywhere=False):
        yield name.encode(errors="replace").decode(), path
    yield from files.items()


def _read(name: str, source: Path | bytes, limit: int) -> bytes:
    try:
        file: BinaryIO = source.open("rb") if isinstance(source, Path) else io.BytesIO(source)
        with file:
            return file.read(limit)
    except OSError as error:
        raise UsageError(f"cannot read the input {name}: {error.strerror}") from None


def _is_binary(data: bytes) -> bool:
    return b"\0" in data[:8000] or data.startswith(b"%PDF")


def _glimpse(path: str, source: Path | bytes) -> str:
    data = _read(path, source, COUNTED_BYTES)
    size = source.stat().st_size if isinstance(source, Path) else len(source)
    if _is_binary(data) or not data:
        return f"File {path} ({'binary, ' if data else ''}{size:,} bytes)"
    lines = data.decode("utf-8-sig", errors="replace").splitlines()
    shown = [line[:GLIMPSE_WIDTH] + "..." * (len(line) > GLIMPSE_WIDTH) for line in lines if line.strip()]
    facts = f"{size:,} bytes"
    if path.lower().endswith((".csv", ".tsv")):
        with suppress(csv.Error):
            separator = csv.Sniffer().sniff("\n".join(shown[:20]), ",;|\t").delimiter
            facts += f", separator {separator!r}"
    return "\n".join([f"File {path} ({facts}) begins:", *shown[:GLIMPSE_LINES]])
