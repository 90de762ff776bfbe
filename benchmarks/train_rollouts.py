"""What a step's rollouts cost: python -m benchmarks.train_rollouts ROWS [defaults]

A step of the learning experiment, or one with the defaults for a CPU, is made three ways: as training makes it, one
episode at a time, and replayed. The replay has real sandboxes and the same commands, but gets each reply at once, so
its time is all that is not the model's.
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.train_learning import EXAMPLES, PROMPTS, SHARED
from sandloop.core.model import Abilities
from sandloop.models.local.loading import fetch
from sandloop.training.plan import plan_from
from sandloop.training.runner import open_rollouts
from sandloop.training.samplers import OwnSampler
from sandloop.training.weights import load_trainable

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXPERIMENT = {"prompt": PROMPTS["sandbox"], "config": EXAMPLES / "reading.yaml", **SHARED}


class Tape:
    """Passes requests on to a model and keeps its replies. Without a model, it plays them back."""

    abilities = Abilities(tools=False)

    def __init__(self, model):
        self.model, self.kept = model, {}

    async def stream(self, request):
        key = request.seed, len(request.messages)
        if self.model:
            self.kept[key] = [event async for event in self.model.stream(request)]
        for event in self.kept[key]:
            yield event


async def timed(rollouts, model, rows, folder, at_once):
    """Seconds, tokens written, and turns. The same seeds serve each time."""
    started, room = time.perf_counter(), asyncio.Semaphore(at_once)

    async def one(place, row):
        async with room:
            return await rollouts.episode(model, row, folder / str(place))

    episodes = await asyncio.gather(*(one(*each) for each in enumerate(rows)))
    assert not any(episode.error for episode in episodes)
    return time.perf_counter() - started, sum(sum(e.tokens.own) for e in episodes), sum(e.turns for e in episodes)


def main(data, folder, options):
    plan = plan_from(data, model=f"local:{MODEL}", out=folder / "unused", **options)
    trl = plan.recipe.trl
    rows = [plan.tasks.suite.rows[place // trl.num_generations] for place in range(trl.generation_batch_size)]
    network, tokenizer = load_trainable(fetch(MODEL), lora=True)
    sampler = OwnSampler(network, tokenizer, plan.run.model)
    tape = Tape(sampler)
    with open_rollouts(plan) as (loop, rollouts):
        together = loop(timed(rollouts, tape, rows, folder / "together", len(rows)))
        tape.model = None
        replayed = loop(timed(rollouts, tape, rows, folder / "replayed", len(rows)))
        sampler.refresh(network)
        apart = loop(timed(rollouts, sampler, rows, folder / "apart", 1))
    sampler.close()
    for name, (seconds, tokens, turns) in {"Batched": together, "Replayed": replayed, "One at a time": apart}.items():
        print(f"{name}: {seconds:.2f} s for {turns} turns and {tokens} tokens written")
    # Rounding differs with the batch, so the episodes may too: compare the time for each token.
    speedup = (apart[0] / apart[1]) / (together[0] / together[1])
    print(f"Batched rollouts are {speedup:.1f} times as fast as one at a time (target: 2.5 or more)")
    print(f"Sandboxes and the loop take {replayed[0] / together[0]:.1%} of rollout time (target: under 4%)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch), {} if "defaults" in sys.argv else EXPERIMENT)
