"""Turns Ctrl-C and its relatives into a clean stop."""

import asyncio
import os
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

import typer

from sandloop.cli.exits import INTERRUPTED

T = TypeVar("T")


async def interruptible(work: Coroutine[Any, Any, T], *signals: signal.Signals) -> T | None:
    """The work's result, or None if one of the signals cancelled it. The third signal exits without cleaning up."""
    task = asyncio.ensure_future(work)
    loop = asyncio.get_running_loop()
    received = 0

    def stop(*_: object) -> None:
        nonlocal received
        received += 1
        if received == 1:  # A second cancellation would break off the saving of the run folder.
            loop.call_soon_threadsafe(task.cancel)
        elif received > 2:
            os._exit(INTERRUPTED)

    handlers = {number: signal.signal(number, stop) for number in signals}
    try:
        return await task
    except asyncio.CancelledError:
        if not received:
            raise
        return None
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def run_until_signalled(work: Coroutine[Any, Any, T]) -> T:
    """Run a command's work. If a signal stops it, let it clean up, and exit with 130."""

    async def boxed() -> tuple[T]:
        return (await work,)

    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # As under nohup.
    outcome = asyncio.run(interruptible(boxed(), signal.SIGINT, signal.SIGTERM, *hangup))
    if outcome is None:
        raise typer.Exit(INTERRUPTED)
    return outcome[0]
