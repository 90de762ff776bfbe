"""What an evaluation's page says before its rows."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from sandloop.core.text.wording import counted
from sandloop.store.evaluation import RESULTS, ROWS, SETTINGS, SUMMARY, Line, read_lines, read_settings
from sandloop.store.summary import Summary, read_summary
from sandloop.viewer import wording
from sandloop.viewer.endings import KILLED, Advice, resuming
from sandloop.viewer.evaluation.rows import Rows
from sandloop.viewer.folders import evaluation_status, version_of

MOST_FAILURES = 20
_MOST_EXAMPLES = 5

Summariser = Callable[[Path, Iterable[Line]], Summary]  # The statistics are the evaluator's, which lies above us.


@dataclass(frozen=True, slots=True)
class Overview:
    summary: Summary
    rows: Rows
    status: str

    @property
    def reach(self) -> float:
        """How far the axis of the difference goes to each side of zero."""
        widest = max(map(abs, self.summary.difference.ci)) if self.summary.difference else 1
        return next((reach for reach in (0.02, 0.04, 0.1, 0.2, 0.4, 0.6) if widest < reach), 1)

    @property
    def progress(self) -> str:
        planned = _planned(self.summary, self.rows)
        if planned < self.rows.runs or not planned:
            return f"The figures are those of the {counted(self.rows.runs, 'run')} so far."
        return f"The figures are those of {self.rows.runs:,} of its {counted(planned, 'run')}."

    def advice(self, *, is_exported: bool) -> Advice | None:
        summary, lacks = self.summary, wording.lacks(self.summary)
        if self.status == "running" or not (lacks or self.status == "killed"):
            return None
        budget, spent = summary.settings.get("budget"), summary.settings.get("spent", 0)
        more = ["--budget", f"{2 * spent:.3g}"] if summary.unfinished and budget and spent >= budget else []
        cure, command = resuming("eval", summary.folder, summary.settings, *more, is_exported=is_exported)
        changed = " A task that you change needs a new -o." * bool(summary.unchecked)
        cure = f"Resuming keeps every score, and makes only the runs that lack one.{changed} {cure}"
        if self.status == "killed":
            happened = " ".join([KILLED, self.progress, *lacks[: -1 if summary.unfinished else None]])
            return Advice("This evaluation was killed", happened, cure, command, tone="bad")
        title = "The budget is spent" if more else "Not finished" if summary.unfinished else "Some runs have no score"
        return Advice(title, " ".join(lacks), cure, command)

    def failures(self) -> list[tuple[bool, str, int, list[str]]]:
        """The commonest causes, each with whether it is the scorer's, its number of runs, and the ids of a few."""
        counts: Counter[tuple[bool, str]] = Counter()
        examples: dict[tuple[bool, str], dict[str, None]] = {}
        for row in self.rows.by_id.values():
            for attempt in (each for each in row.attempts if each.score is None):
                cause = attempt.stop_reason not in ("error", "interrupted"), attempt.error
                counts[cause] += 1
                if len(ids := examples.setdefault(cause, {})) < _MOST_EXAMPLES:
                    ids[row.id] = None
        return [(*cause, count, list(examples[cause])) for cause, count in counts.most_common(MOST_FAILURES)]


def read_rows(folder: Path) -> Rows:
    rows = Rows(folder)
    deque(rows.noting(read_lines(folder)), 0)
    rows.complete()
    return rows


def read_overview(folder: Path, summarise: Summariser) -> Overview:
    status = evaluation_status(folder)
    versions = tuple(version_of(folder / name) for name in (RESULTS, ROWS, SETTINGS, SUMMARY))
    summary, rows = _read(folder, summarise, versions)
    if status in ("running", "killed"):  # It has not said what it lacks.
        summary = replace(summary, unfinished=max(0, _planned(summary, rows) - rows.runs))
    return Overview(summary, rows, status)


def _planned(summary: Summary, rows: Rows) -> int:
    """The number of runs, or 0 where the folder does not tell."""
    settings = summary.settings
    return int(
        min(rows.planned, settings.get("limit") or rows.planned) * len(summary.modes) * settings.get("repeats", 1)
    )


@lru_cache(2)
def _read(folder: Path, summarise: Summariser, versions: object) -> tuple[Summary, Rows]:
    read_settings(folder)  # So that damage there is named, though the summary is whole.
    if summary := read_summary(folder):
        rows = read_rows(folder)
        if rows.runs == sum(mode.n + mode.errors for mode in summary.modes.values()):
            return summary, rows
    rows = Rows(folder)
    summary = summarise(folder, rows.noting(read_lines(folder)))
    rows.complete()
    return summary, rows
