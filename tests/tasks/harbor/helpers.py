"""Small tasks in Harbor's format, on an image that has only bash and a few of its companions."""

import pytest

import sandloop
from tests.evals.helpers import results_in

HELLO = {
    "task.toml": "",
    "instruction.md": "Write hello into greeting.txt.",
    "environment/Dockerfile": "FROM base\nWORKDIR /greetings\n",
    "solution/solve.sh": "echo hello >greeting.txt",
    "tests/test.sh": "echo Looking.; [[ $(cat greeting.txt) == hello ]]; echo $((!$?)) >/logs/verifier/reward.txt",
}


def write_task(folder, changes=()):
    """`HELLO`, with some files changed. None removes one."""
    for name, content in {**HELLO, **dict(changes)}.items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def passing_if(condition):
    return f"{condition}; echo $((!$?)) >/logs/verifier/reward.txt"


@pytest.fixture
def make(tmp_path):
    return lambda name, changes=(): write_task(tmp_path / "tasks" / name, changes)


@pytest.fixture
def play(tmp_path, small_image, forget_setups):
    """Evaluates all tasks that were made. Gives the summary, and the lines by id and mode."""

    def play(server=None, **options):
        usual = {"base_image": {"base": small_image}, "sandbox": "bwrap", "out": tmp_path / "out"}
        usual |= server.options if server else {"modes": "solution,untouched"}
        summary = sandloop.evaluate(tmp_path / "tasks", **usual | options)
        return summary, {(line["id"], line["mode"]): line for line in results_in(summary.folder)}

    return play
