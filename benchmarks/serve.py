"""The server under 200 conversations at once, and the time that it adds for one, beside the reference's sandbox start.

python -m benchmarks.serve
"""

import asyncio
import base64
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import openai
import psutil

from benchmarks import reference
from tests.serve.launching import running

CONVERSATIONS, TURNS, IDLE_SECONDS = 200, 3, 30
MODEL = """
import sys
from tests.scripted import Scripted, bash
def model(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return last["content"].partition("\\n")[0]
    return bash(f"echo {last['content'].split()[-1]} >> output/mine; echo $(cat input/* output/* 2>/dev/null)")
with Scripted(model, record=False) as server:
    print(server.url, flush=True)
    sys.stdin.read()
"""
REFERENCE_START = """
began = time.perf_counter()
box = start()
box.run("true")
seconds = time.perf_counter() - began
box.close()
print(seconds)
"""


async def ask(client, text):
    began = time.perf_counter()
    reply = await client.chat.completions.create(model="any", messages=[{"role": "user", "content": text}])
    return time.perf_counter() - began, reply.choices[0].message.content


async def ask_directly(client, text):
    began = time.perf_counter()
    async for _ in await client.chat.completions.create(
        model="any", messages=[{"role": "user", "content": text}], stream=True
    ):
        pass
    return time.perf_counter() - began


async def converse(client, name):
    """Whether each turn saw just its own upload and the earlier turns' words. Every conversation asks the same."""
    upload = {"filename": "upload", "file_data": base64.b64encode(f"{name}\n".encode()).decode()}
    messages, expected, is_own = [], name, True
    for turn in range(TURNS):
        attached = [{"type": "file", "file": upload}] * (turn == 0)
        messages.append({"role": "user", "content": [*attached, {"type": "text", "text": f"turn{turn}"}]})
        reply = await client.chat.completions.create(model="any", messages=messages)
        messages.append(reply.choices[0].message)
        expected += f" turn{turn}"
        is_own &= messages[-1].content == expected
    return is_own


async def measure(server, url, model_url):
    client, direct = (
        openai.AsyncOpenAI(base_url=address, api_key="none", max_retries=0) for address in (url, model_url)
    )
    process = psutil.Process(server.pid)
    before = len(process.children(recursive=True))
    added = statistics.median([(await ask(client, "x"))[0] - await ask_directly(direct, "x") for _ in range(31)])
    began = time.perf_counter()
    talks = await asyncio.gather(*(converse(client, f"n{n}") for n in range(CONVERSATIONS)), return_exceptions=True)
    seconds, waiting = time.perf_counter() - began, len(process.children(recursive=True)) - before
    errors = [talk for talk in talks if isinstance(talk, Exception)]
    await asyncio.sleep(IDLE_SECONDS + 2)
    print(
        f"{CONVERSATIONS} conversations of {TURNS} turns in {seconds:.1f} s: {len(errors)} errors {errors[:1]}, "
        f"{talks.count(False)} with a wrong file; {waiting} more processes than at the start, "
        f"and {len(process.children(recursive=True)) - before} after the idle time"
    )
    await asyncio.gather(client.close(), direct.close())
    return added


if __name__ == "__main__":
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([sys.executable, "-c", MODEL], cwd=Path(__file__).parents[1], text=True, **pipes) as model,
    ):
        model_url = model.stdout.readline().strip()
        options = ["-m", "openai:scripted", "--base-url", model_url, "--idle-time", IDLE_SECONDS]
        for more in (["--idle-sandboxes", CONVERSATIONS], []):
            print(*more or ["The default"], end=": ")
            with running("serve", *options, *more, cwd=folder) as (server, url):
                added = asyncio.run(measure(server, url, model_url))
    with reference.on_docker() as environment:
        start = statistics.median(reference.run(REFERENCE_START, environment) for _ in range(3))
    print(
        f"added to one request: {added * 1e3:.0f} ms, {added / start:.2f} of the reference's {start * 1e3:.0f} ms start"
    )
