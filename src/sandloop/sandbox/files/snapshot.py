"""Remembering the working folder, showing what has changed, and putting it back.

The folder is read from outside and the copies are kept outside, so nothing in the sandbox can hide a change.
"""

import asyncio
import difflib
import hashlib
import os
import tempfile
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from itertools import takewhile
from operator import attrgetter, eq
from pathlib import Path

from sandloop.core.errors import SandboxError
from sandloop.sandbox.backends.machine import Machine
from sandloop.sandbox.files import tree
from sandloop.sandbox.files.access import put
from sandloop.sandbox.files.git import program as git
from sandloop.sandbox.files.tree import Entry
from sandloop.sandbox.image.cache import Scratch
from sandloop.sandbox.spec import Spec, parents, within

DIFF_LIMIT = 24_000  # Characters.
_TEXT_LIMIT = 2**20  # A larger file is reported as changed, without its lines.
_MATCHED_LINES = 2000
_FACTS = attrgetter("kind", "mode", "owner", "size", "target")
_SETTLED = 50_000_000  # Nanoseconds. A file changed more recently could change again within the same tick of its clock.


@dataclass(frozen=True, slots=True)
class Kept:
    """An entry whose content can be read at any time."""

    entry: Entry
    digest: bytes | None = None  # None for an untouched input, which is read only if its stamp no longer matches.
    settled: bool = True

    def matches(self, other: "Kept") -> bool:
        ours, theirs = self.entry, other.entry
        if _FACTS(ours) != _FACTS(theirs):
            return False
        return (
            ours.kind != "file"
            or self is other
            or (self.digest or digest_of(ours)) == (other.digest or digest_of(theirs))
        )


State = dict[str, Kept]


def digest_of(entry: Entry) -> bytes:
    digest = hashlib.blake2b()
    for chunk in entry.chunks():
        digest.update(chunk)
    return digest.digest()


def original_of(spec: Spec, path: str) -> Path | None:
    """The host's file that a path inside started as."""
    for original in spec.originals:
        if within(path, f"{spec.folders.input_dir}/{original.given.name}"):
            return original.locate(path[len(spec.folders.input_dir) + 1 :])
    return None


def is_untouched(entry: Entry, original: Path | None) -> bool:
    """Whether a file of a mounted input is still the host's very file."""
    try:
        return bool(original and entry.stamp and entry.stamp == Entry.of("", original).stamp)
    except OSError:
        return False


def capture(machine: Machine, folder: str, store: Path, earlier: Mapping[str, Kept]) -> State:
    """Read a folder, copying into `store` the files that neither `earlier` nor the host's inputs hold."""
    state, began, budget = {}, time.time_ns(), machine.spec.allowance.disk
    with closing(machine.entries(folder)) as entries:
        for entry in entries:
            known = earlier.get(entry.name)
            if entry.kind != "file":
                state[entry.name] = Kept(entry)
            elif known and known.settled and entry.stamp and known.entry.stamp == entry.stamp:
                state[entry.name] = known
            elif (original := original_of(machine.spec, f"{folder}/{entry.name}")) and is_untouched(entry, original):
                state[entry.name] = Kept(tree.stored(entry, original))
            else:
                budget -= 0 if original and os.path.lexists(original) else entry.size
                if budget < -machine.spec.allowance.disk:
                    raise SandboxError(f"the files in {folder} are too large to be remembered; raise --disk")
                try:
                    state[entry.name] = _keep(entry, store, began)
                except (FileNotFoundError, PermissionError):
                    continue  # Removed meanwhile, or closed to the sandbox too.
    return state


def _keep(entry: Entry, store: Path, began: int) -> Kept:
    entry.save(store / "incoming")
    digest = digest_of(tree.stored(entry, store / "incoming"))
    path = (store / "incoming").replace(store / digest.hex())
    return Kept(tree.stored(entry, path), digest, not entry.stamp or entry.stamp[2] < began - _SETTLED)


def changes(before: State, after: State) -> list[str]:
    """The names that differ, sorted."""
    names = sorted(before.keys() | after.keys())
    return [name for name in names if not (name in before and name in after and before[name].matches(after[name]))]


class FolderSnapshot:
    """Implements `Snapshot`."""

    def __init__(self, machine: Machine, store: Path) -> None:
        self._machine, self._store = machine, store
        self._folder = machine.spec.work_dir
        self._then: State = {}
        self._turn = asyncio.Lock()

    async def take(self) -> None:
        self._then = await self._now()

    async def diff(self, limit: int = DIFF_LIMIT) -> str:
        return await asyncio.to_thread(_diff, self._then, await self._now(), limit)

    async def restore(self) -> None:
        for attempt in range(4):  # A background process may be writing meanwhile.
            then, now = self._then, await self._now()
            changed = await asyncio.to_thread(changes, then, now)
            if not changed:
                await self._machine.meter.settle(failed=False)
                return
            if attempt < 3:
                await self._undo(changed, then, now)
        raise SandboxError(f"{self._folder}/{changed[0]} could not be put back; something keeps changing it")

    async def _now(self) -> State:
        async with self._turn:
            return await asyncio.to_thread(capture, self._machine, self._folder, self._store, self._then)

    async def _undo(self, changed: list[str], then: State, now: State) -> None:
        def is_folder(state: State, name: str) -> bool:
            return name in state and state[name].entry.kind == "folder"

        touched = sorted({*changed, *(parent[1:] for name in changed for parent in parents(f"/{name}"))})
        locked = [name for name in touched if is_folder(now, name) and now[name].entry.mode & 0o700 != 0o700]
        remove = [name for name in changed if name in now and not (is_folder(then, name) and is_folder(now, name))]
        add = [then[name].entry for name in sorted({*changed, *locked}) if name in then]
        await put(self._machine, self._folder, remove, add, locked)


@asynccontextmanager
async def snapshot(machine: Machine) -> AsyncIterator[FolderSnapshot]:
    scratch = Scratch("snapshot")
    try:
        taken = FolderSnapshot(machine, scratch.path)
        await taken.take()
        yield taken
    finally:
        await scratch.discard()


def _diff(before: State, after: State, limit: int) -> str:
    """Every change gets its share of the room, so that a flood of harmless ones cannot push another out."""
    changed = changes(before, after)
    # What was changed or removed says more than what was added, and the user's files more than a tool's.
    changed.sort(key=lambda name: (bool({".git", "__pycache__"} & set(name.split("/"))), name not in before))
    shown = changed[: limit // 200]
    parts, kept = [], 0
    for name in shown:  # Past twice the limit, each gets an even share at once, so that memory stays bounded.
        part = _describe(name, before.get(name), after.get(name))
        parts.append(part if kept < 2 * limit else _cut(part, limit // len(shown)))
        kept += len(part)
    room = limit
    for left, index in enumerate(sorted(range(len(parts)), key=lambda index: len(parts[index]))):
        parts[index] = _cut(parts[index], room // (len(parts) - left))
        room -= len(parts[index])
    if len(changed) > len(shown):
        parts.append(f"[... {len(changed) - len(shown):,} more changed paths are left out ...]\n")
    return "".join(parts)


def _cut(part: str, share: int) -> str:
    return part if len(part) <= share else f"{part[: share - 50]}\n[... the rest of this change is left out ...]\n"


def _describe(name: str, old: Kept | None, new: Kept | None) -> str:
    label = name if name.isprintable() else ascii(name)
    head = f"--- {f'a/{label}' if old else '/dev/null'}\n+++ {f'b/{label}' if new else '/dev/null'}\n"
    if old and new and old.entry.mode != new.entry.mode:
        head += f"mode {old.entry.mode:o} changed to {new.entry.mode:o}\n"
    if old and new and old.entry.owner != new.entry.owner:
        head += f"owner {old.entry.owner} changed to {new.entry.owner}\n"
    hunks = _hunks(_lines(old), _lines(new))
    if not hunks and old and new and (old.entry.mode, old.entry.owner) == (new.entry.mode, new.entry.owner):
        hunks = ["the content differs\n"]
    return head + "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in hunks)


def _hunks(before: list[str], after: list[str]) -> list[str]:
    """Python matches lines in a time that grows with the square of their number, so git takes the long edits."""
    start, end = (sum(1 for _ in takewhile(bool, map(eq, before[::step], after[::step]))) for step in (1, -1))
    if not (before and after) or max(len(before), len(after)) - start - end <= _MATCHED_LINES:
        return list(difflib.unified_diff(before, after))[2:]
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in {"a": before, "b": after}.items():
            Path(folder, name).write_bytes("".join(lines).encode())
        shown = git.run(Path(folder), "diff", "--no-index", "--text", "a", "b").stdout
    return [f"{line}\n" for line in shown.decode().split("\n")[4:-1]]


def _lines(kept: Kept | None) -> list[str]:
    if kept is None:
        return []
    entry = kept.entry
    if entry.kind != "file":
        return [f"(a link to {entry.target!a})\n" if entry.kind == "link" else f"({entry.kind})\n"]
    data = b"".join(entry.chunks()) if entry.size <= _TEXT_LIMIT else b"\0"
    if b"\0" in data:
        return [f"(a binary or large file of {entry.size:,} bytes)\n"]
    return [line.decode(errors="replace") for line in data.splitlines(keepends=True)]
