"""Turns a client's messages into a task, with attachments and long documents as files."""

import base64
import mimetypes
import posixpath
import re
from collections.abc import Callable
from itertools import count

from sandloop.core.messages import Reply, User
from sandloop.serve.chat.wire import AudioPart, ChatMessage, ImagePart, Part, RefusalError, TextPart

LONG_BYTES = 12_000
END_BYTES = 1_500  # Of each end of a long text, where a question about it would stand.
MOST_FILES = 1_000


class Unpacked:
    """`made` gives the name and bytes of a file that an earlier reply listed."""

    def __init__(self, messages: list[ChatMessage], input_dir: str, made: Callable[[str], tuple[str, bytes]]) -> None:
        self.files: dict[str, bytes] = {}
        self.history: list[User | Reply] = []
        self._input_dir, self._made = input_dir, made
        instructions = []
        for message in messages:
            text = "\n\n".join(self._worded(part, message.role) for part in message.content)
            if message.role in ("system", "developer"):
                instructions.append(text)
            else:
                self.history.append(User(text) if message.role == "user" else Reply(text))
        last = self.history.pop() if self.history else None
        if not isinstance(last, User) or not last.text.strip():
            raise RefusalError(400, "the last message must be the user's, and say something", param="messages")
        self.task = last.text
        self.instructions = "\n\n".join(instructions)

    def _worded(self, part: Part, role: str) -> str:
        if isinstance(part, TextPart):
            data = part.text.encode()
            if role != "user" or len(data) <= LONG_BYTES:
                return part.text
            head, tail = (end.decode(errors="ignore") for end in (data[:END_BYTES], data[-END_BYTES:]))
            path = self._keep("message.txt", data)
            return (
                f"{head}\n\n[The middle is left out here. The whole text, {len(data):,} bytes, is in {path}.]\n\n{tail}"
            )
        return f"[Attached: {self._keep(*self._attachment(part))}]"

    def _attachment(self, part: Part) -> tuple[str, bytes]:
        if isinstance(part, ImagePart):
            if not part.image_url.url.startswith("data:"):
                raise RefusalError(
                    400, "sandloop fetches no addresses; send the image as a data: URL", param="image_url"
                )
            return _decoded("image", part.image_url.url)
        if isinstance(part, AudioPart):
            return f"audio.{part.input_audio.format}", _decoded("", part.input_audio.data)[1]
        assert not isinstance(part, TextPart)
        if part.file.file_data is None:
            return self._made(part.file.file_id or "")
        name, data = _decoded("file", part.file.file_data)
        return part.file.filename or name, data

    def _keep(self, name: str, data: bytes) -> str:
        if len(self.files) >= MOST_FILES:
            raise RefusalError(413, f"a request may hold {MOST_FILES:,} files; send an archive", param="messages")
        name = re.sub(r"[\x00-\x1f]", "_", re.split(r"[/\\]", name)[-1]).encode()[-200:].decode(errors="ignore")
        stem, suffix = posixpath.splitext(name if name.strip(". ") else "file")
        names = (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix for number in count(1))
        name = next(name for name in names if name not in self.files)
        self.files[name] = data
        return f"{self._input_dir}/{name}"


def _decoded(stem: str, text: str) -> tuple[str, bytes]:
    """A name and the bytes, from base64 with or without the head of a data: URL."""
    head, _, encoded = text.rpartition(",")
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise RefusalError(400, "an attachment is not base64", param="messages") from None
    return stem + (mimetypes.guess_extension(head.removeprefix("data:").partition(";")[0]) or ""), data
