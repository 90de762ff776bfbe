"""The shell and the editor of one lasting sandbox, for an MCP client."""

import asyncio
import json
import time
from contextlib import aclosing, closing
from dataclasses import replace
from importlib.metadata import version
from itertools import count
from pathlib import Path

import platformdirs
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from sandloop.agent.tools.arguments import tools_of
from sandloop.agent.tools.sandbox import SandboxTools
from sandloop.core.concurrency.waiting import finish
from sandloop.core.editions import EDITION
from sandloop.core.errors import SandboxError, UsageError
from sandloop.core.events import Event, Finished, Listener, Network, Notice, Output, Started, StopReason
from sandloop.core.messages import Call, ToolResult, Usage
from sandloop.core.settings import SandboxSettings
from sandloop.core.text.screen import shown
from sandloop.core.toolbox import SUBMIT
from sandloop.models.names import secrets_of
from sandloop.runs.folder import RunFolder
from sandloop.runs.governing import check_policy, protected
from sandloop.runs.options.settings import RunSettings
from sandloop.runs.parts import protected_inputs
from sandloop.runs.recorder import may_commit
from sandloop.sandbox import check_settings, open_sandbox
from sandloop.sandbox.workspace import Workspace
from sandloop.store.run import EVENTS, FILES, FORMAT, Result, default_folder

PROGRESS_SECONDS = 1
_PROGRESS_WIDTH = 200


class _Activity:
    """What a call is doing, in a line. The progress itself is counted in seconds, since a command has no known end."""

    def __init__(self) -> None:
        self.state = "Starting the sandbox"
        self._output = ""

    @property
    def text(self) -> str:
        return shown(self._output).strip().rpartition("\n")[2][-_PROGRESS_WIDTH:] or self.state

    def add(self, output: str) -> None:
        self._output = (self._output + output)[-10 * _PROGRESS_WIDTH :]


class _ToolServer:
    """Clients end their servers abruptly, so the run folder is brought up to date after every call."""

    def __init__(self, settings: SandboxSettings, folder: RunFolder, on_event: Listener) -> None:
        self.box: asyncio.Future[Workspace] = asyncio.get_running_loop().create_future()
        self._settings, self._folder, self._on_event = settings, folder, on_event
        self._one_at_a_time = asyncio.Lock()
        self._calls = 0

    def emit(self, event: Event) -> None:
        self._folder.append(event)
        if isinstance(event, Notice | Network):
            self._on_event(event)

    async def list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=tool.name, description=tool.description, input_schema=tool.parameters)
                for tool in tools_of(timeout=self._settings.timeout)
                if tool.name != SUBMIT
            ]
        )

    async def call_tool(
        self, context: ServerRequestContext[object], asked: types.CallToolRequestParams
    ) -> types.CallToolResult:
        # The SDK cancels again at every await, which would leave a cancelled command running. A task is cancelled once.
        activity, began = _Activity(), time.monotonic()
        using = asyncio.create_task(self._use(asked, activity))
        try:
            while not (await asyncio.wait([using], timeout=PROGRESS_SECONDS))[0]:
                await context.session.report_progress(round(time.monotonic() - began, 1), message=activity.text)
        finally:
            using.cancel()
        result = using.result()
        content: list[types.ContentBlock] = [types.TextContent(type="text", text=result.text)]
        if result.image:
            content.append(
                types.ImageContent(type="image", data=result.image.base64, mime_type=result.image.media_type)
            )
        return types.CallToolResult(content=content, is_error=result.failed)

    async def _use(self, asked: types.CallToolRequestParams, activity: _Activity) -> ToolResult:
        box = await asyncio.shield(self.box)
        activity.state = "Waiting for an earlier call"
        async with self._one_at_a_time:
            activity.state = "Running"
            self._calls += 1
            call = Call(f"call{self._calls:05}", asked.name, json.dumps(asked.arguments or {}))
            self.emit(call)
            result = ToolResult(call.id, call.name, "The client cancelled this call.", failed=True)
            try:
                async with aclosing(SandboxTools(box, self._settings).use(call)) as events:
                    async for event in events:
                        if isinstance(event, ToolResult):
                            result = event
                        elif isinstance(event, Output):
                            activity.add(event.text)
            except SandboxError as error:
                result = ToolResult(call.id, call.name, f"The sandbox failed: {error}", failed=True)
            finally:
                result = await finish(self._save(box, call, result))
        return result

    async def _save(self, box: Workspace, call: Call, result: ToolResult) -> ToolResult:
        await self._folder.collect(box, commits=may_commit(call))
        if failure := self._folder.failure:
            result = replace(result, text=f"{result.text}\n[Not saved for the user: {failure}.]")
        self.emit(result)
        self._write_result("interrupted")  # True if we are killed now.
        return result

    async def settle(self) -> None:
        """Wait for a call that is being cancelled."""
        async with self._one_at_a_time:
            pass

    async def end(self, reason: StopReason, error: str | None = None) -> None:
        async with self._one_at_a_time:
            self.emit(Finished(reason, "", self._calls, Usage(), 0, error))
            self._write_result(reason, error)

    def _write_result(self, reason: StopReason, error: str | None = None) -> None:
        self._folder.write_result(
            Result("", reason, self._calls, Usage(), 0, self._folder.files, 0, error, self._folder.path)
        )


async def serve_mcp(settings: RunSettings, out: Path | None, on_event: Listener) -> None:
    """Serve until the client closes standard input."""
    policy = check_policy(settings)
    if policy.ban or policy.judges:
        raise UsageError(
            "the client's model writes out of sight, so only `protect` can hold; remove `ban` and `judges`"
        )
    sandbox = protected(policy, settings.sandbox)
    check_settings(sandbox)
    with closing(_new_folder(out, secrets_of(settings.model))) as folder:
        folders = sandbox.folders
        instructions = (
            f"A disposable Linux computer. The user's files are in {folders.input_dir}, as copies. "
            f"What you save in {folders.output_dir} reaches the user in {folder.path.absolute() / FILES}."
        )
        tools = _ToolServer(sandbox, folder, on_event)
        recorded, guarded = {**settings.recorded(), "model": "an MCP client"}, protected_inputs(settings, policy)
        tools.emit(Started(FORMAT, recorded, instructions, title="MCP", edition=EDITION, protected=guarded))
        # The first start builds layers for a minute, and clients will not wait that long for a greeting.
        talking = asyncio.create_task(_talk(tools, instructions))
        try:
            async with open_sandbox(sandbox, tools.emit) as box:
                tools.box.set_result(box)
                await asyncio.shield(talking)
                await tools.settle()
                await folder.collect(box, last=True)
                await box.warn_of_gaps()
                await tools.end("done")
        except asyncio.CancelledError:
            await tools.end("interrupted")
            raise
        except (SandboxError, UsageError) as error:
            await tools.end("error", str(error))
            raise
        finally:
            talking.cancel()


def _new_folder(out: Path | None, keys: list[str]) -> RunFolder:
    """Desktop clients start their servers in a folder of their own choosing, which often cannot be written."""
    if out:
        return RunFolder(_unused(out), keys)
    try:
        return RunFolder(default_folder("mcp"), keys)
    except (UsageError, FileNotFoundError):
        return RunFolder(platformdirs.user_data_path("sandloop") / default_folder("mcp"), keys)


def _unused(out: Path) -> Path:
    """Clients start their servers again and again with the same options, so later runs go in OUT-2, OUT-3 and so on."""
    if not (out / EVENTS).exists():
        return out
    later = (Path(f"{out.resolve()}-{number}") for number in count(2))
    return next(path for path in later if not path.exists())


async def _talk(tools: _ToolServer, instructions: str) -> None:
    server: Server[object] = Server(
        "sandloop",
        version=version("sandloop"),
        instructions=instructions,
        on_list_tools=tools.list_tools,
        on_call_tool=tools.call_tool,
    )
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
