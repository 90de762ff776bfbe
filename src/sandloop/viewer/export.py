"""A page as one file that needs nothing else. `report.html` is that of an evaluation.

The pages that it links to lie in `template` elements after its own content, where `export.js` finds them.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from markupsafe import Markup

from sandloop.core.errors import UsageError
from sandloop.store.evaluation import REPORT, line_of
from sandloop.store.run import EVENTS
from sandloop.store.summary import Summary
from sandloop.store.writing import replacing
from sandloop.viewer import folders
from sandloop.viewer.evaluation.comparison import sides
from sandloop.viewer.evaluation.overview import Overview, Summariser, read_overview, read_rows
from sandloop.viewer.evaluation.rows import Row, Rows
from sandloop.viewer.pages import filled, naming_damage
from sandloop.viewer.place import Page, Place
from sandloop.viewer.run.transcript import Transcript
from sandloop.viewer.templating import templates
from sandloop.viewer.text.typesetter import Typesetter
from sandloop.viewer.training.progress import Progress
from sandloop.viewer.wording import ends, size

RUNS_BYTES = 20 * 2**20
MOST_RUNS = 1000
FILES_BYTES = 2**20  # Of each of them.
_MOST_MISFITS = 20
MOST_ROWS = 20_000
_SECONDS = 10  # For Markdown and colours: in the runs, and again in the list of rows.
_END = "</body>"


@dataclass(slots=True)
class Held:
    """The pages that an export holds beside its first, by the name that its links give them."""

    pages: dict[str, bytes] = field(default_factory=dict)
    used: int = 0  # Bytes.
    misfits: int = 0  # Pages that were made in vain.

    @property
    def bounds(self) -> str:
        return f"{MOST_RUNS:,} runs and {size(RUNS_BYTES)}"

    def __contains__(self, name: str) -> bool:
        return name in self.pages

    def has_room_for(self, runs: Iterable[Path]) -> bool:
        """By their events, so that no time goes into a page that will not fit."""
        least = sum(folders.version_of(run / EVENTS)[1] for run in runs)
        return self.misfits < _MOST_MISFITS and self.used + least < RUNS_BYTES

    def room_for_files(self, runs: int) -> int:
        """For each run of the next page. It shrinks as the export fills, so that files do not crowd out steps."""
        return min(FILES_BYTES, (RUNS_BYTES - self.used) // 8 // runs)

    def add(self, name: str, markup: Markup) -> None:
        data = _encoded(Markup('<template data-row="{}">{}</template>\n').format(name, markup))
        if self.used + len(data) <= RUNS_BYTES:
            self.pages[name], self.used = data, self.used + len(data)
        else:
            self.misfits += 1


def exported(folder: Path, summarise: Summariser) -> Iterator[bytes]:
    with naming_damage(folder):
        match folders.kind_of(folder):
            case "run":
                run = Transcript(Place(folder), line_of(folder.resolve()))
                yield _encoded(filled("run", run.place, run=run, type=Typesetter(_SECONDS)))
            case "evaluation":
                yield from _evaluation(read_overview(folder, summarise))
            case "training":
                yield from _training(Progress(folder))
            case _:
                raise UsageError(f"{folder} is not a run, an evaluation or a training; --html takes one of those")


def standalone_page(folder: Path, summarise: Summariser) -> str:
    return b"".join(exported(folder, summarise)).decode()


def write_report(summary: Summary) -> None:
    overview = Overview(summary, read_rows(summary.folder), "unfinished" if summary.unfinished else "done")
    with replacing(summary.folder / REPORT) as draft, draft.open("wb") as file:
        file.writelines(_evaluation(overview))


def _evaluation(overview: Overview) -> Iterator[bytes]:
    place, rows, held = Place(overview.summary.folder), overview.rows, Held()
    macros, typesetter = _macros("rows"), Typesetter(_SECONDS)
    ranked = sorted(rows.by_id.values(), key=_interest)[:MOST_ROWS]
    questions = _first_questions(rows, ranked)
    for row in (row for row in ranked if row.id in questions):
        if held.has_room_for(filter(None, map(rows.folder_of, row.attempts))):
            with suppress(UsageError), naming_damage(place.folder):  # One damaged run must not cost the report.
                room = held.room_for_files(len(row.attempts))
                content = overview.summary, row, questions[row.id], sides(place, rows, row, room)
                held.add(row.id, macros.comparison(place, typesetter, *content))
    kept = {row.id for row in ranked}
    listed = [row for row in rows.by_id.values() if row.id in kept]
    start, _, end = filled("evaluation", place, overview=overview, page=Page.of(listed, 1), held=held).rpartition(_END)
    yield _encoded(f'{start}<template id="every-row">')
    modes, typesetter = list(overview.summary.modes), Typesetter(_SECONDS)
    for row in listed:
        yield _encoded(macros.entry(typesetter, row, rows.excerpt(row), modes, row.id in held))
    yield from (b"</template>\n", *held.pages.values(), _encoded(_END + end))


def _interest(row: Row) -> tuple[bool, bool, float, bool]:
    """Lowest for the rows that a reader is likeliest to open."""
    shows = row.shows.split()
    return "failed" not in shows and "faulty" not in shows, row.gap >= 0, -abs(row.gap), "wrong" not in shows


def _first_questions(rows: Rows, ranked: list[Row]) -> dict[str, str]:
    """Of as many rows as have `MOST_RUNS` between them."""
    ids, runs = set(), 0
    for row in ranked:
        if runs + len(row.attempts) <= MOST_RUNS:
            ids.add(row.id)
            runs += len(row.attempts)
    longest = RUNS_BYTES // max(1, len(ids))
    return {row.id: ends(question, longest) for row, question in rows.questions(ids.__contains__)}


def _training(progress: Progress) -> Iterator[bytes]:
    episodes, held, typesetter = progress.episodes(), Held(), Typesetter(_SECONDS)
    for folder in (episode.folder for episode in episodes):
        if held.has_room_for([folder]):
            with suppress(UsageError), naming_damage(folder):
                run = Transcript(Place(folder), None, room=held.room_for_files(1))
                held.add(folder.name, _macros("transcript").episode(run, typesetter))
    page = filled("training", Place(progress.folder), progress=progress, episodes=episodes, held=held)
    start, _, end = page.rpartition(_END)
    yield from (_encoded(start), *held.pages.values(), _encoded(_END + end))


def _macros(name: str) -> Any:
    return templates().get_template(f"macros/{name}.html").module


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
