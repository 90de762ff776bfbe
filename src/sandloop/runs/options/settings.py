"""All the settings of a run: built from options, and recorded as options.

`--help` reads the options here, so whatever is slow to import is imported where it is used.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sandloop.core.editions import EDITION, FAIR, METHODICAL
from sandloop.core.errors import UsageError
from sandloop.core.options import Settings, flag_of, option, options_of, refuse_unknown, whole_or_zero
from sandloop.core.settings import Limits, Mode, ModelSettings, SandboxSettings, full_path, several
from sandloop.core.text.secrets import public_url, without_hidden

if TYPE_CHECKING:
    from sandloop.agent.prompts import Prompt
    from sandloop.agent.schema import Schema
    from sandloop.agent.tools.functions import Function
    from sandloop.agent.tools.mcp.config import Server
    from sandloop.core.sandbox import BasicSandbox

# What a sandbox that is open already can still be given.
_OF_A_RUN = ("inputs", "exclude", "timeout", "sandbox")


def _prompt(given: Any) -> "Prompt":
    from sandloop.runs.options.promptfile import prompt_from, read_prompt

    if isinstance(given, Mapping):
        return prompt_from(given, "the prompt")
    return read_prompt(Path(given).expanduser())


def _prompt_keys(prompt: "Prompt") -> dict[str, Any]:
    from sandloop.runs.options.promptfile import prompt_keys

    return prompt_keys(prompt)


def _functions(given: Any) -> "tuple[Function, ...] | None":
    from sandloop.agent.tools.functions import read_functions

    return read_functions(each for each in several(given) if each != "") or None


def _servers(given: Any) -> "dict[str, Server] | None":
    from sandloop.agent.tools.mcp.config import read_servers

    return (read_servers(given) or None) if given else None


def _schema(given: Any) -> "Schema | None":
    from sandloop.agent.schema import Schema

    return None if given == "" else Schema.of(given)


@dataclass(frozen=True, slots=True)
class RunSettings(Settings):
    """Everything about a run but its task and its folder."""

    model: ModelSettings = field(default_factory=ModelSettings)
    sandbox: SandboxSettings = SandboxSettings()
    limits: Limits = Limits()
    mode: Mode = option("sandbox", None, "Plain has no sandbox, and puts the inputs in the prompt.")
    # None is the mode's built-in one. Its folders replace the sandbox's.
    prompt: "Prompt | None" = option(
        None,
        "FILE",
        "A prompt file, or the built-in `full` or `short`. [default: whichever suits the model]",
        typed=Path,
        read=_prompt,
        store=_prompt_keys,
    )
    policy: Path | None = option(None, "FILE", "Rules to enforce.", read=full_path, store=str)
    check: str | None = option(None, "CMD", "A command that must pass in the sandbox before the work is done.")
    prune_at: int = option(
        32_000,
        "TOKENS",
        "Move old tool output to files in the sandbox once there is this much of it; 0 never does.",
        check=whole_or_zero,
    )
    tools: "tuple[Function, ...] | None" = option(
        None,
        "FILE.py",
        "Give the model this file's public functions. They run outside the sandbox. Repeatable.",
        typed=list[str],
        read=_functions,
        store=lambda functions: [function.tool.name for function in functions],
        restored=False,
    )
    mcp: "dict[str, Server] | None" = option(
        None,
        "FILE",
        "Give the model the tools of the MCP servers in this JSON file.",
        typed=str,
        read=_servers,
        store=list,
        restored=False,
    )
    schema: "Schema | None" = option(
        None,
        "FILE",
        "The answer must be JSON that fits this JSON Schema.",
        typed=str,
        read=_schema,
        store=lambda schema: schema.json_schema,
    )
    keep: bool = option(
        False,
        None,
        "Save the whole sandbox in the run folder, so that --continue has its installed packages too.",
        flags=("--keep/--no-keep",),
    )
    edition: int = EDITION  # Of the built-in wording. What began under an earlier one goes on under it.
    is_row: bool = False  # Of a data set, so both modes must be treated alike.
    box: "BasicSandbox | None" = field(default=None, repr=False)  # An open sandbox of the user's.

    @property
    def chosen_prompt(self) -> "Prompt":
        from sandloop.agent.prompts import FULL, PLAIN, SANDBOX, SHORT
        from sandloop.models.names import is_small

        prompt = self.prompt or (SANDBOX if self.mode == "sandbox" else PLAIN)
        if prompt.is_default and self.mode == "sandbox" and self.edition >= METHODICAL:
            return prompt.worded_as(SHORT if is_small(self.model.model) else FULL)
        return prompt

    @property
    def placed_sandbox(self) -> SandboxSettings:
        """With the prompt's folders."""
        return replace(self.sandbox, folders=self.chosen_prompt.folders)

    @property
    def is_compared(self) -> bool:
        return self.is_row and self.edition >= FAIR

    @property
    def worded_prompt(self) -> "Prompt":
        """The chosen one, with the built-in sentences in it fitted to this run."""
        sandbox = self.sandbox
        reachable = sandbox.allow if sandbox.network == "off" and self.edition >= FAIR else None
        if sandbox.terms and sandbox.terms.hosts is not None and (reachable is None or not sandbox.terms.hosts):
            reachable = sandbox.terms.hosts
        return self.chosen_prompt.fitted(reachable=reachable, neutral=self.is_compared)

    def recorded(self) -> dict[str, Any]:
        """The settings under their options' names, as JSON values, without secrets."""
        given = [name for name, part in (("model", self.model.given), ("sandbox", self.box)) if part is not None]
        parts = self.model, self.sandbox, self.limits, self
        return {name: value for part in parts for name, value in part.stored().items()} | {"objects": given or None}


KINDS = (ModelSettings, SandboxSettings, Limits, RunSettings)


def settings_from(**options: Any) -> RunSettings:
    """Settings from keyword options. One that is None or left out takes its default."""
    refuse_unknown(options, options_of(*KINDS))
    given = {name: value for name, value in options.items() if value is not None}
    box = None if isinstance(given.get("sandbox", ""), str) else given.pop("sandbox")
    if given.get("mode") == "plain" and ("check" in given or box is not None):
        needy = "--check runs in" if box is None else "sandbox= names"
        raise UsageError(f"{needy} the sandbox, which --mode plain does not have; leave one of them out")
    if given.get("mode") == "plain" and (needy := next((name for name in ("keep", "publish") if given.get(name)), "")):
        raise UsageError(f"--{needy} is for the sandbox, which --mode plain does not have; leave one of them out")
    parts = {"sandbox": SandboxSettings.from_options(given), "limits": Limits.from_options(given)}
    settings = RunSettings.from_options(given, model=_model_settings(given), **parts)
    if settings.mode == "plain" and settings.prompt and settings.prompt.is_named:
        raise UsageError("that --prompt is for the sandbox, which --mode plain does not have; leave one of them out")
    return settings if box is None else _in_open_sandbox(settings, box, given)


def sandbox_settings_from(**options: Any) -> SandboxSettings:
    """The sandbox's settings alone, from keyword options."""
    refuse_unknown(options, options_of(SandboxSettings))
    return SandboxSettings.from_options(options)


def _model_settings(given: dict[str, Any]) -> ModelSettings:
    if not isinstance(model := given.get("model", ""), str):
        from sandloop.models.names import name_of

        return ModelSettings.from_options(given, model=name_of(model), given=model)
    settings = ModelSettings.from_options(given)
    if settings.model.strip().lower().startswith("openai:") and "base_url" not in given:
        return replace(settings, base_url=os.environ.get("SANDLOOP_BASE_URL") or None)
    return settings


def _in_open_sandbox(settings: RunSettings, box: Any, given: Mapping[str, Any]) -> RunSettings:
    from sandloop.sandbox.backends.own import METHODS
    from sandloop.sandbox.blocking import BlockingSandbox, async_form
    from sandloop.sandbox.workspace import Workspace

    box = async_form(box) if isinstance(box, BlockingSandbox) else box
    if missing := [name for name in METHODS if isinstance(box, type) or not hasattr(box, name)]:
        lack = f"this {type(box).__name__} lacks {', '.join(missing)}"
        raise UsageError(f"sandbox= takes a name or an open sandbox, and {lack}; give what its `with` block yields")
    if unfit := [name for name in options_of(SandboxSettings) if name in given and name not in _OF_A_RUN]:
        raise UsageError(f"{unfit[0]}= cannot change a sandbox that is open already; give it where that is opened")
    if not isinstance(box, Workspace):
        if settings.keep:
            raise UsageError("keep= needs one of sandloop's own sandboxes; leave it out")
        return replace(settings, box=box)
    own, wanted = box.spec.settings, settings.sandbox
    if settings.chosen_prompt.folders != own.folders:
        raise UsageError("the prompt file names other folders than the open sandbox has; take those keys out")
    sandbox = replace(
        own,
        inputs=tuple(dict.fromkeys([*own.inputs, *wanted.inputs])),
        exclude=(*own.exclude, *wanted.exclude),
        timeout=given.get("timeout", own.timeout),
    )
    return replace(settings, box=box, sandbox=sandbox)


def continued_options(recorded: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a run that goes on from a recorded one: the new ones, over the old. Inputs add up."""
    given = {name: value for name, value in options.items() if value is not None}
    _ask_again(recorded, given)
    kept = {name: recorded.get(name) for name, (_, spec) in options_of(*KINDS).items() if spec.restored and spec.store}
    kept["extra_body"] = without_hidden(kept["extra_body"])
    address = os.environ.get("SANDLOOP_BASE_URL")
    with suppress(ValueError):
        if address and public_url(address) == kept["base_url"]:
            kept["base_url"] = address  # With its password, which was not recorded.
    if given.get("model", kept["model"]) != kept["model"]:
        kept = {name: value for name, value in kept.items() if name not in options_of(ModelSettings)}
    if not isinstance(given.get("sandbox", ""), str):
        kept = {
            name: value for name, value in kept.items() if name not in options_of(SandboxSettings) or name in _OF_A_RUN
        }
    if given.get("mode", kept["mode"]) != kept["mode"]:
        raise UsageError(f"that run was in {kept['mode']} mode, and goes on in it; leave --mode out")
    added = sandbox_settings_from(inputs=given.get("inputs")).inputs
    return {**kept, **given, "inputs": list(dict.fromkeys([*map(Path, recorded["inputs"]), *added]))}


def _ask_again(recorded: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """A run folder never makes code run on the host, so it holds only the names of these."""
    for name, what in {"tools": "the tools", "mcp": "the MCP servers"}.items():
        if recorded.get(name) and name not in given:
            raise UsageError(
                f"that run had {what} {', '.join(recorded[name])}, which its folder does not keep; "
                f"give {flag_of(name)} again, or {flag_of(name)} '' to go on without them"
            )
    for name in recorded.get("objects") or ():
        if name not in given:
            raise UsageError(f"that run was given its {name} as a Python object; give it again, or name a --{name}")
