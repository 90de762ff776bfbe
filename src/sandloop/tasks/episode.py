"""Plays one episode. Evaluation, Ray's nodes and training all do it here."""

from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sandloop.core.errors import SandboxError, UsageError
from sandloop.core.events import Listener, ignore
from sandloop.core.model import Abilities, Model, ModelEvent, Request
from sandloop.core.settings import CHECKS
from sandloop.runs.options.settings import RunSettings
from sandloop.runs.session import attempted
from sandloop.runs.start import Opening, Start
from sandloop.sandbox.box import Box
from sandloop.sandbox.workspace import Workspace
from sandloop.store.run import Result
from sandloop.store.verdict import Verdict
from sandloop.tasks.checking import without_a_model
from sandloop.tasks.harbor.trial import Trial
from sandloop.tasks.job import Job
from sandloop.tasks.sandboxes import Sandboxes
from sandloop.tasks.scorers.functions.own import grade_episode
from sandloop.tasks.scorers.scorer import Grade
from sandloop.tasks.task import Episode
from sandloop.tasks.verifying import as_written, leave_answer


@dataclass(frozen=True, slots=True)
class _Seeded:
    """The shared model, with one episode's seed."""

    model: Model
    seed: int | None

    @property
    def abilities(self) -> Abilities:
        return self.model.abilities

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        return self.model.stream(replace(request, seed=self.seed) if request.seed is None else request)


async def play(
    job: Job,
    settings: RunSettings,
    model: Model | None,
    out: Path,
    on_event: Listener = ignore,
    sandboxes: Sandboxes | None = None,
) -> tuple[Result, Grade | None]:
    """Open the sandbox, run a session, grade while the sandbox is open, and close it.

    There is no grade for a run that failed, nor where the answer's text is all that counts: the caller grades that.
    """
    settings, sandboxes = replace(settings, model=replace(settings.model, seed=job.seed)), sandboxes or Sandboxes()
    opening: Opening = partial(sandboxes.for_row, job)
    if trial := Trial(job.harbor, settings.sandbox) if job.harbor else None:
        settings = replace(settings, sandbox=trial.task.sandbox(settings.sandbox))
        opening = partial(sandboxes.for_trial, trial)
    attempt: AbstractAsyncContextManager[tuple[Result, Workspace | None]]
    if job.mode in CHECKS:
        attempt = without_a_model(job, settings, out, opening, trial, on_event)
    else:
        assert model
        seconds = job.harbor.config.agent.timeout_sec if job.harbor else None
        start = Start(settings, out, job.text, _Seeded(model, job.seed), job.files, opening=opening, seconds=seconds)
        attempt = attempted(start, on_event)
    async with attempt as (result, box), AsyncExitStack() as stack:
        if not job.is_graded_in_the_sandbox or result.stop_reason in ("error", "interrupted"):
            return result, None
        try:
            if box is None:  # In plain mode, so that one grader serves both modes.
                box = await stack.enter_async_context(opening(settings.placed_sandbox, on_event))
                if job.graded_by:  # A verifier does that itself.
                    await leave_answer(box, as_written(result))
            assert isinstance(box, Box)
            verdict = await _verdict(job, trial, box, result)
        except (SandboxError, UsageError, OSError) as error:
            verdict = Verdict(None, f"the {'scorer' if job.graded_by else 'verifier'}'s sandbox failed: {error}")
        verdict.save(out)
        return result, Grade(verdict.score, verdict.error)


async def _verdict(job: Job, trial: Trial | None, box: Box, result: Result) -> Verdict:
    if job.graded_by:
        scorer, task = job.graded_by
        grade = await grade_episode(scorer, Episode(task, result, box))
        return Verdict(grade.score, grade.error)
    if trial:
        return await trial.verify(box)
    assert job.verifier
    return await job.verifier.verify(box, as_written(result))
