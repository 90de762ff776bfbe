"""What is asked of a model, and what a scorer is shown of the attempt."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from sandloop.core.sandbox import FullSandbox
from sandloop.core.settings import several
from sandloop.store.run import Result
from sandloop.tasks.choices import Options
from sandloop.tasks.harbor.folder import HarborTask

Box = TypeVar("Box", default=FullSandbox, covariant=True)


@dataclass(frozen=True, slots=True)
class Task:
    """One row of a data set: what is asked, what the sandbox starts with, and what is right."""

    question: str
    ground_truth: Any = None  # A text, a list of texts that are all right, or an object for the scorer to read.
    _: KW_ONLY
    id: str | int = ""
    input_files: Mapping[str, str | bytes] = field(default_factory=dict)  # Name to content.
    context: tuple[str, ...] = ()  # Documents, which are laid out as files.
    setup_command: str = ""  # Run in the sandbox before the model starts.
    verify_command: str = ""  # Run after the model has finished. Status 0 scores 1, and any other 0.
    verify_files: Mapping[str, str | bytes] = field(default_factory=dict)  # Put in only for that command.
    extra: Mapping[str, Any] = field(default_factory=dict)  # The other columns.
    where: str = field(default="", repr=False)  # For messages.
    cluster: str = field(default="", repr=False)  # The same for rows that repeat one another.
    copy: int = field(default=0, repr=False)  # How many rows of its cluster come before it.
    options: Options = field(default=Options(), repr=False)  # Their column is in `extra` too.
    harbor: HarborTask | None = field(default=None, repr=False)

    @property
    def as_asked(self) -> str:
        """The question as a model gets it, with any options under it."""
        return self.options.after(self.question)

    @property
    def columns(self) -> dict[str, Any]:
        """The row by column: `id`, `problem_statement`, `ground_truth`, `input_files`, any `context`, and the rest."""
        known = {"id": self.id, "problem_statement": self.question, "ground_truth": self.ground_truth}
        others: dict[str, Any] = {"context": "\n\n".join(several(self.context)), "setup_command": self.setup_command}
        others |= {"verify_command": self.verify_command, "verify_files": dict(self.verify_files)}
        given = {name: value for name, value in others.items() if value}
        return {**self.extra, **known, "input_files": dict(self.input_files), **given}

    @property
    def has_verifier(self) -> bool:
        """Whether it brings its own way to be graded in the sandbox."""
        return bool(self.verify_command or self.harbor)


@dataclass(frozen=True)
class Episode(Generic[Box]):
    """One attempt at a task, as a scorer function with one parameter gets it.

    An async scorer's is an `Episode`, and a plain one's an `Episode[BlockingSandbox]`.
    """

    task: Task
    result: Result
    box: Box  # As the model left it. For plain mode, a new one with the task's files and `output/answer.txt`.
