"""A run's events, gathered into the blocks that its page shows."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field

from sandloop.core.events import Finished, Intervention, Network, Notice, Recorded
from sandloop.core.messages import Call, Reply, ToolResult, Usage, User
from sandloop.core.text.calls import arguments, call_heading, call_text
from sandloop.core.toolbox import BASH, EDITOR
from sandloop.viewer.run.policy import Ruling, protection_in, ruling_of

_MOST_COMPARED = 300  # Lines of an edit. The comparison takes quadratic time.


@dataclass(slots=True)
class Block:
    """A step, a message of the user's, or an ending."""

    step: int  # 0 for what is no step.
    seconds: float  # Since the run began.
    parts: list[Recorded | Ruling] = field(default_factory=list)
    usage: Usage | None = None
    repeats: bool = False  # For an ending: its answer is the reply just above it.

    @property
    def shows(self) -> str:
        """The filters that it passes."""
        failed = any(isinstance(part, ToolResult) and part.failed for part in self.parts)
        ruled = any(isinstance(part, Ruling) for part in self.parts)
        return f"all{' failed' * failed}{' policy' * ruled}"


def blocks_of(events: Iterable[tuple[float, Recorded]], *, has_a_policy: bool = False) -> list[Block]:
    """What happens while a reply is written is recorded before that reply, and is shown in its step."""
    blocks: list[Block] = []
    waiting: list[Recorded | Ruling] = []
    steps, seconds, said = 0, 0.0, ""

    def settle() -> None:
        if waiting and not (blocks and blocks[-1].step):
            blocks.append(Block(0, seconds))
        if waiting:
            blocks[-1].parts += waiting
            waiting.clear()

    for seconds, event in events:
        if isinstance(event, Reply):
            steps, said = steps + 1, event.text.strip()
            blocks.append(Block(steps, seconds, [*waiting, event], event.usage))
            waiting.clear()
        elif isinstance(event, User | Finished):
            settle()
            blocks.append(Block(0, seconds, [event], repeats=isinstance(event, Finished) and event.answer == said))
        elif isinstance(event, Call | ToolResult):
            protection = has_a_policy and isinstance(event, ToolResult) and protection_in(event)
            waiting += [event, protection] if protection else [event]
            settle()
        elif isinstance(event, Intervention | Network | Notice):
            waiting.append(ruling_of(event) if isinstance(event, Intervention) else event)
    settle()
    return blocks


def call_parts(call: Call) -> tuple[str, str, str]:
    """A heading, the text under it, and that text's language or file."""
    named = dict(arguments(call))
    if call.name == BASH and list(named) == ["command"]:
        return "", named["command"], "bash"
    if call.name == EDITOR and named.keys() == {"command", "path", "file_text"}:
        return call_heading(call), named["file_text"], named["path"]
    if call.name == EDITOR and named.keys() == {"command", "path", "old_str", "new_str"}:
        return call_heading(call), _edit(named["old_str"].split("\n"), named["new_str"].split("\n")), "diff"
    return call.name, call_text(call).partition("\n")[2], ""


def _edit(old: list[str], new: list[str]) -> str:
    is_short = len(old) + len(new) <= _MOST_COMPARED
    changes = difflib.SequenceMatcher(None, old, new).get_opcodes() if is_short else [("", 0, len(old), 0, len(new))]
    lines = []
    for kind, start, end, new_start, new_end in changes:
        lines += [f"{' ' if kind == 'equal' else '-'}{line}" for line in old[start:end]]
        lines += [f"+{line}" for line in new[new_start:new_end] if kind != "equal"]
    return "\n".join(lines)
