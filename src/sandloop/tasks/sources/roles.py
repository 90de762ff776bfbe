"""`--column`: which of the data's own columns is the question, the ground truth and so on."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from sandloop.core.errors import UsageError
from sandloop.core.settings import several
from sandloop.tasks.sources.tables import Record, column_name, is_blank

# The names of each. Of those that a row has, the first counts.
PROBLEM_COLUMNS = ("problem_statement", "question", "problem", "prompt")
TRUTH_COLUMNS = ("ground_truth", "answer", "target")
CHOICE_COLUMNS = ("choices", "options", "answer_choices")
_FILES = ("input_files", "verify_files")
_OTHERS = ("id", "context", *_FILES, "setup_command", "verify_command", "qa_type")
_ROLES = (PROBLEM_COLUMNS, TRUTH_COLUMNS, CHOICE_COLUMNS, *((name,) for name in _OTHERS))


def read_roles(given: Any) -> tuple[str, ...]:
    """Each as ROLE=NAME, with the role under its first name."""
    pairs = given.items() if isinstance(given, Mapping) else (str(each).partition("=")[::2] for each in several(given))
    roles: dict[str, str] = {}
    for role, name in pairs:
        names = next((names for names in _ROLES if column_name(role) in names), None)
        if not names or not str(name).strip():
            known = ", ".join(["question", "answer", "choices", *_OTHERS])
            raise UsageError(
                f"--column takes ROLE=NAME, as in question=Problem, and not {role!r}; the roles are {known}"
            )
        if names[0] in roles:
            raise UsageError(f"--column names {role} twice; give each role one column")
        roles[names[0]] = str(name).strip()
    return tuple(f"{role}={name}" for role, name in sorted(roles.items()))


def named_columns(roles: Iterable[str]) -> list[str]:
    return [column_name(entry.partition("=")[2]) for entry in roles]


def with_roles(records: Iterable[Record], roles: Iterable[str]) -> Iterator[Record]:
    """A column that had a role's own name, and is not chosen for it, stays as `original_NAME`."""
    chosen = dict(entry.split("=", 1) for entry in roles)
    for record in records:
        if not chosen or all(map(is_blank, record.fields.values())):
            yield record
            continue
        found = {role: _find(record, role, name) for role, name in chosen.items()}
        moved = {key for key, _ in found.values()}
        rest = {
            f"original_{key}" if column_name(key) in chosen else key: value
            for key, value in record.fields.items()
            if key not in moved
        }
        yield replace(record, fields=rest | {role: value for role, (_, value) in found.items()})


def _find(record: Record, role: str, name: str) -> tuple[str | None, Any]:
    """The column's key and its value. A name such as `answers.text` reaches into a column, which then stays."""
    value: Any = record.fields
    parts = [name] if _key(value, name) else name.split(".")
    for part in parts:
        if not (isinstance(value, Mapping) and (key := _key(value, part))):
            has = ", ".join(repr(key[:40]) for key in list(record.fields)[:12])
            raise UsageError(f"{record.where} has no column {name!r}; give --column one of {has}")
        value = value[key]
    if role in _FILES and (isinstance(value, bytes) or (isinstance(value, dict) and value.keys() == {"bytes", "path"})):
        suffix = PurePosixPath(value["path"] or "").suffix if isinstance(value, dict) else ""
        # One picture or recording. Its own name may give the answer away.
        value = {column_name(parts[-1]) + suffix: value}
    return key if len(parts) == 1 else None, value


def _key(fields: Mapping[str, Any], name: str) -> str | None:
    return name if name in fields else next((key for key in fields if column_name(key) == column_name(name)), None)
