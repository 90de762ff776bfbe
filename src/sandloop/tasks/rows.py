"""The rows of a data set: what each must hold, and a store that keeps them out of memory."""

import hashlib
import json
import os
import pickle
import re
import tempfile
import weakref
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any, overload

from sandloop.core.editions import EDITION, FAIR
from sandloop.core.errors import UsageError
from sandloop.core.text.digests import digest
from sandloop.core.text.wording import as_text
from sandloop.tasks.choices import Options, read_options
from sandloop.tasks.sources.roles import PROBLEM_COLUMNS, TRUTH_COLUMNS
from sandloop.tasks.sources.tables import Record, column_name, is_blank
from sandloop.tasks.task import Task

COLUMNS = ("id", *PROBLEM_COLUMNS, *TRUTH_COLUMNS, "input_files", "context", "setup_command", "verify_command")
MOST_ROWS = 5_000_000
MOST_COMMAND_BYTES = 100_000  # Linux takes no longer argument than 128 KiB.

_ROWS_THAT_SETTLE = 5  # If this many can only be indices, and none is anything else, a `1` among numbers is one too.
_DECIMAL_COMMA = re.compile(r"-?\d[\d. \u00a0\u202f]*,\d+ ?%?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!)")


class Rows(Sequence[Task]):
    """Checked rows. They lie in a temporary file, so that their documents take no memory until they are read."""

    def __init__(self, records: Iterable[Record | Task], edition: int = EDITION, *, need_truths: bool = True) -> None:
        """A `Task` has been checked already. A row with a verifier never needs a ground truth."""
        self.clusters: Counter[str] = Counter()  # The number of rows in each.
        self.contexts = array("q")  # For each different context, the first row that has it.
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends = array("q", [0])
        self.verified = 0  # The number of rows that bring a verifier.
        self._way = ""
        ids: set[str] = set()
        contexts: set[str] = set()
        unused: dict[str, None] = {}
        whole = hashlib.sha256()
        ways: Counter[str] = Counter()  # Of the ground truths that name an option in only one way.
        for record in records:
            if isinstance(record, Task):
                row, shown = record, list(record.extra)
            elif all(map(is_blank, record.fields.values())):
                continue
            else:
                row, shown = _read_row(record, len(self) + 1, edition, need_truths)
            if len(self) == MOST_ROWS:
                raise UsageError(f"{row.where} is past the limit of {MOST_ROWS:,} rows; give a part of the data")
            if str(row.id) in ids:
                first = next(other.where for other in self if str(other.id) == str(row.id))
                raise UsageError(f"{row.where} has the id {row.id!r}, as {first} has; give each row its own")
            ids.add(str(row.id))
            if row.context and (key := digest(row.context)) not in contexts:
                contexts.add(key)
                self.contexts.append(len(self))
            unused.update(
                {name: None for name, value in row.extra.items() if name not in shown and not is_blank(value)}
            )
            if row.options and len(readings := row.options.readings(as_text(row.ground_truth))) == 1:
                ways.update(readings.keys())
            try:
                whole.update(digest([str(row.id), row.cluster, row.extra]).encode())
                self._file.write(pickle.dumps(replace(row, copy=self.clusters[row.cluster])))
            except (pickle.PickleError, TypeError, ValueError, AttributeError, RecursionError) as error:
                raise UsageError(f"{row.where} has a column that cannot be kept ({error}); use plain data") from None
            self.verified += row.has_verifier
            self._ends.append(self._file.tell())
            self.clusters[row.cluster] += 1
        self.digest = whole.hexdigest()[:16]
        self._way = next(iter(ways)) if len(ways) == 1 and ways.total() >= _ROWS_THAT_SETTLE else ""
        self.other_columns = list(unused)

    def __len__(self) -> int:
        return len(self._ends) - 1

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice) -> list[Task]: ...
    def __getitem__(self, index: int | slice) -> Task | list[Task]:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[number] for number in place]
        start, end = self._ends[place : place + 2]
        row: Task = pickle.loads(os.pread(self._file.fileno(), end - start, start))
        return replace(row, options=replace(row.options, way=self._way)) if self._way and row.options else row


class Columns:
    """A record's fields, to be taken out by name in any spelling. What is left is `rest`."""

    def __init__(self, record: Record, *, decode: bool = True, has_roles: bool = False) -> None:
        self.record = record
        self._has_roles = has_roles
        self._decode = decode
        self.rest = dict(record.fields)

    def take(self, *names: str, required: str = "", may_be_blank: bool = False) -> Any:
        """The value of the first of these columns that the record has; `required` says what it stands for."""
        for name in names:
            keys = [key for key in self.rest if _column_name(key) == name]
            if len(keys) > 1:
                raise self.wrong(f"has both {keys[0]!r} and {keys[1]!r}; remove or rename one")
            if keys:
                value = self.rest.pop(keys[0])
                if self._decode:
                    value = [self._text(item, name) for item in value] if isinstance(value, list) else value
                    value = self._text(value, name)
                missing = is_blank(value) or (isinstance(value, str) and _SPREADSHEET_ERROR.fullmatch(value))
                if required and missing and not may_be_blank:
                    raise self.wrong(f"has no {required} in {keys[0]!r}; fill it in, or remove the row")
                return value
        if required:
            found = ", ".join(repr(key[:40]) for key in list(self.record.fields)[:12])
            cure = (
                f"; name another with --column {'question' if 'question' in names else names[0]}=NAME" * self._has_roles
            )
            raise self.wrong(f"has no {required}: it needs a column named {' or '.join(names)}, and has {found}{cure}")
        return None

    def _text(self, value: Any, name: str) -> Any:
        """Some programs write Parquet's texts as bytes."""
        try:
            return value.decode() if isinstance(value, bytes) else value
        except UnicodeDecodeError:
            raise self.wrong(f"has bytes that are not UTF-8 text in {name!r}; put a file under input_files") from None

    def id(self, default: int) -> str | int:
        value = self.take("id")
        return str(default) if is_blank(value) else value if type(value) is int else as_text(value).strip()

    def truth(self, *names: str, required: bool = True) -> Any:
        value = self.take(*names, required="ground truth" * required)
        if is_blank(value):
            return None
        if isinstance(value, list):
            return [as_text(item).strip() for item in value]
        if isinstance(value, dict):
            return json.loads(json.dumps(value, default=str))
        text = as_text(value).strip()
        thousands = self.record.delimiter == "," and _THOUSANDS.fullmatch(text)
        if self.record.delimiter and _DECIMAL_COMMA.fullmatch(text) and not thousands:
            raise self.wrong(
                f"has the ground truth {text}, whose comma may mark decimals, thousands or a list; "
                "write a number as in 1234.5, and a list with a space after each comma"
            )
        return text

    def solution(self) -> Any:
        """The ground truth of a row with a verifier. It may be code, which keeps its indentation."""
        value = self.take(*TRUTH_COLUMNS)
        return None if is_blank(value) else as_text(value).rstrip().lstrip("\r\n")

    def wrong(self, what: str) -> UsageError:
        return UsageError(f"{self.record.where} {what}")


_column_name = lru_cache(maxsize=1024)(column_name)


def _read_row(record: Record, number: int, edition: int, needs_truth: bool) -> tuple[Task, list[str]]:
    """A row, and the columns that hold its options. The first edition knew no options, bytes or commands."""
    columns = Columns(record, decode=edition >= FAIR, has_roles=True)
    problem = columns.take(*PROBLEM_COLUMNS, required="question")
    if isinstance(problem, list | dict):
        raise columns.wrong("has a list or an object as its question; write it as one text")
    commands = _commands(columns) if edition >= FAIR else {}
    truth = columns.solution() if "verify_command" in commands else columns.truth(*TRUTH_COLUMNS, required=needs_truth)
    question, context = as_text(problem).strip(), _context(columns)
    files = _files(columns, "input_files", binary=edition >= FAIR)
    name = columns.id(number)
    options, shown = read_options(columns.rest, truth) if edition >= FAIR else (Options(), [])
    if options and options.after(question) == question:  # The letters are the question's own.
        options = replace(options, way="a letter")
    cluster = digest([question, truth, files, context, *filter(None, [options.texts, commands])])
    row = Task(question, truth, id=name, input_files=files, context=context, extra=columns.rest, options=options)
    return replace(row, where=record.where, cluster=cluster, **commands), shown


def _commands(columns: Columns) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in ("setup_command", "verify_command"):
        if not is_blank(command := columns.take(name)):
            command = str(command).lower() if isinstance(command, bool) else command  # A table's reading of `true`.
            if not isinstance(command, str) or "\0" in command:
                raise columns.wrong(f"has a {name} that is not a text; write it as you would in bash")
            if len(command.encode(errors="replace")) > MOST_COMMAND_BYTES:
                raise columns.wrong(f"has a {name} of over {MOST_COMMAND_BYTES:,} bytes; put its long parts in files")
            found[name] = as_text(command).replace("\r\n", "\n").strip()
    if files := _files(columns, "verify_files", binary=True, under="/testbed/"):
        if "verify_command" not in found:
            raise columns.wrong("has verify_files and no verify_command; add the command that runs them")
        found["verify_files"] = files
    return found


def _context(columns: Columns) -> tuple[str, ...]:
    value = columns.take("context")
    documents = value if isinstance(value, list) else [value]
    return tuple(as_text(document) for document in documents if not is_blank(document))


def _files(columns: Columns, column: str, *, binary: bool, under: str = "") -> dict[str, str | bytes]:
    value = columns.take(column)
    if is_blank(value):
        return {}
    try:
        named = dict((json.loads(value) if isinstance(value, str) else value).items())
    except (ValueError, AttributeError, RecursionError):
        raise columns.wrong(
            f'has {column} that are not names with their texts; write them as in {{"notes.txt": "..."}}'
        ) from None
    files: dict[str, str | bytes] = {}
    for name, text in named.items():
        path = PurePosixPath(as_text(name).removeprefix(under))
        fit = all(part != ".." and "\0" not in part and len(part.encode()) < 256 for part in path.parts)
        if path.is_absolute() or not path.parts or not fit:
            what, folder = ("a file to verify with", under) if under else ("an input file", "the input folder")
            raise columns.wrong(f"has {what} named {str(name)[:80]!r}; use a short name inside {folder}")
        if binary and isinstance(text, dict) and isinstance(text.get("bytes"), bytes):  # As `datasets` keeps media.
            text = text["bytes"]
        if text is not None:
            files[str(path)] = text if binary and isinstance(text, bytes) else as_text(text)
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents}
    if clash := folders.intersection(files):
        raise columns.wrong(f"has {min(clash)!r} as both a file and a folder in {column}; rename one")
    return files
