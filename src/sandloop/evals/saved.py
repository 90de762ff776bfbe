"""Scores answers that were saved earlier, by sandloop or by anything else."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from sandloop.core.errors import UsageError
from sandloop.core.events import Listener
from sandloop.core.settings import ModelSettings
from sandloop.evals.records import read_records
from sandloop.evals.rows import COLUMNS, PROBLEM_COLUMNS, Columns, Row, as_text, is_blank
from sandloop.evals.scorers.grading import open_grader
from sandloop.evals.scorers.judge import Grade
from sandloop.evals.scorers.registry import load_scorer
from sandloop.evals.station import JOBS
from sandloop.evals.suite import default_scorer

_AT_ONCE = 64


def _saved(path: Path) -> Iterator[tuple[str, Row]]:
    records = (record for record in read_records(path, COLUMNS) if not all(map(is_blank, record.fields.values())))
    for number, record in enumerate(records, 1):
        columns = Columns(record)
        truth = columns.truth("ground_truth", "target")
        answer = columns.take("answer", required="answer", may_be_blank=True)
        problem = as_text(columns.take(*PROBLEM_COLUMNS) or "")
        row = Row(columns.id(number), problem, truth, extra=columns.rest, where=record.where)
        yield "" if is_blank(answer) else as_text(answer), row


async def score_file(
    path: Path, scorer: str | None, judged_by: ModelSettings | None, on_event: Listener
) -> AsyncIterator[dict[str, Any]]:
    """Each row's `id` and `score`, in order. All rows are checked before the first is scored."""
    if not any(_saved(path)):
        raise UsageError(f"{path} has no rows; give each answer a row, with its ground_truth")
    rows = (row for _, row in _saved(path))
    chosen = load_scorer(scorer) if scorer else default_scorer(rows, bool(judged_by), on_event)
    chosen.check_rows(row for _, row in _saved(path))
    async with open_grader(chosen, judged_by, JOBS, on_event) as grader:

        async def line(answer: str, row: Row) -> dict[str, Any]:
            failed = row.extra.get("stop_reason") in ("error", "interrupted")  # It has no answer, not a wrong one.
            grade = Grade(None, "the run failed") if failed else await grader(answer, row)
            run = {name: row.extra[name] for name in ("mode", "repeat") if name in row.extra}
            return {"id": row.id, **run, "score": grade.score, **({"error": grade.error} if grade.error else {})}

        pairs = _saved(path)
        while batch := list(islice(pairs, _AT_ONCE)):
            for scored in await asyncio.gather(*(line(*pair) for pair in batch)):
                yield scored
