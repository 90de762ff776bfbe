"""The settings that every command shares. Each field carries the name of its option."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from sandloop.core.errors import UsageError
from sandloop.core.options import Settings, option, positive
from sandloop.core.text.secrets import hidden, public_url

EMBEDDED_MODEL = "local:ibm-granite/granite-3.3-2b-instruct"
FORMER_EMBEDDED_MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"  # What began with it goes on with it.
EXAMPLE_MODEL = "openai:gpt-6.1-sol"  # What messages and the manual name. A test holds them to it.

Mode = Literal["sandbox", "plain"]
EvalMode = Literal[Mode, "solution", "untouched"]
CHECKS = ("solution", "untouched")  # The modes that have no model, and check the tasks themselves.
ToolCalls = Literal["auto", "native", "text"]
SandboxKind = Literal["auto", "bwrap", "docker", "podman", "gvisor"]
NetworkMode = Literal["off", "packages", "open"]


def parse_size(size: str | int, option: str) -> int:
    """Bytes from a size such as `512m`, `1.5G` or `4 GiB`. Units are powers of 1024."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", str(size).strip().lower())
    count = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if count < 2**20:
        raise UsageError(f"{option} {size} is not a size of 1m or more; write it as in 512m or 4g")
    return count


def full_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def several(given: Any) -> tuple[Any, ...]:
    """One item may stand without a list."""
    return (given,) if isinstance(given, str | os.PathLike) or callable(given) else tuple(given)


def _inputs(given: Any) -> tuple[Path, ...]:
    paths = several(given)
    if not all(map(str, paths)):
        raise UsageError("an --input is empty; name a file or a folder")
    return tuple(map(full_path, paths))


def _variables(given: Any) -> tuple[str, ...]:
    return tuple(f"{name}={value}" for name, value in given.items()) if isinstance(given, Mapping) else several(given)


def check_port(port: Any, flag: str) -> None:
    if isinstance(port, bool) or not isinstance(port, int) or not 0 < port < 2**16:
        raise UsageError(f"{flag} takes the sandbox's port, from 1 to 65535, and not {port!r}; the host's is chosen")


def _ports(given: Any) -> tuple[Any, ...]:
    ports = (given,) if isinstance(given, int) else several(given)
    return tuple(int(port) if isinstance(port, str) and port.strip().isdecimal() else port for port in ports)


def _check_ports(ports: tuple[Any, ...], flag: str) -> None:
    for port in ports:
        check_port(port, flag)


def _check_temperature(value: float, flag: str) -> None:
    if not 0 <= value < math.inf:
        raise UsageError(f"{flag} must be 0 or more, not {value}")


def _check_object(value: Any, flag: str) -> None:
    if not isinstance(value, Mapping):
        raise UsageError(f"""{flag} must be a JSON object, as in '{{"top_p": 0.9}}'""")


@dataclass(frozen=True, slots=True)
class ModelSettings(Settings):
    """Which model answers, and how it samples."""

    model: str = option(
        lambda: os.environ.get("SANDLOOP_MODEL") or EMBEDDED_MODEL,
        "PROVIDER:NAME",
        "The model, from openai, anthropic, google, deepseek, openrouter, ollama, local or any other provider of "
        "pydantic-ai. [default: $SANDLOOP_MODEL, else a small embedded one]",
        flags=("-m", "--model"),
    )
    base_url: str | None = option(
        None, "URL", "With openai:NAME, the address of any compatible server. [$SANDLOOP_BASE_URL]", store=public_url
    )
    tool_calls: ToolCalls = option("auto", None, "Use text for a model without tool calling.")
    temperature: float | None = option(None, "NUMBER", "The sampling temperature.", check=_check_temperature)
    seed: int | None = option(None, "N", "The sampling seed.")
    max_reply_tokens: int | None = option(None, "N", "The longest reply.", check=positive)
    extra_body: Mapping[str, Any] | None = option(
        None, "JSON", "More fields for every request.", typed=dict, check=_check_object, store=hidden
    )
    # It has no flag, since other users can read a command line.
    api_key: str | None = option(
        None, None, "The key, in place of the provider's variable.", has_flag=False, read=str.strip, store=None
    )
    given: object = field(default=None, repr=False)  # A model that the user has made. `model` then only names it.


@dataclass(frozen=True, slots=True)
class Folders:
    """Where things are inside the sandbox. All three exist when it starts."""

    working_dir: str = "/testbed"
    input_dir: str = "/testbed/input"
    output_dir: str = "/testbed/output"


@dataclass(frozen=True, slots=True)
class Terms:
    """What a task asks of its sandbox. They narrow the user's options, never widen them, and leave builds alone.

    The image then means what it does in Docker, with its WORKDIR, USER and ENTRYPOINT.
    """

    image: str = ""  # A name, and never a path. It stands for the option.
    workdir: str = ""  # This and the next are in place of the image's.
    user: str = ""
    memory: int | None = None  # Bytes.
    disk: int | None = None
    cpus: float | None = None
    hosts: tuple[str, ...] | None = None  # No others are reached. Names, `*.NAME`, addresses or ranges.


@dataclass(frozen=True, slots=True)
class SandboxSettings(Settings):
    """What a sandbox holds and what it may do."""

    inputs: tuple[Path, ...] = option(
        (),
        "PATH",
        "A file or folder for the model; yours never changes. Repeatable.",
        flags=("-i", "--input"),
        typed=list[str],
        read=_inputs,
        store=lambda paths: list(map(str, paths)),
    )
    exclude: tuple[str, ...] = option(
        (), "GLOB", "Leave these out of input folders. Repeatable.", typed=list[str], read=several
    )
    timeout: float = option(
        120, "SECONDS", "The time for one command or tool. The model may ask for ten times that.", check=positive
    )
    memory: str | int = option("4g", "SIZE", "Memory for one sandbox.", typed=str, check=parse_size)
    disk: str | int = option("10g", "SIZE", "What one sandbox may write.", typed=str, check=parse_size)
    setup: str | None = option(None, "CMD", "Prepare the sandbox, once; later runs reuse the result.")
    env: tuple[str, ...] = option(
        (),
        "NAME[=VALUE]",
        "Pass a variable into the sandbox. Repeatable.",
        typed=list[str],
        read=_variables,
        store=lambda entries: [entry.partition("=")[0] for entry in entries],  # The values may be secret.
        restored=False,
    )
    sandbox: SandboxKind = option("auto", None, "What isolates the sandbox.")
    image: str | None = option(
        None,
        "IMAGE",
        "Start from a Dockerfile, an image's name or archive, a saved sandbox or a root folder.",
        read=os.fspath,
    )
    network: NetworkMode = option("packages", None, "Reach nothing, package registries, or any public host.")
    allow: tuple[str, ...] = option(
        (), "HOST[:PORT]", "Also reach this host, even a private one. Repeatable.", typed=list[str], read=several
    )
    base_image: tuple[str, ...] = option(
        (),
        "NAME=IMAGE",
        "Use IMAGE, or `host`, where a Dockerfile says FROM NAME. Repeatable.",
        typed=list[str],
        read=_variables,
    )
    publish: tuple[int, ...] = option(
        (),
        "PORT",
        "Show this port of the sandbox on this machine's loopback. Repeatable.",
        typed=list[str],
        read=_ports,
        check=_check_ports,
    )
    protect: tuple[str, ...] = ()  # Paths under the working folder that nothing can change, move or remove.
    folders: Folders = Folders()
    terms: Terms | None = None
    kept: Path | None = None  # A sandbox that was saved with these settings, so it stands for `image` and `setup`.


@dataclass(frozen=True, slots=True)
class Limits(Settings):
    """When a run is stopped."""

    max_steps: int = option(100, "N", "Stop after this many replies.", check=positive, restored=False)
    max_tokens: int | None = option(
        None, "N", "Stop after this many tokens, each counted once.", check=positive, restored=False
    )
    max_cost: float | None = option(None, "DOLLARS", "Stop at this cost.", check=positive, restored=False)
