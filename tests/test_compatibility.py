"""Installs the first release from the history, and holds today's code to what that one did and stored."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import sandloop
from sandloop.evals.analysis.compare import compare
from sandloop.evals.analysis.summary import summarise_lines
from sandloop.runs.applying import prepare_merge
from sandloop.viewer.export import standalone_page
from tests.evals.helpers import doubler, number_in
from tests.installing import released
from tests.scripted import Scripted, bash, failure

PROGRAM = Path(__file__).with_name("released_program.py")


def model(request):
    if "Refuse." in json.dumps(request):
        return failure(400, "no")
    if request.get("tools") and request["messages"][-1]["role"] == "user":
        return bash(
            f"[ -f input/in.txt ] && echo more >>input/in.txt; echo $(({number_in(request)} * 2)) | tee output/n"
        )
    return doubler(request)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """The program's findings under the release and today, the release's folders, and the requests that it sent."""
    home, findings = tmp_path_factory.mktemp("release"), []
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with Scripted(model) as server:
        for python, folder in ((released(home), home / "then"), (sys.executable, home / "now")):
            folder.mkdir()
            done = subprocess.run([python, PROGRAM, server.url], cwd=folder, env=environment, capture_output=True)
            assert done.returncode == 0, done.stderr.decode()
            findings.append(json.loads(done.stdout) | {"requests": server.requests.copy()})
    return *findings, home / "then"


def test_a_program_written_against_the_release_finds_the_same(ran):
    then, now, _ = ran
    assert then["home"] != now["home"] and then["found"] == now["found"] and len(now["found"]) == 9
    assert set(then["names"]) <= set(now["names"]) and set(then["flags"]) <= set(now["flags"])


def test_the_documented_module_for_inspect_still_imports():
    from sandloop.sandbox.inspect import Config

    assert Config(network="off").network == "off"


@pytest.mark.parametrize(("name", "task"), [("unfinished", None), ("finished", "Again.")])
def test_its_runs_go_on_with_the_prompt_and_the_tools_that_they_began_with(ran, scripted, tmp_path, name, task):
    then, _, folder = ran
    server = scripted(bash("cat input/in.txt output/n"), lambda request: request["messages"][-1]["content"])
    result = sandloop.run(task, continue_=folder / name, out=tmp_path / "on", base_url=server.url)
    assert result.answer == f"given\nmore\n{42 if task else 8}"
    first, released_first = server.requests[0], then["requests"][0]
    assert (first["messages"][0], first["tools"]) == (released_first["messages"][0], released_first["tools"])


def test_its_evaluation_goes_on_with_its_wording_and_pays_for_nothing_twice(ran, scripted):
    then, _, folder = ran
    server = scripted(model)
    options = {"scorer": "number", "modes": "sandbox", "network": "off", "jobs": 1, **server.options}
    assert sandloop.evaluate(folder / "rows.csv", out=folder / "half", **options).modes["sandbox"].n == 4
    assert {number_in(request) for request in server.requests} == {2, 3}
    last = next(r for r in reversed(then["requests"]) if len(r["messages"]) == 2 and "Double 1." in str(r))
    assert json.dumps(server.requests[0]).replace("Double 2.", "Double 1.") == json.dumps(last)


def test_its_folders_open_and_its_changes_apply(ran, tmp_path):
    folder = ran[2]
    assert all("Double" in standalone_page(folder / name, summarise_lines) for name in ("finished", "unfinished"))
    assert compare(folder / "begun", folder / "begun").modes["sandbox"].difference.problems == 2
    merge = prepare_merge(folder / "finished")
    assert merge.edits[folder / "in.txt"].merged.data == b"given\nmore\n"
