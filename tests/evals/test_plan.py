import json

import pyarrow
import pyarrow.parquet
import pytest

from tests.evals.helpers import results_in, write_rows
from tests.scripted import Say, bash


def by_mode(server):
    """The first request of each mode."""
    return {"sandbox" if request.get("tools") else "plain": request for request in reversed(server.requests)}


def test_the_sandboxs_prompt_names_a_rows_files_and_shows_none_of_their_text(scripted, run, tmp_path):
    row = {"question": "Who?", "answer": "Ada", "context": "Ada did.", "input_files": {"notes.txt": "Ada again."}}
    server = scripted(lambda request: "Answer: nobody")
    run(server, write_rows(tmp_path / "a.jsonl", [row]))
    sandbox, plain = (by_mode(server)[mode]["messages"][-1]["content"] for mode in ("sandbox", "plain"))
    assert ("Ada" in sandbox, "document.txt" in sandbox, "notes.txt" in sandbox) == (False, True, True)
    assert "Ada did." in plain


@pytest.mark.parametrize("prompt", [None, {"system_prompt": "Be brief."}, {"system_prompt": "Work in {working_dir}."}])
def test_both_modes_are_asked_in_the_same_words(scripted, run, prompt):
    server = scripted(lambda request: "0")
    run(server, limit=1, prompt=prompt)
    sandbox, plain = (by_mode(server)[mode]["messages"] for mode in ("sandbox", "plain"))
    assert sandbox[-1] == plain[-1]
    assert not any(words in sandbox[0]["content"] + plain[0]["content"] for words in ("alone", "final answer"))


def test_a_cut_off_reply_is_continued_in_both_modes_and_the_report_says_what_differs(scripted, run, out):
    summary = run(scripted(lambda request: "0" if request["messages"][2:] else Say("So", finish="length")), limit=1)
    assert [(mode.score, mode.steps) for mode in summary.modes.values()] == [(1, 2), (1, 2)]
    differences = (out / "report.html").read_text().partition("What differs between the modes")[2]
    assert "You have a Linux computer" in differences and "Work through the task" in differences


def test_options_are_shown_in_both_modes_and_a_letter_scores(scripted, run, tmp_path):
    data = write_rows(tmp_path / "a.jsonl", [{"question": "Red?", "choices": ["Sky", "Rose"], "answer": 1}])
    server = scripted(lambda request: "B")
    assert [mode.score for mode in run(server, data).modes.values()] == [1, 1]
    assert all("Red?\n\nA. Sky\nB. Rose" in request["messages"][-1]["content"] for request in server.requests)


def test_a_scorer_of_ones_own_gets_the_options_and_the_truth_as_they_were(scripted, run, tmp_path):
    data = write_rows(tmp_path / "a.jsonl", [{"question": "Red?", "choices": ["Sky", "Rose"], "answer": 1}])
    summary = run(
        scripted("Rose"), data, modes="plain", scorer=lambda answer, truth, choices: choices[int(truth)] == answer
    )
    assert summary.modes["plain"].score == 1


def test_a_judge_sees_the_options_and_the_right_one(scripted, run, tmp_path):
    data = write_rows(tmp_path / "a.jsonl", [{"question": "Red?", "choices": ["Sky", "Rose"], "answer": 1}])
    judge = scripted("CORRECT")
    run(scripted("B"), data, modes="plain", judge="openai:judge", judge_base_url=judge.url)
    assert json.loads(judge.told()) == {"question": "Red?\n\nA. Sky\nB. Rose", "reference": "B. Rose", "candidate": "B"}


@pytest.mark.parametrize("content", [b"\x89\x00\xff", {"bytes": b"\x89\x00\xff", "path": "a.png"}])
def test_bytes_reach_the_sandbox_as_they_are(scripted, run, tmp_path, out, content):
    table = pyarrow.Table.from_pylist([{"question": b"Hex?", "answer": b"8900ff", "input_files": {"a.png": content}}])
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    server = scripted(bash("od -An -tx1 input/a.png | tr -d ' '"), lambda request: request["messages"][-1]["content"])
    run(server, tmp_path / "a.parquet", modes="sandbox", scorer="exact")
    assert [(line["answer"], line["score"]) for line in results_in(out)] == [("8900ff", 1)]
