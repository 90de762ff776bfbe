import json

import pytest

from sandloop.core.errors import UsageError
from sandloop.evals.analysis.compare import compare
from sandloop.evals.api import evaluate
from tests.evals.helpers import doubler, number_in, write_rows


@pytest.fixture
def evaluated(scripted, tmp_path):
    def make(name, model, numbers=range(20), **options):
        data = write_rows(tmp_path / "data.jsonl", [{"question": f"Double {n}.", "answer": 2 * n} for n in numbers])
        options = {"modes": "plain", "network": "off", **options}
        return evaluate(
            data, model=f"openai:{name}", base_url=scripted(model).url, out=tmp_path / name, **options
        ).folder

    return make


def test_it_gives_b_less_a_on_the_problems_that_both_have(evaluated, command):
    evaluated("a", doubler)
    evaluated("b", lambda request: str(2 * number_in(request)), numbers=range(21, -1, -1))
    done = command("compare", "a", "b")
    assert "Plain: A 50.0%, B 100.0%\nThe score is 50.0 points higher for B than for A" in done.stdout
    assert "Left out: 2 problems" in done.stdout
    back = json.loads(command("compare", "b", "a", "--json").stdout)
    assert (back["modes"]["plain"]["difference"]["mean"], "model" in back["changed"]) == (-0.5, True)


def test_folders_with_one_mode_each_are_compared_across_modes(evaluated):
    comparison = compare(evaluated("a", doubler, range(2)), evaluated("b", doubler, range(2), modes="sandbox"))
    assert comparison.modes["sandbox less plain"].difference.mean == 0.5


def test_folders_that_do_not_compare_are_refused(evaluated, tmp_path):
    a = evaluated("a", doubler, range(2))
    others = {"in common": evaluated("b", doubler, [7, 8]), "scored by": evaluated("c", doubler, [0], scorer="exact")}
    for message, b in {**others, "not an evaluation folder": tmp_path}.items():
        with pytest.raises(UsageError, match=message):
            compare(a, b)
