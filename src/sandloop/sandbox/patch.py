"""The model's changes to its inputs, as a patch. The host's git works on copies, in a repository of its own."""

import asyncio
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from sandloop.core.errors import SandboxError, UsageError
from sandloop.sandbox.cache import Scratch
from sandloop.sandbox.inputs import writable
from sandloop.sandbox.machine import Machine
from sandloop.sandbox.plan import Plan, within
from sandloop.sandbox.snapshot import Kept, State, capture, changes, put
from sandloop.sandbox.tree import Entry

FILE_BYTES = 100 * 2**20  # A patch holds both versions of a file, in memory, and git applies none of over 1 GiB.
_AS_THEY_ARE = "* -text -filter -ident -working-tree-encoding !diff\n"


class _Repository:
    """Neither the user's settings nor anything among the files can make git run a program here."""

    def __init__(self, folder: Path) -> None:
        self.files, self._data = folder / "files", folder / "git"
        self.files.mkdir()
        self.git("init", "--quiet", "--template=")
        (self._data / "info").mkdir()
        (self._data / "info" / "attributes").write_text(_AS_THEY_ARE)
        (self._data / "info" / "exclude").write_text("__pycache__/\n")  # Running a program is no change to it.

    def git(self, *arguments: str, stdin: bytes = b"", check: bool = True) -> subprocess.CompletedProcess[bytes]:
        if not (program := shutil.which("git")):
            raise SandboxError("the changes to the inputs cannot be saved or redone without git; install it")
        environment = {"GIT_DIR": str(self._data), "GIT_WORK_TREE": str(self.files), "GIT_CONFIG_NOSYSTEM": "1"}
        done = subprocess.run([program, *arguments], input=stdin, capture_output=True, cwd=self.files, env=environment)
        if check and done.returncode:
            raise SandboxError(f"git failed on the inputs' changes: {done.stderr.decode(errors='replace').strip()}")
        return done

    def has(self, patch: bytes) -> bool:
        """Whether the files are as this patch would leave them."""
        return not self.git("apply", "--reverse", "--check", stdin=patch, check=False).returncode

    def record(self, entries: Iterable[Entry], tracked: set[str]) -> str:
        """Make these the only files, and give the id of their tree, less what git ignores."""
        shutil.rmtree(self.files)
        self.files.mkdir()
        names = self.lay(entries)
        self.git("read-tree", "--empty")
        listed = self.git("ls-files", "-z", "--others", "--exclude-standard").stdout
        forced = b"".join(os.fsencode(name) + b"\0" for name in tracked.intersection(names))
        self.git("update-index", "--add", "-z", "--stdin", stdin=listed + forced)
        return self.git("write-tree").stdout.decode().strip()

    def lay(self, entries: Iterable[Entry]) -> list[str]:
        """Links come last, so that nothing is written through one, even where letter case does not count."""
        ordered = sorted((entry for entry in entries if entry.kind in ("file", "link")), key=lambda entry: entry.kind)
        for entry in ordered:
            path = self.files / entry.name
            if entry.kind == "file":
                entry.save(path)
            elif path.parent.resolve() == self.files.resolve() / Path(entry.name).parent:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(entry.target)
        return [entry.name for entry in ordered]


def _base(plan: Plan, count: int | None = None) -> str:
    """What is cut from the front of names: a patch for a single folder applies inside it."""
    inputs = plan.inputs[:count]
    return f"{inputs[0].name}/" if len(inputs) == 1 and inputs[0].path.is_dir() else ""


def apply_command(patch: Path, inputs: Sequence[Path]) -> str | None:
    """The command that makes a patch's changes to the originals, if those lie in one folder."""
    homes = {path if len(inputs) == 1 and path.is_dir() else path.parent for path in inputs}
    if len(homes) != 1:
        return None
    home = homes.pop().resolve()
    # Below the top of a repository, git would skip every file without a word.
    top = next((folder for folder in (home, *home.parents) if os.path.exists(folder / ".git")), home)
    below = [f"--directory={home.relative_to(top)}"] if top != home else []
    return shlex.join(["git", "-C", str(top), "apply", *below, str(patch.absolute())])


def _counts(name: str, entry: Entry) -> bool:
    return entry.kind in ("file", "link") and ".git" not in name.lower().split("/")


def _comparable(kept: Kept) -> Kept:
    """Git knows only whether a file can be run."""
    mode = kept.entry.mode & 0o100 if kept.entry.kind == "file" else 0
    return replace(kept, entry=replace(kept.entry, mode=mode))


def _tracked_though_ignored(plan: Plan) -> set[str]:
    names = set()
    for given in plan.inputs:
        if (given.path / ".git").exists():
            command = ["git", "-c", "core.fsmonitor=", "ls-files", "-z", "--cached", "--ignored", "--exclude-standard"]
            listed = subprocess.run(command, cwd=given.path, capture_output=True).stdout
            names |= {f"{given.name}/{os.fsdecode(name)}" for name in listed.split(b"\0") if name}
    return names


def _inputs_now(plan: Plan, folder: State) -> State:
    """What lies beside the inputs counts only if one is gone, since that one may have been renamed or unpacked."""
    tops, folders = {given.name for given in plan.inputs}, plan.folders
    shared = any(within(other, folders.input_dir) for other in (folders.working_dir, folders.output_dir))
    if tops - folder.keys() and not _base(plan) and not shared:
        return folder
    return {name: kept for name, kept in folder.items() if name.partition("/")[0] in tops}


def _make(machine: Machine, folder: Path) -> tuple[bytes, list[str]]:
    plan = machine.plan
    before: State = {entry.name: Kept(entry) for given in plan.inputs for entry in given.entries()}
    after = _inputs_now(plan, capture(machine, plan.folders.input_dir, folder, before))
    # An original that the user edited meanwhile is no change of the model's.
    for name, kept in list(before.items()):
        edited = kept.entry.stamp and kept.entry.stamp[2] > machine.born * 1e9
        if edited and (name not in after or after[name].entry.mtime < int(machine.born)):
            after[name] = kept
    old, new = (
        {name: _comparable(kept) for name, kept in state.items() if _counts(name, kept.entry)}
        for state in (before, after)
    )
    suspects = {name for name in old.keys() | new.keys() if before.get(name) is not after.get(name)}
    changed = changes(*({name: state[name] for name in suspects & state.keys()} for state in (old, new)))
    if not changed:
        return b"", []
    large = {name for name in changed for state in (old, new) if name in state and state[name].entry.size > FILE_BYTES}
    repository, base = _Repository(folder), _base(plan)
    wanted = {*changed, *(name for name in old.keys() | new.keys() if name.endswith("/.gitignore"))} - large
    tracked = {name.removeprefix(base) for name in _tracked_though_ignored(plan)}
    trees = [
        repository.record(
            [
                replace(state[name].entry, name=name.removeprefix(base))
                for name in wanted & state.keys()
                if name != base[:-1]
            ],
            tracked,
        )
        for state in (old, new)
    ]
    return repository.git("diff-tree", "-r", "--patch", "--binary", "--no-renames", *trees).stdout, sorted(large)


async def input_patch(machine: Machine) -> tuple[bytes, list[str]]:
    """The patch, and the changed files that are too large to be in it."""
    if not machine.plan.inputs:
        return b"", []
    scratch = Scratch("patch")
    try:
        return await asyncio.to_thread(_make, machine, scratch.path)
    finally:
        await scratch.discard()


def _by_file(patch: bytes) -> list[bytes]:
    """A file that became a link has two sections, under the same heading."""
    sections = filter(None, re.split(rb"(?m)^(?=diff --git )", patch))
    return [b"".join(same) for _, same in groupby(sections, lambda section: section.partition(b"\n")[0])]


def _redo(machine: Machine, patch: bytes, base: str, folder: Path) -> tuple[list[str], list[Entry]]:
    """Apply a patch to copies of the files that it names. Gives those names, and the entries that they become."""
    repository = _Repository(folder)
    listed = repository.git("apply", "--numstat", "-z", stdin=patch, check=False).stdout
    names = {os.fsdecode(line.split(b"\t", 2)[-1]) for line in listed.split(b"\0") if line}
    with closing(machine.entries(f"{machine.plan.folders.input_dir}/{base}")) as entries:
        links = []
        for entry in entries:
            if entry.name in names and entry.kind == "file":
                repository.lay([entry])
            elif entry.name in names:
                links.append(entry)
        repository.lay(links)
    if repository.has(patch):
        return [], []
    if repository.git("apply", "--check", stdin=patch, check=False).returncode:
        # Some files may have their changes already, from `--setup` or from the user.
        patch = b"".join(part for part in _by_file(patch) if not repository.has(part))
    if (failed := repository.git("apply", "--whitespace=nowarn", stdin=patch, check=False)).returncode:
        reason = failed.stderr.decode(errors="replace").strip().splitlines()[-1].removeprefix("error: ")
        raise UsageError(f"the earlier changes no longer fit the inputs ({reason}); start a new run instead")
    made = [
        Entry.of(base + name, repository.files / name) for name in names if os.path.lexists(repository.files / name)
    ]
    return [base + name for name in names], [writable(entry) for entry in made]


async def apply_input_patch(machine: Machine, patch: bytes, inputs: int | None) -> None:
    if not patch:
        return
    scratch, folder = Scratch("patch"), machine.plan.folders.input_dir
    try:
        names, entries = await asyncio.to_thread(_redo, machine, patch, _base(machine.plan, inputs), scratch.path)
        for name in names:
            if machine.plan.is_protected(f"{folder}/{name}"):
                raise UsageError(f"the earlier run changed {name}, which is now protected; start a new run instead")
        await put(machine, folder, names, entries)
    finally:
        await scratch.discard()
