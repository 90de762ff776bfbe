import json
import shutil
from pathlib import Path

import pytest

from sandloop.core.errors import UsageError
from sandloop.evals.compare import compare
from sandloop.evals.folder import open_journal, read_settings
from sandloop.evals.summary import summarise
from tests.evals.helpers import doubler, doubling, number_in, results_in, scores_in
from tests.scripted import failure

SAMPLE = Path(__file__).with_name("sample-v1")


def test_resuming_pays_only_for_failed_and_missing_runs(scripted, run, out):
    run(scripted(lambda request: failure(400, "no") if number_in(request) == 1 else doubler(request)), limit=3, jobs=1)
    whole = (out / "results.jsonl").read_bytes()
    (out / "results.jsonl").write_bytes(whole[:-40])  # As a kill leaves it.
    server = scripted(doubler)
    summary = run(server)
    assert {number_in(request) for request in server.requests} == {1, 3}
    assert [line[:2] for line in scores_in(out)] == [(f"q{n}", mode) for n in range(4) for mode in ("plain", "sandbox")]
    assert [(mode.score, mode.errors) for mode in summary.modes.values()] == [(1, 0), (0.5, 0)]


def test_a_judge_that_failed_is_asked_again_and_the_model_is_not(scripted, run, out):
    model, options = scripted(doubler), {"modes": "plain", "judge": "openai:judge"}
    first = run(model, judge_base_url=scripted(lambda request: "Hmm.").url, **options)
    assert (first.modes["plain"].errors, results_in(out)[0]["stop_reason"]) == (4, "done")
    judge = scripted(lambda request: "INCORRECT. The correct answer is 4" if number_in(request) else "CORRECT")
    second = run(model, judge_base_url=judge.url, **options).modes["plain"]
    assert (second.score, second.errors, len(model.requests)) == (0.25, 0, 4)
    assert second.judge_usage.input_tokens > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "openai:other"}, r"--model \(was openai:scripted, is openai:other\)"),
        ({"prompt": {"system_prompt": "Hi."}}, "the prompt"),
        ({"temperature": 0.5}, "--temperature"),
        ({"scorer": "exact"}, "--scorer"),
        ({}, "the data"),
    ],
)
def test_resuming_in_another_way_is_refused_with_what_differs(scripted, run, data, out, change, message):
    server = scripted(doubler)
    run(server, modes="plain")
    before = (out / "results.jsonl").read_bytes()
    doubling(data, 4 if change else 5)
    with pytest.raises(UsageError, match=message):
        run(server, modes="plain", **change)
    assert (len(server.requests), (out / "results.jsonl").read_bytes()) == (4, before)


def test_another_mode_and_more_repeats_can_be_added(scripted, run):
    run(scripted(doubler), modes="plain", limit=2, repeats=2)
    summary = run(scripted(doubler), modes="sandbox", limit=2)
    assert ([mode.n for mode in summary.modes.values()], summary.difference.mean) == ([2, 4], 0.5)


def test_a_folder_of_other_things_or_in_use_is_refused(scripted, run, out, tmp_path):
    with pytest.raises(UsageError, match="not empty"):
        run(scripted(), out=tmp_path)
    with open_journal(out, {}), pytest.raises(UsageError, match="another evaluation is running"):
        run(scripted())


def test_a_folder_of_format_1_still_opens():
    assert json.loads(summarise(SAMPLE).to_json()) == json.loads((SAMPLE / "summary.json").read_text())
    assert compare(SAMPLE, SAMPLE).modes["plain"].a == 0.5


def test_a_later_format_is_refused(tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "later")
    (tmp_path / "later/settings.json").write_text('{"format": 2, "settings": {}}')
    with pytest.raises(UsageError, match="upgrade"):
        read_settings(tmp_path / "later")
