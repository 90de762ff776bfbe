"""What a run's page shows."""

import base64
import mimetypes
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from sandloop.core.errors import UsageError
from sandloop.core.events import Finished, Recorded, Started
from sandloop.core.messages import Reply, Usage
from sandloop.store.run import EVENTS, PATCH, is_running, output_files, read_timed_events
from sandloop.store.verdict import read_verdict

MOST_FILES = 200
TEXT_BYTES = 20_000
EMBEDDED_BYTES = 20 * 2**20  # Of the files in a page that stands alone.


@dataclass(frozen=True, slots=True)
class Made:
    """A file that the run made."""

    name: str
    size: int
    show_as: str  # image, audio, video, html, text or other.
    text: str  # For text, and for HTML in a page that stands alone.
    data_url: str | None


def media_type(path: Path) -> str:
    kind, packed = mimetypes.guess_type(f"file{path.suffix}")
    return kind if kind and not packed else "application/octet-stream"


def transcript(folder: Path, *, embed: bool) -> dict[str, Any]:
    timed = list(read_timed_events(folder))
    if not timed or not isinstance(started := timed[0][1], Started):
        raise UsageError(f"{folder / EVENTS} holds no run yet")
    events = [event for _, event in timed[1:]]
    steps, usage = 0, Usage()
    for event in events:  # An ending has the true totals, with the judges' tokens.
        if isinstance(event, Reply):
            steps, usage = steps + 1, usage + event.usage
        elif isinstance(event, Finished):
            steps, usage = event.steps, event.usage
    ending = events[-1].stop_reason if events and isinstance(events[-1], Finished) else "interrupted"
    patch = folder / PATCH
    files = list(islice(output_files(folder), MOST_FILES + 1))
    return {
        "started": started,
        "title": started.title or folder.resolve().name,
        "status": "running" if is_running(folder) else ending,
        "began": timed[0][0],
        "seconds": timed[-1][0] - timed[0][0],
        "steps": steps,
        "usage": usage,
        "interventions": sum(event.type == "intervention" for event in events),
        "history": _with_calls(started),
        "events": events,
        "verdict": read_verdict(folder),
        "files": _made(files[:MOST_FILES], EMBEDDED_BYTES if embed else -1),
        "more_files": len(files) > MOST_FILES,
        "patch": _start(patch) if patch.is_file() and not patch.is_symlink() else "",
    }


def _with_calls(started: Started) -> list[Recorded]:
    return [part for message in started.history for part in (message, *getattr(message, "calls", ()))]


def _made(files: list[tuple[str, Path]], room: int) -> list[Made]:
    made = []
    for name, path in files:
        kind, size = media_type(path), path.stat().st_size
        show_as, text, data_url = "html" if kind == "text/html" else kind.partition("/")[0], "", None
        if show_as not in ("image", "audio", "video", "html"):
            text = _start(path)
            show_as = "other" if "\0" in text or kind == "application/pdf" else "text"
        if size <= room:
            room -= size
            data = path.read_bytes()
            data_url = f"data:{kind};base64,{base64.b64encode(data).decode()}"
            text = data.decode(errors="replace") if show_as == "html" else text
        made.append(Made(name, size, show_as, text, data_url))
    return made


def _start(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(TEXT_BYTES + 1)
    return data[:TEXT_BYTES].decode(errors="replace") + "\n…" * (len(data) > TEXT_BYTES)
