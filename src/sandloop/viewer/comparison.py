"""What an evaluation's page shows: the two modes side by side."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from sandloop.core.text.wording import as_text
from sandloop.store.evaluation import Line, read_lines
from sandloop.store.summary import Summary

Summariser = Callable[[Path, Iterable[Line]], Summary]  # The statistics are the evaluator's, which lies above us.


@dataclass(slots=True)
class Pair:
    """One row's runs in each mode."""

    id: str
    truth: str
    runs: dict[str, list[Line]] = field(default_factory=dict)

    def score(self, mode: str) -> float | None:
        scores = [line.score for line in self.runs.get(mode, ()) if line.score is not None]
        return fmean(scores) if scores else None

    @property
    def disagrees(self) -> bool:
        scores = self.score("sandbox"), self.score("plain")
        return None not in scores and scores[0] != scores[1]

    @property
    def failed(self) -> bool:
        return any(line.score is None for lines in self.runs.values() for line in lines)


def comparison(folder: Path, summarise: Summariser) -> dict[str, Any]:
    lines = list(read_lines(folder))
    pairs: dict[str, Pair] = {}
    for line in lines:
        if (name := str(line.id)) not in pairs:
            pairs[name] = Pair(name, "" if line.ground_truth is None else as_text(line.ground_truth))
        pairs[name].runs.setdefault(line.mode, []).append(line)
    every = list(pairs.values())
    return {
        "summary": summarise(folder, lines),
        "choices": {
            "all": every,
            "disagreeing": [pair for pair in every if pair.disagrees],
            "failed": [pair for pair in every if pair.failed],
        },
    }
