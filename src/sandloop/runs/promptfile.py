"""Reads a prompt file."""

import posixpath
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import yaml

from sandloop.agent.prompts import SANDBOX, Prompt
from sandloop.core.errors import UsageError
from sandloop.core.settings import Folders

MAX_BYTES = 2**20
_FOLDER_KEYS = tuple(field.name for field in fields(Folders))
_KEYS = ("system_prompt", "instance_prompt", *_FOLDER_KEYS)
_DATA_KEYS = ("dataset", "config", "split", "data_files")  # So that a task folder's config.yaml serves as one.


def read_prompt(path: Path) -> Prompt:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UsageError(f"the prompt file {path} is over 1 MiB; give long text as an --input file")
        content = yaml.safe_load(data)
    except OSError as error:
        raise UsageError(f"cannot read the prompt file {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(
            f"{path}, line {line}: {error.problem}; write each text as `system_prompt: |` with indented lines below"
        ) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not YAML ({str(error).splitlines()[0]}); save it as UTF-8 text") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} is not a prompt file; it is YAML with the keys {', '.join(_KEYS)}")
    return prompt_from(content, str(path))


def prompt_from(content: Mapping[Any, Any], source: str) -> Prompt:
    """A prompt from the keys of a prompt file. Those left out keep the built-in values."""
    given = {}
    for written, value in content.items():
        key = str(written).strip().lower().replace("-", "_").replace(" ", "_")
        if key not in (*_KEYS, *_DATA_KEYS):
            raise UsageError(f"{source} has the unknown key {written!r}; the keys are {', '.join(_KEYS)}")
        if key in _KEYS and value is not None:
            if not isinstance(value, str):
                raise UsageError(f"{source}: {key} must be text; put it in quotes, or below `{key}: |`")
            given[key] = value
    for key in given.keys() & _FOLDER_KEYS:
        if not given[key].startswith("/") or posixpath.normpath(given[key]).strip("/") == "":
            raise UsageError(f"{source}: {key} must be a full path such as /testbed, not {given[key]!r}")
        given[key] = posixpath.normpath(given[key])
    working = given.get("working_dir", Folders().working_dir)
    prompt = Prompt(
        given.get("system_prompt", SANDBOX.system_prompt),
        given.get("instance_prompt", SANDBOX.instance_prompt),
        Folders(working, given.get("input_dir", f"{working}/input"), given.get("output_dir", f"{working}/output")),
    )
    if "\0" not in prompt.system("\0", "").text + prompt.task("\0", ""):
        raise UsageError(f"{source} has no place for the task; put {{problem_statement}} in instance_prompt")
    return prompt


def prompt_keys(prompt: Prompt) -> dict[str, str]:
    """The inverse of `prompt_from`."""
    return {"system_prompt": prompt.system_prompt, "instance_prompt": prompt.instance_prompt, **asdict(prompt.folders)}
