"""The one adapter for every provider that is reached over HTTP."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

import httpx2
from pydantic_ai import direct
from pydantic_ai import messages as ai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings as RequestSettings
from pydantic_ai.tools import ToolDefinition

from sandloop.core.errors import ProviderError, TransientError, UsageError
from sandloop.core.events import Notice
from sandloop.core.messages import ToolResult
from sandloop.core.model import Abilities, ModelEvent, Request
from sandloop.core.settings import ModelSettings
from sandloop.models.hosted import convert, providers
from sandloop.models.hosted.continuing import continued, written
from sandloop.models.hosted.failures import NoVisionError, causes, sort_failure
from sandloop.models.hosted.probe import probe, tokenize
from sandloop.models.names import public_url, split_name

STALL_SECONDS = 300  # Reasoning models, and servers on a CPU, are silent for minutes.


class _WholeReplyError(Exception):
    """The server answered a request for a stream with one JSON body."""

    def __init__(self, body: bytes) -> None:
        self.body = body


async def _catch_whole_reply(response: httpx2.Response) -> None:
    generates = response.request.url.path.endswith(("/completions", "/messages", "/responses"))
    if generates and response.is_success and response.headers.get("content-type", "").startswith("application/json"):
        raise _WholeReplyError(await response.aread())


class HostedModel:
    """A provider's model, or a server's."""

    def __init__(self, settings: ModelSettings, client: httpx2.AsyncClient) -> None:
        self._settings = settings
        self._client = client
        self._provider, self._name = split_name(settings.model)
        self._url = settings.base_url or (providers.ollama_url() if self._provider == "ollama" else None)
        self._model = providers.build(self._provider, self._name, self._url, client)
        self._address = public_url(self._model.base_url or self._provider).rstrip("/")
        self._stall_seconds = _stall_seconds()
        self._server = ""
        listed = convert.price(ai.ModelResponse([], model_name=self._name), self._provider) is not None
        self.abilities = Abilities(
            vision=self._model.profile.get("supports_image_input", True),
            seed=self._provider != "anthropic",
            priced=listed or self._provider == "openrouter",
        )

    async def probe(self) -> None:
        if self._url and self._provider in ("openai", "ollama"):
            found = await probe(self._client, self._provider, self._name, self._url, self.abilities)
            self.abilities, self._server = found

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        if not (self.abilities.prefix and (request.prefix or request.ruled_out or request.avoid)):
            return self._send(replace(request, prefix=()), {})
        longest = request.max_tokens or self._settings.max_reply_tokens
        tokens_of = partial(tokenize, self._client, self._server, self._name, self._url or "")
        return continued(request, longest, self._server, self._send, tokens_of)

    async def _send(self, request: Request, body: dict[str, Any]) -> AsyncGenerator[ModelEvent, None]:
        while True:
            vision = self.abilities.vision
            try:
                async with aclosing(self._stream(request, body, vision)) as events:
                    async for event in events:
                        yield event
                return
            except NoVisionError as error:
                if not (vision and any(isinstance(m, ToolResult) and m.image for m in request.messages)):
                    raise
                self.abilities = replace(self.abilities, vision=False)
                yield Notice(f"{error}; going on without pictures", "warning")

    async def _stream(self, request: Request, body: dict[str, Any], vision: bool) -> AsyncGenerator[ModelEvent, None]:
        begun: list[ai.ModelResponsePart] = [ai.TextPart(text)] if (text := written(request)) else []
        history = convert.to_history(request.messages, vision=vision) + ([ai.ModelResponse(begun)] if begun else [])
        tools = [
            ToolDefinition(name=t.name, description=t.description, parameters_json_schema=t.parameters, strict=False)
            for t in request.tools
        ]
        options: dict[str, Any] = {
            "model_settings": self._request_settings(request, body),
            "model_request_parameters": ModelRequestParameters(function_tools=tools),
            "instrument": False,
        }
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(self._stall_seconds):
                    stream = await stack.enter_async_context(
                        direct.model_request_stream(self._model, history, **options)
                    )
                events = aiter(stream)
                while True:
                    async with asyncio.timeout(self._stall_seconds):
                        event = await anext(events, None)
                    if event is None:
                        break
                    for piece in convert.to_pieces(event):
                        yield piece
                response = stream.get()
            if not _ended_properly(response):
                raise TransientError(f"the reply of {self._settings.model} broke off")
        except ProviderError:
            raise
        except TimeoutError as error:
            raise TransientError(f"{self._settings.model} was silent for {self._stall_seconds:g} s") from error
        except Exception as error:  # Each provider's library has errors of its own for what a server may send.
            response = await self._read_whole_reply(error, history, options)
            for part in response.parts:
                for piece in convert.to_pieces(ai.PartStartEvent(index=0, part=part)):
                    yield piece
        if response.finish_reason == "content_filter":
            yield Notice("the provider's content filter stopped this reply", "warning")
        yield convert.to_reply(replace(response, parts=[*begun, *response.parts]), self._provider)

    async def _read_whole_reply(
        self, error: Exception, history: list[ai.ModelMessage], options: dict[str, Any]
    ) -> ai.ModelResponse:
        """Parse the body that came in place of a stream, without paying for it twice. Else raise the failure."""
        whole = next((cause for cause in causes(error) if isinstance(cause, _WholeReplyError)), None)
        if whole:
            stored = httpx2.Response(200, content=whole.body, headers={"content-type": "application/json"})
            async with httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: stored)) as client:
                model = providers.build(self._provider, self._name, self._url, client)
                try:  # With room for a long reply, Anthropic's client would insist on a stream.
                    return await direct.model_request(
                        model, history, **{**options, "model_settings": {"max_tokens": 1}}
                    )
                except Exception as unreadable:
                    error = unreadable
        raise sort_failure(error, self._settings.model, self._address) from error

    def _request_settings(self, request: Request, body: dict[str, Any]) -> RequestSettings:
        settings = self._settings
        extra = {**(settings.extra_body or {})}
        if "logit_bias" in body and isinstance(own_bias := extra.get("logit_bias"), dict):
            body = {**body, "logit_bias": own_bias | body["logit_bias"]}
        chosen = {
            "temperature": settings.temperature if request.temperature is None else request.temperature,
            "seed": settings.seed if request.seed is None else request.seed,
            "max_tokens": request.max_tokens or settings.max_reply_tokens,
            "extra_body": extra | body or None,
            "cache": True,
            "max_retries": 0,  # Ours are shown to the user, and cover streams that break.
        }
        return cast(RequestSettings, {name: value for name, value in chosen.items() if value is not None})


def _ended_properly(response: ai.ModelResponse) -> bool:
    """A stream's last chunks give a reason for stopping or, from some routers, only the token counts."""
    if (response.provider_details or {}).get("finish_reason"):
        return True
    return response.finish_reason is not None and response.usage.output_tokens > 0


def _stall_seconds() -> float:
    setting = os.environ.get("SANDLOOP_STALL_SECONDS") or STALL_SECONDS
    try:
        return float(setting)
    except ValueError:
        raise UsageError(f"SANDLOOP_STALL_SECONDS must be a number of seconds, not {setting!r}") from None


@asynccontextmanager
async def open_hosted(settings: ModelSettings) -> AsyncIterator[HostedModel]:
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=100)
    timeout = httpx2.Timeout(3600, connect=10)  # Silence is timed by the stream's reader.
    hooks = {"response": [_catch_whole_reply]}
    async with httpx2.AsyncClient(limits=limits, timeout=timeout, event_hooks=hooks) as client:
        model = HostedModel(settings, client)
        await model.probe()
        yield model
