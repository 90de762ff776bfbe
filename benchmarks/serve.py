"""The server under 200 clients at once, and the time that it adds for one, beside the reference's sandbox start.

python -m benchmarks.serve
"""

import asyncio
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

CLIENTS = 200
MODEL = """
import sys
from tests.scripted import Scripted, bash
def model(body):
    last = body["messages"][-1]
    return last["content"] if last["role"] == "tool" else bash(f"echo {last['content']} >> mine; cat mine")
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


async def measure(server, url, model_url):
    client, direct = (
        openai.AsyncOpenAI(base_url=address, api_key="none", max_retries=0) for address in (url, model_url)
    )
    added = statistics.median([(await ask(client, "x"))[0] - await ask_directly(direct, "x") for _ in range(31)])
    await asyncio.sleep(1)  # For the last sandbox to end.
    before, began = len(psutil.Process(server.pid).children(recursive=True)), time.perf_counter()
    replies = await asyncio.gather(*(ask(client, f"n{number}") for number in range(CLIENTS)), return_exceptions=True)
    seconds = time.perf_counter() - began
    errors = sum(isinstance(reply, Exception) for reply in replies)
    crossed = sum(isinstance(reply, tuple) and reply[1] != f"n{number}" for number, reply in enumerate(replies))
    await asyncio.sleep(1)
    left = len(psutil.Process(server.pid).children(recursive=True)) - before
    print(f"{CLIENTS} clients in {seconds:.1f} s: {errors} errors, {crossed} answers crossed, {left} processes left")
    return added


if __name__ == "__main__":
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([sys.executable, "-c", MODEL], cwd=Path(__file__).parents[1], text=True, **pipes) as model,
    ):
        model_url = model.stdout.readline().strip()
        with running("serve", "-m", "openai:scripted", "--base-url", model_url, cwd=folder) as (server, url):
            added = asyncio.run(measure(server, url, model_url))
    with reference.on_docker() as environment:
        start = statistics.median(reference.run(REFERENCE_START, environment) for _ in range(3))
    print(
        f"added to one request: {added * 1e3:.0f} ms, {added / start:.2f} of the reference's {start * 1e3:.0f} ms start"
    )
