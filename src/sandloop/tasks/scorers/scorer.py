"""What a scorer is, and what it gives."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from sandloop.core.errors import UsageError
from sandloop.core.messages import Usage
from sandloop.core.settings import ModelSettings
from sandloop.core.text.secrets import public_url
from sandloop.core.text.wording import as_text
from sandloop.tasks.task import Task


@dataclass(frozen=True, slots=True)
class Grade:
    """A score, or why there is none."""

    score: float | None
    error: str | None = None
    usage: Usage | None = None  # A judge's.
    refused: bool = False  # The judge's provider would refuse every other request too.


@dataclass(frozen=True, slots=True)
class Scorer:
    """A way to score. `score` may block for seconds, may be called from any thread, and raises `ScoringError`."""

    name: str
    score: Callable[[str, Task], float] | None  # None: a judge model decides.
    check: Callable[[Task], object] = lambda row: None  # Raises `ValueError` for a ground truth that it cannot use.
    instruction: Callable[[Task], str] = lambda row: ""  # Tells a model, in either mode, how to state its answer.
    version: str = ""  # Changes with the user's own code.
    values: str = ""  # Changes with what that code has been given or closes over.
    verdicts: int = 1  # How many a judge gives for each answer.
    close: Callable[[], None] = lambda: None
    score_async: Callable[[str, Task], Awaitable[float]] | None = None  # In place of `score`, in the caller's loop.
    of_episode: Callable[..., Any] | None = None  # A function of the user's that needs the sandbox, in place of both.

    def check_rows(self, rows: Iterable[Task]) -> None:
        """Refuse, by its line, the first row that could not be scored."""
        for row in rows:
            if row.ground_truth is None:
                raise UsageError(f"{row.where} has no ground truth, which {self.name} needs; leave --scorer out")
            try:
                self.check(row)
            except ValueError as error:
                shown = as_text(row.ground_truth)[:60]
                raise UsageError(f"{row.where} has the ground truth {shown!r}, but {error}") from None


def scoring_record(scorer: Scorer, judge: ModelSettings | None) -> dict[str, Any]:
    """As a folder of many runs keeps it."""
    return {
        "scorer": scorer.name,
        "judge": judge and judge.model,
        "judge_base_url": judge and judge.base_url and public_url(judge.base_url),
        "scorer_digest": scorer.version or None,
        "scorer_values_digest": scorer.values or None,
    }
