"""The HTTP client under every provider's library: the one place that sees what is really sent and received."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import httpx2

_GENERATES = ("/completions", "/messages", "/responses")
_GEMINI = ":streamGenerateContent"


class WholeReplyError(Exception):
    """The server answered a request for a stream with one JSON body."""

    def __init__(self, body: bytes) -> None:
        self.body = body


class Client(httpx2.AsyncClient):
    """Silence is timed in bytes, so a stream of keep-alives is waited for."""

    def __init__(self, stall_seconds: float, extra_body: Mapping[str, Any] | None) -> None:
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=100)
        super().__init__(limits=limits, timeout=httpx2.Timeout(stall_seconds, connect=10))
        self.first_fields: set[str] | None = None  # The names in the first request for a reply, at any depth.
        self._extra_body = extra_body

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        path = request.url.path
        if path.endswith(_GEMINI) and self._extra_body:  # pydantic-ai has no way to pass it on.
            headers = {name: value for name, value in request.headers.items() if name != "content-length"}
            body = _merged(json.loads(request.content), self._extra_body)
            request = self.build_request(request.method, request.url, headers=headers, json=body)
        if path.endswith((*_GENERATES, _GEMINI)):
            request.extensions["timeout"] = self.timeout.as_dict()
            if self.first_fields is None:
                self.first_fields = set(_names(json.loads(request.content)))
        response = await super().send(request, **options)
        is_json = response.headers.get("content-type", "").startswith("application/json")
        if path.endswith(_GENERATES) and response.is_success and is_json:
            try:
                raise WholeReplyError(await response.aread())
            finally:
                await response.aclose()
        return response


def _merged(body: Any, extra: Any) -> Any:
    if not (isinstance(body, dict) and isinstance(extra, Mapping)):
        return extra
    return body | {name: _merged(body.get(name), value) for name, value in extra.items()}


def _names(body: dict[str, Any]) -> Iterator[str]:
    for name, value in body.items():
        yield name
        yield from _names(value) if isinstance(value, dict) else ()
