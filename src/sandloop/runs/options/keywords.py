"""The options as keywords, for type checkers. The settings declare them, and a test holds the two alike."""

import os
from collections.abc import Callable, Mapping, Sequence
from types import UnionType
from typing import TYPE_CHECKING, Any, TypedDict

from sandloop.core.model import Model
from sandloop.core.sandbox import BasicSandbox
from sandloop.core.settings import Mode, NetworkMode, SandboxKind, ToolCalls
from sandloop.sandbox.blocking import BlockingSandbox

if TYPE_CHECKING:
    from pydantic_ai.models import Model as PydanticAIModel

PathLike = str | os.PathLike[str]
OtherSchema = UnionType | Mapping[str, Any] | PathLike | None


class _Contents(TypedDict, total=False):
    inputs: Sequence[PathLike]
    exclude: Sequence[str]
    timeout: float
    memory: str | int
    disk: str | int
    setup: str | None
    env: Sequence[str] | Mapping[str, str]
    image: PathLike | None
    base_image: Sequence[str] | Mapping[str, PathLike]
    network: NetworkMode
    allow: Sequence[str]


class SandboxOptions(_Contents, total=False):
    sandbox: SandboxKind
    publish: Sequence[int] | int


class _Playing(_Contents, total=False):
    tool_calls: ToolCalls
    temperature: float | None
    seed: int | None
    max_reply_tokens: int | None
    max_steps: int
    max_tokens: int | None
    prompt: PathLike | None
    policy: PathLike | None
    check: str | None


class EpisodeOptions(_Playing, total=False):
    sandbox: SandboxKind


class _Asking(_Playing, total=False):
    model: "str | PydanticAIModel | Model | None"
    base_url: str | None
    api_key: str | None
    extra_body: Mapping[str, Any] | None
    max_cost: float | None
    prune_at: int
    tools: Sequence[Callable[..., Any] | PathLike] | None
    mcp: PathLike | Mapping[str, Any] | None


class RunOptions(_Asking, total=False):
    mode: Mode
    sandbox: SandboxKind | BasicSandbox | BlockingSandbox
    publish: Sequence[int] | int
    keep: bool


class ManyRunsOptions(_Asking, total=False):
    schema: type[Any] | OtherSchema
    sandbox: SandboxKind
