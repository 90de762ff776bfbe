"""Gives every model tool calling: its own where that works, else through the text format."""

import re
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import count, pairwise

from sandloop.core.errors import NoToolCallingError
from sandloop.core.events import Notice, Piece, Retraction, Spent
from sandloop.core.messages import Call, Message, Reply
from sandloop.core.model import Abilities, Model, ModelEvent, Request
from sandloop.core.settings import ToolCalls
from sandloop.models.counts import dropped_tools, lost_start
from sandloop.models.scanner import Scanner
from sandloop.models.textformat import as_text


class Calling:
    """A model whose replies come with their calls read out, each under an id of its own."""

    def __init__(self, model: Model, tool_calls: ToolCalls) -> None:
        self._model = model
        self._may_switch = tool_calls == "auto"
        self._as_text = tool_calls == "text" or (tool_calls == "auto" and not model.abilities.tools)
        self._doubt_tools = True
        self._doubt_length = True

    @property
    def abilities(self) -> Abilities:
        """As the model's own, with `tools` false while calls are written as text."""
        return replace(self._model.abilities, tools=not self._as_text)

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        while True:
            in_text = self._as_text and bool(request.tools)
            try:
                async with aclosing(self._stream(request, in_text)) as events:
                    async for event in events:
                        yield event
                return
            except NoToolCallingError as error:
                if in_text or not self._may_switch:
                    raise NoToolCallingError(f"{error}; use --tool-calls text") from error
                self._as_text = True
                yield Retraction(keep=sum(len(piece.text) for piece in request.prefix))
                yield Notice(f"{error}; calls will be written as text (--tool-calls text starts that way)", "warning")

    async def _stream(self, request: Request, in_text: bool) -> AsyncGenerator[ModelEvent, None]:
        sent = request
        if in_text:
            messages = as_text(request.messages, request.tools)
            sent = replace(request, messages=messages, tools=(), until=_after_first_block(request.prefix))
        labeller = _Labeller(request.prefix, fences=in_text) if request.tools else None
        async with aclosing(self._model.stream(sent)) as events:
            async for event in events:
                if labeller and isinstance(event, Piece) and event.part == "text":
                    for piece in labeller.feed(event):
                        yield piece
                elif isinstance(event, Reply):
                    reply = event
                else:
                    yield event
        if labeller:
            reply = labeller.read_calls(reply)
            for piece in labeller.release():
                yield piece
        if sent.tools and self._doubt_tools and not reply.calls and dropped_tools(sent, reply):
            cause = f"the server read only {reply.usage.input_tokens} tokens, so it has dropped the tools"
            if self._may_switch:
                yield Spent(reply.usage)
                raise NoToolCallingError(cause)
            yield Notice(f"{cause}; use --tool-calls text", "warning")
        elif self._doubt_length and lost_start(sent, reply):
            self._doubt_length = False
            yield Notice(
                f"the server read only {reply.usage.input_tokens} tokens, so it has probably dropped the start of "
                "the conversation; give it a longer context",
                "warning",
            )
        self._doubt_tools &= not sent.tools
        yield replace(reply, calls=tuple(_with_unique_ids(reply.calls, request.messages)))


class _Labeller:
    """Marks the pieces that spell a call, so that readers can tell them from prose."""

    def __init__(self, prefix: Sequence[Piece], *, fences: bool) -> None:
        self._scanner = Scanner(fences=fences)
        self._written = [piece.text for piece in prefix if piece.part != "reasoning"]
        self._scanner.feed("".join(self._written))
        self._released = sum(map(len, self._written))
        self._held: deque[Piece] = deque()

    def feed(self, piece: Piece) -> Iterator[Piece]:
        self._scanner.feed(piece.text)
        self._written.append(piece.text)
        self._held.append(piece)
        return self.release()

    def release(self) -> Iterator[Piece]:
        while self._held and self._released + len(self._held[0].text) <= self._scanner.settled:
            piece = self._held.popleft()
            start, end = self._released, self._released + len(piece.text)
            self._released = end
            spans = [(block.start, block.end or end) for block in self._scanner.blocks]
            edges = [] if piece.ids else [edge for span in spans for edge in span if start < edge < end]
            for low, high in pairwise([start, *dict.fromkeys(edges), end]):  # A token cannot be cut in two.
                in_call = any(first < high and low < last for first, last in spans)
                yield Piece(piece.text[low - start : high - start], "call" if in_call else "text", piece.ids)

    def read_calls(self, reply: Reply) -> Reply:
        calls = self._scanner.finish()
        if not calls or reply.calls:  # A server that parsed some calls has parsed them all.
            return reply
        raw = "".join(self._written)
        edges = [0, *(edge for block in self._scanner.blocks for edge in (block.start, block.end)), None]
        prose = (raw[start:end].strip() for start, end in zip(edges[::2], edges[1::2], strict=True))
        return replace(reply, text="\n".join(filter(None, prose)), calls=tuple(calls), raw=raw)


def _after_first_block(prefix: Sequence[Piece]) -> Callable[[str], bool]:
    """Left to go on after a command, a small model invents its output."""
    scanner = Scanner(fences=True)
    scanner.feed("".join(piece.text for piece in prefix if piece.part != "reasoning"))

    def until(text: str) -> bool:
        scanner.feed(text)
        return scanner.has_whole_block

    return until


def _with_unique_ids(calls: Sequence[Call], history: Sequence[Message]) -> Iterator[Call]:
    used = {call.id for message in history if isinstance(message, Reply) for call in message.calls}
    fresh = (f"call{number:05}" for number in count(len(used) + 1))  # Nine characters, as Mistral's templates demand.
    for call in calls:
        call_id = call.id
        while not call_id or call_id in used:
            call_id = next(fresh)
        used.add(call_id)
        # Providers refuse a history in which a tool's name has any other characters.
        yield Call(call_id, re.sub(r"[^\w-]", "_", call.name, flags=re.ASCII)[:64] or "unnamed", call.arguments)
