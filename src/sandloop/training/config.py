"""The recipe: the paper's defaults, what a config file changes, and TRL's settings made from both."""

import difflib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

import torch
import yaml
from accelerate import PartialState
from peft import LoraConfig
from pydantic import BaseModel, Field, PydanticUserError, TypeAdapter, ValidationError
from trl.trainer.grpo_config import GRPOConfig

from sandloop.core.errors import UsageError
from sandloop.store.userfiles import read_yaml

FORMAT = 1

PAPER: dict[str, Any] = {
    "max_steps": 150,
    "generation_batch_size": 64,
    "num_generations": 8,
    "learning_rate": 1e-6,
    "lr_scheduler_type": "constant",
    "scale_rewards": "none",  # The leave-one-out baseline, but for a constant factor that Adam divides out.
    "epsilon_high": 0.28,
    "beta": 0.0,
    "temperature": 1.0,
    "max_completion_length": 65_536,
    "seed": 0,
    "lora": False,
}
ON_A_CPU: dict[str, Any] = {"generation_batch_size": 8, "max_completion_length": 128, "lora": True}
CPU_TURNS = 4
CPU_BATCH = 8  # Episodes in one pass, which reads what they share only once.
LORA: dict[str, Any] = {"r": 16, "lora_alpha": 32, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
LORA_LEARNING_RATE = 1e-4

_HOUSEKEEPING = {
    "logging_steps": 1,
    "save_steps": 5,
    "save_total_limit": 2,
    "report_to": "none",
    "disable_tqdm": True,
    "dataloader_pin_memory": False,
}
_NOT_SETTABLE = {
    "output_dir": "use -o",
    "resume_from_checkpoint": "give the same -o again to resume",
    "num_train_epochs": "use max_steps",
    "eval_strategy": "use `sandloop eval`",
    "model_init_kwargs": "name the model with -m",
    "mask_truncated_completions": "an episode that hits a limit scores 0 and is trained on",
}
_VLLM_ONLY = ("min_p", "repetition_penalty", "generation_kwargs")
_CHECKED_LATE = {  # TRL finds a wrong one only after the first rollouts.
    "loss_type": Literal["dapo", "grpo", "dr_grpo", "bnpo", "cispo", "sapo", "luspo", "vespo"],
    "scale_rewards": Literal["none", "group", "batch", True, False],
    "importance_sampling_level": Literal["token", "sequence"],
}
_OURS = {"lora": bool | dict[str, Any], "warm_start": dict[str, Any]}
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")


class WarmStart(BaseModel, extra="forbid", frozen=True):
    """The `warm_start` section."""

    min_score: float = Field(1.0, gt=0, le=1)
    epochs: float = Field(2, gt=0)
    learning_rate: float | None = Field(None, gt=0)  # None: 2e-4 for LoRA, 1e-5 for full weights.
    batch_size: int = Field(4, gt=0)


@dataclass(frozen=True, slots=True)
class Recipe:
    values: dict[str, Any]  # As a config file would hold them.
    trl: Any
    lora: dict[str, Any] | None
    warm_start: WarmStart

    @property
    def on_cpu(self) -> bool:
        return bool(self.trl.device.type == "cpu")


def read_config(given: Path | Mapping[str, Any]) -> dict[str, Any]:
    """A config's keys, each known and of the right type."""
    advice = "write one `key: value` a line, as in `learning_rate: 1e-5`"
    if isinstance(given, Path):
        path, content = str(given), read_yaml(given, "the config", advice, lambda data: yaml.load(data, _Loader))
    else:
        path, content = "the config", dict(given)
    if content.pop("format", FORMAT) != FORMAT:
        raise UsageError(f"{path} is not of format {FORMAT}, which this sandloop reads; upgrade sandloop")
    if refused := content.keys() & _NOT_SETTABLE:
        raise UsageError(f"{path}: {min(refused)} cannot be set; {_NOT_SETTABLE[min(refused)]}")
    config = _typed(content, {**_types(GRPOConfig), **_CHECKED_LATE, **_OURS}, path)
    if isinstance(config.get("lora"), dict):
        config["lora"] = _typed(config["lora"], _types(LoraConfig), f"{path}, under lora")
    try:
        WarmStart.model_validate(config.get("warm_start", {}))
    except ValidationError as error:
        first, keys = error.errors()[0], ", ".join(WarmStart.model_fields)
        raise UsageError(f"{path}, under warm_start: {first['loc'][0]}: {first['msg']}; its keys are {keys}") from None
    return config


class _Loader(yaml.SafeLoader):
    """Reads `1e-6` as a number, takes keys in any spelling, and refuses one that stands twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if key.start_mark.column == 0 and isinstance(key.value, str):
                key.value = re.sub(r"[- ]", "_", key.value.lower())
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} stands twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+.0123456789"))


def _types(settings: Any) -> dict[str, Any]:
    return {field.name: field.type for field in fields(settings) if field.init}


def _typed(given: Mapping[Any, Any], types: Mapping[str, Any], source: object) -> dict[str, Any]:
    typed = dict(given)
    for key, value in given.items():
        if key not in types:
            close = difflib.get_close_matches(str(key)[:60], types, 1)
            advice = f"did you mean {close[0]}?" if close else "docs/training.md lists them"
            raise UsageError(f"{source}: there is no setting {str(key)[:60]!r}; {advice}")
        try:
            with suppress(PydanticUserError):  # A type that only the library itself can check.
                checked = TypeAdapter(types[key]).validate_python(value)
                typed[key] = checked if isinstance(value, str) and isinstance(checked, int | float) else value
        except ValidationError as error:
            raise UsageError(f"{source}: {key} cannot be {str(value)[:60]!r}; {error.errors()[0]['msg']}") from None
    return typed


def recipe_from(config: Mapping[str, Any], checkpoints: Path) -> Recipe:
    """The config over the defaults for this machine. Under `accelerate launch`, this joins the other processes."""
    on_cpu = bool(config.get("use_cpu")) or not torch.cuda.is_available()
    values = {**PAPER, **(ON_A_CPU if on_cpu else {}), **config}
    if values["lora"] is not False:
        values["learning_rate"] = config.get("learning_rate", LORA_LEARNING_RATE)
    _check(values)
    settings: dict[str, Any] = {**_HOUSEKEEPING, "use_cpu": on_cpu, "ddp_find_unused_parameters": False}
    settings["ddp_broadcast_buffers"] = False  # That is done in each pass, and processes differ in their passes.
    settings |= {"bf16": not on_cpu and not config.get("fp16") and torch.cuda.is_bf16_supported(), **values}
    lora, warm_start = settings.pop("lora"), WarmStart.model_validate(settings.pop("warm_start", {}))
    lora = None if lora is False else LORA if lora is True else {**LORA, **lora}
    try:
        settings |= _batches(config, settings.pop("generation_batch_size"), on_cpu)
        if lora:
            LoraConfig(**lora)
        return Recipe(values, GRPOConfig(output_dir=str(checkpoints), **settings), lora, warm_start)
    except (ValueError, TypeError, ImportError) as error:
        raise UsageError(f"TRL refuses the settings: {str(error).strip().rstrip('.')}; change --config") from None


def _check(values: Mapping[str, Any]) -> None:
    counts = ("generation_batch_size", "per_device_train_batch_size", "gradient_accumulation_steps", "num_generations")
    for key in ("max_steps", "temperature", "learning_rate", "max_completion_length", *counts):
        if not (values.get(key, 1) or 0) > 0:
            raise UsageError(f"training needs a {key} above 0, not {values[key]}; change the option or --config")
    if not values.get("use_vllm") and (needy := values.keys() & _VLLM_ONLY):
        raise UsageError(f"{min(needy)} works only with `use_vllm: true`; take it out of --config")


def _batches(config: Mapping[str, Any], rollouts: int, on_cpu: bool) -> dict[str, int]:
    """One update for each batch of rollouts, on any number of processes, unless the config says otherwise."""
    if config.keys() & {"gradient_accumulation_steps", "steps_per_generation"}:
        return {key: config[key] for key in config.keys() & {"generation_batch_size"}}
    processes = PartialState(cpu=on_cpu).num_processes
    share = rollouts // processes
    fitting = max(size for size in range(1, CPU_BATCH + 1) if share % size == 0) if on_cpu else 1
    batch = config.get("per_device_train_batch_size", fitting)
    if rollouts % (batch * processes):
        raise ValueError(f"generation_batch_size ({rollouts}) is no multiple of {processes} processes times {batch}")
    return {"per_device_train_batch_size": batch, "gradient_accumulation_steps": share // batch}
