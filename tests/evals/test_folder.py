import asyncio
import json
import re
import shutil
from functools import partial
from pathlib import Path

import pytest

from sandloop.core.errors import SandloopError, UsageError
from sandloop.evals import runner
from sandloop.evals.analysis.compare import compare
from sandloop.evals.analysis.summary import summarise, summarise_lines
from sandloop.evals.journal import open_journal
from sandloop.evals.plan import plan_from
from sandloop.store.evaluation import read_settings
from sandloop.viewer.export import standalone_page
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


def test_runs_that_always_fail_do_not_keep_the_rest_from_being_made(scripted, run, monkeypatch):
    monkeypatch.setattr(runner, "MOST_FAILURES_IN_A_ROW", 2)
    server = scripted(lambda request: failure(400, "no") if number_in(request) < 2 else doubler(request))
    assert run(server, modes="plain", jobs=1).unfinished == 2
    summary = run(server, modes="plain", jobs=1)
    assert (summary.unfinished, summary.modes["plain"].n, summary.modes["plain"].errors) == (0, 2, 2)


def test_a_scorer_that_failed_can_be_mended_without_paying_for_the_runs_again(scripted, run, tmp_path, out):
    server = scripted(doubler)

    def scored_by(expression):
        (tmp_path / "own.py").write_text(f"def score(answer, truth):\n    return {expression}\n")
        run(server, modes="plain", limit=2, jobs=1, scorer=f"{tmp_path}/own.py:score")
        return [line[3] for line in scores_in(out)]

    assert scored_by("1 / int(truth)") == [None, 0.5]
    assert (scored_by("0.25"), len(server.requests)) == ([0.25, 0.25], 2)
    with pytest.raises(UsageError, match="the scorer's code"):
        scored_by("1")


def test_a_mistyped_judge_can_be_put_right(scripted, run):
    model = scripted(doubler)
    judge = scripted(lambda request: "CORRECT" if request["model"] == "judge" else failure(404, "no such model"))
    for name, score in (("jugde", None), ("judge", 1)):
        summary = run(model, modes="plain", judge=f"openai:{name}", judge_base_url=judge.url)
        assert (summary.modes["plain"].score, len(model.requests)) == (score, 4)


def test_scores_from_another_function_of_the_same_name_are_not_passed_off_as_its_own(scripted, run):
    run(scripted(doubler), modes="plain", scorer=lambda answer, truth: 0)
    with pytest.raises(UsageError, match="the scorer's code"):
        run(scripted(doubler), modes="plain", scorer=lambda answer, truth: 1)


def test_a_kill_after_resuming_leaves_no_outdated_summary(scripted, run, data, out):
    server, left = scripted(doubler), []
    run(server, modes="plain", limit=1)
    plan = plan_from(data, modes="plain", network="off", **server.options)
    asyncio.run(runner.run_evaluation(plan, out, watch=lambda *_: left.append((out / "summary.json").exists())))
    assert (left, (out / "summary.json").exists()) == ([False] * 4, True)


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
    now, stored = json.loads(summarise(SAMPLE).to_json()), json.loads((SAMPLE / "summary.json").read_text())
    for name, mode in stored["modes"].items():  # The stored intervals were too narrow.
        (low, high), (stored_low, stored_high) = now["modes"][name].pop("ci"), mode.pop("ci")
        assert (low <= stored_low, high >= stored_high, now["modes"][name].pop("uncounted")) == (True, True, 0)
        mode |= {"ungraded": 0, "least_score": None, "pass_at_k": None, "majority": None}
    checks = {"failing_solutions": [], "passing_untouched": [], "unchecked": [], "passed_check": 0}
    assert now == stored | {"groups": {}, **checks}
    assert compare(SAMPLE, SAMPLE).modes["plain"].a == 0.5


def test_a_later_format_is_refused(tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "later")
    (tmp_path / "later/settings.json").write_text('{"format": 2, "settings": {}}')
    with pytest.raises(UsageError, match="upgrade"):
        read_settings(tmp_path / "later")


def test_a_scorer_with_other_values_scores_the_saved_runs_anew(scripted, run):
    def near(answer, truth, tolerance):
        return abs(int(re.search(r"\d+", answer)[0]) - int(truth)) <= tolerance

    server = scripted(doubler)
    scores = [run(server, modes="plain", scorer=partial(near, tolerance=n)).modes["plain"].score for n in (0, 1, 0)]
    assert (scores, len(server.requests)) == ([0.5, 1, 0.5], 4)


def test_an_unfinished_evaluation_of_format_1_goes_on_with_its_own_prompts(scripted, run, out):
    sample, server = SAMPLE.with_name("unfinished-v1"), scripted(lambda request: "\\boxed{0}")
    shutil.copytree(sample / "out", out)
    for _ in range(2):
        summary = run(server, sample / "data.jsonl", jobs=1, extra_body={"api_key": "kept-in-the-clear"})
    sent = [{part: request.get(part) for part in ("messages", "tools")} for request in server.requests]
    assert sent == json.loads((sample / "requests.json").read_text())
    assert [(mode.score, mode.n) for mode in summary.modes.values()] == [(1, 2), (1, 2)]
    assert not any(b"kept-in-the-clear" in path.read_bytes() for path in out.rglob("*") if path.is_file())


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-30]),
    "emptied": lambda path: path.write_bytes(b""),
    "garbled": lambda path: path.write_bytes(b"\xff" + path.read_bytes()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_results_are_named_and_resuming_rebuilds_them(scripted, run, out, damage):
    server, events = scripted(doubler), []
    whole = run(server, modes="plain").modes
    DAMAGE[damage](out / "results.jsonl")
    for reader in (lambda: compare(out, out), lambda: standalone_page(out, summarise_lines)):
        with pytest.raises(UsageError, match=r"out/results\.jsonl"):
            reader()
    assert run(server, modes="plain", on_event=events.append).modes["plain"].score == whole["plain"].score
    assert (len(server.requests), any("results.jsonl" in event.text for event in events)) == (4, True)


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_settings_are_named(scripted, run, out, damage):
    run(scripted(doubler), modes="plain", limit=1)
    (out / "summary.json").unlink()
    DAMAGE[damage](out / "settings.json")
    for reader in (
        lambda: compare(out, out),
        lambda: standalone_page(out, summarise_lines),
        lambda: run(scripted(), modes="plain"),
    ):
        with pytest.raises(UsageError, match=r"out/settings\.json"):
            reader()


def test_a_folder_that_is_removed_midway_is_an_error_of_ours(scripted, run, out):
    def removes_it(request):
        shutil.rmtree(out, ignore_errors=True)
        out.touch()
        return "0"

    with pytest.raises(SandloopError, match=f"cannot write {out}"):
        run(scripted(removes_it), modes="plain", jobs=1)
