"""Adds results up: scores with their intervals, the paired difference, and what it all cost."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import TypeAdapter

from sandloop.core.messages import Usage
from sandloop.evals.abilities import ABILITIES
from sandloop.evals.folder import FORMAT, SUMMARY, Line, read_lines, read_settings
from sandloop.evals.stats import Interval, difference_interval, score_interval
from sandloop.runs.writing import write_atomically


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
class Summary:
    """The fields of `summary.json`, and the folder that it lies in."""

    format: int
    settings: dict[str, Any]
    modes: dict[str, ModeSummary]
    difference: Difference | None  # Sandbox less plain.
    unfinished: int = 0  # Runs that were planned and not made.
    folder: Path = field(default=Path(), compare=False)

    def to_json(self) -> str:
        return json.dumps(_SUMMARY.dump_python(self, exclude={"folder"}), indent=2)

    def save(self) -> None:
        write_atomically(self.folder / SUMMARY, f"{self.to_json()}\n".encode())


_SUMMARY = TypeAdapter(Summary)


class ModeTally:
    """Running totals for one mode. It keeps two numbers for each problem, and nothing for each run."""

    def __init__(self) -> None:
        self.scored = 0
        self.errors = 0
        self.points = 0.0
        self.usage = Usage()
        self.interventions = 0
        self._uncounted = 0
        self._judge_usage: Usage | None = None
        self._problems: dict[str, tuple[float, int]] = {}
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._stop_reasons: Counter[str] = Counter()

    def add(self, line: Line) -> None:
        self.usage += line.usage
        self.interventions += line.interventions
        self._stop_reasons[line.stop_reason] += 1
        if line.judge_usage:
            self._judge_usage = (self._judge_usage or Usage()) + line.judge_usage
        if line.score is None:
            self.errors += 1
            return
        self.scored += 1
        self._uncounted += not line.tokens
        self.points += line.score
        points, runs = self._problems.get(line.problem, (0, 0))
        self._problems[line.problem] = points + line.score, runs + 1
        for name, amount in {
            "tokens": line.tokens,
            "steps": line.steps,
            "seconds": line.seconds,
            **line.abilities,
        }.items():
            self._sums[name] += amount

    def scores(self) -> dict[str, float]:
        """Each problem's mean. It is rounded, so that the order in which runs ended cannot break a tie."""
        return {problem: round(points / runs, 12) for problem, (points, runs) in self._problems.items()}

    def summary(self) -> ModeSummary:
        scores = list(self.scores().values())
        return ModeSummary(
            score=fmean(scores) if scores else None,
            ci=score_interval(scores) if scores else None,
            n=self.scored,
            errors=self.errors,
            usage=self.usage,
            problems=len(scores),
            tokens=self._sums["tokens"] / (self.scored - self._uncounted or 1),
            steps=self._sums["steps"] / (self.scored or 1),
            seconds=self._sums["seconds"] / (self.scored or 1),
            abilities={name: self._sums[name] / (self._sums["steps"] or 1) for name in ABILITIES},
            stop_reasons=dict(sorted(self._stop_reasons.items())),
            interventions=self.interventions,
            judge_usage=self._judge_usage,
            uncounted=self._uncounted,
        )


def tally(lines: Iterable[Line], modes: Iterable[str] = ()) -> dict[str, ModeTally]:
    """The totals by mode, the sandbox first."""
    tallies = defaultdict(ModeTally, {mode: ModeTally() for mode in modes})
    for line in lines:
        tallies[line.mode].add(line)
    return dict(sorted(tallies.items(), key=lambda pair: pair[0], reverse=True))


def paired(before: Mapping[str, float], after: Mapping[str, float]) -> Difference | None:
    """`after` less `before`. None if they have no problem in common."""
    pairs = [(before[problem], score) for problem, score in after.items() if problem in before]
    differences = [second - first for first, second in pairs]
    if not differences:
        return None
    low, high = difference_interval(differences, [score for pair in pairs for score in pair])
    wins, losses = sum(each > 0 for each in differences), sum(each < 0 for each in differences)
    return Difference(fmean(differences), (low, high), len(differences), wins, losses, low <= 0 <= high)


def summarise(folder: Path, tallies: Mapping[str, ModeTally] | None = None, unfinished: int = 0) -> Summary:
    """The summary of an evaluation folder as it stands, finished or not."""
    settings = read_settings(folder)
    tallies = tally(read_lines(folder)) if tallies is None else tallies
    both = "sandbox" in tallies and "plain" in tallies
    difference = paired(tallies["plain"].scores(), tallies["sandbox"].scores()) if both else None
    modes = {mode: totals.summary() for mode, totals in tallies.items()}
    return Summary(FORMAT, settings, modes, difference, unfinished, folder)
