"""One row's runs, side by side."""

from dataclasses import dataclass
from pathlib import Path

from sandloop.core.errors import UsageError
from sandloop.viewer.evaluation.rows import Attempt, Row, Rows
from sandloop.viewer.place import Place
from sandloop.viewer.run.transcript import Transcript


@dataclass(frozen=True, slots=True)
class Side:
    attempt: Attempt
    run: Transcript | None
    problem: str = ""  # Why there is no run to show.


def sides(place: Place, rows: Rows, row: Row, room: int = 0) -> dict[int, dict[str, Side]]:
    """By repeat, and then by mode. `room` is for the files of each run, in an export."""
    found: dict[int, dict[str, Side]] = {}
    for at, attempt in enumerate(sorted(row.attempts, key=lambda each: each.repeat)):
        side = _side(place, attempt, rows.folder_of(attempt), f"run-{at}-", room)
        found.setdefault(attempt.repeat, {})[attempt.mode] = side
    return found


def _side(place: Place, attempt: Attempt, folder: Path | None, key: str, room: int) -> Side:
    if folder is None:
        return Side(attempt, None, "The folder of this run is gone, so its steps cannot be shown.")
    try:
        return Side(attempt, Transcript(Place(folder, place.root, site_of=place.site_of), attempt, key, room))
    except UsageError as error:
        return Side(attempt, None, "This run failed before its first step." if attempt.score is None else str(error))
