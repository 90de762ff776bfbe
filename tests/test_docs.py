"""Runs the manual's commands and code, with a scripted model in place of whichever one they name."""

import ast
import asyncio
import inspect
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

import sandloop
from sandloop.cli.main import app
from sandloop.governor.policy import read_policy
from sandloop.runs.options.promptfile import read_prompt
from tests.installing import installed
from tests.programs import call
from tests.scripted import Raw
from tests.serve.launching import running
from tests.tasks.test_suite import hub

__all__ = ["hub"]

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need real weights, the Hub or a cluster, so only their options are checked. Their own tests run them.
NEEDS_MORE = re.compile(r"sandloop (train |eval math |.*--ray )")


# A row of our own in the layout of each set that the manual names, by the set's name, config and split.
PUBLISHED = {
    ("openai/gsm8k", "main", "test"): {"question": "Six times seven?", "answer": "6*7=<<6*7=42>>42\n#### 42"},
    ("cais/mmlu", "all", "test"): {
        "question": "Red?",
        "subject": "plants",
        "choices": ["Grass", "A rose"],
        "answer": 1,
    },
    ("Idavidrein/gpqa", "gpqa_diamond", "train"): {"Question": "Red?", "Correct Answer": "A rose"}
    | {f"Incorrect Answer {n}": f"Leaf {n}" for n in (1, 2, 3)},
    ("openai/openai_humaneval", "openai_humaneval", "test"): {
        "task_id": "a/0",
        "prompt": "def one():\n    'It is 1.'\n",
    }
    | {"canonical_solution": "    return 1", "test": "def check(f):\n    assert f() == 1", "entry_point": "one"},
    ("google-research-datasets/mbpp", "sanitized", "test"): {"task_id": 1, "prompt": "Give 1.", "code": "one = 1"}
    | {"test_imports": ["import math"], "test_list": ["assert one == math.exp(0)"]},
}


def publish(hub, block):
    for (dataset, config, split), row in PUBLISHED.items():
        if dataset in block:
            hub(config, [row], dataset, split)


def blocks(language):
    for page in PAGES:
        for text in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
            yield pytest.param(text, id=f"{page.parent.name}/{page.name}")


def fitting(schema):
    if "properties" in schema:
        return {name: fitting(each) for name, each in schema["properties"].items()}
    return {"integer": 7, "number": 7.5, "array": [], "boolean": True}.get(schema.get("type"), "Washer")


def obliging(request):
    """Calls a tool of the user's if there is one, and then answers in the form that is asked for."""
    added = [tool["function"] for tool in request.get("tools", ())][3:]
    if added and request["messages"][-1]["role"] == "user":
        return call(added[0]["name"], **fitting(added[0]["parameters"]))
    schema = re.search(r"JSON Schema, with nothing else: (.*)", request["messages"][0]["content"])
    text = json.dumps(fitting(json.loads(schema[1]))) if schema else "CORRECT"
    text = "No." if "Never make a test pass" in str(request["messages"]) else text
    return text if request.get("stream") else Raw({"choices": [{"message": {"content": text}}]})


@pytest.fixture
def model(scripted, tmp_path, monkeypatch):
    """In a folder that holds the files that the manual speaks of."""
    server = scripted(obliging)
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
    for page in PAGES:  # A block that follows a file's name is that file.
        for name, text in re.findall(
            r"`([\w.]+\.(?:py|json)|Dockerfile)`:\n\n```\w+\n(.*?)^```", page.read_text(), re.S | re.M
        ):
            Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    Path("answers.jsonl").write_text(json.dumps({"answer": "42", "ground_truth": "42"}))
    return server


@pytest.mark.parametrize("block", [block for block in blocks("sh") if "sandloop " in block.values[0]])
def test_commands(block, model, scripted, hub):
    publish(hub, block)
    if earlier := re.search(r"runs/FOLDER|(?<=--continue )\S+", block):
        sandloop.run("Go.", out=earlier[0], max_steps=1, **scripted("").options)
    if "sandloop export" in block:
        sandloop.evaluate("questions.csv", out="teacher", modes="sandbox", **scripted("42").options)
        block = block.partition(">")[0]
    if "sandloop audit" in block:
        sandloop.run("Go.")
    for line in re.findall(r"^(?:accelerate .*-m )?(sandloop .*)", block.replace("\\\n", ""), re.MULTILINE):
        name, *arguments = shlex.split(line, comments=True)[1:]
        arguments = [re.sub(r"^(openai|anthropic|ollama|local):.*", "openai:scripted", word) for word in arguments]
        arguments += ["--base-url", model.url] * ("--continue" in arguments)
        if "--check" in arguments:  # The scripted model mends nothing.
            arguments[arguments.index("--check") + 1] = "true"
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


@pytest.mark.parametrize("block", [block for block in blocks("python") if "extending" not in block.id])
def test_code(block, model, hub):
    publish(hub, block)
    block = re.sub(r'model="openai:[^"]*"', 'model="openai:scripted"', block)
    with ExitStack() as stack:
        if "127.0.0.1:8000" in block:
            block = block.replace("http://127.0.0.1:8000/v1", stack.enter_context(running("serve", cwd="."))[1])
        code = compile(block, "the manual", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(outcome := eval(code, {"sandloop": sandloop, "__name__": "__main__"})):
            asyncio.run(outcome)


def test_the_extensions_need_only_public_names_and_run_from_a_wheel(model, tmp_path):
    python = installed(ROOT, tmp_path / "installed")
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/extending.md").read_text(), re.S | re.M)
    assert len(examples) == 4
    for number, code in enumerate(examples):
        imported = set(re.findall(r"^(?:from|import) ([\w.]+)", code, re.M))
        assert {name for name in imported if name.partition(".")[0] not in sys.stdlib_module_names} == {"sandloop"}
        Path(f"example{number}.py").write_text(code)
    # The other libraries' types take minutes to read, and the examples use none of them.
    unread = [
        "anthropic",
        "google",
        "httpx2",
        "jinja2",
        "mcp",
        "numpy",
        "openai",
        "peft",
        "pydantic_ai",
        "ray",
        "rich",
        "torch",
        "transformers",
    ]
    sections = f"[mypy]\n[mypy-{','.join(f'{name}.*' for name in unread)}]"
    Path("mypy.ini").write_text(f"{sections}\nfollow_imports = skip\nfollow_imports_for_stubs = true")
    files = sorted(Path().glob("example?.py"))
    Path("typed.py").write_text(
        "from typing import Any, assert_type\nimport sandloop\n"
        "assert_type(sandloop.run('', schema=list[int]).output, list[int])\n"
        "assert_type(sandloop.Session(schema=int).run('').output, int)\n"
        "assert_type(sandloop.run('').output, Any)\n"
    )
    typed = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "typed.py", *files],
        capture_output=True,
        text=True,
    )
    assert typed.returncode == 0, typed.stdout
    Path("all.py").write_text("".join(f"import {file.stem}\n" for file in files) + "print(example0.sandloop.__file__)")
    done = subprocess.run([python, "all.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *said, home = done.stdout.splitlines()
    assert (said, home.startswith(str(tmp_path))) == (["CORRECT", "$ cd /testbed", "CORRECT", "CORRECT", "0.0"], True)


def test_the_reference_is_what_the_docstrings_make_and_has_every_name():
    page = (ROOT / "docs/api.md").read_text()
    assert runpy.run_path(str(ROOT / "scripts/reference.py"))["page"]() == page, "run scripts/reference.py"
    assert sorted(re.findall(r"^### `(\w+)`", page, re.M)) == sorted(sandloop.__all__)


@pytest.mark.parametrize("block", list(blocks("yaml")))
def test_files(block, tmp_path):
    (tmp_path / "file.yaml").write_text(block)
    assert (read_prompt if "system_prompt" in block else read_policy)(tmp_path / "file.yaml")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\(([\w./]*)#([\w-]+)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / target if target else page).read_text(), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
