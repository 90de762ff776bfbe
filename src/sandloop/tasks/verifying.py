"""A row's own commands: the one that prepares its sandbox, and the one that grades it."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass

from sandloop.agent.tools.arguments import MOST_TIME
from sandloop.core.errors import SandboxError
from sandloop.core.events import Notice
from sandloop.core.messages import Reply
from sandloop.core.sandbox import Executed
from sandloop.sandbox.box import Box
from sandloop.store.run import Result, read_events
from sandloop.store.verdict import OUTPUT, OUTPUT_BYTES, Verdict

# Whatever the model has left under that name, or in the place of a folder above it, makes way.
_PUT = """
folder=$1
while folder=${folder%/*}; [[ $folder && ! -d $folder ]]; do rm -f -- "$folder" 2>&-; done
rm -rf -- "$1" && mkdir -p -- "${1%/*}" && cat >"$1" && chmod "$2" -- "$1"
"""
_CANNOT_RUN = {126: "a program could not be run", 127: "a program was not found"}
# An answer that came from the file stays as it was written, with its indentation.
_IS_THERE = '[[ -f $1 && ! -L $1 ]] && head -c 8388608 -- "$1"'


class TaskError(SandboxError):
    """A task's own image or setup has failed, as it would in each of its episodes."""


@dataclass(frozen=True, slots=True)
class Verifier:
    command: str
    files: Mapping[str, bytes]  # By their names under the working folder.

    async def verify(self, box: Box, answer: str) -> Verdict:
        await leave_answer(box, answer)
        for name, data in self.files.items():
            is_script = b"\0" not in data and (data.startswith(b"#!") or name.endswith(".sh"))
            content, mode = (data.replace(b"\r\n", b"\n"), "755") if is_script else (data, "644")
            await _put(box, posixpath.join(box.spec.folders.working_dir, name), content, mode)
        seconds = box.spec.settings.timeout
        done = await _run(box, self.command, seconds)
        is_misspelt = done.exit_code == 2 and re.search(rb"(?m)^bash: -c: line \d+: (syntax|unexpected)", done.stdout)
        if cause := "bash could not read it" if is_misspelt else _CANNOT_RUN.get(done.exit_code):
            box.spec.on_event(Notice(f"A verify_command scored 0 because {cause}; see {OUTPUT} in runs/", "warning"))
        ending = f"Timed out after {seconds:g} s (--timeout)." if done.timed_out else f"Exit status {done.exit_code}."
        return Verdict(float(not done.exit_code), output=f"{_output(done)}\n[{ending}]\n".lstrip("\n"))


def as_written(result: Result) -> str:
    """The answer with the indentation that its reply began with, which code needs."""
    replies = (event.text for event in read_events(result.folder) if isinstance(event, Reply))
    return next((text.rstrip().lstrip("\r\n") for text in replies if text.strip() == result.answer), result.answer)


async def leave_answer(box: Box, answer: str) -> None:
    path = f"{box.spec.folders.output_dir}/answer.txt"
    written = (await box.exec(["bash", "-c", _IS_THERE, "bash", path], cwd="/", user="root")).stdout
    if not written or written.decode("utf-8-sig", errors="replace").strip() != answer.strip():
        await _put(box, path, f"{answer}\n".encode(errors="replace") if answer else b"")


async def set_up(box: Box, command: str) -> None:
    seconds = box.spec.settings.timeout * MOST_TIME
    if (done := await _run(box, command, seconds)).exit_code:
        ending = f"ran for over {seconds:g} s (ten times --timeout)" if done.timed_out else f"gave {done.exit_code}"
        raise TaskError(f"the row's setup_command {ending}; mend it. Its last output: {_output(done)[-1000:]}")
    await box.news()


async def _run(box: Box, command: str, seconds: float) -> Executed:
    """Apart from the lasting shell, where the model could have redefined any command."""
    return await box.exec(["bash", "-c", f"exec 2>&1\n{command}"], cwd=box.spec.folders.working_dir, timeout=seconds)


async def _put(box: Box, path: str, data: bytes, mode: str = "644") -> None:
    if (done := await box.exec(["bash", "-c", _PUT, "bash", path, mode], stdin=data, cwd="/", user="root")).exit_code:
        raise SandboxError(f"{path} could not be written: {_output(done)}")


def _output(done: Executed) -> str:
    return (done.stdout[-OUTPUT_BYTES:] + done.stderr).decode(errors="replace").rstrip()
