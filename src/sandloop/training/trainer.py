"""TRL's GRPO trainer, fed with episodes from sandboxes."""

import logging
import os
import shutil
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from peft import LoraConfig
from torch.nn.functional import pad
from transformers import PrinterCallback
from trl.trainer.grpo_trainer import GRPOTrainer

from sandloop.core.errors import SandboxError, UsageError
from sandloop.core.events import Notice
from sandloop.store.training import RUNS, read_spent, write_spent
from sandloop.tasks.rows import Rows
from sandloop.tasks.task import Task
from sandloop.training import packing
from sandloop.training.plan import TrainingPlan
from sandloop.training.rollouts import Rollouts
from sandloop.training.samplers import OwnSampler, VllmSampler
from sandloop.training.tokens import Rollout, Tokens

MOST_FAILED_BATCHES = 3  # In a row, without one score. Then something is down, and the rest is left for resuming.

Loop = Callable[[Coroutine[Any, Any, Any]], Any]  # Waits for a coroutine, always in the same event loop.

os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")
# TRL prints a whole episode for each one that is left out. We say why it was.
logging.getLogger(GRPOTrainer.__module__).addFilter(lambda record: "returned None" not in record.getMessage())


class SandboxTrainer(GRPOTrainer):
    """Call `close` when it is done."""

    def __init__(self, network: Any, tokenizer: Any, plan: TrainingPlan, rollouts: Rollouts, loop: Loop) -> None:
        self._plan, self._rollouts, self._loop, self._network = plan, rollouts, loop, network
        self._end = tokenizer.eos_token_id
        self._own: torch.Tensor | None = None
        self._batch = self._failed_batches = 0
        self._figures: dict[str, float] = {}
        self.errors: list[str] = []  # Why episodes had no score, since the last line of the metrics.
        self.spent = read_spent(plan.folder)  # Dollars, in all processes.
        trl, lora = plan.recipe.trl, plan.recipe.lora
        super().__init__(
            network,
            reward_funcs=self.outcome,
            args=trl,
            train_dataset=_prompts(plan.tasks.suite.rows, trl.generation_batch_size // trl.num_generations),
            processing_class=tokenizer,
            peft_config=LoraConfig(**lora) if lora else None,
            rollout_func=lambda prompts, _: self._roll_out(prompts),
        )
        self.remove_callback(PrinterCallback)
        self._packs = plan.recipe.on_cpu and packing.can_pack(network.config)
        self.sampler: OwnSampler | VllmSampler
        if trl.use_vllm:
            vllm, context = self.vllm_generation, trl.vllm_max_model_length
            self.sampler = VllmSampler(network, tokenizer, plan.run.model, vllm, context)
        elif self.is_fsdp_enabled or (self.is_deepspeed_enabled and trl.deepspeed_plugin.zero_stage == 3):
            raise UsageError("weights that are sharded over processes cannot write replies; set `use_vllm: true`")
        else:
            self.sampler = OwnSampler(network, tokenizer, plan.run.model)

    def close(self) -> None:
        self.sampler.close()

    def _roll_out(self, prompts: Sequence[str]) -> dict[str, Any]:
        rows = [self._plan.tasks.suite.rows[int(prompt.partition(":")[0])] for prompt in prompts]
        was_training = self._network.training
        self._network.eval()
        episodes = self._loop(self._episodes(rows))
        self.sampler.refresh(self._network)
        self._network.train(was_training)
        self._take_stock(gather_object([replace(episode, tokens=Tokens()) for episode in episodes]))
        filler = [self._end]  # TRL needs a token in every episode. This one carries no loss.
        tokens = [e.tokens if e.tokens.own else Tokens(filler, filler, [0], [0.0]) for e in episodes]
        return {
            "prompt_ids": [each.prompt for each in tokens],
            "completion_ids": [each.completion for each in tokens],
            "logprobs": [each.logprobs for each in tokens],
            "env_mask": [each.own for each in tokens],
            "reward": [episode.reward for episode in episodes],
        }

    async def _episodes(self, rows: Sequence[Task]) -> list[Rollout]:
        runs, process = self._plan.folder / RUNS, self.accelerator.process_index
        for earlier in runs.glob(f"*-{process}-*"):
            shutil.rmtree(earlier)
        trl, passes = self._plan.recipe.trl, self.state.global_step * self.args.gradient_accumulation_steps
        self._batch = max(self._batch, passes // (trl.steps_per_generation * trl.num_iterations)) + 1
        async with self._rollouts.started(self.sampler, rows, runs, f"{self._batch}-{process}") as episodes:
            await self.sampler.serve(episodes)
            return [episode.result() for episode in episodes]

    def outcome(
        self, reward: list[float | None], log_metric: Callable[[str, float], None], **_: Any
    ) -> list[float | None]:
        """The reward function. Episodes come already scored."""
        for name, value in self._figures.items():
            log_metric(name, value)
        return reward

    def _take_stock(self, episodes: Sequence[Rollout]) -> None:
        """Note what TRL does not know of. `episodes` are those of all processes, so that all decide alike."""
        self.spent += sum(episode.cost for episode in episodes)
        if self.spent and self.accelerator.is_main_process:
            write_spent(self._plan.folder, self.spent)
        errors = list(dict.fromkeys(episode.error for episode in episodes if episode.reward is None))
        self.errors += filter(None, errors)
        for error in errors:
            self._rollouts.on_event(Notice(f"An episode is left out: {error}", "warning"))
        scored = [episode for episode in episodes if episode.reward is not None]
        self._failed_batches = 0 if scored else self._failed_batches + 1
        if self._failed_batches >= MOST_FAILED_BATCHES:
            raise SandboxError(f"every episode has failed for {MOST_FAILED_BATCHES} steps: {errors[0]}")
        size = self._plan.recipe.trl.num_generations
        groups = [{e.reward for e in episodes[at : at + size]} - {None} for at in range(0, len(episodes), size)]
        self._figures = {
            "turns": fmean(episode.turns for episode in scored or episodes),
            "limited": fmean(episode.limited for episode in episodes),
            "failed": 1 - len(scored) / len(episodes),
            "varied": fmean(len(rewards) > 1 for rewards in groups),
        }

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """Tell the packed pass which tokens matter. An episode without an advantage has no gradient to give."""
        trl = self._plan.recipe.trl
        by_advantage_alone = trl.loss_type == "dapo" and trl.top_entropy_quantile == 1
        if self._packs and by_advantage_alone and not (trl.beta or trl.entropy_coef or trl.use_adaptive_entropy):
            teaches = inputs["advantages"] != 0
            teaches[0] |= not teaches.any()  # Other processes wait for this one's gradient.
            inputs = {**inputs, "completion_mask": inputs["completion_mask"] * teaches[:, None]}
        self._own = inputs["tool_mask"]
        try:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        finally:
            self._own = None

    def _get_per_token_logps_and_entropies(
        self, model: Any, ids: torch.Tensor, present: torch.Tensor, kept: int, *more: Any, **named: Any
    ) -> Any:
        """TRL has no public way to replace the forward pass. Should this name go, training on a CPU only slows."""
        if self._packs:
            own = present[:, -kept:] if self._own is None else present[:, -kept:] * self._own
            if scores := packing.score(model, ids, present, pad(own, (ids.shape[1] - kept, 0)), self.temperature):
                return scores[0][:, -kept:], scores[1][:, -kept:], None
        return super()._get_per_token_logps_and_entropies(model, ids, present, kept, *more, **named)


def _prompts(rows: Rows, a_step: int) -> Dataset:
    """What TRL shuffles and deals out: each row's place, and its opening for the logs. Too few rows are repeated."""
    named = [f"{place}: {row.question[:200]}" for place, row in enumerate(rows)]
    return Dataset.from_dict({"prompt": named * -(-a_step // len(named))})
