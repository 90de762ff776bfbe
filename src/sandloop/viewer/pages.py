"""Renders the page of a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2

from sandloop.core.errors import UsageError
from sandloop.store.evaluation import line_of
from sandloop.viewer import folders
from sandloop.viewer.evaluation.comparison import sides
from sandloop.viewer.evaluation.overview import Summariser, read_overview
from sandloop.viewer.place import Page, Place
from sandloop.viewer.run.transcript import Transcript
from sandloop.viewer.templating import templates
from sandloop.viewer.text.typesetter import Typesetter
from sandloop.viewer.training.progress import Progress


def filled(name: str, place: Place, **content: Any) -> str:
    return templates().get_template(f"{name}.html").render({"place": place, "type": Typesetter(), **content})


@contextmanager
def naming_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except (*folders.DAMAGE, jinja2.UndefinedError) as error:
        kind = folders.kind_of(folder)
        source = folder / folders.GROWING[kind] if kind and not isinstance(error, OSError) else folder
        raise UsageError(f"{source} cannot be read ({error}); restore it from a copy") from error


def render(place: Place, summarise: Summariser) -> str:
    with naming_damage(place.folder):
        match folders.kind_of(place.folder):
            case "run":
                run, batch = Transcript(place, line_of(place.folder)), place.query.batch
                return filled("run", place, run=run) if batch is None else filled("steps", place, run=run, batch=batch)
            case "evaluation":
                return _evaluation(place, summarise)
            case "training":
                progress = Progress(place.folder)
                return filled("training", place, progress=progress, episodes=progress.episodes(), held=None)
        return filled("list", place, **folders.listing(place))


def _evaluation(place: Place, summarise: Summariser) -> str:
    overview, query = read_overview(place.folder, summarise), place.query
    if query.row is None:
        page = Page.of(overview.rows.chosen(query), query.page)
        return filled("evaluation", place, overview=overview, page=page, held=None)
    for row, question in overview.rows.questions(lambda name: name == query.row):
        content = {"row": row, "question": question, "sides": sides(place, overview.rows, row)}
        return filled("row", place, summary=overview.summary, **content)
    raise UsageError(f"This evaluation has no result for the row {query.row!r}; search its rows for another id.")


def render_problem(place: Place, problem: str) -> str:
    return filled("problem", place, problem=problem)
