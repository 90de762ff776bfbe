"""Lays out one sandbox's folder on the host, and the mounts that make a file system of it."""

import os
from collections.abc import Sequence
from pathlib import Path

from sandloop.sandbox.bwrap.host import Stack, part, whiteout
from sandloop.sandbox.cache import is_root, make_folder
from sandloop.sandbox.inputs import Input, copy_entries, writable
from sandloop.sandbox.plan import Plan

# An input up to this size is copied, which is as quick as mounting it and has none of an overlay's quirks.
COPY_BYTES = 32 * 2**20
COPY_ENTRIES = 200


def is_large(given: Input) -> bool:
    size = 0
    for count, entry in enumerate(given.entries()):
        size += entry.size
        if size > COPY_BYTES or count > COPY_ENTRIES:
            return True
    return False


class Layout:
    """`upper` takes all that the sandbox writes, in the form of a layer."""

    def __init__(self, folder: Path, stack: Stack, plan: Plan, lent: Sequence[Input]) -> None:
        self.upper = folder / "upper"
        self.arguments: list[str] = []
        self.loans: list[tuple[str, str]] = []
        self._folder, self._stack, self._plan, self._lent = folder, stack, plan, lent

    def furnish(self) -> int:
        """Make the standard folders and copy the inputs that are not lent. Gives the bytes that this took."""
        folders = self._plan.folders
        for path in (folders.working_dir, folders.input_dir, folders.output_dir):
            make_folder(self._host_path(path))
        copied = [] if self._stack.has_inputs else [given for given in self._plan.inputs if given not in self._lent]
        entries = (writable(entry) for given in copied for entry in given.entries())
        return copy_entries(entries, self._host_path(folders.input_dir))

    def mount(self) -> None:
        """Work out bubblewrap's arguments."""
        self._overlay("/")
        for tree in self._stack.trees:
            self._overlay(tree, Path(tree))
        for tree in self._stack.fixed:
            self.arguments += ["--ro-bind", tree, tree]
        for given in self._lent:
            mount, source = f"{self._plan.folders.input_dir}/{given.name}", self._borrow(given)
            if given.path.is_dir():
                self._overlay(mount, source, *self._mask(given, mount))
            else:
                self.arguments += ["--ro-bind", str(source), mount]

    def _host_path(self, path: str) -> Path:
        mount = next((tree for tree in self._stack.trees if path.startswith(tree + "/")), "/")
        return self.upper / part(mount) / path.removeprefix(mount).lstrip("/")

    def _overlay(self, mount: str, *below: Path) -> None:
        name = part(mount)
        for lower in (*below, *(layer / name for layer in self._stack.layers if (layer / name).exists())):
            self.arguments += ["--overlay-src", str(lower)]
        upper, work = make_folder(self.upper / name), make_folder(self._folder / f"work-{name}")
        self.arguments += ["--overlay", str(upper), str(work), mount]

    def _borrow(self, given: Input) -> Path:
        """Where the sandboxes' user finds an input. Root's may be for root's eyes only."""
        if not is_root():
            return given.path
        place = make_folder(self._folder / "lent") / given.name
        if given.path.is_dir():
            place.mkdir()
        else:
            place.touch()
        self.loans.append((str(given.path), str(place)))
        return place

    def _mask(self, given: Input, mount: str) -> list[Path]:
        """A layer that hides what is excluded."""
        mask = self._folder / f"mask-{part(mount)}"
        for name in given.hidden:
            for parent in reversed(Path(name).parents):
                make_folder(mask / parent, os.stat(given.path / parent).st_mode & 0o777 | 0o700)
            whiteout(mask / name)
        return [mask] if given.hidden else []
