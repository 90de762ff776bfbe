"""Asks a self-hosted server what it can do. No completion is requested, and silence is no failure."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import httpx2

from sandloop.core.model import Abilities
from sandloop.models.names import api_key

SECONDS = 3


async def probe(client: httpx2.AsyncClient, provider: str, name: str, url: str, assumed: Abilities) -> Abilities:
    """The assumed abilities, corrected by what Ollama, vLLM or llama.cpp says of itself."""
    key = api_key(provider)
    url = url.rstrip("/")
    root = url.removesuffix("/v1")

    async def ask(method: str, address: str, body: dict[str, str] | None = None) -> Any:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        response = await client.request(method, address, json=body, headers=headers, timeout=SECONDS)
        return response.raise_for_status().json()

    with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError, AttributeError):
        if provider == "ollama":
            listed = (await ask("POST", f"{root}/api/show", {"model": name}))["capabilities"]
            return replace(assumed, tools="tools" in listed, vision="vision" in listed)
        models = (await ask("GET", f"{url}/models"))["data"]
        entry = next((model for model in models if model["id"] == name), models[0])
        if entry["owned_by"] == "vllm":
            return replace(assumed, context_tokens=entry.get("max_model_len"))
        if entry["owned_by"] == "llamacpp":
            props = await ask("GET", f"{root}/props")
            return replace(
                assumed,
                tools=props.get("chat_template_caps", {}).get("supports_tools", "tools" in props["chat_template"]),
                vision=props.get("modalities", {}).get("vision", False),
                context_tokens=props["default_generation_settings"]["n_ctx"],
            )
    return assumed
