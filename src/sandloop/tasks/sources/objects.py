"""Rows that a program has at hand: mappings, `Task`s, a `datasets.Dataset` or a data frame."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from itertools import islice
from typing import Any

from sandloop.core.errors import UsageError
from sandloop.tasks.sources.tables import Record
from sandloop.tasks.task import Task

Objects = Iterable[Mapping[str, Any] | Task]


def object_records(rows: Any, name: str, limit: int | None = None) -> Iterator[Record]:
    """A generator may have no end, so only `limit` of its rows are drawn."""
    if isinstance(rows, Mapping):
        first = next(iter(rows), "")
        raise UsageError(
            f"the data is a {type(rows).__name__}; give a list of rows, or one split, as in data[{first!r}]"
        )
    if not isinstance(rows, Iterable) or isinstance(rows, bytes):
        raise UsageError(f"the data must be a file, a folder, a name or an iterable of rows, not {type(rows).__name__}")
    each = _as_mappings(rows)
    for number, row in enumerate(each if isinstance(rows, Sized) else islice(each, limit), 1):
        where = f"{name}, row {number}"
        if isinstance(row, Task):
            yield Record(where, _plain({**row.columns, "context": row.context}))
        elif isinstance(row, Mapping):
            yield Record(where, _plain(row))
        else:
            raise UsageError(f'{where} is a {type(row).__name__}; give a Task, or {{"question": ..., "answer": ...}}')


def _plain(row: Mapping[Any, Any]) -> dict[str, Any]:
    """With lists for tuples and NumPy's arrays, as a file would have."""
    values = (value.tolist() if type(value).__module__ == "numpy" else value for value in row.values())
    return {
        str(key): list(value) if isinstance(value, tuple) else value for key, value in zip(row, values, strict=True)
    }


def _as_mappings(rows: Any) -> Any:
    library = type(rows).__module__.partition(".")[0]
    if library == "pandas" and hasattr(rows, "columns"):
        return rows.to_dict("records")
    if library == "datasets":  # It would turn the files in a column into pictures. A sandbox needs their bytes.
        rows = rows.with_format(None)
        with suppress(AttributeError):
            rows = rows.to_iterable_dataset()
        return rows.decode(False) if rows.features else rows
    return rows
