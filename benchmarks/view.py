"""How long Chromium takes to open a run of 1,000 steps and an evaluation of 10,000 rows, beside the smallest run.

python -m benchmarks.view
"""

import json
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from tests.serve.launching import chromium, running

TESTS = Path(__file__).parents[1] / "tests"


def lay_out(root):
    for name, sample in {"small": "runs/format-1", "run": "runs/format-1", "evaluation": "evals/sample-v1"}.items():
        shutil.copytree(TESTS / sample, root / name)
    events = [json.loads(line) for line in (root / "run/events.jsonl").read_text().splitlines()]
    events[4]["text"] = "a line of output that is about as long as real ones are\n" * 40
    write_lines(root / "run/events.jsonl", [*events[:2], *events[2:5] * 1000, *events[5:]])
    line = json.loads((root / "evaluation/results.jsonl").read_text().splitlines()[0])
    rows = (
        {
            **line,
            "id": number,
            "cluster": str(number),
            "mode": mode,
            "score": number % period == 0,
            "answer": "so " * 99,
        }
        for number in range(10_000)
        for mode, period in (("sandbox", 2), ("plain", 3))
    )
    write_lines(root / "evaluation/results.jsonl", ({**row, "score": float(row["score"])} for row in rows))


def write_lines(path, items):
    path.write_text("".join(json.dumps(item) + "\n" for item in items))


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
        lay_out(Path(folder))
        with running("view", ".", cwd=folder) as (_, url), chromium() as browser:
            page = browser.new_page()
            pages = {"small": (".call", 1), "run": (".call", 1000), "evaluation": ("text=All (10,000)", 1)}
            for name, check in pages.items():
                times = [seconds_to_open(page, f"{url}/at/{name}", *check) for _ in range(5)]
                print(f"{name}: {statistics.median(times):.2f} s, and {times[0]:.2f} s the first time")
