"""Plays episodes on this machine."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sandloop.core.errors import AccessError
from sandloop.core.events import Listener, Spent, ignore
from sandloop.core.messages import Reply
from sandloop.core.model import Abilities, Model, ModelEvent, Request
from sandloop.core.settings import CHECKS
from sandloop.evals.executors.budget import Budget, BudgetError, cost_of
from sandloop.models import check_budgeted, check_priced, open_model
from sandloop.models.pacing import Paced
from sandloop.tasks.episode import play
from sandloop.tasks.job import Job
from sandloop.tasks.sandboxes import Sandboxes, try_sandbox
from sandloop.tasks.scorers.scorer import Grade
from sandloop.tasks.taskset import Runs


@dataclass(slots=True)
class _OneRunsModel:
    """One run's use of the shared model: one place in the pace, what it has cost, and any refusal that it met."""

    paced: Paced
    budget: Budget
    cost: float = 0
    requests: int = 0
    refusal: AccessError | BudgetError | None = None

    @property
    def abilities(self) -> Abilities:
        return self.paced.abilities

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        # A companion that judges a reply must not queue behind that reply, which may be waiting for its verdict.
        model: Model = self.paced.model if self.requests else self.paced
        self.requests += 1
        try:
            if self.budget.is_spent:
                raise BudgetError("the --budget is spent")
            async with aclosing(model.stream(request)) as events:
                async for event in events:
                    if isinstance(event, Reply | Spent):
                        self.pay(cost_of(event.usage))
                    yield event
        except (AccessError, BudgetError) as error:
            self.refusal = error
            raise
        finally:
            self.requests -= 1

    def pay(self, cost: float) -> None:
        self.cost += cost
        self.budget.add(cost)


@dataclass(slots=True)
class LocalExecutor:
    runs: Runs
    model: Paced | None  # None where the modes only check the tasks.
    jobs: int
    fingerprint: str | None
    budget: Budget
    on_event: Listener
    sandboxes: Sandboxes = field(default_factory=Sandboxes)

    @property
    def pace(self) -> int:
        return self.model.limit if self.model else self.jobs

    @property
    def greedy(self) -> bool:
        return bool(self.model and self.model.abilities.greedy)

    async def run(self, job: Job, out: Path) -> Grade | None:
        model = self.model and _OneRunsModel(self.model, self.budget)
        result, grade = await play(job, self.runs[job.mode], model, out, self.on_event, self.sandboxes)
        if model:
            model.pay(max(cost_of(result.usage) - model.cost, 0))  # A companion may be another model.
            if model.refusal and result.stop_reason == "error":
                raise model.refusal
        return grade


@asynccontextmanager
async def open_local(
    runs: Runs, jobs: int, budget: Budget, on_event: Listener = ignore
) -> AsyncIterator[LocalExecutor]:
    """Tries a sandbox first, so that a machine which has none costs nothing, and `--setup` runs only once."""
    settings, paced = next(iter(runs.values())), None
    is_tried = "sandbox" in runs or settings.sandbox.terms
    fingerprint = await try_sandbox(settings.placed_sandbox, on_event) if is_tried else None
    async with AsyncExitStack() as stack:
        if runs.keys() - set(CHECKS):
            model = await stack.enter_async_context(open_model(settings.model, on_event))
            check_priced(model, settings.model, settings.limits)
            if budget.limit:
                check_budgeted(model, settings.model)
            paced = Paced(model, jobs)
        yield LocalExecutor(runs, paced, jobs, fingerprint, budget, on_event)
