"""Scoring for async callers, whether a rule or a judge decides."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from sandloop.core.errors import UsageError
from sandloop.core.events import Listener, ignore
from sandloop.core.settings import ModelSettings
from sandloop.models import check_budgeted, check_model, open_model
from sandloop.models.pacing import Paced
from sandloop.tasks.scorers.functions.pool import ScoringError
from sandloop.tasks.scorers.judge import judge
from sandloop.tasks.scorers.scorer import Grade, Scorer
from sandloop.tasks.task import Task

Grader = Callable[[str, Task], Awaitable[Grade]]


def judge_settings(model: str | None, base_url: str | None) -> ModelSettings | None:
    if base_url and not model:
        raise UsageError("--judge-base-url needs --judge, which names the model at that address")
    return ModelSettings(model=model, base_url=base_url) if model else None


def check_judge(scorer: Scorer, judged_by: ModelSettings | None) -> ModelSettings | None:
    """The judge, if this scorer uses one."""
    if scorer.score:
        return None
    if judged_by is None:
        raise UsageError("these answers are graded by a model; name one with --judge MODEL, or pick a --scorer")
    check_model(judged_by)
    return judged_by


@asynccontextmanager
async def open_grader(
    scorer: Scorer, judged_by: ModelSettings | None, jobs: int, on_event: Listener = ignore, *, budgeted: bool = False
) -> AsyncIterator[Grader]:
    """A function that grades an answer. A failure of the scorer or the judge is a grade without a score."""
    if judged_by := check_judge(scorer, judged_by):
        async with open_model(judged_by, on_event) as model:
            if budgeted:
                check_budgeted(model, judged_by)
            paced = Paced(model, jobs)
            yield lambda answer, row: judge(paced, answer, row, scorer.verdicts)
        return
    score, own = scorer.score, scorer.score_async
    assert score

    async def grade(answer: str, row: Task) -> Grade:
        try:
            return Grade(await (own(answer, row) if own else asyncio.to_thread(score, answer, row)))
        except ScoringError as error:
            return Grade(None, str(error))

    try:
        yield grade
    finally:
        scorer.close()
