"""Which of a conversation's pictures go to the model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sandloop.core.messages import Message, ToolResult

_TOO_MANY = re.compile(r"too many|at most \d+ image|maximum of \d+ image|up to \d+ image", re.IGNORECASE)


@dataclass(slots=True)
class Pictures:
    """A server that refuses one picture may take the next, so each refusal concerns only the likeliest cause."""

    refused: dict[str, str] = field(default_factory=dict)  # By the call's id, with the reason.
    _taken: set[str] = field(default_factory=set)

    def accept(self, messages: Sequence[Message]) -> None:
        self._taken.update(self._sent(messages))

    def refuse(self, messages: Sequence[Message], reason: str) -> bool:
        """Leave some out from now on. False if the request had none."""
        sent = self._sent(messages)
        new = [call for call in sent if call not in self._taken]
        self.refused |= dict.fromkeys(sent[:1] if _TOO_MANY.search(reason) else new or sent, reason)
        return bool(sent)

    def _sent(self, messages: Sequence[Message]) -> list[str]:
        return [m.call_id for m in messages if isinstance(m, ToolResult) and m.image and m.call_id not in self.refused]
