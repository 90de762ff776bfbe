"""The viewer's pages for folders that are not as sandloop leaves them."""

import shutil
from pathlib import Path

import pytest

from sandloop.core.errors import UsageError
from sandloop.evals.analysis.summary import summarise_lines
from sandloop.viewer.pages import Place, render

TESTS = Path(__file__).parents[1]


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
    page = render(Place(TESTS / "evals/unfinished-v1/out"), summarise_lines)
    assert ("api_key" in page, "kept-in-the-clear" in page) == (True, False)


def test_a_run_without_its_events_is_named(tmp_path):
    folder = shutil.copytree(TESTS / "runs/format-1", tmp_path / "run")
    (folder / "events.jsonl").unlink()
    with pytest.raises(UsageError, match=r"events\.jsonl"):
        render(Place(folder, tmp_path), summarise_lines)
