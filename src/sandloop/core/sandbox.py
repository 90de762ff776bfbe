"""The `Sandbox` protocol."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True, slots=True)
class Completed:
    """A command of the lasting shell that has ended."""

    output: str  # Both streams. If long: its head, how much was left out, and its tail.
    exit_code: int
    timed_out: bool  # Not derived from exit_code: a command may exit 124 by itself.


@dataclass(frozen=True, slots=True)
class Executed:
    """A one-shot program that has ended."""

    stdout: bytes
    stderr: bytes
    exit_code: int
    timed_out: bool


class Snapshot(Protocol):
    """The state of the working folder at one moment."""

    async def diff(self) -> str:
        """What has changed since, as a unified diff of bounded length; empty if nothing has."""
        ...

    async def restore(self) -> None:
        """Put the working folder back, in place: the shell and its processes live on."""
        ...


class Sandbox(Protocol):
    """A disposable Linux computer. Relative paths start at its working folder."""

    async def run(
        self, command: str, *, timeout: float | None = None, on_output: Callable[[str], None] | None = None
    ) -> Completed:
        """Run a command in the lasting shell. Cancelling this ends the command, and the shell goes on."""
        ...

    async def exec(
        self,
        argv: Sequence[str],
        *,
        stdin: bytes = b"",
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Executed:
        """Run a program apart from the lasting shell, whose state it neither sees nor changes."""
        ...

    async def read(self, path: str, *, limit: int | None = None) -> bytes:
        """A regular file's bytes, or the first `limit` of them. Raises the usual kinds of `OSError`."""
        ...

    async def write(self, path: str, data: bytes) -> None:
        """Write a file, making its folders and keeping its mode. Raises the usual kinds of `OSError`."""
        ...

    def fork(self) -> AbstractAsyncContextManager["Sandbox"]:
        """An independent copy with the same files and shell state, and no processes."""
        ...

    def snapshot(self) -> AbstractAsyncContextManager[Snapshot]:
        """Remember the working folder until the block ends."""
        ...


@dataclass(frozen=True, slots=True)
class Exported:
    """What has been copied out of a folder."""

    names: list[str]  # Relative, and sorted.
    failure: str | None = None  # Why some could not be written.


class Workspace(Sandbox, Protocol):
    """A sandbox as a run sees it: with the means to get results out. Asking again costs only what has changed."""

    @property
    def fingerprint(self) -> str:
        """A short digest of the packages that the sandbox starts with."""
        ...

    async def run_as_shown(self, command: str, on_output: Callable[[str], None]) -> Completed:
        """As `run`, with the output as a terminal would leave it: of a progress bar, only the last state."""
        ...

    async def news(self) -> list[str]:
        """What the limits and the gate have done to background jobs, and no command's output has said."""
        ...

    async def import_files(self, folder: str, files: Mapping[str, Path]) -> None:
        """Copy files of the host into a folder, under these names."""
        ...

    async def mirror(self, folder: str, destination: Path, draft: Path, *, verify: bool = False) -> Exported:
        """Make `destination` hold a folder's regular files. Each is written to `draft` first.

        With `verify`, copies that someone has removed are made again.
        """
        ...

    async def input_changes(self) -> list[bytes]:
        """The changes to the inputs, as the parts of a patch for `git apply`."""
        ...

    async def warn_of_gaps(self) -> None:
        """Give a notice for each thing that the copies and the patch lack."""
        ...

    async def apply_input_patch(self, patch: bytes) -> None:
        """Redo a patch that was made for these inputs, unless it is done already. A damaged one is a `ValueError`."""
        ...
