"""The options that commands share, each declared once. One that is not given arrives as None."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from sandloop.core.settings import Mode, NetworkMode, SandboxKind, ToolCalls

Command = TypeVar("Command", bound=Callable[..., Any])
Options = dict[str, Any]


def _option(kind: Any, metavar: str | None, help: str, *flags: str, **more: Any) -> Any:
    return Annotated[kind | None, typer.Option(*flags, metavar=metavar, help=help, **more)]


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"""not JSON ({error}); write it as in '{{"top_p": 0.9}}'""") from None


MODEL: Options = {
    "model": _option(
        str,
        "PROVIDER:NAME",
        "The model, from openai, anthropic, google, deepseek, openrouter, ollama or local. "
        "[default: $SANDLOOP_MODEL, else a small embedded one]",
        "-m",
        "--model",
    ),
    "base_url": _option(str, "URL", "With openai:NAME, the address of any compatible server. [$SANDLOOP_BASE_URL]"),
    "tool_calls": _option(ToolCalls, None, "Use text for a model without tool calling. [default: auto]"),
    "temperature": _option(float, "NUMBER", "The sampling temperature."),
    "seed": _option(int, "N", "The sampling seed."),
    "max_reply_tokens": _option(int, "N", "The longest reply."),
    "extra_body": _option(str, "JSON", "More fields for every request.", parser=_json),
}
INPUTS: Options = {
    "inputs": _option(
        list[str], "PATH", "A file or folder for the model; yours never changes. Repeatable.", "-i", "--input"
    ),
    "exclude": _option(list[str], "GLOB", "Leave these out of input folders. Repeatable."),
}
SANDBOX: Options = {
    "timeout": _option(float, "SECONDS", "The longest that one command may take. [default: 120]"),
    "memory": _option(str, "SIZE", "Memory for one sandbox. [default: 4g]"),
    "disk": _option(str, "SIZE", "What one sandbox may write. [default: 10g]"),
    "setup": _option(str, "CMD", "Prepare the sandbox, once; later runs reuse the result."),
    "env": _option(list[str], "NAME[=VALUE]", "Pass a variable into the sandbox. Repeatable."),
    "sandbox": _option(SandboxKind, None, "What isolates the sandbox. [default: auto]"),
    "image": _option(str, "IMAGE", "A container image, or an unpacked root folder, to start from."),
    "network": _option(NetworkMode, None, "Reach nothing, package registries, or any public host. [default: packages]"),
    "allow": _option(list[str], "HOST[:PORT]", "Also reach this host, even a private one. Repeatable."),
}
LIMITS: Options = {
    "max_steps": _option(int, "N", "Stop after this many replies. [default: 100]"),
    "max_tokens": _option(int, "N", "Stop after this many tokens, each counted once."),
    "max_cost": _option(float, "DOLLARS", "Stop at this cost."),
}
MODE: Options = {
    "mode": _option(Mode, None, "Plain has no tools, and puts the inputs in the prompt. [default: sandbox]")
}
PROMPT: Options = {"prompt": _option(Path, "FILE", "A prompt file, in place of the built-in prompt.")}
POLICY: Options = {"policy": _option(Path, "FILE", "Rules to enforce.")}
CHECK: Options = {"check": _option(str, "CMD", "A command that must pass in the sandbox before the work is done.")}
RUN: Options = {**MODEL, **INPUTS, **CHECK, **MODE, **PROMPT, **POLICY, **LIMITS, **SANDBOX}

Out = Annotated[
    Path | None, typer.Option("-o", "--out", metavar="DIR", help="Where results go. [default: a new folder in ./runs]")
]
Continue = Annotated[
    Path | None, typer.Option("--continue", metavar="RUN_DIR", help="Go on from that run, with its settings and files.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def with_options(*groups: Options) -> Callable[[Command], Command]:
    """Add groups of options to a command, which takes them as `**options`."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for group in groups
            for name, annotation in group.items()
        ]
        command.__signature__ = signature.replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared)}
        return command

    return decorate
