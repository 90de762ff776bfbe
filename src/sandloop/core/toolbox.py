"""The `Toolbox` protocol."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sandloop.core.events import Intervention, Notice, Output, Spent
from sandloop.core.messages import Call, ToolResult

BASH = "execute_bash"
EDITOR = "str_replace_editor"
SUBMIT = "submit"
BUILT_IN = (BASH, EDITOR, SUBMIT)


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool as the model is told of it."""

    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema.


@dataclass(frozen=True, slots=True)
class Handover:
    """What the model has left behind when it says that it has finished."""

    answer: str | None = None  # What `submit` was given, or the answer file if it was written in this turn.
    has_files: bool = False
    objection: str | None = None  # Why the work is not accepted; it goes back to the model.


ToolEvent = Output | Notice | Intervention | Spent


class Toolbox(Protocol):
    """The tools of one run. Plain mode has a toolbox without any."""

    @property
    def tools(self) -> Sequence[Tool]: ...

    async def begin(self) -> None:
        """Mark the start of a turn, so that an earlier turn's answer is not taken for this one's."""
        ...

    def use(self, call: Call) -> AsyncGenerator[ToolEvent | ToolResult, None]:
        """Carry out a call, and yield its result last. A bad call gives a failed result, never an error.

        A call that gets no result is one for a server's client to carry out, and the turn ends there.
        """
        ...

    def finish(self, said: str, *, final: bool) -> AsyncGenerator[ToolEvent | Handover, None]:
        """Inspect the work, and yield the `Handover` last. If `final`, the turn ends whatever is found.

        `said` is the model's last text, which is the answer unless the `Handover` has one.
        """
        ...
