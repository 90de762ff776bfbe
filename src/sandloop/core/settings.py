"""The settings that every command shares. Each field carries the name of its option."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from sandloop.core.errors import UsageError

EMBEDDED_MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
EXAMPLE_MODEL = "openai:gpt-6.1-sol"  # What messages and the manual name. A test holds them to it.

Mode = Literal["sandbox", "plain"]
ToolCalls = Literal["auto", "native", "text"]
SandboxKind = Literal["auto", "bwrap", "docker", "podman"]
NetworkMode = Literal["off", "packages", "open"]


def parse_size(size: str | int, option: str) -> int:
    """Bytes from a size such as `512m`, `1.5G` or `4 GiB`. Units are powers of 1024."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", str(size).strip().lower())
    count = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if count < 2**20:
        raise UsageError(f"{option} {size} is not a size of 1m or more; write it as in 512m or 4g")
    return count


def check_choice(value: str, choices: Any, option: str) -> None:
    """Refuse a value that the `Literal` type `choices` does not list."""
    if value not in get_args(choices):
        raise UsageError(f"{option} cannot be {value!r}; use one of {', '.join(get_args(choices))}")


def check_positive(value: float | None, option: str) -> None:
    """Refuse a number that is set and is not above zero."""
    if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
        raise UsageError(f"{option} must be a number above 0, not {value!r}")


@dataclass(frozen=True, slots=True)
class ModelSettings:
    """Which model answers, and how it samples."""

    model: str = field(default_factory=lambda: os.environ.get("SANDLOOP_MODEL") or EMBEDDED_MODEL)
    base_url: str | None = None
    tool_calls: ToolCalls = "auto"
    temperature: float | None = None
    seed: int | None = None
    max_reply_tokens: int | None = None
    extra_body: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        check_choice(self.tool_calls, ToolCalls, "--tool-calls")
        check_positive(self.max_reply_tokens, "--max-reply-tokens")
        if self.temperature is not None and not 0 <= self.temperature < math.inf:
            raise UsageError(f"--temperature must be 0 or more, not {self.temperature}")


@dataclass(frozen=True, slots=True)
class Folders:
    """Where things are inside the sandbox. All three exist when it starts."""

    working_dir: str = "/testbed"
    input_dir: str = "/testbed/input"
    output_dir: str = "/testbed/output"


@dataclass(frozen=True, slots=True)
class SandboxSettings:
    """What a sandbox holds and what it may do."""

    inputs: tuple[Path, ...] = ()
    exclude: tuple[str, ...] = ()
    timeout: float = 120
    memory: str | int = "4g"
    disk: str | int = "10g"
    setup: str | None = None
    env: tuple[str, ...] = ()  # Each NAME or NAME=VALUE. Values may be secret, so they are never recorded.
    sandbox: SandboxKind = "auto"
    image: str | None = None
    network: NetworkMode = "packages"
    allow: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()  # Paths under the working folder that nothing can change, move or remove.
    folders: Folders = Folders()

    def __post_init__(self) -> None:
        check_choice(self.sandbox, SandboxKind, "--sandbox")
        check_choice(self.network, NetworkMode, "--network")
        check_positive(self.timeout, "--timeout")
        parse_size(self.memory, "--memory")
        parse_size(self.disk, "--disk")


@dataclass(frozen=True, slots=True)
class Limits:
    """When a run is stopped."""

    max_steps: int = 100
    max_tokens: int | None = None
    max_cost: float | None = None

    def __post_init__(self) -> None:
        check_positive(self.max_steps, "--max-steps")
        check_positive(self.max_tokens, "--max-tokens")
        check_positive(self.max_cost, "--max-cost")
