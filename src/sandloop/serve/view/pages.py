"""Renders the viewer's pages, for its server or to stand alone."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from sandloop.core.errors import UsageError
from sandloop.core.secrets import shareable
from sandloop.evals import wording
from sandloop.serve.view import folders
from sandloop.serve.view.comparison import comparison
from sandloop.serve.view.curves import curves
from sandloop.serve.view.transcript import call_text, transcript

PAGE_ROWS = 100

# Nothing can be fetched from anywhere else, whatever a page or a frame in it holds.
OFFLINE = (
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline' 'unsafe-eval' blob:; "
    "img-src data: blob:; media-src data: blob:; font-src data:; base-uri 'none'; form-action 'none'"
)


@dataclass(frozen=True, slots=True)
class Place:
    """Where a page is. One that stands alone has no root, and so no links and no paging."""

    folder: Path
    root: Path | None = None
    page: int = 1
    show: str = "all"

    def link(self, route: str, path: Path) -> str:
        assert self.root is not None
        return f"/{route}/{quote(os.fsencode(os.path.relpath(path, self.root)))}"

    def crumbs(self) -> list[Path]:
        above = [self.folder, *self.folder.parents]
        return above[: above.index(self.root) + 1][::-1] if self.root else []

    def rows(self, every: Sequence[Any]) -> Sequence[Any]:
        return every[(self.page - 1) * PAGE_ROWS : self.page * PAGE_ROWS] if self.root else every

    def pages(self, every: Sequence[Any]) -> int:
        return -(-len(every) // PAGE_ROWS) if self.root else 1


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("sandloop.serve.view"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(wording=wording, call_text=call_text, describe=folders.describe, offline=OFFLINE)
    templates.globals.update(shareable=shareable)
    templates.filters["when"] = lambda seconds: time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
    templates.filters["ends"] = _ends
    return templates


def render(place: Place) -> str:
    folder, kind = place.folder, folders.kind_of(place.folder)
    try:
        if kind == "run":
            content = transcript(folder, embed=place.root is None)
        elif kind == "evaluation":
            content = comparison(folder)
        elif kind == "training":
            settings, metrics = folders.read_training(folder)
            content = {"settings": settings, "curves": curves(metrics), "rollouts": (folder / "runs").is_dir()}
        else:
            content = {"found": sorted(folders.find(folder), reverse=True)}
        return _templates().get_template(f"{kind or 'list'}.html").render(place=place, **content)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, jinja2.UndefinedError) as error:
        source = folder / folders.GROWING[kind] if kind and not isinstance(error, OSError) else folder
        raise UsageError(f"{source} cannot be read ({error}); restore it from a copy") from error


def render_problem(place: Place, problem: str) -> str:
    return _templates().get_template("problem.html").render(place=place, problem=problem)


def standalone_page(folder: Path) -> str:
    if folders.kind_of(folder) is None:
        raise UsageError(f"{folder} is not a run, an evaluation or a training; --html takes one of those")
    return render(Place(folder))


def _ends(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length // 2]} […] {text[-length // 2 :]}"
