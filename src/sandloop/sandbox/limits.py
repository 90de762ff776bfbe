"""The limits of a sandbox, and what the model is told when it meets one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Literal

from sandloop.core.settings import SandboxSettings, Terms, parse_size

PROCESSES = 512  # Threads count too.
RESERVE = 32  # Further processes, for the supervisor alone.
OVERRUN = "the sandbox was ended for writing far past its disk limit; raise --disk"

Resource = Literal["memory", "disk", "processes"]


@dataclass(frozen=True, slots=True)
class Allowance:
    """How much one sandbox may use."""

    memory: int
    disk: int
    processes: int
    cpus: float | None = None

    @classmethod
    def of(cls, settings: SandboxSettings) -> "Allowance":
        return cls(parse_size(settings.memory, "--memory"), parse_size(settings.disk, "--disk"), PROCESSES)

    def within(self, terms: Terms | None) -> "Allowance":
        if terms is None:
            return self
        memory, disk = min(self.memory, terms.memory or self.memory), min(self.disk, terms.disk or self.disk)
        return replace(self, memory=memory, disk=disk, cpus=terms.cpus)

    def explain(self, resource: Resource) -> str:
        return {
            "memory": f"the memory limit of {size_text(self.memory)} (--memory) was reached, and a process was killed",
            "disk": f"the disk limit of {size_text(self.disk)} (--disk) was reached; delete files to go on",
            "processes": f"the limit of {self.processes} processes and threads was reached",
        }[resource]


class Meter(ABC):
    """Holds one sandbox to its allowance."""

    def __init__(self, allowance: Allowance) -> None:
        self.allowance = allowance
        self.commands = 0  # How many are running.
        self.disk_used = 0
        self._breaches: list[Resource] = []

    @property
    def full(self) -> bool:
        return self.disk_used > self.allowance.disk

    @property
    def overrun(self) -> bool:
        """Killing the writers has not helped, so the sandbox has to end."""
        return self.disk_used > 2 * self.allowance.disk + 2**30

    def record_disk(self, used: int) -> bool:
        """Note the bytes written, and say whether the writers must be stopped. A full disk may still be emptied."""
        before, self.disk_used = self.disk_used, used
        grew = self.full and used > before
        if grew:
            self.breach("disk")
        return grew

    def breach(self, resource: Resource) -> None:
        if resource not in self._breaches:
            self._breaches.append(resource)

    def take(self, *, keep: bool = False) -> list[Resource]:
        """The limits that were hit since they were last taken."""
        found = self._breaches
        self._breaches = [*found] if keep else []
        return found

    @abstractmethod
    async def settle(self, *, failed: bool) -> None:
        """Catch up with what the last command did."""


def size_text(count: int) -> str:
    """A size as the options take it."""
    return f"{count / 2**30:.4g}g" if count >= 2**30 else f"{count / 2**20:.4g}m"
