"""The command that would give the same options again, which a folder keeps for when it has to be resumed."""

import json
import os
from collections.abc import Mapping
from typing import Any

from sandloop.core.options import flag_of
from sandloop.tasks.checking import NO_MODEL

# These may hold a secret or come from the environment, so their stored form is given.
_AS_STORED = ("model", "base_url", "judge_base_url", "env", "extra_body")


def command_for(data: object, options: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any] | None:
    """Its `arguments`, and the `folder` in which they were given. None if a program gave objects for some."""
    if not isinstance(data, str | os.PathLike) or stored.get("objects"):
        return None
    arguments = [os.path.join(".", data) if os.fspath(data).startswith("-") else os.fspath(data)]
    given = {**options, **{name: stored.get(name) for name in _AS_STORED}, "api_key": None}
    if given["model"] == NO_MODEL:
        del given["model"]
    for name, value in given.items():
        flag = "--input" if name == "inputs" else flag_of(name)
        if isinstance(value, bool):
            arguments += [flag] * value
        elif name == "extra_body" and value:
            arguments += [flag, json.dumps(value)]
        elif value is not None:
            values = value if isinstance(value, list | tuple) else [value]
            if not all(isinstance(each, str | int | float | os.PathLike) for each in values):
                return None
            texts = [",".join(values)] if name == "modes" else map(str, values)
            arguments += [word for text in texts for word in (flag, text)]
    try:
        return {"folder": os.getcwd(), "arguments": arguments}
    except OSError:
        return None
