import json

from sandloop.evals.analysis.summary import summarise
from tests.evals.helpers import doubler, results_in
from tests.scripted import failure

LENIENT = "def near(answer, truth, slack):\n    return abs(int(answer.split('{')[1][:-2]) - int(truth)) <= slack\n"


def test_a_folder_is_scored_anew_with_its_columns_into_a_copy_that_goes_on(run, scripted, command, out, tmp_path):
    rows = [{"question": f"Double {n}.", "answer": 2 * n, "slack": n // 2} for n in range(4)]
    run(server := scripted(doubler), rows, modes="plain", by="slack")
    before = (out / "results.jsonl").read_bytes()
    (tmp_path / "mine.py").write_text(LENIENT)
    done = command("score", out, "--scorer", "mine.py:near", "-o", "anew")
    assert sorted((line["id"], line["score"]) for line in map(json.loads, done.stdout.splitlines())) == [
        ("1", 1),
        ("2", 0),
        ("3", 1),
        ("4", 1),
    ]
    anew = summarise(tmp_path / "anew")
    assert (anew.settings["scorer"], anew.modes["plain"].score, anew.groups["1"].modes["plain"].score) == (
        "mine.py:near",
        0.75,
        1,
    )
    assert (out / "results.jsonl").read_bytes() == before
    assert all((anew.folder / line["run"] / "result.json").is_file() for line in results_in(anew.folder))
    resumed = run(server, rows, modes="plain", scorer=f"{tmp_path}/mine.py:near", out=anew.folder, repeats=2)
    assert (resumed.modes["plain"].score, len(server.requests)) == (0.75, 8)


def test_a_copy_keeps_what_verifiers_gave_and_stays_unfinished(run, scripted, command, out, tmp_path):
    rows = [{"question": "Go.", "verify_command": "true"}, *({"question": f"{n}?", "answer": "7"} for n in range(3))]
    run(scripted("7.0", "7.0", failure(401, "wrong key")), rows, modes="plain", jobs=1)
    done = command("score", out, "--scorer", "exact", "-o", "anew")
    assert [json.loads(line)["score"] for line in done.stdout.splitlines()] == [1, 0, None]
    assert "Not finished: anew, by 1 run." in command("compare", "anew", "--table", "csv").stderr


def test_what_a_verifier_has_graded_is_refused_by_name(run, scripted, command, out):
    run(scripted("Done."), [{"question": "Go.", "verify_command": "true"}], modes="plain")
    done = command("score", out)
    assert (done.returncode, "scored by verifier, which needs the sandbox" in done.stderr) == (2, True)
