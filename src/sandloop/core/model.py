"""The `Model` protocol."""

from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from sandloop.core.events import Intervention, Notice, Piece, Retraction, Spent
from sandloop.core.messages import Message, Reply
from sandloop.core.toolbox import Tool


@dataclass(frozen=True, slots=True)
class Request:
    """Asks for one reply. A field left at None falls back on the model's settings."""

    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    prefix: Sequence[Piece] = ()  # The reply starts with these; only what follows them is streamed.
    ruled_out: frozenset[int] = frozenset()  # Tokens that may not come first after the prefix.
    avoid: frozenset[str] = frozenset()  # The same by their text, for a model whose pieces have no ids.
    seed: int | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    until: Callable[[str], bool] | None = None  # Given each new piece; a local model stops once it says True.
    # The same object for all requests of a conversation. A model is shared, so what it learns of one is kept here.
    memo: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    top_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    reasoning_effort: str | None = None  # As OpenAI names it, from none to xhigh.


@dataclass(frozen=True, slots=True)
class Abilities:
    """What a model can do, and which parts of a request it honours."""

    tools: bool = True  # It makes calls of its own. Else it is asked to write them as text.
    vision: bool = False  # It reads the pictures in results.
    prefix: bool = False  # It can go on from the start of a reply.
    ruled_out: bool = False
    seed: bool = False
    priced: bool = False  # Its usage has a cost.
    greedy: bool = False  # Without a temperature, it always takes the likeliest token.
    context_tokens: int | None = None


ModelEvent = Piece | Retraction | Notice | Intervention | Spent | Reply


class Model(Protocol):
    """A language model. One instance serves any number of conversations at once."""

    @property
    def abilities(self) -> Abilities: ...

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        """Yield pieces as they are written, and last the whole `Reply`. Closing it stops the writing."""
        ...


async def complete(model: Model, request: Request) -> Reply:
    """The reply alone, for callers that need no stream."""
    replies = [event async for event in model.stream(request) if isinstance(event, Reply)]
    return replies[-1]
