"""Keeps one sandbox started ahead, for a server whose next request should not wait for one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from sandloop.core.concurrency.waiting import finish
from sandloop.core.errors import SandloopError
from sandloop.core.events import Event, Listener, ignore
from sandloop.core.settings import SandboxSettings
from sandloop.sandbox.box import Box
from sandloop.sandbox.opening import open_sandbox

LIFETIME = 60  # Seconds. An older one might stand on an image, or a host, that has changed since.
_BREATH = 0.02  # Seconds in which the sandbox that was just given out has the processors to itself.


class _Waiting:
    """A sandbox that nobody has used. What it has to say is kept for whoever takes it."""

    def __init__(self, settings: SandboxSettings) -> None:
        self.settings, self.stack = settings, AsyncExitStack()
        self._events: list[Event] = []
        self._listener: Listener = self._events.append

    async def start(self) -> None:
        self.box = await self.stack.enter_async_context(open_sandbox(self.settings, lambda e: self._listener(e)))

    def hand_to(self, on_event: Listener) -> Box:
        self._listener = on_event
        for event in self._events:
            on_event(event)
        return self.box


class Spare:
    """It starts another like the one that was asked for last. No sandbox is ever given out twice."""

    def __init__(self, seconds: float = LIFETIME) -> None:
        self._seconds = seconds
        self._ready: _Waiting | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._taken = asyncio.Event()

    @asynccontextmanager
    async def open(self, settings: SandboxSettings, on_event: Listener = ignore) -> AsyncIterator[Box]:
        """As `open_sandbox`."""
        async with AsyncExitStack() as stack:
            if (ready := self._ready) and ready.settings == settings and ready.box.is_sound:
                self._ready = self._keeper = None
                self._taken.set()
                await stack.enter_async_context(ready.stack.pop_all())
                box = ready.hand_to(on_event)
            else:
                box = await stack.enter_async_context(open_sandbox(settings, on_event))
            # Inputs have to be as they are when the request comes, and a port can be published only once.
            if not (settings.inputs or settings.publish) and (self._keeper is None or self._keeper.done()):
                self._taken = asyncio.Event()
                self._keeper = asyncio.create_task(self._keep(_Waiting(settings), self._taken))
            yield box

    async def _keep(self, waiting: _Waiting, taken: asyncio.Event) -> None:
        try:
            with suppress(SandloopError, TimeoutError):  # A failure comes again when a request can be told of it.
                await asyncio.sleep(_BREATH)
                await waiting.start()
                self._ready = waiting
                async with asyncio.timeout(min(self._seconds, LIFETIME)):
                    await taken.wait()
        finally:
            if self._ready is waiting:
                self._ready = None
            await finish(waiting.stack.aclose())

    async def aclose(self) -> None:
        if self._keeper:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
