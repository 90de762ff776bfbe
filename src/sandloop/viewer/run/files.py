"""The files that a run made, as its page lists them."""

import base64
import mimetypes
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from sandloop.store.run import FILES, PATCH, output_files
from sandloop.viewer.place import Place
from sandloop.viewer.text.markdown import Resolver, Target

MOST_LISTED = 2000  # On a live page. An export lists all that it holds.
MOST_SHOWN = 200
TEXT_BYTES = 20_000
_ENTRY_BYTES = 500  # What a file adds to an export beside its content.
_LONGEST_PATH = 4096
_SCRIPTS = {".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}


def media_type(path: Path) -> str:
    kind, packed = mimetypes.guess_type(f"file{path.suffix}")
    return _SCRIPTS.get(path.suffix) or (kind if kind and not packed else "application/octet-stream")


def data_url(path: Path) -> str:
    return f"data:{media_type(path)};base64,{base64.b64encode(path.read_bytes()).decode()}"


@dataclass(frozen=True, slots=True)
class Made:
    name: str
    size: int
    anchor: str
    address: str  # In an export, its content.
    show_as: str  # image, audio, video, html, markdown, text, or nothing.
    text: str = ""  # Its start.
    frame: str = ""  # For HTML on a live page.

    @property
    def is_cut(self) -> bool:
        return self.show_as in ("text", "markdown") and self.size > TEXT_BYTES


class Files:
    """An export takes the smallest first, with the patch among them, for as long as there is `room`."""

    def __init__(self, place: Place, key: str, room: int) -> None:
        self._place = place
        sizes: dict[Path, int] = {}
        names = {path: name for name, path in output_files(place.folder)}
        patch = place.folder / PATCH
        for path in (*names, *[patch] * (not patch.is_symlink())):
            with suppress(OSError):  # A run that is going on may have removed it.
                sizes[path] = path.stat().st_size
        held = set(sizes) if place.root else _fitting(sizes, room)
        paths = sorted(names.keys() & sizes.keys(), key=lambda path: _prominence(names[path]))
        listed = [path for path in paths if path in held][: MOST_LISTED if place.root else None]
        self.total, self.holds_the_patch, self.room = len(paths), patch in held, room
        self.left_out = [(names[path], sizes[path]) for path in paths if path not in held]
        self.listed: dict[str, Made] = {}
        for at, path in enumerate(listed):
            with suppress(OSError):
                anchor = f"{key}file-{quote(os.fsencode(names[path]), safe='')}"
                self.listed[names[path]] = self._made(path, names[path], anchor, shown=at < MOST_SHOWN)

    def _made(self, path: Path, name: str, anchor: str, *, shown: bool) -> Made:
        place, kind, status = self._place, media_type(path), path.stat()
        version = f"?v={status.st_mtime_ns}"  # So that the browser loads it again when the run has changed it.
        address = place.link("file", path) + version if place.root else data_url(path)
        show_as, text, frame = "html" if kind == "text/html" else kind.partition("/")[0], "", ""
        if show_as == "html" and place.site_of:
            frame = f"{place.site_of(place.folder)}{quote(os.fsencode(name))}{version}"
        if shown and show_as not in ("image", "audio", "video", "html"):
            with path.open("rb") as file:
                text = file.read(TEXT_BYTES).decode(errors="replace")
            is_text = text and "\0" not in text and kind != "application/pdf"
            show_as = "" if not is_text else "markdown" if path.suffix == ".md" else "text"
        return Made(name, status.st_size, anchor, address, show_as if shown else "", text, frame)

    def beside(self, name: str) -> Resolver:
        """For the links in one of the files."""
        return partial(self.resolve, beside=name)

    def resolve(self, address: str, beside: str = "") -> Target | None:
        """The file that a link names: by its own name, or by a path in the sandbox that ends in that."""
        paths = address[-_LONGEST_PATH:], re.split("[#?]", address)[0][-_LONGEST_PATH:]
        names = (name for path in paths for name in _names_for(path, posixpath.dirname(beside)))
        if not (made := next(filter(None, map(self.listed.get, names)), None)):
            return None
        if self._place.root:
            source = Markup('loading="lazy" src="{}"').format(made.address)
        else:
            source = Markup('data-copy-of="{}"').format(made.name)
        return Target(made.anchor, source if made.show_as == "image" else None)


def _names_for(path: str, folder: str) -> Iterator[str]:
    yield posixpath.normpath(posixpath.join(folder, path))
    parts = posixpath.normpath(path.rpartition(":")[2]).split("/")
    yield from ("/".join(parts[at + 1 :]) for at, part in enumerate(parts) if part in ("output", FILES))


def _fitting(sizes: Mapping[Path, int], room: int) -> set[Path]:
    held = set()
    for path in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[path] - _ENTRY_BYTES) < 0:
            break
        held.add(path)
    return held


def _prominence(name: str) -> tuple[int, bool, bool, str]:
    """What lies at the top comes first, and there what can be looked at."""
    kind = media_type(Path(name))
    is_seen = kind == "text/html" or kind.startswith(("image/", "video/")) or name.endswith(".md")
    return name.count("/"), not name.endswith("index.html"), not is_seen, name
