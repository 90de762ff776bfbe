"""Finds runs, evaluations and trainings, and says a line about each."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from sandloop.core.errors import UsageError
from sandloop.core.events import Recorded, Started
from sandloop.core.messages import User
from sandloop.core.text.wording import counted
from sandloop.store import evaluation, training
from sandloop.store.locks import is_in_use
from sandloop.store.run import EVENTS, RESULT, is_running, read_ending, read_events
from sandloop.viewer.endings import STATUSES
from sandloop.viewer.place import Page, Place
from sandloop.viewer.wording import dollars, ends, percent

DEPTH = 3
SEARCHED = 2000  # Characters of each of a run's messages, and of its answer.
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)

Kind = Literal["run", "evaluation", "training"]
GROWING: dict[Kind, str] = {"run": EVENTS, "evaluation": evaluation.RESULTS, "training": training.METRICS}
Found = tuple[float, str, Kind]  # The time of a folder's last change, and its path.


@dataclass(frozen=True, slots=True)
class Entry:
    kind: Kind
    title: str
    model: str = ""
    status: str = ""
    facts: str = ""
    task: str = ""
    answer: str = ""


def kind_of(folder: Path) -> Kind | None:
    with suppress(OSError):
        if (folder / EVENTS).is_file():
            return "run"
        if training.is_training(folder):
            return "training"
        if evaluation.is_evaluation(folder):
            return "evaluation"
        with (folder / RESULT).open("rb") as file:
            return "run" if b'"stop_reason"' in file.read(2**20) else None
    return None


def find(root: Path, depth: int = DEPTH) -> Iterator[Found]:
    with suppress(OSError), os.scandir(root) as entries:
        for entry in entries:
            if entry.name.startswith(".") or not entry.is_dir(follow_symlinks=False):
                continue
            if os.path.isfile(events := f"{entry.path}/{EVENTS}"):  # Most are runs, and `Path` is slow.
                yield version_of(events)[0], entry.path, "run"
            elif kind := kind_of(path := Path(entry.path)):
                yield max(version_of(path), version_of(path / GROWING[kind]))[0], entry.path, kind
            elif depth > 1 and entry.name != "node_modules":
                yield from find(path, depth - 1)


def version_of(path: Path | str) -> tuple[float, int]:
    """The time of its last change, and its size."""
    try:
        status = os.stat(path)
    except OSError:
        return 0, 0
    return status.st_mtime, status.st_size


def listing(place: Place) -> dict[str, Any]:
    """Without a search, only the folders that are shown are read."""
    query, found = place.query, sorted(find(place.folder), reverse=True)

    def is_wanted(each: Found) -> bool:
        entry = describe(each)
        texts = os.path.basename(each[1]), entry.title, entry.task, entry.answer, entry.model, entry.kind
        is_like = query.status in ("", entry.status) and query.model in ("", entry.model)
        return is_like and query.finds(*texts, entry.status, STATUSES.get(entry.status, ("",))[0])

    chosen = [each for each in found if query.kind in ("", each[2])]
    page = Page.of(list(filter(is_wanted, chosen)) if query.q or query.status or query.model else chosen, query.page)
    entries = [(each[0], Path(each[1]), describe(each)) for each in page.items]
    return {"page": page, "entries": entries, "total": len(found)}


def describe(found: Found) -> Entry:
    when, path, kind = found
    try:
        if kind != "run":
            return (_evaluation if kind == "evaluation" else _training)(Path(path))
        entry = _run(path, when)
        return replace(entry, status="running") if entry.status == "killed" and is_running(Path(path)) else entry
    except UsageError as error:  # One bad folder must not hide the others.
        return Entry(kind, os.path.basename(path), status="unreadable", facts=str(error))
    except DAMAGE:
        name = {"run": EVENTS, "evaluation": evaluation.SUMMARY, "training": training.MARKER}[kind]
        return Entry(kind, os.path.basename(path), status="unreadable", facts=f"{path}/{name} is damaged")


def evaluation_status(folder: Path) -> str:
    if (unfinished := evaluation.unfinished_in(folder)) is None:
        return "running" if is_in_use(folder) else "killed"
    return "unfinished" if unfinished else "done"


def training_status(folder: Path, settings: dict[str, Any], metrics: list[dict[str, Any]]) -> str:
    if is_in_use(folder):
        return "running"
    is_saved = any((folder / name).is_dir() for name in (training.MODEL, training.ADAPTER))
    step = max(metrics[-1]["step"] if metrics else 0, training.last_checkpoint(folder)[0])
    return "done" if is_saved and step >= settings.get("steps", 0) else "unfinished"


def task_of(folder: Path) -> tuple[Started | None, str]:
    """A run's first event, and the first thing that it was asked."""
    events = read_events(folder)
    started = next(events, None)
    asked = next((event for event in islice(events, 100) if isinstance(event, User)), User(""))
    return started if isinstance(started, Started) else None, asked.task or asked.text


def _asked(events: Iterable[Recorded]) -> Iterator[str]:
    return (event.task or event.text for event in events if isinstance(event, User) and not event.automatic)


def title_of(folder: Path, started: Started, events: Iterable[Recorded]) -> str:
    return started.title or " ".join(next(_asked(events), "")[:100].split()) or folder.name


@lru_cache(50_000)
def _run(path: str, when: float) -> Entry:
    """One without an ending is taken for killed, since only its lock can tell, and that is no part of the key."""
    folder = Path(path)
    started, task = task_of(folder)
    if not started:
        return Entry("run", folder.name, status="killed")
    # Only a run whose task was not known at its start can have several turns, so no other is read whole.
    events = [*started.history, User(task)] if started.title else [*started.history, *read_events(folder)]
    title, model = title_of(folder, started, events), str(started.settings["model"])
    task = "\n".join(ends(said, SEARCHED) for said in _asked(events))
    if not (end := read_ending(folder)):
        return Entry("run", title, model, "killed", task=task)
    facts = [counted(end.steps, "step"), counted(end.tokens, "token"), *[dollars(end.usage)] * bool(end.usage.cost)]
    answer = ends(end.answer or end.error or "", SEARCHED)
    return Entry("run", title, model, end.stop_reason, " · ".join(facts), ends(task, 10 * SEARCHED), answer)


def _evaluation(folder: Path) -> Entry:
    settings, facts = evaluation.read_settings(folder), ""
    if (folder / evaluation.SUMMARY).exists():
        modes = json.loads((folder / evaluation.SUMMARY).read_bytes())["modes"]
        facts = " · ".join(f"{name} {percent(mode['score'])}" for name, mode in modes.items())
    return Entry("evaluation", Path(settings["data"]).name, str(settings["model"]), evaluation_status(folder), facts)


def _training(folder: Path) -> Entry:
    settings, steps = training.read_training(folder)
    title, status = Path(str(settings["data"])).name, training_status(folder, settings, steps)
    return Entry("training", title, str(settings["model"]), status, counted(steps[-1]["step"] if steps else 0, "step"))
