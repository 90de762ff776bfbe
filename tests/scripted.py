"""A scripted model behind a loopback HTTP server that speaks Chat Completions, for exact scenarios."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Say:
    """A streamed reply. `calls` are (name, arguments) or (name, arguments, id); text arguments go as they are."""

    text: str | list[str] = ""  # A list gives the chunks.
    calls: list = field(default_factory=list)
    reasoning: str = ""
    finish: str | None = None
    prompt_tokens: int | None = None  # By default, a quarter of the request's characters.
    delay: float = 0  # Seconds before each chunk.
    then: str = "end"  # "break" drops the connection before the last chunks, "stall" falls silent there.
    keep_alives: int = 0  # Comments to send first, each after `delay`.


@dataclass
class Raw:
    """A response given byte for byte."""

    body: bytes | str | dict
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)


def bash(command, text=""):
    return Say(text, [("execute_bash", {"command": command})])


def editor(command, path, **arguments):
    return Say(calls=[("str_replace_editor", {"command": command, "path": path, **arguments})])


def submit(text=""):
    return Say(text, [("submit", {})])


def stream(*deltas, finish="stop", usage=None):
    """A stream of exactly these deltas."""
    frame = {"id": "reply", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    chunks += [{"choices": [], "usage": usage}] if usage else []
    body = "".join(f"data: {json.dumps(frame | chunk)}\n\n" for chunk in chunks)
    return Raw(f"{body}data: [DONE]\n\n", content_type="text/event-stream")


def failure(status, message, code=None, **headers):
    error = {"message": message, "type": code or "error", "code": code}
    return Raw({"error": error}, status, headers={name.replace("_", "-"): value for name, value in headers.items()})


class Scripted(ThreadingHTTPServer):
    """Answers with each step in turn: a `Say`, a `Raw`, a text, or a function from the request's body to one.

    A function as the last step answers all further requests. `pages` answers any other path, such as `/props`.
    """

    request_queue_size = 1024

    def __init__(self, *steps, pages=None, record=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.steps = list(steps)
        self.pages = pages or {}
        self.record = record
        self.requests = []
        self.headers = []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self._lock = threading.Lock()

    @property
    def options(self):
        return {"model": "openai:scripted", "base_url": self.url}

    @property
    def flags(self):
        return ["-m", "openai:scripted", "--base-url", self.url]

    def told(self, request=-1):
        """The last message of a request."""
        return self.requests[request]["messages"][-1]["content"]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients leave midway on purpose."""

    def next_step(self, body, headers):
        with self._lock:
            if self.record:
                self.requests.append(body)
                self.headers.append(headers)
            if not self.steps:
                return failure(400, "the script has ended")
            step = self.steps[0] if len(self.steps) == 1 and callable(self.steps[0]) else self.steps.pop(0)
        step = step(body) if callable(step) else step
        return Say(step) if isinstance(step, str) else step


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self._page(None)

    def do_POST(self):
        data = self.rfile.read(int(self.headers["content-length"]))
        body = json.loads(data)
        if self.path in self.server.pages or not ({"messages", "input", "contents"} & body.keys()):
            return self._page(body)
        step = self.server.next_step(body, self.headers)
        return self._raw(step) if isinstance(step, Raw) else self._stream(step, body["model"], len(data) // 4)

    def _page(self, body):
        page = self.server.pages.get(self.path)
        self._raw(failure(404, "no such page") if page is None else Raw(page(body) if callable(page) else page))

    def _raw(self, raw):
        body = json.dumps(raw.body) if isinstance(raw.body, dict) else raw.body
        body = body.encode() if isinstance(body, str) else body
        self.send_response(raw.status)
        for name, value in {"content-type": raw.content_type, "content-length": len(body), **raw.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def _stream(self, say, model, prompt_tokens):
        def send(choices, **more):
            chunk = {"id": "reply", "object": "chat.completion.chunk", "created": 1, "model": model, "choices": choices}
            self.wfile.write(f"data: {json.dumps({**chunk, **more})}\n\n".encode())

        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        deltas = list(_deltas(say))
        with suppress(ConnectionError):
            for _ in range(say.keep_alives):
                time.sleep(say.delay)
                self.wfile.write(b": keep-alive\n\n")
            for delta in deltas:
                time.sleep(say.delay)
                send([{"index": 0, "delta": delta, "finish_reason": None}])
            if say.then == "stall":
                self.server.closing.wait(60)
            if say.then != "end":
                return
            send([{"index": 0, "delta": {}, "finish_reason": say.finish or ("tool_calls" if say.calls else "stop")}])
            read = prompt_tokens if say.prompt_tokens is None else say.prompt_tokens
            send(
                [], usage={"prompt_tokens": read, "completion_tokens": len(deltas), "total_tokens": read + len(deltas)}
            )
            self.wfile.write(b"data: [DONE]\n\n")


def _deltas(say):
    yield {"role": "assistant", "content": ""}
    if say.reasoning:
        yield {"reasoning_content": say.reasoning}
    for chunk in filter(None, [say.text] if isinstance(say.text, str) else say.text):
        yield {"content": chunk}
    for index, (name, arguments, *given_id) in enumerate(say.calls):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call_id = given_id[0] if given_id else f"call_{time.monotonic_ns()}"
        function = {"name": name, "arguments": text[: len(text) // 2]}
        yield {"tool_calls": [{"index": index, "id": call_id, "type": "function", "function": function}]}
        yield {"tool_calls": [{"index": index, "function": {"arguments": text[len(text) // 2 :]}}]}
