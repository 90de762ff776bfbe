"""Offers the sandbox's tools before there is a sandbox, and starts one at the first call that needs it."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace

from sandloop.agent.tools.arguments import BadCallError, SubmitArguments, parse
from sandloop.core.messages import Call, ToolResult
from sandloop.core.toolbox import BUILT_IN, SUBMIT, Handover, Tool, Toolbox, ToolEvent


def _whole_answer(call: Call) -> str | None:
    """What a call submits, unless that is in a file."""
    with suppress(BadCallError):
        answer = parse(SubmitArguments, call.arguments).given() if call.name == SUBMIT else None
        return None if "answer.txt" in (answer or "") else answer
    return None


class Unstarted:
    """Stands for `SandboxTools`. It can only take an answer."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self.tools = tools
        self._answer: str | None = None

    async def begin(self) -> None:
        self._answer = None

    async def use(self, call: Call) -> AsyncGenerator[ToolEvent | ToolResult, None]:
        self._answer = _whole_answer(call)
        yield ToolResult(call.id, call.name, "Received.")

    async def finish(self, said: str, *, final: bool) -> AsyncGenerator[ToolEvent | Handover, None]:
        answer, self._answer = self._answer, None
        yield Handover(answer)


class Deferred:
    """`meanwhile` serves until `start` has given the same tools on a sandbox, with what the model must know of that.

    Under a policy even an answer that is submitted needs the sandbox, since the governor reads it there.
    """

    def __init__(
        self, meanwhile: Toolbox, start: Callable[[], Awaitable[tuple[Toolbox, str]]], *, is_governed: bool
    ) -> None:
        self.tools = meanwhile.tools
        self._toolbox, self._start, self._is_governed = meanwhile, start, is_governed
        self._has_started = False
        self._news = ""

    async def start(self) -> None:
        if not self._has_started:
            self._toolbox, self._news = await self._start()
            self._has_started = True

    async def begin(self) -> None:
        await self._toolbox.begin()

    async def use(self, call: Call) -> AsyncGenerator[ToolEvent | ToolResult, None]:
        if call.name in BUILT_IN and (self._is_governed or not _whole_answer(call)):
            await self.start()
        async with aclosing(self._toolbox.use(call)) as events:
            async for event in events:
                if isinstance(event, ToolResult) and self._news:
                    event, self._news = replace(event, text=f"{event.text}\n\n{self._news}"), ""
                yield event

    def finish(self, said: str, *, final: bool) -> AsyncGenerator[ToolEvent | Handover, None]:
        return self._toolbox.finish(said, final=final)
