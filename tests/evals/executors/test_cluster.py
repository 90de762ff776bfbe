import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import psutil
import pytest

from sandloop.core.settings import EXAMPLE_MODEL
from sandloop.evals.executors.cluster import private_head
from tests.evals.helpers import doubler, doubling, number_in, results_in, scores_in
from tests.sandbox.conftest import shell_layer, small_image
from tests.scripted import Say, bash
from tests.tasks.harbor.helpers import write_task

__all__ = ["shell_layer", "small_image"]

# One switch of Ray's both admits a second node and moves nodes off loopback. Only `ray start` may see it on.
RAY = """
from types import SimpleNamespace
from ray.scripts import scripts
scripts.ray_constants = SimpleNamespace(**{**vars(scripts.ray_constants), "ENABLE_RAY_CLUSTER": True})
scripts.main()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def kill(node):
    """As a power cut would: the node's processes all at once, with no word to the others."""
    with suppress(psutil.NoSuchProcess):
        for process in [psutil.Process(node.pid), *psutil.Process(node.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
    with suppress(ProcessLookupError):
        os.killpg(node.pid, signal.SIGKILL)  # Those that a failed start has left without a parent.
    node.wait()


@pytest.fixture
def two_nodes():
    with ExitStack() as stack:
        variables = stack.enter_context(private_head())
        variables["RAY_TMPDIR"] = variables["HOME"]
        address = f"127.0.0.1:{free_port()}"

        def start(name, *arguments):
            command = [sys.executable, "-c", RAY, "start", "--block", "--num-cpus=1", *arguments]
            command += ["--node-ip-address=127.0.0.1", "--object-store-memory=100000000", "--disable-usage-stats"]
            environment = {**os.environ, **variables, "NODE": name, "PYTHONUNBUFFERED": "1"}
            node = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True)
            stack.enter_context(node.stdout)
            stack.callback(kill, node)
            assert any("runtime started" in line for line in node.stdout)
            return node

        start("head", "--head", f"--port={address.partition(':')[2]}", "--include-dashboard=false")
        second = start("second", f"--address={address}", "--min-worker-port=20000", "--max-worker-port=20999")
        yield address, second, {name: value for name, value in variables.items() if name != "HOME"}


@pytest.mark.slow
def test_killing_one_of_two_nodes_loses_no_row_and_doubles_none(scripted, command, two_nodes, tmp_path, out):
    address, second, variables = two_nodes
    under_way, killed, started = threading.Barrier(4), threading.Event(), []

    def model(request):
        if request["messages"][-1]["role"] == "user":
            started.append(number_in(request))
        elif number_in(request) >= 8 and not killed.is_set():  # Hold four runs, two on each node, in mid-course.
            if under_way.wait(200) == 0:
                kill(second)
                killed.set()
            killed.wait(200)
        return doubler(request)

    data = doubling(tmp_path / "data.jsonl", 24)
    options = ["--modes", "sandbox", "--network", "off", "-j", 4, "-o", out, "--ray", address]
    done = command("eval", data, *scripted(model).flags, *options, env=variables)
    assert done.returncode == 0, done.stderr
    assert "Lost the Ray node" in done.stderr
    assert scores_in(out) == sorted((f"q{n}", "sandbox", 0, 1) for n in range(24))
    assert all((out / line["run"] / "result.json").is_file() for line in results_in(out))
    assert 24 < len(started) <= 28  # Only runs that were under way started twice.


def test_ray_needs_no_shared_disk_and_grades_where_the_sandbox_is(scripted, command, data, tmp_path):
    (tmp_path / "factor.txt").write_text("2")
    grading = "def kept(episode):\n    return episode.box.read('/opt/n').decode().strip() == episode.task.ground_truth"
    (tmp_path / "grade.py").write_text(grading)

    def model(request):
        for name in ("factor.txt", "grade.py"):
            (tmp_path / name).unlink(missing_ok=True)  # The nodes must have a copy of their own.
        if request["messages"][-1]["role"] == "tool":
            return "Done."
        factor = "3" if number_in(request) == 1 else "$(cat input/factor.txt)"
        return bash(f"echo $(({number_in(request)} * {factor} * ONE)) | tee /opt/n output/n.txt")

    options = [*scripted(model).flags, "--network", "off", "-i", "factor.txt", "--env", "ONE", "--modes", "sandbox"]
    done = command("eval", data, *options, "--scorer", "grade.py:kept", "-o", "out", "--ray", "local", env={"ONE": "1"})
    assert done.returncode == 0, done.stderr
    assert scores_in(tmp_path / "out") == [(f"q{n}", "sandbox", 0, n != 1) for n in range(4)]
    assert (tmp_path / "out/runs/q3.sandbox.0/files/n.txt").read_text() == "6\n"


@pytest.mark.slow
def test_harbor_tasks_travel_to_the_nodes_and_the_budget_holds_there(scripted, command, small_image, tmp_path):
    for name in "abcdef":
        folder = write_task(
            tmp_path / "tasks" / name, {"environment/Dockerfile": "FROM base\nCOPY . /greetings\nWORKDIR /greetings"}
        )
        (folder / "instruction.md").write_text(f"Greet {name}.")
        (folder / "environment/link").symlink_to("/greetings/greeting.txt")

    def model(request):
        if request["messages"][-1]["role"] == "tool":
            return Say("Done.", prompt_tokens=100_000)
        return bash("echo hello >link")

    options = [
        "-m",
        EXAMPLE_MODEL,
        "--base-url",
        scripted(model).url,
        "--base-image",
        f"base={small_image}",
        "-o",
        "out",
    ]
    done = command("eval", "tasks", *options, "--ray", "local", "-j", 1, "--budget", 0.02)
    assert (done.returncode, scores_in(tmp_path / "out")) == (1, [("a", "sandbox", 0, 1)]), done.stderr
    done = command("eval", "tasks", *options, "--ray", "local")
    assert (done.returncode, scores_in(tmp_path / "out")) == (0, [(name, "sandbox", 0, 1) for name in "abcdef"])
    assert (tmp_path / "out/runs/f.sandbox.0/verifier.txt").read_text() == "Looking.\n"


def test_an_address_where_nothing_listens_is_refused_at_once(scripted, command, data):
    done = command("eval", data, *scripted().flags, "--ray", f"127.0.0.1:{free_port()}")
    assert (done.returncode, "cannot join Ray at" in done.stderr) == (2, True)
