"""The shared model, with one client's sampling."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import asdict, dataclass, replace

from sandloop.core.messages import Reply
from sandloop.core.model import Abilities, Model, ModelEvent, Request
from sandloop.serve.chat.asking import Sampling


def stopped(text: str, stops: Iterable[str]) -> str:
    """Up to the first of the stop sequences."""
    return text[: min((place for stop in stops if (place := text.find(stop)) >= 0), default=len(text))]


@dataclass(frozen=True, slots=True)
class AsAsked:
    """`stop` is applied here, since a provider would also apply it in the middle of a command, or refuse it."""

    model: Model
    sampling: Sampling
    longest: int | None  # The server's --max-reply-tokens, which a client may only lower.

    @property
    def abilities(self) -> Abilities:
        return self.model.abilities

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        if request.until:  # A judge's, over which the client that it watches has no say.
            return self.model.stream(request)
        asked = asdict(self.sampling)
        limits, stops = (request.max_tokens, asked.pop("max_tokens"), self.longest), asked.pop("stop")
        unset = {name: value for name, value in asked.items() if getattr(request, name) is None}
        events = self.model.stream(replace(request, **unset, max_tokens=min(filter(None, limits), default=None)))
        return _stopping(events, stops) if stops else events


async def _stopping(events: AsyncGenerator[ModelEvent, None], stops: Iterable[str]) -> AsyncGenerator[ModelEvent, None]:
    """The history must not hold what the client never gets. An empty reply, though, would be asked for again."""
    async with aclosing(events):
        async for event in events:
            if isinstance(event, Reply) and not event.calls and (text := stopped(event.text, stops)).strip():
                event = (
                    event
                    if text == event.text
                    else replace(event, text=text, raw=None, opaque=None, sample=None, cut_off=False)
                )
            yield event
