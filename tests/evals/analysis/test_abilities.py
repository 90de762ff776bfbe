import json

import pytest

from sandloop.core.messages import Call
from sandloop.evals.analysis.abilities import abilities_used


@pytest.mark.parametrize(
    ("command", "used"),
    [
        ("pip install -q rdkit", {"outside"}),
        ("python3 -m pip install rdkit", {"outside"}),
        ("sudo apt-get -y install default-jre", {"outside"}),
        ("cd input && grep -n revenue *.txt | head", {"files"}),
        ("python3 solve.py", {"computation"}),
        ("echo $((6 * 7))", {"computation"}),
        ("python3 -c \"print(len(open('a.txt').read()))\"", {"files", "computation"}),
        ("cat > solve.py <<E\nprint(1)\nE", set()),
        ("echo 'the cat likes python' > output/answer.txt", set()),
    ],
)
def test_a_command_is_sorted_by_the_programs_it_runs(command, used):
    assert abilities_used([Call("1", "execute_bash", json.dumps({"command": command}))]) == used


def test_viewing_counts_and_broken_calls_do_not():
    assert abilities_used([Call("1", "str_replace_editor", '{"command": "view"}')]) == {"files"}
    assert abilities_used([Call("1", "execute_bash", "{ls"), Call("2", "execute_bash", "3")]) == set()
