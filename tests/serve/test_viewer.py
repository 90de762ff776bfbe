"""The viewer, in a real browser."""

import os
import shutil
import threading
from pathlib import Path

import httpx2
import pytest
from playwright.sync_api import expect

import sandloop
from sandloop.evals.analysis.summary import summarise_lines
from sandloop.viewer.pages import standalone_page
from tests.scripted import Say, Scripted, bash, editor
from tests.serve.launching import chromium, running

TESTS = Path(__file__).parents[1]
MARKUP = "<img src=x onerror=document.title=1><b id=bold>\"'"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def outside():
    """Stands for any other site, and notes what is asked of it."""
    asked = []
    with Scripted(pages={"/leak": lambda _: asked.append(1) or {}}) as server:
        yield server.url.replace("/v1", "/leak"), asked


@pytest.fixture(scope="module")
def root(tmp_path_factory, outside):
    root = tmp_path_factory.mktemp("view")
    nosy = f"""<img src="{outside[0]}"><p id=p></p><script>
        try {{ p.innerText = parent.document.title }} catch {{ p.innerText = "isolated" }}
        fetch("{outside[0]}")</script>"""
    picture = '<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"/>'
    made = {"page.html": nosy, "a #1%.svg": picture, MARKUP: MARKUP}
    steps = [editor("create", f"output/{name}", file_text=text) for name, text in made.items()]
    with Scripted(*steps, Say(MARKUP, bash("cat output/'<'*").calls, reasoning=MARKUP), MARKUP) as server:
        sandloop.run(MARKUP, out=root / "run", **server.options)
    shutil.copytree(TESTS / "evals/sample-v1", root / "evaluation")
    for row in ("q0", "q1"):
        shutil.copytree(TESTS / "runs/format-1", root / f"evaluation/runs/{row}.sandbox.0")
    shutil.copytree(TESTS / "training/sample-v1", root / "deeper/training")
    (root / "damaged").mkdir()
    (root / "damaged/events.jsonl").write_text("nonsense\n")
    return root


@pytest.fixture(scope="module")
def url(root):
    with running("view", ".", cwd=root) as (_, url):
        yield url


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium") and not os.environ.get("CI"):
        pytest.skip("chromium is not installed")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        page.set_default_timeout(60_000)
        yield page


def test_the_list_leads_to_every_kind_of_folder(page, url):
    page.goto(url)
    assert page.locator(".entry").count() == 4
    expect(page.locator(".entry", has_text="damaged")).to_contain_text("unreadable")
    page.locator(".entry", has_text="training").get_by_role("link").click()
    expect(page.get_by_label("Reward by step")).to_be_visible()
    page.goto(f"{url}/at/evaluation")
    expect(page.locator(".card .label")).to_have_text(["sandbox", "plain"])
    page.get_by_title("Open the run").first.click()
    expect(page.locator(".finished")).to_have_count(1)
    page.goto(f"{url}/at/evaluation?show=failed")
    assert page.get_by_title("Open the run").count() == 0
    page.goto(f"{url}/at/gone")
    expect(page.locator("main")).to_contain_text("There is no such")


@pytest.mark.parametrize("alone", [False, True])
def test_markup_stays_text_and_html_files_stay_isolated(page, url, root, outside, tmp_path, alone):
    (tmp_path / "page.html").write_text(standalone_page(root / "run", summarise_lines))
    page.goto((tmp_path / "page.html").as_uri() if alone else f"{url}/at/run")
    for place in ("h1", ".user .words", ".result", ".finished .words", ".file a", ".file pre"):
        assert page.locator(place, has_text=MARKUP).count(), place
    assert (page.locator("#bold").count(), page.title()) == (0, f"{MARKUP} · sandloop")
    page.locator("iframe").scroll_into_view_if_needed()
    expect(page.frame_locator("iframe").locator("#p")).to_have_text("isolated")
    expect(page.locator(".file img")).to_have_js_property("naturalWidth", 7)
    page.wait_for_timeout(300)
    assert outside[1] == []


def test_a_run_is_followed_while_it_goes(page, url, root, scripted):
    asked, go_on = threading.Event(), threading.Event()
    server = scripted(bash("echo first"), lambda _: (asked.set(), go_on.wait(120), "the end")[-1])
    run = threading.Thread(target=sandloop.run, args=["Go."], kwargs={"out": root / "live", **server.options})
    run.start()
    try:
        asked.wait(120)
        page.goto(f"{url}/at/live")
        expect(page.locator("header .status")).to_have_text("running")
        page.get_by_text("System prompt").click()
    finally:
        go_on.set()
        run.join()
    expect(page.locator(".finished")).to_contain_text("the end")
    expect(page.locator("header .status")).to_have_text("done")
    assert page.locator("details[open]").count() == 1
    shutil.rmtree(root / "live")


def test_only_files_that_runs_made_are_served_and_only_to_localhost(url, root, tmp_path):
    (tmp_path / "secret").write_text("secret")
    (root / "run/files/link").symlink_to(tmp_path / "secret")
    paths = ["run/files/page.html", "run/files/link", "run/result.json", f"%2e%2e/{tmp_path.name}/secret", "a%00"]
    assert [httpx2.get(f"{url}/file/{path}", timeout=60).status_code for path in paths] == [200, 404, 404, 404, 404]
    assert httpx2.get(url, headers={"host": "page.example"}, timeout=60).status_code == 403


@pytest.mark.parametrize(("folder", "shown"), [("evaluation", "95% interval"), ("deeper/training", "<polyline")])
def test_evaluations_and_trainings_stand_alone_too(root, folder, shown):
    text = standalone_page(root / folder, summarise_lines)
    assert shown in text
    assert 'href="/' not in text
