"""A task as it goes to wherever it is played."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sandloop.core.settings import EvalMode
from sandloop.tasks.harbor.folder import HarborTask
from sandloop.tasks.task import Task
from sandloop.tasks.verifying import Verifier


@dataclass(frozen=True, slots=True)
class Job:
    """It holds a ground truth only for a scorer that needs the sandbox, or as the `solution` that is being checked."""

    mode: EvalMode
    text: str
    files: dict[str, bytes]
    seed: int | None
    graded_by: tuple[Callable[..., Any], Task] | None = None  # It goes before a verifier, and before a task's tests.
    setup_command: str = ""
    verifier: Verifier | None = None
    harbor: HarborTask | None = None
    solution: str = ""

    @property
    def is_graded_in_the_sandbox(self) -> bool:
        return bool(self.graded_by or self.verifier or self.harbor)
