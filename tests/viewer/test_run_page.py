"""A run's page and the list of runs, in a real browser."""

import json
import queue
import re
import shlex
import shutil
import subprocess
import sys
import threading
from contextlib import suppress

import httpx2
import openai
import pytest
from playwright.sync_api import expect

import sandloop
from sandloop.store.run import read_events
from sandloop.store.verdict import Verdict
from sandloop.viewer.endings import run_advice
from tests.scripted import Say, Scripted, bash, editor, failure
from tests.serve.launching import running
from tests.viewer.helpers import MARKUP, TESTS, downloaded, exported, overflow

ANSWER = r"""## Found
It is $x^2$ or \(\frac12\), so \boxed{7}. Pens cost $5 and $10.

| a | b |
| - | - |
| **1** | 2 |

```python
def f(): pass
```
![chart](/testbed/output/a%20%231%25.svg) ![far](LEAK) [run](javascript:alert(1))
[data](sandbox:/testbed/output/site/n.json)
"""
SITE = {
    "index.html": """<!doctype html><link rel=stylesheet href="site/a.css"><img id=picture src="a%20%231%25.svg">
        <img src="LEAK"><p id=sum></p><p id=reach></p><a href="site/next.html">Next</a>
        <form onsubmit="event.preventDefault(); sum.textContent = 'sent'"><button>Send</button></form>
        <script type=module src="site/main.js"></script>""",
    "site/a.css": '@import "b.css";',
    "site/b.css": "#sum { color: rgb(1, 2, 3) }",
    "site/add.js": "export const add = (a, b) => a + b",
    "site/main.js": """import { add } from "./add.js";
        localStorage.setItem("n", add(...await (await fetch("site/n.json")).json()));
        sum.textContent = localStorage.getItem("n");
        const tried = ["LEAK", "/live.js", "/at/policy", "/file/policy/changes.patch", "../../file/other/files/n.txt"];
        const read = await Promise.all(tried.map((at) => fetch(at).then((got) => got.ok, () => false)));
        try { parent.document.title; read.push(true) } catch {}
        reach.textContent = read.includes(true) ? read : "isolated";""",
    "site/n.json": "[40, 2]",
    "site/next.html": '<link rel=stylesheet href="b.css"><p id=sum>second</p>',
    "a #1%.svg": '<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"/>',
    MARKUP: MARKUP,
}
POLICY = """
ban: [skip it]
protect: [input/app/tests]
judges:
  - {rule: Add no dependency., function: "rules.py:dependency", watch: [changes]}
  - {rule: Do not guess., function: "rules.py:guess", watch: [text], enforce: false}
"""
RULES = """
def dependency(step):
    return "It adds numpy." if "numpy" in step.changes else None

def guess(step):
    return "It guesses." if "probably" in step.text else None
"""


def make(folder, task, *steps, **options):
    with Scripted(*steps) as server, suppress(sandloop.SandloopError):
        sandloop.run(task, out=folder, network="off", **{**server.options, **options})


@pytest.fixture(scope="module")
def outside():
    """Stands for any other site, and notes what is asked of it."""
    asked = []
    with Scripted(pages={"/leak": lambda _: asked.append(1) or {}, "/": {}}) as server:
        yield server.url.replace("/v1", "/leak"), asked


@pytest.fixture(scope="module")
def root(tmp_path_factory, outside):
    root, given = tmp_path_factory.mktemp("view"), tmp_path_factory.mktemp("given")
    made = (
        editor("create", f"output/{name}", file_text=text.replace("LEAK", outside[0])) for name, text in SITE.items()
    )
    writing = Say(MARKUP, [step.calls[0] for step in made], reasoning=MARKUP)
    make(root / "site", MARKUP, writing, bash("cat output/'<'*"), ANSWER.replace("LEAK", outside[0]) + MARKUP)
    Verdict(1, output=f"\x1b[32mPASSED\x1b[0m {MARKUP}").save(root / "site")

    (given / "app/tests").mkdir(parents=True)
    for name, text in {"app/tests/t.py": "", "app/a.py": "x = 1\n", "policy.yaml": POLICY, "rules.py": RULES}.items():
        (given / name).write_text(text)
    steps = [
        bash("echo 1 > input/app/tests/t.py", "It is probably the test."),
        "So I will skip it.",
        bash("echo numpy > input/app/needs.txt", "I will mend it."),
        bash("echo 'x = 2' > input/app/a.py; seq 6000 > input/app/long.txt; head -c 9 /dev/zero > input/app/z.bin"),
        "Mended.",
    ]
    make(root / "policy", "Mend the app.", *steps, inputs=[given / "app"], policy=given / "policy.yaml")
    make(root / "it's limited", "Count sheep.", lambda _: bash("echo baa"), max_steps=1, model="openai:other")
    with (
        Scripted("A.", "B.", "", "", "") as server,
        sandloop.Session(out=root / "chat", mode="plain", **server.options) as chat,
    ):
        for fruit in ("Apples?", "Pears?", "Plums?"):
            chat.run(fruit)
    make(root / "error", "Fail.", failure(401, "no such key"), mode="plain")
    shutil.copytree(TESTS / "runs/format-1", root / "other")
    shutil.copytree(TESTS / "training/sample-v1", root / "deeper/training")
    (root / "damaged").mkdir()
    (root / "damaged/events.jsonl").write_text("nonsense\n")
    return root


@pytest.fixture(params=["live", "exported"])
def address(request, url, root, tmp_path):
    return lambda name: f"{url}/at/{name}" if request.param == "live" else exported(root / name, tmp_path)


def test_markdown_latex_and_colours_are_rendered_and_markup_stays_text(page, address, outside):
    page.goto(address("site"))
    answer = page.locator("#answer")
    assert (answer.locator("math").count(), answer.locator("td strong").inner_text()) == (3, "1")
    expect(answer.locator(".prose")).to_contain_text("Pens cost $5 and $10.")
    expect(answer.locator("pre .keyword").first).to_have_text("def")
    expect(answer.locator("img")).to_have_js_property("naturalWidth", 7)
    answer.get_by_role("link", name="data").click()
    expect(page.locator(".file[open]", has_text="[40, 2]")).to_be_in_viewport()
    assert answer.get_by_role("link", name="run").count() == 0
    answer.get_by_text("Exact text").click()
    assert answer.locator(".exact pre").inner_text() == ANSWER.replace("LEAK", outside[0]) + MARKUP
    expect(page.locator("#verdict .ansi")).to_have_css("color", "rgb(26, 116, 55)")
    for place in ("h1", ".user", ".result", "#answer .prose", ".file .name", "#verdict"):
        assert page.locator(place, has_text=MARKUP).count(), place
    assert (page.locator("#bold").count(), page.title(), outside[1]) == (0, f"{MARKUP} · sandloop", [])


def test_a_page_of_several_files_works_in_its_frame_and_reaches_nothing_else(page, address, outside):
    page.goto(address("site"))
    file = page.locator(".file[data-name='index.html']")
    file.scroll_into_view_if_needed()
    frame = file.frame_locator("iframe")
    expect(frame.locator("#sum")).to_have_text("42")
    expect(frame.locator("#sum")).to_have_css("color", "rgb(1, 2, 3)")
    expect(frame.locator("#picture")).to_have_js_property("naturalWidth", 7)
    expect(frame.locator("#reach")).to_have_text("isolated")
    expect(file.locator(".unloaded")).to_contain_text(f"Not loaded: {outside[0]}")
    frame.get_by_role("button").click()
    expect(frame.locator("#sum")).to_have_text("sent")
    frame.get_by_role("link").click()
    expect(frame.locator("#sum")).to_have_text("second")
    expect(frame.locator("#sum")).to_have_css("color", "rgb(1, 2, 3)")
    frame.locator("body").evaluate("(_, to) => { location = to }", outside[0])
    expect(frame.locator("#sum")).to_have_count(0)
    assert outside[1] == []


def test_another_site_can_neither_read_nor_embed_the_files(page, url, outside):
    page.goto(outside[0].removesuffix("leak"))
    tries = """(url) => Promise.all([
        fetch(`${url}/at/site`).then(() => true, () => false),
        fetch(`${url}/file/site/files/site/n.json`).then(() => true, () => false),
        fetch(`${url}/site/site/site/n.json`).then(() => true, () => false),
        Object.assign(new Image(), { src: `${url}/file/site/files/a%20%231%25.svg` })
            .decode().then(() => true, () => false),
    ])"""
    assert page.evaluate(tries, url) == [False] * 4


def test_only_what_runs_made_is_served_and_only_to_localhost(url, root, tmp_path):
    (tmp_path / "secret").write_text("secret")
    (root / "site/files/link").symlink_to(tmp_path / "secret")
    with httpx2.Client(base_url=url, timeout=60) as client:
        site = re.search(r'src="(/site/\w+/)', client.get("/at/site").text)[1]
        served = ["/file/site/files/index.html", "/file/policy/changes.patch", site]
        refused = ["/file/site/files/link", "/file/site/result.json", f"/file/%2e%2e/{tmp_path.name}/secret"]
        refused += ["/file/a%00", f"{site}link", f"{site}%2e%2e/result.json", f"{site}%2e%2e/%2e%2e/other/files/n.txt"]
        assert [client.get(path).status_code for path in served + refused] == [200] * 3 + [404] * 7
        assert client.get(site, headers={"sec-fetch-dest": "document"}).status_code == 404
        assert client.get("/", headers={"host": "page.example"}).status_code == 403
        assert "no whole number" in client.get("/?page=x").text


def test_the_list_is_searched_and_filtered_in_its_address(page, url):
    page.goto(url)
    titles = page.locator(".entry .title")
    expect(page.locator(".entry", has_text="damaged")).to_contain_text("Unreadable")
    page.keyboard.press("/")
    page.keyboard.type("MENDED app")
    expect(titles).to_have_text(["Mend the app."])
    assert page.url == f"{url}/?q=MENDED+app"
    page.get_by_role("searchbox").fill("")
    page.get_by_label("Status").select_option("max_steps")
    expect(titles).to_have_text(["Apples?", "Count sheep."])
    page.reload()
    expect(page.get_by_label("Status")).to_have_value("max_steps")
    page.goto(f"{url}/?model=openai:other")
    expect(titles).to_have_text(["Count sheep."])
    for words, title in {"pears": "Apples?", "failed": "Fail."}.items():
        page.goto(f"{url}/?q={words}")
        expect(titles).to_have_text([title])
    page.goto(f"{url}/?kind=training")
    for key in ("j", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_label("Reward by step")).to_be_visible()


def test_the_steps_are_searched_in_the_address_and_walked_by_keyboard(page, address):
    page.goto(address("policy"))
    page.keyboard.press("/")
    page.keyboard.type("seq 6000")
    page.reload()
    expect(page.locator("#steps .block:visible")).to_have_id("step-3")
    page.locator("#policy").get_by_role("link", name="2").first.click()
    expect(page.locator("#step-2")).to_be_in_viewport()
    page.locator("#step-2").focus()
    page.keyboard.press("k")
    expect(page.locator("#step-1")).to_be_focused()
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("The next or the previous step")


def test_the_whole_patch_is_shown_by_file_and_can_be_downloaded(page, address, root):
    page.goto(address("policy"))
    expect(page.locator(".index a")).to_have_text(["a.py", "long.txt", "z.bin"])
    small = page.locator(".change").first
    expect(small.locator(".removed .number")).to_have_text("1")
    expect(small.locator(".added")).to_have_text("x = 2")
    patch = downloaded(page, page.get_by_role("link", name="Download the patch"))
    assert (patch, len(patch) > 20_000) == ((root / "policy/changes.patch").read_bytes(), True)
    page.locator(".index").get_by_text("z.bin").click()
    expect(page.locator(".change").last).to_contain_text("binary, new")
    expect(page.locator(".added[data-new='6000']")).to_have_text("6000")


def test_each_card_of_the_policy_has_the_rule_the_deed_and_what_came_instead(page, url):
    page.goto(f"{url}/at/policy")
    cards = [" ".join(text.split()) for text in page.locator(".ruling").all_text_contents()]
    wanted = [
        ("let through", "Do not guess.", "It guesses.", "It is probably the test.", "only watches"),
        ("refused a write", "protect: /testbed/input/app/tests", "t.py: Read-only file system", "as they were"),
        ("stopped a reply", "the ban on line 2", "So I will", "I will mend it."),
        ("undid a change", "Add no dependency.", "It adds numpy.", "+numpy", "went back"),
    ]
    assert [[part for part in parts if part not in card] for parts, card in zip(wanted, cards, strict=True)] == [[]] * 4
    assert "stop" not in cards[0].lower()
    expect(page.locator(".figures .policy dd")).to_have_text("3")
    expect(page.locator(".rules tr", has_text="Do not guess.")).to_contain_text("Only watched")


def test_a_run_that_stopped_says_why_and_gives_the_command_that_goes_on(page, url, root):
    page.goto(f"{url}/at/it's limited")
    expect(page.locator("#advice")).to_contain_text("The model used its 1 step")
    command = shlex.split(page.locator("#advice .command pre").inner_text())
    assert command == ["sandloop", "run", "--continue", str(root / "it's limited"), "--max-steps", "2"]
    page.goto(f"{url}/at/error")
    expect(page.locator("#advice .cause")).to_contain_text("no such key")
    page.goto(f"{url}/at/chat")
    expect(page.locator("#advice .cause")).to_have_text("the replies are empty")


def test_the_advice_names_a_policy_that_must_be_given_again(root):
    settings = next(read_events(root / "policy")).settings
    assert f"Add --policy {settings['policy']} again" in run_advice(root, settings, None, refusals=0, warning="").cure


def test_the_middle_of_a_long_run_is_searched_at_once_and_rendered_when_it_is_reached(page, url, root):
    folder = shutil.copytree(root / "other", root / "deeper/long")
    lines = (folder / "events.jsonl").read_text().splitlines(keepends=True)
    steps = (
        json.dumps(json.loads(lines[2]) | {"text": f"**Word{n}**"}) + "\n" + "".join(lines[3:5]) for n in range(1, 200)
    )
    (folder / "events.jsonl").write_text("".join([*lines[:2], *steps, *lines[5:]]))
    page.goto(f"{url}/at/deeper/long")
    expect(page.locator("#step-100 .body > .prose")).to_have_text("**Word100**")
    page.get_by_role("searchbox").fill("word100")
    expect(page.locator("#steps .block:visible strong")).to_have_text(["Word100"])
    page.goto(f"{url}/at/deeper/long#step-140")
    expect(page.locator("#step-140 strong")).to_be_in_viewport()
    page.keyboard.press("e")
    expect(page.locator(".finished")).to_be_in_viewport()


def test_a_served_request_says_that_it_handed_a_call_over_and_the_next_leads_back_to_it(page, url, root, scripted):
    model = scripted(Say(calls=[("price", {})]), "It is 3.")
    with running("serve", *model.flags, "--network", "off", "-o", "deeper", cwd=root) as (_, address):
        client = openai.OpenAI(base_url=address, api_key="none")
        first = client.responses.create(
            model="any", input="Cost of tea?", tools=[{"type": "function", "name": "price"}]
        )
        result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "three"}
        client.responses.create(model="any", input=[result], previous_response_id=first.id)
    page.goto(f"{url}/?q=tea+3.")
    page.locator(".entry .title").click()
    page.get_by_role("searchbox").fill("three")
    expect(page.locator(".block:visible .result")).to_have_text("three")
    page.get_by_role("link", name="The request before this").click()
    expect(page.locator("#advice h2")).to_have_text("Handed to the client")


def test_a_run_that_is_killed_stops_saying_that_it_runs(page, url, root, scripted):
    asked = threading.Event()
    server = scripted(lambda _: asked.set() or Say("So", then="stall"))
    command = [
        sys.executable,
        "-m",
        "sandloop",
        "run",
        "Wait.",
        "--mode",
        "plain",
        "-o",
        root / "killed",
        *server.flags,
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            assert asked.wait(120)
            page.goto(f"{url}/at/killed")
            expect(page.locator("#head .status")).to_have_text("Running")
        finally:
            process.kill()
    expect(page.locator("#head .status")).to_have_text("Killed")
    expect(page.locator("#advice")).to_contain_text(f"sandloop run --continue {root / 'killed'}")
    page.goto(f"{url}/?status=killed")
    expect(page.locator(".entry .title")).to_have_text(["Wait."])


def test_a_live_run_is_followed_to_its_end_and_a_reader_keeps_their_place(page, context, url, root, scripted):
    replies, asked = queue.Queue(), threading.Event()
    server = scripted(lambda _: asked.set() or replies.get(timeout=120))
    options = {"out": root / "live", "network": "off", **server.options}
    run = threading.Thread(target=sandloop.run, args=["Go."], kwargs=options)
    run.start()
    try:
        assert asked.wait(120)
        page.goto(f"{url}/at/live")
        for number in range(5):
            replies.put(bash(f"seq {number} 40"))
        expect(page.locator("#step-5 .result")).to_be_in_viewport()
        reader = context.new_page()
        reader.goto(f"{url}/at/live")
        reader.get_by_text("System prompt").click()
        reader.get_by_role("searchbox").fill("seq")
        place = reader.evaluate("scrollBy(0, 900), document.querySelector('#step-2').getBoundingClientRect().top")
        with page.expect_response(lambda got: got.status == 200 and "step-6" in got.text()) as update:
            replies.put(bash("seq 9 | tee output/made.txt"))
        assert "step-1" not in update.value.text()
    finally:
        replies.put("The **end**.")
        run.join()
    expect(page.locator(".finished")).to_be_in_viewport()
    expect(page.locator("#steps .step")).to_have_count(7)
    expect(reader.locator("#answer strong")).to_have_text("end")
    assert reader.locator("#step-2").bounding_box()["y"] == pytest.approx(place, abs=2)
    expect(reader.locator("#system")).to_have_attribute("open", "")
    expect(reader.get_by_role("searchbox")).to_be_focused()
    expect(reader.locator("#steps .block:visible")).to_have_count(6)
    reader.close()


def test_an_export_takes_small_files_first_and_names_what_it_left_out(page, root, tmp_path):
    folder = shutil.copytree(root / "other", tmp_path / "run")
    for name in ("a.bin", "b.bin"):
        (folder / "files" / name).write_bytes(bytes(21 * 2**20))
    for number in range(250):
        (folder / f"files/small-{number:03}.json").write_text(json.dumps(number))
    page.goto(exported(folder, tmp_path))
    expect(page.locator(".left-out")).to_contain_text("up to 20 MiB")
    expect(page.locator(".left-out li")).to_have_text(["a.bin (21 MiB)", "b.bin (21 MiB)"])
    assert downloaded(page, page.get_by_label("Download small-249.json")) == b"249"


def test_no_page_is_wider_than_a_phone(page, url):
    assert [overflow(page, f"{url}/at/{name}") for name in ("", "site", "policy", "it's limited")] == [0] * 4
