"""A row's own commands: the one that prepares its sandbox, and the one that grades it."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass

from sandloop.agent.tools.arguments import MOST_TIME
from sandloop.core.errors import SandboxError
from sandloop.core.sandbox import Executed
from sandloop.sandbox.box import Box
from sandloop.store.verdict import OUTPUT_BYTES, Verdict

# Whatever the model has left under that name, be it a link or a pipe, makes way.
_PUT = 'rm -rf -- "$1" && mkdir -p -- "${1%/*}" && cat >"$1"'
# An answer that came from the file stays as it was written, with its indentation.
_IS_THERE = '[[ -f $1 && ! -L $1 ]] && head -c 8388608 -- "$1"'


@dataclass(frozen=True, slots=True)
class Verifier:
    command: str
    files: Mapping[str, bytes]  # By their names under the working folder.

    async def verify(self, box: Box, answer: str) -> Verdict:
        await leave_answer(box, answer)
        for name, data in self.files.items():
            await _put(box, posixpath.join(box.spec.folders.working_dir, name), data)
        seconds = box.spec.settings.timeout
        done = await _run(box, self.command, seconds)
        ending = f"Timed out after {seconds:g} s (--timeout)." if done.timed_out else f"Exit status {done.exit_code}."
        return Verdict(float(not done.exit_code), output=f"{_output(done)}\n[{ending}]\n".lstrip("\n"))


async def leave_answer(box: Box, answer: str) -> None:
    path = f"{box.spec.folders.output_dir}/answer.txt"
    written = (await box.exec(["bash", "-c", _IS_THERE, "bash", path], cwd="/", user="root")).stdout
    if not written or written.decode("utf-8-sig", errors="replace").strip() != answer:
        await _put(box, path, f"{answer}\n".encode(errors="replace") if answer else b"")


async def set_up(box: Box, command: str) -> None:
    seconds = box.spec.settings.timeout * MOST_TIME
    if (done := await _run(box, command, seconds)).exit_code:
        ending = f"ran for over {seconds:g} s (ten times --timeout)" if done.timed_out else f"gave {done.exit_code}"
        raise SandboxError(f"the row's setup_command {ending}; mend it. Its last output: {_output(done)[-1000:]}")
    await box.news()


async def _run(box: Box, command: str, seconds: float) -> Executed:
    """Apart from the lasting shell, where the model could have redefined any command."""
    return await box.exec(["bash", "-c", f"exec 2>&1\n{command}"], cwd=box.spec.folders.working_dir, timeout=seconds)


async def _put(box: Box, path: str, data: bytes) -> None:
    if (done := await box.exec(["bash", "-c", _PUT, "bash", path], stdin=data, cwd="/", user="root")).exit_code:
        raise SandboxError(f"{path} could not be written: {_output(done)}")


def _output(done: Executed) -> str:
    return (done.stdout[-OUTPUT_BYTES:] + done.stderr).decode(errors="replace").rstrip()
