"""Writes docs/api.md from the docstrings. Usage: .venv/bin/python scripts/reference.py"""

import ast
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path

import sandloop
from sandloop.core.options import flag_of, help_of, options_of
from sandloop.evals.api import EvaluationOptions
from sandloop.evals.settings import EvalSettings
from sandloop.runs.options.keywords import RunOptions, SandboxOptions
from sandloop.runs.options.settings import KINDS
from sandloop.tasks.settings import DataSettings, Scoring

SECTIONS = {
    "Running": "run arun Session Result StopReason Usage",
    "Sandboxes": "open_sandbox BasicSandbox Sandbox FullSandbox BlockingSandbox Completed Executed Snapshot "
    "BlockingSnapshot",
    "Evaluating": "evaluate Task Episode Summary ModeSummary Difference Group",
    "Training": "train Training",
    "Policies": "Step",
    "Models": "Model Abilities Request Tool ModelEvent",
    "Messages": "Message System User Reply Call ToolResult Image Sample",
    "Events": "Event Started Network Intervention Notice Shortened Added Finished Piece Retraction Output Spent",
    "Errors": "SandloopError UsageError ProviderError SandboxError TransientError ContextOverflowError",
}
OPENING = """# API reference

These are all the public names of `sandloop`, and they stay compatible. [In a program](python.md) explains how they work
together. `scripts/reference.py` makes this page from the docstrings.
"""


def definition(name: str) -> tuple[ast.stmt, list[str]]:
    """A public name's statement, and the lines of its file."""
    home = next(module for module, names in sandloop._HOMES.items() if name in names)
    source = inspect.getsource(import_module(f"sandloop.{home}"))
    return next(node for node in ast.parse(source).body if name_of(node) == name), source.splitlines()


def name_of(node: ast.stmt) -> str:
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", node)
    return getattr(target, "id", None) or getattr(target, "name", "")


def signature(node: ast.FunctionDef | ast.AsyncFunctionDef, lines: list[str]) -> list[str]:
    marks = ["    @property"] * any(ast.unparse(each) == "property" for each in node.decorator_list)
    end = max(node.lineno, node.returns.end_lineno)
    head = "\n".join(lines[node.lineno - 1 : end]).removesuffix(" ...")
    if any(ast.unparse(each) == "contextmanager" for each in node.decorator_list):
        head = head.replace("-> Iterator[", "-> AbstractContextManager[")
    return [*marks, head]


def member(node: ast.stmt, lines: list[str]) -> list[str]:
    name = name_of(node)
    is_the_users_to_call = name == "__init__" and "**options" in ast.unparse(node)
    if not name or (name.startswith("_") and name != "_" and not is_the_users_to_call):
        return []
    if isinstance(node, ast.AnnAssign):
        text = "\n".join(lines[node.lineno - 1 : node.end_lineno])
        if "repr=False" in text and name not in ("type", "memo"):  # For sandloop's own use.
            return []
        above = [line for line in lines[node.lineno - 2 : node.lineno - 1] if line.lstrip().startswith("#")]
        text = re.sub(r"field\(default=(.*?), \w+=False\)", r"\1", text)
        text = text.replace("cast(Any, None)", "None")
        return [*above, re.sub(r"field\(default_factory=dict.*?\)", "{}", text)]
    *marks, head = signature(node, lines)
    if not (words := ast.get_docstring(node)):
        return ["", *marks, f"{head} ..."]
    return ["", *marks, head, textwrap.indent(f'"""{words}"""', " " * 8)]


def entry(name: str) -> str:
    node, lines = definition(name)
    if isinstance(node, ast.Assign):
        value = getattr(sandloop, name)
        kinds = [getattr(kind, "__name__", repr(kind)) for kind in value.__args__]
        return (
            f"### `{name}`\n\n"
            + textwrap.fill(f"One of {', '.join(f'`{kind}`' for kind in kinds)}.".replace("'", '"'), 120)
            + "\n"
        )
    if isinstance(node, ast.ClassDef):
        members = [line for each in node.body for line in member(each, lines)]
        code = [lines[node.lineno - 1] + " ..." * (not members), *members[members[:1] == [""] :]]
    else:
        code = [f"{signature(node, lines)[0]} ..."]
    return f"### `{name}`\n\n{ast.get_docstring(node)}\n\n```py\n" + "\n".join(code) + "\n```\n"


def keywords() -> str:
    def row(name: str) -> str:
        declared, spec = options_of(*KINDS, EvalSettings, DataSettings, Scoring)[name]
        flag = f"`{spec.flags[-1] if spec.flags else flag_of(name)}`" if spec.has_flag else ""
        return f"| `{name}` | {flag} | {help_of(declared, spec)} |"

    groups = {
        "`open_sandbox` takes these, as `SandboxOptions`:": SandboxOptions,
        "`run`, `arun` and `Session` take those, `schema`, and these, as `RunOptions`:": RunOptions,
        "`evaluate` takes all of them but `mode`, and these, as `EvaluationOptions`:": EvaluationOptions,
    }
    parts, seen = ["## Keywords\n"], set()
    for words, typed in groups.items():
        rows = [row(name) for name in typed.__annotations__ if name not in seen]
        parts.append("\n".join([words, "", "| Keyword | Option | Meaning |", "| --- | --- | --- |", *rows, ""]))
        seen |= typed.__annotations__.keys()
    return "\n".join(parts)


def page() -> str:
    sections = ("\n".join([f"## {title}\n", *map(entry, names.split())]) for title, names in SECTIONS.items())
    return "\n".join([OPENING, next(sections), keywords(), *sections])


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/api.md").write_text(page())
