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

from sandloop.core.errors import ContextOverflowError, ProviderError, TransientError, UsageError
from sandloop.core.events import Listener, Notice, Spent
from sandloop.core.model import Abilities, ModelEvent, Request
from sandloop.core.settings import ModelSettings
from sandloop.core.text.secrets import public_url
from sandloop.models import roles
from sandloop.models.hosted import convert, providers
from sandloop.models.hosted.client import Client, WholeReplyError
from sandloop.models.hosted.continuing import continued, written
from sandloop.models.hosted.endings import ending_of
from sandloop.models.hosted.failures import (
    NoVisionError,
    RolesError,
    causes,
    is_unexpected,
    lowered_limit,
    sort_failure,
)
from sandloop.models.hosted.pictures import Pictures
from sandloop.models.hosted.probe import probe, tokenize
from sandloop.models.names import split_name

STALL_SECONDS = 300  # Reasoning models, and servers on a CPU, are silent for minutes.
THINKING_SECONDS = 3600  # Of nothing but keep-alives.
LEAST_OLLAMA_CONTEXT = 16_384
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")


class HostedModel:
    """A provider's model, or a server's."""

    def __init__(self, settings: ModelSettings, client: Client) -> None:
        self._settings = settings
        self._client = client
        self._provider, self._name = split_name(settings.model)
        is_ollama = self._provider == "ollama" and not settings.given
        self._url = settings.base_url or (providers.ollama_url() if is_ollama else None)
        self._model = providers.build(self._settings, self._url, client, self._fit)
        self._address = public_url(self._model.base_url or self._provider).rstrip("/")
        self._server = ""
        self._concessions: frozenset[str] = frozenset()  # To the server's chat template.
        self._options_checked = False
        listed = convert.price(ai.ModelResponse([], model_name=self._name), self._provider) is not None
        self.abilities = Abilities(
            vision=self._model.profile.get("supports_image_input", True),
            seed=self._provider != "anthropic",
            priced=listed or self._provider == "openrouter",
        )

    async def probe(self, on_event: Listener) -> None:
        if self._url and self._provider in ("openai", "ollama"):
            found = await probe(self._client, self._provider, self._name, self._url, self.abilities)
            self.abilities, self._server = found
        context = self.abilities.context_tokens
        if self._server == "ollama" and (context or 0) < LEAST_OLLAMA_CONTEXT and not self._name.endswith("cloud"):
            size = f"{context:,} tokens" if context else "4,096 tokens by default"
            text = (  # Its Chat Completions take no option for that.
                f"Ollama gives this model a context of {size}, and silently drops what does not fit. For a larger one, "
                "use the slider in its app's settings, or start it as `OLLAMA_CONTEXT_LENGTH=64000 ollama serve`."
            )
            on_event(Notice(text, "warning"))

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        if not (self.abilities.prefix and (request.prefix or request.ruled_out or request.avoid)):
            return self._send(replace(request, prefix=()), {})
        longest = request.max_tokens or self._settings.max_reply_tokens
        tokens_of = partial(tokenize, self._client, self._server, self._name, self._url or "")
        return continued(request, longest, self._server, self._send, tokens_of)

    async def _send(self, request: Request, body: dict[str, Any]) -> AsyncGenerator[ModelEvent, None]:
        """Where the server refuses a request for its form, send it in another."""
        pictures: Pictures = request.memo.setdefault("pictures", Pictures())
        while True:
            concessions = self._concessions
            try:
                async with aclosing(self._stream(request, body, pictures)) as events:
                    async for event in events:
                        yield event
                pictures.accept(request.messages)
                return
            except NoVisionError as error:
                if not (self.abilities.vision and pictures.refuse(request.messages, str(error))):
                    raise
                yield Notice(f"{error}; going on without that picture", "warning")
            except RolesError as error:
                wanted = ["no system"] if "system" in str(error).lower() and "after" not in str(error) else []
                left = [each for each in (*wanted, "bridges", "no system") if each not in concessions]
                if not left:
                    raise
                self._concessions |= {left[0]}
            except ContextOverflowError as error:
                own = {name: value for name in _LIMIT_FIELDS if (value := (self._settings.extra_body or {}).get(name))}
                asked = next(iter((own | body).get(name) for name in own), None)
                if not (
                    limit := lowered_limit(str(error), asked or request.max_tokens or self._settings.max_reply_tokens)
                ):
                    raise
                request, body = replace(request, max_tokens=limit), body | dict.fromkeys(own, limit)
                if not request.memo.get("lowered"):
                    request.memo["lowered"] = True
                    yield Notice(f"the reply's limit is lowered to {limit:,} tokens, to fit beside the conversation")

    def _fit(self, turns: list[roles.Turn]) -> list[roles.Turn]:
        turns = roles.without_system(turns) if "no system" in self._concessions else turns
        return list(roles.bridged(turns)) if "bridges" in self._concessions else turns

    async def _stream(
        self, request: Request, body: dict[str, Any], pictures: Pictures
    ) -> AsyncGenerator[ModelEvent, None]:
        model, pieces_of = self._settings.model, convert.Joiner()
        begun: list[ai.ModelResponsePart] = [ai.TextPart(text)] if (text := written(request)) else []
        converted: convert.History = request.memo.setdefault("history", convert.History())
        history = converted.of(request.messages, vision=self.abilities.vision, refused=pictures.refused)
        history += [ai.ModelResponse(begun)] if begun else []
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
            if getattr(self._model, "stream_function", True) is None:  # A FunctionModel says so by an assertion.
                raise NotImplementedError
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(THINKING_SECONDS):
                    stream = await stack.enter_async_context(
                        direct.model_request_stream(self._model, history, **options)
                    )
                events = aiter(stream)
                while True:
                    async with asyncio.timeout(THINKING_SECONDS):
                        event = await anext(events, None)
                    if event is None:
                        break
                    for piece in pieces_of(event):
                        yield piece
                response = stream.get()
        except TimeoutError as error:
            raise TransientError(f"{model} sent nothing but keep-alives for {THINKING_SECONDS} s") from error
        except Exception as error:  # Each provider's library has errors of its own for what a server may send.
            if any(isinstance(cause, httpx2.ReadTimeout) for cause in causes(error)):
                raise TransientError(f"{model} was silent for {self._client.timeout.read:g} s") from error
            response = await self._read_whole_reply(error, history, options)
            for part in response.parts:
                for piece in pieces_of(ai.PartStartEvent(index=0, part=part)):
                    yield piece
        if dropped := self._dropped_options():
            yield Notice(f"{model} does not take {' or '.join(dropped)}, so that was not passed on", "warning")
        try:
            # What is not sent over a network cannot break off, and need not say that it has not.
            in_process = self._settings.given and not self._model.base_url and not response.finish_reason
            ending = "whole" if in_process else ending_of(response, model)
        except ProviderError:
            if response.usage.input_tokens:
                yield Spent(convert.to_usage(response, self._provider), resent=True)
            raise
        if ending == "garbled":
            reason = (response.provider_details or {}).get("finish_reason")
            yield Notice(f"the server could not read the call that {model} wrote ({reason})", "warning")
        yield convert.to_reply(replace(response, parts=[*begun, *response.parts]), self._provider, ending)

    def _dropped_options(self) -> list[str]:
        """The user's options that the provider's library left out of the first request. They are named once."""
        sent, settings = self._client.first_fields, self._settings
        if self._options_checked or sent is None:
            return []
        self._options_checked = True
        options = {name: f"--{name}" for name in ("temperature", "seed") if getattr(settings, name) is not None}
        options |= {name: f"{name} in --extra-body" for name in settings.extra_body or ()}
        return [option for name, option in options.items() if name not in sent]

    async def _read_whole_reply(
        self, error: Exception, history: list[ai.ModelMessage], options: dict[str, Any]
    ) -> ai.ModelResponse:
        """Parse the body that came in place of a stream, without paying for it twice. Else raise the failure."""
        if isinstance(error, NotImplementedError):  # Not every model of pydantic-ai's can stream.
            try:
                return await direct.model_request(self._model, history, **options)
            except Exception as failure:
                error = failure
        whole = next((cause for cause in causes(error) if isinstance(cause, WholeReplyError)), None)
        if whole:
            stored = httpx2.Response(200, content=whole.body, headers={"content-type": "application/json"})
            async with httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: stored)) as client:
                model = providers.build(self._settings, self._url, client)
                try:  # With room for a long reply, Anthropic's client would insist on a stream.
                    return await direct.model_request(
                        model, history, **{**options, "model_settings": {"max_tokens": 1}}
                    )
                except Exception as unreadable:
                    error = unreadable
        if is_unexpected(error):
            raise error
        raise sort_failure(error, self._settings, self._address) from error

    def _request_settings(self, request: Request, body: dict[str, Any]) -> RequestSettings:
        settings = self._settings
        extra = {**(settings.extra_body or {})}
        if "logit_bias" in body and isinstance(own_bias := extra.get("logit_bias"), dict):
            body = {**body, "logit_bias": own_bias | body["logit_bias"]}
        chosen = {
            "temperature": settings.temperature if request.temperature is None else request.temperature,
            "seed": settings.seed if request.seed is None else request.seed,
            "max_tokens": request.max_tokens or settings.max_reply_tokens,
            "top_p": request.top_p,
            "presence_penalty": request.presence_penalty,
            "frequency_penalty": request.frequency_penalty,
            **self._effort(request.reasoning_effort),
            # Our client adds Gemini's.
            "extra_body": None if self._provider == "google" and not settings.given else extra | body or None,
            "cache": True,
            "max_retries": 0,  # Ours are shown to the user, and cover streams that break.
        }
        return cast(RequestSettings, {name: value for name, value in chosen.items() if value is not None})

    def _effort(self, effort: str | None) -> dict[str, str | bool | None]:
        """pydantic-ai words it for the models that it knows to reason. A compatible server gets it as it is."""
        if self._url and self._provider in ("openai", "ollama"):
            return {"openai_reasoning_effort": effort}
        return {"thinking": False if effort == "none" else effort}


def _stall_seconds() -> float:
    setting = os.environ.get("SANDLOOP_STALL_SECONDS") or STALL_SECONDS
    try:
        return float(setting)
    except ValueError:
        raise UsageError(f"SANDLOOP_STALL_SECONDS must be a number of seconds, not {setting!r}") from None


@asynccontextmanager
async def open_hosted(settings: ModelSettings, on_event: Listener) -> AsyncIterator[HostedModel]:
    async with Client(_stall_seconds(), settings.extra_body) as client:
        model = HostedModel(settings, client)
        await model.probe(on_event)
        yield model
