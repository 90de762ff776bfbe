import asyncio
import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

import sandloop
from sandloop.integrations.harbor.remote import Remote
from tests.scripted import bash, editor
from tests.tasks.harbor.helpers import passing_if, write_task

ROOT = Path(__file__).parents[2]
OURS = "sandloop.integrations.harbor"


@pytest.fixture
async def remote():
    """Over all that Harbor promises of an environment: a command that gives text, and an upload."""
    async with sandloop.open_sandbox(network="off") as box:

        async def execute(command, cwd=None, timeout_sec=None):
            done = await asyncio.shield(box.exec(["bash", "-c", command], cwd=cwd))  # Docker's goes on too.
            return SimpleNamespace(stdout=(done.stdout + done.stderr).decode(), stderr=None)

        async def upload_file(source, target):
            await box.write(target, Path(source).read_bytes())

        yield Remote(SimpleNamespace(exec=execute, upload_file=upload_file), "/testbed")


async def test_an_environment_gets_a_shell_that_remembers_and_returns_at_once(remote):
    await remote.run("cd output; export A='x y'; f() { echo \"$A\" >&2; }; sleep 60 &")
    assert await remote.run("pwd; f; cat; exit 124") == sandloop.Completed("/testbed/output\nx y\n", 124, False)
    assert await remote.run("echo so far; sleep 60", timeout=0.3) == sandloop.Completed("so far\n", 124, True)


async def test_any_bytes_pass_through_an_environment(remote):
    for data in (b"", bytes(range(256)), os.urandom(200_000)):
        await remote.write("new folder/it's", data)
        assert await remote.read("/testbed/new folder/it's") == data
    done = await remote.exec(["sh", "-c", "cat; echo $A >&2; exit 3"], stdin=b"\xff", env={"A": "b"})
    assert done == sandloop.Executed(b"\xff", b"b\n", 3, False)
    for path, kind in {"nothing": FileNotFoundError, "input": IsADirectoryError}.items():
        with pytest.raises(kind):
            await remote.read(path)


async def test_cancelling_ends_the_command_in_the_environment(remote):
    running = asyncio.create_task(remote.run("touch began; sleep 61"))
    while (await remote.exec(["ls", "began"])).exit_code:
        pass
    running.cancel()
    await asyncio.wait([running])
    assert not (await remote.exec(["sh", "-c", "while pgrep -x sleep; do :; done"], timeout=20)).timed_out


@pytest.fixture(scope="module")
def harbor():
    """Harbor's own command. It needs Python 3.12, so it has an environment of its own."""
    subprocess.run([ROOT / "scripts/setup-harbor"], check=True)

    def run(tasks, *arguments):
        jobs = tasks.parent / "jobs"
        command = [ROOT / ".tools/harbor/bin/harbor", "run", "-p", tasks, "-o", jobs, "-y", "-e", f"{OURS}:Environment"]
        quiet = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        done = subprocess.run(
            [*command, "--ek", "base_image=base=host", *arguments],
            env=os.environ | quiet,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        results = {path.parent: json.loads(path.read_text()) for path in jobs.glob("*/*/result.json")}
        return {result["task_name"]: (folder, result) for folder, result in results.items()}

    return run


def reward_of(result):
    assert result["verifier_result"], result["exception_info"]
    return result["verifier_result"]["rewards"]["reward"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_harbor_runs_its_oracle_in_our_environment(harbor, tmp_path):
    write_task(tmp_path / "tasks/sound")
    write_task(tmp_path / "tasks/unsolved", {"solution/solve.sh": "true"})
    offline = "environment.network_mode = 'no-network'\nenvironment.env = {A = 'b'}\nverifier.user = 'nobody'"
    test = passing_if("[[ $A == b && $(id -un) == nobody ]] && curl -s http://example.invalid | grep 'in this task'")
    write_task(tmp_path / "tasks/offline", {"task.toml": offline, "tests/test.sh": test})
    trials = harbor(tmp_path / "tasks", "-a", "oracle")
    assert {name: reward_of(result) for name, (_, result) in trials.items()} == {
        "sound": 1,
        "unsolved": 0,
        "offline": 1,
    }
    assert (trials["sound"][0] / "verifier/test-stdout.txt").read_text() == "Looking.\n"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_harbor_runs_our_agent_and_counts_its_tokens_even_after_a_timeout(harbor, scripted, tmp_path):
    write_task(tmp_path / "tasks/quick")
    write_task(tmp_path / "tasks/late", {"task.toml": "agent.timeout_sec = 10", "instruction.md": "Take your time."})

    def model(request):
        if request["messages"][-1]["role"] == "user":
            return editor("create", "greeting.txt", file_text="hello")
        return bash("sleep 100") if "Take your time" in str(request) else "Done."

    options = ["-a", f"{OURS}:Agent", "-m", "openai/scripted", "--base-url", (server := scripted(model)).url]
    trials = harbor(tmp_path / "tasks", *options, "--ak", "seed=5", "--ae", "OPENAI_API_KEY=of-the-agent")
    assert (server.requests[0]["seed"], server.headers[0]["authorization"]) == (5, "Bearer of-the-agent")
    assert trials["late"][1]["exception_info"]["exception_type"] == "AgentTimeoutError"
    for folder, result in trials.values():
        assert (reward_of(result), result["agent_result"]["n_input_tokens"] > 0) == (1, True)
        assert json.loads((folder / "agent/trajectory.json").read_text())["agent"]["name"] == "sandloop"
        assert (folder / "sandloop/result.json").is_file()
