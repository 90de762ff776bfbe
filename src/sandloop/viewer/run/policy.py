"""What a policy did in a run: what it stopped, by which rule, and what happened instead."""

import re
from dataclasses import dataclass, field
from typing import Literal

from sandloop.core.events import Intervention
from sandloop.core.messages import ToolResult
from sandloop.governor.bans.matching import BLANK
from sandloop.sandbox.shell.hints import refused_write

_REASON = re.compile(r"\((.*)\)\n")
# By what an event says came instead: a title, a name for what was stopped, and what came instead.
_OUTCOMES = {
    "it was undone": ("Undid a change", "The change", "The files went back to how they were, and the model was told."),
    "the answer file was refused": ("Refused an answer", "The answer", "The model was told why, and to answer again."),
    "nothing: no reply was accepted": ("Stopped a reply", "The model wrote", "Nothing: no later try was accepted."),
}


@dataclass(frozen=True, slots=True)
class Ruling:
    title: str
    rule: str
    subject: str  # A name for `quote`.
    quote: str
    outcome: str
    reason: str = ""  # A judge's.
    rewritten: str = ""  # What the model wrote in its place.
    enforced: bool = True
    type: Literal["ruling"] = "ruling"

    @property
    def is_blanked(self) -> bool:
        return BLANK in self.quote


@dataclass(slots=True)
class Rule:
    """For the table at the top of the page."""

    stopped: int = 0
    noticed: int = 0
    anchors: dict[str, int] = field(default_factory=dict)  # With the number of each one's step.


def ruling_of(event: Intervention) -> Ruling:
    found = _REASON.match(event.stopped)
    reason, quote = (found[1], event.stopped[found.end() :]) if found else ("", event.stopped)
    if not event.enforced:
        outcome = "Nothing changed, since this judge only watches."
        return Ruling("Noticed, and let through", event.rule, "It saw", quote, outcome, reason, enforced=False)
    if known := _OUTCOMES.get(event.instead):
        return Ruling(known[0], event.rule, known[1], quote, known[2], reason)
    outcome = "That was taken back, and none of it ran. This came in its place:"
    return Ruling("Stopped a reply", event.rule, "The model wrote", quote, outcome, reason, event.instead)


def protection_in(result: ToolResult) -> Ruling | None:
    if not (refused := refused_write(result.text)):
        return None
    outcome = "The write failed, so the protected files are as they were. The model was told why."
    return Ruling("Refused a write", f"protect: {refused[0]}", "The error", refused[1], outcome)
