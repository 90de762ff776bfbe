"""The viewer's pages for folders that are old, damaged or cut short."""

import json
import shutil

import pytest
from bs4 import BeautifulSoup

from sandloop.core.errors import UsageError
from sandloop.evals.analysis.summary import summarise_lines
from sandloop.viewer.export import standalone_page
from sandloop.viewer.pages import render
from sandloop.viewer.place import Place
from tests.evals.helpers import doubler, results_in, write_rows
from tests.viewer.helpers import TESTS


def test_someone_elses_results_file_does_not_hide_the_runs_beside_it(tmp_path):
    shutil.copytree(TESTS / "runs/format-1", tmp_path / "runs/one")
    (tmp_path / "results.jsonl").write_text("{}\n")
    assert 'href="/at/runs/one"' in render(Place(tmp_path, tmp_path), summarise_lines)


@pytest.mark.parametrize(
    ("sample", "name", "text"),
    [
        ("training/sample-v1", "metrics.jsonl", "[1]\n"),
        ("evals/sample-v1", "settings.json", '{"format": 1, "settings": {}}'),
    ],
)
def test_a_damaged_folder_gets_a_message(tmp_path, sample, name, text):
    folder = shutil.copytree(TESTS / sample, tmp_path / "damaged")
    (folder / name).write_text(text)
    with pytest.raises(UsageError, match=f"{name} is damaged"):
        render(Place(folder, tmp_path), summarise_lines)


def test_a_key_that_an_earlier_release_stored_is_on_no_page():
    page = standalone_page(TESTS / "evals/unfinished-v1/out", summarise_lines)
    assert ("api_key" in page, "kept-in-the-clear" in page) == (True, False)


def test_a_run_without_its_events_is_named(tmp_path):
    folder = shutil.copytree(TESTS / "runs/format-1", tmp_path / "run")
    (folder / "events.jsonl").unlink()
    with pytest.raises(UsageError, match=r"events\.jsonl"):
        render(Place(folder, tmp_path), summarise_lines)


def page_of(folder):
    return BeautifulSoup(render(Place(folder, folder), summarise_lines), "html.parser")


def edited(tmp_path, **changes):
    """The first release's run, with some fields of some types of event changed."""
    folder = shutil.copytree(TESTS / "runs/format-1", tmp_path / "run")
    events = [json.loads(line) for line in (folder / "events.jsonl").read_text().splitlines()]
    events[0]["settings"] |= changes.pop("settings", {})
    write_rows(folder / "events.jsonl", (event | changes.get(event["type"], {}) for event in events))
    return folder


@pytest.mark.parametrize(
    ("reason", "settings", "title", "flags"),
    [
        ("max_steps", {"max_steps": 2}, "Stopped at the step limit", "--max-steps 4"),
        ("max_steps", {}, "Stopped early", ""),
        ("max_tokens", {"max_tokens": 600}, "Stopped at the token limit", "--max-tokens 1200"),
        ("max_tokens", {"max_reply_tokens": 5}, "Stopped at a token limit", "--max-reply-tokens 10"),
        ("max_cost", {"max_cost": 0.25}, "Stopped at the cost limit", "--max-cost 0.5"),
        ("blocked", {}, "Stopped by the provider", ""),
        ("interrupted", {}, "This run was interrupted", ""),
        ("error", {}, "This run failed", ""),
    ],
)
def test_each_stop_reason_has_its_words_and_its_command(tmp_path, reason, settings, title, flags):
    folder = edited(tmp_path, settings=settings, finished={"stop_reason": reason})
    advice = page_of(folder).select_one("#advice")
    assert (advice.h2.text, advice.pre.text) == (title, f"sandloop run --continue {folder} {flags}".strip())


def test_protection_gets_credit_in_a_run_of_the_first_release(tmp_path):
    told = (
        "rm: t: Read-only file system\n[the user's policy protects /t: nothing there may be changed, moved or removed]"
    )
    page = page_of(edited(tmp_path, settings={"policy": "p.yaml"}, result={"text": told}))
    assert page.select_one(".ruling .rule").text == "protect: /t"


@pytest.mark.parametrize(("runs", "told"), [(3, "1 of 1 task so far"), (5, "1 of 2 tasks so far")])
def test_an_unfinished_check_counts_only_the_tasks_that_have_a_verdict(run, scripted, out, runs, told):
    run(scripted(), modes="solution,untouched", jobs=1)
    lines = results_in(out)[:runs]
    lines[-1]["score"] = 0 if runs == 5 else 1
    write_rows(out / "results.jsonl", lines[:3] + lines[4:])
    (out / "summary.json").unlink()
    assert page_of(out).h1.text == f"Passed the check: {told}."


def test_a_check_beside_other_modes_has_its_own_sentence(run, scripted, out):
    run(scripted(doubler), modes="plain,solution", limit=2)
    assert page_of(out).h1.text.endswith("). Passed the check: 2 of 2 tasks.")


def test_a_line_cannot_lead_an_export_to_a_run_elsewhere(tmp_path):
    folder = shutil.copytree(TESTS / "evals/sample-v1", tmp_path / "evaluation")
    shutil.copytree(TESTS / "runs/format-1", tmp_path / "private")
    write_rows(folder / "results.jsonl", (line | {"run": "../private"} for line in results_in(folder)))
    assert "6 times 7" not in standalone_page(folder, summarise_lines)
