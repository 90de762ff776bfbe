"""The evaluation folder: what it holds, reading it, and resuming in it."""

import fcntl
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sandloop.core.errors import UsageError
from sandloop.core.events import StopReason
from sandloop.core.messages import Usage
from sandloop.evals.rows import digest

FORMAT = 1
SETTINGS = "settings.json"  # Written first, so it marks a folder as an evaluation.
RESULTS = "results.jsonl"
SUMMARY = "summary.json"
REPORT = "report.html"

Key = tuple[str, str, int]  # A row's id, the mode and the repeat.

# The settings that may change between sittings: they choose which runs are made, or where, and not how they go.
# Files are known by their digests, so they may move.
_MAY_CHANGE = {"data", "modes", "repeats", "limit", "base_url", "judge_base_url", "fingerprint", "inputs", "policy"}
# After a scorer or a judge has failed, these may be mended. The runs are kept, and all are scored anew.
_SCORING = {"scorer_digest", "judge"}
_DIGESTS = {
    "data_digest": "the data",
    "prompt_digest": "the prompt",
    "scorer_digest": "the scorer's code",
    "inputs_digest": "the input files",
    "policy_digest": "the policy",
}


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

    @property
    def key(self) -> Key:
        return str(self.id), self.mode, self.repeat

    @property
    def problem(self) -> str:
        return self.cluster or str(self.id)

    @property
    def scoring_failed(self) -> bool:
        return self.score is None and self.stop_reason not in ("error", "interrupted")


_LINE = TypeAdapter(Line)


def run_name(key: Key) -> str:
    """Where a run goes. An id that is not a safe name, on any file system, gets a digest to stay distinct."""
    name = re.sub(r"[^a-z0-9_-]+", "_", key[0].lower())[:60].lstrip("-")
    return f"runs/{name if name == key[0] else f'{name}.{digest(key[0])[:10]}'}.{key[1]}.{key[2]}"


def read_lines(folder: Path) -> Iterator[Line]:
    """The results so far. A line that a kill has left unfinished is passed over."""
    with (folder / RESULTS).open("rb") as file:
        for text in file:
            try:
                yield _LINE.validate_json(text)
            except ValidationError:
                continue


def read_settings(folder: Path) -> dict[str, Any]:
    """The settings of an evaluation, finished or not. Refuses any other folder."""
    try:
        saved = json.loads(next(filter(Path.is_file, (folder / SETTINGS, folder / SUMMARY))).read_bytes())
        version, settings = saved["format"], dict(saved["settings"])
        (folder / RESULTS).stat()
    except (StopIteration, OSError, ValueError, LookupError, TypeError):
        raise UsageError(f"{folder} is not an evaluation folder; name one that `sandloop eval` wrote") from None
    if version != FORMAT:
        raise UsageError(f"{folder} has format {version}, and this sandloop reads {FORMAT}; upgrade sandloop")
    return settings


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to. It takes the place of `path` when the block ends, so that a kill leaves one or the other."""
    draft = path.with_name(f".{path.name}.draft")
    yield draft
    draft.replace(path)


class Journal:
    """An evaluation folder that this process alone writes to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.before: dict[str, Any] = {}  # The settings of the last sitting, if there was one.
        self.rescoring = False

    def check(self, settings: Mapping[str, Any]) -> None:
        """Refuse a folder that holds other things, or runs made in another way."""
        names = {entry.name for entry in self.path.iterdir() if not entry.name.endswith(".draft")}
        if SETTINGS not in names:
            if names - {RESULTS} or (names and (self.path / RESULTS).stat().st_size):
                raise UsageError(f"{self.path} is not empty and holds no evaluation; give -o a new folder")
            return
        (self.path / RESULTS).touch()
        self.before = read_settings(self.path)
        now = json.loads(json.dumps(settings))
        changes = {
            name: _DIGESTS.get(name)
            or f"--{name.replace('_', '-')} (was {_shown(self.before.get(name))}, is {_shown(value)})"
            for name, value in now.items()
            if name not in _MAY_CHANGE and self.before.get(name) != value
        }
        if changes and changes.keys() <= _SCORING:
            self.rescoring = any(line.scoring_failed for line in read_lines(self.path))
        if changes and not self.rescoring:
            raise UsageError(
                f"cannot resume in {self.path}, since this has changed: {'; '.join(changes.values())}. "
                "Go back to what it was, or give -o a new folder"
            )

    def begin(self, settings: Mapping[str, Any], planned: Callable[[Key], bool]) -> Iterator[Line]:
        """Record the settings, and yield the lines that stand. Failed ones that are planned again are dropped."""
        (self.path / RESULTS).touch()
        for outdated in (SUMMARY, REPORT):  # After a kill they would pass for the result.
            (self.path / outdated).unlink(missing_ok=True)
        if self.rescoring:
            (self.path / RESULTS).write_bytes(b"")
        self.record(settings)
        seen: set[Key] = set()
        with replacing(self.path / RESULTS) as draft, draft.open("wb") as kept:
            for line in read_lines(self.path):
                if line.key not in seen and (line.score is not None or not planned(line.key)):
                    seen.add(line.key)
                    kept.write(_LINE.dump_json(line) + b"\n")
                    yield line

    def record(self, settings: Mapping[str, Any]) -> None:
        with replacing(self.path / SETTINGS) as draft:
            draft.write_text(json.dumps({"format": FORMAT, "settings": settings}, indent=2) + "\n")

    def add(self, line: Line) -> None:
        with (self.path / RESULTS).open("ab") as file:
            file.write(_LINE.dump_json(line) + b"\n")


def _shown(value: Any) -> str:
    return "not set" if value in (None, []) else str(value)[:80]


@contextmanager
def open_journal(path: Path, settings: Mapping[str, Any]) -> Iterator[Journal]:
    """Take a folder for a new evaluation, or for more of the same one."""
    is_new = not path.exists()
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = os.open(path, os.O_RDONLY)
    except OSError as error:
        raise UsageError(f"cannot use {path} for the results: {error.strerror}; give -o another folder") from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another evaluation is running in {path}; wait for it, or give -o a new folder") from None
        journal = Journal(path)
        journal.check(settings)
        yield journal
    finally:
        os.close(lock)
        with suppress(OSError):
            if is_new:
                path.rmdir()  # Only if it is empty: the evaluation was refused before it began.
