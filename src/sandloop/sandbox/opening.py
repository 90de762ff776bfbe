"""Chooses a kind of sandbox and starts one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from sandloop.core.errors import SandboxError
from sandloop.core.events import Listener, Notice, ignore
from sandloop.core.sandbox import Workspace
from sandloop.core.settings import SandboxSettings
from sandloop.sandbox.box import Box, listing
from sandloop.sandbox.bwrap import backend as bwrap
from sandloop.sandbox.plan import Plan


@asynccontextmanager
async def open_sandbox(settings: SandboxSettings, on_event: Listener = ignore) -> AsyncIterator[Workspace]:
    """A sandbox that lasts until the block ends. If none can start, nothing runs."""
    plan = Plan.of(settings, on_event)
    async with AsyncExitStack() as stack:
        try:
            await bwrap.check()
            if plan.inputs and (hidden := await asyncio.to_thread(_hidden, plan)):
                on_event(Notice(f"Left out of the inputs: {listing(hidden)}"))
            machine = await stack.enter_async_context(bwrap.start(plan))
        except OSError as error:
            raise SandboxError(f"the sandbox could not be set up ({error}); run `sandloop doctor`") from error
        yield Box(machine)


def _hidden(plan: Plan) -> list[str]:
    return [f"{given.name}/{name}" for given in plan.inputs for name in given.hidden]
