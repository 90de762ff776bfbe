"""Scores answers that were saved earlier, by sandloop or by anything else."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from sandloop.core.errors import AccessError, UsageError
from sandloop.core.events import Listener, Notice
from sandloop.core.settings import ModelSettings
from sandloop.core.text.wording import as_text
from sandloop.evals.kept_rows import KeptRows
from sandloop.evals.settings import JOBS
from sandloop.store.evaluation import RESULTS, ROWS, is_evaluation, read_settings
from sandloop.tasks.choices import read_options
from sandloop.tasks.rows import COLUMNS, Columns
from sandloop.tasks.scorers.grading import open_grader
from sandloop.tasks.scorers.registry import SCORERS, VERIFIER, load_scorer
from sandloop.tasks.scorers.scorer import Grade, Scorer
from sandloop.tasks.sources.roles import PROBLEM_COLUMNS
from sandloop.tasks.sources.tables import is_blank, read_records
from sandloop.tasks.suite import default_scorer
from sandloop.tasks.task import Task

T = TypeVar("T")

_AT_ONCE = 64


def in_batches(answers: Iterator[T]) -> Iterator[list[T]]:
    """To grade at once. One comes first, in case the judge's key is wrong."""
    size = 1
    while batch := list(islice(answers, size)):
        size = _AT_ONCE
        yield batch


def _saved(path: Path, kept: KeptRows | None) -> Iterator[tuple[str, Task, dict[str, Any]]]:
    """Each answer, its row, and the other columns of its own line."""
    records = (record for record in read_records(path, COLUMNS) if not all(map(is_blank, record.fields.values())))
    for number, record in enumerate(records, 1):
        columns = Columns(record)
        truth = columns.truth("ground_truth", "target")
        answer = columns.take("answer", required="answer", may_be_blank=True)
        problem = as_text(columns.take(*PROBLEM_COLUMNS) or "")
        name = columns.id(number)
        options = read_options(columns.rest, truth)[0]
        row = Task(problem, truth, id=name, extra=columns.rest, where=record.where, options=options)
        yield "" if is_blank(answer) else as_text(answer), kept.restore(row) if kept else row, columns.rest


def _scorer_of_the_evaluation(folder: Path, on_event: Listener) -> Scorer | None:
    name = read_settings(folder)["scorer"]
    if name in SCORERS and SCORERS[name].score:
        on_event(Notice(f"Scoring with {name}, as the evaluation did; --scorer picks another"))
        return SCORERS[name]
    on_event(Notice(f"The evaluation was scored by {name}; name that again to get its scores", "warning"))
    return None


async def score_file(
    path: Path, scorer: str | None, judged_by: ModelSettings | None, on_event: Listener
) -> AsyncIterator[dict[str, Any]]:
    """Each row's `id` and `score`, in order. All rows are checked before the first is scored."""
    if (
        is_evaluation(path.parent)
        and path.name == RESULTS
        and not scorer
        and read_settings(path.parent)["scorer"] == VERIFIER.name
    ):
        raise UsageError("these runs were graded by a verifier, whose sandbox is gone; name a --scorer of answers")
    if not (first := next(_saved(path, None), None)):
        raise UsageError(f"{path} has no rows; give each answer a row, with its ground_truth")
    is_results = {"cluster", "run", "stop_reason"} <= first[2].keys()
    kept = KeptRows(path.parent) if is_results and (path.parent / ROWS).is_file() else None
    chosen = load_scorer(scorer) if scorer else None
    if chosen and chosen.of_episode:
        raise UsageError(f"{chosen.name} takes an episode, whose sandbox is gone; use it with `sandloop eval`")
    if not (chosen or judged_by) and is_results and is_evaluation(path.parent):
        chosen = _scorer_of_the_evaluation(path.parent, on_event)
    chosen = chosen or default_scorer((row for _, row, _ in _saved(path, kept)), bool(judged_by), on_event)
    if is_results and not kept and (chosen.version or chosen.name in ("judge", "paper")):
        lack = f"There is no {ROWS} beside {path.name}, so the scorer gets no question and no other column"
        on_event(Notice(f"{lack}; the `sandloop eval` command writes it, if given again with that -o", "warning"))
    elif not (chosen.score or kept or first[1].question):
        on_event(Notice(f"{path} has no column named question, so the judge sees only the two answers", "warning"))
    chosen.check_rows(row for _, row, _ in _saved(path, kept))
    async with open_grader(chosen, judged_by, JOBS, on_event) as grader:

        async def line(answer: str, row: Task, saved: dict[str, Any]) -> dict[str, Any]:
            failed = saved.get("stop_reason") in ("error", "interrupted")  # It has no answer, not a wrong one.
            grade = Grade(None, "the run failed") if failed else await grader(answer, row)
            if grade.refused:
                raise AccessError(grade.error)
            run: dict[str, Any] = {name: saved[name] for name in ("mode", "repeat") if name in saved}
            return {"id": row.id, **run, "score": grade.score, **({"error": grade.error} if grade.error else {})}

        for batch in in_batches(_saved(path, kept)):
            for scored in await asyncio.gather(*(line(*each) for each in batch)):
                yield scored
