"""What a kind of sandbox has to provide. The shell, snapshots and all the rest are built on this."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Generator
from contextlib import AbstractAsyncContextManager
from typing import IO

from sandloop.core.errors import SandboxError
from sandloop.sandbox.limits import Meter
from sandloop.sandbox.network.gate import Gate
from sandloop.sandbox.pipes import Sink, Tap
from sandloop.sandbox.plan import Plan
from sandloop.sandbox.supervisor import Supervisor
from sandloop.sandbox.tree import Entry


class UnavailableError(SandboxError):
    """One kind of sandbox cannot run on this machine."""

    def __init__(self, problem: str, cure: str) -> None:
        super().__init__(f"{problem}; {cure}")
        self.problem, self.cure = problem, cure


class Machine(ABC):
    """An isolated file system and a supervisor that runs in it."""

    meter: Meter

    def __init__(self, plan: Plan, fingerprint: str) -> None:
        self.plan = plan
        self.fingerprint = fingerprint
        self.born = time.time()
        self.gate = Gate(plan.rules, plan.on_event)
        self.supervisor = Supervisor()
        self._taps: set[Tap] = set()

    @abstractmethod
    async def execute(self, script: str, stdin: bytes | IO[bytes], stdout: Sink, stderr: Sink) -> int:
        """Run a bash script with streams of its own, and give its exit status."""

    @abstractmethod
    async def outlet(self) -> tuple[str, Tap]:
        """A new pipe: its path inside, and its reading end."""

    @abstractmethod
    def entries(self, folder: str) -> Generator[Entry, None, None]:
        """All that lies under a folder, parents first, read without the help of any program inside. Blocks."""

    @abstractmethod
    async def unpack(self, archive: IO[bytes]) -> None:
        """Unpack a tar file at the root."""

    @abstractmethod
    def fork(self) -> AbstractAsyncContextManager["Machine"]:
        """A machine with a copy of this one's files."""

    async def ready(self) -> None:  # noqa: B027 (most machines always are)
        """Wait until a command can run."""

    def tap(self, fd: int, sink: Sink | None = None) -> Tap:
        """Read a pipe until its last writer, or the machine, is gone."""
        tap = Tap(fd, sink)
        self._taps.add(tap)
        tap.ended.add_done_callback(lambda _: self._taps.discard(tap))
        return tap

    async def disconnect(self) -> None:
        self.supervisor.close()
        for tap in self._taps:
            tap.close()
        await self.gate.close()


async def finish(job: Awaitable[None]) -> None:
    """Wait for what must not be left half done, even if the caller is cancelled meanwhile."""
    work = asyncio.ensure_future(job)
    try:
        await asyncio.shield(work)
    except asyncio.CancelledError:
        await asyncio.gather(asyncio.shield(work), return_exceptions=True)
        raise
