"""The routes of `sandloop serve`, and who may use them."""

import asyncio
import os
import secrets
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.responses import Response
from starlette.exceptions import HTTPException

from sandloop.core.errors import UsageError
from sandloop.core.events import Listener, Notice
from sandloop.models import check_model, check_priced, open_model
from sandloop.runs.governing import check_policy
from sandloop.runs.options.settings import RunSettings
from sandloop.runs.parts import open_outside
from sandloop.sandbox import open_sandbox
from sandloop.serve.chat import files
from sandloop.serve.chat.asking import RefusalError
from sandloop.serve.chat.scheduler import Scheduler, as_json
from sandloop.serve.chat.service import Keeping, Service
from sandloop.serve.chat.wire.completions import Completing
from sandloop.serve.chat.wire.responses import Responding
from sandloop.serve.http import is_loopback, listen, names_this_machine, serve_until_cancelled, url_of

_ROUTES = "POST /v1/chat/completions, /v1/responses and /v1/files, and GET /v1/models, /v1/files/ID and its /content"


def _app(service: Service, scheduler: Scheduler, key: str | None) -> FastAPI:
    async def admit(http: Request) -> None:
        # Browsers alone send these, and a page can neither forge nor omit them.
        if "origin" in http.headers or http.headers.get("sec-fetch-site", "none") != "none":
            raise RefusalError(403, "web pages may not use this server")
        if key is None and not names_this_machine(http):
            raise RefusalError(403, "address this server as localhost, or start it with SANDLOOP_API_KEY set")
        scheme, _, given = http.headers.get("authorization", "").partition(" ")
        if key and not (scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), key.encode())):
            raise RefusalError(401, "wrong key; send the server's SANDLOOP_API_KEY", code="invalid_api_key")

    api = APIRouter(prefix="/v1")
    model = {"id": service.name, "object": "model", "created": 0, "owned_by": "sandloop"}

    @api.post("/chat/completions")
    async def complete(http: Request) -> Response:
        return await scheduler.answer(http, Completing)

    @api.post("/responses")
    async def respond(http: Request) -> Response:
        return await scheduler.answer(http, Responding)

    @api.get("/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [model]}

    @api.get("/models/{name:path}")
    async def one_model() -> dict[str, Any]:
        return model

    app = FastAPI(openapi_url=None)
    for routes in (api, files.api_routes(service, scheduler)):
        app.include_router(routes, dependencies=[Depends(admit)])
    app.include_router(files.link_routes(service))

    @app.exception_handler(RefusalError)
    async def refuse(http: Request, refusal: RefusalError) -> Response:
        # A failed run has had its retries, and the client's own would pay for all of it again.
        headers = {"retry-after": "1"} if refusal.status == 429 else {"x-should-retry": "false"}
        return as_json(refusal.body, refusal.status, headers)

    @app.exception_handler(HTTPException)
    async def no_route(http: Request, error: HTTPException) -> Response:
        return await refuse(http, RefusalError(error.status_code, f"this server has only {_ROUTES}"))

    return app


def _check_writable(out: Path) -> None:
    try:
        tempfile.TemporaryFile(dir=next(filter(Path.exists, (out, *out.parents)))).close()
    except OSError as error:
        raise UsageError(f"cannot write in {out}: {error.strerror}; give --out another folder") from None


async def serve_chat(
    settings: RunSettings,
    address: tuple[str, int],
    out: Path,
    most: int,
    on_event: Listener,
    keeping: Keeping | None = None,
) -> None:
    """Serve until cancelled. What would fail every request fails here first."""
    key = os.environ.get("SANDLOOP_API_KEY", "").strip() or None
    if key is None and not is_loopback(address[0]):
        raise UsageError(f"anyone who reaches {address[0]} could run commands; set SANDLOOP_API_KEY to a long secret")
    check_model(settings.model)
    check_policy(settings)
    _check_writable(out)
    with listen(*address) as listener:
        async with open_sandbox(settings.placed_sandbox, on_event), AsyncExitStack() as trial:
            await open_outside(settings, trial, on_event)  # So that a wrong --mcp is known now.
        async with open_model(settings.model, on_event) as model:
            check_priced(model, settings.model, settings.limits)
            service = Service(settings, model, out, keeping or Keeping(), on_event)
            scheduler = Scheduler(service, most)
            on_event(Notice(f"Serving {service.name} at {url_of(listener)}/v1"))
            serving = asyncio.create_task(serve_until_cancelled(_app(service, scheduler, key), listener))
            try:
                await asyncio.shield(serving)
            finally:
                serving.cancel()
                await scheduler.close()
                await asyncio.wait([serving])
                await scheduler.close()  # Those that came in meanwhile.
                await service.aclose()
