"""Where a page is, and what its address asks for."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import quote, urlencode

PAGE_ROWS = 100
BATCH = 30  # Blocks of a run's steps that are rendered together.

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class Query:
    q: str = ""  # Words to search for.
    show: str = "all"
    kind: str = ""
    status: str = ""
    model: str = ""
    group: str = ""
    row: str | None = None
    page: int = 1  # Of a list, or of a run's patch.
    since: int = 0  # How many blocks of a run's steps the browser has already.
    batch: int | None = None  # Asks for those blocks alone.

    def finds(self, *texts: str) -> bool:
        whole = "\n".join(texts).lower()
        return all(word in whole for word in self.q.lower().split())

    def address(self, **changes: Any) -> str:
        """Of the first page, unless one is named."""
        values, usual = asdict(replace(self, **{"page": 1, "since": 0, **changes})), asdict(Query())
        return (
            f"?{urlencode({name: value for name, value in values.items() if value != usual[name]}, errors='replace')}"
        )


@dataclass(frozen=True, slots=True)
class Page(Generic[Item]):
    items: Sequence[Item]
    number: int
    pages: int
    total: int

    @classmethod
    def of(cls, every: Sequence[Item], number: int) -> "Page[Item]":
        pages = max(1, -(-len(every) // PAGE_ROWS))
        number = max(1, min(number, pages))
        return cls(every[(number - 1) * PAGE_ROWS : number * PAGE_ROWS], number, pages, len(every))


@dataclass(frozen=True, slots=True)
class Place:
    """A page that is exported has no root, and so no links to other folders."""

    folder: Path
    root: Path | None = None
    query: Query = Query()
    site_of: Callable[[Path], str] | None = None  # The address under which a run's HTML finds the files beside it.

    def link(self, route: str, path: Path) -> str:
        assert self.root is not None
        return f"/{route}/{quote(os.fsencode(os.path.relpath(path, self.root)))}"

    def crumbs(self) -> list[Path]:
        above = [self.folder, *self.folder.parents]
        return above[: above.index(self.root) + 1][::-1] if self.root else []

    def reaches(self, path: Path) -> bool:
        return self.root is not None and path.is_relative_to(self.root)
