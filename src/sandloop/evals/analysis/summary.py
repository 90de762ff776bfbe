"""Adds results up: scores with their intervals, the paired difference, and what it all cost."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean
from typing import get_args

from sandloop.core.messages import Usage
from sandloop.core.settings import CHECKS, EvalMode
from sandloop.evals.analysis.groups import values_by_id
from sandloop.evals.analysis.intervals import difference_interval, score_interval
from sandloop.evals.analysis.repeats import Repeats, pass_at_k
from sandloop.evals.kept_rows import KeptRows
from sandloop.store.evaluation import FORMAT, ROWS, Line, read_lines, read_settings, unfinished_in
from sandloop.store.summary import ABILITIES, Difference, Group, ModeSummary, Summary


class ModeTally:
    """Running totals for one mode. It keeps a few numbers for each problem, and nothing for each run."""

    def __init__(self) -> None:
        self.scored = 0
        self.errors = 0
        self.points = 0.0
        self.usage = Usage()
        self.interventions = 0
        self._uncounted = 0
        self._judge_usage: Usage | None = None
        self.faulty: set[str] = set()  # The ids that fail the check which this mode is.
        self.unchecked: set[str] = set()  # Those for which that check has no score.
        self.tried: set[str] = set()  # Those that have a line in that check.
        self._ungraded: Counter[str] = Counter()
        self._problems: defaultdict[str, Repeats] = defaultdict(Repeats)
        self._has_answers = True
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._stop_reasons: Counter[str] = Counter()

    def add(self, line: Line) -> None:
        self.usage += line.usage
        self.interventions += line.interventions
        self._stop_reasons[line.stop_reason] += 1
        if line.judge_usage:
            self._judge_usage = (self._judge_usage or Usage()) + line.judge_usage
        if line.mode in CHECKS:
            self.tried.add(str(line.id))
        if line.score is None:
            self.errors += 1
            if line.mode in CHECKS:
                self.unchecked.add(str(line.id))
            elif line.graded_in_sandbox and line.scoring_failed:
                self._ungraded[line.problem] += 1
            return
        self.scored += 1
        self._uncounted += not line.tokens
        self.points += line.score
        self._problems[line.problem].add(line.score, line.vote or "")
        self._has_answers &= line.vote is not None and not line.graded_in_sandbox
        if (line.mode == "solution" and line.score < 1) or (line.mode == "untouched" and line.score > 0):
            self.faulty.add(str(line.id))
        for name, amount in {
            "tokens": line.tokens,
            "steps": line.steps,
            "seconds": line.seconds,
            **line.abilities,
        }.items():
            self._sums[name] += amount

    def scores(self) -> dict[str, float]:
        """Each problem's mean. It is rounded, so that the order in which runs ended cannot break a tie."""
        return {name: round(problem.points / problem.runs, 12) for name, problem in self._problems.items()}

    def _least_score(self) -> float:
        graded = {name: self._problems.get(name, Repeats()) for name in {*self._problems, *self._ungraded}}
        return fmean(problem.points / (problem.runs + self._ungraded[name]) for name, problem in graded.items())

    def summary(self) -> ModeSummary:
        scores, problems = list(self.scores().values()), self._problems.values()
        passing = pass_at_k(problems)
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
            ungraded=self._ungraded.total(),
            least_score=self._least_score() if self._ungraded else None,
            pass_at_k=passing,
            majority=fmean(map(Repeats.majority, problems)) if passing and self._has_answers else None,
        )


def tally(lines: Iterable[Line], modes: Iterable[str] = ()) -> dict[str, ModeTally]:
    """The totals by mode, the sandbox first."""
    tallies = defaultdict(ModeTally, {mode: ModeTally() for mode in modes})
    for line in lines:
        tallies[line.mode].add(line)
    return _in_order(tallies)


def tally_groups(folder: Path, column: str, modes: Iterable[str] = ()) -> dict[str, dict[str, ModeTally]]:
    """As `tally`, for each value of a column."""
    values, modes = values_by_id(KeptRows(folder), column), list(modes)
    names = sorted({value for each in values.values() for value in each}, key=_naturally)
    groups = {name: defaultdict(ModeTally, tally((), modes)) for name in names}
    for line in read_lines(folder):
        for value in values.get(str(line.id), ()):
            groups[value][line.mode].add(line)
    return {name: _in_order(tallies) for name, tallies in groups.items()}


def _in_order(tallies: Mapping[str, ModeTally]) -> dict[str, ModeTally]:
    return {mode: tallies[mode] for mode in (*get_args(EvalMode), *tallies) if mode in tallies}


def _naturally(name: str) -> list[tuple[int, str]]:
    """So that `Level 10` comes after `Level 9`."""
    return [(len(part) * part.isdecimal(), part) for part in re.split(r"(\d+)", name.casefold())]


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
    column, whole = (folder / ROWS).is_file() and settings.get("by"), result_of(tallies)
    groups = {name: result_of(each) for name, each in tally_groups(folder, column, tallies).items()} if column else {}
    failing, passing = (sorted(tallies[mode].faulty, key=_naturally) if mode in tallies else [] for mode in CHECKS)
    unchecked = sorted({name for totals in tallies.values() for name in totals.unchecked}, key=_naturally)
    tried = [tallies[mode].tried for mode in CHECKS if mode in tallies]
    sound = set.intersection(*tried) - {*failing, *passing, *unchecked} if tried else set()
    checks = failing, passing, unchecked, len(sound)
    return Summary(FORMAT, settings, whole.modes, whole.difference, unfinished, folder, groups, *checks)


def result_of(tallies: Mapping[str, ModeTally]) -> Group:
    both = "sandbox" in tallies and "plain" in tallies
    difference = paired(tallies["plain"].scores(), tallies["sandbox"].scores()) if both else None
    return Group({mode: totals.summary() for mode, totals in tallies.items()}, difference)


def summarise_lines(folder: Path, lines: Iterable[Line]) -> Summary:
    """For a caller that has read the folder's lines already."""
    return summarise(folder, tally(lines, read_settings(folder).get("modes", ())), unfinished_in(folder) or 0)
