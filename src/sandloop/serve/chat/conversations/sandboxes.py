"""Keeps a conversation's sandbox running between its requests."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from sandloop.core.errors import SandloopError
from sandloop.core.events import Listener, ignore
from sandloop.core.settings import SandboxSettings
from sandloop.sandbox.box import Box
from sandloop.sandbox.spare import Spare


class Lease:
    """A sandbox that outlasts the runs which open it."""

    def __init__(self, spare: Spare) -> None:
        self.box: Box | None = None
        self._spare, self._stack = spare, AsyncExitStack()
        self._listener: Listener = ignore

    @asynccontextmanager
    async def open(self, settings: SandboxSettings, on_event: Listener) -> AsyncIterator[Box]:
        self._listener = on_event
        try:
            if self.box is None:
                self.box = await self._stack.enter_async_context(
                    self._spare.open(settings, lambda e: self._listener(e))
                )
            yield self.box
        finally:
            self._listener = ignore

    async def aclose(self) -> None:
        with suppress(SandloopError):  # Its work is in the run folder.
            await self._stack.aclose()


class Sandboxes:
    """One waits under the folder of its latest reply, and only a request that goes on from that very reply gets it."""

    def __init__(self, seconds: float, most: int) -> None:
        self._seconds, self._most = seconds, most if seconds else 0
        self._spare = Spare(seconds)
        self._idle: dict[Path, tuple[Lease, asyncio.TimerHandle]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def take(self, folder: Path | None) -> Lease:
        """The one that waits there, or else one that is yet to start."""
        if folder in self._idle:
            lease, timer = self._idle.pop(folder)
            timer.cancel()
            if lease.box and lease.box.is_sound:
                return lease
            self.close(lease)
        return Lease(self._spare)

    def keep(self, folder: Path, lease: Lease) -> None:
        if lease.box:
            self._idle[folder] = lease, asyncio.get_running_loop().call_later(self._seconds, self.end, folder)
        while len(self._idle) > self._most:
            self.end(next(iter(self._idle)))

    def end(self, folder: Path) -> None:
        self.close(self.take(folder))

    def close(self, lease: Lease) -> None:
        if lease.box:
            closing = asyncio.create_task(lease.aclose())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)

    async def aclose(self) -> None:
        for folder in list(self._idle):
            self.end(folder)
        await asyncio.gather(self._spare.aclose(), *self._closing, return_exceptions=True)
