"""The evaluation folder: what it holds, and reading it."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_uppercase
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from sandloop.core.editions import EDITION
from sandloop.core.errors import UsageError
from sandloop.core.events import StopReason
from sandloop.core.messages import Usage
from sandloop.core.settings import EvalMode
from sandloop.core.text.digests import digest
from sandloop.store.markers import read_marker

FORMAT = 1
SETTINGS = "settings.json"  # Written first, so it marks a folder as an evaluation.
RESULTS = "results.jsonl"
SUMMARY = "summary.json"
REPORT = "report.html"
ROWS = "rows.jsonl"  # What a scorer may read of each row, apart from its ground truth.

CANARY = "These tasks carry a canary, by which their authors ask that no model be trained on them"
_REBUILD = "restore it from a copy, or give the `sandloop eval` command again, which rebuilds it from runs/"

Key = tuple[str, str, int]  # A row's id, the mode and the repeat.


@dataclass(frozen=True, slots=True)
class Line:
    """One line of `results.jsonl`."""

    id: str | int
    mode: str
    repeat: int  # From 0.
    answer: str
    ground_truth: Any
    score: float | None  # None after a failure that was not the model's.
    stop_reason: StopReason
    steps: int
    usage: Usage
    interventions: int
    error: str | None
    run: str = ""  # The run's folder, from the evaluation's.
    cluster: str = ""  # The same for all runs of one problem, in any evaluation.
    tokens: int = 0  # Each counted once.
    seconds: float = 0
    abilities: dict[str, int] = field(default_factory=dict)  # The number of turns that used each.
    judge_usage: Usage | None = None
    vote: str | None = None  # The same for answers that say the same.
    graded_in_sandbox: bool = False  # By a verifier, or a scorer of episodes, and not by its answer.

    @property
    def key(self) -> Key:
        return str(self.id), self.mode, self.repeat

    @property
    def problem(self) -> str:
        return self.cluster or str(self.id)

    @property
    def scoring_failed(self) -> bool:
        return self.score is None and self.stop_reason not in ("error", "interrupted")


LINE = TypeAdapter(Line)


def run_name(key: Key) -> str:
    """Where a run goes. An id that is not a safe name, on any file system, gets a digest to stay distinct."""
    name = re.sub(r"[^a-z0-9_-]+", "_", key[0].lower())[:60].lstrip("-")
    return f"runs/{name if name == key[0] else f'{name}.{digest(key[0])[:10]}'}.{key[1]}.{key[2]}"


def read_lines(folder: Path, on_damage: Callable[[str], None] | None = None) -> Iterator[Line]:
    """The results so far. A last line that a kill has left unfinished is passed over, and other damage is refused."""
    path, expected, count = folder / RESULTS, _runs_summarised(folder), 0

    def damaged(problem: str) -> None:
        if on_damage is None:
            raise UsageError(f"{path} {problem}; {_REBUILD}")
        on_damage(f"{path} {problem}")

    try:
        with path.open("rb") as file:
            for number, text in enumerate(file, 1):
                try:
                    line = LINE.validate_json(text)
                except ValidationError:
                    if text.strip() and (text.endswith(b"\n") or expected):
                        damaged(f"is damaged at line {number}")
                        expected -= 1
                else:
                    count += 1
                    yield line
    except FileNotFoundError:
        return damaged("is missing")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if count < expected:
        damaged(f"has {count:,} of the {expected:,} runs that {SUMMARY} counts")


def line_of(run: Path) -> Line | None:
    """The line of a run that lies in an evaluation's folder, if it has one yet."""
    name = f"runs/{run.name}"
    wanted = os.fsencode(f'"{name}"')
    with suppress(OSError, ValidationError), (run.parent.parent / RESULTS).open("rb") as file:
        lines = (LINE.validate_json(text) for text in file if wanted in text)
        return next((line for line in lines if line.run == name), None)
    return None


def read_questions(folder: Path) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """Each row's id, its question with any options, and its groups. Damage is passed over."""
    with suppress(OSError), (folder / ROWS).open("rb") as file:
        for text in file:
            try:
                row = json.loads(text)
                name, question, options = str(row["id"]), str(row["question"]), row.get("options", ())
                if not all(option in question for option in options):
                    question += "\n" + "".join(map("\n{}. {}".format, ascii_uppercase, options))
                groups = tuple(map(str, row.get("groups", ())))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                continue
            yield name, question, groups


def good_lines(folder: Path, mode: str, min_score: float) -> list[Line]:
    """The runs to learn from, by name. One that a policy steered is left out: the companion teaches nothing."""
    read_settings(folder)
    lines = (line for line in read_lines(folder) if line.mode == mode and (line.score or 0) >= min_score)
    return sorted(
        (line for line in lines if line.stop_reason == "done" and not line.interventions), key=lambda line: line.run
    )


def _runs_summarised(folder: Path) -> int:
    try:
        return sum(mode["n"] + mode["errors"] for mode in json.loads((folder / SUMMARY).read_bytes())["modes"].values())
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return 0


def unfinished_in(folder: Path) -> int | None:
    """How many of its planned runs an evaluation lacks. None if it is running, or was killed."""
    try:
        return int(json.loads((folder / SUMMARY).read_bytes()).get("unfinished", 0))
    except (OSError, ValueError, TypeError, AttributeError, RecursionError):
        return None


def is_evaluation(folder: Path) -> bool:
    """Whether a folder is one, even if it lacks a file. Other programs use each of these names too."""
    marks = sum((folder / name).is_file() for name in (SETTINGS, RESULTS, SUMMARY))
    return marks > 1 or bool(marks and any(any(folder.glob(f"runs/*.{mode}.0")) for mode in get_args(EvalMode)))


def read_settings(folder: Path) -> dict[str, Any]:
    """The settings of an evaluation, finished or not. Refuses any other folder."""
    path = next(filter(Path.is_file, (folder / SETTINGS, folder / SUMMARY)), folder / SETTINGS)
    if not path.is_file() and not is_evaluation(folder):
        raise UsageError(
            f"{folder} is not an evaluation folder (it has no {SETTINGS}); name one that `sandloop eval` wrote"
        )
    return read_marker(path, FORMAT, ("model", "data", "scorer"))


def edition_of(folder: Path | None) -> int:
    """That of the wording with which the evaluation in a folder began, or else today's."""
    return (
        int(read_settings(folder).get("edition", 1))
        if folder and ((folder / SETTINGS).is_file() or is_evaluation(folder))
        else EDITION
    )
