"""Model names, and the checks on them that need no network."""

import os
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from sandloop.core.errors import UsageError
from sandloop.core.secrets import secrets_in
from sandloop.core.settings import EMBEDDED_MODEL, EXAMPLE_MODEL, ModelSettings

KEY_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "google": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "deepseek": ("DEEPSEEK_API_KEY",),
    "openrouter": ("OPENROUTER_API_KEY",),
    "ollama": ("OLLAMA_API_KEY",),
}
INSTALL_LOCAL = "install sandloop's `local` extra (in a clone: pip install '.[local]')"


def split_name(model: str) -> tuple[str, str]:
    """The provider, and its own name for the model."""
    provider, _, name = model.strip().partition(":")
    if provider.lower() not in (*KEY_VARIABLES, "local") or not name.strip():
        raise UsageError(
            f"unknown model {model!r}; write PROVIDER:NAME, as in {EXAMPLE_MODEL}, "
            f"where PROVIDER is {', '.join(KEY_VARIABLES)} or local"
        )
    return provider.lower(), name.strip()


def api_key(provider: str) -> str | None:
    """The provider's key, from its usual variable."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in KEY_VARIABLES[provider])), None)


def secrets_of(settings: ModelSettings) -> list[str]:
    """The providers' keys, and the secrets in `--extra-body`."""
    keys = (os.environ.get(name, "").strip() for names in KEY_VARIABLES.values() for name in names)
    return [*filter(None, keys), *secrets_in(settings.extra_body)]


def public_url(url: str) -> str:
    """The address without its password and query, either of which may be secret."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()


def check_model(settings: ModelSettings) -> None:
    """Raise `UsageError` for settings that cannot work, before anything is loaded."""
    provider, name = split_name(settings.model)
    if provider == "local":
        _check_local(settings, name)
        return
    key, variable = api_key(provider), KEY_VARIABLES[provider][0]
    if key and not (key.isascii() and key.isprintable()):
        raise UsageError(f"{variable} holds characters that no key has; copy the key again")
    if settings.base_url:
        _check_url(settings.base_url)
    elif not key and provider != "ollama":
        raise UsageError(f"{settings.model} needs a key; set {variable}, or name your own server with --base-url")


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(f"--base-url {url} is not an address; write it as in http://localhost:8000/v1")


def _check_local(settings: ModelSettings, name: str) -> None:
    if settings.base_url:
        raise UsageError(
            f"--base-url needs the server's name for its model, as in -m openai:NAME, not {settings.model}"
        )
    if name.startswith(("/", ".", "~")) and not Path(name).expanduser().is_dir():
        raise UsageError(f"there is no model folder {name}; check the path, or give a Hugging Face id")
    if find_spec("torch") and find_spec("transformers"):
        return
    if settings.model == EMBEDDED_MODEL:
        raise UsageError(
            f"no model is named. Either name a hosted one with -m or SANDLOOP_MODEL, as in -m {EXAMPLE_MODEL}, "
            f"or {INSTALL_LOCAL} to try the small embedded model"
        )
    raise UsageError(f"{settings.model} needs torch and transformers; {INSTALL_LOCAL}")
