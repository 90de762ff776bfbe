"""What the two APIs have in common."""

import base64
import json
import mimetypes
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from sandloop.agent.schema import Schema
from sandloop.agent.tools.client import Offer
from sandloop.core.errors import UsageError
from sandloop.core.toolbox import Tool
from sandloop.serve.chat.asking import Answer, Attached, Named, Question, RefusalError

MOST_MESSAGES = 10_000
MOST_PARTS = 1_000
MOST_TOOLS = 1_000

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Choice = Literal["none", "auto", "required"]


def as_parts(kind: str) -> BeforeValidator:
    """For a content that may be a plain text."""
    return BeforeValidator(
        lambda content: [{"type": kind, "text": content}] if isinstance(content, str) else content or []
    )


class Function(BaseModel):
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Body(BaseModel, extra="allow"):
    """What cannot be honoured is refused by name. Many clients always send those at their defaults."""

    defaults: ClassVar[Mapping[str, tuple[Any, ...]]]
    without_effect: ClassVar[frozenset[str]] = frozenset(
        {"metadata", "store", "service_tier", "prompt_cache_key", "prompt_cache_retention", "stream_options"}
    )

    model: str | None = None  # The server has one model, whatever the client calls it.
    stream: bool | None = None
    user: str | None = None
    safety_identifier: str | None = None  # The later name of `user`.
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    parallel_tool_calls: bool | None = None

    @classmethod
    def read(cls, data: bytes) -> Self:
        try:
            body = cls.model_validate_json(data)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            param = ".".join(map(str, first["loc"]))[:200] or None
            raise RefusalError(400, f"{param or 'The body'}: {first['msg'][:300]}", param=param) from None
        for name, value in (body.model_extra or {}).items():
            if value is not None and name not in cls.without_effect and value not in cls.defaults.get(name, ()):
                raise unsupported(name[:100])
        return body

    def offer(self, functions: Sequence[Function], choice: Choice, allowed: Sequence[str] | None) -> Offer:
        named = {function.name: function for function in functions}
        if len(named) < len(functions):
            raise RefusalError(400, "two tools have the same name; rename one", param="tools")
        if (choice == "required" and (not named or allowed == [])) or not named.keys() >= set(allowed or ()):
            raise RefusalError(400, "`tool_choice` asks for a tool that `tools` lacks", param="tool_choice")
        chosen = (
            [] if choice == "none" else [named[name] for name in dict.fromkeys(named if allowed is None else allowed)]
        )
        no_arguments = {"type": "object", "properties": {}}
        return Offer(
            tuple(Tool(each.name, each.description or "", each.parameters or no_arguments) for each in chosen),
            {each.name: schema_of(each.parameters, "tools") for each in chosen if each.strict and each.parameters},
            required=choice == "required",
            parallel=self.parallel_tool_calls is not False,
        )


class Wire(ABC):
    """One request, and the words for what becomes of it. Reading it raises `RefusalError`."""

    question: Question

    def __init__(self, body: Body, model: str) -> None:
        self.id = secrets.token_hex(24)
        self.is_streamed = bool(body.stream)
        self.model, self.created = model, int(time.time())

    @abstractmethod
    def whole(self, answer: Answer) -> dict[str, Any]: ...

    def opening(self) -> Iterator[str]:
        """This and the rest are events of a stream."""
        return iter(())

    @abstractmethod
    def progress(self, text: str) -> Iterator[str]: ...

    @abstractmethod
    def ending(self, answer: Answer) -> Iterator[str]:
        """The answer comes all at once, since a stream cannot take text back."""

    @abstractmethod
    def failure(self, refusal: RefusalError) -> Iterator[str]: ...


def event(body: Mapping[str, Any]) -> str:
    return f"data: {json.dumps(body)}\n\n"


def unsupported(param: str) -> RefusalError:
    return RefusalError(
        400, f"sandloop cannot honour `{param}`; leave it out", param=param, code="unsupported_parameter"
    )


def schema_of(given: Mapping[str, Any], param: str) -> Schema:
    try:
        return Schema.of(given)
    except UsageError as error:
        raise RefusalError(400, str(error).replace("schema=", f"the schema in `{param}`", 1), param=param) from None


def format_of(kind: str, schema: Mapping[str, Any] | None, param: str) -> Schema | None:
    return None if kind == "text" else schema_of({"type": "object"} if schema is None else schema, param)


def file_of(name: str | None, data: str | None, file_id: str | None, param: str) -> Attached | Named:
    if data is not None:
        return decoded(name, "file", data, param)
    if not file_id:
        raise RefusalError(
            400, "sandloop fetches no addresses; give `file_data`, or an upload's `file_id`", param=param
        )
    return Named(file_id)


def picture_of(url: str, param: str) -> Attached:
    if not url.startswith("data:"):
        raise RefusalError(400, "sandloop fetches no addresses; send the image as a data: URL", param="image_url")
    return decoded(None, "image", url, param)


def decoded(name: str | None, stem: str, text: str, param: str) -> Attached:
    """From base64, with or without the head of a data: URL."""
    head, _, encoded = text.rpartition(",")
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise RefusalError(400, "an attachment is not base64", param=param) from None
    return Attached(
        name or stem + (mimetypes.guess_extension(head.removeprefix("data:").partition(";")[0]) or ""), data
    )
