"""Takes requests in, up to a limit, and ends each one's run when its client leaves."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from fastapi import Request
from fastapi.responses import Response, StreamingResponse
from starlette.requests import ClientDisconnect

from sandloop.core.faults import report_fault
from sandloop.serve.chat.asking import Answer, RefusalError
from sandloop.serve.chat.progress import Progress
from sandloop.serve.chat.service import Service
from sandloop.serve.chat.wire.common import Wire

MOST_BYTES = 32 * 2**20  # Of a body in JSON.
KEEP_ALIVE_SECONDS = 5
BODY_SECONDS = 120
_UNBUFFERED = {"cache-control": "no-cache", "x-accel-buffering": "no"}  # For a proxy in front.

Job = asyncio.Task[Answer]


class Scheduler:
    def __init__(self, service: Service, most: int) -> None:
        self._service, self._most = service, most
        self._arriving = 0
        self._jobs: dict[Job, asyncio.Task[None]] = {}

    @contextmanager
    def admitting(self) -> Iterator[None]:
        """For the time in which a request's body arrives."""
        if self._arriving + len(self._jobs) >= self._most:
            raise RefusalError(429, f"{self._most} requests are running, the most allowed", code="rate_limit_exceeded")
        self._arriving += 1
        try:
            yield
        finally:
            self._arriving -= 1

    async def answer(self, http: Request, read: Callable[[bytes, str], Wire]) -> Response:
        with self.admitting():
            wire = await asyncio.to_thread(read, await _json_body(http), self._service.name)
        progress = Progress()
        job = asyncio.create_task(self._service.answer(wire.id, wire.question, progress))
        self._jobs[job] = asyncio.create_task(_stop_on_leaving(http, job))
        job.add_done_callback(lambda _: self._jobs.pop(job).cancel())
        if wire.is_streamed:
            job.add_done_callback(lambda _: progress.end())
            if await progress.begins():
                return StreamingResponse(
                    _events(job, wire, progress), media_type="text/event-stream", headers=_UNBUFFERED
                )
        await asyncio.wait([job])
        return as_json(wire.whole(_outcome(job)))

    async def close(self) -> None:
        for job in self._jobs:
            _stop(job)
        await asyncio.gather(*self._jobs, return_exceptions=True)


def as_json(body: dict[str, Any], status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """In ASCII, since a model's text and file names may hold what UTF-8 cannot carry."""
    return Response(json.dumps(body), status, headers, "application/json")


@asynccontextmanager
async def body_of(
    http: Request, kind: str, most: int, seconds: float, advice: str
) -> AsyncIterator[AsyncGenerator[bytes, None]]:
    """The chunks of a body, which must be of that type and size, and arrive in that time."""
    too_large = RefusalError(413, f"the body is over {most >> 20} MiB; {advice}")
    if int(http.headers.get("content-length", 0)) > most:
        raise too_large
    if http.headers.get("content-type", "").partition(";")[0].strip().lower() != kind:
        raise RefusalError(415, f"send the header Content-Type: {kind}")

    async def chunks() -> AsyncGenerator[bytes, None]:
        size = 0
        async for chunk in http.stream():
            if (size := size + len(chunk)) > most:
                raise too_large
            yield chunk

    try:
        async with asyncio.timeout(seconds):
            yield chunks()
    except (TimeoutError, ClientDisconnect):
        raise RefusalError(408, f"the body did not arrive within {seconds} s") from None


async def _json_body(http: Request) -> bytes:
    async with body_of(http, "application/json", MOST_BYTES, BODY_SECONDS, "upload large files to /v1/files") as chunks:
        return b"".join([chunk async for chunk in chunks])


def _stop(job: Job) -> None:
    if not job.cancelling():  # A second cancellation would break off its cleaning up.
        job.cancel()


async def _stop_on_leaving(http: Request, job: Job) -> None:
    while (await http.receive())["type"] != "http.disconnect":
        pass
    _stop(job)


def _outcome(job: Job) -> Answer:
    if job.cancelled():
        raise RefusalError(503, "the run was stopped")
    if (error := job.exception()) and not isinstance(error, RefusalError):
        raise RefusalError(500, f"{report_fault(error)}; please report it")
    return job.result()


async def _events(job: Job, wire: Wire, progress: Progress) -> AsyncIterator[str]:
    yield "".join(wire.opening()) or ": working\n\n"
    while True:
        is_done = job.done()
        if text := progress.take():
            yield "".join(wire.progress(text))
            continue
        if is_done:
            break
        with suppress(TimeoutError):
            async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                await progress.changed.wait()
                continue
        yield ": working\n\n"
    try:
        yield "".join(wire.ending(_outcome(job)))
    except RefusalError as refusal:
        yield "".join(wire.failure(refusal))
