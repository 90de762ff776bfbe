"""Writes an evaluation folder, and resumes in it."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sandloop.core.errors import SaveError, UsageError
from sandloop.core.events import Listener, Notice, ignore
from sandloop.core.options import stored_defaults
from sandloop.evals.executors.budget import cost_of
from sandloop.runs.options.settings import KINDS
from sandloop.store.evaluation import (
    FORMAT,
    LINE,
    REPORT,
    RESULTS,
    SETTINGS,
    SUMMARY,
    Key,
    Line,
    is_evaluation,
    read_lines,
    read_settings,
)
from sandloop.store.locks import holding
from sandloop.store.markers import write_marker
from sandloop.store.writing import DRAFT_SUFFIX, append_whole, replacing

# The settings that may change between starts: they choose which runs are made, or where, and not how they go.
# Files are known by their digests, so they may move.
_MAY_CHANGE = {"data", "modes", "repeats", "limit", "base_url", "judge_base_url", "fingerprint", "inputs", "policy"}
_MAY_CHANGE |= {"by", "budget", "command"}
_MAY_CHANGE |= {"differences", "refused", "canary", "verified"}  # They follow from the rest.
# After a scorer or a judge has failed, these may be mended. The runs are kept, and all are scored anew.
_SCORING = {"scorer_digest", "judge"}
# A cache in a closure changes this too, so it is no ground for refusing. The runs are scored anew.
_VALUES = "scorer_values_digest"
_DIGESTS = {
    "data_digest": "the data",
    "prompt_digest": "the prompt",
    "scorer_digest": "the scorer's code",
    "inputs_digest": "the input files",
    "policy_digest": "the policy",
}


class Journal:
    """An evaluation folder that this process alone writes to."""

    def __init__(self, path: Path, on_event: Listener = ignore, *, keep_scores: bool = False) -> None:
        """`keep_scores` is for a scorer that needs the sandbox, and so cannot score the saved runs anew."""
        self._keep_scores = keep_scores
        self.path = path
        self._on_event = on_event
        self.before: dict[str, Any] = {}  # The settings of the last start, if there was one.
        self.rescoring = False
        self.spent = 0.0  # Dollars, in earlier starts.

    def check(self, settings: Mapping[str, Any]) -> None:
        """Refuse a folder that holds other things, or runs made in another way."""
        names = {entry.name for entry in self.path.iterdir() if not entry.name.endswith((".draft", DRAFT_SUFFIX))}
        if SETTINGS not in names and not is_evaluation(self.path):
            if names - {RESULTS} or (names and (self.path / RESULTS).stat().st_size):
                raise UsageError(f"{self.path} is not empty and holds no evaluation; give -o a new folder")
            return
        self.before = {"edition": 1, **stored_defaults(*KINDS), **read_settings(self.path)}
        failed = []
        for line in read_lines(self.path, self._warn):
            failed.append(line.scoring_failed)
            self.spent += cost_of(line.usage, line.judge_usage)
        self.spent = max(self.spent, self.before.get("spent", 0))  # A kill leaves that behind the lines.
        now = json.loads(json.dumps(settings))
        changes = {
            name: _DIGESTS.get(name)
            or f"--{name.replace('_', '-')} (was {_shown(self.before.get(name))}, is {_shown(value)})"
            for name, value in now.items()
            if name not in (*_MAY_CHANGE, _VALUES) and self.before.get(name) != value
        }
        if changes and not (changes.keys() <= _SCORING and any(failed)):
            raise UsageError(
                f"cannot resume in {self.path}, since this has changed: {'; '.join(changes.values())}. "
                "Go back to what it was, or give -o a new folder"
            )
        self.rescoring = bool(failed) and (bool(changes) or self.before.get(_VALUES) != now.get(_VALUES))
        if self.rescoring and self._keep_scores:
            self.rescoring = False
            kept = "The scorer may have changed. It needs the sandboxes, which are gone, so the earlier scores stay"
            self._on_event(Notice(f"{kept}; for scores that are all its own, give -o a new folder", "warning"))

    def _warn(self, damage: str) -> None:
        self._on_event(Notice(f"{damage}; what it lacks is read from runs/, or run again", "warning"))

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
            for line in read_lines(self.path, lambda damage: None):
                if line.key not in seen and (line.score is not None or not planned(line.key)):
                    seen.add(line.key)
                    kept.write(LINE.dump_json(line) + b"\n")
                    yield line

    def record(self, settings: Mapping[str, Any]) -> None:
        write_marker(self.path / SETTINGS, FORMAT, settings)

    def add(self, line: Line) -> None:
        append_whole(self.path / RESULTS, LINE.dump_json(line) + b"\n")


def _shown(value: Any) -> str:
    return "not set" if value in (None, []) else str(value)[:80]


@contextmanager
def open_journal(
    path: Path, settings: Mapping[str, Any], on_event: Listener = ignore, *, keep_scores: bool = False
) -> Iterator[Journal]:
    """Take a folder for a new evaluation, or for more of the same one."""
    with holding(path, "evaluation"):
        journal = Journal(path, on_event, keep_scores=keep_scores)
        journal.check(settings)
        try:
            yield journal
        except OSError as error:
            cure = f"mend that, and give the same command with -o {path}"
            raise SaveError(f"cannot write {error.filename or path}: {error.strerror or error}; {cure}") from error
