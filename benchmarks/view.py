"""How long Chromium takes to open the largest pages, beside the smallest, and what a large report takes to write.

python -m benchmarks.view
"""

import json
import os
import shutil
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

from sandloop.evals.analysis.summary import summarise
from sandloop.viewer.export import write_report
from tests.serve.launching import chromium, running

SAMPLE_RUN = Path(__file__).parents[1] / "tests/runs/format-1"
SAMPLE_EVALUATION = Path(__file__).parents[1] / "tests/evals/sample-v1"
ROWS = 10_000


def lay_out_runs(root):
    for name in ("small", "run", "patch"):
        shutil.copytree(SAMPLE_RUN, root / name)
    events = [json.loads(line) for line in (SAMPLE_RUN / "events.jsonl").read_text().splitlines()]
    reply, call, result = events[2:5]
    result["text"] = "a line of output that is about as long as real ones are\n" * 40
    reply["reasoning"] = "- The **total** of `prices` is $x^2 + 1$, so the test of that part is what fails here.\n" * 8
    source = "def total(basket):\n    return sum(price * count for price, count in basket)  # In cents.\n" * 15
    edit = {"command": "create", "path": "prices.py", "file_text": source}
    calls = call, call | {"name": "str_replace_editor", "arguments": json.dumps(edit)}
    steps = [[{**reply, "text": f"Now `step_{n}` needs **another** look."}, calls[n % 2], result] for n in range(1000)]
    write_lines(root / "run/events.jsonl", [*events[:2], *(event for step in steps for event in step), *events[5:]])
    hunk = (
        "@@ -0,0 +1,500 @@\n" + "+    total = sum(price * count for price, count in basket)  # A line of code.\n" * 500
    )
    (root / "patch/changes.patch").write_text("".join(f"diff --git a/{n}.py b/{n}.py\n{hunk}" for n in range(500)))
    for number in range(ROWS):
        link_run(root / "small", root / f"list/{number}")


def link_run(source, folder):
    folder.mkdir(parents=True)
    for name in ("events.jsonl", "result.json"):
        os.link(source / name, folder / name)


def lay_out_evaluation(root):
    folder = shutil.copytree(SAMPLE_EVALUATION, root / "evaluation")
    line = json.loads((folder / "results.jsonl").read_text().splitlines()[0])
    lines = [
        line
        | {"id": number, "cluster": str(number), "mode": mode, "score": float(number % period == 0)}
        | {"answer": f"{'So it goes on. ' * 20}It is \\boxed{{{number}}}.", "run": f"runs/{number}.{mode}.0"}
        for number in range(ROWS)
        for mode, period in (("sandbox", 2), ("plain", 3))
    ]
    write_lines(folder / "results.jsonl", lines)
    questions = ({"id": number, "question": f"Find $x$, where $x^2 = {number}$."} for number in range(ROWS))
    write_lines(folder / "rows.jsonl", questions)
    for each in lines:
        link_run(root / "small", folder / each["run"])
    (summary := summarise(folder)).save()
    shutil.copytree(folder, root / "unfinished", ignore=shutil.ignore_patterns("runs", "summary.json"))
    return summary


def write_lines(path, items):
    path.write_text("".join(json.dumps(item) + "\n" for item in items))


def measure_report(summary):
    began = time.perf_counter()
    write_report(summary)
    seconds, size = time.perf_counter() - began, (summary.folder / "report.html").stat().st_size
    tracemalloc.start()
    write_report(summary)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"writing the report: {seconds:.1f} s for {size / 2**20:.0f} MiB, with {peak / 2**20:.0f} MiB of memory")


def seconds_to_open(page, url, wanted, count):
    page.goto("about:blank")
    began = time.perf_counter()
    page.goto(url)
    page.evaluate("new Promise(painted => requestAnimationFrame(() => setTimeout(painted)))")
    seconds = time.perf_counter() - began
    assert page.locator(wanted).count() == count
    return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        lay_out_runs(root := Path(folder))
        measure_report(lay_out_evaluation(root))
        with running("view", ".", cwd=root) as (_, url), chromium() as browser:
            page = browser.new_page()
            pages = {
                f"{url}/at/small": (".call", 1),
                f"{url}/at/run": (".call", 1000),
                f"{url}/at/patch": (".index li", 500),
                f"{url}/at/evaluation": ("text=10,000 rows, page 1", 1),
                f"{url}/at/evaluation?q=9999": ("a.row", 1),
                f"{url}/at/unfinished": ("text=10,000 rows, page 1", 1),
                f"{url}/at/list": ("text=10,000 results, page 1", 1),
                f"{url}/at/list?q=9999": (".entry", 1),
                (root / "evaluation/report.html").as_uri(): ("text=10,000 rows, page 1", 1),
            }
            for address, check in pages.items():
                times = [seconds_to_open(page, address, *check) for _ in range(5)]
                name = address.rpartition("/")[2]
                print(f"{name}: {statistics.median(times):.2f} s, and {times[0]:.2f} s the first time")
