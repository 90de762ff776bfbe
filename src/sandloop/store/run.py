"""The run folder: what it holds, and reading it."""

import json
import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Generic, cast, get_args

from pydantic import Field, TypeAdapter
from pydantic_core import to_jsonable_python
from typing_extensions import TypeVar

from sandloop.core.errors import UsageError
from sandloop.core.events import Finished, Recorded, StopReason
from sandloop.core.messages import Call, Reply, Usage, User
from sandloop.store.locks import is_in_use

FORMAT = 1
EVENTS, RESULT, FILES, PATCH = "events.jsonl", "result.json", "files", "changes.patch"
COMMITS = "commits"
SANDBOX = "sandbox"  # With --keep.
TRACEBACK = "traceback.txt"

_KNOWN_TYPES = {kind.__dataclass_fields__["type"].default for kind in get_args(Recorded)}


Typed = TypeVar("Typed", default=Any, covariant=True)


@dataclass(frozen=True, slots=True)
class Result(Generic[Typed]):
    """How a run, or a turn of a session, ended. The counts cover the whole run so far."""

    answer: str
    stop_reason: StopReason
    steps: int
    usage: Usage
    tokens: int  # Each counted once, however often it was sent.
    files: list[str]  # Paths under `folder / "files"`.
    interventions: int
    error: str | None
    folder: Path
    output: Typed = cast(
        Any, None
    )  # With a `schema`, the answer as that type. None if a limit left no answer that fits.
    has_schema: bool = field(default=False, repr=False)

    def as_json(self) -> dict[str, Any]:
        """The content of `result.json`."""
        fields = asdict(replace(cast(Result[Any], self), output=None)).items()
        plain = {name: value for name, value in fields if name not in ("folder", "output", "has_schema")}
        typed = {"output": to_jsonable_python(self.output, fallback=str)} if self.has_schema else {}
        return {"format": FORMAT, **plain, **typed}


def bundle_of(folder: Path, name: str) -> Path:
    """Where a run keeps the commits that it made in one input."""
    return folder / COMMITS / f"{name}.bundle"


def default_folder(label: str) -> Path:
    """A new folder's path under ./runs, which sorts by time and hints at its content."""
    words = "-".join(re.findall(r"[a-z0-9]+", label[:200].lower())[:4])[:30]
    return Path("runs", "-".join(filter(None, [time.strftime("%Y%m%d-%H%M%S"), words, secrets.token_hex(2)])))


@cache
def _adapter() -> TypeAdapter[Recorded]:
    return TypeAdapter(Annotated[Recorded, Field(discriminator="type")])


def is_running(folder: Path) -> bool:
    return is_in_use(folder / EVENTS)


def read_events(folder: Path) -> Iterator[Recorded]:
    return (event for _, event in read_timed_events(folder))


def read_timed_events(folder: Path) -> Iterator[tuple[float, Recorded]]:
    """A run's events. Types that a later release added are skipped, as is half a line left by a kill."""
    path = folder / EVENTS
    try:
        with path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    fields = json.loads(line)
                    if number == 1 and fields["format"] > FORMAT:
                        raise UsageError(f"{folder} was written by a later sandloop; upgrade to open it")
                    if fields["type"] in _KNOWN_TYPES:
                        yield float(fields["time"]), _adapter().validate_python(fields)
                except (ValueError, KeyError, TypeError, RecursionError):
                    if line.endswith(b"\n") and line.strip():
                        raise UsageError(f"{path} is damaged at line {number}; restore it from a copy") from None
    except OSError as error:
        raise UsageError(f"{folder} is not a run folder ({EVENTS}: {error.strerror}); name one under runs/") from None


def read_ending(folder: Path) -> Finished | None:
    """How the last turn ended, if it has. Only the end of the file is read, where that tells."""
    with suppress(OSError, ValueError, RecursionError), (folder / EVENTS).open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - 2**14))
        if isinstance(last := _adapter().validate_json(file.read().rstrip().rpartition(b"\n")[2]), Finished):
            return last
    return ending_of(read_events(folder))


def ending_of(events: Iterable[Recorded]) -> Finished | None:
    """None while a turn is under way, and after a kill."""
    ending = None
    for event in events:
        if isinstance(event, Finished | User | Reply | Call):
            ending = event if isinstance(event, Finished) else None
    return ending


def output_files(folder: Path) -> Iterator[tuple[str, Path]]:
    """The files that a run made. A folder from elsewhere may hold links, which are not followed."""
    root = folder / FILES
    for path in () if root.is_symlink() else sorted(root.rglob("*")):
        if path.is_file() and not path.is_symlink():
            yield path.relative_to(root).as_posix(), path
