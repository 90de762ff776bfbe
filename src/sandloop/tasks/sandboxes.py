"""Opens the sandboxes of episodes, each with its task's image, files and setup."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Hashable
from contextlib import AsyncExitStack, asynccontextmanager

from sandloop.core.errors import UsageError
from sandloop.core.events import Listener
from sandloop.core.settings import SandboxSettings
from sandloop.sandbox import open_sandbox
from sandloop.sandbox.box import Box
from sandloop.sandbox.opening import choose
from sandloop.tasks.harbor.trial import Trial
from sandloop.tasks.job import Job
from sandloop.tasks.verifying import TaskError, set_up


class Sandboxes:
    """What episodes of one task share is done by the first of them, and so is its failure.

    With `forks`, a row is set up once, and its episodes start from copies. Close it then, when they have ended.
    """

    def __init__(self, *, forks: bool = False) -> None:
        self._forks = forks
        self._turns: defaultdict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._firsts: dict[Hashable, Box | TaskError | None] = {}  # None: there is nothing to copy.
        self._originals = AsyncExitStack()

    async def aclose(self) -> None:
        await self._originals.aclose()

    @asynccontextmanager
    async def for_trial(self, trial: Trial, settings: SandboxSettings, on_event: Listener) -> AsyncIterator[Box]:
        async with AsyncExitStack() as stack:
            box = None
            async with self._first_of(trial.task.digest) as is_first:
                if is_first:  # It builds the image.
                    box = await stack.enter_async_context(_started(trial, settings, on_event))
            box = box or await stack.enter_async_context(_started(trial, settings, on_event))
            await trial.get_ready(box)
            yield box

    @asynccontextmanager
    async def for_row(self, job: Job, settings: SandboxSettings, on_event: Listener) -> AsyncIterator[Box]:
        async with AsyncExitStack() as stack:
            box, key = None, self._forks and job.setup_command and (job.text, job.setup_command, *job.files.items())
            if key:
                async with self._first_of(key) as is_first:
                    if is_first:
                        box = await stack.enter_async_context(_prepared(job, settings, on_event))
                        if await box.forks_whole():  # Else each episode has to be set up.
                            await self._originals.enter_async_context(stack.pop_all())
                            self._firsts[key] = box
            if isinstance(original := self._firsts.get(key), Box):
                box = await stack.enter_async_context(original.fork(on_event))
            yield box or await stack.enter_async_context(_prepared(job, settings, on_event))

    @asynccontextmanager
    async def _first_of(self, key: Hashable) -> AsyncIterator[bool]:
        async with self._turns[key]:
            if isinstance(failure := self._firsts.get(key), TaskError):
                raise TaskError(str(failure))
            try:
                yield key not in self._firsts
            except TaskError as error:
                self._firsts[key] = TaskError(str(error))
                raise
            self._firsts.setdefault(key, None)


async def try_sandbox(settings: SandboxSettings, on_event: Listener) -> str | None:
    """Raise `SandboxError` if no episode could have one. Gives its fingerprint, unless each task has its own image."""
    if settings.terms:
        await choose(settings)
        return None
    async with open_sandbox(settings, on_event) as box:
        return box.fingerprint


@asynccontextmanager
async def _prepared(job: Job, settings: SandboxSettings, on_event: Listener) -> AsyncIterator[Box]:
    async with open_sandbox(settings, on_event) as box:
        await box.write_inputs(job.files)
        if job.setup_command:
            await set_up(box, job.setup_command)
        yield box


@asynccontextmanager
async def _started(trial: Trial, settings: SandboxSettings, on_event: Listener) -> AsyncIterator[Box]:
    """A task whose image is at fault fails alone, and does not stop the others."""
    seconds = trial.task.config.environment.build_timeout_sec
    async with AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(seconds):
                box = await stack.enter_async_context(open_sandbox(trial.at_the_start(settings), on_event))
        except TimeoutError:
            raise TaskError(f"the task's image was not built in {seconds:g} s (build_timeout_sec)") from None
        except UsageError as error:
            raise TaskError(f"the task's image cannot be used: {error}") from None
        yield box
