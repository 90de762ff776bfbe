"""Between our messages and pydantic-ai's."""

import base64
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import genai_prices
from pydantic import TypeAdapter
from pydantic_ai import messages as ai

from sandloop.core.events import Piece
from sandloop.core.messages import Call, Message, Reply, System, ToolResult, Usage, User

_RESPONSE = TypeAdapter(ai.ModelResponse)
_OPAQUE_FIELDS = {"parts", "model_name", "provider_name", "canonical_system", "provider_response_id", "timestamp"}


def to_history(messages: Sequence[Message], *, vision: bool) -> list[ai.ModelMessage]:
    history: list[ai.ModelMessage] = []
    asked: list[ai.ModelRequestPart] = []
    for message in messages:
        if isinstance(message, User) and asked and isinstance(last := asked[-1], ai.UserPromptPart):
            last.content = f"{last.content}\n\n{message.text}"  # Many chat templates insist that roles alternate.
        elif not isinstance(message, Reply):
            asked.append(_request_part(message, vision))
        elif message.text.strip() or message.calls:  # Providers refuse an empty turn.
            history += [ai.ModelRequest(asked)] if asked else []
            history.append(_response(message))
            asked = []
    return [*history, ai.ModelRequest(asked)] if asked else history


def _request_part(message: System | User | ToolResult, vision: bool) -> ai.ModelRequestPart:
    if isinstance(message, System):
        return ai.SystemPromptPart(message.text)
    if isinstance(message, User):
        return ai.UserPromptPart(message.text)
    content: Any = message.text
    if message.image and vision:
        content = [content, ai.BinaryImage(base64.b64decode(message.image.base64), media_type=message.image.media_type)]
    elif message.image:
        content += "\n(Pictures cannot be shown to you.)"
    return ai.ToolReturnPart(message.name, content, message.call_id)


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


def to_pieces(event: ai.ModelResponseStreamEvent) -> Iterator[Piece]:
    source = event.part if isinstance(event, ai.PartStartEvent) else getattr(event, "delta", None)
    match source:
        case ai.TextPart(content=text) | ai.TextPartDelta(content_delta=text) if text:
            yield Piece(text)
        case ai.ThinkingPart(content=thought) | ai.ThinkingPartDelta(content_delta=thought) if thought:
            yield Piece(thought, "reasoning")
        case ai.ToolCallPart(args=arguments) | ai.ToolCallPartDelta(args_delta=arguments) if arguments:
            yield Piece(_as_json(arguments), "call")


def to_reply(response: ai.ModelResponse, provider: str) -> Reply:
    usage = response.usage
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
        cut_off=response.finish_reason == "length",
        usage=Usage(usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, price(response, provider)),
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
