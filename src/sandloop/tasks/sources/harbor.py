"""Harbor's tasks as rows. Those that cannot be played are set aside by name."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from sandloop.core.concurrency.blocking import wait_for
from sandloop.core.errors import SandboxError, UsageError
from sandloop.core.events import Listener, Notice
from sandloop.core.settings import SandboxSettings
from sandloop.core.text.wording import counted, listing
from sandloop.sandbox.limits import Allowance, size_text
from sandloop.sandbox.opening import lack_of_users
from sandloop.tasks.harbor.folder import CONFIG, INSTRUCTION, HarborTask, meant_for_grading
from sandloop.tasks.task import Task

_DEEPEST = 4  # Folders between DATA and a task.


def task_folders(path: Path, depth: int = 0) -> Iterator[Path]:
    if os.path.lexists(path / CONFIG) or (depth and os.path.lexists(path / INSTRUCTION)):
        yield path
    elif depth < _DEEPEST:
        with suppress(OSError):
            for child in sorted(path.iterdir()):
                if child.is_dir() and not child.name.startswith("."):
                    yield from task_folders(child, depth + 1)


def harbor_rows(
    path: Path, sandbox: SandboxSettings, on_event: Listener, *, runs_here: bool = True
) -> tuple[list[Task], dict[str, str]]:
    """The tasks that can be played, and why each of the others cannot."""

    @cache
    def lack() -> str:
        with suppress(SandboxError):  # That comes again when a sandbox is tried.
            return wait_for(lack_of_users(sandbox)) if runs_here else ""
        return ""

    rows, refused, folders = [], {}, list(task_folders(path))
    withheld = frozenset(name for folder in folders for name in meant_for_grading(folder))
    for folder in folders:
        name = folder.resolve().name if folder == path else folder.relative_to(path).as_posix()
        try:
            task = replace(HarborTask.read(folder), withheld=withheld)
            task.sandbox(sandbox)
            if (user := task.other_user()) and lack():
                raise UsageError(f"it needs the user {user}, and {lack()}")
            row = Task(task.instruction(), id=name, extra=task.config.metadata, harbor=task)
            rows.append(replace(row, where=str(folder), cluster=task.digest))
        except UsageError as error:
            refused[name] = str(error).replace(f"{folder.resolve()}/", "")
    by_cause = defaultdict(list)
    for name, cause in refused.items():
        by_cause[cause].append(name)
    said = [f"{listing(names, 20)}: {cause}" for cause, names in by_cause.items()]
    if not rows:
        raise UsageError(f"no task in {path} can be run. " + "\n".join(said[:10]))
    for sentence in said:
        on_event(Notice(f"Refused {sentence}", "warning"))
    _warn_of_less(rows, Allowance.of(sandbox), on_event)
    return rows, refused


def _warn_of_less(rows: list[Task], allowed: Allowance, on_event: Listener) -> None:
    for limit in ("memory", "disk"):
        asked = {str(row.id): getattr(row.harbor.config, limit) or 0 for row in rows if row.harbor}
        if names := [name for name, size in asked.items() if size > getattr(allowed, limit)]:
            cure = f"--{limit} {size_text(max(asked.values()))} would do for all"
            text = f"--{limit} gives {counted(len(names), 'task')} less than it asks for ({listing(names)}); {cure}"
            on_event(Notice(text, "warning"))
