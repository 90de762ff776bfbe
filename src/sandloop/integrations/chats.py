"""An evaluation's good runs as a chat data set, for other trainers."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from sandloop.agent.tools.arguments import tools_of
from sandloop.core.errors import UsageError
from sandloop.core.events import Listener, Notice
from sandloop.core.messages import Call, Reply, ToolResult, User
from sandloop.runs.earlier import Earlier
from sandloop.store.evaluation import CANARY, good_lines, read_settings

# transformers' chat templates, and so TRL, take a call's arguments as an object. OpenAI takes them as JSON text.
ChatFormat = Literal["transformers", "openai"]


def chats(folder: Path, mode: str, min_score: float, form: ChatFormat, on_event: Listener) -> Iterator[dict[str, Any]]:
    if not (lines := good_lines(folder, mode, min_score)):
        raise UsageError(
            f"{folder} has no run in {mode} mode that finished unaided with a score of {min_score:g} or more; "
            "lower --min-score, or name the other --mode"
        )
    settings = read_settings(folder)
    if settings.get("canary"):
        on_event(Notice(CANARY, "warning"))
    if settings.get("tools") or settings.get("mcp"):
        on_event(Notice("A run folder keeps no description of --tools or --mcp, so add those to `tools`", "warning"))
    for line in lines:
        run = Earlier.read(folder / line.run, unshortened=True)
        messages = [{"role": "system", "content": run.system}, *(_message(each, form) for each in run.history)]
        while messages[-1]["role"] != "assistant":  # Nothing is learnt from the result of `submit`.
            messages.pop()
        tools = tools_of(run.edition, run.settings.get("timeout", 0)) if mode == "sandbox" else ()
        offered = {"tools": [{"type": "function", "function": asdict(tool)} for tool in tools]} if tools else {}
        yield {
            "messages": messages,
            **offered,
            **({} if form == "openai" else {"id": str(line.id), "score": line.score}),
        }


def _message(message: User | Reply | ToolResult, form: ChatFormat) -> dict[str, Any]:
    if isinstance(message, User):
        return {"role": "user", "content": message.text}
    if isinstance(message, ToolResult):
        named = {} if form == "openai" else {"name": message.name}
        return {"role": "tool", "tool_call_id": message.call_id, **named, "content": message.text}
    calls = [_call(call, form) for call in message.calls]
    more = {"tool_calls": calls, "reasoning_content": form != "openai" and message.reasoning}
    return {"role": "assistant", "content": message.text, **{name: value for name, value in more.items() if value}}


def _call(call: Call, form: ChatFormat) -> dict[str, Any]:
    arguments: Any = call.arguments
    if form != "openai":
        with suppress(ValueError, RecursionError):  # The model was told of that fault, and went on.
            arguments = json.loads(call.arguments)
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
