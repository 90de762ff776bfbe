"""Scores an evaluation folder anew, with all the columns of its rows. The folder itself stays as it is."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from sandloop.core.errors import AccessError, UsageError
from sandloop.core.events import Listener, Notice
from sandloop.core.settings import ModelSettings
from sandloop.core.text.wording import counted
from sandloop.evals.analysis.summary import summarise, tally
from sandloop.evals.journal import Journal
from sandloop.evals.kept_rows import KeptRows
from sandloop.evals.saved import in_batches
from sandloop.evals.settings import JOBS
from sandloop.store.evaluation import RESULTS, ROWS, Line, read_lines, read_settings, run_name, unfinished_in
from sandloop.store.locks import holding
from sandloop.store.verdict import OUTPUT, VERDICT
from sandloop.tasks.scorers.grading import check_judge, open_grader
from sandloop.tasks.scorers.registry import SCORERS, load_scorer
from sandloop.tasks.scorers.scorer import Scorer, scoring_record
from sandloop.tasks.scorers.votes import vote_of
from sandloop.tasks.task import Task
from sandloop.viewer.export import write_report


async def score_folder(
    folder: Path, scorer: str | None, judged_by: ModelSettings | None, out: Path | None, on_event: Listener
) -> AsyncIterator[Line]:
    """Each run's line, with its new score. With `out`, they make a whole evaluation folder there."""
    settings, chosen = read_settings(folder), _chosen(folder, scorer, bool(judged_by), on_event)
    if out and unfinished_in(folder) is None:
        raise UsageError(f"{folder} is still running, or was killed; give its `sandloop eval` command again first")
    judged_by, kept = check_judge(chosen, judged_by), KeptRows(folder) if (folder / ROWS).is_file() else None
    if not kept and (chosen.version or chosen.name in ("judge", "paper")):
        lack = f"{folder} has no {ROWS}, so the scorer gets no question and no other column"
        on_event(Notice(f"{lack}; the `sandloop eval` command writes it, if given again with that -o", "warning"))

    def saved() -> Iterator[tuple[Line, Task]]:
        for line in read_lines(folder):
            row = Task("", line.ground_truth, id=line.id, where=f"{folder}, row {line.id}")
            yield line, kept.restore(row) if kept else row

    def stays(line: Line) -> bool:
        return line.graded_in_sandbox and (line.ground_truth is None or not scorer)

    if staying := sum(map(stays, read_lines(folder))):
        if all(map(stays, read_lines(folder))):
            raise UsageError(
                f"the rows of {folder} have no ground truths, and their sandboxes are gone; use `sandloop eval`"
            )
        on_event(Notice(f"Kept as graded in the sandbox, which is gone: {counted(staying, 'run')}", "warning"))
    chosen.check_rows(row for line, row in saved() if not stays(line))
    with ExitStack() as stack:
        journal = out and _begin(stack, folder, out)
        async with open_grader(chosen, judged_by, JOBS, on_event) as grader:

            async def anew(line: Line, row: Task) -> Line:
                if stays(line) or line.stop_reason in ("error", "interrupted"):  # That has no answer, not a wrong one.
                    return line
                if (grade := await grader(line.answer, row)).refused:
                    raise AccessError(grade.error)
                line = replace(line, vote=vote_of(line.answer, row, chosen.name), graded_in_sandbox=False)
                return replace(line, score=grade.score, error=grade.error, judge_usage=grade.usage)

            for batch in in_batches(saved()):
                for line in await asyncio.gather(*(anew(*pair) for pair in batch)):
                    if journal:
                        journal.add(line)
                    yield line
        if journal:
            _copy_runs(folder, journal.path)
            settings.pop("command", None)  # It names the earlier scorer.
            journal.record(settings | scoring_record(chosen, judged_by))
            tallies = tally(read_lines(journal.path))
            (summary := summarise(journal.path, tallies, unfinished_in(folder) or 0)).save()
            write_report(summary)


def _chosen(folder: Path, scorer: str | None, judged: bool, on_event: Listener) -> Scorer:
    name = "judge" if judged else read_settings(folder)["scorer"]
    if scorer:
        if (chosen := load_scorer(scorer)).of_episode:
            raise _gone(chosen.name)
        return chosen
    if name not in SCORERS:
        if any(line.graded_in_sandbox for line in read_lines(folder)):
            raise _gone(f"{folder} was scored by {name}, which")
        raise UsageError(f"{folder} was scored by {name}; name that again with --scorer, or another")
    on_event(Notice(f"Scoring with {name}{'' if judged else ', as the evaluation did'}; --scorer picks another"))
    return SCORERS[name]


def _gone(grader: str) -> UsageError:
    return UsageError(f"{grader} needs the sandbox, which is gone; use `sandloop eval`, or name a --scorer of answers")


def _begin(stack: ExitStack, folder: Path, out: Path) -> Journal:
    stack.enter_context(holding(out, "evaluation"))
    if any(out.iterdir()):
        raise UsageError(f"{out} is not empty; give -o a new folder")
    (out / RESULTS).touch()
    if (folder / ROWS).is_file():
        shutil.copy(folder / ROWS, out)
    return Journal(out)


def _copy_runs(folder: Path, out: Path) -> None:
    for line in read_lines(out):
        if (folder / (name := run_name(line.key))).is_dir():
            shutil.copytree(folder / name, out / name, symlinks=True, dirs_exist_ok=True)
            for outdated in () if line.graded_in_sandbox else (VERDICT, OUTPUT):
                (out / name / outdated).unlink(missing_ok=True)
