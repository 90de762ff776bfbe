"""Runs the manual's commands and code, with a scripted model in place of whichever one they name."""

import ast
import asyncio
import inspect
import json
import re
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

import sandloop
from sandloop.cli.main import app
from sandloop.governor.policy import read_policy
from sandloop.runs.promptfile import read_prompt
from tests.serve.launching import running

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need real weights, the Hub or a cluster, so only their options are checked. Their own tests run them.
NEEDS_MORE = re.compile(r"sandloop (train |eval math |.*--ray )")


def blocks(language):
    for page in PAGES:
        for text in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
            yield pytest.param(text, id=f"{page.parent.name}/{page.name}")


@pytest.fixture
def model(scripted, tmp_path, monkeypatch):
    """In a folder that holds the files that the manual speaks of."""
    server = scripted(lambda _: "CORRECT")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SANDLOOP_MODEL", "openai:scripted")
    monkeypatch.setenv("SANDLOOP_BASE_URL", server.url)
    for name, source in {"examples": "examples", "docs": "docs", "my-project": "examples"}.items():
        shutil.copytree(ROOT / source, name)
    for name in ("results-before", "results-after"):
        shutil.copytree(ROOT / "tests/evals/sample-v1", name)
    shutil.copy(ROOT / "examples/sales.csv", "sales.csv")
    for name in ("questions.csv", "essays.csv"):
        Path(name).write_text("question,answer\nWhat is 6 times 7?,42\n")
    for name in ("rows.jsonl", "held-out.jsonl"):
        Path(name).write_text(json.dumps({"question": "Who?", "answer": "Ada", "context": "Ada did."}))
    Path("answers.jsonl").write_text(json.dumps({"answer": "42", "ground_truth": "42"}))
    return server


@pytest.mark.parametrize("block", [block for block in blocks("sh") if "sandloop " in block.values[0]])
def test_commands(block, model, scripted):
    if "runs/FOLDER" in block:
        sandloop.run("Go.", out="runs/FOLDER", max_steps=1, **scripted("").options)
    for line in re.findall(r"^(?:accelerate .*-m )?(sandloop .*)", block, re.MULTILINE):
        name, *arguments = shlex.split(line, comments=True)[1:]
        arguments = [re.sub(r"^(openai|anthropic|ollama|local):.*", "openai:scripted", word) for word in arguments]
        arguments += ["--base-url", model.url] * ("--continue" in arguments)
        arguments += ["--judge-base-url", model.url] * ("--judge" in arguments)
        if NEEDS_MORE.match(line):
            typer.main.get_command(app).commands[name].make_context(name, arguments)
        elif name == "serve" or (name == "view" and not arguments):
            with running(name, *arguments, cwd="."):
                pass
        else:
            done = CliRunner().invoke(
                app, [name, *arguments], input="Hello\n" * (name == "chat"), catch_exceptions=False
            )
            assert done.exit_code == 0, (line, done.output)


@pytest.mark.parametrize("block", blocks("python"))
def test_code(block, model):
    with ExitStack() as stack:
        if "127.0.0.1:8000" in block:
            block = block.replace("http://127.0.0.1:8000/v1", stack.enter_context(running("serve", cwd="."))[1])
        code = compile(block, "the manual", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(outcome := eval(code, {"sandloop": sandloop})):
            asyncio.run(outcome)


@pytest.mark.parametrize("block", blocks("yaml"))
def test_files(block, tmp_path):
    (tmp_path / "file.yaml").write_text(block)
    assert (read_prompt if "system_prompt" in block else read_policy)(tmp_path / "file.yaml")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
