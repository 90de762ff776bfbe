import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

import sandloop
from sandloop.core.errors import UsageError
from sandloop.core.messages import Reply
from sandloop.models.local.encoding import Encoder
from sandloop.runs.earlier import Earlier
from sandloop.runs.options.settings import RunSettings
from sandloop.training.runner import run_training
from sandloop.training.warm import demonstration, successful_runs, warm_start
from tests.training.door import COMMAND, NOTE, QUESTION

WITH_TOOLS = (
    "{% if tools %}<|im_start|>tools{% for t in tools %} {{ t.function.name }}{% endfor %}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls or [] %}"
    "<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def test_a_warm_start_teaches_a_random_model_to_use_the_sandbox(home, pupil, tmp_path, events_in):
    (tmp_path / "note.txt").write_text(NOTE)
    options = {"inputs": [tmp_path / "note.txt"], "prompt": home / "prompt.yaml", "network": "off", "max_steps": 3}
    result = sandloop.run(QUESTION, model=f"local:{pupil}", out=tmp_path / "run", max_reply_tokens=16, **options)
    assert [event["text"] for event in events_in(result.folder, "result")] == [NOTE]
    assert result.answer in ("red", "blue")


def test_only_successful_runs_that_no_policy_steered_are_learnt_from(lessons, tmp_path):
    copy = shutil.copytree(lessons, tmp_path / "copy")
    lines = [json.loads(line) for line in (copy / "results.jsonl").read_text().splitlines()]
    lines[0]["interventions"], lines[1]["stop_reason"] = 1, "max_steps"
    (copy / "results.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    assert successful_runs(copy, "sandbox", 1) == (copy / lines[2]["run"], copy / lines[3]["run"])
    with pytest.raises(UsageError, match="no run in plain mode that finished unaided"):
        successful_runs(copy, "plain", 1)
    with pytest.raises(UsageError, match="not an evaluation folder"):
        successful_runs(tmp_path, "sandbox", 1)


@pytest.mark.parametrize(
    ("template", "call"),
    [
        (None, f"```bash\n{COMMAND}\n```"),
        (WITH_TOOLS, f'<tool_call>{{"name": "execute_bash", "arguments": {{"command": "{COMMAND}"}}}}</tool_call>'),
    ],
    ids=["text", "native"],
)
def test_a_run_is_put_in_the_pupils_own_form_with_loss_on_its_replies_alone(lessons, newborn, template, call):
    tokenizer = AutoTokenizer.from_pretrained(newborn)
    tokenizer.chat_template = template or tokenizer.chat_template
    ends = frozenset([tokenizer.eos_token_id])
    run = Earlier.read(successful_runs(lessons, "sandbox", 1)[0])
    tokens = demonstration(run, RunSettings(), Encoder(tokenizer, ends), ends)
    learnt = [token for token, own in zip(tokens.completion, tokens.own, strict=True) if own]
    assert tokenizer.decode(learnt) == f"{call}<|im_end|>red<|im_end|>"
    assert NOTE in tokenizer.decode(tokens.completion)
    assert tokenizer.decode(tokens.prompt).endswith(f"{QUESTION}<|im_end|>\n<|im_start|>assistant\n")


def test_training_goes_on_from_the_warm_start_and_resuming_does_not_repeat_it(planned, newborn, lessons):
    options = {"model": f"local:{newborn}", "warm_start": lessons, "max_steps": 1, "temperature": 0.1}
    config = {"lora": {"r": 4}, "warm_start": {"epochs": 3}}
    events = []
    trained = run_training(planned(config, **options), events.append)
    run_training(planned(config, steps=2, **options), events.append)
    assert [getattr(event, "text", "") for event in events].count("Warm start on 4 successful runs") == 1
    assert sum(isinstance(event, Reply) for event in events) == 16
    adapter = json.loads((trained.folder / "checkpoints/checkpoint-2/adapter_config.json").read_text())
    assert adapter["base_model_name_or_path"] == str(trained.folder / "warm-start")
    assert (trained.folder / "warm-start/model.safetensors").read_bytes() != (
        newborn / "model.safetensors"
    ).read_bytes()


def test_a_packed_warm_start_learns_what_a_plain_one_does(planned, newborn, lessons, tmp_path, monkeypatch):
    monkeypatch.setattr("sandloop.training.weights.best_dtype", lambda: torch.float32)
    config = {"warm_start": {"epochs": 2, "learning_rate": 1e-3}}
    plan, changes = planned(config, model=f"local:{newborn}", warm_start=lessons), []
    for name in ("packed", "plain"):
        warm_start(newborn, plan.warm_runs, plan.run, plan.recipe, tmp_path / name, lambda event: None)
        before, after = (load_file(folder / "model.safetensors") for folder in (newborn, tmp_path / name))
        changes.append(torch.cat([(after[key] - before[key]).flatten() for key in before]))
        monkeypatch.setattr("sandloop.training.packing.can_pack", lambda config: False)
    assert torch.dist(*changes) < 0.02 * changes[1].norm()
