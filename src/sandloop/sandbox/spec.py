"""Settings, checked and worked out into what a sandbox is made from."""

import heapq
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sandloop.core.errors import UsageError
from sandloop.core.events import Listener, ignore
from sandloop.core.settings import Folders, SandboxSettings
from sandloop.sandbox.files.inputs import Input, find_inputs, without_git
from sandloop.sandbox.files.originals import Original
from sandloop.sandbox.image.config import Config, is_root
from sandloop.sandbox.image.sources import Reference, Source, stand_ins
from sandloop.sandbox.limits import Allowance
from sandloop.sandbox.network.rules import Rules, parse_allow

_SYSTEM_FOLDERS = frozenset({"bin", "dev", "etc", "lib", "lib64", "proc", "run", "sbin", "sys"})


@dataclass(frozen=True, slots=True)
class Spec:
    """All that is known of a sandbox before it starts."""

    settings: SandboxSettings
    folders: Folders
    inputs: tuple[Input, ...]
    variables: Mapping[str, str]  # The user's own.
    protected: tuple[str, ...]  # Absolute, and none inside another.
    rules: Rules
    allowance: Allowance
    on_event: Listener
    originals: tuple[Original, ...] = ()  # One for each input, once the sandbox is being opened.
    image: Config = Config()  # Once that has been found.

    @classmethod
    def of(cls, settings: SandboxSettings, on_event: Listener = ignore) -> "Spec":
        given = settings.folders
        folders = Folders(*map(_folder, (given.working_dir, given.input_dir, given.output_dir)))
        inputs = find_inputs(settings.inputs, settings.exclude)
        _check_image(settings)
        protected = {_protected(path, folders, inputs) for path in settings.protect}
        outermost = sorted(path for path in protected if not protected & set(parents(path)))
        rules = Rules(
            settings.network, tuple(map(parse_allow, settings.allow)), settings.terms.hosts if settings.terms else None
        )
        allowance = Allowance.of(settings).within(settings.terms)
        variables = variables_of(settings)
        return cls(settings, folders, inputs, variables, tuple(outermost), rules, allowance, on_event)

    @property
    def start_dir(self) -> str:
        """Where commands and relative paths start."""
        if terms := self.settings.terms:
            return terms.workdir or self.image.workdir or "/"
        return self.folders.working_dir if self.image.workdir in ("", "/") else self.image.workdir

    @property
    def work_dir(self) -> str:
        """What a snapshot holds, and where a check runs."""
        return self.start_dir if self.settings.terms and self.start_dir != "/" else self.folders.working_dir

    @property
    def other_user(self) -> str:
        """The user that commands run as, unless that is root."""
        user = (self.settings.terms and self.settings.terms.user) or self.image.user
        return "" if is_root(user) else user

    @property
    def pinned(self) -> list[str]:
        """The folders above protected paths, outermost first. They are made mount points, which cannot be moved."""
        return sorted({parent for path in self.protected for parent in parents(path)})

    @property
    def confinement(self) -> str:
        """The first line of every process that the supervisor starts for the model."""
        return f"ulimit -u {self.allowance.processes} 2>/dev/null; {{ echo 1000 >/proc/self/oom_score_adj; }} 2>&-"

    def is_protected(self, path: str) -> bool:
        return any(within(path, protected) for protected in self.protected)


def check_settings(settings: SandboxSettings) -> None:
    """Raise `UsageError` for settings that no sandbox could start with."""
    Spec.of(settings)


def input_files(settings: SandboxSettings, *, everywhere: bool = True) -> Iterator[tuple[str, Path]]:
    """The regular input files that a sandbox would see: each one's name in the input folder, and its host path.

    Those nearest the top come first. Without `everywhere`, none comes from `.git`, `node_modules` and their kin.
    """

    def files(given: Input) -> Iterator[tuple[str, Path]]:
        entries = given.entries(everywhere=everywhere)
        return ((entry.name, given.locate(entry.name)) for entry in entries if entry.kind == "file")

    inputs = find_inputs(settings.inputs, settings.exclude)
    return heapq.merge(*map(files, inputs), key=lambda file: file[0].count("/"))


def git_problems(settings: SandboxSettings) -> list[str]:
    """A sentence for each input in which git will not work, though it is a repository."""
    return list(filter(None, map(without_git, find_inputs(settings.inputs, settings.exclude))))


def parents(path: str) -> list[str]:
    """The folders above an absolute path, less the root."""
    return [str(parent) for parent in PurePosixPath(path).parents][:-1]


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def _folder(path: str) -> str:
    normal = "/" + posixpath.normpath(path).lstrip("/")
    if not path.startswith("/") or "\0" in path or normal in ("/", "/usr") or normal.split("/")[1] in _SYSTEM_FOLDERS:
        raise UsageError(f"the sandbox cannot use the folder {path!r}; give an absolute path such as /testbed")
    return normal


def variables_of(settings: SandboxSettings) -> dict[str, str]:
    """What `--env` gives."""
    return dict(map(_variable, settings.env))


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise UsageError("--env takes NAME or NAME=VALUE, with a name of letters, digits and underscores")
    if not has_value and name not in os.environ:
        raise UsageError(f"--env {name}: that variable is not set; export it, or write --env {name}=VALUE")
    return name, value if has_value else os.environ[name]


def source_of(settings: SandboxSettings) -> Source:
    if settings.kept:
        return Source("saved", str(settings.kept))
    if settings.terms and settings.terms.image:
        return Source("name", settings.terms.image)
    return Source("host") if settings.image is None else Source.of(settings.image)


def _check_image(settings: SandboxSettings) -> None:
    source, replaced = source_of(settings), stand_ins(settings.base_image)
    if source.is_bare and settings.sandbox in ("bwrap", "gvisor") and Reference.of(source.where) not in replaced:
        name = source.where
        raise UsageError(f"--image {name} is not an unpacked root folder; write ./{name} for a path, or {name}:TAG")
    if source.kind == "folder" and settings.sandbox in ("docker", "podman"):
        raise UsageError(f"--image {settings.image} is a folder, which only --sandbox bwrap can start from")


def _protected(given: str, folders: Folders, inputs: tuple[Input, ...]) -> str:
    path = posixpath.normpath(posixpath.join(folders.working_dir, given))
    if within(folders.output_dir, path) or within(folders.working_dir, path) or path == "/":
        raise UsageError(f"{given!r} cannot be protected, as the model has to write there; name a path inside it")
    if path == folders.input_dir:
        return path
    for candidate in inputs:
        top = f"{folders.input_dir}/{candidate.name}"
        if within(path, top):
            name = path[len(top) + 1 :]
            original = candidate.path / name
            if os.path.lexists(original) and not (name and candidate.hides(name)):
                if original.resolve() != original:
                    raise UsageError(f"the protected path {given} leads through a link; protect its target")
                return path
    base = posixpath.relpath(folders.input_dir, folders.working_dir)
    known = ", ".join(f"{base}/{candidate.name}" for candidate in inputs) or "none; add one with --input"
    raise UsageError(f"the protected path {given} does not exist; it must lie in an input (these are: {known})")
