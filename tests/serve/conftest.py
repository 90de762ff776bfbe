import asyncio
import re
from contextlib import AsyncExitStack, asynccontextmanager

import openai
import pytest

from sandloop.runs.options.settings import settings_from
from sandloop.sandbox import spare
from sandloop.serve.chat.app import serve_chat
from sandloop.serve.chat.service import Keeping


@pytest.fixture
def serving(tmp_path):
    """Runs the server in this process, for the time of a block. Gives the official client."""

    @asynccontextmanager
    async def start(model, keeping=None, **options):
        url = asyncio.get_running_loop().create_future()

        def listen(event):
            if found := re.search(r"^Serving .* at (\S+)", getattr(event, "text", "")):
                url.set_result(found[1])

        settings = settings_from(**model.options, network="off", **options)
        kept = Keeping(**keeping or {})
        serving = asyncio.create_task(serve_chat(settings, ("127.0.0.1", 0), tmp_path / "runs", 16, listen, kept))
        await asyncio.wait([serving, url], return_when=asyncio.FIRST_COMPLETED)
        try:
            assert url.done(), serving.result()
            async with openai.AsyncOpenAI(base_url=url.result(), api_key="none", max_retries=0) as client:
                yield client
        finally:
            serving.cancel()
            await asyncio.wait([serving])

    return start


@pytest.fixture
async def serve(serving):
    """As `serving`, until the test ends."""
    async with AsyncExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_async_context(serving(*arguments, **options))


@pytest.fixture
def sandboxes(monkeypatch):
    """Every sandbox that the server starts for its requests, the spare too."""
    started, real = [], spare.open_sandbox

    @asynccontextmanager
    async def noting(*arguments):
        async with real(*arguments) as box:
            started.append(box)
            yield box

    monkeypatch.setattr(spare, "open_sandbox", noting)
    return started
