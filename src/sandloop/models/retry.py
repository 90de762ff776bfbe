"""Sends a request again after a failure that may pass. Calls run only on a whole reply, so none runs twice."""

import asyncio
import random
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import count

from sandloop.core.errors import BlockedError, FilteredError, ProviderError, TransientError
from sandloop.core.events import Notice, Piece, Retraction
from sandloop.core.model import Abilities, Model, ModelEvent, Request

TRIES = 8
TRIES_IF_NEVER_REACHED = 3  # A wrong address is then likelier than an outage.
TRIES_IF_FILTERED = 3
FIRST_WAIT = 0.5
LONGEST_WAIT = 600


class Retrying:
    """A model that backs off and tries again."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._reached = False

    @property
    def abilities(self) -> Abilities:
        return self._model.abilities

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        filtered = 0
        for tries in count(1):
            written = False
            try:
                async with aclosing(self._model.stream(request)) as events:
                    async for event in events:
                        self._reached = True
                        written |= isinstance(event, Piece)
                        yield event
                return
            except TransientError as error:
                if written:
                    yield Retraction(keep=sum(len(piece.text) for piece in request.prefix))
                filtered += isinstance(error, FilteredError)
                if filtered >= TRIES_IF_FILTERED:
                    raise BlockedError(f"{error}, {filtered} times; reword the task, or name another model") from error
                wait = self._wait(error, tries)
                yield Notice(f"{error}; trying again in {wait:.1f} s", "rate_limit" if error.rate_limit else "retry")
                await asyncio.sleep(wait)

    def _wait(self, error: TransientError, tries: int) -> float:
        self._reached |= not error.unreachable
        if not self._reached and tries >= TRIES_IF_NEVER_REACHED:
            raise ProviderError(f"{error}; check the address, and that the server is running") from error
        if tries >= TRIES:
            raise ProviderError(f"{error}; gave up after {tries} tries, so try again later") from error
        if error.wait is not None and error.wait > LONGEST_WAIT:
            raise ProviderError(f"{error}; try again in {error.wait / 60:.0f} minutes, as it asks") from error
        backoff = FIRST_WAIT * 2.0 ** (tries - 1) * random.uniform(0.75, 1.25)
        return max(backoff, error.wait or 0)
