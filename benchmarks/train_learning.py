"""Does a real model learn to use the sandbox? Usage: python -m benchmarks.train_learning FOLDER

Trains SmolLM2-135M-Instruct to look facts up in files, and evaluates it before and after: on new people, with the
files emptied, and on another domain. The control trains on the same rows in plain mode. Given the same folder again,
it goes on where it stopped.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.train_tasks import write_rows

EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "training"
UNTRAINED = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS = 30
PROMPTS = {"sandbox": EXAMPLES / "lookup-prompt.yaml", "plain": EXAMPLES / "lookup-plain-prompt.yaml"}
SHARED = ("--scorer", "exact", "--max-steps", 2, "--max-reply-tokens", 24, "--network", "off", "--timeout", 3)
COMPARED = [  # The trained model, the rows, and the mode of the evaluation.
    ("sandbox", "people", "sandbox"),
    ("sandbox", "emptied", "sandbox"),
    ("sandbox", "ships", "sandbox"),
    ("plain", "people", "sandbox"),
    ("plain", "people", "plain"),
]


def sandloop(*arguments: object) -> None:
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "sandloop", *map(str, arguments)], check=True)
    print(f"[{arguments[0]} took {time.monotonic() - started:.0f} s]", flush=True)


def train(folder: Path, mode: str) -> str:
    out = folder / f"trained-{mode}"
    if not (out / "model").is_dir():
        options = ("--mode", mode, "--prompt", PROMPTS[mode], "--config", EXAMPLES / "lookup.yaml", "--steps", STEPS)
        sandloop("train", folder / "train.jsonl", "-m", UNTRAINED, "-o", out, *options, *SHARED)
    return f"local:{out / 'model'}"


def evaluate(folder: Path, name: str, model: str, rows: str, mode: str) -> Path:
    out = folder / f"{name}-on-{rows}-in-{mode}"
    if not (out / "summary.json").is_file() or summary(out)["unfinished"]:
        options = ("--modes", mode, "--prompt", PROMPTS[mode], "--temperature", 0, "-j", 32)
        sandloop("eval", folder / f"{rows}.jsonl", "-m", model, "-o", out, *options, *SHARED)
    return out


def summary(out: Path) -> dict:
    return json.loads((out / "summary.json").read_text())


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_rows(folder / "train.jsonl", "train", 1000)
    write_rows(folder / "people.jsonl", "people", 200)
    write_rows(folder / "emptied.jsonl", "people", 200, emptied=True)
    write_rows(folder / "ships.jsonl", "ships", 100)
    for trained_in, rows, mode in COMPARED:
        before = evaluate(folder, "untrained", UNTRAINED, rows, mode)
        after = evaluate(folder, trained_in, train(folder, trained_in), rows, mode)
        turns = " to ".join(f"{summary(out)['modes'][mode]['steps']:.2f}" for out in (before, after))
        print(f"\n== Trained in {trained_in} mode, evaluated on {rows} in {mode} mode. Turns: {turns}", flush=True)
        sandloop("compare", before, after)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
