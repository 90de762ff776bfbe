"""An evaluation's results, gathered by row. Only excerpts are kept, so that memory does not grow with the answers."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sandloop.core.errors import UsageError
from sandloop.core.settings import CHECKS
from sandloop.core.text.wording import as_text
from sandloop.store.evaluation import Line, read_lines, read_questions, run_name
from sandloop.viewer.folders import task_of
from sandloop.viewer.place import Query
from sandloop.viewer.wording import LIMITS, ends

QUESTION, ANSWER, TRUTH, ERROR = 300, 200, 1000, 1000  # Characters.

FILTERS = {
    "all": "All",
    "better": "Sandbox better",
    "worse": "Sandbox worse",
    "disagreeing": "Modes disagree",
    "faulty": "Failed the check",
    "wrong": "Not fully right",
    "limited": "Hit a limit",
    "failed": "Failed",
}
BY_GAP = ("better", "worse", "disagreeing")  # These put the widest gaps first.


class Attempt(NamedTuple):
    """One run of a row."""

    mode: str
    repeat: int
    score: float | None
    stop_reason: str
    run: str
    answer: str
    error: str
    graded_in_sandbox: bool


@dataclass(slots=True)
class Row:
    id: str
    truth: str
    question: str | None = None  # None until it is read from a run, in a folder without `rows.jsonl`.
    attempts: list[Attempt] = field(default_factory=list)
    groups: tuple[str, ...] = ()  # Of `--by`.
    gap: float = 0  # Sandbox less plain.
    shows: str = ""  # The filters that it passes.

    def in_mode(self, mode: str) -> list[Attempt]:
        return sorted((each for each in self.attempts if each.mode == mode), key=lambda each: each.repeat)

    def score(self, mode: str) -> float | None:
        scores = [each.score for each in self.attempts if each.mode == mode and each.score is not None]
        return round(sum(scores) / len(scores), 12) if scores else None

    def typical(self, mode: str) -> Attempt:
        """The run whose score is nearest to the mean."""
        mean = self.score(mode) or 0
        return min(self.in_mode(mode), key=lambda each: 2 if each.score is None else abs(each.score - mean))

    def classify(self) -> None:
        sandbox, plain = self.score("sandbox"), self.score("plain")
        self.gap = 0 if sandbox is None or plain is None else sandbox - plain
        shows = {"all", "disagreeing", "better" if self.gap > 0 else "worse"} if self.gap else {"all"}
        for each in self.attempts:
            if each.score is None:
                shows.add("failed")
            if each.stop_reason in LIMITS:
                shows.add("limited")
            if each.mode in CHECKS and each.score != (each.mode == "solution"):
                shows.add("faulty")
            elif each.mode not in CHECKS and each.score is not None and each.score < 1:
                shows.add("wrong")
        self.shows = sys.intern(" ".join(sorted(shows)))


class Rows:
    """In the order of the data."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.by_id: dict[str, Row] = {}
        self.runs = 0
        self.has_groups = False  # An earlier release did not note them.
        self.planned = 0  # Rows, where the folder tells.

    def noting(self, lines: Iterable[Line]) -> Iterator[Line]:
        """Passes the lines on, so that whatever adds them up needs no second reading."""
        for line in lines:
            if (row := self.by_id.get(name := str(line.id))) is None:
                truth = "" if line.ground_truth is None else ends(as_text(line.ground_truth), TRUTH)
                row = self.by_id[name] = Row(name, truth)
            texts = line.run or run_name(line.key), ends(line.answer, ANSWER), ends(line.error or "", ERROR)
            mode = sys.intern(line.mode)
            row.attempts.append(
                Attempt(mode, line.repeat, line.score, line.stop_reason, *texts, line.graded_in_sandbox)
            )
            self.runs += 1
            yield line

    def complete(self) -> None:
        """After the last line."""
        ordered = {}
        for name, question, groups in read_questions(self.folder):
            self.has_groups |= bool(groups)
            self.planned += 1
            if row := self.by_id.get(name):
                row.question, row.groups, ordered[name] = ends(question, QUESTION), groups, row
        self.by_id = ordered | self.by_id
        for row in self.by_id.values():
            row.classify()

    def counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for shows, count in Counter(row.shows for row in self.by_id.values()).items():
            counts.update(dict.fromkeys(shows.split(), count))
        return counts

    def folder_of(self, attempt: Attempt) -> Path | None:
        """None if it is gone. A folder from elsewhere may name any path, or hold links."""
        with suppress(OSError, ValueError, RuntimeError):
            path = self.folder / attempt.run
            if path.is_dir() and path.resolve().is_relative_to(self.folder.resolve() / "runs"):
                return path
        return None

    def excerpt(self, row: Row) -> str:
        """Of its question."""
        if row.question is None:
            row.question = ends(self._asked_in_a_run(row), QUESTION)
        return row.question

    def questions(self, wanted: Callable[[str], bool]) -> Iterator[tuple[Row, str]]:
        """In full, for the rows whose id is `wanted`."""
        left = {name: row for name, row in self.by_id.items() if wanted(name)}
        for name, question, _ in read_questions(self.folder):
            if row := left.pop(name, None):
                yield row, question
        for row in left.values():
            yield row, self._asked_in_a_run(row)

    def _asked_in_a_run(self, row: Row) -> str:
        for folder in filter(None, map(self.folder_of, row.attempts)):
            with suppress(UsageError):
                if task := task_of(folder)[1]:
                    return task
        return ""

    def chosen(self, query: Query) -> list[Row]:
        show = query.show if query.show in FILTERS else "all"
        rows = [row for row in self.by_id.values() if show in row.shows.split() and query.group in ("", *row.groups)]
        if show in BY_GAP:
            rows.sort(key=lambda row: -abs(row.gap))
        if words := query.q.lower().split():
            lacking = self._lacking(words, {row.id for row in rows})
            rows = sorted((row for row in rows if not lacking[row.id]), key=lambda row: row.id != query.q.strip())
        return rows

    def _lacking(self, words: list[str], ids: set[str]) -> dict[str, list[str]]:
        """For each row, the words that are nowhere in its id, its question, its truth or its answers."""

        def not_in(text: str, wanted: list[str]) -> list[str]:
            text = text.lower()
            return [word for word in wanted if word not in text]

        asked = self.questions(ids.__contains__)
        lacking = {row.id: not_in(f"{row.id}\n{question}\n{row.truth}", words) for row, question in asked}
        for line in read_lines(self.folder) if any(lacking.values()) else ():
            if wanted := lacking.get(name := str(line.id)):
                lacking[name] = not_in(f"{line.answer}\n{line.error or ''}", wanted)
        return lacking
