"""Reads a run folder back."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import Field, TypeAdapter

from sandloop.core.errors import UsageError
from sandloop.core.events import Finished, Recorded, Started
from sandloop.core.messages import Reply, ToolResult, User
from sandloop.runs.folder import EVENTS, FILES, FORMAT, PATCH

_KNOWN_TYPES = {kind.__dataclass_fields__["type"].default for kind in get_args(Recorded)}


@cache
def _adapter() -> TypeAdapter[Recorded]:
    return TypeAdapter(Annotated[Recorded, Field(discriminator="type")])


def is_running(folder: Path) -> bool:
    with suppress(OSError), (folder / EVENTS).open("rb") as events:
        try:
            fcntl.flock(events, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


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


def output_files(folder: Path) -> Iterator[tuple[str, Path]]:
    """The files that a run made. A folder from elsewhere may hold links, which are not followed."""
    root = folder / FILES
    for path in () if root.is_symlink() else sorted(root.rglob("*")):
        if path.is_file() and not path.is_symlink():
            yield path.relative_to(root).as_posix(), path


@dataclass(frozen=True, slots=True)
class Earlier:
    """A run to go on from."""

    folder: Path
    settings: dict[str, Any]
    system: str
    history: tuple[User | Reply | ToolResult, ...]
    done: bool

    @classmethod
    def read(cls, folder: Path) -> "Earlier":
        events = list(read_events(folder))
        if not events or not isinstance(started := events[0], Started):
            raise UsageError(f"{folder} holds no run; name a folder under runs/")
        history = (*started.history, *(event for event in events if isinstance(event, User | Reply | ToolResult)))
        ends = [event for event in events if isinstance(event, Finished | User)]
        done = bool(ends) and isinstance(ends[-1], Finished) and ends[-1].stop_reason == "done"
        return cls(folder, started.settings, started.system, history, done)

    def output_files(self) -> Iterator[tuple[str, Path]]:
        return output_files(self.folder)

    def patch(self) -> bytes:
        return (self.folder / PATCH).read_bytes() if (self.folder / PATCH).is_file() else b""
