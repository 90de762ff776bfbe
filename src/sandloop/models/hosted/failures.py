"""Sorts a provider's failures by what should happen next, and words them for the user."""

import re
from collections.abc import Iterator

import httpx2
from pydantic_ai import exceptions as ai

from sandloop.core.errors import ContextOverflowError, NoToolCallingError, ProviderError, TransientError
from sandloop.models.names import KEY_VARIABLES, public_url, split_name, without_keys

# Self-hosted servers have no agreed codes for these, only wordings.
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|(prompt|input) is too long|maximum (model length|number of tokens allowed)", re.I
)
_NO_TOOLS = re.compile(
    r"enable-auto-tool-choice|requires --jinja|(not|n't) support (tool|function)|support tool use"
    r"|(tools?|function calling|tool[ _](calling|use|choice))\W+(is |are )?(not supported|unsupported)",
    re.I,
)
_NO_VISION = re.compile(r"\b(image|multi-?modal|vision)", re.I)


class NoVisionError(ProviderError):
    """The model refuses pictures."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def sort_failure(error: Exception, model: str, address: str) -> ProviderError:
    status = getattr(error, "status_code", None)
    said = _words(getattr(error, "body", None)) or getattr(error, "message", None) or str(error) or type(error).__name__
    said = " ".join(without_keys(said).split())[:400].rstrip(".")
    detail = f"{status}: {said}" if status else said
    wait = getattr(error, "retry_after", None)

    if any(isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) for cause in causes(error)):
        reason = [str(cause) for cause in causes(error) if str(cause)][-1].rstrip(".")
        return TransientError(f"cannot connect to {address} ({reason})", unreachable=True)
    for response in (getattr(cause, "response", None) for cause in causes(error)):
        if isinstance(response, httpx2.Response) and response.has_redirect_location:
            target = public_url(response.headers["location"])
            return ProviderError(f"{address} redirects to {target}; give --base-url the address that it has moved to")
    if isinstance(error, ai.ModelQuotaExceededError):
        return ProviderError(f"the quota for {model} is used up ({detail}); add credit, or name another model")
    if isinstance(error, ai.ModelRateLimitError) or status == 429:
        return TransientError(f"{model} is rate-limited ({detail})", wait=wait, rate_limit=True)
    if isinstance(error, ai.ModelAuthenticationError) or status in (401, 403):
        return ProviderError(f"{address} refused the key ({detail}); check {KEY_VARIABLES[split_name(model)[0]][0]}")
    if isinstance(error, ai.ModelContextWindowExceededError) or status == 413 or _TOO_LONG.search(said):
        return ContextOverflowError(f"the conversation is too long for {model} ({detail})")
    if _NO_TOOLS.search(said):
        return NoToolCallingError(f"{model} has no tool calling ({detail})")
    # llama.cpp refuses pictures with a 500. A model's own name may well hold one of the words.
    if (status or 0) <= 500 and _NO_VISION.search(re.sub(rf"\b{re.escape(split_name(model)[1])}\b", "", said)):
        return NoVisionError(f"{model} refused the request ({detail})")
    if isinstance(error, ai.ModelNotFoundError) or status == 404:
        hint = ", which usually ends in /v1" if split_name(model)[0] in ("openai", "ollama") else ""
        hint = "" if address.endswith("/v1") else hint
        return ProviderError(f"{address} has no model {model} ({detail}); check the name and the address{hint}")
    if isinstance(error, ai.ModelRequestRejectedError | ai.UserError) or (status and status < 500 and status != 408):
        return ProviderError(f"{model} refused the request ({detail}); check the model's options")
    return TransientError(f"{model} failed ({detail})", wait=wait)


def _words(body: object) -> str:
    """The sentence for people in an error's body."""
    if isinstance(body, dict):
        return next(filter(None, (_words(body.get(key)) for key in ("error", "message", "detail"))), "")
    return str(body) if body else ""
