"""Chooses a kind of sandbox and starts one."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from sandloop.core.errors import SandboxError
from sandloop.core.events import Listener, Notice, ignore
from sandloop.core.settings import SandboxSettings
from sandloop.sandbox.backends.bwrap import backend as bwrap
from sandloop.sandbox.backends.bwrap import cgroups, program
from sandloop.sandbox.backends.bwrap.machine import BwrapMachine
from sandloop.sandbox.backends.containers import backend as containers
from sandloop.sandbox.backends.containers import engine
from sandloop.sandbox.backends.containers.engine import KINDS, Engine
from sandloop.sandbox.backends.gvisor import program as gvisor
from sandloop.sandbox.backends.gvisor.machine import GvisorMachine
from sandloop.sandbox.backends.machine import UnavailableError
from sandloop.sandbox.box import Box
from sandloop.sandbox.files.originals import originals_of
from sandloop.sandbox.image import cache
from sandloop.sandbox.image.saved import Saved
from sandloop.sandbox.image.sources import Reference, stand_ins
from sandloop.sandbox.spec import Spec, source_of
from sandloop.sandbox.workspace import announce

_log = logging.getLogger(__name__)


@asynccontextmanager
async def open_sandbox(settings: SandboxSettings, on_event: Listener = ignore) -> AsyncIterator[Box]:
    """A sandbox that lasts until the block ends. If none can start, nothing runs."""
    spec = Spec.of(settings, on_event)
    async with AsyncExitStack() as stack:
        try:
            kind = await choose(settings)
            await cache.clear_abandoned(release)
            await announce(spec.inputs, on_event)
            spec = replace(spec, originals=await stack.enter_async_context(originals_of(spec.inputs)))
            machine = GvisorMachine if kind == "gvisor" else BwrapMachine
            starting = containers.start(Engine(kind), spec) if kind in KINDS else bwrap.start(spec, machine)
            box = Box(await stack.enter_async_context(starting))
            stack.push_async_callback(box.aclose)
            await box.begin()
            for port in settings.publish:
                on_event(Notice(f"Port {port} of the sandbox is at {await box.publish(port)}"))
        except OSError as error:
            raise SandboxError(f"the sandbox could not be set up ({error}); run `sandloop doctor`") from error
        _log.debug("a %s sandbox has started, with the packages %s", kind, box.fingerprint)
        yield box


def release(folder: Path) -> None:
    """Free what the folder of a killed sandbox stands for."""
    engine.release(folder)
    cgroups.release(folder)


async def check(kind: str) -> str:
    """Describe a kind of sandbox that works here, or raise `UnavailableError`."""
    return await {"bwrap": bwrap.check, "gvisor": gvisor.check}.get(kind, Engine(kind).check)()


async def lack_of_users(settings: SandboxSettings) -> str:
    """Why root would be the only user here, with the cure. Empty if there are others."""
    if await choose(settings) in KINDS:
        return ""
    users = (await program.find()).users
    return "" if users.first else f"{users.lack}; {users.cure}"


async def choose(settings: SandboxSettings) -> str:
    source = source_of(settings)
    kinds: tuple[str, ...] = ("bwrap", *KINDS)
    if settings.sandbox != "auto":
        kinds = (settings.sandbox,)
    elif source.kind == "folder" or (source.kind == "saved" and Saved.read(Path(source.where)).base):
        kinds = ("bwrap",)
    elif source.kind == "name" and Reference.of(source.where) not in stand_ins(settings.base_image):
        kinds = KINDS if source.is_bare else (*KINDS, "bwrap")  # An engine may hold images that no registry has.
    failures = []
    for kind in kinds:
        try:
            await check(kind)
        except UnavailableError as failure:
            failures.append(failure)
        else:
            return kind
    problems = ", and ".join(failure.problem for failure in failures)
    cures = "; or ".join(failure.cure for failure in failures)
    raise SandboxError(f"no sandbox can start: {problems}. To mend that, {cures}")
