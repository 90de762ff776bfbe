"""All that is shown of one run."""

import shlex
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, Protocol

from sandloop.core.errors import UsageError
from sandloop.core.events import Finished, Notice, Started
from sandloop.core.messages import Reply, Usage, User
from sandloop.store import evaluation
from sandloop.store.run import EVENTS, PATCH, ending_of, is_running, read_timed_events
from sandloop.store.served import read_served
from sandloop.store.verdict import Verdict, read_verdict
from sandloop.viewer.endings import Advice, limit_of, resuming, run_advice
from sandloop.viewer.folders import title_of
from sandloop.viewer.place import Place
from sandloop.viewer.run.files import Files, data_url
from sandloop.viewer.run.patch import PAGE_BYTES, Part, read_patch
from sandloop.viewer.run.policy import Rule, Ruling
from sandloop.viewer.run.steps import Block, blocks_of
from sandloop.viewer.wording import LIMITS

EXPORTED_BYTES = 20 * 2**20  # Of a run's files and its patch.
_DRAWN_SHARE = 10  # An export draws so small a part of its room as a diff, whose markup is many times its size.


class Scored(Protocol):
    """What an evaluation has noted of a run."""

    @property
    def score(self) -> float | None: ...
    @property
    def error(self) -> str | None: ...
    @property
    def graded_in_sandbox(self) -> bool: ...


class Transcript:
    """`key` sets its anchors apart from those of other runs on the page. `room` is for its files, in an export.

    `line` is its result in the evaluation that it belongs to.
    """

    def __init__(self, place: Place, line: Scored | None, key: str = "", room: int = EXPORTED_BYTES) -> None:
        self.place, self.line, self.key, folder = place, line, key, place.folder
        running = is_running(folder)  # First, or a run that ends meanwhile would seem killed.
        timed = list(read_timed_events(folder))
        if not timed or not isinstance(started := timed[0][1], Started):
            raise UsageError(f"{folder / EVENTS} holds no run yet")
        self.started, self.settings = started, started.settings
        self.began, self.seconds = timed[0][0], timed[-1][0] - timed[0][0]
        self.end = ending_of(event for _, event in timed)
        self.status = self.end.stop_reason if self.end else "running" if running else "killed"
        self.steps, self.usage, self.task, self.turns = 0, Usage(), "", 0
        for _, event in timed:  # An ending has the true totals, with the judges' tokens.
            if isinstance(event, Reply):
                self.steps, self.usage = self.steps + 1, self.usage + event.usage
            elif isinstance(event, Finished):
                self.steps, self.usage = event.steps, event.usage
            elif isinstance(event, User) and not event.automatic:
                self.task, self.turns = event.task or event.text, self.turns + 1
        last_step = takewhile(lambda event: not isinstance(event, Reply), (event for _, event in reversed(timed)))
        warnings = (event.text for event in last_step if isinstance(event, Notice) and event.kind == "warning")
        self._last_warning = next(warnings, "")
        self.title = title_of(folder.resolve(), started, (event for _, event in timed))
        self._served = read_served(folder)
        self.has_a_policy = bool(self.settings.get("policy") or started.protected)
        self.blocks = blocks_of(((when - self.began, event) for when, event in timed), has_a_policy=self.has_a_policy)
        self.files, self.patch, self.verdict = Files(place, key, room), read_patch(folder / PATCH), read_verdict(folder)

    @property
    def before(self) -> Path | None:
        """For a request to the server, the folder of the reply that it went on from."""
        folder = (
            self.place.folder.parent / Path(self._served.after).name if self._served and self._served.after else None
        )
        return folder if folder and folder.is_dir() else None

    @property
    def history(self) -> list[Block]:
        messages = self.started.history
        return blocks_of((0, part) for message in messages for part in (message, *getattr(message, "calls", ())))

    @cached_property
    def rules(self) -> dict[str, Rule]:
        rules: defaultdict[str, Rule] = defaultdict(Rule)
        for at, block in enumerate(self.blocks):
            for ruling in (part for part in block.parts if isinstance(part, Ruling)):
                rule = rules[ruling.rule]
                rule.stopped += ruling.enforced
                rule.noticed += not ruling.enforced
                rule.anchors[self.anchor(at)] = block.step
        return dict(rules)

    @property
    def refusals(self) -> int:
        return sum(rule.stopped for rule in self.rules.values())

    def anchor(self, at: int) -> str:
        return f"{self.key}step-{step}" if (step := self.blocks[at].step) else f"{self.key}part-{at}"

    def advice(self) -> Advice | None:
        if self.status == "running":
            return None
        if not self.turns and not self.blocks and not self.started.history:
            return Advice("Nothing was asked", "This run ended before it was given a task.", "Start it again.")
        if self._served and self._served.calls:
            happened = "The model called a tool of the client's, and the server's reply handed that call over."
            return Advice(
                "Handed to the client", happened, "The request that brings the result is a run of its own.", tone="busy"
            )
        refusals = sum(rule.stopped for name, rule in self.rules.items() if not name.startswith("protect: "))
        advice = run_advice(self.place.folder, self.settings, self.end, refusals=refusals, warning=self._last_warning)
        if advice and self.line and self.status in ("error", "interrupted"):
            words, command = self._resuming(*self._evaluation())
            return replace(advice, cure=f"Resuming the evaluation makes this run again. {words}", command=command)
        if (
            advice
            and self.line
            and self.end
            and self.status in LIMITS
            and (more := limit_of(self.end, self.settings)[2])
        ):
            folder, settings = self._evaluation()
            words, command = self._resuming(folder.with_name(f"{folder.name}-2"), settings, *more)
            cure = f"It counts with the score that it got. A higher limit needs a new evaluation. {words}"
            return replace(advice, cure=cure, command=command)
        return advice

    def _resuming(self, folder: Path, settings: dict[str, Any], *more: str) -> tuple[str, str]:
        return resuming("eval", folder, settings, *more, is_exported=not self.place.root)

    def _evaluation(self) -> tuple[Path, dict[str, Any]]:
        folder = self.place.folder.resolve().parents[1]
        return folder, evaluation.read_settings(folder)

    def patch_pages(self) -> dict[int, list[Part]]:
        """Those that this page draws, by number."""
        pages = dict(enumerate(self.patch.pages if self.patch else (), 1))
        if not self.place.root:
            most = max(self.files.holds_the_patch, self.files.room // _DRAWN_SHARE // PAGE_BYTES)
            return {number: parts for number, parts in pages.items() if number <= most}
        number = max(1, min(self.place.query.page, len(pages)))
        return {number: pages[number]}

    @property
    def apply_command(self) -> str:
        return shlex.join(["sandloop", "apply", str(self.place.folder)])

    def patch_address(self) -> str:
        """Empty if an export has no room for it."""
        path = self.place.folder / PATCH
        if self.place.root:
            return self.place.link("file", path)
        return data_url(path) if self.files.holds_the_patch else ""

    @property
    def grade(self) -> Verdict | None:
        if self.verdict or not self.line or self.status in ("error", "interrupted"):
            return self.verdict
        return Verdict(self.line.score, self.line.error)

    def scoring_advice(self) -> Advice | None:
        if not (grade := self.grade) or grade.score is not None:
            return None
        cure, command = "Mend the scorer or the verifier, and run the task again.", ""
        if self.line:
            folder, settings = self._evaluation()
            if self.line.graded_in_sandbox and not settings.get("scorer_digest"):
                cure = "Read the verifier's output. If the verifier is at fault, mend it and evaluate with a new -o."
            else:
                words, command = self._resuming(folder, settings)
                cure = f"Mend the cause, and resume the evaluation to score it. {words}"
        happened = "The model finished, but its work could not be graded, so it is left out of the scores."
        return Advice("The scorer failed", happened, cure, command, grade.error or "", "bad")
