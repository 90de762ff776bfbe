"""Tells a client what the model is doing, as Markdown for the place where it shows reasoning."""

import asyncio
import re

from sandloop.core.events import Event, Finished, Intervention, Notice, Piece
from sandloop.core.messages import Call, Reply, ToolResult
from sandloop.core.text.calls import call_heading
from sandloop.core.toolbox import BASH, SUBMIT

LINES = 12  # Of a command, and of its output.
WIDTH = 200
_ENDINGS = {
    "max_steps": "Stopped at the server's limit of steps.",
    "max_tokens": "Stopped at a limit of tokens.",
    "max_cost": "Stopped at the server's limit of cost.",
    "blocked": "Stopped by the server's policy, or the provider's filter.",
}


class Progress:
    """Under a policy only what that has passed is shown: whole replies, and no output of commands."""

    def __init__(self) -> None:
        self._has_begun: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.changed = asyncio.Event()
        self._is_governed = False
        self._unsent: list[str] = []
        self._is_thinking = False

    def begin(self, *, is_governed: bool) -> None:
        """The request has been accepted, so its stream may start."""
        self._is_governed = is_governed
        self._has_begun.set_result(True)

    def end(self) -> None:
        if not self._has_begun.done():
            self._has_begun.set_result(False)
        self.changed.set()

    async def begins(self) -> bool:
        return await asyncio.shield(self._has_begun)

    def take(self) -> str:
        text, self._unsent = "".join(self._unsent), []
        self.changed.clear()
        return text

    def __call__(self, event: Event) -> None:
        match event:
            case Piece(text, "reasoning") if not self._is_governed:
                self._is_thinking = True
                self._add(text)
            case Reply():
                self._add("\n\n" if self._is_thinking else _paragraph(event.reasoning))
                self._add(_paragraph(event.text) if event.calls else "")
                self._is_thinking = False
            case Call() if event.name != SUBMIT:
                self._add(_block(call_heading(event), "sh" if event.name == BASH else ""))
            case ToolResult() if event.name == BASH and not self._is_governed:
                self._add(_block(event.text))
            case Intervention(enforced=True):
                self._add(_paragraph("*The server's policy has stopped a step.*"))
            case Notice(kind="retry" | "rate_limit"):
                self._add(_paragraph("*Waiting for the model's provider.*"))
            case Finished() if event.stop_reason in _ENDINGS:
                self._add(_paragraph(f"*{_ENDINGS[event.stop_reason]}*"))

    def _add(self, text: str) -> None:
        if text:
            self._unsent.append(text)
            self.changed.set()


def _paragraph(text: str) -> str:
    return f"{text.strip()}\n\n" if text.strip() else ""


def _block(text: str, language: str = "") -> str:
    lines = text.strip("\n").split("\n")
    if len(lines) > LINES:
        lines[LINES // 2 : -LINES // 2] = [f"[{len(lines) - LINES:,} more lines]"]
    body = "\n".join(line[:WIDTH] + "…" * (len(line) > WIDTH) for line in lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}{language}\n{body}\n{fence}\n\n"
