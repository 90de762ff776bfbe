"""A sandbox as its callers see it, the same on every kind of machine."""

import asyncio
import errno
import io
import os
import posixpath
import signal
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    aclosing,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from dataclasses import replace
from functools import partial
from pathlib import Path

from sandloop.core.concurrency.waiting import finish
from sandloop.core.errors import SandboxError, UsageError
from sandloop.core.events import Listener
from sandloop.core.sandbox import Completed, Executed, Snapshot
from sandloop.core.settings import full_path
from sandloop.core.text.screen import Screen
from sandloop.sandbox.backends.machine import Machine
from sandloop.sandbox.files import tree
from sandloop.sandbox.files.snapshot import snapshot
from sandloop.sandbox.files.tree import Entry
from sandloop.sandbox.image.config import is_root
from sandloop.sandbox.image.saved import IGNORED, WHOLE, drafting
from sandloop.sandbox.image.startup import start_up
from sandloop.sandbox.shell.hints import hints
from sandloop.sandbox.shell.lasting import TIMED_OUT, Shell
from sandloop.sandbox.shell.pipes import Sink, Transcript
from sandloop.sandbox.shell.supervisor import PATIENCE, RUNTIME_DIR, quote
from sandloop.sandbox.spec import source_of
from sandloop.sandbox.workspace import Workspace

EXEC_LIMIT = 2**27  # Bytes of each stream of `exec`; a program that writes more is killed.
READ_LIMIT = 2**30

ERROR_CODES = {os.strerror(code): code for code in errno.errorcode}
_REGULAR_ONLY = """
export LC_ALL=C
[[ -d $path ]] && echo ': Is a directory' >&2 && exit 1
[[ -e $path && ! -f $path ]] && echo ': Not a regular file' >&2 && exit 1
"""


class NoUsersError(UsageError):
    """Another user was asked for, and there is only root."""


class Box(Workspace):
    """One of sandloop's own."""

    def __init__(self, machine: Machine, state: bytes = b"") -> None:
        super().__init__(machine)
        self._machine = machine
        self._spec = machine.spec
        self._shell = Shell(machine, state)

    @property
    def fingerprint(self) -> str:
        """A short digest of the packages that the sandbox starts with."""
        return self._machine.fingerprint

    @property
    def is_sound(self) -> bool:
        """Whether it is still running, and has its files."""
        return not self._machine.supervisor.reports.ended.done() and self._machine.scratch.exists()

    async def run(
        self, command: str, *, timeout: float | None = None, on_output: Callable[[str], None] | None = None
    ) -> Completed:
        return await self._run(command, self._seconds(timeout), Transcript(on_output))

    async def run_as_shown(
        self, command: str, on_output: Callable[[str], None], timeout: float | None = None
    ) -> Completed:
        return await self._run(command, self._seconds(timeout), Transcript(on_output, screen=Screen()))

    async def news(self) -> list[str]:
        meter = self._machine.meter
        return [
            *(f"in the background, {meter.allowance.explain(b)}" for b in meter.take()),
            *self._machine.gate.refusals(),
        ]

    async def _run(self, command: str, timeout: float, transcript: Transcript) -> Completed:
        await self._machine.ready()
        could_write, earlier = not self._machine.meter.full, await self.news()
        with self._metered():
            status, timed_out = await self._shell.run(command, timeout, transcript)
        status, notes = await self._verdict(status, could_write=could_write)
        for note in (*earlier, *notes, *hints(transcript.text(), self._spec)):
            transcript.note(note)
        return Completed(transcript.text(), status, timed_out)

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
        await self._machine.ready()
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        words = [*self._as(user), *(["env", "--", *variables] if variables else []), *argv]
        script = f"cd -- {quote(self._absolute(cwd or '.'))} || exit 126\nexec -- {' '.join(map(quote, words))}"
        done = await self._execute(script, stdin, self._seconds(timeout), EXEC_LIMIT)
        # What a program that succeeded may have met is as likely a background job's, and is kept for the next command.
        status, notes = await self._verdict(done.exit_code, keep=not done.exit_code)
        stderr = done.stderr + "".join(f"[sandbox: {note}]\n" for note in notes).encode()
        return Executed(done.stdout, stderr, status, done.timed_out)

    async def read(self, path: str, *, limit: int | None = None, user: str | int | None = None) -> bytes:
        count = READ_LIMIT + 1 if limit is None else min(limit, READ_LIMIT + 1)
        if path == f"{self._spec.folders.output_dir}/answer.txt" and not self._as(user):  # Every run ends with that.
            await self._machine.ready()
            if (answer := self._machine.peek(self._spec.folders.output_dir, "answer.txt")) is not None:
                return answer[:count]
        data = await self._access(path, f'{self._heeding("?r*")}exec head -c {count} <"$path"', user)
        if len(data) > READ_LIMIT:
            raise OSError(errno.EFBIG, "File too large to read at once", path)
        return data

    async def write(self, path: str, data: bytes, *, user: str | int | None = None) -> None:
        if len(data) + self._machine.meter.disk_used > self._spec.allowance.disk:
            raise OSError(errno.ENOSPC, self._spec.allowance.explain("disk"), path)
        script = '[[ -e ${path%/*}/ ]] || mkdir -p -- "${path%/*}" || exit\nexec cat >"$path"'
        await self._access(path, self._heeding("??w*") + script, user, data)
        await self._machine.meter.settle(failed=False)

    async def write_inputs(self, files: Mapping[str, bytes]) -> None:
        """Into an empty folder, one program writes them all. If that fails, one by one names the cause."""
        folder, size = self._spec.folders.input_dir, sum(map(len, files.values())) + self._machine.meter.disk_used
        is_plain = len(files) > 1 and size <= self._spec.allowance.disk and not self._spec.other_user
        if is_plain and self.glance(folder, "") == {}:
            now, archive = time.time(), io.BytesIO()
            entries = (Entry(n, "file", 0o644, len(data), now, partial(io.BytesIO, data)) for n, data in files.items())
            tree.pack(tree.under(folder, entries), archive)
            archive.seek(0)
            with suppress(SandboxError):
                await self._machine.unpack(archive)
                return await self._machine.meter.settle(failed=False)
        return await super().write_inputs(files)

    @asynccontextmanager
    async def fork(self, on_event: Listener | None = None) -> AsyncIterator["Box"]:
        async with self._machine.fork() as twin:
            twin.gate.rules = self._machine.gate.rules
            if on_event:
                twin.spec, twin.gate.on_event = replace(twin.spec, on_event=on_event), on_event
            async with aclosing(Box(twin, self._shell.state)) as box:
                box.commits.known, box.remarks = dict(self.commits.known), list(self.remarks)
                yield box

    async def forks_whole(self) -> bool:
        """Whether it has nothing that a fork would lack: no process that was left running, and no shared memory."""
        return not (await self._machine.supervisor.ask("look {tag}")).number(0)

    def reach_only(self, hosts: tuple[str, ...] | None) -> None:
        """From now on, of the hosts that the options allow. None is all of those."""
        self._machine.gate.rules = replace(self._machine.gate.rules, only=hosts)

    async def upload(self, source: Path, target: str, *, runnable: bool = False) -> None:
        """Copy a file, or the contents of a folder, from the host. Links stay links, and all belongs to root."""

        def entries() -> Iterator[Entry]:
            top = source.resolve()
            for path in [top, *sorted(top.rglob("*"))]:
                entry = Entry.of(f"{target}/{path.relative_to(top)}".removesuffix("/.").lstrip("/"), path)
                if entry.name and not (path == top and entry.kind == "folder" and exists):
                    yield replace(entry, mode=entry.mode | 0o755) if runnable else entry

        target = posixpath.normpath(self._absolute(target))
        exists = not (await self.exec(["test", "-d", target], cwd="/", user="root")).exit_code
        if exists and not source.is_dir():
            target = f"{target}/{source.name}"
        with tempfile.TemporaryFile() as archive:
            await finish(asyncio.to_thread(tree.pack, entries(), archive))
            archive.seek(0)
            await self._machine.unpack(archive)
        await self._machine.meter.settle(failed=False)

    def snapshot(self) -> AbstractAsyncContextManager[Snapshot]:
        return snapshot(self._machine)

    async def begin(self) -> None:
        self.remarks += await start_up(self._machine)
        await super().begin()

    async def save(self, folder: str | os.PathLike[str]) -> None:
        with self._drafting(full_path(folder)) as draft:
            (await self._machine.save(draft, with_inputs=True)).write()

    async def keep(self, folder: Path) -> None:
        """Save it for a run that goes on. That brings the inputs itself, all but the folders that git ignores."""
        inputs, machine = self.spec.folders.input_dir, self._machine

        def ignored() -> Iterator[Entry]:
            for name in self.changes.added_and_ignored():
                yield from tree.under(inputs, machine.pick(inputs, [name]))
                yield from tree.under(f"{inputs}/{name}", machine.entries(f"{inputs}/{name}"))

        with self._drafting(folder) as draft:
            (await machine.save(draft, with_inputs=False)).write()
            with (draft / IGNORED).open("wb") as archive:
                await finish(asyncio.to_thread(tree.pack, ignored(), archive, machine.owner))

    async def put_back_ignored(self, folder: Path) -> None:
        with suppress(FileNotFoundError), (folder / IGNORED).open("rb") as archive:
            await self._machine.unpack(archive)

    def _drafting(self, folder: Path) -> AbstractContextManager[Path]:
        source = source_of(self._spec.settings)
        if source.kind == "saved" and (folder / WHOLE).exists() and folder.samefile(source.where):
            raise UsageError(f"this sandbox stands on {folder}; save it in another folder")
        return drafting(folder)

    async def publish(self, port: int) -> str:
        await self._machine.ready()
        return self._machine.ports.publish(port)

    def _as(self, user: str | int | None) -> list[str]:
        """The words before a program that is to run as a user."""
        user = self._spec.other_user if user is None else user
        if is_root(user):
            return []
        if lack := self._machine.lacks_users:
            raise NoUsersError(f"root is this sandbox's only user, so it cannot act as {user}: {lack}")
        return [f"{RUNTIME_DIR}/become", str(user)]

    def _heeding(self, modes: str) -> str:
        """A line that refuses root a file of its own whose mode, as `ls` shows it, does not fit the pattern."""
        refusal = "echo ': Permission denied' >&2 && exit 1"
        return f'[[ -O $path && $(stat -Lc %A -- "$path") != {modes} ]] && {refusal}\n' * self._machine.heeds_modes

    def _seconds(self, timeout: float | None) -> float:
        return self._spec.settings.timeout if timeout is None else timeout

    @contextmanager
    def _metered(self) -> Iterator[None]:
        self._machine.meter.commands += 1
        try:
            yield
        finally:
            self._machine.meter.commands -= 1

    async def _verdict(self, status: int, *, could_write: bool = True, keep: bool = False) -> tuple[int, list[str]]:
        """The status to report, and what the model should know of limits and refusals."""
        meter = self._machine.meter
        if status == 128 + signal.SIGXFSZ and could_write:
            meter.breach("disk")
        await meter.settle(failed=status != 0)
        breaches = meter.take(keep=keep and not meter.full)
        if meter.full and "disk" in breaches:
            status = status or 1
        elif meter.full:
            breaches.append("disk")
        notes = [*map(meter.allowance.explain, breaches), *self._machine.gate.refusals(keep=keep)]
        if status and not could_write and not meter.full:
            notes.append("the disk was full (--disk) when this command began, so it could not write; now there is room")
        return status, notes

    async def _access(self, path: str, script: str, user: str | int | None, data: bytes = b"") -> bytes:
        """Run a script on a file from inside, where a link can lead nowhere else."""
        if "\0" in path:
            raise OSError(errno.EINVAL, "A path cannot hold a NUL character", path)
        await self._machine.ready()
        script = f"path={quote(self._absolute(path))}{_REGULAR_ONLY}{script}"
        if becoming := self._as(user):
            script = f"exec -- {' '.join(map(quote, [*becoming, 'bash', '-c', script]))}"
        done = await self._execute(script, data, PATIENCE, READ_LIMIT + 1)
        if done.exit_code:
            reason = done.stderr.decode(errors="replace").strip().rpartition(": ")[2] or "Input/output error"
            code = errno.ETIMEDOUT if done.timed_out else ERROR_CODES.get(reason, errno.EINVAL)
            raise OSError(code, "; ".join([reason, *hints(reason, self._spec)]), path)
        return done.stdout

    async def _execute(self, script: str, stdin: bytes, timeout: float, limit: int) -> Executed:
        supervisor = self._machine.supervisor
        tag, stdout, stderr = supervisor.tag(), bytearray(), bytearray()

        def into(buffer: bytearray) -> Sink:
            def keep(data: bytes) -> None:
                if len(buffer) + len(data) > limit:
                    supervisor.send(f"stop {tag}")
                buffer.extend(data[: limit - len(buffer)])

            return keep

        async def stop() -> None:
            for _ in range(50):  # It may not have started yet.
                await supervisor.ask(f"stop {tag}; report {{tag}} stopped")
                if (await asyncio.wait([running], timeout=0.2))[0]:
                    return
            running.cancel()

        script = f"ulimit -m {tag}; {self._spec.confinement}\n{script}"
        running = asyncio.ensure_future(self._machine.execute(script, stdin, into(stdout), into(stderr)))
        with self._metered():
            try:
                await asyncio.wait([running], timeout=timeout)
            finally:
                if timed_out := not running.done():
                    await finish(stop())
        return Executed(bytes(stdout), bytes(stderr), TIMED_OUT if timed_out else running.result(), timed_out)
