"""Tells which conversation a history is."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from sandloop.serve.chat import frontends
from sandloop.serve.chat.asking import Attached, Message, Named

_OUR_ID = re.compile(r"call_[0-9a-f]{32}|/files/file-[0-9a-f]{48}/")
_LASTING: dict[str, Callable[[str], str]] = {"user": frontends.without_excerpts, "system": frontends.without_memories}


class Identity:
    """A digest of all that has been said. It is taken after each reply.

    What a front end adds for one turn is left out only once the history holds a random id that sets it apart.
    Until then it may be all that tells two people's conversations apart.
    """

    def __init__(self, *origin: Any) -> None:
        self._whole = hashlib.sha256(_line(origin))
        self._lasting = self._whole.copy()
        self._is_unique = False

    @property
    def key(self) -> str:
        return (self._lasting if self._is_unique else self._whole).hexdigest()

    def add(self, message: Message) -> None:
        """Clients differ in how they send a reply back: in its spaces, and in the text and form of its calls."""
        text, calls = "" if message.calls else message.text.strip(), [call.id for call in message.calls]
        own = _LASTING.get(message.role, str)(text)
        rest = message.role, message.call_id, calls, _files(message.parts)
        for digest, said in ((self._whole, text), (self._lasting, own)):
            digest.update(_line([said, *rest]) if said or message.role != "system" else b"")
        if message.role == "assistant":
            self._is_unique |= any(map(_OUR_ID.search, [text, *calls]))
        elif message.role == "user":
            self._is_unique |= frontends.names_an_upload(own)


def _files(parts: Sequence[str | Attached | Named]) -> list[Any]:
    return [
        part.id if isinstance(part, Named) else [part.name, hashlib.sha256(part.data).hexdigest()]
        for part in parts
        if not isinstance(part, str)
    ]


def _line(value: Any) -> bytes:
    return json.dumps(value, default=str).encode()
