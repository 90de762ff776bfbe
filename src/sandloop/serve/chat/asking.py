"""A request and its answer, the same for both APIs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sandloop.agent.schema import Schema
from sandloop.agent.tools.client import Offer
from sandloop.core.events import StopReason
from sandloop.core.messages import Call, Usage


class RefusalError(Exception):
    """Becomes one of OpenAI's error bodies."""

    def __init__(self, status: int, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


@dataclass(frozen=True, slots=True)
class Attached:
    """A file that comes with the request."""

    name: str
    data: bytes


@dataclass(frozen=True, slots=True)
class Named:
    """A file that the server has, by its id."""

    id: str


Part = str | Attached | Named


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    parts: tuple[Part, ...] = ()
    calls: tuple[Call, ...] = ()  # Of the assistant's.
    call_id: str = ""  # Of a tool's.

    @property
    def text(self) -> str:
        return "\n\n".join(part for part in self.parts if isinstance(part, str))


@dataclass(frozen=True, slots=True)
class Sampling:
    """Each but `stop` is named as in `Request`."""

    temperature: float | None = None
    seed: int | None = None
    max_tokens: int | None = None
    top_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    reasoning_effort: str | None = None
    stop: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Question:
    messages: tuple[Message, ...]
    param: str  # What the API calls the messages.
    user: str = ""
    instructions: str = ""  # For this request alone, where system messages hold for the rest of the conversation.
    previous: str | None = None  # The id of the reply that the messages follow, where the client has named one.
    offer: Offer = Offer()
    schema: Schema | None = None
    sampling: Sampling = Sampling()


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    calls: tuple[Call, ...]
    stop_reason: StopReason
    usage: Usage
    files: list[dict[str, str]] = field(default_factory=list)  # Each with its `id` and `name`.


@dataclass(frozen=True, slots=True)
class Stored:
    """An upload, or a file that a run has made."""

    name: str
    path: Path
    purpose: str = "assistants_output"
