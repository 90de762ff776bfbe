"""The routes for files: uploads and downloads under /v1, and the links that people follow."""

import asyncio
import posixpath
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, Response, StreamingResponse
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from sandloop.serve.chat import links, uploads
from sandloop.serve.chat.asking import RefusalError, Stored
from sandloop.serve.chat.scheduler import Scheduler, as_json, body_of
from sandloop.serve.chat.service import Service
from sandloop.store.run import output_files

UPLOAD_SECONDS = 1800
_FORM_BYTES = 2**16  # Around the file in an upload's body.
# A picture may be a document with scripts, and the address is the secret.
_HARMLESS = {
    "x-content-type-options": "nosniff",
    "content-security-policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "referrer-policy": "no-referrer",
    "cache-control": "private",
}


def api_routes(service: Service, scheduler: Scheduler) -> APIRouter:
    routes = APIRouter(prefix="/v1/files")

    @routes.post("")
    async def upload(http: Request) -> Response:
        most, advice = uploads.MOST_BYTES + _FORM_BYTES, "give the server such a file with --input"
        with scheduler.admitting():
            try:
                async with body_of(http, "multipart/form-data", most, UPLOAD_SECONDS, advice) as chunks:
                    form = await MultiPartParser(http.headers, chunks, max_files=1, max_fields=20).parse()
            except (MultiPartException, ValueError) as error:
                raise RefusalError(400, f"the form cannot be read ({error}); send one file, as `file`") from None
            try:
                if not isinstance(file := form.get("file"), UploadFile):
                    raise RefusalError(400, "the form has no file; send it as `file`, with its name", param="file")
                purpose = str(form.get("purpose", "user_data"))[:100]
                file_id = await service.uploads.add((file.filename or "file")[-1000:], purpose, file.file)
            finally:
                await form.close()
        return await about(file_id)

    @routes.get("/{file_id}")
    async def about(file_id: str) -> Response:
        file = service.file(file_id)
        status = file.path.stat()
        facts = {"filename": file.name, "bytes": status.st_size, "created_at": int(status.st_mtime)}
        return as_json({"id": file_id, "object": "file", "purpose": file.purpose, "status": "processed", **facts})

    @routes.get("/{file_id}/content")
    async def content(file_id: str) -> Response:
        return _sent(service.file(file_id))

    @routes.delete("/{file_id}")
    async def delete(file_id: str) -> dict[str, Any]:
        if service.file(file_id) is not service.uploads.get(file_id):
            raise RefusalError(
                400, "only an upload can be deleted; this file goes with its run folder", param="file_id"
            )
        service.uploads.remove(file_id)
        return {"id": file_id, "object": "file", "deleted": True}

    return routes


def link_routes(service: Service) -> APIRouter:
    """A browser follows these, so they ask for no key."""
    routes = APIRouter()

    @routes.api_route("/files/{file_id}/{name}", methods=["GET", "HEAD"])
    async def linked(file_id: str) -> Response:
        file = service.linked(file_id)
        if file.name != links.ARCHIVE:
            return _sent(file, links.picture_type(file.name))
        archive = await asyncio.to_thread(_zipped, file.path.parent)
        headers = {**_HARMLESS, "content-disposition": f'attachment; filename="{links.ARCHIVE_NAME}"'}
        return StreamingResponse(_chunks(archive), headers=headers, media_type="application/zip")

    return routes


def _sent(file: Stored, picture_type: str | None = None) -> FileResponse:
    return FileResponse(
        file.path,
        headers=_HARMLESS,
        media_type=picture_type or "application/octet-stream",
        filename=posixpath.basename(file.name).encode(errors="replace").decode(),
        content_disposition_type="inline" if picture_type else "attachment",
    )


def _zipped(run: Path) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        for name, path in output_files(run):
            archive.write(path, name)
    file.seek(0)
    return file


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(2**20), b"")
