"""What the repeats of a problem show beyond their mean: pass@k, and the score of the majority's answer."""

import math
import statistics
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field


@dataclass(slots=True)
class Repeats:
    """The scored runs of one problem in one mode."""

    runs: int = 0
    points: float = 0
    passed: int = 0  # Runs with the full score.
    votes: dict[str, tuple[int, float]] = field(default_factory=dict)  # For each answer, its runs and their points.

    def add(self, score: float, vote: str) -> None:
        self.runs, self.points, self.passed = self.runs + 1, self.points + score, self.passed + (score == 1)
        if vote:
            runs, points = self.votes.get(vote, (0, 0))
            self.votes[vote] = runs + 1, points + score

    def majority(self) -> float:
        """A tie is broken by chance, so it scores the mean of the answers that are tied."""
        most = max((runs for runs, _ in self.votes.values()), default=0)
        return statistics.fmean([points / runs for runs, points in self.votes.values() if runs == most] or [0])


def pass_at(k: int, runs: int, passed: int) -> float:
    """The chance that one or more of k runs, drawn from these, has passed (Chen et al. 2021, arXiv:2107.03374)."""
    return 1 - math.comb(runs - passed, k) / math.comb(runs, k)


def pass_at_k(problems: Collection[Repeats]) -> dict[int, float] | None:
    """Up to the runs that most problems have. One that has fewer than k is left out of that k."""
    most = statistics.median_high(problem.runs for problem in problems) if problems else 0
    shapes = Counter((problem.runs, problem.passed) for problem in problems)

    def mean(k: int) -> float:
        fit = {shape: count for shape, count in shapes.items() if shape[0] >= k}
        return statistics.fmean([pass_at(k, *shape) for shape in fit], list(fit.values()))

    return {k: mean(k) for k in range(1, most + 1)} if most > 1 else None
