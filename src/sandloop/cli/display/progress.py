"""Shows an evaluation: a live table on a terminal and plain lines elsewhere, then its result."""

import time
from datetime import timedelta
from typing import Self

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from sandloop.cli.display.text import printable
from sandloop.core.events import Event, Notice
from sandloop.core.text.wording import counted
from sandloop.evals.runner import Progress
from sandloop.store.evaluation import REPORT, Line
from sandloop.store.summary import Summary
from sandloop.viewer import wording

_PLAIN_EVERY = 10  # Seconds between lines, where there is no terminal.
_MOST_MESSAGES = 20  # Thousands of runs may each have something to say.


class Board:
    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._live: Live | None = None
        self._progress: Progress | None = None
        self._said: set[str] = set()
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._live:
            self._live.stop()
        if failure and (progress := self._progress):
            self._say(f"Stopped at {_count(progress)}. To go on, give the same command with -o {progress.folder}")

    def show(self, event: Event) -> None:
        """Notices about the evaluation, and the first few warnings of its runs. Their folders have the rest."""
        if isinstance(event, Notice) and (self._progress is None or event.kind == "warning"):
            self._say_once(event.text, "yellow" if event.kind == "warning" else "dim")

    def watch(self, progress: Progress, line: Line | None) -> None:
        self._progress = progress
        if line is None:
            resumed = f", {progress.resumed:,} of them done earlier" if progress.resumed else ""
            self._say(f"{counted(progress.planned, 'run')}{resumed}, in {progress.folder}")
            if self._console.is_terminal:
                self._live = Live(console=self._console, get_renderable=lambda: _table(progress), transient=True)
                self._live.start()
        elif line.error:
            self._say_once(line.error[:500], "red", f"Row {line.id} failed in {line.mode} mode: ")
        if not self._live and time.monotonic() - self._last_line > _PLAIN_EVERY:
            self._last_line = time.monotonic()
            modes = (f"{cells[0]} {cells[2]} ({cells[3]} failed)" for cells in _cells(progress))
            self._say(f"{_status(progress)}; {', '.join(modes)}")

    def conclude(self, summary: Summary, *, as_json: bool) -> None:
        out = Console(highlight=False, markup=False, emoji=False)
        if as_json:
            print(summary.to_json())
        else:
            table = Table("", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for mode in summary.modes:
                table.add_column(mode.capitalize(), justify="right")
            for label, cells in wording.measures(summary):
                table.add_row(label, *cells)
            out.print(table)
            if groups := wording.group_table(summary):
                out.print("", as_table(groups), sep="\n")
            out.print(f"\n{wording.headline(summary)}", style="bold", soft_wrap=not out.is_terminal)
            for found in wording.faulty_tasks(summary):
                out.print(printable(found), soft_wrap=not out.is_terminal)
        for caveat in wording.caveats(summary):
            self._say(caveat, "yellow")
        self._say(f"Report: {summary.folder / REPORT}")

    def _say(self, text: str, style: str | None = None) -> None:
        self._console.print(printable(text), style=style, soft_wrap=True)

    def _say_once(self, text: str, style: str, opening: str = "") -> None:
        if text not in self._said and len(self._said) < _MOST_MESSAGES:
            self._said.add(text)
            self._say(opening + text, style)


def as_table(rows: list[list[str]]) -> Table:
    """The first row has the headings, and the first column the names."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, heading in enumerate(rows[0]):
        table.add_column(printable(heading), justify="right" if place else "left", overflow="fold")
    for cells in rows[1:]:
        table.add_row(*map(printable, cells))
    return table


def _count(progress: Progress) -> str:
    return f"{progress.done:,} of {counted(progress.planned, 'run')}"


def _status(progress: Progress) -> str:
    seconds, made = time.monotonic() - progress.started, progress.done - progress.resumed
    parts = [f"{_count(progress)} in {timedelta(seconds=round(seconds))}"]
    if made:
        parts.append(f"{timedelta(seconds=round(seconds / made * (progress.planned - progress.done)))} left")
    if progress.executor.pace < progress.executor.jobs:
        parts.append(f"slowed to {progress.executor.pace} at once by a rate limit")
    return ", ".join(parts)


def _cells(progress: Progress) -> list[list[str]]:
    return [
        [
            mode,
            f"{totals.scored:,}",
            wording.percent(totals.points / totals.scored if totals.scored else None),
            f"{totals.errors:,}",
            f"{totals.usage.input_tokens + totals.usage.output_tokens:,}",
            wording.dollars(totals.usage),
        ]
        for mode, totals in progress.tallies.items()
    ]


def _table(progress: Progress) -> Group:
    table = Table("Mode", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, width=64)
    for heading in ("Scored", "Score", "Failed", "Tokens", "Cost"):
        table.add_column(heading, justify="right")
    for cells in _cells(progress):
        table.add_row(*cells)
    return Group("", table, "", ProgressBar(progress.planned, progress.done, width=64), "", Text(_status(progress)))
