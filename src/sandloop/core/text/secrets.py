"""Tells secrets from ordinary values, so that they can be kept out of what is stored and shown."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

HIDDEN = "[key]"

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:api_?keys?|key|secrets?|passw(?:or)?d|pass|credentials?|auth|authorization|bearer|cookie|signature"
    r"|jwt|pwd|dsn|connection_string)$"
    r"|(?:^|_)(?:secret|private_key|access_key)_"
    r"|(?<!eos_)(?<!bos_)(?<!pad_)(?<!unk_)(?<!stop_)token$"
)
_PASSWORD_IN_URL = re.compile(r"[\w+]+://[^/\s:@]*:[^/\s]+@")
_ASSIGNMENT = re.compile(r"""\b(\w++)=(?:"[^"]*+"|'[^']*+'|[^\s;&|]++)""")
_NO_SECRET = re.compile(r"(?:cache|routing|idempotency)_key$")
_STAND_IN = re.compile(r"placeholder|no.?key|not.?needed|required|dummy|example|your.", re.IGNORECASE)
_RANDOM = re.compile(r"^sk-|\d\D*[a-zA-Z]|[a-zA-Z]\D*\d|[a-z][A-Z]")


def looks_like_a_key(value: str) -> bool:
    """False for a stand-in such as `placeholder`, which a server without keys is given and a text may well hold."""
    return len(value) >= 16 and not _STAND_IN.search(value) and bool(_RANDOM.search(value))


def _is_secret(name: object, value: Any, body: Mapping[str, Any]) -> bool:
    if name == "value":  # As in a list of headers.
        name = body.get("name", body.get("key"))
    elif name == "key" and "value" in body:
        return False
    if isinstance(value, str) and _PASSWORD_IN_URL.match(value):
        return True
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", str(name)).lower()
    named = _SECRET_NAME.search(words) and not _NO_SECRET.search(words)
    return bool(named) and isinstance(value, str | list | Mapping)


def hidden(body: Any) -> Any:
    """A JSON value with `HIDDEN` under each name that stands for a secret, at any depth."""
    if isinstance(body, Mapping):
        return {name: HIDDEN if _is_secret(name, value, body) else hidden(value) for name, value in body.items()}
    return [hidden(item) for item in body] if isinstance(body, list | tuple) else body


def secrets_in(body: Any, *, secret: bool = False) -> Iterator[str]:
    """The texts that `hidden` takes out."""
    if isinstance(body, Mapping):
        for name, value in body.items():
            yield from secrets_in(value, secret=secret or _is_secret(name, value, body))
    elif isinstance(body, list | tuple):
        for item in body:
            yield from secrets_in(item, secret=secret)
    elif secret and isinstance(body, str) and body:
        yield body


def blanked(value: Any, secrets: Iterable[str]) -> Any:
    """A JSON value with `HIDDEN` in place of each secret in its texts."""
    secrets = sorted(secrets, key=len, reverse=True)
    if not secrets:
        return value
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, HIDDEN)
        return value
    if isinstance(value, Mapping):
        return {name: blanked(item, secrets) for name, item in value.items()}
    return [blanked(item, secrets) for item in value] if isinstance(value, list | tuple) else value


def without_hidden(body: Any) -> Any:
    """A JSON value without the names whose values were hidden."""
    if isinstance(body, Mapping):
        return {name: without_hidden(value) for name, value in body.items() if value != HIDDEN}
    return [without_hidden(item) for item in body] if isinstance(body, list) else body


def shareable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings as a page may show them. An earlier release kept `--extra-body` as it was given."""
    return {name: hidden(value) if name == "extra_body" else value for name, value in settings.items()}


def masked(text: str) -> str:
    """A command or an address, without the passwords in its URLs and the values of variables with secret names."""
    text = re.sub(r"(?<=://)[^/\s@]++@", f"{HIDDEN}@", text)
    return _ASSIGNMENT.sub(lambda found: f"{found[1]}={HIDDEN}" if _is_secret(found[1], "", {}) else found[0], text)


def public_url(url: str) -> str:
    """The address without its password and query, either of which may be secret."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
