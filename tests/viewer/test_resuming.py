"""The command that a page gives for an evaluation that is not whole."""

import json
import shlex

from bs4 import BeautifulSoup
from typer.testing import CliRunner

from sandloop.cli.main import app
from sandloop.evals.analysis.summary import summarise_lines
from sandloop.viewer.pages import render
from sandloop.viewer.place import Place
from tests.evals.helpers import doubler, doubling, results_in
from tests.scripted import failure


def test_the_command_on_a_page_finishes_the_evaluation_from_any_folder(run, scripted, out, tmp_path, monkeypatch):
    (start := tmp_path / "it's here").mkdir()
    monkeypatch.chdir(start)
    server = scripted(failure(400, "down"), doubler)
    doubling(start / "my rows.jsonl", 2)
    run(server, "my rows.jsonl", modes=["plain"], scorer="number", temperature=0.5, extra_body={"top_p": 0.9})
    report = BeautifulSoup(render(Place(out, out), summarise_lines), "html.parser")
    cd, folder, then, program, *arguments = shlex.split(report.select_one("#advice .command pre").text)
    assert (cd, folder, then, program) == ("cd", str(start), "&&", "sandloop")
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert ([line["score"] is None for line in results_in(out)], len(server.requests)) == ([False, False], 3)


def test_the_kept_command_holds_no_secret(run, scripted, out):
    server = scripted("0")
    secrets = {"api_key": "sk-private", "env": ["TOKEN=private"], "extra_body": {"api_key": "private"}}
    run(server, modes="plain", limit=1, base_url=server.url.replace("//", "//me:private@"), **secrets)
    arguments = json.loads((out / "settings.json").read_text())["settings"]["command"]["arguments"]
    assert ("TOKEN" in arguments, "private" in str(arguments[1:])) == (True, False)


def test_rows_that_a_program_gave_have_no_command(run, scripted, out):
    run(scripted(failure(400, "down")), [{"question": "Double 1.", "answer": 2}], modes="plain")
    assert "or the call in Python" in render(Place(out, out), summarise_lines)


def test_a_report_has_neither_the_command_nor_the_secrets_of_a_setup(run, scripted, out):
    setup = "pip install -i https://bob:private@host/x a; export HF_TOKEN='private too' REGION=north"
    run(scripted(failure(400, "down")), modes="plain", limit=1, setup=setup)
    report = BeautifulSoup((out / "report.html").read_text(), "html.parser")
    assert report.select_one("#advice .command pre").text == f"-o {out}"
    assert ("private" in str(report), "HF_TOKEN=[key] REGION=north" in report.text) == (False, True)
