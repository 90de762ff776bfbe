"""What a session starts from."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from sandloop.core.editions import METHODICAL
from sandloop.core.errors import UsageError
from sandloop.core.events import Listener
from sandloop.core.messages import Reply, ToolResult, User
from sandloop.core.model import Model
from sandloop.core.settings import SandboxSettings
from sandloop.core.text.secrets import without_hidden
from sandloop.governor.policy import read_policy
from sandloop.runs.earlier import Earlier
from sandloop.runs.options.keywords import PathLike
from sandloop.runs.options.settings import RunSettings, continued_options, settings_from
from sandloop.sandbox.box import Box

Opening = Callable[[SandboxSettings, Listener], AbstractAsyncContextManager[Box]]


@dataclass(frozen=True, slots=True)
class Start:
    settings: RunSettings
    out: Path | None = None
    task: str | None = None  # Of the first turn, where that is known already.
    model: Model | None = None  # One that is open, and shared by many runs.
    files: Mapping[str, bytes] = field(default_factory=dict)  # They go beside the inputs.
    earlier: Earlier | None = None
    history: Sequence[User | Reply | ToolResult] = ()  # What a client adds before the task.
    warnings: Sequence[str] = ()
    opening: Opening | None = None  # Gives the sandbox, with `files` in it already.
    attachments: Mapping[str, bytes | Path] | None = None  # A client's new ones. The run folder keeps those.
    shares_files: bool = False  # With the earlier run's folder, by hard links.
    title: str = ""  # In place of the task, where that is wrapped in other words.
    seconds: float | None = None  # For a turn. It then stops as at its last step.

    @classmethod
    def of(
        cls, task: str | None, out: PathLike | None, continue_: PathLike | Earlier | None, options: Mapping[str, Any]
    ) -> Self:
        """From a user's options."""
        folder = Path(out).expanduser() if out else None
        if not (earlier := continue_ if isinstance(continue_, Earlier) else earlier_run(continue_)):
            return cls(settings_from(**options), folder, task)
        settings = settings_from(**continued_options(earlier.settings, options))
        if settings.policy and options.get("policy") is None and read_policy(settings.policy).functions:
            raise UsageError(
                f"that run's policy has functions as judges, and a run folder alone never makes code run here; "
                f"give --policy {settings.policy} again"
            )
        warnings = []
        if lost := sorted(set(earlier.settings.get("env", ())) - set(settings.recorded()["env"])):
            warnings.append(f"The earlier run had --env {', '.join(lost)}; give that again if it is needed.")
        if (stored := earlier.settings.get("extra_body")) and settings.model.extra_body == without_hidden(
            stored
        ) != stored:
            warnings.append("The earlier run had a secret in --extra-body; give that again if it is needed.")
        if (
            earlier.history
            and options.get("prompt")
            and settings.recorded()["prompt"] != earlier.settings.get("prompt")
        ):
            warnings.append("A run goes on with the system prompt that it began with; for another, start a new run.")
        if earlier.history and options.get("prune_at") and earlier.edition < METHODICAL:
            warnings.append("A run that an earlier release began is not pruned, so --prune-at has no effect.")
        if earlier.kept and settings.box is None:
            if any(settings.recorded()[name] != earlier.settings.get(name) for name in ("image", "setup")):
                warnings.append("The sandbox that the earlier run kept is not used, as --image or --setup has changed.")
            else:
                settings = replace(settings, sandbox=replace(settings.sandbox, kept=earlier.kept))
        elif earlier.settings.get("keep") and settings.box is None:
            warnings.append("The earlier run ended before it could save its sandbox, so added packages are gone.")
        settings = replace(settings, edition=earlier.edition) if earlier.history else settings
        return cls(settings, folder, task, earlier=earlier, warnings=warnings)


def earlier_run(folder: PathLike | None) -> Earlier | None:
    return Earlier.read(Path(folder).expanduser()) if folder else None


def checked_task(task: str | None, begun: Path | None, *, is_done: bool) -> str | None:
    """The task, or None where the conversation that has `begun` in a folder is to go on without one."""
    if task and task.strip():
        return task.strip().encode(errors="replace").decode()
    if begun is None:
        raise UsageError('the task is empty; say what to do, as in: sandloop run "Add up the sales" -i sales.csv')
    if is_done:
        raise UsageError(f"{begun} is finished; give a follow-up task")
    return None


def first_task(task: str | None, earlier: Earlier | None) -> str | None:
    """As `checked_task`, before a session is made."""
    task = checked_task(task, earlier.folder if earlier else None, is_done=bool(earlier and earlier.done))
    if task is None and earlier and not earlier.history:
        raise UsageError(f"{earlier.folder} stopped before it began; give its task again")
    return task
