"""Makes the runs that an evaluation folder still lacks, scores them, and writes the summary and the report."""

import asyncio
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from sandloop.core.errors import AccessError, ProviderError, SandboxError
from sandloop.core.events import Listener, Notice, ignore
from sandloop.core.settings import CHECKS, EvalMode
from sandloop.core.text.wording import as_text
from sandloop.evals.analysis.groups import values_by_id
from sandloop.evals.analysis.summary import ModeTally, summarise, tally
from sandloop.evals.executors.budget import Budget, BudgetError, cost_of
from sandloop.evals.executors.local import open_local
from sandloop.evals.journal import Journal, open_journal
from sandloop.evals.kept_rows import keep_rows
from sandloop.evals.outcome import Outcome, read_outcome
from sandloop.evals.plan import EvaluationPlan
from sandloop.evals.settings import JOBS
from sandloop.store.evaluation import Key, Line, read_lines, run_name
from sandloop.store.run import default_folder
from sandloop.store.summary import Summary
from sandloop.store.verdict import read_verdict
from sandloop.tasks.job import Job
from sandloop.tasks.scorers.grading import Grader, open_grader
from sandloop.tasks.scorers.scorer import Grade
from sandloop.tasks.scorers.votes import vote_of
from sandloop.tasks.task import Task
from sandloop.viewer.export import write_report

MOST_FAILURES_IN_A_ROW = 50  # Then something is down, and the rest is better left for resuming.


class Executor(Protocol):
    """Where runs are made: this machine, or a Ray cluster."""

    jobs: int
    fingerprint: str | None

    @property
    def pace(self) -> int:
        """How many requests may be in flight now."""
        ...

    @property
    def greedy(self) -> bool:
        """Whether the model, given no temperature, always takes the likeliest token."""
        ...

    async def run(self, job: Job, out: Path) -> Grade | None:
        """Leave a run folder at `out`, as `play` does. Raises `AccessError` if every other run would fail too."""
        ...


@dataclass(slots=True)
class Progress:
    """How far an evaluation is. It changes as the evaluation goes."""

    folder: Path
    planned: int  # Runs.
    done: int
    tallies: Mapping[str, ModeTally]
    executor: Executor
    resumed: int  # Runs that were done before this start.
    started: float = field(default_factory=time.monotonic)


Watcher = Callable[[Progress, Line | None], None]  # Told at the start, and of each new line.


async def run_evaluation(
    plan: EvaluationPlan, out: Path | None, on_event: Listener = ignore, watch: Watcher | None = None
) -> Summary:
    """Carry out a plan in a new folder, or finish it in the one where it began."""
    settings, needs_the_sandbox = plan.record(), bool(plan.tasks.suite.scorer.of_episode)
    async with AsyncExitStack() as stack:
        folder = out or default_folder(f"eval {plan.tasks.suite.name}")
        journal = stack.enter_context(open_journal(folder, settings, on_event, keep_scores=needs_the_sandbox))
        budget, jobs = Budget(plan.tasks.budget, journal.spent), plan.settings.jobs or JOBS
        grader = await stack.enter_async_context(
            open_grader(plan.tasks.suite.scorer, plan.tasks.judge, jobs, budgeted=bool(budget.limit))
        )
        executor: Executor
        if plan.settings.ray:
            from sandloop.evals.executors.cluster import open_cluster

            executor = await stack.enter_async_context(
                open_cluster(plan.settings.ray, plan.tasks.runs, plan.settings.jobs, budget, on_event)
            )
        else:
            executor = await stack.enter_async_context(open_local(plan.tasks.runs, jobs, budget, on_event))
        settings["fingerprint"] = executor.fingerprint or journal.before.get("fingerprint")
        _warn_of_changes(journal.before, settings, on_event)
        _warn_of_like_repeats(plan, executor, on_event)
        if journal.rescoring:
            on_event(Notice("The scoring may have changed, so the saved runs are scored anew"))
        return await _Evaluator(plan, journal, settings, executor, grader, budget, watch).finish(on_event)


def _warn_of_changes(before: Mapping[str, Any], now: Mapping[str, Any], on_event: Listener) -> None:
    for name, what in {"base_url": "The server's address has", "fingerprint": "The sandbox's packages have"}.items():
        if before.get(name) not in (None, now[name]):
            on_event(Notice(f"{what} changed since this evaluation began (was {before[name]})", "warning"))


def _warn_of_like_repeats(plan: EvaluationPlan, executor: Executor, on_event: Listener) -> None:
    model = plan.tasks.given.model
    body = model.extra_body or {}
    temperature = body.get("temperature", model.temperature)
    causes = {
        "the temperature is 0": temperature == 0,
        "--extra-body leaves one token to choose from": body.get("top_k") == 1 or body.get("top_p") == 0,
        "this model does not sample unless it is given a temperature": temperature is None and executor.greedy,
        "--extra-body fixes the seed": body.get("seed") is not None,
    }
    if plan.repeats > 1 and (cause := next(filter(causes.get, causes), None)):
        cure = "let it sample, as with --temperature 0.7, or use --repeats 1"
        on_event(Notice(f"The {plan.repeats} repeats of a row will be alike, since {cause}; {cure}", "warning"))


class _Evaluator:
    """Works through what a folder lacks, each time that the evaluation is started."""

    def __init__(
        self,
        plan: EvaluationPlan,
        journal: Journal,
        settings: Mapping[str, Any],
        executor: Executor,
        grader: Grader,
        budget: Budget,
        watch: Watcher | None,
    ) -> None:
        self._plan, self._journal, self._executor, self._grade = plan, journal, executor, grader
        self._settings, self._budget, self._running = settings, budget, 0
        self._watch = watch or (lambda progress, line: None)
        self._failures_in_a_row = 0
        self._refusal: str | None = None
        self._done: set[Key] = set()
        self._ids = {str(row.id) for row in plan.tasks.rows()}
        earlier = {str(line.id) for line in read_lines(journal.path, lambda damage: None)}
        tallies = tally(map(self._note, journal.begin(self._recorded(), self._is_planned)), plan.tasks.modes)
        wanted = self._ids | earlier

        def kept() -> Iterator[Task]:
            return (row for row in plan.tasks.suite.rows if str(row.id) in wanted)

        keep_rows(journal.path, kept(), values_by_id(kept(), plan.settings.by) if plan.settings.by else {})
        planned = len(self._ids) * len(plan.tasks.modes) * plan.repeats
        self._progress = Progress(journal.path, planned, len(self._done), tallies, executor, len(self._done))

    def _recorded(self) -> dict[str, Any]:
        """The lines do not show what failed and unfinished runs have cost."""
        is_counted = self._budget.limit or "spent" in self._journal.before
        return {**self._settings, **({"spent": round(self._budget.spent, 9)} if is_counted else {})}

    def _is_planned(self, key: Key) -> bool:
        return key[0] in self._ids and key[1] in self._plan.tasks.modes and key[2] < self._plan.repeats

    def _note(self, line: Line) -> Line:
        if self._is_planned(line.key):
            self._done.add(line.key)
        return line

    async def finish(self, on_event: Listener) -> Summary:
        progress, todo = self._progress, self._todo()
        self._watch(progress, None)
        workers = [asyncio.create_task(self._work(todo)) for _ in range(min(self._executor.jobs, progress.planned))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.wait(workers)
            self._journal.record(self._recorded())  # In case it has been removed meanwhile.
            summary = summarise(progress.folder, progress.tallies, progress.planned - progress.done)
            summary.save()
            write_report(summary)
        if summary.unfinished and self._budget.is_spent:
            spent = f"${self._budget.spent:.4g} of the --budget of ${self._budget.limit:g} is spent"
            on_event(Notice(f"Stopped early, since {spent}; raise that to go on", "warning"))
        elif summary.unfinished:
            cause = self._refusal or f"{MOST_FAILURES_IN_A_ROW} runs in a row failed"
            on_event(Notice(f"Stopped early, since {cause}", "warning"))
        return summary

    def _todo(self) -> Iterator[tuple[Task, EvalMode, int]]:
        """Every row once before any is repeated, and its modes together: stopping early leaves a fair sample."""
        for repeat in range(self._plan.repeats):
            for row, mode in ((row, mode) for row in self._plan.tasks.rows() for mode in self._plan.tasks.modes):
                if self._refusal or self._failures_in_a_row >= MOST_FAILURES_IN_A_ROW:
                    return
                if (str(row.id), mode, repeat) not in self._done:
                    yield row, mode, repeat

    def _can_afford_another(self) -> bool:
        """Near the budget fewer runs go on at once, since those that it cuts short are paid for in vain."""
        budget, usual = self._budget, self._budget.spent / max(self._progress.done, 1)
        return budget.limit is None or budget.spent + self._running * usual < budget.limit

    async def _work(self, todo: Iterator[tuple[Task, EvalMode, int]]) -> None:
        while self._can_afford_another() and (run := next(todo, None)):
            row, mode, repeat = run
            # Runs that always fail come first on resuming. Were they counted, those after them would never be made.
            is_new = not (self._journal.path / run_name((str(row.id), mode, repeat))).exists()
            self._running += 1
            try:
                line, refused = await self._line(row, mode, repeat)
            except BudgetError:
                return
            finally:
                self._running -= 1
            if refused and (is_new or not any(totals.scored for totals in self._progress.tallies.values())):
                self._refusal = line.error
            self._journal.add(line)
            self._failures_in_a_row = self._failures_in_a_row + is_new if line.score is None else 0
            self._progress.tallies[mode].add(line)
            self._progress.done += 1
            self._watch(self._progress, line)

    async def _line(self, row: Task, mode: EvalMode, repeat: int) -> tuple[Line, bool]:
        """A run's line, and whether a provider has refused in a way that holds for all requests."""
        run = run_name((str(row.id), mode, repeat))
        outcome, grade = await self._outcome(row, mode, repeat, self._journal.path / run)
        grade = Grade(None, outcome.error) if outcome.failed else grade or await self._grade(outcome.answer, row)
        self._budget.add(cost_of(grade.usage))
        suite = self._plan.tasks.suite
        line = Line(
            id=row.id,
            mode=mode,
            repeat=repeat,
            answer=as_text(outcome.answer),
            ground_truth=row.ground_truth,
            score=grade.score,
            stop_reason=outcome.stop_reason,
            steps=outcome.steps,
            usage=outcome.usage,
            interventions=outcome.interventions,
            error=grade.error and as_text(grade.error),
            run=run,
            cluster=row.cluster,
            tokens=outcome.tokens,
            seconds=outcome.seconds,
            abilities=outcome.abilities,
            judge_usage=grade.usage,
            vote="" if suite.is_graded_in_the_sandbox(row) else vote_of(outcome.answer, row, suite.scorer.name),
            graded_in_sandbox=suite.is_graded_in_the_sandbox(row),
        )
        return line, outcome.refused or grade.refused

    async def _outcome(self, row: Task, mode: EvalMode, repeat: int, folder: Path) -> tuple[Outcome, Grade | None]:
        if folder.exists():
            # A run that ended well is not paid for again, if a kill or a failing judge came before its line.
            if not (earlier := read_outcome(folder)).failed:
                if not self._plan.tasks.suite.is_graded_in_the_sandbox(row):
                    return earlier, None
                # The model may be why its verifier gave no score, and trying again would leave only its successes.
                stands = mode not in CHECKS and not self._plan.tasks.suite.scorer.of_episode
                if (verdict := read_verdict(folder)) and (stands or verdict.score is not None):
                    return earlier, Grade(verdict.score, verdict.error)
            shutil.rmtree(folder)
        try:
            grade = await self._executor.run(self._plan.tasks.job(row, mode, repeat), folder)
        except BudgetError:
            raise
        except (ProviderError, SandboxError) as error:
            folder.mkdir(parents=True, exist_ok=True)
            refused = isinstance(error, AccessError)  # What the run had spent before that is in its folder.
            return replace(read_outcome(folder) if refused else Outcome(), error=str(error), refused=refused), None
        return read_outcome(folder), grade
