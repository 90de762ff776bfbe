"""The turns of `sandloop chat`."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

from sandloop.cli.exits import DONE, FAILED
from sandloop.cli.signals import interruptible
from sandloop.cli.terminal import Terminal
from sandloop.core.errors import ProviderError
from sandloop.core.events import Notice
from sandloop.runs import Session

_LEAVING = ("/exit", "/quit", "exit", "quit")


async def converse(session: Session, terminal: Terminal, *, as_json: bool) -> int:
    """Take turns until the user leaves. Gives the exit status."""
    status = DONE
    async with AsyncExitStack() as stack:
        with terminal:
            await stack.enter_async_context(session)
        async for line in _typed(terminal) if sys.stdin.isatty() else _piped():
            if (text := line.strip()).lower() in _LEAVING:
                break
            if not text:
                continue
            status = DONE
            try:
                with terminal:
                    await interruptible(session.turn(text), signal.SIGINT)
            except ProviderError as error:  # The sandbox is still there, and the provider may come back.
                terminal.show(Notice(f"error: {error}", "warning"))
                status = FAILED
            if session.result:
                terminal.conclude(session.result, as_json=as_json, last=False)
    terminal.show(Notice(f"Go on from here with --continue {session.folder}"))
    return status


async def _typed(terminal: Terminal) -> AsyncIterator[str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    terminal.show(Notice("Ctrl-C interrupts a turn. Ctrl-D leaves."))
    prompt = PromptSession[str]([("bold", "> ")], output=create_output(sys.stderr))
    while True:
        try:
            yield await prompt.prompt_async(handle_sigint=False)
        except KeyboardInterrupt:
            continue
        except EOFError:
            return


async def _piped() -> AsyncIterator[str]:
    reader = ThreadPoolExecutor(1)  # After a signal, asyncio would wait for a thread of its own to read another line.
    while line := await asyncio.get_running_loop().run_in_executor(reader, sys.stdin.buffer.readline):
        yield line.decode("utf-8-sig", errors="replace")
