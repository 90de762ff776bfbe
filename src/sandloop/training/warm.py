"""The warm start: supervised training on the successful runs of an evaluation, which any model may have made."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, get_peft_model
from torch.nn.utils.rnn import pad_sequence

from sandloop.agent.prompts import FULL
from sandloop.agent.tools.arguments import tools_of
from sandloop.core.errors import UsageError
from sandloop.core.events import Listener, Notice
from sandloop.core.messages import Message, Reply, Sample
from sandloop.core.settings import Mode
from sandloop.core.text.wording import counted
from sandloop.models.local.encoding import Encoder
from sandloop.models.textcalls.turns import as_text
from sandloop.runs.earlier import Earlier
from sandloop.runs.options.settings import RunSettings
from sandloop.store.evaluation import good_lines
from sandloop.training import packing
from sandloop.training.config import CPU_BATCH, Recipe
from sandloop.training.tokens import Tokens
from sandloop.training.weights import load_trainable, save_model

NO_LOSS = -100
_AS_IN_TRAINING = (
    "seed",
    "use_cpu",
    "bf16",
    "fp16",
    "activation_checkpointing",
    "ddp_find_unused_parameters",
    "ddp_broadcast_buffers",
)


def successful_runs(evaluation: Path, mode: Mode, min_score: float) -> tuple[Path, ...]:
    good = [evaluation / line.run for line in good_lines(evaluation, mode, min_score)]
    if not good:
        raise UsageError(
            f"{evaluation} has no run in {mode} mode that finished unaided with a score of {min_score:g} or more; "
            "evaluate a stronger model, or lower min_score under warm_start in --config"
        )
    return tuple(good)


def demonstration(run: Earlier, settings: RunSettings, encoder: Encoder, end_ids: frozenset[int]) -> Tokens:
    """A run as the tokens that this model would have read and written, in its own form of calls."""
    own = settings.worded_prompt.system("", "")
    # A capable teacher has had the full prompt, which this model will never see.
    teachers = replace(settings, prompt=settings.chosen_prompt.worded_as(FULL)).worded_prompt.system("", "")
    messages: list[Message] = [replace(own, text=run.system.replace(teachers.text, own.text)), *run.history]
    tools = tools_of(settings.edition, settings.sandbox.timeout) if settings.mode == "sandbox" else ()
    shown = 0
    choice = settings.model.tool_calls
    if tools and (choice == "text" or (choice == "auto" and not encoder.takes_tools)):
        messages, tools = as_text(messages, tools), ()
        shown = _replies(messages) - _replies(run.history)  # The worked examples, which carry no loss.
    places = [place for place, message in enumerate(messages) if isinstance(message, Reply)][shown:]
    sampled, samples = list(messages), []
    for place in places:
        before, after = encoder.encode(messages[:place], tools), encoder.encode(messages[: place + 1], tools)
        shared = next((at for at, token in enumerate(before) if token != after[at]), len(before))
        written = after[shared:]
        written = written[: next((at + 1 for at, token in enumerate(written) if token in end_ids), None)]
        samples.append(Sample(tuple(encoder.encode(sampled[:place], tools)), tuple(written), (0.0,) * len(written)))
        sampled[place] = Reply(sample=samples[-1])
    return Tokens.of(samples)


def _replies(messages: Sequence[Message]) -> int:
    return sum(isinstance(message, Reply) for message in messages)


def _examples(runs: Sequence[Path], settings: RunSettings, network: Any, tokenizer: Any) -> Iterator[dict[str, Any]]:
    ends = network.generation_config.eos_token_id
    end_ids = frozenset([*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id]) - {None}
    encoder = Encoder(tokenizer, end_ids, (settings.model.extra_body or {}).get("chat_template_kwargs"))
    context = getattr(network.config.get_text_config(), "max_position_embeddings", None) or 2**20
    for run in runs:
        tokens = demonstration(Earlier.read(run, unshortened=True), settings, encoder, end_ids)
        ids = tokens.prompt + tokens.completion
        labels = [token if own else NO_LOSS for token, own in zip(tokens.completion, tokens.own, strict=True)]
        if len(ids) <= context:
            yield {"input_ids": ids, "labels": [NO_LOSS] * len(tokens.prompt) + labels}


def _padded(examples: Sequence[dict[str, Any]]) -> dict[str, torch.Tensor]:
    def column(name: str, filler: int) -> torch.Tensor:
        return pad_sequence([torch.tensor(each[name]) for each in examples], batch_first=True, padding_value=filler)

    ids = column("input_ids", -1)
    return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long(), "labels": column("labels", NO_LOSS)}


class _PackingTrainer(transformers.Trainer):
    """Reads the prompt that a batch shares once, and predicts only the tokens that carry loss."""

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        own = inputs["labels"] != NO_LOSS
        scores = packing.score(model, inputs["input_ids"], inputs["attention_mask"], own)
        assert scores
        # The count is of all processes, whose gradients are then averaged.
        return -scores[0].sum() / num_items_in_batch * self.accelerator.num_processes


class _Progress(transformers.TrainerCallback):
    def __init__(self, on_event: Listener) -> None:
        self._on_event = on_event

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "loss" in logs:
            self._on_event(
                Notice(f"Warm start, step {state.global_step} of {state.max_steps}: loss {logs['loss']:.3f}")
            )


def warm_start(
    base: Path, runs: Sequence[Path], settings: RunSettings, recipe: Recipe, out: Path, on_event: Listener
) -> None:
    """Leave the warm-started model at `out`. Every process calls this."""
    network, tokenizer = load_trainable(base, lora=bool(recipe.lora))
    examples = list(_examples(runs, settings, network, tokenizer))
    if not examples:
        raise UsageError("every successful run is longer than this model reads; evaluate on shorter tasks")
    too_long = f" ({len(runs) - len(examples)} more are too long)" if len(examples) < len(runs) else ""
    on_event(Notice(f"Warm start on {counted(len(examples), 'successful run')}{too_long}"))
    warm, scratch = recipe.warm_start, out.with_name(f".{out.name}.trained")
    share, longest = max(1, warm.batch_size // recipe.trl.world_size), max(len(each["input_ids"]) for each in examples)
    packs = recipe.on_cpu and packing.can_pack(network.config) and longest <= packing.MOST_TOKENS
    at_once = max(size for size in range(1, CPU_BATCH + 1) if share % size == 0) if packs else 1
    arguments = transformers.TrainingArguments(
        output_dir=str(scratch),
        num_train_epochs=warm.epochs,
        learning_rate=warm.learning_rate or (2e-4 if recipe.lora else 1e-5),
        per_device_train_batch_size=at_once,
        gradient_accumulation_steps=share // at_once,
        logging_steps=0.1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        dataloader_pin_memory=False,
        **{name: getattr(recipe.trl, name) for name in _AS_IN_TRAINING},
    )
    transformers.set_seed(arguments.seed)
    network = get_peft_model(network, LoraConfig(**recipe.lora)) if recipe.lora else network
    kind = _PackingTrainer if packs else transformers.Trainer
    trainer = kind(network, arguments, _padded, examples, callbacks=[_Progress(on_event)])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    trainer.save_model()
    if arguments.process_index == 0:
        save_model(scratch, base, out)
        shutil.rmtree(scratch)
    trainer.accelerator.wait_for_everyone()
