"""Locks that say who is at work in a folder. They go with the process, however it ends."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from sandloop.core.errors import UsageError


@contextmanager
def holding(folder: Path, job: str) -> Iterator[None]:
    """Make a folder, and keep it for one `job`, such as an evaluation. A new one that stays empty is removed."""
    is_new = not os.path.exists(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise UsageError(f"cannot use {folder} for the {job}: {error.strerror}; give -o another folder") from None
    try:
        if not _takes(lock):
            is_new = False
            raise UsageError(f"another {job} is running in {folder}; wait for it, or give -o a new folder")
        yield
    finally:
        os.close(lock)
        with suppress(OSError):
            if is_new:
                folder.rmdir()


def _takes(lock: int) -> bool:
    """It tries a few times, since `is_in_use` holds the lock for a moment when the viewer asks."""
    for _ in range(5):
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(0.02)
    return False


def mark_in_use(file: IO[bytes]) -> None:
    """Until the file is closed. Not every file system has locks."""
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_EX)


def is_in_use(path: Path) -> bool:
    """For a file that is marked, or a folder that is held."""
    with suppress(OSError):
        lock = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(lock)
    return False
