"""Any of Harbor's environments as a `BasicSandbox`. Their `exec` carries only text, and remembers nothing."""

import asyncio
import base64
import errno
import os
import secrets
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from shlex import join, quote
from typing import Any

from sandloop.core.concurrency.waiting import finish
from sandloop.core.errors import SandboxError
from sandloop.core.sandbox import Completed, Executed
from sandloop.sandbox.box import ERROR_CODES, READ_LIMIT

_SECONDS = 600  # For what has no limit of its own.
_INLINE_BYTES = 2**15  # Of standard input that go in the command. More is uploaded.
_OUTPUT_BYTES = 2**20  # Of each end of a shell command's output.
# The streams go to files, so that a background job cannot keep the call open.
_CALL = """
mkdir -p {folder} && cd {folder} || exit
{feed}
began=${{EPOCHREALTIME:-$(date +%s.%6N)}}
(cd -- {cwd} || exit 126; exec timeout -k 2 {seconds} {argv}) <in >out 2>err & echo $! >pid; wait $! 2>&-
status=$? ended=${{EPOCHREALTIME:-$(date +%s.%6N)}}
echo "{mark} $status $((${{ended//[.,]}} - ${{began//[.,]}}))"; {stdout} | base64 -w0; echo; base64 -w0 err; echo
cd / && rm -rf {folder}
"""
_ENDS = f"{{ head -c {_OUTPUT_BYTES} out; tail -c +{_OUTPUT_BYTES + 1} out | tail -c {_OUTPUT_BYTES}; }}"
_SHELL = """
exec 2>&1; shopt -s expand_aliases; source "$0" 2>/dev/null
trap '{ umask -p; export -p; declare -f; alias -p; printf "cd -- %q\\n" "$PWD"; } >"$0" 2>/dev/null' EXIT
__sandloop_command=$(cat); eval "$__sandloop_command" </dev/null
"""
_READ = '[[ -d $1 ]] && echo ": Is a directory" >&2 && exit 1; exec head -c "$2" <"$1"'
_WRITE = 'mkdir -p -- "$(dirname -- "$1")" && cat >"$1"'


class Remote:
    """Its shell keeps its folder, exported variables, functions and aliases from one command to the next."""

    def __init__(self, environment: Any, workdir: str) -> None:
        self._environment, self._workdir = environment, workdir
        self._state = f"/tmp/.sandloop-{secrets.token_hex(8)}"

    async def run(
        self, command: str, *, timeout: float | None = None, on_output: Callable[[str], None] | None = None
    ) -> Completed:
        data = command.encode(errors="replace")
        done = await self._call(["bash", "-c", _SHELL, self._state], data, None, timeout, _ENDS)
        output = done.stdout.decode(errors="replace")
        if on_output:
            on_output(output)
        return Completed(output, done.exit_code, done.timed_out)

    async def exec(
        self,
        argv: Sequence[str],
        *,
        stdin: bytes = b"",
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Executed:
        variables = ["env", "--", *(f"{name}={value}" for name, value in env.items())] if env else []
        return await self._call([*variables, *argv], stdin, cwd, timeout)

    async def read(self, path: str, *, limit: int | None = None) -> bytes:
        return await self._access(_READ, path, str(READ_LIMIT if limit is None else limit))

    async def write(self, path: str, data: bytes) -> None:
        await self._access(_WRITE, path, stdin=data)

    async def _access(self, script: str, path: str, *more: str, stdin: bytes = b"") -> bytes:
        done = await self.exec(["bash", "-c", script, "bash", path, *more], stdin=stdin, env={"LC_ALL": "C"})
        if done.exit_code:
            reason = done.stderr.decode(errors="replace").strip().rpartition(": ")[2] or "Input/output error"
            raise OSError(ERROR_CODES.get(reason, errno.EIO), reason, path)
        return done.stdout

    async def _call(
        self, argv: Sequence[str], stdin: bytes, cwd: str | None, timeout: float | None, stdout: str = "cat out"
    ) -> Executed:
        mark, seconds = secrets.token_hex(8), timeout or _SECONDS
        folder = f"{self._state}.{mark}"
        feed = f"base64 -d >in <<<'{base64.b64encode(stdin[:_INLINE_BYTES]).decode()}'"
        if len(stdin) > _INLINE_BYTES:
            with tempfile.NamedTemporaryFile(buffering=0) as file:
                file.write(stdin)
                os.chmod(file.name, 0o644)
                await self._environment.upload_file(file.name, f"{folder}.in")
            feed = f"cp {folder}.in in; rm -f {folder}.in 2>&-"
        where = quote(os.path.join(self._workdir, cwd or "."))
        script = _CALL.format(
            folder=folder, feed=feed, cwd=where, seconds=f"{seconds:f}", argv=join(argv), mark=mark, stdout=stdout
        )
        try:
            done = await self._environment.exec(script, cwd="/")
        except asyncio.CancelledError:  # `timeout` passes the signal on to all that the command has started.
            with suppress(Exception):
                await finish(self._environment.exec(f"kill $(<{folder}/pid)", cwd="/", timeout_sec=10))
            raise
        try:
            figures, out, err = (f"{done.stdout or ''}\n\n").split(f"{mark} ")[1].split("\n")[:3]
            status, microseconds = map(int, figures.split())
            timed_out = status in (124, 137) and microseconds >= seconds * 1e6
            return Executed(base64.b64decode(out), base64.b64decode(err), status, timed_out)
        except (IndexError, ValueError):
            said = f"{done.stdout or ''}{done.stderr or ''}".strip()[-500:]
            raise SandboxError(
                f"Harbor's environment could not run a command; it needs bash and coreutils: {said}"
            ) from None
