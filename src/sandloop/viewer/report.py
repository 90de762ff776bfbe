"""Writes `report.html`: one page, with no script and nothing to fetch."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sandloop.core.text.wording import as_text
from sandloop.store.evaluation import REPORT, read_lines
from sandloop.store.summary import Summary
from sandloop.store.writing import write_atomically
from sandloop.viewer.templating import ends, templates

MOST_DISAGREEMENTS = 300
_MOST_RUNS = 16  # Linked, for each problem and mode.
_MOST_FAILURES = 20
_EXCERPT = 400  # Characters.


@dataclass(slots=True)
class _Disagreement:
    scores: dict[str, float]
    id: str = ""
    problem: str = ""
    truth: str = ""
    answers: dict[str, tuple[float, str]] = field(default_factory=dict)  # By mode: the one that is nearest the mean.
    runs: dict[str, list[tuple[str, float]]] = field(default_factory=lambda: {"sandbox": [], "plain": []})


class Problem(NamedTuple):
    """The first of the rows that ask one thing."""

    cluster: str
    id: str | int
    question: str
    ground_truth: Any


Scores = Mapping[str, Mapping[str, float]]  # By mode, each problem's mean.


def write_report(summary: Summary, scores: Scores, problems: Iterable[Problem]) -> None:
    shown = _widest_gaps(scores) if summary.difference else {}
    for each in problems:
        if entry := shown.get(each.cluster):
            entry.id, entry.problem, entry.truth = (
                str(each.id),
                _excerpt(each.question),
                _excerpt("" if each.ground_truth is None else each.ground_truth),
            )
    failures: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for line in read_lines(summary.folder):
        if line.score is None:
            message = _excerpt(line.error)
            if message in examples or len(examples) < _MOST_FAILURES:
                failures[message] += 1
                examples.setdefault(message, line.run)
        elif (entry := shown.get(line.problem)) and line.mode in entry.runs and len(entry.runs[line.mode]) < _MOST_RUNS:
            entry.runs[line.mode].append((line.run, line.score))
            candidate = abs(line.score - entry.scores[line.mode]), _excerpt(line.answer)
            entry.answers[line.mode] = min(candidate, entry.answers.get(line.mode, candidate))
    page = (
        templates()
        .get_template("report.html")
        .render(
            summary=summary,
            reach=_reach(summary),
            disagreements=list(shown.values()),
            failures=[(message, count, examples[message]) for message, count in failures.most_common()],
        )
    )
    write_atomically(summary.folder / REPORT, page.encode(errors="replace"))


def _widest_gaps(scores: Scores) -> dict[str, _Disagreement]:
    sandbox, plain = scores["sandbox"], scores["plain"]
    gaps = ((sandbox[name] - plain[name], name) for name in sandbox if plain.get(name, sandbox[name]) != sandbox[name])
    widest = heapq.nlargest(MOST_DISAGREEMENTS, gaps, key=lambda pair: (abs(pair[0]), pair[1]))
    return {
        name: _Disagreement({"sandbox": sandbox[name], "plain": plain[name]})
        for _, name in sorted(widest, reverse=True)
    }


def _reach(summary: Summary) -> float:
    """How far the axis of the difference goes to each side of zero."""
    widest = max(map(abs, summary.difference.ci)) if summary.difference else 1
    return next((reach for reach in (0.02, 0.04, 0.1, 0.2, 0.4, 0.6) if widest < reach), 1)


def _excerpt(value: Any) -> str:
    return ends(as_text(value), _EXCERPT)
