"""`--by`: which groups each row is in."""

from collections.abc import Iterable

from sandloop.core.errors import UsageError
from sandloop.core.text.wording import as_text, listing
from sandloop.tasks.sources.tables import column_name, is_blank
from sandloop.tasks.task import Task

MOST_GROUPS = 1000
BLANK = "(none)"


def values_by_id(rows: Iterable[Task], column: str) -> dict[str, tuple[str, ...]]:
    """A row with a list there, as of tags, is in the group of each."""
    values: dict[str, tuple[str, ...]] = {}
    groups: dict[str, str] = {}
    names: dict[str, str] = {}
    for row in rows:
        names |= {key: column_name(key) for key in row.extra if key not in names}
        value = next((value for key, value in row.extra.items() if names[key] == column_name(column)), None)
        texts = [
            as_text(each).strip()[:200]
            for each in (value if isinstance(value, list) else [value])
            if not is_blank(each)
        ]
        values[str(row.id)] = tuple({groups.setdefault(text, text) for text in texts or [BLANK]})
        if len(groups) > MOST_GROUPS:
            raise UsageError(f"--by {column} would make over {MOST_GROUPS:,} groups; name a column with fewer values")
    if column_name(column) not in names.values():
        cure = (
            f"name one of {listing(list(names), 20)}" if names else "they have none beside the question and its answer"
        )
        raise UsageError(f"--by {column}: the rows have no such column; {cure}")
    return values
