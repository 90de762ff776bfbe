import json

import pytest

from sandloop.core.errors import UsageError
from sandloop.core.settings import EXAMPLE_MODEL
from tests.evals.helpers import doubling, number_in, results_in
from tests.scripted import Say, bash

PRICED = {"model": EXAMPLE_MODEL}


def dear(request):
    return Say(str(2 * number_in(request)), prompt_tokens=100_000)


@pytest.fixture
def price(run, scripted, tmp_path):
    """Of one such reply."""
    return run(scripted(dear), modes="plain", limit=1, out=tmp_path / "one", **PRICED).modes["plain"].usage.cost


def test_an_evaluation_stops_at_its_budget_with_status_1_and_resumes(command, run, scripted, price, tmp_path, out):
    server, data = scripted(dear), doubling(tmp_path / "ten.jsonl", 10)
    options = [
        "--modes",
        "plain",
        "-m",
        EXAMPLE_MODEL,
        "--base-url",
        server.url,
        "--network",
        "off",
        "-j",
        1,
        "-o",
        out,
    ]
    done = command("eval", data, *options, "--budget", 2.5 * price)
    assert (done.returncode, len(server.requests), "of the --budget" in done.stderr) == (1, 3, True)
    assert run(server, data, modes="plain", budget=2.5 * price, **PRICED).unfinished == 7
    assert run(server, data, modes="plain", budget=4.5 * price, **PRICED).unfinished == 5
    summary = run(server, data, modes="plain", **PRICED)
    assert (summary.unfinished, summary.modes["plain"].score, len(server.requests)) == (0, 1, 10)


def test_a_run_that_the_budget_cuts_short_has_no_score_and_its_cost_is_remembered(run, scripted, price, out):
    server = scripted(lambda request: Say(calls=bash("true").calls, prompt_tokens=100_000))
    for _ in range(2):
        summary = run(server, modes="sandbox", budget=2.5 * price, jobs=1, **PRICED)
        assert (len(server.requests), results_in(out), summary.unfinished) == (3, [], 4)
    assert json.loads((out / "settings.json").read_text())["settings"]["spent"] == pytest.approx(3 * price, rel=0.01)


def test_the_judge_counts_too(run, scripted, price):
    judge = scripted(lambda request: Say("CORRECT", prompt_tokens=100_000))
    options = {"judge": EXAMPLE_MODEL, "judge_base_url": judge.url, "budget": 2.5 * price, "jobs": 1}
    assert run(scripted(dear), modes="plain", **options, **PRICED).unfinished == 2


def test_a_budget_that_could_not_count_the_model_is_refused(run, scripted):
    with pytest.raises(UsageError, match="no price is known for openai:scripted, so --budget"):
        run(scripted(), modes="plain", budget=1)
