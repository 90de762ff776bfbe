"""The `input` of the Responses API, as messages."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from sandloop.core.messages import Call
from sandloop.serve.chat.asking import Message, Named, Part
from sandloop.serve.chat.wire import common

PARAM = "input"


class _Text(BaseModel):
    type: Literal["input_text", "output_text", "refusal"]
    text: str = ""

    def part(self) -> Part:
        return self.text


class _File(BaseModel):
    type: Literal["input_file"]
    filename: str | None = None
    file_data: str | None = None
    file_id: str | None = None

    def part(self) -> Part:
        return common.file_of(self.filename, self.file_data, self.file_id, PARAM)


class _Image(BaseModel):
    type: Literal["input_image"]
    image_url: str | None = None
    file_id: str | None = None

    def part(self) -> Part:
        return Named(self.file_id) if self.file_id else common.picture_of(self.image_url or "", PARAM)


_Content = Annotated[
    list[Annotated[_Text | _File | _Image, Field(discriminator="type")]],
    Field(max_length=common.MOST_PARTS),
    common.as_parts("input_text"),
]


class _Said(BaseModel):
    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: _Content = []


class _Call(BaseModel):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str = "{}"


class _Output(BaseModel):
    type: Literal["function_call_output"]
    call_id: str
    output: _Content = []


class _Reasoning(BaseModel):
    type: Literal["reasoning"]


class _Reference(BaseModel):
    type: Literal["item_reference"]
    id: str


def _typed(given: Any) -> Any:
    """A text stands for the user's message, and a message or a reference need not say that it is one."""
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    if not isinstance(items, list):
        return items
    return [
        {**item, "type": item.get("type") or ("message" if "role" in item else "item_reference")}
        if isinstance(item, dict)
        else item
        for item in items
    ]


Item = _Said | _Call | _Output | _Reasoning | _Reference
Items = Annotated[
    list[Annotated[Item, Field(discriminator="type")]], Field(max_length=common.MOST_MESSAGES), BeforeValidator(_typed)
]


def reply_of(name: str) -> str:
    """The id of a reply, from that of its response or of an item in it."""
    return name.partition("_")[2].partition("_")[0]


def messages_in(items: Iterable[Item]) -> tuple[tuple[Message, ...], str | None]:
    """With the reply that they follow, if they refer to one. That then stands for all that came before."""
    messages: list[Message] = []
    previous = None
    for item in items:
        if isinstance(item, _Reference):
            messages, previous = [each for each in messages if each.role == "system"], reply_of(item.id)
        elif isinstance(item, _Said):
            role = "system" if item.role == "developer" else item.role
            messages.append(Message(role, tuple(each.part() for each in item.content)))
        elif isinstance(item, _Output):
            messages.append(Message("tool", tuple(each.part() for each in item.output), call_id=item.call_id))
        elif isinstance(item, _Call):
            reply = messages.pop() if messages and messages[-1].role == "assistant" else Message("assistant")
            messages.append(replace(reply, calls=(*reply.calls, Call(item.call_id, item.name, item.arguments))))
    return tuple(messages), previous
