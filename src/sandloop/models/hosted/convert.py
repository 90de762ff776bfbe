"""Between our messages and pydantic-ai's."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import genai_prices
from pydantic import TypeAdapter
from pydantic_ai import messages as ai

from sandloop.core.events import Piece
from sandloop.core.messages import Call, Message, Reply, System, ToolResult, Usage, User, whole_characters
from sandloop.models.hosted.endings import Ending

_RESPONSE = TypeAdapter(ai.ModelResponse)
_OPAQUE_FIELDS = {"parts", "model_name", "provider_name", "canonical_system", "provider_response_id", "timestamp"}


class History:
    """A conversation as pydantic-ai takes it. What the last request held is not converted again."""

    def __init__(self) -> None:
        self._messages: Sequence[Message] = ()  # Up to the last reply that was converted.
        self._converted: list[ai.ModelMessage] = []
        self._shown: tuple[bool, int] | None = None

    def of(self, messages: Sequence[Message], *, vision: bool, refused: Mapping[str, str]) -> list[ai.ModelMessage]:
        if self._shown != (vision, len(refused)) or messages[: len(self._messages)] != self._messages:
            self._messages, self._converted, self._shown = (), [], (vision, len(refused))
        asked: list[ai.ModelRequestPart] = []
        end = len(self._messages)
        for place, message in enumerate(messages[end:], end + 1):
            if isinstance(message, User) and asked and isinstance(last := asked[-1], ai.UserPromptPart):
                # Many chat templates insist that roles alternate.
                last.content = f"{last.content}\n\n{whole_characters(message.text)}"
            elif not isinstance(message, Reply):
                asked.append(_request_part(message, vision, refused))
            elif message.calls or message.text.strip():  # Providers refuse an empty turn.
                self._converted += [*([ai.ModelRequest(asked)] if asked else []), mended(_response(message))]
                asked, end = [], place
        self._messages = messages[:end]
        return [*self._converted, *([ai.ModelRequest(asked)] if asked else [])]


def _request_part(message: System | User | ToolResult, vision: bool, refused: Mapping[str, str]) -> ai.ModelRequestPart:
    content: Any = whole_characters(message.text)
    if isinstance(message, System):
        return ai.SystemPromptPart(content)
    if isinstance(message, User):
        return ai.UserPromptPart(content)
    if message.image and message.call_id in refused:
        content += f"\n(This picture cannot be shown to you: {refused[message.call_id]})"
    elif message.image and vision:
        content = [content, ai.BinaryImage(base64.b64decode(message.image.base64), media_type=message.image.media_type)]
    elif message.image:
        content += "\n(Pictures cannot be shown to you.)"
    return ai.ToolReturnPart(message.name, content, message.call_id)


def mended(response: ai.ModelResponse) -> ai.ModelResponse:
    """With the characters joined that came in two chunks."""
    for part in response.parts:
        if isinstance(part, ai.TextPart | ai.ThinkingPart):
            part.content = whole_characters(part.content)
        elif isinstance(part, ai.ToolCallPart) and isinstance(part.args, str):
            part.args = whole_characters(part.args)
    return response


class Joiner:
    """Holds back the first half of a character until the piece with its second."""

    def __init__(self) -> None:
        self._half = ""

    def __call__(self, event: ai.ModelResponseStreamEvent) -> Iterator[Piece]:
        for piece in _to_pieces(event):
            if piece.text.isascii() and not self._half:
                yield piece
                continue
            text = self._half + piece.text
            self._half = text[-1] if "\ud800" <= text[-1] <= "\udbff" else ""
            if text := text.removesuffix(self._half):
                yield Piece(whole_characters(text), piece.part)


def _response(reply: Reply) -> ai.ModelResponse:
    calls = [ai.ToolCallPart(call.name, call.arguments, call.id) for call in reply.calls]
    plain: list[ai.ModelResponsePart] = [ai.TextPart(reply.text), *calls] if reply.text.strip() else [*calls]
    if reply.opaque is None:
        return ai.ModelResponse(plain)
    response = _RESPONSE.validate_python(reply.opaque)
    if reply.raw is not None:
        return replace(response, parts=[*(p for p in response.parts if isinstance(p, ai.ThinkingPart)), *plain])
    for part, call in zip(response.tool_calls, reply.calls, strict=True):
        part.tool_name, part.tool_call_id = call.name, call.id
    return response


def _to_pieces(event: ai.ModelResponseStreamEvent) -> Iterator[Piece]:
    source = event.part if isinstance(event, ai.PartStartEvent) else getattr(event, "delta", None)
    match source:
        case ai.TextPart(content=text) | ai.TextPartDelta(content_delta=text) if text:
            yield Piece(text)
        case ai.ThinkingPart(content=thought) | ai.ThinkingPartDelta(content_delta=thought) if thought:
            yield Piece(thought, "reasoning")
        case ai.ToolCallPart(args=arguments) | ai.ToolCallPartDelta(args_delta=arguments) if arguments:
            yield Piece(_as_json(arguments), "call")


def to_usage(response: ai.ModelResponse, provider: str) -> Usage:
    usage = response.usage
    return Usage(usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, price(response, provider))


def to_reply(response: ai.ModelResponse, provider: str, ending: Ending) -> Reply:
    details = mended(response).usage.details
    wanted_back = any(
        isinstance(part, ai.ThinkingPart) or getattr(part, "id", None) or getattr(part, "provider_details", None)
        for part in response.parts
    )
    return Reply(
        text="".join(part.content for part in response.parts if isinstance(part, ai.TextPart)),
        calls=tuple(
            Call(part.tool_call_id, _once(part.tool_name), _as_json(part.args)) for part in response.tool_calls
        ),
        reasoning=response.thinking or "",
        cut_off=ending == "cut_off",
        garbled=ending == "garbled" and not response.tool_calls,
        usage=to_usage(response, provider),
        reasoning_tokens=response.usage.output_reasoning_tokens or details.get("reasoning_tokens", 0),
        opaque=_RESPONSE.dump_python(response, mode="json", include=_OPAQUE_FIELDS) if wanted_back else None,
    )


def price(response: ai.ModelResponse, provider: str) -> float | None:
    """What the provider says it charged, else its list price for the model, if it has one."""
    if response.usage.cost is not None:
        return float(response.usage.cost)
    with suppress(LookupError, ValueError):
        return float(
            genai_prices.calc_price(response.usage, response.model_name or "", provider_id=provider).total_price
        )
    return None


def _once(name: str) -> str:
    """Some servers repeat a call's name in every chunk, and the chunks are joined."""
    return name[: (name * 2).find(name, 1)]


def _as_json(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)
