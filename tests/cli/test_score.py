import json

from tests.evals.helpers import write_rows


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_each_row_gets_a_line_and_an_empty_answer_is_wrong(command, tmp_path):
    (tmp_path / "a.csv").write_text("Answer,Ground truth\nA: 7,7\n,7\n2/4,0.5\n")
    done = command("score", "a.csv")
    assert (done.returncode, lines(done)) == (
        0,
        [{"id": "1", "score": 1}, {"id": "2", "score": 0}, {"id": "3", "score": 1}],
    )
    assert "Mean 66.7% over 3 rows" in done.stderr


def test_a_failed_run_or_an_unreadable_verdict_is_no_zero(scripted, command, tmp_path):
    rows = [{"id": 1, "answer": answer, "ground_truth": "4"} for answer in ("five", "hmm", "")]
    write_rows(tmp_path / "a.jsonl", [*rows[:2], {**rows[2], "stop_reason": "error"}])
    judge = scripted(lambda request: "INCORRECT. The correct answer is 4" if "five" in json.dumps(request) else "Well.")
    done = command("score", "a.jsonl", "--scorer", "judge", "--judge", "openai:j", "--judge-base-url", judge.url)
    assert (done.returncode, [line["score"] for line in lines(done)]) == (3, [0, None, None])


def test_a_wrong_row_stops_it_before_any_line(command, tmp_path):
    write_rows(tmp_path / "a.jsonl", [{"answer": "A", "ground_truth": "A"}, {"reply": "A", "ground_truth": "A"}])
    done = command("score", "a.jsonl", "--scorer", "choice")
    assert (done.returncode, done.stdout, "line 2 has no answer" in done.stderr) == (2, "", True)
