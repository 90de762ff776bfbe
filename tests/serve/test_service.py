"""What a client may change, and what the server checks first. The server runs in this process."""

from contextlib import suppress

import openai
import pytest

from sandloop.core.errors import UsageError
from sandloop.core.events import ignore
from sandloop.runs.options.settings import settings_from
from sandloop.serve.chat.app import serve_chat
from tests.scripted import bash

HELLO = {"model": "any", "messages": [{"role": "user", "content": "Hello"}]}


async def test_a_client_can_neither_raise_the_reply_limit_nor_set_a_judges_sampling(serving, scripted, tmp_path):
    (tmp_path / "policy.yaml").write_text("judges: [{rule: Be kind., model: self, watch: [text]}]")
    model = scripted(lambda request: "Hello.")
    async with serving(model, max_reply_tokens=50, policy=tmp_path / "policy.yaml") as client:
        with suppress(openai.InternalServerError):  # This judge gives no verdict.
            await client.chat.completions.create(**HELLO, max_tokens=5000, temperature=2)
    asked, *judged = model.requests
    assert (asked["max_completion_tokens"], asked["temperature"]) == (50, 2)
    assert {request.get("temperature") for request in judged} == {None}


async def test_a_file_whose_name_is_not_utf8_does_not_cost_the_answer(serving, scripted):
    model = scripted(bash(r"echo hi > output/$'caf\xe9.txt'"), "Done.")
    async with serving(model) as client:
        reply = await client.chat.completions.create(**HELLO)
        assert reply.choices[0].message.content == "Done."
        assert [(await client.files.content(file["id"])).content for file in reply.files] == [b"hi\n"]


async def test_an_out_that_cannot_be_written_is_refused_at_the_start(scripted, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="give --out another folder"):
        await serve_chat(settings_from(**scripted().options), ("127.0.0.1", 0), tmp_path / "file/runs", 1, ignore)
