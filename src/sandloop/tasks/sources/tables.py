"""Reads CSV, JSON, JSON Lines and Parquet files as people save them, compressed or not, one record at a time."""

import bz2
import csv
import gzip
import io
import json
import lzma
import math
import re
import sys
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, TextIO

from sandloop.core.errors import UsageError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MOST_ROW_CHARACTERS = 64 * 2**20
MOST_JSON_BYTES = 2**30  # A .json file is read whole.

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}
_MOST_BLANK_LINES = 10**7  # In a row. A small compressed file can hold billions.
_DELIMITERS = ",;\t|"
_HEADER_LINES = 50  # How far down a header is looked for.
_SPACE = re.compile(r"\s*")
_BETWEEN = re.compile(r"[\s,]*")


@dataclass(frozen=True, slots=True)
class Record:
    """One row as it was saved."""

    where: str  # For messages: "data.csv, line 7".
    fields: dict[str, Any]
    delimiter: str = ""  # Of a CSV file, whose numbers are written as its maker's language has it.


def column_name(name: str) -> str:
    """A column's name without the differences that do not matter: `Ground Truth ` is `ground_truth`."""
    return re.sub(r"[\s_-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.strip())).lower()


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value in ([], {}) or (isinstance(value, float) and math.isnan(value))


def read_records(path: Path, columns: Collection[str]) -> Iterator[Record]:
    """The records of a file. `columns` holds names by which the header of a CSV file can be known."""
    suffix = _kind(path)
    try:
        if suffix == ".parquet":
            yield from _parquet(path)
        elif suffix in (".csv", ".tsv"):
            with _open(path) as file:
                yield from _csv(path, _lines(path, file), columns)
        elif suffix in (".json", ".jsonl", ".ndjson"):
            with _open(path) as file:
                yield from _json(path, file)
        else:
            path.stat()
            raise UsageError(f"{path} is not a .jsonl, .json, .csv or .parquet file; save it as one of these")
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        if path.suffix.lower() in _OPENERS and not getattr(error, "errno", None):
            raise UsageError(
                f"{path} is not a whole {path.suffix} file ({error}); fetch or compress it again"
            ) from None
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    except UnicodeError as error:
        raise UsageError(f"{path} is not UTF-8 text ({error}); save it as UTF-8 (in Excel: CSV UTF-8)") from None


def _kind(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in _OPENERS else path).suffix.lower()


def _bytes(path: Path) -> IO[bytes]:
    file: IO[bytes] = _OPENERS.get(path.suffix.lower(), open)(path, "rb")
    return file


def _open(path: Path) -> TextIO:
    with _bytes(path) as file:
        encoding = json.detect_encoding(file.read(4))
    return io.TextIOWrapper(_bytes(path), encoding)


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    written = 0
    for number, line in enumerate(iter(lambda: file.readline(MOST_ROW_CHARACTERS), ""), 1):
        if number - (written := written if line.isspace() else number) > _MOST_BLANK_LINES:
            raise UsageError(f"{path} has over {_MOST_BLANK_LINES:,} empty lines after line {written}; remove them")
        if len(line) == MOST_ROW_CHARACTERS:
            raise UsageError(f"{path}, line {number} is over {MOST_ROW_CHARACTERS:,} characters; shorten that row")
        yield line


def _csv(path: Path, lines: Iterator[str], columns: Collection[str]) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_ROW_CHARACTERS))
    head = list(islice(lines, _HEADER_LINES))
    if not "".join(head).strip():
        return
    skipped, delimiter = _find_header(head, columns)
    # Strictly, because a quote left open would otherwise swallow the rows after it without a word.
    reader = csv.reader(chain(head[skipped:], lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    header: list[str] = []
    line = skipped + 1
    try:
        for cells in reader:
            where, line = f"{path}, line {line}", skipped + reader.line_num + 1
            cells = [cell.strip() for cell in cells]
            if not header:
                header = list(_unique([(name or f"_{place}", None) for place, name in enumerate(cells)], where))
                named = cells
            elif any(cells) and cells != named:  # Joined exports repeat the header.
                if any(cells[len(header) :]):
                    raise UsageError(
                        f"{where} has {len(cells)} fields and the header has {len(header)}; "
                        f"put double quotes around text that holds {delimiter!r}"
                    )
                fields = {name: cell for name, cell in zip(header, cells, strict=False) if cell or name[0] != "_"}
                yield Record(where, fields, delimiter)
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {line} is not valid CSV ({error}); close each quote, right before a separator, "
            "and double those inside a field"
        ) from None


def _find_header(head: list[str], columns: Collection[str]) -> tuple[int, str]:
    """The header's line and separator: the first that shows the most columns that we know."""

    def known(candidate: tuple[int, str]) -> int:
        cells = head[candidate[0]].split(candidate[1])
        return len({column_name(cell.strip().strip('"')) for cell in cells}.intersection(columns))

    candidates = [(number, mark) for number, line in enumerate(head) if line.strip() for mark in _DELIMITERS]
    likely = next((candidate for candidate in candidates if known(candidate) > 1), None)
    return likely or max(candidates, key=lambda pair: (known(pair), -pair[0], head[pair[0]].count(pair[1])))


def _unique(pairs: list[tuple[str, Any]], where: str) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        names = [name for name, _ in pairs]
        twice = next(name for name in fields if names.count(name) > 1)
        raise UsageError(f"{where} has {twice!r} twice; remove or rename one")
    return fields


def _json(path: Path, file: TextIO) -> Iterator[Record]:
    """An object on each line, a list of objects, objects one after another, or an object that holds the list."""
    where = str(path)
    decoder = json.JSONDecoder(object_pairs_hook=lambda pairs: _unique(pairs, where))
    try:
        if _kind(path) != ".json" and not _is_spread(file):
            for number, line in enumerate(_lines(path, file), 1):
                where = f"{path}, line {number}"
                if line.strip():
                    yield _record(where, decoder.decode(line.strip()))
            return
        if path.stat().st_size > MOST_JSON_BYTES or len(text := file.read(MOST_JSON_BYTES + 1)) > MOST_JSON_BYTES:
            raise UsageError(f"{path} is over {MOST_JSON_BYTES // 2**30} GiB; save it as JSON Lines, a row on each")
        line_number, counted = 1, 0
        for start, value in _values(text, decoder.raw_decode):
            line_number, counted = line_number + text.count("\n", counted, start), start
            yield _record(f"{path}, line {line_number}", value)
    except json.JSONDecodeError as error:
        place = f"{path}, line {error.lineno}" if where == str(path) else where
        raise UsageError(f"{place} is not valid JSON: {error.msg} (column {error.colno}); mend or remove it") from None
    except RecursionError:
        raise UsageError(f"{where} is nested too deeply to read; flatten it") from None
    except ValueError as error:
        if isinstance(error, UnicodeError):
            raise
        raise UsageError(f"{where} holds a number too long to read; put it in quotes") from None


def _is_spread(file: TextIO) -> bool:
    """Whether a file that is named as JSON Lines is a list, or has its objects spread over lines."""
    opening = file.read(4096).lstrip()
    file.seek(0)
    return bool(re.match(r"\[|\{\s*\n", opening))


def _values(text: str, decode: Callable[[str, int], tuple[Any, int]]) -> Iterator[tuple[int, Any]]:
    """Each row of a JSON text, with the place where it starts."""
    at = _skip(_SPACE, text, 0)
    while at < len(text):
        if text[at] == "[":
            at = _skip(_SPACE, text, at + 1)
            while not text.startswith("]", at):
                value, end = decode(text, at)
                yield at, value
                at = _skip(_BETWEEN, text, end)
            end = at + 1
        else:
            value, end = decode(text, at)
            if key := _wrapped(value):
                opening = re.compile(rf'"{re.escape(key)}"\s*:\s*\[').search(text, at, end)
                inside = _skip(_SPACE, text, opening.end()) if opening else at
                for _ in value[key]:
                    row, after = decode(text, inside)
                    yield inside, row
                    inside = _skip(_BETWEEN, text, after)
            else:
                yield at, value
        at = _skip(_SPACE, text, end)


def _wrapped(value: Any) -> str | None:
    """The key under which an object such as `{"data": [...]}` keeps its rows."""
    keys = ("data", "rows", "examples", "items", "records", "questions", "results")
    lists = [key for key in value if isinstance(value[key], list)] if isinstance(value, dict) else []
    found = [key for key in lists if key.lower() in keys or len(value) == 1]
    return found[0] if len(found) == 1 else None


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def _record(where: str, value: Any) -> Record:
    if not isinstance(value, dict):
        raise UsageError(f'{where} is not an object; write each row as in {{"question": "...", "answer": "..."}}')
    return Record(where, value)


def _parquet(path: Path) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    try:
        with _bytes(path) as file:
            batches = pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=64)
            rows = chain.from_iterable(batch.to_pylist(maps_as_pydicts="strict") for batch in batches)
            for number, fields in enumerate(rows, 1):
                yield Record(f"{path}, row {number}", fields)
    except pyarrow.ArrowException as error:
        raise UsageError(f"{path} is not a readable Parquet file ({error}); save it again") from None
