"""A task's `task.toml`, as far as it bears on a trial. Other keys are passed over, as Harbor passes over them."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from sandloop.core.errors import UsageError
from sandloop.core.settings import parse_size

_FROM_OUTSIDE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}", re.DOTALL)


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _bytes(size: Any) -> int:
    try:
        return parse_size(size, "the size")
    except UsageError as error:
        raise ValueError(str(error)) from None


Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Pause = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Size = Annotated[int, BeforeValidator(_bytes)]
User = Annotated[str, Field(pattern=r"^[\w.$-]*(:[\w.-]+)?$")]
Host = Annotated[str, AfterValidator(lambda host: _lower(host).rstrip("."))]
Variables = dict[
    Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], Annotated[str, Field(pattern=r"^[^\x00]*$")]
]


class _Section(BaseModel, frozen=True, coerce_numbers_to_str=True):
    pass


class _Networked(_Section, frozen=True):
    network_mode: Annotated[Literal["public", "no-network", "allowlist"], BeforeValidator(_lower)] | None = None
    allowed_hosts: tuple[Host, ...] = ()

    def hosts(self, otherwise: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """The only ones that may be reached. None is any."""
        return {None: otherwise, "public": None, "no-network": (), "allowlist": self.allowed_hosts}[self.network_mode]


class HealthCheck(_Section, frozen=True):
    command: str
    interval_sec: Pause = 5
    timeout_sec: Seconds = 30
    start_period_sec: Pause = 0  # Failures in this time are not counted.
    start_interval_sec: Pause = 5
    retries: int = 3


class Environment(_Networked, frozen=True):
    docker_image: str = ""
    build_timeout_sec: Seconds = 600
    workdir: str = Field(default="", pattern=r"^(/[^\x00]*)?$")
    cpus: Seconds | None = None
    memory_mb: int | None = Field(default=None, gt=0)
    storage_mb: int | None = Field(default=None, gt=0)
    env: Variables = {}
    healthcheck: HealthCheck | None = None
    skills_dir: str = ""
    # The older names.
    memory: Size | None = None
    storage: Size | None = None
    allow_internet: bool = True
    # What sandloop refuses.
    os: Annotated[str, BeforeValidator(_lower)] = "linux"
    gpus: Any = None
    tpu: Any = None
    mcp_servers: Any = None


class Agent(_Networked, frozen=True):
    timeout_sec: Seconds | None = None
    user: User = ""


class Verifier(_Networked, frozen=True):
    timeout_sec: Seconds = 600
    user: User = ""
    env: Variables = {}
    # What sandloop refuses.
    environment: Any = None
    environment_mode: str = "shared"
    collect: Any = None


class Solution(_Section, frozen=True):
    env: Variables = {}


class Config(_Section, frozen=True):
    metadata: dict[str, Any] = {}
    environment: Environment = Environment()
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    solution: Solution = Solution()
    steps: Any = None

    @property
    def hosts(self) -> tuple[str, ...] | None:
        """For any phase that does not name its own."""
        return self.environment.hosts(None if self.environment.allow_internet else ())

    @property
    def memory(self) -> int | None:
        return self.environment.memory_mb << 20 if self.environment.memory_mb else self.environment.memory

    @property
    def disk(self) -> int | None:
        return self.environment.storage_mb << 20 if self.environment.storage_mb else self.environment.storage

    def unsupported(self) -> list[str]:
        environment, verifier = self.environment, self.verifier
        needs = {
            "several steps ([[steps]])": self.steps,
            "a separate environment for its verifier": verifier.environment is not None
            or verifier.environment_mode == "separate",
            "commands that collect artifacts (verifier.collect)": verifier.collect,
            "a GPU (environment.gpus)": environment.gpus,
            "a TPU (environment.tpu)": environment.tpu,
            "MCP servers (environment.mcp_servers)": environment.mcp_servers,
            f"{environment.os[:20]} (environment.os)": environment.os != "linux",
        }
        return [what for what, is_needed in needs.items() if is_needed]


def asked_for(variables: Mapping[str, str]) -> set[str]:
    """The names that these take from outside."""
    return {found[1] for value in variables.values() if (found := _FROM_OUTSIDE.fullmatch(value))}


def filled(variables: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """With each `${NAME}` from `given`, which is what `--env` names, and never from the host at large."""

    def fill(value: str) -> str:
        if not (found := _FROM_OUTSIDE.fullmatch(value)):
            return value
        if found[1] not in given and found[2] is None:
            raise UsageError(
                f"it asks for the variable {found[1][:80]}; give --env {found[1][:80]} if it may have that"
            )
        return given.get(found[1], found[2])

    return {name: fill(value) for name, value in variables.items()}
