"""Writes a run folder."""

import fcntl
import json
import os
import re
import secrets
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from sandloop.core.errors import UsageError
from sandloop.core.events import Event, Live, StopReason
from sandloop.core.messages import Reply, Usage
from sandloop.core.sandbox import Workspace

FORMAT = 1
EVENTS, RESULT, FILES, PATCH = "events.jsonl", "result.json", "files", "changes.patch"


@dataclass(frozen=True, slots=True)
class Result:
    """How a run ended. `files` are paths under `folder / "files"`."""

    answer: str
    stop_reason: StopReason
    steps: int
    usage: Usage
    tokens: int  # Each counted once, however often it was sent.
    files: list[str]
    interventions: int
    error: str | None
    folder: Path

    def as_json(self) -> dict[str, Any]:
        """The content of `result.json`."""
        return {"format": FORMAT, **{name: value for name, value in asdict(self).items() if name != "folder"}}


def default_folder(label: str) -> Path:
    """A new folder's path under ./runs, which sorts by time and hints at its content."""
    words = "-".join(re.findall(r"[a-z0-9]+", label[:200].lower())[:4])[:30]
    return Path("runs", "-".join(filter(None, [time.strftime("%Y%m%d-%H%M%S"), words, secrets.token_hex(2)])))


def write_atomically(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, never a half."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(data)
    partial.replace(path)


class RunFolder:
    """A run folder that is being written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._new_folders = [folder for folder in (path, *path.parents) if not os.path.exists(folder)]
        try:
            path.mkdir(parents=True, exist_ok=True)
            if any(path.iterdir()):
                raise UsageError(f"{path} is not empty; give --out a new folder, or go on from it with --continue")
            self._events = (path / EVENTS).open("x", encoding="utf-8", errors="backslashreplace")
            (path / FILES).mkdir()
        except OSError as error:
            raise UsageError(f"cannot write in {path}: {error.strerror}; give --out another folder") from None
        with suppress(
            OSError
        ):  # The lock tells a viewer a live run from a killed one. Not every file system has locks.
            fcntl.flock(self._events, fcntl.LOCK_EX)

    def append(self, event: Event) -> None:
        if isinstance(event, Live):
            return
        fields = asdict(replace(event, sample=None) if isinstance(event, Reply) else event)
        fields.pop("sample", None)
        line = json.dumps({"type": fields.pop("type"), "time": round(time.time(), 3), **fields}, ensure_ascii=False)
        print(line, file=self._events, flush=True)

    async def collect(self, box: Workspace, output_dir: str) -> list[str]:
        """Bring `files/` and `changes.patch` up to date. If that fails, an earlier turn's are still there."""
        partial = self.path / f".{FILES}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        files = await box.export(output_dir, partial)
        shutil.rmtree(self.path / FILES)
        partial.rename(self.path / FILES)
        if patch := await box.input_patch():
            write_atomically(self.path / PATCH, patch)
        else:
            (self.path / PATCH).unlink(missing_ok=True)
        return files

    def write_result(self, result: Result) -> None:
        text = json.dumps(result.as_json(), indent=2, ensure_ascii=False)
        write_atomically(self.path / RESULT, f"{text}\n".encode(errors="backslashreplace"))

    def close(self) -> None:
        self._events.close()

    def discard(self) -> None:
        """Take back what was made, for a run that was refused before it began."""
        self.close()
        (self.path / EVENTS).unlink()
        for folder in (self.path / FILES, *self._new_folders):
            if not any(folder.iterdir()):
                folder.rmdir()
