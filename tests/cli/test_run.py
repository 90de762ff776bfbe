import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.scripted import bash, failure


def start(folder, *arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-m", "sandloop", *arguments], cwd=folder, text=True, **pipes)


def wait_for_line(process, wanted):
    assert any(line.strip() == wanted for line in process.stderr)


def test_standard_output_carries_the_answer_and_nothing_else(command, scripted):
    server = scripted(bash("echo $((6 * 7)) | tee output/n.txt", "Let me see."), "It is 42.")
    done = command("run", *server.flags, "-o", "out", stdin="Multiply.\n")
    assert (done.returncode, done.stdout, server.told(0)) == (0, "It is 42.\n", "Multiply.")
    assert "Let me see.\n$ echo $((6 * 7)) | tee output/n.txt\n  42\n" in done.stderr
    assert all(fact in done.stderr for fact in ("Done: 2 steps", "tokens in", "cost", "out/files/n.txt"))


def test_a_limit_exits_with_1_and_json_is_the_result(command, scripted, tmp_path):
    done = command("run", "Go.", *scripted(bash("true")).flags, "--max-steps", 1, "--json", "-o", "out")
    stored = json.loads((tmp_path / "out/result.json").read_text())
    assert (done.returncode, stored["stop_reason"]) == (1, "max_steps")
    assert json.loads(done.stdout) == {**stored, "folder": "out"}


def test_escape_codes_do_not_reach_the_terminal(command, scripted):
    evil = "\x1b]0;title\x07\x1b[2J\x1bc\x9b1m[red]seen"
    server = scripted(bash(f"echo '{evil}'; touch 'output/{evil}'", evil), evil)
    done = command("run", "Go.", *server.flags)
    assert done.stdout == "\\x1bc\\x9b1m[red]seen\n"
    assert done.stderr.count("[red]seen") >= 4
    assert not {"\x1b", "\x07", "\x9b"} & set(done.stderr)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Go.", "-i", "nowhere.csv"], "nowhere.csv"),
        (["Go.", "-m", "gpt-5"], "unknown model 'gpt-5'"),
        (["  "], "the task is empty"),
        (["Go.", "--memory", "lots"], "--memory lots is not a size"),
        (["Go.", "--continue", "."], "not a run folder"),
    ],
)
def test_wrong_use_gets_one_line_and_leaves_nothing(command, scripted, tmp_path, arguments, cause):
    done = command("run", *scripted().flags, *arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert cause in done.stderr
    assert list(tmp_path.iterdir()) == []


def assert_failed(done, folder, cause):
    assert (done.returncode, done.stdout, done.stderr.count("error:")) == (3, "", 1)
    assert cause in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert cause in json.loads((folder / "out/result.json").read_text())["error"]


@pytest.mark.parametrize(("status", "cause"), [(401, "check OPENAI_API_KEY"), (404, "has no model")])
def test_a_wrong_key_or_model_exits_with_3(command, scripted, tmp_path, status, cause):
    assert_failed(command("run", "Go.", "-o", "out", *scripted(failure(status, "no")).flags), tmp_path, cause)


def test_a_dead_server_exits_with_3(command, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        done = command("run", "Go.", "-o", "out", "-m", "openai:x", env={"SANDLOOP_BASE_URL": url})
    assert_failed(done, tmp_path, f"cannot connect to {url}")


def test_with_no_sandbox_nothing_is_asked_and_doctor_names_the_cure(command, scripted, tmp_path):
    server = scripted(bash("true"))
    bare = {"PATH": os.devnull, "SANDLOOP_CACHE_DIR": str(tmp_path / "cache")}
    assert_failed(command("run", "Go.", "-o", "out", *server.flags, env=bare), tmp_path, "bubblewrap")
    assert server.requests == []
    doctor = command("doctor", *server.flags, env=bare)
    assert doctor.returncode == 3
    assert "bubblewrap" in doctor.stdout


def test_doctor_is_content_with_a_sandbox_and_a_model(command, scripted):
    done = command("doctor", "--json", *scripted().flags)
    assert (done.returncode, json.loads(done.stdout)["ready"]) == (0, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_and_keeps_its_folder(scripted, tmp_path, number):
    server = scripted(bash("touch output/a; echo started; sleep 999"))
    with start(tmp_path, "run", "Go.", "-o", "out", *server.flags) as process:
        wait_for_line(process, "started")
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    stored = json.loads((tmp_path / "out/result.json").read_text())
    assert (process.returncode, stored["stop_reason"], stored["files"]) == (130, "interrupted", ["a"])


def test_in_chat_ctrl_c_ends_the_turn_and_the_conversation_goes_on(scripted, tmp_path):
    server = scripted(
        bash("A=kept; echo first > output/answer.txt"),
        "Written.",
        bash("echo started; sleep 999"),
        bash("echo $A"),
        lambda body: body["messages"][-1]["content"],
    )
    with start(tmp_path, "chat", *server.flags) as process:
        print("One.\nTwo.", file=process.stdin, flush=True)
        wait_for_line(process, "started")
        process.send_signal(signal.SIGINT)
        answers, _ = process.communicate("Three.\n")
    assert (process.returncode, answers) == (0, "first\nkept\n")


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sandloop", "--help"], capture_output=True, text=True
    )
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "doctor" in done.stdout
    assert not loaded & {"pydantic", "rich", "torch", "asyncio", "yaml"}


def test_a_signal_ends_a_chat_that_waits_for_a_piped_line(scripted, tmp_path):
    with start(tmp_path, "chat", "--mode", "plain", *scripted("Hello.").flags) as process:
        print("Hi.", file=process.stdin, flush=True)
        assert any(line.startswith("Done") for line in process.stderr)
        process.terminate()
        assert process.wait(timeout=120) == 130


def test_a_run_goes_on_when_nobody_reads_its_progress(scripted, tmp_path):
    with start(tmp_path, "run", "Go.", *scripted(bash("echo working"), "42").flags) as process:
        process.stderr.close()
        assert (process.stdout.read(), process.wait()) == ("42\n", 0)
