import json

import datasets
import pytest
from trl import SFTConfig, SFTTrainer

import sandloop
from sandloop.core.errors import UsageError
from sandloop.core.settings import EXAMPLE_MODEL
from sandloop.integrations.chats import chats
from sandloop.store.verdict import read_verdict
from tests.scripted import Say
from tests.training.door import COMMAND, NOTE, QUESTION

ROW = {"question": QUESTION, "input_files": {"note.txt": NOTE}}


@pytest.fixture
def train(home, pupil, tmp_path):
    usual = {"model": f"local:{pupil}", "prompt": home / "prompt.yaml", "out": tmp_path / "out", "steps": 2}
    usual |= {"max_reply_tokens": 16, "max_steps": 3, "network": "off", "config": {"use_cpu": True}}
    return lambda rows, **options: sandloop.train(rows, **usual | options)


async def test_a_verifier_rewards_a_group_that_starts_from_one_sandbox_and_the_adapter_runs(train, pupil, home):
    """It is async, as a notebook is."""
    verify = "cat made; grep -qx red output/answer.txt"
    trained = train(
        [ROW | {"setup_command": "cat /proc/sys/kernel/random/uuid >made", "verify_command": verify}], adapter=True
    )
    verdicts = [read_verdict(run) for run in (trained.folder / "runs").iterdir()]
    assert [line["step"] for line in trained.metrics] == [1, 2]
    assert trained.metrics[-1]["reward"] == sum(verdict.score for verdict in verdicts) / 8
    assert any(line["varied"] and line["grad_norm"] for line in trained.metrics)
    assert len({verdict.output.split()[0] for verdict in verdicts}) == 1
    adapter = trained.folder / "adapter"
    assert json.loads((adapter / "adapter_config.json").read_text())["base_model_name_or_path"] == str(pupil)
    assert (trained.model, (trained.folder / "model").exists()) == (f"local:{adapter}", False)
    options = {"prompt": home / "prompt.yaml", "network": "off", "max_steps": 1, "max_reply_tokens": 16}
    events = []
    await sandloop.arun(
        QUESTION, model=trained.model, out=trained.folder.parent / "run", on_event=events.append, **options
    )
    assert [json.loads(event.arguments)["command"] for event in events if event.type == "call"] == [COMMAND]


def test_a_training_stops_at_its_budget_and_goes_on_under_a_higher_one(train, scripted):
    judge = scripted(lambda request: Say("CORRECT", prompt_tokens=100_000))
    options = {"judge": EXAMPLE_MODEL, "judge_base_url": judge.url}
    for _ in range(2):
        stopped = train([ROW | {"answer": "red"}], budget=0.001, **options)
        assert (stopped.unfinished, len(stopped.metrics), (stopped.folder / "model").is_dir()) == (1, 1, True)
    assert train([ROW | {"answer": "red"}], budget=1000, **options).unfinished == 0


def test_what_training_cannot_take_is_refused(train):
    wrong = {"lora: false": {"adapter": True, "config": {"lora": False}}, "did you mean seed": {"config": {"sed": 1}}}
    for message, options in {**wrong, "does not take tools": {"tools": [print]}}.items():
        with pytest.raises(UsageError, match=message):
            train([ROW | {"answer": "red"}], **options)


def test_trl_trains_on_the_exported_runs(lessons, newborn, command, tmp_path):
    done = command("export", lessons)
    (tmp_path / "chats.jsonl").write_text(done.stdout)
    table = datasets.Dataset.from_json(str(tmp_path / "chats.jsonl"), cache_dir=tmp_path / "cache")
    assert (sorted(chat["messages"][-1]["content"] for chat in table), done.stderr) == (
        ["blue"] * 2 + ["red"] * 2,
        "Exported 4 runs\n",
    )
    assert table[0]["messages"][2]["tool_calls"][0]["function"]["arguments"] == {"command": COMMAND}
    config = SFTConfig(tmp_path / "sft", max_steps=1, use_cpu=True, bf16=False, report_to="none", save_strategy="no")
    assert SFTTrainer(str(newborn), config, train_dataset=table).train().training_loss > 0
    for_openai = next(chats(lessons, "sandbox", 1, "openai", print))
    assert list(for_openai) == ["messages", "tools"]
    assert json.loads(for_openai["messages"][2]["tool_calls"][0]["function"]["arguments"]) == {"command": COMMAND}
