"""The tools of a server's client. It runs them itself, so a call to one ends the turn without a result."""

import json
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from sandloop.agent.schema import MisfitError, Schema
from sandloop.agent.tools.arguments import BadCallError, no_such_tool, validated
from sandloop.agent.tools.outside import fit_name
from sandloop.core.events import Notice
from sandloop.core.messages import Call, ToolResult
from sandloop.core.toolbox import Handover, Tool, Toolbox, ToolEvent

_OBJECT = TypeAdapter(dict[str, Any])


@dataclass(frozen=True, slots=True)
class Offer:
    """What a client lets the model call."""

    tools: tuple[Tool, ...] = ()
    strict: Mapping[str, Schema] = field(default_factory=dict)  # By name, those whose arguments must fit.
    required: bool = False  # No reply without such a call will do.
    parallel: bool = True


class ClientTools:
    """Adds an offer to a toolbox. A tool whose name is taken is shown to the model under another."""

    def __init__(self, toolbox: Toolbox, offer: Offer) -> None:
        self.calls: list[Call] = []  # For the client, under its names.
        self._toolbox, self._offer = toolbox, offer
        self._own = {tool.name for tool in toolbox.tools}
        self._offered: dict[str, Tool] = {}
        for tool in offer.tools:
            name = fit_name(tool.name)
            while name in self._own or name in self._offered:
                name = fit_name(f"client{len(self._offered) or ''}_{name}")
            self._offered[name] = tool
        self.tools = (*toolbox.tools, *(replace(tool, name=name) for name, tool in self._offered.items()))

    @property
    def demand(self) -> str:
        """What the model must be told of a call that is required."""
        names = " or ".join(self._offered)
        return f"Do any work that you need first, and then call {names}. A reply without that is not accepted."

    async def begin(self) -> None:
        await self._toolbox.begin()

    async def use(self, call: Call) -> AsyncGenerator[ToolEvent | ToolResult, None]:
        if call.name in self._own:
            async with aclosing(self._toolbox.use(call)) as events:
                async for event in events:
                    yield event
            return
        try:
            self.calls.append(self._checked(call))
        except BadCallError as error:
            yield ToolResult(call.id, call.name, str(error), failed=True)
        else:
            yield Notice(f"{call.name} is the client's tool, so its result comes with the next request")

    def _checked(self, call: Call) -> Call:
        if not (tool := self._offered.get(call.name)):
            raise no_such_tool(call, self.tools)
        if self.calls and not self._offer.parallel:
            raise BadCallError("Not run: make this call again once you have the result of the one before.")
        arguments = json.dumps(validated(_OBJECT.validate_json, call.arguments, ()), ensure_ascii=False)
        if schema := self._offer.strict.get(tool.name):
            try:
                schema.read(arguments)
            except MisfitError as error:
                raise BadCallError(f"Wrong arguments. {error}.") from None
        return Call(call.id, tool.name, arguments)

    async def finish(self, said: str, *, final: bool) -> AsyncGenerator[ToolEvent | Handover, None]:
        if self._offer.required and not final:
            yield Handover(objection=f"You have not finished. {self.demand}")
            return
        async with aclosing(self._toolbox.finish(said, final=final)) as events:
            async for event in events:
                yield event
