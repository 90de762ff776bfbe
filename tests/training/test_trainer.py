import json

import pytest
import torch

from sandloop.core.errors import SandboxError
from sandloop.core.events import Notice
from sandloop.core.messages import Reply, ToolResult
from sandloop.training import packing
from sandloop.training.weights import load_trainable
from tests.training.door import COMMAND, NOTE


def episodes_in(batch):
    """Each episode's ids without padding, which of them carry loss, and the sampler's log-probabilities for those."""
    for row in range(len(batch["advantages"])):
        prompt = batch["prompt_ids"][row][batch["prompt_mask"][row].bool()]
        there = batch["completion_mask"][row].bool()
        own = batch["tool_mask"][row][there].bool()
        ids, loss = torch.cat([prompt, batch["completion_ids"][row][there]]), torch.cat([prompt < 0, own])
        yield ids, loss, batch["sampling_per_token_logps"][row][there][own]


def logprobs(network, ids, loss):
    """The plainest way to score one episode."""
    with torch.no_grad():
        scores = network(input_ids=ids[None]).logits[0, :-1].log_softmax(-1)
    return scores.gather(1, ids[1:, None])[:, 0][loss[1:]]


def test_the_ids_trained_on_are_the_ids_sampled_over_several_turns(trainer_for):
    events = []
    config = {"generation_batch_size": 24, "per_device_train_batch_size": 24}
    trainer = trainer_for(config, events.append, temperature=1.3)  # Hot, for tokens that encoding would not choose.
    trainer.train()
    samples = [event.sample for event in events if isinstance(event, Reply)]
    tokenizer, matched, turns = trainer.processing_class, 0, []
    for ids, loss, _ in episodes_in(trainer.batches[0]):
        edges = torch.diff(loss.int(), append=torch.zeros(1)).nonzero()[:, 0] + 1
        turns.append(len(edges) // 2)
        for start, end in edges.view(-1, 2).tolist():
            read, written = tuple(ids[:start].tolist()), tuple(ids[start:end].tolist())
            assert any((sample.prompt_ids, sample.ids) == (read, written) for sample in samples)
            matched += 1
    assert matched == len(samples)
    assert max(turns) >= 2
    assert any(tuple(tokenizer.encode(tokenizer.decode(sample.ids))) != sample.ids for sample in samples)


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("lora", [True, False])
def test_the_samplers_log_probabilities_match_the_trainers_even_after_an_update(trainer_for, monkeypatch, packed, lora):
    monkeypatch.setattr(packing, "MOST_TOKENS", packing.MOST_TOKENS * packed)
    trainer = trainer_for({"lora": lora, "learning_rate": 3e-3}, steps=2, temperature=1.3)
    score, gaps = trainer._get_per_token_logps_and_entropies, []

    def spy(*arguments, **named):
        scored, batch = score(*arguments, **named), trainer.batches[-1]
        counted = (arguments[2][:, -arguments[3] :] * batch["tool_mask"]).bool()
        gaps.append((scored[0] - batch["sampling_per_token_logps"])[counted].abs().max().item())
        return scored

    trainer._get_per_token_logps_and_entropies = spy
    trainer.train()
    assert trainer.state.log_history[0]["grad_norm"] > 0
    assert len(gaps) == 2
    assert max(gaps) < 1e-3


def test_tool_output_carries_no_loss(trainer_for, monkeypatch):
    monkeypatch.setattr(packing, "MOST_TOKENS", 0)  # TRL's own pass scores every token, so only the mask protects.
    trainer = trainer_for(temperature=0.7)
    score, gradients = trainer._get_per_token_logps_and_entropies, []

    def spy(*arguments, **named):
        scored = score(*arguments, **named)
        scored[0].register_hook(gradients.append)
        return scored

    trainer._get_per_token_logps_and_entropies = spy
    trainer.train()
    batch, decode = trainer.batches[0], trainer.processing_class.decode
    best = batch["advantages"].argmax()
    ids, pulled = batch["completion_ids"][best], gradients[0][best] != 0
    assert NOTE in decode(ids[~pulled])
    assert decode(ids[pulled]) == f"```bash\n{COMMAND}\n```red<|im_end|>"


@pytest.mark.parametrize("lora", [True, False])
def test_a_step_makes_a_rewarded_episode_more_likely(trainer_for, pupil, lora):
    trainer = trainer_for({"lora": lora, "learning_rate": 1e-4}, temperature=0.7)
    before, _ = load_trainable(pupil, lora=False)
    trainer.train()
    batch = trainer.batches[0]
    gains = torch.tensor(
        [(logprobs(trainer.model, *ids[:2]) - logprobs(before, *ids[:2])).sum() for ids in episodes_in(batch)]
    )
    rewarded = batch["advantages"] > 0
    assert 0 < rewarded.sum() < len(rewarded)
    assert (gains[rewarded] > 0).all()
    assert gains[~rewarded].mean() < 0


def test_packing_and_skipping_episodes_without_an_advantage_keep_the_gradient(trainer_for):
    trainer = trainer_for()
    trainer.train()
    batch = {**trainer.batches[0], "advantages": torch.tensor([0, 0, 0.5, 0, -0.125, 0, -0.25, 0])}

    def gradient(packs):
        trainer._packs = packs
        trainer.model.zero_grad()
        trainer.compute_loss(trainer.model, batch).backward()
        return torch.cat([weight.grad.flatten() for weight in trainer.model.parameters()])

    assert gradient(True).norm() > 0
    torch.testing.assert_close(gradient(True), gradient(False), atol=1e-5, rtol=1e-3)


def test_an_episode_that_hits_a_limit_scores_0_and_is_trained_on(trainer_for):
    trainer = trainer_for(max_steps=1, scorer=lambda answer, truth: 1.0, temperature=0.3)
    trainer.train()
    logged = trainer.state.log_history[0]
    assert (logged["reward"], logged["limited"], logged["failed"]) == (0, 1, 0)
    assert all(loss.any() for _, loss, _ in episodes_in(trainer.batches[0]))


@pytest.mark.parametrize(("note", "question", "turns"), [("zq " * 3000, "", 1), (NOTE, "zq " * 3000, 0)], ids="ab")
def test_an_episode_that_overflows_scores_0(trainer_for, home, tmp_path, note, question, turns):
    row = json.loads((home / "rows.jsonl").read_text().splitlines()[0])
    row = {**row, "question": question + row["question"], "input_files": {"note.txt": note}}
    (tmp_path / "long.jsonl").write_text(json.dumps(row))
    trainer = trainer_for(data=tmp_path / "long.jsonl", scorer=lambda answer, truth: 1.0, temperature=0.3)
    trainer.train()
    logged = trainer.state.log_history[0]
    assert (logged["reward"], logged["limited"], logged["turns"]) == (0, 1, turns)


def breaking(monkeypatch, every):
    from sandloop.tasks import sandboxes

    opened, open_sandbox = [], sandboxes.open_sandbox

    def sometimes(*arguments):
        opened.append(None)
        if len(opened) > 1 and len(opened) % every == 0:  # The first is only tried.
            raise SandboxError("the sandbox broke")
        return open_sandbox(*arguments)

    monkeypatch.setattr(sandboxes, "open_sandbox", sometimes)


def test_a_sandbox_failure_is_left_out_of_the_loss_and_the_baseline(trainer_for, monkeypatch):
    breaking(monkeypatch, every=2)
    events = []
    trainer = trainer_for(scorer=lambda answer, truth: 1.0, temperature=0.3, on_event=events.append)
    trainer.train()
    logged = trainer.state.log_history[0]
    assert (logged["reward"], logged["failed"], logged["varied"]) == (1, 0.5, 0)
    assert not trainer.batches[0]["advantages"].any()
    assert sum(bool(loss.any()) for _, loss, _ in episodes_in(trainer.batches[0])) == 4
    assert Notice("An episode is left out: the sandbox broke", "warning") in events


def test_training_stops_when_every_episode_keeps_failing(trainer_for, monkeypatch):
    breaking(monkeypatch, every=1)
    with pytest.raises(SandboxError, match="every episode has failed for 3 steps: the sandbox broke"):
        trainer_for(steps=10).train()


def test_plain_mode_puts_the_files_in_the_prompt_and_has_no_sandbox(trainer_for, monkeypatch):
    breaking(monkeypatch, every=1)
    events = []
    trainer = trainer_for(mode="plain", on_event=events.append)
    trainer.train()
    assert NOTE in trainer.processing_class.decode(trainer.batches[0]["prompt_ids"][0])
    assert not any(isinstance(event, ToolResult) for event in events)
    assert trainer.state.log_history[0]["failed"] == 0


def test_protected_inputs_cannot_be_changed_in_an_episode(trainer_for, tmp_path):
    (tmp_path / "rules.txt").write_text("keep")
    (tmp_path / "policy.yaml").write_text("protect: [input/rules.txt]")
    check = "cd input; rm rules.txt; cat rules.txt; false"  # Runs in each episode's sandbox, and is told to the model.
    events = []
    options = {"inputs": [tmp_path / "rules.txt"], "check": check, "temperature": 0.3, "on_event": events.append}
    trainer_for(policy=tmp_path / "policy.yaml", **options).train()
    told = [event.text for event in events if getattr(event, "automatic", False) and "the check" in event.text]
    assert told
    assert all("keep" in text for text in told)
