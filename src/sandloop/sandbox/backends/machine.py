"""What a kind of sandbox has to provide. The shell, snapshots and all the rest are built on this."""

import os
import socket
from abc import abstractmethod
from collections.abc import Generator
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from sandloop.core.errors import SandboxError
from sandloop.sandbox.files.access import FileAccess
from sandloop.sandbox.files.tree import Entry
from sandloop.sandbox.image.saved import Saved
from sandloop.sandbox.limits import Meter
from sandloop.sandbox.network.gate import Gate
from sandloop.sandbox.network.ports import Ports
from sandloop.sandbox.network.rules import Address, names_itself
from sandloop.sandbox.shell.pipes import Sink, Tap
from sandloop.sandbox.shell.supervisor import Supervisor
from sandloop.sandbox.spec import Spec

# What root needs among a sandbox's other users and their files. None of them reaches past its namespaces.
CAPABILITIES = (
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETGID",
    "SETUID",
    "SYS_CHROOT",
)


class UnavailableError(SandboxError):
    """One kind of sandbox cannot run on this machine."""

    def __init__(self, problem: str, cure: str) -> None:
        super().__init__(f"{problem}; {cure}")
        self.problem, self.cure = problem, cure


class Machine(FileAccess):
    """An isolated file system and a supervisor that runs in it."""

    meter: Meter
    lacks_users = ""  # Why root is its only user, and the cure.
    heeds_modes = False  # Whether `read` and `write` check a mode that root could pass over.

    def __init__(self, spec: Spec, fingerprint: str, scratch: Path, *, inputs_are_set_up: bool) -> None:
        super().__init__(spec, scratch, inputs_are_set_up=inputs_are_set_up)
        self.fingerprint = fingerprint
        self.gate = Gate(spec.rules, spec.on_event, self._dial_by_name)
        self.ports = Ports(self.dial)
        self.supervisor = Supervisor()
        self._taps: set[Tap] = set()

    @abstractmethod
    async def outlet(self) -> tuple[str, Tap]:
        """A new pipe: its path inside, and its reading end."""

    @abstractmethod
    async def dial(self, port: int) -> socket.socket:
        """A connection to a port of its loopback. Raises `OSError`."""

    async def _dial_by_name(self, address: Address) -> socket.socket | None:
        """A program that has a proxy does not read /etc/hosts, so the gate does."""
        is_own = address.port and names_itself(self.peek("/etc", "hosts") or b"", address.host)
        return await self.dial(address.port or 0) if is_own else None

    @abstractmethod
    def entries(self, folder: str) -> Generator[Entry, None, None]:
        """All that lies under a folder, parents first, read without the help of any program inside. Blocks."""

    def peek(self, folder: str, name: str) -> bytes | None:
        """A small regular file that its owner may read, if that can be had at once and through no link."""
        return None

    def check_intact(self) -> None:
        """Files that have gone with the cache must not pass for files that the model has deleted."""
        if not all(map(os.path.exists, (self.scratch, *(original.path.parent for original in self.spec.originals)))):
            if self.supervisor.reports.ended.done():
                raise SandboxError(self.supervisor.failure)
            raise SandboxError(f"the sandbox's files in {self.scratch.parents[1]} were removed while it was in use")

    @abstractmethod
    def fork(self) -> AbstractAsyncContextManager["Machine"]:
        """A machine with a copy of this one's files."""

    @abstractmethod
    async def save(self, folder: Path, *, with_inputs: bool) -> Saved:
        """Write its files into an empty folder, all but the note that describes them."""

    async def ready(self) -> None:
        """Wait until a command can run."""
        self.check_intact()

    def tap(self, fd: int, sink: Sink | None = None) -> Tap:
        """Read a pipe until its last writer, or the machine, is gone."""
        tap = Tap(fd, sink)
        self._taps.add(tap)
        tap.ended.add_done_callback(lambda _: self._taps.discard(tap))
        return tap

    async def disconnect(self) -> None:
        self.supervisor.close()
        for tap in self._taps:
            tap.close()
        await self.ports.close()
        await self.gate.close()
