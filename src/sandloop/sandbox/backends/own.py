"""A `BasicSandbox` that the user has written. All that a run needs is built from its four methods."""

import asyncio
import inspect
import io
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from shlex import quote
from typing import IO, Any, TypeVar

from sandloop.core.concurrency.blocking import wait_in
from sandloop.core.errors import SandboxError, SandloopError, UsageError
from sandloop.core.events import Listener
from sandloop.core.sandbox import BasicSandbox, Completed, Executed, FullSandbox, Snapshot
from sandloop.core.settings import Folders, SandboxSettings
from sandloop.core.text.screen import shown
from sandloop.sandbox.files import listing
from sandloop.sandbox.files.access import FileAccess
from sandloop.sandbox.files.survey import Survey
from sandloop.sandbox.files.tree import Entry
from sandloop.sandbox.image.cache import Scratch
from sandloop.sandbox.shell.pipes import Sink, bounded
from sandloop.sandbox.spec import Spec
from sandloop.sandbox.workspace import Workspace

T = TypeVar("T")

METHODS = ("run", "exec", "read", "write")
_SECONDS = 600  # For moving files.
_DESCRIBE = """xargs -0r sh -c 'find "$@" -maxdepth 0 -printf "%y %m %s\\0%p\\0%l\\0"' sh"""


class OwnBox(Workspace):
    def __init__(self, box: BasicSandbox, spec: Spec, scratch: Path) -> None:
        self._box = box
        super().__init__(_Files(self, spec, scratch))

    async def run(
        self, command: str, *, timeout: float | None = None, on_output: Callable[[str], None] | None = None
    ) -> Completed:
        return await _asked(self._box.run(command, timeout=timeout or self.spec.settings.timeout, on_output=on_output))

    async def run_as_shown(
        self, command: str, on_output: Callable[[str], None], timeout: float | None = None
    ) -> Completed:
        done = await self.run(command, timeout=timeout, on_output=on_output)
        return replace(done, output=bounded(shown(done.output)))

    async def exec(
        self,
        argv: Sequence[str],
        *,
        stdin: bytes = b"",
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        user: str | int | None = None,
    ) -> Executed:
        cwd, timeout = self._absolute(cwd or "."), timeout or self.spec.settings.timeout
        method: Callable[..., Awaitable[Executed]] = self._as("exec", user)
        return await _asked(method(argv, stdin=stdin, cwd=cwd, env=env, timeout=timeout))

    async def read(self, path: str, *, limit: int | None = None, user: str | int | None = None) -> bytes:
        method: Callable[..., Awaitable[bytes]] = self._as("read", user)
        return await _asked(method(self._absolute(path), limit=limit), OSError)

    async def write(self, path: str, data: bytes, *, user: str | int | None = None) -> None:
        await _asked(self._as("write", user)(self._absolute(path), data), OSError)

    async def publish(self, port: int) -> str:
        return str(await _asked(self._further("publish", port)))

    async def save(self, folder: str | os.PathLike[str]) -> None:
        await _asked(self._further("save", folder))

    def fork(self) -> AbstractAsyncContextManager[FullSandbox]:
        return self._further("fork")  # type: ignore[no-any-return]

    def snapshot(self) -> AbstractAsyncContextManager[Snapshot]:
        return self._further("snapshot")  # type: ignore[no-any-return]

    def _further(self, ability: str, *arguments: object) -> Any:
        if not hasattr(self._box, ability):
            raise UsageError(f"this needs a sandbox with `{ability}`, which {type(self._box).__name__} lacks")
        return getattr(self._box, ability)(*arguments)

    def _as(self, method: str, user: str | int | None) -> Callable[..., Awaitable[Any]]:
        function: Callable[..., Awaitable[Any]] = getattr(self._box, method)
        if user is not None and "user" not in inspect.signature(function).parameters:
            raise UsageError(
                f"this needs a sandbox whose `{method}` takes `user`, and {type(self._box).__name__}'s does not"
            )
        return function if user is None else partial(function, user=user)


async def _asked(work: Awaitable[T], *expected: type[Exception]) -> T:
    if not inspect.isawaitable(work):
        raise SandboxError("the methods of your sandbox must be async; write each with `async def`")
    try:
        return await work
    except Exception as error:
        if isinstance(error, (SandloopError, *expected)):
            raise
        raise SandboxError(f"your sandbox raised {type(error).__name__}: {error}") from error


class _Files(FileAccess):
    """Reads the files with the help of programs inside."""

    def __init__(self, box: OwnBox, spec: Spec, scratch: Path) -> None:
        super().__init__(spec, scratch)
        self._box = box

    async def execute(self, script: str, stdin: bytes | IO[bytes], stdout: Sink, stderr: Sink) -> int:
        data = stdin if isinstance(stdin, bytes) else await asyncio.to_thread(stdin.read)
        done = await self._box.exec(["bash", "-c", script], stdin=data, timeout=_SECONDS)
        stdout(done.stdout)
        stderr(done.stderr)
        return done.exit_code

    async def unpack(self, archive: IO[bytes]) -> None:
        said = bytearray()
        if await self.execute("exec tar -xpf - --no-same-owner -C /", archive, said.extend, said.extend):
            raise SandboxError(f"files could not be put into the sandbox: {said.decode(errors='replace').strip()}")

    async def survey(self, folder: str, skip: Collection[str], skip_anywhere: Collection[str] = ()) -> Survey:
        began, script = time.time(), listing.script(folder, skip, skip_anywhere)
        done = await self._box.exec(["bash"], stdin=script.encode(errors="surrogateescape"), timeout=_SECONDS)
        if not (survey := listing.read(done.stdout, began)):
            raise SandboxError(f"{folder} cannot be listed; your sandbox needs GNU find, and `exec` its whole output")
        return survey

    def pick(self, folder: str, names: Iterable[str]) -> Generator[Entry, None, None]:
        paths = {os.fsencode(f"{folder}/{name}"): name for name in sorted(names)}
        if not paths:
            return
        asking = self._box.exec(["sh", "-c", _DESCRIBE], stdin=b"\0".join(paths), timeout=_SECONDS)
        fields = iter(wait_in(self._box.loop, asking).stdout.split(b"\0"))
        for facts, path, target in zip(fields, fields, fields, strict=False):
            if (found := listing.FACTS.fullmatch(facts)) and path in paths:
                kind, size = listing.KINDS.get(found[1].decode(), "other"), int(found[3])
                opener = partial(self._open, os.fsdecode(path), size)
                size *= kind == "file"
                yield Entry(paths.pop(path), kind, int(found[2], 8), size, 0, opener, os.fsdecode(target))

    def _open(self, path: str, size: int) -> IO[bytes]:
        return io.BytesIO(wait_in(self._box.loop, self._box.read(path, limit=size)))


async def folders_of(box: BasicSandbox) -> Folders:
    """The usual ones, under the sandbox's own working folder."""
    done = await _asked(box.exec(["pwd"]))
    working = done.stdout.decode(errors="replace").strip()
    if done.exit_code or not working.startswith("/"):
        raise SandboxError(f"`pwd` in your sandbox gave {done}; `exec` must run it, and return what it prints")
    return Folders() if working == "/" else Folders(working, f"{working}/input", f"{working}/output")


@asynccontextmanager
async def adopted(box: BasicSandbox, settings: SandboxSettings, on_event: Listener) -> AsyncIterator[Workspace]:
    """It has no inputs yet. The user's sandbox stays open when the block ends."""
    folders, scratch = settings.folders, Scratch("own")
    try:
        made = await _asked(box.exec(["mkdir", "-p", folders.working_dir, folders.input_dir, folders.output_dir]))
        if made.exit_code:
            raise SandboxError(f"your sandbox cannot hold the folders: {made.stderr.decode(errors='replace').strip()}")
        async with aclosing(OwnBox(box, Spec.of(replace(settings, inputs=()), on_event), scratch.path)) as workspace:
            await workspace.run(f"cd {quote(workspace.spec.start_dir)}")
            yield workspace
    finally:
        await scratch.discard()
