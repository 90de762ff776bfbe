"""The Responses API."""

from collections.abc import Iterator
from itertools import count
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

from sandloop.serve.chat.asking import Answer, Question, RefusalError, Sampling
from sandloop.serve.chat.wire import common
from sandloop.serve.chat.wire.common import Body, Choice, Effort, Function, Wire, event
from sandloop.serve.chat.wire.items import PARAM, Items, messages_in, reply_of

Json = dict[str, Any]


class _Tool(Function):
    type: Literal["function"]


class _AllowedTools(BaseModel):
    type: Literal["allowed_tools"]
    mode: Choice
    tools: list[_Tool]


class _Format(BaseModel, extra="allow"):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str | None = None
    described: Json | None = Field(None, alias="schema")


class _Text(BaseModel):
    format: _Format | None = None
    verbosity: str | None = None


class _Reasoning(BaseModel):
    effort: Effort | None = None


class _Body(Body):
    defaults: ClassVar = {"background": (False,), "top_logprobs": (0,)}
    without_effect: ClassVar = Body.without_effect | {"include", "truncation"}

    input: Items = Field([])
    instructions: str | None = None
    previous_response_id: str | None = None
    max_output_tokens: int | None = Field(None, gt=0)
    reasoning: _Reasoning | None = None
    text: _Text | None = None
    tools: list[_Tool] | None = Field(None, max_length=common.MOST_TOOLS)
    tool_choice: Choice | _Tool | _AllowedTools | None = None

    def choice(self) -> tuple[Choice, list[str] | None]:
        match self.tool_choice:
            case _Tool(name=name):
                return "required", [name]
            case _AllowedTools(mode=mode, tools=tools):
                return mode, [tool.name for tool in tools]
            case other:
                return other or "auto", None


class Responding(Wire):
    """In a stream, the progress is the summary of a reasoning item."""

    def __init__(self, data: bytes, model: str) -> None:
        self._body = body = _Body.read(data)
        super().__init__(body, model)
        self._numbers = count()
        self._progress: list[str] = []
        if body.text and body.text.verbosity not in (None, "medium"):
            raise common.unsupported("text.verbosity")
        form = (body.text and body.text.format) or _Format.model_validate({})
        messages, referred = messages_in(body.input)
        named = None if body.previous_response_id is None else reply_of(body.previous_response_id)
        self.question = Question(
            messages,
            PARAM,
            body.user or body.safety_identifier or "",
            body.instructions or "",
            named if referred is None else referred,
            body.offer(body.tools or (), *body.choice()),
            common.format_of(form.type, form.described, "text.format"),
            Sampling(
                body.temperature,
                max_tokens=body.max_output_tokens,
                top_p=None if body.top_p == 1 else body.top_p,
                reasoning_effort=body.reasoning.effort if body.reasoning else None,
            ),
        )

    def whole(self, answer: Answer) -> Json:
        usage = answer.usage
        why = "content_filter" if answer.stop_reason == "blocked" else "max_output_tokens"
        ending = {} if answer.stop_reason == "done" else {"status": "incomplete", "incomplete_details": {"reason": why}}
        counts = {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.input_tokens + usage.output_tokens,
        }
        return self._response("completed", output=self._output(answer), usage=counts, files=answer.files) | ending

    def opening(self) -> Iterator[str]:
        for kind in ("response.created", "response.in_progress"):
            yield self._event(kind, response=self._response("in_progress"))

    def progress(self, text: str) -> Iterator[str]:
        place = {"item_id": f"rs_{self.id}", "output_index": 0, "summary_index": 0}
        if not self._progress:
            item = {"id": place["item_id"], "type": "reasoning", "summary": []}
            yield self._event("response.output_item.added", output_index=0, item=item)
            yield self._event("response.reasoning_summary_part.added", **place, part=_summary(""))
        self._progress.append(text)
        yield self._event("response.reasoning_summary_text.delta", **place, delta=text)

    def ending(self, answer: Answer) -> Iterator[str]:
        whole = self.whole(answer)
        for index, item in enumerate(whole["output"]):
            yield from self._item_events(item, index)
            yield self._event("response.output_item.done", output_index=index, item=item)
        yield self._event(f"response.{whole['status']}", response=whole)

    def failure(self, refusal: RefusalError) -> Iterator[str]:
        """Some clients look for the one event and some for the other. The official one raises at the key `error`."""
        error = {"code": "server_error", "message": str(refusal)}
        yield self._event("error", **error, param=None, **refusal.body)
        yield self._event("response.failed", response=self._response("failed", error=error))

    def _item_events(self, item: Json, index: int) -> Iterator[str]:
        place = {"item_id": item["id"], "output_index": index}
        if item["type"] == "reasoning":
            (part,) = item["summary"]
            yield self._event("response.reasoning_summary_text.done", **place, summary_index=0, text=part["text"])
            yield self._event("response.reasoning_summary_part.done", **place, summary_index=0, part=part)
            return
        empty: Json = {"content": []} if item["type"] == "message" else {"arguments": ""}
        yield self._event(
            "response.output_item.added", output_index=index, item=item | empty | {"status": "in_progress"}
        )
        if item["type"] == "function_call":
            yield self._event("response.function_call_arguments.delta", **place, delta=item["arguments"])
            yield self._event(
                "response.function_call_arguments.done", **place, name=item["name"], arguments=item["arguments"]
            )
            return
        (part,), place["content_index"] = item["content"], 0
        yield self._event("response.content_part.added", **place, part=part | {"text": ""})
        yield self._event("response.output_text.delta", **place, delta=part["text"], logprobs=[])
        yield self._event("response.output_text.done", **place, text=part["text"], logprobs=[])
        yield self._event("response.content_part.done", **place, part=part)

    def _output(self, answer: Answer) -> list[Json]:
        items: list[Json] = []
        if self._progress:
            items.append({"id": f"rs_{self.id}", "type": "reasoning", "summary": [_summary("".join(self._progress))]})
        if answer.text or not answer.calls:
            content = [{"type": "output_text", "text": answer.text, "annotations": [], "logprobs": []}]
            status = "completed" if answer.stop_reason == "done" else "incomplete"
            items.append(
                {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "status": status, "content": content}
            )
        for number, call in enumerate(answer.calls):
            called = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
            items.append({"id": f"fc_{self.id}_{number}", "type": "function_call", "status": "completed", **called})
        return items

    def _response(self, status: str, **more: Any) -> Json:
        echoed = ("instructions", "previous_response_id", "max_output_tokens", "temperature", "top_p", "tools", "user")
        body = self._body.model_dump(include={*echoed, "tool_choice", "metadata", "reasoning"})
        asked = self._body.text.model_dump(by_alias=True, exclude_none=True) if self._body.text else {}
        return {
            **body,
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self.created,
            "model": self.model,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": [],
            "text": {"format": {"type": "text"}} | asked,
            "tools": body["tools"] or [],
            "tool_choice": body["tool_choice"] or "auto",
            "parallel_tool_calls": self.question.offer.parallel,
            **more,
        }

    def _event(self, kind: str, **fields: Any) -> str:
        return f"event: {kind}\n{event({'type': kind, 'sequence_number': next(self._numbers), **fields})}"


def _summary(text: str) -> Json:
    return {"type": "summary_text", "text": text}
