"""`sandloop.train`."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from os import PathLike
from typing import Any, Unpack

from sandloop.core.errors import UsageError
from sandloop.core.events import Listener, ignore
from sandloop.core.settings import Mode
from sandloop.runs.options.keywords import EpisodeOptions
from sandloop.store.training import Training
from sandloop.tasks.task import Task


class TrainingOptions(EpisodeOptions, total=False):
    model: str | None
    mode: Mode
    scorer: str | Callable[..., float | Awaitable[float]] | None
    judge: str | None
    judge_base_url: str | None
    column: Mapping[str, str] | Sequence[str] | None
    budget: float | None


def train(
    data: str | PathLike[str] | Iterable[Mapping[str, Any] | Task],
    *,
    out: str | PathLike[str] | None = None,
    steps: int | None = None,
    config: str | PathLike[str] | Mapping[str, Any] | None = None,
    warm_start: str | PathLike[str] | None = None,
    adapter: bool = False,
    on_event: Listener | None = None,
    **options: Unpack[TrainingOptions],
) -> Training:
    """Teach a local model to use the sandbox. The keywords are the options of `sandloop train`.

    `data` is as for `evaluate`. The reward is the score: that of a row's verifier, or of `scorer`, which may be a plain
    or async function of the answer and the ground truth, or of one `Episode`. `config` may be a mapping of a config
    file's keys. It goes on in an `out` that it has begun. `on_event` is a plain function.
    """
    if not all(map(find_spec, ("trl", "peft", "accelerate", "matplotlib", "datasets"))):
        raise UsageError("training needs sandloop's `train` extra (in a clone: pip install '.[train]')")
    from sandloop.training.plan import plan_from
    from sandloop.training.runner import run_training

    on_event = on_event or ignore
    plan = plan_from(
        data, out=out, steps=steps, config=config, warm_start=warm_start, adapter=adapter, on_event=on_event, **options
    )
    return run_training(plan, on_event)
