"""A scripted model that does as it is told, and a conversation with it."""

import asyncio
import base64
import json
from dataclasses import dataclass, replace

from tests.scripted import Say, bash


def obedient(body):
    """Runs a last line `$ COMMAND` or `! TOOL ARGUMENTS`, and answers with the result. Else it repeats that line."""
    last = body["messages"][-1]
    if last["role"] == "tool":
        return last["content"].partition("\n\n(")[0]
    line = last["content"].rpartition("\n")[2]
    if line.startswith("! "):
        name, _, arguments = line[2:].partition(" ")
        return Say(calls=[(name, json.loads(arguments))])
    return bash(line[2:]) if line.startswith("$ ") else line


def attachment(name, data):
    return {"type": "file", "file": {"filename": name, "file_data": base64.b64encode(data).decode()}}


@dataclass(frozen=True)
class Chat:
    """Each turn gives a new one, so that a test can branch."""

    client: object
    messages: tuple = ()
    user: str = ""
    files: tuple = ()

    @property
    def text(self):
        return self.messages[-1]["content"]

    async def say(self, text, *attached, **more):
        messages = (*self.messages, {"role": "user", "content": [*attached, {"type": "text", "text": text}]})
        reply = await self.client.chat.completions.create(model="any", messages=messages, user=self.user, **more)
        said = {"role": "assistant", "content": reply.choices[0].message.content}
        return replace(self, messages=(*messages, said), files=tuple(file["name"] for file in reply.files))


async def eventually(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)
