import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.programs import play
from tests.scripted import Scripted

__all__ = ["play"]

ENGINES = ("podman", "docker")
AS_UNDER_DOCKER = ("test_inputs.py", "test_saved.py")  # Long tests, which every run makes under Docker.
LONGEST = ("tests/sandbox/test_ordinary_user.py", *ENGINES, "tests/training")


def group_of(item):
    """Tests that share something slow to start run in one worker: an engine, PyTorch, or a file's fixtures."""
    kind = item.callspec.params.get("kind") if hasattr(item, "callspec") else None
    file = item.nodeid.partition("::")[0]
    return kind if kind in ENGINES else "tests/training" if file.startswith("tests/training/") else file


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
        if group_of(item) == "podman" and item.path.name in AS_UNDER_DOCKER:
            item.add_marker(pytest.mark.slow)
    yield
    items.sort(key=lambda item: group_of(item) not in LONGEST)  # So that no worker is left with a long one at the end.


@pytest.fixture(scope="session")
def shared_data():
    """Public test sets, which lie beside the checkout and are no part of it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session", autouse=True)
def no_accounts():
    """The developer's own keys and models must never be used."""
    prefixes = ("OPENAI_", "ANTHROPIC_", "GOOGLE_API", "GEMINI_", "DEEPSEEK_", "OPENROUTER_", "OLLAMA_")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith((*prefixes, "SANDLOOP_MODEL", "SANDLOOP_BASE_URL", "SANDLOOP_API_KEY")):
                patch.delenv(name)
        yield


@pytest.fixture
def scripted():
    """Starts scripted models, and stops them after the test."""
    with ExitStack() as stack:
        yield lambda *steps, **more: stack.enter_context(Scripted(*steps, **more))


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("sandloop.models.retry.FIRST_WAIT", 0.001)


@pytest.fixture
def command(tmp_path):
    """Runs the real command in an empty folder."""

    def run(*arguments, stdin="", env=None):
        return subprocess.run(
            [sys.executable, "-m", "sandloop", *map(str, arguments)],
            cwd=tmp_path,
            input=stdin,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture
def events_in():
    """Reads a run folder's events as any program would."""

    def read(folder, *types):
        events = [json.loads(line) for line in (folder / "events.jsonl").read_bytes().splitlines()]
        return [event for event in events if not types or event["type"] in types]

    return read
