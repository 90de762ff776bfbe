"""Reads a model's stream in a task of its own, so that it can be awaited together with the judges."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import aclosing
from typing import Self

from sandloop.core.events import Piece
from sandloop.core.messages import Reply, Usage
from sandloop.core.model import Model, ModelEvent, Request

CHARACTERS_A_TOKEN = 4  # For requests that are cut, since a provider gives its counts only at the end.


def estimated_input(request: Request) -> int:
    calls = (call for message in request.messages if isinstance(message, Reply) for call in message.calls)
    characters = sum(len(message.text) for message in request.messages) + sum(len(call.arguments) for call in calls)
    return characters // CHARACTERS_A_TOKEN


class Writer:
    """One request. Sets `news` whenever there are events to collect. Leaving the block cuts the stream."""

    def __init__(self, model: Model, request: Request, news: asyncio.Event) -> None:
        self._model, self._request, self._news = model, request, news
        self._events: deque[ModelEvent | Exception] = deque()
        self._written = 0
        self._billed: Usage | None = None

    @property
    def usage(self) -> Usage:
        return self._billed or Usage(estimated_input(self._request), self._written)

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._read())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    def events(self) -> Iterator[ModelEvent]:
        """Those that are in. Raises the model's failure."""
        while self._events:
            if isinstance(event := self._events.popleft(), Exception):
                raise event
            yield event

    async def _read(self) -> None:
        try:
            async with aclosing(self._model.stream(self._request)) as events:
                async for event in events:
                    if isinstance(event, Piece):
                        self._written += len(event.ids) or max(1, len(event.text) // CHARACTERS_A_TOKEN)
                    if isinstance(event, Reply):
                        reply, self._billed = event, event.usage
                    else:
                        self._put(event)
            self._put(reply)  # Once the stream has closed by itself, so that its connection can be used again.
        except Exception as error:
            self._put(error)

    def _put(self, event: ModelEvent | Exception) -> None:
        self._events.append(event)
        self._news.set()
