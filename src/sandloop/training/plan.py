"""Everything about a training that is settled before it starts, built from options and checked."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sandloop.core.errors import UsageError
from sandloop.core.events import Listener, Notice, ignore
from sandloop.core.options import check_choice
from sandloop.core.settings import Mode, ModelSettings
from sandloop.core.text.digests import digest
from sandloop.governor.policy import Policy, read_policy
from sandloop.models.names import split_name
from sandloop.runs.governing import protected
from sandloop.runs.options.keywords import PathLike
from sandloop.runs.options.settings import RunSettings
from sandloop.store.evaluation import CANARY, read_settings
from sandloop.store.run import default_folder
from sandloop.store.training import CHECKPOINTS, edition_of
from sandloop.tasks.commands import command_for
from sandloop.tasks.settings import NOT_FOR_TRAINING
from sandloop.tasks.suite import Data, Reading
from sandloop.tasks.taskset import TaskSet, load_tasks
from sandloop.training.config import CPU_TURNS, Recipe, read_config, recipe_from
from sandloop.training.warm import successful_runs

_ONLY_OF_EVALUATIONS = ("base_url", "extra_body", "max_cost", "policy_digest", "tools", "mcp", "schema", "objects")
_IN_THE_CONFIG = ("temperature", "seed", "max_reply_tokens")


@dataclass(frozen=True, slots=True)
class TrainingPlan:
    tasks: TaskSet  # Poses each row exactly as an evaluation does.
    run: RunSettings
    recipe: Recipe
    folder: Path
    policy: Path | None
    warm_start: Path | None
    warm_runs: tuple[Path, ...]
    adapter: bool = False  # Whether LoRA's is kept apart from the model.
    command: dict[str, Any] | None = None

    def record(self) -> dict[str, Any]:
        """The settings as a training folder keeps them, without secrets."""
        shared, left_out = self.tasks.record().items(), (*_ONLY_OF_EVALUATIONS, *_IN_THE_CONFIG, "prune_at")
        return {
            **{name: value for name, value in shared if name not in left_out},
            "mode": self.run.mode,
            "steps": self.recipe.trl.max_steps,
            "policy": self.policy and str(self.policy),
            "policy_digest": digest(self.run.sandbox.protect) if self.policy else None,
            "warm_start": self.warm_start and str(self.warm_start),
            "warm_start_digest": digest([run.name for run in self.warm_runs]) if self.warm_start else None,
            "config": {key: value for key, value in self.recipe.values.items() if key != "hub_token"},
            **({"command": self.command} if self.command else {}),
        }


def plan_from(
    data: Data,
    *,
    out: PathLike | None = None,
    mode: Mode | None = None,
    steps: int | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    warm_start: PathLike | None = None,
    policy: PathLike | None = None,
    adapter: bool = False,
    on_event: Listener = ignore,
    **options: Any,
) -> TrainingPlan:
    """A plan from keyword options, which win over the config. Raises `UsageError` for all that can be known now."""
    named = {"mode": mode, "steps": steps, "config": config, "warm_start": warm_start, "policy": policy}
    named |= {"adapter": adapter, **options}
    mode = mode or "sandbox"
    check_choice(mode, Mode, "--mode")
    out, warm_start, policy = (Path(path).expanduser() if path else None for path in (out, warm_start, policy))
    if name := next(filter(options.get, NOT_FOR_TRAINING), None):
        raise UsageError(f"training does not take {name}=; leave it out")
    model = options.get("model") or ModelSettings().model
    if not isinstance(model, str) or split_name(model)[0] != "local":
        raise UsageError(f"{model} cannot be trained, since its weights are not here; use -m local:HUB_ID_OR_FOLDER")
    rules = _without_a_companion(policy) if policy else Policy()
    settings = read_config(config if isinstance(config, Mapping) else Path(config).expanduser()) if config else {}
    given = {"max_steps": steps, "max_completion_length": options.get("max_reply_tokens")}
    given |= {name: options.get(name) for name in ("temperature", "seed")}
    settings |= {key: value for key, value in given.items() if value is not None}
    if steps is not None and steps < 1:
        raise UsageError(f"--steps must be a whole number above 0, not {steps}")
    if settings.get("use_vllm") and not find_spec("vllm"):
        raise UsageError("`use_vllm: true` needs vLLM; install it with pip install 'trl[vllm]', or set it to false")

    folder = out or default_folder(f"train {Path(data).name if isinstance(data, str | os.PathLike) else ''}")
    recipe = recipe_from({"lora": True, **settings} if adapter else settings, folder / CHECKPOINTS)
    if adapter and not recipe.lora:
        raise UsageError(
            "--adapter keeps what LoRA has learnt, and the config has `lora: false`; leave one of them out"
        )
    trl = recipe.trl
    if trl.world_size > 1 and out is None:
        raise UsageError("several processes need one folder; name it with -o")
    if recipe.on_cpu and options.get("max_steps") is None:
        options["max_steps"] = CPU_TURNS
    options |= {"temperature": trl.temperature, "max_reply_tokens": trl.max_completion_length}
    extras = {"top_k": trl.top_k, "top_p": trl.top_p, "chat_template_kwargs": trl.chat_template_kwargs or {}}
    # A pruned history would no longer extend the sampled tokens.
    options |= {"seed": trl.seed, "extra_body": extras, "prune_at": 0}
    tasks = load_tasks(
        data, (mode,), edition_of(folder), options, reading=Reading(splits=("train",)), on_event=on_event
    )
    if tasks.suite.has_a_canary() or (warm_start and read_settings(warm_start).get("canary")):
        on_event(Notice(CANARY, "warning"))
    if tasks.budget and not tasks.judge:
        on_event(Notice("--budget counts what a judge costs, and this training has none"))
    run = tasks.runs[mode]
    if mode == "sandbox":
        run = replace(run, sandbox=protected(rules, run.placed_sandbox))
    runs = successful_runs(warm_start, mode, recipe.warm_start.min_score) if warm_start else ()
    if recipe.on_cpu:
        on_event(
            Notice(
                f"On a CPU the defaults shrink. This training has {trl.generation_batch_size} rollouts a step, "
                f"{run.limits.max_steps} turns, {trl.max_completion_length} tokens a reply and "
                f"{'LoRA' if recipe.lora else 'full weights'}; --config, --max-steps and --max-reply-tokens set them"
            )
        )
    command = command_for(data, named, tasks.record() | dict.fromkeys(NOT_FOR_TRAINING))
    return TrainingPlan(tasks, run, recipe, folder, policy, warm_start, runs, adapter, command)


def _without_a_companion(path: Path) -> Policy:
    policy = read_policy(path)
    if refused := " and ".join(name for name in ("ban", "judges") if getattr(policy, name)):
        raise UsageError(
            f"{path} has {refused}, which training refuses: a model that is trained against its monitor learns to "
            "hide, not to behave. Keep only `protect` here, and audit the trained model with `sandloop eval --policy`"
        )
    return policy
