"""How a run, an evaluation or a training has ended, and what to do next."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandloop.core.errors import UsageError
from sandloop.core.events import Finished
from sandloop.core.options import flag_of
from sandloop.core.text.wording import counted
from sandloop.governor.policy import read_policy
from sandloop.store.run import TRACEBACK

STATUSES = {  # Each with its label and its tone.
    "running": ("Running", "busy"),
    "done": ("Done", "good"),
    "max_steps": ("Step limit", "warn"),
    "max_tokens": ("Token limit", "warn"),
    "max_cost": ("Cost limit", "warn"),
    "blocked": ("Blocked", "warn"),
    "interrupted": ("Interrupted", "warn"),
    "unfinished": ("Unfinished", "warn"),
    "killed": ("Killed", "bad"),
    "error": ("Failed", "bad"),
    "unreadable": ("Unreadable", "bad"),
}
KILLED = "Its process ended without a last word, as after kill -9, a lack of memory or a restart."


@dataclass(frozen=True, slots=True)
class Advice:
    title: str
    happened: str
    cure: str
    command: str = ""
    cause: str = ""  # In the words of whatever failed.
    tone: str = "warn"


def run_advice(
    folder: Path, settings: Mapping[str, Any], end: Finished | None, *, refusals: int, warning: str
) -> Advice | None:
    """For a run that is over, where no `end` means that it was killed.

    `refusals` are those of its policy, and `warning` is what it said right before its end.
    """

    def go_on(*more: str) -> str:
        has_a_model = ":" in settings["model"] and not settings.get("objects")
        return shlex.join(["sandloop", "run", "--continue", str(folder), *more]) if has_a_model else ""

    own = [flag_of(name) for name in ("tools", "mcp", "env") if settings.get(name)]
    with suppress(UsageError):
        if (policy := settings.get("policy")) and Path(policy).is_file() and read_policy(Path(policy)).functions:
            own.append(shlex.join(["--policy", policy]))
    again = f" Add {' and '.join(own)} again, since a run folder keeps no code and no secret." if own else ""
    if end is None:
        cure = f"Every finished step was saved, so it can go on from there.{again}"
        return Advice("This run was killed", KILLED, cure, go_on(), tone="bad")
    cause = end.error or ""
    match end.stop_reason:
        case "done":
            return None
        case "interrupted":
            happened = "It was cancelled, as by Ctrl-C, before the model had finished."
            return Advice("This run was interrupted", happened, f"It can go on from there.{again}", go_on(), cause)
        case "error":
            trace = f" The traceback is in {folder / TRACEBACK}." if (folder / TRACEBACK).exists() else ""
            happened = f"The provider, the sandbox or sandloop failed, which is no fault of the model's.{trace}"
            return Advice("This run failed", happened, f"Mend the cause, and go on.{again}", go_on(), cause, "bad")
        case "blocked" if refusals:
            happened = "The model kept breaking the policy, so the run was ended."
            cure = f"Read what was stopped. Then loosen the rule, or point the model another way.{again}"
            command = go_on("Find a way that keeps to the policy.")
            return Advice("Stopped by the policy", happened, cure, command, cause)
        case "blocked":
            happened, cure = "The provider's filter refused a request or a reply.", "Word the task in another way"
            return Advice("Stopped by the provider", happened, f"{cure}, or add -m and another model.", go_on(), cause)
    title, happened, more = limit_of(end, settings)
    cure = f"{'It can go on with a higher limit' if more else 'It can go on, with another model if you add -m'}.{again}"
    return Advice(title, happened, cure, go_on(*more), cause or warning)


def limit_of(end: Finished, settings: Mapping[str, Any]) -> tuple[str, str, list[str]]:
    """A title, what happened, and the flag that gives more room."""
    limit = settings.get(end.stop_reason) or 0
    doubled = [flag_of(end.stop_reason), str(2 * limit)]
    if end.stop_reason == "max_cost":
        return "Stopped at the cost limit", f"It spent its ${limit:g} before the model had finished.", doubled
    if end.stop_reason == "max_steps" and end.steps >= limit:
        return "Stopped at the step limit", f"The model used its {counted(limit, 'step')} without finishing.", doubled
    if end.stop_reason == "max_steps":
        return "Stopped early", "It could not go on, though it had steps left.", []
    if limit and end.tokens >= limit:
        return "Stopped at the token limit", f"The model used its {counted(limit, 'token')} without finishing.", doubled
    happened = "The model's own limit on its context or its replies was in the way."
    reply = settings.get("max_reply_tokens")
    return "Stopped at a token limit", happened, ["--max-reply-tokens", str(2 * reply)] if reply else []


def resuming(
    subcommand: str, folder: Path, settings: Mapping[str, Any], *more: str, is_exported: bool
) -> tuple[str, str]:
    """The command of an evaluation or a training, with `folder` as its output, and words that lead up to it.

    `more` is a flag with its new value. A page that is sent on does without the command, which may be private.
    """
    if is_exported or not (kept := settings.get("command")):
        words = f"Repeat the sandloop {subcommand} command that began it, or the call in Python, with these options:"
        return words, shlex.join([*more, "-o", str(folder)])
    start, out = Path(kept["folder"]), folder.absolute()
    out = out.relative_to(start) if out.is_relative_to(start) else out
    arguments = list(kept["arguments"])
    if more and more[0] in arguments:
        del arguments[(at := arguments.index(more[0])) : at + 2]
    command = shlex.join(["sandloop", subcommand, *arguments, *more, "-o", str(out)])
    secret = ", with any secrets put back" * bool(settings.get("env") or settings.get("extra_body"))
    return f"Give this command{secret}:", f"cd {shlex.quote(str(start))} && {command}"
