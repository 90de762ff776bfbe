"""Asks a self-hosted server what it can do. No completion is requested, and silence is no failure."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import httpx2

from sandloop.core.errors import ProviderError
from sandloop.core.model import Abilities
from sandloop.models.names import api_key, public_url

SECONDS = 3

Probed = tuple[Abilities, str]


async def probe(client: httpx2.AsyncClient, provider: str, name: str, url: str, assumed: Abilities) -> Probed:
    """The assumed abilities, corrected by what Ollama, vLLM or llama.cpp says of itself, and which of them it is."""
    url = url.rstrip("/")
    root = url.removesuffix("/v1")

    async def ask(method: str, address: str, body: dict[str, str] | None = None) -> Any:
        response = await client.request(method, address, json=body, headers=_headers(provider), timeout=SECONDS)
        return response.raise_for_status().json()

    with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError, AttributeError):
        if provider == "ollama":
            listed = (await ask("POST", f"{root}/api/show", {"model": name}))["capabilities"]
            return replace(assumed, tools="tools" in listed, vision="vision" in listed), "ollama"
        models = (await ask("GET", f"{url}/models"))["data"]
        entry = next((model for model in models if model["id"] == name), models[0])
        continuing = replace(assumed, prefix=True, ruled_out=True)
        if entry["owned_by"] == "vllm":
            return replace(continuing, context_tokens=entry.get("max_model_len")), "vllm"
        if entry["owned_by"] == "llamacpp":
            props = await ask("GET", f"{root}/props")
            return replace(
                continuing,
                tools=props.get("chat_template_caps", {}).get("supports_tools", "tools" in props["chat_template"]),
                vision=props.get("modalities", {}).get("vision", False),
                context_tokens=props["default_generation_settings"]["n_ctx"],
            ), "llamacpp"
    return assumed, ""


async def tokenize(client: httpx2.AsyncClient, server: str, name: str, url: str, text: str) -> list[int]:
    """A text's tokens, from vLLM or llama.cpp."""
    body = {"model": name, "prompt": text, "add_special_tokens": False} if server == "vllm" else {"content": text}
    address = f"{url.rstrip('/').removesuffix('/v1')}/tokenize"
    try:
        response = await client.post(address, json=body, headers=_headers("openai"), timeout=10 * SECONDS)
        return [int(token) for token in response.raise_for_status().json()["tokens"]]
    except (httpx2.HTTPError, ValueError, LookupError, TypeError) as error:
        raise ProviderError(f"{public_url(address)} gives no tokens; let that path through to the server") from error


def _headers(provider: str) -> dict[str, str]:
    key = api_key(provider)
    return {"Authorization": f"Bearer {key}"} if key else {}
