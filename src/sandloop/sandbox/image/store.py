"""What a kind of sandbox has to provide so that images can be made for it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Generic, TypeVar

from sandloop.sandbox.accounts import Account
from sandloop.sandbox.image.config import Config
from sandloop.sandbox.image.oci import Packed
from sandloop.sandbox.image.progress import Progress
from sandloop.sandbox.image.readers import Reader
from sandloop.sandbox.image.saved import Saved
from sandloop.sandbox.image.sources import Source
from sandloop.sandbox.image.streams import Room
from sandloop.sandbox.limits import Allowance
from sandloop.sandbox.shell.pipes import Sink
from sandloop.sandbox.spec import Spec

Files = TypeVar("Files")  # What that kind starts from.
Fetch = Callable[[ExitStack, Path, Room], Packed]  # Given a folder for temporary files. It blocks.


@dataclass(frozen=True, slots=True)
class Built(Generic[Files]):
    files: Files
    identity: str  # The same for the same image, on any machine.
    config: Config = Config()


@dataclass(frozen=True, slots=True)
class Command:
    """What a RUN does."""

    argv: Sequence[str]
    env: Mapping[str, str]
    workdir: str
    account: Account


Packing = Callable[[IO[bytes]], Awaitable[None]]
Running = Callable[[Callable[[Command, Sink], Awaitable[int]]], Awaitable[None]]


class Store(ABC, Generic[Files]):
    """Whatever it makes is cached under a key, and the function that would make it is then not called."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.progress = spec, Progress(spec.on_event)

    def room(self, what: str) -> Room:
        return Room(what, Allowance.of(self.spec.settings).disk, self.progress)

    def made(self, files: Files) -> str:
        """Differs between two builds of one Dockerfile, whose commands may have fetched other things."""
        return ""

    @abstractmethod
    async def empty(self) -> Files: ...

    @abstractmethod
    async def own(self, source: Source) -> Built[Files] | None:
        """What it starts from in a way of its own. None if the source is to be read as a packed image."""

    @abstractmethod
    async def unpacked(self, name: str, key: str, fetch: Fetch) -> Built[Files]: ...

    @abstractmethod
    async def with_saved(self, files: Files, saved: Saved) -> Files:
        """With the layers of a saved sandbox."""

    @abstractmethod
    async def with_files(self, files: Files, key: str, pack: Packing) -> Files:
        """With the tar file that `pack` writes unpacked at the root."""

    @abstractmethod
    async def with_run(self, files: Files, key: str, run: Running) -> Files:
        """As they are after `run`, which gets the means to carry out one command behind the gate."""

    @abstractmethod
    def reading(self, files: Files) -> AbstractAsyncContextManager[Reader]: ...
