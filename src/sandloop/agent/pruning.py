"""Moves old tool output out of the history and into files of the sandbox.

Every request carries the whole history, so its cost grows with the square of the steps. But a provider's cache holds
only while the history's start stays the same. So nothing is moved until there is much, and then most of it at once.
"""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from sandloop.agent.prompts import CUT, SET_ASIDE
from sandloop.core.events import Shortened
from sandloop.core.messages import Message, Reply, ToolResult
from sandloop.core.text.digests import digest

FOLDER = "/tmp/earlier-output"  # Outside the working folder, so that it is no change of the model's.
KEPT_WHOLE = 300  # Characters of a result that are not worth shortening.
PICTURE = 4000  # Characters that cost about as much.
_CHARACTERS_A_TOKEN = 4
_KEPT_SHARE = 1 / 5
_PATH = re.compile(rf"{FOLDER}/[0-9a-f]{{16}}\.txt")

Write = Callable[[str, bytes], Awaitable[None]]  # A sandbox's.


def path_in(text: str) -> str | None:
    """Where a shortened result says that the whole of it is."""
    return match[0] if (match := re.search(rf"(?<= are in ){_PATH.pattern}", text)) else None


def weight(result: ToolResult) -> int:
    """The characters that shortening it could save."""
    return len(result.text) * (len(result.text) > KEPT_WHOLE) + PICTURE * bool(result.image)


async def put_back(write: Write, texts: Mapping[str, str]) -> None:
    """Write texts under their paths. Those may come from a run folder, so any other than ours is passed over."""
    for path, text in texts.items():
        if _PATH.fullmatch(path):
            await write(path, f"{text}\n".encode(errors="replace"))


@dataclass(frozen=True, slots=True)
class Pruner:
    write: Write
    tokens: int  # Of output, at which it prunes. 0 leaves that to a full context.

    async def prune(self, messages: Sequence[Message]) -> Shortened | None:
        """What to shorten before the next request, if anything. The newest results stay, as do any unread ones."""
        room = self.tokens * _CHARACTERS_A_TOKEN
        left = sum(weight(message) for message in messages if isinstance(message, ToolResult))
        if not room or left <= room:
            return None
        old, read = [], max(place for place, message in enumerate(messages) if isinstance(message, Reply))
        for message in messages[:read]:
            if isinstance(message, ToolResult) and weight(message) and left > room * _KEPT_SHARE:
                old.append(message)
                left -= weight(message)
        notes = await self._set_aside(old)
        return Shortened(notes) if notes else None

    async def with_paths(self, change: Shortened, results: Sequence[ToolResult]) -> Shortened:
        """For results that a full context has cut: each then says where the whole of it is."""
        notes = await self._set_aside(results)
        return replace(
            change, cut={call: text.replace(CUT, notes.get(call, CUT), 1) for call, text in change.cut.items()}
        )

    async def _set_aside(self, results: Sequence[ToolResult]) -> dict[str, str]:
        """Save the results' texts. Gives a note for each, by its call's id, or none if the sandbox has no room."""
        paths = {result.call_id: f"{FOLDER}/{digest(result.text)}.txt" for result in results}
        try:
            await put_back(self.write, {paths[result.call_id]: result.text for result in results})
        except OSError:
            return {}
        return {each.call_id: SET_ASIDE.format(path=paths[each.call_id], size=len(each.text)) for each in results}
