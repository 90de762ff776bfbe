"""`sandloop.evaluate`."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from sandloop.core.concurrency.blocking import wait_for
from sandloop.core.concurrency.listening import Relay
from sandloop.core.events import AnyListener
from sandloop.evals.plan import plan_from
from sandloop.evals.runner import run_evaluation
from sandloop.runs.api import has_async_parts
from sandloop.runs.options.keywords import ManyRunsOptions
from sandloop.store.summary import Summary
from sandloop.tasks.task import Task


class EvaluationOptions(ManyRunsOptions, total=False):
    modes: str | Iterable[str] | None
    scorer: str | Callable[..., float | Awaitable[float]] | None
    judge: str | None
    judge_base_url: str | None
    repeats: int | None
    limit: int | None
    jobs: int | None
    ray: str | None
    column: Mapping[str, str] | Sequence[str] | None
    by: str | None
    budget: float | None


def evaluate(
    data: str | PathLike[str] | Iterable[Mapping[str, Any] | Task],
    *,
    out: str | PathLike[str] | None = None,
    on_event: AnyListener | None = None,
    **options: Unpack[EvaluationOptions],
) -> Summary:
    """Run a data set with and without the sandbox. The keywords are the options of `sandloop eval`.

    `data` may also be any iterable of rows or of `Task`s, such as a `datasets.Dataset`.
    `scorer` may also be a plain or async function: of the answer and the ground truth, or of one `Episode`.
    Runs that fail are counted in each mode's `errors`. A wrong option or row raises `UsageError` before anything runs.
    `on_event` gets the evaluation's notices, and the events of all runs on this machine as they interleave.
    """
    folder, relay = Path(out).expanduser() if out else None, Relay.to(on_event)
    plan = plan_from(data, out=folder, on_event=relay, **options)

    async def work() -> Summary:
        try:
            return await run_evaluation(plan, folder, relay)
        finally:
            await relay.settle()

    return wait_for(work(), lasting=has_async_parts(options, on_event, options.get("scorer")))
