"""An evaluation's `summary.json`."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from sandloop.core.messages import Usage
from sandloop.store.evaluation import SUMMARY
from sandloop.store.writing import write_atomically

ABILITIES = {"outside": "Outside resources", "files": "File management", "computation": "Computation"}

Interval = tuple[float, float]


@dataclass(frozen=True, slots=True)
class ModeSummary:
    """How a model did in one mode."""

    score: float | None  # The mean over problems, each the mean of its repeats. None if no run has a score.
    ci: Interval | None  # 95%.
    n: int  # Runs with a score.
    errors: int  # Runs without one.
    usage: Usage  # As billed, over all runs.
    problems: int  # Different problems among the `n`.
    tokens: float  # This and the next two are means over the `n`. Each token of a run counts once, as in the paper.
    steps: float
    seconds: float
    abilities: dict[str, float]  # The share of turns that use each.
    stop_reasons: dict[str, int]
    interventions: int
    judge_usage: Usage | None
    uncounted: int = 0  # Runs among the `n` that have no count of tokens. They are left out of `tokens`.
    ungraded: int = 0  # Runs among the `errors` that finished, and then got no score in their sandbox.
    least_score: float | None = None  # If there are such: the score with each of them as 0.
    pass_at_k: dict[int, float] | None = None  # With repeats: the chance that one of k runs has the full score.
    majority: float | None = None  # With repeats: the score of each problem's commonest answer.


@dataclass(frozen=True, slots=True)
class Difference:
    """One side's score less the other's, over the problems on which both have one."""

    mean: float
    ci: Interval  # 95%.
    problems: int
    wins: int
    losses: int
    within_noise: bool  # The interval holds zero.


@dataclass(frozen=True, slots=True)
class Group:
    """The result for the rows that have one value in the column of `--by`."""

    modes: dict[str, ModeSummary]
    difference: Difference | None


@dataclass(frozen=True, slots=True)
class Summary:
    """The fields of `summary.json`, and the folder that it lies in."""

    format: int
    settings: dict[str, Any]
    modes: dict[str, ModeSummary]
    difference: Difference | None  # Sandbox less plain.
    unfinished: int = 0  # Runs that were planned and not made.
    folder: Path = field(default=Path(), compare=False)
    groups: dict[str, Group] = field(default_factory=dict)  # With `by`, for each value.
    failing_solutions: list[str] = field(default_factory=list)  # The ids that score under 1 in `solution` mode.
    passing_untouched: list[str] = field(default_factory=list)  # Those that score above 0 in `untouched` mode.
    unchecked: list[str] = field(default_factory=list)  # Those that have no score in one of these two.
    passed_check: int = 0  # The tasks that were tried in each of those modes, and are in none of these lists.

    def to_json(self) -> str:
        return json.dumps(_SUMMARY.dump_python(self, exclude={"folder"}), indent=2)

    def save(self) -> None:
        write_atomically(self.folder / SUMMARY, f"{self.to_json()}\n".encode())


_SUMMARY = TypeAdapter(Summary)


def read_summary(folder: Path) -> Summary | None:
    """None unless the folder has a whole one, with all of today's fields."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        if "passed_check" in (fields := json.loads((folder / SUMMARY).read_bytes())):
            return _SUMMARY.validate_python({**fields, "folder": folder})
    return None
