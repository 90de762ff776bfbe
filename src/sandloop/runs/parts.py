"""Checks and opens the parts of a run. Settings say how to make only those that were not given."""

import posixpath
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

from sandloop.agent.schema import Typed
from sandloop.agent.tools.joined import Joined
from sandloop.agent.tools.sandbox import SandboxTools
from sandloop.core.errors import UsageError
from sandloop.core.events import Listener
from sandloop.core.toolbox import BUILT_IN, Toolbox
from sandloop.governor.policy import Policy
from sandloop.runs.governing import protected
from sandloop.runs.options.settings import RunSettings
from sandloop.runs.start import Start
from sandloop.sandbox import open_sandbox
from sandloop.sandbox.backends.own import adopted, folders_of
from sandloop.sandbox.workspace import Workspace


def check_given_sandbox(settings: RunSettings, policy: Policy) -> None:
    """Refuse the rules that a sandbox of the user's cannot hold."""
    if settings.box is None:
        return
    if policy.protect:
        raise UsageError(f"`protect` in {policy.source} holds only from a sandbox's start; leave sandbox= out")
    if any("changes" in judge.watch for judge in policy.judges) and not hasattr(settings.box, "snapshot"):
        raise UsageError(
            f"a judge in {policy.source} watches changes, which needs a sandbox with `snapshot`; "
            f"add that to {type(settings.box).__name__}, or give the judge `watch: [text, calls]`"
        )


async def with_its_folders(settings: RunSettings) -> RunSettings:
    """A sandbox that the user has written has a working folder of its own, unless a prompt file names others."""
    prompt = settings.chosen_prompt
    if settings.box is None or isinstance(settings.box, Workspace) or prompt.folders != settings.sandbox.folders:
        return settings
    folders = await folders_of(settings.box)
    return settings if folders == prompt.folders else replace(settings, prompt=replace(prompt, folders=folders))


async def open_workspace(
    settings: RunSettings, policy: Policy, stack: AsyncExitStack, on_event: Listener, start: Start
) -> Workspace:
    sandbox, box = settings.placed_sandbox, settings.box
    workspace: Workspace
    if box is None:
        opening = start.opening or open_sandbox
        workspace = await stack.enter_async_context(opening(protected(policy, sandbox), on_event))
    else:
        workspace = (
            box if isinstance(box, Workspace) else await stack.enter_async_context(adopted(box, sandbox, on_event))
        )
        await workspace.add_inputs(sandbox.inputs, sandbox.exclude, on_event)
    if not start.opening:
        await workspace.write_inputs(start.files)
    return workspace


def sandbox_tools(settings: RunSettings, box: Workspace) -> Toolbox:
    return SandboxTools(box, settings.placed_sandbox, settings.check, settings.edition)


async def open_outside(settings: RunSettings, stack: AsyncExitStack, on_event: Listener) -> list[Toolbox]:
    """The user's functions, and the MCP servers' tools."""
    timeout = settings.sandbox.timeout
    toolboxes: list[Toolbox] = []
    if settings.tools:
        from sandloop.agent.tools.functions import FunctionTools

        toolboxes.append(FunctionTools(settings.tools, timeout))
    if settings.mcp:
        from sandloop.agent.tools.mcp.client import open_servers

        taken = {*BUILT_IN, *(function.tool.name for function in settings.tools or ())}
        toolboxes.append(await stack.enter_async_context(open_servers(settings.mcp, taken, timeout, on_event)))
    return toolboxes


def joined(settings: RunSettings, inside: Toolbox | None, outside: Sequence[Toolbox]) -> Toolbox:
    toolbox = Joined([inside, *outside] if inside else outside)
    return Typed(toolbox, settings.schema) if settings.schema else toolbox


def protected_inputs(settings: RunSettings, policy: Policy) -> tuple[str, ...]:
    """The protected paths, named from the input folder."""
    folders = settings.chosen_prompt.folders
    return tuple(
        posixpath.relpath(posixpath.join(folders.working_dir, path), folders.input_dir) for path in policy.protect
    )
