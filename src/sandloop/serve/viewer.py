"""The viewer's server: loopback only, read-only, and confined to one folder."""

import hmac
import os
import re
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote_to_bytes

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, Response

from sandloop.core.errors import UsageError
from sandloop.serve.http import listen, names_this_machine, serve_until_cancelled, url_of
from sandloop.store.evaluation import RESULTS
from sandloop.store.locks import is_in_use
from sandloop.store.run import FILES, PATCH, is_running
from sandloop.viewer import folders
from sandloop.viewer.evaluation.overview import Summariser
from sandloop.viewer.pages import render, render_problem
from sandloop.viewer.place import Place, Query
from sandloop.viewer.run.files import media_type
from sandloop.viewer.templating import OFFLINE, asset, templates

_PAGE = (
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "media-src 'self'; frame-src {site}; frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
)
_COMMON = {"x-content-type-options": "nosniff", "referrer-policy": "no-referrer", "x-dns-prefetch-control": "off"}
_PRIVATE = {**_COMMON, "cross-origin-resource-policy": "same-origin"}
_BEFORE_ANY_CONTENT = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:(?:\s|<!--.*?-->)*+<!doctype[^>]*>)?", re.IGNORECASE | re.DOTALL
)
_LONGEST_HTML = 64 * 2**20  # That is read whole, to put `frame.js` in.


async def _admit(http: Request) -> None:
    if not names_this_machine(http):
        raise HTTPException(403, "address the viewer as localhost")


def _inside(folder: Path, http: Request, skipped: int) -> Path:
    """What the address names after its first parts. It is read as bytes, since a file's name need not be UTF-8."""
    relative = os.fsdecode(unquote_to_bytes(b"/".join(http.scope["raw_path"].split(b"/")[1 + skipped :])))
    try:
        path = (folder / relative).resolve(strict=True)
    except (OSError, ValueError, RuntimeError):
        raise HTTPException(404) from None
    if not path.is_relative_to(folder):
        raise HTTPException(404)
    return path


def _page_headers(http: Request) -> dict[str, str]:
    policy = _PAGE.format(site=f"http://{http.url.netloc}/site/")
    return {**_PRIVATE, "content-security-policy": policy, "cache-control": "no-store"}


def _html(text: str, status: int, headers: dict[str, str]) -> Response:
    return HTMLResponse(text.encode(errors="backslashreplace"), status, headers)


def _version(folder: Path) -> tuple[object, ...] | None:
    """It changes whenever the folder's page does. None where only a rendering can tell."""
    kind = folders.kind_of(folder)
    is_at_work = is_running(folder) if kind == "run" else is_in_use(folder)
    if kind is None or (kind == "training" and is_at_work):
        return None
    paths = folder, folder / folders.GROWING[kind], folder.parent.parent / RESULTS
    return is_at_work, *map(folders.version_of, paths)


class _Sites:
    """Lets a run's HTML load the files beside it.

    Its frame has no origin, so the browser cannot tell its requests from any other site's. What admits them is a key
    in the address, which cannot be guessed and is good for one run.
    """

    def __init__(self) -> None:
        self._secret = secrets.token_bytes(32)
        self._runs: dict[str, Path] = {}

    def address(self, run: Path) -> str:
        key = hmac.new(self._secret, bytes(run), "sha256").hexdigest()[:32]
        self._runs[key] = run
        return f"/site/{key}/"

    def file(self, http: Request, key: str) -> Response:
        # In a tab of its own, no page above it could keep it from taking its key to another site.
        if key not in self._runs or http.headers.get("sec-fetch-dest") == "document":
            raise HTTPException(404)
        path = _inside(self._runs[key].resolve() / FILES, http, 2)
        path = path / "index.html" if path.is_dir() else path
        if path.is_symlink() or not path.is_file():
            raise HTTPException(404)
        policy = f"sandbox allow-scripts allow-forms; {OFFLINE} http://{http.url.netloc}/site/{key}/"
        headers = {**_COMMON, "content-security-policy": policy, "access-control-allow-origin": "null"}
        headers["cache-control"] = "no-store"
        if media_type(path) != "text/html" or path.stat().st_size > _LONGEST_HTML:
            return FileResponse(path, media_type=media_type(path), headers=headers)
        page = path.read_bytes()
        start = found.end() if (found := _BEFORE_ANY_CONTENT.match(page)) else 0
        script = f"<script>{asset('frame.js')}</script>".encode()
        return HTMLResponse(page[:start] + script + page[start:], headers=headers)


def viewer(root: Path, summarise: Summariser) -> FastAPI:
    root, sites, start = root.resolve(), _Sites(), secrets.token_hex(4)
    app = FastAPI(openapi_url=None, dependencies=[Depends(_admit)])

    @app.get("/")
    @app.get("/at/{relative:path}")
    def page(http: Request, query: Annotated[Query, Depends()]) -> Response:
        place, headers = Place(_inside(root, http, 1), root, query, sites.address), _page_headers(http)
        if version := _version(place.folder):
            headers["etag"] = f'"{start}{hash(version)}"'
            if http.headers.get("if-none-match") == headers["etag"]:
                return Response(status_code=304, headers=headers)
        try:
            return _html(render(place, summarise), 200, headers)
        except UsageError as error:
            return _html(render_problem(place, str(error)), 200, headers)

    @app.get("/file/{relative:path}")
    def made_file(http: Request) -> FileResponse:
        path = _inside(root, http, 1)
        holders = [above for above in path.parents if above.name == FILES] + [path] * (path.name == PATCH)
        if not path.is_file() or all(folders.kind_of(holder.parent) != "run" for holder in holders):
            raise HTTPException(404)
        # `sandbox` gives the model's HTML an origin of its own, even when it is opened outside its frame.
        headers = {**_PRIVATE, "content-security-policy": f"sandbox allow-scripts; {OFFLINE}"}
        return FileResponse(path, media_type=media_type(path), headers=headers)

    app.get("/site/{key}/{relative:path}")(sites.file)

    @app.get("/live.js")
    def script() -> Response:
        return Response(f"{asset('page.js')}\n{asset('live.js')}", media_type="text/javascript")

    @app.exception_handler(404)
    def missing(http: Request, error: Exception) -> Response:
        if http.url.path.startswith("/site/"):  # A frame must learn nothing of the viewer.
            return Response("The run made no such file.", 404, _COMMON, "text/plain")
        return _html(
            render_problem(Place(root, root), "There is no such folder or file here."), 404, _page_headers(http)
        )

    @app.exception_handler(RequestValidationError)
    def malformed(http: Request, error: Exception) -> Response:
        problem = "A page's number in this address is no whole number; remove what follows the ?."
        return _html(render_problem(Place(root, root), problem), 422, _page_headers(http))

    return app


async def serve_view(root: Path, summarise: Summariser, port: int, announce: Callable[[str], None]) -> None:
    with listen("127.0.0.1", port) as listener:
        for name in templates().list_templates():  # Compiled now, so that the first page is as quick as the next.
            templates().get_template(name)
        announce(url_of(listener))
        await serve_until_cancelled(viewer(root, summarise), listener)
