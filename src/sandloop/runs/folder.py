"""Writes a run folder."""

import json
import os
import shutil
import tempfile
import time
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sandloop.core.errors import SandboxError, SaveError, UsageError
from sandloop.core.events import Event, Live
from sandloop.core.messages import Reply, ToolResult
from sandloop.core.text.secrets import blanked, looks_like_a_key
from sandloop.runs.attachments import Attachments
from sandloop.sandbox.files.git.bases import ORIGINALS
from sandloop.sandbox.workspace import Workspace
from sandloop.store.locks import mark_in_use
from sandloop.store.run import COMMITS, EVENTS, FILES, PATCH, RESULT, TRACEBACK, Result, bundle_of
from sandloop.store.served import ATTACHMENTS, SERVED
from sandloop.store.writing import DRAFT_SUFFIX, Rewritten, replacing, share, write_atomically

_FILE_DRAFT = f".file{DRAFT_SUFFIX}"


class RunFolder:
    """A run folder that is being written. What cannot be written is noted in `failure`, and costs nothing else."""

    def __init__(self, path: Path, keys: Iterable[str] = (), passwords: Iterable[str] = ()) -> None:
        """`keys` are kept out of it unless they are stand-ins, and `passwords` unless they are very short."""
        self.path = path
        self.files: list[str] = []
        self.patch_bytes = 0
        self.attachments: Attachments | None = None  # Only of a conversation that the server began.
        self._at = path.absolute()
        self._secrets = [*filter(looks_like_a_key, keys), *(each for each in passwords if len(each) >= 8)]
        self._new_folders = [folder for folder in (self._at, *self._at.parents) if not os.path.exists(folder)]
        self._patch = Rewritten(self._at / PATCH)
        self._unwritten = b""
        self._failures: dict[str, str] = {}
        try:
            path.mkdir(parents=True, exist_ok=True)
            if any(path.iterdir()):
                raise UsageError(f"{path} is not empty; give --out a new folder, or go on from it with --continue")
            self._events = (path / EVENTS).open("x+b", buffering=0)
            (path / FILES).mkdir()
        except OSError as error:
            raise UsageError(f"cannot write in {path}: {error.strerror}; give --out another folder") from None
        mark_in_use(self._events)  # That tells a live run from a killed one.

    @property
    def failure(self) -> str | None:
        """What the folder lacks, and why."""
        if not os.path.exists(self._at / EVENTS):
            return f"{self.path / EVENTS} was moved or deleted during the run"
        return f"in {self.path}, {'; '.join(self._failures.values())}" if self._failures else None

    def start_from(
        self, files: Mapping[str, Path], patch: bytes, bundles: Mapping[str, Path], *, shared: bool = False
    ) -> None:
        """Take over an earlier run's work. That comes before the first event, which makes this a run to go on from."""
        try:
            for name, source in files.items():
                (self._at / FILES / name).parent.mkdir(parents=True, exist_ok=True)
                with replacing(self._at / FILES / name, self._at / _FILE_DRAFT) as draft:
                    (share if shared else shutil.copy)(source, draft)
            self._patch.write([patch] if patch else [])
            self._keep_commits({name: source.read_bytes() for name, source in bundles.items()})
        except OSError as error:
            self.discard()
            raise UsageError(f"cannot copy the earlier run's files to {self.path}: {error}; mend that") from None
        self.files, self.patch_bytes = sorted(files), len(patch)

    async def take_as_collected(self, box: Workspace) -> None:
        """For a sandbox that has just been given the files which the folder started from."""
        await box.mirror_of(box.spec.folders.output_dir, self._at / FILES, self._at / _FILE_DRAFT).take_as_copied(
            self.files
        )

    def forget_files(self) -> None:
        shutil.rmtree(self._at / FILES)
        (self._at / FILES).mkdir()

    def append(self, event: Event) -> None:
        if isinstance(event, Live):
            return
        fields = asdict(replace(event, sample=None) if isinstance(event, Reply) else event)
        fields.pop("sample", None)
        if isinstance(event, ToolResult):  # A run that is killed has no other record of what its folder held.
            fields["saved"] = {"files": len(self.files), "patch_bytes": self.patch_bytes}
        self._append(self._encoded({"type": fields.pop("type"), "time": round(time.time(), 3), **fields}))

    def _append(self, lines: bytes) -> None:
        """Lines that cannot be written whole wait for the next ones."""
        self._unwritten += lines
        end = self._events.tell()
        with self._noting(EVENTS):
            try:
                left = memoryview(self._unwritten)
                while left:
                    left = left[self._events.write(left) :]
            except OSError:
                self._events.truncate(self._events.seek(end))
                raise
            self._unwritten = b""

    async def collect(self, box: Workspace, *, last: bool = False, commits: bool = False) -> None:
        """Bring `files/` and `changes.patch` up to date. What fails stays as it was.

        `last` is for a turn's end. Commits cost a command to look for, so until then that is done only on request.
        """
        output_dir = box.spec.folders.output_dir
        with self._noting(FILES):
            exported = await box.mirror(output_dir, self._at / FILES, self._at / _FILE_DRAFT, verify=last)
            self.files = exported.names
            if exported.failure:
                raise SaveError(exported.failure)
        with self._noting(PATCH):
            parts = await box.input_changes()
            if last and not (self._at / PATCH).exists():
                self._patch.settle()
            self._patch.write(parts)
            self.patch_bytes = sum(map(len, parts))
        if last and self.attachments:
            with self._noting(ATTACHMENTS):
                await self.attachments.collect(box)
        if last or commits:
            with self._noting(COMMITS):
                self._keep_commits(await box.commits.bundles())
        with suppress(OSError):  # They only help with merging, and the work is whole without them.
            await box.save_originals(self._at / ORIGINALS, verify=last)
        if last:
            self._patch.settle()

    def _keep_commits(self, bundles: Mapping[str, bytes]) -> None:
        for name, data in bundles.items():
            if data:
                (self._at / COMMITS).mkdir(exist_ok=True)
                write_atomically(bundle_of(self._at, name), data)
            else:
                bundle_of(self._at, name).unlink(missing_ok=True)

    def write_traceback(self, error: BaseException) -> None:
        text = blanked("".join(traceback.format_exception(error)), self._secrets)
        with suppress(OSError):
            write_atomically(self._at / TRACEBACK, text.encode(errors="backslashreplace"))

    def write_result(self, result: Result) -> None:
        with self._noting(RESULT):
            write_atomically(self._at / RESULT, self._encoded(result.as_json(), indent=2))

    async def rescue(self, box: Workspace | None, result: Result) -> Path | None:
        """Write the whole run again in a temporary folder, if that goes better."""
        with suppress(OSError, UsageError), closing(RunFolder(Path(tempfile.mkdtemp(prefix="sandloop-run-")))) as other:
            other._secrets = self._secrets
            self._events.seek(0)
            other._append(self._events.readall() + self._unwritten)
            if box:
                await other.collect(box, last=True)
            other.write_result(replace(result, files=other.files))
            if not other.failure:
                return other.path
            shutil.rmtree(other.path)
        return None

    def close(self) -> None:
        self._patch.settle()
        self._events.close()

    def discard(self) -> None:
        """Take back what was made, for a run that was refused before it began."""
        self.close()
        for name in (FILES, COMMITS, ORIGINALS, ATTACHMENTS):
            shutil.rmtree(self._at / name, ignore_errors=True)
        with suppress(OSError):
            for name in (EVENTS, PATCH, SERVED, _FILE_DRAFT):
                (self._at / name).unlink(missing_ok=True)
            for folder in self._new_folders:
                folder.rmdir()

    def _encoded(self, value: dict[str, Any], indent: int | None = None) -> bytes:
        text = json.dumps(blanked(value, self._secrets), indent=indent, ensure_ascii=False)
        return f"{text}\n".encode(errors="backslashreplace")

    @contextmanager
    def _noting(self, name: str) -> Iterator[None]:
        try:
            yield
        except SaveError as error:
            self._failures[name] = str(error)
        except (OSError, SandboxError) as error:
            self._failures[name] = f"{name} could not be written ({getattr(error, 'strerror', None) or error})"
        else:
            self._failures.pop(name, None)
