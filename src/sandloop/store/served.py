"""What `sandloop serve` adds to a run folder, so that a conversation can go on from it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from sandloop.store.writing import write_atomically

FORMAT = 1
SERVED = "served.json"
ATTACHMENTS = "attachments"


@dataclass(frozen=True, slots=True)
class Served:
    """It is written when the run starts, which marks the folder as the server's, and again with the reply."""

    id: str
    name: str  # The folder's. A copy under another is the user's own.
    inputs: tuple[str, ...]  # The server's, which alone its patch fits.
    is_errand: bool = False  # A front end's request of its own, such as for a title.
    after: str = ""  # The name of the folder that it goes on from.
    key: str | None = None  # The digest of the conversation up to the reply. None if there was no reply.
    loose_key: str | None = None  # The same, without what clients change between requests.
    instructions: tuple[str, ...] = ()  # The client's system messages so far.
    calls: tuple[str, ...] = ()  # The ids under which the client got the calls that wait for it, in their order.
    files: dict[str, str] = field(default_factory=dict)  # By id, the names that the reply lists.
    told: dict[str, str] = field(default_factory=dict)  # By name, the digests of the files at the last answer.
    format: int = FORMAT

    def save(self, folder: Path) -> None:
        write_atomically(folder / SERVED, _SERVED.dump_json(self, indent=2))


_SERVED = TypeAdapter(Served)


def read_served(folder: Path) -> Served | None:
    """None for a folder that is not the server's, is damaged, or was written by a later release."""
    with suppress(OSError, ValidationError):
        served = _SERVED.validate_json((folder / SERVED).read_bytes())
        return served if served.format <= FORMAT else None
    return None


def served_in(out: Path) -> Iterator[tuple[Path, Served]]:
    """The oldest first."""
    for folder in sorted(out.iterdir()) if out.is_dir() else ():
        if not folder.is_symlink() and (served := read_served(folder)) and served.name == folder.name:
            yield folder, served


def attachments_in(folder: Path) -> dict[str, Path]:
    root = folder / ATTACHMENTS
    paths = () if root.is_symlink() else root.rglob("*")
    return {path.relative_to(root).as_posix(): path for path in paths if path.is_file() and not path.is_symlink()}
