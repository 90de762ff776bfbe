"""A scripted model that doubles numbers, and data for it."""

import json
import re

from tests.scripted import bash


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def doubling(path, count):
    return write_rows(path, ({"id": f"q{n}", "question": f"Double {n}.", "answer": 2 * n} for n in range(count)))


def number_in(request):
    return int(re.search(r"Double (\d+)", json.dumps(request["messages"]))[1])


def doubler(request):
    """Right with a sandbox. Without one, it is right only for even numbers."""
    number, last = number_in(request), request["messages"][-1]
    if not request.get("tools"):
        return f"I think it is \\boxed{{{2 * number + number % 2}}}."
    return last["content"] if last["role"] == "tool" else bash(f"echo $(({number} * 2))")


def results_in(folder):
    return [json.loads(line) for line in (folder / "results.jsonl").read_bytes().splitlines()]


def scores_in(folder):
    return sorted((line["id"], line["mode"], line["repeat"], line["score"]) for line in results_in(folder))
