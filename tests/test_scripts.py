"""The set-up scripts, with stand-ins for the programs that would install something."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name in ("pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{script}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("line", "extras"),
    [
        ("", "local"),
        ("run Hello.", "local"),
        ("run Hello. -m local:a/b", "local"),
        ("run Hello. -m openai:a --max-steps 3", ""),
        ("chat --model=anthropic:a", ""),
        ("run Hello. -mollama:a", ""),
        ("run Hello. -m openai:a --policy policy.yaml", "local"),
        ("run --continue earlier", ""),
        ("eval a.csv -m openai:a", "eval"),
        ("eval a.csv -m openai:a --judge local:a/b", "local,eval"),
        ("eval a.csv -m openai:a --ray local", "ray"),
        ("score a.csv", "eval"),
        ("serve", "local,serve"),
        ("serve -m openai:a", "serve"),
        ("mcp", "serve"),
        ("view", "serve"),
        ("run --help", ""),
    ],
)
def test_the_quickstart_takes_torch_only_for_a_local_model(clone, line, extras):
    program(clone / "scripts/setup", 'echo "$1"')
    program(clone / ".venv/bin/sandloop", "true")
    (clone / "policy.yaml").write_text("companion: local:a/b\n")
    shutil.copytree(ROOT / "tests/runs/format-1", clone / "earlier")
    assert subprocess.check_output(["scripts/quickstart", *line.split()], cwd=clone, text=True) == f"{extras}\n"


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has a GPU")
def test_a_release_candidate_is_passed_over_and_torch_is_the_cpu_build(clone):
    candidate = "import sys; sys.version_info = type('V', (tuple,), {'releaselevel': 'candidate'})((3, 11, 0))"
    for name in ("python3", "python3.11", "python3.12", "python3.13", "python3.14"):
        program(clone / "bin" / name, f'exec {sys.executable} -c "{candidate}; $2"')
    fetched = """echo "$*" >>log
        [[ $2 == venv ]] && mkdir -p .venv/bin && cp "$0" .venv/bin/python
        [[ $* != *+cpu* ]]"""
    program(clone / "fetched", fetched)
    program(clone / "bin/uv", f'echo "uv $*" >>log; [[ $2 != find ]] || echo {clone}/fetched')
    program(clone / "bin/nvidia-smi", "false")
    program(clone / "scripts/setup-bwrap", "true")
    subprocess.run(["scripts/setup", "local"], cwd=clone, env={"PATH": f"{clone}/bin:/usr/bin:/bin"}, check=True)
    log = (clone / "log").read_text()
    assert (
        log.index("uv python install") < log.index("-m venv") < log.index("--torch-backend cpu") < log.index(".[local]")
    )
