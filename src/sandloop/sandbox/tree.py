"""Reading folders that a sandbox controls. Names, links, modes and sizes there may all be hostile."""

import io
import os
import stat
import tarfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from sandloop.core.errors import SandboxError

MAX_DEPTH = 200
_CHUNK = 2**20

Kind = Literal["file", "folder", "link", "pipe", "other"]
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link", stat.S_IFIFO: "pipe"}
_TAR_TYPES: dict[Kind, bytes] = {
    "file": tarfile.REGTYPE,
    "folder": tarfile.DIRTYPE,
    "link": tarfile.SYMTYPE,
    "pipe": tarfile.FIFOTYPE,
}


class UnreadableError(SandboxError):
    """The rest of a folder cannot be read."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One thing in a folder. In a walk, `open` works only until the next entry is asked for."""

    name: str  # Relative, with slashes.
    kind: Kind
    mode: int
    size: int
    mtime: float
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    target: str = ""  # Of a link.
    status: os.stat_result | None = None  # Where the file system itself was read.

    @classmethod
    def of(cls, name: str, path: Path) -> "Entry":
        """A file of the host's own."""
        status = path.lstat()
        target = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
        return cls._from_status(name, status, lambda: path.open("rb"), target)

    @classmethod
    def _from_status(
        cls, name: str, status: os.stat_result, opener: Callable[[], AbstractContextManager[IO[bytes]]], target: str
    ) -> "Entry":
        kind = _KINDS.get(stat.S_IFMT(status.st_mode), "other")
        size = status.st_size if kind == "file" else 0
        return cls(name, kind, stat.S_IMODE(status.st_mode), size, status.st_mtime, opener, target, status)

    @property
    def stamp(self) -> tuple[int, int, int] | None:
        """Changes whenever the content does: nobody in a sandbox can set a file's ctime."""
        return self.status and (self.status.st_size, self.status.st_mtime_ns, self.status.st_ctime_ns)

    def chunks(self) -> Iterator[bytes]:
        """The content, and no more than `size` of it however the file grows."""
        with self.open() as source:
            left = self.size
            while left and (chunk := source.read(min(left, _CHUNK))):
                left -= len(chunk)
                yield chunk

    def save(self, path: Path) -> None:
        """Write the content to a new file."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        with path.open("xb") as copy:
            write_sparse(self.chunks(), copy)
        if self.mode & stat.S_IXUSR:
            path.chmod(path.stat().st_mode | stat.S_IXUSR)


def write_sparse(chunks: Iterable[bytes], file: IO[bytes]) -> None:
    """Leave holes where there are only zeros."""
    for chunk in chunks:
        if chunk == bytes(len(chunk)):
            file.seek(len(chunk), os.SEEK_CUR)
        else:
            file.write(chunk)
    file.truncate()


@contextmanager
def _opened(parent: int, name: str, kind: int) -> Iterator[int]:
    """Open a file or a folder, never through a link, even if its owner has taken away the right to."""
    with ExitStack() as stack:
        handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
        stack.callback(os.close, handle)
        status, path = os.fstat(handle), f"/proc/self/fd/{handle}"
        if stat.S_IFMT(status.st_mode) != kind:
            raise FileNotFoundError(name)
        needed = 0o500 if kind == stat.S_IFDIR else 0o400
        if status.st_mode & needed != needed and status.st_uid == os.geteuid() != 0:
            os.chmod(path, status.st_mode | needed)
            stack.callback(_relock, path, status.st_mode | needed, status.st_mode)
        fd = os.open(path, os.O_RDONLY)
        stack.callback(os.close, fd)
        yield fd


def _relock(path: str, ours: int, before: int) -> None:
    if os.stat(path).st_mode == ours:  # Else the sandbox has set a mode of its own meanwhile.
        os.chmod(path, before)


@contextmanager
def _reading(parent: int, name: str) -> Iterator[IO[bytes]]:
    with _opened(parent, name, stat.S_IFREG) as fd, open(fd, "rb", closefd=False) as file:
        yield file


def walk(root: int, folder: str) -> Generator[Entry, None, None]:
    """The entries under `folder`, which is taken from the open folder `root`. No link is followed on the way."""
    with ExitStack() as stack:
        try:
            for part in PurePosixPath(folder.lstrip("/")).parts:
                root = stack.enter_context(_opened(root, part, stat.S_IFDIR))
        except (FileNotFoundError, PermissionError):
            return
        yield from _walk(root, "")


def _walk(folder: int, prefix: str) -> Iterator[Entry]:
    if prefix.count("/") > MAX_DEPTH:
        raise UnreadableError(f"the sandbox has folders nested more than {MAX_DEPTH} deep")
    for name in sorted(os.listdir(folder)):
        try:
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            target = os.readlink(name, dir_fd=folder) if stat.S_ISLNK(status.st_mode) else ""
            yield Entry._from_status(prefix + name, status, partial(_reading, folder, name), target)
            if stat.S_ISDIR(status.st_mode):
                with _opened(folder, name, stat.S_IFDIR) as inner:
                    yield from _walk(inner, f"{prefix}{name}/")
        except (FileNotFoundError, PermissionError):
            continue  # Removed meanwhile, or another user's and closed to the sandbox too.


def pack(entries: Iterable[Entry], archive: IO[bytes]) -> None:
    """Write a tar file, in which root owns everything."""
    with tarfile.open(fileobj=archive, mode="w|") as tar:
        for entry in entries:
            if entry.kind == "other":
                continue
            info = tarfile.TarInfo(entry.name)
            info.type, info.mode, info.mtime = _TAR_TYPES[entry.kind], entry.mode, entry.mtime
            info.size, info.linkname = entry.size, entry.target
            with ExitStack() as stack:
                tar.addfile(info, stack.enter_context(entry.open()) if entry.kind == "file" else None)
    archive.flush()


def unpacked(archive: IO[bytes]) -> Iterator[Entry]:
    """The entries under the one folder that a tar file holds."""
    kinds = {value: kind for kind, value in _TAR_TYPES.items()}
    files: dict[str, tarfile.TarInfo] = {}
    with tarfile.open(fileobj=archive, mode="r:") as tar:

        def reading(info: tarfile.TarInfo) -> IO[bytes]:
            return tar.extractfile(info) or io.BytesIO()

        for info in tar:
            parts = PurePosixPath(info.name).parts[1:]
            if len(parts) > MAX_DEPTH:
                raise UnreadableError(f"the sandbox has folders nested more than {MAX_DEPTH} deep")
            content = files[info.name] = files.get(info.linkname, info) if info.islnk() else info
            if parts and ".." not in parts:
                kind, target = kinds.get(content.type, "other"), content.linkname if content.issym() else ""
                opener = partial(reading, content)
                yield Entry("/".join(parts), kind, stat.S_IMODE(info.mode), content.size, info.mtime, opener, target)


def under(folder: str, entries: Iterable[Entry]) -> Iterator[Entry]:
    """A folder's entries, named from the root."""
    return (replace(entry, name=f"{folder}/{entry.name}".lstrip("/")) for entry in entries)


def stored(entry: Entry, path: Path) -> Entry:
    """The entry, with its content now read from a file of the host."""
    return replace(entry, open=lambda: path.open("rb"))


def export(
    entries: Generator[Entry, None, None], destination: Path, budget: int, skip: str = ""
) -> tuple[list[str], list[str]]:
    """Copy out `budget` bytes of regular files, but none under `skip`. Gives the names copied, and those left."""
    copied, left = [], []
    with closing(entries):
        try:
            for entry in entries:
                if entry.kind != "file" or (skip and entry.name.startswith(skip)):
                    continue
                # A name that is not UTF-8 could go into no JSON file and no page.
                name = os.fsencode(entry.name).decode(errors="backslashreplace")
                if entry.size > budget:
                    left.append(name)
                    continue
                try:
                    entry.save(destination / name)
                except OSError:
                    left.append(name)
                else:
                    budget -= entry.size
                    copied.append(name)
        except UnreadableError as error:
            left.append(f"the rest ({error})")
    return sorted(set(copied)), left
