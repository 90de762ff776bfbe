import csv
import io
import json

import pytest

from sandloop.core.errors import UsageError
from sandloop.evals.analysis import tables
from sandloop.evals.analysis.compare import compare
from sandloop.evals.analysis.standings import standings
from sandloop.evals.api import evaluate
from tests.evals.helpers import doubler, number_in
from tests.scripted import Scripted

ROWS = [
    {"question": f"Double {n}.", "answer": 2 * n, "Kind": ["even", "odd"][n % 2], "tags": [f"Level {n + 8}"] * (n < 3)}
    for n in range(6)
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A model that is right for even numbers, one that is always right, and the first on other data."""
    made, home = [], tmp_path_factory.mktemp("many")
    other = [{"question": "Double 9.", "answer": 18, "kind": "odd"}]
    kinds = {
        "half": (doubler, ROWS),
        "a_b|c&d": (lambda request: str(2 * number_in(request)), ROWS),
        "=1+1": (doubler, other),
    }
    for name, (model, rows) in kinds.items():
        with Scripted(model) as server:
            options = {"model": f"openai:{name}", "base_url": server.url, "modes": "plain", "by": "kind"}
            made.append(evaluate(rows, out=home / str(len(made)), **options).folder)
    return made


def test_by_gives_a_result_for_each_value(folders, run, scripted):
    groups = json.loads((folders[0] / "summary.json").read_text())["groups"]
    assert {name: group["modes"]["plain"]["score"] for name, group in groups.items()} == {"even": 1, "odd": 0}
    assert "By kind" in (folders[0] / "report.html").read_text()
    assert list(run(scripted(doubler), ROWS, modes="plain", by="tags").groups) == [
        "(none)",
        "Level 8",
        "Level 9",
        "Level 10",
    ]
    with pytest.raises(UsageError, match="no such column; name one of Kind, tags"):
        run(scripted(), ROWS, by="topic")


def test_two_folders_are_compared_group_by_group(folders):
    groups = compare(*folders[:2], "kind").groups
    assert {name: modes["plain"].difference.mean for name, modes in groups.items()} == {"even": 0, "odd": 1}


def test_many_folders_are_each_paired_with_the_first_that_has_their_problems(folders, command):
    lines = list(csv.DictReader(io.StringIO(command("compare", *folders, "--table", "csv").stdout)))
    assert [(line["Plain"], line["Plain less baseline"]) for line in lines] == [
        ("50.000", ""),
        ("100.000", "50.000"),
        ("0.000", ""),
    ]
    by_kind = standings(folders, "kind")
    assert [each.group for each in by_kind] == ["even"] * 2 + ["odd"] * 3 + ["All"] * 3


def test_names_stay_text_in_each_kind_of_table(folders):
    table = tables.table_of(standings(folders))
    assert "| openai:a\\_b\\|c\\&d | 6 | 100.0 (" in tables.markdown(table)
    assert "openai:a\\_b\\textbar{}c\\&d & 6 & $100.0$ {\\scriptsize $(" in tables.latex(table)
    assert tables.as_csv({"Model": ["=1+1", "-3"]}) == "Model\n'=1+1\n-3\n"
