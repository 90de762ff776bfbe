import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import sandloop
from sandloop.core.editions import EDITION
from sandloop.core.errors import UsageError
from sandloop.core.events import Notice
from sandloop.store.training import last_checkpoint, read_metrics, read_settings, read_spent
from sandloop.store.verdict import read_verdict
from sandloop.training.resuming import take_folder
from sandloop.training.runner import run_training
from tests.installing import released
from tests.training.door import NOTE, QUESTION, write_config

SAMPLE = Path(__file__).parent / "sample-v1"


def test_a_folder_of_format_1_opens():
    assert (read_settings(SAMPLE)["mode"], read_settings(SAMPLE)["steps"]) == ("sandbox", 3)
    assert [line["step"] for line in read_metrics(SAMPLE)] == [1, 2, 3]
    assert all({"reward", "turns"} <= line.keys() for line in read_metrics(SAMPLE))
    assert (read_spent(SAMPLE), read_spent(SAMPLE.with_name("spent-v1"))) == (0, 0.25)


def test_a_training_fills_its_folder(planned):
    folder = run_training(planned(steps=2)).folder
    answers = [json.loads(result.read_text())["answer"] for result in (folder / "runs").glob("*/result.json")]
    assert len(answers) == 8  # The last step's.
    assert [line["step"] for line in read_metrics(folder)] == [1, 2]
    assert read_metrics(folder)[-1]["reward"] == answers.count("red") / 8
    assert (folder / "reward.png").read_bytes().startswith(b"\x89PNG")
    assert sum(read_verdict(run).score for run in (folder / "runs").iterdir()) == answers.count("red")


def test_why_episodes_failed_is_kept_and_so_is_the_command(planned, tmp_path):
    (tmp_path / "checks.py").write_text("def score(answer, ground_truth):\n    raise ValueError('it is down')\n")
    folder = run_training(planned(scorer=f"{tmp_path}/checks.py:score")).folder
    (line,) = read_metrics(folder)
    assert (line["reward"], "it is down" in line["errors"][0]) == (None, True)
    arguments = read_settings(folder)["command"]["arguments"]
    assert {"--config", "--prompt", "--scorer", "--steps"} <= set(arguments)
    assert {"--extra-body", "--prune-at", "--temperature"}.isdisjoint(arguments)


def test_rewards_that_never_differ_bring_a_warning(planned):
    events = []
    run_training(planned(scorer=lambda answer, truth: 0.0), events.append)
    warnings = [event.text for event in events if isinstance(event, Notice) and "rewards differed" in event.text]
    assert "--warm-start" in warnings[0]
    assert "nothing was learnt" in warnings[1]


def test_a_resumed_training_ends_as_an_unbroken_one_does(planned, tmp_path):
    config = {"learning_rate": 3e-4, "save_steps": 1, "save_total_limit": 5}
    whole = run_training(planned(config, steps=3, out=tmp_path / "whole"))
    broken = shutil.copytree(whole.folder, tmp_path / "broken")
    shutil.rmtree(broken / "model")
    shutil.rmtree(broken / "checkpoints/checkpoint-3")
    (broken / "checkpoints/checkpoint-2/trainer_state.json").write_text('{"global_st')
    with (broken / "metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "rew')

    started = []
    resumed = run_training(planned(config, steps=3, out=broken), watch=lambda step, line: started.append(step))

    assert started == [1, 2, 3]
    assert [line["reward"] for line in read_metrics(broken)] == [line["reward"] for line in read_metrics(whole.folder)]
    ours, theirs = (
        load_file(resumed.folder / "model/model.safetensors"),
        load_file(whole.folder / "model/model.safetensors"),
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_a_training_goes_on_with_the_wording_that_it_began_with_and_damage_is_named(planned):
    folder = run_training(planned()).folder
    saved = json.loads((folder / "training.json").read_text())
    assert planned().run.edition == saved["settings"].pop("edition") == EDITION
    (folder / "training.json").write_text(json.dumps(saved))
    plan, checkpoint = planned(steps=2), last_checkpoint(folder)[1]
    assert plan.run.edition == 1
    weights = next(checkpoint.glob("*.safetensors"))
    for path in (folder / "training.json", folder / "metrics.jsonl", checkpoint / "optimizer.pt", weights):
        whole = path.read_bytes()
        for damage in (lambda path: path.write_bytes(b"{\n"), Path.unlink):
            damage(path)
            with pytest.raises(UsageError, match=rf"{path.name.removeprefix('adapter_')} is (damaged|missing)"):
                run_training(plan)
        path.write_bytes(whole)
    run_training(plan)
    assert [line["step"] for line in read_metrics(folder)] == [1, 2]


def test_a_folder_that_holds_something_else_is_left_alone(planned, tmp_path):
    run_training(planned(steps=2))
    with pytest.raises(UsageError, match=r"changed: learning_rate \(was 1e-06, is 0.5\)"):
        run_training(planned({"learning_rate": 0.5}, steps=3))
    with pytest.raises(UsageError, match="trained for 2 steps; raise --steps"):
        run_training(planned(steps=1))
    with pytest.raises(UsageError, match="not empty and holds no training"):
        run_training(planned(out=tmp_path))
    with take_folder(tmp_path / "out", planned(steps=2).record()), pytest.raises(UsageError, match="is running in"):
        run_training(planned(steps=2))
    assert len(read_metrics(tmp_path / "out")) == 2


@pytest.mark.parametrize("config", [{"report_to": "nowhere"}, {"lora": {"target_modules": ["nowhere"]}}])
def test_what_the_trainer_refuses_is_named_and_the_folder_can_be_used_again(planned, config):
    with pytest.raises(UsageError, match=r"the trainer cannot start: .*nowhere"):
        run_training(planned(config))
    assert run_training(planned()).folder.joinpath("model").is_dir()


@pytest.fixture
def arguments(home, pupil, tmp_path):
    config = write_config(tmp_path, save_steps=2)
    given = [home / "rows.jsonl", "-m", f"local:{pupil}", "-o", tmp_path / "out", "--config", config]
    return ["train", *map(str, given), "--prompt", str(home / "prompt.yaml"), "--max-reply-tokens", "16"]


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGKILL, -9), pytest.param(signal.SIGTERM, 130, marks=pytest.mark.slow)]
)
def test_a_killed_training_resumes_and_its_model_runs(arguments, command, home, tmp_path, stop, status):
    """The one that is killed outright is the first release's."""
    out, env = tmp_path / "out", {"OMP_NUM_THREADS": "1"}
    python = released(tmp_path) if stop == signal.SIGKILL else sys.executable
    with subprocess.Popen([python, "-E", "-m", "sandloop", *arguments], env=os.environ | env) as first:
        while len(read_metrics(out)) < 3 and first.poll() is None:
            time.sleep(0.02)
        first.send_signal(stop)
    assert first.returncode == status
    saved = last_checkpoint(out)[0]
    kept = read_metrics(out)[:saved]

    second = command(*arguments, "--steps", saved + 2, env=env)

    assert (second.returncode, second.stdout) == (0, f"local:{out / 'model'}\n")
    assert f"from the checkpoint of step {saved}" in second.stderr
    assert [line["step"] for line in read_metrics(out)] == list(range(1, saved + 3))
    assert read_metrics(out)[:saved] == kept
    (tmp_path / "note.txt").write_text(NOTE)
    assert read_settings(out)["edition"] == (1 if stop == signal.SIGKILL else EDITION)
    options = {
        "inputs": [tmp_path / "note.txt"],
        "prompt": home / "prompt.yaml",
        "max_reply_tokens": 16,
        "max_steps": 3,
    }
    assert sandloop.run(QUESTION, model=second.stdout.strip(), out=tmp_path / "r", **options).answer in ("red", "blue")


@pytest.mark.slow
def test_two_processes_train_under_accelerate(arguments, lessons, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["launch", "--multi_gpu", "--num_processes", "2", "--main_process_port", str(port), "-m", "sandloop"]
    done = subprocess.run(
        [
            Path(sys.executable).with_name("accelerate"),
            *launch,
            *arguments,
            "--warm-start",
            lessons,
            "--steps",
            "3",
            "--json",
        ],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["step"] == 3
    out = tmp_path / "out"
    assert sorted(run.name[:3] for run in (out / "runs").iterdir()) == ["3-0"] * 4 + ["3-1"] * 4
    assert [line["step"] for line in read_metrics(out)] == [1, 2, 3]
    assert any(line["grad_norm"] for line in read_metrics(out))
    assert (out / "model/model.safetensors").read_bytes() != (out / "warm-start/model.safetensors").read_bytes()
