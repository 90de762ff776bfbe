"""Loads a network for training, and saves the result as an ordinary model."""

import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import PeftConfig, PeftModel

from sandloop.core.errors import UsageError
from sandloop.models.local.loading import best_dtype
from sandloop.store.writing import discard, replacing


def load_trainable(folder: Path, *, lora: bool) -> tuple[Any, Any]:
    """The network and its tokenizer, for the trainer to place. Weights that take small steps need float32."""
    if (folder / "adapter_config.json").exists():
        raise UsageError(f"{folder} is an adapter; for a whole model, give its training's command without --adapter")
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        network = _network(folder, best_dtype() if lora else torch.float32)
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UsageError(f"cannot train {folder} ({cause}); name a transformers chat model with -m") from error
    if not tokenizer.chat_template:
        raise UsageError(f"{folder} has no chat template; name an instruction-tuned model")
    return network, tokenizer


def save_model(saved: Path, base: Path, out: Path) -> None:
    """Make a model folder of what a trainer has `saved`. An adapter is merged into `base`."""
    if (saved / "adapter_config.json").exists():
        network = PeftModel.from_pretrained(_network(base, torch.float32), saved).merge_and_unload()
        if best_dtype() == torch.bfloat16:
            chance = torch.Generator().manual_seed(0)
            for weight in network.parameters():
                weight.data = round_fairly(weight.data, chance)
    else:
        network = _network(saved, torch.float32)
    with replacing(out) as draft:
        discard(draft)  # What a kill has left.
        network.save_pretrained(draft)
        transformers.AutoTokenizer.from_pretrained(base).save_pretrained(draft)


def save_adapter(saved: Path, base: Path, base_name: str, out: Path) -> None:
    """Make a folder of the adapter alone, which names the model that it goes with."""
    with replacing(out) as draft:
        discard(draft)
        config = PeftConfig.from_pretrained(str(saved))
        config.base_model_name_or_path = base_name
        config.save_pretrained(str(draft))
        shutil.copy(saved / "adapter_model.safetensors", draft)
        transformers.AutoTokenizer.from_pretrained(base).save_pretrained(draft)


def round_fairly(weights: torch.Tensor, chance: torch.Generator) -> torch.Tensor:
    """From float32 to bfloat16, up or down by chance, and right on average.

    Much of an adapter's change is under half a step of bfloat16, so rounding to the nearest would undo it.
    """
    noise = torch.randint(0, 2**16, weights.shape, generator=chance, dtype=torch.int32)
    return ((weights.view(torch.int32) + noise) & -(2**16)).view(torch.float32).bfloat16()


def _network(folder: Path, dtype: torch.dtype) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, trust_remote_code=False)
