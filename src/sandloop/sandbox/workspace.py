"""A sandbox as a run sees it: with the means to get inputs in and results out."""

import asyncio
import errno
import posixpath
import secrets
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from sandloop.core.concurrency.waiting import finish
from sandloop.core.errors import SandboxError, UsageError
from sandloop.core.events import Listener, Notice
from sandloop.core.sandbox import Completed, FullSandbox
from sandloop.core.text.wording import listing
from sandloop.sandbox.files import environments
from sandloop.sandbox.files.access import FileAccess, put
from sandloop.sandbox.files.git.bases import Bases
from sandloop.sandbox.files.git.commits import Commits
from sandloop.sandbox.files.inputs import Input, find_inputs, without_git, writable
from sandloop.sandbox.files.mirror import Mirror
from sandloop.sandbox.files.originals import originals_of
from sandloop.sandbox.files.patch import Changes
from sandloop.sandbox.files.tree import Entry, Kind
from sandloop.sandbox.spec import Spec

_UNFIT_NAME = (errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL, errno.EEXIST, errno.EISDIR, errno.ENOTDIR)


@dataclass(frozen=True, slots=True)
class Exported:
    """What has been copied out of a folder."""

    names: list[str]  # Relative, and sorted.
    failure: str | None = None  # Why some could not be written.


class Workspace(FullSandbox):
    """Asking for results again costs only what has changed."""

    def __init__(self, files: FileAccess) -> None:
        self.loop = asyncio.get_running_loop()
        self.changes = Changes(files)
        self.commits = Commits(self, files.spec.folders.input_dir)
        self.remarks: list[str] = []  # What the model should know of its inputs before it starts.
        self.runs: set[Path] = set()  # The folders of those that have worked in it.
        self._files = files
        self._mirrors: dict[Path, Mirror] = {}
        self._with_originals: dict[Path, set[str]] = {}
        self._saving = asyncio.Lock()
        self._warned: set[str] = set()
        self._added = AsyncExitStack()

    @property
    def spec(self) -> Spec:
        return self._files.spec

    @abstractmethod
    async def run_as_shown(
        self, command: str, on_output: Callable[[str], None], timeout: float | None = None
    ) -> Completed:
        """As `run`, with the output as a terminal would leave it: of a progress bar, only the last state."""

    async def news(self) -> list[str]:
        """What the limits and the gate have done to background jobs, and no command's output has said."""
        return []

    async def begin(self) -> None:
        """Before any command, take note of the inputs."""
        await self.changes.begin()
        await self._prepare_projects(self.spec.inputs, self.spec.on_event)

    async def keep(self, folder: Path) -> None:
        """Save it for a run that goes on."""
        raise UsageError("--keep needs one of sandloop's own sandboxes; leave it out")

    async def put_back_ignored(self, folder: Path) -> None:
        """In a sandbox that has started from what `keep` saved there."""

    async def aclose(self) -> None:
        await self._added.aclose()

    async def add_inputs(self, paths: Sequence[Path], exclude: Sequence[str], on_event: Listener) -> list[Input]:
        """Copy more inputs in, in place of anything of the same name. Gives those that it did not have."""
        spec, had = self.spec, {given.name for given in self.spec.inputs}
        every = find_inputs([*spec.settings.inputs, *paths], exclude)
        if not (new := [given for given in every if given.name not in had]):
            return []
        if any(spec.is_protected(f"{spec.folders.input_dir}/{given.name}") for given in new):
            raise UsageError("the policy protects the whole input folder; start again with that as an --input")
        await announce(new, on_event)
        originals = await self._added.enter_async_context(originals_of(new))
        entries = await asyncio.to_thread(lambda: [writable(entry) for each in originals for entry in each.entries()])
        if sum(entry.size for entry in entries) > spec.allowance.disk:
            raise UsageError(f"{listing([given.name for given in new])} would not fit; raise --disk, or use --exclude")
        async with self._saving:
            await finish(self.changes.update())
            await put(self._files, spec.folders.input_dir, [given.name for given in new], entries)
            settings = replace(spec.settings, inputs=tuple(dict.fromkeys([*spec.settings.inputs, *paths])))
            inputs, originals = (*spec.inputs, *new), (*spec.originals, *originals)
            self._files.spec = replace(spec, settings=settings, inputs=inputs, originals=originals)
            await finish(self.changes.widen())
        await self._prepare_projects(new, on_event)
        return new

    async def _prepare_projects(self, inputs: Sequence[Input], on_event: Listener) -> None:
        await self.commits.begin(inputs)
        named = {path.name: path for path in self.spec.settings.inputs}
        for works, remark in await environments.adapt(self, self.spec.folders.input_dir, inputs, named):
            self.remarks.append(remark)
            if not works:
                on_event(Notice(remark, "warning"))

    async def write_inputs(self, files: Mapping[str, bytes]) -> None:
        """Put files beside the inputs. They have no originals, and so no part in the patch."""
        for name, data in files.items():
            try:
                await self.write(f"{self.spec.folders.input_dir}/{name}", data)
            except OSError as error:
                raise SandboxError(f"cannot put {name} in the sandbox: {error.strerror}") from error

    def glance(self, folder: str, skip: str) -> dict[str, Kind] | None:
        """What lies in a folder, outside `skip`, if that can be seen without starting a program."""
        survey = self._files.glance(folder, {skip.removeprefix(f"{folder}/")}) if skip != folder else None
        return {name: mark.kind for name, mark in survey.marks.items()} if survey and not survey.unread else None

    async def save_originals(self, folder: Path, *, verify: bool = False) -> None:
        """Those of the files that are new in the patch, or with `verify` of all."""
        async with self._saving:
            saved = self._with_originals.setdefault(folder, set())
            names = self.changes.sections.keys() - (() if verify else saved)
            if edited := [name for name in names if self.changes.had(name)]:
                await finish(asyncio.to_thread(self.changes.save_originals, folder, edited))
            saved |= names

    async def import_files(self, folder: str, files: Mapping[str, Path]) -> None:
        """Copy files of the host into a folder, under these names."""
        entries = [writable(Entry.of(name, path)) for name, path in files.items()]
        await put(self._files, self._absolute(folder), (), entries)

    async def mirror(self, folder: str, destination: Path, draft: Path, *, verify: bool = False) -> Exported:
        """Make `destination` hold a folder's regular files. Each is written to `draft` first.

        With `verify`, copies that someone has removed are made again.
        """
        mirror = self.mirror_of(folder, destination, draft)
        async with self._saving:
            await finish(mirror.update(verify=verify))
        # A name that the host cannot store is the model's doing. A full disk is a failure.
        failed = {name: error for name, error in mirror.failed.items() if error.errno not in _UNFIT_NAME}
        reason = next((error.strerror for error in failed.values()), None)
        return Exported(mirror.names, reason and f"{listing(sorted(failed))} could not be written ({reason})")

    def mirror_of(self, folder: str, destination: Path, draft: Path, *, beside_inputs: bool = False) -> Mirror:
        """`beside_inputs` is for the input folder, and leaves the inputs themselves out."""
        if destination not in self._mirrors:
            folder, folders = posixpath.normpath(self._absolute(folder)), self.spec.folders
            # A prompt file may put either of the two folders inside the other.
            skip = {(folders.output_dir if beside_inputs else folders.input_dir).removeprefix(f"{folder}/")}
            skip |= {given.name for given in self.spec.inputs if beside_inputs}
            self._mirrors[destination] = Mirror(self._files, folder, destination, draft, skip)
        return self._mirrors[destination]

    def move_mirrors(self, earlier: Path, run: Path) -> None:
        """From one run's folder to that of the next, which has been given the same files."""
        earlier, run = earlier.absolute(), run.absolute()
        for destination in [path for path in self._mirrors if path.parent == earlier]:
            self._mirrors[run / destination.name] = mirror = self._mirrors.pop(destination)
            mirror.move(run)
        self._with_originals = {path: each for path, each in self._with_originals.items() if path.parent != earlier}

    async def export(self, folder: str, destination: Path) -> list[str]:
        """Copy out a folder's regular files, and give their relative paths."""
        destination.mkdir(parents=True, exist_ok=True)
        try:
            return (await self.mirror(folder, destination, destination / f".{secrets.token_hex(8)}")).names
        finally:
            await self.warn_of_gaps()
            del self._mirrors[destination]

    async def input_changes(self) -> list[bytes]:
        """The changes to the inputs, as the parts of a patch for `git apply`."""
        async with self._saving:
            await finish(self.changes.update())
        return self.changes.parts()

    async def input_patch(self) -> bytes:
        parts = await self.input_changes()
        await self.warn_of_gaps()
        return b"".join(parts)

    async def warn_of_gaps(self, on_event: Listener | None = None) -> None:
        """Give a notice for each thing that the copies, the patch and the bundles lack."""
        changes, warnings = self.changes, []
        for mirror in self._mirrors.values():
            unfit = [name for name, error in mirror.failed.items() if error.errno in _UNFIT_NAME]
            if left := sorted([*mirror.too_large, *unfit]):
                warnings.append(f"Not copied out, being over --disk in all or impossible to store: {listing(left)}")
            if mirror.unread:
                warnings.append(f"Not all of the output was copied out: {mirror.unread}")
        if changes.unread:
            warnings.append(f"changes.patch lacks the deepest changes: {changes.unread}")
        for reason in sorted(set(changes.left_out.values())):
            names = sorted(name for name in changes.left_out if changes.left_out[name] == reason)
            warnings.append(f"Files that are {reason}, and so not in changes.patch: {listing(names)}")
        if gone := [str(given.path) for given in self.spec.inputs if not given.path.exists()]:
            warnings.append(f"Moved or deleted during the run: {listing(gone)}. Any patch is for the input as it was.")
        elif changes.sections and (outdated := await asyncio.to_thread(changes.outdated)):
            warnings.append(
                f"Also changed outside the sandbox during the run: {listing(outdated)}. "
                "changes.patch holds the model's changes alone, and `sandloop apply` merges the two."
            )
        warnings += (f"The commits in {name} were not saved: {why}" for name, why in self.commits.problems.items())
        for text in warnings:
            if text not in self._warned:
                self._warned.add(text)
                (on_event or self.spec.on_event)(Notice(text, "warning"))

    async def apply_input_patch(self, patch: bytes, earlier: Path) -> None:
        """Merge in the patch of the run in the folder `earlier`. A damaged one is a `ValueError`."""
        bases = Bases(earlier, {given.name: given.path for given in self.spec.inputs})
        async with self._saving:
            await finish(self.changes.redo(patch, bases))

    def _absolute(self, path: str) -> str:
        return posixpath.join(self.spec.start_dir, path)


async def announce(inputs: Sequence[Input], on_event: Listener) -> None:
    """Say what the sandbox will lack of these inputs."""
    if inputs and (hidden := await asyncio.to_thread(lambda: [f"{i.name}/{n}" for i in inputs for n in i.hidden])):
        on_event(Notice(f"Left out of the inputs: {listing(hidden)}"))
    for problem in filter(None, map(without_git, inputs)):
        on_event(Notice(f"{problem}. For git, give a full clone as the input.", "warning"))
