"""Limits that the kernel enforces, where this process may make cgroups below its own."""

import errno
import os
import re
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self

from sandloop.sandbox.limits import RESERVE, Allowance

CONTROLLERS = ("memory", "pids", "cpu")
CURE = "run as root, or under `systemd-run --user --scope -p Delegate=yes`"
_OVERHEAD = 8 * 2**20  # For bubblewrap and the supervisor.
_PERIOD = 100_000  # Microseconds: the kernel's default, of which a quota is a multiple.
_KILLS = re.compile(rb"oom_kill (\d+)")
_NOTE = "cgroups"  # In a sandbox's folder, for whoever clears it after a kill.
_OWN = "sandloop"  # In cgroup v2, where this process goes to make room for groups beside it.


@cache
def parents() -> dict[str, Path]:
    """For each controller, the folder in which to make a sandbox's group. Empty unless all can be had."""
    with suppress(OSError):
        own = {name: path for _, names, path in _rows("cgroup", ":", 2) for name in names.split(",")}
        found: dict[str, Path] = {}
        for _, _, _, root, mount, *_, kind, _, options in _rows("mountinfo", " "):
            for name in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, ()):
                if name in own and Path(own[name]).is_relative_to(root):
                    found[name] = mount / Path(own[name]).relative_to(root)
        if all(name in found and os.access(found[name], os.W_OK) for name in CONTROLLERS):
            return {name: found[name] for name in CONTROLLERS}
        if "" in found and (folder := _take_over(found[""])):
            return dict.fromkeys(CONTROLLERS, folder)
    return {}


def _rows(name: str, separator: str, splits: int = -1) -> list[list[str]]:
    return [line.split(separator, splits) for line in Path("/proc/self", name).read_text(errors="replace").splitlines()]


def _take_over(folder: Path) -> Path | None:
    """In cgroup v2 a group holds either processes or limited groups. One that others are in too is left alone."""
    if folder.name == _OWN:  # A sandloop that started this one has done so.
        return folder.parent
    if not set(CONTROLLERS) <= set((folder / "cgroup.controllers").read_text().split()):
        return None
    members = (folder / "cgroup.procs").read_text().split()
    children = (pid for file in Path("/proc/self/task").glob("*/children") for pid in file.read_text().split())
    if not set(members) <= {str(os.getpid()), *children}:
        return None
    (folder / _OWN).mkdir(exist_ok=True)
    for pid in members:
        (folder / _OWN / "cgroup.procs").write_text(pid)
    (folder / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in CONTROLLERS))
    return folder


class Group:
    """One sandbox's. Each has the same share of the processors, however many processes it runs."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._folders = {name: parent / f"sandloop-{scratch.name}" for name, parent in parents().items()}
        self._is_unified = len(set(self._folders.values())) == 1
        self._events = f"{self._folders['memory']}/memory.{'events' if self._is_unified else 'oom_control'}"

    @classmethod
    def made(cls, scratch: Path, allowance: Allowance) -> Self | None:
        """None where there can be none, and the watchdog has to do."""
        if not parents():
            return None
        group = cls(scratch)
        try:
            group._make(allowance)
        except OSError:
            release(scratch)
            return None
        return group

    def _make(self, allowance: Allowance) -> None:
        (self._scratch / _NOTE).write_text("\n".join(map(str, set(self._folders.values()))))
        for folder in set(self._folders.values()):
            folder.mkdir()
        memory, most = self._folders["memory"], allowance.memory + _OVERHEAD
        _set(self._folders["pids"] / "pids.max", allowance.processes + RESERVE)
        _set(memory / ("memory.max" if self._is_unified else "memory.limit_in_bytes"), most)
        if allowance.cpus:
            quota = self._folders["cpu"] / ("cpu.max" if self._is_unified else "cpu.cfs_quota_us")
            with suppress(OSError):  # A kernel need not have quotas, and refuses one above the parent's.
                _set(quota, max(round(allowance.cpus * _PERIOD), _PERIOD // 100))
        with suppress(FileNotFoundError):  # A kernel need not count swap.
            _set(
                *(
                    (memory / "memory.swap.max", 0)
                    if self._is_unified
                    else (memory / "memory.memsw.limit_in_bytes", most)
                )
            )

    @property
    def task_files(self) -> list[str]:
        """The files by which a process joins. In cgroup v1, a lone thread is moved without a lock that takes 10 ms."""
        return [f"{folder}/{'cgroup.procs' if self._is_unified else 'tasks'}" for folder in set(self._folders.values())]

    def kills(self) -> int:
        """How many processes the kernel has killed for memory."""
        fd = os.open(self._events, os.O_RDONLY)
        try:
            return sum(map(int, _KILLS.findall(os.read(fd, 4096))))
        finally:
            os.close(fd)


def _set(path: Path, value: int) -> None:
    with open(os.open(path, os.O_WRONLY), "wb", buffering=0) as file:
        file.write(b"%d" % value)


def release(scratch: Path) -> None:
    """Remove the groups of a sandbox whose processes have ended. Blocks."""
    with suppress(OSError):
        for folder in (scratch / _NOTE).read_text().splitlines():
            for _ in range(1000):  # Bubblewrap itself outlasts them by a moment.
                try:
                    os.rmdir(folder)
                except OSError as error:
                    if error.errno != errno.EBUSY:
                        break
                    time.sleep(0.001)
