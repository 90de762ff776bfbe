"""The peer that the benchmarks compare with: `llm-in-sandbox` 0.2.0, in a virtual environment of its own.

with reference.on_docker() as environment:
    figures = reference.run("box = start(); print(json.dumps(box.run('echo hi'))); box.close()", environment)
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

from benchmarks import engines

REQUIREMENT = "llm-in-sandbox==0.2.0"
VENV = engines.TOOLS / "reference"
# Otherwise it fetches a price list on import.
OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
_PRELUDE = f"""
import json, time
from llm_in_sandbox.docker_runtime import DockerRuntime
IMAGE = {engines.IMAGE!r}
def start():
    return DockerRuntime(IMAGE, logger=False, network_mode="none")
"""


def install():
    """The folder of its programs (`python`, `llm-in-sandbox`), after installing it if that has not been done."""
    if not (VENV / "installed").exists():
        shutil.rmtree(VENV, ignore_errors=True)
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
        subprocess.run([VENV / "bin/pip", "install", "--quiet", REQUIREMENT], check=True, stdout=sys.stderr)
        (VENV / "installed").touch()
    return VENV / "bin"


@contextmanager
def on_docker():
    """Run a private Docker daemon that holds `engines.IMAGE`, and give the whole environment for the reference."""
    if reason := engines.missing():
        raise SystemExit(reason)
    install()
    with engines.docker() as variables:
        yield os.environ | variables | OFFLINE


def run(code, environment):
    """Run Python code beside the reference, and give the JSON on its last line of output.

    The code finds `json`, `time`, `IMAGE`, and `start()`, which gives a `DockerRuntime` that has no network.
    """
    done = subprocess.run(
        [install() / "python", "-c", _PRELUDE + code], env=environment, stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])
