import pytest

from sandloop.evals.api import evaluate
from tests.evals.helpers import doubling


@pytest.fixture
def data(tmp_path):
    return doubling(tmp_path / "data.jsonl", 4)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(data, out):
    """Evaluates a scripted model, by default on four numbers to double."""
    return lambda server, on=data, **options: evaluate(
        on, **{**server.options, "network": "off", "out": out, **options}
    )
