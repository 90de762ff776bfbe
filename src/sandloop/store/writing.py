"""Writes files so that a kill or a full disk leaves the old one or the new one, and never a half."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from operator import is_
from pathlib import Path

DRAFT_SUFFIX = ".partial"
_WORTH_KEEPING = 2**20


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}{DRAFT_SUFFIX}")


@contextmanager
def replacing(path: Path, draft: Path | None = None) -> Iterator[Path]:
    """A path at which to make a file or a folder. That takes the place of `path` when the block ends well."""
    draft = draft or draft_of(path)
    try:
        yield draft
        if stat.S_ISDIR(draft.lstat().st_mode):
            shutil.rmtree(path, ignore_errors=True)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        discard(draft)


def discard(draft: Path) -> None:
    with suppress(OSError):
        if stat.S_ISDIR(draft.lstat().st_mode):
            shutil.rmtree(draft)
        else:
            draft.unlink()


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)


def share(source: str | Path, target: str | Path) -> None:
    """A copy that takes no room, where that can be had. It is for files that are replaced and never written over."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def append_whole(path: Path, line: bytes) -> None:
    """Add a line. If the disk takes only a part, that is taken back, so that the next line is not joined to it."""
    with path.open("ab", buffering=0) as file:
        size, rest = file.tell(), memoryview(line)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            file.truncate(size)
            raise OSError(error.errno, error.strerror, str(path)) from None


class Rewritten:
    """A file that is written again and again from parts, most of which stay the same. Without any, it is removed.

    While it is large, its previous version serves as the draft of the next, so only its end has to be written.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._draft = path, draft_of(path)
        self._parts: Sequence[bytes] | None = None
        self._drafted: Sequence[bytes] = ()

    def write(self, parts: Sequence[bytes]) -> None:
        if parts == self._parts:
            return
        if not parts:
            self._path.unlink(missing_ok=True)
            self._parts = parts
            return
        drafted, self._drafted = self._drafted, ()
        same = sum(takewhile(bool, map(is_, parts, drafted)))
        spare = draft_of(self._draft)
        try:
            with self._draft.open("r+b" if same else "wb") as draft:
                draft.seek(sum(map(len, parts[:same])))
                draft.writelines(parts[same:])
                draft.truncate()
            if self._parts and sum(map(len, self._parts)) > _WORTH_KEEPING:
                with suppress(OSError):  # Not every file system has hard links.
                    os.link(self._path, spare)
                    self._drafted = self._parts
            self._draft.replace(self._path)
            if self._drafted:
                spare.replace(self._draft)
        except OSError:
            self.settle()
            raise
        self._parts = parts

    def settle(self) -> None:
        """Remove the draft. The user may now move or edit the file, so the next one is written whole."""
        self._parts, self._drafted = None, ()
        for draft in (self._draft, draft_of(self._draft)):
            discard(draft)
