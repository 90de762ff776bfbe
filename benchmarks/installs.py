"""Installs the package outside the checkout, as users do, and gives each install a job.

python -m benchmarks.installs [EXTRA...]

The base install is tried from a wheel and from a git URL. Each extra named is then added to the first, and tried.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.scripted import Scripted, bash

ROOT = Path(__file__).parents[1]
SMALL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"


def model(body):
    last = body["messages"][-1]
    return bash("echo $((6 * 7))") if "tools" in body and last["role"] == "user" else last["content"]


def call(*command, status=0):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr * bool(status)


def install(*requirements):
    call(folder / "venv/bin/pip", "install", "--constraint", ROOT / "constraints.txt", *requirements)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Scripted(model) as server:
        folder = Path(scratch)
        sandloop = folder / "venv/bin/sandloop"
        (folder / "rows.csv").write_text("question,answer,context\nWhat is it?,42,It is 42.\n")
        call(sys.executable, "-m", "venv", "venv")
        call(sys.executable, "-m", "build", "--wheel", "--outdir", ".", ROOT)
        (wheel,) = folder.glob("*.whl")
        for source in (wheel, f"git+{ROOT.as_uri()}"):
            call(folder / "venv/bin/pip", "uninstall", "--yes", "sandloop")
            install(source)
            assert call(sandloop, "run", "Multiply.", *server.flags) == "42\n"
            print(f"runs a task: {source}")
        assert "`local` extra" in call(sandloop, "run", "Multiply.", status=2)
        assert "`eval` extra" in call(sandloop, "eval", "rows.csv", status=2)
        small = ["-m", SMALL, "--max-reply-tokens", "2", "--max-steps", "1"]
        jobs = {
            "serve": (["view", next((folder / "runs").iterdir()), "--html", "run.html"], 0),
            "eval": (["eval", "rows.csv", *server.flags], 0),
            "ray": (["eval", "rows.csv", *server.flags, "--ray", "local"], 0),
            "local": (["run", "Count to a hundred.", "--mode", "plain", *small], 1),
            "train": (["train", "rows.csv", *small, "--steps", "1", "-o", "trained"], 0),
        }
        for extra in sys.argv[1:]:
            install(f"{wheel}[{extra}]")
            call(sandloop, *jobs[extra][0], status=jobs[extra][1])
            print(f"works: {extra}")
