"""Makes episodes: the loop of `sandloop run` in real sandboxes, many at once, each then scored."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sandloop.core.concurrency.waiting import finish
from sandloop.core.errors import ContextOverflowError
from sandloop.core.events import Listener, ignore
from sandloop.core.messages import Reply, Sample
from sandloop.core.model import Abilities, Model, ModelEvent, Request
from sandloop.core.text.digests import digest
from sandloop.models.textcalls.calling import Calling
from sandloop.runs.options.settings import RunSettings
from sandloop.store.verdict import Verdict
from sandloop.tasks.episode import play
from sandloop.tasks.sandboxes import Sandboxes
from sandloop.tasks.scorers.grading import Grader
from sandloop.tasks.task import Task
from sandloop.tasks.taskset import TaskSet
from sandloop.training.tokens import Rollout, Tokens


class _Recorder:
    """The shared model as one episode sees it: with what it samples kept."""

    def __init__(self, model: Model) -> None:
        self.samples: list[Sample] = []
        self._model = model
        self._overflow: ContextOverflowError | None = None

    @property
    def abilities(self) -> Abilities:
        return self._model.abilities

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        if self._overflow:  # A shortened history would no longer extend the sampled ids, so the episode ends here.
            raise self._overflow
        try:
            async with aclosing(self._model.stream(request)) as events:
                async for event in events:
                    if isinstance(event, Reply) and event.sample:
                        self.samples.append(event.sample)
                    yield event
        except ContextOverflowError as error:
            self._overflow = error
            raise


@dataclass(frozen=True, slots=True)
class Rollouts:
    """The environment. Ground truths go to the grader alone."""

    tasks: TaskSet
    run: RunSettings
    grade: Grader
    on_event: Listener = ignore

    @asynccontextmanager
    async def started(
        self, model: Model, rows: Sequence[Task], folder: Path, batch: str
    ) -> AsyncIterator[list[asyncio.Task[Rollout]]]:
        """An episode for each row, with its run in `folder`. `batch` names them apart from others, and seeds them.

        A row's episodes start from copies of one sandbox, which has been set up once.
        """
        outs = (folder / f"{batch}-{place:03}" for place in range(len(rows)))
        async with aclosing(Sandboxes(forks=True)) as sandboxes:
            episodes = [asyncio.create_task(self.episode(model, row, next(outs), sandboxes)) for row in rows]
            try:
                yield episodes
            finally:
                for episode in episodes:
                    episode.cancel()
                await finish(asyncio.wait(episodes))

    async def episode(self, model: Model, row: Task, out: Path, sandboxes: Sandboxes | None = None) -> Rollout:
        seed = int(digest([self.run.model.seed, out.name])[:15], 16)
        job, recorder = replace(self.tasks.job(row, self.run.mode, 0), seed=seed), _Recorder(model)
        model = Calling(recorder, self.run.model.tool_calls)
        result, grade = await play(job, self.run, model, out, self.on_event, sandboxes)
        if result.stop_reason == "error":
            return Rollout(Tokens(), None, result.steps, error=result.error)
        if result.stop_reason != "done":
            return Rollout(Tokens.of(recorder.samples), 0.0, result.steps, limited=True)
        if not grade:
            grade = await self.grade(result.answer, row)
            with suppress(OSError):  # Only the viewer reads it.
                Verdict(grade.score, grade.error).save(out)
        tokens = Tokens() if grade.score is None else Tokens.of(recorder.samples)
        return Rollout(
            tokens, grade.score, result.steps, error=grade.error, cost=(grade.usage and grade.usage.cost) or 0
        )
