"""A transformers model behind the `Model` protocol."""

import asyncio
import atexit
import random
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from functools import cache
from typing import Any, Literal, TypeVar

from jinja2 import TemplateError
from pydantic import BaseModel, Field, ValidationError

from sandloop.core.errors import ContextOverflowError, NoToolCallingError, ProviderError, UsageError
from sandloop.core.events import Listener, Notice, Piece
from sandloop.core.messages import Reply
from sandloop.core.model import Abilities, ModelEvent, Request
from sandloop.core.settings import EMBEDDED_MODEL, EXAMPLE_MODEL, ModelSettings
from sandloop.models.local.encoding import Encoder
from sandloop.models.local.engine import Engine, Generation
from sandloop.models.local.loading import load
from sandloop.models.local.sampling import Sampling
from sandloop.models.local.writing import Draft
from sandloop.models.names import split_name

CPU_REPLY_TOKENS = 1024  # A small model can repeat itself until its context is full, which takes a CPU an hour.
LEAST_ROOM = 64  # With less left for the reply, the context counts as full.

T = TypeVar("T")
_LOADING = threading.Lock()


class Extras(BaseModel, extra="forbid"):
    """What `--extra-body` may hold for a local model."""

    top_k: int | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    chat_template_kwargs: dict[str, Any] = {}  # As vLLM and llama.cpp name them.

    @classmethod
    def of(cls, settings: ModelSettings) -> "Extras":
        try:
            return cls.model_validate(settings.extra_body or {})
        except ValidationError as error:
            first = error.errors()[0]
            raise UsageError(
                f"--extra-body {first['loc'][0]}: {first['msg']}; a local model takes {', '.join(cls.model_fields)}"
            ) from None


class LocalModel:
    """Batches the requests that overlap, and reuses the KV cache for what a prompt shares with a recent one."""

    def __init__(self, network: Any, tokenizer: Any, settings: ModelSettings) -> None:
        self._settings = settings
        self._extras = Extras.of(settings)
        self._tokenizer = tokenizer
        self._defaults = network.generation_config
        ends = self._defaults.eos_token_id
        ends = [*ends, tokenizer.eos_token_id] if isinstance(ends, list) else [ends, tokenizer.eos_token_id]
        self._end_ids = frozenset(token for token in ends if token is not None)
        self._encoder = Encoder(tokenizer, self._end_ids, self._extras.chat_template_kwargs)
        self._context: int = getattr(network.config.get_text_config(), "max_position_embeddings", None) or 2**20
        self._longest = settings.max_reply_tokens or (CPU_REPLY_TOKENS if network.device.type == "cpu" else 2**20)
        self.abilities = Abilities(
            tools=self._encoder.takes_tools,
            prefix=True,
            ruled_out=True,
            seed=True,
            greedy=not self._defaults.do_sample,
            context_tokens=self._context,
        )
        self.engine = Engine(network)

    def close(self) -> None:
        self.engine.close()

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        """A reply's `sample` has the prefix's ids too, and log-probabilities for the new tokens alone."""
        prompt_ids = self._prompt(request)
        prefix = [replace(piece, ids=piece.ids or tuple(self._encoder.ids(piece.text))) for piece in request.prefix]
        draft = Draft(self._tokenizer, prompt_ids, prefix)
        longest = min(request.max_tokens or self._longest, self._context - len(prompt_ids))
        events: asyncio.Queue[Piece | Reply | Exception] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def send(event: Piece | Reply | Exception) -> None:
            loop.call_soon_threadsafe(events.put_nowait, event)

        def on_token(token: int, logprob: float) -> bool:
            whole = token in self._end_ids
            if piece := draft.add(token, logprob, spell=not whole):
                send(piece)
                whole = piece.part == "text" and request.until is not None and request.until(piece.text)
            if whole or len(draft.ids) >= longest:
                send(draft.reply(cut_off=not whole, reused=job.reused))
                return False
            return True

        sampling = self._sampling(request, len(prompt_ids))
        job = Generation([*prompt_ids, *draft.ids], sampling, on_token, send, request.ruled_out)
        job.longest = len(prompt_ids) + longest
        self.engine.submit(job)
        try:
            while isinstance(event := await events.get(), Piece):
                yield event
        finally:
            job.ended.set()
        if isinstance(event, Exception):
            raise ProviderError(
                f"{self._settings.model} failed ({event}); try a smaller model or fewer runs"
            ) from event
        yield event

    def _prompt(self, request: Request) -> list[int]:
        name = self._settings.model
        if request.tools and not self.abilities.tools:
            raise NoToolCallingError(f"the chat template of {name} has no tool calls of a form that sandloop reads")
        too_long = ContextOverflowError(f"the conversation is longer than the {self._context} tokens that {name} reads")
        if sum(len(message.text) for message in request.messages) > 32 * self._context:  # Not worth encoding.
            raise too_long
        try:
            ids = self._encoder.encode(request.messages, request.tools)
        except TemplateError as error:
            raise ProviderError(f"the chat template of {name} refuses this conversation: {error}") from error
        if len(ids) + LEAST_ROOM > self._context:
            raise too_long
        return ids

    def _sampling(self, request: Request, start: int) -> Sampling:
        settings, extras, defaults = self._settings, self._extras, self._defaults
        samples = bool(defaults.do_sample)
        return Sampling(
            temperature=_first(
                request.temperature, settings.temperature, defaults.temperature or 1.0 if samples else 0.0
            ),
            seed=_first(request.seed, settings.seed, random.getrandbits(63)),
            top_k=_first(extras.top_k, defaults.top_k if samples else None, 0),
            top_p=_first(request.top_p, extras.top_p, defaults.top_p if samples else None, 1.0),
            presence_penalty=request.presence_penalty or 0,
            frequency_penalty=request.frequency_penalty or 0,
            start=start,
        )


def _first(*values: T | None) -> T:
    return next(value for value in values if value is not None)


async def _abandonable(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but Ctrl-C does not have to wait for a download to end."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


@asynccontextmanager
async def open_local(settings: ModelSettings, on_event: Listener) -> AsyncIterator[LocalModel]:
    name, dtype = split_name(settings.model)[1], Extras.of(settings).dtype
    if settings.model == EMBEDDED_MODEL:
        on_event(
            Notice(
                "The embedded model is small, and only for trying things out. "
                f"Name a stronger one with -m, as in -m {EXAMPLE_MODEL}."
            )
        )
    network, tokenizer = await _abandonable(lambda: load(name, dtype))
    with closing(LocalModel(network, tokenizer, settings)) as model:
        yield model


async def kept_local(model: str) -> LocalModel:
    """A model that is loaded once and stays until the process ends, for runs that have no owner in common."""

    def get() -> LocalModel:
        with _LOADING:
            return _kept(model)

    return await _abandonable(get)


@cache
def _kept(model: str) -> LocalModel:
    kept = LocalModel(*load(split_name(model)[1]), ModelSettings(model))
    atexit.register(kept.close)
    return kept
