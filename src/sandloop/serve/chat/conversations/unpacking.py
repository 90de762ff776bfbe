"""Turns a client's new messages into the model's, with attachments and long texts as files."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from sandloop.core.messages import Call, Reply, ToolResult, User
from sandloop.serve.chat.asking import Attached, Message, Part, RefusalError, Stored

LONG_BYTES = 12_000
END_BYTES = 1_500  # Of each end of a long text, where a question about it would stand.
SAVED_BYTES = 1_000  # A tool's result that is longer is also saved, so that the model need not type it out.
MOST_FILES = 1_000
MOST_NAMED_BYTES = 2**30


class Unpacked:
    """`taken` are the names in the input folder. `waiting` are the calls that lack a result, by the client's ids."""

    def __init__(
        self,
        input_dir: str | None,  # None where there is no sandbox.
        stored: Callable[[str], Stored],
        taken: Iterable[str] = (),
        waiting: Mapping[str, Call] | None = None,
    ) -> None:
        self.files: dict[str, bytes | Path] = {}
        self.history: list[User | Reply | ToolResult] = []
        self._input_dir, self._stored, self._taken = input_dir, stored, set(taken)
        self._waiting = dict(waiting or {})
        self._numbers: dict[str, int] = {}
        self._room = MOST_NAMED_BYTES

    def add(self, messages: Sequence[Message], param: str) -> None:
        self._param = param
        said = [message for message in messages if message.role != "system"]
        last_reply = max((place for place, each in enumerate(said) if each.role == "assistant"), default=-1)
        for place, message in enumerate(said):
            if message.role == "tool":
                self.history.append(self._result(message, is_new=place > last_reply))
            elif message.role == "user":
                self.history.append(User(self._worded(message.parts, "message.txt")))
                self._waiting = {}
            else:
                self.history.append(Reply(self._worded(message.parts, None), message.calls))
                self._waiting = {call.id: call for call in message.calls}
        last = self.history[-1] if self.history else None
        if not (isinstance(last, ToolResult) or (isinstance(last, User) and last.text.strip())):
            raise RefusalError(400, "the last message must be the user's or a tool's, and say something", param=param)
        if self._waiting:
            raise RefusalError(400, f"the call {next(iter(self._waiting))[:100]} has no result; send one", param=param)

    def _result(self, message: Message, *, is_new: bool) -> ToolResult:
        if not (call := self._waiting.pop(message.call_id, None)):
            problem = f"no call with the id {message.call_id[:100]!r} waits for a result; put each right after its call"
            raise RefusalError(400, problem, param=self._param)
        text = self._worded(message.parts, name := f"{call.name}.txt")
        if is_new and SAVED_BYTES < len(data := message.text.encode()) <= LONG_BYTES:
            text += f"\n\n[This result is also in {self._keep(name, data)}]"
        return ToolResult(call.id, call.name, text)

    def _worded(self, parts: Sequence[Part], name: str | None) -> str:
        """`name` is for a text that is too long. Without one it stays whole."""
        return "\n\n".join(
            self._shortened(part, name) if isinstance(part, str) else f"[Attached: {self._attached(part)}]"
            for part in parts
        )

    def _shortened(self, text: str, name: str | None) -> str:
        if not (name and self._input_dir) or len(data := text.encode()) <= LONG_BYTES:
            return text
        head, tail = (end.decode(errors="ignore") for end in (data[:END_BYTES], data[-END_BYTES:]))
        path = self._keep(name, data)
        return f"{head}\n\n[The middle is left out here. The whole text, {len(data):,} bytes, is in {path}.]\n\n{tail}"

    def _attached(self, part: Part) -> str:
        assert not isinstance(part, str)
        if isinstance(part, Attached):
            return self._keep(part.name, part.data)
        file = self._stored(part.id)
        self._room -= file.path.stat().st_size
        if self._room < 0:
            raise RefusalError(413, f"the files named are over {MOST_NAMED_BYTES >> 30} GiB", param="file_id")
        return self._keep(file.name, file.path)

    def _keep(self, name: str, source: bytes | Path) -> str:
        if len(self.files) >= MOST_FILES:
            raise RefusalError(413, f"a request may hold {MOST_FILES:,} files; send an archive", param=self._param)
        name = re.sub(r"[\x00-\x1f]", "_", re.split(r"[/\\]", name)[-1]).encode()[-200:].decode(errors="ignore")
        name = wanted = name if name.strip(". ") else "file"
        stem, suffix = posixpath.splitext(wanted)
        while name in self._taken:
            self._numbers[wanted] = self._numbers.get(wanted, 1) + 1
            name = f"{stem}-{self._numbers[wanted]}{suffix}"
        self._taken.add(name)
        self.files[name] = source
        return f"{self._input_dir}/{name}"
