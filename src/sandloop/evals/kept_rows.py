"""The rows that an evaluation keeps beside its results, so that those can be scored again without the data."""

import base64
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

from sandloop.core.errors import UsageError
from sandloop.store.evaluation import ROWS
from sandloop.store.writing import replacing
from sandloop.tasks.choices import Options
from sandloop.tasks.task import Task

_CURE = "give the `sandloop eval` command again, which writes it anew"
_COMMANDS = ("setup_command", "verify_command", "verify_files")
# What Parquet has and JSON lacks. Each is kept as an object with one key, as in {"$date": "2024-05-01"}.
_TYPES: dict[str, Callable[[str], Any]] = {
    "$bytes": base64.b64decode,
    "$date": date.fromisoformat,
    "$datetime": datetime.fromisoformat,
    "$time": time.fromisoformat,
    "$Decimal": Decimal,
}


def keep_rows(folder: Path, rows: Iterable[Task], groups: Mapping[str, Sequence[str]]) -> None:
    """`groups` are those of `--by`, for each id."""
    with replacing(folder / ROWS) as draft, draft.open("w") as file:
        for row in rows:
            kept: dict[str, Any] = {"id": row.id, "question": row.question}
            kept |= {"options": row.options.texts, "labels": row.options.labels, "way": row.options.way}
            kept |= {"context": row.context, "input_files": row.input_files, "columns": row.extra}
            kept |= {name: getattr(row, name) for name in _COMMANDS}
            kept["groups"] = sorted(groups.get(str(row.id), ()))
            print(
                json.dumps({name: value for name, value in kept.items() if value or name == "id"}, default=_tagged),
                file=file,
            )


class KeptRows:
    """Reads one at a time, since they may hold long documents."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / ROWS

    def __iter__(self) -> Iterator[Task]:
        return map(self._parse, self._lines())

    @cached_property
    def _starts(self) -> dict[str, int]:
        starts, start = {}, 0
        for text in self._lines():
            starts[str(self._parse(text).id)] = start
            start += len(text)
        return starts

    def _lines(self) -> Iterator[bytes]:
        try:
            with self._path.open("rb") as file:
                yield from file
        except OSError as error:
            raise UsageError(f"cannot read {self._path} ({error.strerror}); {_CURE}") from None

    def restore(self, saved: Task) -> Task:
        """A line of the results, with all that its row had."""
        if str(saved.id) not in self._starts:
            raise UsageError(f"{self._path} lacks the row {saved.id!r} of {saved.where}; {_CURE}")
        with self._path.open("rb") as file:
            file.seek(self._starts[str(saved.id)])
            row = self._parse(file.readline())
        return replace(row, ground_truth=saved.ground_truth, extra={**saved.extra, **row.extra}, where=saved.where)

    def _parse(self, text: bytes) -> Task:
        try:
            kept = json.loads(text, object_hook=_untagged)
            options = Options(tuple(kept.get("options", ())), tuple(kept.get("labels", ())), kept.get("way", ""))
            return Task(
                kept["question"],
                id=kept["id"],
                input_files=kept.get("input_files", {}),
                context=tuple(kept.get("context", ())),
                extra=kept.get("columns", {}),
                options=options,
                **{name: kept[name] for name in _COMMANDS if name in kept},
            )
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
            raise UsageError(f"{self._path} is damaged; {_CURE}") from None


def _tagged(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    tag = next((f"${kind.__name__}" for kind in type(value).__mro__ if f"${kind.__name__}" in _TYPES), None)
    return {tag: str(value)} if tag else str(value)


def _untagged(fields: dict[str, Any]) -> Any:
    tag = next(iter(fields), "")
    return _TYPES[tag](fields[tag]) if len(fields) == 1 and tag in _TYPES else fields
