"""The three tools on a sandbox."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from sandloop.agent.prompts import NO_OUTPUT, timed_out
from sandloop.agent.tools.arguments import (
    MOST_TIME,
    BadCallError,
    BashArguments,
    EditorArguments,
    SubmitArguments,
    no_such_tool,
    parse,
    tools_of,
)
from sandloop.agent.tools.editor import edit
from sandloop.core.concurrency.waiting import finish
from sandloop.core.editions import BRIEFED, EDITION
from sandloop.core.events import Notice, Output
from sandloop.core.messages import Call, ToolResult
from sandloop.core.sandbox import Completed
from sandloop.core.settings import SandboxSettings
from sandloop.core.text.screen import shown
from sandloop.core.toolbox import BASH, EDITOR, SUBMIT, Handover, ToolEvent
from sandloop.sandbox.workspace import Workspace

ANSWER_BYTES = 4 * 2**20
LIVE_CHARACTERS = 16_000  # Of output that live readers have yet to take. Beyond it they miss the older part.
CHECK_CHARACTERS = 8_000

_STAMP = 'stat -L -c "%y %i %s" -- "$1/answer.txt" || echo'
_ANY_FILE = 'find "$1" -path "$2" -prune -o -type f ! -name answer.txt -print -quit'
# An answer that was given as text stands in the answer file while the check runs.
_LEND = 'mkdir -p -- "$1" && cd -- "$1" || exit; rm -rf .answer.txt; mv -T answer.txt .answer.txt; cat >answer.txt'
_TAKE_BACK = 'cd -- "$1" && rm -f answer.txt && mv -T .answer.txt answer.txt'
_LEAVE = 'rm -rf -- "$1/.answer.txt"'


class SandboxTools:
    """A shell, an editor and `submit`. `check` is a command that must pass before the work counts as done."""

    def __init__(
        self, box: Workspace, settings: SandboxSettings, check: str | None = None, edition: int = EDITION
    ) -> None:
        self.tools = tools_of(edition, settings.timeout)
        self._submitted = SubmitArguments(answer=None)
        self._box = box
        self._folders = settings.folders
        self._answer_file = f"{settings.folders.output_dir}/answer.txt"
        self._timeout = settings.timeout
        self._longest = settings.timeout * (MOST_TIME if edition >= BRIEFED else 1)
        self._check = check
        self._old_answer = b""

    async def begin(self) -> None:
        self._submitted = SubmitArguments(answer=None)
        seen = self._box.glance(self._folders.output_dir, self._folders.input_dir)
        self._old_answer = b"" if seen is not None and "answer.txt" not in seen else (await self._look())[0]

    async def use(self, call: Call) -> AsyncGenerator[ToolEvent | ToolResult, None]:
        try:
            if call.name == BASH:
                asked = parse(BashArguments, call.arguments)
                seconds = min(asked.timeout or self._timeout, self._longest)
                async with aclosing(self._bash(asked.command, seconds)) as events:
                    async for event in events:
                        if isinstance(event, Output):
                            yield event
                        else:
                            yield ToolResult(call.id, call.name, describe(event, seconds), failed=event.exit_code != 0)
            elif call.name == EDITOR:
                text, image = await edit(self._box, parse(EditorArguments, call.arguments))
                yield ToolResult(call.id, call.name, await self._with_news(text), image=image)
            elif call.name == SUBMIT:
                self._submitted = parse(SubmitArguments, call.arguments)
                yield ToolResult(call.id, call.name, "Received.")
            else:
                raise no_such_tool(call, self.tools)
        except BadCallError as error:
            yield ToolResult(call.id, call.name, await self._with_news(str(error)), failed=True)

    async def finish(self, said: str, *, final: bool) -> AsyncGenerator[ToolEvent | Handover, None]:
        objection = None
        if self._check and not final:
            yield Notice(f"checking: {self._check}")
            objection = await self._run_check(self._check, said)
            yield Notice("the check failed", "warning") if objection else Notice("the check passed")
        written, has_files = await self._written()
        answer, self._submitted = self._answer(written), SubmitArguments(answer=None)
        yield Handover(answer, has_files, objection)

    async def _written(self) -> tuple[str, bool]:
        """What the model has put in the answer file in this turn, and whether it has made other files."""
        seen = None if self._old_answer else self._box.glance(self._folders.output_dir, self._folders.input_dir)
        if seen is None:
            stamp, has_files = await self._look()
            is_new = stamp not in (b"", self._old_answer)
        else:
            is_new = "answer.txt" in seen
            has_files = any(kind == "file" and name.rpartition("/")[2] != "answer.txt" for name, kind in seen.items())
        data = b""
        if is_new:
            with suppress(OSError):  # It is no regular file.
                data = await self._box.read(self._answer_file, limit=ANSWER_BYTES)
        return data.decode("utf-8-sig", errors="replace").strip(), has_files

    def _answer(self, written: str) -> str | None:
        given = self._submitted.given()
        points_to_the_file = written and "answer.txt" in (given or "")
        return written if points_to_the_file else given or written or self._submitted.stray()

    async def _with_news(self, text: str) -> str:
        return "\n".join([text, *(f"[sandbox: {note}]" for note in await self._box.news())])

    async def _look(self) -> tuple[bytes, bool]:
        """What tells one version of the answer file from another, and whether there is any other output file."""
        script = f"{_STAMP}; {_ANY_FILE}"
        found = await self._box.exec(["sh", "-c", script, "sh", self._folders.output_dir, self._folders.input_dir])
        stamp, _, other = found.stdout.partition(b"\n")
        return stamp, bool(other)

    async def _run_check(self, check: str, said: str) -> str | None:
        written, _ = await self._written()
        answer, passed = self._answer(written) or said, False
        lent = f"{answer}\n".encode(errors="replace") if answer and answer != written else b""
        if lent:
            await self._answer_script(_LEND, lent)
            stamp, _ = await self._look()
        try:
            # Apart from the lasting shell, where the model could have redefined the command.
            folder = self._box.spec.work_dir
            done = await self._box.exec(["bash", "-c", f"exec 2>&1\n{check}"], cwd=folder, timeout=self._timeout)
            passed = done.exit_code == 0 and not done.timed_out
        finally:
            if lent:  # A check that asks for the file by name is a promise to its author that there will be one.
                await finish(self._take_back(stamp, keep=passed and "answer.txt" in check))
        if passed:
            return None
        output = shown((done.stdout[-(2**20) :] + done.stderr).decode(errors="replace"))[-CHECK_CHARACTERS:]
        outcome = describe(Completed(output, done.exit_code, done.timed_out), self._timeout)
        return f"You have not finished: the check `{check}` failed. Mend the cause, then finish again.\n{outcome}"

    async def _take_back(self, stamp: bytes, *, keep: bool) -> None:
        """Put the answer file back as the model left it, unless the check has written one of its own."""
        untouched = (await self._look())[0] == stamp
        await self._answer_script(_TAKE_BACK if untouched and not keep else _LEAVE)
        if untouched and keep:
            self._old_answer = stamp  # So that it never outranks a later reply.

    async def _answer_script(self, script: str, stdin: bytes = b"") -> None:
        await self._box.exec(["sh", "-c", script, "sh", self._folders.output_dir], stdin=stdin)

    async def _bash(self, command: str, seconds: float) -> AsyncGenerator[Output | Completed, None]:
        unread, changed = "", asyncio.Event()

        def on_output(text: str) -> None:
            nonlocal unread
            unread = (unread + text[-LIVE_CHARACTERS:])[-LIVE_CHARACTERS:]
            changed.set()

        running = asyncio.create_task(self._box.run_as_shown(command, on_output, seconds))
        running.add_done_callback(lambda _: changed.set())
        try:
            while unread or not running.done():
                await changed.wait()
                changed.clear()
                text, unread = unread, ""
                if text:
                    yield Output(text)
        finally:
            if running.cancel():
                await asyncio.wait([running])
        yield running.result()


def describe(done: Completed, seconds: float) -> str:
    output = done.output.removesuffix("\n")
    if done.timed_out:
        return f"{output}\n{timed_out(seconds)}".lstrip("\n")
    if done.exit_code:
        return f"{output}\n[Exit status {done.exit_code}.]".lstrip("\n")
    return output if output.strip() else NO_OUTPUT
