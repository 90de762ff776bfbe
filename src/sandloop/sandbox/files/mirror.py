"""Keeps a folder of the host equal to one of a sandbox's, copying only what has changed."""

import asyncio
import os
from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path

from sandloop.sandbox.files.access import FileAccess
from sandloop.sandbox.files.survey import Survey
from sandloop.sandbox.files.tree import Entry, above
from sandloop.store.writing import replacing


class Mirror:
    """Regular files only. Each appears whole, by way of `draft`, and one that fails does not cost the others."""

    def __init__(self, machine: FileAccess, folder: str, destination: Path, draft: Path, skip: Collection[str]) -> None:
        self.too_large: set[str] = set()
        self.failed: dict[str, OSError] = {}
        self.unread = ""
        self._machine, self._folder, self._destination, self._draft = machine, folder, destination, draft
        self._skip = skip
        self._seen = Survey()
        self._sizes: dict[str, int] = {}  # Of the files that have been copied.

    @property
    def names(self) -> list[str]:
        return sorted({_storable(name) for name in self._sizes})

    def move(self, run: Path) -> None:
        """To the folder of the same name in another run's, which holds the same files."""
        self._destination, self._draft = run / self._destination.name, run / self._draft.name

    async def take_as_copied(self, names: Collection[str]) -> None:
        """For files that the sandbox has just been given from the destination."""
        survey = await self._machine.survey(self._folder, self._skip)
        marks = {name: survey.marks[name] for name in names if name in survey.marks}
        self._seen.marks |= marks
        self._sizes |= {name: mark.size for name, mark in marks.items()}

    async def update(self, *, verify: bool) -> None:
        """With `verify`, copies that someone has removed are made again."""
        survey = await self._machine.survey(self._folder, self._skip)
        lost = [name for name in self._sizes if not (self._destination / _storable(name)).is_file()] if verify else []
        if changed := survey.since(self._seen).union(self.failed, self.too_large, lost):
            await asyncio.to_thread(self._copy, survey, changed)
        self._seen, self.unread = survey, survey.unread

    def _copy(self, survey: Survey, changed: set[str]) -> None:
        changed -= set(self._skip)
        files = {name for name in changed if name in survey.marks and survey.marks[name].kind == "file"}
        for name in changed - files:
            self._remove(name)
        self.too_large, self.failed = set(), {}
        room = self._machine.spec.allowance.disk - sum(self._sizes.values())
        with closing(self._machine.pick(self._folder, files)) as entries:
            for entry in entries:
                growth = entry.size - self._sizes.get(entry.name, 0)
                if entry.kind != "file" or growth > room:
                    room += self._sizes.get(entry.name, 0)
                    self._remove(entry.name)
                    self.too_large |= {entry.name} if entry.kind == "file" else set()
                elif self._save(entry):
                    room -= growth

    def _save(self, entry: Entry) -> bool:
        path = self._destination / _storable(entry.name)
        try:
            with replacing(path, self._draft) as draft:
                entry.save(draft)
                if not self._destination.is_dir():
                    self._destination.mkdir()
                path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            self.failed[entry.name] = error
            return False
        self._sizes[entry.name] = entry.size
        return True

    def _remove(self, name: str) -> None:
        if self._sizes.pop(name, None) is not None:
            with suppress(OSError):
                (self._destination / _storable(name)).unlink()
                for folder in reversed(above(_storable(name))):
                    (self._destination / folder).rmdir()


def _storable(name: str) -> str:
    """A name that is not UTF-8 could go into no JSON file and no page."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")
