"""The server's run folders: finding a reply or a file in them again, and keeping their number down."""

import asyncio
import hashlib
import secrets
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from sandloop.serve.chat.asking import Stored
from sandloop.serve.chat.conversations.identity import Keys
from sandloop.store.run import FILES, default_folder, is_running
from sandloop.store.served import Served, read_served, served_in

_TAG = 16  # The digits with which the ids of a reply and of its files begin. The rest of each is its own secret.
_READ_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Found:
    folder: Path
    served: Served


def file_id(reply_id: str) -> str:
    return f"file-{reply_id[:_TAG]}{secrets.token_hex(16)}"


def digests(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Of files that a run has made. A large one that has not changed is the earlier folder's, with its time."""
    found = {}
    for name in names:
        status = (path := folder / FILES / name).stat()
        is_read = status.st_size <= _READ_BYTES
        found[name] = (
            hashlib.sha256(path.read_bytes()).hexdigest()[:32] if is_read else f"{status.st_size} {status.st_mtime_ns}"
        )
    return found


class Replies:
    """Those of earlier starts are found too. With `most`, errands are removed, and then the oldest."""

    def __init__(self, out: Path, most: int | None) -> None:
        self._out, self._most = out, most
        self._folders: dict[Path, tuple[str, Keys | None]] = {}  # Each with its tag. The oldest first.
        self._errands: dict[Path, None] = {}
        self._by_tag: dict[str, Path] = {}
        self._by_key: dict[str, Path] = {}
        self._exact_keys: dict[str, str | None] = {}  # By loose key. None where that fits several conversations.
        self._in_use: Counter[Path] = Counter()
        for folder, served in served_in(out):
            self._note(folder, served)

    def new_folder(self) -> Path:
        return self._out / default_folder(secrets.token_hex(4)).name

    def save(self, folder: Path, served: Served) -> None:
        served.save(folder)
        self._note(folder, served)

    def with_keys(self, keys: Keys) -> Found | None:
        """Of equal histories with equal replies, the latest."""
        key = keys.exact if keys.exact in self._by_key else self._exact_keys.get(keys.loose or "")
        return self._read(self._by_key.get(key or ""))

    def with_id(self, reply_id: str) -> Found | None:
        found = self._read(self._by_tag.get(reply_id[:_TAG]))
        is_it = found and found.served.key and secrets.compare_digest(found.served.id.encode(), reply_id.encode())
        return found if is_it else None

    def file(self, file_id: str) -> Stored | None:
        """For the id of all of a reply's files, their folder."""
        found = self._read(self._by_tag.get(file_id.removeprefix("file-")[:_TAG]))
        if not found or (name := found.served.files.get(file_id)) is None:
            return None
        files = found.folder.resolve() / FILES
        path = (files / name).resolve()
        return Stored(name, path) if path.is_relative_to(files) and path.exists() else None

    @contextmanager
    def using(self, folder: Path) -> Iterator[None]:
        self._in_use[folder] += 1
        try:
            yield
        finally:
            self._in_use -= Counter([folder])

    def surplus(self) -> list[Path]:
        """Forget the folders that are too many, and give them."""
        doomed: dict[Path, None] = {}
        for folder in chain(self._errands, self._folders) if self._most else ():
            if len(self._folders) - len(doomed) <= (self._most or 0):
                break
            if folder not in self._in_use and not is_running(folder):  # Another server may share the folder.
                doomed[folder] = None
        for folder in doomed:
            tag, keys = self._folders.pop(folder)
            self._by_tag.pop(tag, None)
            self._errands.pop(folder, None)
            if keys and self._by_key.get(keys.exact) == folder:
                del self._by_key[keys.exact]
                if keys.loose and self._exact_keys.get(keys.loose):
                    del self._exact_keys[keys.loose]
        return list(doomed)

    @staticmethod
    async def remove(folder: Path) -> None:
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    def _note(self, folder: Path, served: Served) -> None:
        self._folders.pop(folder, None)
        self._folders[folder] = served.id[:_TAG], Keys(served.key, served.loose_key) if served.key else None
        self._by_tag[served.id[:_TAG]] = folder
        if served.is_errand:
            self._errands[folder] = None
        if served.key:
            self._by_key[served.key] = folder
        if (loose := served.loose_key) and self._exact_keys.setdefault(loose, served.key) != served.key:
            self._exact_keys[loose] = None

    def _read(self, folder: Path | None) -> Found | None:
        return Found(folder, served) if folder and (served := read_served(folder)) else None
