"""Goes on with a reply from its first words, on the servers that can: vLLM and llama.cpp."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from sandloop.core.events import Piece, Spent
from sandloop.core.messages import Reply, Usage
from sandloop.core.model import ModelEvent, Request

BIASED_TOKENS = 4  # Enough for a character that takes several.
_NEVER = -100

Send = Callable[[Request, dict[str, Any]], AsyncGenerator[ModelEvent, None]]
Tokenize = Callable[[str], Awaitable[list[int]]]


def written(request: Request) -> str:
    return "".join(piece.text for piece in request.prefix if piece.part != "reasoning")


async def continued(
    request: Request, longest: int | None, server: str, send: Send, tokenize: Tokenize
) -> AsyncGenerator[ModelEvent, None]:
    """A server's bias holds for a whole request. So a short one gets past the place, and another writes the rest."""

    def part(request: Request, bias: Collection[int], most: int | None = None) -> AsyncGenerator[ModelEvent, None]:
        body: dict[str, Any] = {"logit_bias": {str(token): _NEVER for token in bias}} if bias else {}
        if server == "vllm" and written(request):  # llama.cpp continues any assistant message that comes last.
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        left = longest and max(1, longest - len(request.prefix))  # These servers send a piece for each token.
        return send(replace(request, max_tokens=min(filter(None, [left, most]), default=None)), body)

    tail = written(request)[-40:]
    bias = {*request.ruled_out, *[await _first_token(tail, text, tokenize) for text in sorted(request.avoid)]}
    if bias:
        *events, lead = [event async for event in part(request, bias, BIASED_TOKENS)]
        assert isinstance(lead, Reply)
        pieces = [event for event in events if isinstance(event, Piece)]
        prose = bool(pieces) and not lead.calls and all(piece.part == "text" for piece in pieces)
        if prose or not lead.cut_off:
            for event in events:
                yield event
            if not lead.cut_off:
                yield lead
                return
            request, bias = replace(request, prefix=(*request.prefix, *pieces)), set()
        yield Spent(Usage(output_tokens=lead.usage.output_tokens))
    async with aclosing(part(request, bias)) as rest:
        async for event in rest:
            yield event


async def _first_token(before: str, text: str, tokenize: Tokenize) -> int:
    """Some tokenizers put a space before a text, so it is encoded where it stands."""
    start, whole = await tokenize(before), await tokenize(before + text)
    return whole[len(start)] if whole[: len(start)] == start != whole else (await tokenize(text))[0]
