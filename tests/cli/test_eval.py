import json
import signal
import subprocess
import sys
import threading

import pytest

from tests.evals.helpers import doubler, doubling, number_in, results_in, scores_in, write_rows
from tests.scripted import failure


def test_a_csv_file_gives_a_table_and_a_finding(scripted, command, tmp_path):
    (tmp_path / "sums.csv").write_text("Question;Answer\nDouble 1.;2\nDouble 2.;4\n")
    done = command("eval", "sums.csv", *scripted(doubler).flags, "--network", "off")
    assert done.returncode == 0, done.stderr
    assert next(line for line in done.stdout.splitlines() if "Score" in line).split() == ["Score", "100.0%", "50.0%"]
    assert "within noise" in done.stdout
    assert "Scoring with math" in done.stderr
    assert len(list(tmp_path.glob("runs/*/report.html"))) == 1


def test_a_wrong_row_exits_2_before_any_request(scripted, command, tmp_path):
    (tmp_path / "sums.csv").write_text("question,answer\nDouble 1.,2\nDouble 2.,\n")
    server = scripted(doubler)
    done = command("eval", "sums.csv", *server.flags)
    assert (done.returncode, done.stdout, server.requests) == (2, "", [])
    assert done.stderr.startswith("error: sums.csv, line 3 has no ground truth")


def test_a_failed_row_exits_3_and_cannot_drive_the_terminal(scripted, command, tmp_path):
    data = write_rows(tmp_path / "a.jsonl", [{"id": "\x1b[2J[red]", "question": "Q", "answer": "x"}])
    done = command("eval", data, *scripted(failure(401, "bad key")).flags, "--modes", "plain", "--json")
    assert (done.returncode, json.loads(done.stdout)["modes"]["plain"]["errors"]) == (3, 1)
    assert "Row [red] failed" in done.stderr


@pytest.mark.parametrize(("blow", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_an_evaluation_resumes_after_a_kill(scripted, command, tmp_path, blow, status):
    data, out = doubling(tmp_path / "data.jsonl", 4), tmp_path / "out"
    midway, over = threading.Event(), threading.Event()

    def stalls(request):
        if number_in(request) == 2:
            midway.set()
            over.wait(200)
        return doubler(request)

    options = [data, "--network", "off", "-j", "1", "-o", out]
    process = subprocess.Popen(
        [sys.executable, "-m", "sandloop", "eval", *scripted(stalls).flags, *options],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert midway.wait(200)
    process.send_signal(blow)
    assert process.wait() == status
    over.set()
    assert len(results_in(out)) == 4
    if blow == signal.SIGINT:
        assert json.loads((out / "summary.json").read_text())["unfinished"] == 4
    server = scripted(doubler)
    assert command("eval", *server.flags, *options).returncode == 0
    assert {number_in(request) for request in server.requests} == {2, 3}
    assert [line[3] for line in scores_in(out)] == [1, 1, 0, 1, 1, 1, 0, 1]
