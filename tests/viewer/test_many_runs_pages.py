"""The pages of evaluations and trainings, in a real browser."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

import sandloop
from sandloop.store.locks import holding
from sandloop.store.verdict import Verdict
from sandloop.viewer import export
from tests.evals.helpers import number_in, write_rows
from tests.scripted import Scripted, bash, failure
from tests.viewer.helpers import MARKUP, TESTS, downloaded, exported, overflow

SCORER = """
def same(answer, ground_truth):
    if ground_truth == "8":
        raise ValueError("no eights")
    return answer == ground_truth
"""
IDS = ["same", "better", "worse & <b>", "refused", "unscored"]


def model(request):
    number, last = number_in(request), request["messages"][-1]
    if not request.get("tools"):
        return failure(400, MARKUP) if number == 3 else "a guess" if number == 1 else str(2 * number)
    if number == 2 and last["role"] != "tool":
        return bash("echo kept > output/note.txt")
    return "five" if number == 2 else str(2 * number)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, given = tmp_path_factory.mktemp("view"), tmp_path_factory.mktemp("it's given")
    rows = [
        {"id": name, "question": f"Double {n}. $x_{n}$", "answer": 2 * n, "odd": n % 2} for n, name in enumerate(IDS)
    ]
    (given / "checks.py").write_text(SCORER)
    options = {"scorer": f"{given}/checks.py:same", "repeats": 2, "by": "odd", "network": "off", "out": root / "both"}
    with Scripted(model) as server:
        sandloop.evaluate(write_rows(given / "rows.jsonl", rows), model="openai:gpt-4o", base_url=server.url, **options)
    tasks = [sandloop.Task("Say a.", truth, id=truth, verify_command="grep a output/answer.txt") for truth in "ab"]
    sandloop.evaluate(tasks, out=root / "check", modes="solution,untouched", network="off")

    shutil.copytree(TESTS / "evals/sample-v1", root / "old")
    shutil.copytree(TESTS / "runs/format-1", root / "old/runs/q1.sandbox.0")
    training = shutil.copytree(TESTS / "training/sample-v1", root / "training")
    steps = [{"step": step, "reward": 0.4 + step / 100, "failed": 0, "limited": 0.25} for step in (1, 2, 3)]
    write_rows(training / "metrics.jsonl", [*steps, {"step": 4, "reward": None, "failed": 1, "errors": ["it is down"]}])
    Verdict(None, "it is down").save(shutil.copytree(TESTS / "runs/format-1", training / "runs/4-0-001"))
    Verdict(1).save(shutil.copytree(TESTS / "runs/format-1", training / "runs/4-0-000"))
    return root


@pytest.fixture(params=["live", "report"])
def address(request, url, root, tmp_path):
    """The report is sent on alone."""
    if request.param == "live":
        return lambda name: f"{url}/at/{name}"
    return lambda name: Path(shutil.copy(root / name / "report.html", tmp_path)).as_uri()


def test_the_finding_its_certainty_and_its_price_come_first(page, address):
    page.goto(address("both"))
    expect(page.locator("h1")).to_contain_text("within noise: +0.0 points for the sandbox (95% interval")
    expect(page.locator("#price")).to_contain_text("It cost $0.0")
    expect(page.locator("#price")).to_contain_text("times the tokens")
    expect(page.get_by_label("The paired difference and its interval")).to_be_in_viewport()
    assert [bar.get_attribute("width") for bar in page.locator("svg rect").all()] == ["75.00%", "66.67%"]
    for fold, words in {"figures": "Turns a run", "groups": "By odd", "differences": "The system prompt"}.items():
        expect(page.locator(f"#{fold}")).to_contain_text(words)
    expect(page.locator(".failure", has_text="The scorer failed on 4 runs")).to_contain_text("no eights")
    expect(page.locator(".failure", has_text="2 runs failed")).to_contain_text(MARKUP)


def test_rows_are_narrowed_and_searched_in_the_address(page, address):
    page.goto(address("both"))
    ids = page.locator(".row .id")
    expect(ids).to_have_text(IDS)
    expect(page.locator(".row .question").nth(1)).to_contain_text("Double 1.")
    for label, wanted in {"Sandbox worse": IDS[2:3], "Sandbox better": IDS[1:2], "Failed": IDS[3:]}.items():
        page.get_by_role("radio", name=label).check()
        expect(ids).to_have_text(wanted)
    page.get_by_role("searchbox").fill("unsc")
    expect(ids).to_have_text(["unscored"])
    assert page.url.endswith("?show=failed&q=unsc")
    for query, wanted in {"q=GUESS": IDS[1:2], "q=double+4.": IDS[4:], "show=disagreeing": IDS[1:3]}.items():
        page.goto(f"{address('both')}?{query}")
        expect(ids).to_have_text(wanted)
    page.locator("#groups").get_by_role("link", name="1").click()
    expect(ids).to_have_text(IDS[1::2])
    expect(page.get_by_label("Group")).to_have_value("1")


def test_a_row_opens_all_its_runs_side_by_side(page, address):
    page.goto(f"{address('both')}?show=worse")
    page.locator("a.row").click()
    expect(page.locator("h1")).to_have_text(f"Row {IDS[2]}: the sandbox did worse")
    sides = page.locator(".side")
    expect(sides.locator(".answer")).to_have_text(["five", "4", "five", "4"])
    left, right = (sides.nth(at).bounding_box() for at in (2, 3))
    assert (left["y"] == right["y"], left["x"] < right["x"]) == (True, True)
    for fold in ("Steps", "1 file"):
        sides.nth(2).get_by_text(fold, exact=True).click()
    expect(sides.nth(2).locator(".call")).to_be_visible()
    assert downloaded(page, sides.nth(2).get_by_label("Download note.txt")) == b"kept\n"
    page.keyboard.press("u")
    expect(page.locator(".row .id")).to_have_text(IDS[2:3])


def test_the_tasks_that_fail_a_check_are_links(page, address):
    page.goto(address("check"))
    expect(page.locator("h1")).to_have_text("Passed the check: 1 of 2 tasks.")
    page.locator(".faults").get_by_role("link", name="b").click()
    expect(page.locator(".side h3")).to_have_text(["Solution 0%", "Untouched 0%"])


def test_a_scorers_failure_has_its_cause_on_the_runs_own_page(page, url):
    page.goto(f"{url}/at/both?row=unscored")
    page.get_by_role("link", name="Open the run").first.click()
    expect(page.locator("#scoring .cause")).to_contain_text("no eights")
    expect(page.locator("#scoring .command")).to_contain_text("sandloop eval")


def test_a_killed_evaluation_is_told_from_one_that_runs(page, url, root):
    folder = shutil.copytree(root / "both", root / "killed")
    (folder / "summary.json").unlink()
    lines = (folder / "results.jsonl").read_text().splitlines(keepends=True)
    (folder / "results.jsonl").write_text("".join(lines[:5]))
    with holding(folder, "evaluation"):
        page.goto(f"{url}/at/killed")
        expect(page.locator("#progress")).to_contain_text("still running. The figures are those of 5 of its 20 runs")
    expect(page.locator("#advice h2")).to_have_text("This evaluation was killed")
    expect(page.locator("#advice .command")).to_contain_text(f"-o {folder}")


def test_a_report_that_is_full_holds_the_failed_and_disagreeing_rows_and_no_dead_link(
    page, root, tmp_path, monkeypatch
):
    monkeypatch.setattr(export, "MOST_RUNS", 12)
    monkeypatch.setattr("sandloop.viewer.place.PAGE_ROWS", 3)
    monkeypatch.setitem(export.templates().globals, "PAGE_ROWS", 3)
    page.goto(exported(root / "both", tmp_path))
    expect(page.locator(".left-out")).to_contain_text("up to 12 runs and 20 MiB")
    expect(page.locator("a.row .id")).to_have_text(IDS[2:3])
    page.keyboard.press("n")
    expect(page.locator("a.row .id")).to_have_text(IDS[3:])
    dead = """() => [document, ...[...document.querySelectorAll("template")].map((each) => each.content)]
        .flatMap((part) => [...part.querySelectorAll("a[href]")].map((link) => [part, link.getAttribute("href")]))
        .filter(([part, to]) => {
            const row = new URLSearchParams(to).get("row");
            if (row) return !document.querySelector(`template[data-row="${CSS.escape(row)}"]`);
            return to[0] === "#" ? !part.getElementById(to.slice(1)) : !/^(\\?|data:)/.test(to);
        }).map(([, to]) => to)"""
    assert page.evaluate(dead) == []


def test_an_evaluation_of_the_first_release_takes_its_questions_from_its_runs(page, url):
    page.goto(f"{url}/at/old?q=times+7")
    expect(page.locator(".row .question")).to_have_text("What is 6 times 7? Save it too.")
    page.locator("a.row").click()
    expect(page.locator(".side").last).to_contain_text("The folder of this run is gone")


@pytest.mark.parametrize("alone", [False, True])
def test_a_trainings_axes_fit_its_data_and_its_failures_show(page, url, root, tmp_path, alone):
    page.goto(exported(root / "training", tmp_path) if alone else f"{url}/at/training")
    levels = [float(text) for text in page.locator("#curve-reward .level").all_text_contents()]
    assert (min(levels), max(levels)) == (0.41, 0.43)
    expect(page.locator("#curve-reward .last")).to_have_text("none at step 4")
    expect(page.locator(".figures dd")).to_contain_text(["not scored", "25.0%", "25.0%"])
    expect(page.locator("#curve-failed .last")).to_have_text("100%")
    expect(page.locator("#failures")).to_contain_text("it is down")
    expect(page.locator("#advice")).to_contain_text(f"-o {root / 'training'}")
    page.locator(".entry a").first.click()
    expect(page.locator(".advice .cause")).to_have_text("it is down")


def test_no_page_is_wider_than_a_phone(page, url):
    assert [overflow(page, f"{url}/at/{name}") for name in ("both", "both?row=refused", "training")] == [0] * 3
