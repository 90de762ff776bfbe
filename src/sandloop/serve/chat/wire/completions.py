"""Chat Completions."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, Field

from sandloop.core.messages import Call
from sandloop.serve.chat.asking import Answer, Message, Part, Question, RefusalError, Sampling
from sandloop.serve.chat.wire import common
from sandloop.serve.chat.wire.common import Body, Choice, Effort, Function, Wire, event

PARAM = "messages"


class _Text(BaseModel):
    type: Literal["text", "refusal"]
    text: str = ""

    def part(self) -> Part:
        return self.text


class _FileFields(BaseModel):
    filename: str | None = None
    file_data: str | None = None
    file_id: str | None = None


class _File(BaseModel):
    type: Literal["file"]
    file: _FileFields

    def part(self) -> Part:
        return common.file_of(self.file.filename, self.file.file_data, self.file.file_id, PARAM)


class _Url(BaseModel):
    url: str


class _Image(BaseModel):
    type: Literal["image_url"]
    image_url: _Url

    def part(self) -> Part:
        return common.picture_of(self.image_url.url, PARAM)


class _Sound(BaseModel):
    data: str
    format: str


class _Audio(BaseModel):
    type: Literal["input_audio"]
    input_audio: _Sound

    def part(self) -> Part:
        return common.decoded(f"audio.{self.input_audio.format}", "", self.input_audio.data, PARAM)


class _Called(BaseModel):
    name: str
    arguments: str = "{}"


class _Call(BaseModel):
    id: str
    function: _Called


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[
        list[Annotated[_Text | _File | _Image | _Audio, Field(discriminator="type")]],
        Field(max_length=common.MOST_PARTS),
        common.as_parts("text"),
    ] = []
    tool_calls: list[_Call] | None = Field(None, max_length=common.MOST_PARTS)
    tool_call_id: str | None = None

    def message(self) -> Message:
        return Message(
            "system" if self.role == "developer" else self.role,
            tuple(each.part() for each in self.content),
            tuple(Call(call.id, call.function.name, call.function.arguments) for call in self.tool_calls or ()),
            self.tool_call_id or "",
        )


class _Tool(BaseModel):
    type: Literal["function"]
    function: Function


class _Allowed(BaseModel):
    mode: Choice
    tools: list[_Tool]


class _AllowedTools(BaseModel):
    type: Literal["allowed_tools"]
    allowed_tools: _Allowed


class _JsonSchema(BaseModel):
    described: dict[str, Any] | None = Field(None, alias="schema")


class _Format(BaseModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _JsonSchema | None = None


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Stop = Annotated[list[str], Field(max_length=100), BeforeValidator(lambda one: [one] if isinstance(one, str) else one)]


class _Body(Body):
    defaults: ClassVar = {
        "functions": ([],),
        "function_call": ("none", "auto"),
        "n": (1,),
        "logprobs": (False,),
        "logit_bias": ({},),
        "modalities": (["text"],),
        "verbosity": ("medium",),
    }

    messages: list[_Message] = Field(min_length=1, max_length=common.MOST_MESSAGES)
    stream_options: _StreamOptions | None = None
    seed: int | None = None
    max_tokens: int | None = Field(None, gt=0)
    max_completion_tokens: int | None = Field(None, gt=0)
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    reasoning_effort: Effort | None = None
    stop: _Stop | None = None
    tools: list[_Tool] | None = Field(None, max_length=common.MOST_TOOLS)
    tool_choice: Choice | _Tool | _AllowedTools | None = None
    response_format: _Format | None = None

    def choice(self) -> tuple[Choice, list[str] | None]:
        match self.tool_choice:
            case _Tool(function=function):
                return "required", [function.name]
            case _AllowedTools(allowed_tools=allowed):
                return allowed.mode, [tool.function.name for tool in allowed.tools]
            case other:
                return other or "auto", None


class Completing(Wire):
    def __init__(self, data: bytes, model: str) -> None:
        body = _Body.read(data)
        super().__init__(body, model)
        self._counts_in_stream = bool(body.stream_options and body.stream_options.include_usage)
        self._role = {"role": "assistant"}
        form = body.response_format or _Format()
        described = form.json_schema.described if form.json_schema else None
        self.question = Question(
            tuple(each.message() for each in body.messages),
            PARAM,
            body.user or body.safety_identifier or "",
            offer=body.offer([tool.function for tool in body.tools or ()], *body.choice()),
            schema=common.format_of(form.type, described, "response_format"),
            # What a client always sends at its default is no request, and many models would refuse it.
            sampling=Sampling(
                body.temperature,
                body.seed,
                body.max_completion_tokens or body.max_tokens,
                None if body.top_p == 1 else body.top_p,
                body.presence_penalty or None,
                body.frequency_penalty or None,
                body.reasoning_effort,
                tuple(filter(None, body.stop or ())),
            ),
        )

    def whole(self, answer: Answer) -> dict[str, Any]:
        choice = {"index": 0, "message": _message(answer), "finish_reason": _finish_reason(answer)}
        return {**self._head("chat.completion"), "choices": [choice], "usage": _usage(answer), "files": answer.files}

    def progress(self, text: str) -> Iterator[str]:
        yield self._chunk({"reasoning_content": text})

    def ending(self, answer: Answer) -> Iterator[str]:
        delta = _message(answer)
        for index, call in enumerate(delta.get("tool_calls", ())):
            call["index"] = index
        yield self._chunk(delta)
        yield self._chunk({}, _finish_reason(answer), files=answer.files)
        if self._counts_in_stream:
            yield event({**self._head("chat.completion.chunk"), "choices": [], "usage": _usage(answer)})
        yield "data: [DONE]\n\n"

    def failure(self, refusal: RefusalError) -> Iterator[str]:
        yield event(refusal.body)

    def _head(self, kind: str) -> dict[str, Any]:
        return {"id": f"chatcmpl-{self.id}", "object": kind, "created": self.created, "model": self.model}

    def _chunk(self, delta: dict[str, Any], finish_reason: str | None = None, **more: Any) -> str:
        # Clients add up all that a delta holds, so the role is given once.
        delta = {name: value for name, value in delta.items() if name != "role"}
        delta, self._role = self._role | delta, {}
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return event({**self._head("chat.completion.chunk"), "choices": [choice], **more})


def _message(answer: Answer) -> dict[str, Any]:
    if not answer.calls:
        return {"role": "assistant", "content": answer.text}
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in answer.calls
    ]
    return {"role": "assistant", "content": answer.text or None, "tool_calls": calls}


def _finish_reason(answer: Answer) -> str:
    return (
        "tool_calls"
        if answer.calls
        else {"done": "stop", "blocked": "content_filter"}.get(answer.stop_reason, "length")
    )


def _usage(answer: Answer) -> dict[str, Any]:
    usage = answer.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
