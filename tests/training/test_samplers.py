"""vLLM cannot run here. A stand-in with the call and the results of TRL's `VLLMGeneration` tests our side of it."""

import inspect

import torch
from trl.generation.vllm_generation import VLLMGeneration

from sandloop.training.runner import open_rollouts
from sandloop.training.samplers import VllmSampler
from sandloop.training.weights import load_trainable
from tests.training.door import COMMAND, NOTE


class Greedy:
    def __init__(self, network, longest):
        self.network, self.longest, self.rounds = network, longest, []

    def generate(self, *arguments):
        prompts = inspect.signature(VLLMGeneration.generate).bind(self, *arguments).arguments["prompts"]
        self.rounds.append(len(prompts))
        written = [self.network.generate(torch.tensor([ids]), max_new_tokens=self.longest) for ids in prompts]
        completions = [ids[0, len(prompt) :].tolist() for prompt, ids in zip(prompts, written, strict=True)]
        return prompts, completions, [[[-0.5]] * len(ids) for ids in completions], None, None


def roll_out(plan, pupil, longest):
    network, tokenizer = load_trainable(pupil, lora=False)
    vllm = Greedy(network, longest)
    sampler = VllmSampler(network, tokenizer, plan.run.model, vllm, None)

    async def all_of(rollouts):
        async with rollouts.started(sampler, [plan.tasks.suite.rows[0]] * 3, plan.folder, "a") as episodes:
            await sampler.serve(episodes)
            return [episode.result() for episode in episodes]

    with open_rollouts(plan) as (loop, rollouts):
        return loop(all_of(rollouts)), vllm.rounds, tokenizer


def test_episodes_reach_vllm_together_once_a_turn(planned, pupil):
    episodes, rounds, tokenizer = roll_out(planned(), pupil, longest=16)
    tokens = episodes[0].tokens
    assert rounds == [3, 3]
    assert tokenizer.decode(tokens.completion).startswith(f"```bash\n{COMMAND}\n```<|im_end|>")
    assert NOTE in tokenizer.decode(tokens.completion)
    assert tokens.logprobs == [-0.5 * own for own in tokens.own]


def test_a_reply_that_vllm_leaves_unfinished_fails_and_does_not_hang(planned, pupil):
    episodes, _, _ = roll_out(planned(), pupil, longest=2)
    assert all(episode.reward is None and "vllm_max_model_length" in episode.error for episode in episodes)
