import json

from sandloop.evals.analysis.summary import summarise
from tests.evals.helpers import doubler, results_in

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


def test_what_a_verifier_has_graded_is_refused_by_name(run, scripted, command, out):
    run(scripted("Done."), [{"question": "Go.", "verify_command": "true"}], modes="plain")
    done = command("score", out)
    assert (done.returncode, "scored by verifier, which needs the sandbox" in done.stderr) == (2, True)
