"""Tells which conversation a history is."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sandloop.serve.chat.asking import Attached, Message, Named
from sandloop.serve.chat.conversations import frontends

_OUR_CALL = re.compile(r"call_[0-9a-f]{32}")
_OUR_LINK = re.compile(r"/files/file-[0-9a-f]{48}/")
_LASTING: dict[str, Callable[[str], str]] = {"user": frontends.without_excerpts, "system": frontends.without_memories}


class Keys(NamedTuple):
    exact: str
    loose: str | None  # Without what clients change between requests.


class Identity:
    """Digests of all that has been said. They are taken after each reply.

    Open WebUI changes its excerpts and memories from turn to turn, and a framework that hands over to another agent
    changes the system prompt. Those may be all that tells two people's conversations apart. So there is a loose key
    only once the history holds a random id. The system prompt is free only after one of our calls, which a handover is.
    """

    def __init__(self, origin: Any, instructions: str = "") -> None:
        self._exact = hashlib.sha256(_line([origin, instructions]))
        self._lasting, self._uninstructed = self._exact.copy(), hashlib.sha256(_line([origin]))
        self._has_an_id = self._has_a_call = False

    @property
    def keys(self) -> Keys:
        loose = self._uninstructed if self._has_a_call else self._lasting if self._has_an_id else None
        return Keys(self._exact.hexdigest(), loose.hexdigest() if loose else None)

    def add(self, message: Message) -> None:
        """Clients differ in how they send a reply back: in its spaces, and in the text and form of its calls."""
        text, calls = "" if message.calls else message.text.strip(), [call.id for call in message.calls]
        lasting, is_system = _LASTING.get(message.role, str)(text), message.role == "system"
        rest = message.role, message.call_id, calls, _files(message.parts)
        for digest, said in (
            (self._exact, text),
            (self._lasting, lasting),
            (self._uninstructed, lasting * (not is_system)),
        ):
            digest.update(_line([said, *rest]) if said or not is_system else b"")
        self._has_a_call |= any(map(_OUR_CALL.fullmatch, calls))
        self._has_an_id |= is_ours(message) or (message.role == "user" and frontends.names_an_upload(lasting))


def is_ours(message: Message) -> bool:
    """Whether it shows that it is a reply of this server's. Not every one does."""
    has_a_call = any(_OUR_CALL.fullmatch(call.id) for call in message.calls)
    return message.role == "assistant" and (has_a_call or bool(_OUR_LINK.search(message.text)))


def _files(parts: Sequence[str | Attached | Named]) -> list[Any]:
    return [
        part.id if isinstance(part, Named) else [part.name, hashlib.sha256(part.data).hexdigest()]
        for part in parts
        if not isinstance(part, str)
    ]


def _line(value: Any) -> bytes:
    return json.dumps(value, default=str).encode()
