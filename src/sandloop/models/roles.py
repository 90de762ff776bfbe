"""Fits a conversation, in the form of Chat Completions, to chat templates that are strict about roles."""

from collections.abc import Iterator
from typing import Any

Turn = dict[str, Any]

_BRIDGE = {"role": "assistant", "content": "I have read the result."}


def without_system(turns: list[Turn]) -> list[Turn]:
    """The instructions as the start of the user's first turn."""
    if len(turns) < 2 or turns[0]["role"] not in ("system", "developer"):
        return turns
    system, first, *rest = turns
    if first["role"] != "user":
        return [{**system, "role": "user"}, first, *rest]
    parts = system["content"], first["content"]
    if all(isinstance(part, str) for part in parts):
        return [{**first, "content": "\n\n".join(parts)}, *rest]
    listed = ([{"type": "text", "text": part}] if isinstance(part, str) else part for part in parts)
    return [{**first, "content": [item for items in listed for item in items]}, *rest]


def bridged(turns: list[Turn]) -> Iterator[Turn]:
    """With a turn of the model's between a tool's result and the user."""
    before = None
    for turn in turns:
        if (before, turn["role"]) == ("tool", "user"):
            yield _BRIDGE
        before = turn["role"]
        yield turn
