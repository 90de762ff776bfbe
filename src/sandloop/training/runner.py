"""Carries a training out: the warm start, the steps that its folder still lacks, and the saved model."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import transformers

from sandloop.core.concurrency.blocking import wait_for
from sandloop.core.errors import UsageError
from sandloop.core.events import Listener, Notice, ignore
from sandloop.models.local.loading import fetch
from sandloop.models.names import split_name
from sandloop.store import training as kept
from sandloop.tasks.sandboxes import try_sandbox
from sandloop.tasks.scorers.grading import open_grader
from sandloop.training.curve import draw_curve
from sandloop.training.plan import TrainingPlan
from sandloop.training.resuming import take_folder
from sandloop.training.rollouts import Rollouts
from sandloop.training.trainer import Loop, SandboxTrainer
from sandloop.training.warm import warm_start
from sandloop.training.weights import load_trainable, save_adapter, save_model

JUDGE_JOBS = 8
MOST_ERRORS, ERROR_LENGTH = 5, 1000  # In a line of the metrics.
LOGGED = ("reward", "turns", "varied", "limited", "failed", "entropy", "grad_norm")

Watcher = Callable[[int, Mapping[str, Any] | None], None]  # Told the step at the start, and then with each new line.


def run_training(plan: TrainingPlan, on_event: Listener = ignore, watch: Watcher | None = None) -> kept.Training:
    """Train in a new folder, or go on in the one where it began. Every process calls this."""
    folder, trl, budget = plan.folder, plan.recipe.trl, plan.tasks.budget or math.inf
    model = folder / (kept.ADAPTER if plan.adapter else kept.MODEL)
    first = trl.process_index == 0
    with ExitStack() as stack:
        loop, rollouts = stack.enter_context(open_rollouts(plan, on_event))
        with trl.main_process_first(local=False):
            if first:
                stack.enter_context(take_folder(folder, plan.record()))
            base = fetch(name := split_name(plan.run.model.model)[1])
            step, checkpoint = kept.last_checkpoint(folder)
        if plan.warm_start:
            if not (folder / kept.WARM_MODEL).exists():
                warm_start(base, plan.warm_runs, plan.run, plan.recipe, folder / kept.WARM_MODEL, on_event)
            base = folder / kept.WARM_MODEL
        if step < trl.max_steps and not (checkpoint and kept.read_spent(folder) >= budget):
            with closing(_trainer(base, plan, rollouts, loop)) as trainer:
                trainer.add_callback(_Journal(folder, trainer.errors, on_event, watch or (lambda step, line: None)))
                trainer.add_callback(_Budget(lambda: trainer.spent >= budget))
                trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
                trainer.accelerator.wait_for_everyone()
            step, checkpoint = kept.last_checkpoint(folder)
        if first:
            assert checkpoint
            if not plan.adapter:
                save_model(checkpoint, base, model)
            else:
                is_named = not (plan.warm_start or Path(name).expanduser().is_dir())
                save_adapter(checkpoint, base, name if is_named else str(base.resolve()), model)
            if step < trl.max_steps:
                spent = f"${kept.read_spent(folder):.4g} of the --budget of ${budget:g} is spent"
                on_event(Notice(f"Stopped after step {step}, since {spent}; raise that to go on", "warning"))
            if not any(line["varied"] for line in kept.read_metrics(folder)):
                on_event(Notice("No group's rewards differed in any step, so nothing was learnt from them", "warning"))
    return kept.Training(f"local:{model}", folder, kept.read_metrics(folder), trl.max_steps - step)


def _trainer(base: Path, plan: TrainingPlan, rollouts: Rollouts, loop: Loop) -> SandboxTrainer:
    network, tokenizer = load_trainable(base, lora=bool(plan.recipe.lora))
    try:
        return SandboxTrainer(network, tokenizer, plan, rollouts, loop)
    except (ValueError, RuntimeError, ImportError) as error:  # Such as a logger that is not installed.
        raise UsageError(f"the trainer cannot start: {str(error).strip().rstrip('.')}; check --config") from error


@contextmanager
def open_rollouts(plan: TrainingPlan, on_event: Listener = ignore) -> Iterator[tuple[Loop, Rollouts]]:
    """The environment, and the event loop that it lives in. A sandbox is tried first, so `--setup` runs only once."""

    async def begin(stack: AsyncExitStack) -> Rollouts:
        grader = open_grader(plan.tasks.suite.scorer, plan.tasks.judge, JUDGE_JOBS, budgeted=bool(plan.tasks.budget))
        grade = await stack.enter_async_context(grader)
        if plan.run.mode == "sandbox":
            await try_sandbox(plan.run.sandbox, on_event)
        return Rollouts(plan.tasks, plan.run, grade, on_event)

    with _loop() as loop:
        stack = AsyncExitStack()
        try:
            yield loop, loop(begin(stack))
        finally:
            loop(stack.aclose())


@contextmanager
def _loop() -> Iterator[Loop]:
    """In a notebook, this thread has a loop already."""
    if asyncio._get_running_loop():
        yield partial(wait_for, lasting=True)
    else:
        with asyncio.Runner() as runner:
            yield runner.run


class _Budget(transformers.TrainerCallback):
    def __init__(self, is_spent: Callable[[], bool]) -> None:
        self._is_spent = is_spent

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._is_spent():
            control.should_save = control.should_log = control.should_training_stop = True


class _Journal(transformers.TrainerCallback):
    """Keeps the metrics and the curve up to date, and sees to it that the last step has a checkpoint."""

    def __init__(self, folder: Path, errors: list[str], on_event: Listener, watch: Watcher) -> None:
        self._folder, self._errors, self._on_event, self._watch = folder, errors, on_event, watch
        self._since = time.monotonic()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._since = time.monotonic()
        self._watch(state.global_step, None)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step >= state.max_steps:
            control.should_save = control.should_log = True

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "turns" not in logs or not state.is_world_process_zero:
            return
        line = {"step": state.global_step, **{name: _number(logs.get(name)) for name in LOGGED}}
        line["seconds"], self._since = round(time.monotonic() - self._since, 1), time.monotonic()
        if self._errors:
            line["errors"] = [error[:ERROR_LENGTH] for error in self._errors[:MOST_ERRORS]]
            self._errors.clear()
        kept.add_metrics(self._folder, line)
        draw_curve(kept.read_metrics(self._folder), self._folder / kept.CURVE)
        self._watch(state.global_step, line)
        if not line["varied"] and line["reward"] is not None:
            hint = "use harder rows" if line["reward"] == 1 else "try easier rows, another --prompt or --warm-start"
            text = f"No group's rewards differed in this step, so it taught nothing. If that goes on, {hint}"
            self._on_event(Notice(text, "warning"))


def _number(value: float | None) -> float | None:
    return round(value, 6) if value is not None and math.isfinite(value) else None
