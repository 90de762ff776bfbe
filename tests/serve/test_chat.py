"""The official client against the real server."""

import base64
import json
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import openai
import pytest

from sandloop.serve.chat.asking import Message
from sandloop.serve.chat.conversations.unpacking import Unpacked
from tests.scripted import Say, Scripted, bash, failure
from tests.serve.launching import running

KEY = "a-long-secret"
HELLO = [{"role": "user", "content": "Hello"}]


def echo(body):
    return body["messages"][-1]["content"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "policy.yaml").write_text("ban: [forbidden words]\n")
    options = ["-j", 2, "--max-steps", 3, "--policy", "policy.yaml"]
    with (
        Scripted() as model,
        running("serve", *model.flags, *options, cwd=folder, env={"SANDLOOP_API_KEY": KEY}) as (_, url),
    ):
        yield model, url, folder


@pytest.fixture
def upstream(served):
    served[0].steps, served[0].requests = [], []
    return served[0]


@pytest.fixture
def client(served):
    with openai.OpenAI(base_url=served[1], api_key=KEY, max_retries=0) as client:
        yield client


def ask(client, content, **more):
    return client.chat.completions.create(model="any", messages=[{"role": "user", "content": content}], **more)


def test_a_reply_has_the_answer_the_true_usage_and_files_to_download(client, upstream):
    upstream.steps = [Say(calls=bash("echo 42 > output/n.txt").calls, prompt_tokens=700), Say("42", prompt_tokens=800)]
    reply = ask(client, "Compute.", temperature=0.5, seed=3, max_tokens=99, top_p=1, n=1)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("42", "stop")
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (1500, 1505)
    assert {"temperature": 0.5, "seed": 3, "max_completion_tokens": 99}.items() <= upstream.requests[0].items()
    (file,) = reply.files
    assert (file["name"], client.files.content(file["id"]).content) == ("n.txt", b"42\n")
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").files.content(file["id"])

    upstream.steps = [bash("cat input/n.txt"), echo]
    assert ask(client, [{"type": "file", "file": {"file_id": file["id"]}}]).choices[0].message.content == "42"


def test_a_stream_carries_the_answer_alone(client, upstream):
    upstream.steps = [bash("touch output/a", "Let me think."), "Done."]
    chunks = list(ask(client, "Go.", stream=True, stream_options={"include_usage": True}))
    assert "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == "Done."
    assert (chunks[-2].choices[0].finish_reason, chunks[-2].files[0]["name"]) == ("stop", "a")
    assert chunks[-1].usage.completion_tokens == 6


def test_a_system_prompt_and_a_conversation_reach_the_model(client, upstream):
    upstream.steps = ["ok"]
    turns = [("system", "Say {input_dir} {{x}}."), ("user", "One."), ("assistant", "Two."), ("user", "Three.")]
    client.chat.completions.create(model="any", messages=[{"role": role, "content": text} for role, text in turns])
    system, *rest = [(message["role"], message["content"]) for message in upstream.requests[0]["messages"]]
    assert system[1].endswith("\n\nSay {input_dir} {{x}}.")
    assert rest == turns[1:]


def test_attachments_become_files_whatever_they_are_called(client, upstream):
    data = "data:application/pdf;base64," + base64.b64encode(b"\0bytes").decode()
    parts = [{"type": "file", "file": {"filename": name, "file_data": data}} for name in ("../../a.pdf", "a.pdf", "..")]
    upstream.steps = [bash("cd input; ls; tail -c 5 a.pdf"), echo]
    reply = ask(client, [*parts, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])
    assert reply.choices[0].message.content.split() == ["a-2.pdf", "a.pdf", "file", "image.png", "bytes"]


def test_a_long_document_goes_into_a_file_and_its_ends_stay_in_the_prompt(client, upstream):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    pages = "".join(f"Entry {number}: the café's ledger shows nothing new.\r\n" for number in range(7000))
    text = f"Who signed this?\n{pages} And when? \n"
    upstream.steps = [bash("cp input/message.txt output/"), "ok"]
    assert client.files.content(ask(client, text).files[0]["id"]).content == text.encode()
    first = json.dumps(upstream.requests[0], ensure_ascii=False)
    assert "Who signed this?" in first
    assert "And when?" in first
    assert len(tokenizer.encode(first)) < 3000
    assert len(tokenizer.encode(text)) > 100_000


def test_only_the_users_long_text_is_moved():
    unpacked = Unpacked("/in", None)
    unpacked.add([Message(role, ("x" * 20_000,)) for role in ("system", "user", "assistant", "user")], "messages")
    assert list(unpacked.files) == ["message.txt", "message-2.txt"]
    assert len(unpacked.history[1].text) == 20_000


@pytest.mark.parametrize(("step", "reason"), [(bash("true"), "length"), (Say("Forbidden  words"), "content_filter")])
def test_a_limit_and_the_policy_show_as_finish_reasons(client, upstream, step, reason):
    upstream.steps = [lambda _: step]
    (choice,) = ask(client, "Go.").choices
    assert (choice.finish_reason, choice.message.content) == (reason, "")


@pytest.mark.parametrize("stream", [False, True])
def test_the_providers_failure_is_an_error_and_is_not_run_again(client, upstream, stream):
    upstream.steps = [lambda _: failure(400, "bad parameter")]
    with pytest.raises(openai.APIError, match="bad parameter"):
        list(ask(client.with_options(max_retries=2), "Go.", stream=stream))
    assert len(upstream.requests) == 1


def test_a_wrong_key_is_refused(client):
    assert [model.id for model in client.models.list()] == ["openai:scripted"]
    with pytest.raises(openai.AuthenticationError) as raised:
        ask(client.with_options(api_key="wrong"), "Go.")
    assert raised.value.code == "invalid_api_key"


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools.0.type"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}] * 2}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"logprobs": True, "stream": True}, "logprobs"),
        ({"n": 2}, "n"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": 7}}}}, "response_format"),
        ({"messages": [{"role": "tool", "content": "x"}], "stream": True}, "messages"),
        ({"messages": [{"role": "assistant", "content": "x"}]}, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]}, "image_url"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(client, body, param):
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(model="any", **{"messages": HELLO, **body})
    assert raised.value.param == param


@pytest.mark.parametrize(
    ("headers", "content", "status"),
    [
        ({"origin": "https://page.example"}, "{}", 403),
        ({"sec-fetch-site": "cross-site"}, "{}", 403),
        ({"content-type": "text/plain"}, "{}", 415),
        ({}, "[" * 100_000, 400),
        ({}, [b" " * 2**20] * 33, 413),
    ],
    ids=range(5),
)
def test_requests_that_no_client_should_send_get_error_bodies(served, headers, content, status):
    headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json", **headers}
    response = httpx2.post(f"{served[1]}/chat/completions", headers=headers, content=content, timeout=60)
    assert (response.status_code, sorted(response.json()["error"])) == (status, ["code", "message", "param", "type"])


def test_each_request_has_its_own_sandbox_and_one_too_many_gets_429(client, upstream):
    inside, release = threading.Barrier(3), threading.Event()

    def model(body):
        if len(body["messages"]) == 2:
            return bash(f"touch {echo(body)}")
        if len(body["messages"]) == 4:
            inside.wait(120)
            release.wait(120)
            return bash("echo mine-*")
        return echo(body)

    upstream.steps = [model]
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda name: ask(client, name), ["mine-a", "mine-b"])
        inside.wait(120)
        with pytest.raises(openai.RateLimitError):
            ask(client, "Go.")
        release.set()
        assert [reply.choices[0].message.content for reply in replies] == ["mine-a", "mine-b"]


def sleepers(seconds):
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            found += [name] * (Path(f"/proc/{name}/cmdline").read_bytes() == f"sleep\0{seconds}\0".encode())
        except OSError:
            continue
    return found


def eventually(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.1)
    return False


@pytest.mark.parametrize("stream", [False, True])
def test_the_sandbox_ends_when_the_client_leaves(served, upstream, stream):
    seconds = f"987.{os.getpid()}"
    upstream.steps = [bash(f"sleep {seconds}")]
    body = json.dumps({"messages": HELLO, "stream": stream})
    head = f"Host: x\r\nAuthorization: Bearer {KEY}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", urlsplit(served[1]).port)) as connection:
        connection.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        assert eventually(lambda: sleepers(seconds))
    assert eventually(lambda: not sleepers(seconds))
    newest = max((served[2] / "runs").iterdir(), key=lambda folder: (folder / "events.jsonl").stat().st_mtime)
    assert eventually((newest / "result.json").exists)
    assert json.loads((newest / "result.json").read_text())["stop_reason"] == "interrupted"


def test_without_a_key_it_answers_only_as_localhost(scripted, command, tmp_path):
    flags = scripted().flags
    refused = command("serve", *flags, "--host", "0.0.0.0")
    assert (refused.returncode, "set SANDLOOP_API_KEY" in refused.stderr) == (2, True)
    with running("serve", *flags, cwd=tmp_path) as (process, url):
        statuses = [
            httpx2.get(f"{url}/models", headers={"host": host}, timeout=60) for host in ("localhost", "a.example")
        ]
    assert ([response.status_code for response in statuses], process.returncode) == ([200, 403], 130)


@pytest.mark.slow
def test_a_real_local_model_computes_behind_the_server(tmp_path):
    options = ["-m", "local:HuggingFaceTB/SmolLM2-360M-Instruct", "--max-steps", 3, "--max-reply-tokens", 60]
    with running("serve", *options, cwd=tmp_path) as (_, url):
        client = openai.OpenAI(base_url=url, api_key="none")
        assert "7006652" in ask(client, "What is 1234 times 5678?").choices[0].message.content
        chunks = ask(client, "What is 9876 times 9863, minus 204?", stream=True)
        assert "97406784" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
