"""Reads a run folder back."""

import fcntl
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from sandloop.core.errors import UsageError
from sandloop.core.events import Finished, Recorded, Started
from sandloop.core.messages import Reply, ToolResult, User
from sandloop.core.secrets import shareable
from sandloop.core.settings import Mode
from sandloop.runs.folder import EVENTS, FILES, FORMAT, PATCH, RESULT
from sandloop.runs.writing import DRAFT_SUFFIX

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


def read_marker(path: Path, version: int, needed: Iterable[str]) -> dict[str, Any]:
    """The settings in the file that marks a folder of many runs, without secrets."""
    try:
        saved = json.loads(path.read_bytes())
        if (found := saved["format"]) != version:
            raise UsageError(f"{path} has format {found}, and this sandloop reads {version}; upgrade sandloop")
        settings = shareable(saved["settings"])
        if all(settings[name] is not None for name in needed) and isinstance(settings.get("edition", 1), int):
            return settings
    except FileNotFoundError:
        raise UsageError(f"{path} is missing; restore it from a copy, or use another folder") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise UsageError(f"{path} is damaged, or not sandloop's; restore it from a copy, or use another folder")


def read_steps(path: Path) -> list[dict[str, Any]]:
    """A training's line for each step so far. A last one that a kill has left unfinished is passed over."""
    steps = []
    with suppress(FileNotFoundError):
        for number, text in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
            try:
                steps.append({**(fields := json.loads(text)), "step": int(fields["step"])})
            except (ValueError, LookupError, TypeError, RecursionError):
                raise UsageError(f"{path} is damaged at line {number}; restore it, or remove that line") from None
    return steps


def output_files(folder: Path) -> Iterator[tuple[str, Path]]:
    """The files that a run made. A folder from elsewhere may hold links, which are not followed."""
    root = folder / FILES
    for path in () if root.is_symlink() else sorted(root.rglob("*")):
        if path.is_file() and not path.is_symlink():
            yield path.relative_to(root).as_posix(), path


class _Needed(BaseModel):
    """What going on cannot do without, of the recorded settings."""

    model: str
    mode: Mode
    inputs: list[str]
    env: list[str] = []
    extra_body: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Earlier:
    """A run to go on from."""

    folder: Path
    settings: dict[str, Any]
    system: str
    history: tuple[User | Reply | ToolResult, ...]
    end: Finished | None  # Unless it was killed.
    edition: int

    @classmethod
    def read(cls, folder: Path) -> "Earlier":
        events = list(read_events(folder))
        if not events or not isinstance(started := events[0], Started):
            raise UsageError(f"{folder / EVENTS} holds no run; name another folder under runs/")
        try:
            _Needed.model_validate(started.settings)
        except ValidationError:
            raise UsageError(f"{folder / EVENTS} is damaged at line 1; restore it from a copy") from None
        history = (*started.history, *(event for event in events if isinstance(event, User | Reply | ToolResult)))
        ends = [event for event in events if isinstance(event, Finished | User | Reply | ToolResult)]
        end = ends[-1] if ends and isinstance(ends[-1], Finished) else None
        return cls(folder, started.settings, started.system, history, end, started.edition)

    @property
    def done(self) -> bool:
        return self.end is not None and self.end.stop_reason == "done"

    def output_files(self) -> Iterator[tuple[str, Path]]:
        return output_files(self.folder)

    def patch(self) -> bytes:
        try:
            return (self.folder / PATCH).read_bytes()
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise UsageError(f"cannot read {self.folder / PATCH}: {error.strerror}") from None

    def gaps(self) -> dict[Path, str]:
        """The files that are not as the run left them, each with what is wrong. A user may have meant that."""
        if not self.end:
            return self._gaps_after_a_kill()
        gaps = {}
        if self.end.patch_bytes and (size := len(self.patch())) != self.end.patch_bytes:
            gaps[self.folder / PATCH] = "has changed" if size else "is missing"
        try:
            paths = [self.folder / FILES / name for name in json.loads((self.folder / RESULT).read_bytes())["files"]]
            return gaps | {path: "is missing" for path in paths if not path.exists()}
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            return gaps | {self.folder / RESULT: "is missing" if isinstance(error, FileNotFoundError) else "is damaged"}

    def _gaps_after_a_kill(self) -> dict[Path, str]:
        """The step that was under way may have been saved too, so sizes cannot be compared."""
        saved: Any = {}
        with suppress(OSError, ValueError), (self.folder / EVENTS).open("rb") as lines:
            for line in lines:
                if line.startswith(b'{"type": "result"'):
                    saved = json.loads(line).get("saved")
        if not isinstance(saved, dict):
            return {self.folder: "lacks the work of its last turn, which its release saved only at the end"}
        gaps = {self.folder / PATCH: "is missing"} if saved.get("patch_bytes") and not self.patch() else {}
        if isinstance(count := saved.get("files"), int) and (now := len(list(self.output_files()))) < count:
            gaps[self.folder / FILES] = f"has {now} of the {count} files that it had"
        return gaps

    def clear_drafts(self) -> None:
        """Remove what a kill has left half written."""
        with suppress(OSError):
            for draft in () if is_running(self.folder) else self.folder.glob(f".*{DRAFT_SUFFIX}"):
                draft.unlink()
